"""Low-light enhancement, for viewing."""

import math

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.engine import Engine
from mien.errors import check_type
from mien.io.images import ImageSource, LazyImage
from mien.preprocessing.denoiser import estimate_noise
from mien.preprocessing.exposure import compute_tone_curve, crop_center, is_dark
from mien.restoration.shrinkage import shrink_noise
from mien.restoration.tone_mapping import ToneMap
from mien.types import Box

# Standard deviations, in grey levels of 255.
_VISIBLE_NOISE_THRESHOLD = 3.0
_RESIDUAL_NOISE = 1.0  # a little grain looks more natural than none
_MAX_NOISE_PER_GAIN = 0.5  # before brightening; in a brighter image, dense texture would pass for noise
_FACE_NOISE_THRESHOLD = 6.0
_MIN_SUBJECT_HEIGHT = 0.12  # of the image's; a smaller face does not limit the exposure
_MAX_DENOISED_FACE_SIZE = 400  # pixels; the features of a larger face are coarser than its noise


def enhance(engine: Engine, image: ImageSource) -> ImageArray:
    """Brighten, denoise and white-balance a dark image as far as it needs. Recognition does not need this.

    Args:
        engine: detects the faces to expose. With `light="published"`, only Zero-DCE is applied.
        image: a path, bytes, an open file, a PIL image or an RGB array.

    Returns:
        (height, width, 3) uint8 RGB, upright.

    Raises:
        PictureError: if the image cannot be read.

    Example:
        >>> engine = mien.Engine()
        >>> bright = mien.enhance(engine, "photos/speech-in-the-dark.jpg")
        >>> engine.main_face("photos/speech-in-the-dark.jpg").is_dark, engine.main_face(bright).is_dark
        (True, False)
    """
    check_type(engine, Engine, "a mien.Engine first")
    image = LazyImage.from_source(image)
    if engine.light == "published":
        return engine.brighten_by_curves(image.pixels)
    boxes = [detection.box for detection in engine.find(image)]
    subjects = [_crop_box(image.pixels, box) for box in boxes if box.height > _MIN_SUBJECT_HEIGHT * image.height]
    tone_map = ToneMap.fit(image.pixels, subjects)
    brightened = tone_map(image.pixels)
    noise = estimate_noise(brightened)
    for box in boxes:
        _brighten_face_region(brightened, box)
    result = brightened
    max_noise = _MAX_NOISE_PER_GAIN * (float(tone_map.gains.mean()) - 1)
    if noise > _VISIBLE_NOISE_THRESHOLD and max_noise > 0:
        result = shrink_noise(brightened, tone_map.gains, _RESIDUAL_NOISE / noise, max_noise)
    for box in boxes:
        face = _crop_box(brightened, box)
        if box.height <= _MAX_DENOISED_FACE_SIZE and estimate_noise(face) > _FACE_NOISE_THRESHOLD:
            window, alpha = _create_face_mask(result, box)
            result[window] = cv2.blendLinear(engine.denoise(brightened[window]), result[window], alpha, 1 - alpha)
    return result


def _crop_box(pixels: ImageArray, box: Box) -> ImageArray:
    """Return the view of `pixels` at `box`, rounded outwards."""
    return pixels[int(box.y0) : math.ceil(box.y1), int(box.x0) : math.ceil(box.x1)]


def _brighten_face_region(pixels: ImageArray, box: Box) -> None:
    """If the face at `box` is dark, brighten it in `pixels` in place."""
    face = _crop_box(pixels, box)
    if not is_dark(face):
        return
    curve = compute_tone_curve(crop_center(face))
    if curve is not None:
        window, alpha = _create_face_mask(pixels, box)
        pixels[window] = cv2.blendLinear(cv2.LUT(pixels[window], curve), pixels[window], alpha, 1 - alpha)


def _create_face_mask(pixels: ImageArray, box: Box) -> tuple[tuple[slice, slice], FloatArray]:
    """Return the window of `pixels` around the face at `box`, and a feathered elliptical mask of the face in it."""
    x0, y0, x1, y1 = map(round, box)
    window = np.s_[
        max(0, 2 * y0 - y1) : min(2 * y1 - y0, len(pixels)), max(0, 2 * x0 - x1) : min(2 * x1 - x0, pixels.shape[1])
    ]
    rows, columns = np.ogrid[window]
    radii = np.hypot((columns - (x0 + x1) / 2) / box.width, (rows - (y0 + y1) / 2) / box.height)
    return window, np.clip((1.2 - radii) / 0.6, 0, 1).astype(np.float32)
