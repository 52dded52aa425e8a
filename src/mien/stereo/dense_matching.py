"""Dense stereo matching over a whole face, at the resolution of its images.

Each iteration warps both views onto the current surface and matches them again. The residual disparity shrinks,
so that slanted cheeks, which no window matches initially, are matched too.
"""

from typing import NamedTuple

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.io.images import LazyImage
from mien.stereo.matching import CELL_SIZE, EpipolarGrid

_GRID_RADIUS = 125  # mm
_MIN_SPACING = 0.7  # mm between samples
_MAX_SPACING = 1.5  # mm between samples
_ITERATIONS = ((70, 4.0), (16, 2.5), (8, 2.0))
"""The depth search range and the smoothing sigma of each iteration, in millimetres."""
_WINDOW_SIGMA = 3.0  # mm
_CONTRAST_SIGMA = 4.0  # mm


class DenseSurface(NamedTuple):
    points: FloatArray  # (rows, columns, 3) in the left camera's frame
    correlation: FloatArray  # (rows, columns): the views' correlation there
    colours: tuple[ImageArray, ImageArray]  # each view, on the same samples
    spacing: float  # about the millimetres between samples


def match_densely(grid: EpipolarGrid, landmarks: FloatArray, views: tuple[LazyImage, LazyImage]) -> DenseSurface:
    """Reconstruct the surface around the (5, 3) `landmarks` from `views`, sampled along the rows of `grid`."""
    spacing = float(np.clip(CELL_SIZE / grid.pixels_per_cell, _MIN_SPACING, _MAX_SPACING))
    sample_radius = round(_GRID_RADIUS / spacing)
    step = spacing / CELL_SIZE
    offsets = step * np.arange(-sample_radius, sample_radius + 1)
    cells = np.dstack(np.meshgrid(offsets, offsets)) + grid.project(landmarks).mean(axis=0)
    # Blur to prevent aliasing when the grid is coarser than the image.
    blur_sigma = 0.5 * np.sqrt(max((grid.pixels_per_cell * step) ** 2 - 1, 0))
    images = [cv2.GaussianBlur(view.pixels, (0, 0), blur_sigma) if blur_sigma > 0.3 else view.pixels for view in views]

    def warp_views(disparities: FloatArray, row_offset: float) -> list[ImageArray]:
        warped_views = []
        for side, image in enumerate(images):
            offset_cells = cells.reshape(-1, 2) + np.array([0, row_offset * step * (0.5 - side)])
            points = grid.unproject(offset_cells, disparities.ravel() * step)
            camera, camera_points = (
                (grid.rig.right, grid.rig.transform_to_right(points)) if side else (grid.rig.left, points)
            )
            x, y = camera.project(camera_points).T.reshape(2, *disparities.shape).astype(np.float32)
            warped_views.append(cv2.remap(image, x, y, cv2.INTER_CUBIC))
        return warped_views

    disparities = np.zeros(cells.shape[:2], np.float32)
    row_offset = 0.0
    for index, (depth_range, smoothing) in enumerate(_ITERATIONS):
        left, right = (_normalize_contrast(view, spacing) for view in warp_views(disparities, row_offset))
        if index == 0:
            row_offset = max(
                range(-6, 7), key=lambda rows: _score_row_alignment(left, np.roll(right, rows, axis=0), spacing)
            )
            left, right = (_normalize_contrast(view, spacing) for view in warp_views(disparities, row_offset))
        update, is_matched = _match_semi_global(left, right, depth_range * grid.parallax / spacing)
        disparities = _smooth_disparities(disparities + update, is_matched.astype(np.float32), smoothing / spacing)
        for _ in range(1 + index):
            left, right = (_normalize_contrast(view, spacing) for view in warp_views(disparities, row_offset))
            update, weights, row_update = _refine_subpixel(left, right, _WINDOW_SIGMA / spacing)
            disparities = _smooth_disparities(disparities + update, weights, smoothing / spacing)
            row_offset = row_offset + row_update
    left_colours, right_colours = warp_views(disparities, row_offset)
    correlation = _compute_correlation(
        _normalize_contrast(left_colours, spacing), _normalize_contrast(right_colours, spacing), _WINDOW_SIGMA / spacing
    )
    points = grid.unproject(cells.reshape(-1, 2), disparities.ravel() * step).reshape(*disparities.shape, 3)
    return DenseSurface(points, correlation, (left_colours, right_colours), spacing)


def _apply_gaussian(values: ImageArray, sigma: float) -> ImageArray:
    return cv2.GaussianBlur(values, (0, 0), sigma)


def _normalize_contrast(colours: ImageArray, spacing: float) -> ImageArray:
    """Normalize `colours`, sampled every `spacing` mm, for local brightness and contrast, as cameras differ in both."""
    grey = _apply_gaussian(cv2.cvtColor(colours.astype(np.float32), cv2.COLOR_RGB2GRAY), 0.6)
    detail = grey - _apply_gaussian(grey, _CONTRAST_SIGMA / spacing)
    return np.asarray(detail / np.sqrt(_apply_gaussian(detail * detail, _CONTRAST_SIGMA / spacing) + 1))


def _compute_correlation(left: ImageArray, right: ImageArray, window: float) -> ImageArray:
    return np.asarray(
        2 * _apply_gaussian(left * right, window) / (_apply_gaussian(left * left + right * right, window) + 0.05)
    )


def _crop_centre(values: ImageArray) -> ImageArray:
    return values[len(values) // 4 : -len(values) // 4, len(values) // 4 : -len(values) // 4]


def _score_row_alignment(left: ImageArray, right: ImageArray, spacing: float) -> float:
    """Score the row alignment of `left` and `right`, which rig drift or motion between the exposures degrades."""
    correlations = (
        _compute_correlation(_crop_centre(left), _crop_centre(np.roll(right, shift, axis=1)), _WINDOW_SIGMA / spacing)
        for shift in range(-6, 7)
    )
    return float(np.max(list(correlations), axis=0).mean())


def _match_semi_global(left: ImageArray, right: ImageArray, max_disparity: float) -> tuple[ImageArray, ImageArray]:
    """Return the cyclopean disparities of `left` and `right` within `max_disparity` samples, and a validity mask."""
    search_radius = 8 * int(np.ceil(max_disparity / 8))
    matcher = cv2.StereoSGBM.create(
        -search_radius, 2 * search_radius, 5, 400, 3200, 1, 63, 5, 100, 1, cv2.STEREO_SGBM_MODE_HH
    )
    padded = (
        np.pad(cv2.convertScaleAbs(view, alpha=40, beta=128), ((0, 0), (search_radius, search_radius)))
        for view in (left, right)
    )
    left_disparities = matcher.compute(*padded)[:, search_radius:-search_radius] / np.float32(16)
    rows, columns = np.nonzero(left_disparities >= -search_radius)
    values = left_disparities[rows, columns]
    columns = np.clip(np.rint(columns - values / 2).astype(int), 0, left.shape[1] - 1)
    disparities = np.zeros_like(left_disparities)
    is_matched = np.zeros(left.shape, bool)
    disparities[rows, columns] = values
    is_matched[rows, columns] = True
    return disparities, is_matched


def _refine_subpixel(left: ImageArray, right: ImageArray, window: float) -> tuple[ImageArray, ImageArray, float]:
    """Return Lucas-Kanade disparity updates for `left` and `right`, their weights, and a row offset update."""
    gradient_x, gradient_y = (cv2.Sobel(left + right, -1, *order, scale=1 / 16) for order in ((1, 0), (0, 1)))
    difference = right - left
    gradient_energy = _apply_gaussian(gradient_x * gradient_x, window)
    update = np.clip(_apply_gaussian(gradient_x * difference, window) / (gradient_energy + 0.01), -1, 1)
    weights = gradient_energy * np.clip(_compute_correlation(left, right, window), 0.02, 1) ** 4
    row_update = _crop_centre(gradient_y * difference).sum() / (_crop_centre(gradient_y * gradient_y).sum() + 1)
    return update, weights, float(row_update)


def _smooth_disparities(disparities: ImageArray, weights: ImageArray, sigma: float) -> ImageArray:
    """Return the local mean of `disparities` by `weights` over `sigma`, with a wider kernel where those are zero."""
    weighted = cv2.merge([disparities * weights, weights])
    total = _apply_gaussian(weighted, sigma) + 1e-3 * _apply_gaussian(weighted, 4 * sigma)
    return np.asarray(total[..., 0] / (total[..., 1] + 1e-12))
