import json
import os
import signal
import stat
import subprocess
import sys
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mien
from mien.gallery.archive import FaceEntry
from tests.fuzzing import JSON_VALUES, corrupt_bytes
from tests.gallery.helpers import create_incompatible_engine, identify_names, sqlite_only
from tests.sample_images import BIDEN_AND_OBAMA, COLLINS, DARK_SPEECH, HOPPER, OBAMA, SPEECH

INTERRUPTED_EXPORT_SCRIPT = """
import os, signal, sys, zipfile
signal_number = int(sys.argv.pop(1))
original_writestr = zipfile.ZipFile.writestr
signal.signal(signal.SIGHUP, signal.SIG_DFL)
def writestr(archive, name, *arguments):
    original_writestr(archive, name, *arguments)
    if name.endswith(".jpg"):
        os.kill(os.getpid(), signal_number)
zipfile.ZipFile.writestr = writestr
from mien.cli.main import main
main()
"""


@pytest.fixture(scope="module")
def archive_path(engine, tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive")
    with mien.Gallery(directory / "source.db", engine) as gallery:
        gallery.enroll("Barack Obama", OBAMA)
        gallery.export_archive(directory / "valid.zip")
    return directory / "valid.zip"


@pytest.fixture
def empty_gallery(engine, tmp_path):
    with mien.Gallery(tmp_path / "new.db", engine) as gallery:
        yield gallery


def test_gallery_and_archive_have_mode_0600(archive_path):
    paths = [archive_path, archive_path.with_name("source.db")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}


def test_archive_is_written_as_format_3(archive_path):
    with zipfile.ZipFile(archive_path) as archive:
        assert json.loads(archive.read("gallery.json"))["format"] == 3


@pytest.mark.parametrize("has_same_pack", [True, False])
def test_export_and_import_round_trip(gallery, engine, tmp_path, has_same_pack):
    gallery.add_person("No images yet")
    gallery.reject("Barack Obama", DARK_SPEECH)
    assert gallery.export_archive(tmp_path / "all.zip") == 3
    target_engine = engine if has_same_pack else create_incompatible_engine(engine, "other")
    with mien.Gallery(tmp_path / "new.db", target_engine) as target:
        assert [target.import_archive(tmp_path / "all.zip") for _ in range(2)] == [3, 0]
        assert target.counts() == gallery.counts()
        expected_faces = [(face.id, face.source) for face in gallery.faces()]
        assert [(face.id, face.source) for face in target.faces()] == expected_faces
        assert identify_names(target, BIDEN_AND_OBAMA, DARK_SPEECH) == [None, "Barack Obama", None]
        target.export_archive(tmp_path / "back.zip")
    gallery.forget(*gallery.people())
    assert gallery.import_archive(tmp_path / "back.zip") == 3
    assert identify_names(gallery, COLLINS) == ["Eileen Collins"]


def test_export_refuses_to_overwrite_gallery(empty_gallery, tmp_path):
    with pytest.raises(mien.GalleryError, match="itself"):
        empty_gallery.export_archive(tmp_path / "new.db")


@sqlite_only
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_interrupted_export_leaves_no_file(gallery, location, tmp_path, program, signal_number):
    arguments = [str(int(signal_number)), "export", tmp_path / "out/all.zip", "--gallery", location]
    assert subprocess.run([sys.executable, "-c", INTERRUPTED_EXPORT_SCRIPT, *arguments]).returncode == -signal_number
    if signal_number == signal.SIGKILL:
        assert len(os.listdir(tmp_path / "out")) == 1
        program("people", "--gallery", location)  # the next command removes the temporary file
    assert os.listdir(tmp_path / "out") == []


@given(st.sampled_from(["format", "people", "pack", *FaceEntry.model_fields]), JSON_VALUES)
def test_import_of_modified_field_is_atomic(engine, archive_path, tmp_path_factory, key, value):
    directory = tmp_path_factory.mktemp("modified")
    with zipfile.ZipFile(archive_path) as source, zipfile.ZipFile(directory / "modified.zip", "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith(".json") and key in json.loads(content):
                content = json.dumps(json.loads(content) | {key: value})
            target.writestr(name, content)
    with mien.Gallery(directory / "new.db", engine) as gallery:
        try:
            gallery.import_archive(directory / "modified.zip")
        except mien.MienError:
            assert gallery.people() == []
        else:
            assert gallery.identify(SPEECH)[0].name in (*gallery.people(), None)
            assert identify_names(gallery, HOPPER) == [None]


@pytest.mark.parametrize("length", [0, 10, 3000, -30])
def test_import_refuses_truncated_archive(empty_gallery, archive_path, tmp_path, length):
    (tmp_path / "truncated.zip").write_bytes(archive_path.read_bytes()[:length])
    with pytest.raises(mien.GalleryError, match="not a valid gallery archive"):
        empty_gallery.import_archive(tmp_path / "truncated.zip")


@pytest.mark.parametrize(
    ("name_suffix", "content", "compression", "expected_message"),
    [
        ("gallery.json", b" " * 20_000_000, zipfile.ZIP_DEFLATED, "times its size"),
        (".jpg", b"\0" * 3_000_000, zipfile.ZIP_STORED, "over 2 MB"),
        (".jpg", b"\0", zipfile.ZIP_BZIP2, "unsupported compression"),
        (".jpg", b"text", zipfile.ZIP_STORED, "not an image"),
        (".jpg", SPEECH.read_bytes(), zipfile.ZIP_STORED, "at most 320 px"),
        ("gallery.json", b"[" * 100_000, zipfile.ZIP_STORED, "not a valid gallery archive"),
        ("gallery.json", b'{"format": 4}', zipfile.ZIP_STORED, "newer Mien"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_import_refuses_invalid_member(
    empty_gallery, archive_path, tmp_path, name_suffix, content, compression, expected_message
):
    with zipfile.ZipFile(archive_path) as source, zipfile.ZipFile(tmp_path / "invalid.zip", "w", compression) as target:
        for name in source.namelist():
            target.writestr(name, content if name.endswith(name_suffix) else source.read(name))
    with pytest.raises(mien.GalleryError, match=expected_message):
        empty_gallery.import_archive(tmp_path / "invalid.zip")
    assert empty_gallery.people() == []


def test_corrupt_archive_is_imported_intact_or_refused(empty_gallery, archive_path, tmp_path, seed_count=40):
    for seed in range(seed_count):
        (tmp_path / "corrupt.zip").write_bytes(corrupt_bytes(archive_path.read_bytes(), seed))
        with suppress(mien.GalleryError):
            empty_gallery.import_archive(tmp_path / "corrupt.zip")
        assert empty_gallery.counts() in ({}, {"Barack Obama": 1})
