"""The standard five-point alignment that embedders are trained on."""

import numpy as np

from mien.arrays import FloatArray
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import MEAN_LANDMARKS, SimilarityTransform, as_complex

ARCFACE_LANDMARKS = np.array(
    [(38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041)]
)
ARCFACE_ALIGNMENT = AlignmentTemplate.from_landmarks(112, ARCFACE_LANDMARKS)
_FRONTAL_LANDMARKS = as_complex(MEAN_LANDMARKS)


def estimate_alignment_transform(landmarks: FloatArray) -> SimilarityTransform:
    """Return the head-to-image transform whose inverse maps (5, 2) `landmarks` closest to a frontal face's.

    Embedders are trained on this crop. For a profile it is wider than a crop around the fitted 3D head.
    """
    image_to_head = SimilarityTransform.fit(as_complex(landmarks), _FRONTAL_LANDMARKS)
    return SimilarityTransform(1 / image_to_head.scale, -image_to_head.centre / image_to_head.scale)
