"""Select calibration pairs from a video of a chessboard, and report which board poses are missing."""

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.errors import MienError
from mien.stereo.calibration import MIN_PAIR_COUNT, MIN_TILT_DEGREES, RigCalibration, Size, calibrate_corners
from mien.stereo.chessboard import Board
from mien.stereo.views import ViewsError, load_views

TARGET_PAIR_COUNT = 15
# Mean corner displacements, as fractions of the view's longer side.
_MAX_STILL_DISPLACEMENT = 0.004  # between two consecutive pairs
_MIN_DISTINCT_DISPLACEMENT = 0.03  # from every captured pair
_CORNER_REGION_OFFSET = 0.17  # from the image centre to each corner's region, as a fraction of the width and height

# Each pose's direction in the image: x to the right, y down.
_TILT_DIRECTIONS = {
    "left edge tilted away": (1, 0),
    "right edge tilted away": (-1, 0),
    "top edge tilted away": (0, 1),
    "bottom edge tilted away": (0, -1),
}
_CORNER_DIRECTIONS = {
    "top left corner": (-1, -1),
    "top right corner": (1, -1),
    "bottom left corner": (-1, 1),
    "bottom right corner": (1, 1),
}


class BoardCapture:
    """Collects distinct poses of a chessboard from consecutive pairs of frames.

    Args:
        board: the chessboard.
        requires_stillness: capture a pose only if the previous pair shows it too. Live cameras expose at different
            instants, and blur a moving board.

    Attributes:
        missing_poses: the poses that no captured pair shows, as the cameras see them.
    """

    def __init__(self, board: Board, *, requires_stillness: bool) -> None:
        self.missing_poses = [*_TILT_DIRECTIONS, *_CORNER_DIRECTIONS]
        self._board = board
        self._requires_stillness = requires_stillness
        self._size: Size | None = None
        self._captured_corners: list[FloatArray] = []
        self._previous_corners: FloatArray | None = None

    @property
    def pair_count(self) -> int:
        return len(self._captured_corners)

    @property
    def is_complete(self) -> bool:
        return self.pair_count >= TARGET_PAIR_COUNT and not self.missing_poses

    def add_frames(self, left: ImageArray, right: ImageArray | None) -> bool:
        """Return True if the pair `left` and `right` was captured. Without `right`, `left` has both views.

        Raises:
            ViewsError: if a view's size differs from the first one's.
        """
        views = load_views(left, right)
        for view in views:
            self._size = self._size or (view.width, view.height)
            if self._size != (view.width, view.height):
                raise ViewsError(
                    f"The views differ in size ({self._size[0]}x{self._size[1]}, {view.width}x{view.height}); "
                    "set both cameras to one resolution."
                )
        left_corners = self._board.find_corners(views[0].pixels)
        right_corners = None if left_corners is None else self._board.find_corners(views[1].pixels)
        if left_corners is None or right_corners is None:
            self._previous_corners = None
            return False
        return self._add_corners(np.array([left_corners, right_corners]), (views[0].width, views[0].height))

    def calibrate(self) -> RigCalibration:
        """Calibrate from the captured pairs, with the errors of `mien.stereo.calibrate`."""
        if self._size is None or self.pair_count < MIN_PAIR_COUNT:
            raise MienError(
                f"Only {self.pair_count} poses of a whole {self._board} board were captured in both views, and "
                f"{MIN_PAIR_COUNT} are required; count the inner corners (one fewer than the squares), and hold the "
                "board still in each pose."
            )
        return calibrate_corners(dict(enumerate(self._captured_corners)), self._board, self._size)

    def _add_corners(self, corners: FloatArray, size: Size) -> bool:
        """Capture the (2, n, 2) `corners`, in views of `size`, if they are still, distinct and needed."""

        def measure_displacement(other_corners: FloatArray) -> float:
            ordered = np.array(list(map(self._board.match_corner_order, other_corners, corners, strict=True)))
            return float(np.linalg.norm(ordered - corners, axis=2).mean() / max(size))

        previous_corners = self._previous_corners
        self._previous_corners = corners
        is_still = previous_corners is not None and measure_displacement(previous_corners) <= _MAX_STILL_DISPLACEMENT
        if self._requires_stillness and not is_still:
            return False
        poses = classify_board_pose(self._board, corners, size)
        is_distinct = all(measure_displacement(other) >= _MIN_DISTINCT_DISPLACEMENT for other in self._captured_corners)
        if poses.isdisjoint(self.missing_poses) and not (is_distinct and self.pair_count < TARGET_PAIR_COUNT):
            return False
        self._captured_corners.append(corners)
        self.missing_poses = [pose for pose in self.missing_poses if pose not in poses]
        return True


def classify_board_pose(board: Board, corners: FloatArray, size: Size) -> set[str]:
    """Return the poses that the (2, n, 2) `corners` of `board` show, in views of `size`."""
    # The focal length is not known yet. That of a normal lens gives the tilt's direction and its rough size.
    matrix = np.array([[max(size), 0, size[0] / 2], [0, max(size), size[1] / 2], [0, 0, 1]])
    _, rotation_vector, _ = cv2.solvePnP(board.points, corners[0], matrix, np.zeros(4))
    normal = cv2.Rodrigues(rotation_vector)[0][:, 2]
    tilt = normal[:2] * np.sign(normal[2])
    min_tilt = np.sin(np.radians(MIN_TILT_DEGREES))
    poses = {name for name, direction in _TILT_DIRECTIONS.items() if tilt @ direction >= min_tilt}
    # Both views must show the whole board, so its position is the mean of the two.
    offsets = (corners[0] + board.match_corner_order(corners[1], corners[0])) / 2 / size - 0.5
    for name, direction in _CORNER_DIRECTIONS.items():
        is_in_quadrant = (offsets.mean(axis=0) * direction > 0).all()
        if is_in_quadrant and (offsets * direction >= _CORNER_REGION_OFFSET).all(axis=1).any():
            poses.add(name)
    return poses
