from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from mien import FaceError, MienError, PackError, PictureError
from mien.classic.kpca.shape import CROP_ALIGNMENT, FaceShape
from mien.classic.kpca.textures import TextureModel
from mien.geometry.head import as_points, project_mean_landmarks
from mien.restoration.holes import segment_straps
from mien.restoration.jaw import predict_jaw_outline
from mien.restoration.laplace import inpaint_laplace
from mien.restoration.restore import restore
from tests.sample_images import (
    BIDEN_AND_OBAMA,
    COLLINS,
    HOPPER,
    OBAMA,
    SPEECH,
    add_mask,
    add_sunglasses,
    concatenate_images,
    read_pixels,
)

FORMAT_1_PATH = Path(__file__).parents[1] / "stored/kpca-1.npz"
# Landmark indices.
EYES = [0, 1]
NOSE = [2]
MOUTH = [3, 4]


def create_hole_mask(image, face, landmark_indices):
    points = face.landmarks[landmark_indices]
    margin = 0.13 * face.box.width
    x0, y0 = (points.min(axis=0) - margin).astype(int)
    x1, y1 = (points.max(axis=0) + margin).astype(int)
    mask = np.zeros(image.shape[:2], bool)
    mask[y0:y1, x0:x1] = True
    return mask


@pytest.fixture(scope="module")
def image():
    return read_pixels(OBAMA)


@pytest.fixture(scope="module")
def face(engine, image):
    return engine.main_face(image)


@pytest.mark.parametrize("landmark_indices", [EYES, NOSE, MOUTH], ids=["eyes", "nose", "mouth"])
def test_restore_changes_only_hole_and_beats_baselines(engine, landmark_indices):
    psnrs = []
    for image in map(read_pixels, (OBAMA, COLLINS, HOPPER, SPEECH)):
        mask = create_hole_mask(image, engine.main_face(image), landmark_indices)
        occluded = image * ~mask[..., None]
        result = restore(engine, occluded, mask)
        linear = restore(engine, occluded, mask, method="linear").pixels
        published = restore(engine, occluded, mask, method="published").pixels
        np.testing.assert_array_equal(result.mask, mask)
        np.testing.assert_array_equal(result.pixels[~mask], image[~mask])
        assert not occluded[mask].any()
        telea = cv2.inpaint(occluded, mask.astype(np.uint8), 3, cv2.INPAINT_TELEA)
        psnrs.append([cv2.PSNR(image[mask], output[mask]) for output in (result.pixels, linear, published, telea)])
    default_psnr, linear_psnr, *baseline_psnrs = np.mean(psnrs, axis=0)
    assert linear_psnr > max(baseline_psnrs) + 0.5
    assert default_psnr > linear_psnr - 1.5  # sharp features cost some PSNR


@pytest.mark.parametrize("add_occlusion", [add_mask, add_sunglasses])
def test_occlusion_is_detected_and_inpainted(engine, image, face, add_occlusion):
    occluded = add_occlusion(image, face)
    result = restore(engine, occluded)
    np.testing.assert_array_equal(result.pixels[~result.mask], occluded[~result.mask])
    assert cv2.PSNR(result.pixels, image) > cv2.PSNR(occluded, image) + 3
    assert engine.find(result.pixels)[0].conditions.covered == ()


@pytest.mark.parametrize(("add_occlusion", "hidden_index", "visible_index"), [(add_mask, 3, 0), (add_sunglasses, 0, 3)])
def test_occlusion_missed_by_segmenter_is_restored(
    engine, image, face, monkeypatch, add_occlusion, hidden_index, visible_index
):
    monkeypatch.setattr("mien.restoration.holes.segment_occlusion", lambda *_: np.zeros((96, 96), bool))
    result = restore(engine, add_occlusion(image, face))
    columns, rows = face.landmarks[[hidden_index, visible_index]].astype(int).T
    assert result.mask[rows, columns].tolist() == [True, False]
    assert (result.restored, result.still_covered) == (1, 0)
    assert engine.find(result.pixels)[0].conditions.covered == ()


def test_unoccluded_image_is_unchanged(engine, image):
    result = restore(engine, image)
    np.testing.assert_array_equal(result.pixels, image)
    assert not result.is_guess
    assert not result.mask.any()


def test_low_confidence_face_is_skipped_beside_confident_face(engine, image, face, monkeypatch):
    masked = add_mask(image, face)
    pair = concatenate_images(masked, masked)
    left, right = sorted(engine.find(pair), key=lambda detection: detection.box.x0)
    monkeypatch.setattr(engine, "find", lambda _: [left, replace(right, confidence=0.45)])
    result = restore(engine, pair)
    assert [half.any() for half in np.hsplit(result.mask, 2)] == [True, False]
    assert (result.restored, result.still_covered) == (1, 1)


def test_greyscale_input_gives_greyscale_output(engine, image, face):
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    assert np.ptp(restore(engine, grey, create_hole_mask(image, face, MOUTH)).pixels, axis=2).max() == 0


def test_mask_is_split_among_faces_and_other_pixels_are_reported(engine, caplog):
    image = read_pixels(BIDEN_AND_OBAMA)
    holes = [create_hole_mask(image, face, MOUTH) for face in engine.analyze(image)]
    mask = holes[0] | holes[1]
    mask[-3:, :3] = True
    result = restore(engine, image * ~mask[..., None], mask.astype(np.uint8))
    np.testing.assert_array_equal(result.mask, holes[0] | holes[1])
    assert all(cv2.PSNR(image[hole], result.pixels[hole]) > 15 for hole in holes)
    assert "9 of the mask's white pixels lie on no face" in caplog.text


@pytest.mark.parametrize("column_step", [1, -1])
def test_warp_to_crop_inverts_warp_to_texture(engine, column_step):
    image = np.ascontiguousarray(read_pixels(SPEECH)[:, ::column_step])
    detection = engine.find(image)[0]
    crop = cv2.GaussianBlur(CROP_ALIGNMENT.warp(image, detection.head.crop_transform), (0, 0), 2)
    shape = FaceShape.from_landmarks(detection.landmarks, detection.head)
    assert cv2.PSNR(shape.warp_to_crop(shape.warp_to_texture(crop))[20:80, 20:76], crop[20:80, 20:76]) > 35


def test_inpaint_laplace_reproduces_linear_ramp():
    ramp = np.tile(np.arange(60, dtype=np.float32)[:, None], (50, 1, 3))
    hole = np.zeros((50, 60), bool)
    hole[10:40, 15:45] = True
    np.testing.assert_allclose(inpaint_laplace(ramp * ~hole[..., None], hole), ramp, atol=2)


def test_invalid_input_raises(engine, image):
    with pytest.raises(PictureError, match="same size"):
        restore(engine, image, np.ones((5, 5), bool))
    with pytest.raises(MienError, match="whole face is covered"):
        restore(engine, image, np.ones(image.shape[:2], bool))
    with pytest.raises(FaceError, match="marks no face"):
        restore(engine, image, np.pad([[True]], ((len(image) - 1, 0), (0, image.shape[1] - 1))))
    with pytest.raises(FaceError, match="shows no face"):
        restore(engine, np.zeros((99, 99, 3), np.uint8), np.zeros((99, 99), bool))
    with pytest.raises(MienError, match="method 'magic'"):
        restore(engine, image, method="magic")


def test_format_1_model_restores(engine, image, face):
    mask = create_hole_mask(image, face, MOUTH)
    result = restore(engine, image * ~mask[..., None], mask, model=TextureModel.load(FORMAT_1_PATH))
    assert cv2.PSNR(image[mask], result.pixels[mask]) > 15


def test_load_rejects_inconsistent_shapes(tmp_path):
    np.savez(tmp_path / "corrupt.npz", **(dict(np.load(FORMAT_1_PATH)) | {"variances": np.ones(99)}))
    with pytest.raises(PackError, match="do not match"):
        TextureModel.load(tmp_path / "corrupt.npz")


def test_model_of_centroids_contains_no_training_texture():
    textures = np.random.default_rng(0).integers(100, 140, (40, 64, 64, 3), np.uint8)
    textures[:20, :32] += 100
    samples = TextureModel.fit(textures, average_of=1).kernel.samples
    centroids = TextureModel.fit(textures, average_of=15).kernel.samples
    assert len(centroids) == 2
    assert np.linalg.norm(centroids[:, None] - samples, axis=2).min() > 0.5 * np.linalg.norm(samples[0] - samples[1])
    with pytest.raises(MienError, match="2 clusters of at least 30"):
        TextureModel.fit(textures, average_of=30)


def test_occluder_across_two_faces_does_not_bleed_into_either(engine, image, face):
    head = image[:300, round(face.box.x0) : round(face.box.x1)]
    pair = np.hstack([head, head])
    eye_row = round(face.landmarks[0, 1])
    mask = np.zeros(pair.shape[:2], bool)
    mask[eye_row - 12 : eye_row + 12] = True
    restored = restore(engine, np.where(mask[..., None], np.uint8([0, 255, 0]), pair), mask).pixels
    assert len(engine.find(restored)) == 2
    assert (restored[..., 1].astype(int) - restored[..., 0])[mask].max() < 50


def test_one_pixel_scratch_is_interpolated_from_its_boundary(engine, image, face):
    mask = np.zeros(image.shape[:2], bool)
    mask[round(face.landmarks[2, 1]), round(face.box.x0) : round(face.box.x1)] = True
    assert cv2.PSNR(restore(engine, image * ~mask[..., None], mask).pixels[mask], image[mask]) > 25


def test_restored_jaw_has_edge_against_background_and_neck_below(engine, image, face):
    outline = predict_jaw_outline(face.landmarks).round().astype(np.int32)
    face_mask = cv2.fillPoly(np.zeros(image.shape[:2], np.uint8), [outline], (1,))
    distances = cv2.distanceTransform(face_mask, cv2.DIST_L2, 3) - cv2.distanceTransform(1 - face_mask, cv2.DIST_L2, 3)
    distances /= face.box.width
    is_below_nose = np.arange(len(image))[:, None] > face.landmarks[2, 1]
    blue_background = np.where(((face_mask == 0) & is_below_nose)[..., None], np.uint8([0, 0, 255]), image)
    restored = restore(engine, blue_background, is_below_nose & (distances > -0.12)).pixels.astype(int)
    blue_minus_red = restored[..., 2] - restored[..., 0]
    assert np.median(blue_minus_red[is_below_nose & (np.abs(distances - 0.06) < 0.01)]) < 0
    is_outside = is_below_nose & (np.abs(distances + 0.06) < 0.01)
    is_neck = np.abs(np.arange(image.shape[1]) - face.landmarks[2, 0]) < 0.3 * face.box.width
    assert np.median(blue_minus_red[is_outside & ~is_neck]) > 130
    assert np.median(blue_minus_red[is_outside & is_neck]) < 50


@pytest.mark.parametrize("yaw", [-30, 30])
def test_jaw_outline_extends_further_on_near_side(yaw):
    landmarks = as_points(project_mean_landmarks(yaw, 0))
    offsets = (predict_jaw_outline(landmarks) - landmarks.mean(axis=0))[:, 0] * np.sign(yaw)
    assert 30 < offsets.max() < 65
    assert 85 < -offsets.min() < 125


@pytest.mark.parametrize("colour", [(250, 250, 250), (20, 20, 30)])
def test_segment_straps_finds_line_and_ignores_spot(colour):
    crop = np.full((220, 220, 3), (190, 140, 120), np.uint8)
    cv2.line(crop, (160, 120), (185, 100), colour, 3)
    cv2.circle(crop, (45, 125), 2, colour, -1)
    mask = np.zeros((220, 220), bool)
    mask[115:190, 60:160] = True
    straps = segment_straps(crop, mask, np.array([[77.0, 80], [143, 80]]))
    assert straps[110, 172]
    assert not straps[:, :150].any()
