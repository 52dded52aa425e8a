"""A sidecar must not change what other programs read for its image."""

import os

import pytest

from mien.metadata import write_names
from tests.metadata.test_face_tags import ADA_BOX, IMAGE_SIZE, read_tags, save_test_image, write_tags


@pytest.fixture
def image_path(tmp_path):
    save_test_image(tmp_path / "a.jpg")
    return tmp_path / "a.jpg"


@pytest.fixture
def sidecar_path(tmp_path):
    return tmp_path / "a.jpg.xmp"


def write_name(image_path, name):
    return write_names(image_path, IMAGE_SIZE, [(ADA_BOX, name)] if name else [])


def test_location_keyword_with_a_persons_name_is_preserved(image_path, sidecar_path):
    write_tags(sidecar_path, "-HierarchicalSubject=Beach")
    write_name(image_path, "Florence")
    write_tags(sidecar_path, "-HierarchicalSubject+=Places|Italy|Florence")
    assert not write_name(image_path, "Florence")
    assert write_name(image_path, None)
    tags = read_tags(sidecar_path)
    assert (tags["HierarchicalSubject"], tags["Subject"]) == (["Beach", "Places|Italy|Florence"], ["Florence"])
    assert "RegionInfo" not in tags


def test_new_sidecar_has_no_tag_that_overrides_exif_or_iptc(image_path, sidecar_path):
    stale_tags = ["-XMP:Orientation#=6", "-XMP:CreateDate=2022:01:01 10:00", "-XMP:DateTimeOriginal=2022:01:01 10:00"]
    write_tags(image_path, "-EXIF:DateTimeOriginal=2019:06:30 23:30:00", "-XMP:Rating=5", *stale_tags)
    write_name(image_path, "Ada")
    tags = read_tags(sidecar_path)
    assert tags["Rating"] == 5
    assert not {"Orientation", "CreateDate", "DateTimeOriginal", "Keywords"} & tags.keys()


def test_new_sidecar_keeps_date_of_image_without_exif_date(image_path, sidecar_path):
    write_tags(image_path, "-XMP:CreateDate=2019:06:30 23:30:00")
    write_name(image_path, "Ada")
    assert read_tags(sidecar_path)["CreateDate"] == "2019:06:30 23:30:00"


def test_sidecar_of_earlier_release_is_repaired(image_path, sidecar_path, monkeypatch):
    write_tags(image_path, "-EXIF:DateTimeOriginal=2019:06:30 23:30:00", "-XMP:CreateDate=2022:01:01 10:00")
    with monkeypatch.context() as patch:
        patch.setattr("mien.metadata.xmp.XmpPacket.remove_exif_overrides", lambda packet, include_dates: None)
        write_name(image_path, "Ada")
    sidecar_path.write_text(sidecar_path.read_text().replace("AddedNames", "Keywords"))
    assert {"CreateDate", "Keywords"} <= read_tags(sidecar_path).keys()
    assert write_name(image_path, "Ada")
    tags = read_tags(sidecar_path)
    assert tags["Subject"] == ["Ada"]
    assert not {"CreateDate", "Keywords"} & tags.keys()


def test_new_sidecar_copies_shared_sidecar_that_it_hides(image_path, sidecar_path):
    save_test_image(image_path.with_suffix(".png"))
    write_tags(image_path.with_suffix(".xmp"), "-Rating=4")
    write_name(image_path, "Ada")
    assert read_tags(sidecar_path)["Rating"] == 4
    write_name(image_path, None)
    assert not sidecar_path.exists()


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can change a file's owner")
def test_root_preserves_owner_and_group(image_path, sidecar_path):
    os.chown(image_path, 1234, 5678)
    write_name(image_path, "Ada")
    assert (sidecar_path.stat().st_uid, sidecar_path.stat().st_gid) == (1234, 5678)
    os.chown(sidecar_path, 4321, 8765)
    sidecar_path.chmod(0o660)
    write_name(image_path, "Bob")
    status = sidecar_path.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (4321, 8765, 0o660)
