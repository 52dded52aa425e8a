"""The four tables of Noh, Hong and Ko: rank-1 identification by eigenfaces. An undetected face counts as an error."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple, get_args

import cv2
import numpy as np

from mien.arrays import BoolArray, FloatArray, ImageArray
from mien.classic.cylinder.eigenfaces import DEFAULT_COMPONENT_COUNT, FACE_ALIGNMENT, CropMode, Eigenfaces, crop_face
from mien.classic.cylinder.warp import Cylinder
from mien.classic.subspace import Subspace
from mien.engine import Engine
from mien.io.crops import warp_crop
from mien.io.images import LazyImage
from mien.preprocessing.exposure import brighten_face
from mien.reproduction.datasets import POINTING, DatasetError
from mien.reproduction.figures import draw_curves, draw_image_grid, scale_to_grey
from mien.reproduction.poses import (
    PEOPLE_WITH_POSES_LAYOUT,
    PosedImage,
    list_own_images,
    list_pointing_images,
    select_most_frontal,
)
from mien.reproduction.results import Figure, Reproduction, Table, compute_percentage, describe_effect
from mien.reproduction.runner import ExperimentRunner
from mien.scoring.fusion import FusionRule, RankProbabilities, fuse_rankings

type _ImageFilter = Callable[[PosedImage], bool]

_MAX_ANGLE = 30
_MIN_TRAINING_COUNT = 3
_LEVEL_TILTS = (-10, 10)
_TILT_RANGES = {
    "raised over 20°": (20, 90),
    "raised 10-20°": (10, 20),
    "level": _LEVEL_TILTS,
    "lowered 10-20°": (-20, -10),
    "lowered over 20°": (-90, -20),
}
_STEREO_PAN_RANGE = (20, 40)  # between two images that simulate a stereo pair
_THUMBNAIL_SIZE = (92, 112)  # ORL's
_EXAMPLE_COUNT = 7
_MODE_LABELS: dict[CropMode, str] = {
    "head": "no warp, centred on the head",
    "none": "no warp, centred on the eyes",
    "yaw": "yaw warp",
    "pitch": "yaw warp, pitch warp if raised",
}
_BASELINE_NAMES: dict[CropMode, str] = {"head": "a crop around the head", "none": "a crop around the eyes"}


class _Sample(NamedTuple):
    """An `image` with its grey `thumbnail`, and its crop in each mode. `crops` is empty if no face was detected."""

    image: PosedImage
    thumbnail: ImageArray
    crops: dict[CropMode, ImageArray]
    yaw: float


class _Protocol(NamedTuple):
    """`training` samples with a detected face, and the `test` samples of the same people."""

    training: list[_Sample]
    test: list[_Sample]

    def fit_model(self, mode: CropMode) -> Eigenfaces:
        crops = [sample.crops[mode] for sample in self.training]
        return Eigenfaces.fit(crops, [sample.image.person for sample in self.training], warp=mode)

    def compute_outcomes(self, mode: CropMode) -> BoolArray:
        """Return whether each test sample is identified correctly from its crop in `mode`."""
        if not self.test:
            return np.zeros(0, bool)
        model = self.fit_model(mode)
        return np.array(
            [
                bool(sample.crops) and model.nearest([sample.crops[mode]]) == [sample.image.person]
                for sample in self.test
            ]
        )


def run_experiment(directory: Path, runner: ExperimentRunner) -> Reproduction:
    """Run the experiment with `runner` on Pointing'04 under `directory`, or on its subdirectories of people."""
    if images := list_pointing_images(directory, _MAX_ANGLE, _MAX_ANGLE):
        source = POINTING.name
        protocol = "Session 1 trains and session 2 tests. Poses are the nominal ones, in steps of 15°."
    else:
        images = list_own_images(directory)
        source = "Images"
        protocol = "The first half of each person's images trains, and the rest tests. Poses are estimated."
    samples = list(runner.map_files("Cropping faces", partial(_load_sample, runner.create_engine()), images).values())
    all_poses = _build_protocol(samples, lambda image: True)
    if not all_poses.test:
        raise DatasetError(directory, "has too few labelled faces", [POINTING], PEOPLE_WITH_POSES_LAYOUT)

    table_builders: list[Callable[[Sequence[_Sample]], Table | None]] = [
        _tabulate_yaw_warp,
        _tabulate_one_image,
        _tabulate_pitch_warp,
        _tabulate_fusion,
        _tabulate_all,
    ]
    tables = runner.map_tasks("Training eigenfaces", lambda build: build(samples), table_builders)
    person_count = len({sample.image.person for sample in samples})
    undetected_count = sum(not sample.crops for sample in samples)
    return Reproduction(
        "The cylinder model and a stereo camera (Noh, Hong and Ko, 2004)",
        f"{source} in {directory}: {len(samples)} images of {person_count} people. {protocol} Heads and eyes are "
        f"located automatically, and images with no detected face ({undetected_count}) count as errors.",
        "Other data, so compare the trends only: 21 people with 10 training and 10 test images each, heads and eyes "
        "located beforehand, and pitch from a stereo camera. Its table 2 uses the 30 people of the Achermann database.",
        [table for table in tables if table],
        [_draw_warps(all_poses.test + all_poses.training), _draw_eigenfaces(all_poses), _draw_accuracy(all_poses)],
    )


def _load_sample(engine: Engine, labeled_image: PosedImage) -> _Sample:
    """Crop the largest face that `engine` detects in `labeled_image`."""
    image = LazyImage(labeled_image.path)
    detections = engine.find(image)
    grey = cv2.cvtColor(image.decode_at_scale(image.decoded_scale)[0], cv2.COLOR_RGB2GRAY)
    thumbnail = cv2.resize(grey, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
    if not detections:
        return _Sample(labeled_image, thumbnail, {}, 0)
    cylinder = Cylinder.from_landmarks(detections[0].landmarks, detections[0].head)
    crops = {mode: brighten_face(crop_face(partial(warp_crop, image), cylinder, mode)) for mode in _MODE_LABELS}
    return _Sample(labeled_image.fill_pose(detections[0]), thumbnail, crops, cylinder.yaw)


def _make_pose_filter(max_pan: float, tilt_range: tuple[float, float] = _LEVEL_TILTS) -> _ImageFilter:
    return lambda image: abs(image.pan) <= max_pan and tilt_range[0] < image.tilt <= tilt_range[1]


def _build_protocol(
    samples: Sequence[_Sample], training_filter: _ImageFilter, test_filter: _ImageFilter | None = None
) -> _Protocol:
    """Select from `samples` by `training_filter` and `test_filter`, which is the same by default."""
    training = [sample for sample in samples if sample.image.is_training and training_filter(sample.image)]
    training = [sample for sample in training if sample.crops]
    people = {sample.image.person for sample in training}
    if len(training) < _MIN_TRAINING_COUNT or len(people) < 2:
        return _Protocol([], [])
    test = [sample for sample in samples if not sample.image.is_training and sample.image.person in people]
    return _Protocol(training, [sample for sample in test if (test_filter or training_filter)(sample.image)])


def _measure_protocols(
    protocols: Sequence[_Protocol], modes: Sequence[CropMode]
) -> tuple[dict[str, Sequence[float | None]], dict[CropMode, list[BoolArray]]]:
    """Return table rows with a column for each of `protocols`, and the per-image outcomes, for each of `modes`."""
    outcomes = {mode: [protocol.compute_outcomes(mode) for protocol in protocols] for mode in modes}
    rows: dict[str, Sequence[float | None]] = {"test images": [len(protocol.test) for protocol in protocols]}
    rows |= {_MODE_LABELS[mode]: list(map(compute_percentage, outcomes[mode])) for mode in modes}
    return rows, outcomes


def _describe_yaw_warp(outcomes: Mapping[CropMode, list[BoolArray]], scope: str) -> list[str]:
    """Compare the yaw warp with both baselines on the last protocol of `outcomes`, which `scope` names."""
    if not outcomes["yaw"][-1].size:
        return []
    return [
        describe_effect(f"{scope}, the yaw warp", baseline, outcomes["yaw"][-1], outcomes[mode][-1])
        for mode, baseline in _BASELINE_NAMES.items()
    ]


def _tabulate_yaw_warp(samples: Sequence[_Sample]) -> Table:
    max_pans = (10, 20, 30)
    protocols = [_build_protocol(samples, _make_pose_filter(max_pan)) for max_pan in max_pans]
    rows, outcomes = _measure_protocols(protocols, ("head", "none", "yaw"))
    return Table(
        "Table 1. The yaw warp on level heads, trained and tested over one range of pans: rank 1, %",
        [f"±{max_pan}°" for max_pan in max_pans],
        rows,
        {"no warp": [87.6, 67.6, 61.4], "yaw warp": [96.2, 98.6, 94.8]},
        _describe_yaw_warp(outcomes, "Within ±30°"),
    )


def _tabulate_one_image(samples: Sequence[_Sample]) -> Table:
    frontal_images = set(select_most_frontal([sample.image for sample in samples if sample.crops]))
    test_filters = (_make_pose_filter(_MAX_ANGLE), lambda image: True)
    protocols = [_build_protocol(samples, frontal_images.__contains__, test_filter) for test_filter in test_filters]
    rows, outcomes = _measure_protocols(protocols, ("head", "none", "yaw"))
    return Table(
        "Table 2. One frontal training image per person: rank 1, %",
        ["level heads", "all poses"],
        rows,
        {"a full 3D model": [None, 65.3], "yaw warp": [None, 84.0]},
        _describe_yaw_warp(outcomes, "Over all poses"),
    )


def _tabulate_pitch_warp(samples: Sequence[_Sample]) -> Table:
    protocols = [
        _build_protocol(samples, _make_pose_filter(_MAX_ANGLE), _make_pose_filter(_MAX_ANGLE, tilt_range))
        for tilt_range in _TILT_RANGES.values()
    ]
    rows, outcomes = _measure_protocols(protocols, list(_MODE_LABELS))
    pitch_outcomes = np.concatenate(outcomes["pitch"][:2])
    yaw_outcomes = np.concatenate(outcomes["yaw"][:2])
    findings = []
    if pitch_outcomes.size:
        findings = [describe_effect("On raised heads, the pitch warp", "the yaw warp", pitch_outcomes, yaw_outcomes)]
    return Table(
        "Table 3. The pitch warp, trained on level heads: rank 1, %",
        list(_TILT_RANGES),
        rows,
        {
            "no warp": [None, 59.1, 65.7, 48.1, None],
            "yaw warp": [None, 84.3, 95.7, 64.8, None],
            "yaw and pitch warps": [None, 89.5, 95.2, 63.3, None],
        },
        findings,
    )


def _tabulate_fusion(samples: Sequence[_Sample]) -> Table | None:
    """Simulate two cameras by pairs of `samples`. Each person's rank probabilities are fitted on the other people."""
    protocol = _build_protocol(samples, _make_pose_filter(_MAX_ANGLE), _make_pose_filter(_MAX_ANGLE, (-20, 20)))
    pairs = [(left, right) for left, right in product(protocol.test, repeat=2) if _is_stereo_pair(left, right)]
    if not pairs:
        return None
    model = protocol.fit_model("pitch")
    distances: dict[PosedImage, FloatArray] = {
        sample.image: model.compute_distances([sample.crops["pitch"]])[0] for sample in protocol.test if sample.crops
    }
    ranks = {image: int((row < row[model.people.index(image.person)]).sum()) for image, row in distances.items()}

    def is_identified(pair: tuple[_Sample, _Sample], rule: FusionRule) -> bool:
        if not all(sample.crops for sample in pair):
            return False
        person = pair[0].image.person
        rank_probabilities = RankProbabilities.fit(rank for image, rank in ranks.items() if image.person != person)
        frontal_scores, other_scores = (
            dict(zip(model.people, (-distances[sample.image]).tolist(), strict=True))
            for sample in sorted(pair, key=lambda sample: abs(sample.yaw))
        )
        return next(iter(fuse_rankings(frontal_scores, other_scores, rule, rank_probabilities))) == person

    view_outcomes = np.array([ranks.get(sample.image) == 0 for sample in chain.from_iterable(pairs)])
    outcomes = {"one view": view_outcomes.reshape(-1, 2).mean(axis=1)}
    for rule in get_args(FusionRule):
        outcomes[rule] = np.array([is_identified(pair, rule) for pair in pairs], float)
    paper_values = {"one view": 83.3, "product": 86.7, "sum": 86.7, "points": 85.7, "first": 84.8}
    return Table(
        f"Table 4. Fusion of two views, simulated by {len(pairs)} pairs of images about 30° apart: rank 1, %",
        list(outcomes),
        {"Mien": list(map(compute_percentage, outcomes.values()))},
        {"stereo camera": list(map(paper_values.get, outcomes))},
        [describe_effect("The product rule", "one view", outcomes["product"], outcomes["one view"])],
    )


def _is_stereo_pair(left: _Sample, right: _Sample) -> bool:
    """Return True if `left` and `right` show one person at one tilt, from about 30° apart."""
    min_difference, max_difference = _STEREO_PAN_RANGE
    has_same_tilt = abs(left.image.tilt - right.image.tilt) < _LEVEL_TILTS[1]
    has_baseline = min_difference <= right.image.pan - left.image.pan <= max_difference
    return left.image.person == right.image.person and has_same_tilt and has_baseline


def _tabulate_all(samples: Sequence[_Sample]) -> Table:
    protocol = _build_protocol(samples, lambda image: True)
    _, outcomes = _measure_protocols([protocol], list(_MODE_LABELS))
    labeled_outcomes = {"plain eigenfaces of whole images": _compute_plain_outcomes(protocol)}
    labeled_outcomes |= {label: outcomes[mode][0] for mode, label in _MODE_LABELS.items()}
    return Table(
        f"Trained and tested on all poses, with {len(protocol.test)} test images (not in the paper)",
        ["identified", "rank 1, %"],
        {label: [int(values.sum()), compute_percentage(values)] for label, values in labeled_outcomes.items()},
        findings=_describe_yaw_warp(outcomes, "Over all poses"),
    )


def _compute_plain_outcomes(protocol: _Protocol) -> BoolArray:
    """Identify the test samples of `protocol` by eigenfaces of whole images, with no alignment or normalisation."""
    training_rows, test_rows = (np.array([sample.thumbnail.ravel() for sample in split]) for split in protocol)
    training_people, test_people = (np.array([sample.image.person for sample in split]) for split in protocol)
    subspace = Subspace.fit(training_rows, DEFAULT_COMPONENT_COUNT)
    people = np.unique(training_people)
    means = subspace.project(np.array([training_rows[training_people == person].mean(axis=0) for person in people]))
    distances = np.linalg.norm(subspace.project(test_rows)[:, None] - means, axis=2)
    return np.asarray(people[distances.argmin(axis=1)] == test_people)


def _draw_warps(samples: Sequence[_Sample]) -> Figure:
    """Draw the crops of `samples` that are nearest to a range of poses."""
    poses = [*((pan, 0) for pan in (-30, -15, 0, 15, 30)), (-15, 30), (15, 30)]
    candidates = [sample for sample in samples if sample.crops]
    examples = []
    for pan, tilt in poses[: len(candidates)]:
        distances = [np.hypot(sample.image.pan - pan, sample.image.tilt - tilt) for sample in candidates]
        examples.append(candidates.pop(int(np.argmin(distances))))
    return draw_image_grid(
        "The recogniser's input, before and after the warps.",
        {
            label.replace(", ", ",\n"): [sample.crops[mode] for sample in examples]
            for mode, label in _MODE_LABELS.items()
        },
        [f"pan {round(sample.image.pan)}°\ntilt {round(sample.image.tilt)}°" for sample in examples],
    )


def _draw_eigenfaces(protocol: _Protocol) -> Figure:
    rows = {}
    modes: list[CropMode] = ["head", "yaw"]
    for mode in modes:
        subspace = protocol.fit_model(mode).subspace
        vectors = [subspace.mean, *subspace.components[: _EXAMPLE_COUNT - 1]]
        label = _MODE_LABELS[mode].replace(", ", ",\n")
        rows[label] = [scale_to_grey(vector.reshape(FACE_ALIGNMENT.size, -1)) for vector in vectors]
    labels = ["mean", *map(str, range(1, _EXAMPLE_COUNT))]
    return draw_image_grid("The mean face and the leading eigenfaces, after contrast normalisation.", rows, labels)


def _draw_accuracy(protocol: _Protocol) -> Figure:
    pans = np.array([15 * round(sample.image.pan / 15) for sample in protocol.test])
    curves = {}
    for mode, label in _MODE_LABELS.items():
        outcomes = protocol.compute_outcomes(mode)
        curves[label] = (np.unique(pans), [100 * outcomes[pans == pan].mean() for pan in np.unique(pans)])
    caption = "Identification by pan, trained on all poses."
    return draw_curves(caption, curves, ("pan, °", "rank 1, %"), ylim=(0, 102), xticks=np.unique(pans))
