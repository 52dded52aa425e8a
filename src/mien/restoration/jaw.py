"""Predicting and drawing the outline of an occluded jaw.

A texture model averages many outlines, and so has no edge there. The outline comes from kernel PCA
of the shapes of ICT-FaceKit heads at random poses.
"""

from functools import cache

import cv2
import numpy as np

from mien.arrays import BoolArray, ComplexArray, FloatArray, ImageArray
from mien.classic.aam import ict
from mien.classic.kpca import KernelPca
from mien.classic.surface import load_mean_surface
from mien.geometry.head import (
    MEAN_LANDMARKS,
    SimilarityTransform,
    as_complex,
    as_points,
    build_rotation_matrix,
    fit_head,
)
from mien.restoration.laplace import inpaint_laplace

DIRECTIONS = np.exp(2j * np.pi * np.arange(32) / 32)
"""An outline is represented by its radius from the landmarks' centroid in each of these directions."""
SEAM_DECAY_MM = 20.0
"""The error at a hole's boundary is propagated this far into the hole."""

_TRAINING_SHAPE_COUNT = 400
_MAX_ANGLES = (55, 25)  # yaw and pitch
_LANDMARK_NOISE_MM = 1.5
_SMILE_OFFSETS = np.array([[0, 0, 0]] * 3 + [[-5, -7, 3], [5, -7, 3]])  # ICT's heads have neutral expressions
_LANDMARK_WEIGHT = 4  # keeps the 32 radii from dominating the 10 coordinates

_DISTANCE_GRID_SIZE = 64
_BORDER_MM = 12  # within this distance of the outline, the texture model's prediction is partly background
_EDGE_WIDTH_MM = 1.2
_SHADOW_DECAY_MM = 9
# The fractions of light lost under the jaw, and at the cheek's silhouette.
_SHADOW_STRENGTH = 0.25
_CHEEK_SHADING = 0.12
_NECK_SHADING = 0.8  # the neck's brightness, as a fraction of the face's
_NECK_RADIUS_MM = 45
_SKIN_TOLERANCE = 0.3  # a skin pixel's maximum difference from the prediction, as a fraction of its brightness


def predict_jaw_outline(landmarks: FloatArray) -> FloatArray:
    """Return the (32, 2) outline, in pixels, of the face that has (5, 2) `landmarks`."""
    transform, features = normalize_landmarks(landmarks)
    sample = np.append(features, np.zeros(len(DIRECTIONS)))
    is_radius = np.arange(len(sample)) >= len(features)
    radii = _fit_outline_model().restore(sample[None], is_radius)[0, is_radius]
    return as_points(transform.scale * radii * DIRECTIONS + transform.centre)


def normalize_landmarks(landmarks: FloatArray) -> tuple[SimilarityTransform, FloatArray]:
    """Return the upright millimetre frame at the centroid of (5, 2) `landmarks`, and their 10 features in it."""
    points = as_complex(landmarks)
    transform = SimilarityTransform(fit_head(landmarks).transform.scale, complex(points.mean()))
    return transform, _LANDMARK_WEIGHT * ((points - transform.centre) / transform.scale).view(float)


@cache
def generate_training_shapes() -> FloatArray:
    """Return one row per random head: the features of its five landmarks, and then its outline's radii."""
    rng = np.random.default_rng(0)
    model = ict.load_shape_model()
    surface = load_mean_surface()
    points = surface.points[::2, ::2][surface.mask[::2, ::2]]
    # Inverse distance weighting interpolates the landmarks' displacements over the surface.
    weights = 1 / (np.linalg.norm(points[:, None] - surface.landmarks, axis=2) ** 4 + 1e4)
    weights /= weights.sum(axis=1, keepdims=True)
    rows = []
    for _ in range(_TRAINING_SHAPE_COUNT):
        displacements = (rng.normal(0, np.sqrt(model.variances)) @ model.components).reshape(-1, 3)
        yaw, pitch = (rng.triangular(-limit, 0, limit) for limit in _MAX_ANGLES)
        rotation = build_rotation_matrix(yaw, pitch).T
        anchors = MEAN_LANDMARKS + ict.get_anchors(displacements) + rng.uniform() * _SMILE_OFFSETS
        noise = rng.normal(0, _LANDMARK_NOISE_MM, (5, 2))
        transform, features = normalize_landmarks((anchors @ rotation)[:, :2] + noise)
        projected = as_complex((points + weights @ displacements) @ rotation)
        rows.append(np.append(features, _compute_hull_radii((projected - transform.centre) / transform.scale)))
    return np.array(rows)


def _compute_hull_radii(points: ComplexArray) -> FloatArray:
    """Return the distance from the origin to the convex hull of `points`, in each of `DIRECTIONS`."""
    hull = as_complex(cv2.convexHull(as_points(points).astype(np.float32))[:, 0].astype(float))
    return np.asarray(np.interp(np.angle(DIRECTIONS), np.angle(hull), np.abs(hull), period=2 * np.pi))


@cache
def _fit_outline_model() -> KernelPca:
    return KernelPca.fit(generate_training_shapes(), 3)


def draw_jaw(
    blended: FloatArray,
    prediction: FloatArray,
    patch: ImageArray,
    hidden: BoolArray,
    landmarks: FloatArray,
    distances: FloatArray,
    pixels_per_mm: float,
) -> FloatArray:
    """Inpaint the face and the background separately, each from its own side of the jaw's outline.

    Args:
        blended: `prediction` after seam correction. It is returned unchanged if the hole does not cross the jaw.
        prediction: the texture model's prediction of `patch`.
        patch: the image region around the hole.
        hidden: true at the occluded pixels of `patch`.
        landmarks: (5, 2), in the pixels of `patch`.
        distances: the signed distance of each pixel from the outline, in millimetres.
        pixels_per_mm: the face's scale.
    """
    y, x = np.indices(hidden.shape, np.float32)
    eye_centre = landmarks[:2].mean(axis=0)
    face_axis = landmarks[3:].mean(axis=0) - eye_centre
    # The position along the face: 0 at the eyes and 1 at the mouth.
    face_y = ((x - eye_centre[0]) * face_axis[0] + (y - eye_centre[1]) * face_axis[1]) / (face_axis @ face_axis)
    if not (hidden & (distances < 0) & (face_y > 0.5)).any() or distances.max() < 2 * _BORDER_MM:
        return blended

    shading = 1 - _CHEEK_SHADING * np.clip(1 - distances / _BORDER_MM, 0, 1) ** 2
    skin = (inpaint_laplace(prediction, distances < _BORDER_MM) * shading[..., None]).astype(np.float32)
    is_skin = (distances > 0) & (np.abs(patch - skin).max(axis=2) < _SKIN_TOLERANCE * skin.mean(axis=2) + 10)
    skin += inpaint_laplace(patch - skin, hidden | ~is_skin, SEAM_DECAY_MM * pixels_per_mm)

    # The neck and its shadow must fade out at the hole's boundary.
    fade = np.clip(cv2.distanceTransform(hidden.astype(np.uint8), cv2.DIST_L2, 3) / (4 * pixels_per_mm), 0, 1)
    face_x = (x * face_axis[1] - y * face_axis[0]) / (np.linalg.norm(face_axis) * pixels_per_mm)
    is_neck = (fade == 1) & (face_y > 1.2) & (distances > -_BORDER_MM)
    is_neck &= np.abs(face_x - face_x[distances > 0].mean()) < _NECK_RADIUS_MM
    skin_colour = np.median(prediction[distances >= 2 * _BORDER_MM], axis=0)
    surroundings = np.where(is_neck[..., None], _NECK_SHADING * skin_colour, patch).astype(np.float32)
    background = inpaint_laplace(surroundings, (hidden | is_skin | (distances > _BORDER_MM)) & ~is_neck)
    falloff = np.exp(np.minimum(distances, 0) / _SHADOW_DECAY_MM)
    shadow = _SHADOW_STRENGTH * fade * np.clip(2 * face_y - 2, 0, 1) * falloff
    background *= (1 - shadow)[..., None]

    skin_alpha = np.clip(0.5 + distances / (2 * _EDGE_WIDTH_MM), 0, 1)
    composite = background + skin_alpha[..., None] * (skin - background)
    composite_alpha = np.clip(2 - distances / _BORDER_MM, 0, 1) * np.clip(4 * face_y - 1, 0, 1)
    return np.asarray(blended + composite_alpha[..., None] * (composite - blended), np.float32)


def compute_signed_distances(outline: FloatArray, size: tuple[int, ...]) -> FloatArray:
    """Return the distance of each pixel of an image of `size` from the convex hull of `outline`; negative outside."""
    hull = np.asarray(cv2.convexHull(outline.astype(np.float32))[:, 0], float)
    edges = np.roll(hull, -1, axis=0) - hull
    normals = edges[:, ::-1] * (-1, 1) / np.linalg.norm(edges, axis=1, keepdims=True)
    # The distance is piecewise linear, so it is computed on a coarse grid and interpolated.
    y, x = ((np.arange(_DISTANCE_GRID_SIZE) + 0.5) * length / _DISTANCE_GRID_SIZE - 0.5 for length in size)
    grid = np.dstack(np.meshgrid(x, y))
    distances = (grid @ normals.T - np.vecdot(hull, normals)).min(axis=2)
    return np.asarray(cv2.resize(distances.astype(np.float32), size[::-1]))
