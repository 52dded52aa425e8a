"""Authentication, host and origin checks, and request limits."""

import io
import re
import socket
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

from PIL import Image

from mien.server.settings import MAX_REQUEST_BYTES
from tests.fake_servers import TIMEOUT_SECONDS
from tests.sample_images import OBAMA
from tests.server.process import API_KEY

ALLOWED_ORIGIN = "http://dashboard.test:3000"


def send_headers_only(client, content_length):
    """Declare a body of `content_length` bytes to the server of `client`, send none, and return the status code."""
    lines = [
        "POST /api/v1/detection/detect HTTP/1.1",
        "host: localhost",
        f"x-api-key: {API_KEY}",
        "content-type: application/json",
        f"content-length: {content_length}",
    ]
    with socket.create_connection((client.base_url.host, client.base_url.port), timeout=TIMEOUT_SECONDS) as connection:
        connection.sendall(("\r\n".join(lines) + "\r\n\r\n").encode())
        return int(connection.recv(4096).split()[1])


def test_every_data_route_requires_api_key(client, gallery):
    paths = client.get("/openapi.json").json()["paths"]
    del paths["/health"]
    del client.headers["x-api-key"]
    assert len(paths) > 20
    for path, operations in paths.items():
        url = re.sub(r"\{\w+\}", "x", path)
        expected_status = 400 if "/v1/" in path else 401
        for method in operations:
            for headers in ({}, {"x-api-key": "wrong"}):
                response = client.request(method, url, headers=headers)
                assert response.status_code == expected_status, (method, path)
                assert "server's key" in response.json()["message"], (method, path)
    assert gallery.counts() == {"Barack Obama": 1, "Eileen Collins": 1}
    assert client.get("/page/%2e%2e/app.py").status_code == 401
    assert client.get("/api/people", headers={"x-api-key": "é".encode()}).status_code == 401


def test_public_paths_need_no_api_key(client):
    del client.headers["x-api-key"]
    for path in ("/", "/docs", "/openapi.json", "/health", "/page/main.js"):
        assert client.get(path).status_code == 200, path


def test_host_header_must_be_allowed(start_server):
    client = start_server(hosts=("nas.test",))
    allowed_hosts = ["localhost:8000", "127.0.0.1", "[::1]:80", "192.0.2.7:8000", "NAS.test:8000"]
    forbidden_hosts = ["rebound.test", "127.0.0.1.rebound.test", "localhost@rebound.test", "localhost/x", ""]
    for path in ("/", "/api/people"):
        for host in allowed_hosts:
            assert client.get(path, headers={"host": host}).status_code == 200, host
        for host in forbidden_hosts:
            assert client.get(path, headers={"host": host}).status_code == 403, host


def test_origin_header_must_be_allowed(start_server):
    client = start_server(origins=(ALLOWED_ORIGIN,))
    preflight_headers = {"access-control-request-method": "DELETE", "access-control-request-headers": "x-api-key"}
    for origin in ("http://other.test", "null", "http://127.0.0.1:1", f"{ALLOWED_ORIGIN}0"):
        for method in ("GET", "OPTIONS"):
            response = client.request(method, "/api/people", headers={"origin": origin} | preflight_headers)
            assert response.status_code == 403
            assert "access-control-allow-origin" not in response.headers

    origin_headers = {"origin": ALLOWED_ORIGIN}
    assert client.get("/api/people", headers=origin_headers).headers["access-control-allow-origin"] == ALLOWED_ORIGIN
    del client.headers["x-api-key"]
    assert client.options("/api/people", headers=origin_headers | preflight_headers).status_code == 200
    assert client.get("/api/people", headers=origin_headers).status_code == 401
    assert "frame-ancestors 'none'" in client.get("/").headers["content-security-policy"]


def test_stalled_upload_returns_408(start_server):
    assert send_headers_only(start_server(upload_timeout_seconds=0.1), 100) == 408


def test_oversized_upload_returns_413(client):
    assert send_headers_only(client, MAX_REQUEST_BYTES + 1) == 413
    chunks = (b" " * 1_000_000 for _ in range(MAX_REQUEST_BYTES // 1_000_000 + 1))
    response = client.patch("/api/people?name=x", content=chunks, headers={"content-type": "application/json"})
    assert response.status_code == 413
    assert "50 MB" in response.json()["message"]


def test_pixel_limit_is_checked_from_image_header(client):
    buffer = io.BytesIO()
    Image.new("L", (1, 1)).save(buffer, "PNG")
    png = bytearray(buffer.getvalue())
    png[16:24] = struct.pack(">II", 30_000, 30_000)  # the width and height in the IHDR chunk
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    assert "megapixels" in client.post("/api/detect", files={"image": bytes(png)}).json()["message"]


def test_overload_returns_503_except_for_health_and_metrics(start_server, engine, monkeypatch):
    client = start_server(max_requests=1)
    analysis_started = threading.Event()
    analysis_released = threading.Event()

    def block_analysis(_):
        analysis_started.set()
        analysis_released.wait(TIMEOUT_SECONDS)
        return []

    monkeypatch.setattr(engine, "analyze", block_analysis)
    with ThreadPoolExecutor() as pool:
        blocked_request = pool.submit(client.post, "/api/detect", files={"image": OBAMA.read_bytes()})
        assert analysis_started.wait(TIMEOUT_SECONDS)
        responses = {path: client.get(path) for path in ("/api/people", "/health", "/metrics")}
        analysis_released.set()
    assert responses["/api/people"].status_code == 503
    assert responses["/api/people"].headers["retry-after"] == "1"
    assert responses["/health"].is_success
    assert responses["/metrics"].is_success
    assert blocked_request.result().is_success
    assert client.get("/api/people").is_success
