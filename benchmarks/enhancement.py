"""Brightness and noise after `mien.enhance`, by default and with Zero-DCE: `python -m benchmarks.enhancement`.

The night streets are real, and the tone curve was tuned on them. The other sets are underexposed by simulation, so
each result can be compared with its original.
"""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

import mien
from benchmarks.data import DATA_DIRECTORY, print_row
from benchmarks.degradations import make_underexposure
from mien.arrays import ImageArray
from mien.io.images import LazyImage
from mien.preprocessing.denoiser import estimate_noise

SCENE_COUNT = 20
ELECTRONS_AT_WHITE = {"4 stops under": 250, "6 stops under": 62}


def read_images(directory_name: str, count: int | None = None) -> list[ImageArray]:
    """Return the first `count` images of the data set `directory_name`."""
    paths = sorted((DATA_DIRECTORY / directory_name).glob("*.[jp][pn]g"))
    return [LazyImage(path).pixels for path in paths[:count]]


def compute_ssim(original: ImageArray, result: ImageArray) -> float:
    """Return the structural similarity (Wang et al. 2004) of the grey levels of `original` and `result`."""
    x, y = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(float) for image in (original, result))
    mean_x, mean_y, mean_xx, mean_yy, mean_xy = (
        cv2.GaussianBlur(plane, (0, 0), 1.5) for plane in (x, y, x * x, y * y, x * y)
    )
    squared_means = mean_x**2 + mean_y**2
    luminance = (2 * mean_x * mean_y + 6.5) / (squared_means + 6.5)
    structure = (2 * (mean_xy - mean_x * mean_y) + 58.5) / (mean_xx + mean_yy - squared_means + 58.5)
    return float(np.mean(luminance * structure))


def main() -> None:
    enhancers: dict[str, Callable[[ImageArray], ImageArray]] = {
        "none": lambda image: image,
        "Zero-DCE": partial(mien.enhance, mien.Engine(light="published")),
        "default": partial(mien.enhance, mien.Engine()),
    }
    scenes = read_images("crowds")
    rng = np.random.default_rng(0)
    dark_sets = {"night streets": read_images("night")}
    for name, electron_count in ELECTRONS_AT_WHITE.items():
        dark_sets[name] = [make_underexposure(electron_count)(scene, rng) for scene in scenes[-SCENE_COUNT:]]
    print_row("images", "enhancement", "mean grey level", "noise", "SSIM")
    for name, images in dark_sets.items():
        for label, enhancer in enhancers.items():
            results = list(map(enhancer, images))
            brightness = np.mean([cv2.cvtColor(result, cv2.COLOR_RGB2GRAY).mean() for result in results])
            noise = np.mean(list(map(estimate_noise, results)))
            ssim = ""
            if name in ELECTRONS_AT_WHITE:
                ssim = f"{np.mean(list(map(compute_ssim, scenes[-SCENE_COUNT:], results, strict=True))):.2f}"
            print_row(name, label, f"{brightness:.0f}", f"{noise:.1f}", ssim)
    changes = np.array([cv2.absdiff(enhancers["default"](scene), scene).mean() for scene in scenes])
    print(f"{np.sum(changes == 0)} of {len(scenes)} ordinary scenes are unchanged.")


if __name__ == "__main__":
    main()
