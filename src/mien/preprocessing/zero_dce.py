"""Zero-DCE (Guo et al., 2020): low-light enhancement by eight per-pixel curves that a network estimates."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.inference.runtime import WEIGHTS_DIRECTORY, OnnxModel, to_nchw

CURVE_ITERATIONS = 8
_MAX_MAP_SIZE = 96  # the parameter maps are trained to be smooth, so downscaling loses little


class ZeroDce:
    """A Zero-DCE enhancer.

    Args:
        device: "cpu" or "cuda".
        model: the ONNX file of the curve estimator.
        sign: -1 for the authors' network, whose parameter maps are the negatives of the paper's.
    """

    def __init__(self, device: str = "cpu", model: Path = WEIGHTS_DIRECTORY / "curves.onnx", sign: int = 1) -> None:
        self._model = OnnxModel(model, device=device)
        self._sign = sign

    def __call__(self, pixels: ImageArray) -> ImageArray:
        """Return `pixels` after all eight curves."""
        *_, values = self._apply_curves(pixels)
        return _convert_to_uint8(values)

    def iterate_stages(self, pixels: ImageArray) -> Iterator[ImageArray]:
        """Yield `pixels` after each of the eight curves."""
        return map(_convert_to_uint8, self._apply_curves(pixels))

    def _apply_curves(self, pixels: ImageArray) -> Iterator[FloatArray]:
        """Yield `pixels` in 0..1 after each curve. The same array is updated in place and yielded each time."""
        height, width = pixels.shape[:2]
        scale = min(1, _MAX_MAP_SIZE / max(height, width))
        map_size = (max(1, round(width * scale)), max(1, round(height * scale)))
        thumbnail = cv2.resize(pixels, map_size, interpolation=cv2.INTER_AREA)
        output = self._model(to_nchw(thumbnail[None]))[0]
        values = pixels.astype(np.float32) / 255
        for alpha in self._sign * output.reshape(CURVE_ITERATIONS, 3, *thumbnail.shape[:2]):
            values += cv2.resize(alpha.transpose(1, 2, 0), (width, height)) * values * (1 - values)
            yield values


def _convert_to_uint8(values: FloatArray) -> ImageArray:
    return cv2.convertScaleAbs(values, alpha=255)
