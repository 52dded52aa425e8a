"""Fitting a model to an image: the shape by coarse-to-fine inverse compositional alignment, and then the depths."""

from dataclasses import replace
from functools import cached_property
from typing import Literal

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.classic.aam.model import AppearanceModel, check_rgb_image
from mien.classic.aam.result import AppearanceFit, Fit2d
from mien.classic.aam.shape import align_shape
from mien.classic.aam.shape3d import Shape3dFitter
from mien.errors import MienError, check_choice
from mien.geometry.head import as_complex, as_points

DepthMethod = Literal["geometric", "published", "mean"]

MAX_YAW = 40
"""Beyond this yaw many fits converge to a wrong shape. `benchmarks.aam convergence` measures their errors."""
MIN_LIKENESS = 0.5

_LANDMARK_NOISE_MM = 3.0
_MAX_DEPTH_DEVIATIONS = 3


class AppearanceFitter:
    """Fits an `AppearanceModel` to images: call it with an image and an initial shape. It is thread-safe.

    Args:
        model: the model to fit.
        depth: "geometric" fits the depths and the rotation to the landmarks; "published" estimates the
            depths from the error image; "mean" uses the mean face's.
        max_iterations: the limit at each pyramid level.

    Raises:
        MienError: if an option is invalid.
    """

    def __init__(self, model: AppearanceModel, *, depth: DepthMethod = "geometric", max_iterations: int = 25) -> None:
        check_choice(depth, DepthMethod, "depth")
        if max_iterations < 1:
            raise MienError(f"`max_iterations` must be at least 1, got {max_iterations}.")
        self.model = model
        self._depth_method = depth
        self._max_iterations = max_iterations
        self._shape_3d_fitter = Shape3dFitter(model.shape_3d, _LANDMARK_NOISE_MM)

    def initialize_shape(self, anchors: FloatArray) -> FloatArray:
        """Predict an initial (n, 2) shape from (5, 2) `anchors`, a detector's landmarks."""
        return as_points(self.model.shape.predict_shape(as_complex(_validate_points(anchors, 5, "anchors"))))

    def __call__(self, pixels: ImageArray, initial_shape: FloatArray) -> AppearanceFit:
        """Fit the RGB image `pixels`, starting from an (n, 2) `initial_shape`."""
        model = self.model
        fit_2d = self.fit_2d(pixels, initial_shape)
        if self._depth_method == "geometric":
            points, camera = self._shape_3d_fitter(fit_2d.landmarks)
            depth_weights = model.depth.project(points[:, 2])
        else:
            is_published = self._depth_method == "published"
            depth_weights = self._estimate_depth(fit_2d) if is_published else np.zeros_like(model.depth.variances)
            rigid_shape = np.column_stack([self._shape_3d_fitter.mean[:, :2], model.depth.reconstruct(depth_weights)])
            points, camera = self._shape_3d_fitter(fit_2d.landmarks, rigid_shape)
        if not fit_2d.problem and abs(camera.pose.yaw) > MAX_YAW:
            fit_2d = replace(fit_2d, problem=f"the yaw exceeds {MAX_YAW}°, which hides landmarks")
        return AppearanceFit(model, fit_2d, depth_weights, camera(points)[:, 2], camera, pixels)

    def fit_2d(self, pixels: ImageArray, initial_shape: FloatArray) -> Fit2d:
        """Fit only shape and appearance to the RGB image `pixels`, starting from an (n, 2) `initial_shape`."""
        check_rgb_image(pixels)
        shape_model = self.model.shape
        initial_points = as_complex(_validate_points(initial_shape, len(shape_model.mean), "initial_shape"))
        transform = shape_model.estimate_transform(initial_points)
        initial_parameters = shape_model.basis @ (align_shape(initial_points, transform) - shape_model.mean).view(float)
        parameters = initial_parameters
        iteration_count = 0
        for level in self.model.levels:
            crop = level.frame.alignment.warp(pixels, transform)
            result = level.optimize(crop, parameters, initial_parameters, self._max_iterations)
            parameters = result.parameters
            iteration_count += result.iteration_count

        aligned_shape = shape_model.mean + (parameters @ shape_model.basis).view(complex)
        points = aligned_shape * transform.scale + transform.centre
        texture = self.model.frame.warp_to_mean_shape(crop, aligned_shape)
        likeness = result.correlation / level.typical_correlation
        problem = None
        if likeness < MIN_LIKENESS:
            problem = f"the likeness is below {MIN_LIKENESS}, so the region is unlike the model's faces"
        elif not result.has_converged:
            problem = f"the shape was still moving after {self._max_iterations} iterations"
        return Fit2d(
            landmarks=as_points(points),
            shape=shape_model.project(points),
            appearance=self.model.project_texture(texture),
            texture=texture,
            iteration_count=iteration_count,
            likeness=likeness,
            problem=problem,
        )

    def _estimate_depth(self, fit: Fit2d) -> FloatArray:
        """Apply the paper's update to `fit`. The error image is linear in β, so one Gauss-Newton step solves it."""
        error = self.model.warp.gather(fit.texture).ravel() - self.model.appearance.reconstruct(fit.appearance)
        limits = _MAX_DEPTH_DEVIATIONS * np.sqrt(self.model.depth.variances)
        return np.asarray(np.clip(self._depth_update_matrix @ error.reshape(-1, 3).mean(axis=1), -limits, limits))

    @cached_property
    def _depth_update_matrix(self) -> FloatArray:
        """(β, pixels). The mean face's gradient magnitude approximates its derivative with respect to depth."""
        model = self.model
        warp = model.warp
        grey = warp.scatter(model.appearance.mean.reshape(-1, 3).mean(axis=1))
        interior = cv2.erode(warp.mask.astype(np.uint8), np.ones((3, 3), np.uint8))
        magnitudes = (np.hypot(*np.gradient(grey)) * interior)[warp.mask]
        pixels_per_mm = model.frame.width / np.ptp(self._shape_3d_fitter.mean[:, 0])
        steepest_descent = magnitudes[:, None] * (warp.weights @ model.depth.components.T) * pixels_per_mm
        return np.asarray(np.linalg.pinv(steepest_descent), np.float32)


def _validate_points(points: FloatArray, count: int, name: str) -> FloatArray:
    """Return the argument `points`, called `name`, as floats. Raise `MienError` unless it is `count` 2D points."""
    points = np.asarray(points, float)
    if points.shape != (count, 2):
        raise MienError(f"`{name}` must have shape ({count}, 2), got {points.shape}.")
    if not np.isfinite(points).all() or not np.ptp(points, axis=0).all():
        raise MienError(f"`{name}` must be finite, with non-zero extent in x and y.")
    return points
