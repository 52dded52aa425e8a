"""Liveness results on single frames of real people, prints and screens: as they are, and degraded.

python -m benchmarks.liveness [--screens DIRECTORY] [--frames-per-walk N]

Each face is detected in the original frame, so that a variant measures the classifier and not the detector.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer

from benchmarks.chokepoint import read_door_frames
from benchmarks.data import DATA_DIRECTORY, print_row
from benchmarks.degradations import Degradation, make_underexposure
from mien.arrays import ImageArray
from mien.engine import Engine
from mien.io.images import LazyImage
from mien.liveness.classifier import check_face_liveness
from mien.parallel import map_ordered
from mien.types import Box

_SMALL_SCALE = 0.4
_JPEG_QUALITY = 60

dim_image = make_underexposure(electrons_at_white=100)


def convert_to_grey(image: ImageArray, _rng: np.random.Generator) -> ImageArray:
    """Return `image` with its luma in all three channels."""
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def shrink_and_compress(image: ImageArray, _rng: np.random.Generator) -> ImageArray:
    """Return `image` at 0.4 of its size, after JPEG compression."""
    small = cv2.resize(image[..., ::-1], None, fx=_SMALL_SCALE, fy=_SMALL_SCALE, interpolation=cv2.INTER_AREA)
    return LazyImage(cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()).pixels


VARIANTS: dict[str, Degradation] = {
    "as they are": lambda image, _rng: image,
    "small, as JPEG": shrink_and_compress,
    "dimmed": dim_image,
    "grey": convert_to_grey,
    "grey and dimmed": lambda image, rng: convert_to_grey(dim_image(image, rng), rng),
}


def read_images(directory: Path) -> Iterator[ImageArray]:
    """Yield the JPEG images under `directory`."""
    for path in sorted(directory.rglob("*.jpg")):
        yield LazyImage(path).pixels


def check_variants(engine: Engine, indexed_image: tuple[int, ImageArray]) -> dict[str, bool | None]:
    """Return each variant's `is_live` for the largest face in `indexed_image`, whose index seeds the noise."""
    seed, image = indexed_image
    is_live_by_variant = {}
    for detection in engine.find(image)[:1]:
        for name, degrade in VARIANTS.items():
            variant = LazyImage(degrade(image, np.random.default_rng(seed)))
            box = Box(*np.multiply(detection.box, variant.height / len(image)))
            is_live_by_variant[name] = check_face_liveness(variant, box).is_live
    return is_live_by_variant


def main(screen_directory: Annotated[Path | None, typer.Option("--screens")] = None, frames_per_walk: int = 8) -> None:
    """Print the percentage of faces called live, and the percentage called a spoof. The rest are undecided."""
    readers: dict[str, Callable[[], Iterator[ImageArray]]] = {
        "NUAA, live": partial(read_images, DATA_DIRECTORY / "nuaa/live"),
        "ChokePoint, live": lambda: (frame for _, frame in read_door_frames(frames_per_walk)),
        "NUAA, prints": partial(read_images, DATA_DIRECTORY / "nuaa/print"),
    }
    if screen_directory:
        readers["screens"] = partial(read_images, screen_directory)
    check_image = partial(check_variants, Engine())
    print_row("live / spoof, %", "faces", *VARIANTS)
    print_row(*["---"] * (len(VARIANTS) + 2))
    for set_name, read_set in readers.items():
        results = [
            is_live_by_variant
            for is_live_by_variant in map_ordered(check_image, enumerate(read_set()))
            if is_live_by_variant
        ]
        cells = []
        for name in VARIANTS:
            counts = Counter(is_live_by_variant[name] for is_live_by_variant in results)
            cells.append(f"{100 * counts[True] / len(results):.0f} / {100 * counts[False] / len(results):.0f}")
        print_row(set_name, len(results), *cells)


if __name__ == "__main__":
    typer.run(main)
