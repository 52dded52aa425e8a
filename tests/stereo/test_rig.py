import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from benchmarks.stereo_scenes import DOOR_RIG, PAPER_RIG
from mien import MienError
from mien.stereo import Rig, views_of

STORED_RIG_PATH = Path(__file__).parents[1] / "stored/rig-1.json"
POINTS = np.array([[50.0, -20, 500], [160, 40, 620]])


def write_opencv_file(path, **arrays):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for name, value in arrays.items():
        storage.write(name, value)
    storage.writeComment("made: today")
    storage.write("date", "Sat 2 Jan 10:00")
    storage.release()
    return path


def get_intrinsics(rig):
    return {"M1": rig.left.matrix, "D1": np.zeros((1, 5)), "M2": rig.right.matrix, "D2": np.zeros((1, 8))}


def edit_stored_rig(**fields):
    return json.dumps(
        {key: value for key, value in (json.loads(STORED_RIG_PATH.read_text()) | fields).items() if value is not None}
    )


def test_load_reads_format_version_1():
    rig = Rig.load(STORED_RIG_PATH)
    assert (rig.size, round(rig.baseline, 3)) == ((320, 240), 200)
    assert np.allclose(rig.project(POINTS), PAPER_RIG.project(POINTS))


def test_triangulate_inverts_project_after_round_trip(tmp_path):
    Rig.parse(edit_stored_rig(left_distortion=[-0.2, 0.05, 0, 0])).save(tmp_path / "rig.yml")
    rig = Rig.load(tmp_path / "rig.yml")
    assert rig.left.distortion[0] == -0.2
    assert np.allclose(rig.triangulate(*rig.project(POINTS)), POINTS, atol=0.01)


def test_parse_accepts_hand_edited_file():
    text = "# the front door\n" + edit_stored_rig(image_size=["320", "240"]).replace(", ", ",\n\t").replace("}", ",}")
    assert Rig.parse(text).to_text() == Rig.load(STORED_RIG_PATH).to_text()


@pytest.mark.parametrize("name", ["stereo.yml", "stereo.xml", "stereo.json"])
def test_load_reads_opencv_calibration(tmp_path, name):
    path = write_opencv_file(
        tmp_path / name, **get_intrinsics(PAPER_RIG), R=PAPER_RIG.rotation, T=PAPER_RIG.translation[:, None]
    )
    assert np.allclose(Rig.load(path).project(POINTS), PAPER_RIG.project(POINTS))


@pytest.mark.parametrize("name", ["rig-opencv.yml", "rig-opencv.xml"])
def test_parse_accepts_bom_and_crlf(name):
    text = "\ufeff" + STORED_RIG_PATH.with_name(name).read_text().replace("\n", "\r\n")
    assert Rig.parse(text).to_text() == Rig.load(STORED_RIG_PATH).to_text()


def test_load_reads_opencv_directory_in_metres(tmp_path):
    write_opencv_file(tmp_path / "intrinsics.yml", **get_intrinsics(DOOR_RIG))
    extrinsics = {"R": np.zeros((3, 1)), "T": DOOR_RIG.translation[:, None] / 1000}
    write_opencv_file(tmp_path / "extrinsics.yml", **extrinsics)
    side_by_side = np.random.default_rng(0).integers(0, 255, (480, 1280, 3), np.uint8)
    with pytest.raises(MienError, match="give their directory"):
        Rig.load(tmp_path / "intrinsics.yml")
    with pytest.raises(MienError, match="millimetres_per_unit"):
        views_of(Rig.load(tmp_path), side_by_side)
    write_opencv_file(tmp_path / "extrinsics.yml", **extrinsics, millimetres_per_unit=1000)
    assert np.array_equal(views_of(Rig.load(tmp_path), side_by_side)[1].pixels, side_by_side[:, 640:])
    with pytest.raises(MienError, match="about 640x480"):
        views_of(Rig.load(tmp_path), side_by_side, side_by_side[::-1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "stereo calibrate"),
        ("a shopping list", "stereo calibrate"),
        ('{"a": ' + "[" * 300_000, "over 200,000 bytes"),
        ('{"a": ' + "[" * 1000, "not JSON"),
        ("%YAML:1.0\nM1: [1, 2\nD1: 3", "line 3"),
        ("M1: !!binary | [1, 2]", "line 1"),
        (edit_stored_rig(image_size=[0, 240]), "whole pixels"),
        (edit_stored_rig(mien_rig=2), "newer Mien"),
        (edit_stored_rig(rotation=None), "no rotation"),
        (edit_stored_rig(rotation=[[2, 0, 0], [0, 1, 0], [0, 0, 1]]), "not a rotation"),
        (edit_stored_rig(translation_mm=[0, 0, 0]), "zero length"),
        (edit_stored_rig(translation_mm=["1,5", 0, 0]), "plain numbers"),
        (edit_stored_rig(T=[1, 2, 3]), "given twice"),
        (edit_stored_rig(left_matrix=[[1, 2], [3]]), "plain numbers"),
        (edit_stored_rig(left_matrix=[[362, 0, 0], [0, 362, 0], [160, 120, 1]]), "fx, 0, cx"),
    ],
    ids=lambda value: value[:20],
)
def test_parse_rejects_invalid_file(text, message):
    with pytest.raises(MienError, match=message):
        Rig.parse(text)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(480, 640)], "side by side"),
        ([(480, 640), (240, 320)], "right view is 320x240"),
        ([(480, 640)] * 2, "same image"),
        ([(720, 1280)] * 2, "same aspect ratio"),
        ([(480, 1281)], "odd width"),
    ],
)
def test_views_of_rejects_invalid_views(shapes, message):
    with pytest.raises(MienError, match=message):
        views_of(DOOR_RIG, *(np.zeros(shape, np.uint8) for shape in shapes))
