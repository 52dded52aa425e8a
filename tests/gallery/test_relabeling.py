"""Enrolling a face `instead_of` a wrong name is one action."""

import mien
from tests.sample_images import COLLINS, HOPPER, SPEECH

INITIAL_COUNTS = {"Barack Obama": 1, "Eileen Collins": 1}


def test_recognized_face_is_rejected_for_wrong_name(gallery):
    face = gallery.enroll("His double", SPEECH, instead_of="Barack Obama")
    assert gallery.counts() == INITIAL_COUNTS | {"His double": 1}
    assert [rejection.name for rejection in gallery.rejections()] == ["Barack Obama"]
    mien.Library(gallery).undo(face.action)
    assert gallery.counts() == INITIAL_COUNTS
    assert gallery.rejections() == []


def test_enrolled_face_is_moved_and_empty_person_removed(gallery):
    (original_face,) = gallery.faces("Eileen Collins")
    face = gallery.enroll("Eileen", COLLINS, instead_of="Eileen Collins")
    assert face.id == original_face.id
    assert gallery.counts() == {"Barack Obama": 1, "Eileen": 1}
    mien.Library(gallery).undo(face.action)
    assert gallery.counts() == INITIAL_COUNTS


def test_unknown_wrong_name_is_ignored(gallery):
    gallery.enroll("Grace", HOPPER, instead_of="Nobody")
    assert gallery.counts() == INITIAL_COUNTS | {"Grace": 1}
