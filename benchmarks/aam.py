"""The appearance model's figures beyond `mien reproduce aam`. Every model is trained from scratch, and none is saved.

python -m benchmarks.aam landmarks --menpofit PYTHON
python -m benchmarks.aam speed [--menpofit PYTHON]
python -m benchmarks.aam convergence|depth|scans
"""

import subprocess
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, get_args

import cv2
import numpy as np
import typer
from threadpoolctl import threadpool_limits

import mien
from benchmarks import stereo_scenes as scenes
from benchmarks.aam_heads import generate_heads
from benchmarks.data import DATA_DIRECTORY, print_row
from mien.appearance.fitting import fit_faces
from mien.arrays import FloatArray
from mien.classic.aam import AppearanceFitter, AppearanceModel, Example
from mien.classic.aam.fitter import DepthMethod
from mien.classic.aam.shape3d import Similarity3d
from mien.classic.aam.training import build_mesh_examples, list_training_files, load_examples, sample_extra_shapes
from mien.classic.aam.views import HeadView, find_landmarks
from mien.parallel import map_ordered
from mien.reproduction.aam import compute_point_errors, tabulate_landmark_errors
from mien.stereo.scan import scan_face

app = typer.Typer(description=__doc__, add_completion=False)
get_engine = cache(mien.Engine)

_MENPOFIT_OPTION = typer.Option(description="A Python that has menpofit.")
_PROJECT_OUT = "ProjectOutInverseCompositional"
_WIBERG = "WibergInverseCompositional"


def _print_row(*cells: object) -> None:
    print_row(*(f"{cell:.2f}" if isinstance(cell, float) else cell for cell in cells))


def load_lfpw(split: str, stride: int = 1) -> list[Example]:
    files = list_training_files(DATA_DIRECTORY / "lfpw" / split)[::stride]
    return [example for (example,) in map_ordered(lambda path: load_examples(get_engine(), path), files)]


def _fit_mesh_model(examples: list[Example]) -> AppearanceModel:
    return AppearanceModel.fit(examples, extra_shapes=sample_extra_shapes(len(examples)))


def _run_menpofit(python: Path, starts: FloatArray, algorithm: str, stride: int = 1) -> tuple[FloatArray, float]:
    with TemporaryDirectory() as directory:
        starts_path = Path(directory, "starts.npy")
        fits_path = Path(directory, "fits.npz")
        np.save(starts_path, starts)
        script = Path(__file__).with_name("aam_menpofit.py")
        subprocess.run(
            [python, "-W", "ignore", script, DATA_DIRECTORY / "lfpw", starts_path, fits_path, algorithm, str(stride)],
            check=True,
        )
        with np.load(fits_path) as fits:
            return fits["landmarks"], float(fits["seconds"])


@app.command("landmarks")
def measure_landmark_error(menpofit: Annotated[Path, _MENPOFIT_OPTION]) -> None:
    """Mien against menpofit on LFPW's test set, from the same initial shapes."""
    fitter = AppearanceFitter(AppearanceModel.fit(load_lfpw("trainset")))
    test_examples = load_lfpw("testset")
    starts = np.array([fitter.initialize_shape(example.anchors) for example in test_examples])
    ground_truth = np.array([example.landmarks for example in test_examples])
    fits = [fitter(example.pixels, start) for example, start in zip(test_examples, starts, strict=True)]
    predictions = {"Mien": np.array([fit.landmarks for fit in fits])}
    predictions |= {f"menpofit, {name}": _run_menpofit(menpofit, starts, name)[0] for name in (_PROJECT_OUT, _WIBERG)}
    errors = {name: compute_point_errors(shapes, ground_truth) for name, shapes in predictions.items()}
    print(*tabulate_landmark_errors(errors).format_lines(), sep="\n")


@app.command("convergence")
def measure_convergence(tested: int = 24) -> None:
    """`converged` against the inner landmarks' error, on LFPW's test faces and on ICT heads at known yaws."""
    fitter = AppearanceFitter(AppearanceModel.fit(load_lfpw("trainset")))
    rng = np.random.default_rng(7)
    datasets = {"LFPW": [(example.pixels, example.anchors, example.landmarks) for example in load_lfpw("testset")]}
    for mesh, ground_truth in generate_heads("testset", tested, rng):
        for yaw in (0, 30, 45, 60):
            view = HeadView.from_pose(mesh, ground_truth, yaw * rng.choice([-1, 1]), rng.uniform(-15, 15), rng)
            for detection in get_engine().find(view.pixels)[:1]:
                datasets.setdefault(f"ICT, {yaw}°", []).append(
                    (view.pixels, detection.landmarks, view.camera(ground_truth)[:, :2])
                )
    _print_row("", "faces", "mean error, mm", "over 5 mm", "of those, converged", "within 5 mm and not converged")
    for name, faces in datasets.items():
        fits = [
            (fitter(pixels, fitter.initialize_shape(anchors)), ground_truth) for pixels, anchors, ground_truth in faces
        ]
        errors = np.array(
            [
                np.linalg.norm(fit.landmarks - ground_truth, axis=1)[17:].mean() / fit.camera.scale
                for fit, ground_truth in fits
            ]
        )
        is_inaccurate = errors > 5
        is_converged = np.array([fit.converged for fit, _ in fits])
        _print_row(
            name,
            len(fits),
            errors.mean(),
            is_inaccurate.sum(),
            (is_inaccurate & is_converged).sum(),
            (~is_inaccurate & ~is_converged).sum(),
        )
    turned_fits = [
        fit_faces(get_engine(), fitter, path) for path in (DATA_DIRECTORY / "pointing04").glob("*+0[-+]60.jpg")
    ]
    print(
        f"Pointing'04 at 60°: {sum(fits[0].converged for fits in turned_fits if fits)} of {len(turned_fits)} converged."
    )


@app.command("speed")
def measure_speed(menpofit: Annotated[Path | None, _MENPOFIT_OPTION] = None) -> None:
    """One thread, from the same starts. A quarter of the training set makes models of the same size."""
    fitter = AppearanceFitter(AppearanceModel.fit(load_lfpw("trainset", 4)))
    test_examples = load_lfpw("testset")
    starts = np.array([fitter.initialize_shape(example.anchors) for example in test_examples])
    cv2.setNumThreads(1)

    def time_fit(fit: Callable[..., object]) -> float:
        start_time = time.perf_counter()
        for example, start in zip(test_examples, starts, strict=True):
            fit(example.pixels, start)
        return (time.perf_counter() - start_time) / len(test_examples)

    with threadpool_limits(1):
        seconds_2d, seconds_3d = np.median([(time_fit(fitter.fit_2d), time_fit(fitter)) for _ in range(5)], axis=0)
    print(f"2D fit {1000 * seconds_2d:.2f} ms; 3D fit {1000 * seconds_3d:.2f} ms: {seconds_3d / seconds_2d:.2f} times.")
    if menpofit:
        menpofit_seconds = _run_menpofit(menpofit, starts, _PROJECT_OUT, 4)[1]
        ratio = menpofit_seconds / seconds_3d
        print(f"menpofit's project-out fit {1000 * menpofit_seconds:.1f} ms, {ratio:.1f} times as long as the 3D fit.")


@app.command("depth")
def measure_depth_error(trained: int = 100, tested: int = 40) -> None:
    """Held-out ICT identities textured with LFPW's test faces, at three yaws each."""
    rng = np.random.default_rng(6)
    mesh_training_set = []
    for head in generate_heads("trainset", trained, rng):
        mesh_training_set += build_mesh_examples(get_engine(), *head, rng)
    models = {"meshes": _fit_mesh_model(mesh_training_set), "photographs": AppearanceModel.fit(load_lfpw("trainset"))}
    test_heads = list(generate_heads("testset", tested, rng))
    views = [
        (HeadView.from_pose(*head, yaw, rng.uniform(-10, 10), rng), head[1], yaw)
        for head, yaw in product(test_heads, (-20, 0, 20))
    ]
    detected_views = [
        (*sample, detections[0].landmarks) for sample in views if (detections := get_engine().find(sample[0].pixels))
    ]
    print(f"The detector finds {len(detected_views)} of {len(views)} faces.")
    _print_row("trained on", "depth", "RMS along the line of sight, mm", "RMS on the aligned head, mm", "yaw error, °")
    for name, model in models.items():
        for depth_method in get_args(DepthMethod):
            fitter = AppearanceFitter(model, depth=depth_method)
            errors = []
            for view, ground_truth, yaw, anchors in detected_views:
                fit = fitter(view.pixels, fitter.initialize_shape(anchors))
                line_of_sight_error = np.std(fit.depths - view.camera(ground_truth)[:, 2]) / view.camera.scale
                aligned_error = np.std(
                    (Similarity3d.fit(fit.landmarks_3d, ground_truth)(fit.landmarks_3d) - ground_truth)[:, 2]
                )
                errors.append((line_of_sight_error, aligned_error, abs(fit.pose.yaw - yaw)))
            _print_row(name, depth_method, *np.mean(errors, axis=0))


@app.command("scans")
def measure_scan_models(scanned: int = 12, trained: int = 4, tested: int = 15) -> None:
    """Landmarks placed on stereo scans of ICT heads, and the poses that a model of a few such scans gives."""
    lfpw_fitter = AppearanceFitter(AppearanceModel.fit(load_lfpw("trainset")))
    rig = scenes.DOOR_RIG
    rng = np.random.default_rng(8)
    errors = []
    examples = []
    for index, (mesh, landmarks) in enumerate(generate_heads("trainset", scanned, rng)):
        pose = (0, -20, 500), rng.uniform(-15, 15)
        ground_truth = (
            scenes.position_mesh(replace(mesh, vertices=landmarks), *pose).vertices @ rig.axes + rig.right_centre / 2
        )
        scan = scan_face(get_engine(), rig, *scenes.render_views(rig, [scenes.position_mesh(mesh, *pose)], rng)).mesh
        predicted = find_landmarks(get_engine(), lfpw_fitter, scan)
        distances = np.linalg.norm(predicted - ground_truth, axis=1)
        widths = [np.linalg.norm(points[0] - points[16]) for points in (predicted, ground_truth)]
        errors.append((distances[17:].mean(), distances[:17].mean(), *widths, abs(widths[0] - widths[1])))
        examples += build_mesh_examples(get_engine(), scan, predicted, rng) if index < trained else []
    _print_row("inner landmarks' error, mm", "jaw's", "jaw's width", "its true width", "its error")
    _print_row(*np.mean(errors, axis=0))
    poses = rng.uniform(-20, 20, (tested, 2))
    views = [
        HeadView.from_pose(*head, *pose, rng)
        for head, pose in zip(generate_heads("testset", tested, rng), poses, strict=True)
    ]
    level_paths = sorted((DATA_DIRECTORY / "pointing04").glob("*+0+0.jpg"))
    datasets = ([view.pixels for view in views], poses), (level_paths, np.zeros((len(level_paths), 2)))
    _print_row("trained on", "ICT heads: yaw error, °", "pitch error", "Pointing'04, level: yaw", "pitch")
    for name, fitter in {f"{trained} scans": AppearanceFitter(_fit_mesh_model(examples)), "LFPW": lfpw_fitter}.items():
        pose_errors = (
            [fit_faces(get_engine(), fitter, sample)[0].pose[:2] for sample in images] - ground_truth
            for images, ground_truth in datasets
        )
        _print_row(name, *np.concatenate([np.abs(sample).mean(axis=0) for sample in pose_errors]))


if __name__ == "__main__":
    app()
