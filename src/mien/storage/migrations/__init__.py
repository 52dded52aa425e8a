"""Alembic migrations. Import this package only to migrate: importing Alembic is slow.

A revision's id is its format version. The current version is stored in `mien_state.format`, which every release
reads, instead of in a separate Alembic version table. A migration spells out its own table and column names and does
not import `schema`, which describes only the latest format.
"""

import threading
from pathlib import Path

import sqlalchemy as sql
from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

_proxy_lock = threading.Lock()  # `alembic.op` is global to the process


def upgrade_database(connection: sql.Connection, stored_version: int) -> None:
    """Apply every revision after `stored_version`.

    The caller holds a transaction on `connection`. DDL is transactional in both SQLite and PostgreSQL, so a process
    that is killed midway leaves the database unchanged.
    """
    with _proxy_lock, Operations.context(MigrationContext.configure(connection)) as operations:
        scripts = ScriptDirectory(Path(__file__).parent).iterate_revisions("head", str(stored_version))
        for script in reversed(list(scripts)):
            script.module.upgrade()
            operations.execute(f"UPDATE mien_state SET format = {int(script.revision)}")
