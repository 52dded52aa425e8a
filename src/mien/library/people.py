"""The undoable changes to people and their enrolled faces. Each is one action, within the caller's transaction."""

from collections.abc import Sequence
from dataclasses import replace
from uuid import uuid4

from mien.gallery import enrollment
from mien.gallery.types import EnrolledFace, Rejection
from mien.library.actions import ActionRecorder
from mien.library.clusters import move_faces, refresh_clusters
from mien.storage.errors import ConflictError, NameTakenError
from mien.storage.repositories.enrolled_faces import FaceFilter
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.transaction import Transaction
from mien.storage.types import FaceSample, ReviewStatus


def enroll_face(transaction: Transaction, name: str, sample: FaceSample) -> EnrolledFace:
    """Enroll `sample` as the person `name`, as `enrollment.add_example` does."""
    action = ActionRecorder(transaction)
    action.get_or_create_person(name)
    face = enrollment.add_example(transaction, name, sample)
    return replace(face, action=action.commit(f"Enrol a face as {face.name}")) if face.is_new else face


def relabel_face(transaction: Transaction, name: str, sample: FaceSample, wrong_name: str) -> EnrolledFace:
    """Enroll `sample` as the person `name`, and correct its identification as `wrong_name`.

    If that very face is enrolled as `wrong_name`, it moves, as by `move_face` with `remove_empty`. Otherwise it becomes
    a rejection of that person. A `wrong_name` that is unknown, or is the person `name`, needs no correction.
    """
    people = transaction.people
    wrong_person_id = people.find_id(wrong_name)
    if wrong_person_id is None or wrong_person_id == people.find_id(name):
        return enroll_face(transaction, name, sample)
    action = ActionRecorder(transaction)
    person_id = action.get_or_create_person(name)
    description = f"Correct a face from {people.get_name(wrong_person_id)} to {people.get_name(person_id)}"
    try:
        enrollment.add_rejection(
            transaction, wrong_name, replace(sample, id=str(uuid4()), is_example=False), force=False
        )
    except ConflictError as conflict:
        transaction.enrolled_faces.move(enrollment.get_face_row(transaction, conflict.face_id).row_id, person_id)
    face = enrollment.add_example(transaction, name, sample)
    action.release_dependent_visits(except_person_id=person_id)
    if not people.is_referenced(wrong_person_id):
        _remove_person(action, wrong_person_id)
    return replace(face, action=action.commit(description))


def reject_face(transaction: Transaction, name: str, sample: FaceSample, *, force: bool) -> Rejection:
    """Store `sample` as a rejection of the person `name`. `force` is as for `enrollment.add_rejection`."""
    action = ActionRecorder(transaction)
    rejection = enrollment.add_rejection(transaction, name, sample, force=force)
    if not rejection.is_new:
        return rejection
    action.release_dependent_visits()
    return replace(rejection, action=action.commit(f"Reject a face as {rejection.name}"))


def move_face(transaction: Transaction, face_id: str, name: str, *, remove_empty: bool) -> int:
    """Move the example `face_id` to the person `name`. `remove_empty` removes its old person if nothing is left."""
    action = ActionRecorder(transaction)
    row = enrollment.get_face_row(transaction, face_id)
    person_id = action.get_or_create_person(name)
    transaction.enrolled_faces.move(row.row_id, person_id)
    action.release_dependent_visits(except_person_id=person_id)
    if remove_empty and not transaction.people.is_referenced(row.person_id):
        _remove_person(action, row.person_id)
    return action.commit(f"Move a face from {row.name} to {transaction.people.get_name(person_id)}")


def withdraw_faces(transaction: Transaction, face_ids: Sequence[str]) -> int:
    """Remove the examples and rejections `face_ids`, or raise `NotFoundError` if any is unknown."""
    action = ActionRecorder(transaction)
    rows = [enrollment.get_face_row(transaction, face_id, include_rejections=True) for face_id in face_ids]
    transaction.enrolled_faces.delete(FaceFilter(row_ids=[row.row_id for row in rows]))
    action.release_dependent_visits()
    return action.commit(f"Remove faces of {', '.join(sorted({row.name for row in rows}))}")


def rename_person(transaction: Transaction, name: str, new_name: str, *, merge: bool) -> int:
    """Rename the person `name`. If `new_name` is taken, `merge` must be set, or `NameTakenError` is raised."""
    action = ActionRecorder(transaction)
    people = transaction.people
    person_id = people.get_id(name)
    old_name = people.get_name(person_id)
    target_id = people.find_id(new_name)
    if target_id is None or target_id == person_id:
        action.rename_person(person_id, new_name)
        return action.commit(f"Rename {old_name} to {people.get_name(person_id)}")
    if not merge:
        raise NameTakenError(f"{new_name!r} is in the gallery already; merge the two, or choose another name.")
    action.track_deletion(person_id, target_id)
    transaction.enrolled_faces.reassign(FaceFilter(person_id=person_id), target_id)
    transaction.exemplars.reassign(person_id, target_id)
    people.reassign_labels(person_id, target_id)
    transaction.face_tags.reassign_person(person_id, target_id)
    people.delete(person_id)
    transaction.enrolled_faces.delete_duplicates(target_id)
    return action.commit(f"Merge {old_name} into {people.get_name(target_id)}")


def remove_person(transaction: Transaction, name: str) -> int:
    """Remove the person `name` and their enrolled faces. Their library faces and visits stay, unnamed."""
    action = ActionRecorder(transaction)
    person_id = transaction.people.get_id(name)
    description = f"Remove {transaction.people.get_name(person_id)}"
    _remove_person(action, person_id)
    return action.commit(description)


def _remove_person(action: ActionRecorder, person_id: int) -> None:
    transaction = action.transaction
    action.track_deletion(person_id)
    transaction.visits.record_name_loss(LibraryFaceFilter(person_id=person_id))
    new_statuses = {
        ReviewStatus.CONFIRMED: ReviewStatus.MANUALLY_GROUPED,
        ReviewStatus.ANNOUNCED: ReviewStatus.UNREVIEWED,
    }
    for old_status, new_status in new_statuses.items():
        faces = transaction.library_faces.get_rows(LibraryFaceFilter(person_id=person_id, review_status=old_status))
        for is_from_camera in {face.file_id is None for face in faces}:
            face_ids = [face.id for face in faces if (face.file_id is None) == is_from_camera]
            move_faces(transaction, {transaction.clusters.create(new_status, is_from_camera=is_from_camera): face_ids})
    rejected_ids = transaction.negative_labels.get_face_ids(person_id)
    transaction.enrolled_faces.delete(FaceFilter(person_id=person_id))
    transaction.exemplars.delete(transaction.exemplars.get_for_person(person_id))
    transaction.people.delete(person_id)
    refresh_clusters(transaction, transaction.library_faces.get_cluster_ids(rejected_ids))
