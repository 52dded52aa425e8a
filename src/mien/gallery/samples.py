"""Creating the stored sample of a face, and recomputing its template from its crop."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import replace
from uuid import uuid4

import numpy as np
from PIL import Image

from mien.arrays import FloatArray, ImageArray
from mien.detection.base import HIGH_CONFIDENCE_THRESHOLD, Detection
from mien.detection.quality import MIN_ENROLLMENT_QUALITY
from mien.engine import Engine
from mien.errors import FaceError, check_type
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import SimilarityTransform, fit_head
from mien.io.crops import warp_crop
from mien.io.drawing import obscure_other_faces
from mien.io.files import format_path
from mien.io.images import ImageSource, LazyImage
from mien.recognition.template import Template
from mien.storage.types import FaceSample
from mien.types import Box, Face

MAX_CROP_SIZE = 320
_MIN_CROP_SIZE = 16
_CROP_EXTENT_MM = 320
_DARK_MEAN_LEVEL = 48  # a darker crop is saved at full JPEG quality, because quantization would destroy its detail


def create_sample(
    engine: Engine,
    image: ImageSource,
    face: Face | int | None = None,
    source: str | None = None,
    *,
    is_example: bool = True,
) -> FaceSample:
    """Return the sample of one face.

    Args:
        engine: analyzes the image.
        image: the image.
        face: a face in it, or its index in the result of `Engine.analyze`. By default the main face.
        source: the origin to record. By default the image's path.
        is_example: False for a rejection, which may have any quality.

    Raises:
        FaceError: if there is no such face, or an example's quality or confidence is too low.
    """
    check_type(face, Face | int | None, "`face` as a result of Engine.analyze for this image, or its index")
    image = LazyImage.from_source(image)
    if face is None:
        face = engine.main_face(image, as_reference=True)
        if is_example and face.confidence < HIGH_CONFIDENCE_THRESHOLD:
            raise FaceError(f"{image.label} may not show a human face; use a clearer image, or choose the face.")
    detections = engine.find(image)
    if isinstance(face, int):
        face = _extract_face_at_index(engine, image, detections, face)
    if is_example and face.quality < MIN_ENROLLMENT_QUALITY:
        problems = ", ".join(face.problems) or "too unclear"
        raise FaceError(f"{image.label} shows too little of the face ({problems}); use a clearer image.")

    (sample,) = create_samples(engine, image, [face], [detection.box for detection in detections], source)
    return replace(sample, is_example=is_example)


def create_samples(
    engine: Engine, image: LazyImage, faces: Sequence[Face], all_boxes: Sequence[Box] = (), source: str | None = None
) -> list[FaceSample]:
    """Return a sample for each of `faces`, which `engine` found in `image`.

    `all_boxes` is as for `create_loose_crop`, and `source` as for `create_sample`.
    """
    if not faces:
        return []
    if source is None:
        source = str(image.path.absolute()) if image.path else ""
    image_hash = hashlib.sha256(image.encoded or image.pixels.tobytes())
    samples = []
    for face in faces:
        template = engine.template(face)
        face_hash = image_hash.copy()
        face_hash.update(np.rint(face.landmarks.mean(axis=0) / face.box.height * 2).tobytes())
        crop, landmarks = create_loose_crop(image, face, all_boxes)
        samples.append(
            FaceSample(str(uuid4()), to_column_text(source), face_hash.hexdigest(), crop, landmarks, template)
        )
    return samples


def to_column_text(text: str) -> str:
    """Return `text` without the characters that a database cannot store."""
    return format_path(text).replace("\0", "")


def compute_loose_crop_box(face: Face) -> Box:
    """Return the square of the image that `create_loose_crop` stores for `face`. It may extend beyond the image."""
    transform = fit_head(face.landmarks).crop_transform
    x = transform.centre.real
    y = transform.centre.imag
    radius = abs(transform.scale) * _CROP_EXTENT_MM / 2
    return Box(x - radius, y - radius, x + radius, y + radius)


def create_loose_crop(image: LazyImage, face: Face, all_boxes: Sequence[Box] = ()) -> tuple[bytes, FloatArray]:
    """Return an unenhanced JPEG of the head of `face` in `image` with its surroundings, and the landmarks in it.

    `all_boxes` are the boxes of the image's faces. The other faces are obscured, because `forget` could not find them
    in this crop.
    """
    head_transform = fit_head(face.landmarks).crop_transform
    size = int(np.clip(abs(head_transform.scale) * _CROP_EXTENT_MM, _MIN_CROP_SIZE, MAX_CROP_SIZE))
    alignment = AlignmentTemplate.from_extent(size, _CROP_EXTENT_MM)
    quarter_turns = 1j ** round(np.angle(head_transform.scale) / (np.pi / 2))
    transform = SimilarityTransform(abs(head_transform.scale) * quarter_turns, head_transform.centre)
    pixels = warp_crop(image, alignment, transform)
    if len(all_boxes):
        pixels = _obscure_neighbors(pixels, alignment.to_crop(np.reshape([face.box, *all_boxes], (-1, 2)), transform))
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=100 if pixels.mean() < _DARK_MEAN_LEVEL else 92)
    return buffer.getvalue(), alignment.to_crop(face.landmarks, transform)


def extract_face_from_crop(engine: Engine, crop: bytes, landmarks: FloatArray) -> Face:
    """Return the face at `landmarks` in the JPEG `crop`, as `engine` analyzes it."""
    image = LazyImage(crop)
    return engine.extract(image, [engine.find_at(image, landmarks)], as_reference=True)[0]


def reembed_crop(engine: Engine, crop: bytes, landmarks: FloatArray, stored_quality: float) -> Template:
    """Return the template that `engine` computes at `landmarks` in the JPEG `crop`.

    A `stored_quality` of 0 is kept. It marks a drawn face with guessed landmarks, which no engine can measure.
    """
    template = engine.template(extract_face_from_crop(engine, crop, landmarks))
    return template if stored_quality else replace(template, quality=0.0)


def reembed_sample(engine: Engine, sample: FaceSample) -> FaceSample:
    """Return `sample` with the template that `engine` computes from its crop."""
    return replace(sample, template=reembed_crop(engine, sample.crop, sample.landmarks, sample.template.quality))


def _extract_face_at_index(engine: Engine, image: LazyImage, detections: Sequence[Detection], index: int) -> Face:
    if not 0 <= index < len(detections):
        raise FaceError(
            f"{image.label} has no face number {index} among its {len(detections)}; count from 0, largest first."
        )
    return engine.extract(image, [detections[index]], as_reference=True)[0]


def _obscure_neighbors(crop: ImageArray, corners: FloatArray) -> ImageArray:
    """Obscure all faces in `crop` but the first. `corners` has two opposite corners of each face's box."""
    corners = corners.reshape(-1, 2, 2)
    boxes = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    centers = corners.mean(axis=1)
    is_other_face = ((centers < boxes[0, :2]) | (centers > boxes[0, 2:])).any(axis=1)
    is_in_crop = ((boxes[:, 2:] > 0) & (boxes[:, :2] < len(crop))).all(axis=1)
    return obscure_other_faces(crop, Box(*boxes[0]), [Box(*box) for box in boxes[is_other_face & is_in_crop]])
