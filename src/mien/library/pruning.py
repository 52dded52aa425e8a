"""Removing paths from a library, and the files that are left without one. The user's decisions are kept."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path

from mien.io.exclusions import ExclusionRules
from mien.library.clusters import batch_ids, delete_library_faces
from mien.library.filesystem import is_deleted
from mien.parallel import raise_if_cancelled
from mien.storage.database import Database
from mien.storage.repositories.files import FilePathRow
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.transaction import Transaction

_PATH_BATCH_SIZE = 500

logger = logging.getLogger(__name__)


def remove_paths(transaction: Transaction, paths: Sequence[bytes]) -> None:
    """Remove `paths`, and then the files that have no path left. Decisions on their faces become detached labels."""
    delete_paths(transaction, paths)
    for file_ids in batch_ids(transaction.files.get_orphaned_ids()):
        transaction.detached_labels.copy_from_faces(
            transaction.library_faces.get_ids(LibraryFaceFilter(file_ids=file_ids))
        )
        delete_files(transaction, file_ids)


def delete_paths(transaction: Transaction, paths: Iterable[bytes]) -> set[int]:
    """Delete `paths`, and return the ids of their files, which stay."""
    file_ids = set()
    for batch in batched(paths, _PATH_BATCH_SIZE, strict=False):
        file_ids |= transaction.files.delete_paths(batch)
    return file_ids


def delete_files(transaction: Transaction, file_ids: Sequence[int]) -> None:
    """Delete `file_ids` with their faces."""
    delete_library_faces(transaction, transaction.library_faces.get_ids(LibraryFaceFilter(file_ids=file_ids)))
    transaction.files.delete(file_ids)


def find_stale_paths(database: Database, scope: Path, rules: ExclusionRules, *, is_available: bool) -> set[bytes]:
    """Return the indexed paths at or under `scope` that were deleted, or that `rules` exclude.

    Unless their top directory `is_available`, a missing path counts as deleted only if its file has another path that
    exists.
    """
    stale_paths = set()
    unreachable_count = 0
    for row in _iterate_paths(database, scope):
        path = Path(os.fsdecode(row.path))
        if rules.classify_path(path):
            stale_paths.add(row.path)
        elif os.path.exists(path):
            continue
        elif is_deleted(path, row.mount_point) and (is_available or _has_existing_path(database, row.file_id)):
            stale_paths.add(row.path)
        else:
            unreachable_count += 1
    if unreachable_count:
        logger.warning(
            "%d of the files in %s are unreachable, as on an unplugged disk, and are kept.", unreachable_count, scope
        )
    return stale_paths


def _has_existing_path(database: Database, file_id: int) -> bool:
    with database.begin_read() as transaction:
        return any(os.path.exists(row.path) for row in transaction.files.get_paths([file_id])[file_id])


def _iterate_paths(database: Database, scope: Path) -> Iterator[FilePathRow]:
    """Yield the indexed paths at or under `scope`. No transaction stays open between batches."""
    with database.begin_read() as transaction:
        row = transaction.files.find_path(os.fsencode(scope))
    if row:
        yield row
    last_path = b""
    while True:
        raise_if_cancelled()
        with database.begin_read() as transaction:
            rows = transaction.files.get_paths_under(scope, after=last_path, limit=_PATH_BATCH_SIZE)
        if not rows:
            return
        yield from rows
        last_path = rows[-1].path
