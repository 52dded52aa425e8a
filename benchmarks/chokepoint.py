"""ChokePoint's door: a video of 13 people who walk through it one by one, and one image of each."""

import csv
from collections import deque
from collections.abc import Iterator

import numpy as np

from benchmarks.data import DATA_DIRECTORY
from mien.arrays import ImageArray
from mien.io.images import LazyImage
from mien.io.video import read_frames

_DIRECTORY = DATA_DIRECTORY / "chokepoint"


def read_door_references() -> Iterator[tuple[str, ImageArray]]:
    """Yield each person with their reference image, which is a frame of the same walk."""
    for path in sorted((_DIRECTORY / "people").iterdir()):
        yield path.stem, LazyImage(path).pixels


def read_door_frames(frames_per_walk: int) -> Iterator[tuple[str, ImageArray]]:
    """Yield (person, frame) for `frames_per_walk` evenly spaced frames of each walk."""
    pending = deque[tuple[float, str]]()
    with (_DIRECTORY / "walks.csv").open(encoding="utf-8") as file:
        for walk in csv.DictReader(file):
            timestamps = np.linspace(float(walk["from_seconds"]), float(walk["to_seconds"]), frames_per_walk)
            pending.extend((timestamp, walk["person"]) for timestamp in timestamps)
    for frame in read_frames(_DIRECTORY / "door.mp4"):
        if pending and frame.time >= pending[0][0]:
            yield pending.popleft()[1], frame.pixels
