"""Simulated degradations for the accuracy benchmark. They are held out for testing: training/ must not use them.

Each function takes an RGB image and a random generator, and returns an RGB image of the same size.
"""

import io
from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image, ImageFilter

from mien.arrays import FloatArray, ImageArray

Degradation = Callable[[ImageArray, np.random.Generator], ImageArray]
_GAMMA = 2.2
_FULL_WELL_ELECTRONS = 4000
_READ_NOISE_ELECTRONS = 1.0
_SEPIA_TINT = 1, 0.9, 0.72


def _to_uint8(levels: FloatArray) -> ImageArray:
    return levels.round().clip(0, 255).astype(np.uint8)


def make_underexposure(electrons_at_white: float) -> Degradation:
    """Return a degradation in which white collects `electrons_at_white` electrons, with shot noise and read noise."""
    expected_electrons = electrons_at_white * np.linspace(0, 1, 256) ** _GAMMA

    def underexpose(image: ImageArray, rng: np.random.Generator) -> ImageArray:
        charge = rng.normal(rng.poisson(expected_electrons[image]), _READ_NOISE_ELECTRONS).clip(min=0)
        return _to_uint8(255 * (charge / _FULL_WELL_ELECTRONS) ** (1 / _GAMMA))

    return underexpose


def apply_defocus(image: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Apply a Gaussian blur to `image`, with a sigma of 3 to 5 pixels from `rng`."""
    return np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(3 + 2 * rng.random())))


def reduce_resolution(image: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Downscale `image` until an LFW face is about 16 pixels wide, JPEG-compress it, and upscale it for detection."""
    pil_image = Image.fromarray(image)
    scale = 0.17 + rng.uniform(-0.02, 0.02)
    reduced = cv2.resize(image, [round(scale * side) for side in pil_image.size], interpolation=cv2.INTER_AREA)
    Image.fromarray(reduced).save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return np.asarray(Image.open(jpeg).resize(pil_image.size, Image.Resampling.BICUBIC))


def add_flicker_bands(image: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Add rolling-shutter flicker to `image`: brightness varies by ±35% with a period of 25 rows."""
    phases = np.linspace(0, 2 * np.pi * len(image) / 25, len(image), endpoint=False) + rng.uniform(0, 2 * np.pi)
    return _to_uint8(image + image * (0.35 * np.cos(phases)).reshape(-1, 1, 1))


def add_watermark(image: ImageArray, _rng: np.random.Generator) -> ImageArray:
    """Overlay half-transparent white text on `image`, every 34 rows and at a fixed position."""
    text_mask = np.zeros(image.shape[:2], np.uint8)
    for line_index in range(len(text_mask) // 34 + 1):
        cv2.putText(text_mask, "PROOF " * 3, (0, 20 + 34 * line_index), cv2.FONT_HERSHEY_SIMPLEX, 0.9, 255, 2)
    alpha = text_mask[..., None] / 510
    return _to_uint8(image * (1 - alpha) + 255 * alpha)


def simulate_faded_print(image: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Convert `image` to a faded sepia print: slightly blurred, grainy and bright, with 40% of the contrast."""
    gray = np.asarray(Image.fromarray(image).convert("L").filter(ImageFilter.GaussianBlur(1)))
    return _to_uint8(np.multiply.outer(rng.normal(np.interp(gray, (0, 255), (128, 230)), 4), _SEPIA_TINT))
