"""Kernel PCA with a Gaussian kernel, and Kwok and Tsang's pre-image method."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from mien.arrays import BoolArray, FloatArray
from mien.errors import MienError

_MIN_KERNEL_VALUE = 1e-6  # keeps the logarithm finite when a squared feature-space distance reaches 2
_PSEUDOINVERSE_TOLERANCE = 1e-5
_SVDD_OUTLIER_FRACTION = 0.2


@dataclass(frozen=True)
class KernelPca:
    """Kernel PCA of (n, d) samples under a Gaussian kernel, with pre-images. Create one with `fit`."""

    samples: FloatArray  # (n, d)
    beta: float  # the kernel is exp(-beta * distance²)
    components: FloatArray  # (k, n): unit vectors in feature space, as coefficients on the centred samples
    kernel_means: FloatArray  # (n,) the row means of the samples' kernel matrix
    neighbours: int  # the number of samples from which a pre-image is computed

    def __post_init__(self) -> None:
        sample_counts = {self.samples.shape[:-1], self.components.shape[1:], self.kernel_means.shape}
        if len(sample_counts) > 1 or self.samples.ndim != 2 or not self.beta > 0 or self.neighbours < 1:
            raise MienError("The kernel PCA model has inconsistent shapes or parameters; train it again.")

    @classmethod
    def fit(
        cls, samples: FloatArray, components: int = 100, *, beta: float | None = None, neighbours: int = 10
    ) -> Self:
        """Compute the principal components in feature space.

        Args:
            samples: (n, d).
            components: the maximum number of components.
            beta: the kernel's inverse squared width. By default, 0.1 over the samples' mean squared distance.
            neighbours: the number of samples from which a pre-image is computed.

        Raises:
            MienError: if the samples are fewer than 2, identical or not finite, or an option is not positive.
        """
        samples = np.asarray(samples, np.float32)
        if samples.ndim != 2 or len(samples) < 2 or not np.isfinite(samples).all():
            raise MienError(f"`samples` must have at least 2 rows of finite numbers, got shape {samples.shape}.")
        if min(components, neighbours) < 1 or not (beta is None or 0 < beta < np.inf):
            raise MienError(
                f"`components`, `neighbours` and `beta` must be positive, got {components}, {neighbours} and {beta}."
            )
        centred = samples - samples.mean(axis=0, dtype=float)
        gram = centred @ centred.T
        squared_distances = np.diag(gram)[:, None] + np.diag(gram) - 2 * gram
        if not squared_distances.mean() > 0:
            raise MienError("`samples` are all identical; use examples that differ.")
        beta = beta or 0.1 / float(squared_distances.mean())
        kernel = np.exp(-beta * squared_distances)
        means = kernel.mean(axis=0)
        eigenvalues, eigenvectors = np.linalg.eigh(kernel - means - means[:, None] + means.mean())
        indices = np.flatnonzero(eigenvalues > eigenvalues[-1] * 1e-8)[::-1][:components]
        coefficients = (eigenvectors[:, indices] / np.sqrt(eigenvalues[indices])).T
        return cls(samples, beta, coefficients.astype(np.float32), means, neighbours)

    def project(self, samples: FloatArray) -> FloatArray:
        """Return the (m, k) weights of (m, d) `samples`."""
        if np.ndim(samples) != 2 or samples.shape[1] != self.samples.shape[1]:
            raise MienError(f"`samples` must have shape (m, {self.samples.shape[1]}), got {samples.shape}.")
        kernel = self._compute_kernel(samples)
        centred = kernel - kernel.mean(axis=1, keepdims=True) - self.kernel_means + self.kernel_means.mean()
        return np.asarray(centred @ self.components.T)

    def reconstruct(self, weights: FloatArray) -> FloatArray:
        """Return the (m, d) pre-images of (m, k) `weights`."""
        return np.array([self._reconstruct_sample(row) for row in weights], np.float32)

    def denoise(self, samples: FloatArray) -> FloatArray:
        """Denoise (m, d) `samples` by support vector data description (SVDD; Park, Kang, Kim and Kwok, 2007).

        Each sample is projected, in feature space, on to the smallest ball that contains most of the training
        samples, and is replaced by its pre-image. A sample inside the ball is unchanged.
        """
        coefficients, radius = self._svdd_ball
        centre_products = self._kernel_matrix @ coefficients
        centre_squared_norm = coefficients @ self._kernel_matrix @ coefficients
        denoised = np.array(samples, np.float32)
        for index, kernel in enumerate(self._compute_kernel(samples)):
            centre_product = kernel @ coefficients
            ratio = radius / np.sqrt(max(1 - 2 * centre_product + centre_squared_norm, 1e-12))
            if ratio < 1:
                products = ratio * kernel + (1 - ratio) * centre_products
                squared_norm = (
                    ratio**2 + 2 * ratio * (1 - ratio) * centre_product + (1 - ratio) ** 2 * centre_squared_norm
                )
                denoised[index] = self._compute_pre_image(products, squared_norm)
        return denoised

    def reconstruct_incomplete(
        self, samples: FloatArray, hidden: BoolArray, *, passes: int, published: bool = False
    ) -> FloatArray:
        """Return the (m, d) pre-images of samples with missing values.

        Args:
            samples: (m, d).
            hidden: (d,), true at the missing values.
            passes: the number of iterations. Missing values start at the mean, and then come from the last pre-image.
            published: use the published method instead: one pass from zeros, which treats the zeros as data.
        """
        if hidden.all():
            raise MienError("`hidden` is true everywhere; at least one value must be known.")
        estimate = np.zeros_like(samples) if published else self._centred_samples[0]
        for _ in range(1 if published else passes):
            estimate = self.reconstruct(self.project(np.where(hidden, estimate, samples)))
        return estimate

    def restore(
        self, samples: FloatArray, hidden: BoolArray, *, passes: int = 8, published: bool = False
    ) -> FloatArray:
        """Return `samples` with their `hidden` values from `reconstruct_incomplete`, given `passes` and `published`."""
        estimate = self.reconstruct_incomplete(samples, hidden, passes=passes, published=published)
        return np.where(hidden, estimate, samples)

    def to_arrays(self) -> dict[str, Any]:
        """Return the arrays for a model file, without the samples, which the caller may store more compactly."""
        return {
            "kernel.beta": self.beta,
            "kernel.components": self.components,
            "kernel.kernel_means": self.kernel_means,
            "kernel.neighbours": self.neighbours,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], samples: FloatArray) -> Self:
        """Build the model from the `arrays` of `to_arrays`, and its (n, d) `samples`."""
        return cls(
            samples,
            float(arrays["kernel.beta"]),
            arrays["kernel.components"],
            arrays["kernel.kernel_means"],
            int(arrays["kernel.neighbours"]),
        )

    @cached_property
    def _centred_samples(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The mean, the centred samples and their squared norms. Centring avoids cancellation in float32."""
        mean = self.samples.mean(axis=0)
        centred = self.samples - mean
        return mean, centred, np.einsum("nd,nd->n", centred, centred)

    @cached_property
    def _kernel_matrix(self) -> FloatArray:
        return self._compute_kernel(self.samples)

    @cached_property
    def _svdd_ball(self) -> tuple[FloatArray, float]:
        """The centre, as coefficients on the samples, and the radius. With this kernel, SVDD is a one-class SVM."""
        from sklearn.svm import OneClassSVM  # slow to import

        svm = OneClassSVM(kernel="precomputed", nu=_SVDD_OUTLIER_FRACTION).fit(self._kernel_matrix)
        total = svm.dual_coef_.sum()
        coefficients = np.zeros(len(self.samples))
        coefficients[svm.support_] = svm.dual_coef_[0] / total
        squared_radius = 1 - 2 * svm.offset_[0] / total + coefficients @ self._kernel_matrix @ coefficients
        return coefficients, float(np.sqrt(max(squared_radius, 0)))

    def _compute_kernel(self, samples: FloatArray) -> FloatArray:
        """Return the (m, n) kernel values between (m, d) `samples` and the training samples."""
        mean, references, squared_norms = self._centred_samples
        queries = (samples - mean).astype(np.float32)
        squared_distances = (queries**2).sum(axis=1)[:, None] + squared_norms - 2 * queries @ references.T
        return np.asarray(np.exp(-self.beta * np.asarray(np.maximum(squared_distances, 0), float)))

    def _reconstruct_sample(self, weights: FloatArray) -> FloatArray:
        coefficients = weights @ self.components
        coefficients = coefficients - coefficients.mean() + 1 / len(coefficients)  # add the feature-space mean
        products = self._kernel_matrix @ coefficients
        return self._compute_pre_image(products, coefficients @ products)

    def _compute_pre_image(self, products: FloatArray, squared_norm: float | FloatArray) -> FloatArray:
        """Return the pre-image of the feature vector that has `squared_norm`, and inner `products` with the samples."""
        feature_distances = 1 + squared_norm - 2 * products  # squared, as are the input distances
        indices = np.argsort(feature_distances)[: self.neighbours]
        input_distances = -np.log(np.maximum(1 - feature_distances[indices] / 2, _MIN_KERNEL_VALUE)) / self.beta

        offsets = self.samples[indices]
        centroid = offsets.mean(axis=0)
        offsets -= centroid
        # The paper's U Λ⁻¹ Vᵀ, computed from the neighbours' small Gram matrix V Λ² Vᵀ.
        gram = (offsets @ offsets.T).astype(float)
        inverse_gram = np.linalg.pinv(gram, _PSEUDOINVERSE_TOLERANCE, hermitian=True)
        coefficients = -0.5 * inverse_gram @ (input_distances - np.diag(gram))
        return np.asarray(centroid + coefficients.astype(np.float32) @ offsets)
