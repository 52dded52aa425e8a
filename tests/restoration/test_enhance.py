import cv2
import numpy as np
import pytest

from mien.preprocessing.denoiser import estimate_noise
from mien.restoration.enhance import enhance
from mien.restoration.shrinkage import shrink_noise
from mien.restoration.tone_mapping import ToneMap
from tests.sample_images import OBAMA, darken_image, read_pixels


@pytest.fixture(scope="module")
def night_scene():
    """A dark, noisy wall with stripes of 30% contrast on its lower half, and a lamp with two grey levels."""
    scene = np.full((300, 400, 3), 20.0)
    scene[150:, np.arange(400) % 40 < 20] = 26
    scene[20:50, 20:50] = 170
    scene[20:50, 50:80] = 250
    return darken_image(scene, gain=1, noise=1.2)


def test_night_scene_becomes_bright_with_low_noise(engine, night_scene):
    result = enhance(engine, night_scene)
    assert 125 < result.mean() < 160
    assert estimate_noise(ToneMap.fit(night_scene)(night_scene)) > 4
    assert estimate_noise(result) < 2.2


def test_night_scene_keeps_texture_and_highlight_contrast(engine, night_scene):
    result = enhance(engine, night_scene)
    assert result[200:, 205:215].mean() / result[200:, 225:235].mean() > 1.2
    assert result[25:45, 55:75].mean() - result[25:45, 25:45].mean() > 5


def test_lit_portrait_on_black_background_is_unchanged(engine):
    image = np.pad(read_pixels(OBAMA)[:300], ((100, 100), (600, 600), (0, 0)), constant_values=8)
    np.testing.assert_array_equal(enhance(engine, image), image)


def test_dense_texture_of_lit_image_is_not_denoised(engine):
    image = np.random.default_rng(0).integers(60, 180, (150, 150, 3), np.uint8)
    np.testing.assert_array_equal(enhance(engine, image), image)


def test_dim_close_up_face_is_not_washed_out(engine):
    x0, y0, x1, y1 = map(round, engine.main_face(OBAMA).box)
    result = enhance(engine, darken_image(read_pixels(OBAMA)[y0:y1, x0:x1], gain=0.3, noise=0))
    assert 130 < np.percentile(cv2.cvtColor(result, cv2.COLOR_RGB2GRAY), 88) < 175


@pytest.mark.parametrize("shape", [(1, 1), (2, 700), (700, 3), (37, 41)])
@pytest.mark.parametrize("max_level", [0, 30])
def test_dark_image_of_any_shape_is_enhanced(engine, shape, max_level):
    image = np.random.default_rng(0).integers(0, max_level + 1, (*shape, 3), np.uint8)
    result = enhance(engine, image)
    assert result.shape == image.shape
    assert result.mean() >= 2 * image.mean()


def test_shrink_noise_follows_noise_gains_and_keeps_edge():
    clean = np.full((200, 400, 3), 80, np.uint8)
    clean[100:] = 170
    noise_gains = np.repeat([[1.0, 4.0]], 200, axis=1)
    noisy = cv2.convertScaleAbs(clean + 3 * noise_gains[..., None] * np.random.default_rng(0).normal(size=clean.shape))
    result = shrink_noise(noisy, noise_gains, min_gain=0.1, max_noise=5).astype(float)
    assert (result - clean)[:80, 220:].std() < 3
    assert result[100].mean() - result[99].mean() > 80
