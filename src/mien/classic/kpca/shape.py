"""Shape normalisation: the piecewise affine warp between a face crop and its shape-free texture."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import cv2
import numpy as np

from mien.arrays import ComplexArray, FloatArray, ImageArray
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import MIRROR_ORDER, Head, SimilarityTransform, as_complex, as_points, project_mean_landmarks
from mien.geometry.piecewise import PiecewiseWarp

CROP_ALIGNMENT = AlignmentTemplate.from_extent(96, 220)
"""The crop, at `Head.crop_transform`, in which a `FaceShape` has its coordinates."""
TEXTURE_SIZE = 64
TEXTURE_SHAPE = (TEXTURE_SIZE, TEXTURE_SIZE, 3)
MAX_YAW = 50

# The head coordinates of each pixel of a texture.
_TEXEL_POSITIONS = np.linspace(-88, 88, TEXTURE_SIZE) + 1j * np.linspace(-80, 96, TEXTURE_SIZE)[:, None]
_TEXELS_PER_MM = 1 / abs(_TEXEL_POSITIONS[0, 1] - _TEXEL_POSITIONS[0, 0])
TEXTURE_ALIGNMENT = AlignmentTemplate(
    TEXTURE_SIZE, SimilarityTransform(_TEXELS_PER_MM, -_TEXELS_PER_MM * _TEXEL_POSITIONS[0, 0])
)
_ELLIPSE_RADII = np.hypot((_TEXEL_POSITIONS.real - 2) / 60, (_TEXEL_POSITIONS.imag - 8) / 76)
FACE_MASK = np.clip(3.2 - _ELLIPSE_RADII * 2.4, 0, 1).astype(np.float32)
"""A soft mask over a texture: 1 on the face, and 0 on hair and background."""

_MEAN_YAW = 12.0  # faces are mirrored to a positive yaw, so that one model serves both sides
_MIDDLE = TEXTURE_SIZE // 2
# The texture's corners and edge midpoints.
_BORDER_POSITIONS = _TEXEL_POSITIONS[[0, 0, 0, _MIDDLE, -1, -1, -1, _MIDDLE], [0, _MIDDLE, -1, -1, -1, _MIDDLE, 0, 0]]


def _to_pixels(positions: ComplexArray, alignment: AlignmentTemplate) -> FloatArray:
    """Map `positions` from head coordinates to the pixels of `alignment`."""
    return as_points(alignment.transform.scale * positions + alignment.transform.centre)


_CROP_BORDER = _to_pixels(_BORDER_POSITIONS, CROP_ALIGNMENT)
# The row and column indices of a crop, clamped to the inside of the border.
_CLAMPED_INDICES = np.ix_(
    *(np.arange(CROP_ALIGNMENT.size).clip(int(min(axis)) + 1, int(max(axis))) for axis in _CROP_BORDER.T[::-1])
)


def _build_vertices(landmarks: FloatArray, border: FloatArray) -> FloatArray:
    """Return the warp's (13, 2) vertices, from (5, 2) `landmarks` and (8, 2) `border` points.

    The nose vertex is only halfway to the tip, since the tip would invert a cheek triangle at 45° of yaw.
    """
    nose = (landmarks[2] + landmarks[[0, 1, 3, 4]].mean(axis=0)) / 2
    return np.vstack([landmarks[:2], nose, landmarks[3:], border])


@cache
def _get_mean_shape_warp() -> PiecewiseWarp:
    landmarks = _to_pixels(project_mean_landmarks(_MEAN_YAW, 0), TEXTURE_ALIGNMENT)
    vertices = _build_vertices(landmarks, _to_pixels(_BORDER_POSITIONS, TEXTURE_ALIGNMENT))
    vertices[5:] += 0.002 * (vertices[5:] - TEXTURE_SIZE / 2)  # the outermost pixels must lie inside the triangles
    return PiecewiseWarp(vertices, (TEXTURE_SIZE, TEXTURE_SIZE))


def compute_shape_jacobian(texture: FloatArray) -> FloatArray:
    """Return the (d, m) derivatives of `texture` with respect to x and y of the warp's vertices.

    Each vertex moves alone, and then the eyes, the mouth corners and all vertices move together.
    """
    weights = _get_mean_shape_warp().weights
    group_weights = [weights[:, group].sum(axis=1) for group in ([0, 1], [3, 4], slice(None))]
    motions = np.column_stack([weights, *group_weights])
    gradients = np.stack(np.gradient(texture, axis=(0, 1)), axis=-1).reshape(TEXTURE_SIZE**2, 3, 2, 1)
    return np.asarray(gradients * motions[:, None, None]).reshape(texture.size, -1)


@dataclass(frozen=True)
class FaceShape:
    """The vertices of one face's warp to the mean shape."""

    vertices: FloatArray  # (13, 2) pixels of the crop, after any mirroring
    is_mirrored: bool

    @classmethod
    def from_landmarks(cls, landmarks: FloatArray, head: Head) -> Self:
        """Create the shape from (5, 2) `landmarks` in the image, and the `head` fitted to them."""
        points = CROP_ALIGNMENT.to_crop(landmarks, head.crop_transform)
        is_mirrored = head.yaw < 0
        if is_mirrored:
            points = points[MIRROR_ORDER] * (-1, 1) + (CROP_ALIGNMENT.size - 1, 0)
        return cls(_build_vertices(points, _CROP_BORDER), is_mirrored)

    def warp_to_texture(self, crop: ImageArray) -> ImageArray:
        """Warp the face's `crop` to the mean shape."""
        return _get_mean_shape_warp()(self._apply_mirroring(crop), self.vertices)

    def warp_to_crop(self, texture: ImageArray) -> ImageArray:
        """Warp `texture` to this shape. Its border is replicated over the rest of the crop."""
        # Constructing a `PiecewiseWarp` is too slow for a single use.
        warp = _get_mean_shape_warp()
        triangles = self.vertices[warp.triangles]
        triangle_ids = np.zeros((CROP_ALIGNMENT.size, CROP_ALIGNMENT.size), np.uint8)
        for index, triangle in enumerate(np.rint(triangles * 16).astype(np.int32)):
            cv2.fillConvexPoly(triangle_ids, triangle, (index,), shift=4)
        affines = np.linalg.solve(np.dstack([triangles, np.ones(triangles.shape[:2])]), warp.target[warp.triangles])
        x_step, y_step, origin = as_complex(affines).astype(np.complex64).T.take(triangle_ids[_CLAMPED_INDICES], axis=1)
        y, x = (indices.astype(np.float32) for indices in _CLAMPED_INDICES)
        source_map = (x_step * x + y_step * y + origin)[..., None].view(np.float32)
        return self._apply_mirroring(cv2.remap(texture, source_map, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE))

    def _apply_mirroring(self, crop: ImageArray) -> ImageArray:
        return cv2.flip(crop, 1) if self.is_mirrored else crop
