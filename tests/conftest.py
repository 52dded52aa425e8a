import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from typer.testing import CliRunner

import mien
from tests import sample_images

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("thorough", deadline=None, database=None, max_examples=2000)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolate_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("MIEN_") and "DATA" not in name and "TEST" not in name:
                patch.delenv(name)
        patch.setenv("MIEN_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MIEN_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True)
def _isolate_data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MIEN_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def shared():
    """The research data and third-party models, which are not part of the project."""
    directory = Path(os.environ.get("MIEN_DATA", Path(__file__).parents[2] / "shared"))
    if not (directory / "data").is_dir():
        pytest.skip("no research data: set MIEN_DATA")
    return directory


@pytest.fixture(scope="session")
def engine():
    return mien.Engine()


@pytest.fixture(scope="session")
def arcface(shared):
    return mien.Engine(shared / "models/arcface-small")


@pytest.fixture
def gallery(engine, tmp_path):
    with mien.Gallery(tmp_path / "people.db", engine) as gallery:
        gallery.enroll("Barack Obama", sample_images.OBAMA)
        gallery.enroll("Eileen Collins", sample_images.COLLINS)
        yield gallery


@pytest.fixture(scope="session")
def command():
    """Return a function that runs `mien` in this process. A `MienError` is raised, not printed."""
    from mien.cli.app import app
    from mien.cli.output import StderrLogHandler

    def run_mien(*arguments):
        logging.getLogger("mien").addHandler(handler := StderrLogHandler())
        try:
            return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        finally:
            logging.getLogger("mien").removeHandler(handler)

    return run_mien


@pytest.fixture(scope="session")
def program():
    """Return a function that runs `mien` in a subprocess."""

    def run_mien(*arguments, **options):
        return subprocess.run(
            [sys.executable, "-m", "mien", *map(str, arguments)], capture_output=True, encoding="utf-8", **options
        )

    return run_mien
