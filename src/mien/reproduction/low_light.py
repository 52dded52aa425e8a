"""The two tables of Lee's low-light paper, for no enhancement, the published method and Mien's default."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mien.arrays import BoolArray, FloatArray, ImageArray
from mien.engine import Engine
from mien.errors import FaceError
from mien.evaluation.metrics import REPORTED_FMRS, DetCurve, compute_separation, get_measurable_rates
from mien.io.images import LazyImage
from mien.preprocessing.zero_dce import CURVE_ITERATIONS, ZeroDce
from mien.recognition.extractor import LightMode
from mien.reproduction.datasets import LFW, DatasetError, group_by_person, interleave_people, sample_evenly
from mien.reproduction.figures import draw_curves, draw_image_grid
from mien.reproduction.results import Figure, Reproduction, Table, compute_percentage, describe_effect
from mien.reproduction.runner import ExperimentRunner
from mien.restoration.enhance import enhance

type Lighting = Callable[[ImageArray, np.random.Generator], ImageArray]

# These give the 30,000 impostor pairs that an FMR of 1e-4 needs, and bound the run time.
_MAX_PERSON_COUNT = 310
_MAX_PROBE_COUNT = 100
_LAYOUT = "a subdirectory for each of at least 3 people, with 2 or more images in each; the first is the reference"
_MIN_PERSON_COUNT = 3
_MAX_IMAGE_SIZE = 250  # LFW's
_CROP_HALF_SIZE = 1.0  # in face heights
_UNDEREXPOSURE_STOPS = (0, 6, 8)
_MODE_LABELS: dict[LightMode, str] = {"off": "no enhancement", "published": "published", "auto": "Mien's default"}
_FINDINGS_FMR = 1e-3  # unless there are too few impostor pairs to measure it
_EXAMPLE_COUNT = 2


class _Trials(NamedTuple):
    """The cosines of the `genuine` and `impostor` pairs; minus infinity where the probe's face was not detected."""

    genuine: FloatArray
    impostor: FloatArray

    def get_accepted(self, fmr: float) -> BoolArray:
        """Return whether each genuine pair is accepted at the false match rate `fmr`."""
        return np.asarray(self.genuine > np.sort(self.impostor)[-1 - int(fmr * len(self.impostor))])


def make_underexposure(stops: float) -> Lighting:
    """Simulate underexposure by `stops`, with a full well of 2,000 electrons and 1.5 electrons of read noise."""

    def apply_exposure(pixels: ImageArray, rng: np.random.Generator) -> ImageArray:
        electrons = rng.poisson((pixels / 255) ** 2.2 * 2000 / 2**stops) + rng.normal(0, 1.5, pixels.shape)
        return np.asarray(np.rint(255 * (electrons / 2000).clip(0, 1) ** (1 / 2.2)), np.uint8)

    return apply_exposure


def run_experiment(directory: Path, runner: ExperimentRunner) -> Reproduction:
    """Run the experiment with `runner` on LFW under `directory`, or on its subdirectories of people."""
    lfw_directory = LFW.find_root(directory)
    people = dict(sample_evenly(list(group_by_person(lfw_directory or directory).items()), _MAX_PERSON_COUNT))
    person_by_path = {path: person for person, paths in people.items() for path in paths}
    engines = {mode: runner.create_engine(light=mode) for mode in _MODE_LABELS}

    def embed_reference(path: Path) -> list[FloatArray | None]:
        pixels = _load_portrait(engines["auto"], path)
        unenhanced = _compute_embedding(engines["off"], pixels)  # the published method does not enhance references
        return [unenhanced, unenhanced, _compute_embedding(engines["auto"], pixels)]

    results = runner.map_files("Enrolling", embed_reference, [paths[0] for paths in people.values()])
    references = {person_by_path[path]: row for path, row in results.items() if all(item is not None for item in row)}
    probe_paths = interleave_people({person: people[person][1:] for person in references})[:_MAX_PROBE_COUNT]
    probes = runner.map_files("Reading probes", partial(_load_portrait, engines["auto"]), probe_paths)
    if len(references) < _MIN_PERSON_COUNT or not probes:
        problem = f"has {len(references)} people with a reference face, and {len(probes)} probe images"
        raise DatasetError(directory, problem, [LFW], _LAYOUT)

    reference_embeddings = np.array(list(references.values())).swapaxes(0, 1)
    is_genuine = np.array([person_by_path[path] for path in probes])[:, None] == np.array(list(references))
    images = list(probes.values())
    trials = {}
    for stops in _UNDEREXPOSURE_STOPS:
        compare = partial(_compare_probe, list(engines.values()), reference_embeddings, stops)
        cosines = runner.map_tasks(f"Verifying, {_describe_lighting(stops)}", compare, list(enumerate(images)))
        for mode, mode_cosines in zip(engines, np.swapaxes(cosines, 0, 1), strict=True):
            trials[stops, mode] = _Trials(mode_cosines[is_genuine], mode_cosines[~is_genuine])
    return Reproduction(
        "Face verification in low light (Lee, ETRI)",
        f"{LFW.name if lfw_directory else 'Images'} in {directory}: {len(probes)} probes against the first image of "
        f"each of {len(references)} people, which gives {is_genuine.sum()} genuine and {(~is_genuine).sum()} impostor "
        f"pairs. Darkness is simulated, with sensor noise. "
        f"Scores are raw cosines of the {engines['auto'].pack.name} pack.",
        "Other data and other networks, so compare the trends only: 10,000 pairs of K-FACE per real lighting, half of "
        "them genuine. Of its eight lightings, L24 is the easiest and L30 one of the two hardest.",
        [_tabulate_separation(trials), _tabulate_error_rates(trials)],
        [_draw_enhancements(engines, images), _draw_stages(images), *_draw_scores(trials)],
    )


def _load_portrait(engine: Engine, path: Path) -> ImageArray:
    """Read the image at `path`. A large one is cropped around the largest face that `engine` detects, and reduced."""
    image = LazyImage(path)
    pixels = image.pixels
    if max(pixels.shape) > _MAX_IMAGE_SIZE:
        for detection in engine.find(image)[:1]:
            x0, y0, x1, y1 = detection.box
            centre = np.array([x0 + x1, y0 + y1]) / 2
            left, top = (centre - _CROP_HALF_SIZE * detection.box.height).clip(min=0).astype(int)
            right, bottom = (centre + _CROP_HALF_SIZE * detection.box.height).astype(int)
            pixels = pixels[top:bottom, left:right]
    scale = min(1, _MAX_IMAGE_SIZE / max(pixels.shape))
    size = [max(1, round(scale * side)) for side in pixels.shape[1::-1]]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def _compute_embedding(engine: Engine, pixels: ImageArray) -> FloatArray | None:
    """Return the embedding from `engine` of the main face in `pixels`, or None if it detects none."""
    try:
        return engine.main_face(pixels, guess=True).embedding
    except FaceError:
        return None


def _darken_image(pixels: ImageArray, stops: int, seed: int) -> ImageArray:
    """Underexpose `pixels` by `stops`, with noise from `seed`. Zero stops returns the image as it was taken."""
    return make_underexposure(stops)(pixels, np.random.default_rng(seed)) if stops else pixels


def _compare_probe(
    engines: Sequence[Engine], references: FloatArray, stops: int, probe: tuple[int, ImageArray]
) -> FloatArray:
    """Return the cosines of the (index, image) `probe`, darkened by `stops`, with the `references` of `engines`."""
    index, pixels = probe
    dark_pixels = _darken_image(pixels, stops, index)
    cosines = np.full(references.shape[:2], -np.inf)
    for row, engine in enumerate(engines):
        if (embedding := _compute_embedding(engine, dark_pixels)) is not None:
            cosines[row] = references[row] @ embedding
    return cosines


def _describe_lighting(stops: int) -> str:
    return f"{stops} stops under" if stops else "as taken"


def _tabulate_separation(trials: dict[tuple[int, LightMode], _Trials]) -> Table:
    rows = {}
    for (stops, mode), (genuine, impostor) in trials.items():
        separation = compute_separation(genuine, impostor)
        keys = ("gap", "genuine_deviation", "impostor_deviation")
        rows[f"{_describe_lighting(stops)}, {_MODE_LABELS[mode]}"] = [separation.get(key) for key in keys]
    return Table(
        "Table 1. Cosines of the detected faces: the gap between the genuine and impostor means, and both deviations",
        ["gap", "genuine SD", "impostor SD"],
        rows,
        {
            "L24, no enhancement": [0.514, 0.116, 0.082],
            "L24, published": [0.509, 0.116, 0.081],
            "L30, no enhancement": [0.347, 0.169, 0.077],
            "L30, published": [0.347, 0.166, 0.077],
        },
        decimals=3,
    )


def _tabulate_error_rates(trials: dict[tuple[int, LightMode], _Trials]) -> Table:
    measurable_fmrs = get_measurable_rates(len(trials[0, "off"].impostor))
    rows = {}
    for (stops, mode), trial in trials.items():
        fnmrs = [
            compute_percentage(~trial.get_accepted(fmr)) if fmr in measurable_fmrs else None for fmr in REPORTED_FMRS
        ]
        detection_rate = compute_percentage(np.isfinite(trial.genuine))
        rows[f"{_describe_lighting(stops)}, {_MODE_LABELS[mode]}"] = [detection_rate, *fnmrs]

    findings = [f"There are only {len(trials[0, 'off'].impostor)} impostor pairs, and an error rate needs 300."]
    if measurable_fmrs:
        findings = _describe_enhancements(trials, max(measurable_fmrs[-1], _FINDINGS_FMR))
    return Table(
        "Table 2. Genuine pairs rejected (FNMR) at each false match rate (FMR), undetected faces included: %",
        ["detected", *(f"FMR {fmr:g}" for fmr in REPORTED_FMRS)],
        rows,
        {
            "L24, no enhancement": [None, 1.3, 2.6, 5.1],
            "L24, published": [None, 1.2, 2.8, 4.9],
            "L30, no enhancement": [None, 21.0, 29.8, 34.6],
            "L30, published": [None, 19.7, 27.2, 31.1],
        },
        findings,
    )


def _describe_enhancements(trials: dict[tuple[int, LightMode], _Trials], fmr: float) -> list[str]:
    """Compare the light modes of `trials` by the genuine pairs that they accept at `fmr`."""
    means_format = f"{{:.1%}} against {{:.1%}} accepted at an FMR of {fmr:g}"
    names = {"off": "no enhancement", "published": "the published method", "auto": "Mien's default"}

    def compare_modes(stops: int, mode: LightMode, baseline_mode: LightMode) -> str:
        method = f"{_describe_lighting(stops).capitalize()}, {names[mode]}"
        outcomes = trials[stops, mode].get_accepted(fmr)
        baseline_outcomes = trials[stops, baseline_mode].get_accepted(fmr)
        return describe_effect(method, names[baseline_mode], outcomes, baseline_outcomes, means_format)

    findings = [compare_modes(stops, "published", "off") for stops in _UNDEREXPOSURE_STOPS]
    return [*findings, compare_modes(_UNDEREXPOSURE_STOPS[-1], "auto", "published")]


def _draw_enhancements(engines: dict[LightMode, Engine], images: Sequence[ImageArray]) -> Figure:
    dark_images = []
    labels: list[str] = []
    for index, pixels in enumerate(images[:_EXAMPLE_COUNT]):
        dark_images += [_darken_image(pixels, stops, index) for stops in _UNDEREXPOSURE_STOPS]
        labels += map(_describe_lighting, _UNDEREXPOSURE_STOPS)
    rows = {
        "probe": dark_images,
        "Zero-DCE": [enhance(engines["published"], pixels) for pixels in dark_images],
        "mien enhance": [enhance(engines["auto"], pixels) for pixels in dark_images],
    }
    return draw_image_grid("The first probes at each lighting, and their enhancements.", rows, labels)


def _draw_stages(images: Sequence[ImageArray]) -> Figure:
    zero_dce = ZeroDce()
    rows = {}
    for stops in _UNDEREXPOSURE_STOPS[1:]:
        pixels = _darken_image(images[0], stops, 0)
        rows[_describe_lighting(stops)] = [pixels, *zero_dce.iterate_stages(pixels)]
    labels = ["input", *(f"curve {number}" for number in range(1, CURVE_ITERATIONS + 1))]
    caption = "Zero-DCE's stages. The published method averages the embeddings of these nine versions of the face."
    return draw_image_grid(caption, rows, labels)


def _draw_scores(trials: dict[tuple[int, LightMode], _Trials]) -> list[Figure]:
    """Draw the ROC curves and the cosine distributions of `trials` at the darkest lighting."""
    stops = _UNDEREXPOSURE_STOPS[-1]
    edges = np.linspace(-0.3, 1, 27)
    centres = (edges[1:] + edges[:-1]) / 2
    roc_curves = {}
    histograms = {}
    for mode, label in _MODE_LABELS.items():
        genuine, impostor = trials[stops, mode]
        curve = DetCurve.from_scores(genuine, impostor)
        roc_curves[label] = (curve.fmr, 100 * (1 - curve.fnmr))
        histograms[f"genuine, {label}"] = (centres, 100 * np.histogram(genuine, edges)[0] / len(genuine))
    impostor = trials[stops, "auto"].impostor
    histograms["impostor, Mien's default"] = (centres, 100 * np.histogram(impostor, edges)[0] / len(impostor))
    roc_labels = ("false match rate", "genuine pairs accepted, %")
    roc_limits = {"xlim": (1 / len(impostor), 1), "ylim": (0, 101)}
    return [
        draw_curves(f"ROC curves, {_describe_lighting(stops)}.", roc_curves, roc_labels, xscale="log", **roc_limits),
        draw_curves(f"Score distributions, {_describe_lighting(stops)}.", histograms, ("cosine", "pairs, %")),
    ]
