"""Calibrate a stereo rig from pairs of chessboard images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from mien.arrays import BoolArray, FloatArray
from mien.errors import MienError, PictureError
from mien.io.images import ImageSource
from mien.parallel import map_ordered
from mien.stereo.chessboard import Board
from mien.stereo.rig import Camera, Rig
from mien.stereo.views import load_views

MIN_PAIR_COUNT = 5
MIN_TILT_DEGREES = 15
# Reprojection errors are in pixels, for images of up to 1,000 pixels per side.
_MAX_RMS_ERROR = 1.0
_MIN_OUTLIER_ERROR = 0.4
_OUTLIER_FACTOR = 3  # times the median pair's error
_MAX_FOCAL_UNCERTAINTY = 0.03  # the standard error relative to the focal length
_DISTORTION_FLAGS = cv2.CALIB_FIX_K3  # a third radial term diverges outside the area that the boards covered
_TILT_ADVICE = "tilt the board by 20 to 40° to each side, up and down, and move it into every corner"

type Size = tuple[int, int]
type ImagePair = tuple[ImageSource, ImageSource | None]


@dataclass(frozen=True)
class RigCalibration:
    """The result of `calibrate`: the `rig`, and the indices of the pairs that were `used`."""

    rig: Rig
    used: list[int]
    left_out: dict[int, str]
    """The reason for excluding each other pair, by index."""

    def to_json(self) -> dict[str, Any]:
        """Return what `mien stereo calibrate --json` prints."""
        return {
            "rms_px": round(self.rig.error or 0, 3),
            "base_mm": round(self.rig.baseline, 3),
            "pairs_used": len(self.used),
            "pairs_left_out": len(self.left_out),
        }


def calibrate(pairs: Sequence[ImagePair], board: Board) -> RigCalibration:
    """Estimate both cameras' intrinsics and their relative pose from chessboard images.

    Args:
        pairs: simultaneous (left, right) images, or (image, None) for both views side by side. About 15 are enough.
        board: the chessboard that they show.

    Returns:
        The `rig`, and the pairs that were `used` and `left_out`. A pair with an unreadable image is left out.

    Raises:
        MienError: if too few pairs show the board or are consistent, the images differ in size, the board's tilt
            varies too little, or the reprojection error is too large.
    """
    corners = {}
    left_out = {}
    sizes = set[Size]()

    def detect_corners(pair: ImagePair) -> tuple[list[Size], list[FloatArray]] | str:
        """Return the image sizes and the corners of `pair`, or the reason for excluding it."""
        try:
            images = load_views(*pair)
            view_corners = [points for image in images if (points := board.find_corners(image.pixels)) is not None]
        except PictureError as error:
            return str(error).rstrip(".")
        if len(view_corners) < 2:
            return f"no whole {board} board in {'one of the views' if view_corners else 'either view'}"
        return [(image.width, image.height) for image in images], view_corners

    for index, detection in enumerate(map_ordered(detect_corners, pairs)):
        if isinstance(detection, str):
            left_out[index] = detection
        else:
            sizes.update(detection[0])
            corners[index] = np.array(detection[1])
    if len(corners) < MIN_PAIR_COUNT:
        raise MienError(
            f"Only {len(corners)} of {len(pairs)} pairs show a whole {board} board in both views, and {MIN_PAIR_COUNT} "
            "are required; count the inner corners (one fewer than the squares), and take about 15 sharp pairs."
        )
    if len(sizes) > 1:
        size_list = ", ".join("{}x{}".format(*size) for size in sorted(sizes))
        raise MienError(f"The images differ in size ({size_list}); capture all of them at the rig's resolution.")
    result = calibrate_corners(corners, board, sizes.pop())
    return RigCalibration(result.rig, result.used, dict(sorted((left_out | result.left_out).items())))


def calibrate_corners(corners: dict[int, FloatArray], board: Board, size: Size) -> RigCalibration:
    """Calibrate from the (2, n, 2) pixel `corners` of `board` by pair index, in images of `size`."""
    pair_indices = np.array(list(corners))
    views = np.array([(left, board.match_corner_order(right, left)) for left, right in corners.values()], np.float32)
    error_scale = max(1, max(size) / 1000)
    try:
        cameras, is_inlier = _calibrate_cameras(views, board, size, error_scale)
        is_inlier[is_inlier] = _find_inliers(_compute_pair_errors(views[is_inlier], board, cameras), error_scale)
        if is_inlier.sum() < max(MIN_PAIR_COUNT, len(views) / 2):
            raise _create_fit_error(f"Only {is_inlier.sum()} of {len(views)} pairs agree on the cameras' relative pose")
        rig = _calibrate_stereo(views[is_inlier], board, cameras, size)
    except cv2.error as error:
        raise MienError(f"No camera fits these boards; {_TILT_ADVICE}.") from error
    if rig.error is None or not rig.error <= _MAX_RMS_ERROR * error_scale:
        raise _create_fit_error(f"The RMS error is {rig.error:.1f} px, above {_MAX_RMS_ERROR * error_scale:.1f}")
    if rig.baseline < 0.1 * board.square:
        raise MienError(f"The baseline is only {rig.baseline:.2g} mm; give one directory for each camera.")
    left_out = dict.fromkeys(
        pair_indices[~is_inlier].tolist(), "it disagrees with the others, as when the board has moved"
    )
    return RigCalibration(rig, pair_indices[is_inlier].tolist(), left_out)


def _create_fit_error(cause: str) -> MienError:
    return MienError(
        f"{cause}; check that both directories list the pairs in the same order, that the cameras did not move, "
        "and that the board is flat and held still."
    )


def _find_inliers(errors: FloatArray, error_scale: float) -> BoolArray:
    """Return a mask of the reprojection `errors` that are not outliers. `error_scale` scales the minimum limit."""
    return errors <= max(_OUTLIER_FACTOR * float(np.median(errors)), _MIN_OUTLIER_ERROR * error_scale)


def _calibrate_cameras(
    views: FloatArray, board: Board, size: Size, error_scale: float
) -> tuple[list[Camera], BoolArray]:
    """Calibrate each camera separately on the `views` of `board`. Return both, and a mask of the inlier pairs."""

    def fit_cameras(subset: FloatArray) -> list[Any]:
        points = [board.points] * len(subset)
        return [
            cv2.calibrateCameraExtended(
                points, list(subset[:, side]), size, np.eye(3), np.zeros(5), flags=_DISTORTION_FLAGS
            )
            for side in (0, 1)
        ]

    fits = fit_cameras(views)
    is_inlier = _find_inliers(np.maximum(fits[0][-1], fits[1][-1]).ravel(), error_scale)
    if not is_inlier.all():
        fits = fit_cameras(views[is_inlier])
    for _, matrix, _, rotation_vectors, _, standard_errors, *_ in fits:
        normals = np.array([cv2.Rodrigues(rotation_vector)[0][:, 2] for rotation_vector in rotation_vectors])
        tilt = np.degrees(np.arccos(np.clip(np.abs(normals @ normals.T).min(), 0, 1)))
        if not (tilt >= MIN_TILT_DEGREES and standard_errors.ravel()[0] <= _MAX_FOCAL_UNCERTAINTY * matrix[0, 0]):
            raise MienError(f"The board's poses are too similar to determine the focal length; {_TILT_ADVICE}.")
    return [Camera(matrix, distortion.ravel()) for _, matrix, distortion, *_ in fits], is_inlier


def _compute_pair_errors(views: FloatArray, board: Board, cameras: list[Camera]) -> FloatArray:
    """Return each pair's RMS error in pixels, under the single-pair extrinsics with the least median error."""
    board_poses = np.tile(np.eye(4), (len(views), 2, 1, 1))
    for index, side in np.ndindex(len(views), 2):
        _, rotation_vector, translation = cv2.solvePnP(
            board.points, views[index, side], cameras[side].matrix, cameras[side].distortion
        )
        board_poses[index, side, :3] = np.column_stack([cv2.Rodrigues(rotation_vector)[0], translation])
    left_points = np.column_stack([board.points, np.ones(len(board.points))]) @ board_poses[:, 0].swapaxes(1, 2)

    def compute_errors(left_to_right: FloatArray) -> FloatArray:
        pixels = cameras[1].project((left_points @ left_to_right.T)[..., :3].reshape(-1, 3)).reshape(views[:, 1].shape)
        return np.asarray(np.sqrt(((pixels - views[:, 1]) ** 2).sum(axis=2).mean(axis=1)))

    return min(
        map(compute_errors, board_poses[:, 1] @ np.linalg.inv(board_poses[:, 0])),
        key=lambda errors: float(np.median(errors)),
    )


def _calibrate_stereo(views: FloatArray, board: Board, cameras: list[Camera], size: Size) -> Rig:
    """Jointly refine `cameras` and their relative pose on the `views` of `board`, in images of `size`."""
    left, right = cameras
    error, left_matrix, left_distortion, right_matrix, right_distortion, rotation, translation, *_ = (
        cv2.stereoCalibrate(
            [board.points] * len(views),
            list(views[:, 0]),
            list(views[:, 1]),
            left.matrix.copy(),
            left.distortion.copy(),
            right.matrix.copy(),
            right.distortion.copy(),
            size,
            flags=_DISTORTION_FLAGS | cv2.CALIB_USE_INTRINSIC_GUESS,
        )
    )
    refined_cameras = (
        Camera(np.asarray(left_matrix, float), np.ravel(left_distortion)),
        Camera(np.asarray(right_matrix, float), np.ravel(right_distortion)),
    )
    return Rig(*refined_cameras, np.asarray(rotation, float), np.ravel(translation), size, float(error))
