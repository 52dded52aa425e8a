import os
import shutil
import sys
import time

import pytest

import mien
from mien.library import service as service_module
from mien.library.service import LibraryService
from tests.fake_servers import wait_until
from tests.sample_images import HOPPER, OBAMA, SPEECH


@pytest.fixture
def library(gallery, tmp_path):
    """A library of one image that has not been scanned yet, in the directory that also holds its gallery."""
    shutil.copy(SPEECH, tmp_path / "a.jpg")
    library = mien.Library(gallery)
    library.add_folders([tmp_path])
    return library


def wait_for_files(library, *expected_names):
    wait_until(lambda: sorted(photo.path.name for photo in library.photos()) == list(expected_names))


def wait_until_idle(service):
    wait_until(lambda: service.get_status().state == "idle")


def test_events_keep_library_current(library, tmp_path):
    with LibraryService(library, watch=True) as service:
        wait_until(lambda: service.get_status().is_watching)
        wait_for_files(library, "a.jpg")
        wait_until_idle(service)
        assert service.get_status().last_index.read == 1
        shutil.copy(HOPPER, tmp_path / "b.jpg")
        (tmp_path / "new").mkdir()
        shutil.copy(OBAMA, tmp_path / "new" / "c.jpg")
        wait_for_files(library, "a.jpg", "b.jpg", "c.jpg")
        (tmp_path / "a.jpg").rename(tmp_path / "new" / "d.jpg")
        (tmp_path / "b.jpg").unlink()
        wait_for_files(library, "c.jpg", "d.jpg")
        wait_until_idle(service)
        time.sleep(1)
        status = service.get_status()
        time.sleep(2)
        assert service.get_status() == status  # writing the gallery does not trigger indexing
        assert (status.error, status.revision > 0) == (None, True)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_watch_survives_undecodable_file_name(library, tmp_path, monkeypatch):
    monkeypatch.setattr(service_module, "_DIRECTORY_CHECK_INTERVAL_SECONDS", 1)
    undecodable_name = os.fsdecode(b"caf\xe9.jpg")
    with LibraryService(library, watch=True) as service:
        wait_for_files(library, "a.jpg")
        wait_until_idle(service)
        shutil.copy(HOPPER, tmp_path / undecodable_name)
        wait_for_files(library, "a.jpg", undecodable_name)
        wait_until(lambda: service.get_status().is_watching)


def test_periodic_scan_finds_files_without_events(library, tmp_path, monkeypatch, caplog):
    def refuse_watch(*_):
        raise OSError("OS file watch limit reached")

    monkeypatch.setattr(service_module, "watch_directories", refuse_watch)
    monkeypatch.setattr(service_module, "_MAX_SCAN_INTERVAL_SECONDS", 0.2)
    with LibraryService(library, watch=True) as service:
        wait_for_files(library, "a.jpg")
        shutil.copy(HOPPER, tmp_path / "b.jpg")
        wait_for_files(library, "a.jpg", "b.jpg")
        assert not service.get_status().is_watching
    assert caplog.text.count("only scans find") == 1


def test_failed_job_is_reported_and_next_job_runs(library, monkeypatch):
    def fail_indexing(*_):
        raise mien.MienError("The disk is full.")

    with LibraryService(library, watch=False) as service:
        with monkeypatch.context() as patch:
            patch.setattr(service_module.Indexer, "index_directories", fail_indexing)
            service.request_scan()
            wait_until_idle(service)
        assert service.get_status().error == "The disk is full."
        service.request_scan()
        wait_until_idle(service)
        assert (service.get_status().error, service.get_status().last_index.read) == (None, 1)
