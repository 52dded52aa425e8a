import cv2
import numpy as np
import pytest

from benchmarks.stereo_scenes import build_rig
from mien import MienError
from mien.stereo import Board, Rig
from mien.stereo.calibration import calibrate_corners
from tests import sample_images

RIG = build_rig(120, 5, (640, 480), 600)
BOARD = Board(9, 6, 25)


def simulate_corners(count=12, tilt=0.5, noise=0.1, board=BOARD):
    rng = np.random.default_rng(0)
    corners = {}
    for index in range(count):
        rotation = cv2.Rodrigues(rng.uniform(-1, 1, 3) * (tilt, tilt, 0.3))[0]
        points = (board.points - board.points.mean(axis=0)) @ rotation.T + rng.uniform((0, -60, 500), (150, 60, 700))
        corners[index] = np.array(RIG.project(points)) + rng.normal(0, noise, (2, len(points), 2))
    return corners


def test_calibration_reorders_corners_and_excludes_outliers():
    corners = simulate_corners()
    for index in 1, 4:
        corners[index][1] = corners[index][1, ::-1].copy()
    corners[2][1] += 6  # the board moved between the two exposures
    corners[7][0, :9] += 5  # a row of corners was misplaced
    result = calibrate_corners(corners, BOARD, RIG.size)
    assert sorted(result.left_out) == [2, 7]
    assert result.rig.baseline == pytest.approx(120, rel=0.01)
    assert result.rig.error < 0.2


def test_calibration_accepts_square_board_rotated_90_degrees():
    corners = simulate_corners(board=(board := Board(6, 6, 30)))
    corners[3][1] = np.rot90(corners[3][1].reshape(6, 6, 2)).reshape(-1, 2)
    assert not calibrate_corners(corners, board, RIG.size).left_out


@pytest.mark.parametrize(
    ("corners", "message"),
    [
        (simulate_corners(tilt=0.01), "tilt the board"),
        (dict.fromkeys(range(8), simulate_corners()[0]), "tilt the board"),
        (simulate_corners(30, noise=1.0), "held still"),
        (
            {
                index: np.array([pair[0], simulate_corners()[(index + 1) % 12][1]])
                for index, pair in simulate_corners().items()
            },
            "same order",
        ),
        ({index: pair[[0, 0]] for index, pair in simulate_corners().items()}, "one directory for each camera"),
    ],
)
def test_calibration_rejects_degenerate_data(corners, message):
    with pytest.raises(MienError, match=message):
        calibrate_corners(corners, BOARD, RIG.size)


@pytest.mark.parametrize(("board", "square"), [("9", 10), ("2x6", 10), ("9x6", 0), ("9x6", float("nan"))])
def test_board_rejects_invalid_size(board, square):
    with pytest.raises(MienError):
        Board.parse(board, square)


def test_calibrate_command_rejects_missing_boards_and_unpaired_images(command, tmp_path):
    people = sample_images.PEOPLE_DIRECTORY
    options = ("--square", 1, "-o", tmp_path / "rig.json")
    with pytest.raises(MienError, match="inner corners"):
        command("stereo", "calibrate", people, people, *options)
    with pytest.raises(MienError, match="without a partner"):
        command("stereo", "calibrate", people, sample_images.PHOTOS_DIRECTORY, *options)


def test_calibrate_command_on_opencv_samples(shared, command, tmp_path):
    directories = [shared / "data/chessboards" / side for side in ("left", "right")]
    result = command(
        "stereo", "calibrate", *directories, "--board", "9x6", "--square", 1, "-o", tmp_path / "rig", "--json"
    )
    assert sample_images.parse_json_lines(result)[0]["rms_px"] <= 0.3
    assert Rig.load(tmp_path / "rig").baseline == pytest.approx(3.33, rel=0.01)
