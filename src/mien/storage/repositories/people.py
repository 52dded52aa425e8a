"""People. Names are matched by `get_name_key`, so case and Unicode composition are ignored."""

from collections.abc import Iterable

import sqlalchemy as sql

from mien.errors import NotFoundError
from mien.names import get_name_key, validate_new_name
from mien.storage.repositories.base import Ids, Repository, build_in_clause
from mien.storage.schema.access import audit_entries, audit_people
from mien.storage.schema.labels import detached_labels, face_tags, negative_labels
from mien.storage.schema.library_faces import clusters
from mien.storage.schema.people import enrolled_faces, people
from mien.storage.types import RANKED_STATUSES, DetachedLabel, MatchLevel

NULLABLE_PERSON_NAME = sql.type_coerce(people.c.name, sql.Text).label("person_name")
"""The name column for outer joins, in which it can be NULL."""


class PersonRepository(Repository):
    """`accessed_ids` collects the results of `get_id` and `get_or_create`, for the audit log."""

    def __init__(self, connection: sql.Connection) -> None:
        super().__init__(connection)
        self.accessed_ids: set[int] = set()

    def find_id(self, name: str) -> int | None:
        """Return the id of the person called `name`, or None."""
        return self._connection.scalars(sql.select(people.c.id).where(people.c.key == get_name_key(name))).first()

    def get_id(self, name: str) -> int:
        """Return the id of the person called `name`, or raise `NotFoundError`."""
        if (person_id := self.find_id(name)) is None:
            raise NotFoundError(f"No one called {name!r} is in the gallery; check the spelling in its list of people.")
        self.accessed_ids.add(person_id)
        return person_id

    def get_or_create(self, name: str) -> int:
        """Return the id of the person called `name`, who is created if necessary."""
        if (person_id := self.find_id(name)) is None:
            person_id = self._insert_returning_id(people, {"name": validate_new_name(name), "key": get_name_key(name)})
        self.accessed_ids.add(person_id)
        return person_id

    def get_names(self) -> dict[int, str]:
        """Return every person's name by id."""
        return dict(self._connection.execute(sql.select(people.c.id, people.c.name)).all())

    def get_ids(self, stored_names: Iterable[str]) -> dict[str, int]:
        """Return the id for each of `stored_names`, which are compared exactly."""
        query = sql.select(people.c.name, people.c.id).where(people.c.name.in_(set(stored_names)))
        return dict(self._connection.execute(query).all())

    def count_faces(self) -> dict[str, int]:
        """Return the number of enrolled faces by name, including people who have none."""
        is_enrolled = (enrolled_faces.c.person == people.c.id) & enrolled_faces.c.is_example
        query = sql.select(people.c.name, sql.func.count(enrolled_faces.c.number))
        query = query.select_from(people.outerjoin(enrolled_faces, is_enrolled)).group_by(people.c.id)
        return dict(self._connection.execute(query).all())

    def rename(self, person_id: int, name: str) -> None:
        """Set the name of `person_id` to `name`, which no other person may have."""
        update = people.update().where(people.c.id == person_id)
        self._connection.execute(update.values(name=validate_new_name(name), key=get_name_key(name)))

    def get_name(self, person_id: int) -> str:
        """Return the name of the existing person `person_id`."""
        return str(self._connection.scalars(sql.select(people.c.name).where(people.c.id == person_id)).one())

    def is_referenced(self, person_id: int) -> bool:
        """Return True if an enrolled face, a rejection, a decision or a camera's announcement refers to `person_id`."""
        is_fixed = clusters.c.review_status.not_in(RANKED_STATUSES)
        columns = [enrolled_faces.c.person, negative_labels.c.person_id, detached_labels.c.person_id]
        queries = [sql.select(column).where(column == person_id) for column in columns]
        queries.append(sql.select(clusters.c.id).where(clusters.c.person_id == person_id, is_fixed))
        return any(map(self._has_rows, queries))

    def get_detached_labels(self, person_id: int) -> list[DetachedLabel]:
        """Return the detached labels that refer to `person_id`."""
        query = sql.select(*detached_labels.c[DetachedLabel._fields]).where(detached_labels.c.person_id == person_id)
        return [DetachedLabel(*row) for row in self._connection.execute(query)]

    def delete_detached_labels(self, person_id: int) -> None:
        """Delete the detached labels that refer to `person_id`."""
        self._connection.execute(detached_labels.delete().where(detached_labels.c.person_id == person_id))

    def get_tagged_face_ids(self, person_id: int) -> list[int]:
        """Return the library faces whose tags named `person_id`."""
        return list(self._connection.scalars(sql.select(face_tags.c.face_id).where(face_tags.c.person_id == person_id)))

    def get_audit_entry_ids(self, person_id: int) -> set[int]:
        """Return the audit entries that refer to `person_id`."""
        query = sql.select(audit_people.c.entry_id).where(audit_people.c.person_id == person_id)
        return set(self._connection.scalars(query))

    def link_audit_entries(self, person_id: int, entry_ids: Ids) -> None:
        """Make the existing entries among `entry_ids`, which must not refer to `person_id` yet, refer to them."""
        links = sql.select(audit_entries.c.id, sql.literal(person_id)).where(
            build_in_clause(audit_entries.c.id, entry_ids)
        )
        self._connection.execute(audit_people.insert().from_select(["entry_id", "person_id"], links))

    def unlink_audit_entries(self, person_id: int, entry_ids: Ids) -> None:
        """Remove `person_id` from the audit entries `entry_ids`."""
        is_selected = build_in_clause(audit_people.c.entry_id, entry_ids)
        self._connection.execute(audit_people.delete().where(audit_people.c.person_id == person_id, is_selected))

    def reassign_labels(self, source_id: int, target_id: int) -> None:
        """Give the clusters, labels and audit entries of the person `source_id` to `target_id`."""
        labeled_face_ids = sql.select(negative_labels.c.face_id).where(negative_labels.c.person_id == target_id)
        is_duplicate = (negative_labels.c.person_id == source_id) & negative_labels.c.face_id.in_(labeled_face_ids)
        self._connection.execute(negative_labels.delete().where(is_duplicate))
        self.accessed_ids.add(target_id)
        entry_ids = sql.select(audit_people.c.entry_id).where(audit_people.c.person_id == target_id)
        is_duplicate = (audit_people.c.person_id == source_id) & audit_people.c.entry_id.in_(entry_ids)
        self._connection.execute(audit_people.delete().where(is_duplicate))
        references = [
            audit_people.c.person_id,
            negative_labels.c.person_id,
            clusters.c.person_id,
            detached_labels.c.person_id,
        ]
        for column in references:
            self._connection.execute(column.table.update().where(column == source_id).values({column: target_id}))

    def delete(self, person_id: int) -> None:
        """Delete `person_id` with their enrolled faces, rejections and labels. Their clusters become stale."""
        update = clusters.update().where(clusters.c.person_id == person_id)
        self._connection.execute(update.values(match_level=MatchLevel.NONE, is_stale=True))
        self._connection.execute(people.delete().where(people.c.id == person_id))
