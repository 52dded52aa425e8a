"""Obscuring of bystanders in a visit's frame, since `forget` could not find their faces there."""

from collections.abc import Iterable

import cv2
import numpy as np

from mien.arrays import ImageArray
from mien.engine import Engine
from mien.gallery.samples import MAX_CROP_SIZE, compute_loose_crop_box
from mien.geometry.boxes import compute_iou
from mien.io.drawing import get_box_slices, obscure_other_faces
from mien.types import Box, Face

_SAME_FACE_IOU = 0.5
_CROP_MARGIN_RATIO = 0.125  # context for a face that the crop's edge cuts


def obscure_bystanders(
    engine: Engine, pixels: ImageArray, visitor_box: Box, known_boxes: Iterable[Box] = ()
) -> ImageArray:
    """Return `pixels` with `known_boxes`, and every possible face that `engine` finds but `visitor_box`, obscured."""
    boxes = _exclude_visitor(engine.locate(pixels), visitor_box)
    return obscure_other_faces(pixels, visitor_box, (*known_boxes, *boxes))


def obscure_bystanders_in_crop(engine: Engine, pixels: ImageArray, visitor: Face) -> ImageArray:
    """Return `pixels` with every possible face that `engine` finds in the stored crop of `visitor` obscured.

    Only that region is searched, at the crop's resolution, so the time does not grow with the frame.
    """
    crop_box = compute_loose_crop_box(visitor)
    rows, columns = get_box_slices(crop_box, _CROP_MARGIN_RATIO)
    scale = min(1, MAX_CROP_SIZE / crop_box.height)
    region = cv2.resize(pixels[rows, columns], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    offsets = (columns.start, rows.start) * 2
    boxes = [Box(*(np.divide(box, scale) + offsets).tolist()) for box in engine.locate(region)]
    return obscure_other_faces(pixels, visitor.box, _exclude_visitor(boxes, visitor.box))


def _exclude_visitor(boxes: Iterable[Box], visitor_box: Box) -> list[Box]:
    return [box for box in boxes if compute_iou(np.array([box]), np.array([visitor_box])).item() < _SAME_FACE_IOU]
