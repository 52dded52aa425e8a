"""Properties of scores that hold for any weights."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mien import Conditions, Template
from mien.arrays import l2_normalize
from mien.scoring import model
from mien.scoring.fusion import FusionRule, fuse_rankings
from mien.scoring.thresholds import compute_threshold

GENERATORS = st.integers(0, 10**6).map(np.random.default_rng)
FALSE_MATCH_RATES = st.floats(1e-12, 0.99)


def create_templates(engine, rng, count):
    """Return `count` random templates in three clusters, with random conditions."""
    cohort = engine.load_or_fit_score_model().cohort.members
    embeddings = l2_normalize(cohort[rng.integers(3, size=count)] + rng.normal(0, 0.05, (count, cohort.shape[1])))
    conditions = rng.random((count, len(Conditions._fields)))
    return [
        Template(embedding, Conditions(*values), rng.random(), engine.pack.fingerprint)
        for embedding, values in zip(embeddings, conditions, strict=True)
    ]


@given(GENERATORS)
def test_score_is_symmetric(engine, rng):
    templates = create_templates(engine, rng, 6)
    scores = engine.score(templates, templates)
    assert np.isfinite(scores).all() and scores.min() >= 0
    assert scores.diagonal().min() > scores.min()
    np.testing.assert_allclose(scores, scores.T, rtol=1e-3, atol=1e-3)


@given(GENERATORS)
def test_score_is_independent_of_other_faces(engine, rng):
    templates = create_templates(engine, rng, 12)
    first, second = rng.integers(6, size=2)
    score_matrix = engine.score(templates[:6], templates[6:])
    assert engine.score([templates[first]], [templates[6 + second]])[0, 0] == pytest.approx(
        score_matrix[first, second], abs=1e-3
    )


def test_score_is_independent_of_batch_size(engine, monkeypatch):
    templates = create_templates(engine, np.random.default_rng(0), 12)
    expected = engine.score(templates[:7], templates[7:])
    monkeypatch.setattr(model, "FACE_BATCH_SIZE", 3)
    monkeypatch.setattr(model, "SCORE_BATCH_SIZE", 10)
    np.testing.assert_allclose(engine.score(templates[:7], templates[7:]), expected, atol=1e-3)


@given(FALSE_MATCH_RATES, st.integers(1, 10**9))
def test_threshold_satisfies_union_bound(rate, comparison_count):
    assert comparison_count * 10 ** -compute_threshold(rate, comparison_count) <= rate * (1 + 1e-9)
    assert compute_threshold(rate, comparison_count) >= 3


@given(GENERATORS, st.sampled_from(FusionRule.__args__))
def test_fused_score_never_exceeds_better_view(rng, rule):
    first, second = (
        dict(zip(rng.permutation(list("abcdef"))[:4], rng.uniform(0, 9, 4), strict=True)) for _ in range(2)
    )
    fused = fuse_rankings(first, second, rule)
    assert fused.keys() == first.keys() & second.keys()
    assert all(fused_score <= max(first[name], second[name]) for name, fused_score in fused.items())
    assert fused == pytest.approx(fuse_rankings(second, first, rule))
