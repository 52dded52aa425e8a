import shutil
from contextlib import ExitStack

import pytest

from mien.cameras import reporter, visits
from mien.cameras.config import ServiceConfig
from mien.cameras.service import CameraService
from tests.fake_servers import MosquittoServer


@pytest.fixture
def exit_stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def stop_on_exit(exit_stack):
    """Register a server to be stopped at teardown."""
    return lambda server: exit_stack.callback(server.stop) and server


@pytest.fixture
def mosquitto(tmp_path, stop_on_exit):
    """A broker that is not started yet."""
    if not shutil.which("mosquitto"):
        pytest.skip("Mosquitto is not installed")
    return stop_on_exit(MosquittoServer(tmp_path))


@pytest.fixture
def start_service(gallery, exit_stack, monkeypatch):
    """Start the service with the given tables of cameras.toml. The samples are photographs, so liveness is off."""
    monkeypatch.setattr(visits, "VISIT_TIMEOUT_SECONDS", 3)
    monkeypatch.setattr(reporter, "_SYNC_INTERVAL_SECONDS", 0.2)

    def start(cameras, **tables):
        tables["cameras"] = {name: {"liveness": "off"} | settings for name, settings in cameras.items()}
        return services.enter_context(CameraService(gallery, ServiceConfig.model_validate(tables)))

    with ExitStack() as services:
        yield start
