import pickle
from importlib import metadata

import numpy as np
import pytest

import mien
from mien.detection.mtcnn import build_onnx_model
from mien.geometry.boxes import compute_iou
from tests import sample_images


@pytest.fixture(scope="module")
def mtcnn_engine():
    return mien.Engine(detector="mtcnn")


@pytest.mark.parametrize("path", [sample_images.OBAMA, sample_images.COLLINS, sample_images.HOPPER])
def test_mtcnn_proposal_matches_refined_face(mtcnn_engine, engine, path):
    proposals = mtcnn_engine.pack.detector(sample_images.read_pixels(path))
    face = engine.main_face(path)
    best_index = proposals.confidences.argmax()
    assert proposals.confidences[best_index] > 0.95
    assert compute_iou(proposals.boxes[[best_index]], np.array([face.box])) > 0.6
    assert np.abs(proposals.landmarks[best_index] - face.landmarks).max() < 0.1 * face.box.width


def test_mtcnn_engine_verifies_dark_and_rotated_images(mtcnn_engine):
    assert mtcnn_engine.verify(sample_images.DARK_SPEECH, np.rot90(sample_images.read_pixels(sample_images.OBAMA))).same
    assert not mtcnn_engine.verify(sample_images.COLLINS, sample_images.HOPPER).same


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (300, 400)])
def test_mtcnn_finds_no_face_in_blank_image(mtcnn_engine, size):
    assert mtcnn_engine.analyze(np.full((*size, 3), 120, np.uint8)) == []


def test_mtcnn_is_selected_by_name_in_cli_and_after_pickling(mtcnn_engine, command):
    records = sample_images.parse_json_lines(
        command("detect", sample_images.BIDEN_AND_OBAMA, "--detector", "mtcnn", "--json")
    )
    expected = [detection.box for detection in mtcnn_engine.find(sample_images.BIDEN_AND_OBAMA)]
    assert len(expected) == 2
    np.testing.assert_allclose([record["box"] for record in records], expected, atol=1)
    assert type(pickle.loads(pickle.dumps(mtcnn_engine)).pack.detector) is type(mtcnn_engine.pack.detector)


def test_missing_mtcnn_package_error_names_extra(monkeypatch):
    get_distribution = metadata.distribution
    monkeypatch.setattr(metadata, "distribution", lambda name: get_distribution(f"absent-{name}"))
    build_onnx_model.cache_clear()
    with pytest.raises(mien.PackError, match=r"pip install '\.\[mtcnn\]'"):
        mien.Engine(detector="mtcnn")
