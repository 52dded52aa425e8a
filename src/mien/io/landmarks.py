"""Landmark files in iBUG's .pts format: a header, then one point per line between braces."""

import re

import numpy as np

from mien.arrays import FloatArray
from mien.errors import MienError
from mien.io.files import StrPath, read_text

MAX_LANDMARK_FILE_BYTES = 100_000
_MAX_COORDINATE = 1e9
_HEADER_PATTERN = re.compile(r"(version|n_points)\s*:\s*(\S*)", re.IGNORECASE)


def read_landmarks(path: StrPath, dimensions: int = 2) -> FloatArray:
    """Read the .pts file `path` as an (n, `dimensions`) array.

    2D points are converted from the file's one-based pixels to zero-based ones. 3D mesh points are unchanged.

    Raises:
        MienError: if the file is unreadable, empty or malformed.
    """
    header = {}
    points = []
    for line_number, line in enumerate(read_text(path, MAX_LANDMARK_FILE_BYTES).splitlines(), 1):
        text = line.partition("#")[0].strip().strip("{}").strip()
        if match := _HEADER_PATTERN.fullmatch(text):
            header[match[1].lower()] = match[2]
        elif text:
            points.append(_parse_point(text, dimensions, f"Line {line_number} of {path}"))
    if not points:
        raise MienError(f"{path} contains no points; write one per line.")
    if "n_points" in header and header["n_points"] != str(len(points)):
        raise MienError(f"{path} declares {header['n_points']} points but contains {len(points)}; correct `n_points`.")
    return np.array(points) - (1 if dimensions == 2 else 0)


def _parse_point(text: str, dimensions: int, location: str) -> FloatArray:
    """Parse `dimensions` numbers from `text`. `location` names the line in the error message."""
    try:
        point = np.array(text.split(), float)
    except ValueError:
        point = np.empty(0)
    if len(point) != dimensions or not (np.abs(point) < _MAX_COORDINATE).all():
        example = " ".join(["12.5", "40.25", "7"][:dimensions])
        raise MienError(f"{location} reads {text[:40]!r}; expected {dimensions} numbers, as in {example!r}.")
    return point
