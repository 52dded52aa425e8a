"""Removing the files that have no path. A face that lives on in an edited copy keeps its id and its decisions.

Undo records and exemplars refer to faces by id, so they stay valid too.
"""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from mien.engine import Engine
from mien.library.clusters import batch_ids, find_nearest_clusters, move_faces, refresh_clusters
from mien.library.exemplars import replace_obsolete_exemplars
from mien.library.face_matching import FaceSet, match_faces
from mien.library.pruning import delete_files
from mien.library.tag_import import delete_unused_people, is_named_by_tag
from mien.storage.repositories.face_tags import FaceTag
from mien.storage.repositories.library_faces import LibraryFaceFilter, LibraryFaceRow
from mien.storage.transaction import Transaction
from mien.storage.types import ReviewStatus

_NEIGHBOR_CLUSTER_COUNT = 4
_CANDIDATE_COUNT = 8  # another frame of a burst may be nearer than a recompressed copy


def retire_files(
    transaction: Transaction, engine: Engine, file_ids: Sequence[int], known_successor_ids: Mapping[int, int]
) -> None:
    """Delete the files `file_ids`, which have no path.

    Args:
        transaction: a write transaction that may modify the gallery.
        engine: scores the faces.
        file_ids: one batch of files.
        known_successor_ids: by face id, the same face in a file's new version. Other successors are searched for.
    """
    faces = transaction.library_faces
    old_rows = {row.id: row for row in faces.get_rows(LibraryFaceFilter(file_ids=file_ids))}
    successor_ids = {face_id: known_successor_ids[face_id] for face_id in old_rows if face_id in known_successor_ids}
    unmatched_rows = [
        row for row in old_rows.values() if row.review_status != ReviewStatus.UNREVIEWED and row.id not in successor_ids
    ]
    successor_ids |= _search_successors(transaction, engine, unmatched_rows, {*old_rows, *successor_ids.values()})
    new_rows = {row.id: row for row in faces.get_rows(LibraryFaceFilter(ids=successor_ids.values()))}
    tags = transaction.face_tags.get([*old_rows, *new_rows])
    pairs = [
        (old_rows[face_id], new_rows[successor_id])
        for face_id, successor_id in successor_ids.items()
        if successor_id in new_rows
    ]
    pairs = [(old, new) for old, new in pairs if old.cluster_id == new.cluster_id or not _is_user_decision(new, tags)]

    transaction.detached_labels.copy_from_faces(old_rows.keys() - {old.id for old, _ in pairs})
    # These serve if the old version returns. Without a scene hash, they cannot override a later correction.
    decided_ids = [old.id for old, _ in pairs if _is_user_decision(old, tags)]
    transaction.detached_labels.copy_from_faces(decided_ids, with_scene_hash=False)
    for old, new in pairs:
        _replace_face(transaction, old, new, tags)
    refresh_clusters(transaction, {row.cluster_id for row in chain.from_iterable(pairs) if row.cluster_id})
    for file_id, label in transaction.detached_labels.get_for_files(file_ids):
        if label.review_status == ReviewStatus.MARKED and any(old.file_id == file_id for old, _ in pairs):
            transaction.detached_labels.set_scene_hash(label, None)  # the new version has its own marker
    delete_files(transaction, file_ids)
    changed_rows = chain.from_iterable((old, new) for old, new in pairs if old.cluster_id != new.cluster_id)
    if tagged_person_ids := {
        row.person_id for row in changed_rows if row.person_id and is_named_by_tag(row, tags.get(row.id))
    }:
        replace_obsolete_exemplars(transaction, engine)
        delete_unused_people(transaction, tagged_person_ids)


def _replace_face(
    transaction: Transaction, old: LibraryFaceRow, new: LibraryFaceRow, tags: Mapping[int, FaceTag]
) -> None:
    """Give `old` the position of `new`. It keeps its own decision, unless the `tags` show that a tag now decides."""
    old_tag = tags.get(old.id)
    new_tag = tags.get(new.id)
    has_new_tag = new_tag is not None and (old_tag is None or old_tag.name_hash != new_tag.name_hash)
    follows_successor = not _is_user_decision(old, tags) and (
        has_new_tag or old.review_status == ReviewStatus.UNREVIEWED
    )
    old_person_ids = {person_id for _, person_id in transaction.negative_labels.get_for_faces([old.id])}
    new_person_ids = {person_id for _, person_id in transaction.negative_labels.get_for_faces([new.id])}
    transaction.negative_labels.add_many((old.id, person_id) for person_id in new_person_ids - old_person_ids)
    transaction.library_faces.replace(old.id, new.id)
    if follows_successor and new.cluster_id:
        move_faces(transaction, {new.cluster_id: [old.id]})
    if new_tag and has_new_tag:
        transaction.face_tags.set_many({old.id: new_tag if follows_successor else new_tag._replace(person_id=None)})


def _is_user_decision(face: LibraryFaceRow, tags: Mapping[int, FaceTag]) -> bool:
    """Return True if the status of `face` was set in Mien, and not by its tag in `tags`."""
    return face.review_status != ReviewStatus.UNREVIEWED and not is_named_by_tag(face, tags.get(face.id))


def _search_successors(
    transaction: Transaction, engine: Engine, old_rows: Sequence[LibraryFaceRow], excluded_ids: set[int]
) -> dict[int, int]:
    """Return, by face id, the later copy of each of `old_rows` that has one outside `excluded_ids`."""
    if not old_rows:
        return {}
    faces = transaction.library_faces
    old = FaceSet.load(transaction, [row.id for row in old_rows])
    nearest_ids = find_nearest_clusters(
        transaction, old.templates.embeddings, _NEIGHBOR_CLUSTER_COUNT, is_from_camera=False
    )
    cluster_ids = {*nearest_ids.ravel().tolist(), *(row.cluster_id for row in old_rows if row.cluster_id)}
    member_ids = set(faces.get_ids(LibraryFaceFilter(cluster_ids=cluster_ids))) - excluded_ids
    best_cosines = np.zeros((len(old.ids), _CANDIDATE_COUNT))
    best_ids = np.zeros(best_cosines.shape, int)
    for batch in batch_ids(face_id for face_id in member_ids if face_id > old.ids[0]):
        face_ids, templates = faces.get_templates(batch)
        is_later = np.less.outer(old.ids, face_ids)
        cosines = np.hstack([best_cosines, (old.templates.embeddings @ templates.embeddings.T) * is_later])
        columns = np.argsort(-cosines, axis=1)[:, :_CANDIDATE_COUNT]
        best_cosines = np.take_along_axis(cosines, columns, axis=1)
        best_ids = np.take_along_axis(np.hstack([best_ids, face_ids * is_later]), columns, axis=1)
    candidates = FaceSet.load(transaction, np.unique(best_ids[best_ids > 0]).tolist())
    matches = match_faces(engine.load_or_fit_score_model(), old, candidates, has_same_name=False)
    return {old_id: new_id for new_id, old_id in matches.items() if new_id > old_id}
