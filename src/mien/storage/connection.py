"""Parsing a gallery's location, and creating the SQLAlchemy engine for it."""

import os
import re
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from mien.errors import GalleryError, check_type
from mien.io.files import StrPath
from mien.storage.errors import StorageError

_BUSY_TIMEOUT_SECONDS = 120
_POSTGRES_URL_PATTERN = re.compile(r"\s*postgres(ql)?(\+\w+)?://", re.IGNORECASE)
# Another URL scheme, a URL mangled by pathlib, or libpq settings. Used as a file name, it could expose a password.
_CONNECTION_STRING_PATTERN = re.compile(
    r"""[\s"']*([a-z][\w+.:-]+:/|(\w+=\S*\s+)*(host|dbname|user|password)=\S*(\s+\w+=|$))""", re.IGNORECASE
)
_URL_TEMPLATE = "postgresql://user:password@host:port/database"


def resolve_sqlite_path(location: StrPath) -> Path | None:
    """Return the absolute path that `location` names, or None if it is a PostgreSQL URL."""
    check_type(location, str | os.PathLike, "`location` as a path or a postgresql:// URL")
    if isinstance(location, str) and _POSTGRES_URL_PATTERN.match(location):
        return None
    if _CONNECTION_STRING_PATTERN.match(os.fsdecode(location)):
        raise GalleryError(
            f"The gallery location is an unsupported connection string; give a file path, or {_URL_TEMPLATE}."
        )
    return Path(location).expanduser().absolute()


def create_sqlite_engine(path: Path, *, create: bool) -> sql.Engine:
    """Return an engine for the file `path`. If the file is missing and `create` is set, create it with mode 0600."""
    try:
        if not path.exists():
            if not create:
                raise GalleryError(f"There is no gallery at {path}; enrol someone first, or check the path.")
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))
    except OSError as error:
        raise StorageError(f"The gallery {path} cannot be created ({error.strerror}); choose another path.") from error
    url = sql.URL.create("sqlite", database=str(path))
    engine = sql.create_engine(
        url, isolation_level="AUTOCOMMIT", connect_args={"timeout": _BUSY_TIMEOUT_SECONDS}, max_overflow=-1
    )

    @sql.event.listens_for(engine, "connect")
    def configure_connection(connection: Any, _: object) -> None:
        # The default rollback journal is deleted at each commit; a write-ahead log would retain forgotten faces.
        connection.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;")

    return engine


def create_postgres_engine(location: str) -> sql.Engine:
    """Return an engine for the PostgreSQL URL `location`. It always uses the psycopg driver."""
    try:
        import pgvector  # noqa: F401

        url = sql.make_url(location.strip()).set(drivername="postgresql+psycopg")
        if "@" in f"{url.host}{url.database}":  # the remainder of a password, which error messages would expose
            raise ValueError
        return sql.create_engine(url, isolation_level="AUTOCOMMIT", pool_pre_ping=True)
    except ImportError as error:
        raise GalleryError("A PostgreSQL gallery needs Mien's `postgres` extra; install it.") from error
    except (ValueError, sql.exc.ArgumentError) as error:
        raise GalleryError(
            f"The gallery URL is malformed; write {_URL_TEMPLATE}, with %40 for an @ in the password."
        ) from error
