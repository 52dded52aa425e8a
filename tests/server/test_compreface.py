import base64
import io
import sys
from types import ModuleType
from uuid import UUID, uuid4

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mien import Box
from mien.server.compreface.similarity import score_to_similarity
from tests.sample_images import (
    BIDEN_AND_OBAMA,
    COLLINS,
    DARK_SPEECH,
    HOPPER,
    OBAMA,
    SPEECH,
    add_mask,
    concatenate_images,
    read_pixels,
)
from tests.server.process import API_KEY

FACES_URL = "/api/v1/recognition/faces"
SUBJECTS_URL = "/api/v1/recognition/subjects"
RECOGNIZE_URL = "/api/v1/recognition/recognize"
EMBEDDINGS_URL = "/api/v1/recognition/embeddings"
BOX_KEYS = ("x_min", "y_min", "x_max", "y_max")


@pytest.fixture
def sdk(client, monkeypatch):
    # The SDK pins a requests-toolbelt that imports a module which urllib3 2 removed. These tests never call it.
    monkeypatch.setitem(sys.modules, "urllib3.contrib.appengine", ModuleType("appengine"))
    from compreface import CompreFace

    monkeypatch.setenv("no_proxy", client.base_url.host)
    return CompreFace(f"http://{client.base_url.host}", str(client.base_url.port))


def post_image(client, url, image, file_name="image.jpg", **query):
    """Upload `image`, which is bytes or a path, to `url` as the part `file`."""
    content = image if isinstance(image, bytes) else image.read_bytes()
    return client.post(url, files={"file": (file_name, content)}, params=query)


def get_top_subjects(body):
    return [face["subjects"][0] for face in body["result"]]


def recognize_top_subjects(client, image, **query):
    return get_top_subjects(post_image(client, RECOGNIZE_URL, image, **query).json())


def detect_largest_box(client, image):
    box = post_image(client, RECOGNIZE_URL, image).json()["result"][0]["box"]
    return Box(*(box[key] for key in BOX_KEYS))


@given(st.floats(0, 100), st.floats(0, 100), st.floats(3, 12))
def test_similarity_is_monotonic_and_avoids_client_thresholds(score, other_score, threshold):
    low_score, high_score = sorted((score, other_score))
    assert 0 <= score_to_similarity(low_score, threshold) <= score_to_similarity(high_score, threshold) <= 1
    if score >= threshold:
        assert score_to_similarity(score, threshold) > 0.8
    else:
        assert score_to_similarity(score, threshold) < 0.4
    assert score_to_similarity(score, threshold, is_unknown=True) < 0.4
    assert score_to_similarity(threshold, threshold) == 0.81
    assert score_to_similarity(threshold + 1, threshold) == 0.905


def test_box_is_padded_and_clipped_to_image(client, engine, encode_image):
    unpadded_box = engine.main_face(COLLINS).box
    box = detect_largest_box(client, COLLINS)
    assert np.less(box[:2], unpadded_box[:2]).all()
    assert np.greater(box[2:], unpadded_box[2:]).all()
    assert box.area == pytest.approx(2 * unpadded_box.area, rel=0.1)

    crop = read_pixels(COLLINS)[box.y0 + 12 : box.y1, box.x0 + 12 : box.x1 - 12]
    clipped_box = detect_largest_box(client, encode_image(crop))
    assert (clipped_box.x0, clipped_box.y0, clipped_box.x1) == (0, 0, crop.shape[1])


def test_lfw_boxes_reach_double_take_minimum_area(client, shared):
    paths = sorted((shared / "data/lfw").glob("*/*.jpg"))[::190][:40]
    assert sum(detect_largest_box(client, path).area >= 10_000 for path in paths) >= 39


def test_sdk_recognizes_detects_and_verifies(sdk):
    options = {"limit": 0, "det_prob_threshold": 0.8, "status": True, "face_plugins": "age,gender,landmarks,mask"}
    body = sdk.init_face_recognition(API_KEY).recognize(str(BIDEN_AND_OBAMA), options | {"prediction_count": 2})
    biden_face, obama_face = body["result"]
    assert biden_face["subjects"][0]["similarity"] < 0.4
    assert obama_face["subjects"][0]["similarity"] > 0.8
    assert [subject["subject"] for subject in obama_face["subjects"]] == ["Barack Obama", "Eileen Collins"]
    assert set(biden_face) == {"box", "subjects", "landmarks", "mask", "execution_time"}
    assert biden_face["mask"]["value"] == "without_mask"
    assert "detector" in body["plugins_versions"]
    assert all(type(biden_face["box"][key]) is int for key in BOX_KEYS)

    body = sdk.init_face_detection(API_KEY).detect(BIDEN_AND_OBAMA.read_bytes(), {"limit": 1, "status": False})
    assert body == {"result": [{"box": biden_face["box"]}]}

    verification_service = sdk.init_face_verification(API_KEY)
    (result,) = verification_service.verify(str(OBAMA), str(BIDEN_AND_OBAMA), {"status": True})["result"]
    assert [match["similarity"] > 0.6 for match in result["face_matches"]] == [False, True]
    assert result["face_matches"][1]["box"] == obama_face["box"]
    assert set(result) == {"source_image_face", "face_matches", "plugins_versions"}
    assert verification_service.verify(str(BIDEN_AND_OBAMA), str(OBAMA))["code"] == 31


def test_sdk_manages_subjects_and_examples(sdk):
    recognition_service = sdk.init_face_recognition(API_KEY)
    subjects = recognition_service.get_subjects()
    examples = recognition_service.get_face_collection()
    assert subjects.add("Grace") == {"subject": "Grace"}
    assert subjects.add("GRACE")["code"] == 43
    example = examples.add(str(HOPPER), "grace")
    assert UUID(example["image_id"])
    assert example["subject"] == "Grace"
    assert example in examples.list()["faces"]

    (match,) = examples.verify(str(HOPPER), example["image_id"])["result"]
    assert match["subject"] == "Grace"
    assert match["similarity"] > 0.8
    (unknown_id_match,) = examples.verify(str(HOPPER), str(uuid4()))["result"]
    assert unknown_id_match["subject"] == ""
    assert unknown_id_match["similarity"] == 0

    assert subjects.update("Grace", "Grace") == {"updated": False}
    assert subjects.update("grace", "Eileen Collins") == {"updated": True}
    assert examples.delete(example["image_id"]) == example | {"subject": "Eileen Collins"}
    assert examples.delete(example["image_id"])["code"] == 44
    assert examples.delete_all("")["code"] == 26
    assert examples.delete_all("eileen collins") == {"deleted": 1}
    assert subjects.list() == {"subjects": ["Barack Obama", "Eileen Collins"]}
    assert subjects.delete("Eileen Collins") == {"subject": "Eileen Collins"}
    assert subjects.delete_all() == {"deleted": 1}


def test_double_take_recognize_train_and_remove_requests(client, gallery, encode_image):
    query = {"det_prob_threshold": 0.8, "face_plugins": "undefined"}
    gallery.forget(*gallery.people())
    health_response = post_image(client, RECOGNIZE_URL, HOPPER, **query)
    assert health_response.status_code == 200
    assert health_response.json()["result"][0]["subjects"] == []

    assert post_image(client, FACES_URL, OBAMA, subject="barack").status_code == 201
    (match,) = recognize_top_subjects(client, DARK_SPEECH, **query)
    assert match["subject"] == "barack"
    assert match["similarity"] >= 0.6
    (non_match,) = recognize_top_subjects(client, HOPPER, **query)
    assert non_match["similarity"] < 0.4
    error_body = post_image(client, RECOGNIZE_URL, encode_image(np.zeros((90, 90, 3), np.uint8)), **query).json()
    assert error_body["code"] == 28
    assert "result" not in error_body

    assert client.delete(FACES_URL, params={"subject": "barack"}).json() == {"deleted": 1}
    assert client.delete(FACES_URL, params={"subject": "no one"}).json() == {"deleted": 0}


def test_similarity_is_high_only_for_faces_that_identify_names(client, gallery, encode_image):
    collage = encode_image(concatenate_images(read_pixels(OBAMA), read_pixels(SPEECH)))
    assert [subject["similarity"] > 0.8 for subject in recognize_top_subjects(client, collage)] == [True, True]
    assert post_image(client, FACES_URL, COLLINS, subject="Her twin").status_code == 201
    gallery.forget("Her twin")
    gallery.forget("Eileen Collins")
    gallery.reject("Barack Obama", SPEECH)
    assert recognize_top_subjects(client, SPEECH) == [{"subject": "Barack Obama", "similarity": 0}]


def test_recognize_accepts_base64_empty_parameters_and_crops(client, engine, encode_image):
    body = {"file": base64.encodebytes(SPEECH.read_bytes()).decode()}
    (subject,) = get_top_subjects(client.post(f"{RECOGNIZE_URL}?&limit=&status=False", json=body).json())
    assert subject["similarity"] >= 0.6

    x0, y0, x1, y1 = map(round, engine.main_face(COLLINS).box)
    crop = encode_image(read_pixels(COLLINS)[y0:y1, x0:x1])
    (subject,) = recognize_top_subjects(client, crop, detect_faces="False")
    assert subject["subject"] == "Eileen Collins"
    assert subject["similarity"] >= 0.6


def test_examples_are_paginated_downloadable_and_deletable(client, gallery, engine):
    page = client.get(FACES_URL, params={"page": 1, "size": 1}).json()
    (example,) = page.pop("faces")
    image_id = example["image_id"]
    assert page == {"page_number": 1, "page_size": 1, "total_pages": 2, "total_elements": 2}
    assert client.get(FACES_URL, params={"subject": "eileen collins"}).json()["faces"] == [example]
    assert client.get(f"{SUBJECTS_URL}/").json() == {"subjects": gallery.people()}

    image = client.get(f"{FACES_URL}/{image_id}/img").content
    assert engine.verify(image, COLLINS).same
    assert Image.open(io.BytesIO(image)).format == "JPEG"
    assert client.get(f"{FACES_URL}/{uuid4()}/img").content == b""
    assert client.get(f"/api/v1/static/{API_KEY}/images/{image_id}", headers={"x-api-key": ""}).content == image
    assert client.get(f"/api/v1/static/{uuid4()}/images/{image_id}", headers={"x-api-key": ""}).json()["code"] == 10
    assert client.post(f"{FACES_URL}/delete", json=[str(uuid4()), image_id]).json() == [example]


def test_embedding_routes_match_image_routes(client, gallery, engine, encode_image):
    masked_image = encode_image(add_mask(read_pixels(SPEECH), engine.main_face(SPEECH)))
    faces = [
        post_image(client, RECOGNIZE_URL, image, face_plugins="calculator mask").json()["result"][0]
        for image in (masked_image, DARK_SPEECH, HOPPER, OBAMA)
    ]
    vectors = [face["embedding"] for face in faces]
    expected_similarities = [face["subjects"][0]["similarity"] for face in faces]
    assert faces[0]["mask"]["value"] == "with_mask"
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-3)

    results = client.post(f"{EMBEDDINGS_URL}/recognize", json={"embeddings": vectors}).json()["result"]
    similarities = [result["similarities"][0]["similarity"] for result in results]
    assert similarities == pytest.approx(expected_similarities, abs=1e-3)

    *_, hopper_vector, obama_vector = vectors
    image_id = gallery.faces("Barack Obama")[0].id
    for response in (
        client.post(f"{EMBEDDINGS_URL}/faces/{image_id}/verify", json={"embeddings": vectors}),
        client.post("/api/v1/verification/embeddings/verify", json={"source": obama_vector, "targets": vectors}),
    ):
        best_result, *_, worst_result = response.json()["result"]
        assert best_result["embedding"] == obama_vector
        assert best_result["similarity"] > 0.8
        assert worst_result["embedding"] == hopper_vector
        assert worst_result["similarity"] < 0.4

    for invalid_vector in ([0.1] * 512, [0.0] * len(obama_vector), [*obama_vector[:-1], 0.5]):
        assert client.post(f"{EMBEDDINGS_URL}/recognize", json={"embeddings": [invalid_vector]}).json()["code"] == 36


def test_errors_use_compreface_statuses_and_codes(client):
    cases = [
        (client.get(SUBJECTS_URL, headers={"x-api-key": ""}), 400, 20),
        (client.get(SUBJECTS_URL, headers={"x-api-key": "word"}), 400, 26),
        (client.get(SUBJECTS_URL, headers={"x-api-key": str(uuid4())}), 404, 10),
        (client.get(RECOGNIZE_URL), 404, 0),
        (client.post(SUBJECTS_URL, json={}), 400, 5),
        (client.post(RECOGNIZE_URL, json={"file": None}), 400, 5),
        (client.post(RECOGNIZE_URL, json={"file": str(OBAMA)}), 400, 21),
        (post_image(client, RECOGNIZE_URL, OBAMA, "notes.txt"), 400, 21),
        *((client.post(SUBJECTS_URL, json={"subject": name}), 400, 26) for name in (" ", "a;b", "a/b", "a" * 51)),
        (post_image(client, RECOGNIZE_URL, OBAMA, limit=-1), 400, 26),
        (post_image(client, RECOGNIZE_URL, OBAMA, prediction_count=0), 400, 26),
        (post_image(client, FACES_URL, OBAMA, subject=" "), 400, 26),
        (client.delete(FACES_URL), 400, 26),
        (post_image(client, RECOGNIZE_URL, b"text"), 400, 28),
        (post_image(client, RECOGNIZE_URL, OBAMA, det_prob_threshold=1), 400, 28),
        (post_image(client, FACES_URL, BIDEN_AND_OBAMA, subject="two"), 400, 31),
        (post_image(client, FACES_URL, OBAMA), 400, 33),
        (client.post(RECOGNIZE_URL, files={"image": b"x"}), 400, 34),
        (client.post(f"{EMBEDDINGS_URL}/recognize", json={"embeddings": []}), 400, 37),
        (client.delete(f"{SUBJECTS_URL}/no one"), 404, 42),
        (client.put(f"{SUBJECTS_URL}/no one", json={"subject": "Ada"}), 404, 42),
    ]
    for response, expected_status, expected_code in cases:
        assert response.status_code == expected_status, response.text
        assert response.json().keys() == {"message", "code"}
        assert response.json()["code"] == expected_code, response.text
