"""Feature extraction: align each detection, correct its exposure, and embed it."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import cv2

from mien.arrays import FloatArray, ImageArray, l2_normalize
from mien.detection.base import Detection
from mien.detection.quality import compute_quality
from mien.io.crops import warp_crop
from mien.io.images import LazyImage
from mien.parallel import map_chunks
from mien.preprocessing.denoiser import DENOISING_THRESHOLD, Denoiser
from mien.preprocessing.exposure import brighten_face, is_dark
from mien.preprocessing.zero_dce import CURVE_ITERATIONS, ZeroDce
from mien.recognition.embedder import Embedder, EmbedderOutput
from mien.types import Conditions, Face, Pose, create_empty_style

LightMode = Literal["auto", "published", "off"]  # not a `type` statement: Typer reads the choices at run time


class FeatureExtractor:
    """Converts detections to faces with `embedder`, tags them with its `fingerprint`, and preprocesses on `device`."""

    def __init__(self, embedder: Embedder, fingerprint: str, device: str = "cpu") -> None:
        self._embedder = embedder
        self._fingerprint = fingerprint
        self.denoiser = Denoiser(device)
        self.zero_dce = ZeroDce(device)

    def __call__(self, image: LazyImage, detections: Sequence[Detection], light: LightMode = "auto") -> list[Face]:
        """Return a face for each of the `detections` in `image`, preprocessed as the mode `light` specifies."""
        if not detections:
            return []
        crops, dark_flags = zip(*map_chunks(partial(self._extract_crops, image, light), detections), strict=True)
        embed = self._embed_enhancement_stages if light == "published" else self._embed_crops
        embeddings, certainty, styles, distortion = embed(crops, detections)
        faces = []
        for index, detection in enumerate(detections):
            conditions = detection.conditions
            if distortion is not None:
                conditions = conditions._replace(distortion=float(distortion[index]))
            face = Face(
                box=detection.box,
                landmarks=detection.landmarks,
                confidence=detection.confidence,
                pose=Pose(detection.head.yaw, detection.head.pitch, detection.head.roll),
                conditions=conditions,
                quality=_estimate_quality(conditions, certainty, index),
                embedding=embeddings[index],
                aligned=crops[index],
                pack=self._fingerprint,
                is_dark=dark_flags[index],
                style=create_empty_style() if styles is None else styles[index],
            )
            faces.append(face)
        return faces

    def _extract_crops(
        self, image: LazyImage, light: LightMode, detections: Sequence[Detection]
    ) -> list[tuple[ImageArray, bool]]:
        """Return the preprocessed crop of each of `detections`, and whether it was underexposed in `image`."""
        results = []
        for detection in detections:
            crop = self._embedder.align(partial(warp_crop, image), detection.landmarks, detection.head)
            processed_crop = self._enhance_crop(crop, detection) if light == "auto" else crop
            results.append((processed_crop, is_dark(crop)))
        return results

    def _enhance_crop(self, crop: ImageArray, detection: Detection) -> ImageArray:
        """Correct the exposure of `crop`, and denoise it if `detection` is noisy."""
        crop = brighten_face(crop)
        return self.denoiser(crop) if detection.conditions.noise > DENOISING_THRESHOLD else crop

    def _embed_crops(self, crops: Sequence[ImageArray], detections: Sequence[Detection]) -> EmbedderOutput:
        """Embed the `crops` of `detections`, with flip augmentation below the embedder's quality threshold."""
        output = self._embedder(crops)
        flip_indices = []
        for index, detection in enumerate(detections):
            if _estimate_quality(detection.conditions, output.certainty, index) < self._embedder.flip_threshold:
                flip_indices.append(index)
        if flip_indices:
            flipped_output = self._embedder([cv2.flip(crops[index], 1) for index in flip_indices])
            output.embeddings[flip_indices] = l2_normalize(output.embeddings[flip_indices] + flipped_output.embeddings)
        return output

    def _embed_enhancement_stages(self, crops: Sequence[ImageArray], detections: Sequence[Detection]) -> EmbedderOutput:
        """Apply Lee's method: average the embeddings of each of `crops` and its eight Zero-DCE stages."""
        stage_count = CURVE_ITERATIONS + 1
        stages: list[ImageArray] = []
        stage_detections: list[Detection] = []
        for crop, detection in zip(crops, detections, strict=True):
            stages += [crop, *self.zero_dce.iterate_stages(crop)]
            stage_detections += [detection] * stage_count
        output = EmbedderOutput._make(
            None if column is None else column.reshape(len(crops), stage_count, *column.shape[1:]).mean(axis=1)
            for column in self._embed_crops(stages, stage_detections)
        )
        return output._replace(embeddings=l2_normalize(output.embeddings))


def _estimate_quality(conditions: Conditions, certainty: FloatArray | None, index: int) -> float:
    """Return the quality of the face with `conditions` at `index` of the embedder's `certainty`."""
    return compute_quality(conditions, None if certainty is None else float(certainty[index]))
