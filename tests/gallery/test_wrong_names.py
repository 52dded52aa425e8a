"""The safeguards against enrolling, suggesting or withholding a name wrongly."""

import math
from dataclasses import replace

import numpy as np
import pytest

import mien
from mien.gallery.conflicts import check_names_no_other_person
from mien.gallery.identification import Ranking, assign_names
from mien.gallery.samples import create_sample
from mien.library.label_policy import compute_suggestion_threshold
from mien.names import validate_new_name
from tests.gallery.helpers import sqlite_only
from tests.sample_images import HOPPER, OBAMA, SPEECH
from tests.sample_videos import make_frame


@sqlite_only
def test_enroll_refuses_clear_face_of_different_person(gallery, engine):
    with pytest.raises(mien.ConflictError, match="does not match") as error:
        gallery.enroll("barack obama", HOPPER)
    assert (error.value.name, error.value.face_id) == ("Barack Obama", gallery.faces("Barack Obama")[0].id)
    assert gallery.enroll("Barack Obama", SPEECH).is_new
    sample = create_sample(engine, HOPPER)
    assert gallery.add("Barack Obama", replace(sample, template=replace(sample.template, quality=0.4))).is_new
    assert gallery.enroll("Eileen Collins", HOPPER, force=True).is_new


def test_face_at_identification_threshold_conflicts_with_other_name():
    check_names_no_other_person("Bo", Ranking((mien.Candidate("Ada", 2.9, "id"),), 3))
    check_names_no_other_person("ADA", Ranking((mien.Candidate("Ada", 3.0, "id"),), 3))
    with pytest.raises(mien.ConflictError, match="matches Ada"):
        check_names_no_other_person("Bo", Ranking((mien.Candidate("Ada", 3.0, "id"),), 3))


@pytest.mark.parametrize(("second_image", "expected_name"), [(SPEECH, "Ada"), (HOPPER, None)])
def test_weak_second_match_in_image_is_named_if_it_matches_first_face(engine, second_image, expected_name):
    faces = [engine.main_face(OBAMA), engine.main_face(second_image)]
    rankings = [Ranking((mien.Candidate("Ada", score, "id"),), 3) for score in (6, 3.5)]
    assert [result.name for result in assign_names(faces, rankings, engine)] == ["Ada", expected_name]


@sqlite_only
def test_identify_names_weak_second_face_of_collage(gallery, monkeypatch):
    rankings = [Ranking((mien.Candidate("Ada", score, "id"),), 3) for score in (6, 3.5)]
    monkeypatch.setattr(gallery.session, "rank", lambda *_: rankings)
    collage = np.hstack([make_frame(SPEECH), make_frame(SPEECH)])
    assert [result.name for result in gallery.identify(collage)] == ["Ada", "Ada"]


def test_scores_expected_of_impostors_get_no_suggestion():
    assert compute_suggestion_threshold([2.9, 2.4, 2.0, 1.5], 36, 10) == math.inf


@pytest.mark.parametrize("genuine_count", [5, 50])
def test_suggestions_are_right_nine_times_in_ten_among_impostors(genuine_count):
    rng = np.random.default_rng(0)
    is_right = []
    for _ in range(400):
        impostor_scores = -np.log10(rng.random((500, 10)).min(axis=1))
        scores = np.concatenate([rng.uniform(2, 6, genuine_count), impostor_scores])
        threshold = compute_suggestion_threshold(scores.tolist(), len(scores), 10)
        is_right += (np.flatnonzero(scores >= threshold) < genuine_count).tolist()
    assert len(is_right) > 40 * genuine_count
    assert np.mean(is_right) >= 0.9


@pytest.mark.parametrize("name", ["\u200b", "\u200d \ufeff", "\u3164", "\u2800", "\ufe0f", "\u00ad"])
def test_name_of_invisible_characters_is_refused(name):
    with pytest.raises(mien.GalleryError, match="invisible"):
        validate_new_name(name)
    assert validate_new_name(f"A{name}") == f"A{name}"
