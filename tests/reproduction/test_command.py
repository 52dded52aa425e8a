import re
import shutil

import numpy as np
import pytest
from PIL import Image

import mien
from mien.reproduction import ica
from mien.reproduction.runner import ExperimentRunner
from tests.sample_images import parse_json_lines

METHODS = ["cylinder", "ica", "kpca", "low-light", "aam"]


@pytest.fixture
def reproduce(command, tmp_path):
    """Return a function that runs an experiment, checks its report, and returns its tables."""

    def run_experiment(method, directory, exit_code=0):
        report_path = tmp_path / "report.html"
        result = command("reproduce", method, "--data", directory, "-o", report_path, "--json")
        assert result.exit_code == exit_code, result.output
        sources = re.findall(r'(?:src|href)="(.{11})', report_path.read_text("utf-8"))
        assert len(sources) >= 2
        assert set(sources) == {"data:image/"}
        return parse_json_lines(result)

    return run_experiment


def copy_orl(shared, directory, person_count, image_count):
    for person in range(1, person_count + 1):
        (directory / f"s{person}").mkdir(parents=True)
        for number in range(1, image_count + 1):
            shutil.copy(shared / f"data/orl/s{person}/{number}.png", directory / f"s{person}")
    return directory


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("name", "problem"), [("missing", "does not exist"), ("", "has ")])
def test_missing_data_error_gives_source_and_layout(command, tmp_path, method, name, problem):
    with pytest.raises(mien.MienError, match=rf"{problem}.* download .* from http.* or pass a directory with"):
        command("reproduce", method, "--data", tmp_path / name)


def test_output_that_is_not_html_is_rejected(command, tmp_path):
    with pytest.raises(mien.MienError, match=r"must end in \.html"):
        command("reproduce", "ica", "--data", tmp_path, "-o", tmp_path / "portrait.jpg")


def test_unwarped_baseline_is_as_accurate_as_plain_eigenfaces_on_orl(shared, reproduce):
    counts = {label: values[0] for label, values in reproduce("cylinder", shared / "data/orl")[-1]["mien"].items()}
    assert counts["plain eigenfaces of whole images"] == 167
    assert counts["no warp, centred on the eyes"] >= 164
    assert counts["yaw warp"] >= 169
    assert counts["no warp, centred on the head"] < 140


def test_yaw_warp_beats_paper_baseline_on_pointing(shared, reproduce, tmp_path):
    (tmp_path / "pointing").mkdir()
    for path in (shared / "data/pointing04").glob("person0[1-6]*+0[+-]*.jpg"):
        shutil.copy(path, tmp_path / "pointing")
    table = reproduce("cylinder", tmp_path)[0]
    assert table["mien"]["test images"] == [6, 18, 30]
    assert table["mien"]["yaw warp"][-1] >= 90 > table["mien"]["no warp, centred on the head"][-1]
    assert table["paper"]["yaw warp"] == [96.2, 98.6, 94.8]


def test_cbcl_images_and_arrays_give_same_splits(shared, tmp_path, monkeypatch):
    monkeypatch.setattr(ica, "_TRAINING_FACE_COUNT", 10)
    monkeypatch.setattr(ica, "_TEST_FACE_COUNT", 10)
    counts = {"train_faces": 40, "train_nonfaces": 2000, "test_faces": 5, "test_nonfaces": 5}
    with np.load(shared / "data/cbcl.npz") as archive:
        arrays = {key: archive[key][:count] for key, count in counts.items()}
    for key, subdirectory in ica._CBCL_DIRECTORIES.items():
        (tmp_path / "images" / subdirectory).mkdir(parents=True)
        for number, patch in enumerate(arrays[key], 1):
            Image.fromarray(patch).save(tmp_path / "images" / subdirectory / f"face{number:05}.pgm")
    (tmp_path / "arrays").mkdir()
    np.savez(tmp_path / "arrays/cbcl.npz", **arrays)
    from_images, from_arrays = (ica._load_cbcl(tmp_path / name, ExperimentRunner()) for name in ("images", "arrays"))
    np.testing.assert_equal(from_images[1:], from_arrays[1:])


def test_corrupt_cbcl_arrays_are_rejected(command, tmp_path):
    (tmp_path / "cbcl.npz").write_bytes(b"PK\x03\x04 truncated")
    with pytest.raises(mien.MienError, match=r"unreadable cbcl\.npz"):
        command("reproduce", "ica", "--data", tmp_path)


def test_ica_separates_own_faces_from_rotated_images(shared, reproduce, tmp_path):
    (table,) = reproduce("ica", copy_orl(shared, tmp_path / "people", 12, 3))
    assert table["columns"][-1] == "EER"
    assert table["mien"]["ICA, 80"][-1] < 20


def test_kpca_skips_corrupt_image_and_iteration_beats_published_method(shared, reproduce, tmp_path):
    directory = copy_orl(shared, tmp_path / "people", 12, 1)
    (directory / "s1/2.png").write_bytes(b"corrupt")
    (table,) = reproduce("kpca", directory, exit_code=1)
    assert "6 training faces, and 6 test faces" in table["data"]
    psnrs = {method: np.mean(values) for method, values in table["mien"].items()}
    assert psnrs["mien restore"] > psnrs["kernel PCA, iterated"] > psnrs["kernel PCA, as published"]


def test_darkness_narrows_gap_and_small_set_reports_no_error_rates(shared, reproduce, tmp_path):
    separation, error_rates = reproduce("low-light", copy_orl(shared, tmp_path / "people", 3, 2))
    assert "3 genuine and 6 impostor pairs" in separation["data"]
    gaps = {label: values[0] for label, values in separation["mien"].items()}
    assert gaps["as taken, Mien's default"] > gaps["8 stops under, Mien's default"] > 0.1
    assert error_rates["mien"]["as taken, published"] == [100, None, None, None]


def test_aam_trains_on_adjacent_lfpw_and_identifies_own_people(shared, reproduce, tmp_path):
    for split, pattern in (("trainset", "image_00[0-3]?.*"), ("testset", "image_000?.*")):
        (tmp_path / "lfpw" / split).mkdir(parents=True)
        for path in (shared / "data/lfpw" / split).glob(pattern):
            shutil.copy(path, tmp_path / "lfpw" / split)
    recognition, landmarks = reproduce("aam", copy_orl(shared, tmp_path / "people", 4, 4))
    assert sum(recognition["mien"]["probes"][:-2]) == recognition["mien"]["probes"][-1] == 8
    assert recognition["mien"]["angle"][-1] >= 75
    assert landmarks["mien"]["fitted shape"][0] < landmarks["mien"]["initial shape"][0]
