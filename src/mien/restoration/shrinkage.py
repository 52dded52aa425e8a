"""Denoising of a whole image, for viewing: Wiener shrinkage of its Laplacian pyramid.

The denoising network is trained on faces. It erases foliage and paving, and is too slow for a large image.
"""

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray

# The multiple of the noise variance that is removed at each pyramid level, finest first.
_LUMA_STRENGTHS = (1.6, 1.0, 0.4)
_CHROMA_STRENGTHS = (6.0, 6.0, 4.0, 2.0)
_NOISE_PERCENTILE = 25  # of the local variances: this much of an image is assumed to have no texture
_MAX_VARIANCE_RATIO = 0.7  # between the noise of a level and that of the finer one; any more is texture
_WINDOW_SIZE = (3, 3)  # at half of the level's resolution
_SAMPLES_PER_AXIS = 128


def shrink_noise(pixels: ImageArray, noise_gains: FloatArray, min_gain: float, max_noise: float) -> ImageArray:
    """Return a denoised copy of an image.

    Args:
        pixels: (height, width, 3) uint8 RGB.
        noise_gains: a map of any size, proportional to the local noise.
        min_gain: the fraction of every luma detail that is kept.
        max_noise: the limit of the noise's standard deviation where `noise_gains` is 1; any more is texture.
    """
    luma, *chroma = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb))
    variance_gains = np.square(noise_gains, dtype=np.float32)
    denoised = _shrink_level(luma.astype(np.float32), variance_gains, _LUMA_STRENGTHS, min_gain, max_noise**2)
    planes = [cv2.convertScaleAbs(cv2.max(denoised, 0))]
    for plane in chroma:  # at half resolution, as in a JPEG file
        denoised = _shrink_level(
            cv2.pyrDown(plane).astype(np.float32), variance_gains, _CHROMA_STRENGTHS, 0, (max_noise / 2) ** 2
        )
        planes.append(cv2.pyrUp(cv2.convertScaleAbs(denoised), dstsize=luma.shape[::-1]))
    return cv2.cvtColor(cv2.merge(planes), cv2.COLOR_YCrCb2RGB)


def split_pyramid_level(plane: ImageArray) -> tuple[ImageArray, ImageArray]:
    """Return the float32 `plane` at half its size, and the detail that this loses."""
    coarse = cv2.pyrDown(plane)
    return coarse, cv2.subtract(plane, cv2.pyrUp(coarse, dstsize=plane.shape[::-1]))


def _shrink_level(
    plane: ImageArray,
    variance_gains: FloatArray,
    strengths: tuple[float, ...],
    min_gain: float,
    max_noise_variance: float,
) -> ImageArray:
    """Denoise the finest level of a float32 `plane`, and the coarser levels recursively.

    Args:
        plane: one channel.
        variance_gains: proportional to the local noise variance.
        strengths: the multiple of the noise variance to remove, for each level.
        min_gain: the fraction of every detail that is kept.
        max_noise_variance: the limit of this level's noise estimate, where `variance_gains` is 1.
    """
    if not strengths:
        return plane
    size = plane.shape[::-1]
    coarse, detail = split_pyramid_level(plane)
    variances = cv2.blur(cv2.pyrDown(cv2.multiply(detail, detail)), _WINDOW_SIZE)
    variances = np.divide(variances, cv2.resize(variance_gains, coarse.shape[::-1]))
    stride = min(variances.shape) // _SAMPLES_PER_AXIS + 1
    noise_variance = min(float(np.percentile(variances[::stride, ::stride], _NOISE_PERCENTILE)), max_noise_variance)
    gains = np.maximum(1 - strengths[0] * noise_variance / (variances + 1e-6), min_gain)
    coarse = _shrink_level(coarse, variance_gains, strengths[1:], min_gain, _MAX_VARIANCE_RATIO * noise_variance)
    return cv2.accumulateProduct(detail, cv2.resize(gains, size), cv2.pyrUp(coarse, dstsize=size))
