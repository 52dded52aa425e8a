"""Measure the built-in detection on faces truncated by the frame, and on images without people.

python -m benchmarks.detection [DIRECTORY...]

Each directory contains images of animals or objects. Only the images held out of training are used.
"""

from collections import defaultdict
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer

import mien
from benchmarks.data import read_protocol
from mien.io.images import LazyImage
from training.label_scenes import is_held_out


def _has_detection(boxes: list[mien.Box], face_box: mien.Box, offset: tuple[int, int]) -> bool:
    """Return True if one of `boxes`, shifted by `offset`, is centered in `face_box` and over 1/4 of its height."""
    for box in boxes:
        x = (box.x0 + box.x1) / 2 + offset[0]
        y = (box.y0 + box.y1) / 2 + offset[1]
        if box.height > face_box.height / 4 and face_box.x0 < x < face_box.x1 and face_box.y0 < y < face_box.y1:
            return True
    return False


def report_truncated_recall(engine: mien.Engine, fraction: float) -> None:
    """Print the recall of `engine` on portraits with `fraction` of the face box cropped off each side in turn.

    Every second portrait is upscaled threefold.
    """
    hits = defaultdict(list)
    for index, (_, path) in enumerate(read_protocol("clean", "reference")[::6]):
        scale = 1 + 2 * (index % 2)
        image = cv2.resize(LazyImage(path).pixels, None, fx=scale, fy=scale)
        height, width = image.shape[:2]
        face_box = engine.main_face(image, guess=True).box
        windows = {
            "left": (face_box.x0 + fraction * face_box.width, 0, width, height),
            "right": (0, 0, face_box.x1 - fraction * face_box.width, height),
            "top": (0, face_box.y0 + fraction * face_box.height, width, height),
            "bottom": (0, 0, width, face_box.y1 - fraction * face_box.height),
        }
        for side, window in windows.items():
            x0, y0, x1, y1 = map(int, window)
            crop = image[y0:y1, x0:x1]
            hits["find", side].append(_has_detection([face.box for face in engine.find(crop)], face_box, (x0, y0)))
            hits["locate", side].append(_has_detection(engine.locate(crop), face_box, (x0, y0)))
    recalls = (f"{method} {side} {np.mean(hits[method, side]):.0%}" for method, side in sorted(hits))
    print(f"{fraction:.0%} truncated:", ", ".join(recalls))


def main(directories: Annotated[list[Path] | None, typer.Argument()] = None) -> None:
    engine = mien.Engine()
    for fraction in (0.3, 0.5):
        report_truncated_recall(engine, fraction)
    for directory in directories or []:
        paths = [path for path in sorted(directory.rglob("*.jpg")) if is_held_out(path)]
        positive_names = [path.name for path in paths if engine.find(path)]
        print(
            f"{directory.name}: a face in {len(positive_names)} of {len(paths)} images; check for people in:",
            *positive_names,
        )


if __name__ == "__main__":
    typer.run(main)
