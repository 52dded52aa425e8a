"""Segmentation of the occluded pixels of a face."""

from functools import cache

import cv2
import numpy as np

from mien.arrays import BoolArray, FloatArray, ImageArray
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import as_complex
from mien.inference.runtime import WEIGHTS_DIRECTORY, OnnxModel, to_nchw
from mien.preprocessing.exposure import brighten_face

SEGMENTER_ALIGNMENT = AlignmentTemplate.from_extent(96, 220)
_PIXELS_PER_MILLIMETRE = abs(SEGMENTER_ALIGNMENT.transform.scale)
_PIXEL_COORDINATES = np.arange(SEGMENTER_ALIGNMENT.size) + 1j * np.arange(SEGMENTER_ALIGNMENT.size)[:, None]
# Hysteresis thresholding: a region above the low logit is kept if it has enough seed pixels above the high one.
_HIGH_LOGIT_THRESHOLD = 2.0
_LOW_LOGIT_THRESHOLD = -1.0
_MAX_SEED_DISTANCE_MILLIMETRES = 26  # from a landmark
_MIN_SEED_AREA_SQUARE_MILLIMETRES = 450
# The mask is dilated, because a remaining edge of the occluder would tint the whole inpainted region.
_DILATION_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))


@cache
def _load_segmenter(device: str) -> OnnxModel:
    return OnnxModel(WEIGHTS_DIRECTORY / "segmenter.onnx", device=device)


def segment_occlusion(crop: ImageArray, landmarks: FloatArray, device: str = "cpu") -> BoolArray:
    """Return the mask of the objects that occlude the eyes, the nose or the mouth.

    Args:
        crop: a face aligned to `SEGMENTER_ALIGNMENT`.
        landmarks: (5, 2), in pixels of `crop`.
        device: "cpu" or "cuda".
    """
    logits = _load_segmenter(device)(to_nchw([brighten_face(crop)]))[0][0, 0]
    distances = np.abs(_PIXEL_COORDINATES[..., None] - as_complex(landmarks)).min(axis=-1) / _PIXELS_PER_MILLIMETRE
    seeds = (logits > _HIGH_LOGIT_THRESHOLD) & (distances < _MAX_SEED_DISTANCE_MILLIMETRES)

    weak_mask = (logits > _LOW_LOGIT_THRESHOLD).astype(np.uint8)
    weak_mask = cv2.morphologyEx(weak_mask, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    mask: ImageArray = np.zeros_like(weak_mask)
    for contour in cv2.findContours(weak_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        region = cv2.drawContours(np.zeros_like(weak_mask), [contour], 0, (1,), cv2.FILLED)
        if seeds[region > 0].sum() >= _MIN_SEED_AREA_SQUARE_MILLIMETRES * _PIXELS_PER_MILLIMETRE**2:
            mask |= region
    return np.asarray(cv2.dilate(mask, _DILATION_KERNEL) > 0)
