from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mien import MienError, PackError
from mien.classic.aam import AppearanceFitter, AppearanceModel, Parameters
from mien.classic.aam.model import Comparison
from mien.classic.aam.shape3d import Shape3dFitter, Similarity3d
from mien.geometry.head import build_rotation_matrix
from tests.synthetic_faces import HEAD_MODEL, PIXELS_PER_MILLIMETRE, create_training_set, draw_face

FORMAT_1_PATH = Path(__file__).parents[1] / "stored/aam-1.npz"
UNSEEN_PEOPLE = range(1000, 1020)


@pytest.fixture(scope="module")
def model():
    return AppearanceModel.fit(create_training_set(120), appearance_modes=30)


def fit_example(model, example, **options):
    fitter = AppearanceFitter(model, **options)
    return fitter(example.pixels, fitter.initialize_shape(example.anchors))


def compute_mean_error(shapes, examples):
    return np.linalg.norm(np.array(shapes) - [example.landmarks for example in examples], axis=2).mean()


def compute_initial_error(model, examples):
    fitter = AppearanceFitter(model)
    return compute_mean_error([fitter.initialize_shape(example.anchors) for example in examples], examples)


def write_modified_model(directory, **arrays):
    """Write the format 1 model to `directory`, with `arrays` added or replaced, and return its path."""
    np.savez(directory / "model.npz", **(dict(np.load(FORMAT_1_PATH)) | arrays))
    return directory / "model.npz"


def test_fitting_reduces_landmark_error_on_unseen_faces(model):
    examples = [draw_face(person, 15, -5, 40)[0] for person in UNSEEN_PEOPLE]
    fits = [fit_example(model, example) for example in examples]
    error = compute_mean_error([fit.landmarks for fit in fits], examples)
    assert error < min(1.0, compute_initial_error(model, examples) / 2)
    assert all(fit.converged for fit in fits)
    assert np.mean([fit.pose for fit in fits], axis=0) == pytest.approx((15, -5, 40), abs=2.5)


def test_geometric_depth_beats_mean_and_published_depth_is_bounded(model):
    examples, true_depths = zip(*(draw_face(person, 20) for person in UNSEEN_PEOPLE), strict=True)
    fits = {}
    errors = {}
    for method in ("geometric", "published", "mean"):
        fits[method] = [fit_example(model, example, depth=method) for example in examples]
        residuals = np.array([fit.depths for fit in fits[method]]) - true_depths
        errors[method] = residuals.std(axis=1).mean() / PIXELS_PER_MILLIMETRE
    assert errors["geometric"] < 0.9 * errors["mean"]
    assert errors["published"] < 1.5 * errors["mean"]
    assert all(fit.parameters.depth.any() for fit in fits["published"])
    assert not any(fit.parameters.depth.any() for fit in fits["mean"])
    assert fits["geometric"][0].depths[30] < fits["geometric"][0].depths[36]  # the nose tip is nearer than the eye
    assert fits["mean"][0].depths.mean() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("pixels", [np.zeros((160, 160, 3)), np.random.default_rng(0).integers(0, 256, (90, 400, 3))])
def test_fit_to_nonface_reports_low_likeness(model, pixels):
    fit = fit_example(model, draw_face(1000)[0]._replace(pixels=pixels.astype(np.uint8)), max_iterations=300)
    assert not fit.converged
    assert "likeness is below" in fit.to_json()["problem"]
    assert np.isfinite(fit.landmarks_3d).all()


@pytest.mark.parametrize(("yaw", "expected"), [(25, True), (55, False), (-55, False)])
def test_converged_is_false_beyond_max_yaw(model, yaw, expected):
    assert fit_example(model, draw_face(1000, yaw)[0]).converged == expected


def test_fit_reports_iteration_limit(model):
    assert "still moving" in fit_example(model, draw_face(1000)[0], max_iterations=1).fit_2d.problem


def test_reconstruct_approximately_inverts_project(model):
    example = draw_face(1000)[0]
    instance = model.reconstruct(model.project(example.pixels, example.landmarks, example.solid[:, 2]))
    expected = model.warp.gather(model.extract_texture(example.pixels, example.landmarks))
    mean_error = np.std(model.appearance.mean.reshape(-1, 3) - expected)
    assert np.std(model.warp.gather(instance.texture).astype(float) - expected) < 0.5 * mean_error
    assert np.std(instance.depths - example.solid[:, 2]) < 0.5
    assert np.corrcoef(instance.shape.ravel(), example.landmarks.ravel())[0, 1] > 0.999


@pytest.mark.parametrize("measure", ["distance", "angle"])
def test_parameters_discriminate_people(model, measure):
    references = [fit_example(model, draw_face(person, 0)[0]).parameters for person in UNSEEN_PEOPLE]
    probes = [fit_example(model, draw_face(person, 8)[0]).parameters for person in UNSEEN_PEOPLE]
    assert np.mean(model.compare(probes, references, measure).argmin(axis=1) == np.arange(20)) >= 0.9


def test_compare_uses_mahalanobis_metric(model):
    origin = Parameters(*(0 * subspace.variances for subspace in (model.shape.modes, model.appearance, model.depth)))
    shape_offset = origin._replace(shape=3 * np.sqrt(model.shape.modes.variances) * np.eye(len(origin.shape))[1])
    depth_offset = origin._replace(depth=4 * np.sqrt(model.depth.variances) * np.eye(len(origin.depth))[0])
    assert model.compare([shape_offset], [depth_offset, origin], "distance")[0] == pytest.approx([5, 3])
    angles = model.compare([shape_offset], [depth_offset, shape_offset], "angle")[0]
    assert angles == pytest.approx([np.pi / 2, 0], abs=1e-6)


def test_frontal_render_is_symmetric_and_profile_is_smaller(model):
    fit = fit_example(model, draw_face(1000, 20)[0])
    frontal_mask = fit.render(0).any(axis=2)
    profile_mask = fit.render(90).any(axis=2)
    assert (frontal_mask & frontal_mask[:, ::-1]).sum() > 0.9 * frontal_mask.sum()
    assert profile_mask.sum() < 0.7 * frontal_mask.sum()


def test_rigid_fit_recovers_camera():
    points = draw_face(3)[0].solid
    true_camera = Similarity3d(2.0, build_rotation_matrix(-35, 20), np.array([300, 200, 0]))
    _, camera = Shape3dFitter(HEAD_MODEL, 1)(true_camera(points)[:, :2], points)
    assert (*camera.pose, camera.scale) == pytest.approx((-35, 20, 0, 2), abs=0.01)


def test_save_writes_format_2_and_round_trips(model, tmp_path):
    comparison = Comparison("distance", ("shape", "depth"))
    replace(model, comparison=comparison).save(tmp_path / "model.npz")
    assert np.load(tmp_path / "model.npz")["format"] == 2
    loaded = AppearanceModel.load(tmp_path / "model.npz")
    assert loaded.comparison == comparison
    example = draw_face(1000)[0]
    expected = fit_example(model, example)
    actual = fit_example(loaded, example)
    assert actual.landmarks_3d == pytest.approx(expected.landmarks_3d, abs=1e-3)
    assert model.compare([expected.parameters], [actual.parameters], "distance") < 1e-2


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({}, ("angle", ("appearance",))),
        ({"measure": "distance", "parts": ["shape", "depth"]}, ("distance", ("shape", "depth"))),
    ],
    ids=["without comparison", "with comparison"],
)
def test_both_format_1_layouts_load_and_fit(arrays, expected, tmp_path):
    model = AppearanceModel.load(write_modified_model(tmp_path, **arrays))
    assert model.comparison == expected
    examples = [draw_face(person, 10)[0] for person in UNSEEN_PEOPLE]
    fits = [fit_example(model, example) for example in examples]
    assert compute_mean_error([fit.landmarks for fit in fits], examples) < 0.9 * compute_initial_error(model, examples)
    assert all(fit.converged for fit in fits)


@pytest.mark.parametrize(
    ("arrays", "message"), [({"format": 2}, "measure"), ({"measure": "angle"}, "parts"), ({"format": 3}, "newer")]
)
def test_load_rejects_missing_comparison_and_newer_format(arrays, message, tmp_path):
    with pytest.raises(PackError) as error:
        AppearanceModel.load(write_modified_model(tmp_path, **arrays))
    assert message in str(error.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("key", ["level1.descent", "level0.restraint", "start.regression", "appearance.mean"])
def test_load_rejects_truncated_array(key, tmp_path):
    with pytest.raises(PackError, match="shape"):
        AppearanceModel.load(write_modified_model(tmp_path, **{key: np.load(FORMAT_1_PATH)[key][1:]}))


@pytest.mark.parametrize(
    ("modify_examples", "message"),
    [
        (lambda examples: examples[:3], "at least 5 examples"),
        (lambda examples: [examples[0]] * 6, "one head"),
        (lambda examples: [*examples, examples[0]._replace(landmarks=np.zeros((5, 2)))], "Example 6"),
        (lambda examples: [example._replace(pixels=example.pixels[..., 0]) for example in examples], "uint8 RGB"),
    ],
)
def test_fit_rejects_invalid_examples(modify_examples, message):
    with pytest.raises(MienError, match=message):
        AppearanceModel.fit(modify_examples(create_training_set(6)))


def test_fitter_rejects_degenerate_initial_shape(model):
    with pytest.raises(MienError, match="non-zero extent"):
        AppearanceFitter(model)(draw_face(0)[0].pixels, np.ones((68, 2)))
