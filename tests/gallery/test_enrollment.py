"""Face selection, conflicts and rejections."""

import shutil

import pytest

import mien
from tests.gallery.helpers import identify_names
from tests.sample_images import (
    BIDEN_AND_OBAMA,
    COLLINS,
    DARK_SPEECH,
    HOPPER,
    OBAMA,
    SPEECH,
    parse_json_lines,
    read_pixels,
)


def test_other_persons_face_is_enrolled_only_with_force(gallery):
    with pytest.raises(mien.ConflictError) as error:
        gallery.enroll("Visitor", SPEECH)
    assert (error.value.name, error.value.face_id) == ("Barack Obama", gallery.faces("Barack Obama")[0].id)
    assert gallery.people() == ["Barack Obama", "Eileen Collins"]
    assert gallery.enroll("Twin", OBAMA, force=True).is_new
    assert not any(gallery.enroll(name, OBAMA).is_new for name in ("Twin", "Barack Obama"))


def test_rejected_face_can_be_enrolled_as_another_person(gallery):
    gallery.reject("Barack Obama", SPEECH)
    gallery.enroll("Twin", SPEECH)
    assert identify_names(gallery, SPEECH, OBAMA) == ["Twin", "Barack Obama"]


def test_enroll_command_selects_face_and_refuses_conflict(gallery, location, command):
    obama_index = [result.name for result in gallery.identify(BIDEN_AND_OBAMA)].index("Barack Obama")

    def enroll_face(index):
        return command("enroll", "--name", "Joe", BIDEN_AND_OBAMA, "--face", index, "--gallery", location)

    for index, expected_message in [(obama_index, "matches Barack Obama"), (2, "no face number 2")]:
        result = enroll_face(index)
        assert result.exit_code == 2
        assert expected_message in result.stderr
    assert enroll_face(1 - obama_index).exit_code == 0
    assert identify_names(gallery, BIDEN_AND_OBAMA) == ["Joe", "Barack Obama"]


def test_enroll_command_skips_mislabeled_image_in_directory(gallery, location, command, tmp_path):
    directory = tmp_path / "people" / "Grace"
    directory.mkdir(parents=True)
    for image in (SPEECH, HOPPER):
        shutil.copy(image, directory)
    assert command("enroll", directory.parent, "--gallery", location).exit_code == 1
    assert identify_names(gallery, HOPPER, SPEECH) == ["Grace", "Barack Obama"]
    assert command("enroll", directory.parent, "--force", "--gallery", location).exit_code == 0
    assert gallery.counts()["Grace"] == 2


def test_rejection_is_listed_reported_and_removable(gallery):
    rejection = gallery.reject("barack obama", SPEECH)
    expected = mien.Rejection(rejection.id, "Barack Obama", str(SPEECH))
    assert rejection.is_new
    assert gallery.reject("Barack Obama", SPEECH) == expected
    assert (gallery.rejections(), gallery.rejections("Eileen Collins")) == ([expected], [])
    assert gallery.crop(rejection.id).startswith(b"\xff\xd8")

    (result,) = gallery.identify(SPEECH)
    assert (result.name, result.rejection, result.to_json()["rejection"]["id"]) == (None, expected, rejection.id)
    assert gallery.identify(OBAMA)[0].rejection is gallery.identify(HOPPER)[0].rejection is None

    with pytest.raises(mien.NotFoundError):
        gallery.unreject(rejection.id, gallery.faces()[0].id)
    gallery.unreject(rejection.id)
    assert (identify_names(gallery, SPEECH), gallery.rejections(), len(gallery.faces())) == (["Barack Obama"], [], 2)


def test_rejection_applies_until_face_is_enrolled(gallery):
    gallery.reject("Barack Obama", SPEECH)
    assert identify_names(gallery, SPEECH, DARK_SPEECH, OBAMA) == [None, None, "Barack Obama"]
    assert gallery.counts()["Barack Obama"] == 1
    gallery.enroll("Barack Obama", SPEECH)
    assert identify_names(gallery, SPEECH) == ["Barack Obama"]


def test_move_overrides_rejection(gallery):
    gallery.reject("Eileen Collins", OBAMA)
    gallery.move(gallery.faces("Barack Obama")[0].id, "Eileen Collins")
    assert identify_names(gallery, SPEECH) == ["Eileen Collins"]


def test_enrolled_face_is_rejected_only_with_force(gallery):
    (face,) = gallery.faces("Barack Obama")
    with pytest.raises(mien.ConflictError) as error:
        gallery.reject("Barack Obama", OBAMA)
    assert (error.value.face_id, gallery.faces("Barack Obama")) == (face.id, [face])
    gallery.reject("Barack Obama", OBAMA, force=True)
    assert (gallery.faces("Barack Obama"), identify_names(gallery, OBAMA)) == ([], [None])


def test_reject_detects_enrolled_face_in_other_encoding(gallery):
    with pytest.raises(mien.ConflictError):
        gallery.reject("Barack Obama", read_pixels(OBAMA))
    gallery.reject("Barack Obama", read_pixels(OBAMA), force=True)
    assert identify_names(gallery, OBAMA) == [None]


def test_reject_command_adds_lists_and_removes(gallery, location, command):
    def run_reject(*arguments):
        return parse_json_lines(command("reject", *arguments, "--json", "--gallery", location))

    (rejection,) = run_reject("Barack Obama", SPEECH)
    assert (run_reject(), run_reject("Eileen Collins"), identify_names(gallery, SPEECH)) == ([rejection], [], [None])
    with pytest.raises(mien.MienError, match="--force"):
        run_reject("Barack Obama", OBAMA)
    run_reject("--undo", rejection["id"])
    assert (run_reject(), identify_names(gallery, SPEECH)) == ([], ["Barack Obama"])


def test_merge_keeps_rejections_and_deduplicates_images(gallery):
    for image in (OBAMA, SPEECH):
        gallery.enroll("Barry", image, force=True)
    expected_ids = [gallery.reject("Barack Obama", HOPPER).id, gallery.reject("Barry", COLLINS).id]
    gallery.reject("Barry", HOPPER)
    gallery.reject("Barack Obama", SPEECH)
    gallery.rename("Barry", "Barack Obama", merge=True)
    assert [face.source for face in gallery.faces("Barack Obama")] == [str(OBAMA), str(SPEECH)]
    assert [rejection.id for rejection in gallery.rejections("Barack Obama")] == expected_ids


@pytest.mark.parametrize("method_name", ["forget", "remove"])
def test_erasing_face_erases_rejections_of_same_image(gallery, location, method_name):
    face = gallery.enroll("Grace Hopper", HOPPER)
    gallery.reject("Eileen Collins", HOPPER)
    unrelated = gallery.reject("Eileen Collins", SPEECH)
    with mien.Gallery(location) as reopened:
        getattr(reopened, method_name)(face.name if method_name == "forget" else face.id)
    assert [rejection.id for rejection in gallery.rejections()] == [unrelated.id]


def test_forget_erases_rejections_that_match_the_person(gallery, location):
    gallery.reject("Eileen Collins", SPEECH)
    gallery.reject("Eileen Collins", DARK_SPEECH)
    gallery.enroll("Barack Obama", SPEECH)
    unrelated = gallery.reject("Eileen Collins", HOPPER)
    with mien.Gallery(location) as reopened:
        reopened.forget("Barack Obama")
    assert [rejection.id for rejection in gallery.rejections()] == [unrelated.id]
