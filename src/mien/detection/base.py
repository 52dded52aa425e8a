"""The detector interface, and the result types of the two detection stages."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from mien.arrays import FloatArray, ImageArray
from mien.geometry.head import Head
from mien.types import Box, Conditions

HIGH_CONFIDENCE_THRESHOLD = 0.88
"""A confidence that nearly every recognisable face reaches, and animals and objects rarely do."""


class Proposals(NamedTuple):
    """The first stage's n candidate faces: (n,) `confidences`, (n, 4) `boxes` and (n, 5, 2) `landmarks`."""

    confidences: FloatArray
    boxes: FloatArray
    landmarks: FloatArray


class Detector(Protocol):
    """A first-stage face detector.

    Attributes:
        min_face_size, max_face_size: the range of face heights that it detects reliably, in pixels of its input.
    """

    min_face_size: int
    max_face_size: int

    def __call__(self, pixels: ImageArray) -> Proposals:
        """Return the proposals in `pixels`. They may overlap: the caller applies non-maximum suppression."""


@dataclass(frozen=True, slots=True)
class Detection:
    """A confirmed face before embedding. `head` is the fitted 3D head; the other fields are as in `Face`."""

    box: Box
    landmarks: FloatArray
    confidence: float
    head: Head
    conditions: Conditions
