"""A soak of `mien serve --cameras`: many visits, with cameras lost and Mosquitto killed at random, and one SIGKILL.

python -m benchmarks.cameras_soak [--visits 10000] [--minutes 30]

It needs `mosquitto` on PATH, and Linux. To run faster than real time, four cameras are played from a script, on a
clock of its own, with LFW faces that were analysed beforehand. All that follows the networks is real: tracking,
naming, storing, grouping, erasing and MQTT. Half of the visits are strangers'.
"""

import argparse
import json
import os
import pickle
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import mien
from benchmarks.cameras import enroll_people, list_lfw_people
from benchmarks.data import find_main_face
from mien.cameras import stream_camera
from mien.cameras.retention import VisitRecorder
from mien.cli import main as program
from mien.detection.quality import MIN_CLEAR_QUALITY
from mien.io.video import PlaceholderFrame, VideoFrame
from mien.parallel import map_ordered
from tests import sample_images
from tests.fake_servers import MosquittoServer, MqttSubscriber, wait_until

CAMERA_COUNT = 4
ENROLLED_COUNT = 40
MAX_STRANGERS = 600
VISIT_INTERVAL_SECONDS = 5
DISCONNECT_PROBABILITY = 0.05
KILL_PROGRESS = 0.1
WARMUP_PROGRESS = 0.4
MEGABYTES_PER_VISIT = 0.003  # of the cap: about a tenth of what the visits take


def read_journal(directory: Path, kind: str | None = None) -> list[list[Any]]:
    lines = [json.loads(line) for line in (directory / "journal").read_text().splitlines(keepends=True) if "\n" in line]
    return [line[1:] for line in lines if kind in (None, line[0])]


def run_scripted_server(directory: Path) -> None:
    """Run `mien serve` with scripted cameras, which resume after the last visit in the journal of `directory`."""
    start_time, subjects, script = pickle.loads((directory / "script").read_bytes())
    started = {index for (index,) in read_journal(directory, "shown")}
    journal_file = (directory / "journal").open("ab", buffering=0)
    record_visit = VisitRecorder.record_visit

    def append_journal(*line: object) -> None:
        journal_file.write(json.dumps(line).encode() + b"\n")

    def generate_frames(
        source: str, _: float, on_disconnect: Callable[[str], None], tls: object
    ) -> Iterator[VideoFrame]:
        now = start_time
        rng = random.Random(source)
        for index in range(int(source.removeprefix("camera:")), len(script), CAMERA_COUNT):
            if index in started:
                continue
            (_, path, face) = subjects[script[index]]
            now = start_time + VISIT_INTERVAL_SECONDS * index
            pixels = sample_images.read_pixels(path)
            is_lost = rng.random() < DISCONNECT_PROBABILITY
            append_journal("shown", index)
            for step in (0, 1, 2) if is_lost else (0, 1, 2, 10, 20, 21):  # the track breaks for two seconds
                frame = VideoFrame(now + step / 8, pixels)
                frame.faces = [] if step == 10 else [replace(face)]
                yield frame
            if is_lost:
                on_disconnect("The camera was killed.")
            for delay in (5, 15):
                yield PlaceholderFrame(now + delay) if is_lost else VideoFrame(now + delay, pixels)
            append_journal("over", index)
        while True:
            time.sleep(0.2)
            yield PlaceholderFrame(now := now + 20)

    def record_and_log(recorder: VisitRecorder, *arguments: Any) -> Any:
        visit = record_visit(recorder, *arguments)
        append_journal("stored", round((visit.start.timestamp() - start_time) / VISIT_INTERVAL_SECONDS), visit.name)
        return visit

    stream_camera.read_live_frames = generate_frames
    stream_camera._get_clock_offset = lambda: 0
    VisitRecorder.record_visit = record_and_log
    stream_camera.StreamCamera._detect_faces = lambda _, frame: getattr(frame, "faces", [])
    sys.argv[1:] = f"serve --port 0 --gallery {directory}/gallery.db --cameras {directory}/cameras.toml".split()
    program.main()


def write_script(directory: Path, gallery: mien.Gallery, visit_count: int) -> list[str | None]:
    """Write a script of `visit_count` visits to `directory`, and return the true name of each."""
    people = list_lfw_people(3)[:ENROLLED_COUNT]
    rng = random.Random(0)
    enroll_people(gallery, people)
    known = [(f"Person {index}", path) for index, images in enumerate(people) for path in images[1:3]]
    others = [(None, images[0]) for images in list_lfw_people(1) if images not in people]
    labeled_paths = [*known, *others[: min(MAX_STRANGERS, visit_count // 2)]]
    faces = map_ordered(lambda labeled_path: find_main_face(gallery.engine, labeled_path[1]), labeled_paths)
    subjects = [
        (*labeled_path, face)
        for labeled_path, face in zip(labeled_paths, faces, strict=True)
        if face and face.quality >= MIN_CLEAR_QUALITY
    ]
    index_groups = [
        [index for index, (name, *_) in enumerate(subjects) if bool(name) == is_known] for is_known in (True, False)
    ]
    script = [rng.choice(rng.choice(index_groups)) for _ in range(visit_count)]
    (directory / "script").write_bytes(
        pickle.dumps((time.time() - VISIT_INTERVAL_SECONDS * visit_count, subjects, script))
    )
    (directory / "journal").touch()
    return [subjects[index][0] for index in script]


def read_rss_megabytes(pid: int) -> float:
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


def run_soak(stack: ExitStack, directory: Path, visit_count: int, deadline: float) -> None:
    with mien.Gallery(database := directory / "gallery.db") as gallery:
        names = write_script(directory, gallery, visit_count)
    initial_size = database.stat().st_size
    max_megabytes = max(2, MEGABYTES_PER_VISIT * visit_count)
    broker = MosquittoServer(directory)
    rng = random.Random(0)
    stack.callback(broker.stop)
    lines = [f'cameras.{index}.url = "camera:{index}"' for index in range(CAMERA_COUNT)]
    lines += [f'cameras.{index}.liveness = "off"' for index in range(CAMERA_COUNT)]  # the visitors are photographs
    lines += [f'mqtt.url = "{broker.start().url}"', f"retention.megabytes = {max_megabytes}"]
    (directory / "cameras.toml").write_text("\n".join(lines))

    def start_server() -> subprocess.Popen:
        command = [sys.executable, "-m", "benchmarks.cameras_soak", "--play", directory]
        log = stack.enter_context((directory / "log").open("a"))
        environment = os.environ | {"MIEN_HOME": str(directory)}
        process = stack.enter_context(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
        stack.callback(process.kill)
        return process

    process = start_server()
    was_killed = False
    broker_kill_count = 0
    memory_samples = []
    max_growth = 0.0
    while (progress := len(read_journal(directory, "shown")) / visit_count) < 1 and time.monotonic() < deadline:
        assert process.poll() is None, (directory / "log").read_text()
        if progress >= KILL_PROGRESS and not was_killed:
            process.kill()
            process.wait()
            process = start_server()
            was_killed = True
        if rng.random() < 0.1:
            broker.stop()
            time.sleep(rng.uniform(0, 3))
            broker.start()
            broker_kill_count += 1
        memory_samples.append((progress, read_rss_megabytes(process.pid)))
        max_growth = max(max_growth, (database.stat().st_size - initial_size) / 10**6)
        time.sleep(1)
    with MqttSubscriber(broker) as subscriber:
        wait_until(lambda: subscriber.last_payloads.get("mien/status") == b"online")
    process.terminate()
    process.wait(60)

    stored = read_journal(directory, "stored")
    finished = [index for (index,) in read_journal(directory, "over")]
    store_counts = Counter(index for index, _ in stored)
    with mien.Gallery(database) as gallery:
        retained = Counter((visit.camera, visit.start) for visit in mien.Library(gallery).visits())
    strangers = [name for index, name in stored if names[index] is None]
    known = Counter(name and name == names[index] for index, name in stored if names[index])
    warm_samples = [megabytes for fraction, megabytes in memory_samples if fraction >= WARMUP_PROGRESS * progress]
    warm_samples = warm_samples or [np.nan]
    first = np.median(warm_samples[: len(warm_samples) // 5 + 1])
    last = np.median(warm_samples[-len(warm_samples) // 5 :])
    duplicate_count = sum(count > 1 for count in (*store_counts.values(), *retained.values()))
    print(f"{len(finished)} finished visits, {broker_kill_count} kills of the broker, {int(was_killed)} of Mien")
    print(f"Not stored: {sum(not store_counts[index] for index in finished)}", end="; ")
    print(f"stored twice: {duplicate_count}; kept at the end: {len(retained)}")
    print(f"Strangers' visits named: {sum(map(bool, strangers))} of {len(strangers)}")
    print(f"Known people's: {known[True]} named, {known[None]} unnamed, {known[False]} misnamed")
    print(f"Memory after {WARMUP_PROGRESS:.0%} of the run: {first:.0f} to {last:.0f} MB ({last / first - 1:+.1%})")
    print(f"The database grew by at most {max_growth:.2f} MB, with a cap of {max_megabytes:g}")
    print(f"Unexpected errors in the log: {(directory / 'log').read_text().count('Unexpected')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--visits", type=int, default=10_000)
    parser.add_argument("--minutes", type=float, default=30, help="after which it reports on the visits so far")
    parser.add_argument("--play", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.play:
        run_scripted_server(options.play)
        return
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        run_soak(stack, directory, options.visits, time.monotonic() + 60 * options.minutes)


if __name__ == "__main__":
    main()
