"""The centroid that represents a cluster."""

import numpy as np

from mien.arrays import FloatArray
from mien.recognition.template import TemplateBatch
from mien.storage.types import Centroid
from mien.types import Conditions

MIN_CENTROID_QUALITY = 0.5
"""Faces of lower quality do not contribute to their cluster's centroid."""


def scale_mean_embedding(mean: FloatArray) -> FloatArray:
    """Return `mean`, an average of unit vectors, rescaled to the square root of its norm.

    The norm then decreases as the faces diverge. At unit norm, clusters of similar people would score too high.
    """
    return np.asarray(mean / np.sqrt(np.maximum(np.linalg.norm(mean, axis=-1, keepdims=True), 1e-9)), np.float32)


def compute_centroid(faces: TemplateBatch) -> Centroid:
    """Return the centroid of `faces`, which must be non-empty."""
    has_high_quality = faces.quality >= MIN_CENTROID_QUALITY
    if has_high_quality.any():
        faces = faces[has_high_quality]
    embedding = scale_mean_embedding(faces.embeddings.mean(axis=0))
    conditions = Conditions(*faces.conditions.mean(axis=0).tolist())
    return Centroid(embedding, conditions, float(faces.quality.mean()), faces.styles.mean(axis=0))
