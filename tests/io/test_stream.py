import io
import json
import queue
import shutil
import socket
import subprocess
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import islice
from types import SimpleNamespace

import cv2
import numpy as np
import paho.mqtt.client as paho
import pytest

import mien
from mien.integrations.home_assistant import make_object_id
from mien.integrations.mqtt import MqttPublisher
from mien.integrations.webhook import WebhookPublisher
from mien.io.stream_urls import redact_url
from mien.io.video import read_frames
from tests.fake_servers import TIMEOUT_SECONDS
from tests.sample_images import COLLINS, SPEECH, parse_json_lines
from tests.sample_videos import make_frame, write_video


@pytest.fixture
def start_server():
    """Start a loopback server with the given handler methods, and return its URL."""
    servers = []

    def start(**methods):
        servers.append(
            HTTPServer(
                ("127.0.0.1", 0), type("Handler", (BaseHTTPRequestHandler,), methods | {"log_message": lambda *_: None})
            )
        )
        threading.Thread(target=servers[-1].serve_forever, args=[0.02], daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}/"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def serve_live_stream(start_server, videos):
    """Serve one of `videos` per connection, then disconnect."""
    pending = [write_video(io.BytesIO(), images, container="matroska", live="1").getvalue() for images in videos]

    def stream_video(request):
        data = pending.pop(0) if len(pending) > 1 else pending[0]
        request.send_response(200)
        request.end_headers()
        with suppress(ConnectionError):
            for start in range(0, len(data), len(data) // 20):
                request.wfile.write(data[start : start + len(data) // 20])
                time.sleep(0.03)

    return start_server(do_GET=stream_video)


def test_lost_stream_is_reconnected(start_server, engine, gallery, caplog):
    url = serve_live_stream(start_server, [[make_frame(SPEECH)] * 20, [make_frame(COLLINS)] * 20])
    with closing(mien.watch(engine, url, gallery=gallery)) as events:
        names = [event.name for event in islice((event for event in events if event.kind == "seen"), 2)]
    assert names == ["Barack Obama", "Eileen Collins"]
    assert "reconnecting" in caplog.text


def test_slow_consumer_gets_newest_frame(start_server, caplog):
    with closing(
        read_frames(serve_live_stream(start_server, [[make_frame(None) + 3 * step for step in range(40)]]))
    ) as frames:
        next(frames)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while "reconnecting" not in caplog.text:
            assert time.monotonic() < deadline, f"The stream did not end within {TIMEOUT_SECONDS} s"
            time.sleep(0.005)
        assert next(frames).pixels.mean() == pytest.approx(110 + 3 * 39, abs=4)


@pytest.mark.parametrize(
    ("container", "has_length"), [("mp4", True), ("mpegts", True), ("h264", True), ("matroska", False)]
)
def test_http_file_is_read_completely_and_once(start_server, command, gallery, tmp_path, container, has_length):
    noise = np.random.default_rng(0).integers(0, 12, (30, 240, 320, 1), np.uint8)  # too large for FFmpeg's buffer
    images = [cv2.add(make_frame(SPEECH), layer.repeat(3, axis=2)) for layer in noise]
    data = write_video(io.BytesIO(), images, container=container).getvalue()

    def send_video(request):
        request.send_response(200)
        if has_length:
            request.send_header("Content-Length", len(data))
        request.end_headers()
        with suppress(ConnectionError):
            request.wfile.write(data)

    url = start_server(do_GET=send_video)
    assert [frame.is_live for frame in islice(read_frames(url), 31)] == [False] * 30
    records = parse_json_lines(command("identify", url, SPEECH, "--gallery", tmp_path / "people.db", "--json"))
    assert [record["name"] for record in records] == ["Barack Obama"] * 3


def test_local_camera_is_opened_in_calling_thread(monkeypatch):
    opening_threads = []

    def open_capture(_number):
        opening_threads.append(threading.current_thread())
        return SimpleNamespace(read=lambda: time.sleep(0.01) or (True, make_frame(SPEECH)[..., ::-1]), release=tuple)

    monkeypatch.setattr(cv2, "VideoCapture", open_capture)
    with closing(read_frames("camera:0")) as frames:
        assert all((frame.pixels == make_frame(SPEECH)).all() for frame in islice(frames, 3))
    assert opening_threads == [threading.current_thread()]


@pytest.mark.parametrize(("status", "expected"), [(404, "no stream at that path"), (401, "user name or password")])
def test_failed_first_connection_raises(start_server, status, expected):
    with pytest.raises(mien.PictureError, match=expected):
        next(read_frames(start_server(do_GET=lambda request: request.send_error(status))))


def test_webhook_delivery_continues_after_rejected_event(start_server, command, gallery, tmp_path):
    received = []

    def receive_event(request):
        received.append(json.loads(request.rfile.read(int(request.headers["Content-Length"]))))
        request.send_response(500 if len(received) == 1 else 204)
        request.end_headers()

    video = write_video(tmp_path / "door.mp4", [make_frame(SPEECH)] * 5)
    command("identify", video, "--gallery", tmp_path / "people.db", "--webhook", start_server(do_POST=receive_event))
    assert [(record["event"], record["name"]) for record in received] == [
        ("seen", "Barack Obama"),
        ("appearance", "Barack Obama"),
    ]


@pytest.fixture
def broker_port(tmp_path):
    if not (program := shutil.which("mosquitto")):
        pytest.skip("Mosquitto is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (tmp_path / "broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    with subprocess.Popen([program, "-c", tmp_path / "broker.conf"], stderr=subprocess.PIPE, text=True) as process:
        assert any("running" in line for line in process.stderr)
        yield port
        process.terminate()


def test_identify_publishes_events_and_discovery_over_mqtt(broker_port, command, gallery, tmp_path):
    messages = queue.Queue()
    subscriber = paho.Client(paho.CallbackAPIVersion.VERSION2)
    subscriber.on_message = lambda _client, _data, message: messages.put((message.topic, json.loads(message.payload)))
    subscriber.on_subscribe = lambda *_: messages.put(None)
    subscriber.connect("127.0.0.1", broker_port)
    subscriber.subscribe("#")
    subscriber.loop_start()
    messages.get(timeout=TIMEOUT_SECONDS)
    video = write_video(tmp_path / "door.mp4", [make_frame(SPEECH)] * 5)
    command(
        "identify", video, "--gallery", tmp_path / "people.db", "--mqtt", f"mqtt://127.0.0.1:{broker_port}/home/door"
    )
    received = dict(messages.get(timeout=TIMEOUT_SECONDS) for _ in range(3))
    subscriber.disconnect()
    device_id = make_object_id("home/door")
    sensor = received[f"homeassistant/sensor/{device_id}/config"]
    assert sensor["unique_id"] == f"{device_id}-sensor"
    assert received[sensor["state_topic"]]["name"] == received["home/door/appearance"]["name"] == "Barack Obama"


@pytest.mark.parametrize(
    ("publisher_class", "url"),
    [(WebhookPublisher, "ftp://127.0.0.1"), (MqttPublisher, "broker"), (MqttPublisher, "mqtt://127.0.0.1/a/#")],
)
def test_publisher_rejects_invalid_url(publisher_class, url):
    with pytest.raises(mien.MienError, match="is not a"), publisher_class(url):
        pass


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://admin:p@ss/w@camera.local:554/live?token=abc", "rtsp://camera.local:554/live"),
        ("rtsp://camera.local/user=admin&password=abc&channel=1.sdp", "rtsp://camera.local"),
        ("http://camera.local/video?user=me&password=a@bc", "http://..."),
    ],
)
def test_redact_url_removes_credentials(url, expected):
    assert redact_url(url) == expected


def test_redact_url_hashes_path_tokens():
    keys = ("5nPr7RCmueGTKMP7", "EbxQ2kVt9wLmZa41")
    first, second = (redact_url(f"rtsps://recorder.local:7441/{key}?enableSrtp") for key in keys)
    assert first != second
    assert first.startswith("rtsps://recorder.local:7441/")
    assert keys[0][:4] not in first


def test_invalid_url_error_omits_password(command, gallery, tmp_path):
    for arguments in (
        ["rstp://ada:hush@127.0.0.1/door"],
        ["rtsp://127.0.0.1:hush/hush@127.0.0.1/door"],
        [tmp_path / "door.mp4", "--mqtt", "mqtt://127.0.0.1:hush/hush@127.0.0.1/door"],
    ):
        with pytest.raises(mien.MienError, match=r"not a stream|%2F") as error_info:
            command("identify", *arguments, "--gallery", tmp_path / "people.db")
        assert "hush" not in str(error_info.value)
