"""The mean 3D head, and head pose estimation from five landmarks.

Head coordinates are millimetres: x to the image's right, y down, z away from the camera. The
origin lies inside the head, so that a crop centred on it contains the nose and the ear of a profile.
"""

import cmath
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from mien.arrays import ComplexArray, FloatArray
from mien.types import Pose

# Eyes, nose tip and mouth corners. z is that of ICT-FaceKit's mean face; x and y are where
# landmark detectors put these points on level, frontal faces.
MEAN_LANDMARKS = np.array(
    [
        [-33.5, -33.5, -25.0],
        [33.5, -33.5, -25.0],
        [0.0, 4.0, -60.0],
        [-28.5, 35.5, -31.0],
        [28.5, 35.5, -31.0],
    ]
)
MIRROR_ORDER = [1, 0, 2, 4, 3]
"""The permutation of the landmarks after a horizontal flip."""

_LANDMARK_CENTROID = MEAN_LANDMARKS.mean(axis=0).tolist()
# Five landmarks cannot distinguish a long nose from pitch, so the fit penalises pitch. In mm² per degree².
_PITCH_PENALTY = 0.05


def build_rotation_matrix(yaw: FloatArray | float, pitch: FloatArray | float) -> FloatArray:
    """Return (..., 3, 3) matrices that rotate a head to the image's right by `yaw` and up by `pitch`, in degrees."""
    yaw_radians, pitch_radians = np.broadcast_arrays(np.radians(yaw), np.radians(pitch))
    cos_yaw = np.cos(yaw_radians)
    sin_yaw = np.sin(yaw_radians)
    cos_pitch = np.cos(pitch_radians)
    sin_pitch = np.sin(pitch_radians)
    rows = [
        [cos_yaw, sin_yaw * sin_pitch, -sin_yaw * cos_pitch],
        [0 * cos_yaw, cos_pitch, sin_pitch],
        [sin_yaw, -cos_yaw * sin_pitch, cos_yaw * cos_pitch],
    ]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))


def decompose_rotation(matrix: FloatArray) -> Pose:
    """Return the Euler angles of a (3, 3) rotation `matrix` that applies pitch, then yaw, then roll."""
    yaw = np.arcsin(np.clip(matrix[2, 0], -1, 1))
    pitch = np.arctan2(-matrix[2, 1], matrix[2, 2])
    roll = np.arctan2(matrix[1, 0], matrix[0, 0])
    return Pose(*np.degrees([yaw, pitch, roll]).tolist())


def as_complex(points: FloatArray) -> ComplexArray:
    """Convert (..., 2 or more) `points` to x + iy, in which a similarity transform is one product and one sum."""
    return np.array(points[..., :2], float, order="C").view(np.complex128)[..., 0]


def as_points(numbers: ComplexArray) -> FloatArray:
    """Convert complex `numbers` to (..., 2) points."""
    return np.array(numbers, np.complex128, order="C")[..., None].view(float)


def project_mean_landmarks(yaw: FloatArray | float, pitch: FloatArray | float) -> ComplexArray:
    """Return the (..., 5) orthographic projection of the mean head's landmarks at `yaw` and `pitch`, in degrees."""
    return as_complex(MEAN_LANDMARKS @ build_rotation_matrix(yaw, pitch).swapaxes(-1, -2))


@dataclass(frozen=True, slots=True)
class SimilarityTransform:
    """A 2D similarity in complex numbers: target = `scale` * source + `centre`. Usually from millimetres to pixels."""

    scale: complex
    centre: complex

    @classmethod
    def fit(cls, source: ComplexArray, target: ComplexArray) -> Self:
        """Return the least-squares transform from (n,) `source` points to (n,) `target` points."""
        centroid = source.sum() / len(source)
        offsets = source - centroid
        scale = np.vdot(offsets, target) / np.vdot(offsets, offsets)
        return cls(complex(scale), complex(target.sum() / len(target) - scale * centroid))


@dataclass(frozen=True, slots=True)
class Head:
    """The mean head fitted to a face.

    Attributes:
        yaw, pitch: in degrees.
        transform: from the projection of the rotated head to the image's pixels.
    """

    yaw: float
    pitch: float
    transform: SimilarityTransform

    @property
    def roll(self) -> float:
        """The in-plane rotation, in degrees."""
        return math.degrees(cmath.phase(self.transform.scale))

    @property
    def crop_transform(self) -> SimilarityTransform:
        """`transform`, translated to the height of the landmarks' centroid, so that pitch errors do not move a crop."""
        x, y, z = _LANDMARK_CENTROID
        pitch = math.radians(self.pitch)
        offset = complex(x, y * math.cos(pitch) + z * math.sin(pitch))
        return SimilarityTransform(self.transform.scale, self.transform.centre + self.transform.scale * offset)


# `fit_head` searches this grid of poses exhaustively, by one matrix product.
_GRID_YAWS, _GRID_PITCHES = (axis.ravel() for axis in np.mgrid[-90:91:1.5, -45:46:3.0])
_GRID_SHAPES = project_mean_landmarks(_GRID_YAWS, _GRID_PITCHES)
_CENTRED_SHAPES = _GRID_SHAPES - _GRID_SHAPES.mean(axis=1, keepdims=True)
_SQUARED_NORMS = (np.abs(_CENTRED_SHAPES) ** 2).sum(axis=1)
_UNIT_SHAPES = (_CENTRED_SHAPES / np.sqrt(_SQUARED_NORMS)[:, None]).view(float).T.astype(np.float32, order="C")
_GRID_PENALTIES = (_PITCH_PENALTY * _GRID_PITCHES**2 / _SQUARED_NORMS).astype(np.float32)


def fit_head(landmarks: FloatArray) -> Head:
    """Return the pose, scale and position at which the mean head best matches (5, 2) `landmarks`."""
    points = as_complex(landmarks)
    unit_shape = (points - points.sum() / len(points)).astype(np.complex64)
    unit_shape /= math.sqrt(np.vdot(unit_shape, unit_shape).real) + 1e-9
    # The squared modulus of the complex inner product is invariant to roll.
    real_squared, imag_squared = np.square(np.array([unit_shape, 1j * unit_shape]).view(np.float32) @ _UNIT_SHAPES)
    best_index = (real_squared + imag_squared - _GRID_PENALTIES).argmax()
    transform = SimilarityTransform.fit(_GRID_SHAPES[best_index], points)
    return Head(float(_GRID_YAWS[best_index]), float(_GRID_PITCHES[best_index]), transform)
