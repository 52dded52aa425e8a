"""Park and Rhee's table: faces against non-faces by ICA and by PCA, and with Mien's discriminative stage."""

import zipfile
from collections.abc import Callable
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.classic.ica.detector import IcaDetector
from mien.classic.ica.patches import (
    PATCH_SIZE,
    downscale_scene,
    load_patches_and_scene,
    rotate_scenes,
    to_grey,
)
from mien.classic.ica.training import sample_windows
from mien.evaluation.metrics import DetCurve
from mien.io.images import LazyImage
from mien.reproduction.datasets import CBCL, CBCL_ARRAYS, DatasetError, list_directory_images, sample_evenly
from mien.reproduction.figures import draw_curves, draw_image_grid, scale_to_grey
from mien.reproduction.results import Figure, Reproduction, Table, compute_percentage, describe_effect
from mien.reproduction.runner import ExperimentRunner

type _ScoreFunction = Callable[[ImageArray], FloatArray]

# The sizes of the paper's sets.
_TRAINING_FACE_COUNT = 380
_TEST_FACE_COUNT = 876
_TEST_NONFACE_COUNT = 9000

_CBCL_DIRECTORIES = {
    "train_faces": "train/face",
    "train_nonfaces": "train/non-face",
    "test_faces": "test/face",
    "test_nonfaces": "test/non-face",
}
_CBCL_SIZE = (19, 19)
_NONFACE_DIRECTORY = "non-face"
_MIN_FACE_COUNT = 30
_MAX_IMAGE_COUNT = 800  # bounds the run time
_LAYOUT = f"at least {_MIN_FACE_COUNT} images of faces, and optionally images without faces in {_NONFACE_DIRECTORY}/"
_TILES_PER_ROW = 8

_ICA = "ICA, 80"
_ICA_PARTS = "ICA, 40 (--principal 40)"
_PCA = "PCA, 100"
_CORRELATION = "correlation with the mean face"
_DISCRIMINATIVE = "ICA, 80, discriminative"


class _Patches(NamedTuple):
    """(n, h, w) grey `faces` and `nonfaces`."""

    faces: ImageArray
    nonfaces: ImageArray


class _Dataset(NamedTuple):
    """Patches for `training`, for `tuning` the threshold and for the `test`. `hard_faces` are from another source."""

    description: str
    training: _Patches
    tuning: _Patches
    test: _Patches
    hard_faces: ImageArray | None = None


def run_experiment(directory: Path, runner: ExperimentRunner) -> Reproduction:
    """Run the experiment with `runner` on CBCL under `directory`, or on the images in it."""
    dataset = _load_cbcl(directory, runner) or _load_own_images(directory, runner)
    faces, nonfaces = dataset.training
    trainers = {
        "PCA, 30": partial(IcaDetector.fit, faces, components=30, basis="pca"),
        _PCA: partial(IcaDetector.fit, faces, components=100, basis="pca"),
        _ICA: partial(IcaDetector.fit, faces),
        _ICA_PARTS: partial(IcaDetector.fit, faces, principal=40),
        "PCA, 80, discriminative": partial(IcaDetector.fit, faces, nonfaces, basis="pca"),
        _DISCRIMINATIVE: partial(IcaDetector.fit, faces, nonfaces),
    }
    models = dict(zip(trainers, runner.map_tasks("Training", lambda fit: fit(), [*trainers.values()]), strict=True))
    score_functions: dict[str, _ScoreFunction] = {_CORRELATION: partial(models[_PCA].score, rule="correlation")}
    score_functions |= {label: model.score for label, model in models.items()}

    curves = {}
    for label in (_CORRELATION, "PCA, 30", _PCA, _ICA, _DISCRIMINATIVE):
        curve = DetCurve.from_scores(*map(score_functions[label], dataset.test))
        curves[label] = (100 * curve.fmr, 100 * (1 - curve.fnmr))
    curves["paper: ICA, 80"] = (np.array([2.9]), np.array([98.6]))
    axis_labels = ("non-faces accepted, %", "faces accepted, %")
    roc_figure = draw_curves("ROC curves.", curves, axis_labels, xscale="log", xlim=(0.1, 100), ylim=(70, 100.5))
    return Reproduction(
        "Face detection by independent components (Park and Rhee)",
        f"{dataset.description} {len(faces)} faces train each model, and {len(nonfaces)} non-faces the discriminative "
        f"stage. The threshold is set at the equal error rate (EER) of {len(dataset.tuning.faces)} other faces. "
        f"The test has {len(dataset.test.faces)} faces and {len(dataset.test.nonfaces)} non-faces. Its two rates "
        "at that threshold differ as far as its patches differ from those; its own EER needs no threshold.",
        "Other data, so compare the trends only: 380 training faces of 20x20 pixels, and a test of 876 faces and "
        "9,000 non-faces. It has no discriminative stage.",
        [_tabulate_rates(score_functions, dataset)],
        [_draw_bases(models, dataset), roc_figure],
    )


def _load_cbcl(directory: Path, runner: ExperimentRunner) -> _Dataset | None:
    """Load CBCL from `directory` with `runner`, as images or as one .npz file. Return None if it is not there."""
    if root := CBCL.find_root(directory):
        arrays = {}
        for key, subdirectory in _CBCL_DIRECTORIES.items():
            paths = sample_evenly(list_directory_images(root / subdirectory), _TEST_NONFACE_COUNT)
            arrays[key] = np.array([*runner.map_files(f"Reading {subdirectory}", _read_cbcl_patch, paths).values()])
    elif paths := [directory] if directory.suffix == ".npz" else CBCL_ARRAYS.find_files(directory):
        try:
            with np.load(paths[0], allow_pickle=False) as archive:
                arrays = {key: archive[key] for key in _CBCL_DIRECTORIES}
        except (EOFError, KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise DatasetError(directory, f"has an unreadable {paths[0].name} ({error})", [CBCL], _LAYOUT) from error
    else:
        return None
    min_counts = {"train_faces": 2 * _TRAINING_FACE_COUNT + _TEST_FACE_COUNT, "train_nonfaces": 2000}
    for key, subdirectory in _CBCL_DIRECTORIES.items():
        if arrays[key].shape[1:] != _CBCL_SIZE or len(arrays[key]) < min_counts.get(key, 1):
            raise DatasetError(directory, f"has a CBCL whose {subdirectory} is incomplete", [CBCL], _LAYOUT)

    rng = np.random.default_rng(0)
    # Neighbouring patches often show one photograph, so the test faces are a block and not a random draw.
    faces = rng.permutation(arrays["train_faces"][:-_TEST_FACE_COUNT])
    nonfaces, tuning_nonfaces = np.split(rng.permutation(arrays["train_nonfaces"]), [-1000])
    return _Dataset(
        f"{CBCL.name} in {directory}, 19x19 pixels. The test faces are the last of its training set; its own test "
        "faces come from another source, and are harder.",
        _Patches(faces[:_TRAINING_FACE_COUNT], nonfaces),
        _Patches(faces[-_TRAINING_FACE_COUNT:], tuning_nonfaces),
        _Patches(arrays["train_faces"][-_TEST_FACE_COUNT:], arrays["test_nonfaces"]),
        arrays["test_faces"],
    )


def _read_cbcl_patch(path: Path) -> ImageArray:
    return cv2.resize(to_grey(LazyImage(path).pixels), _CBCL_SIZE, interpolation=cv2.INTER_AREA)


def _load_own_images(directory: Path, runner: ExperimentRunner) -> _Dataset:
    """Crop faces and non-faces from the images in `directory` with `runner`, and split each into three blocks."""
    nonface_paths = list_directory_images(directory / _NONFACE_DIRECTORY)
    face_paths = sorted(set(list_directory_images(directory)) - set(nonface_paths))
    load_image = partial(load_patches_and_scene, runner.create_engine())
    results = runner.map_files("Cropping faces", load_image, sample_evenly(face_paths, _MAX_IMAGE_COUNT)).values()
    faces = np.array([*chain.from_iterable(patches for patches, _ in results)])
    if len(faces) < _MIN_FACE_COUNT:
        raise DatasetError(directory, f"has {len(faces)} uncovered, near-frontal faces", [CBCL], _LAYOUT)

    if nonface_paths:
        nonface_source = f"the images in {_NONFACE_DIRECTORY}/"
        paths = sample_evenly(nonface_paths, _MAX_IMAGE_COUNT)
        scenes = [*runner.map_files("Reading non-faces", lambda path: downscale_scene(LazyImage(path)), paths).values()]
    else:
        nonface_source = "rotated copies of the images"
        scenes = rotate_scenes([scene for _, scene in results])
    size = (PATCH_SIZE, PATCH_SIZE)
    scenes = [scene for scene in scenes if min(scene.shape) >= PATCH_SIZE]
    if len(scenes) < 3:
        raise DatasetError(directory, f"has {len(scenes)} usable non-face images, expected 3 or more", [CBCL], _LAYOUT)
    rng = np.random.default_rng(0)
    window_count = _TEST_NONFACE_COUNT // len(scenes)
    windows = [sample_windows(scene, size, 1 if scene.shape == size else window_count, rng) for scene in scenes]
    # Blocks of neighbouring files keep most people, and most scenes, in one split.
    training, tuning, test = map(
        _Patches, np.array_split(faces, 3), np.array_split(np.concatenate(windows), 3), strict=True
    )
    description = f"Faces from {directory}, 20x20 pixels. The non-faces are random windows of {nonface_source}."
    return _Dataset(description, training, tuning, test)


def _compute_balanced_threshold(face_scores: FloatArray, nonface_scores: FloatArray) -> float:
    """Return the threshold at which equal fractions of `face_scores` and `nonface_scores` are misclassified."""
    equal_error_rate = DetCurve.from_scores(face_scores, nonface_scores).equal_error_rate
    return float(np.quantile(face_scores, equal_error_rate) + np.quantile(nonface_scores, 1 - equal_error_rate)) / 2


def _tabulate_rates(score_functions: dict[str, _ScoreFunction], dataset: _Dataset) -> Table:
    """Tabulate the test rates of `score_functions` on `dataset`."""
    rows = {}
    outcomes = {}
    for label, compute_scores in score_functions.items():
        threshold = _compute_balanced_threshold(*map(compute_scores, dataset.tuning))
        face_scores, nonface_scores = map(compute_scores, dataset.test)
        rows[label] = [
            compute_percentage(face_scores >= threshold),
            compute_percentage(nonface_scores < threshold),
            100 * DetCurve.from_scores(face_scores, nonface_scores).equal_error_rate,
        ]
        if dataset.hard_faces is not None:
            hard_scores = compute_scores(dataset.hard_faces)
            rows[label].append(100 * DetCurve.from_scores(hard_scores, nonface_scores).equal_error_rate)
        # Comparing at each model's own test EER separates its quality from the luck of its tuned threshold.
        test_threshold = _compute_balanced_threshold(face_scores, nonface_scores)
        outcomes[label] = np.concatenate([face_scores >= test_threshold, nonface_scores < test_threshold])
    columns = ["faces accepted", "non-faces rejected", "EER", "EER on harder faces"][: len(rows[_ICA])]
    paper_rows = {"PCA, 30": [91.2, 88.1], _PCA: [93.5, 93.7], _ICA: [98.6, 97.1]}
    comparisons = [
        ("ICA", _ICA, "PCA with 100 components", _PCA),
        ("ICA", _ICA, _CORRELATION, _CORRELATION),
        ("The discriminative stage", _DISCRIMINATIVE, "the published rule", _ICA),
    ]
    means_format = "{:.1%} against {:.1%} correct at the EER"
    return Table(
        "Table 1. Classification of patches, by basis and number of basis images: %",
        columns,
        rows,
        {label: [*values, None, None][: len(columns)] for label, values in paper_rows.items()},
        [
            describe_effect(name, baseline_name, outcomes[label], outcomes[baseline], means_format)
            for name, label, baseline_name, baseline in comparisons
        ],
    )


def _draw_bases(models: dict[str, IcaDetector], dataset: _Dataset) -> Figure:
    """Draw patches of `dataset`, and the leading basis images of `models`."""
    rows = {
        "faces": sample_evenly(list(dataset.training.faces), _TILES_PER_ROW),
        "non-faces": sample_evenly(list(dataset.training.nonfaces), _TILES_PER_ROW),
    }
    for label, model in {"PCA": models[_PCA], "ICA of 40": models[_ICA_PARTS], "ICA of 200": models[_ICA]}.items():
        for index, images in enumerate(batched(model.basis[: 2 * _TILES_PER_ROW], _TILES_PER_ROW, strict=False)):
            start = index * _TILES_PER_ROW
            rows[f"{label}, {start + 1}-{start + len(images)}"] = list(map(scale_to_grey, images))
    caption = (
        "Training patches, and the leading basis images of PCA and of ICA on at most 40 and 200 principal components."
    )
    return draw_image_grid(caption, rows)
