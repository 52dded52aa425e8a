"""Attaching decisions that are stored by file digest and box to the faces of indexed files."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from mien.library.clusters import delete_library_faces, move_faces
from mien.library.face_matching import find_face_at
from mien.storage.repositories.library_faces import LibraryFaceFilter, LibraryFaceRow
from mien.storage.transaction import Transaction
from mien.storage.types import DetachedLabel, ReviewStatus


def import_labels(transaction: Transaction, labels: Sequence[DetachedLabel]) -> None:
    """Store those of `labels` that are not stored already, and apply the ones whose files are indexed."""
    file_digests = {label.file_digest for label in labels}
    stored_keys = set(map(_get_duplicate_key, transaction.detached_labels.get_for_digests(file_digests)))
    new_labels = [label for label in labels if _get_duplicate_key(label) not in stored_keys]
    transaction.detached_labels.add_many(new_labels)
    marked_digests = {label.file_digest for label in new_labels if label.review_status == ReviewStatus.MARKED}
    transaction.files.request_analysis(transaction.files.get_ids(marked_digests))  # a scan extracts the marked faces
    apply_detached_labels(transaction, transaction.files.get_ids(file_digests))


def apply_detached_labels(transaction: Transaction, file_ids: Sequence[int]) -> None:
    """Apply the detached labels of `file_ids` to those of their faces that are still unreviewed."""
    if not (labels := transaction.detached_labels.get_for_files(file_ids)):
        return
    faces_by_file = defaultdict[int | None, list[LibraryFaceRow]](list)
    for row in transaction.library_faces.get_rows(LibraryFaceFilter(file_ids=file_ids)):
        faces_by_file[row.file_id].append(row)

    face_ids_by_decision = defaultdict[tuple[ReviewStatus, int | None, str], list[int]](list)
    negative_labels = set()
    forgotten_ids = []
    for file_id, label in labels:
        faces = faces_by_file[file_id]
        index = find_face_at([(face.box, face.timestamp_seconds) for face in faces], label.box, label.timestamp_seconds)
        if index is None or label.review_status == ReviewStatus.MARKED:
            continue
        face = faces[index]
        if label.review_status == ReviewStatus.FORGOTTEN and face.review_status != ReviewStatus.CONFIRMED:
            forgotten_ids.append(face.id)
        elif face.review_status != ReviewStatus.UNREVIEWED:
            continue
        elif label.review_status == ReviewStatus.REJECTED and label.person_id:
            negative_labels.add((face.id, label.person_id))
        else:
            key = "" if label.review_status == ReviewStatus.CONFIRMED else label.cluster_key
            face_ids_by_decision[ReviewStatus(label.review_status), label.person_id, key].append(face.id)

    stored_labels = transaction.negative_labels.get_for_faces(face_id for face_id, _ in negative_labels)
    transaction.negative_labels.add_many(negative_labels.difference(stored_labels))
    face_ids_by_cluster = {
        transaction.clusters.get_or_create(status, is_from_camera=False, person_id=person_id, key=key): face_ids
        for (status, person_id, key), face_ids in face_ids_by_decision.items()
    }
    move_faces(transaction, face_ids_by_cluster)
    delete_library_faces(transaction, forgotten_ids)
    transaction.detached_labels.delete_applied(file_ids)


def _get_duplicate_key(label: DetachedLabel) -> Hashable:
    """Return a key that duplicates of `label` share: a face has one review status, and one rejection per person."""
    rejected_person_id = label.person_id if label.review_status == ReviewStatus.REJECTED else None
    position = (label.file_digest, tuple(np.rint(label.box).tolist()), label.timestamp_seconds)
    return position, rejected_person_id, label.review_status == ReviewStatus.MARKED
