"""The adaptive threshold for open-set identification, where a probe may match any enrolled person or none.

A score depends on two faces alone, so it cannot account for an unmeasured degradation or for family resemblance. The
rest of the gallery reveals both. With calibrated scores, the j-th nearest of n impostors scores about log10(n / j).
Where the nearest impostors score more than that, the threshold increases.
"""

import numpy as np

from mien.arrays import FloatArray
from mien.scoring.model import scores_to_steps

CONFIDENT_MATCH_MARGIN = 2
"""A match this far above the threshold is confident: its false match rate is 100 times lower."""
NEAREST_IMPOSTOR_COUNT = 3
"""The number of nearest other people that `compute_impostor_excess` uses."""

# A shared degradation widens the impostor distribution as well as shifting it. Under the ripples of
# `benchmarks.naming`, this gain names 0.5% of impostors, and 0 names 19%.
_THRESHOLD_GAIN = 2.5
_SHRINKAGE_COUNT = 2  # with this many impostors, half of the excess is attributed to sampling noise
_MAX_EXCESS = 4  # a still nearer impostor is the same person enrolled under another name


def compute_impostor_excess(impostor_scores: FloatArray, impostor_count: int) -> FloatArray:
    """Return how far a face's nearest impostors score above their expected order statistics.

    Args:
        impostor_scores: (..., k) scores against the k nearest other people, in descending order. Only the first
            `NEAREST_IMPOSTOR_COUNT` are used.
        impostor_count: the total number of other people.

    Returns:
        A (...) array in steps, which is about 0 or less where the scores are calibrated.
    """
    impostor_scores = np.asarray(impostor_scores)[..., :NEAREST_IMPOSTOR_COUNT]
    if impostor_scores.shape[-1] < 2:  # a single one may be a twin or a duplicate, which is no evidence
        return np.zeros(impostor_scores.shape[:-1])
    ranks = np.arange(1, impostor_scores.shape[-1] + 1)
    expected_scores = -np.log10((ranks - 0.3) / (impostor_count + 0.4))  # Benard's median ranks
    excess = np.minimum(scores_to_steps(impostor_scores) - scores_to_steps(expected_scores), _MAX_EXCESS)
    return np.asarray(excess.mean(axis=-1) * impostor_count / (impostor_count + _SHRINKAGE_COUNT))


def compute_adaptive_threshold(
    base_threshold: float, probe_excess: FloatArray, reference_excess: FloatArray
) -> FloatArray:
    """Return `base_threshold`, increased where the mean of `probe_excess` and `reference_excess` is positive."""
    return np.asarray(base_threshold + _THRESHOLD_GAIN * np.maximum((probe_excess + reference_excess) / 2, 0))
