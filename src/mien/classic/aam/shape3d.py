"""3D similarity transforms, and the fit of a 3D shape model to 2D landmarks under weak perspective."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from mien.arrays import FloatArray
from mien.classic.subspace import Subspace
from mien.geometry.head import decompose_rotation
from mien.types import Pose

_ITERATION_COUNT = 3


@dataclass(frozen=True, slots=True)
class Similarity3d:
    """point -> `scale` * `rotation` @ point + `translation`."""

    scale: float
    rotation: FloatArray
    translation: FloatArray

    @classmethod
    def fit(cls, source: FloatArray, target: FloatArray) -> Self:
        """Return the least-squares transform, without reflection, from (n, 3) `source` points to `target` (Umeyama)."""
        centred = source - source.mean(axis=0)
        u, singular_values, vt = np.linalg.svd(target.T @ centred)
        signs = np.array([1, 1, np.linalg.det(u @ vt)])
        scale = float(singular_values @ signs / (centred**2).sum())
        rotation = u * signs @ vt
        return cls(scale, rotation, target.mean(axis=0) - scale * rotation @ source.mean(axis=0))

    def __call__(self, points: FloatArray) -> FloatArray:
        """Transform (..., 3) `points`."""
        return np.asarray(self.scale * points @ self.rotation.T + self.translation)

    def apply_inverse(self, points: FloatArray) -> FloatArray:
        """Apply the inverse transform to (..., 3) `points`."""
        return np.asarray((points - self.translation) @ self.rotation / self.scale)

    @property
    def pose(self) -> Pose:
        """The Euler angles of `rotation`."""
        return decompose_rotation(self.rotation)


class Shape3dFitter:
    """Fits a 3D shape model and its pose to 2D landmarks, by Gauss-Newton.

    Args:
        model: the principal components of flattened (n, 3) landmarks in head coordinates.
        noise: the standard deviation of a landmark's error in millimetres: a scalar, or (n,).
    """

    def __init__(self, model: Subspace, noise: FloatArray | float) -> None:
        self.mean = model.mean.reshape(-1, 3).astype(float)
        self._modes = model.components * np.sqrt(model.variances, dtype=float)[:, None]
        self._weights = np.broadcast_to(1 / np.asarray(noise), len(self.mean))[:, None]
        self._affine_solver = np.linalg.pinv(np.column_stack([self.mean, np.ones(len(self.mean))]) * self._weights)

    def __call__(self, landmarks: FloatArray, rigid_shape: FloatArray | None = None) -> tuple[FloatArray, Similarity3d]:
        """Fit (n, 2) `landmarks`. If an (n, 3) `rigid_shape` is given, fit only its pose.

        Returns:
            The (n, 3) shape, and its transform to the image, in which its mean depth is 0.
        """
        base_shape = self.mean if rigid_shape is None else rigid_shape
        modes = self._modes if rigid_shape is None else self._modes[:0]
        # Initialize from the scaled rotation that is nearest to the best affine camera.
        affine = self._affine_solver @ (landmarks * self._weights)
        u, singular_values, vt = np.linalg.svd(affine[:3].T)
        rotation = np.vstack([u @ vt[:2], vt[2]])
        rotation[2] *= np.linalg.det(rotation)
        scale = singular_values.mean()
        translation = affine[3]
        points = base_shape
        coefficients = np.zeros(len(modes))

        # Rows: rotation about x, y and z; log scale; translation along x and y; the modes.
        jacobian = np.zeros((6 + len(modes), len(base_shape), 2))
        jacobian[4, :, 0] = 1
        jacobian[5, :, 1] = 1
        prior_precision = np.diag([1e-9] * 6 + [1] * len(modes))
        for _ in range(_ITERATION_COUNT):
            rotated = points @ rotation.T
            x, y, z = rotated.T
            jacobian[0, :, 1] = -z
            jacobian[1, :, 0] = z
            jacobian[2, :, 0] = -y
            jacobian[2, :, 1] = x
            jacobian[3] = rotated[:, :2]
            jacobian[6:] = (modes.reshape(-1, 3) @ rotation[:2].T).reshape(-1, len(base_shape), 2)
            weighted_jacobian = (jacobian * self._weights).reshape(len(jacobian), -1)
            residuals = ((landmarks - translation) / scale - rotated[:, :2]) * self._weights
            negative_gradient = weighted_jacobian @ residuals.ravel()
            negative_gradient[6:] -= coefficients
            step = np.linalg.solve(weighted_jacobian @ weighted_jacobian.T + prior_precision, negative_gradient)
            rotation = cv2.Rodrigues(step[:3])[0] @ rotation
            translation = translation + scale * step[4:6]
            scale = scale * np.exp(step[3])
            coefficients = coefficients + step[6:]
            points = base_shape + (coefficients @ modes).reshape(-1, 3)
        depth_offset = -scale * points.mean(axis=0) @ rotation[2]
        return points, Similarity3d(float(scale), rotation, np.append(translation, depth_offset))
