"""What other programs' tags said of each library face when they were last read."""

from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sql

from mien.storage.repositories.base import Ids, Repository, build_in_clause
from mien.storage.schema.labels import face_tags


class FaceTag(NamedTuple):
    """The hash of a tag's name, and the person whom it named. `person_id` is None if the user decided otherwise."""

    name_hash: str
    person_id: int | None


class FaceTagRepository(Repository):
    def get(self, face_ids: Ids) -> dict[int, FaceTag]:
        """Return the tags of those of `face_ids` that have one, by face id."""
        rows = self._connection.execute(sql.select(face_tags).where(build_in_clause(face_tags.c.face_id, face_ids)))
        return {row.face_id: FaceTag(row.name_hash, row.person_id) for row in rows}

    def set_many(self, tags_by_face: Mapping[int, FaceTag]) -> None:
        """Store `tags_by_face`, replacing those faces' earlier tags."""
        if tags_by_face:
            self._connection.execute(face_tags.delete().where(build_in_clause(face_tags.c.face_id, tags_by_face)))
            rows = [{"face_id": face_id, **tag._asdict()} for face_id, tag in tags_by_face.items()]
            self._execute_many(face_tags.insert(), rows)

    def reassign_person(self, person_id: int, new_person_id: int) -> None:
        """Record that the tags that named `person_id` now name `new_person_id`."""
        update = face_tags.update().where(face_tags.c.person_id == person_id)
        self._connection.execute(update.values(person_id=new_person_id))
