"""Negative labels, and the links from library faces to their copies in the gallery."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import sqlalchemy as sql

from mien.storage.repositories.base import Condition, Ids, Repository, build_in_clause
from mien.storage.schema.labels import exemplars, negative_labels
from mien.storage.schema.library_faces import clusters, library_faces
from mien.storage.schema.people import enrolled_faces, people
from mien.storage.types import ReviewStatus


class ExemplarRow(NamedTuple):
    """An example or a rejection that was copied from the library."""

    enrolled_face_id: str
    person_id: int
    is_example: bool


class ExemplarLink(NamedTuple):
    """The person for whom a library face was copied, and that face unless it has been deleted."""

    name: str
    face_id: int | None


class NegativeLabelRepository(Repository):
    """Pairs of (face id, person id) that mean "this face is not this person"."""

    def add_many(self, labels: Iterable[tuple[int, int]]) -> None:
        """Store `labels`, which must be new."""
        rows = [{"face_id": face_id, "person_id": person_id} for face_id, person_id in labels]
        self._execute_many(negative_labels.insert(), rows)

    def get_for_faces(self, face_ids: Ids) -> list[tuple[int, int]]:
        """Return the labels of `face_ids`."""
        query = sql.select(negative_labels.c.face_id, negative_labels.c.person_id)
        rows = self._connection.execute(query.where(build_in_clause(negative_labels.c.face_id, face_ids)))
        return [(row.face_id, row.person_id) for row in rows]

    def get_with_names(self, face_ids: Ids) -> set[tuple[int, str]]:
        """Return (face id, person name) for the labels of `face_ids`."""
        query = sql.select(negative_labels.c.face_id, people.c.name).join(people)
        rows = self._connection.execute(query.where(build_in_clause(negative_labels.c.face_id, face_ids)))
        return {(row.face_id, row.name) for row in rows}

    def get_face_ids(self, person_id: int) -> list[int]:
        """Return the faces that are labeled as not `person_id`."""
        query = sql.select(negative_labels.c.face_id).where(negative_labels.c.person_id == person_id)
        return list(self._connection.scalars(query))

    def get_for_clusters(self, cluster_ids: Ids) -> set[tuple[int, int]]:
        """Return (cluster id, person id) for the labels of the faces in `cluster_ids`."""
        query = sql.select(library_faces.c.cluster_id, negative_labels.c.person_id).join(negative_labels)
        rows = self._connection.execute(query.where(build_in_clause(library_faces.c.cluster_id, cluster_ids)))
        return {(row.cluster_id, row.person_id) for row in rows}

    def delete(self, face_ids: Ids, person_id: int | None = None) -> None:
        """Delete the labels of `face_ids` for `person_id`, or for every person."""
        delete = negative_labels.delete().where(build_in_clause(negative_labels.c.face_id, face_ids))
        if person_id is not None:
            delete = delete.where(negative_labels.c.person_id == person_id)
        self._connection.execute(delete)


class ExemplarRepository(Repository):
    _originals: dict[str, ExemplarLink | None] | None = None

    def start_recording(self) -> dict[str, ExemplarLink | None]:
        """Return a dictionary that receives, by enrolled face id, the original of each link that changes from now."""
        self._originals = {}
        return self._originals

    def add(self, enrolled_face_id: str, person_id: int, face_id: int | None) -> None:
        """Record that `enrolled_face_id` of `person_id` is a copy of the library face `face_id`."""
        values = {"enrolled_face_id": enrolled_face_id, "person_id": person_id, "face_id": face_id}
        self._connection.execute(exemplars.insert(), values)
        if self._originals is not None:
            self._originals.setdefault(enrolled_face_id, None)

    def reassign(self, source_id: int, target_id: int) -> None:
        """Give the links of the person `source_id` to the person `target_id`."""
        is_selected = exemplars.c.person_id == source_id
        self._record_originals(is_selected)
        self._connection.execute(exemplars.update().where(is_selected).values(person_id=target_id))

    def get_for_person(self, person_id: int) -> list[str]:
        """Return the enrolled face ids that were copied for `person_id`, including ones that were since removed."""
        query = sql.select(exemplars.c.enrolled_face_id).where(exemplars.c.person_id == person_id)
        return list(self._connection.scalars(query))

    def get_for_faces(self, face_ids: Ids) -> list[str]:
        """Return the enrolled face ids that were copied from the library faces `face_ids`."""
        query = sql.select(exemplars.c.enrolled_face_id).where(build_in_clause(exemplars.c.face_id, face_ids))
        return list(self._connection.scalars(query))

    def get_candidate_ids(self, person_id: int, face_ids: Ids, min_quality: float, limit: int) -> list[int]:
        """Return the `limit` best of `face_ids` that reach `min_quality` and were never copied for `person_id`."""
        was_copied = sql.exists().where(exemplars.c.face_id == library_faces.c.id, exemplars.c.person_id == person_id)
        query = sql.select(library_faces.c.id).where(
            build_in_clause(library_faces.c.id, face_ids), library_faces.c.quality >= min_quality, ~was_copied
        )
        return list(self._connection.scalars(query.order_by(library_faces.c.quality.desc()).limit(limit)))

    def get_obsolete(self) -> list[ExemplarRow]:
        """Return the examples whose face is no longer confirmed, and rejections whose face has no negative label."""
        is_confirmed = (clusters.c.review_status == ReviewStatus.CONFIRMED) & (
            clusters.c.person_id == exemplars.c.person_id
        )
        has_negative_label = sql.exists().where(
            negative_labels.c.face_id == library_faces.c.id, negative_labels.c.person_id == exemplars.c.person_id
        )
        is_supported = sql.case((enrolled_faces.c.is_example, is_confirmed), else_=has_negative_label)
        joined_tables = (
            exemplars.join(library_faces)
            .join(clusters, clusters.c.id == library_faces.c.cluster_id)
            .join(enrolled_faces, enrolled_faces.c.id == exemplars.c.enrolled_face_id)
        )
        query = sql.select(exemplars.c.enrolled_face_id, exemplars.c.person_id, enrolled_faces.c.is_example)
        query = query.select_from(joined_tables).where(enrolled_faces.c.person == exemplars.c.person_id, ~is_supported)
        return [ExemplarRow(*row) for row in self._connection.execute(query)]

    def delete(self, enrolled_face_ids: Collection[str]) -> None:
        """Delete the links of `enrolled_face_ids`, but not the enrolled faces."""
        is_selected = exemplars.c.enrolled_face_id.in_(enrolled_face_ids)
        self._record_originals(is_selected)
        self._connection.execute(exemplars.delete().where(is_selected))

    def _record_originals(self, condition: Condition) -> None:
        if self._originals is not None:
            query = sql.select(exemplars.c.enrolled_face_id, people.c.name, exemplars.c.face_id).join(people)
            for row in self._connection.execute(query.where(condition)):
                self._originals.setdefault(row.enrolled_face_id, ExemplarLink(row.name, row.face_id))
