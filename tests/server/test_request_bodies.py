"""Malformed and oversized request bodies never cause an internal server error."""

import errno
import json
import tempfile
from base64 import encodebytes
from collections import defaultdict
from pathlib import Path

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from mien.server.compreface.embeddings import Vector
from tests.fuzzing import mutate_bytes
from tests.sample_images import OBAMA, read_pixels, scale_image

JSON_HEADERS = {"content-type": "application/json"}
MULTIPART_HEADERS = {"content-type": "multipart/form-data; boundary=edge"}
RIG_CONTENT = (Path(__file__).parents[1] / "stored/rig-1.json").read_bytes()
FIELD_NAMES = ["name", "new_name", "merge", "subject", "embeddings", "source", "targets", "file", "source_image"]
STRINGS = st.sampled_from(["Barack Obama", "", " ", "\0", "\ud800", "AAAA", "é" * 300]) | st.text(max_size=8)
JSON_VALUES = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | STRINGS, st.lists, max_leaves=4)
JSON_BODIES = st.dictionaries(st.sampled_from(FIELD_NAMES), JSON_VALUES) | JSON_VALUES


def list_routes(client, media_type):
    """Return the method and a URL of each route that accepts a body of `media_type`."""
    routes = []
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            if media_type in operation.get("requestBody", {}).get("content", ()):
                url = path.format_map(defaultdict(lambda: "1", name="Nobody"))
                routes.append((method, f"{url}?name=Nobody&subject=Ada"))
    return routes


def assert_handled(response):
    assert response.status_code < 500, response.text
    assert response.is_success or response.json()["message"]


def test_arbitrary_json_causes_no_server_error(client):
    @given(st.sampled_from(list_routes(client, "application/json")), JSON_BODIES)
    def send_request(route, body):
        assert_handled(client.request(*route, content=json.dumps(body), headers=JSON_HEADERS))

    send_request()


def test_corrupt_multipart_body_causes_no_server_error(client, encode_image):
    image = encode_image(scale_image(read_pixels(OBAMA), 0.02))
    part_names = ("image", "first", "second", "mask", "left", "right", "file", "source_image", "target_image")
    files = dict.fromkeys(part_names, ("a.png", image)) | {"rig": ("rig.json", RIG_CONTENT)}
    valid_body = httpx.Request("POST", "/", files=files, data={"name": "Ada"}, headers=MULTIPART_HEADERS).read()

    @given(st.sampled_from(list_routes(client, "multipart/form-data")), mutate_bytes(valid_body))
    def send_request(route, body):
        assert_handled(client.request(*route, content=body, headers=MULTIPART_HEADERS))

    send_request()


def test_vector_validation_stops_at_first_error():
    with pytest.raises(ValidationError) as error_info:
        TypeAdapter(list[Vector]).validate_python([["a"] * 1000])
    assert error_info.value.error_count() == 1


@pytest.mark.parametrize(("path", "part_name"), [("/api/detect", "image"), ("/api/v1/detection/detect", "file")])
def test_full_disk_returns_503(client, monkeypatch, path, part_name):
    def raise_no_space(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", raise_no_space)
    response = client.post(path, files={part_name: ("a.jpg", bytes(2_000_000))})
    assert response.status_code == 503
    assert "free disk space" in response.text


@pytest.mark.parametrize("path", ["/api/v1/recognition/embeddings/recognize", "/api/library/merge", "/api/score"])
def test_json_value_limit_applies_before_parsing(client, path):
    response = client.post(path, content=b"[" + b"[]," * 1_100_000, headers=JSON_HEADERS)
    assert response.status_code == 413
    assert "2,000,000 values" in response.json()["message"]


def test_base64_image_may_contain_line_breaks(client):
    response = client.post("/api/v1/detection/detect", json={"file": encodebytes(OBAMA.read_bytes()).decode()})
    assert len(response.json()["result"]) == 1
