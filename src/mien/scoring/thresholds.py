"""Conversion from a false match rate (FMR) to a score threshold, and from a score to a description."""

import math
from numbers import Real

from mien.errors import MienError, check_type

DEFAULT_VERIFY_FMR = 1e-3
DEFAULT_IDENTIFY_FMR = 1e-2
MAX_VALIDATED_SCORE = 5
"""Higher scores are extrapolated: there are too few impostor pairs to validate them."""


def compute_threshold(false_match_rate: float, comparison_count: int | None = None) -> float:
    """Return the minimum score of a match.

    Args:
        false_match_rate: the fraction of impostor pairs, or of unenrolled probes, that may be accepted.
        comparison_count: the number of gallery faces that a probe is compared with, or None for a single pair.

    Raises:
        MienError: if `false_match_rate` is not a number strictly between 0 and 1.
    """
    check_type(false_match_rate, Real, "`false_match_rate` as a number, such as 0.001")
    if not 0 < false_match_rate < 1:
        raise MienError(f"`false_match_rate` must be between 0 and 1, such as 0.001, got {false_match_rate}.")
    if comparison_count is None:
        return -math.log10(false_match_rate)
    return max(-math.log10(DEFAULT_VERIFY_FMR), math.log10(max(comparison_count, 1) / false_match_rate))


def describe_score(score: float) -> str:
    """Return the sentence that explains `score` to an end user."""
    if score < 0.5:
        return "many strangers would look this alike"
    if score > MAX_VALIDATED_SCORE:
        return f"fewer than 1 stranger in {10**MAX_VALIDATED_SCORE:,} would look this alike"
    inverse_rate = float(f"{10**score:.1g}")  # one significant digit
    return f"about 1 stranger in {inverse_rate:,.0f} would look this alike"
