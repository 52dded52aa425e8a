"""Deciding whether two faces, in two versions of a file, are the same face."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mien.arrays import BoolArray, FloatArray
from mien.geometry.boxes import compute_iou
from mien.recognition.scene_hash import (
    RELATED_SCENE_CORRELATION,
    SAME_SCENE_CORRELATION,
    correlate_scene_hashes,
    hash_stored_crop,
)
from mien.recognition.template import TemplateBatch
from mien.scoring.model import ScoreModel, compute_score_matrix
from mien.scoring.thresholds import DEFAULT_IDENTIFY_FMR, MAX_VALIDATED_SCORE, compute_threshold
from mien.storage.transaction import Transaction
from mien.types import Box

_MIN_IOU = 0.5
_MAX_TIME_DIFFERENCE_SECONDS = 0.5
_MAX_ASPECT_RATIO_ERROR = 0.02
_MIN_COPY_COSINE = 0.9


class FaceSet(NamedTuple):
    """The `ids` of some faces, with their `templates` and `scene_hashes` in the same order."""

    ids: list[int]
    templates: TemplateBatch
    scene_hashes: list[bytes | None]

    @classmethod
    def load(cls, transaction: Transaction, face_ids: Sequence[int]) -> Self:
        """Read the stored faces `face_ids`."""
        id_array, templates = transaction.library_faces.get_templates(face_ids)
        crops = {crop.face_id: crop for crop in transaction.library_faces.get_crops(face_ids)}
        ids = id_array.tolist()
        return cls(ids, templates, [hash_stored_crop(crops[face_id].jpeg, crops[face_id].landmarks) for face_id in ids])


def match_faces(model: ScoreModel, old: FaceSet, new: FaceSet, *, has_same_name: bool) -> dict[int, int]:
    """Return the id in `old` by id in `new`, one to one, for the faces that are the same under `model`.

    With `has_same_name` the files have the same directory and stem, and showing the same person is enough. Otherwise a
    pair must also be from the same photograph.
    """
    if not (old.ids and new.ids):
        return {}
    correlations = correlate_scene_hashes(old.scene_hashes, new.scene_hashes)
    cosines = old.templates.embeddings @ new.templates.embeddings.T
    scores = compute_score_matrix(model, old.templates, new.templates)
    is_match = scores >= MAX_VALIDATED_SCORE
    if not has_same_name:
        is_match &= correlations >= RELATED_SCENE_CORRELATION
    # A dark or small face scores low even against itself. The score still excludes another person at the same backdrop.
    is_match |= (correlations >= SAME_SCENE_CORRELATION) & (scores >= compute_threshold(DEFAULT_IDENTIFY_FMR))
    is_match |= ~(correlations < SAME_SCENE_CORRELATION) & (cosines >= _MIN_COPY_COSINE)  # NaN passes
    pairs = _select_pairs(cosines + np.nan_to_num(correlations), is_match)
    return {new.ids[column]: old.ids[row] for row, column in pairs}


def find_face_at(
    positions: Sequence[tuple[Sequence[float] | FloatArray, float | None]],
    box: Sequence[float] | FloatArray,
    timestamp_seconds: float | None,
) -> int | None:
    """Return the index of the (box, timestamp) in `positions` that is at `box` and `timestamp_seconds`, or None.

    Boxes are matched by IoU, since detectors differ slightly.
    """
    boxes = np.reshape([other_box for other_box, _ in positions], (-1, 4))
    time_differences = np.abs(np.array([seconds or 0 for _, seconds in positions]) - (timestamp_seconds or 0))
    overlaps = compute_iou(boxes, np.reshape(box, (1, 4))).ravel() * (time_differences <= _MAX_TIME_DIFFERENCE_SECONDS)
    return int(overlaps.argmax()) if overlaps.max(initial=0) >= _MIN_IOU else None


def scale_box(box: Sequence[float] | FloatArray, old_size: tuple[int, int], new_size: tuple[int, int]) -> Box | None:
    """Return `box` in an image that was resized from `old_size` to `new_size`, or None if their shapes differ."""
    if not all(old_size):
        return None
    scales = np.divide(new_size, old_size)
    if abs(scales[0] - scales[1]) > _MAX_ASPECT_RATIO_ERROR * scales[0]:
        return None
    return Box(*(np.tile(scales, 2) * box).tolist())


def _select_pairs(similarities: FloatArray, is_allowed: BoolArray) -> list[tuple[int, int]]:
    """Return (row, column) pairs for which `is_allowed` is True, by descending `similarities`, using each once."""
    rows_by_column: dict[int, int] = {}
    used_rows = set()
    for row, column in np.argwhere(is_allowed)[np.argsort(-similarities[is_allowed])].tolist():
        if column not in rows_by_column and row not in used_rows:
            rows_by_column[column] = row
            used_rows.add(row)
    return [(row, column) for column, row in rows_by_column.items()]
