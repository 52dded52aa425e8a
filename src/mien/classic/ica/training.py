"""Hard-negative mining for the ICA detector (Sung and Poggio's bootstrap), and a plot of its basis images."""

import math
from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mien.arrays import FloatArray, ImageArray
from mien.classic.ica.detector import IcaDetector
from mien.classic.ica.patches import augment_faces
from mien.classic.ica.scan import build_pyramid, score_windows
from mien.errors import MienError

_ROUND_COUNT = 4
_NEGATIVES_PER_ROUND = 8000
_HARD_NEGATIVE_THRESHOLD = -2.0  # log odds
_TILE_SCALE = 4
_TILE_PADDING = 2


def mine_hard_negatives(
    model: IcaDetector, faces: ImageArray, scenes: Sequence[ImageArray], rng: int | None = 0
) -> IcaDetector:
    """Return a copy of `model` with a discriminative stage that is trained on its own false positives.

    Args:
        model: supplies the basis images.
        faces: (n, h, w) grey patches.
        scenes: grey images without an upright face.
        rng: the random seed.

    Raises:
        MienError: if every scene is smaller than a patch.
    """
    generator = np.random.default_rng(rng)
    scenes = [scene for scene in scenes if (np.array(scene.shape) >= model.size).all()]
    if not scenes:
        raise MienError(f"Every negative image is smaller than the patch size {model.size}; use larger images.")
    positives = augment_faces(faces, rng)
    windows_per_scene = math.ceil(_NEGATIVES_PER_ROUND / len(scenes))
    negatives = np.concatenate([sample_windows(scene, model.size, windows_per_scene, generator) for scene in scenes])
    model = model.fit_classifier(positives, negatives)
    for round_index in range(_ROUND_COUNT):
        # Early models yield enough false positives from a few scenes, so the count doubles in each round.
        scene_count = max(1, len(scenes) >> (_ROUND_COUNT - 1 - round_index))
        indices = generator.permutation(len(scenes))[:scene_count]
        negatives = np.concatenate([negatives, _find_hardest_negatives(model, (scenes[index] for index in indices))])
        model = model.fit_classifier(positives, negatives)
    return model


def sample_windows(scene: ImageArray, size: tuple[int, ...], count: int, rng: np.random.Generator) -> FloatArray:
    """Draw `count` windows of `size` from `scene`, with `rng`."""
    windows = sliding_window_view(scene, size)
    rows = rng.integers(windows.shape[0], size=count)
    columns = rng.integers(windows.shape[1], size=count)
    return np.asarray(windows[rows, columns], np.float32)


def _iterate_hard_negatives(
    model: IcaDetector, scenes: Iterable[ImageArray]
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Yield batches of the patches of `scenes` that `model` scores highly, with their scores."""
    for scene in scenes:
        for level in build_pyramid(scene, model.size):
            for _, patches, scores in score_windows(model, level):
                is_hard = scores > _HARD_NEGATIVE_THRESHOLD
                yield patches[is_hard], scores[is_hard]


def _find_hardest_negatives(model: IcaDetector, scenes: Iterable[ImageArray]) -> FloatArray:
    """Return the patches of `scenes` with the highest scores from `model`. Stop scanning once there are plenty."""
    patch_batches: list[FloatArray] = [np.empty((0, *model.size), np.float32)]
    score_batches: list[FloatArray] = [np.empty(0)]
    for patches, scores in _iterate_hard_negatives(model, scenes):
        patch_batches.append(patches)
        score_batches.append(scores)
        if sum(map(len, score_batches)) > 5 * _NEGATIVES_PER_ROUND:
            break
    hardest_indices = np.argsort(-np.concatenate(score_batches))[:_NEGATIVES_PER_ROUND]
    return np.asarray(np.concatenate(patch_batches)[hardest_indices])


def draw_basis_images(model: IcaDetector) -> ImageArray:
    """Return an RGB grid of the mean face and then the basis images of `model`. Mid-grey is zero."""
    images = np.array([model.mean_face, *model.basis])
    tiles = 127.5 + 127.5 * images / np.abs(images).max(axis=(1, 2), keepdims=True)
    column_count = math.ceil(math.sqrt(len(tiles)))
    tiles = tiles.repeat(_TILE_SCALE, axis=1).repeat(_TILE_SCALE, axis=2)
    padding = (_TILE_PADDING, _TILE_PADDING)
    tiles = np.pad(tiles, ((0, -len(tiles) % column_count), padding, padding), constant_values=255)
    grid = np.vstack([np.hstack(row) for row in tiles.reshape(-1, column_count, *tiles.shape[1:])])
    return cv2.cvtColor(grid.astype(np.uint8), cv2.COLOR_GRAY2RGB)
