"""Grain for an inpainted hole: random detail with the spectrum of the visible skin's texture and noise."""

import cv2
import numpy as np

from mien.arrays import BoolArray, FloatArray, ImageArray
from mien.restoration.shrinkage import split_pyramid_level

_MAX_GRAIN_SIZE_MM = 1.6
_SKIN_PERCENTILE = 10  # of the local variances; the higher ones are of eyes, hair and wrinkles
_MIN_PIXEL_COUNT = 30
_WINDOW_SIZE = (5, 5)


def synthesize_grain(grey: ImageArray, hidden: BoolArray, is_face: BoolArray, pixels_per_mm: float) -> FloatArray:
    """Return the zero-mean grain that the hole lacks, for each pixel. The same input gives the same grain.

    Args:
        grey: (height, width) float32, with the prediction in the hole.
        hidden: true in the hole.
        is_face: true inside the face's outline.
        pixels_per_mm: the face's scale.
    """
    level_count = 1 + max(0, int(np.log2(_MAX_GRAIN_SIZE_MM * pixels_per_mm)))
    kernel = np.ones(_WINDOW_SIZE, np.uint8)
    visible, predicted = (cv2.erode((is_face & mask).view(np.uint8), kernel) for mask in (~hidden, hidden))
    return _synthesize_level(grey, visible, predicted, level_count, np.random.default_rng(0))


def _synthesize_level(
    grey: ImageArray, visible: ImageArray, predicted: ImageArray, level_count: int, rng: np.random.Generator
) -> FloatArray:
    """Return the grain of the finest `level_count` levels of the Laplacian pyramid of `grey`, drawn from `rng`.

    Each level's variance is that inside the mask `visible`, less that inside the mask `predicted`.
    """
    if not level_count or min(map(np.count_nonzero, (visible, predicted))) < _MIN_PIXEL_COUNT:
        return np.zeros(grey.shape, np.float32)
    coarse, detail = split_pyramid_level(grey)
    variances = cv2.blur(detail**2, _WINDOW_SIZE)
    visible_variance, predicted_variance = (
        float(np.percentile(variances[mask > 0], _SKIN_PERCENTILE)) for mask in (visible, predicted)
    )
    noise = split_pyramid_level(rng.standard_normal(grey.shape, np.float32))[1]
    noise *= max(visible_variance - predicted_variance, 0) ** 0.5 / noise.std()
    coarse_grain = _synthesize_level(coarse, visible[::2, ::2], predicted[::2, ::2], level_count - 1, rng)
    return np.asarray(noise + cv2.pyrUp(coarse_grain, dstsize=grey.shape[::-1]))
