from datetime import UTC, datetime, timedelta

import pytest

import mien
from tests.sample_images import HOPPER, SPEECH


@pytest.fixture
def library(gallery):
    return mien.Library(gallery)


def test_spoof_is_listed_but_is_not_a_visit_by_the_person(library, engine):
    face = engine.main_face(SPEECH)
    for is_live in (True, None, False):
        now = datetime.now(UTC)
        library.record("door", SPEECH, face, start=now, end=now, name="Barack Obama", is_live=is_live)
    assert [visit.to_json()["live"] for visit in library.visits()] == [False, None, True]
    assert [visit.is_live for visit in library.visits(name="Barack Obama")] == [None, True]
    assert [visit.is_live for visit in library.visits(name="Barack Obama", spoof=True)] == [False]


def test_visit_marked_not_a_face_does_not_expire_with_age(library, engine):
    face = engine.main_face(HOPPER)
    last_year = datetime.now(UTC) - timedelta(365)
    poster, _ = (library.record("door", HOPPER, face, start=last_year, end=last_year) for _ in range(2))
    library.ignore(faces=[poster.id], not_a_face=True)
    library.expire(unnamed=timedelta(1), named=timedelta(1))
    assert [visit.id for visit in library.visits()] == [poster.id]
