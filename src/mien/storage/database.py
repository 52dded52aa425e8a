"""Opening, creating, migrating and purging a database, and its transactions."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sql

from mien.audit import get_current_operation
from mien.errors import GalleryError
from mien.io.files import StrPath
from mien.storage.connection import create_postgres_engine, create_sqlite_engine, resolve_sqlite_path
from mien.storage.errors import IncompleteErasureError, StorageError, create_corruption_error
from mien.storage.purging import ENROLLED_FACE_TABLES, disable_statistics, purge_postgres, purge_sqlite
from mien.storage.repositories.access import AuditRepository
from mien.storage.repositories.state import StateRepository
from mien.storage.schema import FORMAT_VERSION, metadata
from mien.storage.transaction import Transaction

logger = logging.getLogger(__name__)

_SCHEMA_LOCK_KEY = 0x6D69656E  # "mien"


class Database:
    """A gallery's database, which is created or migrated to the current format when it is opened.

    Args:
        location: the path of an SQLite file, or a postgresql:// URL.
        create: whether to create a missing SQLite file.

    Attributes:
        path: the SQLite file; None for PostgreSQL.
        label: the location without a password, for messages.
    """

    def __init__(self, location: StrPath, *, create: bool) -> None:
        self.path = resolve_sqlite_path(location)
        if self.path:
            self._engine = create_sqlite_engine(self.path, create=create)
        else:
            self._engine = create_postgres_engine(str(location))
        self.label = str(self.path or self._engine.url.set(query={}))  # `str` masks a URL's password
        self._write_lock = threading.RLock()  # SQLite's busy handler polls, and can starve a thread
        try:
            self._ensure_schema()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def begin_read(self) -> Iterator[Transaction]:
        """Open a read-only transaction, which sees one consistent snapshot."""
        with self._connect() as connection:
            connection.exec_driver_sql("BEGIN" if self.path else "BEGIN ISOLATION LEVEL REPEATABLE READ")
            yield Transaction(connection)

    @contextmanager
    def begin_write(self, *, append_only: bool = False) -> Iterator[Transaction]:
        """Open an atomic write transaction that advances the gallery's revision. Writers are serialized.

        Set `append_only` if no enrolled face will be changed or deleted, so that readers only extend their caches.
        """
        with self._begin_audited(record_people=True) as transaction:
            transaction.state.advance_revision(append_only=append_only)
            yield transaction

    @contextmanager
    def begin_library_write(self) -> Iterator[Transaction]:
        """Open a write transaction for the library's tables only. Cached enrolled faces stay valid."""
        with self._begin_audited(record_people=False) as transaction:
            transaction.state.lock()
            yield transaction

    def record_export(self) -> None:
        """Add the current operation to the audit log. A failure is logged, since a read-only gallery must export."""
        try:
            with self.begin_library_write():
                pass
        except StorageError as error:
            logger.warning("The export is not in the audit log. %s", error)

    def purge_deleted_rows(self, *, include_library: bool) -> None:
        """Remove the copies that moved and deleted rows have left on disk.

        Without `include_library`, only the tables of enrolled faces are purged, so the library's size does not matter.

        Raises:
            IncompleteErasureError: if deleted rows may remain on disk.
        """
        tables = list(metadata.tables.values() if include_library else ENROLLED_FACE_TABLES)
        try:
            with self._write_lock, self._connect() as connection:
                if self.path:
                    cause = purge_sqlite(connection, self.path, tables, free_pages=include_library)
                else:
                    cause = purge_postgres(connection, tables)
        except (StorageError, OSError) as error:
            cause = _describe_error(error.__cause__ or error)
        if cause:
            command = "VACUUM" if self.path else f"VACUUM FULL {', '.join(table.name for table in tables)}"
            raise IncompleteErasureError(
                f"The erased data has left the gallery, but its bytes may still be on disk ({cause}); "
                f"fix that, then run `{command}` on {self.label}."
            )

    def check_output_path(self, path: StrPath) -> None:
        """Raise a `GalleryError` if writing to `path` would overwrite this database."""
        if self.path and os.path.exists(path) and self.path.samefile(path):
            raise GalleryError(f"{path} is the gallery itself, which would be overwritten; choose another file.")

    def close(self) -> None:
        """Close the pooled connections."""
        self._engine.dispose()

    @contextmanager
    def _begin_audited(self, *, record_people: bool) -> Iterator[Transaction]:
        """Open a write transaction that also commits the audit entry of the current operation, if there is one.

        With `record_people`, the entry is linked to the people that the transaction accessed by name. Library writes
        leave it unset, or the log would show who visited after the visit is erased.
        """
        operation = get_current_operation()
        with self._begin_exclusive() as connection:
            transaction = Transaction(connection)
            yield transaction
            if operation is None:
                return
            audit_log = AuditRepository(connection)
            entry_id = operation.entry_ids.get(self.label) or audit_log.add_entry(operation.actor, operation.action)
            if record_people:
                audit_log.add_people(entry_id, transaction.people.accessed_ids)
        operation.entry_ids[self.label] = entry_id

    @contextmanager
    def _begin_exclusive(self) -> Iterator[sql.Connection]:
        """On PostgreSQL the caller must also take a lock, to exclude other processes."""
        with self._write_lock, self._connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.path else "BEGIN")
            yield connection
            connection.exec_driver_sql("COMMIT")

    @contextmanager
    def _connect(self) -> Iterator[sql.Connection]:
        """Check out a connection, roll back what is uncommitted on exit, and translate database errors."""
        try:
            with self._engine.connect() as connection:
                try:
                    yield connection
                finally:
                    if not connection.invalidated:
                        connection.connection.rollback()
        except sql.exc.SQLAlchemyError as error:
            if isinstance(error, sql.exc.OperationalError | sql.exc.ProgrammingError):
                remedy = "check its location, permissions and free space"
            else:
                remedy = "check its location, or restore it from a backup"
            raise StorageError(
                f"The gallery {self.label} cannot be used ({_describe_error(error)}); {remedy}."
            ) from error
        except UnicodeDecodeError as error:  # SQLite's error message quotes the corrupt bytes
            raise create_corruption_error(f"the schema of {self.label} cannot be read") from error

    def _ensure_schema(self) -> None:
        with self._connect() as connection:
            if self._read_format_version(connection) == FORMAT_VERSION:
                return
        with self._begin_exclusive() as connection:
            if not self.path:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK_KEY})")
                self._install_pgvector(connection)
            version = self._read_format_version(connection)  # another process may have been first
            if version is None:
                self._create_schema(connection)
            elif version < FORMAT_VERSION:
                from mien.storage.migrations import upgrade_database  # Alembic is slow to import

                upgrade_database(connection, version)
            if not self.path:
                disable_statistics(connection)

    def _read_format_version(self, connection: sql.Connection) -> int | None:
        """Return the stored format version, or None if the database holds no gallery."""
        state = StateRepository(connection)
        if not state.has_table():
            return None
        version = state.get_format_version()
        if not isinstance(version, int) or version < 1:
            raise create_corruption_error(f"{self.label} has no valid format version")
        if version > FORMAT_VERSION:
            raise StorageError(f"{self.label} has format {version}, from a newer Mien; upgrade Mien to open it.")
        return version

    def _install_pgvector(self, connection: sql.Connection) -> None:
        try:
            connection.exec_driver_sql("CREATE EXTENSION IF NOT EXISTS vector")
        except sql.exc.DBAPIError as error:
            raise StorageError(
                f"{self.label} lacks pgvector, and Mien cannot install it ({_describe_error(error)}); "
                "have its administrator install pgvector and run `CREATE EXTENSION vector` in that database."
            ) from error

    def _create_schema(self, connection: sql.Connection) -> None:
        if self.path and sql.inspect(connection).get_table_names():
            raise StorageError(f"{self.label} is another program's database; choose another file.")
        metadata.create_all(connection)
        StateRepository(connection).initialize()
        if self.path:
            with suppress(OSError):  # a network share may manage permissions itself
                self.path.chmod(0o600)


def _describe_error(error: BaseException) -> str:
    """Return the first line of the driver's message for `error`."""
    return str(getattr(error, "orig", error)).strip().partition("\n")[0]
