"""Four 1080p H.264 cameras at 10 frames a second, from MediaMTX, with someone passing one of them at any time.

python -m benchmarks.cameras [--visits 20] [--idle 12]

It needs `mediamtx` and `mosquitto` on PATH, and Linux. The visitors are LFW photographs that move over a noisy
background, and every fourth is a stranger. The streams are encoded beforehand, so that sending them costs little.
"""

import argparse
import io
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from contextlib import ExitStack
from datetime import datetime
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

import mien
from benchmarks.data import DATA_DIRECTORY, find_main_face
from mien.io.video import open_video
from tests import sample_images
from tests.fake_servers import MosquittoServer, MqttSubscriber, find_free_port, wait_until
from tests.server.process import create_client, serve_in_subprocess

CAMERAS = ["a", "b", "c", "d"]
WIDTH = 1920
HEIGHT = 1080
FRAME_RATE = 10
VISIT_FRAMES = 30
IDLE_FRAMES = 20
BITRATE_KBPS = 4000
Packets = list[tuple[bytes, bool]]


def list_lfw_people(min_image_count: int) -> list[list[Path]]:
    """Return the images of each person who has at least `min_image_count`, in a fixed random order."""
    images_by_person: dict[str, list[Path]] = {}
    for path in sorted((DATA_DIRECTORY / "lfw").rglob("*.jpg")):
        images_by_person.setdefault(path.stem.rpartition("_")[0], []).append(path)
    people = [images for images in images_by_person.values() if len(images) >= min_image_count]
    return random.Random(0).sample(people, len(people))


def enroll_people(gallery: mien.Gallery, people: list[list[Path]]) -> None:
    for index, (image, *_) in enumerate(people):
        face = find_main_face(gallery.engine, image, as_reference=True)
        gallery.enroll(f"Person {index}", image, face=face, force=True)


class SceneRenderer:
    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        background = cv2.resize(
            rng.integers(70, 170, (18, 32, 3), np.uint8), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC
        )
        self._backgrounds = [
            cv2.add(background, rng.integers(0, 8, (HEIGHT, WIDTH, 1), np.uint8).repeat(3, 2)) for _ in range(5)
        ]

    def render_video(self, visitor: Path | None, count: int) -> io.BytesIO:
        """Encode `count` frames in which the face of `visitor` grows from about 90 px to 140 px."""
        head = sample_images.read_pixels(visitor)[25:235, 50:200] if visitor else None
        with av.open(buffer := io.BytesIO(), "w", "matroska") as container:
            rate_control = f"sliced-threads=0:vbv-maxrate={BITRATE_KBPS}:vbv-bufsize={BITRATE_KBPS // 2}"
            options = {
                "preset": "superfast",
                "tune": "zerolatency",
                "g": "20",
                "crf": "20",
                "x264-params": rate_control,
            }
            video = container.add_stream("libx264", FRAME_RATE, options)
            video.codec_context.width = WIDTH
            video.codec_context.height = HEIGHT
            for step in range(count):
                image = self._backgrounds[step % len(self._backgrounds)].copy()
                if head is not None:
                    scaled_head = sample_images.scale_image(head, 0.8 + step / 70)
                    image[300 : 300 + len(scaled_head), 400 + 25 * step :][:, : scaled_head.shape[1]] = scaled_head
                container.mux(video.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
            container.mux(video.encode())
        return io.BytesIO(buffer.getvalue())


def read_packets(video: io.BytesIO) -> Packets:
    with av.open(io.BytesIO(video.getvalue())) as container:
        return [(bytes(packet), packet.is_keyframe) for packet in container.demux() if packet.size]


class RtspSender:
    """Loops the idle video, interrupts it for each of `pending_videos`, and records their start times."""

    def __init__(self, url: str, idle_video: io.BytesIO, stop_event: threading.Event) -> None:
        self.url = url
        self.pending_videos = deque[Packets]()
        self.start_times = list[float]()
        self._idle_video = idle_video
        self._stop_event = stop_event

    def run(self) -> None:
        idle_video = read_packets(self._idle_video)
        queued_packets = deque()
        start_time = time.monotonic()
        with (
            av.open(io.BytesIO(self._idle_video.getvalue())) as template,
            av.open(self.url, "w", "rtsp", options={"rtsp_transport": "tcp"}) as output,
        ):
            stream = output.add_stream_from_template(template.streams.video[0])
            index = 0
            while not self._stop_event.wait(max(start_time + index / FRAME_RATE - time.monotonic(), 0)):
                if self.pending_videos:
                    queued_packets = deque(self.pending_videos.popleft())
                    self.start_times.append(time.monotonic())
                queued_packets = queued_packets or deque(idle_video)
                content, is_keyframe = queued_packets.popleft()
                packet = av.Packet(content)
                packet.stream = stream
                packet.time_base = Fraction(1, FRAME_RATE)
                packet.is_keyframe = is_keyframe
                packet.pts = index
                packet.dts = index
                output.mux(packet)
                index += 1


def start_cameras(
    stack: ExitStack, directory: Path, idle_video: io.BytesIO, names: list[str] = CAMERAS
) -> dict[str, RtspSender]:
    address = f"127.0.0.1:{find_free_port()}"
    stop_event = threading.Event()
    settings = {"rtspAddress": address, "rtspTransports": ["tcp"], "paths": {name: {} for name in names}}
    (directory / "mediamtx.yml").write_text(
        json.dumps(settings | dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False))
    )
    with (log := directory / "mediamtx.log").open("w") as output:
        server = stack.enter_context(subprocess.Popen(["mediamtx"], cwd=directory, stdout=output))
    stack.callback(server.kill)
    wait_until(lambda: "[RTSP]" in log.read_text())
    senders = {name: RtspSender(f"rtsp://{address}/{name}", idle_video, stop_event) for name in names}
    for sender in senders.values():
        (thread := threading.Thread(target=sender.run)).start()
        stack.callback(thread.join)
    stack.callback(stop_event.set)
    wait_until(lambda: log.read_text().count("is publishing") == len(names))
    return senders


def read_cpu_seconds(pid: int) -> float:
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def measure_cpu_cores(pid: int, seconds: float) -> float:
    before = read_cpu_seconds(pid)
    time.sleep(seconds)
    return (read_cpu_seconds(pid) - before) / seconds


def decode_stream(url: str) -> None:
    with open_video(url) as container:
        os.write(1, b"open\n")
        deque(container.decode(video=0), maxlen=0)


def measure_decoding_cores(urls: list[str], seconds: float) -> float:
    command = [sys.executable, "-m", "benchmarks.cameras", "--only-decode", *urls]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert all(process.stdout.readline() for _ in urls)
            time.sleep(2)  # for the frames that were buffered while it connected
            return measure_cpu_cores(process.pid, seconds)
        finally:
            process.kill()


def print_report(schedule: list[tuple[str, str | None, float]], subscriber: MqttSubscriber, stored: list[dict]) -> None:
    """Compare the `stored` visits with `schedule`, which lists each visit's camera, name and start time."""
    seen_events = [
        (json.loads(message.payload), message.timestamp)
        for message in subscriber.messages
        if message.topic == "mien/seen"
    ]
    clock_offset = time.time() - time.monotonic()
    delays = []
    missed_count = 0
    wrong_count = 0
    for camera, name, start_time in schedule:
        starts = [
            (record, datetime.fromisoformat(record["time"]).timestamp() - clock_offset - start_time)
            for record in stored
        ]
        matches = [
            record
            for record, delay in starts
            if record["camera"] == camera and -0.1 < delay < 2 * VISIT_FRAMES / FRAME_RATE
        ]
        missed_count += not matches
        wrong_count += any(record["name"] not in (name, None) for record in matches)
        if name:
            delays.append(
                min(
                    (timestamp - start_time for record, timestamp in seen_events if record["name"] == name),
                    default=np.inf,
                )
            )
    print(f"{len(schedule)} visits: {len(stored)} stored, {missed_count} missed, {wrong_count} with a wrong name")
    print(f"{sum(bool(record['name']) for record in stored)} named, of {len(delays)} by known people")
    print(f"{sum(delay <= 1 for delay in delays)} of {len(delays)} known people announced within 1 s", end="; ")
    print(f"median {np.median(delays):.2f} s, slowest {max(delays):.2f} s")


def run_benchmark(visit_count: int, idle_seconds: float) -> None:
    people = list_lfw_people(2)[: max(visit_count, 20)]
    renderer = SceneRenderer()
    names = [None if index % 4 == 3 else f"Person {index}" for index in range(visit_count)]
    strangers = iter(list_lfw_people(2)[::-1])
    images = [people[index][1] if name else next(strangers)[0] for index, name in enumerate(names)]
    videos = [read_packets(renderer.render_video(image, VISIT_FRAMES)) for image in images]
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with mien.Gallery(directory / "gallery.db") as gallery:
            enroll_people(gallery, people)
        senders = start_cameras(stack, directory, renderer.render_video(None, IDLE_FRAMES))
        broker = MosquittoServer(directory)
        stack.callback(broker.stop)
        subscriber = stack.enter_context(MqttSubscriber(broker.start()))
        decoding = measure_decoding_cores([sender.url for sender in senders.values()], idle_seconds)

        lines = [f'cameras.{name}.url = "{sender.url}"' for name, sender in senders.items()]
        lines += [f'cameras.{name}.liveness = "off"' for name in senders]  # the visitors are photographs
        (directory / "cameras.toml").write_text("\n".join([*lines, f'mqtt.url = "{broker.url}"']))
        server = stack.enter_context(serve_in_subprocess(directory, "--cameras", directory / "cameras.toml"))
        client = stack.enter_context(create_client(server.url))
        wait_until(lambda: all(status["up"] for status in client.get("/api/cameras").json()["cameras"]))
        time.sleep(3)
        idle = measure_cpu_cores(server.process.pid, idle_seconds)
        print(f"Idle: {idle:.3f} cores, of which decoding {decoding:.3f}: {idle / decoding - 1:+.0%}", flush=True)

        schedule = []
        latencies = []
        for index, (name, video) in enumerate(zip(names, videos, strict=True)):
            sender = senders[camera := CAMERAS[(index + index // 8) % len(CAMERAS)]]
            sender.pending_videos.append(video)
            time.sleep(VISIT_FRAMES / FRAME_RATE / 2)
            latencies.append(client.get("/api/events").raise_for_status().elapsed.total_seconds())
            schedule.append((camera, name, sender.start_times[-1]))
            time.sleep(max(sender.start_times[-1] + VISIT_FRAMES / FRAME_RATE - time.monotonic(), 0))
        time.sleep(2)  # for a last visitor who is yet to be announced
        wait_until(lambda: not any(status["present"] for status in client.get("/api/cameras").json()["cameras"]))
        time.sleep(1)
        print_report(schedule, subscriber, client.get("/api/events", params={"limit": 1000}).json())
        print(f"Timeline latency: median {np.median(latencies):.3f} s, maximum {max(latencies):.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--visits", type=int, default=20, choices=range(1, 501), metavar="1..500", help="3 s each")
    parser.add_argument("--idle", type=int, default=12, choices=range(1, 601), metavar="1..600", help="seconds")
    parser.add_argument("--only-decode", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for url in options.only_decode or ():
        threading.Thread(target=decode_stream, args=[url]).start()
    if not options.only_decode:
        run_benchmark(options.visits, options.idle)


if __name__ == "__main__":
    main()
