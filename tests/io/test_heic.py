"""Tiled HEIC images, which FFmpeg decodes. libheif gives the expected pixels."""

import io
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from mien.errors import PictureError
from mien.io import images
from mien.io.heic import decode_tiled_heic
from mien.io.images import LazyImage
from tests import sample_images

PORTRAIT = sample_images.read_pixels(sample_images.HOPPER)[:200, :156]


def encode_heic(pixels=PORTRAIT, orientation=1, **options):
    exif = Image.Exif()
    exif[274] = orientation
    options = {"tile_size": 64, "quality": 80, "enc_params": {"preset": "ultrafast"}} | options
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "HEIF", exif=exif.tobytes(), **options)
    return buffer.getvalue()


def compute_error(pixels, encoded):
    """Return the mean difference between `pixels` and libheif's pixels for `encoded`, at the size of `pixels`."""
    expected = Image.open(io.BytesIO(encoded))
    expected = expected.reduce(expected.width // pixels.shape[1])
    return np.abs(pixels.astype(int) - np.asarray(expected)).mean()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiled_heic_is_upright_at_full_and_reduced_size(orientation, monkeypatch):
    monkeypatch.setattr(images, "_FULL_DECODE_MAX_PIXELS", 0)
    encoded = encode_heic(orientation=orientation)
    image = LazyImage(encoded)
    reduced_pixels, factor = image.decode_at_scale(0.5)
    assert factor == 2
    assert compute_error(reduced_pixels, encoded) < 3
    assert image.pixels.shape == (image.height, image.width, 3)
    assert compute_error(image.pixels, encoded) < 1.5


@pytest.mark.parametrize("matrix_coefficients", [1, 6, 9])
@pytest.mark.parametrize("full_range_flag", [0, 1])
def test_tiled_heic_follows_its_color_encoding(matrix_coefficients, full_range_flag):
    saturated = PORTRAIT * np.array([1, 0, 1], np.uint8)
    encoded = encode_heic(saturated, matrix_coefficients=matrix_coefficients, full_range_flag=full_range_flag)
    assert compute_error(decode_tiled_heic(encoded, PORTRAIT.shape[1::-1]).convert_to_rgb(1), encoded) < 2


@pytest.mark.parametrize(
    ("pixels", "options"), [(PORTRAIT, {"tile_size": 0}), (PORTRAIT, {"chroma": 444}), (PORTRAIT[1:, 1:], {})]
)
def test_other_heic_layouts_are_left_to_libheif(pixels, options):
    encoded = encode_heic(pixels, **options)
    assert decode_tiled_heic(encoded, pixels.shape[1::-1]) is None
    assert compute_error(LazyImage(encoded).pixels, encoded) == 0


def test_transparent_heic_is_composited_on_white():
    transparent = np.dstack([PORTRAIT, np.zeros(PORTRAIT.shape[:2], np.uint8)])
    assert LazyImage(encode_heic(transparent)).pixels.min() > 250


def test_each_page_of_a_tiled_heic_has_its_own_pixels():
    encoded = encode_heic(save_all=True, append_images=[Image.new("RGB", (128, 128), "white")])
    first_page, second_page = (page.pixels for page, _ in LazyImage(encoded).iterate_pages())
    assert compute_error(first_page, encoded) < 1.5
    assert second_page.shape == (128, 128, 3)


def test_truncated_heic_is_reported():
    with pytest.raises(PictureError, match="truncated"):
        _ = LazyImage(encode_heic()[:-500]).pixels


def test_corrupt_heic_gives_pixels_of_its_size_or_a_picture_error():
    encoded = encode_heic()
    rng = np.random.default_rng(0)
    for index in rng.integers(encoded.index(b"mdat") + 500, size=150):
        corrupt = bytearray(encoded)
        corrupt[index] = rng.integers(256)
        with suppress(PictureError):
            image = LazyImage(bytes(corrupt))
            assert image.pixels.shape == (image.height, image.width, 3)
