import shutil

import numpy as np
import pytest
from PIL import Image

from mien import MienError
from mien.classic.ica.detector import IcaDetector
from mien.geometry.boxes import compute_iou
from tests.sample_images import OBAMA, SAMPLES_DIRECTORY, parse_json_lines


def assert_detects_sample_face(command, engine, model_path):
    (record,) = parse_json_lines(command("detect", OBAMA, "--detector", model_path, "--json"))
    assert compute_iou(np.array([record["box"]]), np.array([engine.main_face(OBAMA).box])) > 0.7


def test_train_ica_produces_working_detector(command, engine, shared, tmp_path):
    (tmp_path / "faces").mkdir()
    for path in sorted((shared / "data/lfpw/trainset").glob("*.jpg"))[:60]:
        shutil.copy(path, tmp_path / "faces")
    model_path = tmp_path / "ica.npz"
    result = command("train", "ica", tmp_path / "faces", "-o", model_path, "--sheet", tmp_path / "basis.png", "--json")
    assert parse_json_lines(result)[0]["faces"] > 40
    assert min(Image.open(tmp_path / "basis.png").size) > 500
    assert_detects_sample_face(command, engine, model_path)


def test_cosine_rule_trains_no_classifier(command, engine, tmp_path):
    model_path = tmp_path / "ica.npz"
    assert command("train", "ica", SAMPLES_DIRECTORY, "-o", model_path, "--rule", "cosine").exit_code == 0
    assert IcaDetector.load(model_path).classifier is None
    assert_detects_sample_face(command, engine, model_path)


def test_small_images_are_treated_as_aligned_faces(command, tmp_path):
    for index, patch in enumerate(np.random.default_rng(0).integers(0, 256, (12, 19, 19), np.uint8)):
        Image.fromarray(patch).save(tmp_path / f"{index}.pgm")
    result = command("train", "ica", tmp_path, "-o", tmp_path / "ica.npz", "--rule", "cosine", "--json")
    assert parse_json_lines(result)[0]["faces"] == 12


def test_train_ica_rejects_directory_without_faces(command, tmp_path):
    Image.new("RGB", (99, 99)).save(tmp_path / "blank.png")
    with pytest.raises(MienError, match="no faces"):
        command("train", "ica", tmp_path, "-o", tmp_path / "ica.npz")
