"""The 3D appearance model's experiment: train a model, measure its landmarks, and identify faces with it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mien.appearance.fitting import draw_fits
from mien.arrays import BoolArray, FloatArray, ImageArray
from mien.classic.aam import AppearanceFit, AppearanceFitter, AppearanceModel, Example, Parameters
from mien.classic.aam.fitter import DepthMethod
from mien.classic.aam.model import Measure
from mien.classic.aam.training import list_annotated_images, load_examples
from mien.engine import Engine
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import fit_head
from mien.geometry.render import Mesh, render_mesh
from mien.io.images import LazyImage
from mien.reproduction.datasets import LFPW, POINTING, DatasetError, sample_evenly
from mien.reproduction.figures import draw_curves, draw_image_grid
from mien.reproduction.poses import PosedImage, list_own_images, list_pointing_images, select_most_frontal
from mien.reproduction.results import Figure, Reproduction, Table, compute_percentage, describe_effect
from mien.reproduction.runner import ExperimentRunner

_MIN_ANNOTATED_COUNT = 8
_MAX_ANNOTATED_COUNT = 1000  # bounds the run time
_LAYOUT = (
    f"at least {_MIN_ANNOTATED_COUNT} images that each have a 68-point NAME.pts beside NAME.jpg and, for recognition, "
    "a subdirectory for each person"
)
_MAX_PAN = 45
_MAX_TILT = 15
_PAN_BINS = {
    "0°": (0, 5),
    "10°": (5, 12.5),
    "15°": (12.5, 17.5),
    "20°": (17.5, 25),
    "30°": (25, 37.5),
    "45°": (37.5, 180),
}
_PAN_CENTRES = (0, 10, 15, 20, 30, 45)
_EXAMPLE_COUNT = 7
_TILE_ALIGNMENT = AlignmentTemplate.from_extent(160, 220)


class _Recognizer(NamedTuple):
    """A comparison by `measure` of the `parts` of the parameters, whose depths come from `depth_method`."""

    measure: Measure
    parts: tuple[str, ...] = Parameters._fields
    depth_method: DepthMethod = "geometric"


_RECOGNIZERS = {
    "distance": _Recognizer("distance"),
    "angle": _Recognizer("angle"),
    "distance, published depth update": _Recognizer("distance", depth_method="published"),
    "distance, without depth": _Recognizer("distance", ("shape", "appearance")),
    "angle, without depth": _Recognizer("angle", ("shape", "appearance")),
}
# The means of the paper's left and right columns, and then its overall mean. It has no turn of 45°.
_PAPER_ROWS = {
    "distance": [91.6, 91.1, None, 84.4, 63.6, None, 81.3, None],
    "angle": [83.3, 79.8, None, 73.8, 63.1, None, 73.8, None],
}


class _Dataset(NamedTuple):
    """Annotated images for `training` and for the landmark `test`, and labelled images of `people`."""

    description: str
    training: list[Path]
    test: list[Path]
    people: list[PosedImage]


def compute_point_errors(predicted: FloatArray, ground_truth: FloatArray) -> FloatArray:
    """Return the mean point error of (faces, 68, 2) `predicted`, in percent of `ground_truth`'s outer eye distance."""
    eye_distances = np.linalg.norm(ground_truth[:, 36] - ground_truth[:, 45], axis=1)
    return np.asarray(100 * np.linalg.norm(predicted - ground_truth, axis=2).mean(axis=1) / eye_distances)


def tabulate_landmark_errors(errors: dict[str, FloatArray], findings: Sequence[str] = ()) -> Table:
    """Tabulate each method's `errors` from `compute_point_errors`, with `findings`."""
    return Table(
        "Landmark error, in % of the distance between the eyes' outer corners (not in the paper)",
        ["mean", "median", "% of faces within 5"],
        {
            label: [float(values.mean()), float(np.median(values)), compute_percentage(values <= 5)]
            for label, values in errors.items()
        },
        findings=findings,
        decimals=2,
    )


def run_experiment(directory: Path, runner: ExperimentRunner) -> Reproduction:
    """Run the experiment with `runner` on LFPW and Pointing'04 under `directory`, or on its annotated images."""
    dataset = _find_dataset(directory)
    engine = runner.create_engine()
    examples = runner.map_files("Reading", lambda path: load_examples(engine, path)[0], dataset.training + dataset.test)
    training_examples = [examples[path] for path in dataset.training if path in examples]
    test_examples = [examples[path] for path in dataset.test if path in examples]
    if len(examples) < _MIN_ANNOTATED_COUNT or not test_examples:
        problem = f"has {len(training_examples)} annotated images for training and {len(test_examples)} for testing"
        raise DatasetError(directory, problem, [LFPW, POINTING], _LAYOUT)

    (model,) = runner.map_tasks("Training the model", AppearanceModel.fit, [training_examples])
    fitter = AppearanceFitter(model)
    initial_shapes = [fitter.initialize_shape(example.anchors) for example in test_examples]
    fit_inputs = [(example.pixels, shape) for example, shape in zip(test_examples, initial_shapes, strict=True)]
    fits = runner.map_tasks("Fitting landmarks", lambda arguments: fitter(*arguments), fit_inputs)
    ground_truth = np.array([example.landmarks for example in test_examples])
    initial_errors = compute_point_errors(np.array(initial_shapes), ground_truth)
    fitted_errors = compute_point_errors(np.array([fit.landmarks for fit in fits]), ground_truth)
    errors = {"initial shape": initial_errors, "fitted shape": fitted_errors}
    finding = describe_effect(
        "The fit", "the initial shape", fitted_errors <= 5, initial_errors <= 5, "{:.0%} against {:.0%} within 5"
    )

    tables = [tabulate_landmark_errors(errors, [finding])]
    error_curves = {label: (np.sort(values), np.linspace(0, 100, len(values))) for label, values in errors.items()}
    figures = [
        _draw_modes(model),
        _draw_fits(sample_evenly(list(zip(test_examples, fits, strict=True)), _EXAMPLE_COUNT)),
        draw_curves("Cumulative landmark error.", error_curves, ("error, %", "faces within it, %"), xlim=(0, 10)),
    ]
    if recognition_table := _measure_recognition(runner, engine, model, dataset.people):
        tables.insert(0, recognition_table)
        figures.append(_draw_recognition(recognition_table))
    return Reproduction(
        "Face recognition by a 3D active appearance model",
        f"{dataset.description} The model learns from {len(training_examples)} photographs, with depths from a fitted "
        f"head model, and its landmarks are tested on {len(test_examples)} others.",
        "Other data, so compare the trends only: stereo scans of 110 people, with probes rendered from the scans at "
        "exact angles. Its rows here are the means of its left and right turns.",
        tables,
        figures,
    )


def _find_dataset(directory: Path) -> _Dataset:
    """Locate the images under `directory`. A public set that is missing there may be next to it."""
    lfpw_directory = LFPW.find_root(directory)
    pointing_images = list_pointing_images(directory, _MAX_PAN, _MAX_TILT)
    people_directory = directory
    parent_directory = directory.resolve().parent
    annotated_paths = [] if lfpw_directory else list_annotated_images(directory)
    if lfpw_directory:
        if not pointing_images:
            people_directory = parent_directory
            pointing_images = list_pointing_images(parent_directory, _MAX_PAN, _MAX_TILT)
        people = pointing_images
    else:
        people = pointing_images or list_own_images(directory)
        if people and not annotated_paths:
            lfpw_directory = LFPW.find_root(parent_directory)

    if pointing_images:
        recognition = (
            f"Recognition: {POINTING.name} in {people_directory}, with one frontal reference from session 1 and probes "
            f"within {_MAX_TILT}° of level from session 2. Pans are nominal, and heads turn less."
        )
    elif people:
        recognition = (
            f"Recognition: images in {directory}, with the most frontal of each person's first half as the reference, "
            "and the second half as probes. Pans are estimated."
        )
    else:
        recognition = f"Recognition is skipped: add a subdirectory for each person, or {POINTING.instructions}."
    if lfpw_directory:
        training, test = (list_annotated_images(lfpw_directory / name) for name in ("trainset", "testset"))
        source = f"{LFPW.name} in {lfpw_directory}"
    else:
        paths = sample_evenly(annotated_paths, _MAX_ANNOTATED_COUNT)
        training = paths[: len(paths) * 3 // 4]
        test = paths[len(training) :]
        source = f"the annotated images in {directory}"
    return _Dataset(f"{recognition} Training: {source}.", training, test, people)


def _fit_image(
    engine: Engine, fitters: dict[DepthMethod, AppearanceFitter], labeled_image: PosedImage
) -> tuple[PosedImage, dict[DepthMethod, Parameters]]:
    """Return `labeled_image` with its pose, and the parameters from `fitters` of `engine`'s largest detection."""
    image = LazyImage(labeled_image.path)
    for detection in engine.find(image)[:1]:
        parameters = {
            method: fitter(image.pixels, fitter.initialize_shape(detection.landmarks)).parameters
            for method, fitter in fitters.items()
        }
        return labeled_image.fill_pose(detection), parameters
    return labeled_image, {}


def _measure_recognition(
    runner: ExperimentRunner, engine: Engine, model: AppearanceModel, images: list[PosedImage]
) -> Table | None:
    """Identify the test `images` by the parameters of `model`, with `runner` and `engine`. None if there are none."""
    # A labelled pose selects the references without fitting the other training images.
    labeled_references = select_most_frontal([image for image in images if image.has_pose_label])
    images = labeled_references + [image for image in images if not (image.is_training and image.has_pose_label)]
    methods = {recognizer.depth_method for recognizer in _RECOGNIZERS.values()}
    fitters = {method: AppearanceFitter(model, depth=method) for method in methods}
    parameters = dict(runner.map_files("Fitting people", partial(_fit_image, engine, fitters), images).values())
    references = select_most_frontal([image for image in parameters if parameters[image]])
    enrolled_people = [image.person for image in references]
    probes = [image for image in parameters if not image.is_training and image.person in enrolled_people]
    if not probes:
        return None

    outcomes: dict[str, BoolArray] = {}
    is_detected = np.array([bool(parameters[image]) for image in probes])
    detected_probes = [image for image in probes if parameters[image]]
    for label, (measure, parts, depth_method) in _RECOGNIZERS.items():
        probe_parameters = [parameters[image][depth_method] for image in detected_probes]
        reference_parameters = [parameters[image][depth_method] for image in references]
        nearest_indices = model.compare(probe_parameters, reference_parameters, measure, parts).argmin(axis=1)
        outcomes[label] = is_detected.copy()
        outcomes[label][is_detected] = [
            enrolled_people[index] == image.person
            for index, image in zip(nearest_indices, detected_probes, strict=True)
        ]
    pans = np.abs([image.pan for image in probes])
    masks = [(low <= pans) & (pans < high) for low, high in _PAN_BINS.values()]
    masks += [~masks[-1], np.ones(len(pans), bool)]
    rows: dict[str, list[float | None]] = {"probes": [int(mask.sum()) for mask in masks]}
    for label, values in outcomes.items():
        rows[label] = [compute_percentage(values[mask]) for mask in masks]
    comparisons = [
        ("Over all pans, the distance", "distance", "the angle", "angle"),
        ("The 3D model", "distance", "the 2D model", "distance, without depth"),
        ("The published depth update", "distance, published depth update", "the 2D model", "distance, without depth"),
    ]
    return Table(
        f"Table 1. Identification of {len(references)} people by Mahalanobis distance or angle, by pan: rank 1, %",
        [*_PAN_BINS, "0-30°", "all"],
        rows,
        _PAPER_ROWS,
        [
            describe_effect(name, baseline_name, outcomes[label], outcomes[baseline])
            for name, label, baseline_name, baseline in comparisons
        ],
    )


def _render_instance(model: AppearanceModel, parameters: Parameters) -> ImageArray:
    """Render the face that `model` synthesises from `parameters`, from the front."""
    shape, texture, depths = model.reconstruct(parameters)
    size = _TILE_ALIGNMENT.size
    points = np.column_stack([shape * 0.75 * size + size / 2, depths])
    mesh = Mesh(points, model.triangles, texture=texture, texels=model.frame.landmarks)
    return render_mesh(mesh, points, (size, size)).pixels


def _draw_modes(model: AppearanceModel) -> Figure:
    """Draw the leading shape and appearance modes of `model`."""
    subspaces = {"shape": model.shape.modes, "appearance": model.appearance, "depth": model.depth}
    mean = Parameters(*(np.zeros_like(subspace.variances) for subspace in subspaces.values()))
    steps = range(-3, 4)
    rows = {}
    for part in ("shape", "appearance"):
        for index, mode in enumerate(np.diag(np.sqrt(subspaces[part].variances))[:3]):
            instances = [mean._replace(**{part: step * mode}) for step in steps]
            rows[f"{part} {index + 1}"] = [_render_instance(model, parameters) for parameters in instances]
    caption = "The leading modes, in standard deviations (SD) from the mean face."
    return draw_image_grid(caption, rows, [f"{step:+} SD" for step in steps])


def _draw_fits(results: Sequence[tuple[Example, AppearanceFit]]) -> Figure:
    """Draw each of the (example, fit) `results`: the image, the triangles, the synthesis and two other views."""
    columns = []
    for example, fit in results:
        transform = fit_head(example.anchors).crop_transform
        crops = [_TILE_ALIGNMENT.warp(pixels, transform) for pixels in (fit.pixels, draw_fits(fit.pixels, [fit]))]
        views = [fit.render(yaw, size=_TILE_ALIGNMENT.size) for yaw in (-30, 30)]
        columns.append([*crops, _render_instance(fit.model, fit.parameters), *views])
    labels = ("image", "fit", "model's synthesis", "turned -30°", "turned +30°")
    caption = "Fits to evenly spaced test images, in green if converged, and the fitted 3D faces."
    return draw_image_grid(caption, dict(zip(labels, zip(*columns, strict=True), strict=True)))


def _draw_recognition(table: Table) -> Figure:
    """Plot the rows of the recognition `table` that the paper has too."""
    curves = {}
    for measure in table.paper_rows:
        for label, rows in ((measure, table.rows), (f"paper: {measure}", table.paper_rows)):
            rates = np.array(rows[measure][: len(_PAN_BINS)], float)
            curves[label] = (np.array(_PAN_CENTRES)[np.isfinite(rates)], rates[np.isfinite(rates)])
    return draw_curves("Identification by pan.", curves, ("pan, °", "rank 1, %"), ylim=(0, 102))
