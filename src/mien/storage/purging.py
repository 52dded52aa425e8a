"""Removing what remains of deleted rows: their bytes in unused parts of pages, and PostgreSQL's statistics."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import sqlalchemy as sql

from mien.storage.schema import metadata
from mien.storage.schema.journal import undo_journal
from mien.storage.schema.labels import exemplars
from mien.storage.schema.people import enrolled_faces, face_crops
from mien.storage.sqlite_pages import PageScrubber

ENROLLED_FACE_TABLES = (enrolled_faces, face_crops, exemplars, undo_journal)
"""The tables that can hold data of an enrolled face or a rejection."""

_SELECT_ROOT_PAGES = sql.text("SELECT rootpage FROM sqlite_master WHERE rootpage > 0 AND tbl_name IN :names")
_COUNT_OLDER_TRANSACTIONS = sql.text(
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() "
    "AND usesysid IS NOT NULL AND greatest(age(backend_xmin), age(backend_xid)) >= age(CAST(:xid AS xid))"
)
_SELECT_ANALYZED_COLUMNS = sql.text(
    "SELECT attname, format_type(atttypid, atttypmod) FROM pg_stats JOIN pg_attribute USING (attname) "
    "WHERE schemaname = current_schema() AND tablename = :name AND attrelid = CAST(:qualified_name AS regclass)"
)


def purge_sqlite(
    connection: sql.Connection, path: Path, tables: Sequence[sql.Table], *, free_pages: bool
) -> str | None:
    """Zero the unused bytes of `tables`, and the `free_pages` if set, in the file `path`. This closes `connection`.

    Return the reason if deleted rows may remain on disk.
    """
    try:
        # Another program can change the journal mode until the lock is held, and `connection` only notices it then.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        if connection.exec_driver_sql("PRAGMA journal_mode").scalar() != "wal":
            _scrub_file(connection, path, tables, free_pages=free_pages)
            return None
        connection.exec_driver_sql("ROLLBACK")
        connection.exec_driver_sql("VACUUM")  # the file lacks the newest pages, so it cannot be scrubbed
        is_blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        return "another connection is still reading the write-ahead log" if is_blocked else None
    finally:
        connection.invalidate()  # releases the lock, and drops the pages that were cached before they were scrubbed


def _scrub_file(connection: sql.Connection, path: Path, tables: Sequence[sql.Table], *, free_pages: bool) -> None:
    """Commit the write transaction of `connection`, and leave it in an exclusive one. See also `purge_sqlite`."""
    query = _SELECT_ROOT_PAGES.bindparams(sql.bindparam("names", [table.name for table in tables], expanding=True))
    # Any committed write makes other connections drop their cached pages, which they would otherwise write back.
    # It comes first, because SQLite refuses it if `path` is no longer the file that `connection` has locked.
    user_version = connection.exec_driver_sql("PRAGMA user_version").scalar()
    connection.exec_driver_sql(f"PRAGMA user_version = {user_version}")
    descriptor = os.open(path, os.O_RDWR | getattr(os, "O_BINARY", 0))
    try:
        with open(descriptor, "r+b", buffering=0, closefd=False) as file:
            scrubber = PageScrubber(file)
            scrubber.scrub_trees(connection.scalars(query).all())
            if free_pages:
                scrubber.scrub_freelist()
        os.fsync(descriptor)
    finally:
        connection.exec_driver_sql("COMMIT")
        # Closing a descriptor releases all of the process's POSIX locks on its file. It is therefore closed only under
        # an exclusive lock, when no other connection has any, and stays open if that cannot be taken. This transaction
        # must have no journal: SQLite would delete it after another process may have begun to use it.
        connection.exec_driver_sql("BEGIN EXCLUSIVE")
        os.close(descriptor)


def purge_postgres(connection: sql.Connection, tables: Sequence[sql.Table]) -> str | None:
    """Rewrite `tables` and drop their statistics. Return the reason if deleted rows may remain on disk.

    PostgreSQL reports success even then.
    """
    select_file_nodes = sql.select(*(sql.func.pg_relation_filenode(table.name) for table in tables))
    old_file_nodes = connection.execute(select_file_nodes).one()
    erasure_xid = connection.scalar(sql.text("SELECT xmin FROM mien_state"))
    connection.exec_driver_sql(f"VACUUM FULL {', '.join(table.name for table in tables)}")
    if set(old_file_nodes) & set(connection.execute(select_file_nodes).one()):
        return "only the tables' owner may rewrite them"
    for table in tables:
        _drop_statistics(connection, table)
    if connection.scalar(_COUNT_OLDER_TRANSACTIONS, {"xid": erasure_xid}):
        return "an older transaction is still open on the server"
    return None


def disable_statistics(connection: sql.Connection) -> None:
    """Keep PostgreSQL's `ANALYZE` from copying names, paths, embeddings and images to `pg_statistic`."""
    for table in metadata.tables.values():
        if clauses := [f'ALTER "{name}" SET STATISTICS 0' for name in _iterate_private_columns(table)]:
            connection.exec_driver_sql(f"ALTER TABLE {table.name} {', '.join(clauses)}")


def _drop_statistics(connection: sql.Connection, table: sql.Table) -> None:
    """Drop the statistics that were collected on the private columns of `table` before they were disabled."""
    private_names = set(_iterate_private_columns(table))
    parameters = {"name": table.name, "qualified_name": table.name}
    for name, type_name in connection.execute(_SELECT_ANALYZED_COLUMNS, parameters).all():
        if name in private_names:  # setting the same type drops the statistics, and rewrites nothing
            connection.exec_driver_sql(f'ALTER TABLE {table.name} ALTER "{name}" TYPE {type_name}')


def _iterate_private_columns(table: sql.Table) -> Iterator[str]:
    """Yield the names of the columns of `table` whose values may identify a person."""
    for column in table.columns:
        column_type = getattr(column.type, "impl_instance", column.type)
        if isinstance(column_type, sql.String | sql.LargeBinary | sql.JSON) and column.name != "review_status":
            yield column.name
