"""Frame stacking: averaging aligned crops of one face reduces sensor noise, which is independent between frames."""

from collections.abc import Mapping
from dataclasses import replace

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.engine import Engine
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import fit_head
from mien.io.images import LazyImage
from mien.io.video import VideoFrame
from mien.preprocessing.denoiser import DENOISING_THRESHOLD
from mien.preprocessing.exposure import crop_center
from mien.types import Box, Face

_CROP_SIZE = 192
_THUMBNAIL_SIZE = 48
_ALIGNMENT = AlignmentTemplate.from_extent(_CROP_SIZE, 240)
_FACE_BOX = Box(*(fraction * _CROP_SIZE for fraction in (0.15, 0.15, 0.85, 0.85)))
_MIN_CORRELATION = 0.9  # between two thumbnails; below it, the head has turned or is occluded
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4)
_MIN_RESIDUAL_NOISE = 2 * DENOISING_THRESHOLD  # resampling makes the refiner underestimate noise
_GAMMA = 2.2
_LINEAR_LUT = np.arange(256, dtype=np.float32) ** _GAMMA


def crop_for_stacking(frame: VideoFrame, face: Face) -> ImageArray | None:
    """Return the aligned, unenhanced crop of `face` in `frame`, or None if it has too little noise to stack."""
    if face.conditions.noise <= DENOISING_THRESHOLD:
        return None
    return _ALIGNMENT.warp(frame.pixels, fit_head(face.landmarks).crop_transform)


def stack_faces(engine: Engine, crops: Mapping[Face, ImageArray | None]) -> list[Face]:
    """Return the faces of `crops`, replacing those that register with the first crop by the face in their mean.

    `engine` analyses the mean like any image, so a blurred mean gets a low quality and correspondingly low scores.
    """
    noisy_crops = [(face, crop) for face, crop in crops.items() if crop is not None]
    registered_crops = dict(noisy_crops[:1])
    for face, crop in noisy_crops[1:]:
        if (registered := _register_crop(noisy_crops[0][1], crop)) is not None:
            registered_crops[face] = registered
    if len(registered_crops) > 1:
        image = LazyImage(_average_crops([*registered_crops.values()]))
        if detection := engine.find_in_box(image, _FACE_BOX):
            conditions = detection.conditions._replace(noise=max(detection.conditions.noise, _MIN_RESIDUAL_NOISE))
            (stacked_face,) = engine.extract(image, [replace(detection, conditions=conditions)])
            return [stacked_face if face in registered_crops else face for face in crops]
    return list(crops)


def _average_crops(crops: list[ImageArray]) -> ImageArray:
    """Return the mean of `crops` in linear light, minus the bias from noise that was clipped at black."""
    linear = cv2.LUT(np.concatenate(crops), _LINEAR_LUT).reshape(len(crops), *crops[0].shape)
    mean = linear.mean(axis=0)
    black_bias = min(np.percentile(_make_thumbnail(mean), 1) / 3, np.median(linear[:, ::4, ::4].std(axis=0)))
    return np.asarray(np.rint((mean - black_bias).clip(0) ** (1 / _GAMMA)), np.uint8)


def _make_thumbnail(pixels: ImageArray | FloatArray) -> FloatArray:
    resized = cv2.resize(pixels.astype(np.float32), (_THUMBNAIL_SIZE,) * 2, interpolation=cv2.INTER_AREA)
    return np.asarray(resized.sum(axis=2))


def _register_crop(reference: ImageArray, crop: ImageArray) -> ImageArray | None:
    """Warp `crop` onto `reference` by the face's pixels, since landmarks jitter in noise. None if they differ."""
    face_mask = np.zeros((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), np.uint8)
    crop_center(face_mask)[:] = 1
    identity = np.eye(2, 3, dtype=np.float32)
    try:
        correlation, warp = cv2.findTransformECC(
            _make_thumbnail(reference), _make_thumbnail(crop), identity, cv2.MOTION_AFFINE, _ECC_CRITERIA, face_mask, 3
        )
    except cv2.error:  # ECC does not converge on uncorrelated images
        return None
    if not correlation >= _MIN_CORRELATION:
        return None
    scale = _CROP_SIZE / _THUMBNAIL_SIZE
    warp[:, 2] = scale * warp[:, 2] + (scale - 1) / 2 * (1 - warp[:, :2].sum(axis=1))
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(crop, warp, (_CROP_SIZE, _CROP_SIZE), flags=flags, borderMode=cv2.BORDER_REPLICATE)
