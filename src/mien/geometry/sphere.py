"""Spherical range maps: a face as its distances from the skull's centre, on a square grid of directions.

Rows run from the forehead to the throat and columns from ear to ear, so a horizontal flip mirrors the face.
"""

from dataclasses import replace

import cv2
import numpy as np

from mien.arrays import BoolArray, FloatArray, ImageArray, IntArray
from mien.geometry.render import Mesh, RenderResult, render_mesh

_SKULL_CENTRE = np.array([0, 0, 45])  # in head coordinates
_MAX_ANGLES = np.radians([90, 80])  # azimuth and elevation
_SMOOTHING_ITERATIONS = 12


def unwrap_mesh(mesh: Mesh, size: int) -> RenderResult:
    """Render the outermost surface of `mesh`, which is in head coordinates, on a grid of `size` by `size`.

    The result's `depth` is the negated distance, or infinite where there is no surface.
    """
    x, y, z = (mesh.vertices - _SKULL_CENTRE).T
    angles = np.column_stack([np.arctan2(x, -z), np.arctan2(y, np.hypot(x, z))]) / _MAX_ANGLES
    projected = np.column_stack([(angles + 1) * (size - 1) / 2, -np.sqrt(x * x + y * y + z * z)])
    # A triangle across the azimuth's discontinuity, at the back of the head, would span the whole grid.
    is_in_front = (np.abs(angles[mesh.triangles, 0]) < 1.2).all(axis=1)
    return render_mesh(replace(mesh, triangles=mesh.triangles[is_in_front]), projected, (size, size))


def wrap_distances(distances: FloatArray) -> FloatArray:
    """Convert (size, size) `distances` to (size, size, 3) points in head coordinates."""
    azimuth, elevation = np.meshgrid(*np.linspace(-_MAX_ANGLES, _MAX_ANGLES, len(distances)).T)
    directions = np.dstack(
        [np.sin(azimuth) * np.cos(elevation), np.sin(elevation), -np.cos(azimuth) * np.cos(elevation)]
    )
    return np.asarray(directions * distances[..., None] + _SKULL_CENTRE)


def triangulate_grid(mask: BoolArray) -> tuple[IntArray, IntArray]:
    """Split each grid cell into two triangles, and keep those whose vertices are all in `mask`.

    Returns:
        The vertices as indices into the flattened grid, and (m, 3) triangles as indices into those vertices.
    """
    indices = np.arange(mask.size).reshape(mask.shape)
    top_left = indices[:-1, :-1]
    top_right = indices[:-1, 1:]
    bottom_left = indices[1:, :-1]
    bottom_right = indices[1:, 1:]
    corners = [top_left, bottom_left, top_right, top_right, bottom_left, bottom_right]
    all_triangles = np.stack(corners, axis=-1).reshape(-1, 3)
    grid_indices, triangles = np.unique(all_triangles[mask.ravel()[all_triangles].all(axis=1)], return_inverse=True)
    return grid_indices, triangles


def find_boundary_edges(triangles: IntArray) -> IntArray:
    """Return the (k, 2) edges that belong to exactly one of `triangles`."""
    edges = np.sort(triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
    vertex_count = int(edges.max()) + 1
    keys, counts = np.unique(edges[:, 0] * vertex_count + edges[:, 1], return_counts=True)
    return np.column_stack(np.divmod(keys[counts == 1], vertex_count))


def build_grid_mesh(points: FloatArray, mask: BoolArray, texture: ImageArray) -> Mesh:
    """Build a textured mesh from a grid, with Laplacian smoothing of its boundary.

    Args:
        points: (rows, columns, 3).
        mask: (rows, columns), true at the points to use.
        texture: its corner pixels correspond to the grid's corners. It is zeroed outside `mask`, so that the mesh
            does not contain the image's background.
    """
    grid_indices, triangles = triangulate_grid(mask)
    texels_per_cell = (len(texture) - 1) / (len(mask) - 1)
    rows, columns = np.divmod(grid_indices, mask.shape[1])
    attributes = np.column_stack(
        [points.reshape(-1, 3)[grid_indices], texels_per_cell * columns, texels_per_cell * rows]
    )
    edges = find_boundary_edges(triangles)
    endpoints = edges.ravel()
    neighbours = edges[:, ::-1].ravel()
    degrees = np.bincount(endpoints)[endpoints, None]
    for _ in range(_SMOOTHING_ITERATIONS):
        np.add.at(attributes, endpoints, (attributes[neighbours] - attributes[endpoints]) / (2 * degrees))
    texture_mask = cv2.resize(cv2.dilate(mask.astype(np.uint8), np.ones((5, 5), np.uint8)), texture.shape[1::-1])
    return Mesh(attributes[:, :3], triangles, texture=texture * texture_mask[..., None], texels=attributes[:, 3:])
