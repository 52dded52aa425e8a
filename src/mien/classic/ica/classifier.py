"""The discriminative stage: a multilayer perceptron on a patch's responses to the basis images."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mien.arrays import FloatArray
from mien.errors import MienError

_HIDDEN_UNIT_COUNT = 128
_UPDATE_COUNT = 2500
_BATCH_SIZE = 200
# Field name -> key in model files. The keys are part of the file format.
_STORAGE_KEYS = {
    "hidden_weights": "judge.hidden",
    "hidden_bias": "judge.hidden_bias",
    "output_weights": "judge.output",
    "output_bias": "judge.output_bias",
}


@dataclass(frozen=True)
class MlpClassifier:
    """A face classifier with one hidden ReLU layer. Inference needs only NumPy."""

    hidden_weights: FloatArray  # (k, units)
    hidden_bias: FloatArray  # (units,)
    output_weights: FloatArray  # (units,)
    output_bias: FloatArray  # ()

    def __post_init__(self) -> None:
        unit_shapes = {self.hidden_weights.shape[1:], self.hidden_bias.shape, self.output_weights.shape}
        if len(unit_shapes) > 1 or self.output_bias.ndim:
            raise MienError("The shapes of the classifier's weights and biases do not match; train the model again.")

    @classmethod
    def fit(cls, positives: FloatArray, negatives: FloatArray) -> Self:
        """Train on the responses of faces, (n, k) `positives`, and of non-faces, (m, k) `negatives`."""
        from sklearn.exceptions import ConvergenceWarning  # slow to import
        from sklearn.neural_network import MLPClassifier

        positives = np.tile(positives, (max(1, len(negatives) // (3 * len(positives))), 1))  # balance the classes
        responses = np.vstack([positives, negatives])
        mean = responses.mean(axis=0)
        std = responses.std(axis=0) + 1e-6
        batch_size = min(_BATCH_SIZE, len(responses))
        network = MLPClassifier(
            (_HIDDEN_UNIT_COUNT,),
            alpha=0.02,
            batch_size=batch_size,
            learning_rate_init=2e-3,
            max_iter=int(np.clip(_UPDATE_COUNT * batch_size / len(responses), 10, 100)),
            random_state=0,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # early stopping is intended
            network.fit((responses - mean) / std, np.arange(len(responses)) < len(positives))
        hidden_weights, output_weights = network.coefs_
        hidden_bias, output_bias = network.intercepts_
        # Fold the standardisation into the first layer.
        return cls(
            np.asarray(hidden_weights / std[:, None], np.float32),
            np.asarray(hidden_bias - mean / std @ hidden_weights, np.float32),
            np.asarray(output_weights[:, 0], np.float32),
            np.asarray(output_bias[0], np.float32),
        )

    def __call__(self, responses: FloatArray) -> FloatArray:
        """Return the (n,) log odds of a face for (n, k) `responses`."""
        activations = np.maximum(responses @ self.hidden_weights + self.hidden_bias, 0)
        return np.asarray(activations @ self.output_weights + self.output_bias)

    def to_arrays(self) -> dict[str, Any]:
        """Return the arrays for a model file."""
        return {key: getattr(self, name) for name, key in _STORAGE_KEYS.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self | None:
        """Load the classifier that `to_arrays` stored in `arrays`, or return None if there is none."""
        if _STORAGE_KEYS["hidden_weights"] not in arrays:
            return None
        return cls(**{name: arrays[key].astype(np.float32) for name, key in _STORAGE_KEYS.items()})
