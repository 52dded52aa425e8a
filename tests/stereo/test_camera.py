import re
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import mien
from benchmarks.stereo_scenes import DOOR_RIG, build_rig
from mien.cameras.config import ServiceConfig, load_config
from mien.cameras.service import CameraService
from mien.cameras.stereo_camera import StereoFrame
from mien.io.video import VideoFrame
from tests.fake_servers import FakeCamera, wait_until

DOOR = '[cameras.door]\nurl = "rtsp://127.0.0.1/left"\n'


@pytest.fixture
def create_service(gallery, tmp_path):
    DOOR_RIG.resize(1280, 960).save(tmp_path / "rig.json")

    def create(**settings):
        camera = {"url": "rtsp://127.0.0.1/unused", "rig": tmp_path / "rig.json"} | settings
        return CameraService(gallery, ServiceConfig.model_validate({"cameras": {"door": camera}}))

    return create


@pytest.fixture
def fake_cameras():
    with ExitStack() as stack:
        cameras = [FakeCamera(), FakeCamera()]
        for camera in cameras:
            stack.callback(camera.stop)
        yield cameras


def process_pairs(camera, pairs):
    for index, pair in enumerate(pairs):
        camera.process_frame(StereoFrame(VideoFrame(index / 2, np.hstack(pair)), None))
    return [(visit["name"], visit["live"]) for visit in camera.to_json()["visits"]]


@pytest.mark.parametrize(("views_name", "expected"), [("solid_views", True), ("print_views", False)])
def test_flatness_decides_liveness_of_side_by_side_stream(create_service, request, views_name, expected):
    camera = create_service(liveness="require").cameras["door"]
    assert process_pairs(camera, [request.getfixturevalue(views_name)] * 4) == [("Barack Obama", expected)]


@pytest.mark.parametrize(("mode", "expected"), [("reject", False), ("require", None)])
def test_face_hidden_from_right_camera_is_not_live(create_service, print_views, monkeypatch, mode, expected):
    monkeypatch.setattr(mien.Engine, "check_liveness", lambda *_: mien.Liveness(False, 0))
    pair = (print_views[0], np.zeros_like(print_views[1]))
    assert process_pairs(create_service(liveness=mode).cameras["door"], [pair] * 4) == [("Barack Obama", expected)]


def test_single_solid_pair_is_not_live(create_service, solid_views):
    one_view = (solid_views[0], np.zeros_like(solid_views[1]))
    camera = create_service(liveness="require").cameras["door"]
    assert process_pairs(camera, [one_view, solid_views, one_view, one_view]) == [("Barack Obama", None)]


def test_swapped_views_are_reported(create_service, solid_views):
    camera = create_service(liveness="require").cameras["door"]
    assert process_pairs(camera, [solid_views[::-1]] * 3) == [("Barack Obama", None)]
    assert "swapped" in camera.to_json()["problem"]


def test_two_streams_record_visit_and_report_missing_view(create_service, fake_cameras, solid_views, gallery):
    left, right = fake_cameras
    left.start().show(solid_views[0])
    right.show(solid_views[1])
    with create_service(url=left.url, right_url=right.url, liveness="require") as service:
        camera = service.cameras["door"]
        wait_until(lambda: "The right camera" in (camera.problem or ""))
        right.start()
        wait_until(lambda: any(visit["live"] for visit in camera.to_json()["visits"]))
        assert camera.get_preview().frame.pixels.shape == (480, 640, 3)
    assert [(visit.name, visit.is_live) for visit in mien.Library(gallery).visits()] == [("Barack Obama", True)]


def test_stream_of_another_aspect_ratio_is_down(create_service, fake_cameras):
    with create_service(url=fake_cameras[0].start().url) as service:
        camera = service.cameras["door"]
        wait_until(lambda: "same aspect ratio" in (camera.problem or ""))
        assert not camera.to_json()["up"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (DOOR + 'right_url = "rtsp://127.0.0.1/right"', "needs `rig`"),
        (DOOR + 'rig = "missing.json"', "cameras.door.rig cannot be used: .*missing.json"),
        (DOOR + 'rig = "metres.json"', "millimetres_per_unit"),
        (DOOR + 'rig = "rig.json"\nright_url = "rtsp://127.0.0.1/left"', "omit `right_url`"),
        ('[cameras.door]\nfrigate = "door"\nrig = "rig.json"', "instead of `frigate`"),
    ],
)
def test_invalid_rig_settings_are_rejected(tmp_path, text, expected):
    DOOR_RIG.save(tmp_path / "rig.json")
    build_rig(0.12, 0, (640, 480), 600).save(tmp_path / "metres.json")
    (tmp_path / "cameras.toml").write_text(text)
    with pytest.raises(mien.MienError, match=expected):
        load_config(tmp_path / "cameras.toml")


def test_documented_configuration_loads(tmp_path):
    DOOR_RIG.save(tmp_path / "rig.json")
    page = (Path(__file__).parents[2] / "docs/stereo.md").read_text(encoding="utf-8")
    (tmp_path / "cameras.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert load_config(tmp_path / "cameras.toml").cameras["door"].rig == tmp_path / "rig.json"
