"""Quality-weighted aggregation of several faces of one person into one template."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mien.arrays import l2_normalize
from mien.recognition.template import FaceOrTemplate, Template
from mien.types import Face

_MIN_QUALITY = 0.05
_QUALITY_EXPONENT = 4  # one high-quality face outweighs many low-quality ones


def compute_quality_weight(face: FaceOrTemplate) -> float:
    """Return the weight of `face` in an aggregated embedding."""
    return max(face.quality, _MIN_QUALITY) ** _QUALITY_EXPONENT


def aggregate_faces[T: (Face, Template)](faces: Sequence[T]) -> T:
    """Return the highest-quality of `faces`, with the weighted mean embedding and style of those equally occluded."""
    best_face = max(faces, key=compute_quality_weight)
    members = [face for face in faces if face.conditions.covered == best_face.conditions.covered]
    weights = np.array([compute_quality_weight(face) for face in members], np.float32)
    embedding = l2_normalize(weights @ np.array([face.embedding for face in members]))
    # The mean style is not normalised: that of faces from different cameras is short, and so resembles no camera.
    style = weights @ np.array([face.style for face in members]) / weights.sum()
    return replace(best_face, embedding=embedding, style=style)
