import os
import subprocess
import sys

import pytest

from mien.io.files import format_path, remove_stale_temporary_files, write_atomically


@pytest.fixture
def cache_directory(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("MIEN_CACHE", str(directory))
    return directory


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def test_cleanup_spares_write_in_progress(tmp_path, cache_directory):
    with write_atomically(tmp_path / "a.txt") as temporary_path:
        temporary_path.write_text("content")
        remove_stale_temporary_files()
    assert (tmp_path / "a.txt").read_text() == "content"
    assert list_files(cache_directory) == []


def test_cleanup_removes_temporary_file_of_killed_process(tmp_path, cache_directory):
    script = "import os, sys, mien.io.files\nwith mien.io.files.write_atomically(sys.argv[1]): os._exit(0)"
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.txt"], check=True)
    assert len(list_files(tmp_path)) == 1
    remove_stale_temporary_files()
    assert list_files(tmp_path) == list_files(cache_directory) == []


def test_write_succeeds_without_usable_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MIEN_CACHE", str(tmp_path / "file" / "cache"))
    with write_atomically(tmp_path / "a.txt") as temporary_path:
        temporary_path.write_text("content")
    assert (tmp_path / "a.txt").read_text() == "content"


@pytest.mark.skipif(sys.platform == "win32", reason="file names are not bytes")
def test_format_path_replaces_only_undecodable_characters():
    assert format_path("café 写真.jpg") == "café 写真.jpg"
    assert format_path(b"caf\xe9.jpg") == format_path(os.fsdecode(b"caf\xe9.jpg")) == "caf\ufffd.jpg"
    assert set(format_path("\ud800")) == {"\ufffd"}
