"""Only the running camera service deletes expired visits."""

from datetime import UTC, datetime, timedelta

import pytest
from fastapi.testclient import TestClient

import mien
from mien.cameras.config import RetentionConfig
from mien.cameras.retention import VisitRecorder
from mien.server.app import create_app
from mien.server.settings import Settings
from tests import sample_images
from tests.gallery.conftest import gallery, location, postgres_url  # noqa: F401


@pytest.fixture
def library(gallery, engine):  # noqa: F811
    """Named and unnamed visits from 1, 10 and 40 days ago. Each visit's camera name is its age in days."""
    library = mien.Library(gallery)
    for image, name in ((sample_images.SPEECH, "Barack Obama"), (sample_images.HOPPER, None)):
        face = engine.main_face(image)
        for days in (1, 10, 40):
            timestamp = datetime.now(UTC) - timedelta(days)
            library.record(str(days), image, face, start=timestamp, end=timestamp, name=name)
    return library


def list_visit_ages(library):
    return sorted((visit.name or "", int(visit.camera)) for visit in library.visits())


def apply_retention(library, **settings):
    VisitRecorder(library.gallery, RetentionConfig(**settings)).delete_expired_visits()


def test_opening_or_serving_gallery_deletes_nothing(library, location):  # noqa: F811
    VisitRecorder(library.gallery, RetentionConfig())
    with mien.Gallery(location) as reopened, TestClient(create_app(reopened, Settings("key"))):
        pass
    assert len(list_visit_ages(library)) == 6


def test_only_current_periods_apply(library):
    VisitRecorder(library.gallery, RetentionConfig(unnamed_days=2, named_days=2))
    apply_retention(library)
    assert list_visit_ages(library) == [("", 1), ("Barack Obama", 1), ("Barack Obama", 10)]


def test_later_enrollment_gives_visit_named_retention(library):
    library.gallery.enroll("Grace Hopper", sample_images.HOPPER)
    apply_retention(library)
    assert list_visit_ages(library) == [(name, days) for name in ("Barack Obama", "Grace Hopper") for days in (1, 10)]


@pytest.mark.parametrize("correction", ["reject", "remove person", "withdraw enrollment"])
def test_visit_that_loses_name_is_kept_for_another_unnamed_period(library, correction):
    if correction == "reject":
        library.reject("Barack Obama", faces=[visit.id for visit in library.visits(name="Barack Obama")])
    elif correction == "remove person":
        library.gallery.remove_person("Barack Obama")
    else:
        face = library.gallery.enroll("Grace Hopper", sample_images.HOPPER)
        assert len(library.visits(name="Grace Hopper")) == 3
        library.gallery.remove_person("Barack Obama")
        library.gallery.withdraw(face.id)
    apply_retention(library)
    expected_ages = [1, 1, 10, 10] if correction == "withdraw enrollment" else [1, 1, 10]
    assert list_visit_ages(library) == [("", days) for days in expected_ages]
    library.expire(unnamed=timedelta(7), named=timedelta(30), now=datetime.now(UTC) + timedelta(7.1))
    assert library.visits() == []
