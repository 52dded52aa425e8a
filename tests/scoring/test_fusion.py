import numpy as np
import pytest

from mien import MienError
from mien.scoring.fusion import RankProbabilities, fuse_rankings


def create_ranking(names):
    return {name: 9.0 - rank for rank, name in enumerate(names)}


@pytest.mark.parametrize(
    ("rule", "frontal", "other", "expected_name"),
    [
        ("product", "abcdef", "cdbefa", "c"),
        ("product", "abcdefg", "gbcdefa", "b"),
        ("sum", "abcdefg", "gbcdefa", "a"),
        ("points", "abcdef", "dcbaef", "a"),
        ("points", "abcdef", "fbcdea", "b"),
        ("first", "abcdef", "dcbaef", "b"),
        ("mean", "abcdef", "fbcdea", "b"),
        ("best", "abcdef", "fbcdea", "a"),
    ],
)
def test_fusion_rule_selects_expected_winner(rule, frontal, other, expected_name):
    assert next(iter(fuse_rankings(create_ranking(frontal), create_ranking(other), rule))) == expected_name


@pytest.mark.parametrize("rule", ["mean", "best", "product", "sum", "points", "first"])
def test_tie_follows_frontal_view(rule):
    assert list(fuse_rankings(create_ranking("ab"), create_ranking("ba"), rule)) == ["a", "b"]
    assert list(fuse_rankings(create_ranking("ba"), create_ranking("ab"), rule)) == ["b", "a"]


@pytest.mark.parametrize("rule", ["mean", "best"])
@pytest.mark.parametrize("is_independent", [True, False])
def test_fused_scores_keep_false_match_rate(rule, is_independent):
    frontal, other = -np.log10(np.random.default_rng(0).random((2, 40_000)))
    scores = fuse_rankings(dict(enumerate(frontal)), dict(enumerate(other if is_independent else frontal)), rule)
    assert 0 < np.mean(np.array([*scores.values()]) >= 2) < 0.0115


def test_name_missing_from_one_view_is_excluded():
    assert list(fuse_rankings({"a": 20, "b": 1}, {"b": 1})) == ["b"]


def test_unobserved_ranks_have_nonzero_probability():
    probabilities = RankProbabilities.fit([0] * 80 + [1] * 15 + [500] * 5)
    assert probabilities[0] == pytest.approx(0.8, abs=0.01)
    assert probabilities[1] > probabilities[2] > probabilities[7] > probabilities[900] > 0


def test_unknown_rule_is_rejected():
    with pytest.raises(MienError, match="choose one of"):
        fuse_rankings({}, {}, "vote")
