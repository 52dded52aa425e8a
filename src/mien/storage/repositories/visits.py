"""The cameras' visits and their frames. A visit's id is the id of its library face."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sql

from mien.storage.repositories.base import Condition, Ids, Repository, build_in_clause, paginate
from mien.storage.repositories.clusters import IS_NAMED
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.repositories.people import NULLABLE_PERSON_NAME
from mien.storage.schema.library_faces import clusters, library_faces
from mien.storage.schema.people import people
from mien.storage.schema.visits import visit_frames, visits
from mien.storage.types import RetentionPeriods, ReviewStatus


class NewVisit(NamedTuple):
    """The values of a visit to store. `key` is the caller's unique id for it, and times are Unix times."""

    key: str
    camera: str
    start_time: float
    end_time: float
    score: float
    is_live: bool | None = None
    is_liveness_required: bool = False


class VisitRow(NamedTuple):
    """A stored visit. `score` is that of its cluster's name, if ranking gave one, or else the recorded score."""

    id: int
    key: str
    camera: str
    start_time: float
    end_time: float
    is_live: bool | None
    is_liveness_required: bool
    score: float
    has_frame: bool


class PresenceRow(NamedTuple):
    """The Unix times of a visit, and the visitor's name if it has one."""

    name: str | None
    start_time: float
    end_time: float


@dataclass(frozen=True, kw_only=True)
class VisitFilter:
    """Selects the visits that match every field that is set. It need only overlap `since` to `until`."""

    face_filter: LibraryFaceFilter
    camera: str | None = None
    unnamed_only: bool = False
    is_spoof: bool | None = None
    since: float | None = None
    until: float | None = None

    def build_conditions(self) -> Iterator[Condition]:
        """Yield the conditions for a query that joins `visits`, `library_faces` and `clusters`."""
        yield from self.face_filter.build_conditions()
        if self.camera is not None:
            yield visits.c.camera == self.camera
        if self.unnamed_only:
            yield ~IS_NAMED
        if self.is_spoof is not None:
            yield visits.c.is_live.is_(False) if self.is_spoof else visits.c.is_live.is_not(False)
        if self.since is not None:
            yield visits.c.end_time >= self.since
        if self.until is not None:
            yield visits.c.start_time <= self.until


_VISITS_WITH_CLUSTERS = visits.join(library_faces).join(clusters)
_SELECT_SIZES = sql.select(visits.c.face_id, visits.c.size_bytes).select_from(_VISITS_WITH_CLUSTERS)
# A camera recognises its posters by these visits, so they do not expire with age.
_IS_NON_FACE = clusters.c.review_status == ReviewStatus.NOT_A_FACE


class VisitRepository(Repository):
    def add(self, face_id: int, visit: NewVisit, size_bytes: int, frame: bytes | None = None) -> None:
        """Store `visit` for the library face `face_id`, with the JPEG `frame`. It counts as `size_bytes` of storage."""
        self._connection.execute(visits.insert(), visit._asdict() | {"face_id": face_id, "size_bytes": size_bytes})
        if frame:
            self._connection.execute(visit_frames.insert(), {"visit_id": face_id, "jpeg": frame})

    def find_id(self, key: str) -> int | None:
        """Return the id of the visit with this `key`, or None."""
        visit_id: int | None = self._connection.scalar(sql.select(visits.c.face_id).where(visits.c.key == key))
        return visit_id

    def extend(self, visit_id: int, end_time: float) -> None:
        """Set the end of `visit_id` to `end_time`, if that is later."""
        update = visits.update().where(visits.c.face_id == visit_id, visits.c.end_time < end_time)
        self._connection.execute(update.values(end_time=end_time))

    def get_rows(self, visit_filter: VisitFilter, offset: int = 0, limit: int | None = None) -> list[VisitRow]:
        """Return the visits that match `visit_filter`, newest first: at most `limit`, after the first `offset`."""
        score = sql.case((IS_NAMED & (clusters.c.score > 0), clusters.c.score), else_=visits.c.score)
        has_frame = sql.exists().where(visit_frames.c.visit_id == visits.c.face_id)
        columns = visits.c["face_id", "key", "camera", "start_time", "end_time", "is_live", "is_liveness_required"]
        query = sql.select(*columns, score, has_frame)
        query = query.select_from(_VISITS_WITH_CLUSTERS).where(*visit_filter.build_conditions())
        query = query.order_by(visits.c.start_time.desc(), visits.c.face_id.desc())
        return [VisitRow._make(row) for row in self._connection.execute(paginate(query, offset, limit))]

    def get_presences(self, visit_filter: VisitFilter) -> list[PresenceRow]:
        """Return the visits that match `visit_filter` and for which `Visit.is_present` is True, in no order."""
        query = sql.select(sql.case((IS_NAMED, NULLABLE_PERSON_NAME)), visits.c.start_time, visits.c.end_time)
        is_present = visits.c.is_live.is_(True) | (visits.c.is_live.is_(None) & ~visits.c.is_liveness_required)
        query = query.select_from(_VISITS_WITH_CLUSTERS.outerjoin(people))
        query = query.where(is_present, *visit_filter.build_conditions())
        return [PresenceRow._make(row) for row in self._connection.execute(query).all()]

    def find_camera(self, visit_id: int) -> str | None:
        """Return the camera of `visit_id`, or None if there is no such visit."""
        camera: str | None = self._connection.scalar(sql.select(visits.c.camera).where(visits.c.face_id == visit_id))
        return camera

    def find_frame(self, visit_id: int) -> bytes | None:
        """Return the JPEG frame of `visit_id`, or None."""
        query = sql.select(visit_frames.c.jpeg).where(visit_frames.c.visit_id == visit_id)
        jpeg: bytes | None = self._connection.scalar(query)
        return jpeg

    def delete_overlapping_frames(self, visit_ids: Ids) -> None:
        """Delete the frames of all visits that overlap any of `visit_ids` in time at the same camera."""
        other = visits.alias()
        overlaps = sql.and_(
            other.c.camera == visits.c.camera,
            other.c.start_time <= visits.c.end_time,
            other.c.end_time >= visits.c.start_time,
        )
        overlapping_ids = sql.select(other.c.face_id).join(visits, overlaps)
        overlapping_ids = overlapping_ids.where(build_in_clause(visits.c.face_id, visit_ids))
        self._connection.execute(visit_frames.delete().where(visit_frames.c.visit_id.in_(overlapping_ids)))

    def record_name_loss(self, face_filter: LibraryFaceFilter) -> None:
        """Record that the named visits that match `face_filter` are about to lose their name."""
        named_ids = sql.select(library_faces.c.id).join(clusters).where(IS_NAMED, *face_filter.build_conditions())
        self._connection.execute(
            visits.update().where(visits.c.face_id.in_(named_ids)), {"last_named_time": time.time()}
        )

    def get_expired_sizes(self, now: float, periods: RetentionPeriods) -> dict[int, int]:
        """Return the size in bytes by id of the visits that have outlived `periods` at the Unix time `now`.

        A visit that has lost its name counts as named for one more unnamed period, so that it can be corrected.
        """
        was_named_recently = visits.c.last_named_time >= now - periods.unnamed_seconds
        period = sql.case(
            (IS_NAMED, periods.named_seconds), (was_named_recently, max(periods)), else_=periods.unnamed_seconds
        )
        may_be_expired = visits.c.start_time < now - min(periods)  # redundant, but it can use an index
        query = _SELECT_SIZES.where(may_be_expired, ~_IS_NON_FACE, visits.c.end_time + period < now)
        return dict(self._connection.execute(query).all())

    def get_sizes(self) -> dict[int, int]:
        """Return the size in bytes by id of every visit, oldest first. Those marked "not a face" come last."""
        return dict(self._connection.execute(_SELECT_SIZES.order_by(_IS_NON_FACE, visits.c.start_time)).all())

    def get_total_size(self) -> int:
        """Return the size in bytes of all visits together."""
        return int(self._connection.scalar(sql.select(sql.func.sum(visits.c.size_bytes))) or 0)
