"""Ridge regression of a linear texture model on the visible pixels around a hole."""

import cv2
import numpy as np
from scipy.linalg import cho_factor, cho_solve

from mien.arrays import BoolArray, FloatArray, ImageArray
from mien.classic.kpca.shape import FACE_MASK, TEXTURE_SHAPE, TEXTURE_SIZE

_WEIGHT_DECAY_PIXELS = 14  # a pixel's weight falls by a factor of e over this distance from the hole
_MIN_CELL_WEIGHT = 0.3  # cells with less weight are dropped, for speed
_NOISE_VARIANCE = 0.015  # the variance that the model does not explain
_SEAM_MARGIN = 4  # pixels outside the hole that are predicted too, to measure the error at its boundary
_LUMA_CELL_SIZE = 2
# From RGB to opponent colours: one luma and two chroma channels.
_OPPONENT_MATRIX = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


def get_bounding_window(mask: BoolArray, margin: int) -> tuple[slice, slice]:
    """Return the row and column slices of the bounding box of `mask`, padded by `margin` pixels."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.s_[max(y - margin, 0) : y + height + margin, max(x - margin, 0) : x + width + margin]


def _average_pool(plane: ImageArray, cell_size: int) -> FloatArray:
    """Average a (64, 64) `plane` over square cells of `cell_size` pixels."""
    size = TEXTURE_SIZE // cell_size
    return np.asarray(cv2.resize(plane, (size, size), interpolation=cv2.INTER_AREA))


class HoleRegression:
    """A weighted ridge regression on the means of small cells, which is faster than on pixels and nearly as accurate.

    Args:
        modes: (k, d) modes of variation of a texture, each scaled to one standard deviation.
        chroma_cell_size: the cell size of the two chroma channels, in pixels.
    """

    def __init__(self, modes: FloatArray, chroma_cell_size: int) -> None:
        self._chroma_cell_size = chroma_cell_size
        self._modes = np.ascontiguousarray(modes.T, np.float32).reshape(TEXTURE_SIZE, TEXTURE_SIZE * 3, -1)
        self._design_matrix = np.array([self._extract_features(mode) for mode in modes]).T.copy()

    def __call__(self, residual: FloatArray, hidden: BoolArray) -> FloatArray:
        """Return the (d,) most probable correction in and near the hole `hidden`, given the `residual` around it."""
        weights = self._compute_feature_weights(hidden)
        indices = np.flatnonzero(weights)
        design = self._design_matrix[indices]
        design *= weights[indices, None]
        normal_matrix = design.T @ design
        normal_matrix.flat[:: len(normal_matrix) + 1] += _NOISE_VARIANCE
        factor = cho_factor(normal_matrix.T, lower=True, overwrite_a=True, check_finite=False)
        targets = (self._extract_features(residual) * weights)[indices]
        coefficients = cho_solve(factor, targets @ design, check_finite=False)

        rows, columns = get_bounding_window(hidden, _SEAM_MARGIN)
        window = (rows, slice(3 * columns.start, 3 * columns.stop))
        correction = np.zeros((TEXTURE_SIZE, TEXTURE_SIZE * 3), np.float32)
        correction[window] = self._modes[window] @ coefficients
        return correction.ravel()

    def _extract_features(self, sample: FloatArray) -> FloatArray:
        """Concatenate the luma pixels, the luma cell means and the chroma cell means of `sample`."""
        luma, *chroma = cv2.split(cv2.transform(sample.astype(np.float32).reshape(TEXTURE_SHAPE), _OPPONENT_MATRIX))
        chroma_means = [_average_pool(plane, self._chroma_cell_size) for plane in chroma]
        return np.concatenate([luma, _average_pool(luma, _LUMA_CELL_SIZE), *chroma_means], axis=None)

    def _compute_feature_weights(self, hidden: BoolArray) -> FloatArray:
        """Return each feature's weight. A single pixel has weight only if its cell is partly `hidden`."""
        distances = cv2.distanceTransform((~hidden).astype(np.uint8), cv2.DIST_L2, 3)
        pixel_weights = np.exp(-distances / _WEIGHT_DECAY_PIXELS) * (0.5 + 0.5 * FACE_MASK)
        hole = hidden.astype(np.float32)

        def compute_cell_weights(cell_size: int) -> FloatArray:
            means = _average_pool(pixel_weights, cell_size)
            return np.asarray(cell_size * means * (means > _MIN_CELL_WEIGHT) * (_average_pool(hole, cell_size) == 0))

        hole_cells = _average_pool(hole, _LUMA_CELL_SIZE) > 0
        is_boundary = hole_cells.repeat(_LUMA_CELL_SIZE, axis=0).repeat(_LUMA_CELL_SIZE, axis=1) & ~hidden
        luma_weights = compute_cell_weights(_LUMA_CELL_SIZE)
        chroma_weights = compute_cell_weights(self._chroma_cell_size)
        return np.concatenate([pixel_weights * is_boundary, luma_weights, chroma_weights, chroma_weights], axis=None)
