"""The queries that keep the clusters' labels in step with the gallery: what changed, and which clusters are stale."""

from typing import NamedTuple

import sqlalchemy as sql

from mien.storage.repositories.base import Condition, Ids, Repository, build_in_clause
from mien.storage.repositories.clusters import IS_NAMED
from mien.storage.schema.labels import synced_faces, synced_revision
from mien.storage.schema.library_faces import clusters, library_faces
from mien.storage.schema.people import enrolled_faces
from mien.storage.types import RANKED_STATUSES, MatchLevel, ReviewStatus


class GalleryChanges(NamedTuple):
    """The enrolled faces that changed, each as a person id by row id. A reassigned face is in both."""

    added: dict[int, int]
    removed: dict[int, int]


class DuplicateLabel(NamedTuple):
    """A face that has the same name as a more confident face in its image."""

    face_id: int
    cluster_id: int
    face_count: int
    person_id: int
    score: float
    adjusted_score: float
    file_id: int


_SELECT_STALE_IDS = sql.select(clusters.c.id).where(clusters.c.is_stale).limit(sql.bindparam("limit"))
_SELECT_REVISION = sql.select(synced_revision.c.revision)


class LabelSyncRepository(Repository):
    def get_revision(self) -> int | None:
        """Return the gallery's revision at the last synchronization, or None if there was none."""
        revision: int | None = self._connection.scalar(_SELECT_REVISION)
        return revision

    def advance_to(self, revision: int) -> GalleryChanges:
        """Record the enrolled faces as of `revision`, and return how they differ from the previous record."""
        current = sql.select(enrolled_faces.c.number, enrolled_faces.c.person)
        previous = sql.select(synced_faces.c.face_row_id, synced_faces.c.person_id)
        added = dict(self._connection.execute(current.except_(previous)).all())
        removed = dict(self._connection.execute(previous.except_(current)).all())
        self._connection.execute(synced_revision.delete())
        self._connection.execute(synced_revision.insert().values(revision=revision))
        self._connection.execute(synced_faces.delete().where(build_in_clause(synced_faces.c.face_row_id, removed)))
        rows = [{"face_row_id": row_id, "person_id": person_id} for row_id, person_id in added.items()]
        self._execute_many(synced_faces.insert(), rows)
        return GalleryChanges(added, removed)

    def get_stale_ids(self, limit: int) -> list[int]:
        """Return at most `limit` stale clusters."""
        return list(self._connection.scalars(_SELECT_STALE_IDS, {"limit": limit}))

    def invalidate_all(self) -> None:
        """Mark every ranked cluster as stale."""
        self._invalidate()

    def invalidate_clusters(self, cluster_ids: Ids) -> None:
        """Mark the ranked clusters among `cluster_ids` as stale."""
        self._invalidate(build_in_clause(clusters.c.id, cluster_ids))

    def invalidate_people(self, person_ids: Ids) -> None:
        """Mark the ranked clusters that match any of `person_ids` as stale."""
        self._invalidate(build_in_clause(clusters.c.person_id, person_ids))

    def invalidate_named_below(self, threshold: float) -> None:
        """Mark the ranked, named clusters whose adjusted score is under `threshold` as stale."""
        self._invalidate(IS_NAMED, clusters.c.adjusted_score < threshold)

    def invalidate_unnamed_above(self, threshold: float) -> None:
        """Mark as stale the ranked clusters that have no name although their unadjusted score reaches `threshold`."""
        self._invalidate(clusters.c.match_level != MatchLevel.NAMED, clusters.c.score >= threshold)

    def find_duplicate_labels(self, person_ids: Ids, max_adjusted_score: float) -> list[DuplicateLabel]:
        """Return the unreviewed duplicates of the names of `person_ids` that score under `max_adjusted_score`."""
        other_face = library_faces.alias()
        other_cluster = clusters.alias()
        has_better_face = sql.exists().where(
            other_face.c.file_id == library_faces.c.file_id,
            other_face.c.cluster_id == other_cluster.c.id,
            # Adding 0 keeps SQLite from starting the join at the person's many clusters.
            other_cluster.c.person_id + 0 == clusters.c.person_id,
            other_cluster.c.match_level + 0 == MatchLevel.NAMED,
            (other_cluster.c.review_status == ReviewStatus.CONFIRMED) | (other_cluster.c.score > clusters.c.score),
        )
        query = sql.select(
            *library_faces.c["id", "cluster_id"],
            *clusters.c["face_count", "person_id", "score", "adjusted_score"],
            library_faces.c.file_id,
        )
        query = query.join_from(library_faces, clusters).where(
            build_in_clause(clusters.c.person_id, person_ids),
            clusters.c.review_status == ReviewStatus.UNREVIEWED,
            IS_NAMED,
            clusters.c.adjusted_score < max_adjusted_score,
            library_faces.c.timestamp_seconds.is_(None),
            has_better_face,
        )
        return [DuplicateLabel._make(row) for row in self._connection.execute(query)]

    def _invalidate(self, *conditions: Condition) -> None:
        update = clusters.update().where(clusters.c.review_status.in_(RANKED_STATUSES), *conditions)
        self._connection.execute(update.values(is_stale=True))
