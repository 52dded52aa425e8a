"""Locate the iris centres, which give a far more accurate eye distance than a network's landmarks."""

from functools import cache

import cv2
import numpy as np

from mien.arrays import FloatArray
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import SimilarityTransform, as_complex
from mien.io.images import LazyImage
from mien.stereo.rig import Rig

MIN_IRIS_PIXELS = 8
"""The minimum iris diameter that is measured."""
_PIXELS_PER_MM = 3  # in the eye crop
_EYE_ALIGNMENT = AlignmentTemplate.from_extent(32 * _PIXELS_PER_MM, 32)
_IRIS_DIAMETER = 11.7  # mm
_SEARCH_RADII = np.arange(4.8, 6.9, 0.4)  # mm
_LIMBUS_ANGLES = np.radians(np.linspace(-15, 40, 12))  # the eyelids occlude the rest of the limbus
_SEARCH_WINDOW = np.s_[12 * _PIXELS_PER_MM : 20 * _PIXELS_PER_MM, 8 * _PIXELS_PER_MM : 24 * _PIXELS_PER_MM]
_MIN_EDGE_RESPONSE = 0.06  # the increase in log intensity over one millimetre across the limbus
_MAX_EPIPOLAR_ERROR = 1.0  # mm
_MAX_DEPTH_ERROR = 10.0  # mm


def locate_irises(rig: Rig, views: tuple[LazyImage, LazyImage], eyes: FloatArray) -> FloatArray | None:
    """Triangulate the (2, 3) iris centres near the landmarks `eyes` in the `views` of `rig`.

    Return None if the irises are too small or occluded, or if the views are inconsistent.
    """
    iris_pixels = []
    image_scale = float(rig.left.matrix[0, 0] / eyes[:, 2].mean())
    if image_scale * _IRIS_DIAMETER < MIN_IRIS_PIXELS:
        return None
    for view, camera, points in zip(views, (rig.left, rig.right), (eyes, rig.transform_to_right(eyes)), strict=True):
        pixels = as_complex(camera.project(points))
        scales = np.exp(1j * np.angle(pixels[1] - pixels[0])) * camera.matrix[0, 0] / points[:, 2]
        first, second = (
            _detect_iris_centre(view, SimilarityTransform(*parameters))
            for parameters in zip(scales, pixels, strict=True)
        )
        if first is None or second is None:
            return None
        iris_pixels.append(np.array([first, second]))
    centres = rig.triangulate(*iris_pixels)
    # A small calibration error shifts both eyes equally, so only the difference is tested.
    residuals = rig.project(centres)[0] - iris_pixels[0]
    is_consistent = np.linalg.norm(residuals[0] - residuals[1]) < _MAX_EPIPOLAR_ERROR * image_scale
    return centres if is_consistent and np.abs(centres - eyes)[:, 2].max() < _MAX_DEPTH_ERROR else None


def _detect_iris_centre(view: LazyImage, eye_transform: SimilarityTransform) -> FloatArray | None:
    """Apply Daugman's operator to `view` at `eye_transform`: find the strongest circular edge, by its weaker side."""
    grey = cv2.cvtColor(_EYE_ALIGNMENT.warp(view.pixels, eye_transform), cv2.COLOR_RGB2GRAY).astype(np.float32)
    log_intensity = cv2.GaussianBlur(np.log(grey + 0.2 * grey.mean() + 1), (0, 0), 0.5 * _PIXELS_PER_MM)
    responses_by_radius = [
        np.minimum(cv2.filter2D(log_intensity, -1, kernel), cv2.filter2D(log_intensity, -1, kernel[:, ::-1]))
        for kernel in _build_limbus_kernels()
    ]
    responses = np.max(responses_by_radius, axis=0)[_SEARCH_WINDOW]
    if responses.max() < _MIN_EDGE_RESPONSE:
        return None
    row, column = np.argwhere(responses == responses.max())[0]
    crop_point = np.array([column + _SEARCH_WINDOW[1].start, row + _SEARCH_WINDOW[0].start], float)
    return np.asarray(_EYE_ALIGNMENT.to_image(crop_point, eye_transform))


@cache
def _build_limbus_kernels() -> FloatArray:
    """Return one kernel per radius: the mean just outside the right limbus minus the mean just inside it."""
    half_size = 8 * _PIXELS_PER_MM
    directions = np.array([np.sin(_LIMBUS_ANGLES), np.cos(_LIMBUS_ANGLES)])
    kernels = np.zeros((len(_SEARCH_RADII), 2 * half_size + 1, 2 * half_size + 1), np.float32)
    for kernel, radius in zip(kernels, _SEARCH_RADII, strict=True):
        for sign in (1, -1):
            rows, columns = np.rint(half_size + _PIXELS_PER_MM * (radius + sign / 2) * directions)
            np.add.at(kernel, (rows.astype(int), columns.astype(int)), sign / len(_LIMBUS_ANGLES))
    return kernels
