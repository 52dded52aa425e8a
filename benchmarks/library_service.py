"""Measure `mien serve DIRECTORY`: how soon it shows a new file, its latency while it indexes, and its idle cost.

python -m benchmarks.library_service latency [--archive DIRECTORY]
python -m benchmarks.library_service idle [--files 100000]

`latency` indexes the images of benchmarks/indexing.py, beside a 1080p RTSP camera that always shows a face. It needs
`mediamtx` on PATH. `idle` watches copies of one small image, 100 to a directory. Both need Linux.
"""

import argparse
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count, cycle, islice
from pathlib import Path

import httpx
import numpy as np

import mien
from benchmarks.cameras import SceneRenderer, list_lfw_people, measure_cpu_cores, read_cpu_seconds, start_cameras
from benchmarks.data import print_row
from benchmarks.indexing import generate_archive
from mien.library.filesystem import get_change_token
from tests import sample_images
from tests.fake_servers import encode_jpeg
from tests.server.process import create_client, serve_in_subprocess

_ARCHIVE_FILE_COUNT = 19  # the twentieth is a video
_BACKGROUND_FILE_COUNT = 200
_REQUEST_COUNT = 40
_REQUEST_INTERVAL_SECONDS = 0.1
_NEW_FILE_COUNT = 3
_CAMERA_FRAME_COUNT = 20
_FILES_PER_DIRECTORY = 100
_IDLE_SECONDS = 30
_POLL_INTERVAL_SECONDS = 0.1

_copy_numbers = count()


def copy_as_new_file(path: Path, directory: Path) -> Path:
    """Copy the JPEG or HEIC `path` to `directory` with unique padding, so that it is analyzed, and return the copy."""
    number = next(_copy_numbers)
    copy_path = directory / f"{number}{path.suffix}"
    copy_path.write_bytes(path.read_bytes() + b"\0\0\0\x0cfree" + number.to_bytes(4))
    return copy_path


def measure_wait_seconds(condition: Callable[[], object]) -> float:
    """Return the number of seconds until `condition` returns a true value."""
    start_time = time.monotonic()
    while not condition():
        time.sleep(_POLL_INTERVAL_SECONDS)
    return time.monotonic() - start_time


def is_idle(client: httpx.Client) -> bool:
    """Return True if the server of `client` has scanned its directories, and has no job."""
    status = client.get("/api/library/status").json()
    return bool(status["state"] == "idle" and status["last_index"])


def measure_appearance_seconds(client: httpx.Client, path: Path, directory: Path) -> float:
    """Return the number of seconds from copying `path` to `directory` until a search of `client` lists it."""
    copy_path = str(copy_as_new_file(path, directory))
    return measure_wait_seconds(lambda: copy_path in client.get("/api/library/photos", params={"limit": 500}).text)


def report_latency(label: str, client: httpx.Client, paths: Iterator[Path], directory: Path) -> None:
    """Print the row `label` for the server of `client`. The next of `paths` are copied to its `directory`."""
    request_seconds = []
    lag_seconds = []
    dropped_counts = []
    for _ in range(_REQUEST_COUNT):
        response = client.post("/api/identify", files={"image": sample_images.HOPPER.read_bytes()})
        request_seconds.append(response.raise_for_status().elapsed.total_seconds())
        (camera,) = client.get("/api/cameras").json()["cameras"]
        lag_seconds.append(camera["lag_seconds"])
        dropped_counts.append(camera["dropped_frames"])
        time.sleep(_REQUEST_INTERVAL_SECONDS)
    appearance_seconds = [measure_appearance_seconds(client, next(paths), directory) for _ in range(_NEW_FILE_COUNT)]
    percentiles = (1000 * np.percentile(seconds, [50, 95]) for seconds in (request_seconds, lag_seconds))
    cells = (f"{median:.0f}, {high:.0f}" for median, high in percentiles)
    print_row(label, *cells, dropped_counts[-1] - dropped_counts[0], f"{max(appearance_seconds):.1f}")


def benchmark_latency(home: Path, archive: Path) -> None:
    """Compare the latencies of a server in `home` when it is idle, and while it indexes the images of `archive`."""
    archive.mkdir(parents=True, exist_ok=True)
    if not any(archive.iterdir()):
        generate_archive(archive, _ARCHIVE_FILE_COUNT)
    image_paths = [path for path in sorted(archive.iterdir()) if path.suffix != ".mp4"]
    paths_with_faces = cycle(path for path in image_paths if not path.stem.endswith("-0"))
    (pictures := home / "pictures").mkdir()
    (backlog := home / "backlog").mkdir()
    for path in islice(cycle(image_paths), _BACKGROUND_FILE_COUNT):
        copy_as_new_file(path, backlog)
    with mien.Gallery(home / "gallery.db") as gallery:
        gallery.enroll("Grace Hopper", sample_images.HOPPER)
    with ExitStack() as stack:
        video = SceneRenderer().render_video(list_lfw_people(2)[0][0], _CAMERA_FRAME_COUNT)
        (sender,) = start_cameras(stack, home, video, ["door"]).values()
        (config_path := home / "cameras.toml").write_text(f'cameras.door.url = "{sender.url}"')
        server = stack.enter_context(serve_in_subprocess(home, pictures, "--cameras", config_path))
        client = stack.enter_context(create_client(server.url))
        measure_wait_seconds(lambda: client.get("/api/cameras").json()["cameras"][0]["analyzed_frames"] > 10)
        print_row("server", "identify ms: median, p95", "camera lag ms", "dropped frames", "slowest new file, s")
        report_latency("idle", client, paths_with_faces, pictures)
        shutil.move(backlog, pictures)
        measure_wait_seconds(lambda: client.get("/api/library/status").json()["done"] > 2)
        report_latency("indexing", client, paths_with_faces, pictures)
        assert not is_idle(client), "Indexing ended before the measurement; raise _BACKGROUND_FILE_COUNT."


def create_large_library(gallery_path: Path, pictures: Path, file_count: int) -> None:
    """Write `file_count` copies of an image under `pictures`, and record them in the gallery at `gallery_path`."""
    content = encode_jpeg(np.zeros((16, 16, 3), np.uint8))
    (first_path := pictures / "first.jpg").write_bytes(content)
    with mien.Gallery(gallery_path) as gallery:
        mien.Library(gallery).index(pictures)
        with gallery.session.database.begin_library_write() as transaction:  # far faster than indexing each copy
            first_row = transaction.files.find_path(os.fsencode(first_path))
            for file_index in range(1, file_count):
                (directory := pictures / str(file_index // _FILES_PER_DIRECTORY)).mkdir(exist_ok=True)
                (path := directory / f"{file_index}.jpg").write_bytes(content)
                transaction.files.set_path(
                    first_row._replace(path=os.fsencode(path), change_token=get_change_token(path))
                )


def benchmark_idle(home: Path, file_count: int) -> None:
    """Print the CPU use of a server in `home` that watches `file_count` indexed files, and that of one scan."""
    (pictures := home / "pictures").mkdir()
    create_large_library(home / "gallery.db", pictures, file_count)
    with serve_in_subprocess(home, pictures) as server, create_client(server.url) as client:
        while not is_idle(client):
            time.sleep(1)
        print(
            f"Idle: {measure_cpu_cores(server.process.pid, _IDLE_SECONDS):.2%} of a core, between periodic scans",
            flush=True,
        )
        start_cpu_seconds = read_cpu_seconds(server.process.pid)
        client.post("/api/library/rescan").raise_for_status()
        while not is_idle(client):
            time.sleep(1)
        print(f"Periodic scan: {read_cpu_seconds(server.process.pid) - start_cpu_seconds:.1f} s of CPU time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", choices=["latency", "idle"])
    parser.add_argument("--archive", type=Path, help="keep the images in this directory, or reuse those that it has")
    parser.add_argument("--files", type=int, default=100_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.measurement == "latency":
            benchmark_latency(Path(directory), arguments.archive or Path(directory, "archive"))
        else:
            benchmark_idle(Path(directory), arguments.files)


if __name__ == "__main__":
    main()
