"""A library with one corrupt value, in its database or its archive, raises `MienError` or gives no wrong name."""

import json
import shutil
import sqlite3
import zipfile
from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mien
from mien.gallery.archive import LabelEntry
from mien.storage.errors import StorageError
from mien.storage.schema import metadata
from mien.storage.types import ReviewStatus
from tests.fuzzing import JSON_VALUES
from tests.gallery.helpers import STORED_DIRECTORY, execute_sql

COLUMNS = st.sampled_from(metadata.sorted_tables).flatmap(lambda table: st.sampled_from(list(table.c))).map(str)
FLOAT32_NAN = b"\0\0\xc0\x7f"
CORRUPT_VALUES = ["x", FLOAT32_NAN, -1, 1e300]


def name_all_faces(library):
    library.name("Ada", faces=[face.id for face in library.faces()])


def find_similar(library):
    return library.find(like=library.faces()[0].id)


def get_names_by_face(library):
    """Return each named face's name, from the searches that must also serialize to valid JSON."""
    photos = library.find()
    visits = library.visits()
    json.dumps([record.to_json() for record in (*photos, *visits)], allow_nan=False)
    return {face.id: face.name for face in library.faces() if face.name}


@pytest.fixture(scope="module")
def intact_path(engine, tmp_path_factory):
    """A migrated and, if necessary, reindexed gallery, with an action to undo."""
    path = shutil.copy(STORED_DIRECTORY / "gallery-2-library.db", tmp_path_factory.mktemp("intact"))
    with mien.Gallery(path, engine) as gallery:
        mien.Library(gallery).counts()
    return path


@pytest.fixture(scope="module")
def intact_names(intact_path):
    with mien.Gallery(intact_path) as gallery:
        return get_names_by_face(mien.Library(gallery))


def copy_and_corrupt(intact_path, directory, qualified_column, value):
    path = shutil.copy(intact_path, directory)
    table, column = qualified_column.split(".")
    with suppress(sqlite3.IntegrityError):
        execute_sql(path, f'UPDATE OR IGNORE {table} SET "{column}" = ?', [value])
    return path


@pytest.mark.parametrize(
    ("column", "value", "operation"),
    [
        ("mien_undo_journal.snapshot", -1, mien.Library.undo),
        ("mien_undo_journal.snapshot", "{}", mien.Library.undo),
        ("mien_centroids.codes", FLOAT32_NAN, find_similar),
        ("mien_face_embeddings.embedding", FLOAT32_NAN, find_similar),
        ("mien_files.taken_at", "x", mien.Library.find),
        ("mien_file_paths.path", FLOAT32_NAN, mien.Library.find),
        ("mien_library_faces.box", FLOAT32_NAN, mien.Library.faces),
        ("mien_visits.start_time", 1e300, mien.Library.visits),
    ],
)
def test_corrupt_value_is_reported(engine, intact_path, tmp_path, column, value, operation):
    with (
        mien.Gallery(copy_and_corrupt(intact_path, tmp_path, column, value), engine) as gallery,
        pytest.raises(StorageError, match="damaged"),
    ):
        operation(mien.Library(gallery))


@settings(max_examples=settings().max_examples // 3)
@given(COLUMNS, st.sampled_from(CORRUPT_VALUES))
def test_corrupt_value_gives_no_wrong_name(engine, intact_path, intact_names, tmp_path_factory, column, value):
    directory = tmp_path_factory.mktemp("corrupt")
    path = copy_and_corrupt(intact_path, directory, column, value)
    with suppress(mien.MienError), mien.Gallery(path, engine) as gallery:
        library = mien.Library(gallery)
        with suppress(mien.MienError):
            names = get_names_by_face(library)
            if column not in ("mien_people.name", "mien_library_faces.id"):  # the values that are compared
                assert names.items() <= intact_names.items()
        # Every other operation must succeed or raise MienError.
        for operation in (
            library.counts,
            library.folders,
            lambda: (library.groups(), library.groups(ignored=True), library.questions(), library.people()),
            lambda: [(library.crop(face.id), library.find(like=face.id)) for face in library.faces(limit=1)],
            lambda: [library.path(photo.id) for photo in library.photos()],
            library.undo,
            lambda: name_all_faces(library),
            lambda: gallery.export_archive(directory / "out.zip"),
            lambda: library.expire(unnamed=timedelta(10**5), named=timedelta(10**5), max_bytes=1),
        ):
            with suppress(mien.MienError):
                operation()
        gallery.forget("Barack Obama")
        assert "Barack Obama" not in gallery.people()


@settings(max_examples=settings().max_examples // 2)
@given(st.sampled_from(sorted(LabelEntry.model_fields)), JSON_VALUES | st.sampled_from(list(ReviewStatus)))
def test_corrupt_archive_label_overrides_no_confirmation(engine, intact_path, tmp_path_factory, key, value):
    directory = tmp_path_factory.mktemp("modified")
    with (
        zipfile.ZipFile(STORED_DIRECTORY / "gallery-2.zip") as source,
        zipfile.ZipFile(directory / "modified.zip", "w") as target,
    ):
        target.writestr("gallery.json", source.read("gallery.json"))
        labels = [label | {key: value} for label in json.loads(source.read("decisions/0.json"))]
        target.writestr("decisions/0.json", json.dumps(labels))
    with mien.Gallery(shutil.copy(intact_path, directory), engine) as gallery:
        with suppress(mien.MienError):
            gallery.import_archive(directory / "modified.zip")
        library = mien.Library(gallery)
        assert "speech.jpg" in [photo.path.name for photo in library.find("Barack Obama")]
        assert [photo.path.name for photo in library.find("Grace Hopper")] == ["stranger.jpg"]
