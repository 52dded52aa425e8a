import cv2
import numpy as np
import pytest

import mien
from mien.detection.anchors import AnchorDetector
from mien.geometry.boxes import compute_intersections
from tests import sample_images
from tests.sample_images import COLLINS, OBAMA, SPEECH, read_pixels


@pytest.fixture(scope="module")
def portrait(engine):
    return read_pixels(SPEECH), engine.main_face(SPEECH)


@pytest.fixture(
    scope="module",
    params=[
        "builtin",
        "face_detection_yunet_2023mar.onnx",
        "arcface-small/det_2.5g.onnx",
        "retinaface-mobilenet025.onnx",
    ],
)
def detector_engine(request, engine):
    if request.param == "builtin":
        return engine
    return mien.Engine(detector=request.getfixturevalue("shared") / "models" / request.param)


def test_all_detectors_give_same_landmarks(detector_engine, portrait):
    image, expected = portrait
    actual = detector_engine.main_face(image)
    assert np.abs(actual.landmarks - expected.landmarks).max() < 0.03 * expected.box.height
    assert np.abs(np.subtract(actual.box, expected.box)).max() < 0.2 * expected.box.height


@pytest.mark.parametrize(("quarter_turns", "roll"), [(1, -90), (2, 180), (3, 90)])
def test_rotated_image_is_recognized_without_exif(detector_engine, portrait, quarter_turns, roll):
    image, upright = portrait
    face = detector_engine.main_face(np.rot90(image, quarter_turns))
    assert abs((face.pose.roll - upright.pose.roll - roll + 180) % 360 - 180) < 6
    genuine_score, impostor_score = detector_engine.score(
        [face], [detector_engine.main_face(path) for path in (OBAMA, COLLINS)]
    )[0]
    assert genuine_score >= 3 > impostor_score


@pytest.mark.parametrize("height", [40, 90, 700, 2200])
def test_frame_filling_face_is_detected_at_any_size(detector_engine, portrait, height):
    image, face = portrait
    x0, y0, x1, y1 = map(round, face.box)
    faces = detector_engine.analyze(sample_images.scale_image(image[y0:y1, x0:x1], height / face.box.height))
    assert len(faces) == 1
    assert detector_engine.verify(sample_images.scale_image(image[y0:y1, x0:x1], height / face.box.height), OBAMA).same


def test_default_min_face_scales_with_short_side(engine, portrait):
    image, face = portrait
    scaled_image = sample_images.scale_image(image, 42 / face.box.height)

    def create_scene(height, width):
        canvas = np.full((height, width, 3), (90, 110, 130), np.uint8)
        canvas[200 : 200 + len(scaled_image), -500 : scaled_image.shape[1] - 500] = scaled_image
        return canvas

    (detection,) = engine.find(create_scene(700, 9000))
    assert detection.box.x0 > 8500
    assert engine.find(create_scene(4500, 4500)) == []
    (detection,) = mien.Engine(min_face=40).find(create_scene(4500, 4500))
    assert detection.box.x0 > 4000


def test_panorama_faces_are_all_detected(engine, portrait):
    image, face = portrait
    scaled_image = sample_images.scale_image(image, 130 / face.box.height)
    canvas = np.full((2000, 12000, 3), 128, np.uint8)
    for left in range(300, 12000, 2000):
        canvas[800 : 800 + len(scaled_image), left : left + scaled_image.shape[1]] = scaled_image
    assert sorted(detection.box.x0 // 2000 for detection in engine.find(canvas)) == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_image_gives_same_detections(engine, quarter_turns):
    image = read_pixels(sample_images.BIDEN_AND_OBAMA)
    upright = engine.find(image)
    rotated = engine.find(np.rot90(image, quarter_turns))
    assert [detection.confidence for detection in rotated] == pytest.approx(
        [detection.confidence for detection in upright], abs=0.01
    )
    assert [detection.box.area for detection in rotated] == pytest.approx(
        [detection.box.area for detection in upright], rel=0.04
    )


def truncate_face(image, box, side):
    """Crop `image` at the centre of `box`, removing `side`, and return it with the visible part of `box`."""
    x = round((box.x0 + box.x1) / 2)
    y = round((box.y0 + box.y1) / 2)
    return {
        "left": (image[:, x:], mien.Box(0, box.y0, box.x1 - x, box.y1)),
        "right": (image[:, :x], box._replace(x1=x)),
        "top": (image[y:], mien.Box(box.x0, 0, box.x1, box.y1 - y)),
        "bottom": (image[:y], box._replace(y1=y)),
    }[side]


def compute_coverage(box, boxes):
    return compute_intersections(np.array([box]), np.reshape(boxes, (-1, 4))).max(initial=0) / box.area


@pytest.mark.parametrize("side", ["left", "right"])
def test_half_truncated_face_is_detected(engine, portrait, side):
    image, face = portrait
    image, visible_box = truncate_face(image, face.box, side)
    assert compute_coverage(visible_box, [detection.box for detection in engine.find(image)]) > 0.6


@pytest.mark.parametrize("scale", [1, 4])
def test_masked_face_gives_one_detection(engine, portrait, scale):
    image, face = portrait
    box = mien.Box(*np.multiply(face.box, scale))
    detections = engine.find(sample_images.scale_image(sample_images.add_mask(image, face), scale))
    (overlapping_box,) = [detection.box for detection in detections if compute_coverage(box, [detection.box])]
    assert compute_coverage(box, [overlapping_box]) > 0.7


@pytest.mark.parametrize("side", ["left", "right", "top", "bottom"])
def test_locate_covers_large_truncated_face(engine, portrait, side):
    image, face = portrait
    image, visible_box = truncate_face(sample_images.scale_image(image, 3), mien.Box(*np.multiply(face.box, 3)), side)
    assert compute_coverage(visible_box, engine.locate(image)) > 0.7


def test_locate_covers_backlit_face(engine, portrait):
    image, face = portrait
    scene = np.hstack([image // 12, np.full_like(image, 250)])
    boxes = engine.locate(scene)
    assert compute_coverage(face.box, boxes) > 0.8
    assert sum(box.area for box in boxes) < 3 * face.box.area


def test_locate_returns_nothing_for_blank_image(engine):
    assert engine.locate(np.full((300, 400, 3), 128, np.uint8)) == []


def test_faces_across_tiles_are_detected_once(engine):
    cell = sample_images.scale_image(read_pixels(COLLINS)[20:240, 130:330], 0.5)
    detections = mien.Engine(min_face=30).find(np.tile(cell, (3, 40, 1)))
    cells = sorted(tuple(detection.landmarks[2] // cell.shape[1::-1]) for detection in detections)
    assert cells == [(column, row) for column in range(40) for row in range(3)]


def test_large_jpeg_gives_full_size_coordinates(engine, portrait, tmp_path):
    image, face = portrait
    cv2.imwrite(str(tmp_path / "large.jpg"), sample_images.scale_image(image, 6)[..., ::-1])
    actual = engine.main_face(tmp_path / "large.jpg")
    assert np.abs(actual.landmarks / 6 - face.landmarks).max() < 0.02 * face.box.height


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_small_face_in_large_rotated_image_is_detected(engine, quarter_turns):
    pixels = read_pixels(OBAMA)
    pixels = sample_images.scale_image(pixels, 100 / engine.main_face(pixels).box.height)
    scene = np.full((1500, 2000, 3), 110, np.uint8)
    scene[600 : 600 + pixels.shape[0], 900 : 900 + pixels.shape[1]] = pixels
    (detection,) = engine.find(np.rot90(scene, quarter_turns))
    assert max(detection.box.width, detection.box.height) == pytest.approx(100, rel=0.15)


@pytest.mark.parametrize(("min_face", "max_scan_count"), [(81, 2), (40, 1.3)])
def test_large_image_without_faces_costs_little_more_than_upright_scan(engine, monkeypatch, min_face, max_scan_count):
    pixel_counts = []
    detect = AnchorDetector.__call__

    def count_and_detect(detector, pixels):
        pixel_counts.append(pixels.shape[0] * pixels.shape[1])
        return detect(detector, pixels)

    monkeypatch.setattr(AnchorDetector, "__call__", count_and_detect)
    assert engine.with_min_face(min_face).find(np.full((3000, 4000, 3), 110, np.uint8)) == []
    assert sum(pixel_counts) < max_scan_count * pixel_counts[0]


def test_flipped_face_has_opposite_yaw(engine):
    image = read_pixels(sample_images.BIDEN_AND_OBAMA)[:, 450:]
    yaw = engine.main_face(image).pose.yaw
    assert yaw > 4  # the head faces the image's right
    assert engine.main_face(image[:, ::-1]).pose.yaw == pytest.approx(-yaw, abs=6)


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 1), (300, 300)])
def test_noise_image_has_no_faces(engine, shape):
    assert engine.analyze(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)) == []


def test_scenes_without_people_have_few_false_positives(engine, shared):
    assert sum(len(engine.find(path)) for path in (shared / "data/no-faces").iterdir()) <= 3


def test_face_rejected_by_refiner_is_recovered_from_mirrored_crop(monkeypatch):
    engine = mien.Engine()
    pixels = read_pixels(sample_images.BIDEN_AND_OBAMA)
    expected = sorted(engine.find(pixels), key=lambda detection: detection.box.x0)
    refiner = engine._detector._refiner

    def refine_left_half(image, proposals, threshold):
        return [detection for detection in refiner(image, proposals, threshold) if detection.box.x1 < image.width / 2]

    monkeypatch.setattr(engine._detector, "_refiner", refine_left_half)
    left, right = sorted(engine.find(pixels), key=lambda detection: detection.box.x0)
    assert np.array_equal(left.landmarks, expected[0].landmarks)
    assert right.landmarks == pytest.approx(expected[1].landmarks, abs=0.03 * right.box.height)
