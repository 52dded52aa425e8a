"""Match tagged face regions to detected faces."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mien.arrays import FloatArray
from mien.geometry.boxes import compute_iou
from mien.types import Box

_MIN_IOU = 0.3  # programs tag anything from the inner face to the whole head
_MAX_CENTER_OFFSET = 0.3  # relative to the face size; a larger offset may indicate an adjacent face
_ASPECT_RATIO_TOLERANCE = 0.02


class FaceRegion(NamedTuple):
    """A tagged face. `box` is normalized by the image's width and height."""

    box: Box
    name: str | None


class ImageGeometry(NamedTuple):
    """An image's upright `width` and `height`, and its EXIF `orientation`."""

    width: float
    height: float
    orientation: int

    @property
    def stored_size(self) -> tuple[float, float]:
        """The width and height before the orientation is applied."""
        return (self.height, self.width) if self._is_transposed else (self.width, self.height)

    @property
    def _is_transposed(self) -> bool:
        return self.orientation in (5, 6, 7, 8)

    def normalize_box(self, box: Sequence[float]) -> Box:
        """Convert `box` from upright pixels to the normalized coordinates of the stored image, as regions use."""
        x0, y0, x1, y1 = np.divide(box, [self.width, self.height] * 2).clip(0, 1).tolist()
        if self.orientation in (2, 3, 6, 7):
            x0, x1 = 1 - x1, 1 - x0
        if self.orientation in (3, 4, 7, 8):
            y0, y1 = 1 - y1, 1 - y0
        return Box(y0, x0, y1, x1) if self._is_transposed else Box(x0, y0, x1, y1)

    def has_aspect_ratio(self, width: float, height: float) -> bool:
        """Return True if `width` by `height` could be this image rotated or resized, but not cropped."""
        aspect_ratio = max(self.width, self.height) / min(self.width, self.height)
        return abs(max(width, height) / min(width, height) / aspect_ratio - 1) <= _ASPECT_RATIO_TOLERANCE


def match_regions(
    regions: Sequence[FaceRegion], boxes: Sequence[Sequence[float]], geometry: ImageGeometry
) -> dict[int, int]:
    """Match each region that covers exactly one detected face to that face.

    Some programs write coordinates of the upright image. That interpretation is used only if it matches every region
    and there are several: a single region may overlap the neighbour of an undetected face by chance. If neither
    interpretation wins, only their common matches are returned.

    Args:
        regions: the regions of one tag format.
        boxes: the detected faces, in upright pixels.
        geometry: the image's size and orientation.

    Returns:
        An index into `boxes` for each matched index into `regions`.
    """
    if not regions or not len(boxes):
        return {}
    stored_matches = _match_in_geometry(regions, boxes, geometry)
    upright_matches = _match_in_geometry(regions, boxes, geometry._replace(orientation=1))
    if len(stored_matches) > len(upright_matches):
        return stored_matches
    if len(stored_matches) < len(upright_matches) == len(regions) > 1:
        return upright_matches
    return dict(stored_matches.items() & upright_matches.items())


def _match_in_geometry(
    regions: Sequence[FaceRegion], boxes: Sequence[Sequence[float]], geometry: ImageGeometry
) -> dict[int, int]:
    """Match `regions` to `boxes`, assuming that the regions are in the stored coordinates of `geometry`."""
    region_boxes = np.array([region.box for region in regions])
    face_boxes = np.array([geometry.normalize_box(box) for box in boxes])
    contains_face = _compute_center_offsets(region_boxes, face_boxes) < 0.5
    is_centered = _compute_center_offsets(face_boxes, region_boxes).T < _MAX_CENTER_OFFSET
    is_match = contains_face & is_centered & (compute_iou(region_boxes, face_boxes) >= _MIN_IOU)
    is_match[contains_face.sum(axis=1) > 1] = False
    return {int(region_index): int(face_index) for region_index, face_index in np.argwhere(is_match)}


def _compute_center_offsets(boxes: FloatArray, other_boxes: FloatArray) -> FloatArray:
    """Return the pairwise Chebyshev distance between centers of `boxes` and `other_boxes`, in sizes of `boxes`."""
    offsets = np.abs((boxes[:, None, :2] + boxes[:, None, 2:]) - (other_boxes[:, :2] + other_boxes[:, 2:])) / 2
    return np.asarray((offsets / np.maximum(boxes[:, None, 2:] - boxes[:, None, :2], 1e-9)).max(axis=2))
