"""Selection of the faces to obscure in an image, and of those that stay visible."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import numpy as np

from mien.arrays import ImageArray
from mien.engine import ANONYMIZATION_MIN_FACE, Engine
from mien.errors import MienError, check_type
from mien.geometry.boxes import compute_intersections, compute_iou
from mien.io.drawing import get_box_slices, obscure_faces
from mien.io.images import LazyImage
from mien.types import Box

if TYPE_CHECKING:
    from mien.gallery.gallery import Gallery

_SAME_FACE_IOU = 0.4
_CONTAINMENT_RATIO = 0.95  # of a face's box area


class FaceSelector:
    """Detects possible faces with `engine`, and identifies in `gallery` the people named in `keep`."""

    def __init__(self, engine: Engine, gallery: Gallery | None, keep: str | Collection[str]) -> None:
        check_type(keep, Collection, "`keep` as a name or a list of names")
        self._engine = engine.with_min_face(ANONYMIZATION_MIN_FACE)
        self._gallery = gallery if keep else None
        self._kept_names: set[str] = set()
        if not keep:
            return
        from mien.gallery.gallery import Gallery  # SQLAlchemy is slow to import

        if not isinstance(gallery, Gallery):
            raise MienError("`keep` requires `gallery`, the mien.Gallery in which those people are enrolled.")
        for name in [keep] if isinstance(keep, str) else keep:
            self._kept_names.update(face.name for face in gallery.faces(name, limit=1))

    def select_boxes(self, image: LazyImage, min_score: float = 0) -> tuple[list[Box], list[Box]]:
        """Return the boxes to obscure in `image`, and those of kept people who match with at least `min_score`."""
        kept_boxes: list[Box] = []
        other_boxes: list[Box] = []
        if self._gallery:
            for result in self._gallery.identify_faces(self._engine.analyze(image)):
                is_kept = result.name in self._kept_names and result.score >= min_score
                (kept_boxes if is_kept else other_boxes).append(result.face.box)
        boxes = _exclude_matching(self._engine.locate(image), kept_boxes)
        # An excluded box may have covered both a kept face and its neighbour.
        return boxes + _exclude_matching(other_boxes, boxes), kept_boxes


def obscure_boxes(pixels: ImageArray, boxes: Iterable[Box], kept_boxes: list[Box]) -> ImageArray:
    """Return `pixels` with `boxes` obscured.

    Each of `kept_boxes` stays visible inside a box that contains it, but not where a neighbour's box overlaps it.
    """
    boxes = _exclude_matching(boxes, kept_boxes)
    result = obscure_faces(pixels, boxes)
    for kept_box in kept_boxes:
        is_visible = np.zeros(pixels.shape[:2], bool)
        is_visible[get_box_slices(kept_box, 0)] = True
        for box in boxes:
            intersection = compute_intersections(np.array([box]), np.array([kept_box]))[0, 0]
            is_visible[get_box_slices(box, 0)] &= intersection > _CONTAINMENT_RATIO * kept_box.area
        result[is_visible] = pixels[is_visible]
    return result


def _exclude_matching(boxes: Iterable[Box], excluded_boxes: list[Box]) -> list[Box]:
    """Return the `boxes` that match none of `excluded_boxes`."""
    if not excluded_boxes:
        return list(boxes)
    return [box for box in boxes if not compute_iou(np.array([box]), np.array(excluded_boxes)).max() >= _SAME_FACE_IOU]
