"""Label the faces in real scenes with an ensemble of YuNet and RetinaFace, and write the scenes to shards.

Either detector alone has false negatives and false positives. Test-time augmentation of each candidate (upscaling,
mirroring and rotation) makes the ensemble much more accurate, and its mean confidence estimates a label's reliability.
"""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Annotated, NamedTuple
from zlib import crc32

import cv2
import numpy as np
import typer

from mien import Engine
from mien.arrays import ComplexArray, FloatArray, ImageArray
from mien.detection.base import Detector
from mien.detection.loader import load_detector
from mien.geometry.boxes import group_overlapping_boxes
from mien.geometry.head import MIRROR_ORDER, as_complex, as_points
from mien.parallel import create_worker_pool
from training.shards import ShardRecord, encode_square_image, pack_records, read_rgb_image

IMAGE_SIZE = 320
MAX_FACES = 16
SHARD_SIZE = 2000

# The columns of a candidate's row. Coordinates are in pixels of the original image.
COLUMN_COUNT = 15
CONFIDENCE = 0
CENTER = slice(1, 3)
HEIGHT = 3
LANDMARKS = slice(4, 14)
LANDMARK_STD = 14  # across the ensemble, divided by the height

_HOLDOUT_INTERVAL = 5
_ROLL_DEGREES = (-85, -40, 40, 85)
_MIN_BOX_SIZE = 7  # pixels
_PORTRAIT_BOX = np.array([0.15, 0.05, 0.85, 0.95])  # FairFace's face box, in fractions of the image


class _CropSpec(NamedTuple):
    """One test-time augmentation. Sizes are in pixels."""

    size: int
    face_height: int
    is_mirrored: bool


_CROP_SPECS = (_CropSpec(96, 46, False), _CropSpec(128, 72, True), _CropSpec(96, 46, True), _CropSpec(128, 72, False))


@dataclass(frozen=True)
class TeacherPrediction:
    """One detector's prediction for one crop of a candidate, in the original image's coordinates."""

    confidence: float
    center: complex
    height: float
    landmarks: ComplexArray


def is_held_out(path: Path) -> bool:
    """Return True if the image at `path` is reserved for testing."""
    return crc32(path.name.encode()) % _HOLDOUT_INTERVAL == 0


def _propose_boxes(teachers: Sequence[Detector], image: ImageArray) -> FloatArray:
    """Return the boxes that either of `teachers` detects in `image`, and YuNet's in `image` rotated by ±90 degrees."""
    height, width = image.shape[:2]
    yunet, retinaface = teachers
    proposals = []
    for teacher, size, quarter_turns in ((yunet, 512, 0), (retinaface, 448, 0), (yunet, 224, 1), (yunet, 224, 3)):
        scale = size / max(height, width)
        detections = teacher(np.ascontiguousarray(np.rot90(cv2.resize(image, None, fx=scale, fy=scale), quarter_turns)))
        x, y = detections.boxes.reshape(-1, 2, 2).transpose(2, 0, 1) / scale
        x, y = {0: (x, y), 1: (width - y[:, ::-1], x), 3: (y, height - x[:, ::-1])}[quarter_turns]
        scores = detections.confidences - 0.25 * (quarter_turns > 0)
        proposals.append(np.column_stack([x[:, 0], y[:, 0], x[:, 1], y[:, 1], scores])[scores > 0.2])
    boxes, confidences = np.split(np.concatenate(proposals), [4], axis=1)
    boxes = boxes[[indices[0] for indices in group_overlapping_boxes(boxes, confidences[:, 0], 0.3)]]
    return np.asarray(boxes[(boxes[:, 2:] - boxes[:, :2]).max(axis=1) >= _MIN_BOX_SIZE][:MAX_FACES])


def _predict_crop(
    teacher: Detector, image: ImageArray, box: FloatArray, roll_degrees: float, spec: _CropSpec
) -> TeacherPrediction:
    """Run `teacher` on the crop of `box` in `image` that `roll_degrees` and `spec` describe."""
    box_size = max(box[2:] - box[:2])
    box_center = complex(*(box[:2] + box[2:]) / 2)
    crop_center = (spec.size - 1) / 2 * (1 + 1j)
    y_axis = 1j * cmath.rect(box_size / spec.face_height, math.radians(roll_degrees))
    x_axis = y_axis * (1j if spec.is_mirrored else -1j)
    origin = box_center - crop_center.real * (x_axis + y_axis)
    matrix = np.array([[x_axis.real, y_axis.real, origin.real], [x_axis.imag, y_axis.imag, origin.imag]])
    crop = cv2.warpAffine(image, matrix, (spec.size, spec.size), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)

    detections = teacher(np.asarray(crop, np.uint8))
    centers = as_complex(detections.boxes[:, :2] + detections.boxes[:, 2:]) / 2
    heights = detections.boxes[:, 3] - detections.boxes[:, 1]
    has_expected_size = (heights > 0.6 * spec.face_height) & (heights < 1.6 * spec.face_height)
    is_match = (abs(centers - crop_center) < 0.3 * spec.face_height) & has_expected_size
    if not is_match.any():
        return TeacherPrediction(0, box_center, box_size, np.full(5, box_center))
    confidences = detections.confidences[is_match]
    weights = confidences**8 / (confidences**8).sum()
    points = weights @ np.column_stack([centers, as_complex(detections.landmarks)])[is_match] - (0.5 + 0.5j)
    points = origin + points.real * x_axis + points.imag * y_axis
    landmarks = points[1:][MIRROR_ORDER] if spec.is_mirrored else points[1:]
    return TeacherPrediction(confidences.max(), points[0], weights @ heights[is_match] * abs(y_axis), landmarks)


def _compute_mean_confidence(predictions: list[TeacherPrediction]) -> float:
    return sum(prediction.confidence for prediction in predictions) / len(predictions)


def _label_candidate(teachers: Sequence[Detector], image: ImageArray, box: FloatArray) -> FloatArray:
    """Return the row of the candidate at `box` in `image`, averaged over `teachers` and augmentations."""

    def predict_all(roll_degrees: float, spec: _CropSpec) -> list[TeacherPrediction]:
        return [_predict_crop(teacher, image, box, roll_degrees, spec) for teacher in teachers]

    by_roll = {0: predict_all(0, _CROP_SPECS[0])}
    if _compute_mean_confidence(by_roll[0]) < 0.9:
        by_roll |= {roll: predict_all(roll, _CROP_SPECS[0]) for roll in _ROLL_DEGREES}
    best_roll = max(by_roll, key=lambda roll: _compute_mean_confidence(by_roll[roll]) - 0.001 * abs(roll))
    predictions = by_roll[best_roll]
    if _compute_mean_confidence(predictions) > 0.3:
        for spec in _CROP_SPECS[1:]:
            predictions += predict_all(best_roll, spec)

    # RetinaFace's landmarks are more precise, and consistent with the portraits' labels.
    teacher_weights = np.resize([0.15, 1], len(predictions))
    weights = np.array([prediction.confidence for prediction in predictions]) ** 4 * teacher_weights + 1e-9
    weights /= weights.sum()
    center = weights @ [prediction.center for prediction in predictions]
    height = weights @ [prediction.height for prediction in predictions]
    all_landmarks = np.array([prediction.landmarks for prediction in predictions])
    landmarks = weights @ all_landmarks
    landmark_std = np.sqrt(weights @ (abs(all_landmarks - landmarks) ** 2).mean(axis=1)) / height
    confidence = _compute_mean_confidence(predictions)
    return np.array([confidence, center.real, center.imag, height, *as_points(landmarks).ravel(), landmark_std])


def _collect_false_positives(engine: Engine, image: ImageArray) -> list[FloatArray]:
    """Return a row for each detection of `engine` in `image`, which is assumed to contain no face."""
    rows = []
    for box in engine.locate(image):
        face = engine.find_in_box(image, box)
        x0, y0, x1, y1 = face.box if face else box
        confidence = 0.5 if face else 0.1
        landmarks = face.landmarks.ravel() if face else np.zeros(10)
        rows.append(np.array([confidence, (x0 + x1) / 2, (y0 + y1) / 2, max(x1 - x0, y1 - y0), *landmarks, 1]))
    return rows


def label_scene(teachers: Sequence[Detector], engine: Engine | None, path: Path) -> ShardRecord:
    """Return the record of the image at `path`, with the candidates of `teachers` in descending confidence.

    If `engine` is given, its false positives are added to the candidates.
    """
    image = read_rgb_image(path)
    rows = [_label_candidate(teachers, image, box) for box in _propose_boxes(teachers, image)]
    if engine:
        rows += _collect_false_positives(engine, image)
    return _create_record(image, rows)


def label_portrait(teachers: Sequence[Detector], path: Path) -> ShardRecord:
    """Return the record of the FairFace image at `path`, with the prediction of `teachers` for its one face."""
    image = read_rgb_image(path)
    return _create_record(image, [_label_candidate(teachers, image, len(image) * _PORTRAIT_BOX)])


def _create_record(image: ImageArray, rows: list[FloatArray]) -> ShardRecord:
    rows = sorted(rows, key=lambda row: -row[CONFIDENCE])[:MAX_FACES]
    faces = np.zeros((MAX_FACES, COLUMN_COUNT), np.float32)
    faces[: len(rows)] = np.reshape(rows, (-1, COLUMN_COUNT))
    return {"picture": encode_square_image(image, IMAGE_SIZE, quality=60), "size": image.shape[1::-1], "faces": faces}


def load_teachers(model_directory: Path) -> list[Detector]:
    """Return YuNet and RetinaFace from `model_directory`, with a low threshold."""
    filenames = ("face_detection_yunet_2023mar.onnx", "retinaface-mobilenet025.onnx")
    teachers = [load_detector(model_directory / filename) for filename in filenames]
    for teacher in teachers:
        teacher.threshold = 0.1
    return teachers


def main(
    set_name: Annotated[str, typer.Argument(description="masked or animals")],
    image_directories: list[Path],
    model_directory: Annotated[
        Path, typer.Option("--models", description="Contains YuNet's and RetinaFace's ONNX files.")
    ],
    output_directory: Annotated[Path, typer.Option("--out", description="The shard directory.")],
) -> None:
    """Label the JPEG files under IMAGE_DIRECTORIES, except the held-out ones, as the set SET_NAME."""
    teachers = load_teachers(model_directory)
    engine = Engine() if set_name == "animals" else None
    paths: list[Path] = []
    for directory in image_directories:
        paths += [path for path in directory.rglob("*.jpg") if not is_held_out(path)]
    paths.sort(key=lambda path: (crc32(path.name.encode()), path))  # makes each shard an unbiased sample
    with create_worker_pool() as pool:
        for shard_index, shard_paths in enumerate(batched(paths, SHARD_SIZE, strict=False)):
            records = list(pool.map(partial(label_scene, teachers, engine), shard_paths))
            np.savez_compressed(output_directory / f"{set_name}-{shard_index}.npz", **pack_records(records))
            print(f"{set_name}: {shard_index * SHARD_SIZE + len(records)} of {len(paths)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
