import shutil

import pytest

import mien
from tests.gallery import conftest
from tests.sample_images import PHOTOS_DIRECTORY

location = conftest.location
postgres_url = conftest.postgres_url


@pytest.fixture
def photo_directory(tmp_path):
    return shutil.copytree(PHOTOS_DIRECTORY, tmp_path / "photos")


@pytest.fixture
def library(location, engine, photo_directory):
    """Three images of Obama, one of them with Biden, and one of Hopper. No one is enrolled."""
    with mien.Gallery(location, engine) as gallery:
        library = mien.Library(gallery)
        library.index(photo_directory)
        yield library
