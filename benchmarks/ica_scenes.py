"""Recall and false alarms on CMU+MIT, or the time for a 640x480 image.

DETECTOR is a file from `mien train ica`, or "hog" for dlib's. That needs `pip install dlib-bin`.
"""

import argparse
import csv
import time
from collections import defaultdict
from collections.abc import Callable

import cv2
import numpy as np

import mien
from benchmarks.data import DATA_DIRECTORY
from mien.arrays import FloatArray, ImageArray
from mien.detection.tiling import scan_image
from mien.geometry.boxes import compute_iou
from mien.io.images import LazyImage

type DetectFunction = Callable[[ImageArray], FloatArray]
MIN_FACE = 40
MIN_IOU = 0.3


def load_hog_detectors(min_face: int) -> dict[str, DetectFunction]:
    import dlib

    detector = dlib.get_frontal_face_detector()
    upsample_count = round(np.log2(80 / min_face))

    def detect_boxes(pixels: ImageArray) -> FloatArray:
        return np.array(
            [(box.left(), box.top(), box.right(), box.bottom()) for box in detector(pixels, upsample_count)]
        )

    return {"dlib's HOG": detect_boxes}


def load_ica_detectors(model: str, min_face: int) -> dict[str, DetectFunction]:
    engine = mien.Engine(detector=model, min_face=min_face)
    return {
        "ICA alone": lambda pixels: scan_image(engine.pack.detector, LazyImage(pixels), min_face).boxes,
        "ICA, then the refiner": lambda pixels: np.array([face.box for face in engine.find(pixels)]),
    }


def load_scenes() -> list[tuple[ImageArray, FloatArray]]:
    faces = defaultdict(list)
    with (DATA_DIRECTORY / "cmu-mit/boxes.csv").open(encoding="utf-8") as file:
        for name, *box in list(csv.reader(file))[1:]:
            faces[name].append(box)
    return [
        (cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), np.array(faces[path.name], float).reshape(-1, 4))
        for path in sorted((DATA_DIRECTORY / "cmu-mit").glob("*.jpg"))
    ]


def measure_accuracy(detect: DetectFunction) -> str:
    hit_count = 0
    box_count = 0
    face_count = 0
    for pixels, expected_boxes in load_scenes():
        ious = compute_iou(detect(pixels).reshape(-1, 4), expected_boxes)
        hit_count += len({row.argmax() for row in ious if row.max(initial=0) >= MIN_IOU})
        box_count += len(ious)
        face_count += len(expected_boxes)
    return f"{hit_count} of {face_count} faces ({hit_count / face_count:.0%}), {box_count - hit_count} false alarms"


def measure_speed(detect: DetectFunction) -> str:
    durations = []
    for pixels, _ in load_scenes()[:11]:
        image = cv2.resize(pixels, (640, 480))
        start = time.perf_counter()
        detect(image)
        durations.append(time.perf_counter() - start)
    return f"{1e3 * np.median(durations):.0f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector")
    parser.add_argument("--min-face", type=int, default=MIN_FACE)
    parser.add_argument("--speed", action="store_true")
    arguments = parser.parse_args()
    for label, detect in (
        load_hog_detectors(arguments.min_face)
        if arguments.detector == "hog"
        else load_ica_detectors(arguments.detector, arguments.min_face)
    ).items():
        print(f"{label}: {(measure_speed if arguments.speed else measure_accuracy)(detect)}")


if __name__ == "__main__":
    main()
