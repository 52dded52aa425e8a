"""A face's bounding box and conditions, from its fitted head and the refiner's output."""

import math
from collections.abc import Iterable
from itertools import product

import numpy as np

from mien.detection.refiner import RefinerOutput
from mien.geometry.head import Head, SimilarityTransform
from mien.io.crops import get_decoded_pixels
from mien.io.images import LazyImage
from mien.types import Box, Conditions

BOX_WIDTH_MILLIMETRES = 136
BOX_HEIGHT_MILLIMETRES = 172
_OUTLINE_GRID = product((-76, -38, 0, 38, 76), (-84, -42, 0, 42, 84))  # millimetres
_HEAD_OUTLINE = np.array([x + 1j * y for x, y in _OUTLINE_GRID if abs(x) == 76 or abs(y) == 84])


def clip_box(corners: Iterable[float], image: LazyImage) -> Box:
    """Return the box with `corners` x0, y0, x1, y1, clipped to the bounds of `image`."""
    limits = (image.width, image.height) * 2
    return Box(*(min(max(value, 0.0), float(limit)) for value, limit in zip(corners, limits, strict=True)))


def compute_head_box(transform: SimilarityTransform, image: LazyImage) -> Box:
    """Return the box of the head at `transform` in `image`. Unlike a detector's box, it is stable across detectors."""
    half_cosine = transform.scale.real / 2
    half_sine = transform.scale.imag / 2
    half_size = complex(
        math.hypot(BOX_WIDTH_MILLIMETRES * half_cosine, BOX_HEIGHT_MILLIMETRES * half_sine),
        math.hypot(BOX_HEIGHT_MILLIMETRES * half_cosine, BOX_WIDTH_MILLIMETRES * half_sine),
    )
    top_left = transform.centre - half_size
    bottom_right = transform.centre + half_size
    return clip_box((top_left.real, top_left.imag, bottom_right.real, bottom_right.imag), image)


def measure_conditions(image: LazyImage, output: RefinerOutput, head: Head) -> Conditions:
    """Return the conditions of `head` in `image`, given the refiner's `output` for its aligned crop."""
    occlusions = output.occlusion_probabilities.tolist()
    shadow_factor = max(1 - 2 * output.shadow, 0)  # under one hard light, eye sockets are as dark as sunglasses
    return Conditions(
        noise=output.noise,
        blur=output.blur,
        shadow=output.shadow,
        turn=(math.sin(math.radians(head.yaw)) / 0.9) ** 2,
        eyes_hidden=sum(occlusions[:2]) / 2 * shadow_factor,
        nose_hidden=occlusions[2],
        mouth_hidden=sum(occlusions[3:]) / 2,
        cut_off=_measure_truncation(image, head),
    )


def _measure_truncation(image: LazyImage, head: Head) -> float:
    """Return the fraction of the outline of `head` that lies outside `image`, or in pure black padding."""
    pixels, factor = get_decoded_pixels(image, head.transform)
    points = (head.transform.centre + head.transform.scale * _HEAD_OUTLINE) / factor
    x = points.real.astype(int)
    y = points.imag.astype(int)
    is_inside = (x >= 0) & (x < pixels.shape[1]) & (y >= 0) & (y < pixels.shape[0])
    return float(1 - np.count_nonzero(pixels[y[is_inside], x[is_inside]].any(axis=1)) / len(points))
