"""How often the face tracker splits one person's track, or continues a track with another person.

Clips are made from one LFW image each. A cut joins two of them, so that a second person takes the first one's position.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.data import DATA_DIRECTORY, print_row, read_protocol
from benchmarks.degradations import Degradation, make_underexposure
from benchmarks.naming import FRAMES_PER_CLIP, apply_jitter
from mien import Engine, Face
from mien.arrays import ImageArray
from mien.io.images import LazyImage
from mien.io.video import VideoFrame, read_frames, sample_frames
from mien.parallel import map_ordered
from mien.tracking.identifier import TrackIdentifier
from mien.tracking.pipeline import DEFAULT_FRAME_RATE
from mien.tracking.tracker import FaceTracker

CLIP_COUNT = 40
LIGHT_LEVELS: dict[str, Degradation] = {
    "good": lambda pixels, _: pixels,
    "dim": make_underexposure(30),
    "dark": make_underexposure(8),
    "darker": make_underexposure(3),
}


class AnalyzedFrame(NamedTuple):
    """The `pixels` of a frame, and the `faces` that were found in it."""

    pixels: ImageArray
    faces: list[Face]


def analyze_clips(engine: Engine, degrade: Degradation) -> list[list[AnalyzedFrame]]:
    """Return `CLIP_COUNT` clips after `degrade`, with the largest face that `engine` finds in each frame."""

    def analyze_clip(job: tuple[int, tuple[str, Path]]) -> list[AnalyzedFrame]:
        seed, (_, path) = job
        rng = np.random.default_rng(seed)
        pixels = LazyImage(path).pixels
        images = [degrade(apply_jitter(pixels, index, rng), rng) for index in range(FRAMES_PER_CLIP)]
        return [AnalyzedFrame(image, engine.analyze(image)[:1]) for image in images]

    return list(map_ordered(analyze_clip, enumerate(read_protocol("clean", "probe")[:CLIP_COUNT])))


def analyze_door(engine: Engine, degrade: Degradation) -> list[AnalyzedFrame]:
    """Return the frames of ChokePoint's door after `degrade`, with the faces that `engine` finds."""
    rng = np.random.default_rng(0)
    frames = sample_frames(read_frames(DATA_DIRECTORY / "chokepoint/door.mp4"), DEFAULT_FRAME_RATE)
    images = [degrade(frame.pixels, rng) for frame in frames]
    return list(map(AnalyzedFrame, images, map_ordered(engine.analyze, images), strict=True))


def _attach_timestamps(frames: Iterable[AnalyzedFrame]) -> list[tuple[VideoFrame, list[Face]]]:
    return [(VideoFrame(index / DEFAULT_FRAME_RATE, pixels), faces) for index, (pixels, faces) in enumerate(frames)]


def has_shared_track(engine: Engine, first: list[AnalyzedFrame], second: list[AnalyzedFrame]) -> bool:
    """Return True if a track of the clip `first` gets a face of the clip `second`, which follows it."""
    tracker = FaceTracker(engine)
    tracks = [tracker.update_faces(frame, faces) for frame, faces in _attach_timestamps(first + second)]
    return bool(set().union(*tracks[: len(first)]) & set().union(*tracks[len(first) :]))


def count_appearances(engine: Engine, frames: Sequence[AnalyzedFrame]) -> int:
    """Return the number of appearances that are reported for `frames`."""
    identifier = TrackIdentifier(engine, None)
    events = [event for frame, faces in _attach_timestamps(frames) for event in identifier.process_frame(frame, faces)]
    return len([*events, *identifier.close_tracks()])


def measure_tracking(engine: Engine, clips: list[list[AnalyzedFrame]], door: list[AnalyzedFrame]) -> list[str]:
    """Return the table cells for `clips` and for the frames of the `door`."""
    appearance_counts = np.array([count_appearances(engine, clip) for clip in clips])
    missed_cut_count = sum(has_shared_track(engine, *pair) for pair in pairwise([*clips, clips[0]]))
    counts = [(appearance_counts == 0).sum(), (appearance_counts > 1).sum(), missed_cut_count]
    return [*map(str, counts), str(count_appearances(engine, door))]


def main() -> None:
    engine = Engine()
    print(f"Counts are of {CLIP_COUNT} clips and cuts. 13 people walk through the door.\n")
    columns = ["light", "clips not reported", "clips split", "cuts missed", "appearances at the door"]
    print_row(*columns)
    print_row(*["---"] * len(columns))
    for name, degrade in LIGHT_LEVELS.items():
        print_row(name, *measure_tracking(engine, analyze_clips(engine, degrade), analyze_door(engine, degrade)))


if __name__ == "__main__":
    main()
