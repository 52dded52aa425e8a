"""Adding, finding and deleting enrolled faces and rejections, within the caller's transaction."""

from dataclasses import replace

import numpy as np

from mien.errors import NotFoundError
from mien.gallery.types import EnrolledFace, Rejection
from mien.recognition.template import Template
from mien.storage.errors import ConflictError
from mien.storage.repositories.enrolled_faces import REJECTIONS, EnrolledFaceBatch, EnrolledFaceRow, FaceFilter
from mien.storage.transaction import Transaction
from mien.storage.types import FaceSample

_SAME_IMAGE_COSINE = 0.995


def to_enrolled_face(row: EnrolledFaceRow, *, is_new: bool = False) -> EnrolledFace:
    """Return the public record of the example `row`, with the flag `is_new`."""
    return EnrolledFace(row.id, row.name, row.source, row.quality, is_new)


def to_rejection(row: EnrolledFaceRow, *, is_new: bool = False) -> Rejection:
    """Return the public record of the rejection `row`, with the flag `is_new`."""
    return Rejection(row.id, row.name, row.source, is_new)


def get_face_row(transaction: Transaction, face_id: str, *, include_rejections: bool = False) -> EnrolledFaceRow:
    """Return the example `face_id`, or with `include_rejections` the rejection. Raise `NotFoundError` if absent."""
    face_filter = FaceFilter(ids=[face_id], is_example=None if include_rejections else True)
    if not (rows := transaction.enrolled_faces.get_rows(face_filter)):
        raise NotFoundError(f"The gallery has no face {face_id!r}; take an id from its list of faces.")
    return rows[0]


def find_copies(faces: EnrolledFaceBatch, template: Template) -> list[str]:
    """Return the ids of those `faces` that come from the same image as `template`, in any encoding."""
    cosines = faces.templates.embeddings.reshape(-1, len(template.embedding)) @ template.embedding
    return [faces.rows[index].id for index in np.flatnonzero(cosines > _SAME_IMAGE_COSINE)]


def add_example(transaction: Transaction, name: str, sample: FaceSample) -> EnrolledFace:
    """Enroll `sample` as the person `name`, who may be new, unless it is enrolled already. This lifts its rejection."""
    faces = transaction.enrolled_faces
    person_id = transaction.people.get_or_create(name)
    same_face = FaceFilter(person_id=person_id, digest=sample.digest)
    if rows := faces.get_rows(replace(same_face, is_example=True)):
        return to_enrolled_face(rows[0])
    if faces.delete(same_face):
        transaction.state.advance_revision()  # the transaction is no longer append-only
    faces.add(person_id, sample)
    return to_enrolled_face(get_face_row(transaction, sample.id), is_new=True)


def add_rejection(transaction: Transaction, name: str, sample: FaceSample, *, force: bool) -> Rejection:
    """Store `sample` as a rejection of the person `name`, unless it is stored already.

    If the face is enrolled as that person, `force` deletes the enrollment; otherwise `ConflictError` is raised.
    """
    faces = transaction.enrolled_faces
    person_id = transaction.people.get_id(name)
    same_face = FaceFilter(person_id=person_id, digest=sample.digest)
    if rows := faces.get_rows(replace(same_face, is_example=False)):
        return to_rejection(rows[0])
    examples = faces.get_batch(FaceFilter(person_id=person_id, is_example=True))
    copy_ids = [row.id for row in faces.get_rows(same_face)] + find_copies(examples, sample.template)
    if copy_ids and not force:
        stored_name = examples.rows[0].name
        message = f"This face is enrolled as {stored_name}; move it to someone else, or force its removal."
        raise ConflictError(message, stored_name, copy_ids[0])
    faces.delete(FaceFilter(ids=copy_ids))
    faces.add(person_id, sample)
    return to_rejection(faces.get_rows(same_face)[0], is_new=True)


def delete_faces(transaction: Transaction, face_filter: FaceFilter) -> None:
    """Delete the faces that match `face_filter`, and rejections of the same images that no one else has enrolled."""
    faces = transaction.enrolled_faces
    deleted_digests = faces.get_digests(replace(face_filter, is_example=True))
    faces.delete(face_filter)
    for digest in deleted_digests & faces.get_digests(REJECTIONS):
        if not faces.has_any(FaceFilter(digest=digest, is_example=True)):
            faces.delete(FaceFilter(digest=digest))
