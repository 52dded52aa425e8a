"""Identification of a template, and among the caller's own templates."""

import math

import pytest

import mien
from tests.sample_images import COLLINS, HOPPER, OBAMA, SPEECH


@pytest.fixture(scope="module")
def templates(engine):
    return {path: engine.template(engine.main_face(path)) for path in (OBAMA, COLLINS, HOPPER, SPEECH)}


@pytest.fixture
def gallery(engine, tmp_path):
    with mien.Gallery(tmp_path / "people.db", engine) as gallery:
        yield gallery


def test_template_gets_same_result_as_its_image(gallery, templates):
    gallery.enroll("Barack Obama", OBAMA)
    (result,) = gallery.identify(mien.Template.from_bytes(templates[SPEECH].to_bytes()))
    assert result.to_json()["name"] == "Barack Obama"
    assert result.score == pytest.approx(gallery.identify(SPEECH)[0].score, abs=0.05)
    assert gallery.identify(templates[HOPPER])[0].name is None


def test_own_templates_give_same_result_as_gallery(engine, gallery, templates):
    paths = {"Barack Obama": OBAMA, "Eileen Collins": COLLINS, "Grace Hopper": HOPPER}
    for name, path in paths.items():
        gallery.enroll(name, path)
    references = {name: templates[path] for name, path in paths.items()}
    (result,) = mien.identify(engine, SPEECH, references, false_match_rate=1e-3)
    (expected,) = gallery.identify(SPEECH, false_match_rate=1e-3)
    assert result.name == expected.name == "Barack Obama"
    assert (result.score, result.threshold) == pytest.approx((expected.score, expected.threshold), abs=0.05)


def test_threshold_increases_with_person_count(engine, templates):
    references = {str(index): templates[COLLINS] for index in range(200)}
    (result,) = mien.identify(engine, templates[HOPPER], references)
    assert result.name is None
    assert result.threshold == pytest.approx(math.log10(200 / 0.01))


def test_several_templates_are_corrected_for_their_count(engine, templates):
    references = {"nobody": [], "first": templates[HOPPER], "second": [templates[COLLINS], templates[OBAMA]]}
    (result,) = mien.identify(engine, templates[SPEECH], references)
    expected_score = engine.score([templates[SPEECH]], [templates[OBAMA]]).item() - math.log10(2)
    assert result.candidates[0] == ("second", pytest.approx(expected_score, abs=1e-3), "1")


def test_empty_or_invalid_references(engine, templates):
    assert mien.identify(engine, templates[SPEECH], {})[0].name is None
    with pytest.raises(mien.MienError, match="`references` as a dict"):
        mien.identify(engine, templates[SPEECH], [templates[OBAMA]])
