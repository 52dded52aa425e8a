"""The directories that the library keeps up to date, and their exclude patterns."""

import os
from collections.abc import Iterable
from pathlib import Path

import sqlalchemy as sql

from mien.storage.repositories.base import Repository
from mien.storage.schema.files import directories, exclude_patterns


class DirectoryRepository(Repository):
    def get_all(self) -> list[Path]:
        """Return the directories, sorted."""
        return sorted(map(_decode_path, self._connection.scalars(sql.select(directories.c.path))))

    def add(self, directory: Path) -> None:
        """Record `directory`, which must be new."""
        self._connection.execute(directories.insert().values(path=os.fsencode(directory)))

    def delete(self, directory: Path) -> bool:
        """Delete `directory` and its patterns, but not its paths. Return False if it was not recorded."""
        delete = directories.delete().where(directories.c.path == os.fsencode(directory))
        return bool(self._connection.execute(delete).rowcount)

    def get_patterns(self) -> dict[Path, list[str]]:
        """Return the exclude patterns of every directory."""
        patterns_by_directory: dict[Path, list[str]] = {directory: [] for directory in self.get_all()}
        for row in self._connection.execute(sql.select(exclude_patterns).order_by(exclude_patterns.c.pattern)):
            patterns_by_directory[_decode_path(row.directory)].append(os.fsdecode(row.pattern))
        return patterns_by_directory

    def set_patterns(self, directory: Path, patterns: Iterable[str]) -> None:
        """Replace the exclude patterns of `directory` by `patterns`."""
        key = os.fsencode(directory)
        self._connection.execute(exclude_patterns.delete().where(exclude_patterns.c.directory == key))
        rows = [{"directory": key, "pattern": os.fsencode(pattern)} for pattern in set(patterns)]
        self._execute_many(exclude_patterns.insert(), rows)

    def mark_renamed(self, directory: Path, new_path: Path) -> None:
        """Record that `directory` is now at `new_path`."""
        update = directories.update().where(directories.c.path == os.fsencode(directory))
        self._connection.execute(update.values(new_path=os.fsencode(new_path)))

    def get_renamed(self) -> dict[Path, Path]:
        """Return the new path of each directory that `mark_renamed` recorded."""
        rows = self._connection.execute(sql.select(directories).where(directories.c.new_path.is_not(None)))
        return {_decode_path(row.path): _decode_path(row.new_path) for row in rows}


def _decode_path(path: bytes) -> Path:
    return Path(os.fsdecode(path))
