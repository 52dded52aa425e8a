"""Array type aliases and elementary operations. docs/architecture.md gives the conventions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type ImageArray = NDArray[Any]
"""A (height, width, 3) uint8 RGB image, or a stack of them. The dtype is `Any` because OpenCV's results are untyped."""

type FloatArray = NDArray[np.floating[Any]]
type ComplexArray = NDArray[np.complexfloating[Any, Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]


def l2_normalize(vectors: FloatArray) -> FloatArray:
    """Return `vectors` as float32, scaled to unit L2 norm along the last axis. A zero vector stays zero."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(norms, 1e-12), np.float32)


def sigmoid(logits: FloatArray) -> FloatArray:
    """Return the logistic function of `logits`, in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(logits / 2)
