"""The library's files and paths. Paths are stored as bytes, in the file system's encoding."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sql

from mien.storage.repositories.base import Condition, Ids, Repository, build_in_clause, paginate
from mien.storage.repositories.clusters import select_named_cluster_ids
from mien.storage.schema.files import file_paths, files
from mien.storage.schema.library_faces import library_faces


class FileRow(NamedTuple):
    """One distinct content."""

    id: int
    digest: str
    is_video: bool
    width: int
    height: int
    taken_at: datetime
    is_date_guessed: bool | None
    needs_analysis: bool


class FilePathRow(NamedTuple):
    """One path of a file. The paths are bytes, because a scan of millions is much faster without `Path`."""

    path: bytes
    file_id: int
    change_token: str
    mount_point: bytes
    is_companion: bool = False


# A file that was replaced has no path until the end of the run, in case it appears at another.
HAS_PATH = sql.exists().where(file_paths.c.file_id == files.c.id, ~file_paths.c.is_companion)
_SELECT_FILES = sql.select(*files.c[FileRow._fields])
_SELECT_PATHS = sql.select(*file_paths.c[FilePathRow._fields])


class FileRepository(Repository):
    def add(
        self, *, digest: str, is_video: bool, width: int, height: int, taken_at: datetime, is_date_guessed: bool = False
    ) -> int:
        """Store a file with these values of `FileRow`, and return its id."""
        values = {"digest": digest, "is_video": is_video, "width": width, "height": height}
        return self._insert_returning_id(files, values | {"taken_at": taken_at, "is_date_guessed": is_date_guessed})

    def set_date(self, file_id: int, taken_at: datetime, *, is_guessed: bool) -> None:
        """Set the capture time of `file_id` to `taken_at`, which may be only a modification time, if `is_guessed`."""
        update = files.update().where(files.c.id == file_id)
        self._connection.execute(update.values(taken_at=taken_at, is_date_guessed=is_guessed))

    def request_analysis(self, file_ids: Ids) -> None:
        """Make the next scan of `file_ids` detect their faces again."""
        file_ids = list(file_ids)
        self._connection.execute(
            files.update().where(build_in_clause(files.c.id, file_ids)).values(needs_analysis=True)
        )
        update = file_paths.update().where(build_in_clause(file_paths.c.file_id, file_ids))
        self._connection.execute(update.values(change_token=file_paths.c.change_token + " outdated"))

    def mark_analyzed(self, file_id: int) -> None:
        """Withdraw `request_analysis` for `file_id`."""
        self._connection.execute(files.update().where(files.c.id == file_id).values(needs_analysis=False))

    def find_by_digest(self, digest: str) -> FileRow | None:
        """Return the file with this `digest`, or None."""
        row = self._connection.execute(_SELECT_FILES.where(files.c.digest == digest)).first()
        return FileRow(*row) if row else None

    def get_rows(self, file_ids: Ids) -> dict[int, FileRow]:
        """Return the existing files among `file_ids`, by id."""
        rows = self._connection.execute(_SELECT_FILES.where(build_in_clause(files.c.id, file_ids)))
        return {row.id: FileRow(*row) for row in rows}

    def get_ids(self, digests: Iterable[str] | None = None) -> list[int]:
        """Return the ids of the files with these `digests`, or of all files."""
        query = sql.select(files.c.id)
        if digests is not None:
            query = query.where(files.c.digest.in_(set(digests)))
        return list(self._connection.scalars(query))

    def get_ids_under(self, directory: Path) -> set[int]:
        """Return the ids of the files that have a path under `directory`."""
        return set(self._connection.scalars(sql.select(file_paths.c.file_id).where(_is_under(directory))))

    def get_orphaned_ids(self, file_ids: Ids | None = None) -> list[int]:
        """Return the ids of the files that have no path, among `file_ids` if it is given."""
        query = sql.select(files.c.id).where(~HAS_PATH)
        if file_ids is not None:
            query = query.where(build_in_clause(files.c.id, file_ids))
        return list(self._connection.scalars(query))

    def has_any(self) -> bool:
        """Return True if the library holds any file."""
        return self._has_rows(sql.select(files.c.id))

    def count(self) -> int:
        """Return the number of files."""
        return int(self._connection.scalars(sql.select(sql.func.count()).select_from(files).where(HAS_PATH)).one())

    def delete(self, file_ids: Ids) -> None:
        """Delete `file_ids`. The deletion cascades to their paths and faces."""
        self._connection.execute(files.delete().where(build_in_clause(files.c.id, file_ids)))

    def search(
        self,
        *,
        person_ids: Sequence[int],
        cluster_scores: Mapping[int, float] | None,
        since: datetime | None,
        until: datetime | None,
        faceless: bool,
        offset: int,
        limit: int | None,
    ) -> list[int]:
        """Return the ids of matching files, newest first.

        Args:
            person_ids: the people who must all be named in a file.
            cluster_scores: if given, a file needs a face in one of these clusters, and the highest score comes first.
            since, until: inclusive bounds on the capture time.
            faceless: match only the files without a face, instead of only those with one.
            offset, limit: return at most `limit` ids, after the first `offset`.
        """
        query = sql.select(files.c.id).where(HAS_PATH)
        for person_id in person_ids:
            is_person = library_faces.c.cluster_id.in_(select_named_cluster_ids(person_id))
            query = query.where(files.c.id.in_(sql.select(library_faces.c.file_id).where(is_person)))
        if since:
            query = query.where(files.c.taken_at >= since)
        if until:
            query = query.where(files.c.taken_at <= until)
        if cluster_scores is not None:
            best_score = sql.func.max(sql.case(dict(cluster_scores) or {0: 0.0}, value=library_faces.c.cluster_id))
            query = query.join(library_faces).where(build_in_clause(library_faces.c.cluster_id, cluster_scores))
            query = query.group_by(files.c.id).order_by(best_score.desc())
        has_face = sql.exists().where(library_faces.c.file_id == files.c.id).correlate(files)
        if faceless:
            query = query.where(~has_face)
        elif cluster_scores is None and not person_ids:
            query = query.where(has_face)
        query = query.order_by(files.c.taken_at.desc(), files.c.id.desc())
        return list(self._connection.scalars(paginate(query, offset, limit)))

    def set_path(self, row: FilePathRow) -> None:
        """Insert `row`, replacing the row with the same path."""
        self._connection.execute(file_paths.delete().where(file_paths.c.path == row.path))
        self._connection.execute(file_paths.insert(), row._asdict())

    def find_path(self, path: bytes) -> FilePathRow | None:
        """Return the row of `path`, or None."""
        row = self._connection.execute(_SELECT_PATHS.where(file_paths.c.path == path)).first()
        return FilePathRow(*row) if row else None

    def get_paths(self, file_ids: Ids, *, companions: bool = False) -> defaultdict[int, list[FilePathRow]]:
        """Return the paths of `file_ids`, or with `companions` those of their companion files, by file id."""
        query = _SELECT_PATHS.where(
            build_in_clause(file_paths.c.file_id, file_ids), file_paths.c.is_companion == companions
        )
        rows_by_file = defaultdict[int, list[FilePathRow]](list)
        for row in self._connection.execute(query):
            rows_by_file[row.file_id].append(FilePathRow(*row))
        return rows_by_file

    def get_paths_with_stem(self, stem: Path) -> list[FilePathRow]:
        """Return the paths that equal `stem`, with or without one more suffix."""
        key = os.fsencode(stem)
        rows = self._connection.execute(_SELECT_PATHS.where((file_paths.c.path == key) | _has_prefix(key + b".")))
        return [FilePathRow(*row) for row in rows if key in (row.path, os.path.splitext(row.path)[0])]

    def get_all_paths(self) -> set[bytes]:
        """Return every indexed path."""
        return set(self._connection.scalars(sql.select(file_paths.c.path)))

    def get_change_tokens(self, paths: Iterable[bytes]) -> dict[bytes, str]:
        """Return the change tokens of the indexed ones among `paths`."""
        query = sql.select(file_paths.c.path, file_paths.c.change_token).where(file_paths.c.path.in_(list(paths)))
        return dict(self._connection.execute(query).all())

    def get_paths_under(self, directory: Path, *, after: bytes, limit: int) -> list[FilePathRow]:
        """Return the first `limit` paths under `directory` that sort after the path `after`."""
        query = _SELECT_PATHS.where(_is_under(directory), file_paths.c.path > after)
        return [FilePathRow(*row) for row in self._connection.execute(query.order_by(file_paths.c.path).limit(limit))]

    def get_unreferenced_paths(self, directory: Path, recorded_directories: Iterable[Path]) -> list[bytes]:
        """Return the paths under `directory` that are under none of `recorded_directories`."""
        conditions = [~_is_under(recorded) for recorded in recorded_directories]
        return list(self._connection.scalars(sql.select(file_paths.c.path).where(_is_under(directory), *conditions)))

    def delete_paths(self, paths: Sequence[bytes]) -> set[int]:
        """Delete `paths`, and return the ids of their files, which stay. Each path takes one bound parameter."""
        delete = file_paths.delete().where(file_paths.c.path.in_(paths)).returning(file_paths.c.file_id)
        return set(self._connection.scalars(delete))


def _is_under(directory: Path) -> Condition:
    return _has_prefix(os.fsencode(os.path.join(directory, "")))


def _has_prefix(prefix: bytes) -> Condition:
    """Return a range condition, which can use the primary key, for the paths that start with `prefix`."""
    upper_bound = prefix[:-1] + bytes([prefix[-1] + 1])
    return (file_paths.c.path >= prefix) & (file_paths.c.path < upper_bound)
