"""The figures of docs/stereo.md: `python -m benchmarks.stereo --help`."""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice, product
from pathlib import Path
from typing import get_args

import cv2
import numpy as np
import typer

from benchmarks import stereo_scenes as scenes
from benchmarks.data import DATA_DIRECTORY, read_protocol
from mien import Engine, Face, Gallery, stereo
from mien.arrays import FloatArray, ImageArray
from mien.geometry.head import decompose_rotation
from mien.geometry.render import Mesh
from mien.io.images import LazyImage
from mien.reproduction.poses import list_pointing_images
from mien.reproduction.results import Rows, Table
from mien.scoring.fusion import MAX_RANK, FusionRule, RankProbabilities, fuse_rankings
from mien.scoring.thresholds import DEFAULT_IDENTIFY_FMR, compute_threshold
from mien.stereo.shape import estimate_plane_rotation

app = typer.Typer(add_completion=False)


def print_table(title: str, columns: Sequence[str], rows: Rows) -> None:
    print(*Table(title, columns, rows).format_lines(), sep="\n")


def iterate_portraits(engine: Engine) -> Iterator[tuple[ImageArray, FloatArray]]:
    """Yield frontal LFW images with their landmarks from `engine`, as textures for prints and heads."""
    for _, path in read_protocol("clean", "reference"):
        detections = engine.find(image := LazyImage(path))
        if len(detections) == 1 and abs(detections[0].head.yaw) < 6 and abs(detections[0].head.pitch) < 10:
            yield image.pixels, detections[0].landmarks


def _analyze_largest_face(
    engine: Engine, rig: stereo.Rig, views: tuple[ImageArray, ImageArray]
) -> stereo.StereoFace | None:
    try:
        return next(iter(stereo.analyze(engine, rig, *views)), None)
    except stereo.ViewsError:
        return None


@app.command("real")
def measure_real_rigs() -> None:
    """Calibration on real chessboards, and Twente's one person."""
    engine = Engine()
    print("chessboards", scenes.calibrate_directories("chessboards/left", "chessboards/right", 1).to_json())
    for cameras in ("left", "middle"), ("middle", "right"):
        calibration = scenes.calibrate_directories(*(f"twente/board/{camera}" for camera in cameras), 10)
        views = [LazyImage(DATA_DIRECTORY / f"twente/subject1/{camera}/0001.jpg") for camera in cameras]
        face = stereo.analyze(engine, calibration.rig, *views)[0]
        print(*cameras, calibration.to_json(), f"{face.eye_distance_mm=:.1f} {face.distance_mm=:.0f} {face.flat=}")
        print_views = scenes.warp_to_plane(calibration.rig, views[0].pixels, face)
        print("  as a print:", stereo.analyze(engine, calibration.rig, *print_views)[0].flat)


@app.command("poses")
def measure_pose_error(trials: int = 100) -> None:
    """Mean errors in degrees through the paper's rig, with yaw and pitch drawn from ±30°."""
    engine = Engine()
    rig = scenes.PAPER_RIG
    rng = np.random.default_rng(1)
    heads = {
        "scan": cycle([scenes.load_scanned_head(engine)]),
        "ICT": (scenes.build_ict_head(rng, *portrait) for portrait in cycle(iterate_portraits(engine))),
    }
    rows: dict[str, Sequence[float]] = {}
    for name, models in heads.items():
        errors = []
        for model in islice(models, trials):
            expected_pose = rng.uniform(-30, 30, 2)
            face = _analyze_largest_face(
                engine, rig, scenes.render_views(rig, [scenes.position_mesh(model, (0, -20, 500), *expected_pose)], rng)
            )
            if face and face.left and face.right and face.pose and face.landmarks is not None:
                triangulated = rig.triangulate(face.left.landmarks, face.right.landmarks)
                planes = [
                    decompose_rotation(rig.axes @ estimate_plane_rotation(points))
                    for points in (triangulated, face.landmarks)
                ]
                errors.append([np.abs(pose[:2] - expected_pose) for pose in (*planes, face.pose)])
        rows[f"{name} ({len(errors)} of {trials} measured)"] = np.mean(errors, axis=0).ravel().tolist()
    methods = ("plane of landmarks", "plane of matched landmarks", "fitted surface")
    print_table("Pose", [f"{method}, {angle}" for method, angle in product(methods, ("yaw", "pitch"))], rows)


@app.command("flatness")
def measure_flatness(trials: int = 50, seed: int = 2) -> None:
    """Flatness results on heads and prints, turned by up to 30° and with noise of 1 to 6 grey levels."""
    engine = Engine()
    rng = np.random.default_rng(seed)
    portraits = cycle(iterate_portraits(engine))
    scan = scenes.load_scanned_head(engine)

    def build_model(kind: str) -> Mesh:
        if kind in ("scan", "ICT"):
            return scan if kind == "scan" else scenes.build_ict_head(rng, *next(portraits))
        radius = rng.uniform(70, 200) * rng.choice([1, 1, -1]) if kind in ("rolled", "glossy") else np.inf
        fold = rng.uniform(20, 80) * (kind == "folded")
        axis = rng.choice([0, 0, 90, rng.uniform(0, 180)])
        return scenes.build_print(*next(portraits), radius=radius, fold=fold, axis=axis, scale=rng.uniform(0.8, 1.1))

    kinds = ("scan", "ICT", "plane", "rolled", "folded", "glossy")
    print(f"solid / flat / neither\n\n| | {' | '.join(kinds)} |\n|{' --- |' * (len(kinds) + 1)}")
    rigs = (scenes.PAPER_RIG, 500), (scenes.DOOR_RIG, 700), (scenes.WEBCAM_RIG, 600), (scenes.WEBCAM_RIG, 1200)
    for rig, distance in rigs:
        cells = []
        for kind in kinds:
            flat_counts = Counter[bool | None]()
            for _ in range(trials):
                scene = [scenes.position_mesh(build_model(kind), (0, -20, distance), *rng.uniform(-30, 30, 2))]
                views = scenes.render_views(rig, scene, rng, rng.uniform(1, 6))
                face = _analyze_largest_face(
                    engine, rig, scenes.add_glare(rig, views, (0, -20, distance), rng) if kind == "glossy" else views
                )
                flat_counts[face and face.flat] += 1
            cells.append(" / ".join(str(flat_counts[flat_value]) for flat_value in (False, True, None)))
        print(f"| {rig.baseline:.0f} mm baseline, at {distance} mm | {' | '.join(cells)} |", flush=True)


@app.command("fusion")
def measure_fusion(pack: str = "builtin") -> None:
    """Pointing'04 pans 30° apart as two cameras, against one frontal image each of its people and of 300 from LFW."""
    engine = Engine(pack)
    samples = list_pointing_images(DATA_DIRECTORY, max_pan=90, max_tilt=30)
    enrolled = [
        (sample.person, LazyImage(sample.path))
        for sample in samples
        if sample.is_training and sample.tilt == sample.pan == 0
    ]
    enrolled += [(name, LazyImage(path)) for name, path in read_protocol("clean", "reference")]
    references = {name: faces[0] for name, image in enrolled if (faces := engine.analyze(image))}
    probes: dict[tuple[str, float, float], Face] = {
        (sample.person, sample.tilt, sample.pan): faces[0]
        for sample in samples
        if not sample.is_training and (faces := engine.analyze(sample.path))
    }
    names = list(references)
    threshold = compute_threshold(DEFAULT_IDENTIFY_FMR, len(references))
    scores = dict(zip(probes, engine.score([*probes.values()], [*references.values()]), strict=True))
    ranks = {key: int((row > row[names.index(key[0])]).sum()) for key, row in scores.items()}
    rank_probabilities = {
        person: RankProbabilities.fit(rank for key, rank in ranks.items() if key[0] != person)
        for person in {*(key[0] for key in ranks)}
    }
    pairs = [(key, other) for key in probes if (other := (*key[:2], key[2] + 30)) in probes]

    def get_top_scores(key: tuple[str, float, float], excluded_name: str | None) -> dict[str, float]:
        nearest = [index for index in np.argsort(-scores[key]) if names[index] != excluded_name]
        return {names[index]: float(scores[key][index]) for index in nearest[:MAX_RANK]}

    def evaluate_pair(pair: Sequence[tuple[str, float, float]], rule: FusionRule) -> tuple[bool, ...]:
        person = pair[0][0]
        views = sorted(pair, key=lambda key: probes[key].pose.yaw ** 2 + probes[key].pose.pitch ** 2)

        def find_best_match(excluded_name: str | None) -> tuple[str, float]:
            fused = fuse_rankings(
                get_top_scores(views[0], excluded_name),
                get_top_scores(views[1], excluded_name),
                rule,
                rank_probabilities[person],
            )
            return next(iter(fused.items()), ("", 0))

        name, score = find_best_match(None)
        _, impostor_score = find_best_match(person)
        return (
            name == person,
            name == person and score >= threshold,
            name != person and score >= threshold,
            impostor_score >= threshold,
        )

    outcomes = {"one view": [evaluate_pair((key, key), "mean") for key in chain.from_iterable(pairs)]}
    for rule in get_args(FusionRule):
        outcomes[rule] = [evaluate_pair(pair, rule) for pair in pairs]
    rows = {name: (100 * np.mean(values, axis=0)).tolist() for name, values in outcomes.items()}
    print_table(f"{len(pairs)} pairs, percentages", ["rank 1", "named", "misnamed", "named as a stranger"], rows)


@app.command("eyes")
def measure_eye_distance() -> None:
    """The distance between LFPW's eye centres over that between the engine's landmarks; and Twente's irises."""
    engine = Engine()
    ratios = []
    for path in sorted((DATA_DIRECTORY / "lfpw/trainset").glob("*.pts")):
        centres = np.loadtxt(path, comments=["v", "n", "{", "}"])[36:48].reshape(2, 6, 2).mean(axis=1)
        for detection in engine.find(path.with_suffix(".jpg"))[:1]:
            ratios.append(
                np.linalg.norm(centres[1] - centres[0])
                / np.linalg.norm(detection.landmarks[1] - detection.landmarks[0])
            )
    print(f"median {np.median(ratios):.3f}, deviation {np.std(ratios):.3f}, over {len(ratios)} faces")
    faces_by_factor: dict[int, list[stereo.StereoFace]] = {}
    for cameras in ("left", "middle"), ("middle", "right"):
        rig = scenes.calibrate_directories(*(f"twente/board/{camera}" for camera in cameras), 10).rig
        for pair in zip(
            *(sorted((DATA_DIRECTORY / "twente/subject1" / camera).iterdir()) for camera in cameras), strict=False
        ):
            for factor in (1, 2, 4):
                downscaled_rig, views = scenes.downscale_views(rig, [LazyImage(path).pixels for path in pair], factor)
                faces_by_factor.setdefault(factor, []).append(stereo.analyze(engine, downscaled_rig, *views)[0])
    for factor, faces in faces_by_factor.items():
        eye_distances = sorted(round(face.eye_distance_mm or 0, 1) for face in faces)
        print(f"Twente at 1/{factor}: {eye_distances} mm, {sum(face.from_irises for face in faces)} from irises")


@app.command("speed")
def measure_speed(rounds: int = 100) -> None:
    """A 640x480 pair from JPEG bytes to a fused name, against one such image to a name."""
    engine = Engine()
    rig = scenes.DOOR_RIG
    rng = np.random.default_rng(1)
    head = scenes.build_ict_head(rng, *next(iterate_portraits(engine)))
    left, right = (
        cv2.imencode(".jpg", view[..., ::-1])[1].tobytes()
        for view in scenes.render_views(rig, [scenes.position_mesh(head, (0, 0, 700))], rng)
    )
    with tempfile.TemporaryDirectory() as directory, Gallery(Path(directory, "people.db"), engine) as gallery:
        gallery.enroll("Head", left)
        assert stereo.identify(gallery, rig, left, right)[0].name == "Head"
        durations = []
        for _ in range(rounds):
            start = time.perf_counter()
            gallery.identify(left)
            gallery.identify(right)
            stereo_start = time.perf_counter()
            stereo.identify(gallery, rig, left, right)
            durations.append(((stereo_start - start) / 2, time.perf_counter() - stereo_start))
    single_ms, pair_ms = 1000 * np.median(durations, axis=0)
    print(f"one image {single_ms:.1f} ms, a pair {pair_ms:.1f} ms: {pair_ms / single_ms:.2f} times as long")


if __name__ == "__main__":
    app()
