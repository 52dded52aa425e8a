"""The 2D shape model, and the regression from a detector's five landmarks (the anchors) to an initial shape.

Shapes are complex, so that `view(float)` lays them out as x0, y0, x1, ... The unit of an aligned
shape is the width of the mean face.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from mien.arrays import ComplexArray, FloatArray
from mien.classic.subspace import Subspace
from mien.geometry.head import MEAN_LANDMARKS, SimilarityTransform, as_complex

_SIMILARITY_PARAMETER_COUNT = 4
_MEAN_ANCHORS = as_complex(MEAN_LANDMARKS)
_PROCRUSTES_ITERATIONS = 4
_RIDGE_PENALTY = 200.0  # mm²
# The weight, in examples, of a prior that the initial shape's error is as large as the variation between faces.
_PRIOR_EXAMPLE_COUNT = 3
_SIMILARITY_VARIANCE = 0.02


def align_shape(shape: ComplexArray, transform: SimilarityTransform) -> ComplexArray:
    """Apply the inverse of `transform` to `shape`."""
    return (shape - transform.centre) / transform.scale


def _extract_regressors(anchors: ComplexArray) -> tuple[SimilarityTransform, FloatArray]:
    """Return the transform from the mean head to `anchors`, and the regressors: its residuals in mm, and a constant."""
    transform = SimilarityTransform.fit(_MEAN_ANCHORS, anchors)
    return transform, np.append((align_shape(anchors, transform) - _MEAN_ANCHORS).view(float), 1)


@dataclass(frozen=True)
class ShapeModel:
    """A point distribution model with an initializer. Create one with `fit`."""

    modes: Subspace
    regression: FloatArray  # (11, 2n): from the anchors to all n landmarks
    error_covariance: FloatArray  # (4 + k, 4 + k): of that prediction's error in q and p

    @classmethod
    def fit(cls, shapes: ComplexArray, anchors: ComplexArray, components: int) -> Self:
        """Learn at most `components` modes from (examples, n) `shapes`, and their (examples, 5) `anchors`."""
        transforms, regressors = zip(*map(_extract_regressors, anchors), strict=True)
        design = np.array(regressors)
        targets = np.array(list(map(align_shape, shapes, transforms, strict=True)))
        mean = targets.mean(axis=0)  # upright, since the anchors are
        for _ in range(_PROCRUSTES_ITERATIONS):
            mean = (mean - mean.mean()) / np.ptp(mean.real)
            aligned = np.array([align_shape(shape, SimilarityTransform.fit(mean, shape)) for shape in shapes])
            mean = aligned.mean(axis=0)
        modes = Subspace.fit(aligned.view(float), components)

        penalty = np.diag([_RIDGE_PENALTY] * 2 * len(_MEAN_ANCHORS) + [0])
        solver = np.linalg.solve(design.T @ design + penalty, design.T)
        regression = solver @ targets.view(float)
        predictions = (design @ regression).view(complex)
        scales = np.array([SimilarityTransform.fit(mean, prediction).scale for prediction in predictions])
        # Dividing by 1 - leverage gives the leave-one-out residuals.
        leverages = np.einsum("ed,de->e", design, solver)
        residuals = (targets - predictions) / (scales * (1 - leverages))[:, None]
        errors = residuals.view(float) @ _build_basis(modes).T
        prior_variances = np.append([_SIMILARITY_VARIANCE] * _SIMILARITY_PARAMETER_COUNT, modes.variances)
        scatter = errors.T @ errors + _PRIOR_EXAMPLE_COUNT * np.diag(prior_variances)
        return cls(modes, regression, scatter / (len(shapes) + _PRIOR_EXAMPLE_COUNT))

    @cached_property
    def mean(self) -> ComplexArray:
        """The (n,) mean aligned shape."""
        return self.modes.mean.astype(float).view(complex)

    @cached_property
    def basis(self) -> FloatArray:
        """(4 + k, 2n) orthonormal rows: those of the similarity parameters q, then those of the modes' p."""
        return _build_basis(self.modes)

    def estimate_transform(self, shape: ComplexArray) -> SimilarityTransform:
        """Return the similarity transform from the mean shape to `shape`."""
        return SimilarityTransform.fit(self.mean, shape)

    def predict_shape(self, anchors: ComplexArray) -> ComplexArray:
        """Return all n landmarks, in the coordinates of the five `anchors`."""
        transform, regressors = _extract_regressors(anchors)
        return np.asarray((regressors @ self.regression).view(complex) * transform.scale + transform.centre)

    def project(self, shape: ComplexArray) -> FloatArray:
        """Return the (k,) weights of `shape` after Procrustes alignment."""
        return self.modes.project(align_shape(shape, self.estimate_transform(shape)).view(float))

    def reconstruct(self, weights: FloatArray) -> ComplexArray:
        """Return the aligned shape that has (k,) `weights`."""
        return self.modes.reconstruct(weights).astype(float).view(complex)

    def to_arrays(self) -> dict[str, Any]:
        """Return the arrays for a model file."""
        initializer = {"start.regression": self.regression, "start.errors": self.error_covariance}
        return self.modes.to_arrays("shape") | initializer

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """Load the model that `to_arrays` stored in `arrays`."""
        modes = Subspace.from_arrays(arrays, "shape")
        regression = arrays["start.regression"].astype(float)
        expected_shape = (2 * len(_MEAN_ANCHORS) + 1, len(modes.mean))
        if regression.shape != expected_shape:
            raise ValueError(f"`start.regression` has shape {regression.shape}, expected {expected_shape}")
        return cls(modes, regression, arrays["start.errors"].astype(float))


def _build_basis(modes: Subspace) -> FloatArray:
    """Prepend the similarity basis to `modes`, which Procrustes alignment has made orthogonal to it."""
    mean = modes.mean.astype(float).view(complex)
    similarity_basis = np.array([mean, 1j * mean, np.ones_like(mean), 1j * np.ones_like(mean)]).view(float)
    return np.vstack([similarity_basis / np.linalg.norm(similarity_basis, axis=1, keepdims=True), modes.components])
