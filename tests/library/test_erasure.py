"""`forget` erases what it announced, all of it, and nothing else."""

import sqlite3
from base64 import b64encode
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

import mien
from mien.cli.commands import removal
from mien.gallery.samples import create_sample
from mien.library.labels import compute_naming_threshold
from mien.storage.database import Database
from tests.gallery.helpers import execute_sql, postgres_only, sqlite_only
from tests.sample_images import COLLINS, OBAMA, SPEECH, read_pixels


def record_doubtful_visit(library, name):
    """Record a visit that scores half a step under the threshold for the only enrolled face of `name`."""
    gallery = library.gallery
    face = gallery.engine.main_face(OBAMA)
    direction = np.random.default_rng(0).normal(size=len(face.embedding))
    direction -= direction @ face.embedding * face.embedding
    direction /= np.linalg.norm(direction)
    probes = [
        replace(face, embedding=(np.cos(angle) * face.embedding + np.sin(angle) * direction).astype(np.float32))
        for angle in np.linspace(0.5, 1.6, 100)
    ]
    with gallery.session.database.begin_read() as transaction:
        expected_score = compute_naming_threshold(transaction) - 0.5
    scores = np.array(gallery.compare(probes, gallery.faces(name)[0].id))
    timestamp = datetime.now(UTC)
    return library.record(
        "gate", read_pixels(OBAMA), probes[abs(scores - expected_score).argmin()], start=timestamp, end=timestamp
    )


@sqlite_only
@pytest.mark.parametrize("include_doubtful", [False, True])
def test_forget_erases_previewed_faces_and_chosen_doubtful_ones(library, engine, include_doubtful):
    gallery = library.gallery
    gallery.enroll("Barack Obama", OBAMA)
    timestamp = datetime.now(UTC)
    library.record("door", SPEECH, engine.main_face(SPEECH), start=timestamp, end=timestamp, name="Barack Obama")
    doubtful_visit = record_doubtful_visit(library, "Barack Obama")
    preview = gallery.preview_forget("Barack Obama")
    assert preview == mien.ForgetPreview(enrolled_faces=1, faces=3, photos=3, visits=1, doubtful=(doubtful_visit.face,))
    assert [group.suggestion for group in library.questions(cameras=True)] == ["Barack Obama"]

    (other_face,) = [photo.faces[0] for photo in library.photos() if photo.path.name == "stranger.jpg"]
    with pytest.raises(mien.NotFoundError, match="not a doubtful face"):
        gallery.forget("Barack Obama", faces=[other_face.id])
    gallery.forget("Barack Obama", faces=[doubtful_visit.id] if include_doubtful else [])
    assert library.counts()["faces"] == 2
    assert [visit.id for visit in library.visits()] == ([] if include_doubtful else [doubtful_visit.id])


def test_forget_finds_faces_that_are_not_clustered_yet(library, location):
    library.gallery.enroll("Barack Obama", OBAMA)
    execute_sql(location, "UPDATE mien_library_faces SET cluster_id = NULL")
    execute_sql(location, "DELETE FROM mien_centroids")
    execute_sql(location, "DELETE FROM mien_clusters")
    with mien.Gallery(location) as gallery:
        gallery.forget("Barack Obama")
    library.index()
    assert len(library.faces()) == 2


@sqlite_only
def test_forget_reaches_removed_person(library, location):
    gallery = library.gallery
    crop = gallery.crop(gallery.enroll("Zebedee", OBAMA).id)
    gallery.remove_person("Zebedee")
    assert b64encode(crop)[900:940] in Path(location).read_bytes()
    gallery.forget("zebedee")
    content = Path(location).read_bytes()
    assert b64encode(crop)[900:940] not in content
    assert b"zebedee" not in content.lower()
    assert len(library.faces()) == 2


@sqlite_only
def test_forgetting_removed_name_keeps_faces_enrolled_under_another_name(library, location):
    gallery = library.gallery
    gallery.enroll("Zebedee", OBAMA)
    gallery.remove_person("Zebedee")
    gallery.enroll("Barack Obama", OBAMA)
    expected_names = {face.id: face.name for face in library.faces()}
    assert list(expected_names.values()).count("Barack Obama") == 3
    gallery.forget("Zebedee")
    assert {face.id: face.name for face in library.faces()} == expected_names
    assert b"zebedee" not in Path(location).read_bytes().lower()


def test_forgetting_removed_person_ignores_their_rejections_of_others(library):
    gallery = library.gallery
    gallery.enroll("Eileen Collins", COLLINS)
    gallery.enroll("Zebedee", OBAMA)
    gallery.reject("Zebedee", COLLINS)
    gallery.remove_person("Zebedee")
    with pytest.raises(mien.NotFoundError, match="'Zebedee' was removed"):
        gallery.preview_forget("Zebedee")
    gallery.forget("Zebedee")
    assert len(library.faces()) == 2


def test_erased_face_leaves_undo_journal(gallery, tmp_path):
    library = mien.Library(gallery)
    face = gallery.faces("Eileen Collins")[0]
    crop = gallery.crop(face.id)
    gallery.withdraw(face.id)
    gallery.remove(gallery.enroll("Eileen Collins", COLLINS).id)
    assert b64encode(crop)[900:940] not in (tmp_path / "people.db").read_bytes()
    assert [action.description for action in library.actions()] == ["Enrol a face as Barack Obama"]


def test_corrupt_undo_record_does_not_prevent_erasure(gallery, tmp_path):
    execute_sql(tmp_path / "people.db", "UPDATE mien_undo_journal SET snapshot = replace(snapshot, 'renaming', 'x')")
    gallery.remove(gallery.faces("Eileen Collins")[0].id)
    assert [action.description for action in mien.Library(gallery).actions()] == ["Enrol a face as Barack Obama"]


@sqlite_only
def test_erasing_enrolled_face_does_not_rewrite_library(library, location):
    face = library.gallery.enroll("Eileen Collins", COLLINS)
    crop = library.gallery.crop(face.id)
    execute_sql(location, "UPDATE mien_face_embeddings SET jpeg = randomblob(1000000)")
    old_content = np.fromfile(location, np.uint8).reshape(-1, 4096)
    library.gallery.remove(face.id)
    new_content = np.fromfile(location, np.uint8).reshape(-1, 4096)
    assert (old_content != new_content[: len(old_content)]).any(axis=1).sum() < 60 < len(old_content) / 20
    assert crop[900:940] not in new_content.tobytes()


@pytest.mark.parametrize("secure_delete", ["ON", "OFF"])
def test_purge_removes_copies_left_by_rebalancing(tmp_path, secure_delete):
    path = tmp_path / "gallery.db"
    rng = np.random.default_rng(0)
    names = [f"<{rng.bytes(8).hex()}>" for _ in range(3000)]
    deleted_names = [name for name in names if rng.random() < 0.8]
    with closing(Database(path, create=True)) as database, closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA secure_delete = {secure_delete}")
        with connection:
            connection.executemany("INSERT INTO mien_people (name, key) VALUES (?1, ?1)", zip(names))
            connection.executemany("DELETE FROM mien_people WHERE key = ?", zip(deleted_names))

        def count_remaining_copies():
            content = path.read_bytes()
            return sum(name.encode() in content for name in deleted_names)

        assert count_remaining_copies() > 0
        database.purge_deleted_rows(include_library=True)
        with connection:  # it must not write back the pages that it had cached
            connection.execute("UPDATE mien_people SET name = upper(name)")
        assert count_remaining_copies() == 0
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert {key for (key,) in connection.execute("SELECT key FROM mien_people")} == set(names) - set(deleted_names)


@postgres_only
@pytest.mark.parametrize("has_old_statistics", [False, True])
def test_postgres_statistics_hold_no_name_or_embedding(location, engine, has_old_statistics):
    psycopg = pytest.importorskip("psycopg")
    query = "SELECT attname FROM pg_stats WHERE tablename LIKE 'mien%' AND attname IN ('name', 'key', 'embedding')"
    sample = create_sample(engine, OBAMA)
    with mien.Gallery(location, engine) as gallery, psycopg.connect(location, autocommit=True) as connection:
        for name in ("Ada", "Bo"):
            gallery.add(name, replace(sample, id=name), force=True)
        if has_old_statistics:
            connection.execute("ALTER TABLE mien_people ALTER name SET STATISTICS -1")
            connection.execute("ALTER TABLE mien_faces ALTER embedding SET STATISTICS -1")
        connection.execute("ANALYZE")
        assert len(connection.execute(query).fetchall()) == (2 if has_old_statistics else 0)
        gallery.forget("Ada", "Bo")
        assert connection.execute(query).fetchall() == []


@pytest.mark.parametrize(
    ("answers", "expected_people", "expected_visit_count"),
    [
        ([], ["Barack Obama", "Eileen Collins"], 1),
        (["rename", "Barry"], ["Barry", "Eileen Collins"], 1),
        (["remove"], ["Eileen Collins"], 1),
        (["forget", "n"], ["Eileen Collins"], 1),
        (["forget", "y"], ["Eileen Collins"], 0),
    ],
)
def test_forget_command_asks_in_terminal(
    gallery, command, tmp_path, monkeypatch, answers, expected_people, expected_visit_count
):
    library = mien.Library(gallery)
    record_doubtful_visit(library, "Barack Obama")
    remaining_answers = iter(answers)
    monkeypatch.setattr(removal, "_is_interactive", lambda: True)
    monkeypatch.setattr(removal.typer, "prompt", lambda _, default=None: next(remaining_answers, default))
    monkeypatch.setattr(removal.typer, "confirm", lambda _: next(remaining_answers) == "y")
    output = command("forget", "Barack Obama", "--gallery", tmp_path / "people.db").output
    assert "This erases 1 enrolled face, 0 faces in 0 photographs, and 0 visits." in output
    assert "a visit to gate" in output
    assert gallery.people() == expected_people
    assert len(library.visits()) == expected_visit_count


def test_remove_undo_and_dry_run_commands(gallery, command, tmp_path):
    def run(*arguments):
        return command(*arguments, "--gallery", tmp_path / "people.db").output

    assert "1 enrolled face" in run("forget", "Barack Obama", "--dry-run")
    assert "mien undo 3" in run("remove", "Barack Obama")
    assert gallery.people() == ["Eileen Collins"]
    assert run("undo", "--list").splitlines()[0].endswith("Remove Barack Obama")
    assert run("undo") == "Undone: Remove Barack Obama.\n"
    assert gallery.counts() == {"Barack Obama": 1, "Eileen Collins": 1}
