"""Exposure correction by tone curves that leave a well-exposed image unchanged."""

import math

import cv2
import numpy as np

from mien.arrays import ImageArray

_INPUT_LEVELS = np.arange(256, dtype=np.float32) / 255
_TARGET_PEAK = 0.65
_TARGET_MEAN = 0.35
_MIN_GAMMA = 0.4
_DARK_FACE_THRESHOLD = 56  # of 255; in ordinary light, the peak of a face of any skin tone exceeds it
_DARK_CROP_THRESHOLD = 72  # the same for the peak gray level of a face together with its background


def compute_tone_curve(region: ImageArray, grid_size: int = 8) -> ImageArray | None:
    """Return a lookup table that corrects the exposure of `region`, or None if it is bright enough.

    Brightness is averaged over `grid_size` x `grid_size` cells, so that noise is not measured as light. A gain raises
    the brightest cell to the target peak; on gamma-encoded pixels this is also a gain in linear light. A gamma then
    raises the mean, for a region that is lit on one side only.
    """
    cells = cv2.resize(cv2.cvtColor(region, cv2.COLOR_RGB2GRAY), (grid_size, grid_size), interpolation=cv2.INTER_AREA)
    gain = max(1.0, _TARGET_PEAK * 255 / max(cv2.minMaxLoc(cells)[1], 2))
    mean = min(max(cv2.mean(cells)[0] * gain / 255, 0.01), 0.9)
    gamma = min(max(math.log(_TARGET_MEAN) / math.log(mean), _MIN_GAMMA), 1.0)
    if gain == 1 and gamma == 1:
        return None
    return (np.minimum(_INPUT_LEVELS * gain, 1) ** gamma * 255 + 0.5).astype(np.uint8)


def _apply_tone_curve(curve: ImageArray | None, pixels: ImageArray) -> ImageArray:
    return pixels if curve is None else cv2.LUT(pixels, curve)


def crop_center(crop: ImageArray) -> ImageArray:
    """Return the central three fifths of the face `crop`, which contain no background."""
    height, width = crop.shape[:2]
    return crop[height // 5 : height - height // 5, width // 5 : width - width // 5]


def is_dark(crop: ImageArray) -> bool:
    """Return True if the face in `crop` is almost unlit, or if nothing in the crop is well lit.

    The second test uses gray levels, because orange street light makes one channel bright. It covers the whole crop,
    because on the face alone it would mistake dark skin for underexposure.
    """
    face_cells = cv2.resize(crop_center(crop), (8, 8), interpolation=cv2.INTER_AREA)
    crop_cells = cv2.resize(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), (13, 13), interpolation=cv2.INTER_AREA)
    return int(face_cells.max()) < _DARK_FACE_THRESHOLD or int(crop_cells.max()) < _DARK_CROP_THRESHOLD


def brighten_face(crop: ImageArray) -> ImageArray:
    """Return the face `crop` with its exposure corrected, metering on its centre."""
    return _apply_tone_curve(compute_tone_curve(crop_center(crop)), crop)


def brighten_frame(pixels: ImageArray) -> ImageArray:
    """Return `pixels` with their exposure corrected, metering on the whole frame."""
    stride = max(1, min(pixels.shape[:2]) // 64)
    return _apply_tone_curve(compute_tone_curve(pixels[::stride, ::stride], grid_size=16), pixels)
