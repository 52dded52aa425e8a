"""Estimation and removal of sensor noise in an image whose exposure has been corrected."""

from itertools import product

import cv2
import numpy as np

from mien.arrays import ImageArray
from mien.inference.runtime import WEIGHTS_DIRECTORY, OnnxModel, to_nchw

DENOISING_THRESHOLD = 0.15
"""The `Conditions.noise` above which denoising improves recognition."""
_TILE_SIZE = 768
_TILE_OVERLAP = 32
_SIZE_MULTIPLE = 8  # of the model's input


def estimate_noise(pixels: ImageArray) -> float:
    """Return the standard deviation of the noise in `pixels`, in levels of 255.

    It is estimated from the median response of a filter that cancels smooth shading (Immerkaer, 1996).
    """
    stride = max(1, min(pixels.shape[:2]) // 300)
    rows = slice(None, None, stride)
    if stride > 3:  # filter only the rows that the sampled responses depend on
        pixels = pixels[np.arange(len(pixels)) % stride < 3]
        rows = slice(1, None, 3)
    second_difference = np.array([1, -2, 1], np.float32)
    response = cv2.sepFilter2D(pixels, cv2.CV_16S, second_difference, second_difference)
    # The kernel's L2 norm is 6, and the median absolute value of a standard normal variable is 0.6745.
    return float(np.median(np.abs(response[rows, ::stride]))) / (6 * 0.6745)


class Denoiser:
    """The shipped denoising model, running on `device`."""

    def __init__(self, device: str = "cpu") -> None:
        self._model = OnnxModel(WEIGHTS_DIRECTORY / "denoiser.onnx", device=device)

    def __call__(self, pixels: ImageArray) -> ImageArray:
        """Return `pixels` denoised, in overlapping tiles that bound the memory use."""
        result = np.empty_like(pixels)
        height, width = pixels.shape[:2]
        for top, left in product(range(0, height, _TILE_SIZE), range(0, width, _TILE_SIZE)):
            y = min(top, _TILE_OVERLAP)
            x = min(left, _TILE_OVERLAP)
            bottom = top + _TILE_SIZE
            right = left + _TILE_SIZE
            tile = self._denoise_tile(pixels[top - y : bottom + _TILE_OVERLAP, left - x : right + _TILE_OVERLAP])
            result[top:bottom, left:right] = tile[y : y + _TILE_SIZE, x : x + _TILE_SIZE]
        return result

    def _denoise_tile(self, tile: ImageArray) -> ImageArray:
        height, width = tile.shape[:2]
        padded = cv2.copyMakeBorder(tile, 0, -height % _SIZE_MULTIPLE, 0, -width % _SIZE_MULTIPLE, cv2.BORDER_REPLICATE)
        channels = self._model(to_nchw(padded[None]))[0][0, :, :height, :width]
        return np.asarray(channels.clip(0, 1) * 255 + 0.5, np.uint8).transpose(1, 2, 0)
