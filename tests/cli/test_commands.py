"""The commands that enrol, identify and manage people."""

import csv
import io
import shutil
from pathlib import Path

import pytest
from PIL import Image

import mien
from tests.sample_images import (
    BIDEN_AND_OBAMA,
    HOPPER,
    OBAMA,
    PEOPLE_DIRECTORY,
    PHOTOS_DIRECTORY,
    SPEECH,
    parse_json_lines,
)


@pytest.fixture
def _enrolled_samples(command):
    assert command("enroll", PEOPLE_DIRECTORY).exit_code == 0


def parse_identifications(result):
    """Return the sorted (file name, person name) pairs that `result` printed. A stranger's name is empty."""
    return sorted((Path(face["path"]).name, face["name"] or "") for face in parse_json_lines(result))


def test_enroll_then_identify_names_faces_and_draws_them(program, tmp_path):
    assert program("enroll", PEOPLE_DIRECTORY).returncode == 0
    result = program("identify", PHOTOS_DIRECTORY, "--json", "--draw", tmp_path / "output")
    assert result.stderr == ""
    assert result.returncode == 0
    assert parse_identifications(result) == [
        ("speech-in-the-dark.jpg", "Barack Obama"),
        ("speech.jpg", "Barack Obama"),
        ("stranger.jpg", ""),
        ("two-people.jpg", ""),
        ("two-people.jpg", "Barack Obama"),
    ]
    assert len(list((tmp_path / "output").iterdir())) == 4
    assert Image.open(tmp_path / "output/speech.jpg.faces.jpg").size == Image.open(SPEECH).size


def test_demo_does_not_create_default_gallery(command, tmp_path):
    stdout = command("demo").stdout
    assert "speech-in-the-dark.jpg\tBarack Obama" in stdout
    assert "stranger.jpg\tunknown" in stdout
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    ("second_path", "expected_exit_code", "expected_decisions"),
    [(SPEECH, 0, [True]), (HOPPER, 1, [False]), ("missing.jpg", 2, []), (BIDEN_AND_OBAMA, 2, [])],
    ids=["match", "non-match", "missing file", "no main face"],
)
def test_verify_reports_decision_in_exit_code(program, second_path, expected_exit_code, expected_decisions):
    result = program("verify", OBAMA, second_path, "--json")
    assert result.returncode == expected_exit_code
    assert [record["same"] for record in parse_json_lines(result)] == expected_decisions
    assert "Traceback" not in result.stderr


def test_invalid_files_are_reported_and_skipped(command, tmp_path):
    directory = tmp_path / "people"
    (directory / "Ольга").mkdir(parents=True)
    shutil.copy(HOPPER, directory / "Ольга/1.JPEG")
    shutil.copy(BIDEN_AND_OBAMA, directory / "Two.jpg")
    shutil.copy(OBAMA, directory / "unknown.jpg")
    (directory / "Broken.jpg").write_bytes(OBAMA.read_bytes()[:3000])

    result = command("enroll", directory)
    assert result.exit_code == 1
    for expected_text in (
        "Broken.jpg is damaged",
        "Two.jpg",
        "no clear main",
        "unknown.jpg",
        "reserved",
        "3 images refused",
    ):
        assert expected_text in result.stderr
    assert parse_json_lines(command("people", "--json")) == [{"name": "Ольга", "faces": 1}]

    result = command("identify", directory, "--json")
    assert result.exit_code == 1
    assert parse_identifications(result) == [("1.JPEG", "Ольга"), ("Two.jpg", ""), ("Two.jpg", ""), ("unknown.jpg", "")]


def test_detect_prints_face_attributes(command):
    (face,) = parse_json_lines(command("detect", OBAMA, "--json"))
    assert face.keys() >= {"path", "box", "landmarks", "pose", "quality", "covered"}
    assert face["quality"] > 0.7
    assert abs(face["pose"]["yaw"]) < 10


def test_csv_output_escapes_formulas(command):
    command("enroll", "--name", '=HYPERLINK("x"),y', OBAMA)
    (row,) = csv.DictReader(io.StringIO(command("identify", OBAMA, "--csv").stdout))
    assert row["name"] == '\'=HYPERLINK("x"),y'
    assert float(row["x1"]) > float(row["x0"])


@pytest.mark.usefixtures("_enrolled_samples")
def test_rename_forget_export_import_and_reindex_update_gallery(command, tmp_path):
    records = parse_json_lines(command("enroll", PEOPLE_DIRECTORY, "--json"))
    assert [record["added"] for record in records] == [False, False]
    (face,) = parse_json_lines(command("enroll", "--name", "Barry", SPEECH, "--force", "--json"))
    command("rename", "--face", face["id"], "Eileen Collins")
    collins_face_ids = [record["id"] for record in parse_json_lines(command("people", "eileen collins", "--json"))]
    assert len(collins_face_ids) == 2
    assert face["id"] in collins_face_ids

    command("forget", "--face", face["id"])
    command("rename", "barry", "Barack Obama", "--merge")
    command("export", tmp_path / "backup.zip")
    command("forget", "barack obama")
    assert command("people").stdout == "Eileen Collins\t1 face\n"
    assert "Added 1 face" in command("import", tmp_path / "backup.zip").stdout
    assert "2 faces" in command("reindex").stdout
    assert parse_identifications(command("identify", SPEECH, "--json")) == [("speech.jpg", "Barack Obama")]


def test_identify_does_not_create_missing_gallery(command, tmp_path):
    with pytest.raises(mien.GalleryError, match=r"typo\.db"):
        command("identify", OBAMA, "--gallery", tmp_path / "typo.db")
    assert not (tmp_path / "typo.db").exists()


@pytest.mark.usefixtures("_enrolled_samples")
def test_output_paths_cannot_overwrite_input_images(command, tmp_path):
    image_path = shutil.copy(OBAMA, tmp_path)
    with pytest.raises(mien.MienError, match="another directory"):
        command("detect", image_path, "--draw", tmp_path)
    with pytest.raises(mien.MienError, match="not an archive"):
        command("export", image_path)
