"""The second stage's network, which predicts a crop's face probability, landmarks and conditions."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray, sigmoid
from mien.geometry.head import MIRROR_ORDER
from mien.inference.runtime import WEIGHTS_DIRECTORY, OnnxModel, to_nchw

CROP_SIZE = 64
CROP_MILLIMETRES = 200.0

# The layout of the network's output.
FACE_COLUMN = 0
LANDMARK_COLUMNS = slice(1, 11)
OCCLUSION_COLUMNS = slice(11, 16)
BLUR_COLUMN = 16
NOISE_COLUMN = 17
SHADOW_COLUMN = 18
ALIGNED_FACE_COLUMN = 19
ANIMAL_COLUMN = 20
OUTPUT_COLUMN_COUNT = 21


class RefinerOutput(NamedTuple):
    """The refiner's predictions for one crop. Only the first two are reliable unless the crop is aligned.

    Attributes:
        face_probability: the probability that the crop contains a face.
        landmarks: (5, 2), in pixels of the crop.
        aligned_face_probability: the probability of a face, by the stricter test that alignment allows.
        animal_probability: the probability of a cat or a dog.
        occlusion_probabilities: (5,), one for each landmark.
        blur: 1 is a standard deviation of 4 mm on the face.
        noise: 1 is a standard deviation of a tenth of the white level, at the crop's resolution.
        shadow: the probability of a single hard light.
    """

    face_probability: float
    landmarks: FloatArray
    aligned_face_probability: float
    animal_probability: float
    occlusion_probabilities: FloatArray
    blur: float
    noise: float
    shadow: float

    def mirror(self) -> RefinerOutput:
        """Return these predictions as they apply to the horizontally flipped crop."""
        return self._replace(
            landmarks=self.landmarks[MIRROR_ORDER] * (-1, 1) + (CROP_SIZE - 1, 0),
            occlusion_probabilities=self.occlusion_probabilities[MIRROR_ORDER],
        )


class RefinerNetwork:
    """The shipped refiner model, running on `device`."""

    def __init__(self, device: str = "cpu") -> None:
        self._model = OnnxModel(WEIGHTS_DIRECTORY / "refiner.onnx", device=device)

    def __call__(self, crops: Sequence[ImageArray]) -> list[RefinerOutput]:
        """Return the predictions for each of `crops`, which are squares of `CROP_SIZE` pixels."""
        if not crops:
            return []
        (outputs,) = self._model(to_nchw(crops))
        landmarks = (outputs[:, LANDMARK_COLUMNS].reshape(-1, 5, 2) + 1) * (CROP_SIZE / 2) - 0.5
        return [
            RefinerOutput(
                face_probability=float(probabilities[FACE_COLUMN]),
                landmarks=points,
                aligned_face_probability=float(probabilities[ALIGNED_FACE_COLUMN]),
                animal_probability=float(probabilities[ANIMAL_COLUMN]),
                occlusion_probabilities=probabilities[OCCLUSION_COLUMNS],
                blur=float(magnitudes[BLUR_COLUMN]),
                noise=float(magnitudes[NOISE_COLUMN]),
                shadow=float(probabilities[SHADOW_COLUMN]),
            )
            for probabilities, magnitudes, points in zip(
                sigmoid(outputs), np.maximum(outputs, 0), landmarks, strict=True
            )
        ]

    def predict_mirrored(self, crops: Sequence[ImageArray]) -> list[RefinerOutput]:
        """Return the predictions for `crops`, as made from their horizontal flips. The network is not symmetric."""
        return [output.mirror() for output in self([cv2.flip(crop, 1) for crop in crops])]
