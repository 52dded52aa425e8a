"""Keeping the names that cameras announced in step with corrections of the gallery.

An announced name is fixed, since the camera had the evidence of a whole track. It loses that standing when the enrolled
face that it rested on is corrected.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from mien.arrays import FloatArray
from mien.library.clusters import batch_ids, move_faces
from mien.storage.repositories.enrolled_faces import FaceFilter, OriginalFace
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.transaction import Transaction
from mien.storage.types import ReviewStatus


def find_dependent_visits(
    transaction: Transaction, old_faces: Mapping[str, OriginalFace], except_person_id: int | None = None
) -> list[int]:
    """Return the announced visits that are nearer to a corrected face than to any remaining example of their person.

    Args:
        transaction: has the gallery after the change.
        old_faces: the changed faces, from `EnrolledFaceRepository.start_recording`.
        except_person_id: a person whose examples were replaced, not corrected.
    """
    visit_ids = []
    for name, corrected_embeddings in _get_corrected_embeddings(transaction, old_faces).items():
        person_id = transaction.people.find_id(name)
        if person_id is None or person_id == except_person_id:
            continue
        is_announced = LibraryFaceFilter(person_id=person_id, review_status=ReviewStatus.ANNOUNCED)
        for batch in batch_ids(transaction.library_faces.get_ids(is_announced)):
            face_ids, templates = transaction.library_faces.get_templates(batch)
            examples = transaction.enrolled_faces.get_batch(FaceFilter(person_id=person_id, is_example=True))
            example_cosines = _compute_max_cosines(templates.embeddings, examples.templates.embeddings)
            corrected_cosines = _compute_max_cosines(templates.embeddings, np.array(corrected_embeddings))
            visit_ids += face_ids[corrected_cosines > example_cosines].tolist()
    return visit_ids


def release_visits(transaction: Transaction, visit_ids: Sequence[int]) -> None:
    """Drop the announced names of `visit_ids`, so that they take their names from the gallery."""
    create_cluster = transaction.clusters.create
    move_faces(
        transaction,
        {create_cluster(ReviewStatus.UNREVIEWED, is_from_camera=True): [visit_id] for visit_id in visit_ids},
    )


def _get_corrected_embeddings(
    transaction: Transaction, old_faces: Mapping[str, OriginalFace]
) -> dict[str, list[FloatArray]]:
    """Return by name the embeddings of the examples that each person has lost, and of their new rejections."""
    embeddings = defaultdict[str, list[FloatArray]](list)
    for name, sample in old_faces.values():
        if name and sample and sample.is_example:
            embeddings[name].append(sample.template.embedding)
    remaining = transaction.enrolled_faces.get_batch(FaceFilter(ids=old_faces))
    for row, embedding in zip(remaining.rows, remaining.templates.embeddings, strict=True):
        old_name = old_faces[row.id].name
        if row.name == old_name:
            continue
        if not row.is_example:
            embeddings[row.name].append(embedding)
        elif old_name:
            embeddings[old_name].append(embedding)
    return embeddings


def _compute_max_cosines(probes: FloatArray, references: FloatArray) -> FloatArray:
    """Return each of `probes`' highest cosine with `references`, or -1 if there are none."""
    return np.asarray((probes @ references.reshape(-1, probes.shape[1]).T).max(axis=1, initial=-1))
