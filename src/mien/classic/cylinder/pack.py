"""Eigenfaces as an embedder: the embedding is the weight vector of the frontalized face."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from mien.arrays import FloatArray, ImageArray, l2_normalize
from mien.classic.cylinder.eigenfaces import FACE_ALIGNMENT, CropMode, Eigenfaces, crop_face
from mien.classic.cylinder.warp import Cylinder
from mien.errors import PackError
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import Head, fit_head
from mien.io.crops import warp_crop
from mien.io.files import ArrayArchive
from mien.io.images import LazyImage
from mien.preprocessing.exposure import brighten_face
from mien.recognition.embedder import NEVER_FLIP, Embedder, EmbedderOutput, WarpFunction


def crop_training_face(image: LazyImage, landmarks: FloatArray, warp: CropMode) -> ImageArray:
    """Crop the face at (5, 2) `landmarks` from `image` in mode `warp`, exactly as the engine does at inference."""
    return brighten_face(_align_face(partial(warp_crop, image), landmarks, fit_head(landmarks), warp))


def _align_face(warp: WarpFunction, landmarks: FloatArray, head: Head, mode: CropMode) -> ImageArray:
    return crop_face(warp, Cylinder.from_landmarks(landmarks, head), mode)


@dataclass(frozen=True)
class EigenfacesEmbedder:
    """An `Embedder` that projects frontalized crops on the eigenfaces of `model`."""

    model: Eigenfaces
    alignment: AlignmentTemplate = FACE_ALIGNMENT
    flip_threshold: float = NEVER_FLIP

    def align(self, warp: WarpFunction, landmarks: FloatArray, head: Head) -> ImageArray:
        return _align_face(warp, landmarks, head, self.model.warp)

    def __call__(self, crops: Sequence[ImageArray]) -> EmbedderOutput:
        return EmbedderOutput(l2_normalize(self.model.project(crops)))


def load_embedder(archive: ArrayArchive) -> Embedder:
    """Build the embedder of the eigenfaces model in `archive`."""
    model = Eigenfaces.from_arrays(archive)
    size = FACE_ALIGNMENT.size
    if model.subspace.mean.shape != (size**2,):
        raise PackError(
            f"{archive.path} was fitted to crops of {model.subspace.mean.size} pixels, expected {size}x{size}; "
            "train it with `mien train eigenfaces`."
        )
    return EigenfacesEmbedder(model)
