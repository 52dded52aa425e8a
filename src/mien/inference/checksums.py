"""Integrity checks of the shipped ONNX models. ONNX has no checksum, and a corrupt model may still run.

The shipped .npz files are covered by ZIP's own checksums.
"""

import json
import zlib
from functools import cache
from pathlib import Path

from mien.errors import PackError

CHECKSUM_FILENAME = "checksums.json"


def compute_checksum(path: Path) -> str:
    """Return the CRC-32 of the file `path` as 8 hexadecimal digits."""
    return f"{zlib.crc32(path.read_bytes()):08x}"


@cache
def verify_checksum(path: Path) -> None:
    """Raise `PackError` unless the file `path` matches its entry in the checksum file of its directory."""
    try:
        expected_checksums = json.loads(path.with_name(CHECKSUM_FILENAME).read_bytes())
        is_valid = expected_checksums.get(path.name) == compute_checksum(path)
    except OSError, ValueError:
        is_valid = False
    if not is_valid:
        raise PackError(f"{path} is missing, damaged or does not match {CHECKSUM_FILENAME}; install Mien again.")
