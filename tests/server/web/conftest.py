"""Fixtures that open the web page in Chromium. The tests share one browser, and one server whose gallery is reset."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

import mien
from mien.server.app import create_app
from mien.server.settings import Settings
from tests.sample_images import COLLINS, OBAMA
from tests.server.conftest import serve_in_thread, write_library_files
from tests.server.process import API_KEY
from tests.server.web.helpers import TIMEOUT_SECONDS

FAKE_WEBCAM_FLAGS = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]


def copy_database(source_path, target_path):
    """Overwrite the SQLite database `target_path`, which may be open, with `source_path`."""
    with closing(sqlite3.connect(source_path)) as source, closing(sqlite3.connect(target_path)) as target:
        source.backup(target)


@pytest.fixture(scope="package")
def data_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("web")


@pytest.fixture(scope="package")
def shared_gallery(engine, data_directory):
    with mien.Gallery(data_directory / "served.db", engine) as gallery:
        gallery.enroll("Barack Obama", OBAMA)
        gallery.enroll("Eileen Collins", COLLINS)
        copy_database(data_directory / "served.db", data_directory / "initial.db")
        yield gallery


@pytest.fixture(scope="package")
def shared_client(shared_gallery):
    with serve_in_thread(create_app(shared_gallery, Settings(API_KEY))) as client:
        yield client


@pytest.fixture(scope="package")
def library_snapshot_path(engine, shared_gallery, data_directory):
    path = data_directory / "library.db"
    copy_database(data_directory / "initial.db", path)
    with mien.Gallery(path, engine) as gallery:
        mien.Library(gallery).index([write_library_files(data_directory / "pictures")])
    return path


@pytest.fixture
def gallery(shared_gallery, data_directory):
    copy_database(data_directory / "initial.db", data_directory / "served.db")
    return shared_gallery


@pytest.fixture
def library(gallery, library_snapshot_path, data_directory):
    """The library that `write_library_files` describes. Request it before `page`."""
    copy_database(library_snapshot_path, data_directory / "served.db")
    return mien.Library(gallery)


@pytest.fixture
def client(shared_client, gallery):
    return shared_client


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no Chromium on PATH: install Debian's chromium")
    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FAKE_WEBCAM_FLAGS)


@pytest.fixture
def page(browser, client):
    """Yield the authenticated page. Fail on a script error, a CSP violation or a request to another origin."""
    errors = []
    base_url = str(client.base_url).rstrip("/")

    def check_console_message(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    def check_request_origin(request):
        if base_url not in request.url:
            errors.append(request.url)

    with browser.new_context(base_url=base_url) as context:
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("console", check_console_message)
        page.on("request", check_request_origin)
        page.goto(f"/#key={API_KEY}")
        page.wait_for_selector("main > section")
        yield page
        page.unroute_all(behavior="ignoreErrors")
    assert not errors
