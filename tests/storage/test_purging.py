"""Scrubbing an SQLite file while other connections use it."""

import os
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from mien.storage import connection as storage_connection
from mien.storage.database import Database
from mien.storage.errors import IncompleteErasureError
from mien.storage.sqlite_pages import PageScrubber

# Writes a row, waits for a line on stdin, and commits.
WRITER_SCRIPT = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], timeout=0)
try:
    connection.execute("INSERT INTO mien_people (name, key) VALUES ('Ada', 'ada')")
except sqlite3.OperationalError:
    sys.exit(print("locked"))
print("writing", flush=True)
input()
connection.commit()
"""


@pytest.fixture
def database(tmp_path, monkeypatch):
    monkeypatch.setattr(storage_connection, "_BUSY_TIMEOUT_SECONDS", 0.2)
    with closing(Database(tmp_path / "gallery.db", create=True)) as database:
        yield database


def start_writer(path):
    command = [sys.executable, "-c", WRITER_SCRIPT, path]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_other_process_cannot_write_during_scrubbing(database, monkeypatch):
    outputs = []
    monkeypatch.setattr(
        PageScrubber, "scrub_freelist", lambda _: outputs.append(start_writer(database.path).communicate("\n")[0])
    )
    database.purge_deleted_rows(include_library=True)
    assert outputs == ["locked\n"]


@pytest.mark.skipif(os.name != "posix", reason="only POSIX releases locks when another descriptor is closed")
def test_writer_that_starts_once_descriptor_is_closed_keeps_its_journal(database, monkeypatch):
    close_descriptor = os.close
    writers = []

    def close_and_start_writer(descriptor):
        monkeypatch.setattr(os, "close", close_descriptor)
        close_descriptor(descriptor)
        writers.append(cleanup.enter_context(start_writer(database.path)))
        assert writers[0].stdout.readline() == "writing\n"

    with ExitStack() as cleanup:
        monkeypatch.setattr(os, "close", close_and_start_writer)
        database.purge_deleted_rows(include_library=True)
        assert os.path.getsize(f"{database.path}-journal") > 0
        writers[0].communicate("\n")
    assert writers[0].returncode == 0
    with database.begin_read() as transaction:
        assert list(transaction.people.get_names().values()) == ["Ada"]


def test_interrupted_scrubbing_leaves_valid_unlocked_file(database, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(PageScrubber, "scrub_freelist", interrupt)
    with pytest.raises(KeyboardInterrupt):
        database.purge_deleted_rows(include_library=True)
    assert start_writer(database.path).communicate("\n")[0] == "writing\n"
    with closing(sqlite3.connect(database.path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize("has_reader", [False, True])
def test_write_ahead_log_enabled_by_another_program_is_purged_or_reported(database, has_reader):
    with closing(sqlite3.connect(database.path, autocommit=True)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("INSERT INTO mien_people (name, key) VALUES ('Deleted Name', 'deleted')")
        connection.execute("DELETE FROM mien_people")
        if has_reader:
            connection.execute("BEGIN")
            connection.execute("SELECT * FROM mien_people").fetchall()
            with pytest.raises(IncompleteErasureError, match="write-ahead log"):
                database.purge_deleted_rows(include_library=True)
        else:
            database.purge_deleted_rows(include_library=True)
            assert not any(b"Deleted Name" in path.read_bytes() for path in database.path.parent.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot replace an open file")
def test_file_that_replaced_open_database_is_not_scrubbed(database, tmp_path):
    backup_path = tmp_path / "backup.db"
    Database(backup_path, create=True).close()
    with closing(sqlite3.connect(backup_path, autocommit=True)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute("INSERT INTO mien_people (name, key) VALUES ('Ada', 'ada')")
        connection.execute("DELETE FROM mien_people WHERE key = 'ada'")
    content = backup_path.read_bytes()
    backup_path.replace(database.path)
    with pytest.raises(IncompleteErasureError):
        database.purge_deleted_rows(include_library=True)
    assert database.path.read_bytes() == content
