import subprocess
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from uuid import UUID

import numpy as np
import pytest

import mien
from tests.gallery.helpers import create_incompatible_engine, identify_names
from tests.sample_images import (
    BIDEN_AND_OBAMA,
    COLLINS,
    DARK_SPEECH,
    HOPPER,
    OBAMA,
    SPEECH,
    add_mask,
    add_sunglasses,
    concatenate_images,
    darken_image,
    read_pixels,
)

INITIAL_COUNTS = {"Barack Obama": 1, "Eileen Collins": 1}
ENROLL_FOREVER_SCRIPT = """
import itertools, sys, mien
with mien.Gallery(sys.argv[1]) as gallery:
    for index in itertools.count():
        print(gallery.enroll(f"{sys.argv[2]} {index}", sys.argv[3], force=True).id, flush=True)
"""


@pytest.mark.parametrize(
    ("image", "expected_names"),
    [
        (SPEECH, ["Barack Obama"]),
        (DARK_SPEECH, ["Barack Obama"]),
        (BIDEN_AND_OBAMA, [None, "Barack Obama"]),
        (HOPPER, [None]),
    ],
    ids=lambda value: getattr(value, "stem", ""),
)
def test_identify_names_only_enrolled_people(gallery, image, expected_names):
    assert identify_names(gallery, image) == expected_names


def test_identify_scores_match_engine_scores(gallery, engine):
    for image in (SPEECH, add_mask(read_pixels(SPEECH), engine.main_face(SPEECH))):
        result = gallery.identify(image)[0]
        expected = engine.score([result.face], [engine.main_face(OBAMA), engine.main_face(COLLINS)])[0]
        assert [candidate.name for candidate in result.candidates] == ["Barack Obama", "Eileen Collins"]
        assert [candidate.score for candidate in result.candidates] == pytest.approx(expected, abs=0.01)
        assert gallery.compare([result.face], result.candidates[1].face_id) == pytest.approx(expected[1:], abs=0.01)


def test_rank_treats_template_like_its_face(gallery, engine):
    face = engine.main_face(SPEECH)
    (candidates,), threshold = gallery.rank([mien.Template.from_bytes(engine.template(face).to_bytes())])
    assert candidates == gallery.identify_faces([face])[0].candidates
    assert candidates[0].name == "Barack Obama"
    assert candidates[0].score >= threshold > candidates[1].score


def test_person_twice_in_image_is_identified_and_verified(gallery, engine):
    image = concatenate_images(read_pixels(OBAMA), read_pixels(OBAMA)[:, ::-1])
    assert identify_names(gallery, image) == ["Barack Obama"] * 2
    assert engine.verify(image, SPEECH)
    assert not engine.verify(HOPPER, image)
    with pytest.raises(mien.FaceError, match="no clear main"):
        engine.verify(BIDEN_AND_OBAMA, SPEECH)


def test_empty_gallery_returns_no_candidates(location, engine):
    with mien.Gallery(location, engine) as gallery:
        (result,) = gallery.identify(OBAMA)
    assert (result.name, result.candidates) == (None, ())


def test_enrolling_same_file_again_adds_nothing(gallery):
    (original,) = gallery.faces("Barack Obama")
    repeated = gallery.enroll("BARACK  obama", OBAMA.read_bytes())
    assert (repeated.id, repeated.is_new, UUID(repeated.id).version) == (original.id, False, 4)
    assert original.source == str(OBAMA)
    assert gallery.enroll("barack obama", SPEECH).is_new
    assert gallery.counts() == {"Barack Obama": 2, "Eileen Collins": 1}


@pytest.mark.parametrize("name", ["Zoë Straße", "李小龙", "Ольга", "x'); DROP TABLE mien_people;--", "100%_"])
def test_names_match_regardless_of_case_and_normalization(gallery, name):
    gallery.enroll(unicodedata.normalize("NFD", name), HOPPER)
    assert identify_names(gallery, HOPPER) == [name]
    gallery.forget(name.upper())
    assert gallery.people() == ["Barack Obama", "Eileen Collins"]


@pytest.mark.parametrize("name", ["", "  ", "Unknown", "a\x00b", "\udcff", "x" * 201, None])
def test_enroll_refuses_invalid_name(gallery, name):
    with pytest.raises(mien.GalleryError, match="name"):
        gallery.enroll(name, HOPPER)


def test_enroll_stores_source_with_invalid_characters(gallery):
    assert gallery.enroll("Grace Hopper", HOPPER, source="caf\udce9\0.jpg").source == "caf\ufffd.jpg"


def test_low_confidence_face_is_enrolled_only_if_selected(gallery, engine, monkeypatch):
    detections = [replace(detection, confidence=0.6) for detection in engine.find(HOPPER)]
    monkeypatch.setattr(mien.Engine, "find", lambda *_, **__: detections)
    with pytest.raises(mien.FaceError, match="may not show a human face"):
        gallery.enroll("Grace Hopper", HOPPER)
    gallery.enroll("Grace Hopper", HOPPER, face=0)
    assert identify_names(gallery, HOPPER) == ["Grace Hopper"]


def test_enroll_error_names_the_cause(gallery, engine):
    with pytest.raises(mien.FaceError, match="no face"):
        gallery.enroll("A", np.zeros((90, 90, 3), np.uint8))
    with pytest.raises(mien.FaceError, match="no clear main"):
        gallery.enroll("A", BIDEN_AND_OBAMA)
    face = engine.main_face(SPEECH)
    occluded_image = add_mask(add_sunglasses(read_pixels(SPEECH), face), face)
    with pytest.raises(mien.FaceError, match=r"too little of the face .*eyes covered"):
        gallery.enroll("A", darken_image(occluded_image, gain=0.04))
    assert gallery.counts() == INITIAL_COUNTS


def test_rename_merges_only_with_merge_flag(gallery):
    gallery.enroll("Barry", SPEECH, force=True)
    with pytest.raises(mien.GalleryError, match="merge"):
        gallery.rename("Barry", "barack obama")
    gallery.rename("Barry", "barack obama", merge=True)
    gallery.rename("eileen collins", "EILEEN COLLINS")
    assert gallery.counts() == {"Barack Obama": 2, "EILEEN COLLINS": 1}
    assert identify_names(gallery, COLLINS) == ["EILEEN COLLINS"]


def test_move_and_remove_single_face(gallery):
    face = gallery.enroll("Eileen Collins", HOPPER, force=True)
    gallery.move(face.id, "Grace Hopper")
    assert identify_names(gallery, HOPPER) == ["Grace Hopper"]
    gallery.remove(face.id)
    assert identify_names(gallery, HOPPER) == [None]
    with pytest.raises(mien.NotFoundError):
        gallery.crop(face.id)


def test_forget_with_unknown_name_changes_nothing(gallery):
    with pytest.raises(mien.NotFoundError, match="Nobody"):
        gallery.forget("Barack Obama", "Nobody")
    assert gallery.counts() == INITIAL_COUNTS


def test_other_pack_is_refused_until_reindex(gallery, location, engine):
    other_engine = create_incompatible_engine(engine, "other")
    with pytest.raises(mien.GalleryError, match="reindex it"):
        mien.Gallery(location, other_engine)
    with mien.Gallery(location) as reopened:
        assert reopened.reindex(other_engine) == 2
        assert identify_names(reopened, SPEECH) == ["Barack Obama"]
    with pytest.raises(mien.GalleryError, match="reindex it"):
        gallery.enroll("Grace Hopper", HOPPER)


def test_face_from_other_pack_is_not_stored(gallery, engine):
    face = create_incompatible_engine(engine, "other").main_face(HOPPER)
    for method in (gallery.enroll, gallery.reject):
        with pytest.raises(mien.TemplateError, match="another pack"):
            method("Eileen Collins", HOPPER, face=face, force=True)
    assert gallery.counts() == INITIAL_COUNTS
    assert not gallery.rejections()


def test_new_builtin_weights_trigger_reindex(gallery, location, engine):
    expected_ids = [face.id for face in gallery.faces()]
    with mien.Gallery(location, create_incompatible_engine(engine, "builtin")) as upgraded:
        assert identify_names(upgraded, SPEECH) == ["Barack Obama"]
        assert [face.id for face in upgraded.faces()] == expected_ids


def test_changes_are_visible_to_other_connections(gallery, location, engine):
    assert identify_names(gallery, HOPPER) == [None]
    initial_revision = gallery.get_revision()
    with mien.Gallery(location, engine) as other_gallery:
        assert gallery.get_revision() == initial_revision
        other_gallery.enroll("Grace Hopper", HOPPER)
        assert gallery.get_revision() != initial_revision
        assert identify_names(gallery, HOPPER) == ["Grace Hopper"]
        other_gallery.forget("Grace Hopper")
        assert identify_names(gallery, HOPPER) == [None]


def test_threads_enroll_and_identify_concurrently(gallery):
    def enroll_and_identify(index):
        gallery.enroll(f"copy {index % 8}", HOPPER, force=True)
        return identify_names(gallery, SPEECH)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(enroll_and_identify, range(24))) == [["Barack Obama"]] * 24
    assert list(gallery.counts().values()) == [1] * 10


def test_killed_processes_lose_no_committed_enrollment(location, engine):
    command = [sys.executable, "-c", ENROLL_FOREVER_SCRIPT, location]
    workers = [subprocess.Popen([*command, prefix, COLLINS], stdout=subprocess.PIPE, text=True) for prefix in "ab"]
    committed_ids = [worker.stdout.readline().strip() for worker in workers * 12]
    for worker in workers:
        worker.kill()
        committed_ids += worker.communicate()[0].split()
    with mien.Gallery(location, engine) as reopened:
        assert {face.id for face in reopened.faces()} >= set(committed_ids)
        assert set(reopened.counts().values()) == {1}
