import re
import shutil

import numpy as np
import pytest
from PIL import Image

import mien
from tests import sample_images
from tests.sample_images import parse_json_lines


@pytest.fixture
def people_directory(tmp_path):
    directory = tmp_path / "people"
    for name, paths in {
        "<b>Obama": [sample_images.OBAMA, sample_images.SPEECH, sample_images.DARK_SPEECH],
        "Collins": [sample_images.COLLINS],
        "Hopper": [sample_images.HOPPER],
    }.items():
        (directory / name).mkdir(parents=True)
        for path in paths:
            shutil.copy(path, directory / name)
    Image.fromarray(np.zeros((80, 80), np.uint8)).save(directory / "Hopper/no-face.png")
    return directory


def test_evaluate_counts_undetected_face_as_error(command, people_directory, tmp_path):
    (summary,) = parse_json_lines(command("evaluate", people_directory, "--json", "-o", tmp_path / "report.html"))
    assert (summary["pictures"], summary["undetected"]) == (6, 1)
    assert (summary["genuine_pairs"], summary["impostor_pairs"]) == (4, 11)
    assert (summary["default_fnmr"], summary["default_fmr"]) == (0.25, 0)
    assert "fnmr@0.01" not in summary
    assert summary["identification"]["rank"] == pytest.approx([2 / 3] * 3)
    assert summary["identification"]["strangers_named"] == 0
    assert summary["splits"]["light: dark"]["genuine_pairs"] == 2
    page = (tmp_path / "report.html").read_text()
    assert all(source.startswith("data:") for source in re.findall('src="([^"]*)"', page))
    assert all(plot in page for plot in ("DET", "CMC", "Histograms", "&lt;b&gt;Obama"))


def test_evaluate_reads_pair_list(command, people_directory, tmp_path):
    rows = ["a;b;same", "<b>Obama/speech.jpg;<b>Obama/Barack Obama.jpg;1", "Hopper/stranger.jpg;<b>Obama/speech.jpg;0"]
    (people_directory / "pairs.csv").write_text("\n".join(rows))
    table = command("evaluate", people_directory / "pairs.csv", "-o", tmp_path / "report.html").stdout
    assert "FNMR 0.00%, FMR 0.000%" in table
    assert "too few pairs" in table
    with pytest.raises(mien.MienError, match="3 listed images are missing"):
        command("evaluate", people_directory / "pairs.csv", "--pictures", tmp_path)


def test_evaluate_counts_corrupt_image_as_error_and_reports_progress(engine, people_directory, caplog):
    (people_directory / "Collins/truncated.jpg").write_bytes(sample_images.COLLINS.read_bytes()[:3000])
    progress_calls = []
    summary = mien.evaluate(engine, str(people_directory), progress=lambda *counts: progress_calls.append(counts))
    assert (summary["undetected"], summary["default_fnmr"], summary["default_fmr"]) == (2, 0.4, 0)
    assert progress_calls == [(done, 7) for done in range(1, 8)]
    assert "truncated.jpg" in caplog.text


def test_calibrate_rejects_too_few_people(command, people_directory):
    with pytest.raises(mien.MienError, match="at least 20 people"):
        command("calibrate", people_directory)


def test_calibrate_with_few_people_only_lowers_scores(command, engine, shared, tmp_path):
    for person in (shared / "data/yale-b").iterdir():
        (tmp_path / "people" / person.name).mkdir(parents=True)
        for path in sorted(person.iterdir())[::6]:
            shutil.copy(path, tmp_path / "people" / person.name)
    # One person under two names simulates a camera on which impostors match.
    shutil.copytree(min((tmp_path / "people").iterdir()), tmp_path / "people/twin")
    original_score = engine.verify(sample_images.SPEECH, sample_images.OBAMA).score
    (result,) = parse_json_lines(command("calibrate", tmp_path / "people", "--json"))
    lower_bound, upper_bound = result["fmr_interval"]
    assert result["fmr_before"] > 0.002 > result["fmr_after"] >= lower_bound
    assert upper_bound > 0.01 and not result["loosened"]
    assert mien.Engine().verify(sample_images.SPEECH, sample_images.OBAMA).score < original_score
    command("calibrate", "--reset")
    assert mien.Engine().verify(sample_images.SPEECH, sample_images.OBAMA).score == pytest.approx(original_score)
