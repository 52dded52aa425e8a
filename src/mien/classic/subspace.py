"""Principal component analysis (PCA), on which every classical model builds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mien.arrays import FloatArray
from mien.errors import MienError

_RANK_TOLERANCE = 1e-10  # relative to the largest eigenvalue


@dataclass(frozen=True)
class Subspace:
    """The principal components of (n, d) samples. Create one with `fit`."""

    mean: FloatArray  # (d,)
    components: FloatArray  # (k, d), orthonormal, in descending order of variance
    variances: FloatArray  # (k,)

    def __post_init__(self) -> None:
        if self.components.shape != (*self.variances.shape, *self.mean.shape) or self.components.ndim != 2:
            raise MienError(
                f"The shapes of `mean` {self.mean.shape}, `components` {self.components.shape} and `variances` "
                f"{self.variances.shape} do not match; train the model again."
            )
        if {self.mean.dtype.kind, self.components.dtype.kind} != {"f"} or not (self.variances > 0).all():
            raise MienError("`mean` and `components` must be floats, and `variances` positive; train the model again.")

    @classmethod
    def fit(
        cls, samples: FloatArray, components: int | None = None, *, variance: float = 1, centre: bool = True
    ) -> Self:
        """Compute the principal components.

        Args:
            samples: (n, d).
            components: the maximum number of components.
            variance: keep no more components than are needed to explain this fraction of the variance.
            centre: subtract the mean. If false, the model's `mean` is zero.

        Raises:
            MienError: if there are fewer than 2 samples, or all are identical.
        """
        if len(samples) < 2:
            raise MienError(f"`samples` must have at least 2 rows, got {len(samples)}; add examples.")
        mean = samples.mean(axis=0, dtype=float) * centre
        centred = samples - mean
        # The Gram and scatter matrices have the same non-zero eigenvalues, so decompose the smaller.
        # scikit-learn's PCA has no Gram-matrix solver, and always centres.
        use_gram_matrix = len(centred) < centred.shape[1]
        eigenvalues, eigenvectors = np.linalg.eigh(centred @ centred.T if use_gram_matrix else centred.T @ centred)
        eigenvalues = eigenvalues[::-1]
        eigenvectors = eigenvectors[:, ::-1]
        if not eigenvalues[0] > 0:
            raise MienError("`samples` are all identical; use examples that differ.")
        rank = int((eigenvalues > eigenvalues[0] * _RANK_TOLERANCE).sum())
        count_for_variance = int(np.searchsorted(np.cumsum(eigenvalues), variance * eigenvalues.sum())) + 1
        count = min(rank, count_for_variance, components or rank)
        if use_gram_matrix:
            basis = (eigenvectors[:, :count] / np.sqrt(eigenvalues[:count])).T @ centred
        else:
            basis = eigenvectors[:, :count].T
        variances = eigenvalues[:count] / (len(samples) - 1)
        return cls(*(np.ascontiguousarray(array, np.float32) for array in (mean, basis, variances)))

    def project(self, samples: FloatArray) -> FloatArray:
        """Return the (..., k) weights of (..., d) `samples`."""
        return np.asarray((samples - self.mean) @ self.components.T)

    def reconstruct(self, weights: FloatArray) -> FloatArray:
        """Return the (..., d) samples that have (..., k) `weights`."""
        return np.asarray(self.mean + weights @ self.components)

    def whiten(self, weights: FloatArray) -> FloatArray:
        """Divide `weights` by their standard deviations, so that Euclidean distance is Mahalanobis distance."""
        return np.asarray(weights / np.sqrt(self.variances))

    def to_arrays(self, prefix: str) -> dict[str, Any]:
        """Return the arrays for a model file, with keys that start with `prefix`."""
        return {
            f"{prefix}.mean": self.mean,
            f"{prefix}.components": self.components,
            f"{prefix}.variances": self.variances,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], prefix: str) -> Self:
        """Load the subspace that `to_arrays` stored in `arrays` under `prefix`."""
        return cls(arrays[f"{prefix}.mean"], arrays[f"{prefix}.components"], arrays[f"{prefix}.variances"])
