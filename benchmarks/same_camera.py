"""Print the false match rate at score 3 among strangers who share one real camera, or one simulated degradation.

The degradations are held out: training/ uses none of these formulas.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations

import cv2
import numpy as np

from benchmarks.data import DATA_DIRECTORY, find_main_face, print_row, read_protocol
from mien import Engine
from mien.arrays import ComplexArray, ImageArray
from mien.io.images import ImageSource, LazyImage
from mien.parallel import map_ordered

_LFW_FACE_COUNT = 120
_CAMERAS = {
    "one webcam (NUAA)": ("nuaa/live/*/*", lambda path: path.parent.name),
    "one studio (ORL)": ("orl/*/*", lambda path: path.parent.name),
    "one door (ChokePoint)": ("chokepoint/people/*", lambda path: path.stem),
    "one room, frontal (Pointing'04)": ("pointing04/**/*+0+0.jpg", lambda path: path.name[:8]),
    "one room, from above (Pointing'04)": ("pointing04/**/*-30+0.jpg", lambda path: path.name[:8]),
}


def _warp(map_to_source: Callable[[ComplexArray], ComplexArray], image: ImageArray) -> ImageArray:
    """Resample the square `image`. `map_to_source` takes complex positions, with -1 and 1 at the edges."""
    half_side = (len(image) - 1) / 2
    steps = np.linspace(-1, 1, len(image))
    source = (map_to_source(steps + 1j * steps[:, None]) + 1 + 1j) * half_side
    return cv2.remap(image, source.real.astype("f4"), source.imag.astype("f4"), cv2.INTER_LINEAR)


def _add_rings(image: ImageArray) -> ImageArray:
    steps = np.arange(len(image)) - len(image) / 2
    gains = 1 + 0.3 * np.sin(np.hypot(steps, steps[:, None]) / 3)
    return np.asarray((image * gains[..., None]).clip(0, 255), np.uint8)


def _emboss(image: ImageArray) -> ImageArray:
    return cv2.filter2D(image, -1, np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]]))


_DEGRADATIONS: dict[str, Callable[[ImageArray], ImageArray]] = {
    "fisheye": partial(_warp, lambda z: z * (1 - 0.35 * np.cos(np.minimum(abs(z), 1) * np.pi / 2) ** 2)),
    "stretched": partial(_warp, lambda z: 0.72 * z.real + 1j * z.imag),
    "swirl": partial(_warp, lambda z: z * np.exp(0.6j * np.exp(-6 * abs(z) ** 2))),
    "rings": _add_rings,
    "double exposure": lambda image: cv2.addWeighted(image, 0.6, np.roll(image, (9, 12), (0, 1)), 0.4, 0),
    "thickened highlights": lambda image: cv2.dilate(image, np.ones((5, 5))),
    "darkened outlines": lambda image: cv2.erode(image, np.ones((5, 5))),
    "embossed": _emboss,
}


def report_false_matches(engine: Engine, title: str, names: Sequence[str], images: Sequence[ImageSource]) -> None:
    """Print the row `title` for `images`, which show the people `names`."""
    faces = list(map_ordered(partial(find_main_face, engine), images))
    names = [name for name, face in zip(names, faces, strict=True) if face]
    detected_faces = list(filter(None, faces))
    scores = engine.score(detected_faces, detected_faces)
    is_accepted = [scores[i, j] >= 3 for i, j in combinations(range(len(names)), 2) if names[i] != names[j]]
    print_row(title, f"{len(is_accepted):,}", f"{np.mean(is_accepted):.2%}")


def main() -> None:
    engine = Engine()
    print_row("strangers share", "pairs", "accepted")
    print_row(*["---"] * 3)
    for title, (pattern, get_name) in _CAMERAS.items():
        paths = sorted(DATA_DIRECTORY.glob(pattern))
        report_false_matches(engine, title, [get_name(path) for path in paths], paths)
    names, lfw_paths = zip(*read_protocol("clean", "probe")[:_LFW_FACE_COUNT], strict=True)
    for title, degrade in _DEGRADATIONS.items():
        report_false_matches(engine, title, names, [degrade(LazyImage(path).pixels) for path in lfw_paths])


if __name__ == "__main__":
    main()
