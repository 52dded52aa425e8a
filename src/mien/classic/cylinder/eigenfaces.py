"""Eigenfaces with a nearest-class-mean classifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self, cast, get_args

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.classic.cylinder.warp import Cylinder, WarpMode, frontalize_crop
from mien.classic.subspace import Subspace
from mien.errors import MienError, PackError
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import SimilarityTransform
from mien.io.files import ArrayArchive, StrPath, save_arrays

CropMode = Literal["head", WarpMode]
"""`none` centres the unwarped crop on the eyes. `head`, the paper's baseline, centres it on the cylinder's axis."""

DEFAULT_COMPONENT_COUNT = 50
HEAD_ALIGNMENT = AlignmentTemplate.from_extent(80, 160)
"""The crop that is frontalized."""
FACE_ALIGNMENT = AlignmentTemplate.from_extent(56, 112)
"""The central region that is kept. All of it is visible up to 40° of yaw."""

_MODEL_KIND = "eigenfaces"
_MARGIN = (HEAD_ALIGNMENT.size - FACE_ALIGNMENT.size) // 2


def crop_face(
    warp: Callable[[AlignmentTemplate, SimilarityTransform], ImageArray], cylinder: Cylinder, mode: CropMode
) -> ImageArray:
    """Sample the head at `cylinder` with `warp`, process it in `mode`, and return the `FACE_ALIGNMENT` region."""
    # The axis is behind the face, so yaw moves the face sideways in a crop around it. The yaw warp undoes that
    # translation; without the warp, centring on the eyes must.
    transform = cylinder.face_transform if mode == "none" else cylinder.axis
    angles = cylinder.get_warp_angles("none" if mode == "head" else mode)
    frontal = frontalize_crop(warp(HEAD_ALIGNMENT, transform), HEAD_ALIGNMENT, *angles)
    return np.ascontiguousarray(frontal[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN])


@dataclass(frozen=True)
class Eigenfaces:
    """The principal components of face crops, and each person's mean weights. Create one with `fit` or `load`."""

    subspace: Subspace
    people: tuple[str, ...]
    means: FloatArray  # (people, k)
    warp: CropMode = "yaw"
    """The mode of the training crops. Test crops must use the same."""

    @classmethod
    def fit(
        cls,
        crops: Sequence[ImageArray],
        names: Sequence[str],
        components: int = DEFAULT_COMPONENT_COUNT,
        warp: CropMode = "yaw",
    ) -> Self:
        """Compute the eigenfaces and the class means.

        Args:
            crops: uint8 RGB faces of one size.
            names: the person in each crop.
            components: the maximum number of eigenfaces.
            warp: how the crops were frontalized.

        Raises:
            MienError: if there are fewer than 3 crops, or all are identical.
        """
        if len(crops) < 3:
            raise MienError(f"Eigenfaces need at least 3 faces, got {len(crops)}; add images.")
        samples = _build_samples(crops)
        subspace = Subspace.fit(samples, components)
        weights = subspace.project(samples)
        people = tuple(sorted(set(names)))
        means = np.array([weights[np.equal(names, name)].mean(axis=0) for name in people])
        return cls(subspace, people, means, warp)

    def project(self, crops: Sequence[ImageArray]) -> FloatArray:
        """Return the (n, k) weights of RGB `crops`, which are aligned like the training crops."""
        return self.subspace.project(_build_samples(crops))

    def reconstruct(self, weights: FloatArray) -> FloatArray:
        """Return (n, pixels) contrast-normalised grey faces from (n, k) `weights`."""
        return self.subspace.reconstruct(weights)

    def compute_distances(self, crops: Sequence[ImageArray]) -> FloatArray:
        """Return the (crops, people) Euclidean distances from the weights of `crops` to the class means."""
        return np.asarray(np.linalg.norm(self.project(crops)[:, None] - self.means, axis=2))

    def nearest(self, crops: Sequence[ImageArray]) -> list[str]:
        """Return the nearest person to each of `crops`. There is no threshold, so an impostor gets a name too."""
        return [self.people[index] for index in self.compute_distances(crops).argmin(axis=1)]

    def save(self, path: StrPath) -> None:
        """Write the model to `path`, readable only by its owner."""
        arrays = self.subspace.to_arrays("faces") | {"people": self.people, "means": self.means, "warp": self.warp}
        save_arrays(path, _MODEL_KIND, arrays, private=True)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read the model that `save` wrote to `path`. Raise `PackError` if the file is corrupt or of another kind."""
        return cls.from_arrays(ArrayArchive(path, _MODEL_KIND))

    @classmethod
    def from_arrays(cls, archive: ArrayArchive) -> Self:
        """Build the model from an open `archive`, as `load` does."""
        with archive.translate_errors():
            subspace = Subspace.from_arrays(archive, "faces")
            people = tuple(map(str, archive["people"].ravel()))
        warp = str(archive["warp"])
        if archive["format"] == 1 and warp == "none":  # format 1 centred unwarped crops on the head
            warp = "head"
        if warp not in get_args(CropMode) or archive["means"].shape != (len(people), len(subspace.variances)):
            raise PackError(f"{archive.path} has an invalid `warp` or `means` array; train the model again.")
        return cls(subspace, people, archive["means"], cast(CropMode, warp))


def _build_samples(crops: Sequence[ImageArray]) -> FloatArray:
    """Return one row for each of `crops`."""
    return np.array([_normalize_illumination(crop).ravel() for crop in crops])


def _normalize_illumination(crop: ImageArray) -> FloatArray:
    """Normalise the local brightness and contrast of `crop`. Otherwise the first eigenfaces model the lighting."""
    grey = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY).astype(np.float32)
    sigma = len(crop) / 14
    band_pass = cv2.GaussianBlur(grey, (0, 0), sigma / 4) - cv2.GaussianBlur(grey, (0, 0), sigma)
    band_pass = band_pass / np.sqrt(cv2.GaussianBlur(band_pass * band_pass, (0, 0), sigma) + 4)
    return np.asarray((band_pass - band_pass.mean()) / (band_pass.std() + 1e-3))
