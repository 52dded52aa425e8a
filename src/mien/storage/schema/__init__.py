"""The tables of the current format, one module per subject.

A new database is created from these definitions, and an existing one is brought to them by `migrations`. Every change
here therefore needs a matching migration step; a test compares the two results.
"""

from mien.storage.schema import access, files, journal, labels, library_faces, people, state, visits
from mien.storage.schema.base import FORMAT_VERSION, metadata

__all__ = [
    "FORMAT_VERSION",
    "access",
    "files",
    "journal",
    "labels",
    "library_faces",
    "metadata",
    "people",
    "state",
    "visits",
]
