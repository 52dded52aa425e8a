"""Tests against a fake Frigate, written from its api/auth.py, api/event.py and track/tracked_object.py."""

import json
import re
import time
from uuid import uuid4

import numpy as np
import pytest

import mien
from mien.cameras import frigate_camera
from mien.integrations.frigate import FrigateClient, locate_in_snapshot
from mien.types import Box
from tests.fake_servers import FakeHttpServer, MqttSubscriber, encode_jpeg, wait_until
from tests.sample_images import COLLINS, HOPPER, SPEECH, scale_image
from tests.sample_videos import make_frame

WIDTH = 1280
HEIGHT = 720


class FakeFrigate(FakeHttpServer):
    """Frigate's port 8971, with one camera."""

    def __init__(self, subscriber):
        super().__init__()
        self.subscriber = subscriber
        self.tokens = set()
        self.labels = {}
        self.snapshots = {}
        self.not_found_count = 0
        self.camera_fps = 5
        self.latest_headers = {}

    def publish_event(
        self, kind, event, *paths, label="person", position=(500, 200), has_file=True, scale=1, sub_label=None
    ):
        """Publish an event. The first of `paths` is the tracked person, and the next is a bystander."""
        frame = np.full((HEIGHT, WIDTH, 3), 110, np.uint8)
        x, y = position
        for index, path in enumerate(paths):
            frame[y : y + 240, x + 200 * index :][:, :200] = make_frame(path)[:, :200]
        box = [x, y, x + 200, y + 500]
        now = time.time()
        side = int(500 * 1.1 // 4 * 4)
        left, top = np.clip([x + 100 - side // 2, y + 250 - side // 2], 0, [WIDTH - side, HEIGHT - side])
        self.snapshots[event] = has_file and encode_jpeg(scale_image(frame[top:, left:][:side, :side], scale))
        after = {"id": event, "camera": "front", "label": label, "false_positive": False, "sub_label": sub_label}
        after |= {"start_time": now - 9, "frame_time": now, "end_time": now if kind == "end" else None, "box": box}
        after |= {"has_snapshot": True, "snapshot": {"frame_time": now, "box": box, "score": 0.8}}
        self.subscriber.publish("frigate/events", json.dumps({"type": kind, "before": after, "after": after}))

    def handle_request(self, request):
        body = self.read_json_body(request) if request.command == "POST" else None
        if request.path == "/api/login" and body == {"user": "admin", "password": "hush"}:
            self.tokens.add(token := uuid4().hex)
            return self.send_response(request, 200, **{"Set-Cookie": f"frigate_token={token}; HttpOnly; Path=/"})
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
            return self.send_response(request, 401)
        if request.path == "/api/front/latest.jpg":
            jpeg = encode_jpeg(np.full((HEIGHT, WIDTH, 3), 110, np.uint8))
            return self.send_response(request, 200, jpeg, **self.latest_headers)
        if request.path == "/api/stats":
            statistics = {"cameras": {"front": {"camera_fps": self.camera_fps}}}
            return self.send_response(request, 200, json.dumps(statistics).encode())
        event, action = re.fullmatch(r"/api/events/(.+)/(.+)", request.path).groups()
        if action == "sub_label" and event in self.snapshots:
            assert 0 < body["subLabelScore"] <= 1
            self.labels[event] = body["subLabel"]
            return self.send_response(request, 200, b'{"success": true}')
        if action.startswith("snapshot.jpg?crop=1&bbox=0") and self.snapshots.get(event):
            return self.send_response(request, 200, self.snapshots[event])
        self.not_found_count += 1
        return self.send_response(request, 404, b'{"success": false}')


@pytest.fixture
def frigate(mosquitto, exit_stack, stop_on_exit):
    return stop_on_exit(FakeFrigate(exit_stack.enter_context(MqttSubscriber(mosquitto.start())))).start()


@pytest.fixture
def start_camera(start_service, frigate, mosquitto):
    def start(password="hush", **settings):
        login = {"url": frigate.url, "user": "admin", "password": password}
        cameras = {"door": {"frigate": "front", **settings}}
        service = start_service(cameras=cameras, mqtt={"url": mosquitto.url}, frigate=login)
        wait_until(lambda: frigate.subscriber.last_payloads.get("mien/status") == b"online")
        return service.cameras["door"]

    return start


def wait_for_visits(gallery, count):
    return wait_until(lambda: len(stored_visits := mien.Library(gallery).visits()) >= count and stored_visits[::-1])


def test_event_gives_one_visit_and_a_sub_label(start_camera, frigate, gallery):
    start_camera()
    frigate.subscriber.publish("frigate/events", "not JSON")
    frigate.publish_event("new", "dog", SPEECH, label="dog")
    frigate.publish_event("new", "1", None)
    frigate.publish_event("update", "1", SPEECH)
    assert wait_until(lambda: frigate.labels) == {"1": "Barack Obama"}
    for _ in range(2):
        frigate.publish_event("end", "1", SPEECH)
    frigate.publish_event("end", "2", HOPPER, position=(1080, 0))
    known, stranger = wait_for_visits(gallery, 2)
    assert (known.camera, known.name, stranger.name) == ("door", "Barack Obama", None)
    assert (known.end - known.start).total_seconds() == pytest.approx(9, abs=0.01)
    assert frigate.labels == {"1": "Barack Obama"}


@pytest.mark.parametrize("scale", [1, 0.7])
def test_bystander_does_not_name_person_without_visible_face(start_camera, frigate, gallery, scale):
    start_camera()
    frigate.publish_event("end", "1", None, SPEECH, scale=scale)
    frigate.publish_event("end", "2", COLLINS, SPEECH, scale=scale)
    assert [visit.name for visit in wait_for_visits(gallery, 1)] == ["Eileen Collins"]
    assert frigate.labels == {"2": "Eileen Collins"}


@pytest.mark.parametrize(
    ("snapshot_size", "expected"),
    [
        ((548, 548), Box(174, 22, 374, 522)),
        ((274, 274), Box(87, 11, 187, 261)),
        ((640, 360), Box(250, 100, 350, 350)),
        ((400, 300), None),
    ],
)
def test_box_is_located_in_crop_or_whole_frame_of_any_size(snapshot_size, expected):
    expected = expected and pytest.approx(expected, abs=6)
    assert locate_in_snapshot(Box(500, 200, 700, 700), (WIDTH, HEIGHT), snapshot_size) == expected


def test_sub_label_of_another_writer_is_kept(start_camera, frigate, gallery):
    start_camera()
    frigate.publish_event("end", "1", SPEECH, sub_label=["UPS", 0.9])
    assert [visit.name for visit in wait_for_visits(gallery, 1)] == ["Barack Obama"]
    assert frigate.labels == {}


def test_spoof_gets_no_sub_label(start_camera, frigate, gallery, monkeypatch):
    monkeypatch.setattr(mien.Engine, "check_liveness", lambda *_: mien.Liveness(False, 0, "looks like a print"))
    start_camera(liveness="reject")
    frigate.publish_event("end", "1", SPEECH)
    assert [(visit.name, visit.is_live) for visit in wait_for_visits(gallery, 1)] == [("Barack Obama", False)]
    wait_until(lambda: frigate.subscriber.get_json_payloads("mien/appearance"))
    assert [len(frigate.subscriber.get_json_payloads(f"mien/{kind}")) for kind in ("spoof", "seen")] == [1, 0]
    assert frigate.labels == {}


def test_stalled_or_offline_camera_is_reported_down(start_camera, frigate, monkeypatch):
    monkeypatch.setattr(frigate_camera, "_HEALTH_CHECK_INTERVAL_SECONDS", 0.1)
    camera = start_camera()
    for camera_fps, headers in [(0, {}), (5, {"X-Frigate-Offline": "true"})]:
        wait_until(lambda: camera.to_json()["up"])
        frigate.camera_fps = camera_fps
        frigate.latest_headers = headers
        wait_until(lambda: "receives no video" in (camera.problem or ""))
        assert camera.get_preview() is None
        frigate.camera_fps = 5
        frigate.latest_headers = {}


def test_sub_label_is_cleared_when_event_shows_second_person(start_camera, frigate):
    start_camera()
    frigate.publish_event("new", "1", SPEECH)
    wait_until(lambda: frigate.labels == {"1": "Barack Obama"})
    frigate.publish_event("update", "1", COLLINS)
    wait_until(lambda: frigate.labels == {"1": ""})


def test_camera_recovers_from_404_expired_token_and_restart(start_camera, frigate, gallery):
    camera = start_camera()
    frigate.publish_event("new", "1", SPEECH, has_file=False)
    wait_until(lambda: frigate.not_found_count >= 2)
    frigate.tokens.clear()
    frigate.publish_event("update", "1", SPEECH)
    wait_until(lambda: frigate.labels)
    frigate.stop()
    frigate.subscriber.publish("frigate/available", "offline")
    assert [visit.name for visit in wait_for_visits(gallery, 1)] == ["Barack Obama"]
    wait_until(lambda: "does not answer" in (camera.problem or ""))
    frigate.tokens.clear()
    frigate.publish_event("end", "2", COLLINS)
    frigate.start()
    assert wait_for_visits(gallery, 2)[1].name == frigate.labels["2"] == "Eileen Collins"
    wait_until(lambda: camera.to_json()["up"])


def test_wrong_password_is_reported_without_being_logged(start_camera, caplog):
    camera = start_camera("hushed")
    wait_until(lambda: "check the user and password" in camera.problem)
    assert "hush" not in caplog.text


def test_client_ignores_proxy_variables_and_redirects_and_limits_response_size(stop_on_exit, monkeypatch):
    class FixedResponseServer(FakeHttpServer):
        def handle_request(self, request):
            status = 302 if "moved" in request.path else 200
            self.send_response(request, status, b"0123456789", Location="/api/front/latest.jpg")

    monkeypatch.setenv("http_proxy", FakeHttpServer().url)  # never started
    monkeypatch.setenv("no_proxy", "")
    client = FrigateClient(stop_on_exit(FixedResponseServer()).start().url)
    assert client.fetch_latest_frame("front") == b"0123456789"
    with pytest.raises(mien.MienError, match="status 302"):
        client.fetch_latest_frame("moved")
    monkeypatch.setattr("mien.integrations.frigate.MAX_RESPONSE_BYTES", 9)
    with pytest.raises(mien.MienError, match="exceeds 9 bytes"):
        client.fetch_latest_frame("front")
