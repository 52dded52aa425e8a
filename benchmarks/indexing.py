"""Measure `Library.index` on a family archive's mix of files, beside InsightFace.

python -m benchmarks.indexing [--files 40] [--peers PYTHON] [--archive DIRECTORY]

Of every 20 files, 14 are JPEG and 5 are HEIC images of 12 megapixels, and one is a 1080p video of 3 seconds. Half of
the images show no face. The others show one to three, and every tenth of those lies on its side. The scenes and faces
are enlarged from the data sets, with noise added for a camera's file size. benchmarks/peers.py explains how to install
InsightFace. It gets every image and as many video frames as Mien analyzes, and only computes embeddings, whereas Mien
also hashes, stores and clusters. It runs twice: as it is installed, with all cores on one file, and tuned, with one
file per core and single-threaded networks. No start-up time is counted.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image

from benchmarks.data import DATA_DIRECTORY, DATA_ROOT, print_row, read_protocol
from benchmarks.peers import create_insightface_analysis

type ImageArray = NDArray[np.uint8]

_IMAGE_SIZE = (4000, 3000)
_VIDEO_SIZE = (1920, 1080)
_VIDEO_FRAME_RATE = 30
_VIDEO_SECONDS = 3
_PEER_FRAME_STEP = 8  # Mien samples 4 frames a second
_SUFFIX_CYCLE = [*[".jpg"] * 14, *[".heic"] * 5, ".mp4"]
_NOISE_AMPLITUDE = 10
_JPEG_OPTIONS = {"quality": 92}
_HEIC_OPTIONS = {"quality": 60, "tile_size": 512, "enc_params": {"preset": "ultrafast"}}  # phones use such tiles


def render_scene(rng: np.random.Generator, size: tuple[int, int], face_count: int) -> ImageArray:
    """Return a BGR scene of `size` with `face_count` portraits, chosen by `rng`."""
    scene_paths = sorted((DATA_DIRECTORY / "no-faces").glob("*.jpg"))
    portrait_paths = [path for _, path in read_protocol("clean", "reference")]
    scene = cv2.resize(cv2.imread(str(rng.choice(scene_paths))), size, interpolation=cv2.INTER_CUBIC)
    width, height = size
    for column in range(face_count):
        side = int(rng.uniform(0.2, 0.4) * height)
        left = column * width // 3
        top = int(rng.integers(height - side))
        scene[top : top + side, left : left + side] = cv2.resize(
            cv2.imread(str(rng.choice(portrait_paths))), (side, side)
        )
    return cv2.add(scene, rng.integers(0, _NOISE_AMPLITUDE, scene.shape, np.uint8))


def write_video(path: Path, scene: ImageArray) -> None:
    """Write an H.264 video to `path` that pans over the BGR `scene`."""
    import av

    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", rate=_VIDEO_FRAME_RATE, options={"preset": "veryfast"})
        stream.width, stream.height = _VIDEO_SIZE
        for frame_index in range(_VIDEO_SECONDS * _VIDEO_FRAME_RATE):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(scene, 2 * frame_index, axis=1), "bgr24")))
        output.mux(stream.encode())


def generate_archive(directory: Path, file_count: int) -> None:
    """Write `file_count` files to `directory`. Each file's name ends with its number of faces."""
    pillow_heif.register_heif_opener()
    rng = np.random.default_rng(0)
    for file_index in range(file_count):
        suffix = _SUFFIX_CYCLE[file_index % len(_SUFFIX_CYCLE)]
        face_count = int(rng.integers(1, 4)) if file_index % 2 else 0
        path = directory / f"{file_index:05}-{face_count}{suffix}"
        if suffix == ".mp4":
            write_video(path, render_scene(rng, _VIDEO_SIZE, face_count))
            continue
        scene = np.rot90(render_scene(rng, _IMAGE_SIZE, face_count), int(file_index % 20 == 1))
        Image.fromarray(scene[..., ::-1]).save(path, **(_JPEG_OPTIONS if suffix == ".jpg" else _HEIC_OPTIONS))


def prepare_mien(directory: Path) -> Callable[[], dict[str, int]]:
    """Load Mien, and return a function that indexes `directory` and returns the number of faces by file name."""
    import mien

    engine = mien.Engine()

    def index_directory(directory: Path) -> dict[str, int]:
        with tempfile.TemporaryDirectory() as scratch, mien.Gallery(Path(scratch, "gallery.db"), engine) as gallery:
            library = mien.Library(gallery)
            library.index(directory)
            return {photo.path.name: len(photo.faces) for photo in library.photos()}

    with tempfile.TemporaryDirectory() as warm_up_directory:  # loads every module and model
        shutil.copy(read_protocol("clean", "reference")[0][1], warm_up_directory)
        index_directory(Path(warm_up_directory))
    return partial(index_directory, directory)


def prepare_insightface(directory: Path, *, is_tuned: bool = False) -> Callable[[], dict[str, int]]:
    """Load InsightFace, and return a function that returns its number of faces by file name in `directory`.

    With `is_tuned`, each core processes its own image or video frame.
    """
    import onnxruntime

    analysis = create_insightface_analysis()
    if is_tuned:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        for model in analysis.models.values():
            model.session = onnxruntime.InferenceSession(model.model_file, options)
    analysis.get(cv2.imread(str(read_protocol("clean", "reference")[0][1])))

    def count_faces(path: Path, frame: ImageArray | None) -> tuple[str, int]:
        if path.suffix == ".heic":
            frame = np.asarray(pillow_heif.open_heif(path, bgr_mode=True))
        elif path.suffix == ".jpg":
            frame = cv2.imread(str(path))
        return path.name, len(analysis.get(frame))

    def count_all_faces() -> dict[str, int]:
        worker_count = os.process_cpu_count() if is_tuned else 1
        face_counts: dict[str, int] = {}
        with ThreadPoolExecutor(worker_count) as pool:
            for filename, count in pool.map(lambda task: count_faces(*task), iterate_tasks(directory), buffersize=8):
                face_counts[filename] = max(face_counts.get(filename, 0), count)
        return face_counts

    return count_all_faces


def iterate_tasks(directory: Path) -> Iterator[tuple[Path, ImageArray | None]]:
    """Yield each image's path in `directory` with None, and each video's path with each of its sampled BGR frames."""
    for path in sorted(directory.iterdir()):
        if path.suffix != ".mp4":
            yield path, None
            continue
        capture = cv2.VideoCapture(str(path))
        for frame_index in range(_VIDEO_SECONDS * _VIDEO_FRAME_RATE):
            if capture.grab() and frame_index % _PEER_FRAME_STEP == 0:
                yield path, capture.retrieve()[1]


_PROGRAMS = {
    "Mien": prepare_mien,
    "InsightFace": prepare_insightface,
    "InsightFace, tuned": partial(prepare_insightface, is_tuned=True),
}


def measure_program(name: str, directory: Path) -> dict[str, float]:
    """Run the program `name` on `directory` in this process, and return its measurements."""
    run = _PROGRAMS[name](directory)
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    face_counts = run()
    expected_counts = {filename: int(Path(filename).stem[-1]) for filename in face_counts}
    return {
        "files a second": len(face_counts) / (time.perf_counter() - start_time),
        "CPU ms a file": 1000 * (time.process_time() - start_cpu_time) / len(face_counts),
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (10**6 if sys.platform == "darwin" else 1000),
        "faces found": sum(min(face_counts[filename], count) for filename, count in expected_counts.items()),
        "of": sum(expected_counts.values()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, default=40)
    parser.add_argument("--archive", type=Path, help="keep the files in this directory, or reuse those that it has")
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter that has InsightFace")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure_program(arguments.measure[0], Path(arguments.measure[1]))))
        return
    interpreters = dict.fromkeys(_PROGRAMS if arguments.peers else (), arguments.peers) | {"Mien": sys.executable}
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (arguments.archive or Path(temporary_directory)).absolute()
        directory.mkdir(parents=True, exist_ok=True)
        if not any(directory.iterdir()):
            generate_archive(directory, arguments.files)
        for name, python in interpreters.items():  # one process each, for its peak memory
            output = subprocess.check_output(
                [python, "-m", "benchmarks.indexing", "--measure", name, directory],
                cwd=Path(__file__).parents[1],
                env=os.environ | {"MIEN_DATA": str(DATA_ROOT.resolve())},
            )
            measurements = json.loads(output.splitlines()[-1])
            if name == "Mien":
                print_row("program", *measurements)
            print_row(name, *(f"{value:.4g}" for value in measurements.values()))


if __name__ == "__main__":
    main()
