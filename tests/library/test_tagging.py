import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

import mien
from mien.library.tagging import TagSummary
from tests.metadata.test_face_tags import format_mwg_assignment, read_region_names, read_tags, write_tags
from tests.sample_images import HOPPER, SPEECH, read_pixels
from tests.sample_raw_files import build_dng


def save_rotated_tagged_image(engine, path):
    """Save Hopper's image to `path`, rotated by an EXIF orientation, with a region tag in the stored orientation."""
    upright_pixels = read_pixels(HOPPER)
    stored_pixels = np.rot90(upright_pixels)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(stored_pixels).save(path, exif=exif.tobytes())
    x0, y0, x1, y1 = np.divide(engine.main_face(upright_pixels).box, upright_pixels.shape[1::-1] * 2)
    region = ("Grace Hopper", np.array([y0, 1 - x1, y1, 1 - x0]))
    write_tags(path, format_mwg_assignment(region, size=stored_pixels.shape[1::-1]))


def test_tags_are_imported_written_and_follow_rename_and_forget(command, gallery, engine, tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    speech_path = directory / "speech.jpg"
    hopper_path = directory / "hopper.heic"
    shutil.copy(SPEECH, speech_path)
    save_rotated_tagged_image(engine, hopper_path)
    original_contents = {path: path.read_bytes() for path in (speech_path, hopper_path)}
    library = mien.Library(gallery)
    library.index([directory])
    assert [photo.path for photo in library.find("Grace Hopper")] == [hopper_path]

    assert command("tag", "--gallery", tmp_path / "people.db").exit_code == 0
    assert read_region_names(directory / "speech.jpg.xmp") == ["Barack Obama"]
    assert read_region_names(directory / "hopper.heic.xmp") == ["Grace Hopper"]
    summary = library.tag()
    assert (summary.written, summary.unchanged) == (0, 2)
    library.index()
    assert not any(face.is_confirmed for face in library.faces(name="Barack Obama"))

    gallery.rename("Barack Obama", "Barry")
    library.tag(lightroom=True)
    assert read_region_names(directory / "speech.jpg.xmp") == read_region_names(directory / "speech.xmp") == ["Barry"]
    gallery.forget("Barry")
    assert library.tag().written == 1
    assert list(directory.glob("speech*")) == [speech_path]
    assert all(path.read_bytes() == content for path, content in original_contents.items())


@pytest.fixture
def speech_path(tmp_path):
    (tmp_path / "images").mkdir()
    return shutil.copy(SPEECH, tmp_path / "images" / "a.jpg")


def index_directory(gallery, directory):
    library = mien.Library(gallery)
    library.index(directory)
    return library


def list_sidecar_names(directory):
    return sorted(path.name for path in directory.glob("*.xmp"))


@pytest.mark.parametrize("is_renamed", [False, True])
def test_sidecar_that_another_program_reformatted_is_deleted_with_its_last_name(gallery, speech_path, is_renamed):
    library = index_directory(gallery, speech_path.parent)
    library.tag()
    write_tags(speech_path.with_name("a.jpg.xmp"), "-Rating=4")
    write_tags(speech_path.with_name("a.jpg.xmp"), "-Rating=")
    if is_renamed:
        speech_path.rename(speech_path.with_name("b.jpg"))
        library.index()
    gallery.forget("Barack Obama")
    library.tag()
    assert list_sidecar_names(speech_path.parent) == []


def test_file_replaced_since_indexing_gets_no_name(gallery, speech_path, caplog):
    library = index_directory(gallery, speech_path.parent)
    shutil.copy(HOPPER, speech_path)
    assert library.tag() == TagSummary(written=0, unchanged=0, failed=1)
    assert list_sidecar_names(speech_path.parent) == []
    assert "run `mien index`" in caplog.text


@pytest.mark.parametrize("is_reindexed", [False, True])
def test_forgotten_name_leaves_sidecar_of_renamed_image(gallery, speech_path, is_reindexed):
    library = index_directory(gallery, speech_path.parent)
    library.tag()
    shutil.copy(speech_path.with_name("a.jpg.xmp"), speech_path.with_name("b.jpg.xmp"))
    write_tags(speech_path.with_name("b.jpg.xmp"), "-Rating=4")
    speech_path.with_name("other.xmp").write_text("not XMP")
    speech_path.rename(speech_path.with_name("b.jpg"))
    if is_reindexed:
        library.index()
    gallery.forget("Barack Obama")
    library.tag()
    assert list_sidecar_names(speech_path.parent) == ["b.jpg.xmp", "other.xmp"]
    assert "Obama" not in speech_path.with_name("b.jpg.xmp").read_text()
    assert read_tags(speech_path.with_name("b.jpg.xmp"))["Rating"] == 4


@pytest.mark.parametrize("is_tagged_first", [False, True])
def test_existing_stem_sidecar_is_updated_and_not_hidden(gallery, speech_path, is_tagged_first):
    library = index_directory(gallery, speech_path.parent)
    if is_tagged_first:
        library.tag()
    write_tags(speech_path.with_suffix(".xmp"), "-Rating=4")
    assert (library.tag().written, library.tag().written) == (1, 0)
    assert list_sidecar_names(speech_path.parent) == ["a.xmp"]
    tags = read_tags(speech_path.with_suffix(".xmp"))
    assert (tags["Rating"], tags["Subject"]) == (4, ["Barack Obama"])


@pytest.mark.parametrize("has_jpeg", [False, True])
def test_lightroom_sidecar_has_region_in_raw_files_orientation(gallery, tmp_path, has_jpeg):
    directory = tmp_path / "images"
    directory.mkdir()
    pixels = read_pixels(SPEECH)
    (directory / "a.dng").write_bytes(build_dng(np.rot90(pixels), preview=np.rot90(pixels), orientation=6))
    if has_jpeg:
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2019:06:30 23:30:00"
        Image.fromarray(pixels).save(directory / "a.jpg", exif=exif)
    library = index_directory(gallery, directory)
    assert (library.tag(lightroom=True).written, library.tag(lightroom=True).written) == (1, 0)
    assert list_sidecar_names(directory) == ["a.xmp"]
    (region,) = read_tags(directory / "a.xmp")["RegionInfo"]["RegionList"]
    (face,) = library.faces(name="Barack Obama")
    x, y = np.reshape(face.box, (2, 2)).mean(axis=0) / pixels.shape[1::-1]
    assert (region["Area"]["X"], region["Area"]["Y"]) == pytest.approx((y, 1 - x), abs=0.01)
