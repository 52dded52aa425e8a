"""Embedders: models that map an aligned face crop to an embedding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray, l2_normalize, sigmoid
from mien.errors import PackError
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import Head, SimilarityTransform
from mien.inference.runtime import OnnxModel, to_nchw
from mien.parallel import get_cpu_count, map_chunks
from mien.recognition.alignment import ARCFACE_ALIGNMENT, estimate_alignment_transform

NEVER_FLIP = 0.0
"""The `Embedder.flip_threshold` that disables flip augmentation."""
_DEFAULT_FLIP_THRESHOLD = 0.7  # `benchmarks.accuracy`: a better face gains too little to justify a second pass

type WarpFunction = Callable[[AlignmentTemplate, SimilarityTransform], ImageArray]
"""Crops one image, given an alignment template and a head-to-image transform."""


class EmbedderOutput(NamedTuple):
    """An embedder's output for n crops.

    Attributes:
        embeddings: (n, d) unit vectors.
        certainty: (n,) predicted cosine similarities with the embedding of an undegraded image, if available.
        styles: (n, `STYLE_SIZE`) unit descriptors of the capture, if available.
        distortion: (n,) values of `Conditions.distortion`, if available.
    """

    embeddings: FloatArray
    certainty: FloatArray | None = None
    styles: FloatArray | None = None
    distortion: FloatArray | None = None


class Embedder(Protocol):
    """The interface that a pack's embedder implements."""

    @property
    def alignment(self) -> AlignmentTemplate:
        """The crop's size and landmark positions."""

    @property
    def flip_threshold(self) -> float:
        """The quality below which a face's embedding is averaged with that of its horizontal flip."""

    def align(self, warp: WarpFunction, landmarks: FloatArray, head: Head) -> ImageArray:
        """Return the input crop for the face with `landmarks` and `head`, using `warp` to sample the image."""

    def __call__(self, crops: Sequence[ImageArray]) -> EmbedderOutput:
        """Embed the aligned `crops`."""


@dataclass(frozen=True)
class OnnxEmbedder:
    """An `Embedder` backed by an ONNX model whose input is (pixel - `mean`) / `std`."""

    network: OnnxModel
    alignment: AlignmentTemplate = ARCFACE_ALIGNMENT
    mean: float = 127.5
    std: float = 127.5
    is_bgr: bool = False
    flip_threshold: float = _DEFAULT_FLIP_THRESHOLD
    has_extra_outputs: bool = False
    """Whether the model also outputs the logit of its certainty, the capture style and the lens distortion."""

    def align(self, warp: WarpFunction, landmarks: FloatArray, head: Head) -> ImageArray:
        """Return the five-point aligned crop for `landmarks`, sampled by `warp`. `head` is unused."""
        return warp(self.alignment, estimate_alignment_transform(landmarks))

    def __call__(self, crops: Sequence[ImageArray]) -> EmbedderOutput:
        """Embed the aligned RGB `crops`. Raises `PackError` if the model's output is not finite."""
        if self.is_bgr:
            crops = [cv2.cvtColor(crop, cv2.COLOR_RGB2BGR) for crop in crops]
        # An equal number of crops goes to each core; each remaining crop then uses all cores.
        split_index = len(crops) - len(crops) % get_cpu_count()
        outputs = map_chunks(self._run_model, crops[:split_index]) + self._run_model(crops[split_index:])
        embeddings, *extras = map(np.concatenate, zip(*outputs, strict=True))
        embeddings = embeddings.reshape(len(crops), -1)
        if not np.isfinite(embeddings).all():
            raise PackError(f"{self.network.name} outputs NaN or infinite values; check its `mean` and `deviation`.")
        if not self.has_extra_outputs:
            return EmbedderOutput(l2_normalize(embeddings))
        certainty_logits, styles, distortion = extras
        return EmbedderOutput(l2_normalize(embeddings), sigmoid(certainty_logits[:, 0]), styles, distortion)

    def _run_model(self, crops: Sequence[ImageArray]) -> list[list[FloatArray]]:
        """Run `crops` with batch size 1, because a larger batch exceeds the CPU cache."""
        return [self.network(to_nchw([crop], self.mean, self.std)) for crop in crops]
