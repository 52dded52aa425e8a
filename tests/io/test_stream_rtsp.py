"""Tests against MediaMTX, a real RTSP server, on the loopback interface."""

import json
import queue
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from fractions import Fraction
from functools import partial

import av
import pytest

import mien
from mien.io.video import read_frames
from tests.sample_images import COLLINS, SPEECH
from tests.sample_videos import make_frame

TIMEOUT_SECONDS = 60


class RtspCamera:
    """An RTSP server, and a thread that publishes ten frames a second to it."""

    def __init__(self, directory):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.url = f"rtsp://ada:hush%40hush@{self.address}/door"
        self.directory = directory
        self.sent_count = 0
        user = {"user": "ada", "pass": "hush@hush", "permissions": [{"action": "publish"}, {"action": "read"}]}
        settings = {"rtspAddress": self.address, "rtspTransports": ["tcp"], "authInternalUsers": [user]}
        disabled_protocols = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False)
        (directory / "mediamtx.yml").write_text(json.dumps(settings | disabled_protocols | {"paths": {"door": {}}}))

    def start(self, get_frame):
        self.server = subprocess.Popen(["mediamtx"], cwd=self.directory, stdout=subprocess.PIPE, text=True)
        assert any("[RTSP]" in line for line in self.server.stdout)
        self.sender = threading.Thread(target=self._send_frames, args=[get_frame])
        self.sender.start()
        assert any("is publishing" in line for line in self.server.stdout)

    def kill(self):
        self.server.kill()
        self.server.communicate()
        self.sender.join()

    def _send_frames(self, get_frame):
        with suppress(av.FFmpegError), av.open(self.url, "w", "rtsp", options={"rtsp_transport": "tcp"}) as stream:
            video = stream.add_stream("libx264", 10, {"preset": "ultrafast", "tune": "zerolatency", "g": "5"})
            video.codec_context.width = 320
            video.codec_context.height = 240
            while self.server.poll() is None:
                frame = av.VideoFrame.from_ndarray(get_frame(self.sent_count), format="rgb24")
                frame.pts = self.sent_count
                frame.time_base = Fraction(1, 10)
                stream.mux(video.encode(frame))
                self.sent_count += 1
                time.sleep(0.1)


@pytest.fixture
def camera(tmp_path):
    if not shutil.which("mediamtx"):
        pytest.skip("MediaMTX is not installed")
    yield (camera := RtspCamera(tmp_path))
    if camera.server.returncode is None:
        camera.kill()


def test_identify_reconnects_and_never_prints_password(camera, gallery, tmp_path):
    obama = make_frame(SPEECH)
    collins = make_frame(COLLINS)
    lines = queue.Queue()
    printed = []

    def read_event():
        printed.append(lines.get(timeout=TIMEOUT_SECONDS))
        return [json.loads(printed[-1])[key] for key in ("event", "name", "path")]

    camera.start(lambda _: obama)
    arguments = ["identify", camera.url, "--gallery", tmp_path / "people.db", "--json", "--draw", tmp_path / "drawn"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    redacted_url = f"rtsp://{camera.address}/door"
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore Ctrl-C
    with subprocess.Popen(
        [sys.executable, "-m", "mien", *arguments], text=True, preexec_fn=restore_sigint, **pipes
    ) as process:
        threading.Thread(target=lambda: [*map(lines.put, process.stdout)], daemon=True).start()
        try:
            assert read_event() == ["seen", "Barack Obama", redacted_url]
            camera.kill()
            assert read_event() == ["appearance", "Barack Obama", redacted_url]
            camera.start(lambda _: collins)
            assert read_event() == ["seen", "Eileen Collins", redacted_url]
            process.send_signal(signal.SIGINT)
            assert read_event() == ["appearance", "Eileen Collins", redacted_url]
            assert process.wait(TIMEOUT_SECONDS) == 130
        finally:
            process.kill()
        warnings = process.stderr.read()
    assert "reconnecting" in warnings
    assert "hush" not in "".join([*printed, warnings, *map(str, (tmp_path / "drawn").iterdir())])


def test_slow_consumer_skips_frames_and_wrong_password_raises(camera):
    camera.start(lambda index: make_frame(None) * 0 + min(2 * index, 255))
    with closing(read_frames(camera.url)) as frames:
        first = next(frames).pixels.mean() / 2
        target_count = camera.sent_count + 15
        while camera.sent_count < target_count and camera.sender.is_alive():
            time.sleep(0.01)
        assert first < target_count - 12 < target_count - 6 < next(frames).pixels.mean() / 2
    with pytest.raises(mien.PictureError, match="401") as error_info:
        next(read_frames(camera.url.replace("%40", "")))
    assert "hush" not in str(error_info.value)
