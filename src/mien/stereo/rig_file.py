"""Parse and validate a rig file: JSON, or OpenCV's YAML or XML, with Mien's field names or OpenCV's.

OpenCV's own parser is not used, because it hangs on some corrupt files.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np
import yaml  # type: ignore[import-untyped, unused-ignore]

from mien.arrays import FloatArray
from mien.errors import MienError

RIG_FORMAT_VERSION = 1
MAX_RIG_BYTES = 200_000
_MAX_MAGNITUDE = 1e9
_ADVICE = "make it with `mien stereo calibrate`, or give OpenCV's stereo calibration"

_FIELD_ALIASES = {
    "left_matrix": ("M1", "K1", "cameraMatrix1", "cameraMatrixL", "camera_matrix_left", "K_left", "mtxL"),
    "left_distortion": ("D1", "distCoeffs1", "distCoeffsL", "dist_coeffs_left", "D_left", "distL"),
    "right_matrix": ("M2", "K2", "cameraMatrix2", "cameraMatrixR", "camera_matrix_right", "K_right", "mtxR"),
    "right_distortion": ("D2", "distCoeffs2", "distCoeffsR", "dist_coeffs_right", "D_right", "distR"),
    "rotation": ("R",),
    "translation_mm": ("T", "translation"),
    "image_size": ("size",),
    "image_width": ("width",),
    "image_height": ("height",),
    "rms_px": ("rms",),
}
_MAX_VALUE_COUNT = 100  # no valid field is longer, and YAML aliases can make a sequence infinite
_OPENCV_SYNTAX_PATTERN = re.compile(r"^(%YAML| *//).*", re.MULTILINE)


def _parse_entries(text: str) -> list[tuple[str, list[str]]]:
    """Return each top-level name in `text` with its flattened values. A syntax error raises `ValueError`."""
    text = text.removeprefix("\ufeff")
    try:
        if text.lstrip().startswith("<"):
            return [(element.tag, _flatten_xml(element)) for element in ElementTree.fromstring(text.lstrip())]
        # Nodes, unlike loaded objects, preserve duplicate keys. JSON without tabs is valid YAML.
        entries = []
        for document in yaml.compose_all(_OPENCV_SYNTAX_PATTERN.sub("", text.replace("\t", " ")), yaml.BaseLoader):
            for key, node in document.value if isinstance(document, yaml.MappingNode) else ():
                if key.id == "scalar":
                    entries.append((key.value, list(islice(_flatten_yaml(node), _MAX_VALUE_COUNT))))
        return entries
    except (yaml.YAMLError, ElementTree.ParseError, RecursionError, OverflowError) as error:
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            raise ValueError(f"line {error.problem_mark.line + 1}: {error.problem}") from error
        raise ValueError(str(error).partition("\n")[0]) from error


def _flatten_xml(element: ElementTree.Element) -> list[str]:
    matrix = element.find("data")
    return " ".join((element if matrix is None else matrix).itertext()).split()


def _flatten_yaml(node: Any) -> Iterator[str]:
    if node.id == "scalar":
        yield node.value
        return
    children = node.value if node.id == "sequence" else [value for key, value in node.value if key.value == "data"]
    if not children:
        yield ""
    for child in children:
        yield from _flatten_yaml(child)


def _normalize_key(name: str) -> str:
    return name.replace("_", "").strip().casefold()


class RigFields:
    """The fields of the rig files with contents `texts`. Getters raise a `MienError` that names `label`."""

    def __init__(self, texts: Sequence[str], label: str) -> None:
        self._label = label
        self._values: dict[str, list[list[str]]] = {}
        for text in texts:
            if len(text) > MAX_RIG_BYTES:
                raise MienError(f"{label} is over {MAX_RIG_BYTES:,} bytes; keep only the camera parameters.")
            try:
                for name, values in _parse_entries(text):
                    self._values.setdefault(_normalize_key(name), []).append(values)
            except ValueError as error:
                raise MienError(f"{label} is not JSON, YAML or XML ({error}); correct it, or {_ADVICE}.") from error
        if (self.get_number("mien_rig") or 0) > RIG_FORMAT_VERSION:
            raise MienError(f"{label} was made by a newer Mien; upgrade Mien to open it.")

    def get_number(self, name: str) -> float | None:
        values = self._get_optional(name, 1)
        return None if values is None else float(values[0])

    def get_camera_matrix(self, name: str) -> FloatArray:
        matrix = self._get_required(name, 9).reshape(3, 3)
        if min(matrix[0, 0], matrix[1, 1]) < 1 or not np.allclose(matrix[2], (0, 0, 1)):
            raise self._create_field_error(name, "is not [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] in pixels")
        return matrix

    def get_distortion(self, name: str) -> FloatArray:
        return self._get_required(name, 4, 5, 8, 12, 14)

    def get_rotation(self) -> FloatArray:
        numbers = self._get_required("rotation", 3, 9)
        matrix = np.asarray(cv2.Rodrigues(numbers)[0] if len(numbers) == 3 else numbers.reshape(3, 3), float)
        if not np.allclose(matrix @ matrix.T, np.eye(3), atol=1e-3) or np.linalg.det(matrix) < 0:
            raise self._create_field_error("rotation", "is not a rotation")
        if min(matrix[1, 1], matrix[2, 2]) < 0:
            raise self._create_field_error("rotation", "has the cameras over 90° apart, or one upside down")
        return matrix

    def get_translation(self) -> FloatArray:
        scale = self.get_number("millimetres_per_unit")
        if scale is not None and scale <= 0:
            raise self._create_field_error("millimetres_per_unit", "is not positive")
        if np.linalg.norm(translation := self._get_required("translation_mm", 3) * (scale or 1)) < 1 / _MAX_MAGNITUDE:
            raise self._create_field_error("translation_mm", "has zero length")
        return translation

    def get_image_size(self) -> tuple[int, int] | None:
        size = self._get_optional("image_size", 2)
        width, height = (self.get_number("image_width"), self.get_number("image_height")) if size is None else size
        if width is None or height is None:
            return None
        if not all(side >= 1 and side % 1 == 0 for side in (width, height)):
            raise self._create_field_error("image_size", "is not a width and a height in whole pixels")
        return int(width), int(height)

    def _get_optional(self, name: str, *lengths: int) -> FloatArray | None:
        """Return the values of the field `name` or an alias, or None. Their count must be one of `lengths`."""
        keys = dict.fromkeys(map(_normalize_key, (name, *_FIELD_ALIASES.get(name, ()))))
        occurrences = []
        for key in keys:
            occurrences += self._values.get(key, [])
        if not occurrences:
            return None
        cause = f"is not {' or '.join(map(str, lengths))} plain number{'s' * (lengths != (1,))}"
        try:
            numbers, *duplicates = (np.array(value, float) for value in occurrences)
        except ValueError as error:
            raise self._create_field_error(name, cause) from error
        if len(numbers) not in lengths or not (np.abs(numbers) < _MAX_MAGNITUDE).all():
            raise self._create_field_error(name, cause)
        if not all(np.array_equal(numbers, duplicate) for duplicate in duplicates):
            raise self._create_field_error(name, "is given twice, with different values")
        return numbers

    def _get_required(self, name: str, *lengths: int) -> FloatArray:
        if (values := self._get_optional(name, *lengths)) is None:
            raise MienError(
                f"{self._label} has no {name} (OpenCV's {_FIELD_ALIASES[name][0]}); {_ADVICE}. "
                "If that is in two files, intrinsics.yml and extrinsics.yml, give their directory."
            )
        return values

    def _create_field_error(self, name: str, cause: str) -> MienError:
        return MienError(f"{self._label} is invalid: {name} {cause}; correct it, or recalibrate.")
