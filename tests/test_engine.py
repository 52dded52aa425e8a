import io
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import mien
from mien.scoring.calibration import save_calibration
from mien.scoring.defaults import compute_calibration_binding
from tests import sample_images
from tests.sample_images import BIDEN_AND_OBAMA, COLLINS, DARK_SPEECH, HOPPER, OBAMA, SPEECH, read_pixels


@pytest.mark.parametrize(
    ("probe", "is_same"),
    [(SPEECH, True), (DARK_SPEECH, True), (COLLINS, False), (HOPPER, False)],
    ids=lambda value: getattr(value, "stem", ""),
)
def test_verify_separates_genuine_from_impostor_pairs(engine, probe, is_same):
    result = engine.verify(probe, OBAMA)
    assert result.same is bool(result) is is_same
    assert (result.score >= 3) is is_same
    assert result.similarity == pytest.approx(float(result.faces[0].embedding @ result.faces[1].embedding))


def test_lower_false_match_rate_requires_higher_score(engine):
    score = engine.verify(SPEECH, OBAMA).score
    assert engine.verify(SPEECH, OBAMA, false_match_rate=10 ** -(score - 0.1)).same
    assert not engine.verify(SPEECH, OBAMA, false_match_rate=10 ** -(score + 0.1)).same


def test_all_source_types_give_same_face(engine):
    (unrewound_buffer := io.BytesIO()).write(OBAMA.read_bytes())
    stream = SimpleNamespace(read=io.BytesIO(OBAMA.read_bytes()).read)
    with OBAMA.open("rb") as file:
        sources = [
            str(OBAMA),
            OBAMA,
            OBAMA.read_bytes(),
            Image.open(OBAMA),
            read_pixels(OBAMA),
            file,
            file,
            unrewound_buffer,
        ]
        first, *others = (engine.analyze(source)[0] for source in [*sources, stream])
    for face in others:
        assert face.box == first.box
        np.testing.assert_array_equal(face.embedding, first.embedding)


def test_faces_are_sorted_by_area_and_contain_their_landmarks(engine):
    faces = engine.analyze(
        sample_images.concatenate_images(
            sample_images.scale_image(read_pixels(COLLINS), 0.7), read_pixels(HOPPER), read_pixels(OBAMA)
        )
    )
    assert len(faces) == 3
    assert [face.box.area for face in faces] == sorted((face.box.area for face in faces), reverse=True)
    for face in faces:
        assert (face.landmarks > face.box[:2]).all()
        assert (face.landmarks < face.box[2:]).all()


def test_score_is_independent_of_other_faces(engine):
    obama = engine.main_face(SPEECH)
    images = [
        OBAMA,
        COLLINS,
        HOPPER,
        DARK_SPEECH,
        sample_images.add_mask(read_pixels(SPEECH), obama),
        sample_images.add_sunglasses(read_pixels(SPEECH), obama),
    ]
    faces = [engine.main_face(image) for image in images]
    score_matrix = engine.score(faces, faces)
    pairwise_scores = [[engine.score([probe], [reference])[0, 0] for reference in faces] for probe in faces]
    np.testing.assert_allclose(score_matrix, pairwise_scores, atol=2e-3)
    np.testing.assert_allclose(score_matrix, score_matrix.T, atol=2e-3)
    assert engine.score([], faces).shape == (0, 6)


@pytest.mark.parametrize(
    "degrade",
    [sample_images.darken_image, lambda image: sample_images.scale_image(sample_images.scale_image(image, 0.08), 12.5)],
    ids=["dark", "blurred"],
)
def test_identically_degraded_impostors_do_not_match(engine, degrade):
    clean_faces = [engine.main_face(path) for path in (SPEECH, COLLINS, HOPPER)]
    degraded_faces = [engine.main_face(degrade(read_pixels(path))) for path in (SPEECH, COLLINS, HOPPER)]
    assert (engine.score(degraded_faces, degraded_faces)[~np.eye(3, dtype=bool)] < 3).all()
    assert all(
        degraded_face.quality < clean_face.quality
        for degraded_face, clean_face in zip(degraded_faces, clean_faces, strict=True)
    )


@pytest.mark.parametrize(
    ("occlude", "expected_regions"),
    [(sample_images.add_mask, {"nose", "mouth"}), (sample_images.add_sunglasses, {"eyes"})],
)
def test_occluded_face_is_reported_and_recognized(engine, occlude, expected_regions):
    occluded_faces = [
        engine.main_face(occlude(read_pixels(path), engine.main_face(path))) for path in (SPEECH, COLLINS, HOPPER)
    ]
    assert all(set(face.covered) == expected_regions for face in occluded_faces)
    assert engine.main_face(HOPPER).covered == ()  # clear glasses and a hat
    scores = engine.score(occluded_faces, [engine.main_face(OBAMA)])[:, 0]
    assert scores[0] >= 3 > scores[1:].max()
    assert (engine.score(occluded_faces, occluded_faces)[~np.eye(3, dtype=bool)] < 3).all()


def test_verify_rejects_ambiguous_or_missing_face(engine):
    with pytest.raises(mien.FaceError, match="no clear main"):
        engine.verify(BIDEN_AND_OBAMA, OBAMA)
    with pytest.raises(mien.FaceError, match="no face"):
        engine.verify(np.full((200, 200, 3), 128, np.uint8), OBAMA)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pack": "nope"}, "no pack"),
        ({"device": "tpu"}, "`device` must be"),
        ({"light": "x"}, "light mode"),
        ({"min_face": 0}, "px"),
        ({"detector": "x.onnx"}, "no detector"),
    ],
)
def test_invalid_setting_error_names_cause(options, message):
    with pytest.raises(mien.MienError, match=message):
        mien.Engine(**options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda engine, face: engine.score(face, [face]), "Expected a list.*got Face"),
        (lambda engine, face: engine.score([OBAMA], [face]), "Expected faces from Engine.analyze"),
        (lambda engine, face: engine.score([face], [face.embedding]), "got ndarray"),
        (lambda engine, face: engine.template([face]), "got list"),
        (lambda engine, face: engine.verify([face], face), "list is not an image"),
        (lambda engine, face: engine.verify(face, face, false_match_rate="0.1"), "as a number"),
        (lambda engine, face: engine.analyze(face), "Face is not an image"),
        (lambda engine, _: engine.analyze(io.StringIO("a.jpg")), "opened as text"),
        (lambda engine, _: mien.Engine(engine), "name or a path"),
        (lambda *_: mien.Engine(min_face="40"), "number of pixels"),
        (lambda engine, _: mien.Gallery(engine), "as a path"),
        (lambda *_: mien.Gallery("people.db", "builtin"), "Expected .*mien.Engine"),
    ],
)
def test_wrong_argument_type_error_names_expected_type(engine, call, message):
    with pytest.raises(mien.MienError, match=message):
        call(engine, engine.main_face(OBAMA))


def test_pickled_engine_keeps_calibration(engine, tmp_path):
    model = engine.load_or_fit_score_model()
    faces = [engine.main_face(path) for path in (SPEECH, OBAMA)]
    save_calibration(
        tmp_path / "own.npz", replace(model, log_step=model.log_step * 0.9), compute_calibration_binding(engine.pack)
    )
    calibrated_engine = mien.Engine(calibration=tmp_path / "own.npz")
    score = pickle.loads(pickle.dumps(calibrated_engine)).verify(*faces).score
    assert score == calibrated_engine.verify(*faces).score != pytest.approx(engine.verify(*faces).score, abs=0.1)


def test_cuda_matches_cpu_or_raises_pack_error(engine):
    try:
        face = mien.Engine(device="cuda").main_face(OBAMA)
    except mien.PackError as error:
        assert "cuda" in str(error).lower()
    else:
        references = [engine.main_face(path) for path in (SPEECH, COLLINS)]
        expected = engine.score([engine.main_face(OBAMA)], references)
        np.testing.assert_allclose(engine.score([face], references), expected, atol=0.5)


def test_concurrent_calls_match_sequential_calls(engine):
    paths = [OBAMA, DARK_SPEECH, COLLINS, HOPPER] * 6
    reference = engine.analyze(SPEECH)

    def compute_score(path):
        return engine.score(engine.analyze(path), reference)[0, 0]

    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_allclose(list(pool.map(compute_score, paths)), list(map(compute_score, paths)), atol=1e-3)


def test_engine_makes_no_network_connections():
    script = f"""
import os, sys
def audit_event(event, arguments):
    assert not event.startswith(("socket.connect", "socket.getaddrinfo", "socket.send")), event
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ["ORT_DISABLE_TELEMETRY"])
sys.addaudithook(audit_event)
import mien
assert mien.Engine().verify({str(SPEECH)!r}, {str(OBAMA)!r}).same
from huggingface_hub import constants
print(constants.HF_HUB_DISABLE_TELEMETRY, {{"torch", "tensorflow", "dlib"}} & set(sys.modules))
"""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0", "HF_HUB_DISABLE_TELEMETRY": "0"}
    process = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )
    assert process.stdout.split() == ["1", "True", "set()"]


@pytest.mark.parametrize("detections", [None, [None]])
def test_extract_rejects_missing_detection(engine, detections):
    with pytest.raises(mien.MienError, match=r"`detections` as a .*, got NoneType"):
        engine.extract(OBAMA, detections)
