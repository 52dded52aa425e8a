"""Accuracy and realism of `mien.restore` in a black hole on LFW faces, and a sheet of real masks from MFR2.

Mien gets the occluded image and its mask, and must detect the face itself.
"""

import logging
import time
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Annotated, get_args

import numpy as np
import typer

import mien
from benchmarks.data import DATA_DIRECTORY, print_row, read_protocol
from benchmarks.perceptual import HoleFeatures, compute_detail_ratio, compute_frechet_distance, compute_paired_distance
from mien.arrays import BoolArray, ImageArray
from mien.classic.kpca.textures import RestorationMethod
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import fit_head
from mien.io.drawing import save_image
from mien.io.images import LazyImage
from mien.reproduction.inpainting import compute_psnr, inpaint_telea
from mien.restoration.restore import restore

PERSON_COUNT = 100
HOLES = {
    "eyes": np.s_[100:126, 85:165],
    "one eye": np.s_[100:126, 85:123],
    "nose and mouth": np.s_[124:178, 94:156],
}
SHEET_ALIGNMENT = AlignmentTemplate.from_extent(160, 210)
SHEET_SHAPE = (4, 8)  # rows and columns of faces


def inpaint_mien(engine: mien.Engine, method: RestorationMethod, occluded: ImageArray, mask: BoolArray) -> ImageArray:
    try:
        return restore(engine, occluded, mask, method=method).pixels
    except mien.FaceError:
        return occluded  # an undetected face keeps its hole, and is included in the mean


def measure_quality(engine: mien.Engine) -> None:
    people = sorted(directory for directory in (DATA_DIRECTORY / "lfw").iterdir() if directory.is_dir())
    indices = np.random.default_rng(0).permutation(len(people))[:PERSON_COUNT]
    originals = [LazyImage(min(people[index].iterdir())).pixels for index in indices]
    heads = [fit_head(engine.main_face(image, guess=True).landmarks) for image in originals]
    extract_features = HoleFeatures()
    inpainters = {"Telea": inpaint_telea}
    inpainters |= {method: partial(inpaint_mien, engine, method) for method in get_args(RestorationMethod)[::-1]}
    print_row("hole", "method", "PSNR", "paired distance", "Fréchet distance", "detail")
    for name, window in HOLES.items():
        mask = np.zeros(originals[0].shape[:2], bool)
        mask[window] = True
        original_features = extract_features(originals, mask, heads)
        for label, inpainter in inpainters.items():
            results = [inpainter(image * ~mask[..., None], mask) for image in originals]
            features = extract_features(results, mask, heads)
            pairs = list(zip(originals, results, strict=True))
            print_row(
                name,
                label,
                f"{np.mean([compute_psnr(*pair, mask) for pair in pairs]):.1f}",
                f"{compute_paired_distance(original_features, features):.3f}",
                f"{compute_frechet_distance(original_features, features):.3f}",
                f"{np.mean([compute_detail_ratio(*pair, mask) for pair in pairs]):.0%}",
            )


def save_mask_sheet(engine: mien.Engine, path: Path) -> None:
    """Write a sheet of masked faces to `path`, each above its restoration by `engine`."""
    row_count, column_count = SHEET_SHAPE
    tiles = []
    for _, image_path in read_protocol("mask", "probe")[1::2][: row_count * column_count]:
        transform = engine.find(image_path)[0].head.crop_transform
        images = LazyImage(image_path).pixels, restore(engine, image_path).pixels
        tiles.append(np.vstack([SHEET_ALIGNMENT.warp(image, transform) for image in images]))
    save_image(np.vstack([np.hstack(row) for row in batched(tiles, column_count, strict=True)]), path)
    print(f"Wrote {path}.")


def measure_speed() -> None:
    engine = mien.Engine()
    portraits = [path for _, path in read_protocol("clean", "reference")[:40]]
    masked = [path for _, path in read_protocol("mask", "probe")[:40]]
    mask = np.zeros((250, 250), bool)
    mask[130:190, 85:165] = True
    jobs = {
        "analyze": (engine.analyze, portraits),
        "restore, marked": (partial(restore, engine, mask=mask), portraits),
        "restore, found": (partial(restore, engine), [path for path in masked if engine.find(path)]),
    }
    medians = {}
    for label, (job, paths) in jobs.items():
        durations = []
        for path in paths:
            start = time.perf_counter()
            job(path)
            durations.append(time.perf_counter() - start)
        medians[label] = np.median(durations)
        print(f"{label}: {1e3 * medians[label]:.1f} ms, {medians[label] / medians['analyze']:.1f} analyze calls")


def main(
    sheet: Path = Path("restoration-sheet.png"), is_timed: Annotated[bool, typer.Option("--speed")] = False
) -> None:
    if is_timed:
        measure_speed()
    else:
        logging.getLogger("mien").setLevel(logging.ERROR)
        engine = mien.Engine()
        save_mask_sheet(engine, sheet)
        measure_quality(engine)


if __name__ == "__main__":
    typer.run(main)
