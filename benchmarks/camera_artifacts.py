"""Artifacts that a camera, scanner or website adds to all of its images, and that Mien's conditions do not measure.

Each function takes an RGB image and a random generator, and returns an RGB image of the same size.
"""

import cv2
import numpy as np

from mien.arrays import ImageArray


def add_stripes(image: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Add rolling-shutter flicker to `image`, with a random phase from `rng`."""
    wave = np.sin(np.arange(len(image)) / 2.6 + rng.uniform(0, 2 * np.pi))
    return (image * (0.68 + 0.32 * wave)[:, None, None]).astype(np.uint8)


def add_lettering(image: ImageArray, _rng: np.random.Generator) -> ImageArray:
    """Overlay half-transparent lines of text on `image`."""
    overlay = image.copy()
    for y in range(20, len(image), 34):
        cv2.putText(overlay, "proof copy proof copy", (-y // 3, y), cv2.FONT_HERSHEY_DUPLEX, 0.9, (255, 255, 255), 2)
    return np.asarray(cv2.addWeighted(image, 0.5, overlay, 0.5, 0), np.uint8)


def add_fence(image: ImageArray, _rng: np.random.Generator) -> ImageArray:
    """Overlay a dark diagonal mesh on `image`."""
    y, x = np.indices(image.shape[:2])
    return np.where((((x + y) % 26 < 3) | ((x - y) % 26 < 3))[..., None], np.uint8(50), image)


def add_ripples(image: ImageArray, _rng: np.random.Generator) -> ImageArray:
    """Warp `image` as if through patterned glass."""
    y, x = np.indices(image.shape[:2], np.float32)
    warped = cv2.remap(image, x + 2.5 * np.sin(y / 5), y + 2.5 * np.sin(x / 5), cv2.INTER_LINEAR)
    return np.asarray(warped, np.uint8)


def simulate_photocopy(image: ImageArray, _rng: np.random.Generator) -> ImageArray:
    """Quantize `image` to three gray levels."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return np.dstack([gray // 86 * 127] * 3).astype(np.uint8)


CAMERA_ARTIFACTS = add_stripes, add_lettering, add_fence, add_ripples, simulate_photocopy
