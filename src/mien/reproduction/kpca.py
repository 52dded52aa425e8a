"""Kang, Kim and Park's experiment: kernel PCA restores the eyes, nose or mouth of aligned grey faces."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from mien.arrays import BoolArray, FloatArray, ImageArray
from mien.classic.kpca import KernelPca
from mien.engine import Engine
from mien.errors import FaceError
from mien.geometry.alignment import AlignmentTemplate
from mien.io.crops import warp_crop
from mien.io.images import LazyImage
from mien.reproduction.datasets import ORL, DatasetError, group_by_person, interleave_people
from mien.reproduction.figures import draw_curves, draw_image_grid
from mien.reproduction.inpainting import Inpainter, compute_psnr, fit_baselines, inpaint_telea
from mien.reproduction.results import Figure, Reproduction, Table, describe_effect
from mien.reproduction.runner import ExperimentRunner
from mien.restoration.restore import restore

# The sizes of the paper's sets.
_TRAINING_COUNT = 99
_TEST_COUNT = 101

_MIN_TRAINING_COUNT = 5
_LAYOUT = "a subdirectory for each of at least 2 people, and 10 or more uncovered, near-frontal faces in all"
_MAX_YAW = 30
_ALIGNMENT = AlignmentTemplate.from_extent(96, 170)
# (left, top, right, bottom) in head coordinates.
_HOLES_MM = {"eyes": (-56, -50, 56, -18), "nose": (-23, -24, 23, 20), "mouth": (-38, 21, 38, 53)}
_EXAMPLES_PER_HOLE = 3

_MEAN_FACE = "mean face"
_RIDGE = "ridge regression"
_PUBLISHED = "kernel PCA, as published"
_ITERATED = "kernel PCA, iterated"
_MIEN = "mien restore"


def run_experiment(directory: Path, runner: ExperimentRunner) -> Reproduction:
    """Run the experiment with `runner` on ORL under `directory`, or on its subdirectories of people."""
    orl_directory = ORL.find_root(directory)
    engine = runner.create_engine()
    people = list(group_by_person(orl_directory or directory, min_image_count=1).items())
    splits = []
    for split_people, max_count in ((people[::2], _TRAINING_COUNT), (people[1::2], _TEST_COUNT)):
        paths = interleave_people(dict(split_people))[: max_count * 3 // 2]  # some images have no usable face
        faces = runner.map_files("Aligning faces", partial(_load_face, engine), paths).values()
        splits.append(np.array([face for face in faces if face is not None][:max_count]))
    training_faces, test_faces = splits
    if len(training_faces) < _MIN_TRAINING_COUNT or not len(test_faces):
        problem = f"has {len(training_faces)} usable faces for training and {len(test_faces)} for testing"
        raise DatasetError(directory, problem, [ORL], _LAYOUT)

    model = KernelPca.fit(_to_samples(training_faces))
    restorations = {part: _restore_faces(runner, engine, model, training_faces, test_faces, part) for part in _HOLES_MM}
    return Reproduction(
        "Restoring covered faces by kernel PCA (Kang, Kim and Park)",
        f"{ORL.name if orl_directory else 'Images'} in {directory}: {len(training_faces)} training faces, and "
        f"{len(test_faces)} test faces of other people, aligned, grey and {_ALIGNMENT.size} pixels wide. "
        "Mien's restore command uses its built-in model instead, and locates the damaged face itself.",
        "Other data: 200 grey renderings of laser scans without hair, 256 pixels wide, of which 99 train. "
        "The paper shows restored images, and reports no error measure.",
        [_tabulate_psnr(test_faces, restorations)],
        [_draw_restorations(test_faces, restorations), _draw_components(model), _draw_psnr(test_faces, restorations)],
    )


def _load_face(engine: Engine, path: Path) -> ImageArray | None:
    """Return the largest face that `engine` detects at `path` as a grey RGB crop, or None if it is unsuitable."""
    image = LazyImage(path)
    for detection in engine.find(image)[:1]:
        if abs(detection.head.yaw) <= _MAX_YAW and not detection.conditions.covered:
            crop = warp_crop(image, _ALIGNMENT, detection.head.crop_transform)
            return cv2.cvtColor(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return None


def _build_mask(part: str) -> BoolArray:
    """Return the mask of the hole over `part` in an aligned crop."""
    transform = _ALIGNMENT.transform
    left, top, right, bottom = (round(abs(transform.scale) * edge + transform.centre.real) for edge in _HOLES_MM[part])
    mask = np.zeros((_ALIGNMENT.size, _ALIGNMENT.size), bool)
    mask[top:bottom, left:right] = True
    return mask


def _to_samples(faces: ImageArray) -> FloatArray:
    """Flatten (n, size, size, 3) grey `faces` to (n, size²) rows."""
    return faces[..., 0].reshape(len(faces), -1).astype(np.float32)


def _to_faces(samples: FloatArray) -> ImageArray:
    """Convert (n, size²) `samples` to (n, size, size, 3) grey images."""
    return samples.round().clip(0, 255).astype(np.uint8).reshape(len(samples), _ALIGNMENT.size, -1, 1).repeat(3, 3)


def _restore_faces(
    runner: ExperimentRunner,
    engine: Engine,
    model: KernelPca,
    training_faces: ImageArray,
    test_faces: ImageArray,
    part: str,
) -> dict[str, ImageArray]:
    """Remove `part` from `test_faces`, and return each method's restorations.

    `model` and the baselines learn from `training_faces`. `engine` is for `mien.restore`, and `runner` runs them.
    """
    mask = _build_mask(part)
    hidden = mask.ravel()
    mean_sample = model.samples.mean(axis=0)

    def wrap_kernel_method(restore_samples: Callable[[FloatArray], FloatArray]) -> Inpainter:
        def inpaint(occluded: ImageArray, _: BoolArray) -> ImageArray:
            samples = _to_samples(occluded[None])
            return np.asarray(_to_faces(np.where(hidden, restore_samples(samples), samples))[0])

        return inpaint

    inpainters: dict[str, Inpainter] = {
        "Telea, no face model": inpaint_telea,
        **fit_baselines(training_faces, mask, np.s_[:, :]),
        _PUBLISHED: wrap_kernel_method(partial(model.restore, hidden=hidden, published=True)),
        _ITERATED: wrap_kernel_method(partial(model.restore, hidden=hidden)),
        "SVDD denoising": wrap_kernel_method(lambda samples: model.denoise(np.where(hidden, mean_sample, samples))),
        _MIEN: partial(_inpaint_with_builtin_model, engine),
    }

    def restore_face(occluded: ImageArray) -> list[ImageArray]:
        return [inpaint(occluded, mask) for inpaint in inpainters.values()]

    results = runner.map_tasks(f"Restoring the {part}", restore_face, list(test_faces * ~mask[..., None]))
    return dict(zip(inpainters, np.swapaxes(results, 0, 1), strict=True))


def _inpaint_with_builtin_model(engine: Engine, occluded: ImageArray, mask: BoolArray) -> ImageArray:
    try:
        return restore(engine, occluded, mask).pixels
    except FaceError:
        return occluded  # an undetected face keeps its hole, and is included in the mean


def _compute_psnrs(originals: ImageArray, restorations: dict[str, dict[str, ImageArray]]) -> dict[str, FloatArray]:
    """Return each method's (parts, faces) PSNR, from `originals` and `restorations` by part and method."""
    psnrs: dict[str, list[list[float]]] = {}
    for part, faces_by_method in restorations.items():
        measure = partial(compute_psnr, mask=_build_mask(part))
        for method, faces in faces_by_method.items():
            psnrs.setdefault(method, []).append(list(map(measure, originals, faces, strict=True)))
    return {method: np.array(values) for method, values in psnrs.items()}


def _tabulate_psnr(originals: ImageArray, restorations: dict[str, dict[str, ImageArray]]) -> Table:
    psnrs = _compute_psnrs(originals, restorations)
    comparisons = [
        ("The published method", _PUBLISHED, "the mean face", _MEAN_FACE),
        ("Iterating from the mean face", _ITERATED, "the published method", _PUBLISHED),
        ("Iterated kernel PCA", _ITERATED, _RIDGE, _RIDGE),
        ("Mien's restore command", _MIEN, _RIDGE, _RIDGE),
    ]
    face_psnrs = {method: values.mean(axis=0) for method, values in psnrs.items()}
    return Table(
        "PSNR inside the hole: dB, higher is better",
        list(restorations),
        {method: values.mean(axis=1).tolist() for method, values in psnrs.items()},
        {"images only": [None] * len(restorations)},
        [
            describe_effect(name, baseline_name, face_psnrs[method], face_psnrs[baseline], "{:.1f} against {:.1f} dB")
            for name, method, baseline_name, baseline in comparisons
        ],
    )


def _draw_restorations(originals: ImageArray, restorations: dict[str, dict[str, ImageArray]]) -> Figure:
    rows: dict[str, list[ImageArray]] = {"original": [], "damaged": []}
    for part_index, (part, faces_by_method) in enumerate(restorations.items()):
        indices = (part_index * _EXAMPLES_PER_HOLE + np.arange(_EXAMPLES_PER_HOLE)) % len(originals)
        rows["original"].extend(originals[indices])
        rows["damaged"].extend(originals[indices] * ~_build_mask(part)[..., None])
        for method, faces in faces_by_method.items():
            rows.setdefault(method.replace(", ", ",\n"), []).extend(faces[indices])
    return draw_image_grid("The first test faces, with the eyes, nose or mouth removed and restored.", rows)


def _draw_components(model: KernelPca) -> Figure:
    """Draw the pre-images of points along the leading components of `model`."""
    deviations = model.project(model.samples).std(axis=0)
    steps = np.arange(-2, 3)
    rows = {}
    for index, deviation in enumerate(deviations[:3]):
        weights = np.zeros((len(steps), len(deviations)))
        weights[:, index] = steps * deviation
        rows[f"component {index + 1}"] = list(_to_faces(model.reconstruct(weights)))
    caption = "Pre-images along the leading kernel components, in standard deviations (SD) from the mean."
    return draw_image_grid(caption, rows, [f"{step:+} SD" for step in steps])


def _draw_psnr(originals: ImageArray, restorations: dict[str, dict[str, ImageArray]]) -> Figure:
    curves = {
        method: (np.sort(values, axis=None), np.linspace(100, 0, values.size))
        for method, values in _compute_psnrs(originals, restorations).items()
    }
    return draw_curves("The distribution of PSNR over all holes.", curves, ("PSNR, dB", "holes above it, %"))
