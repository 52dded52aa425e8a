"""One pyramid level of inverse compositional alignment."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import cv2
import numpy as np

from mien.arrays import BoolArray, ComplexArray, FloatArray, ImageArray, IntArray
from mien.classic.aam.reference_frame import ReferenceFrame, compute_edge_features
from mien.classic.aam.shape import ShapeModel, align_shape
from mien.classic.subspace import Subspace

MIN_WIDTH = 16
MAX_WIDTH = 200

_MAX_COMPONENT_COUNT = 60
_EXAMPLES_PER_COMPONENT = 3
_SAMPLE_STRIDE = 2
_SAMPLE_MARGIN = 0.04  # in face widths
# Neighbouring samples are correlated, so this many count as one observation against the shape prior.
_SAMPLES_PER_OBSERVATION = 40
# The mean of a few subjects generalises poorly. With this many subjects, the weight of the image term is halved.
_HALF_WEIGHT_SUBJECT_COUNT = 40
_CONVERGENCE_PIXELS = 0.08  # the RMS landmark displacement of a step
_STEP_DECAY = 0.6
_MAX_PARAMETER_CHANGE = 2.0  # bounds a fit that diverges


class LevelResult(NamedTuple):
    """The result of `PyramidLevel.optimize`."""

    parameters: FloatArray  # q, of the similarity transform, and then p, of the shape modes
    iteration_count: int
    has_converged: bool
    correlation: float  # of the sampled edge features with the template


class PyramidLevel:
    """The template and the precomputed Gauss-Newton matrices at one resolution. Create one with `fit`.

    Args:
        shape: the shape model.
        width: the face's, in pixels.
        template: (samples,) the mean edge features.
        update_matrix: (parameters, samples): from the error image to a step.
        prior_matrix: (parameters, parameters): from the parameters' offset from their initial values to a step.
        typical_correlation: the median correlation of a training face with the template.
    """

    def __init__(
        self,
        shape: ShapeModel,
        width: int,
        template: FloatArray,
        update_matrix: FloatArray,
        prior_matrix: FloatArray,
        typical_correlation: float,
    ) -> None:
        self.frame = ReferenceFrame(shape.mean, width)
        self.typical_correlation = typical_correlation
        self._template = template
        self._update_matrix = update_matrix
        self._prior_matrix = prior_matrix
        self._basis = shape.basis * width  # in pixels
        self._sample_weights = _compute_sample_weights(self.frame).T.copy()
        self._jacobian_operator = _build_jacobian_operator(self.frame)
        self._squared_step_tolerance = len(shape.mean) * (_CONVERGENCE_PIXELS / width) ** 2

    @classmethod
    def fit(
        cls, shape: ShapeModel, width: int, faces: Iterable[tuple[ImageArray, ComplexArray]], subject_ids: IntArray
    ) -> Self:
        """Train a level.

        Args:
            shape: the shape model.
            width: the face's, in pixels.
            faces: (image, landmarks) pairs.
            subject_ids: the head in each pair, numbered from 0.
        """
        frame = ReferenceFrame(shape.mean, width)
        sample_mask = _build_sample_mask(frame)
        rows = []
        feature_sum = np.zeros((*frame.warp.size, 4))
        for pixels, landmarks in faces:
            transform = shape.estimate_transform(landmarks)
            features = compute_edge_features(frame.alignment.warp(pixels, transform))
            features = frame.warp_to_mean_shape(features, align_shape(landmarks, transform))
            feature_sum += features
            rows.append(features[sample_mask].ravel())
        samples = np.array(rows)
        appearance = Subspace.fit(samples, min(_MAX_COMPONENT_COUNT, max(1, len(samples) // _EXAMPLES_PER_COMPONENT)))
        noise_variance = (samples.var(axis=0, ddof=1).sum() - appearance.variances.sum()) / samples.shape[1]

        gradient_y, gradient_x = np.gradient(feature_sum / len(samples), axis=(0, 1))
        warp_jacobian = _compute_sample_weights(frame) @ shape.basis.reshape(len(shape.basis), -1, 2) * width
        steepest_descent = (
            gradient_x[sample_mask] * warp_jacobian[..., :1] + gradient_y[sample_mask] * warp_jacobian[..., 1:]
        ).reshape(len(warp_jacobian), -1)
        # Project out each appearance mode in proportion to how far its variance exceeds the noise.
        shrinkage = appearance.variances / (appearance.variances + noise_variance)
        explained = (steepest_descent @ appearance.components.T * shrinkage) @ appearance.components
        noise_variance *= _SAMPLES_PER_OBSERVATION * (1 + _HALF_WEIGHT_SUBJECT_COUNT / (subject_ids.max() + 1))
        weighted = (steepest_descent - explained) / noise_variance
        prior_precision = np.linalg.inv(shape.error_covariance)
        inverse_hessian = np.linalg.inv(weighted @ steepest_descent.T + prior_precision)
        update_matrix = (inverse_hessian @ weighted).astype(np.float32)

        # Leave each face's own subject out of the template, as it will be for an unseen face.
        correlations = []
        for sample, subject_id in zip(samples, subject_ids, strict=True):
            template = appearance.mean - samples[subject_ids == subject_id].sum(axis=0) / len(samples)
            correlations.append(_compute_correlation(sample, template))
        prior_matrix = inverse_hessian @ prior_precision
        return cls(shape, width, appearance.mean, update_matrix, prior_matrix, float(np.median(correlations)))

    def optimize(
        self, crop: ImageArray, parameters: FloatArray, prior_mean: FloatArray, max_iterations: int
    ) -> LevelResult:
        """Refine `parameters` on a `crop` of this level's frame, near `prior_mean`, in at most `max_iterations`."""
        features = compute_edge_features(crop)
        iteration_count = 0
        has_converged = False
        step_size = 1.0
        previous_step = np.zeros_like(parameters)
        while True:
            points = self.frame.landmarks + (parameters @ self._basis).reshape(-1, 2)
            x, y = (points.T.astype(np.float32) @ self._sample_weights)[:, None]
            samples = cv2.remap(features, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE).ravel()
            if has_converged or iteration_count == max_iterations:
                correlation = _compute_correlation(samples, self._template)
                return LevelResult(parameters, iteration_count, has_converged, correlation)
            # The step is a warp of the mean shape, whose inverse is composed with the current warp.
            displacements = (self._update_matrix @ (samples - self._template) @ self._basis).reshape(-1, 2)
            jacobians = (self._jacobian_operator @ points).reshape(-1, 2, 2)
            displacements = np.einsum("vi,vij->vj", displacements, jacobians)
            image_step = self._basis @ displacements.ravel() / self.frame.width**2
            step = image_step + self._prior_matrix @ (parameters - prior_mean)
            if step @ previous_step < 0:  # the previous step overshot
                step_size *= _STEP_DECAY
            change = parameters - step_size * step - prior_mean
            parameters = prior_mean + change.clip(-_MAX_PARAMETER_CHANGE, _MAX_PARAMETER_CHANGE)
            previous_step = step
            iteration_count += 1
            has_converged = bool(step @ step < self._squared_step_tolerance)

    def to_arrays(self, prefix: str) -> dict[str, Any]:
        """Return the arrays for a model file. Their keys start with `prefix`, and are part of the file format."""
        return {
            f"{prefix}.width": self.frame.width,
            f"{prefix}.mean": self._template,
            f"{prefix}.descent": self._update_matrix,
            f"{prefix}.restraint": self._prior_matrix,
            f"{prefix}.likeness": self.typical_correlation,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], prefix: str, shape: ShapeModel) -> Self:
        """Load the level that `to_arrays` stored in `arrays` under `prefix`, for the model `shape`."""
        # The product raises for a string array.
        width, template, update_matrix, prior_matrix, correlation = (
            1.0 * arrays[f"{prefix}.{key}"] for key in ("width", "mean", "descent", "restraint", "likeness")
        )
        if not (MIN_WIDTH <= width <= MAX_WIDTH and correlation > 0):
            raise ValueError(f"`{prefix}.width` {width} or `{prefix}.likeness` {correlation} is out of range")
        level = cls(shape, int(width), template, update_matrix, prior_matrix, float(correlation))
        parameter_count = len(shape.basis)
        sample_count = 4 * level._sample_weights.shape[1]
        expected = ((parameter_count, sample_count), (parameter_count, parameter_count), (sample_count,))
        if (update_matrix.shape, prior_matrix.shape, template.shape) != expected:
            raise ValueError(f"the arrays of `{prefix}` do not match the shape model")
        return level


def _compute_correlation(samples: ImageArray, template: FloatArray) -> float:
    """Return Pearson's correlation of `samples` and `template`, or 0 if either is constant."""
    samples = samples - samples.mean()
    template = template - template.mean()
    return float(samples @ template / (np.linalg.norm(samples) * np.linalg.norm(template) + 1e-9))


def _build_sample_mask(frame: ReferenceFrame) -> BoolArray:
    """Select a grid of the pixels of `frame` inside its warp, except near the edge, where the gradient is invalid."""
    kernel_size = 2 * max(1, int(frame.width * _SAMPLE_MARGIN)) + 1
    interior = cv2.erode(frame.warp.mask.astype(np.uint8), np.ones((kernel_size, kernel_size), np.uint8), borderValue=0)
    grid = np.zeros(interior.shape, bool)
    grid[::_SAMPLE_STRIDE, ::_SAMPLE_STRIDE] = True
    return np.asarray(grid & (interior > 0))


def _compute_sample_weights(frame: ReferenceFrame) -> FloatArray:
    """Return the (samples, n) weights that give each sample's position from the landmarks of `frame`."""
    is_sampled = _build_sample_mask(frame)[frame.warp.mask]
    return np.asarray(frame.warp.weights[is_sampled] @ frame.vertex_matrix, np.float32)


def _build_jacobian_operator(frame: ReferenceFrame) -> FloatArray:
    """Return the (2n, n) matrix that maps a shape to the Jacobian of its warp from `frame` at each landmark.

    The Jacobian at a landmark is the area-weighted mean over its triangles.
    """
    triangles = frame.warp.triangles
    vertex_count = len(frame.vertex_matrix)
    corners = np.dstack([frame.warp.target[triangles], np.ones(triangles.shape)])
    areas = np.abs(np.linalg.det(corners))
    gradients = np.linalg.pinv(corners)[:, :2] * areas[:, None, None]
    operator = np.zeros((vertex_count, 2, vertex_count))
    area_sums = np.zeros(vertex_count)
    for triangle, gradient, area in zip(triangles, gradients, areas, strict=True):
        operator[np.ix_(triangle, [0, 1], triangle)] += gradient
        area_sums[triangle] += area
    landmark_count = len(frame.landmarks)
    operator = operator[:landmark_count] / np.maximum(area_sums[:landmark_count, None, None], 1e-9)
    return np.asarray(operator.reshape(-1, vertex_count) @ frame.vertex_matrix)
