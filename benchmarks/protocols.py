"""The verification protocols: a listing of references and probes, and the degradation that is applied to the probes."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.chokepoint import read_door_frames, read_door_references
from benchmarks.data import DATA_DIRECTORY, read_protocol
from benchmarks.degradations import (
    Degradation,
    add_flicker_bands,
    add_watermark,
    apply_defocus,
    make_underexposure,
    reduce_resolution,
    simulate_faded_print,
)
from mien.arrays import ImageArray, IntArray
from mien.io.images import LazyImage

_TIGHTLY_CROPPED_LISTINGS = {"shadow", "cfp", "mask"}
_MARGIN_RATIO = 0.3
_DOOR_FRAMES_PER_WALK = 8


class VerificationProtocol(NamedTuple):
    """`title` labels the table row, and `listing` names a CSV file that `benchmarks.listings` writes."""

    title: str
    listing: str
    degradation: Degradation | None = None
    is_centered: bool = True  # if False, the labelled face is the largest one instead of the most central

    def load_images(self, role: str, stride: int = 1) -> Iterator[tuple[str, ImageArray]]:
        """Yield (person, RGB image) for every `stride`-th entry with `role`.

        Tight crops get a black margin, without which some detectors miss the face.
        """
        rng = np.random.default_rng(0)
        for person, path in read_protocol(self.listing, role)[::stride]:
            image = LazyImage(path).pixels
            if self.listing in _TIGHTLY_CROPPED_LISTINGS:
                margin = round(_MARGIN_RATIO * max(image.shape))
                image = np.pad(image, ((margin, margin), (margin, margin), (0, 0)))
            yield person, self.degradation(image, rng) if self.degradation and role == "probe" else image


class DoorProtocol(VerificationProtocol):
    """ChokePoint, whose probes are video frames and have no listing."""

    def load_images(self, role: str, stride: int = 1) -> Iterator[tuple[str, ImageArray]]:
        """Yield (person, RGB image) for every `stride`-th image with `role`."""
        images = read_door_frames(_DOOR_FRAMES_PER_WALK) if role == "probe" else read_door_references()
        return islice(images, 0, None, stride)


PROTOCOLS = {
    "clean": VerificationProtocol("clean (LFW)", "clean"),
    "dim": VerificationProtocol("dim", "clean", make_underexposure(30)),
    "dark": VerificationProtocol("dark", "clean", make_underexposure(8)),
    "darker": VerificationProtocol("darker", "clean", make_underexposure(3)),
    "blur": VerificationProtocol("blurred", "clean", apply_defocus),
    "tiny": VerificationProtocol("far, about 16 px wide", "clean", reduce_resolution),
    "shadow": VerificationProtocol("hard shadow (Yale B)", "shadow"),
    "turned": VerificationProtocol("half turned (Pointing'04)", "turned"),
    "profile": VerificationProtocol("profile (Pointing'04)", "profile"),
    "cfp": VerificationProtocol("profile (CFP)", "cfp"),
    "mask": VerificationProtocol("masked (MFR2)", "mask"),
    "dim-cfp": VerificationProtocol("dim profile (CFP)", "cfp", make_underexposure(30)),
    "dim-mask": VerificationProtocol("dim and masked", "mask", make_underexposure(30)),
    "bands": VerificationProtocol("flicker bands", "clean", add_flicker_bands),
    "watermark": VerificationProtocol("watermark", "clean", add_watermark),
    "faded": VerificationProtocol("faded print", "clean", simulate_faded_print),
    "webcam": VerificationProtocol("one webcam (NUAA)", "webcam"),
    "door": DoorProtocol("one door (ChokePoint)", "door", is_centered=False),
}


def load_crowd_scenes() -> Iterator[tuple[ImageArray, IntArray]]:
    """Yield each crowd image with its ground-truth boxes.

    crowds/boxes.csv has one row per face: file, width, height, x0, y0, x1, y1. The image is resized to that width and
    height, to which the box coordinates refer.
    """
    boxes_by_scene = defaultdict[tuple[Path, int, int], list[list[int]]](list)
    with (DATA_DIRECTORY / "crowds/boxes.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            scene_key = DATA_DIRECTORY / "crowds" / row["file"], int(row["width"]), int(row["height"])
            boxes_by_scene[scene_key].append([int(row[edge]) for edge in ("x0", "y0", "x1", "y1")])
    for (path, *size), boxes in boxes_by_scene.items():
        yield cv2.resize(LazyImage(path).pixels, size, interpolation=cv2.INTER_CUBIC), np.array(boxes)
