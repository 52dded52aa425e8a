import hashlib
import logging
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import mien
from mien.detection.anchors import Scrfd
from mien.inference.runtime import WEIGHTS_DIRECTORY, OnnxModel
from mien.packs import hub
from tests import sample_images
from tests.sample_images import COLLINS, HOPPER, OBAMA, SPEECH

MANIFEST = """embedder = "own.onnx"
mean = 0
deviation = 255
size = 112
landmarks = [[38.3, 51.7], [73.5, 51.5], [56.0, 71.7], [41.5, 92.4], [70.7, 92.2]]
"""


@pytest.fixture
def custom_pack(tmp_path):
    shutil.copy(WEIGHTS_DIRECTORY / "embedder.onnx", tmp_path / "own.onnx")
    (tmp_path / "pack.toml").write_text(MANIFEST, encoding="utf-8-sig", newline="\r\n")
    return tmp_path


def test_shipped_weights_are_under_18_mb():
    assert sum(path.stat().st_size for path in WEIGHTS_DIRECTORY.iterdir()) < 18_000_000


def test_uncalibrated_pack_is_conservative_at_any_cosine_offset(custom_pack, caplog):
    model = onnx.load(custom_pack / "own.onnx")
    # With a large offset, impostor cosines are about 0.9, as in some networks.
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(512, 0.12, np.float32), "offset"))
    model.graph.node.append(onnx.helper.make_node("Add", [model.graph.output[0].name, "offset"], ["shifted"]))
    model.graph.output[0].name = "shifted"
    onnx.save(model, custom_pack / "own.onnx")
    engine = mien.Engine(custom_pack)
    assert not engine.calibrated and "uncalibrated" not in caplog.text  # reading the property does not fit a model
    with caplog.at_level(logging.WARNING):
        impostor_result = engine.verify(COLLINS, HOPPER)
    assert impostor_result.similarity > 0.8
    assert not impostor_result.same
    assert engine.verify(SPEECH, OBAMA).same
    assert "uncalibrated" in caplog.text


def test_score_rejects_faces_from_another_pack(engine, custom_pack):
    with pytest.raises(mien.MienError, match="another pack"):
        engine.score(engine.analyze(OBAMA), mien.Engine(custom_pack).analyze(OBAMA))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mean = 0", "", "mean"),
        ("size", "sise", "sise"),
        ("255", "0", "deviation"),
        ("own.onnx", "x.onnx", "cannot be read"),
        ("= 0", "0", "TOML"),
        ("own.onnx", r"models\new.onnx", "embedder"),
        ("73.5", "735", "far outside"),
        ("= 112", "= 150", "shape"),
    ],
)
def test_invalid_manifest_error_names_cause(custom_pack, old, new, message):
    (custom_pack / "pack.toml").write_text(MANIFEST.replace(old, new))
    with pytest.raises(mien.PackError, match=message):
        mien.Engine(custom_pack).analyze(OBAMA)


def test_invalid_model_files_and_empty_directory_are_rejected(custom_pack):
    (custom_pack / "own.onnx").write_bytes((custom_pack / "own.onnx").read_bytes()[:5000])
    with pytest.raises(mien.PackError, match="valid ONNX file"):
        mien.Engine(custom_pack).analyze(OBAMA)
    (custom_pack / "empty").mkdir()
    with pytest.raises(mien.PackError, match=r"pack\.toml"):
        mien.Engine(custom_pack / "empty")
    with pytest.raises(mien.PackError, match="not a supported detector"):
        mien.Engine(detector=WEIGHTS_DIRECTORY / "refiner.onnx")


def test_insightface_layout_pack_verifies_faces(arcface):
    assert arcface.verify(sample_images.DARK_SPEECH, OBAMA).same
    dark = [sample_images.darken_image(sample_images.read_pixels(path), gain=0.04) for path in (COLLINS, HOPPER)]
    assert not arcface.verify(*dark).same


@pytest.mark.parametrize(
    "operations",
    [
        [("Sub", 127.5), ("Mul", 1 / 127.5)],
        [("Identity", None), ("Div", 127.5), ("Sub", 1)],
        [("Mul", 1 / 127.5), ("Add", -1)],
        [("Mul", 0.5), ("Div", 0.5)],
    ],
    ids=["MXNet's", "divided first", "multiplied first", "arithmetic that is no normalisation"],
)
def test_embedder_input_is_not_normalized_twice(arcface, tmp_path, operations):
    directory = shutil.copytree(arcface.pack.name, tmp_path / "pack", copy_function=shutil.copyfile)
    model = onnx.load(directory / "mobilefacenet.onnx")
    names = [*(f"step{index}" for index in range(len(operations))), model.graph.input[0].name]
    for index, (operation, value) in enumerate(operations):
        inputs = [names[index]]
        if value:
            inputs.append(f"value{index}")
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([value]), inputs[1]))
        model.graph.node.insert(index, onnx.helper.make_node(operation, inputs, [names[index + 1]]))
    model.graph.input[0].name = names[0]
    onnx.save(model, directory / "mobilefacenet.onnx")
    actual, expected = (engine.main_face(OBAMA).embedding for engine in (mien.Engine(directory), arcface))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_scrfd_quantization_is_cached_and_repeated_after_corruption(arcface, tmp_path, monkeypatch):
    monkeypatch.setenv("MIEN_CACHE", str(tmp_path))
    (original_path,) = Path(arcface.pack.name).glob("det*.onnx")
    (face,) = mien.Engine(detector=original_path).find(OBAMA)
    (cache_path,) = tmp_path.glob("detectors/*.onnx")
    size = cache_path.stat().st_size
    assert size < original_path.stat().st_size / 2
    small_image = sample_images.scale_image(sample_images.read_pixels(OBAMA), 0.2)
    float_confidence, int8_confidence = (
        Scrfd(OnnxModel(path))(small_image).confidences.max() for path in (original_path, cache_path)
    )
    assert int8_confidence == pytest.approx(float_confidence, abs=0.02)
    cache_path.write_bytes(b"cut")
    assert mien.Engine(detector=original_path).find(OBAMA)[0].box == face.box
    assert cache_path.stat().st_size == size


def test_detector_falls_back_to_float32_with_warning(arcface, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MIEN_CACHE", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    (original_path,) = Path(arcface.pack.name).glob("det*.onnx")
    assert mien.Engine(detector=original_path).verify(SPEECH, OBAMA).same
    assert "cannot be quantised" in caplog.text


@pytest.fixture
def mock_hub(monkeypatch):
    """Patch the hub client to return the shipped models."""
    files = {
        "detection/model.onnx": WEIGHTS_DIRECTORY / "detector.onnx",
        "recognition/model.onnx": WEIGHTS_DIRECTORY / "embedder.onnx",
    }
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, name, token: files[name])
    return files


def test_hub_pack_verifies_hash_and_logs_licence(mock_hub, monkeypatch, caplog):
    with pytest.raises(mien.PackError, match="published hash"):
        mien.Engine("buffalo_s")
    assert "non-commercial" in caplog.text
    entry = hub.HUB_PACKS["buffalo_s"]
    detector, embedder = (
        replace(file, sha256=hashlib.sha256(mock_hub[file.name].read_bytes()).hexdigest())
        for file in (entry.detector, entry.embedder)
    )
    monkeypatch.setitem(hub.HUB_PACKS, "buffalo_s", replace(entry, detector=detector, embedder=embedder))
    engine = mien.Engine("buffalo_s")
    assert engine.pack.fingerprint == embedder.sha256
    (actual,) = engine.find(OBAMA)
    (expected,) = mien.Engine().find(OBAMA)
    assert actual.box == pytest.approx(expected.box, abs=0.1 * expected.box.width)


def test_failed_download_raises_pack_error(mock_hub):
    mock_hub.clear()
    with pytest.raises(mien.PackError, match="could not be downloaded"):
        mien.Engine("buffalo_l")
