"""Applying the names that other programs' face tags give, and following their corrections."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from mien.engine import Engine
from mien.errors import GalleryError
from mien.library.clusters import move_faces
from mien.library.erasure import erase_and_block_faces, hash_name
from mien.library.exemplars import replace_obsolete_exemplars, update_exemplars
from mien.library.face_matching import find_face_at
from mien.names import validate_new_name
from mien.storage.repositories.enrolled_faces import FaceFilter
from mien.storage.repositories.face_tags import FaceTag
from mien.storage.repositories.library_faces import LibraryFaceFilter, LibraryFaceRow
from mien.storage.transaction import Transaction
from mien.storage.types import AUTO_LABELED_STATUSES, ReviewStatus
from mien.types import Box

type TaggedBox = tuple[Box, str]
"""The box of a detected face, and the name that a tag gives it."""


def apply_tags(
    transaction: Transaction, engine: Engine, tags_by_file: Iterable[tuple[int, Sequence[TaggedBox]]]
) -> None:
    """Confirm the faces whose tag is new or corrected, except those on which the user has decided otherwise in Mien.

    Args:
        transaction: a write transaction that may modify the gallery.
        engine: scores the faces, to select exemplars.
        tags_by_file: pairs of a file id and that file's tags.
    """
    face_ids_by_name = defaultdict[str, list[int]](list)
    corrected_person_ids = set()
    for file_id, tags in tags_by_file:
        faces = transaction.library_faces.get_rows(LibraryFaceFilter(file_ids=[file_id]))
        old_tags = transaction.face_tags.get(face.id for face in faces)
        for face in faces:
            name = find_tag_name(Box(*face.box.tolist()), tags)
            old_tag = old_tags.get(face.id)
            if name is None or (old_tag and old_tag.name_hash == hash_name(name)):
                continue
            transaction.face_tags.set_many({face.id: FaceTag(hash_name(name), None)})
            is_corrected = is_named_by_tag(face, old_tag)
            is_agreed = face.review_status == ReviewStatus.CONFIRMED and face.person_id == transaction.people.find_id(
                name
            )
            if is_corrected and face.person_id:
                corrected_person_ids.add(face.person_id)
            if is_corrected or is_agreed or face.review_status in AUTO_LABELED_STATUSES:
                face_ids_by_name[name].append(face.id)
    for name, face_ids in face_ids_by_name.items():
        _confirm_tagged_faces(transaction, engine, name, face_ids)
    if corrected_person_ids:
        replace_obsolete_exemplars(transaction, engine)
        delete_unused_people(transaction, corrected_person_ids)


def find_tag_name(box: Box, tags: Sequence[TaggedBox]) -> str | None:
    """Return the valid name that `tags` give to the face in `box`, or None."""
    index = find_face_at([(tagged_box, None) for tagged_box, _ in tags], box, None)
    if index is None:
        return None
    _, name = tags[index]
    try:
        validate_new_name(name)
    except GalleryError:
        return None
    return name


def is_named_by_tag(face: LibraryFaceRow, tag: FaceTag | None) -> bool:
    """Return True if `face` is still confirmed as the person whom its `tag` named."""
    return tag is not None and face.review_status == ReviewStatus.CONFIRMED and face.person_id == tag.person_id


def is_forgotten_name(transaction: Transaction, name: str) -> bool:
    """Return True if `name` was forgotten, and has not been enrolled again."""
    return transaction.people.find_id(name) is None and hash_name(name) in transaction.forgotten_names.get_hashes()


def delete_unused_people(transaction: Transaction, person_ids: Iterable[int]) -> None:
    """Delete those of `person_ids` to whom no face or label refers any more, as after a misspelt tag is corrected."""
    for person_id in person_ids:
        if not transaction.people.is_referenced(person_id):
            transaction.label_sync.invalidate_people([person_id])
            transaction.visits.record_name_loss(LibraryFaceFilter(person_id=person_id))
            transaction.people.delete(person_id)


def _confirm_tagged_faces(transaction: Transaction, engine: Engine, name: str, face_ids: list[int]) -> None:
    if is_forgotten_name(transaction, name):
        copy_ids = transaction.exemplars.get_for_faces(face_ids)
        transaction.enrolled_faces.delete(FaceFilter(ids=copy_ids))
        erase_and_block_faces(transaction, face_ids)
        return
    person_id = transaction.people.get_or_create(name)
    negative_labels = set(transaction.negative_labels.get_for_faces(face_ids))
    confirmed_ids = [face_id for face_id in face_ids if (face_id, person_id) not in negative_labels]
    transaction.face_tags.set_many(dict.fromkeys(confirmed_ids, FaceTag(hash_name(name), person_id)))
    cluster_id = transaction.clusters.get_or_create(ReviewStatus.CONFIRMED, is_from_camera=False, person_id=person_id)
    move_faces(transaction, {cluster_id: confirmed_ids})
    update_exemplars(transaction, engine, person_id, confirmed_ids)
