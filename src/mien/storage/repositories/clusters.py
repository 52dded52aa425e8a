"""Clusters of library faces, with their review status and their match in the gallery."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Any, NamedTuple
from uuid import uuid4

import sqlalchemy as sql

from mien.storage.repositories.base import Condition, Ids, Repository, build_in_clause, paginate
from mien.storage.repositories.people import NULLABLE_PERSON_NAME
from mien.storage.schema.files import file_paths
from mien.storage.schema.library_faces import clusters, library_faces
from mien.storage.schema.people import people
from mien.storage.types import AUTO_LABELED_STATUSES, IGNORED_STATUSES, RANKED_STATUSES, MatchLevel, ReviewStatus

IS_NAMED = clusters.c.match_level == MatchLevel.NAMED


class ClusterRow(NamedTuple):
    """The columns of `schema.library_faces.clusters`, and the name of the cluster's person."""

    id: int
    key: str
    is_from_camera: bool
    review_status: ReviewStatus
    face_count: int
    person_id: int | None
    match_level: MatchLevel
    score: float
    adjusted_score: float
    person_name: str | None


class ClusterMatch(NamedTuple):
    """The result of ranking a cluster against the gallery."""

    cluster_id: int
    person_id: int | None = None
    match_level: MatchLevel = MatchLevel.NONE
    score: float = 0
    adjusted_score: float = 0


class ReviewQueue(Enum):
    """A list of clusters that the user reviews."""

    UNNAMED = auto()  # largest first
    IGNORED = auto()  # largest first
    UNCERTAIN = auto()  # highest score first


_QUEUE_CONDITIONS = {
    ReviewQueue.UNNAMED: clusters.c.review_status.in_(AUTO_LABELED_STATUSES) & ~IS_NAMED,
    ReviewQueue.IGNORED: clusters.c.review_status.in_(IGNORED_STATUSES),
    ReviewQueue.UNCERTAIN: (
        clusters.c.review_status.in_(AUTO_LABELED_STATUSES) & (clusters.c.match_level == MatchLevel.UNCERTAIN)
    ),
}
_SELECT_IDS = sql.select(clusters.c.id)
_SELECT_ROWS = sql.select(*clusters.c[ClusterRow._fields[:-1]], NULLABLE_PERSON_NAME).outerjoin(people)


class ClusterRepository(Repository):
    def create(
        self,
        review_status: ReviewStatus,
        *,
        is_from_camera: bool,
        person_id: int | None = None,
        key: str = "",
        cluster_id: int | None = None,
    ) -> int:
        """Create a cluster and return its id. The caller must add faces to it in the same transaction.

        Args:
            review_status: its status.
            is_from_camera: whether it holds visits instead of faces in files.
            person_id: the person as whom it is named, if any.
            key: its unique key. By default a random one.
            cluster_id: its id, to restore a deleted cluster. By default a new one.
        """
        values: dict[str, Any] = {
            "key": key or uuid4().hex,
            "review_status": review_status,
            "is_from_camera": is_from_camera,
            "person_id": person_id,
            "match_level": MatchLevel.NAMED if person_id else MatchLevel.NONE,
        }
        if cluster_id is not None:
            values["id"] = cluster_id
        return self._insert_returning_id(clusters, values)

    def get_or_create(
        self,
        review_status: ReviewStatus,
        *,
        is_from_camera: bool,
        person_id: int | None = None,
        key: str = "",
        cluster_id: int | None = None,
    ) -> int:
        """Return the id of the cluster with these values, which are as for `create`, creating it if necessary.

        A CONFIRMED cluster is identified by `person_id`, so a person's confirmed faces share one. Any other is
        identified by `key`.
        """
        has_key = clusters.c.key == key
        query = _SELECT_IDS.where(
            clusters.c.person_id == person_id if review_status == ReviewStatus.CONFIRMED else has_key,
            clusters.c.review_status == review_status,
            clusters.c.is_from_camera == is_from_camera,
        )
        if existing_id := self._connection.scalar(query.limit(1)):
            return int(existing_id)
        unique_key = "" if self._has_rows(_SELECT_IDS.where(has_key)) else key
        return self.create(
            review_status, is_from_camera=is_from_camera, person_id=person_id, key=unique_key, cluster_id=cluster_id
        )

    def get_rows(self, cluster_ids: Ids) -> list[ClusterRow]:
        """Return the existing clusters among `cluster_ids`, in ascending order of id."""
        query = _SELECT_ROWS.where(build_in_clause(clusters.c.id, cluster_ids)).order_by(clusters.c.id)
        return [ClusterRow._make(row) for row in self._connection.execute(query)]

    def get_ids(self) -> list[int]:
        """Return every cluster's id."""
        return list(self._connection.scalars(_SELECT_IDS))

    def get_named_ids(self, person_id: int, *, include_cameras: bool = True) -> set[int]:
        """Return the clusters that are named as `person_id`; those of visits only with `include_cameras`."""
        query = select_named_cluster_ids(person_id)
        return set(self._connection.scalars(query if include_cameras else query.where(~clusters.c.is_from_camera)))

    def count(self) -> int:
        """Return the number of clusters."""
        return int(self._connection.scalars(sql.select(sql.func.count()).select_from(clusters)).one())

    def count_faces(self, *, is_from_camera: bool) -> int:
        """Return the number of clustered faces from cameras or from files, as `is_from_camera` says."""
        query = sql.select(sql.func.sum(clusters.c.face_count)).where(clusters.c.is_from_camera == is_from_camera)
        return int(self._connection.scalar(query) or 0)

    def count_files_by_person(self) -> dict[str, int]:
        """Return the number of files in which each person is named, by name."""
        query = sql.select(people.c.name, sql.func.count(library_faces.c.file_id.distinct()))
        query = query.select_from(library_faces.join(clusters).join(people))
        query = query.where(IS_NAMED, sql.exists().where(file_paths.c.file_id == library_faces.c.file_id))
        query = query.group_by(people.c.name)
        return dict(self._connection.execute(query).all())

    def count_queue(self, queue: ReviewQueue, *, is_from_camera: bool) -> int:
        """Return the length of `queue`, for cameras or for files as `is_from_camera` says."""
        query = sql.select(sql.func.count()).where(_is_in_queue(queue, is_from_camera))
        return int(self._connection.scalars(query).one())

    def get_queue(
        self, queue: ReviewQueue, offset: int, limit: int | None, *, is_from_camera: bool
    ) -> list[ClusterRow]:
        """Return at most `limit` clusters of `queue` after the first `offset`; `is_from_camera` selects the source."""
        sort_column = clusters.c.score if queue is ReviewQueue.UNCERTAIN else clusters.c.face_count
        query = _SELECT_ROWS.where(_is_in_queue(queue, is_from_camera))
        query = query.order_by(sort_column.desc(), clusters.c.id.desc())
        return [ClusterRow._make(row) for row in self._connection.execute(paginate(query, offset, limit))]

    def get_unnamed_scores(self, *, is_from_camera: bool) -> list[float]:
        """Return the adjusted scores of the unnamed clusters that have a candidate; `is_from_camera` is as above."""
        query = sql.select(clusters.c.adjusted_score).where(
            _is_in_queue(ReviewQueue.UNNAMED, is_from_camera), clusters.c.match_level > MatchLevel.NONE
        )
        return list(self._connection.scalars(query))

    def update_face_counts(self, cluster_ids: Ids) -> None:
        """Recount the faces of `cluster_ids`, mark the ranked clusters as stale, and delete the empty ones."""
        is_selected = build_in_clause(clusters.c.id, cluster_ids)
        face_count = sql.select(sql.func.count()).where(library_faces.c.cluster_id == clusters.c.id).scalar_subquery()
        is_ranked = clusters.c.review_status.in_(RANKED_STATUSES)
        self._connection.execute(clusters.update().where(is_selected).values(face_count=face_count, is_stale=is_ranked))
        self._connection.execute(clusters.delete().where(is_selected, clusters.c.face_count == 0))

    def set_matches(self, matches: Iterable[ClusterMatch]) -> None:
        """Store `matches`, and mark their clusters as up to date."""
        update = clusters.update().where(clusters.c.id == sql.bindparam("cluster_id")).values(is_stale=False)
        self._execute_many(update, [match._asdict() for match in matches])


def select_named_cluster_ids(person_id: int) -> sql.Select[Any]:
    """Return a query for the ids of the clusters that are named as `person_id`."""
    # Adding 0 keeps SQLite from choosing the index on `match_level`, which would scan all named clusters.
    return _SELECT_IDS.where(clusters.c.match_level + 0 == MatchLevel.NAMED, clusters.c.person_id == person_id)


def _is_in_queue(queue: ReviewQueue, is_from_camera: bool) -> Condition:
    return (clusters.c.is_from_camera == is_from_camera) & _QUEUE_CONDITIONS[queue]
