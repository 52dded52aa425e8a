"""A 3D shape model of the 68 landmarks, from ICT-FaceKit (Li et al. 2020, MIT). training/ict.py generates its file."""

from functools import cache
from pathlib import Path

import numpy as np

from mien.arrays import BoolArray, FloatArray
from mien.classic.aam.model import ShapeExample
from mien.classic.aam.shape3d import Shape3dFitter, Similarity3d
from mien.classic.subspace import Subspace
from mien.geometry.head import MEAN_LANDMARKS, build_rotation_matrix
from mien.io.files import ArrayArchive

MODEL_PATH = Path(__file__).with_name("ict-landmarks.npz")
MODEL_KIND = "landmarks"
LANDMARK_COUNT = 68
JAW = slice(0, 17)

_MOUTH = slice(48, 68)
_LOWER_LIP = [55, 56, 57, 58, 59, 65, 66, 67]
# The typical errors of a fitted landmark and of a detector's landmark.
_FITTING_NOISE_MM = 2.5
_DETECTOR_NOISE_MM = 2.0
_POSE_STDS = (18, 10)  # of yaw and pitch in photographs, in degrees
_COMPLETION_ITERATIONS = 6


@cache
def load_shape_model() -> Subspace:
    """Load the principal components of flattened (68, 3) landmarks, which are centred on the origin."""
    return Subspace.from_arrays(ArrayArchive(MODEL_PATH, MODEL_KIND), "ict")


@cache
def _build_modes() -> FloatArray:
    """Return (k, 68, 3) modes of one standard deviation: ICT's identity modes, then a smile and an open mouth."""
    model = load_shape_model()
    smile = np.zeros((LANDMARK_COUNT, 3))
    x = model.mean.reshape(-1, 3)[_MOUTH, 0] / 25  # -1 and 1 at the mouth corners
    smile[_MOUTH] = np.column_stack([5 * x, -7 * x**2, 3 * x**2])
    open_mouth = np.zeros((LANDMARK_COUNT, 3))
    open_mouth[_LOWER_LIP, 1] = 6
    open_mouth[JAW, 1] = 6 * np.sin(np.linspace(0, np.pi, JAW.stop))
    identity_modes = (model.components * np.sqrt(model.variances)[:, None]).reshape(-1, LANDMARK_COUNT, 3)
    return np.vstack([identity_modes, [smile, open_mouth]])


@cache
def _get_fitter() -> Shape3dFitter:
    # 2D annotations put the jaw on the silhouette, which depends on the pose. The mouth varies with expression.
    noise_mm = np.full(LANDMARK_COUNT, 3.0)
    noise_mm[JAW] = 9
    noise_mm[_MOUTH] = 6
    return Shape3dFitter(load_shape_model(), noise_mm)


def estimate_landmarks_3d(landmarks: FloatArray) -> FloatArray:
    """Map an image's (68, 2) `landmarks` to head coordinates, with the depths of the best-fitting ICT head."""
    points, camera = _get_fitter()(landmarks)
    return camera.apply_inverse(np.column_stack([landmarks, camera(points)[:, 2]]))


def complete_landmarks(landmarks: FloatArray, is_known: BoolArray) -> FloatArray:
    """Fill in (68, 3) `landmarks`, in any frame, from the ICT head that best fits those where `is_known`."""
    mean = _get_fitter().mean
    modes = _build_modes()
    known_modes = modes[:, is_known].reshape(len(modes), -1)
    normal_matrix = known_modes @ known_modes.T + _FITTING_NOISE_MM**2 * np.eye(len(modes))
    head = mean
    for _ in range(_COMPLETION_ITERATIONS):
        transform = Similarity3d.fit(head[is_known], landmarks[is_known])
        residuals = (transform.apply_inverse(landmarks) - mean)[is_known].ravel()
        head = mean + np.tensordot(np.linalg.solve(normal_matrix, known_modes @ residuals), modes, 1)
    return np.where(is_known[:, None], landmarks, transform(head))


def sample_shapes(count: int) -> list[ShapeExample]:
    """Sample `count` ICT heads at typical poses. The seed is fixed."""
    rng = np.random.default_rng(0)
    mean = _get_fitter().mean
    modes = _build_modes()
    bias = MEAN_LANDMARKS - get_anchors(mean)  # a detector's five landmarks differ systematically from ICT's
    examples = []
    for _ in range(count):
        weights = rng.standard_normal(len(modes))
        weights[-2:] = rng.uniform(size=2)  # the expression weights are non-negative
        head = mean + np.tensordot(weights, modes, 1)
        projection = build_rotation_matrix(*rng.normal(0, _POSE_STDS))[:2].T
        anchors = (get_anchors(head) + bias - bias.mean(axis=0)) @ projection
        examples.append(ShapeExample(head @ projection, anchors + rng.normal(0, _DETECTOR_NOISE_MM, (5, 2)), head))
    return examples


def fit_head_transform(landmarks: FloatArray) -> Similarity3d:
    """Return the transform from (68, 3) `landmarks` to head coordinates, at the mean head's size."""
    return Similarity3d.fit(landmarks, _get_fitter().mean)


def get_anchors(landmarks: FloatArray) -> FloatArray:
    """Reduce 68 `landmarks` to a detector's five: the eye centres, the nose tip and the mouth corners."""
    return np.array([landmarks[36:42].mean(axis=0), landmarks[42:48].mean(axis=0), *landmarks[[30, 48, 54]]])
