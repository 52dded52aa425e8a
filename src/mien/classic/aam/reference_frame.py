"""The reference frame of the mean shape at one resolution, and the edge features that fitting compares."""

import cv2
import numpy as np

from mien.arrays import ComplexArray, FloatArray, ImageArray
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import as_points
from mien.geometry.piecewise import PiecewiseWarp

_FRAME_SIZE_RATIO = 1.6  # in face widths
_BORDER_SCALE = 1.3
_CONTRAST_SIGMA = 3
_CONTRAST_FLOOR = 0.15  # a fraction of the mean gradient magnitude
_SMOOTHING_SIGMA = 0.8


def compute_edge_features(crop: ImageArray) -> FloatArray:
    """Return the (height, width, 4) rectified gradients of `crop` along +x, -x, +y and -y, over the local contrast.

    They are far less sensitive to skin colour and lighting than grey levels are.
    """
    grey = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY)
    gradient_x = cv2.Sobel(grey, cv2.CV_32F, 1, 0)
    gradient_y = cv2.Sobel(grey, cv2.CV_32F, 0, 1)
    magnitude = cv2.magnitude(gradient_x, gradient_y)
    contrast = cv2.GaussianBlur(magnitude, (0, 0), _CONTRAST_SIGMA) + (_CONTRAST_FLOOR * cv2.mean(magnitude)[0] + 1e-3)
    gradient_x = gradient_x / contrast
    gradient_y = gradient_y / contrast
    rectified = np.maximum(cv2.merge([gradient_x, -gradient_x, gradient_y, -gradient_y]), 0)
    return np.asarray(np.sqrt(cv2.GaussianBlur(rectified, (0, 0), _SMOOTHING_SIGMA)))


class ReferenceFrame:
    """A square image frame in which `mean_shape` is `width` pixels wide.

    Attributes:
        alignment: the frame as a crop.
        landmarks: (n, 2): the mean shape in the frame's pixels.
        vertex_matrix: (m, n): maps landmarks to the warp's vertices. These are the landmarks and a border around
            the face, since the jaw's edge is visible only against the background.
        warp: into the frame.
    """

    def __init__(self, mean_shape: ComplexArray, width: int) -> None:
        size = round(width * _FRAME_SIZE_RATIO)
        self.width = width
        self.alignment = AlignmentTemplate.from_extent(size, size / width)
        hull_indices = cv2.convexHull(as_points(mean_shape).astype(np.float32), returnPoints=False).ravel().astype(int)
        identity = np.eye(len(mean_shape))
        border = _BORDER_SCALE * identity[hull_indices] - (_BORDER_SCALE - 1) / len(mean_shape)
        self.vertex_matrix = np.vstack([identity, border])
        self.landmarks = self.to_pixels(mean_shape)
        self.warp = PiecewiseWarp(self.vertex_matrix @ self.landmarks, (size, size))

    def to_pixels(self, aligned_shape: ComplexArray) -> FloatArray:
        """Map `aligned_shape` from face widths to the frame's pixels."""
        return as_points(aligned_shape * self.width + self.alignment.transform.centre)

    def warp_to_mean_shape(self, crop: ImageArray, aligned_shape: ComplexArray) -> ImageArray:
        """Warp a `crop` of this frame so that `aligned_shape` maps to the mean shape."""
        return self.warp(crop, self.vertex_matrix @ self.to_pixels(aligned_shape))
