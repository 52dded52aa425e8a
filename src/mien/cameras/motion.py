"""Motion detection, which restricts inference to the changed region and skips it for a static scene."""

from collections.abc import Sequence

import cv2
import numpy as np

from mien.arrays import ImageArray
from mien.types import Box

FULL_FRAME = Box(0, 0, 1, 1)
# The grid's resolution, along one axis.
_CELLS_PER_FACE = 3
_MAX_CELLS = 160
_SAMPLES_PER_CELL = 3
# A cell has changed if its difference, in 8-bit levels, exceeds both the brightness threshold and the noise floor.
_MIN_DIFFERENCE = 2
_BRIGHTNESS_RATIO = 0.06
_NOISE_FACTOR = 6  # times the mean difference
_MAX_NOISE_FLOOR = 10


class MotionDetector:
    """Compares each frame with the last changed one, so slow motion accumulates. Boxes and `zones` span 0 to 1."""

    def __init__(self, zones: Sequence[Box]) -> None:
        self._zones = zones
        self._reference: ImageArray = np.zeros(0, np.uint8)
        self._zone_mask: ImageArray = self._reference

    def detect_motion(self, luma: ImageArray, min_face: float) -> Box | None:
        """Return the bounding box of the changes in `luma` inside the zones, or None. `min_face` sets the cell size."""
        cell_size = max(min_face / _CELLS_PER_FACE, max(luma.shape) / _MAX_CELLS)
        row_count, column_count = (max(4, round(side / cell_size)) for side in luma.shape)
        sample_size = (_SAMPLES_PER_CELL * column_count, _SAMPLES_PER_CELL * row_count)
        samples = cv2.resize(luma, sample_size, interpolation=cv2.INTER_NEAREST)
        cells = cv2.resize(samples, (column_count, row_count), interpolation=cv2.INTER_AREA)
        grid = np.asarray(cv2.blur(cells, (2, 2)), np.uint8)
        if self._reference.shape != grid.shape:
            self._zone_mask = np.zeros_like(grid)
            for x0, y0, x1, y1 in np.multiply(self._zones, (column_count, row_count) * 2):
                self._zone_mask[int(y0) : int(np.ceil(y1)), int(x0) : int(np.ceil(x1))] = 1
            motion_mask = self._zone_mask
        else:
            difference = cv2.absdiff(grid, self._reference)
            noise_floor = min(_NOISE_FACTOR * cv2.mean(difference)[0], _MAX_NOISE_FLOOR)
            threshold = max(_MIN_DIFFERENCE + _BRIGHTNESS_RATIO * cv2.mean(grid)[0], noise_floor)
            motion_mask = self._zone_mask * (difference > threshold)
            if np.count_nonzero(motion_mask) < _CELLS_PER_FACE:
                return None
        self._reference = grid
        x, y, width, height = cv2.boundingRect(motion_mask)
        return Box(x / column_count, y / row_count, (x + width) / column_count, (y + height) / row_count)
