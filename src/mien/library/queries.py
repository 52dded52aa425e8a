"""Validating query arguments, and building the public records from repository rows."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from numbers import Integral
from pathlib import Path

from mien.errors import MienError, check_type
from mien.library.types import FaceGroup, LibraryFace, Photo
from mien.storage.repositories.clusters import ClusterRow
from mien.storage.repositories.library_faces import LibraryFaceFilter, LibraryFaceRow
from mien.storage.transaction import Transaction
from mien.storage.types import IGNORED_STATUSES, MAX_ID, MatchLevel, ReviewStatus
from mien.types import Box

_PREVIEW_FACE_COUNT = 8


def validate_id(value: int) -> int:
    """Return the id `value` as an `int`. One that is out of range becomes 0, which matches no row."""
    check_type(value, Integral, "each id as an integer")
    return int(value) if 0 < value <= MAX_ID else 0


def validate_ids(values: Iterable[int]) -> list[int]:
    """Apply `validate_id` to each of `values`."""
    check_type(values, Iterable, "a list of ids")
    return [validate_id(value) for value in values]


def check_pagination(offset: int, limit: int | None) -> None:
    """Raise `MienError` unless `offset` and `limit` are non-negative integers. `limit` may be None."""
    for parameter, value in {"offset": offset, "limit": limit or 0}.items():
        check_type(value, Integral, f"`{parameter}` as an integer")
        if value < 0:
            raise MienError(f"`{parameter}` must be 0 or more, got {value}.")


def parse_date_or_datetime(text: str | None) -> date | datetime | None:
    """Parse the ISO 8601 date or time in `text`. A time without an offset is local."""
    if text is None:
        return None
    try:
        return date.fromisoformat(text) if len(text) <= len("2026-05-31") else datetime.fromisoformat(text)
    except ValueError:
        raise MienError(f"{text!r} is not a date or a time; use the form 2026-05-31 or 2026-05-31T18:30.") from None


def to_local_range(since: date | None, until: date | None) -> tuple[datetime | None, datetime | None]:
    """Return the inclusive bounds `since` and `until` as naive local times. Raise `MienError` if they are reversed."""
    start = to_local_time(since, is_end=False)
    end = to_local_time(until, is_end=True)
    if start and end and end < start:
        raise MienError(f"`until` ({until}) is before `since` ({since}); swap them, or correct one.")
    return start, end


def to_local_time(bound: date | None, *, is_end: bool) -> datetime | None:
    """Return `bound` as a naive local time. A date means its first instant, or with `is_end` its last."""
    if not bound:
        return None
    check_type(bound, date, "`since` and `until` as dates or datetimes")
    # The first and the last year cannot be converted between time zones.
    if bound.year in (date.min.year, date.max.year):
        return datetime(date.min.year + 1, 1, 1) if bound.year == date.min.year else datetime(date.max.year, 1, 1)
    if not isinstance(bound, datetime):
        return datetime.combine(bound, time.max if is_end else time.min)
    return bound.astimezone().replace(tzinfo=None) if bound.tzinfo else bound


def build_face_filter(transaction: Transaction, cluster_id: int | None, name: str | None) -> LibraryFaceFilter:
    """Return the filter for the faces that are in `cluster_id` and are named as `name`. Either may be None."""
    return LibraryFaceFilter(
        cluster_ids=None if cluster_id is None else [validate_id(cluster_id)],
        person_id=None if name is None else transaction.people.get_id(name),
        min_match_level=None if name is None else MatchLevel.NAMED,
        exclude_replaced=True,
    )


def get_faces(
    transaction: Transaction, face_filter: LibraryFaceFilter, offset: int = 0, limit: int | None = None
) -> list[LibraryFace]:
    """Return the faces that match `face_filter`, best quality first: at most `limit`, after the first `offset`."""
    return [_to_library_face(row) for row in transaction.library_faces.get_rows(face_filter, offset, limit)]


def build_face_groups(transaction: Transaction, clusters: Sequence[ClusterRow]) -> list[FaceGroup]:
    """Return the public records of `clusters`, each with its best few faces."""
    face_ids = []
    for cluster in clusters:
        face_ids += transaction.library_faces.get_best_ids(cluster.id, _PREVIEW_FACE_COUNT)
    faces_by_cluster = defaultdict[int | None, list[LibraryFace]](list)
    for face in get_faces(transaction, LibraryFaceFilter(ids=face_ids)):
        faces_by_cluster[face.group].append(face)
    return [
        FaceGroup(
            cluster.id, cluster.face_count, tuple(faces_by_cluster[cluster.id]), cluster.person_name, cluster.score
        )
        for cluster in clusters
    ]


def get_photos(transaction: Transaction, file_ids: Sequence[int]) -> list[Photo]:
    """Return the files `file_ids`, in the same order. Unknown ids and files without a path are skipped."""
    files = transaction.files.get_rows(file_ids)
    paths_by_file = transaction.files.get_paths(file_ids)
    companions_by_file = transaction.files.get_paths(file_ids, companions=True)
    faces_by_file = defaultdict[int | None, list[LibraryFace]](list)
    for row in transaction.library_faces.get_rows(LibraryFaceFilter(file_ids=file_ids)):
        if row.review_status != ReviewStatus.NOT_A_FACE:
            faces_by_file[row.file_id].append(_to_library_face(row))
    photos = []
    for file_id in file_ids:
        if paths := [Path(os.fsdecode(row.path)) for row in paths_by_file[file_id]]:
            if len(paths) > 1:
                paths.sort(key=lambda path: (not os.path.exists(path), path))  # existing paths first
            file = files[file_id]
            photo = Photo(
                id=file_id,
                copies=tuple(paths),
                is_video=file.is_video,
                width=file.width,
                height=file.height,
                taken=file.taken_at,
                faces=tuple(faces_by_file[file_id]),
                is_date_guessed=bool(file.is_date_guessed),
                companions=tuple(sorted(Path(os.fsdecode(row.path)) for row in companions_by_file[file_id])),
            )
            photos.append(photo)
    return photos


def _to_library_face(row: LibraryFaceRow) -> LibraryFace:
    return LibraryFace(
        id=row.id,
        group=row.cluster_id,
        name=row.person_name if row.match_level == MatchLevel.NAMED else None,
        is_confirmed=row.review_status == ReviewStatus.CONFIRMED,
        is_ignored=row.review_status in IGNORED_STATUSES,
        quality=row.quality,
        box=Box(*row.box.tolist()),
        photo=row.file_id,
        moment=row.timestamp_seconds,
    )
