"""The JSON API's recognition, people, image and stereo routes."""

import io

import numpy as np
import pytest
from PIL import Image, ImageCms

import mien
from mien.stereo import Camera, Rig
from tests.sample_images import (
    BIDEN_AND_OBAMA,
    COLLINS,
    DARK_SPEECH,
    HOPPER,
    OBAMA,
    PEOPLE_DIRECTORY,
    SPEECH,
    add_mask,
    darken_image,
    read_pixels,
)


def post_image(client, route, path, **fields):
    return client.post(f"/api/{route}", files={"image": path.read_bytes()}, data=fields)


def identify_names(client, path):
    return [face["name"] for face in post_image(client, "identify", path).json()["faces"]]


def test_detect_and_identify_match_python_api(client, gallery):
    expected = gallery.identify(BIDEN_AND_OBAMA)
    body = post_image(client, "detect", BIDEN_AND_OBAMA).json()
    assert (body["height"], body["width"]) == read_pixels(BIDEN_AND_OBAMA).shape[:2]
    assert np.allclose([face["box"] for face in body["faces"]], [result.face.box for result in expected], atol=0.2)

    faces = post_image(client, "identify", BIDEN_AND_OBAMA).json()["faces"]
    assert [face["name"] for face in faces] == [None, "Barack Obama"]
    assert [face["score"] for face in faces] == pytest.approx([result.score for result in expected], abs=0.02)
    assert "would look this alike" in faces[1]["in_words"]


def test_verify_applies_false_match_rate_and_names_invalid_image(client, encode_image):
    def verify_image(second, **query):
        return client.post("/api/verify", files={"first": SPEECH.read_bytes(), "second": second}, params=query)

    dark_image = encode_image(darken_image(read_pixels(OBAMA)))
    assert verify_image(dark_image).json()["same"]
    assert not verify_image(dark_image, false_match_rate=1e-12).json()["same"]
    assert not verify_image(HOPPER.read_bytes()).json()["same"]
    response = verify_image(encode_image(np.zeros((90, 90, 3), np.uint8)))
    assert response.status_code == 422
    assert response.json()["message"].startswith("The second image ")


def test_enroll_and_reject_change_identification(client):
    assert post_image(client, "enroll", BIDEN_AND_OBAMA, name="Joe Biden", face=0).json()["is_new"]
    assert not post_image(client, "enroll", BIDEN_AND_OBAMA, name="joe biden", face=0).json()["is_new"]
    assert post_image(client, "reject", BIDEN_AND_OBAMA, name="Barack Obama", face=1).status_code == 204
    assert identify_names(client, BIDEN_AND_OBAMA) == ["Joe Biden", None]
    assert identify_names(client, OBAMA) == ["Barack Obama"]


def test_rejection_is_listed_reported_and_deletable(client, engine):
    location = post_image(client, "reject", SPEECH, name="barack obama").headers["location"]
    assert "location" not in post_image(client, "reject", SPEECH, name="Barack Obama").headers
    rejection = {"id": location.removeprefix("/api/rejections/"), "name": "Barack Obama"}
    assert client.get("/api/rejections").json() == [rejection]
    assert client.get("/api/rejections", params={"name": "Eileen Collins"}).json() == []
    assert engine.verify(client.get(f"{location}/crop").content, SPEECH).same
    (face,) = post_image(client, "identify", SPEECH).json()["faces"]
    assert face["name"] is None
    assert face["rejection"] == rejection

    assert client.delete(location).status_code == 204
    assert client.delete(location).status_code == 404
    assert identify_names(client, SPEECH) == ["Barack Obama"]


@pytest.mark.parametrize(
    ("route", "name", "expected_counts"),
    [("enroll", "His twin", {"Barack Obama": 1, "His twin": 1}), ("reject", "Barack Obama", {"Barack Obama": 0})],
)
def test_conflict_with_enrolled_face_requires_force(client, gallery, route, name, expected_counts):
    initial_counts = gallery.counts()
    response = post_image(client, route, OBAMA, name=name)
    assert response.status_code == 409
    assert gallery.counts() == initial_counts
    assert response.json()["face"] == {"id": gallery.faces("Barack Obama")[0].id, "name": "Barack Obama"}
    assert post_image(client, route, OBAMA, name=name, force=True).is_success
    assert gallery.counts() == initial_counts | expected_counts


def test_people_routes_accept_names_with_special_characters(client, engine):
    name = "../Zoë/<b>&x=1 #李"
    face_id = post_image(client, "enroll", HOPPER, name=name).json()["id"]
    assert {"name": name, "faces": 1} in client.get("/api/people").json()
    assert [face["id"] for face in client.get("/api/faces", params={"name": name}).json()] == [face_id]
    crop = client.get(f"/api/faces/{face_id}/crop").content
    assert Image.open(io.BytesIO(crop)).format == "JPEG"
    assert engine.verify(crop, HOPPER).same

    assert client.patch("/api/people", params={"name": name}, json={"new_name": "Eileen Collins"}).status_code == 422
    client.patch("/api/people", params={"name": name}, json={"new_name": "Eileen Collins", "merge": True})
    assert identify_names(client, HOPPER) == ["Eileen Collins"]
    client.patch(f"/api/faces/{face_id}", json={"name": "Grace Hopper"})
    assert identify_names(client, HOPPER) == ["Grace Hopper"]

    assert client.delete(f"/api/faces/{face_id}").status_code == 204
    assert client.delete("/api/people", params={"name": "Barack Obama"}).status_code == 204
    people = client.get("/api/people").json()
    assert people == [{"name": "Eileen Collins", "faces": 1}, {"name": "Grace Hopper", "faces": 0}]


def test_face_list_omits_source_paths(client):
    response = client.get("/api/faces")
    assert len(response.json()) == 2
    assert str(PEOPLE_DIRECTORY) not in response.text


def test_invalid_request_gets_status_and_cause(client, encode_image):
    surrogate_body = {"content": b'{"new_name": "\\ud800"}', "headers": {"content-type": "application/json"}}
    tall_image = encode_image(np.zeros((70_000, 1), np.uint8))
    cases = [
        (client.post("/api/detect", files={"image": b"text"}), 422, "not an image"),
        (client.post("/api/detect", files={"image": OBAMA.read_bytes()[:300]}), 422, "truncated"),
        (client.post("/api/detect", data={"image": str(OBAMA)}), 422, "image in the body"),
        (client.post("/api/detect", content=b"x", headers={"content-type": "multipart/form-data"}), 400, "boundary"),
        (client.post("/api/identify?false_match_rate=nan", files={"image": b""}), 422, "false_match_rate"),
        (post_image(client, "enroll", OBAMA, name="unknown"), 422, "reserved"),
        (post_image(client, "enroll", OBAMA, name="Ada", face=3), 422, "no face number 3"),
        (post_image(client, "reject", OBAMA, name="Ada"), 404, "Ada"),
        (client.patch("/api/people?name=Barack Obama", **surrogate_body), 422, "invalid Unicode"),
        (client.get("/api/faces/%00/crop"), 404, "no face"),
        (client.post("/api/convert", files={"image": tall_image}), 422, "PNG"),
        (client.get("/api/nothing"), 404, "/docs"),
        (client.put("/api/detect"), 405, "/docs"),
    ]
    for response, expected_status, expected_text in cases:
        assert response.status_code == expected_status, response.text
        assert expected_text in response.json()["message"]


def test_corrupt_database_returns_503(client, tmp_path):
    with (tmp_path / "people.db").open("r+b") as file:
        file.write(b"\xff" * 4096)
    response = client.get("/api/people")
    assert response.status_code == 503
    assert "people.db" in response.json()["message"]


def test_metrics_use_route_patterns_and_omit_names_and_key(client):
    api_key = client.headers["x-api-key"]
    client.delete("/api/v1/recognition/subjects/Barack Obama")
    client.get(f"/api/v1/static/{api_key}/images/1")
    client.get("/Barack")
    metrics = client.get("/metrics").text
    route = "/api/v1/recognition/subjects/{name:path}"
    assert f'mien_requests_total{{method="DELETE",route="{route}",status="200"}} 1' in metrics
    assert "Barack" not in metrics
    assert api_key not in metrics


def test_enhance_matches_python_api(client, engine):
    response = post_image(client, "enhance", DARK_SPEECH)
    input_pixels = read_pixels(DARK_SPEECH)
    output_pixels = read_pixels(io.BytesIO(response.content))
    assert response.headers["content-type"] == "image/jpeg"
    assert output_pixels.shape == input_pixels.shape
    assert output_pixels.mean() > 3 * input_pixels.mean()
    assert np.abs(output_pixels - mien.enhance(engine, DARK_SPEECH).astype(float)).mean() < 3


def test_max_side_resizes_and_keeps_restored_marker(client, engine, encode_image):
    image = encode_image(add_mask(read_pixels(COLLINS), engine.main_face(COLLINS)))
    for route in ("restore?", "restore?enhance=true&", "convert?"):
        image = client.post(f"/api/{route}max_side=300", files={"image": image}).content
        assert max(Image.open(io.BytesIO(image)).size) == 300
        assert "restore" in client.post("/api/identify", files={"image": image}).json()["message"]


def test_convert_keeps_icc_profile(client, encode_image):
    icc_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    response = client.post("/api/convert", files={"image": encode_image(read_pixels(HOPPER), icc_profile=icc_profile)})
    assert Image.open(io.BytesIO(response.content)).info["icc_profile"] == icc_profile


def test_delete_faces_is_atomic(client, gallery):
    face_ids = [face.id for face in gallery.faces()]
    assert client.request("DELETE", "/api/faces", json={"ids": [*face_ids, "no such face"]}).status_code == 404
    assert client.delete("/api/faces/").status_code == 422
    assert [face.id for face in gallery.faces()] == face_ids
    assert client.request("DELETE", "/api/faces", json={"ids": face_ids}).status_code == 204
    assert gallery.faces() == []


def test_restore_changes_only_masked_pixels_and_result_cannot_be_enrolled(client, engine, encode_image):
    original_pixels = read_pixels(COLLINS)
    occluded_pixels = add_mask(original_pixels, engine.main_face(original_pixels))
    mask = (occluded_pixels != original_pixels).any(axis=2)
    files = {"image": encode_image(occluded_pixels), "mask": encode_image(mask)}
    restored_image = client.post("/api/restore?format=png", files=files).content
    is_changed = (read_pixels(io.BytesIO(restored_image)) != occluded_pixels).any(axis=2)
    assert is_changed[mask].mean() > 0.9
    assert not is_changed[~mask].any()

    enhanced_image = client.post("/api/enhance", files={"image": restored_image}).content
    converted_image = client.post("/api/convert", files={"image": restored_image}).content
    for image in (restored_image, enhanced_image, converted_image):
        assert "restore" in client.post("/api/enroll", files={"image": image}, data={"name": "Ada"}).json()["message"]


def test_stereo_routes_measure_flat_print_and_do_not_name_it(client, encode_image):
    focal_length = 600
    baseline_mm = 60
    disparity = 60
    pixels = read_pixels(SPEECH)
    left = pixels[:, :-disparity]
    right = pixels[:, disparity:]
    height, width = left.shape[:2]
    camera = Camera(np.array([[focal_length, 0, width / 2], [0, focal_length, height / 2], [0, 0, 1]]), np.zeros(5))
    rig = Rig(camera, camera, np.eye(3), np.array([-baseline_mm, 0, 0]), (width, height)).to_text().encode()

    files = {"rig": rig, "left": encode_image(left), "right": encode_image(right)}
    (face,) = client.post("/api/stereo/analyze", files=files).json()["faces"]
    assert face["flat"]
    assert face["distance_mm"] == pytest.approx(focal_length * baseline_mm / disparity, rel=0.1)
    side_by_side_files = {"rig": rig, "left": encode_image(np.hstack([left, right]))}
    (face,) = client.post("/api/stereo/identify", files=side_by_side_files).json()["faces"]
    assert face["flat"]
    assert face["name"] is None

    for invalid_rig in (b"", b"\xff\0", b"{}"):
        response = client.post("/api/stereo/analyze", files=files | {"rig": invalid_rig})
        assert response.status_code == 422
        assert "The rig" in response.json()["message"]
