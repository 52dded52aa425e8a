import io

import cv2
import numpy as np
import pytest
from PIL import Image

import mien
from mien.preprocessing.denoiser import Denoiser, estimate_noise
from mien.preprocessing.exposure import is_dark
from mien.preprocessing.zero_dce import ZeroDce
from mien.restoration.enhance import enhance
from tests.sample_images import DARK_SPEECH, HOPPER, OBAMA, SPEECH, darken_image, read_pixels


def simulate_dark_jpeg(image):
    Image.fromarray(darken_image(image, gain=0.12)).save(file := io.BytesIO(), "JPEG", quality=70)
    return file.getvalue()


def simulate_backlight(image):
    return cv2.copyMakeBorder(
        darken_image(image, gain=0.12, noise=1), 0, 0, 300, 300, cv2.BORDER_CONSTANT, value=(250, 252, 255)
    )


def simulate_infrared(image):
    return darken_image(255 * (image[..., 0] / 255) ** 0.7, gain=0.3, noise=4)


def simulate_side_light(image):
    return (image * np.clip((np.arange(image.shape[1]) - 230) / 50, 0.1, 1)[:, None]).astype(np.uint8)


def simulate_sodium_lamp(image):
    return darken_image(image * [1, 0.7, 0.3], gain=0.12, noise=1.5)


@pytest.mark.parametrize(
    "degrade",
    [
        darken_image,
        simulate_dark_jpeg,
        simulate_backlight,
        simulate_infrared,
        simulate_side_light,
        simulate_sodium_lamp,
    ],
)
def test_verify_handles_poor_lighting_by_default(engine, degrade):
    assert engine.verify(degrade(read_pixels(SPEECH)), OBAMA).same
    assert not engine.verify(degrade(read_pixels(HOPPER)), OBAMA).same


def test_enhance_approaches_well_lit_image(engine):
    def compute_error(image):
        return np.abs(image * (read_pixels(SPEECH).mean() / image.mean()) - read_pixels(SPEECH)).mean()

    result = enhance(engine, DARK_SPEECH)
    assert result.mean() > 6 * read_pixels(DARK_SPEECH).mean()
    assert estimate_noise(result) < 3
    assert compute_error(result) < 0.8 * compute_error(read_pixels(DARK_SPEECH))


def test_enhance_leaves_well_exposed_image_unchanged(engine):
    np.testing.assert_array_equal(enhance(engine, OBAMA), read_pixels(OBAMA))


def test_enhance_brightens_backlit_face_locally(engine):
    image = simulate_backlight(read_pixels(SPEECH))
    x, y = np.rint(engine.main_face(image).landmarks[2]).astype(int)
    result = enhance(engine, image)
    assert result[y - 20 : y + 20, x - 20 : x + 20].mean() > 3 * image[y - 20 : y + 20, x - 20 : x + 20].mean()
    assert np.abs(result[:, :50].astype(int) - image[:, :50]).max() <= 3


def test_denoiser_tiles_leave_no_seam():
    noisy = darken_image(np.full((64, 1700, 3), 128), gain=1, noise=15)
    denoised = Denoiser()(noisy)
    assert denoised.mean(axis=(0, 2))[760:776] == pytest.approx(128, abs=4)
    column_deviations = denoised.std(axis=0).mean(axis=1)
    assert column_deviations[760:776].max() < 4


def test_published_mode_averages_nine_embeddings_for_probes_only(engine):
    published_engine = mien.Engine(light="published")
    dark_image = darken_image(read_pixels(SPEECH), gain=0.25, noise=1)
    probe = published_engine.main_face(dark_image)
    reference = published_engine.main_face(dark_image, as_reference=True)
    stages = [probe.aligned, *ZeroDce().iterate_stages(probe.aligned)]
    assert len(stages) == 9
    assert stages[-1].mean() > 2 * stages[0].mean()
    mean_embedding = engine.pack.embedder(stages).embeddings.mean(axis=0)
    unenhanced_embedding = engine.pack.embedder(stages[:1]).embeddings[0]
    assert probe.embedding @ mean_embedding / np.linalg.norm(mean_embedding) > max(
        0.98, probe.embedding @ unenhanced_embedding
    )
    assert reference.aligned.mean() < 64  # cropped from the unenhanced image
    assert published_engine.verify(dark_image, OBAMA).same and not published_engine.verify(dark_image, HOPPER).same


def test_enhance_command_restores_image_and_refuses_to_overwrite_input(command, tmp_path):
    assert command("enhance", DARK_SPEECH, "-o", tmp_path / "lit.png").exit_code == 0
    result = read_pixels(tmp_path / "lit.png")
    expected = read_pixels(SPEECH)
    assert result.mean() == pytest.approx(expected.mean(), rel=0.35)
    assert np.corrcoef(result.ravel(), expected.ravel())[0, 1] > 0.9
    with pytest.raises(mien.MienError, match="input itself"):
        command("enhance", tmp_path / "lit.png", "-o", tmp_path / "lit.png")


@pytest.mark.parametrize("size", [200, 700, 1500])
def test_noise_estimate_is_independent_of_image_size(size):
    pixels = np.random.default_rng(0).normal(128, 10, (size, size, 3)).astype(np.uint8)
    assert estimate_noise(pixels) == pytest.approx(10, rel=0.06)


def test_is_dark_distinguishes_underexposure_from_dark_skin():
    def create_crop(face, background):
        return cv2.copyMakeBorder(
            np.full((80, 80, 3), face, np.uint8), *[16] * 4, cv2.BORDER_CONSTANT, value=background
        )

    assert is_dark(create_crop((95, 50, 25), (40, 25, 10)))
    assert not is_dark(create_crop((95, 50, 25), (150, 160, 170)))
    assert is_dark(create_crop((30, 20, 15), (250, 250, 250)))
