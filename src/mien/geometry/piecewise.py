"""The piecewise affine warp, which maps each triangle of landmarks to the corresponding target triangle."""

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray, IntArray
from mien.geometry.head import as_complex
from mien.geometry.render import rasterize


def triangulate_points(points: FloatArray) -> IntArray:
    """Return the (m, 3) Delaunay triangles of (n, 2) `points`."""
    from scipy.spatial import Delaunay  # slow to import

    return np.asarray(Delaunay(points).simplices, int)


class PiecewiseWarp:
    """A piecewise affine warp into a fixed reference frame. All that depends only on the frame is precomputed.

    Args:
        target: (n, 2) positions of the landmarks in the frame.
        size: the frame's (height, width).

    Attributes:
        triangles: (m, 3) landmark indices.
        mask: (height, width), true at the k pixels inside the triangles.
        weights: (k, n) barycentric weights of those pixels on the landmarks.
    """

    def __init__(self, target: FloatArray, size: tuple[int, int]) -> None:
        self.target = target
        self.size = size
        self.triangles = triangulate_points(target)
        raster = rasterize(np.column_stack([target, np.zeros(len(target))]), self.triangles, size)
        self.mask = raster.covered
        self.weights = np.zeros((len(raster.vertex_indices), len(target)), np.float32)
        np.put_along_axis(self.weights, raster.vertex_indices, raster.weights, axis=1)
        # Boolean indexing, or a product with all n weights, would dominate a warp's run time.
        self._pixel_indices = np.flatnonzero(self.mask)
        self._vertex_maps = np.moveaxis(self.scatter(raster.vertex_indices), 2, 0).copy()
        self._weight_maps = np.moveaxis(self.scatter(raster.weights.astype(np.complex64)), 2, 0).copy()

    def gather(self, image: ImageArray) -> ImageArray:
        """Return the (k, ...) values inside `mask` of an `image` in the reference frame."""
        return image.reshape(-1, *image.shape[2:]).take(self._pixel_indices, axis=0)

    def scatter(self, values: ImageArray) -> ImageArray:
        """Return an image in the reference frame with (k, ...) `values` inside `mask`, and zero outside."""
        image = np.zeros(self.size + values.shape[1:], values.dtype)
        image[self.mask] = values
        return image

    def __call__(self, pixels: ImageArray, landmarks: FloatArray) -> ImageArray:
        """Warp the image `pixels` so that its (n, 2) `landmarks` map to `target`. It is zero outside `mask`."""
        positions = (as_complex(landmarks).astype(np.complex64).take(self._vertex_maps) * self._weight_maps).sum(axis=0)
        source_map = positions[..., None].view(np.float32)
        warped = cv2.remap(pixels, source_map, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        return cv2.bitwise_and(warped, warped, mask=self.mask.view(np.uint8))
