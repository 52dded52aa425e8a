from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mien
from mien import Conditions, MienError
from mien.arrays import l2_normalize
from mien.io.files import ArrayArchive
from mien.recognition.template import TemplateBatch
from mien.scoring.calibration import CalibrationBinding, load_calibration, save_calibration
from mien.scoring.defaults import (
    BUILTIN_CALIBRATION_PATH,
    COMPOSITES_PATH,
    compute_calibration_binding,
    get_user_calibration_path,
)
from mien.scoring.fitting import NO_SHARED_DEGRADATION, ImpostorSet, fit_score_model
from mien.scoring.model import COVARIATE_NAMES, compute_score_matrix
from mien.scoring.thresholds import compute_threshold, describe_score
from mien.types import STYLE_SIZE
from tests.sample_images import OBAMA, SPEECH


@pytest.mark.parametrize(("comparison_count", "expected"), [(0, 3), (1, 3), (10, 3), (100, 4), (10**6, 8)])
def test_threshold_increases_with_gallery_size(comparison_count, expected):
    assert compute_threshold(0.01, comparison_count) == pytest.approx(expected)


@pytest.mark.parametrize("rate", [0, 1, -0.1, 5, float("nan")])
def test_threshold_rejects_rate_outside_unit_interval(rate):
    with pytest.raises(MienError, match="between 0 and 1"):
        compute_threshold(rate)


def test_describe_score_rounds_and_caps_rate():
    assert describe_score(4.3) == "about 1 stranger in 20,000 would look this alike"
    assert describe_score(40).startswith("fewer than 1 stranger in 100,000")


SUBGROUPS = {"good": 0, "poor": 1, "children": 2}


def create_impostors(rng, count, *, degradation_count=0):
    """Return `count` synthetic impostors and their subgroups. Poor images and children each share a direction.

    Half of the poor images are split into `degradation_count` sets, each with an additional direction.
    """
    subgroups = rng.choice(3, count, p=[0.45, 0.35, 0.2])
    degradation_ids = np.where(
        (subgroups == SUBGROUPS["poor"]) & (degradation_count > 0) & (np.arange(count) % 2 == 0),
        rng.integers(max(degradation_count, 1), size=count),
        NO_SHARED_DEGRADATION,
    )
    directions = (
        np.eye(64)[subgroups] * (subgroups > 0)[:, None]
        + 0.5 * np.eye(64)[degradation_ids + 4] * (degradation_ids >= 0)[:, None]
    )
    embeddings = l2_normalize(l2_normalize(rng.normal(size=(count, 64))) + directions)
    faces = TemplateBatch(
        embeddings,
        np.zeros((count, len(Conditions._fields))),
        1 - 0.4 * (subgroups == SUBGROUPS["poor"]),
        "",
        np.zeros((count, STYLE_SIZE)),
    )
    return ImpostorSet(faces, np.arange(count), 1 * (subgroups == SUBGROUPS["children"]), degradation_ids), subgroups


def fit_synthetic_model(rng, **options):
    members = create_impostors(rng, 600)[0].faces.embeddings
    return fit_score_model(members, create_impostors(rng, 1200, **options)[0], regularization=0.0003)


def test_fitted_model_meets_false_match_rates_for_all_subgroups():
    rng = np.random.default_rng(0)
    model = fit_synthetic_model(rng)
    probes, probe_subgroups = create_impostors(rng, 1500)
    references, reference_subgroups = create_impostors(rng, 1500)
    scores = compute_score_matrix(model, probes.faces, references.faces)
    for first, second in [("good", "good"), ("good", "poor"), ("poor", "poor"), ("children", "children")]:
        subgroup_scores = scores[probe_subgroups == SUBGROUPS[first]][:, reference_subgroups == SUBGROUPS[second]]
        assert (subgroup_scores >= 2).mean() == pytest.approx(1e-2, rel=0.5), (first, second)
        assert (subgroup_scores >= 3).mean() == pytest.approx(1e-3, rel=0.7), (first, second)


def test_shared_degradation_margin_spares_clean_images():
    rng = np.random.default_rng(0)
    model = fit_synthetic_model(rng, degradation_count=12)
    impostors, subgroups = create_impostors(rng, 2500, degradation_count=12)
    scores, scores_without_margin = (
        compute_score_matrix(score_model, impostors.faces, impostors.faces)
        for score_model in (model, replace(model, margins=0 * model.margins))
    )
    shared_degradation_mask = impostors.get_pair_mask(impostors.degradation_ids) & (
        impostors.degradation_ids != NO_SHARED_DEGRADATION
    )
    assert (scores_without_margin[shared_degradation_mask] >= 3).mean() > 2e-3
    assert (scores[shared_degradation_mask] >= 3).mean() < 1e-3
    clean_mask = impostors.get_pair_mask(subgroups) & (subgroups == SUBGROUPS["good"])
    assert (scores[clean_mask] >= 3).mean() == pytest.approx((scores_without_margin[clean_mask] >= 3).mean(), rel=0.1)


@given(st.integers(0, 10**6))
def test_builtin_scores_are_finite_and_monotonic(engine, seed):
    rng = np.random.default_rng(seed)
    model = engine.load_or_fit_score_model()
    embeddings = l2_normalize(rng.normal(size=(2, model.cohort.members.shape[1])))
    covariates = model.compute_covariates(
        TemplateBatch(
            embeddings, rng.random((2, len(Conditions._fields))), rng.random(2), "", np.zeros((2, STYLE_SIZE))
        )
    )
    scores = model.compute_scores(np.linspace(-1, 1, 50)[None], covariates[:1], covariates[[1] * 50])[0]
    assert np.isfinite(scores).all()
    assert 0 <= scores[0] < 1 and scores[-1] > 5
    assert (np.diff(scores) >= 0).all()


def test_averaged_infant_faces_do_not_match(engine):
    archive = ArrayArchive(COMPOSITES_PATH, "composites")
    encoded_images = np.split(archive["pictures"], archive["ends"][:-1])
    first_rows = np.unique(archive["people"], return_index=True)[1]
    infants = [
        engine.main_face(encoded_images[row].tobytes()) for row in first_rows[archive["populations"][first_rows] == 2]
    ]
    pairs = np.triu_indices(len(infants), 1)
    cosines = np.inner(*[[face.embedding for face in infants]] * 2)[pairs]
    assert (cosines > 0.25).mean() > 0.2  # which for adults would be a match
    assert (engine.score(infants, infants)[pairs] >= 3).mean() < 0.05


def test_builtin_calibration_matches_current_models(engine):
    archive = ArrayArchive(BUILTIN_CALIBRATION_PATH, "calibration")
    assert (str(archive["fingerprint"]), str(archive["pipeline"])) == compute_calibration_binding(engine.pack)


def test_calibration_warns_on_other_pipeline_and_rejects_other_weights(engine, tmp_path, caplog):
    path = tmp_path / "own.npz"
    binding = compute_calibration_binding(engine.pack)
    save_calibration(path, engine.load_or_fit_score_model(), binding)
    assert mien.Engine(calibration=path).verify(SPEECH, OBAMA) and not caplog.text
    assert mien.Engine(calibration=path, light="off").verify(SPEECH, OBAMA)
    assert "run `mien calibrate` again" in caplog.text
    with pytest.raises(mien.PackError, match="other weights"):
        load_calibration(path, binding._replace(embedder="other"))


def test_calibration_for_other_weights_is_reported_until_reset(command, caplog):
    path = get_user_calibration_path(mien.Engine().pack).with_stem("0" * 32)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((Path(__file__).parents[1] / "stored/calibration-1.npz").read_bytes())
    assert mien.Engine().verify(SPEECH, OBAMA)
    assert "for other weights and is not used" in caplog.text
    command("calibrate", "--reset")
    caplog.clear()
    assert mien.Engine().verify(SPEECH, OBAMA) and not caplog.text
    assert path.exists()  # it may belong to another pack


def test_covariate_missing_from_calibration_has_no_effect(engine, tmp_path):
    model = engine.load_or_fit_score_model()
    path = tmp_path / "own.npz"
    binding = CalibrationBinding("pack", "pipeline")
    save_calibration(path, model, binding)
    archive = ArrayArchive(path, "calibration")
    is_stored = np.array(COVARIATE_NAMES) != "turn"
    reduced_arrays = {
        "covariates": archive["covariates"][is_stored],
        "forms": archive["forms"][:, is_stored][..., is_stored],
    }
    np.savez(path, **archive | reduced_arrays | {"margins": archive["margins"][:, is_stored]})
    np.testing.assert_array_equal(load_calibration(path, binding).level, model.level * np.outer(is_stored, is_stored))
