"""The fraction of faces in real scenes that `anonymize` obscures. The feathered rim does not count.

python -m benchmarks.anonymization [--every 4]
"""

from itertools import islice

import numpy as np
import typer

import mien
from benchmarks.protocols import load_crowd_scenes
from mien.arrays import FloatArray, ImageArray, IntArray
from mien.io.drawing import get_box_slices, obscure_faces
from mien.parallel import map_ordered

MIN_HEIGHT = 50
MIN_COVERAGE = 0.9
MIN_OPACITY = 0.95


def measure_opacity(shape: tuple[int, ...], boxes: list[mien.Box]) -> FloatArray:
    """Return each pixel's opacity when `boxes` are obscured in an image of `shape`, from a checkerboard's contrast."""
    checkerboard = (np.indices(shape[:2]).sum(axis=0) % 2 * 254).astype(np.uint8)
    return 1 - np.abs(obscure_faces(checkerboard, boxes) / 127 - 1)


def main(every: int = 1) -> None:
    engine = mien.Engine()

    def measure_scene(scene: tuple[ImageArray, IntArray]) -> tuple[list[bool], float]:
        pixels = scene[0]
        boxes = [mien.Box(*corners) for corners in scene[1].tolist()]
        opacity = measure_opacity(pixels.shape, engine.locate(pixels))
        is_obscured = [
            (opacity[get_box_slices(box, 0)] >= MIN_OPACITY).mean() >= MIN_COVERAGE
            for box in boxes
            if box.height >= MIN_HEIGHT
        ]
        for box in boxes:
            opacity[get_box_slices(box, 0.5)] = 0
        return is_obscured, opacity.mean()

    is_obscured, false_coverage = zip(
        *map_ordered(measure_scene, islice(load_crowd_scenes(), 0, None, every)), strict=True
    )
    faces = np.concatenate(is_obscured)
    print(
        f"{faces.mean():.1%} of {len(faces)} faces of {MIN_HEIGHT} px or more are at least {MIN_COVERAGE:.0%} covered"
    )
    print(f"{np.mean(false_coverage):.1%} of a scene is covered though no head is there")


if __name__ == "__main__":
    typer.run(main)
