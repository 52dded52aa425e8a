"""A model of shape-free face textures, which predicts the occluded region of a texture from the visible region."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from scipy.fft import dctn, idctn

from mien.arrays import BoolArray, FloatArray, ImageArray
from mien.classic.kpca.kernel import KernelPca
from mien.classic.kpca.parts import PARTS, PartModel
from mien.classic.kpca.regression import HoleRegression
from mien.classic.kpca.shape import FACE_MASK, TEXTURE_SHAPE, TEXTURE_SIZE, compute_shape_jacobian
from mien.classic.subspace import Subspace
from mien.errors import MienError, PackError
from mien.io.files import ArrayArchive, StrPath, save_arrays

RestorationMethod = Literal["blended", "linear", "kernel", "svdd", "published"]

_MODEL_KIND = "kpca"
_MIN_FACE_COUNT = 3
_MAX_KERNEL_SAMPLES = 400
_PIXEL_WEIGHTS = np.repeat(0.25 + 0.75 * FACE_MASK.ravel(), 3)  # hair and background must not dominate the components
_LOG_OFFSET = 80  # added before the logarithm, to bound the amplification of noise in dark faces
_QUANTIZATION_STEP = 0.0008  # of the stored components
_BYTE_SHIFTS = (0, 8, 16)
_DRAFT_COMPONENT_COUNT = 100


def _compute_mean_colour(texture: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the (3,) mean of `texture`, weighted by (64, 64) `weights`."""
    return np.asarray(np.tensordot(weights, texture, 2) / weights.sum())


def _to_log_intensity(pixels: ImageArray) -> FloatArray:
    """Take the logarithm of `pixels`: exposure and colour cast become offsets, and bright backgrounds matter less."""
    return np.asarray(np.log(pixels.astype(np.float32) + _LOG_OFFSET))


def _build_samples(textures: ImageArray) -> FloatArray:
    """Convert (n, 64, 64, 3) `textures` to (n, d) samples, each with its skin tone subtracted."""
    samples = _to_log_intensity(textures)
    for sample in samples:
        sample -= _compute_mean_colour(sample, FACE_MASK)
    return np.asarray(samples.reshape(len(samples), -1) * _PIXEL_WEIGHTS)


@dataclass(frozen=True)
class TextureModel:
    """Linear PCA and kernel PCA of face textures. Create one with `fit` or `load`."""

    subspace: Subspace
    weights: FloatArray  # (n, k): the kernel's samples, projected on the subspace
    kernel: KernelPca
    parts: tuple[PartModel, ...] = ()  # optional in a model file

    @classmethod
    def fit(
        cls,
        textures: ImageArray,
        components: int = 100,
        *,
        beta: float | None = None,
        neighbours: int = 10,
        linear_components: int = 300,
        average_of: int = 1,
    ) -> Self:
        """Train the model. The kernel's samples are the faces or, if there are many, their k-means centroids.

        Args:
            textures: (n, 64, 64, 3), of unoccluded faces.
            components, beta, neighbours: as for `KernelPca.fit`.
            linear_components: the maximum number of linear components.
            average_of: the minimum cluster size. Smaller clusters are dropped.

        Raises:
            MienError: if there are too few textures.
        """
        if len(textures) < _MIN_FACE_COUNT:
            raise MienError(
                f"Training needs at least {_MIN_FACE_COUNT} unoccluded faces, got {len(textures)}; add images."
            )
        samples = _build_samples(textures)
        subspace = _fit_subspace(samples, linear_components)
        weights = _compute_centroids(subspace.project(samples), average_of).astype(np.float16)
        kernel = KernelPca.fit(subspace.reconstruct(weights), components, beta=beta, neighbours=neighbours)
        return cls(subspace, weights, kernel)

    def project(self, textures: ImageArray) -> FloatArray:
        """Return the (n, k) kernel PCA weights of (n, 64, 64, 3) `textures`."""
        return self.kernel.project(_build_samples(textures))

    def predict_texture(
        self, texture: ImageArray, hidden: BoolArray, method: RestorationMethod = "blended", *, is_draft: bool = False
    ) -> FloatArray:
        """Predict a texture in and near its hole, from its visible pixels.

        Args:
            texture: (64, 64, 3).
            hidden: (64, 64), true in the hole.
            method: as for `mien.restore`.
            is_draft: use a faster, less accurate regression.
        """
        tone_weights = FACE_MASK * ~hidden + 1e-3 * ~hidden
        if not tone_weights.any():
            raise MienError("The whole face is covered, and restoration needs visible pixels; use a smaller mask.")
        log_texture = _to_log_intensity(texture)
        is_missing = np.repeat(hidden.ravel(), 3)
        tone = _compute_mean_colour(log_texture - self._mean_log_texture, tone_weights)
        sample = (log_texture - tone).reshape(1, -1) * _PIXEL_WEIGHTS
        estimate = self.subspace.mean
        if method == "published":
            black = (np.full(TEXTURE_SHAPE, np.log(_LOG_OFFSET)) - tone).ravel() * _PIXEL_WEIGHTS
            estimate = self.kernel.reconstruct(self.kernel.project(np.where(is_missing, black, sample)))[0]
        elif method == "svdd":
            estimate = self.kernel.denoise(np.where(is_missing, estimate, sample))[0]
        elif method != "linear":
            estimate = self.kernel.reconstruct_incomplete(sample, is_missing, passes=1 if method == "blended" else 3)[0]
        if method in ("blended", "linear"):
            regression = self._draft_regression if is_draft else self._regression
            estimate = estimate + regression(sample[0] - estimate, hidden)
        return np.asarray(np.exp((estimate / _PIXEL_WEIGHTS).reshape(TEXTURE_SHAPE) + tone) - _LOG_OFFSET, np.float32)

    def save(self, path: StrPath, *, private: bool = True) -> None:
        """Write the model to `path`. If `private`, only its owner can read the file."""
        # The quantized DCT of a smooth component is mostly zeros, and so compresses tenfold.
        modes = self.subspace.components * np.sqrt(self.subspace.variances)[:, None]
        spectra = dctn(modes.T.reshape(*TEXTURE_SHAPE, -1), axes=(0, 1, 2), norm="ortho")
        quantized = np.rint(spectra / _QUANTIZATION_STEP).astype(np.int32)
        zigzag = np.abs(2 * quantized) - (quantized < 0)  # 0, -1, 1, -2... as 0, 1, 2, 3...
        arrays = {
            "mean": self.subspace.mean,
            "variances": self.subspace.variances,
            "spectra": np.stack([zigzag >> shift for shift in _BYTE_SHIFTS]).astype(np.uint8),
            "step": _QUANTIZATION_STEP,
            "weights": self.weights,
        }
        for part_model in self.parts:
            arrays |= part_model.to_arrays()
        save_arrays(path, _MODEL_KIND, arrays | self.kernel.to_arrays(), private=private)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read the model that `save` wrote to `path`. Raise `PackError` if the file is corrupt or of another kind."""
        return cls.from_arrays(ArrayArchive(path, _MODEL_KIND))

    @classmethod
    def from_arrays(cls, archive: ArrayArchive) -> Self:
        """Build the model from an open `archive`, as `load` does."""
        byte_planes = archive["spectra"]
        variances = archive["variances"]
        weights = archive["weights"]
        if byte_planes.shape != (3, *TEXTURE_SHAPE, variances.size) or weights.shape[1:] != variances.shape:
            raise PackError(
                f"The shapes of `spectra`, `variances` and `weights` in {archive.path} do not match; "
                "train the model again."
            )
        with archive.translate_errors():
            zigzag = sum(
                plane.astype(np.int32) << shift for plane, shift in zip(byte_planes, _BYTE_SHIFTS, strict=True)
            )
            spectra = np.asarray((zigzag >> 1) ^ -(zigzag & 1), np.float32) * float(archive["step"])
            modes = idctn(spectra, axes=(0, 1, 2), norm="ortho").reshape(-1, len(variances))
            subspace = Subspace(archive["mean"], (modes / np.sqrt(variances)).T, variances)
            parts = tuple(PartModel.from_arrays(part, archive) for part in PARTS if f"{part.name}.poses" in archive)
            return cls(subspace, weights, KernelPca.from_arrays(archive, subspace.reconstruct(weights)), parts)

    @cached_property
    def _mean_log_texture(self) -> FloatArray:
        return np.asarray(self.subspace.mean / _PIXEL_WEIGHTS).reshape(TEXTURE_SHAPE)

    @cached_property
    def _regression(self) -> HoleRegression:
        return HoleRegression(self._build_modes(), chroma_cell_size=4)

    @cached_property
    def _draft_regression(self) -> HoleRegression:
        return HoleRegression(self._build_modes(_DRAFT_COMPONENT_COUNT, landmark_std=2), chroma_cell_size=8)

    def _build_modes(self, component_count: int | None = None, landmark_std: float = 1) -> FloatArray:
        """Return the regression's modes: `component_count` components, the skin tone, and landmark displacements.

        Occlusion makes the landmarks uncertain, by `landmark_std` pixels.
        """
        tone_modes = np.tile(np.eye(3), (TEXTURE_SIZE**2, 1)) * 0.05
        shape_modes = landmark_std * compute_shape_jacobian(self._mean_log_texture)
        stds = np.sqrt(self.subspace.variances[:component_count, None])
        texture_modes = self.subspace.components[:component_count] * stds
        return np.vstack([texture_modes, np.hstack([tone_modes, shape_modes]).T * _PIXEL_WEIGHTS], dtype=np.float32)


def _fit_subspace(samples: FloatArray, component_count: int) -> Subspace:
    """Return at most `component_count` principal components of `samples`."""
    if len(samples) <= 8 * component_count:
        return Subspace.fit(samples, component_count)
    from sklearn.utils.extmath import randomized_svd  # slow to import

    # An exact eigendecomposition of so large a matrix would take minutes; a randomized SVD is accurate enough.
    sketch = randomized_svd(samples - samples.mean(axis=0), component_count + 100, n_iter=2, random_state=0)[2]
    reduced = Subspace.fit(samples @ sketch.T, component_count)
    return Subspace(samples.mean(axis=0), reduced.components @ sketch, reduced.variances)


def _compute_centroids(weights: FloatArray, min_cluster_size: int) -> FloatArray:
    """Return the centroids of the k-means clusters of `weights` that have at least `min_cluster_size` members."""
    cluster_count = min(_MAX_KERNEL_SAMPLES, len(weights) // min_cluster_size)
    if cluster_count == len(weights):
        return weights
    from sklearn.cluster import KMeans  # slow to import

    labels = KMeans(max(cluster_count, 1), n_init=1, max_iter=15, random_state=0).fit_predict(weights)
    large_clusters = np.flatnonzero(np.bincount(labels) >= min_cluster_size)
    if len(large_clusters) < 2:
        raise MienError(f"{len(weights)} faces do not form 2 clusters of at least {min_cluster_size}; add images.")
    return np.array([weights[labels == label].mean(axis=0) for label in large_clusters])
