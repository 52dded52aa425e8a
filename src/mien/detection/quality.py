"""Face quality: one number for how well a face can be recognised."""

import numpy as np

from mien.arrays import FloatArray
from mien.types import Conditions

BASELINE_CONDITIONS = Conditions(noise=0.1, blur=0.4, shadow=0.1, turn=0.1, distortion=0.25)
"""The highest levels that do not count as degradations."""
MIN_ENROLLMENT_QUALITY = 0.3
MIN_CLEAR_QUALITY = 0.5
"""Below this quality, a low score is no evidence that two faces differ."""

_CERTAINTY_FLOOR = 0.2  # the built-in embedder's certainty for a blank image
_PENALTIES = Conditions(
    noise=0.6, blur=0.55, shadow=0.2, turn=0.4, eyes_hidden=0.6, nose_hidden=0.2, mouth_hidden=0.3, cut_off=0.1
)
# Certainty covers image degradations only: for a profile or a mask, the embedder is as certain as its teacher was.
_PENALTIES_WITH_CERTAINTY = _PENALTIES._replace(noise=0, blur=0, shadow=0)


def compute_degradations(conditions: Conditions | FloatArray) -> FloatArray:
    """Return the excess of `conditions` over `BASELINE_CONDITIONS`, for one face or for one face per row."""
    return np.asarray(np.maximum(np.subtract(conditions, BASELINE_CONDITIONS), 0))


def compute_quality(conditions: Conditions, certainty: float | None) -> float:
    """Return a face's quality, 0..1, from its `conditions` and the embedder's `certainty`, if it has one."""
    degradations = compute_degradations(conditions)
    if certainty is None:
        return float(np.exp(-np.dot(_PENALTIES, degradations)))
    normalized_certainty = max(certainty - _CERTAINTY_FLOOR, 0) / (1 - _CERTAINTY_FLOOR)
    return normalized_certainty * float(np.exp(-np.dot(_PENALTIES_WITH_CERTAINTY, degradations)))
