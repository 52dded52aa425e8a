from pathlib import Path

import cv2
import numpy as np
import pytest

from mien import MienError
from mien.classic.ica.detector import IcaDetector, fit_infomax
from mien.classic.ica.scan import correlate_windows, detect_faces
from mien.classic.ica.training import mine_hard_negatives
from mien.evaluation.metrics import DetCurve
from mien.geometry.boxes import compute_iou


def generate_clutter(shape, seed):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=shape), (0, 0), 1.5)
    return (128 + 40 * noise / noise.std()).clip(0, 255).astype(np.float32)


def generate_nonfaces(count, seed):
    return generate_clutter((20 * count, 20), seed).reshape(count, 20, 20)


def generate_faces(count, seed):
    face = np.full((20, 20), 180.0)
    face[4:7, 3:8] = 60
    face[4:7, 12:17] = 60
    face[14:17, 6:14] = 60
    return cv2.GaussianBlur(face, (0, 0), 0.8) + 0.4 * (generate_nonfaces(count, seed) - 128)


@pytest.fixture(scope="module")
def model():
    return IcaDetector.fit(generate_faces(60, 0), components=20, principal=30)


def test_infomax_separates_laplacian_sources():
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(6, 5000))
    mixing = rng.normal(size=(6, 6))
    gains = np.abs(fit_infomax(mixing @ sources + 3) @ mixing)
    assert sorted(gains.argmax(axis=1)) == list(range(6))
    assert (np.sort(gains)[:, -2] < 0.08 * gains.max(axis=1)).all()


def test_components_are_sorted_by_response_to_mean_face(model):
    responses = model.project(model.mean_face[None])[0]
    assert responses.shape == (20,)
    assert (np.diff(responses) <= 1e-3).all()
    assert responses[-1] > 0


def test_project_inverts_reconstruct(model):
    responses = model.project(generate_faces(3, 1))
    np.testing.assert_allclose(model.project(model.reconstruct(responses)), responses, atol=0.01)


def test_cosine_rule_is_invariant_to_brightness_and_contrast(model):
    faces = generate_faces(20, 1)
    np.testing.assert_allclose(model.score(faces / 255 + 0.2), model.score(faces), atol=1e-4)
    assert model.score(faces).min() > model.score(generate_nonfaces(50, 2)).max()
    assert model.score(np.zeros((1, 20, 20))) == 0


def test_correlation_rule_equals_pearson_correlation(model):
    patches = generate_faces(5, 1)
    expected = [np.corrcoef(patch.ravel(), model.mean_face.ravel())[0, 1] for patch in patches]
    assert model.score(patches, "correlation") == pytest.approx(expected, abs=1e-4)


def test_correlate_windows_matches_brute_force(model):
    image = generate_clutter((30, 34), 0)
    windows = np.lib.stride_tricks.sliding_window_view(image, (20, 20)).reshape(-1, 400)
    expected = [np.corrcoef(window, model.prefilter_template.ravel())[0, 1] for window in windows]
    np.testing.assert_allclose(correlate_windows(image, model.prefilter_template).ravel(), expected, atol=1e-3)


def test_mined_detector_finds_each_face_once_at_its_scale(model):
    scenes = [generate_clutter((100, 100), seed) for seed in range(3)]
    detector = mine_hard_negatives(model, generate_faces(60, 0), scenes)
    image = generate_clutter((120, 160), 9)
    expected_boxes = np.array([[10, 12, 34, 36], [80, 40, 140, 100]])
    for (x0, y0, x1, y1), face in zip(expected_boxes, generate_faces(2, 5), strict=True):
        image[y0:y1, x0:x1] = cv2.resize(face, (x1 - x0, y1 - y0))
    boxes, _ = detect_faces(detector, image)
    assert len(boxes) == 2
    assert compute_iou(boxes, expected_boxes).max(axis=0).min() > 0.7
    assert detect_faces(detector, image[:10])[0].shape == (0, 4)


def test_discriminative_stage_beats_cosine_rule_on_cbcl(shared, tmp_path):
    cbcl = np.load(shared / "data/cbcl.npz")
    IcaDetector.fit(cbcl["train_faces"][:1520:4], cbcl["train_nonfaces"]).save(tmp_path / "ica.npz")
    model = IcaDetector.load(tmp_path / "ica.npz")
    faces = cbcl["train_faces"][-876:]
    nonfaces = cbcl["test_nonfaces"]
    default_eer = DetCurve.from_scores(model.score(faces), model.score(nonfaces)).equal_error_rate
    cosine_eer = DetCurve.from_scores(model.score(faces, "cosine"), model.score(nonfaces, "cosine")).equal_error_rate
    assert default_eer <= 0.03 < cosine_eer < 0.12


def test_format_1_model_separates_faces_from_nonfaces():
    model = IcaDetector.load(Path(__file__).parents[1] / "stored/ica-1.npz")
    assert model.score(generate_faces(5, 1)).min() > model.threshold > model.score(generate_nonfaces(5, 2)).max()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: IcaDetector.fit([]), "no faces"),
        (lambda model: IcaDetector.fit(np.ones((9, 400))), r"\(n, h, w\)"),
        (lambda model: IcaDetector.fit(np.ones((9, 20, 20))), "all identical"),
        (lambda model: model.score(np.ones((1, 19, 19))), r"\(n, 20, 20\)"),
        (lambda model: model.score(np.full((1, 20, 20), np.nan)), "must be finite"),
        (lambda model: model.score(generate_faces(1, 0), "discriminative"), "pass `nonfaces`"),
    ],
)
def test_invalid_input_raises(model, call, message):
    with pytest.raises(MienError, match=message):
        call(model)


def test_pca_dimensions_limit_component_count():
    assert len(IcaDetector.fit(generate_faces(60, 0), principal=8).basis) == 8
