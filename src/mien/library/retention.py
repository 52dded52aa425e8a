"""Erasing expired visits."""

from mien.library.clusters import delete_library_faces
from mien.storage.database import Database
from mien.storage.transaction import Transaction
from mien.storage.types import RetentionPeriods


def expire_visits(database: Database, now: float, periods: RetentionPeriods, max_bytes: int | None = None) -> int:
    """Erase visits from `database`, and return their number.

    These are the visits that have outlived `periods` at the Unix time `now`, and then the oldest until the rest fit in
    `max_bytes`.
    """
    with database.begin_read() as transaction:
        if not _find_expired_ids(transaction, now, periods, max_bytes):
            return 0
    with database.begin_library_write() as transaction:
        visit_ids = _find_expired_ids(transaction, now, periods, max_bytes)  # a visit may have been named meanwhile
        delete_library_faces(transaction, visit_ids)
    return len(visit_ids)


def _find_expired_ids(
    transaction: Transaction, now: float, periods: RetentionPeriods, max_bytes: int | None
) -> list[int]:
    sizes = transaction.visits.get_expired_sizes(now, periods)
    if max_bytes is None:
        return list(sizes)
    excess_bytes = transaction.visits.get_total_size() - sum(sizes.values()) - max_bytes
    if excess_bytes > 0:
        for visit_id, size_bytes in transaction.visits.get_sizes().items():
            if excess_bytes > 0 and visit_id not in sizes:
                sizes[visit_id] = size_bytes
                excess_bytes -= size_bytes
    return list(sizes)
