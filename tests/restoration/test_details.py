import cv2
import numpy as np
import pytest

from mien import PackError
from mien.classic.kpca.parts import PARTS, PartModel
from mien.classic.kpca.textures import TextureModel
from mien.classic.kpca.training import extract_training_faces, fit_restoration_model
from mien.inference.runtime import WEIGHTS_DIRECTORY
from mien.preprocessing.denoiser import estimate_noise
from mien.restoration.grain import synthesize_grain
from mien.restoration.restore import restore
from tests.restoration.test_restore import EYES, MOUTH, NOSE, create_hole_mask
from tests.sample_images import COLLINS, HOPPER, OBAMA, SPEECH, read_pixels


def restore_part(engine, image, landmark_indices, **options):
    """Return `image` with a black hole at `landmark_indices` restored, and the hole's mask."""
    mask = create_hole_mask(image, engine.main_face(image), landmark_indices)
    return restore(engine, image * ~mask[..., None], mask, **options).pixels, mask


def extract_detail(image, mask):
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return (cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 2))[mask]


@pytest.mark.parametrize("landmark_indices", [EYES, NOSE, MOUTH], ids=["eyes", "nose", "mouth"])
def test_restored_part_is_sharper_than_linear_prediction(engine, landmark_indices):
    image = read_pixels(OBAMA)
    original = extract_detail(image, create_hole_mask(image, engine.main_face(image), landmark_indices)).std()
    blended = extract_detail(*restore_part(engine, image, landmark_indices)).std()
    linear = extract_detail(*restore_part(engine, image, landmark_indices, method="linear")).std()
    assert 1.3 * linear < blended < 2 * original


def test_visible_eye_is_copied_without_reversing_gaze(engine):
    image = read_pixels(OBAMA).copy()
    landmarks = engine.main_face(image).landmarks
    eye_distance = np.linalg.norm(landmarks[1] - landmarks[0])
    iris_offset = np.array([0.09, 0]) * eye_distance
    mole_offset = np.array([0.15, 0.2]) * eye_distance
    for offset in (iris_offset, mole_offset):
        cv2.circle(image, np.rint(landmarks[1] + offset).astype(int), round(eye_distance / 20), (0, 255, 0), -1)
    restored = restore_part(engine, image, [0])[0].astype(int)

    def is_green(offset):
        x, y = np.rint(landmarks[0] + offset).astype(int)
        return restored[y, x, 1] > restored[y, x, 0] + 30

    assert is_green(iris_offset) and not is_green(-iris_offset)
    assert is_green(mole_offset * (-1, 1)) and not is_green(mole_offset)


@pytest.mark.parametrize("noise", [0, 4, 12])
def test_grain_matches_visible_noise(noise):
    hidden = np.zeros((200, 200), bool)
    hidden[100:] = True
    grey = (128 + np.random.default_rng(1).normal(0, noise, hidden.shape) * ~hidden).astype(np.float32)
    grey[20:30] = 0  # an eyebrow is not grain
    grain = synthesize_grain(grey, hidden, np.ones_like(hidden), pixels_per_mm=1)
    assert estimate_noise(np.rint(128 + grain).astype(np.uint8)) == pytest.approx(noise, rel=0.3)


def test_restore_adds_grain_of_noisy_image_deterministically(engine):
    clean = read_pixels(OBAMA)
    noisy = np.clip(clean + np.random.default_rng(0).normal(0, 10, (*clean.shape[:2], 1)), 0, 255).astype(np.uint8)
    restored, mask = restore_part(engine, noisy, NOSE + MOUTH)
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    assert 6 < estimate_noise(restored[y : y + height, x : x + width]) < 12
    np.testing.assert_array_equal(restore_part(engine, noisy, NOSE + MOUTH)[0], restored)


def test_trained_model_restores_own_features_after_saving(engine, tmp_path):
    faces = [extract_training_faces(engine, path)[0] for path in (OBAMA, COLLINS, HOPPER, SPEECH)]
    fit_restoration_model(faces).save(tmp_path / "model.npz")
    image = read_pixels(OBAMA)
    restored, mask = restore_part(engine, image, MOUTH, model=tmp_path / "model.npz")
    assert np.corrcoef(extract_detail(restored, mask), extract_detail(image, mask))[0, 1] > 0.6


def test_part_samples_are_sharp_means_of_shifted_patches():
    part = PARTS[1]
    rng = np.random.default_rng(0)
    pattern = cv2.resize(rng.integers(60, 200, (12, 12, 3), np.uint8), part.size, interpolation=cv2.INTER_NEAREST)
    patches = np.array([np.roll(pattern, rng.integers(-2, 3, 2), (0, 1)) for _ in range(20)])
    (sample,) = PartModel.fit(part, patches, np.zeros((20, 2)), average_of=20).patches
    assert cv2.PSNR(sample, pattern) > cv2.PSNR(patches.mean(axis=0).astype(np.uint8), pattern) + 3


@pytest.mark.parametrize("key", ["eyes.patches", "eyes.poses"])
def test_load_rejects_truncated_part(tmp_path, key):
    arrays = dict(np.load(WEIGHTS_DIRECTORY / "restoration.npz"))
    np.savez(tmp_path / "corrupt.npz", **(arrays | {key: arrays[key][:50]}))
    with pytest.raises(PackError, match="do not match"):
        TextureModel.load(tmp_path / "corrupt.npz")
