"""A z-buffer rasterizer for triangle meshes.

Projected vertices are (n, 3): x and y in pixels, whose centres are integers, and the depth, which
increases away from the camera. With `perspective`, the depth is z in the camera's frame.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from mien.arrays import BoolArray, FloatArray, ImageArray, IntArray

_FRAGMENT_BATCH_SIZE = 1_000_000
_EDGE_TOLERANCE = 1e-7


@dataclass(frozen=True, slots=True)
class Mesh:
    """A triangle mesh with vertex colours or with a texture."""

    vertices: FloatArray  # (n, 3)
    triangles: IntArray  # (m, 3)
    colours: FloatArray | None = None  # (n, 3) RGB, 0..255
    texture: ImageArray | None = None
    texels: FloatArray | None = None  # (n, 2): each vertex's x and y in the texture's pixels


class Raster(NamedTuple):
    """The nearest triangle at each pixel. The k covered pixels are in row-major order."""

    covered: BoolArray  # (height, width)
    vertex_indices: IntArray  # (k, 3)
    weights: FloatArray  # (k, 3) barycentric coordinates
    depths: FloatArray  # (k,)

    def interpolate(self, values: FloatArray) -> FloatArray:
        """Interpolate (n, d) `values` at the vertices to (k, d) values at the covered pixels."""
        return np.asarray(np.einsum("kc,kcd->kd", self.weights, values[self.vertex_indices]))

    def scatter(self, values: FloatArray, fill_value: float = 0) -> FloatArray:
        """Return a float32 image with (k, ...) `values` at the covered pixels, and `fill_value` at the others."""
        image = np.full(self.covered.shape + values.shape[1:], fill_value, np.float32)
        image[self.covered] = values
        return image


class RenderResult(NamedTuple):
    """A rendered image and its depth buffer."""

    pixels: ImageArray
    depth: FloatArray  # (height, width), infinite where there is no surface


def rasterize(vertices: FloatArray, triangles: IntArray, size: tuple[int, int], *, perspective: bool = False) -> Raster:
    """Find the nearest triangle at each pixel. Back faces are not culled.

    Args:
        vertices: (n, 3) projected vertices.
        triangles: (m, 3) vertex indices.
        size: the image's (height, width).
        perspective: interpolate perspective-correctly, and skip triangles with a vertex behind the camera.
    """
    height, width = size
    corners = np.asarray(vertices, float)[triangles]
    origins = corners[:, 0, :2]
    edges = corners[:, 1:, :2] - corners[:, :1, :2]
    determinants = edges[:, 0, 0] * edges[:, 1, 1] - edges[:, 0, 1] * edges[:, 1, 0]
    box_origins = np.maximum(np.ceil(corners[..., :2].min(axis=1)), 0)
    box_sizes = np.minimum(np.floor(corners[..., :2].max(axis=1)), (width - 1, height - 1)) - box_origins + 1
    is_in_front = corners[..., 2].min(axis=1) > (0 if perspective else -np.inf)
    visible = np.flatnonzero((box_sizes > 0).all(axis=1) & (np.abs(determinants) > 1e-12) & is_in_front)
    fragment_counts = box_sizes[visible].prod(axis=1).astype(int)

    depth_buffer = np.full(height * width, np.inf)
    triangle_buffer = np.zeros(height * width, int)
    weight_buffer = np.zeros((height * width, 3))
    splits = np.flatnonzero(np.diff(np.cumsum(fragment_counts) // _FRAGMENT_BATCH_SIZE)) + 1
    for batch, counts in zip(np.split(visible, splits), np.split(fragment_counts, splits), strict=True):
        # Generate one fragment for every pixel of every triangle's bounding box.
        triangle_ids = np.repeat(batch, counts)
        index_in_box = np.arange(len(triangle_ids)) - np.repeat(np.cumsum(counts) - counts, counts)
        rows, columns = np.divmod(index_in_box, box_sizes[triangle_ids, 0].astype(int))
        x = box_origins[triangle_ids, 0] + columns
        y = box_origins[triangle_ids, 1] + rows
        dx = x - origins[triangle_ids, 0]
        dy = y - origins[triangle_ids, 1]
        u = (dx * edges[triangle_ids, 1, 1] - dy * edges[triangle_ids, 1, 0]) / determinants[triangle_ids]
        v = (dy * edges[triangle_ids, 0, 0] - dx * edges[triangle_ids, 0, 1]) / determinants[triangle_ids]

        is_inside = np.minimum(np.minimum(u, v), 1 - u - v) >= -_EDGE_TOLERANCE
        triangle_ids = triangle_ids[is_inside]
        u = u[is_inside]
        v = v[is_inside]
        pixel_indices = (y * width + x)[is_inside].astype(int)
        weights = np.stack([1 - u - v, u, v], axis=1)
        if perspective:  # 1 / z is linear in screen space
            weights /= corners[triangle_ids, :, 2]
            weights /= weights.sum(axis=1, keepdims=True)

        depths = np.einsum("kc,kc->k", weights, corners[triangle_ids, :, 2])
        np.minimum.at(depth_buffer, pixel_indices, depths)
        is_nearest = depths == depth_buffer[pixel_indices]
        triangle_buffer[pixel_indices[is_nearest]] = triangle_ids[is_nearest]
        weight_buffer[pixel_indices[is_nearest]] = weights[is_nearest]
    covered = np.isfinite(depth_buffer)
    return Raster(
        covered.reshape(size), triangles[triangle_buffer[covered]], weight_buffer[covered], depth_buffer[covered]
    )


def render_mesh(
    mesh: Mesh,
    projected: FloatArray,
    size: tuple[int, int],
    *,
    perspective: bool = False,
    background: ImageArray | int = 0,
) -> RenderResult:
    """Render a mesh without shading.

    Args:
        mesh: has `colours`, or `texture` and `texels`.
        projected: its (n, 3) projected vertices.
        size: the image's (height, width).
        perspective: as for `rasterize`.
        background: a grey level, or an image of `size`.
    """
    raster = rasterize(projected, mesh.triangles, size, perspective=perspective)
    if mesh.texture is not None and mesh.texels is not None:
        texels = raster.scatter(raster.interpolate(mesh.texels))
        surface = cv2.remap(mesh.texture, texels[..., 0], texels[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    elif mesh.colours is not None:
        surface = raster.scatter(raster.interpolate(mesh.colours)).round().clip(0, 255)
    else:
        raise ValueError("`mesh` must have `colours`, or both `texture` and `texels`.")
    pixels = np.where(raster.covered[..., None], surface, background).astype(np.uint8)
    return RenderResult(pixels, raster.scatter(raster.depths, np.inf))
