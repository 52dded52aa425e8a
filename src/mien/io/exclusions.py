"""The rules for which directories and files a scan skips."""

import os
import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path, PurePath


class SkipReason(StrEnum):
    """Why a file was not indexed. The values are the keys of `IndexSummary.skipped`."""

    EXCLUDED = "excluded"
    RECYCLE_BIN = "recycle bin"
    CACHE = "cache"
    NO_MEDIA = ".nomedia"
    HIDDEN = "hidden"
    SIDECAR = "sidecar"
    UNSUPPORTED = "unsupported type"
    UNREADABLE = "unreadable"
    # These two count directories. Each snapshot repeats the whole library, so listing its files would take too long.
    SNAPSHOT_DIRECTORY = "snapshot directory"
    UNREADABLE_DIRECTORY = "unreadable directory"


NO_MEDIA_FILENAME = ".nomedia"
_CACHE_TAG_FILENAME = "CACHEDIR.TAG"  # https://bford.info/cachedir/
MARKER_FILENAMES = (NO_MEDIA_FILENAME, _CACHE_TAG_FILENAME)
"""A directory that contains one of these files is skipped."""

_DIRECTORY_PATTERNS = {
    SkipReason.RECYCLE_BIN: r"[#@]recycle|\$recycle\.bin|recycler|network trash folder|\.(recycle|dtrash|trash.*)",
    SkipReason.SNAPSHOT_DIRECTORY: r"[#~.]snapshots?|@recently-snapshot|@sharesnap|\.zfs|\.stversions",
    SkipReason.CACHE: r"@eadir|\.?@__thumb|__macosx|system volume information|\.(cache|thumbnails)|.*\.lrdata",
}
_COMPILED_DIRECTORY_PATTERNS = {
    reason: re.compile(pattern, re.IGNORECASE) for reason, pattern in _DIRECTORY_PATTERNS.items()
}
# Apple Photos keeps its thumbnails and face crops in these subdirectories of its package.
_PHOTOS_PACKAGE_SUFFIX = ".photoslibrary"
_PHOTOS_CACHE_NAMES = ("resources", "private", "scopes")


def is_system_directory(name: str) -> bool:
    """Return True if a directory called `name` is hidden, a recycle bin, a cache or a snapshot."""
    return _classify_directory_name(name) is not None


class ExclusionRules:
    """Decides what is skipped below the root directories of a scan. A root itself is never skipped.

    Args:
        patterns_by_root: the user's glob patterns, by root. A pattern without a slash matches a name at any depth, and
            one with a slash matches a path, relative to its root or absolute. Case is ignored.
    """

    def __init__(self, patterns_by_root: Mapping[Path, Sequence[str]] | None = None) -> None:
        self._roots = set(patterns_by_root or ())
        self._patterns: list[tuple[Path, str]] = []
        for root, patterns in (patterns_by_root or {}).items():
            self._patterns += [(root, pattern) for pattern in patterns]
        self._reasons_by_directory: dict[Path, SkipReason | None] = {}

    def find_root(self, path: Path) -> Path | None:
        """Return the nearest root that is `path` or is above it, or None."""
        return next((candidate for candidate in (path, *path.parents) if candidate in self._roots), None)

    def classify_entry(self, path: Path, *, is_directory: bool) -> SkipReason | None:
        """Return why `path`, a directory if `is_directory`, is skipped, or None. Its parents are not considered."""
        if is_directory and path in self._roots:
            return None
        if any(_matches_pattern(path, root, pattern) for root, pattern in self._patterns):
            return SkipReason.EXCLUDED
        if is_directory:
            return _classify_directory_name(path.name) or _classify_directory_content(path)
        if path.name.startswith(".trashed-"):  # Android
            return SkipReason.RECYCLE_BIN
        return SkipReason.HIDDEN if path.name.startswith(".") else None

    def classify_path(self, path: Path, *, is_directory: bool = False) -> SkipReason | None:
        """Return why `path`, a directory if `is_directory`, or a parent below its root is skipped, or None."""
        if path in self._roots or path == path.parent:
            return None
        parent = path.parent
        if parent not in self._reasons_by_directory:
            self._reasons_by_directory[parent] = self.classify_path(parent, is_directory=True)
        return self._reasons_by_directory[parent] or self.classify_entry(path, is_directory=is_directory)


def _matches_pattern(path: Path, root: Path, pattern: str) -> bool:
    if not path.is_relative_to(root):
        return False
    glob = PurePath(pattern)
    if glob.is_absolute():
        candidate = PurePath(path)
    elif len(glob.parts) > 1:
        candidate = path.relative_to(root)
    else:
        candidate = PurePath(path.name)
    # A name such as "Trip [2019]" is not a glob that matches itself.
    return candidate == glob or candidate.full_match(glob, case_sensitive=False)


def _classify_directory_name(name: str) -> SkipReason | None:
    for reason, pattern in _COMPILED_DIRECTORY_PATTERNS.items():
        if pattern.fullmatch(name):
            return reason
    return SkipReason.HIDDEN if name.startswith(".") else None


def _classify_directory_content(directory: Path) -> SkipReason | None:
    if os.path.exists(directory / NO_MEDIA_FILENAME):
        return SkipReason.NO_MEDIA
    is_photos_cache = directory.name in _PHOTOS_CACHE_NAMES and directory.parent.suffix == _PHOTOS_PACKAGE_SUFFIX
    return SkipReason.CACHE if is_photos_cache or os.path.exists(directory / _CACHE_TAG_FILENAME) else None
