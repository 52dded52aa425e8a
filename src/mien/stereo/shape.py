"""Compare a measured surface with the mean face, to estimate its relief and its rotation."""

from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mien.arrays import FloatArray
from mien.geometry.head import MEAN_LANDMARKS, as_complex, as_points, build_rotation_matrix, fit_head
from mien.io.files import ArrayArchive
from mien.stereo.matching import CELL_SIZE, EYES_AND_MOUTH, DisparityMap

MEAN_FACE_PATH = Path(__file__).with_name("mean_face.npz")
_LANDMARK_WEIGHT = 1.0
_FIT_ITERATIONS = 4
_RESIDUAL_SCALE = 3.0  # millimetres between a face and the mean one
_POINTS_PER_WINDOW = 8  # neighbours share their pixels, so their errors are not independent


class Relief(NamedTuple):
    """How much of a face's depth a measured surface has."""

    ratio: float
    """The relief relative to the mean face's: about 1 for a face, 0 for any sheet, and -1 for a concave face."""
    standard_error: float
    """The standard error of `ratio`."""
    min_half_ratio: float
    """The minimum `ratio` over the four halves of the face. Glare can imitate relief, but not in every half."""
    correlation: float
    """The two views' mean correlation over the face: near 1 if they show the same surface."""
    expected_disparity: float
    """The RMS disparity, in pixels, that a real face's relief would produce at this position."""
    glare_fraction: float
    """The fraction of the face that is much brighter in one view."""


@cache
def _load_mean_face() -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the mean face's points and normals, and a basis for the depths of a bent or creased sheet there."""
    archive = ArrayArchive(MEAN_FACE_PATH, "mean face")
    points = archive["points"].astype(float)
    x, y = points[:, :2].T / 60
    bends = [x**x_power * y**y_power for x_power, y_power in product(range(4), repeat=2) if x_power + y_power < 4]
    creases = [np.abs(coordinate - offset) for coordinate, offset in product((x, y), (-0.25, 0, 0.25))]
    return points, archive["normals"].astype(float), np.column_stack([*bends, *creases, np.abs(x + y), np.abs(x - y)])


def measure_relief(disparity_map: DisparityMap, landmarks: FloatArray) -> Relief:
    """Fit `disparity_map` as a bent, creased sheet plus a multiple of the mean face at the (5, 3) `landmarks`."""
    points, _, sheet_basis = _load_mean_face()
    head = fit_head(disparity_map.grid.project(landmarks))
    rotated = points @ build_rotation_matrix(np.array(head.yaw), np.array(head.pitch)).T
    disparities, weights, correlations, glare = disparity_map.sample(
        as_points(head.transform.scale * as_complex(rotated) + head.transform.centre)
    )
    design = np.column_stack([sheet_basis, -rotated[:, 2] * disparity_map.grid.parallax / CELL_SIZE])
    robust_weights = weights
    for _ in range(2):
        weighted = design.T * robust_weights
        inverse = np.linalg.inv(weighted @ design + 1e-6 * np.eye(len(weighted)))
        coefficients = inverse @ (weighted @ disparities)
        squared_residuals = (disparities - design @ coefficients) ** 2
        variance = robust_weights @ squared_residuals / (robust_weights.sum() + 1e-6)
        robust_weights = weights / (1 + squared_residuals / (4 * variance + 1e-6))
    relief_component = design @ inverse[-1] / inverse[-1, -1]
    half_weights = (
        np.array([points[:, 0] <= 0, points[:, 0] >= 0, points[:, 1] < -10, points[:, 1] >= -10]) * robust_weights
    )
    half_offsets = (
        half_weights
        @ (relief_component * (disparities - design @ coefficients))
        / (half_weights @ relief_component**2 + 1e-6)
    )
    standard_error = np.sqrt(_POINTS_PER_WINDOW * variance * inverse[-1, -1])
    expected_disparity = disparity_map.grid.pixels_per_cell / np.sqrt(inverse[-1, -1] * (weights.sum() + 1e-6))
    return Relief(
        ratio=float(coefficients[-1]),
        standard_error=float(standard_error),
        min_half_ratio=float(coefficients[-1] + half_offsets.min()),
        correlation=float(correlations.mean()),
        expected_disparity=float(expected_disparity),
        glare_fraction=float((glare > 1).mean()),
    )


def estimate_plane_rotation(landmarks: FloatArray) -> FloatArray:
    """Return the head rotation from the eye-mouth plane of the (5, 3) `landmarks`, as Noh, Hong and Ko do."""
    level_axes = _compute_plane_axes(MEAN_LANDMARKS)  # on a level head that plane leans back
    return np.asarray(_compute_plane_axes(landmarks) @ level_axes.T)


def _compute_plane_axes(landmarks: FloatArray) -> FloatArray:
    """Return the x axis, y axis and normal of the eye-mouth plane of `landmarks`, as columns."""
    corners = landmarks[EYES_AND_MOUTH] - landmarks[EYES_AND_MOUTH].mean(axis=0)
    normal = np.linalg.svd(corners)[2][2]
    x_axis = corners[1] + corners[3]
    normal *= np.copysign(1, normal @ np.cross(x_axis, corners[2] + corners[3]))
    y_axis = np.cross(normal, x_axis)
    y_axis /= np.linalg.norm(y_axis)
    return np.column_stack([np.cross(y_axis, normal), y_axis, normal])


def fit_surface_rotation(disparity_map: DisparityMap, landmarks: FloatArray) -> FloatArray:
    """Return the rotation that registers the mean face to `disparity_map` and to the (5, 3) `landmarks`."""
    points, normals, _ = _load_mean_face()
    model_centre = MEAN_LANDMARKS[EYES_AND_MOUTH].mean(axis=0)
    rotation = estimate_plane_rotation(landmarks)
    centre = landmarks[EYES_AND_MOUTH].mean(axis=0)
    scale = np.linalg.norm(landmarks[EYES_AND_MOUTH] - centre) / np.linalg.norm(
        MEAN_LANDMARKS[EYES_AND_MOUTH] - model_centre
    )
    # Each landmark constrains x and y. Each surface point constrains the direction of its normal.
    model = np.vstack([points, MEAN_LANDMARKS, MEAN_LANDMARKS]) - model_centre
    directions = np.vstack([normals, np.repeat(np.eye(3)[:2], 5, axis=0)])
    jacobian = np.column_stack([np.cross(model, directions), directions])
    for _ in range(_FIT_ITERATIONS):
        cells = disparity_map.grid.project(scale * model[:-10] @ rotation.T + centre)
        disparities, weights, *_ = disparity_map.sample(cells)
        measured = np.vstack([disparity_map.grid.unproject(cells, disparities), landmarks, landmarks])
        residuals = (((measured - centre) @ rotation / scale - model) * directions).sum(axis=1)
        weighted = jacobian.T * (np.append(weights, [_LANDMARK_WEIGHT] * 10) / (1 + (residuals / _RESIDUAL_SCALE) ** 2))
        step = np.linalg.solve(weighted @ jacobian + 1e-3 * np.eye(6), weighted @ residuals)
        centre = centre + scale * rotation @ step[3:]
        rotation = rotation @ cv2.Rodrigues(step[:3])[0]
    return rotation
