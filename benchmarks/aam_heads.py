"""Textured heads for the appearance model's benchmarks and tests: ICT's shapes, textured with LFPW's faces."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from scipy.interpolate import RBFInterpolator
from trimesh import Trimesh

from benchmarks.data import DATA_DIRECTORY
from benchmarks.ict import sample_identity
from mien.arrays import FloatArray, IntArray
from mien.geometry.render import Mesh
from mien.io.images import LazyImage
from mien.io.landmarks import read_landmarks
from mien.io.meshes import FILE_AXIS_SIGNS, save_mesh

_INNER_LIPS = range(60, 68)  # they coincide on an ICT head, and so cannot be warp control points
_LIGHT_DIRECTION = np.array([0, -0.4, -0.92])


@cache
def _find_frontal_faces(split: str) -> list[tuple[Path, FloatArray]]:
    """Return the frontal, closed-mouth faces of LFPW's `split`, with their landmarks."""
    faces = []
    for path in sorted((DATA_DIRECTORY / "lfpw" / split).glob("*.jpg")):
        points = read_landmarks(path.with_suffix(".pts"))
        width = np.linalg.norm(points[0] - points[16])
        sides = np.linalg.norm(points[[1, 15]] - points[29], axis=1)
        if np.ptp(sides) < 0.25 * width and np.linalg.norm(points[62] - points[66]) < 0.04 * width:
            faces.append((path, points))
    return faces


def generate_heads(split: str, count: int, rng: np.random.Generator) -> Iterator[tuple[Mesh, FloatArray]]:
    """Yield `count` random heads and their (68, 3) landmarks, textured from `split` ("trainset" or "testset")."""
    control_indices = np.setdiff1d(np.arange(68), _INNER_LIPS)
    faces = _find_frontal_faces(split)
    for index in range(count):
        path, points = faces[index % len(faces)]
        vertices, triangles, landmark_indices = sample_identity(rng)
        vertices, closed_triangles = _add_eyes(vertices, triangles, vertices[landmark_indices])
        texels = RBFInterpolator(
            vertices[landmark_indices][control_indices, :2], points[control_indices], smoothing=20
        )(vertices[:, :2])
        x, y = texels.T[:, None].astype(np.float32)
        colours = cv2.remap(LazyImage(path).pixels, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)[0]
        yield (
            Mesh(vertices, closed_triangles, colours * _compute_shading(vertices, closed_triangles)),
            vertices[landmark_indices],
        )


def _add_eyes(vertices: FloatArray, triangles: IntArray, landmarks: FloatArray) -> tuple[FloatArray, IntArray]:
    """Add a patch behind the eyelid `landmarks` of each socket, because `vertices` and `triangles` have no eyeballs."""
    for eyelids in (landmarks[36:42], landmarks[42:48]):
        centre = eyelids.mean(axis=0)
        points = np.vstack([centre + (eyelids - centre) * (1.25, 1.7, 1) + (0, 0, 3), centre])
        patch = Trimesh(points, [(index, (index + 1) % 6, 6) for index in range(6)]).subdivide(iterations=3)
        triangles = np.vstack([triangles, patch.faces + len(vertices)])
        vertices = np.vstack([vertices, patch.vertices])
    return vertices, triangles


def _compute_shading(vertices: FloatArray, triangles: IntArray) -> FloatArray:
    """Return per-vertex shading to bake into the texture, as in a real scan. The published depth cue requires it."""
    return 0.5 + 0.5 * np.abs(Trimesh(vertices, triangles, process=False).vertex_normals @ _LIGHT_DIRECTION)[:, None]


def write_heads(directory: Path, count: int, rng: np.random.Generator, *, with_points: bool = True) -> None:
    for index, (mesh, landmarks) in enumerate(generate_heads("trainset", count, rng)):
        save_mesh(mesh, directory / f"{index:03}.ply")
        if with_points:
            np.savetxt(directory / f"{index:03}.pts", landmarks * FILE_AXIS_SIGNS)
