"""Score-level and rank-level fusion of the identity rankings of two views."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from mien.errors import check_choice

# Not a `type` statement: Typer reads the choices at run time.
FusionRule = Literal["mean", "best", "product", "sum", "points", "first"]
DEFAULT_FUSION_RULE: FusionRule = "best"
MAX_RANK = 20
"""The number of leading candidates of each view that are worth fusing."""
_TOP_RANK_POINTS = 6


@dataclass(frozen=True)
class RankProbabilities:
    """The probability that the true identity has rank 0, 1, and so on. The last value applies to every later rank."""

    probabilities: tuple[float, ...]

    @classmethod
    def fit(cls, ranks: Iterable[int]) -> Self:
        """Estimate the probabilities from `ranks`, the zero-based rank of the true identity in each trial."""
        counts = np.bincount(np.minimum(np.fromiter(ranks, int), MAX_RANK), minlength=MAX_RANK + 1)
        # Smoothing gives unobserved ranks a nonzero probability, and sorting makes the result monotonic.
        smoothed_counts = np.sort(counts + 1 / np.arange(1, MAX_RANK + 2) ** 2)[::-1]
        return cls(tuple((smoothed_counts / smoothed_counts.sum()).tolist()))

    def __getitem__(self, rank: int) -> float:
        return self.probabilities[min(rank, len(self.probabilities) - 1)]


PUBLISHED_RANK_PROBABILITIES = RankProbabilities((0.8333, 0.0572, 0.0444, 0.0270, 0.0064, 0.002))
"""The first five values of Noh, Hong and Ko, and the remainder spread evenly over their other 16 ranks."""

_SCORE_RULES: dict[str, Callable[[float, float], float]] = {
    # A sum would treat two views of one face as independent.
    "mean": lambda a, b: (a + b) / 2,
    # Bonferroni correction: an impostor has two attempts.
    "best": lambda a, b: max(a, b) - math.log10(2),
}
_RANK_RULES: dict[str, Callable[[RankProbabilities, int, int], float]] = {
    "product": lambda probabilities, a, b: probabilities[a] * probabilities[b],
    "sum": lambda probabilities, a, b: probabilities[a] + probabilities[b],
    "points": lambda _, a, b: max(_TOP_RANK_POINTS - a, 0) + max(_TOP_RANK_POINTS - b, 0),
    "first": lambda _, a, b: -max(a, b),
}


def check_fusion_rule(rule: str) -> None:
    """Raise `MienError` unless `rule` is a `FusionRule`."""
    check_choice(rule, FusionRule, "fusion rule")


def fuse_rankings(
    frontal_scores: Mapping[str, float],
    other_scores: Mapping[str, float],
    rule: FusionRule = DEFAULT_FUSION_RULE,
    rank_probabilities: RankProbabilities = PUBLISHED_RANK_PROBABILITIES,
) -> dict[str, float]:
    """Fuse the rankings of two views of one face.

    Args:
        frontal_scores: the score of each name in the more frontal view, which breaks ties.
        other_scores: the score of each name in the other view.
        rule: how the names are ordered.
        rank_probabilities: used by the "product" and "sum" rules.

    Returns:
        The fused score of each name that both views list, best first. Ranks cannot reject an unknown face, so the
        rank-level rules report the score of `DEFAULT_FUSION_RULE`.
    """
    check_fusion_rule(rule)
    frontal_ranks = _rank_names(frontal_scores)
    other_ranks = _rank_names(other_scores)
    fuse_scores = _SCORE_RULES.get(rule, _SCORE_RULES[DEFAULT_FUSION_RULE])
    fused_scores = {
        name: fuse_scores(frontal_scores[name], other_scores[name]) for name in frontal_ranks if name in other_ranks
    }

    def compute_sort_key(name: str) -> float:
        if rule in _SCORE_RULES:
            return fused_scores[name]
        return _RANK_RULES[rule](rank_probabilities, frontal_ranks[name], other_ranks[name])

    return {name: fused_scores[name] for name in sorted(fused_scores, key=compute_sort_key, reverse=True)}


def _rank_names(scores: Mapping[str, float]) -> dict[str, int]:
    """Return the zero-based rank of each name in `scores`, best first."""
    return {name: rank for rank, name in enumerate(sorted(scores, key=scores.__getitem__, reverse=True))}
