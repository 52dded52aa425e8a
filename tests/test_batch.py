import shutil

import pytest

import mien
from mien.batch import BatchRunner
from mien.io import video
from mien.library import scanner
from tests.sample_images import OBAMA, SPEECH
from tests.sample_videos import make_frame, write_video


def create_failing_function(error):
    def raise_error(*_, **__):
        raise error

    return raise_error


@pytest.mark.parametrize("error", [TypeError("bad"), OSError(95, "bad"), MemoryError("bad"), mien.FaceError("bad")])
@pytest.mark.parametrize("item", ["b.jpg", ("Ada", "b.jpg")])
def test_batch_skips_and_names_file_that_raises(caplog, error, item):
    def process(path):
        if path == item:
            raise error
        return path.upper()

    batch = BatchRunner()
    assert dict(batch.map(process, ["a.jpg", item, "c.jpg"])) == {"a.jpg": "A.JPG", "c.jpg": "C.JPG"}
    assert (batch.success_count, batch.failure_count) == (2, 1)
    assert caplog.messages[0].startswith("b.jpg")
    assert "bad" in caplog.messages[0]


@pytest.mark.parametrize("error", [mien.GalleryError("locked"), BrokenPipeError()])
def test_batch_stops_on_error_that_affects_every_file(error):
    with pytest.raises(type(error)):
        list(BatchRunner().map(create_failing_function(error), ["a.jpg"]))


def test_index_groups_faces_after_unexpected_error(command, gallery, tmp_path, monkeypatch):
    (directory := tmp_path / "photos").mkdir()
    write_video(directory / "a.mp4", [make_frame(SPEECH)] * 3)
    shutil.copy(SPEECH, directory / "b.jpg")
    monkeypatch.setattr(scanner, "analyze_video", create_failing_function(TypeError("bad")))
    result = command("index", directory, "--gallery", tmp_path / "people.db")
    assert result.exit_code == 1
    assert "a.mp4" in result.stderr
    assert "b.jpg" in command("find", "Barack Obama", "--gallery", tmp_path / "people.db").stdout


def test_identify_continues_after_unexpected_video_error(command, gallery, tmp_path, monkeypatch):
    monkeypatch.setattr(video, "open_video", create_failing_function(TypeError("bad")))
    result = command("identify", "a.mp4", "b.mp4", OBAMA, "--gallery", tmp_path / "people.db")
    assert result.exit_code == 1
    assert "a.mp4" in result.stderr
    assert "b.mp4" in result.stderr
    assert "\tBarack Obama" in result.stdout
