"""The classifier's input: two crops of a face with its surroundings, where a bezel or a paper edge shows."""

import math

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.types import Box

CROP_SIZE = 80  # pixels
CROP_SCALES = (2.7, 4.0)  # of the face's size; those on which the two MiniFASNets were trained
TARGET_PEAK_LEVEL = 130  # of 255; a crop in ordinary light exceeds it, and is left unchanged

_PEAK_PERCENTILE = 99
_COLOR_GRID_SIZE = 10  # cells per side; averaging over a cell keeps sensor noise from being measured as colour


def compute_face_size(box: Box) -> float:
    """Return the side in pixels of the square that has the area of `box`."""
    return math.sqrt(box.area)


def get_context_region(pixels: ImageArray, box: Box, scale: float) -> ImageArray:
    """Return a square view of `pixels` around `box`, `scale` times the face's size, shrunk and shifted to fit."""
    height, width = pixels.shape[:2]
    side = min(round(compute_face_size(box) * scale), width, height)
    left = int(np.clip((box.x0 + box.x1 - side) / 2, 0, width - side))
    top = int(np.clip((box.y0 + box.y1 - side) / 2, 0, height - side))
    return pixels[top : top + side, left : left + side]


def create_crop(region: ImageArray) -> tuple[FloatArray, float]:
    """Return the square `region` at `CROP_SIZE` with its exposure corrected, in 0..255, and the gain that was applied.

    The networks were trained on crops resized without antialiasing, whose fine texture is a cue. In a dark region
    that texture is sensor noise, so it is left out of the amplification.
    """
    size = (CROP_SIZE, CROP_SIZE)
    sampled = cv2.resize(region, size, interpolation=cv2.INTER_LINEAR).astype(np.float32)
    is_downscaled = len(region) > CROP_SIZE  # area interpolation enlarges like nearest-neighbour
    averaged = cv2.resize(region, size, interpolation=cv2.INTER_AREA).astype(np.float32) if is_downscaled else sampled
    gain = max(1.0, TARGET_PEAK_LEVEL / max(float(np.percentile(averaged, _PEAK_PERCENTILE)), 1))
    return np.clip(sampled + averaged * (gain - 1), 0, 255), gain


def measure_colorfulness(crop: FloatArray) -> float:
    """Return the RMS chroma of the RGB `crop` that its brightness does not explain, in levels of 255.

    It is about 0 for a monochrome image, whatever its tint.
    """
    cells = cv2.resize(crop, (_COLOR_GRID_SIZE, _COLOR_GRID_SIZE), interpolation=cv2.INTER_AREA).reshape(-1, 3)
    brightness = cells.mean(axis=1)
    predictors = np.column_stack([brightness, np.ones_like(brightness)])
    residuals = cells - predictors @ np.linalg.lstsq(predictors, cells)[0]
    return float(np.sqrt(np.mean(residuals**2)))
