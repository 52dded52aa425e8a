"""ICT-FaceKit's mean face (Li et al. 2020, MIT), deformed to landmarks and textured from an image.

training/ict.py generates the data file.
"""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from mien.arrays import BoolArray, FloatArray, ImageArray
from mien.geometry.render import Mesh, rasterize
from mien.geometry.sphere import build_grid_mesh, triangulate_grid, wrap_distances
from mien.io.files import ArrayArchive

SURFACE_PATH = Path(__file__).with_name("ict-surface.npz")
SURFACE_KIND = "surface"
CONTROL_POINT_COUNT = 60
"""How many of the 68 landmarks control the deformation. The inner lips are excluded, since they coincide."""
MIRROR_YAW_RANGE = (16, 24)
"""Over this range of yaw, the far half of the face is blended into the mirror image of the near half."""

_TEXELS_PER_CELL = 6
_VIEW_COSINE_RANGE = (0.1, 0.3)  # visibility rises from 0 to 1 over these cosines of the viewing angle
# The real head's silhouette may lie inside the model's by this margin, which grows with the yaw.
_SILHOUETTE_MARGIN_MM = 4
_SILHOUETTE_MARGIN_MM_PER_DEGREE = 0.14
_DEPTH_TOLERANCE_MM = 6  # a point further behind the depth buffer is occluded


@dataclass(frozen=True, slots=True)
class FaceSurface:
    """A dense face in head coordinates, sampled on the grid of `mien.geometry.sphere`."""

    points: FloatArray  # (size, size, 3)
    landmarks: FloatArray  # (68, 3)
    mask: BoolArray  # (size, size), true at the points that belong to the face

    def deform(self, source: FloatArray, target: FloatArray) -> Self:
        """Deform smoothly so that (n, 3) `source` points move to `target`. The displacement decays with distance."""
        from scipy.interpolate import RBFInterpolator  # slow to import

        interpolator = RBFInterpolator(
            source, target - source, smoothing=0.02, kernel="inverse_multiquadric", epsilon=1 / 30, degree=-1
        )
        points = self.points + interpolator(self.points.reshape(-1, 3)).reshape(self.points.shape)
        return replace(self, points=points, landmarks=self.landmarks + interpolator(self.landmarks))

    def build_textured_mesh(self, pixels: ImageArray, projected: FloatArray, yaw: float) -> Mesh:
        """Texture the surface from an image. Occluded regions take their colour and shape from the opposite side.

        Args:
            pixels: the RGB image.
            projected: (size, size, 3): x, y and depth of each of `points` in the image.
            yaw: the head's, in degrees.
        """
        size = len(self.points)
        far_side = np.clip(0.5 + np.sign(yaw) * (np.arange(size) - size // 2) / 4, 0, 1)
        column_weights = far_side * np.interp(abs(yaw), MIRROR_YAW_RANGE, (0, 1))
        scale = np.linalg.norm(projected.std(axis=(0, 1))) / np.linalg.norm(self.points.std(axis=(0, 1)))
        margin = _SILHOUETTE_MARGIN_MM + _SILHOUETTE_MARGIN_MM_PER_DEGREE * abs(yaw)
        visibility, inward_offsets = self._compute_visibility(projected / scale, margin)
        visibility *= ((projected[..., :2] >= 0) & (projected[..., :2] < pixels.shape[1::-1])).all(axis=2)
        visibility = np.asarray(cv2.GaussianBlur(cv2.erode(visibility, np.ones((3, 3))), (0, 0), 1), float)
        visibility_gain = np.clip(visibility[:, ::-1] - visibility, 0, 1)
        mirror_weights = np.maximum(column_weights, visibility_gain * (1 - column_weights[::-1]))

        sample_points = projected[..., :2] + scale * inward_offsets
        x, y, alpha = cv2.split(_upsample_to_texels(np.dstack([sample_points, mirror_weights])))
        texture = cv2.remap(pixels, x, y, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
        texture = cv2.blendLinear(cv2.flip(texture, 1), texture, alpha, 1 - alpha)
        points = self.points + column_weights[:, None] * (self.points[:, ::-1] * (-1, 1, 1) - self.points)
        return build_grid_mesh(points, self.mask, texture)

    def _compute_visibility(self, projected: FloatArray, margin: float) -> tuple[FloatArray, FloatArray]:
        """Return the visibility (0 to 1) of each `projected` point, and an offset that keeps it off the background.

        The offset points into the silhouette, and is at most `margin` long. All lengths are millimetres.
        """
        normals = np.cross(np.gradient(projected, axis=1), np.gradient(projected, axis=0))
        view_cosines = normals[..., 2] / (np.linalg.norm(normals, axis=2) + 1e-9)
        projected = projected - projected.min(axis=(0, 1)) + 2
        grid_indices, triangles = triangulate_grid(self.mask)
        size = int(projected[..., :2].max()) + 4
        raster = rasterize(projected.reshape(-1, 3)[grid_indices], triangles, (size, size))
        x, y = np.moveaxis(projected[..., :2].round().astype(int), 2, 0)
        edge_distances = cv2.distanceTransform(raster.covered.view(np.uint8), cv2.DIST_L2, 5)
        gradients = np.dstack(np.gradient(cv2.GaussianBlur(edge_distances, (0, 0), margin))[::-1])[y, x]
        lengths = margin * np.clip(1 - edge_distances[y, x] / (2 * margin), 0, 1) ** 2
        inward_offsets = gradients * (lengths / (np.linalg.norm(gradients, axis=2) + 1e-9))[..., None]
        is_unoccluded = projected[..., 2] < raster.scatter(raster.depths, np.inf)[y, x] + _DEPTH_TOLERANCE_MM
        return np.interp(view_cosines, _VIEW_COSINE_RANGE, (0, 1)) * is_unoccluded, inward_offsets


@cache
def load_mean_surface() -> FaceSurface:
    """Load ICT-FaceKit's mean face."""
    archive = ArrayArchive(SURFACE_PATH, SURFACE_KIND)
    points = wrap_distances(archive["distances"].astype(float))
    return FaceSurface(points, archive["landmarks"].astype(float), mask=archive["kept"])


def _upsample_to_texels(values: ImageArray) -> ImageArray:
    """Interpolate `values` from the grid's points to the texture's pixels."""
    size = (len(values) - 1) * _TEXELS_PER_CELL + 1
    y, x = np.indices((size, size), np.float32) / _TEXELS_PER_CELL
    return cv2.remap(values.astype(np.float32), x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
