import cv2
import numpy as np
import pytest
from PIL import Image

from benchmarks.stereo_scenes import WEBCAM_RIG
from mien import MienError
from mien.stereo import Board, Rig
from mien.stereo.capture import BoardCapture
from tests.fake_servers import FakeCamera
from tests.sample_videos import write_video

BOARD = Board(9, 6, 25)
TEXELS_PER_SQUARE = 20
# Name: (rotation vector, position in millimetres).
POSES = {
    "left edge tilted away": ((0, 0.5, 0), (30, 0, 650)),
    "right edge tilted away": ((0, -0.5, 0), (30, 0, 550)),
    "top edge tilted away": ((-0.5, 0, 0), (30, 0, 750)),
    "bottom edge tilted away": ((0.5, 0, 0), (30, 0, 480)),
    "top left corner": ((0, 0, 0), (-100, -120, 650)),
    "top right corner": ((0, 0, 0), (160, -120, 650)),
    "bottom left corner": ((0, 0, 0), (-100, 120, 650)),
    "bottom right corner": ((0, 0, 0), (160, 120, 650)),
}


def render_board(rotation_vector, position):
    """Return both views of `BOARD`, side by side."""
    squares = (np.indices((7, 10)).sum(axis=0) % 2 * 255).astype(np.uint8)
    texture = squares.repeat(TEXELS_PER_SQUARE, axis=0).repeat(TEXELS_PER_SQUARE, axis=1)
    texels = (BOARD.points[:, :2] / BOARD.square + 1) * TEXELS_PER_SQUARE - 0.5
    rotation = cv2.Rodrigues(np.array(rotation_vector, float))[0]
    points = (BOARD.points - BOARD.points.mean(axis=0)) @ rotation.T + position
    views = [
        cv2.warpPerspective(texture, cv2.findHomography(texels, pixels)[0], WEBCAM_RIG.size, borderValue=255)
        for pixels in WEBCAM_RIG.project(points)
    ]
    return cv2.cvtColor(np.hstack(views), cv2.COLOR_GRAY2RGB)


@pytest.fixture(scope="module")
def frames():
    return [render_board(*pose) for pose in POSES.values()]


def test_capture_takes_each_still_pose_once_and_lists_missing_poses(frames):
    capture = BoardCapture(BOARD, requires_stillness=True)
    for index, frame in enumerate(frames):
        assert [capture.add_frames(frame, None) for _ in range(3)] == [False, True, False]
        assert capture.missing_poses == list(POSES)[index + 1 :]
    with pytest.raises(MienError, match="differ in size"):
        capture.add_frames(frames[0][:240], None)


@pytest.mark.parametrize("source_type", ["directory", "video"])
def test_calibrate_command_accepts_side_by_side_frames(command, frames, tmp_path, source_type):
    if source_type == "video":
        source = write_video(tmp_path / "boards.mp4", [frame for frame in frames for _ in range(3)])
    else:
        (source := tmp_path / "boards").mkdir()
        for index, frame in enumerate(frames):
            Image.fromarray(frame).save(source / f"{index}.png")
    command("stereo", "calibrate", source, "--square", 25, "-o", tmp_path / "rig.json")
    rig = Rig.load(tmp_path / "rig.json")
    assert (rig.size, rig.baseline) == ((640, 480), pytest.approx(60, rel=0.02))
    assert rig.left.matrix[0, 0] == pytest.approx(600, rel=0.02)


def test_calibrate_command_stops_live_capture_at_timeout(command, frames, tmp_path):
    camera = FakeCamera().start()
    camera.show(frames[0])
    try:
        with pytest.raises(MienError, match="Only 1 pose"):
            command("stereo", "calibrate", camera.url, "--square", 25, "--timeout", 5, "-o", tmp_path / "rig.json")
    finally:
        camera.stop()
    assert not (tmp_path / "rig.json").exists()
