"""Detect a chessboard's inner corners."""

import re
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.errors import MienError

_MAX_SEARCH_SIZE = 1280
_SEARCH_FLAGS = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE | cv2.CALIB_CB_FAST_CHECK
_TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 40, 0.001)


@dataclass(frozen=True)
class Board:
    """A printed calibration chessboard. An invalid size raises `MienError`."""

    columns: int
    rows: int
    """Inner corners, which are one fewer than the squares."""
    square: float
    """A square's side in millimetres."""

    def __post_init__(self) -> None:
        if not 3 <= min(self.columns, self.rows) <= max(self.columns, self.rows) <= 100:
            raise MienError(f"A board must have 3 to 100 inner corners per side, got {self}; count them again.")
        if not 0 < self.square < np.inf:
            raise MienError(f"`square` must be a positive, finite number of millimetres, got {self.square}.")

    def __str__(self) -> str:
        return f"{self.columns}x{self.rows}"

    @classmethod
    def parse(cls, corners: str, square: float) -> Self:
        """Parse inner `corners` such as "9x6", with `square` in millimetres. Invalid text raises `MienError`."""
        if not (match := re.fullmatch(r"\s*(\d+)\s*[xX\u00d7*,]\s*(\d+)\s*", corners)):
            raise MienError(f"The board size must be its inner corner counts, such as 9x6, got {corners!r}.")
        return cls(int(match[1]), int(match[2]), square)

    @property
    def points(self) -> FloatArray:
        """The (corners, 3) positions on the board, in row-major order."""
        y, x = np.indices((self.rows, self.columns)).reshape(2, -1)
        return np.asarray(np.column_stack([x, y, 0 * x]) * self.square, np.float32)

    def find_corners(self, pixels: ImageArray) -> FloatArray | None:
        """Return the (corners, 2) positions in `pixels`, from either end of the board; None unless all are visible."""
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        scale = min(1, _MAX_SEARCH_SIZE / max(grey.shape))
        downscaled = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        is_detected, coarse_corners = cv2.findChessboardCorners(
            downscaled, (self.columns, self.rows), flags=_SEARCH_FLAGS
        )
        if not is_detected:
            return None
        grid = ((np.reshape(coarse_corners, (self.rows, self.columns, 2)) + 0.5) / scale - 0.5).astype(np.float32)
        # A window that includes an adjacent corner would bias the refinement.
        window_radius = max(2, int(min(np.linalg.norm(np.diff(grid, axis=axis), axis=2).min() for axis in (0, 1)) / 3))
        corners = cv2.cornerSubPix(
            grey, grid.reshape(-1, 1, 2), (window_radius, window_radius), (-1, -1), _TERMINATION_CRITERIA
        )
        return np.asarray(corners, np.float32).reshape(-1, 2)

    def match_corner_order(self, corners: FloatArray, reference_corners: FloatArray) -> FloatArray:
        """Reorder `corners` to start at the same end of the board as the other view's `reference_corners`."""
        grid = corners.reshape(self.rows, self.columns, 2)
        orders = [
            np.rot90(grid, quarter_turns).reshape(-1, 2)
            for quarter_turns in range(0, 4, 1 if self.rows == self.columns else 2)
        ]
        return np.ascontiguousarray(
            max(orders, key=lambda order: float(np.vdot(order, reference_corners - reference_corners.mean(axis=0))))
        )
