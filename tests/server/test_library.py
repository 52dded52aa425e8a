"""The routes under /api/library."""

import io
import os
import time
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image

from tests.sample_images import COLLINS, HOPPER

pytestmark = pytest.mark.usefixtures("library")


def send_get(client, path="", **query):
    return client.get(f"/api/library{path}", params=query).raise_for_status()


def send_post(client, path, **body):
    return client.post(f"/api/library{path}", json=body).raise_for_status()


def get_file_stems(response):
    return [Path(photo["path"]).stem for photo in response.raise_for_status().json()]


def search_file_stems(client, **query):
    return get_file_stems(send_get(client, "/photos", **query))


def get_group_sizes(client, **query):
    return [group["size"] for group in send_get(client, "/groups", **query).json()]


def test_review_actions_apply_immediately_and_can_be_undone(client):
    hopper_group, biden_group = send_get(client, "/groups").json()
    face_id = send_get(client, "/faces", group=hopper_group["id"]).json()[0]["id"]
    assert Image.open(io.BytesIO(send_get(client, f"/faces/{face_id}/crop").content)).format == "JPEG"
    assert send_get(client).json()["groups"] == 2
    for path, body, expected_sizes in [
        ("/split", {"faces": [face_id]}, [2, 1, 1]),
        ("/merge", {"groups": [hopper_group["id"], biden_group["id"]]}, [4]),
        ("/ignore", {"groups": [hopper_group["id"]]}, [1]),
        ("/name", {"groups": [hopper_group["id"]], "name": "Grace Hopper"}, [1]),
    ]:
        action_id = send_post(client, path, **body).json()["action"]
        assert get_group_sizes(client) == expected_sizes
        assert get_group_sizes(client, ignored=True) == ([3] if path == "/ignore" else [])
        assert ({"name": "Grace Hopper", "files": 3} in send_get(client, "/people").json()) == (path == "/name")
        send_post(client, "/undo", action=action_id)
        assert get_group_sizes(client) == [3, 1]


def test_search_filters_by_name_date_and_face(client):
    assert search_file_stems(client, name="barack obama") == ["two", "portrait", "speech"]
    assert search_file_stems(client, name="Barack Obama", offset=1, limit=1) == ["portrait"]
    assert search_file_stems(client, since="2011-06-01", until="2012-06-01") == ["two", "portrait"]
    assert len(search_file_stems(client, since="0001-01-01", until="9999-12-31")) == 7

    hopper_group, biden_group = send_get(client, "/groups").json()
    hopper_stems = [f"stranger-{index}" for index in range(3)]
    assert sorted(search_file_stems(client, like=hopper_group["faces"][0]["id"])) == hopper_stems
    response = client.post("/api/library/photos", files={"image": HOPPER.read_bytes()})
    assert sorted(get_file_stems(response)) == hopper_stems

    send_post(client, "/name", name="Joe Biden", groups=[biden_group["id"]])
    assert search_file_stems(client, name=["Joe Biden", "Barack Obama"]) == ["two"]


def test_video_frame_is_selected_by_timestamp(client):
    (video,) = send_get(client, "/photos", name="Eileen Collins").json()
    assert 2 <= video["moment"] < 3.5
    for timestamp_seconds, is_blank in [(video["moment"], False), (1.9, True), (2, False), (999, False)]:
        response = send_get(client, f"/photos/{video['id']}/picture", moment=timestamp_seconds)
        assert (np.std(Image.open(io.BytesIO(response.content))) < 5) == is_blank


def test_signed_url_opens_one_video_for_one_hour(client, monkeypatch):
    (video,) = send_get(client, "/photos", name="Eileen Collins").json()
    url = str(client.base_url.join(send_get(client, f"/photos/{video['id']}/link").json()["url"]))
    unsigned_url = url.partition("?")[0]
    invalid_urls = [
        url.replace("/video", "/picture"),
        url.replace(f"/photos/{video['id']}/", f"/photos/{video['id'] + 1}/"),
        url.replace("signature=", "signature=9"),
        f"{unsigned_url}?signature=.é.%00",
        unsigned_url,
    ]
    with httpx.Client(trust_env=False) as anonymous_client:
        response = anonymous_client.get(url, headers={"range": "bytes=0-99"})
        assert response.status_code == 206
        assert response.content == Path(video["path"]).read_bytes()[:100]
        for invalid_url in invalid_urls:
            assert anonymous_client.get(invalid_url).status_code == 401, invalid_url

        start_time = time.time()
        monkeypatch.setattr(time, "time", lambda: start_time + 3500)
        assert anonymous_client.get(url).status_code == 200
        monkeypatch.setattr(time, "time", lambda: start_time + 3601)
        assert anonymous_client.get(url).status_code == 401


def test_modified_or_unknown_file_returns_404(client):
    photo = send_get(client, "/photos", name="Barack Obama").json()[0]
    path = f"/api/library/photos/{photo['id']}"
    assert max(Image.open(io.BytesIO(client.get(f"{path}/picture?max_side=100").content)).size) == 100
    assert client.get(f"{path}/video").status_code == 404
    assert client.get(f"{path}/link").status_code == 404
    Path(photo["path"]).write_bytes(COLLINS.read_bytes())
    for route in (f"photos/{photo['id']}/picture", "photos/999", "faces/999/crop", "photos?name=Nobody"):
        assert client.get(f"/api/library/{route}").status_code == 404, route


def test_invalid_parameters_return_client_error(client):
    for route in ("photos/99999999999999999999", "photos?since=June", "groups?limit=0"):
        assert client.get(f"/api/library/{route}").status_code == 422, route
    for route, body, expected_status in [
        ("name", {"name": "Ada"}, 422),
        ("split", {"faces": [999]}, 404),
        ("undo", {"action": 999}, 404),
    ]:
        assert client.post(f"/api/library/{route}", json=body).status_code == expected_status, route


def test_undecodable_file_name_is_reported_with_replacement_character(client, library, tmp_path):
    directory = tmp_path / "pictures"
    (directory / "speech.jpg").rename(directory / os.fsdecode(b"caf\xe9.jpg"))
    library.index([directory])
    assert "caf\N{REPLACEMENT CHARACTER}" in search_file_stems(client, name="Barack Obama")


def test_missed_face_is_added_from_a_box(client):
    photo = next(photo for photo in send_get(client, "/photos").json() if not photo["is_video"])
    assert photo["companions"] == []
    path = f"/photos/{photo['id']}"
    response = send_post(client, f"{path}/faces", box=[0, 0, 30, 40])
    assert (response.status_code, response.json()["box"]) == (201, [0, 0, 30, 40])
    assert len(send_get(client, path).json()["faces"]) == len(photo["faces"]) + 1
    for box in ([0, 0, 1, 1], [0, 0, 30]):
        assert client.post(f"/api/library{path}/faces", json={"box": box}).status_code == 422
    assert client.post("/api/library/photos/999/faces", json={"box": [0, 0, 30, 40]}).status_code == 404
