"""Measure a face's surface by dense matching of its two views.

Landmarks cannot do this: a network predicts them where a solid face would have them, even on a print.
Here they only select the region, and the matching has no face-shape prior.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.geometry.head import MEAN_LANDMARKS
from mien.io.images import LazyImage
from mien.stereo.rig import Rig

CELL_SIZE = 2.0
"""A cell's side, in millimetres of a face of the mean size."""
EYES_AND_MOUTH = [0, 1, 3, 4]
_ROW_COUNT = 80
_COLUMN_COUNT = 112
_DISPARITY_COUNT = 32
_GRID_CENTRE = np.array([_COLUMN_COUNT - 1, _ROW_COUNT - 1]) / 2
_KNOT_SPACING = 16  # cells between the points that are projected exactly
_WINDOW_SIZE = (7, 7)
_GLARE_LOG_RATIO = 0.1  # the logarithm of a ratio of brightness
_CELLS_X, _CELLS_Y = np.indices((_ROW_COUNT, _COLUMN_COUNT), np.float32)[::-1]
_KNOT_INDICES = np.mgrid[-1 : _ROW_COUNT // _KNOT_SPACING + 1, -1 : _COLUMN_COUNT // _KNOT_SPACING + 1][::-1]
_KNOTS = _KNOT_INDICES.reshape(2, -1).T * _KNOT_SPACING + (_KNOT_SPACING - 1) / 2
_FACE_WINDOW = np.s_[14:-14, 32:-32]


def compute_eye_mouth_distance(landmarks: FloatArray) -> float:
    """Return the distance from the eyes to the mouth in `landmarks`, which is nearly invariant to yaw."""
    return float(np.linalg.norm(landmarks[0] + landmarks[1] - landmarks[-2] - landmarks[-1])) / 2


@dataclass(frozen=True)
class EpipolarGrid:
    """A grid of cells on the plane of a face's eyes and mouth, seen from the midpoint of the baseline.

    Rows are parallel to the baseline, so a point off that plane moves only within its row. It moves by half its
    disparity relative to the plane: to the right in the left view, and to the left in the right view.
    """

    rig: Rig
    axes: FloatArray  # (3, 3): along the baseline, perpendicular to it, and forward
    centre: FloatArray  # (2,) the tangents of the direction to the face
    step: float  # the change in those tangents per cell
    plane: FloatArray  # (3,) its disparity, baseline / depth, as a linear function of a cell

    @classmethod
    def from_landmarks(cls, rig: Rig, landmarks: FloatArray) -> Self:
        """Fit the grid to the (5, 3) `landmarks` triangulated by `rig`."""
        offsets = landmarks - rig.right_centre / 2
        x_axis = rig.right_centre / rig.baseline
        y_axis = np.cross(offsets.mean(axis=0), x_axis)
        y_axis /= np.linalg.norm(y_axis)
        axes = np.array([x_axis, y_axis, np.cross(x_axis, y_axis)])
        local_points = offsets[EYES_AND_MOUTH] @ axes.T
        tangents = local_points[:, :2] / local_points[:, 2:]
        disparities = rig.baseline / local_points[:, 2]
        step = CELL_SIZE * compute_eye_mouth_distance(tangents) / compute_eye_mouth_distance(MEAN_LANDMARKS)
        cells = (tangents - tangents.mean(axis=0)) / step
        # Ridge regression: in a profile the four points are nearly collinear, and barely constrain the slope.
        plane_slopes = np.linalg.solve(cells.T @ cells + 30 * np.eye(2), cells.T @ disparities)
        plane = np.append(plane_slopes, disparities.mean() - plane_slopes @ _GRID_CENTRE)
        return cls(rig, axes, tangents.mean(axis=0), float(step), plane)

    def project(self, points: FloatArray) -> FloatArray:
        """Convert (n, 3) `points` to (n, 2) cell coordinates."""
        local_points = (points - self.rig.right_centre / 2) @ self.axes.T
        return np.asarray((local_points[:, :2] / local_points[:, 2:] - self.centre) / self.step + _GRID_CENTRE)

    def unproject(self, cells: FloatArray, disparities: FloatArray | float = 0) -> FloatArray:
        """Convert (n, 2) `cells` with `disparities` relative to the plane to (n, 3) points."""
        depths = self.rig.baseline / np.maximum(cells @ self.plane[:2] + self.plane[2] + disparities * self.step, 1e-6)
        rays = ((cells - _GRID_CENTRE) * self.step + self.centre) @ self.axes[:2] + self.axes[2]
        return np.asarray(rays * depths[:, None] + self.rig.right_centre / 2)

    @property
    def parallax(self) -> float:
        """The disparity of a point for each unit of its height above the face's plane."""
        return float(self.plane @ (*_GRID_CENTRE, 1))

    @property
    def pixels_per_cell(self) -> float:
        return self.step * float(min(self.rig.left.matrix[0, 0], self.rig.right.matrix[0, 0]))


@dataclass(frozen=True)
class DisparityMap:
    """The result of matching two views on a `grid`."""

    grid: EpipolarGrid
    maps: FloatArray
    """(rows, columns, 4): each cell's disparity, its weight, the views' correlation, and their glare."""

    @classmethod
    def from_views(cls, grid: EpipolarGrid, views: tuple[LazyImage, LazyImage]) -> Self:
        """Match `views` on `grid`: semi-global matching, then two Lucas-Kanade iterations."""
        grey_views = [*map(_rectify_view, views, grid.rig.project(grid.unproject(_KNOTS)), strict=True)]
        left, right = map(_normalize_contrast, grey_views)
        disparities = _match_semi_global(left, right)
        row_offset = 0.0
        for _ in range(2):
            left_warped = _sample_image(left, _CELLS_X + disparities / 2, _CELLS_Y + row_offset / 2)
            right_warped = _sample_image(right, _CELLS_X - disparities / 2, _CELLS_Y - row_offset / 2)
            view_sum = left_warped + right_warped
            difference = left_warped - right_warped
            gradient_x, gradient_y = (cv2.Sobel(view_sum, -1, *order, scale=1 / 16) for order in ((1, 0), (0, 1)))
            texture = _apply_box_filter(gradient_x * gradient_x)
            update = np.clip(_apply_box_filter(gradient_x * difference) / (texture + 0.02), -1, 1)
            disparities = cv2.blur(disparities - update, (3, 3))
            # Mechanical drift since the calibration offsets the rows of the two views.
            row_offset -= float(
                (gradient_y * difference)[_FACE_WINDOW].sum() / ((gradient_y * gradient_y)[_FACE_WINDOW].sum() + 1)
            )
        energy = _apply_box_filter(view_sum * view_sum)
        squared_error = _apply_box_filter(difference * difference)
        correlation = (energy - squared_error) / (energy + squared_error + 0.05)
        glare = _measure_glare(grey_views, disparities)
        weights = texture / (texture + 0.005) * cv2.pow(np.clip(correlation, 0, 1), 8) / (1 + cv2.pow(glare, 4))
        return cls(grid, np.dstack([disparities, weights, correlation, glare]))

    def sample(self, cells: FloatArray) -> FloatArray:
        """Return the (4, n) values of the maps at (n, 2) `cells`; 0 outside the grid."""
        return np.asarray(cv2.remap(self.maps, cells.astype(np.float32)[None], None, cv2.INTER_LINEAR)[0].T, float)

    def project_to_surface(self, points: FloatArray) -> FloatArray:
        """Return the surface points on the lines of sight through `points`."""
        cells = self.grid.project(points)
        return self.grid.unproject(cells, self.sample(cells)[0])


def _apply_box_filter(values: ImageArray) -> ImageArray:
    return cv2.blur(values, _WINDOW_SIZE)


def _sample_image(image: ImageArray, x: ImageArray, y: ImageArray) -> ImageArray:
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _rectify_view(view: LazyImage, knots: FloatArray) -> ImageArray:
    """Resample `view` in greyscale on the grid, given the pixel positions of its `knots`."""
    coarse = knots.astype(np.float32).reshape(_ROW_COUNT // _KNOT_SPACING + 2, _COLUMN_COUNT // _KNOT_SPACING + 2, 2)
    # Supersampling prevents aliasing of the noise and detail of a large face.
    oversampling = int(np.clip(np.linalg.norm(coarse[3, 4] - coarse[4, 4]) / _KNOT_SPACING + 0.6, 1, 4))
    scale = _KNOT_SPACING * oversampling
    source_map = cv2.resize(coarse, None, fx=scale, fy=scale)[scale:-scale, scale:-scale]
    rectified = cv2.remap(view.pixels, source_map, None, cv2.INTER_LINEAR)
    grey = cv2.cvtColor(rectified, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return cv2.GaussianBlur(cv2.resize(grey, (_COLUMN_COUNT, _ROW_COUNT), interpolation=cv2.INTER_AREA), (3, 3), 0.6)


def _normalize_contrast(grey: ImageArray) -> ImageArray:
    """Normalize `grey` for local brightness and contrast, which differ between cameras."""
    detail = grey - _apply_box_filter(grey)
    energy = _apply_box_filter(detail * detail)
    return np.asarray(detail / np.sqrt(energy + 0.03 * energy[_FACE_WINDOW].mean() + 0.01))


def _measure_glare(grey_views: list[ImageArray], disparities: ImageArray) -> ImageArray:
    """Return a map that exceeds 1 where one of `grey_views`, aligned by `disparities`, is much brighter.

    A specular reflection has its own disparity, and can be mistaken for relief.
    """
    log_views = []
    for grey, sign in zip(grey_views, (1, -1), strict=True):
        warped = _sample_image(grey, _CELLS_X + sign * disparities / 2, _CELLS_Y)
        log_views.append(cv2.log(cv2.blur(warped, (5, 5)) + 0.3 * grey[_FACE_WINDOW].mean() + 1))
    log_ratio = log_views[0] - log_views[1]
    deviation = np.abs(log_ratio - np.median(log_ratio[_FACE_WINDOW][::3, ::3]))
    return cv2.dilate(deviation / _GLARE_LOG_RATIO, np.ones(_WINDOW_SIZE, np.uint8))


def _match_semi_global(left: ImageArray, right: ImageArray) -> ImageArray:
    """Return per-cell disparities of `left` and `right`. Semi-global matching fills in untextured skin."""
    matcher = cv2.StereoSGBM.create(
        -_DISPARITY_COUNT // 2, _DISPARITY_COUNT, 5, 100, 600, -1, 31, mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY
    )
    fixed_point = matcher.compute(*(cv2.convertScaleAbs(view, alpha=24, beta=128) for view in (left, right)))
    left_disparities = cv2.medianBlur(np.where(fixed_point < -8 * _DISPARITY_COUNT, 0, fixed_point / np.float32(16)), 5)
    disparities = left_disparities
    for _ in range(2):  # the matcher's output is indexed by the left view's cells
        disparities = _sample_image(left_disparities, _CELLS_X + disparities / 2, _CELLS_Y)
    return cv2.blur(disparities, (3, 3))
