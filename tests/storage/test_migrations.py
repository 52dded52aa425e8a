"""Galleries and archives of earlier formats, as earlier releases wrote them to tests/stored/.

gallery-1: two people.
gallery-1-rejection: also a person without faces, and speech.jpg rejected as Barack Obama.
gallery-2: the sample photos and a visit. It has no retention table.
gallery-2-library: the sample photos, with rows in every table and an undo history.
"""

import json
import shutil
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

import mien
from mien.storage.errors import StorageError
from mien.storage.schema import FORMAT_VERSION, metadata
from tests.gallery.helpers import STORED_DIRECTORY, execute_sql, identify_names, postgres_only
from tests.sample_images import BIDEN_AND_OBAMA, COLLINS, HOPPER, OBAMA, PEOPLE_DIRECTORY, PHOTOS_DIRECTORY, SPEECH

FORMAT_1_COUNTS = {"Barack Obama": 1, "Eileen Collins": 1, "No pictures yet": 0}
VISIT_START = datetime(2026, 5, 31, 18, 30, tzinfo=UTC)
# (name, is_confirmed, is_ignored) of each face. The second face of two-people.jpg was forgotten.
FORMAT_2_LABELS = {
    "speech.jpg": [("Barack Obama", True, False)],
    "two-people.jpg": [("Barack Obama", False, False)],
    "speech-in-the-dark.jpg": [(None, False, True)],
    "stranger.jpg": [(None, False, False)],
}
KILL_AT_STATEMENT_SCRIPT = """
import os, signal, sys, sqlalchemy, mien
@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def kill(connection, cursor, statement, *_):
    if statement.startswith(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
mien.Gallery(sys.argv[1]).engine
"""


def restore_gallery(name, location):
    if location.startswith("postgresql"):
        execute_sql(location, (STORED_DIRECTORY / f"{name}.sql").read_text())
    else:
        shutil.copy(STORED_DIRECTORY / f"{name}.db", location)
    return location


def kill_at_statement(location, statement_prefix):
    """Open `location` in a process that is killed right after the first statement with `statement_prefix`."""
    result = subprocess.run([sys.executable, "-c", KILL_AT_STATEMENT_SCRIPT, location, statement_prefix])
    assert result.returncode == -signal.SIGKILL


def create_sql_engine(location):
    if location.startswith("postgresql"):
        url = sql.make_url(location).set(drivername="postgresql+psycopg")
    else:
        url = sql.URL.create("sqlite", database=location)
    return sql.create_engine(url, poolclass=sql.NullPool)


def read_all_rows(location):
    """Return the raw rows of every table, by table name."""
    with create_sql_engine(location).connect() as connection:
        table_names = sql.inspect(connection).get_table_names()
        return {name: connection.exec_driver_sql(f"SELECT * FROM {name}").all() for name in table_names}


def get_labels(library):
    labels = {}
    for photo in library.photos():
        labels[photo.path.name] = [(face.name, face.is_confirmed, face.is_ignored) for face in photo.faces]
    return labels


def assert_format_1_content(gallery):
    assert gallery.counts() == FORMAT_1_COUNTS
    assert identify_names(gallery, OBAMA, COLLINS, SPEECH, HOPPER) == ["Barack Obama", "Eileen Collins", None, None]


def assert_format_2_content(gallery):
    assert gallery.counts() == FORMAT_1_COUNTS
    assert [rejection.name for rejection in gallery.rejections()] == ["Barack Obama"]
    assert identify_names(gallery, OBAMA, COLLINS, HOPPER) == ["Barack Obama", "Eileen Collins", None]
    assert get_labels(mien.Library(gallery)) == FORMAT_2_LABELS


@pytest.mark.parametrize("name", ["gallery-1-rejection", "gallery-2-library"])
def test_migrated_schema_equals_new_schema(location, name):
    mien.Gallery(restore_gallery(name, location)).close()
    with create_sql_engine(location).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        assert connection.scalar(sql.text("SELECT format FROM mien_state")) == FORMAT_VERSION


@postgres_only
def test_migrated_postgres_object_names_equal_new_ones(location):
    def get_object_names():
        query = (
            "SELECT relname FROM pg_class WHERE starts_with(relname, 'mien') UNION "
            "SELECT conname FROM pg_constraint WHERE starts_with(conname, 'mien') AND contype <> 'n'"
        )
        mien.Gallery(location).close()
        with create_sql_engine(location).connect() as connection:
            return set(connection.scalars(sql.text(query)))

    expected_names = get_object_names()
    execute_sql(location, f"DROP TABLE {', '.join(metadata.tables)}")
    restore_gallery("gallery-2-library", location)
    assert get_object_names() == expected_names


def test_opening_current_format_does_not_import_alembic(tmp_path):
    script = "import sys, mien; [mien.Gallery(sys.argv[1]).close() for _ in range(2)]; print('alembic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "new.db"], text=True) == "False\n"


@pytest.mark.parametrize(
    ("name", "statement_prefix"),
    [
        ("gallery-1-rejection", "UPDATE mien_state SET format = 2"),
        ("gallery-2-library", "ALTER TABLE mien_sightings RENAME"),
        ("gallery-2-library", "UPDATE mien_state SET format = 3"),
    ],
)
def test_killed_migration_changes_nothing(location, name, statement_prefix):
    original_rows = read_all_rows(restore_gallery(name, location))
    kill_at_statement(location, statement_prefix)
    assert read_all_rows(location) == original_rows
    with mien.Gallery(location) as gallery:
        assert gallery.counts()["Barack Obama"] == 1


def test_concurrent_opens_migrate_once(location):
    def count_faces(_):
        with mien.Gallery(location) as gallery:
            return gallery.counts()

    restore_gallery("gallery-1-rejection", location)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_faces, range(4))) == [FORMAT_1_COUNTS] * 4


def test_earliest_gallery_and_archive_open(engine, tmp_path):
    with (
        mien.Gallery(shutil.copy(STORED_DIRECTORY / "gallery-1.db", tmp_path), engine) as migrated,
        mien.Gallery(tmp_path / "new.db", engine) as imported,
    ):
        imported.import_archive(STORED_DIRECTORY / "gallery-1.zip")
        for gallery in (migrated, imported):
            assert gallery.people() == ["Barack Obama", "Eileen Collins"]
            assert identify_names(gallery, SPEECH) == ["Barack Obama"]


def test_format_1_gallery_keeps_content_and_accepts_changes(location, engine):
    with mien.Gallery(restore_gallery("gallery-1-rejection", location), engine) as gallery:
        assert_format_1_content(gallery)
        gallery.enroll("Grace Hopper", HOPPER)
        gallery.forget("Eileen Collins")
        assert identify_names(gallery, HOPPER, COLLINS) == ["Grace Hopper", None]


def test_format_1_archive_keeps_content(location, engine):
    with mien.Gallery(location, engine) as gallery:
        assert gallery.import_archive(STORED_DIRECTORY / "gallery-1-rejection.zip") == 3
        assert_format_1_content(gallery)


def test_format_1_measures_map_to_named_conditions(location):
    with zipfile.ZipFile(STORED_DIRECTORY / "gallery-1-rejection.zip") as archive:
        entries = [json.loads(archive.read(name)) for name in archive.namelist()[1::2]]
    restore_gallery("gallery-1-rejection", location)
    with mien.Gallery(location) as gallery, gallery.session.database.begin_read() as transaction:
        named_samples = list(transaction.enrolled_faces.iterate_samples())
    for entry, (name, sample) in zip(entries, named_samples, strict=True):
        template = sample.template
        noise, blur, *_, cut_off, quality = entry["measures"]
        assert (name, sample.is_example, template.quality) == (entry["name"], entry["is_example"], quality)
        assert template.conditions == template.conditions._replace(noise=noise, blur=blur, cut_off=cut_off)
        np.testing.assert_allclose(template.embedding, entry["vectors"][0], atol=1e-6)


def test_corrupt_format_1_face_does_not_block_migration(tmp_path):
    path = shutil.copy(STORED_DIRECTORY / "gallery-1.db", tmp_path)
    execute_sql(path, "UPDATE mien_faces SET measures = x'00' WHERE number = 1")
    with mien.Gallery(path) as gallery:
        corrupt_name, intact_name = (face.name for face in gallery.faces())
        with pytest.raises(StorageError, match="damaged"):
            gallery.identify(HOPPER)
        gallery.forget(corrupt_name)
        assert identify_names(gallery, PEOPLE_DIRECTORY / f"{intact_name}.jpg") == [intact_name]


def test_automatic_reindex_logs_progress_and_survives_kill(location, engine, program):
    mien.Gallery(restore_gallery("gallery-1-rejection", location)).close()
    kill_at_statement(location, "UPDATE mien_state SET pack")
    result = program("identify", COLLINS, "--gallery", location)
    assert "Reindexed 3 of 3 faces" in result.stderr
    assert "Eileen Collins" in result.stdout
    with mien.Gallery(location, engine) as gallery:
        assert_format_1_content(gallery)


@pytest.mark.parametrize("has_outdated_weights", [False, True])
def test_format_2_gallery_keeps_content(engine, tmp_path, has_outdated_weights):
    path = shutil.copy(STORED_DIRECTORY / "gallery-2.db", tmp_path)
    if has_outdated_weights:
        execute_sql(path, "UPDATE mien_state SET pack = 'earlier weights'")
    with mien.Gallery(path, engine) as gallery:
        assert_format_2_content(gallery)
        library = mien.Library(gallery)
        (visit,) = library.visits()
        assert (visit.camera, visit.name, visit.start) == ("door", "Eileen Collins", VISIT_START)
        assert library.frame(visit.id).startswith(b"\xff\xd8")
        assert library.folders() == [Path("/photos")]
        assert library.index(PHOTOS_DIRECTORY).read == 0  # each file is recognized by its digest


def test_format_2_archive_keeps_people_and_decisions(location, engine):
    with mien.Gallery(location, engine) as gallery:
        assert gallery.import_archive(STORED_DIRECTORY / "gallery-2.zip") == 3
        mien.Library(gallery).index(PHOTOS_DIRECTORY)
        assert_format_2_content(gallery)


def test_format_2_library_keeps_decisions_and_undo_history(location, engine, tmp_path):
    with mien.Gallery(restore_gallery("gallery-2-library", location), engine) as gallery:
        library = mien.Library(gallery)
        assert get_labels(library) == FORMAT_2_LABELS | {"stranger.jpg": [("Grace Hopper", True, False)]}
        (visit,) = library.visits()
        assert (visit.name, visit.start, visit.score) == ("Eileen Collins", VISIT_START, 7)
        assert library.frame(visit.id) == b"\xff\xd8frame"

        library.undo()  # ignoring the dark photo
        library.undo()  # naming Grace Hopper
        expected_labels = FORMAT_2_LABELS | {"speech-in-the-dark.jpg": [("Barack Obama", False, False)]}
        assert get_labels(library) == expected_labels
        assert gallery.people() == ["Barack Obama", "Eileen Collins"]
        with gallery.session.database.begin_read() as transaction:
            (face,) = library.find(like=HOPPER)[0].faces
            person_id = transaction.people.get_id("Eileen Collins")
            assert transaction.negative_labels.get_for_faces([face.id]) == [(face.id, person_id)]
            assert len(transaction.forgotten_names.get_hashes()) == 1

        # A deleted file gets its label back, and the forgotten face does not return.
        directory = tmp_path / "returned"
        directory.mkdir()
        shutil.copy(COLLINS, directory / "absent.jpg")
        shutil.copy(BIDEN_AND_OBAMA, directory)
        library.remove_folder(library.folders()[0])
        assert library.index(directory).read == 2
        assert get_labels(library) == {
            "absent.jpg": [("Eileen Collins", True, False)],
            "two-people.jpg": [("Barack Obama", False, False)],
        }
