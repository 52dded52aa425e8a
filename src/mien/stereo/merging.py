"""Merge several scans of one face, from different cameras or head poses, into one mesh."""

from collections.abc import Mapping
from dataclasses import replace

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from mien.arrays import BoolArray, FloatArray
from mien.classic.aam.views import locate_head
from mien.engine import Engine
from mien.errors import FaceError, MienError
from mien.geometry.head import build_rotation_matrix
from mien.geometry.render import Mesh
from mien.geometry.sphere import build_grid_mesh, unwrap_mesh, wrap_distances
from mien.stereo.scan import find_largest_component

_GRID_SIZE = 301  # about a millimetre from sample to sample
_FEATHER_WIDTH = 20  # samples
_SMOOTHING_SIGMA = 1.0  # samples
_ICP_ITERATIONS = 25
_ICP_POINT_COUNT = 1000
_INITIAL_YAWS = (0, -20, 20, -40, 40)
_MAX_MEDIAN_RESIDUAL = 1.0  # mm, the median where two scans overlap
_FACE_SCALE_RANGE = (0.6, 1.6)


def merge_scans(engine: Engine, scans: Mapping[str, Mesh]) -> Mesh:
    """Average scans into one level mesh that faces the viewer, in millimetres.

    Args:
        engine: locates the face in the first scan.
        scans: meshes by the label to use in errors. The first must show the whole front of the face. Each later one
            must show the nose and overlap the earlier ones.
    """
    if len(scans) < 2:
        raise MienError(f"Merging requires two or more different scans, got {len(scans)}.")
    weighted_sums = np.zeros((_GRID_SIZE, _GRID_SIZE, 4))
    weights = np.zeros((_GRID_SIZE, _GRID_SIZE))
    for label, scan in scans.items():
        mean = weighted_sums / (weights[..., None] + 1e-9)
        if weights.any():
            scan = replace(scan, vertices=_register_scan(scan.vertices, wrap_distances(mean[..., 0]), weights, label))
        else:
            scan = _normalize_pose(engine, scan, label)
        colours, depth = unwrap_mesh(scan, _GRID_SIZE)
        # A scan is least accurate at its boundary, and feathering it avoids a seam.
        scan_weights = np.minimum(ndimage.distance_transform_edt(np.isfinite(depth)) / _FEATHER_WIDTH, 1) ** 2
        overlap_weights = (scan_weights * weights)[..., None]
        gain = ((mean[..., 1:] * overlap_weights).sum(axis=(0, 1)) + 1) / (
            (colours * overlap_weights).sum(axis=(0, 1)) + 1
        )
        weighted_sums += scan_weights[..., None] * np.dstack([np.where(scan_weights > 0, -depth, 0), colours * gain])
        weights += scan_weights
    mask = find_largest_component(weights > 0)
    nearest = tuple(ndimage.distance_transform_edt(weights == 0, return_distances=False, return_indices=True))
    mean = weighted_sums[nearest] / weights[nearest][..., None]
    distances = ndimage.gaussian_filter(mean[..., 0], _SMOOTHING_SIGMA)
    return build_grid_mesh(wrap_distances(distances), mask, mean[..., 1:].round().clip(0, 255).astype(np.uint8))


def _normalize_pose(engine: Engine, scan: Mesh, label: str) -> Mesh:
    """Transform `scan` to head coordinates, located by `engine`. `label` names it in errors."""
    try:
        head_transform = locate_head(engine, scan)
    except FaceError as error:
        raise FaceError(f"{label} cannot be merged. {error}") from error
    if not _FACE_SCALE_RANGE[0] < head_transform.scale < _FACE_SCALE_RANGE[1]:
        raise MienError(f"{label} is not the size of a face in millimetres; give scans from `mien stereo scan`.")
    return replace(scan, vertices=head_transform(scan.vertices) / head_transform.scale)


def _register_scan(vertices: FloatArray, surface: FloatArray, weights: FloatArray, label: str) -> FloatArray:
    """Register `vertices` to the grid `surface` where `weights` are positive. `label` names the scan in errors.

    ICP starts from several yaws, each with the nose tips aligned.
    """
    is_covered = weights > 0
    is_interior = ndimage.binary_erosion(weights > 0, iterations=3)
    normals = np.cross(np.gradient(surface, axis=1), np.gradient(surface, axis=0))[is_covered]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9
    tree = KDTree(surface[is_covered])
    registrations = []
    for yaw in _INITIAL_YAWS:
        rotated = vertices @ build_rotation_matrix(yaw, 0).T
        rotated += tree.data[tree.data[:, 2].argmin()] - rotated[rotated[:, 2].argmin()]
        registrations.append(_run_icp(rotated, tree, normals, is_interior[is_covered]))
    residual, aligned = min(registrations, key=lambda registration: registration[0])
    if residual > _MAX_MEDIAN_RESIDUAL:
        raise MienError(
            f"{label} does not fit the scans before it; merge overlapping scans of one person with one expression."
        )
    return aligned


def _run_icp(
    vertices: FloatArray, tree: KDTree, normals: FloatArray, is_interior: BoolArray
) -> tuple[float, FloatArray]:
    """Register `vertices` by point-to-plane ICP to the points of `tree` with `normals`.

    Return the median residual over the points where `is_interior`, and the transformed vertices.
    """
    stride = max(1, len(vertices) // _ICP_POINT_COUNT)
    for _ in range(_ICP_ITERATIONS):
        nearest = np.asarray(tree.query(points := vertices[::stride])[1])
        if (is_overlapping := is_interior[nearest]).mean() < 0.2:
            return np.inf, vertices
        points = points[is_overlapping]
        nearest = nearest[is_overlapping]
        residuals = ((tree.data[nearest] - points) * normals[nearest]).sum(axis=1)
        median_residual = float(np.median(np.abs(residuals)))
        jacobian = np.column_stack([np.cross(points, normals[nearest]), normals[nearest]])
        weighted = jacobian.T / (1 + (residuals / (3 * median_residual + 1e-6)) ** 2)
        step = np.linalg.solve(weighted @ jacobian + 1e-6 * np.eye(6), weighted @ residuals)
        vertices = vertices @ cv2.Rodrigues(step[:3])[0].T + step[3:]
    return median_residual, vertices
