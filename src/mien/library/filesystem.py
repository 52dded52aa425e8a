"""Detecting changed and deleted files. A file on an unmounted disk does not count as deleted."""

import os
import re
import sys
from functools import cache, lru_cache
from pathlib import Path

from mien.library.companions import find_primary_candidate
from mien.metadata.sidecars import get_file_signature, get_tags_signature

_MISSING_SIGNATURE = "absent"
_MOUNT_TABLE_PATH = Path("/proc/self/mounts") if sys.platform == "linux" else None


def get_change_token(path: Path) -> str:
    """Return a string that changes whenever the file `path` does, its sidecars, or the image that it may belong to."""
    token = f"{_get_stat_signature(path)} {get_tags_signature(path)}"
    primary_path = find_primary_candidate(path)
    return f"{token} {_get_stat_signature(primary_path)}" if primary_path else token


def is_content_unchanged(path: Path, change_token: str) -> bool:
    """Return True if the file `path` exists, and has the size and modification time that `change_token` records."""
    return change_token.partition(" ")[0] == _get_stat_signature(path) != _MISSING_SIGNATURE


def is_directory_available(directory: Path) -> bool:
    """Return False if `directory` is missing or empty, as it is when its disk is not mounted."""
    try:
        return any(directory.iterdir())
    except OSError:
        return False


@lru_cache(64)
def find_mount_point(directory: Path) -> bytes:
    """Return the mount point of the file system that contains `directory`."""
    path = Path(os.path.realpath(directory))
    while not (_is_mount_point(os.fsencode(path)) or path == path.parent):
        path = path.parent
    return os.fsencode(path)


def is_deleted(path: Path, mount_point: bytes) -> bool:
    """Return True if `path` was deleted, rather than unreachable or on a disk that is not at `mount_point` now."""
    try:
        path.lstat()
    except FileNotFoundError, NotADirectoryError:
        nearest_ancestor = next((parent for parent in path.parents if os.path.lexists(parent)), path)
        return os.path.exists(nearest_ancestor) and _is_mount_point(mount_point)
    except OSError:
        return False
    return False


def clear_mount_cache() -> None:
    """Discard what is known of the mounted file systems. Call this at the start of a run."""
    find_mount_point.cache_clear()
    _read_mount_table.cache_clear()


def _is_mount_point(path: bytes) -> bool:
    # `ismount` compares devices, so it misses a bind mount from the same file system.
    return os.path.ismount(path) or path in _read_mount_table()


@cache
def _read_mount_table() -> set[bytes]:
    """Return the mount points that Linux lists. Its table writes a space or a backslash as an octal escape."""
    if not (_MOUNT_TABLE_PATH and _MOUNT_TABLE_PATH.exists()):
        return set()
    fields = (line.split(b" ")[1] for line in _MOUNT_TABLE_PATH.read_bytes().splitlines())
    return {re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field) for field in fields}


def _get_stat_signature(path: Path) -> str:
    return get_file_signature(path) or _MISSING_SIGNATURE
