import numpy as np
import pytest

from mien import Conditions, Template
from mien.arrays import l2_normalize
from mien.evaluation.calibration import estimate_false_match_rate, refit_scores


def create_random_templates(engine, rng, count):
    """Return `count` impostor templates that are less similar than real ones, so that higher scores would be safe."""
    embeddings = l2_normalize(rng.normal(size=(count, 512)))
    return [Template(embedding, Conditions(), 0.9, engine.pack.fingerprint) for embedding in embeddings]


def test_calibration_raises_scores_only_with_enough_people(engine):
    rng = np.random.default_rng(0)
    small_fit, large_fit = (
        refit_scores(engine, create_random_templates(engine, rng, count), np.arange(count)) for count in (20, 900)
    )
    test_templates = engine.templates(create_random_templates(engine, rng, 900))

    def compute_impostor_scores(model):
        covariates = model.compute_covariates(test_templates)
        return model.compute_scores(test_templates.embeddings @ test_templates.embeddings.T, covariates, covariates)[
            np.triu_indices(900, 1)
        ]

    prior_scores = compute_impostor_scores(engine.load_or_fit_score_model())
    assert not small_fit.loosened and small_fit.interval[1] > 0.01
    assert (compute_impostor_scores(small_fit.model) <= prior_scores + 1e-4).all()
    assert large_fit.loosened and large_fit.interval[1] <= 1e-3
    assert (prior_scores >= 3).mean() < (compute_impostor_scores(large_fit.model) >= 3).mean() < 1.5e-3


def test_interval_is_independent_of_images_per_person():
    def compute_interval(images_per_person):
        person_ids = np.repeat(np.arange(20), images_per_person)
        return estimate_false_match_rate(
            np.zeros((len(person_ids),) * 2), person_ids[:, None] != person_ids, person_ids
        )[1]

    assert compute_interval(1) == compute_interval(10) == pytest.approx((0, 3.69 / 190), rel=0.02)
