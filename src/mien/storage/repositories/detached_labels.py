"""Decisions that are stored without a face row, and the hashes of forgotten names."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import sqlalchemy as sql

from mien.recognition.scene_hash import hash_stored_crop
from mien.storage.errors import create_corruption_error
from mien.storage.repositories.base import Condition, Ids, Repository, build_in_clause
from mien.storage.repositories.files import HAS_PATH
from mien.storage.schema.files import files
from mien.storage.schema.labels import detached_labels, forgotten_names, negative_labels
from mien.storage.schema.library_faces import clusters, face_embeddings, library_faces
from mien.storage.types import DetachedLabel, ReviewStatus

_SELECT_LABELS = sql.select(*detached_labels.c[DetachedLabel._fields])
_SELECT_FACES = sql.select(
    files.c.digest, *library_faces.c["box", "timestamp_seconds"], *face_embeddings.c["jpeg", "landmarks"]
).select_from(library_faces.join(files).join(face_embeddings))
_IS_BLOCK = detached_labels.c.review_status == ReviewStatus.FORGOTTEN
_IS_MARKER = detached_labels.c.review_status == ReviewStatus.MARKED
_HAS_SCENE_HASH = detached_labels.c.scene_hash.is_not(None)
_IS_FOR_FILE = files.c.digest == detached_labels.c.file_digest


class DetachedLabelRepository(Repository):
    def add_many(self, labels: Iterable[DetachedLabel]) -> None:
        """Store `labels`."""
        self._execute_many(detached_labels.insert(), [label._asdict() for label in labels])

    def copy_from_faces(self, face_ids: Ids, *, with_scene_hash: bool = True) -> None:
        """Store a detached copy of every decision on `face_ids`.

        Unless `with_scene_hash` is set, the copies apply only to a file with the same digest.
        """
        for query in _select_attached_labels(build_in_clause(library_faces.c.id, face_ids)):
            self.add_many(self._detach(query, with_scene_hash=with_scene_hash))

    def add_forgotten(self, face_ids: Ids) -> None:
        """Store the positions and scene hashes of `face_ids`, but not their person, as FORGOTTEN."""
        query = _SELECT_FACES.add_columns(sql.literal(ReviewStatus.FORGOTTEN.value), sql.null(), sql.literal(""))
        self.add_many(self._detach(query.where(build_in_clause(library_faces.c.id, face_ids))))

    def replace_marker(self, marker: DetachedLabel) -> None:
        """Store the MARKED label `marker`, instead of any other at its position."""
        self.delete_many([marker])
        self.add_many([marker])

    def set_scene_hash(self, label: DetachedLabel, scene_hash: bytes | None) -> None:
        """Give the stored `label` this `scene_hash`."""
        self._connection.execute(detached_labels.update().where(_is_label(label)).values(scene_hash=scene_hash))

    def mark_forgotten(self, person_id: int) -> None:
        """Turn the CONFIRMED labels of `person_id` into anonymous FORGOTTEN ones."""
        update = detached_labels.update().where(
            detached_labels.c.person_id == person_id, detached_labels.c.review_status == ReviewStatus.CONFIRMED
        )
        self._connection.execute(update.values(review_status=ReviewStatus.FORGOTTEN, person_id=None, cluster_key=""))

    def get_for_digests(self, file_digests: Iterable[str]) -> list[DetachedLabel]:
        """Return the labels for the files with these `file_digests`."""
        query = _SELECT_LABELS.where(detached_labels.c.file_digest.in_(set(file_digests)))
        return [DetachedLabel(*row) for row in self._connection.execute(query)]

    def get_for_files(self, file_ids: Ids) -> list[tuple[int, DetachedLabel]]:
        """Return (file id, label) for the labels that refer to `file_ids`."""
        return self._get_with_file_ids(build_in_clause(files.c.id, file_ids))

    def get_unhashed_blocks(self) -> list[tuple[int, DetachedLabel]]:
        """Return (file id, label) for the FORGOTTEN labels of indexed files that have no scene hash."""
        return self._get_with_file_ids(_IS_BLOCK & ~_HAS_SCENE_HASH)

    def get_blocks(self) -> list[DetachedLabel]:
        """Return the FORGOTTEN labels."""
        return list(self._iterate(_IS_BLOCK))

    def get_markers(self) -> list[DetachedLabel]:
        """Return the MARKED labels that have a scene hash."""
        return list(self._iterate(_IS_MARKER & _HAS_SCENE_HASH))

    def get_blocked_file_ids(self) -> list[int]:
        """Return the file of each FORGOTTEN label whose file is indexed."""
        query = sql.select(files.c.id).join(detached_labels, _IS_FOR_FILE).where(_IS_BLOCK, HAS_PATH)
        return list(self._connection.scalars(query))

    def iterate_hashed(self) -> Iterator[DetachedLabel]:
        """Yield the labels that have a scene hash, except MARKED ones."""
        return self._iterate(_HAS_SCENE_HASH & ~_IS_MARKER)

    def iterate_all(self) -> Iterator[DetachedLabel]:
        """Yield every decision on a file's face: those on indexed faces in detached form, then the stored ones."""
        for query in _select_attached_labels(sql.true()):
            yield from self._detach(query)
        yield from self._iterate(sql.true())

    def delete_many(self, labels: Iterable[DetachedLabel]) -> None:
        """Delete the stored `labels`."""
        for label in labels:
            self._connection.execute(detached_labels.delete().where(_is_label(label)))

    def delete_applied(self, file_ids: Ids) -> None:
        """Delete the labels that refer to `file_ids`, except FORGOTTEN and MARKED ones, which are permanent."""
        digests = sql.select(files.c.digest).where(build_in_clause(files.c.id, file_ids))
        delete = detached_labels.delete().where(detached_labels.c.file_digest.in_(digests), ~_IS_BLOCK, ~_IS_MARKER)
        self._connection.execute(delete)

    def _get_with_file_ids(self, condition: Condition) -> list[tuple[int, DetachedLabel]]:
        query = _SELECT_LABELS.add_columns(files.c.id).join(files, _IS_FOR_FILE).where(condition)
        return [(row.id, DetachedLabel(*row[:-1])) for row in self._connection.execute(query)]

    def _iterate(self, condition: Condition) -> Iterator[DetachedLabel]:
        return (DetachedLabel(*row) for row in self._connection.execute(_SELECT_LABELS.where(condition)))

    def _detach(self, query: sql.Select[*tuple[Any, ...]], *, with_scene_hash: bool = True) -> Iterator[DetachedLabel]:
        """Yield a label for each row of `query`, with a scene hash if `with_scene_hash` is set."""
        for digest, box, seconds, jpeg, landmarks, status, person_id, key in self._connection.execute(query):
            scene_hash = hash_stored_crop(jpeg, landmarks) if with_scene_hash else None
            yield DetachedLabel(digest, box, seconds, status, person_id, key, scene_hash)


class ForgottenNameRepository(Repository):
    def get_hashes(self) -> list[str]:
        """Return the SHA-256 hashes of the forgotten names."""
        name_hashes = list(self._connection.scalars(sql.select(forgotten_names.c.name_hash)))
        if not all(re.fullmatch("[0-9a-f]{64}", name_hash) for name_hash in name_hashes):
            raise create_corruption_error("the hash of a forgotten name is malformed")
        return name_hashes

    def add_hashes(self, name_hashes: Iterable[str]) -> None:
        """Store those of `name_hashes` that are new."""
        new_hashes = set(name_hashes).difference(self.get_hashes())
        self._execute_many(forgotten_names.insert(), [{"name_hash": name_hash} for name_hash in new_hashes])

    def clear(self) -> None:
        """Delete every hash."""
        self._connection.execute(forgotten_names.delete())


def _is_label(label: DetachedLabel) -> Condition:
    """Return the condition for the rows with the file, position and status of `label`."""
    return sql.and_(
        detached_labels.c.file_digest == label.file_digest,
        detached_labels.c.box == sql.literal(label.box, detached_labels.c.box.type),
        detached_labels.c.timestamp_seconds == label.timestamp_seconds,
        detached_labels.c.review_status == label.review_status,
    )


def _select_attached_labels(condition: Condition) -> list[sql.Select[*tuple[Any, ...]]]:
    """Return queries, for `_detach`, of the decisions on the faces that match `condition`."""
    confirmed_person_id = sql.case((clusters.c.review_status == ReviewStatus.CONFIRMED, clusters.c.person_id))
    cluster_labels = _SELECT_FACES.add_columns(clusters.c.review_status, confirmed_person_id, clusters.c.key)
    face_labels = _SELECT_FACES.add_columns(
        sql.literal(ReviewStatus.REJECTED.value), negative_labels.c.person_id, sql.literal("")
    )
    return [
        cluster_labels.join(clusters).where(condition, clusters.c.review_status != ReviewStatus.UNREVIEWED),
        face_labels.join(negative_labels, negative_labels.c.face_id == library_faces.c.id).where(condition),
    ]
