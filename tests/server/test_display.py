"""Portraits, and the revision that the page polls."""

import io

import numpy as np
from PIL import Image

from mien.io.drawing import obscure_other_faces
from mien.io.images import LazyImage
from mien.library.portraits import _get_head_square
from mien.types import Box
from tests.sample_images import HOPPER


def fetch_image(client, path, **query):
    return Image.open(io.BytesIO(client.get(path, params=query).raise_for_status().content))


def test_obscuring_neighbor_leaves_subject_forehead_visible():
    pixels = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
    result = obscure_other_faces(pixels, Box(100, 140, 200, 260), [Box(100, 10, 200, 110)])
    assert (result[120:260, 125:175] == pixels[120:260, 125:175]).all()
    assert result[25:95, 115:185].std() < 10


def test_face_portrait_comes_from_file_or_else_from_stored_crop(library, client):
    face = library.groups()[0].faces[0]
    path = library.path(face.photo)
    portrait_url = f"/api/library/faces/{face.id}/portrait"
    portrait = np.asarray(fetch_image(client, portrait_url))
    assert portrait.shape == (320, 320, 3)
    head = Image.open(path).crop(_get_head_square(face.box, LazyImage(path))).resize((320, 320))
    assert np.abs(portrait - np.asarray(head, float)).mean() < 6

    path.unlink()
    stored_crop = np.asarray(fetch_image(client, portrait_url).resize((320, 320)))
    assert not np.array_equal(stored_crop, portrait)
    assert np.corrcoef(stored_crop.flat, portrait.flat)[0, 1] > 0.5


def test_person_portrait_needs_enrolled_or_confirmed_face(gallery, client):
    gallery.add_person("Grace")
    assert client.get("/api/people/portrait", params={"name": "Grace"}).status_code == 404
    gallery.enroll("Grace", HOPPER)
    assert fetch_image(client, "/api/people/portrait", name="Grace").width > 100


def test_revision_changes_with_each_kind_of_change(library, client):
    revisions = [client.get("/api/revision").json() for _ in range(2)]
    assert revisions[0] == revisions[1]
    library.ignore(groups=[library.groups()[0].id])
    assert client.get("/api/revision").json()["library"] != revisions[0]["library"]
    library.gallery.add_person("Grace")
    assert client.get("/api/revision").json()["gallery"] != revisions[0]["gallery"]
