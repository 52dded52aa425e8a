"""Tests that feed frames to a camera directly, so that no frame is dropped and no clock matters."""

import threading
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import mien
from mien.cameras import non_faces
from mien.cameras.attendance import compute_attendance
from mien.cameras.base import CameraContext
from mien.cameras.config import CameraConfig, RetentionConfig
from mien.cameras.load import LoadMonitor
from mien.cameras.reporter import VisitReporter
from mien.cameras.retention import VisitRecorder
from mien.cameras.stream_camera import StreamCamera
from mien.io.video import PlaceholderFrame, VideoFrame, read_frames, sample_frames
from mien.liveness.result import Liveness
from mien.parallel import create_worker_pool
from tests.fake_servers import FakeCamera, wait_until
from tests.sample_images import SPEECH, read_pixels
from tests.sample_videos import make_frame


@pytest.fixture
def events():
    return []


@pytest.fixture
def create_camera(gallery, events, exit_stack):
    def create(**settings):
        config = CameraConfig(url="camera:0", **settings)
        context = CameraContext(gallery, 0.01, exit_stack.enter_context(create_worker_pool()), threading.Event())
        publisher = SimpleNamespace(publish_event=events.append)
        reporter = VisitReporter("door", VisitRecorder(gallery, RetentionConfig()), [publisher], None, config.liveness)
        return StreamCamera("door", config, context, reporter)

    return create


def show_image(camera, pixels, start_time):
    """Show `pixels` for two seconds from `start_time`, then a blank scene until the visit has ended.

    Return the camera's status while the image was shown.
    """
    for step in range(5):
        camera.process_frame(VideoFrame(start_time + step / 2, pixels))
    status = camera.to_json()
    for delay in (3, 10, 20):
        camera.process_frame(VideoFrame(start_time + delay, np.full_like(pixels, 110)))
    return status


def test_print_sends_spoof_and_is_not_present(create_camera, events, gallery, shared):
    gallery.enroll("Ada", min((shared / "data/nuaa/live/0001").iterdir()))
    status = show_image(create_camera(), read_pixels(min((shared / "data/nuaa/print/0001").iterdir())), 0)
    assert [(event["event"], event["live"]) for event in events] == [("spoof", False), ("appearance", False)]
    assert status["present"] == []
    assert [visit["live"] for visit in status["visits"]] == [False]
    assert [visit.is_live for visit in mien.Library(gallery).visits()] == [False]


@pytest.mark.parametrize(("mode", "expected_count"), [("reject", 1), ("require", 0)])
def test_attendance_follows_liveness_mode_for_undecided_face(create_camera, gallery, monkeypatch, mode, expected_count):
    monkeypatch.setattr(StreamCamera, "_check_liveness", lambda *_: Liveness(None, None, "the face is too small"))
    show_image(create_camera(liveness=mode), make_frame(SPEECH), 0)
    library = mien.Library(gallery)
    (visit,) = library.visits()
    assert (visit.name, visit.is_live) == ("Barack Obama", None)
    rows = compute_attendance(library, name="Barack Obama", since=visit.start.astimezone().date())
    assert sum(row.visit_count for row in rows) == expected_count


def test_real_walks_give_one_live_visit_each(create_camera, events, gallery, shared):
    """Both people turn their heads as they pass the door, which breaks their tracks."""
    for name in ("0015", "0021"):
        gallery.enroll(name, shared / f"data/chokepoint/people/{name}.jpg")
    camera = create_camera()
    for frame in sample_frames(read_frames(shared / "data/chokepoint/door.mp4"), 8):
        if 17.2 < frame.time < 19 or 28 < frame.time < 29.4:
            camera.process_frame(frame)
        elif frame.time > 32:
            break
        else:
            camera.process_frame(PlaceholderFrame(frame.time))
    camera.flush_visits()
    assert [(event["event"], event["name"], event["live"]) for event in events] == [
        (kind, name, True) for name in ("0015", "0021") for kind in ("seen", "appearance")
    ]


def test_marked_poster_is_silent_but_its_person_is_not(create_camera, events, gallery, monkeypatch):
    monkeypatch.setattr(non_faces, "_RELOAD_INTERVAL_SECONDS", 0)
    camera = create_camera(liveness="off")
    library = mien.Library(gallery)
    poster = np.hstack([make_frame(SPEECH), make_frame(None)])
    show_image(camera, poster, 0)
    library.ignore(faces=[library.visits()[0].id], not_a_face=True)
    events.clear()
    show_image(camera, poster, 100)
    assert (events, len(library.visits())) == ([], 1)
    show_image(camera, np.hstack([make_frame(None), make_frame(SPEECH)]), 200)
    assert [event["event"] for event in events] == ["seen", "appearance"]


def test_squeezed_stream_is_restored_to_its_aspect_ratio(start_service, stop_on_exit):
    fake_camera = stop_on_exit(FakeCamera()).start()
    fake_camera.show(cv2.resize(make_frame(SPEECH), (160, 240), interpolation=cv2.INTER_AREA))
    camera = start_service(cameras={"door": {"url": fake_camera.url, "aspect_ratio": "4:3"}}).cameras["door"]
    assert wait_until(lambda: camera.to_json()["present"]) == ["Barack Obama"]
    assert camera.get_preview().frame.pixels.shape == (240, 320, 3)


@pytest.mark.parametrize(
    ("source_rate", "index_step", "expected_dropped_count"),
    [(30, 4, 0), (2, 1, 0), (32, 32, 7 * 8), (4, 4, 3 * 8)],
    ids=["sampled", "slow source", "overloaded", "overloaded by a slow source"],
)
def test_only_frames_that_were_due_count_as_dropped(source_rate, index_step, expected_dropped_count, caplog):
    monitor = LoadMonitor("door", 8)
    for step in range(10):
        frame = VideoFrame(0, make_frame(None))
        frame.index = step * index_step
        frame.arrival_time = frame.index / source_rate
        monitor.record_frame(frame, frame.arrival_time + 0.1)
    assert (monitor.dropped_count, monitor.lag_seconds) == (expected_dropped_count, pytest.approx(0.1))
    assert caplog.text.count("door: Analysis is overloaded") == bool(monitor.problem) == bool(expected_dropped_count)


def test_overload_message_omits_zero_dropped_count():
    monitor = LoadMonitor("door", 8)
    frame = VideoFrame(0, make_frame(None))
    monitor.record_frame(frame, frame.arrival_time)
    monitor.record_frame(frame, frame.arrival_time + 9)
    assert monitor.problem.startswith("Analysis is overloaded: the lag is 9.0 s, so visits may be missed.")
