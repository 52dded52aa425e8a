import io
import os
import shutil
import zipfile
from datetime import date, datetime

import pytest

import mien
from mien.library.export import ExportSummary, export_to_directory, stream_zip
from mien.library.types import Photo
from tests.sample_images import OBAMA, SPEECH

EXPECTED_CONTENTS = {
    "IMG_1.jpg": b"a/IMG_1.jpg",
    "img_1 (2).JPG": b"b/img_1.JPG",
    "img_1 (2).CR2": b"b/img_1.CR2",
    "IMG_1 (2) (2).jpg": b"c/IMG_1 (2).jpg",
    "IMG_1 (3).jpg": b"d/IMG_1.jpg",
    "a_b.jpg": b"e/a\\b.jpg",
}


@pytest.fixture
def photos(tmp_path):
    """Results whose names collide. Each file contains its relative path."""
    groups = ["a/IMG_1.jpg"], ["b/img_1.JPG", "b/img_1.CR2"], ["c/IMG_1 (2).jpg"], ["d/IMG_1.jpg"], ["e/a\\b.jpg"]
    photos = []
    for photo_id, names in enumerate(groups):
        paths = [tmp_path / name for name in names]
        paths[0].parent.mkdir()
        for name, path in zip(names, paths, strict=True):
            path.write_text(name)
            os.utime(path, (1000, 1000))
        photos.append(Photo(photo_id, (paths[0],), False, 1, 1, datetime.min, (), companions=tuple(paths[1:])))
    return photos


def export_photos(photos, output_directory):
    return export_to_directory(photos, lambda photo_id: photos[photo_id].path, output_directory, None)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_export_copies_every_result_once(photos, tmp_path):
    assert export_photos(photos, tmp_path / "output") == ExportSummary(copied=5, existing=0, failed=0)
    assert export_photos(photos, tmp_path / "output") == ExportSummary(copied=0, existing=5, failed=0)
    assert read_directory(tmp_path / "output") == EXPECTED_CONTENTS
    assert (tmp_path / "output" / "IMG_1.jpg").stat().st_mtime == 1000


def test_export_overwrites_nothing_and_continues_after_missing_file(photos, tmp_path):
    (tmp_path / "output").mkdir()
    (tmp_path / "output" / "a_b.jpg").write_text("existing")
    photos[0].path.unlink()
    assert export_photos(photos, tmp_path / "output") == ExportSummary(copied=4, existing=0, failed=1)
    contents = read_directory(tmp_path / "output")
    assert (len(contents), contents["a_b.jpg"], contents["a_b (2).jpg"]) == (6, b"existing", b"e/a\\b.jpg")


def test_zip_is_streamed_and_lists_missing_files(photos):
    photos[4].path.unlink()
    photos[0].path.write_bytes(large_content := bytes(3_000_000))
    chunks = list(stream_zip(photos, lambda photo_id: photos[photo_id].path))
    assert max(map(len, chunks)) < 1_100_000
    with zipfile.ZipFile(io.BytesIO(b"".join(chunks))) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    assert contents.pop("MISSING.txt").endswith(b"\na\\b.jpg\n")
    assert contents | {"a_b.jpg": b"e/a\\b.jpg"} == EXPECTED_CONTENTS | {"IMG_1.jpg": large_content}


def test_find_command_exports_results(command, gallery, tmp_path):
    for year, source in (("2019", OBAMA), ("2020", SPEECH)):
        (tmp_path / "images" / year).mkdir(parents=True)
        shutil.copy(source, tmp_path / "images" / year / "a.jpg")
    mien.Library(gallery).index(tmp_path / "images")
    result = command("find", "Barack Obama", "--export", tmp_path / "output", "--gallery", tmp_path / "people.db")
    assert result.exit_code == 0
    assert sorted(read_directory(tmp_path / "output").values()) == sorted([OBAMA.read_bytes(), SPEECH.read_bytes()])


def test_reversed_date_range_is_rejected(gallery):
    library = mien.Library(gallery)
    assert library.find(since=datetime(2020, 1, 1, 12), until=date(2020, 1, 1)) == []
    for search in (library.find, library.visits):
        with pytest.raises(mien.MienError, match=r"`until` \(2019-12-31\) is before `since` \(2020-01-01\)"):
            search(since=date(2020, 1, 1), until=date(2019, 12, 31))
