"""A kernel PCA model as an embedder: the embedding is the weight vector on the kernel's components."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mien.arrays import FloatArray, ImageArray, l2_normalize
from mien.classic.kpca.shape import CROP_ALIGNMENT, TEXTURE_ALIGNMENT, FaceShape
from mien.classic.kpca.textures import TextureModel
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import Head
from mien.io.files import ArrayArchive
from mien.recognition.embedder import NEVER_FLIP, Embedder, EmbedderOutput, WarpFunction


@dataclass(frozen=True)
class KernelEmbedder:
    """An `Embedder` whose crops are shape-free textures, which it projects with `model`."""

    model: TextureModel
    alignment: AlignmentTemplate = TEXTURE_ALIGNMENT
    flip_threshold: float = NEVER_FLIP

    def align(self, warp: WarpFunction, landmarks: FloatArray, head: Head) -> ImageArray:
        return FaceShape.from_landmarks(landmarks, head).warp_to_texture(warp(CROP_ALIGNMENT, head.crop_transform))

    def __call__(self, crops: Sequence[ImageArray]) -> EmbedderOutput:
        # Half whitening keeps the first components, which are mostly lighting, from dominating the cosine.
        # The norm of a component's coefficients is inversely proportional to its standard deviation.
        whitening = np.sqrt(np.linalg.norm(self.model.kernel.components, axis=1))
        textures = np.stack(crops)
        # Textures are mirrored by the sign of their yaw. Summing both versions keeps the embedding continuous at 0°.
        weights = self.model.project(textures) + self.model.project(textures[:, :, ::-1])
        return EmbedderOutput(l2_normalize(weights * whitening))


def load_embedder(archive: ArrayArchive) -> Embedder:
    """Build the embedder of the kernel PCA model in `archive`."""
    return KernelEmbedder(TextureModel.from_arrays(archive))
