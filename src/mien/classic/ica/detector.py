"""Classification of patches as faces or non-faces by their independent components (Park and Rhee)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from mien.arrays import FloatArray
from mien.classic.ica.classifier import MlpClassifier
from mien.classic.ica.patches import augment_faces
from mien.classic.subspace import Subspace
from mien.errors import MienError, check_choice
from mien.io.files import ArrayArchive, StrPath, save_arrays

ScoringRule = Literal["correlation", "cosine", "discriminative"]
BasisType = Literal["ica", "pca"]

_MODEL_KIND = "ica"
_DEFAULT_PCA_DIMENSIONS = 200
# The fractions of the training faces that pass each threshold.
_COSINE_RECALL = 0.9
_PREFILTER_RECALL = 0.98
_INFOMAX_LEARNING_RATE = 0.1
_INFOMAX_MOMENTUM = 0.9
_INFOMAX_TOLERANCE = 1e-4
# Field name -> key in model files. The keys are part of the file format.
_STORAGE_KEYS = {
    "basis": "basis",
    "mean_face": "mean_face",
    "cosine_threshold": "least_cosine",
    "prefilter_template": "gate",
    "prefilter_threshold": "least_correlation",
}


def fit_infomax(mixtures: FloatArray, max_iterations: int = 600) -> FloatArray:
    """Estimate an unmixing matrix by information maximisation (Bell and Sejnowski, 1995).

    The logistic nonlinearity separates super-Gaussian sources, such as those of natural images.

    Args:
        mixtures: (k, n) linearly independent signals.
        max_iterations: the maximum number of natural-gradient steps.

    Returns:
        The (k, k) matrix that maps `mixtures` to independent sources, up to permutation and scale.
    """
    centred = mixtures - mixtures.mean(axis=1, keepdims=True)
    eigenvalues, eigenvectors = np.linalg.eigh(np.atleast_2d(np.cov(centred)))
    if not eigenvalues[0] > 1e-10 * eigenvalues[-1]:
        raise MienError("The rows of `mixtures` are linearly dependent; reduce them by PCA first.")
    whitening = 2 * (eigenvectors / np.sqrt(eigenvalues)) @ eigenvectors.T
    whitened = (whitening @ centred).astype(np.float32)

    identity = np.eye(len(whitened), dtype=np.float32)
    unmixing = identity.copy()
    velocity = np.zeros_like(identity)
    for _ in range(max_iterations):
        sources = unmixing @ whitened
        gradient = identity - np.tanh(sources / 2) @ sources.T / whitened.shape[1]  # 1 - 2 sigmoid(u) = -tanh(u / 2)
        if np.abs(gradient).max() < _INFOMAX_TOLERANCE:
            break
        velocity = _INFOMAX_MOMENTUM * velocity + _INFOMAX_LEARNING_RATE * gradient @ unmixing
        unmixing += velocity
    return np.asarray(unmixing @ whitening)


@dataclass(frozen=True)
class IcaDetector:
    """A face classifier for grey patches, based on independent components. Create one with `fit` or `load`."""

    basis: FloatArray  # (k, h, w): unit-norm images, in descending order of their response to the mean face
    mean_face: FloatArray  # (h, w)
    cosine_threshold: float  # of the published rule
    prefilter_template: FloatArray  # (h, w): a scan scores only the windows that correlate with this image
    prefilter_threshold: float  # the minimum of that correlation
    classifier: MlpClassifier | None = None

    def __post_init__(self) -> None:
        input_count = len(self.classifier.hidden_weights) if self.classifier else len(self.basis)
        shapes = {self.basis.shape, (input_count, *self.size), (input_count, *self.prefilter_template.shape)}
        if self.mean_face.ndim != 2 or len(shapes) > 1:
            raise MienError(f"The detector's array shapes do not match, got {sorted(shapes)}; train the model again.")

    @classmethod
    def fit(
        cls,
        faces: ArrayLike,
        nonfaces: ArrayLike | None = None,
        *,
        components: int = 80,
        principal: int | None = None,
        basis: BasisType = "ica",
    ) -> Self:
        """Learn the basis images and the threshold.

        Args:
            faces: (n, h, w) aligned grey patches. Use several hundred.
            nonfaces: (m, h, w) negative patches. If given, the discriminative stage is trained too.
            components: the number of basis images to keep: those with the largest response to the mean face.
            principal: the number of PCA dimensions to unmix: by default 200, or `components` if that is larger.
                About 40 give basis images that resemble eyes, noses and mouths; 200 give dots.
            basis: "pca" uses the leading eigenfaces instead of independent components.

        Raises:
            MienError: if the patches have the wrong shape or are too few, or an option is out of range.
        """
        check_choice(basis, BasisType, "basis")
        principal = max(_DEFAULT_PCA_DIMENSIONS, components) if principal is None else principal
        if min(components, principal) < 1:
            raise MienError(f"`components` and `principal` must be at least 1, got {components} and {principal}.")
        if np.size(faces) == 0:
            raise MienError("The training set has no faces; use several hundred.")
        patches = _validate_patches(faces)
        samples = _flatten_and_centre(patches)
        vectors = Subspace.fit(samples, components if basis == "pca" else principal, centre=False).components
        mean = samples.mean(axis=0)
        if basis == "ica":
            vectors = _normalize_rows(fit_infomax(vectors) @ vectors)
            responses = vectors @ mean
            vectors = vectors * np.where(responses < 0, -1, 1)[:, None]
            vectors = vectors[np.argsort(-np.abs(responses))[:components]]
        size = patches.shape[1:]
        mean_face = mean.reshape(size)
        model = cls(vectors.astype(np.float32).reshape(-1, *size), mean_face, 0, mean_face, 0)
        model = replace(model, cosine_threshold=float(np.quantile(model.score(patches), 1 - _COSINE_RECALL)))
        if nonfaces is None:
            return model._fit_prefilter(mean, patches)
        return model.fit_classifier(augment_faces(patches), _validate_patches(nonfaces, size))

    def fit_classifier(self, faces: ArrayLike, nonfaces: ArrayLike) -> Self:
        """Return a copy with a discriminative stage trained on the patches `faces` and `nonfaces`."""
        positives = self._project_normalized(faces)
        negatives = self._project_normalized(nonfaces)
        if not len(positives) or not len(negatives):
            raise MienError(
                f"`faces` and `nonfaces` must both be non-empty, got {len(positives)} and {len(negatives)} patches."
            )
        # The prefilter is Fisher's discriminant: a linear combination of basis images, and so a single correlation.
        scatter = np.atleast_2d(np.cov(positives.T, bias=True) + np.cov(negatives.T, bias=True))
        mean_difference = positives.mean(axis=0) - negatives.mean(axis=0)
        direction = np.linalg.solve(scatter + 1e-3 * np.eye(len(self.basis)), mean_difference)
        model = self._fit_prefilter(direction @ self._basis_matrix, faces)
        return replace(model, classifier=MlpClassifier.fit(positives, negatives))

    @property
    def size(self) -> tuple[int, ...]:
        """The height and width of a patch."""
        return self.mean_face.shape

    @property
    def threshold(self) -> float:
        """The `score` above which a patch is classified as a face."""
        return 0.0 if self.classifier else self.cosine_threshold

    def project(self, patches: ArrayLike) -> FloatArray:
        """Return the (n, k) responses of (n, h, w) `patches` to the basis images."""
        return np.asarray(_flatten_and_centre(_validate_patches(patches, self.size)) @ self._basis_matrix.T)

    def reconstruct(self, responses: FloatArray) -> FloatArray:
        """Return the (n, h, w) zero-mean combinations of basis images that have (n, k) `responses`."""
        return np.asarray(responses @ np.linalg.pinv(self._basis_matrix).T).reshape(-1, *self.size)

    def score(self, patches: ArrayLike, rule: ScoringRule | None = None) -> FloatArray:
        """Return (n,) scores, which are higher for faces.

        Args:
            patches: (n, h, w) grey patches.
            rule: "discriminative" gives log odds, and is the default if the model has that stage. "cosine" is the
                published rule. "correlation" is Pearson's with the mean face; `threshold` does not apply to it.
        """
        if rule is not None:
            check_choice(rule, ScoringRule, "rule")
        if rule == "correlation":
            return np.asarray(self._normalize_patches(patches) @ _normalize_rows(self.mean_face.ravel()))
        if self.classifier and rule != "cosine":
            return self.classifier(self._project_normalized(patches))
        if rule == "discriminative":
            raise MienError("The model has no discriminative stage; pass `nonfaces` to `fit`.")
        mean_responses = _normalize_rows(self.project(self.mean_face[None]))[0]
        return np.asarray(_normalize_rows(self.project(patches)) @ mean_responses)

    def save(self, path: StrPath) -> None:
        """Write the model to `path`, readable only by its owner."""
        arrays: dict[str, Any] = {key: getattr(self, name) for name, key in _STORAGE_KEYS.items()}
        if self.classifier:
            arrays |= self.classifier.to_arrays()
        save_arrays(path, _MODEL_KIND, arrays, private=True)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read the model that `save` wrote to `path`. Raise `PackError` if the file is corrupt or of another kind."""
        return cls.from_arrays(ArrayArchive(path, _MODEL_KIND))

    @classmethod
    def from_arrays(cls, archive: ArrayArchive) -> Self:
        """Build the model from an open `archive`, as `load` does."""
        with archive.translate_errors():
            arrays = {name: archive[key].astype(np.float32) for name, key in _STORAGE_KEYS.items()}
            return cls(
                arrays["basis"],
                arrays["mean_face"],
                float(arrays["cosine_threshold"]),
                arrays["prefilter_template"],
                float(arrays["prefilter_threshold"]),
                MlpClassifier.from_arrays(archive),
            )

    @cached_property
    def _basis_matrix(self) -> FloatArray:
        return self.basis.reshape(len(self.basis), -1)

    def _normalize_patches(self, patches: ArrayLike) -> FloatArray:
        """Flatten `patches` to rows of zero mean and unit norm."""
        return _normalize_rows(_flatten_and_centre(_validate_patches(patches, self.size)))

    def _project_normalized(self, patches: ArrayLike) -> FloatArray:
        """Return the responses of `patches` at unit contrast."""
        return np.asarray(self._normalize_patches(patches) @ self._basis_matrix.T)

    def _fit_prefilter(self, template: FloatArray, faces: ArrayLike) -> Self:
        """Return a copy with the flattened prefilter `template`, at a threshold that passes most of `faces`."""
        template = _normalize_rows(template).astype(np.float32)
        threshold = np.quantile(self._normalize_patches(faces) @ template, 1 - _PREFILTER_RECALL)
        return replace(self, prefilter_template=template.reshape(self.size), prefilter_threshold=float(threshold))


def _validate_patches(patches: ArrayLike, size: tuple[int, ...] | None = None) -> FloatArray:
    """Return `patches` as float32. Raise `MienError` unless they are finite, grey and of `size`, if that is given."""
    array = np.asarray(patches, np.float32)
    if array.ndim != 3 or array.shape[1:] != (size or array.shape[1:]):
        height, width = size or "hw"
        raise MienError(f"Patches must be grey, with shape (n, {height}, {width}), got {array.shape}.")
    if not np.isfinite(array).all():
        raise MienError("Patches must be finite, got NaN or infinity; remove those patches.")
    return array


def _flatten_and_centre(patches: FloatArray) -> FloatArray:
    """Flatten `patches` to zero-mean rows. The mean face is not subtracted, since the cosine rule needs it."""
    rows = patches.reshape(-1, patches.shape[1] * patches.shape[2])
    return np.asarray(rows - rows.mean(axis=1, keepdims=True))


def _normalize_rows(rows: FloatArray) -> FloatArray:
    """Scale `rows` to unit L2 norm. A zero row stays zero."""
    return np.asarray(rows / np.sqrt(np.einsum("...d,...d->...", rows, rows) + 1e-9)[..., None])
