"""An ICA model as the engine's detector."""

import numpy as np

from mien.arrays import ImageArray
from mien.classic.ica.detector import IcaDetector
from mien.classic.ica.patches import PATCH_EXTENT_MM, to_grey
from mien.classic.ica.scan import detect_faces
from mien.detection.base import Detector, Proposals
from mien.geometry.head import MEAN_LANDMARKS
from mien.io.files import ArrayArchive

_FACE_BOX_MM = np.array([[-68, -92], [68, 80]])  # the corners of the box that other detectors give
_MAX_DOWNSCALE = 4  # `scan_image` finds larger faces in a downscaled image
# The detection score that maps to a confidence of 0.5.
_CLASSIFIER_MIDPOINT = 12.0
_COSINE_MIDPOINT = 0.6
_MIN_CONFIDENCE = 0.3


class IcaAdapter:
    """A `Detector` that scans with `model`. Its landmarks are the mean head's, scaled to each window."""

    def __init__(self, model: IcaDetector) -> None:
        self.model = model
        self.min_face_size: int = round(model.size[0] * np.ptp(_FACE_BOX_MM[:, 1]) / PATCH_EXTENT_MM)
        self.max_face_size = self.min_face_size * _MAX_DOWNSCALE

    def __call__(self, pixels: ImageArray) -> Proposals:
        # The factor 1.01 keeps rounding error from dropping the last pyramid level.
        windows, scores = detect_faces(self.model, to_grey(pixels), _MAX_DOWNSCALE * 1.01)
        midpoint = _CLASSIFIER_MIDPOINT if self.model.classifier else _COSINE_MIDPOINT
        confidences = scores / (scores + midpoint)
        is_confident = confidences > _MIN_CONFIDENCE
        corners = windows[is_confident].reshape(-1, 2, 2)
        centres = corners.mean(axis=1, keepdims=True)
        scales = np.diff(corners, axis=1) / PATCH_EXTENT_MM
        boxes = (centres + scales * _FACE_BOX_MM).reshape(-1, 4)
        return Proposals(confidences[is_confident], boxes, centres + scales * MEAN_LANDMARKS[:, :2])


def load_detector(archive: ArrayArchive) -> Detector:
    """Build the detector of the ICA model in `archive`."""
    return IcaAdapter(IcaDetector.from_arrays(archive))
