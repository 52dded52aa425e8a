"""The rules that turn a cluster's ranking into its label. These are pure functions."""

import math
from collections.abc import Mapping, Sequence

from mien.gallery.identification import Ranking
from mien.gallery.types import Candidate
from mien.storage.repositories.clusters import ClusterMatch, ClusterRow
from mien.storage.types import AUTO_LABELED_STATUSES, MatchLevel, ReviewStatus

# Most faces in a library are impostors, so its false match rate is lower than the default of `identify`.
MAX_FALSE_MATCH_RATE = 1e-3
MAX_EXPECTED_FALSE_MATCHES = 0.05  # wrongly named clusters in the whole library
# How far under the threshold a score may be for each match level.
UNCERTAIN_MARGIN = 1.0
SUGGESTION_MARGIN = 2.0
MAX_FALSE_SUGGESTION_RATE = 0.025  # at 0.05, only 36 of 46 suggestions were right with 3 people enrolled


def compute_false_match_rate(cluster_count: int) -> float:
    """Return the false match rate for naming in a library of `cluster_count` clusters."""
    return min(MAX_FALSE_MATCH_RATE, MAX_EXPECTED_FALSE_MATCHES / max(cluster_count, 1))


def compute_suggestion_threshold(scores: Sequence[float], cluster_count: int, comparison_count: int) -> float:
    """Return the minimum score of a suggestion, by the Benjamini-Hochberg procedure.

    A score is -log10 of a p-value, so `cluster_count * comparison_count * 10**-score` impostors are expected to reach
    it. The threshold is the lowest score at which those are at most `MAX_FALSE_SUGGESTION_RATE` of the clusters that do
    reach it. That holds for any fraction of impostors in the library; benchmarks/wrong_names.py measures it.

    Args:
        scores: the best score of each unnamed cluster. Low ones may be omitted.
        cluster_count: the number of unnamed clusters.
        comparison_count: the number of comparisons of each cluster with the gallery.

    Returns:
        Infinity if no score qualifies.
    """
    threshold = math.inf
    for rank, score in enumerate(sorted(scores, reverse=True), 1):
        if cluster_count * comparison_count * 10**-score <= MAX_FALSE_SUGGESTION_RATE * rank:
            threshold = score
    return threshold


def decide_match(
    cluster: ClusterRow,
    ranking: Ranking,
    allowed_candidates: Sequence[Candidate],
    person_ids: Mapping[str, int],
    base_threshold: float,
) -> ClusterMatch:
    """Return the person and the match level of a cluster.

    Args:
        cluster: the cluster.
        ranking: that of its centroid.
        allowed_candidates: the ranking's candidates that no negative label excludes.
        person_ids: the ids of the people in the ranking, by name.
        base_threshold: the threshold before its adaptive increase.
    """
    if ranking.rejection and cluster.review_status == ReviewStatus.IGNORED:
        # The cluster resembles the person despite the rejection.
        return ClusterMatch(cluster.id, person_ids[ranking.rejection.name], MatchLevel.UNCERTAIN)
    if not allowed_candidates or (best := allowed_candidates[0]).score < base_threshold - SUGGESTION_MARGIN:
        return ClusterMatch(cluster.id)
    may_be_named = best == ranking.candidates[0] and cluster.review_status in AUTO_LABELED_STATUSES
    if may_be_named and best.score >= ranking.threshold:
        match_level = MatchLevel.NAMED
    elif best.score >= base_threshold - UNCERTAIN_MARGIN:
        match_level = MatchLevel.UNCERTAIN
    else:
        match_level = MatchLevel.SUGGESTED
    adjusted_score = best.score - (ranking.threshold - base_threshold)
    return ClusterMatch(cluster.id, person_ids[best.name], match_level, best.score, adjusted_score)


def may_have_outliers(cluster: ClusterRow, matched_person_ids: Sequence[int], rejecting_person_ids: set[int]) -> bool:
    """Return True if the faces of `cluster` must also be identified one by one.

    That is so if `matched_person_ids` has several people, or one of `rejecting_person_ids`, who have a rejection.
    """
    is_ambiguous = len(matched_person_ids) > 1 or not rejecting_person_ids.isdisjoint(matched_person_ids)
    return is_ambiguous and cluster.review_status == ReviewStatus.UNREVIEWED and cluster.face_count > 1


def get_outcome(ranking: Ranking) -> tuple[str, bool] | None:
    """Return the name that `ranking` decides on and whether it is accepted or rejected, or None if it is unknown."""
    if ranking.rejection:
        return ranking.rejection.name, False
    if ranking.candidates and ranking.candidates[0].score >= ranking.threshold:
        return ranking.candidates[0].name, True
    return None
