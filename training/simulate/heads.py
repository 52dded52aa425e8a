"""Position and normal maps of ICT-FaceKit heads, prerendered over a grid of poses."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor
from torch.nn import functional

from mien.geometry.head import MEAN_LANDMARKS, build_rotation_matrix
from training.simulate.ops import warp_images

MAP_SIZE = 112
MAP_EXTENT_MM = 250.0
SHAPE_COUNT = 6
"""The number of head shapes. Shape 0 is the mean head."""

# The pose grid, in degrees.
YAW_STEP = 6
YAW_LIMIT = 90
PITCH_STEP = 9
PITCH_LIMIT = 45
_YAW_COUNT = 2 * YAW_LIMIT // YAW_STEP + 1
_PITCH_COUNT = 2 * PITCH_LIMIT // PITCH_STEP + 1


@dataclass
class SurfaceMaps:
    """Per-pixel head geometry. A pixel outside the head's outline replicates the nearest pixel on it."""

    position: Tensor  # (N, 3, H, W) head coordinates in millimeters
    normal: Tensor  # (N, 3, H, W)
    outline_distance: Tensor  # (N, 1, H, W) in millimeters; 0 inside the outline

    def __getitem__(self, indices: Tensor) -> SurfaceMaps:
        return SurfaceMaps(self.position[indices], self.normal[indices], self.outline_distance[indices])


class HeadRenderings:
    """Surface maps of `SHAPE_COUNT` heads from the ICT-FaceKit model at `mesh_path`, at every pose of the grid."""

    def __init__(self, mesh_path: Path) -> None:
        mesh = np.load(mesh_path)
        rng = np.random.default_rng(0)
        poses = np.mgrid[-YAW_LIMIT : YAW_LIMIT + 1 : YAW_STEP, -PITCH_LIMIT : PITCH_LIMIT + 1 : PITCH_STEP]
        self.rotations = torch.tensor(build_rotation_matrix(*poses.reshape(2, -1).astype(float)), dtype=torch.float32)
        maps = []
        for shape_index in range(SHAPE_COUNT):
            coefficients = rng.normal(0, 0.8 * (shape_index > 0), 40)
            vertices = mesh["mean"] + np.tensordot(coefficients, mesh["identity_modes"], 1)
            points = _sample_point_cloud(_to_head_coordinates(vertices, mesh["landmarks68"]), mesh["triangles"], rng)
            maps.append(torch.stack([_render_maps(points, matrix) for matrix in self.rotations]).half())
        self._maps = torch.stack(maps)

    @staticmethod
    def find_nearest_view(pose: Tensor) -> Tensor:
        """Return the index of the rendered view nearest to each (yaw, pitch) row of `pose`, in degrees."""
        yaw_index = ((pose[:, 0] + YAW_LIMIT) / YAW_STEP).round().clamp(0, _YAW_COUNT - 1)
        pitch_index = ((pose[:, 1] + PITCH_LIMIT) / PITCH_STEP).round().clamp(0, _PITCH_COUNT - 1)
        return (yaw_index * _PITCH_COUNT + pitch_index).long()

    def sample_surface(self, shape_indices: Tensor, view_indices: Tensor, grid: Tensor) -> SurfaceMaps:
        """Sample the maps of `shape_indices` and `view_indices` on an (N, 2, H, W) `grid` in millimeters."""
        maps = warp_images(self._maps[shape_indices, view_indices].float(), grid / (MAP_EXTENT_MM / 2))
        return SurfaceMaps(maps[:, :3], maps[:, 3:6], maps[:, 6:])


def _to_head_coordinates(vertices: np.ndarray, landmark_indices: np.ndarray) -> np.ndarray:
    """Scale and translate `vertices` so that the eyes and mouth among the 68 `landmark_indices` match Mien's head."""
    vertices = vertices * [1, -1, -1]
    landmarks = vertices[landmark_indices]
    eye_center = landmarks[36:48].mean(axis=0)
    mouth_center = landmarks[[48, 54]].mean(axis=0)
    scale = (MEAN_LANDMARKS[3, 1] - MEAN_LANDMARKS[0, 1]) / (mouth_center[1] - eye_center[1])
    return np.asarray((vertices - eye_center) * scale + MEAN_LANDMARKS[:2].mean(axis=0))


def _sample_point_cloud(vertices: np.ndarray, triangles: np.ndarray, rng: np.random.Generator) -> Tensor:
    """Sample (N, 6) positions and normals on `vertices` and `triangles` with `rng`, dense enough to leave no holes.

    The mesh has no eyeballs, so two spheres are added.
    """
    corners = vertices[triangles]
    face_normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals = np.zeros_like(vertices)
    np.add.at(normals, triangles, face_normals[:, None])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    areas = np.linalg.norm(face_normals, axis=1)
    sampled_triangles = triangles[rng.choice(len(triangles), 200_000, p=areas / areas.sum())]
    barycentric = rng.dirichlet([1, 1, 1], len(sampled_triangles))
    skin_points = np.einsum("nc,ncd->nd", barycentric, np.hstack([vertices, normals])[sampled_triangles])
    sphere = rng.normal(size=(4000, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    eye_points = [np.hstack([eye + [0, 0, 12] + 14 * sphere, sphere]) for eye in MEAN_LANDMARKS[:2]]
    return torch.tensor(np.vstack([skin_points, *eye_points]), dtype=torch.float32)


def _render_maps(points: Tensor, rotation_matrix: Tensor) -> Tensor:
    """Rasterize `points`, rotated by `rotation_matrix`, into the 7 channels of `SurfaceMaps`."""
    rotated = points[:, :3] @ rotation_matrix.T
    columns, rows = ((rotated[:, :2] / MAP_EXTENT_MM + 0.5) * MAP_SIZE).floor().long().clamp(0, MAP_SIZE - 1).T
    pixel_indices = rows * MAP_SIZE + columns
    z_buffer = torch.full((MAP_SIZE**2,), torch.inf).scatter_reduce(0, pixel_indices, rotated[:, 2], "amin")
    is_visible = (rotated[:, 2] < z_buffer[pixel_indices] + 4).float()[:, None]
    sums = torch.zeros(MAP_SIZE**2, 7).index_add(0, pixel_indices, functional.pad(points, (0, 1), value=1) * is_visible)
    maps = (sums[:, :6] / sums[:, 6:].clamp(min=1)).T.reshape(6, MAP_SIZE, MAP_SIZE)
    is_empty = (sums[:, 6] == 0).view(MAP_SIZE, MAP_SIZE).cpu().numpy()
    distances, nearest_indices = distance_transform_edt(is_empty, return_indices=True)
    nearest_rows, nearest_columns = torch.as_tensor(nearest_indices).long()
    outline_distance = torch.as_tensor(distances * MAP_EXTENT_MM / MAP_SIZE).float()
    return torch.cat([maps[:, nearest_rows, nearest_columns], outline_distance[None]])
