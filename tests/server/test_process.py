"""`mien serve` as a process: start-up, shutdown and durability."""

import signal
import socket
import subprocess
import time

import pytest

import mien
from tests.fake_servers import TIMEOUT_SECONDS, wait_until
from tests.sample_images import COLLINS, HOPPER
from tests.server.process import create_client, serve_in_subprocess


def test_key_persists_and_enrollments_survive_sigterm_and_sigkill(tmp_path, engine):
    with serve_in_subprocess(tmp_path, key="", stderr=subprocess.PIPE) as server:
        key = (tmp_path / "api-key").read_text().strip()
        assert server.url.startswith("http://127.0.0.1:")
        assert server.link == f"{server.url}/#key={key}"
        assert (tmp_path / "api-key").stat().st_mode & 0o777 == 0o600

        with create_client(server.url, key) as client:
            assert client.get(f"/api/v1/static/{key}/images/1").is_success
            request = client.build_request(
                "POST", "/api/enroll", data={"name": "Grace"}, files={"image": HOPPER.read_bytes()}
            )

            def stream_with_sigterm(body):
                yield body[:1000]
                wait_until(lambda: "mien_requests_in_flight 2" in client.get("/metrics").text)
                server.process.send_signal(signal.SIGTERM)
                time.sleep(0.5)
                yield body[1000:]

            first_response = client.post(
                request.url, content=stream_with_sigterm(request.read()), headers=request.headers
            )
        assert first_response.status_code == 201
        assert server.process.wait(TIMEOUT_SECONDS) == 0
        assert key not in server.process.stdout.read() + server.process.stderr.read()

    with serve_in_subprocess(tmp_path, key="") as server, create_client(server.url, key) as client:
        assert key not in server.link
        second_response = client.post("/api/enroll", data={"name": "Eileen"}, files={"image": COLLINS.read_bytes()})
        server.process.kill()
    with mien.Gallery(tmp_path / "gallery.db", engine) as gallery:
        assert [face.id for face in gallery.faces()] == [first_response.json()["id"], second_response.json()["id"]]
        assert [gallery.identify(path)[0].name for path in (HOPPER, COLLINS)] == ["Grace", "Eileen"]


def test_port_in_use_raises_with_remedy(command):
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(mien.MienError, match="--port"):
        command("serve", "--port", listener.getsockname()[1])
