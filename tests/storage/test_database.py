"""Opening a database, detecting corruption, and erasing bytes from disk."""

import os
import shutil
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pytest
import sqlalchemy as sql

import mien
from mien.storage.errors import IncompleteErasureError, StorageError
from tests.fuzzing import corrupt_bytes
from tests.gallery.helpers import execute_sql, identify_names, postgres_only, simulate_full_disk, sqlite_only
from tests.sample_images import COLLINS, HOPPER, OBAMA, SPEECH


@pytest.fixture
def unprivileged_url(postgres_url):
    """`postgres_url` for a role that may read, write and create tables, but is not a superuser."""
    role = f"user_{uuid4().hex}"
    execute_sql(postgres_url, f"CREATE ROLE {role} LOGIN PASSWORD 'test' IN ROLE pg_read_all_data, pg_write_all_data")
    execute_sql(postgres_url, f"GRANT CREATE ON SCHEMA public TO {role}")
    yield sql.make_url(postgres_url).set(username=role, password="test").render_as_string(hide_password=False)
    execute_sql(postgres_url, f"DROP OWNED BY {role}; DROP ROLE {role}")


@sqlite_only
@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [("UPDATE mien_state SET format = 99", "newer Mien"), ("DROP TABLE mien_state", "another program")],
)
def test_unknown_database_is_refused_and_unchanged(gallery, location, statement, expected_message):
    execute_sql(location, statement)
    original_content = Path(location).read_bytes()
    with pytest.raises(mien.GalleryError, match=expected_message):
        mien.Gallery(location)
    assert Path(location).read_bytes() == original_content


def test_path_that_is_not_a_database_is_refused(tmp_path):
    image_path = Path(shutil.copy(OBAMA, tmp_path))
    for location in (image_path, image_path / "child.db", tmp_path):
        with pytest.raises(mien.GalleryError, match="cannot be"):
            mien.Gallery(location)
    assert image_path.read_bytes() == OBAMA.read_bytes()


def test_connection_error_omits_password(tmp_path):
    with pytest.raises(mien.GalleryError) as error:
        mien.Gallery(f"postgresql://ada:secret@/people?host={tmp_path}&password=secret")
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    "connection_string",
    [
        "mysql://ada:secret@host/db",
        "jdbc:postgresql://host/db?password=secret",
        "'postgresql://ada:secret@host/db'",
        Path("postgresql://ada:secret@host/db"),
        "host=db user=ada password=secret",
        "postgresql://ada:top@secret@host/db",
    ],
)
def test_connection_string_is_never_used_as_file_name(tmp_path, monkeypatch, connection_string):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(mien.GalleryError, match="postgresql://user") as error:
        mien.Gallery(connection_string)
    assert "secret" not in str(error.value)
    assert os.listdir() == []


@postgres_only
@pytest.mark.parametrize("scheme", ["postgresql+psycopg", "postgresql+psycopg2", "postgres", " PostgreSQL"])
def test_postgres_scheme_variants_are_accepted(gallery, location, scheme):
    with mien.Gallery(scheme + location[location.index("://") :]) as reopened:
        assert reopened.people() == gallery.people()


def test_missing_pgvector_error_names_the_command(postgres_url, unprivileged_url):
    with pytest.raises(mien.GalleryError, match=r"administrator.*CREATE EXTENSION vector"):
        mien.Gallery(unprivileged_url)
    execute_sql(postgres_url, "CREATE EXTENSION vector")
    with mien.Gallery(unprivileged_url) as gallery:
        gallery.add_person("Ada")
        gallery.forget("Ada")
        assert gallery.people() == []


def test_gallery_is_created_where_chmod_fails(engine, tmp_path, monkeypatch):
    def raise_permission_error(*_, **__):
        raise PermissionError

    monkeypatch.setattr(Path, "chmod", raise_permission_error)
    with mien.Gallery(tmp_path / "shared.db", engine) as gallery:
        gallery.enroll("Barack Obama", OBAMA)
        assert identify_names(gallery, SPEECH) == ["Barack Obama"]


@sqlite_only
def test_corrupt_file_is_refused_or_names_no_impostor(gallery, location, engine, tmp_path, seed_count=100):
    content = Path(location).read_bytes()
    impostor_faces = engine.analyze(HOPPER)
    error_count = 0
    for seed in range(seed_count):
        (tmp_path / "corrupt.db").write_bytes(corrupt_bytes(content, seed))
        try:
            with mien.Gallery(tmp_path / "corrupt.db", engine) as corrupt_gallery:
                assert corrupt_gallery.identify_faces(impostor_faces)[0].name is None
                corrupt_gallery.counts()
                corrupt_gallery.faces()
                corrupt_gallery.export_archive(tmp_path / "out.zip")
        except mien.GalleryError:
            error_count += 1
    assert 0 < error_count < seed_count


@sqlite_only
def test_corrupt_embedding_is_detected_and_can_be_forgotten(gallery, location, engine):
    execute_sql(location, "UPDATE mien_faces SET embedding = ?", [engine.main_face(HOPPER).embedding * 1e9])
    with mien.Gallery(location, engine) as reopened:
        with pytest.raises(StorageError, match="damaged"):
            reopened.identify(HOPPER)
        reopened.forget("Barack Obama", "Eileen Collins")
        assert identify_names(reopened, HOPPER) == [None]


@sqlite_only
def test_added_and_missing_conditions_are_tolerated(gallery, location, engine):
    execute_sql(location, "UPDATE mien_faces SET conditions = json_set(json_remove(conditions, '$.noise'), '$.fog', 1)")
    with mien.Gallery(location, engine) as reopened:
        assert identify_names(reopened, SPEECH) == ["Barack Obama"]


def test_forget_leaves_no_byte_of_the_person(engine, tmp_path):
    with mien.Gallery(tmp_path / "people.db", engine) as gallery:
        face = gallery.enroll("Grace Hopper", HOPPER)
        for index in range(20):
            gallery.enroll(f"Other {index}", COLLINS, force=True)
        gallery.rename("Grace Hopper", "Amazing Grace")
        fragments = [
            b"Amazing Grace",
            b"amazing grace",
            face.id.encode(),
            b"stranger.jpg",
            gallery.crop(face.id)[1000:1032],
            engine.main_face(HOPPER).embedding.tobytes()[:16],
        ]
        assert all(fragment in (tmp_path / "people.db").read_bytes() for fragment in fragments)
        gallery.forget("Amazing Grace")
        remaining_bytes = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        assert not any(fragment in remaining_bytes for fragment in [*fragments, b"Grace Hopper"])


@sqlite_only
def test_forget_reports_failed_purge_on_full_disk(gallery, monkeypatch):
    database = gallery.session.database
    monkeypatch.setattr(database, "purge_deleted_rows", simulate_full_disk()(database.purge_deleted_rows))
    with pytest.raises(IncompleteErasureError, match="has left the gallery") as error:
        gallery.forget("Barack Obama")
    assert "backup" not in str(error.value)
    assert gallery.people() == ["Eileen Collins"]


@postgres_only
def test_forget_reports_role_that_cannot_vacuum(gallery, unprivileged_url):
    with mien.Gallery(unprivileged_url) as unprivileged, pytest.raises(IncompleteErasureError, match="owner"):
        unprivileged.forget("Barack Obama")
    assert gallery.people() == ["Eileen Collins"]


@postgres_only
def test_forget_reports_older_open_transaction(gallery, location):
    with closing(pytest.importorskip("psycopg").connect(location, autocommit=True)) as connection:
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        with pytest.raises(IncompleteErasureError, match="older transaction"):
            gallery.forget("Barack Obama")
        connection.execute("COMMIT")
    gallery.forget("Eileen Collins")
