"""Format 3: standard table and column names. The steps are in ../format_3/, one module per subject."""

from mien.storage.migrations.format_3 import access, files, journal, labels, library_faces, people, visits

revision = "3"
down_revision = "2"


def upgrade() -> None:
    """Convert format 2 to format 3. A step may use the new names of the subjects before it."""
    for subject in (people, files, library_faces, labels, journal, visits, access):
        subject.upgrade()
