"""The faces that were found in files or recorded by cameras."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sqlalchemy as sql

from mien.arrays import FloatArray, IntArray
from mien.recognition.template import Template, TemplateBatch
from mien.storage.repositories.base import Condition, Ids, Repository, build_in_clause, paginate
from mien.storage.repositories.people import NULLABLE_PERSON_NAME
from mien.storage.schema.files import file_paths
from mien.storage.schema.labels import exemplars
from mien.storage.schema.library_faces import clusters, face_embeddings
from mien.storage.schema.library_faces import library_faces as faces
from mien.storage.schema.people import enrolled_faces, people
from mien.storage.template_codec import ATTRIBUTE_COLUMNS, encode_template
from mien.storage.types import FaceSample, MatchLevel, ReviewStatus
from mien.types import Box


class LibraryFaceRow(NamedTuple):
    """A face and the label of its cluster. A face that is not clustered yet is UNREVIEWED, and has no match level."""

    id: int
    file_id: int | None
    cluster_id: int | None
    box: FloatArray
    timestamp_seconds: float | None
    quality: float
    review_status: ReviewStatus
    match_level: MatchLevel | None
    person_name: str | None
    person_id: int | None


class FaceCropRow(NamedTuple):
    """The stored crop of a library face. `landmarks` is flat."""

    face_id: int
    digest: str
    landmarks: FloatArray
    jpeg: bytes


@dataclass(frozen=True, kw_only=True)
class LibraryFaceFilter:
    """Selects the library faces that match every field that is not None.

    `person_id` is the person of the face's cluster, at any match level. `exclude_replaced` omits the faces of files
    that a run has replaced, and has yet to remove.
    """

    ids: Ids | None = None
    file_ids: Ids | None = None
    cluster_ids: Ids | None = None
    person_id: int | None = None
    min_match_level: MatchLevel | None = None
    review_status: ReviewStatus | None = None
    exclude_replaced: bool = False

    def build_conditions(self) -> Iterator[Condition]:
        """Yield the conditions for a query that joins `library_faces` and `clusters`."""
        if self.ids is not None:
            yield build_in_clause(faces.c.id, self.ids)
        if self.file_ids is not None:
            yield build_in_clause(faces.c.file_id, self.file_ids)
        if self.cluster_ids is not None:
            yield build_in_clause(faces.c.cluster_id, self.cluster_ids)
        if self.person_id is not None:
            yield clusters.c.person_id == self.person_id
        if self.min_match_level is not None:
            yield clusters.c.match_level >= self.min_match_level
        if self.review_status is not None:
            yield clusters.c.review_status == self.review_status
        if self.exclude_replaced:
            yield faces.c.file_id.is_(None) | sql.exists().where(file_paths.c.file_id == faces.c.file_id)


_SELECT_IDS = sql.select(faces.c.id)
_SELECT_ROWS = sql.select(
    *faces.c["id", "file_id", "cluster_id", "box", "timestamp_seconds", "quality"],
    sql.func.coalesce(clusters.c.review_status, ReviewStatus.UNREVIEWED.value),
    clusters.c.match_level,
    NULLABLE_PERSON_NAME,
    clusters.c.person_id,
).select_from(faces.outerjoin(clusters).outerjoin(people))
_SELECT_TEMPLATES = sql.select(
    *faces.c["id", "quality"], *face_embeddings.c["embedding", *ATTRIBUTE_COLUMNS]
).join_from(faces, face_embeddings)
_SELECT_BEST_IDS = (
    _SELECT_IDS.where(faces.c.cluster_id == sql.bindparam("cluster_id"))
    .order_by(faces.c.quality.desc())
    .limit(sql.bindparam("limit"))
)
_SELECT_IMAGE_IDS = sql.select(faces.c.id, faces.c.file_id).where(
    faces.c.file_id.is_not(None), faces.c.timestamp_seconds.is_(None)
)


class LibraryFaceRepository(Repository):
    def add(self, sample: FaceSample, box: Box, file_id: int | None, timestamp_seconds: float | None = None) -> int:
        """Store a face, in no cluster yet, and return its id.

        Args:
            sample: its template and crop.
            box: its position in the image or frame.
            file_id: its file; None for a visit.
            timestamp_seconds: its position in a video.
        """
        values = encode_template(sample.template)
        position = {"file_id": file_id, "box": np.array(box), "timestamp_seconds": timestamp_seconds}
        face_id = self._insert_returning_id(faces, position | {"quality": values.pop("quality")})
        values |= FaceCropRow(face_id, sample.digest, sample.landmarks, sample.crop)._asdict()
        self._connection.execute(face_embeddings.insert(), values)
        return face_id

    def has_any(self) -> bool:
        """Return True if the library holds any face."""
        return self._has_rows(_SELECT_IDS)

    def count(self) -> int:
        """Return the number of faces, clustered or not."""
        return int(self._connection.scalars(sql.select(sql.func.count()).select_from(faces)).one())

    def get_ids(self, face_filter: LibraryFaceFilter) -> list[int]:
        """Return the sorted ids of the faces that match `face_filter`."""
        query = _SELECT_IDS.outerjoin(clusters).where(*face_filter.build_conditions()).order_by(faces.c.id)
        return list(self._connection.scalars(query))

    def get_rows(
        self, face_filter: LibraryFaceFilter, offset: int = 0, limit: int | None = None
    ) -> list[LibraryFaceRow]:
        """Return the faces that match `face_filter`, best quality first: at most `limit`, after the first `offset`."""
        query = _SELECT_ROWS.where(*face_filter.build_conditions()).order_by(faces.c.quality.desc(), faces.c.id)
        return [LibraryFaceRow._make(row) for row in self._connection.execute(paginate(query, offset, limit))]

    def get_unclustered_ids(self, limit: int) -> list[int]:
        """Return at most `limit` faces that are in no cluster."""
        return list(self._connection.scalars(_SELECT_IDS.where(faces.c.cluster_id.is_(None)).limit(limit)))

    def get_best_ids(self, cluster_id: int, limit: int) -> list[int]:
        """Return the `limit` faces of `cluster_id` that have the highest quality."""
        return list(self._connection.scalars(_SELECT_BEST_IDS, {"cluster_id": cluster_id, "limit": limit}))

    def get_best_members(self, cluster_ids: Ids, limit: int) -> dict[int, int]:
        """Return the cluster id by face id, for the `limit` highest-quality faces of each of `cluster_ids`."""
        rank = sql.func.row_number().over(partition_by=faces.c.cluster_id, order_by=faces.c.quality.desc())
        ranked = sql.select(faces.c.id, faces.c.cluster_id, rank.label("rank"))
        members = ranked.where(build_in_clause(faces.c.cluster_id, cluster_ids)).subquery()
        query = sql.select(members.c.id, members.c.cluster_id).where(members.c.rank <= limit)
        return dict(self._connection.execute(query).all())

    def get_cluster_ids(self, face_ids: Ids) -> set[int]:
        """Return the clusters that contain any of `face_ids`."""
        query = sql.select(faces.c.cluster_id).distinct()
        query = query.where(faces.c.cluster_id.is_not(None), build_in_clause(faces.c.id, face_ids))
        return set(self._connection.scalars(query))

    def get_image_ids(self, face_filter: LibraryFaceFilter) -> dict[int, int]:
        """Return the file id by face id, for the faces in still images that match the id fields of `face_filter`."""
        return dict(self._connection.execute(_SELECT_IMAGE_IDS.where(*face_filter.build_conditions())).all())

    def get_enrolled_ids(self, person_id: int) -> list[int]:
        """Return the faces that have the same digest as an example of `person_id`."""
        digests = sql.select(enrolled_faces.c.digest)
        digests = digests.where(enrolled_faces.c.person == person_id, enrolled_faces.c.is_example)
        query = sql.select(face_embeddings.c.face_id).where(face_embeddings.c.digest.in_(digests))
        return list(self._connection.scalars(query))

    def get_templates(self, face_ids: Ids) -> tuple[IntArray, TemplateBatch]:
        """Return the sorted ids of the existing faces among `face_ids`, and their templates in the same order."""
        query = _SELECT_TEMPLATES.where(build_in_clause(faces.c.id, face_ids)).order_by(faces.c.id)
        rows = self._connection.execute(query).all()
        return np.array([row.id for row in rows], int), self._build_templates(rows)

    def get_crops(self, face_ids: Ids) -> list[FaceCropRow]:
        """Return the crops of the existing faces among `face_ids`."""
        query = sql.select(*face_embeddings.c[FaceCropRow._fields])
        rows = self._connection.execute(query.where(build_in_clause(face_embeddings.c.face_id, face_ids)))
        return [FaceCropRow(*row) for row in rows]

    def set_template(self, face_id: int, template: Template) -> None:
        """Replace the template of `face_id` by `template`."""
        values = encode_template(template)
        self._connection.execute(faces.update().where(faces.c.id == face_id).values(quality=values.pop("quality")))
        update = face_embeddings.update().where(face_embeddings.c.face_id == face_id)
        self._connection.execute(update.values(values))

    def set_clusters(self, face_ids_by_cluster: Mapping[int, Sequence[int]]) -> None:
        """Assign the faces in `face_ids_by_cluster`. The caller must refresh the old and the new clusters."""
        update = faces.update().where(faces.c.id == sql.bindparam("face_id"))
        rows = []
        for cluster_id, face_ids in face_ids_by_cluster.items():
            rows += [{"face_id": face_id, "cluster_id": cluster_id} for face_id in face_ids]
        self._execute_many(update, rows)

    def replace(self, face_id: int, successor_id: int) -> None:
        """Give `face_id` the file, position, template, crop and exemplars of `successor_id`, and delete that face.

        `face_id` keeps its cluster and its labels. The caller must refresh the clusters of both.
        """
        position_query = sql.select(*faces.c["file_id", "box", "timestamp_seconds", "quality"])
        position = self._connection.execute(position_query.where(faces.c.id == successor_id)).one()
        self._connection.execute(faces.update().where(faces.c.id == face_id).values(position._asdict()))
        self._connection.execute(face_embeddings.delete().where(face_embeddings.c.face_id == face_id))
        for table in (face_embeddings, exemplars):
            self._connection.execute(table.update().where(table.c.face_id == successor_id).values(face_id=face_id))
        self.delete([successor_id])

    def delete(self, face_ids: Ids) -> None:
        """Delete `face_ids`, with their embeddings, labels and visits. The caller must refresh their clusters."""
        self._connection.execute(faces.delete().where(build_in_clause(faces.c.id, face_ids)))
