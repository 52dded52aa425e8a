from dataclasses import replace

import cv2
import numpy as np
import pytest

import mien
from benchmarks.liveness import check_variants
from mien.liveness.classifier import MODEL_PATH
from mien.liveness.crops import create_crop, get_context_region, measure_colorfulness
from tests.sample_images import SPEECH, read_pixels, scale_image


@pytest.fixture(scope="module")
def speech_face(engine):
    return engine.main_face(SPEECH)


def test_model_is_at_most_3_megabytes():
    assert MODEL_PATH.stat().st_size <= 3e6


@pytest.mark.parametrize(("directory", "expected"), [("live", True), ("print", False)])
def test_degradations_seldom_reverse_verdict_on_real_frames(engine, shared, directory, expected):
    """A few grey prints are called live (docs/liveness.md); which ones depends on the noise."""
    paths = sorted(shared.glob(f"data/nuaa/{directory}/*/0.jpg"))
    verdicts = [check_variants(engine, (0, read_pixels(path))) for path in paths]
    assert verdicts[0]["as they are"] is verdicts[0]["dimmed"] is verdicts[0]["small, as JPEG"] is expected
    reversed_variants = [name for row in verdicts for name, is_live in row.items() if is_live is (not expected)]
    assert reversed_variants in ([], ["grey"], ["grey and dimmed"])


def test_live_face_has_score_and_no_reason(engine, speech_face):
    result = engine.check_liveness(SPEECH, speech_face)
    assert result
    assert result.to_json() == {"live": True, "liveness_score": round(result.score, 3), "liveness_reason": None}
    assert engine.check_liveness(SPEECH, engine.find(SPEECH)[0]) == result


def test_small_face_is_undecided(engine, speech_face):
    scale = 20 / speech_face.box.height
    small_face = replace(speech_face, box=mien.Box(*np.multiply(speech_face.box, scale)))
    result = engine.check_liveness(scale_image(read_pixels(SPEECH), scale), small_face)
    assert result == mien.Liveness(None, None, "the face is too small")
    assert not result


def test_face_without_context_is_undecided(engine, speech_face):
    result = engine.check_liveness(speech_face.aligned, engine.main_face(speech_face.aligned))
    assert result == mien.Liveness(None, None, "the image shows too little around the face")


def test_nearly_black_image_is_undecided(engine, speech_face):
    result = engine.check_liveness(read_pixels(SPEECH) // 32, speech_face)
    assert result == mien.Liveness(None, None, "the image is too dark")


def test_check_liveness_rejects_face_of_another_image(engine, speech_face):
    with pytest.raises(mien.MienError, match="outside the 20x20 `image`"):
        engine.check_liveness(np.zeros((20, 20, 3), np.uint8), speech_face)


def test_check_liveness_rejects_template(engine, speech_face):
    with pytest.raises(mien.MienError, match=r"`face` as a Face.*got Template"):
        engine.check_liveness(SPEECH, engine.template(speech_face))


@pytest.mark.parametrize(
    ("box", "scale", "expected_origin", "expected_side"),
    [
        (mien.Box(90, 40, 110, 60), 2, (80, 30), 40),
        (mien.Box(-5, 85, 15, 105), 2, (0, 60), 40),
        (mien.Box(80, 30, 120, 70), 4, (50, 0), 100),
    ],
)
def test_context_region_is_square_inside_image(box, scale, expected_origin, expected_side):
    coordinates = np.dstack(np.meshgrid(np.arange(200), np.arange(100)))
    region = get_context_region(coordinates, box, scale)
    assert tuple(region[0, 0]) == expected_origin
    assert region.shape[:2] == (expected_side, expected_side)


@pytest.mark.parametrize("tint", [(1, 1, 1), (1, 0.7, 1)])
def test_tinted_monochrome_has_no_colorfulness(speech_face, tint):
    region = get_context_region(read_pixels(SPEECH), speech_face.box, 4)
    monochrome = (cv2.cvtColor(region, cv2.COLOR_RGB2GRAY)[..., None] * tint).astype(np.uint8)
    assert measure_colorfulness(create_crop(monochrome)[0]) < 0.2
    assert measure_colorfulness(create_crop(region)[0]) > 2
