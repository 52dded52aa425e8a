"""Enrolling a diverse subset of the faces that the user confirms, so that recognition improves."""

import os
from collections.abc import Sequence
from uuid import uuid4

import numpy as np

from mien.arrays import IntArray
from mien.clustering.centroids import MIN_CENTROID_QUALITY
from mien.detection.quality import MIN_ENROLLMENT_QUALITY
from mien.engine import Engine
from mien.gallery.enrollment import find_copies
from mien.gallery.samples import to_column_text
from mien.recognition.template import TemplateBatch
from mien.scoring.model import ScoreModel, compute_score_matrix
from mien.scoring.thresholds import MAX_VALIDATED_SCORE
from mien.storage.repositories.enrolled_faces import FaceFilter
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.transaction import Transaction
from mien.storage.types import FaceSample, ReviewStatus

MAX_EXEMPLARS = 12
_MAX_CANDIDATES = 200


def update_exemplars(transaction: Transaction, engine: Engine, person_id: int, confirmed_ids: Sequence[int]) -> None:
    """Select the exemplars of `person_id` from the current ones and the faces `confirmed_ids`, by `engine`'s scores.

    Faces that were enrolled directly are not affected. A face that the user removed from the gallery is not selected.
    """
    model = engine.load_or_fit_score_model()
    exemplar_ids = transaction.exemplars.get_for_person(person_id)
    current = transaction.enrolled_faces.get_batch(FaceFilter(ids=exemplar_ids, person_id=person_id, is_example=True))
    face_ids, templates = transaction.library_faces.get_templates(
        transaction.exemplars.get_candidate_ids(person_id, confirmed_ids, MIN_ENROLLMENT_QUALITY, _MAX_CANDIDATES)
    )
    if not len(face_ids):
        return
    inliers = _select_inliers(model, templates)
    selected = _select_diverse(model, TemplateBatch.concatenate([current.templates, templates[inliers]]))
    _delete_exemplars(transaction, [row.id for index, row in enumerate(current.rows) if index not in selected])
    for index in selected:
        if index >= len(current):
            _copy_to_gallery(transaction, person_id, int(face_ids[inliers[index - len(current)]]), is_example=True)


def add_rejection_exemplar(transaction: Transaction, person_id: int, face_ids: Sequence[int]) -> None:
    """Store the best of `face_ids` as a rejection of `person_id`, so that the impostor's later images get no name."""
    (face,) = transaction.library_faces.get_rows(LibraryFaceFilter(ids=face_ids), limit=1)
    _, templates = transaction.library_faces.get_templates([face.id])
    if not find_copies(
        transaction.enrolled_faces.get_batch(FaceFilter(person_id=person_id)), templates.get_template(0)
    ):
        _copy_to_gallery(transaction, person_id, face.id, is_example=False)


def replace_obsolete_exemplars(transaction: Transaction, engine: Engine) -> None:
    """Delete the exemplars that later decisions contradict, and select new ones by `engine`'s scores."""
    obsolete = transaction.exemplars.get_obsolete()
    _delete_exemplars(transaction, [row.enrolled_face_id for row in obsolete])
    for person_id in {row.person_id for row in obsolete if row.is_example}:
        is_confirmed = LibraryFaceFilter(person_id=person_id, review_status=ReviewStatus.CONFIRMED)
        update_exemplars(transaction, engine, person_id, transaction.library_faces.get_ids(is_confirmed))


def _select_inliers(model: ScoreModel, templates: TemplateBatch) -> IntArray:
    """Return the indices of the high-quality `templates` that match many others. An outlier may be an impostor."""
    match_counts = (compute_score_matrix(model, templates, templates) >= MAX_VALIDATED_SCORE).sum(axis=1)
    has_high_quality = templates.quality >= min(MIN_CENTROID_QUALITY, float(templates.quality.max()))
    return np.flatnonzero(has_high_quality & (match_counts >= match_counts[has_high_quality].max() / 3))


def _select_diverse(model: ScoreModel, templates: TemplateBatch) -> list[int]:
    """Return indices of `templates` by farthest-point sampling, starting from the one with the highest quality."""
    scores = compute_score_matrix(model, templates, templates)
    np.fill_diagonal(scores, np.inf)
    selected = [int(templates.quality.argmax())]
    while len(selected) < min(MAX_EXEMPLARS, len(templates)):
        selected.append(int(scores[selected].max(axis=0).argmin()))
    return selected


def _delete_exemplars(transaction: Transaction, enrolled_face_ids: list[str]) -> None:
    transaction.enrolled_faces.delete(FaceFilter(ids=enrolled_face_ids))
    transaction.exemplars.delete(enrolled_face_ids)


def _copy_to_gallery(transaction: Transaction, person_id: int, face_id: int, *, is_example: bool) -> None:
    (crop,) = transaction.library_faces.get_crops([face_id])
    if transaction.enrolled_faces.has_any(FaceFilter(person_id=person_id, digest=crop.digest)):
        return
    _, templates = transaction.library_faces.get_templates([face_id])
    source = to_column_text(_get_source(transaction, face_id))
    template = templates.get_template(0)
    sample = FaceSample(str(uuid4()), source, crop.digest, crop.jpeg, crop.landmarks, template, is_example)
    transaction.enrolled_faces.add(person_id, sample)
    transaction.exemplars.add(sample.id, person_id, face_id)


def _get_source(transaction: Transaction, face_id: int) -> str:
    """Return a path of the file of `face_id`, or the name of its camera."""
    (face,) = transaction.library_faces.get_rows(LibraryFaceFilter(ids=[face_id]))
    if face.file_id is None:
        return transaction.visits.find_camera(face_id) or ""
    paths = transaction.files.get_paths([face.file_id])[face.file_id]
    return os.fsdecode(paths[0].path) if paths else ""
