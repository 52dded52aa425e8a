import io

import numpy as np
import pylibjxl
import pytest
from PIL import Image

from mien import PictureError
from mien.io.images import LazyImage, is_image_file
from mien.io.raw import read_raw_size
from mien.metadata.sidecars import read_header
from tests import sample_images
from tests.sample_raw_files import build_dng

ORIGINAL = sample_images.scale_image(sample_images.read_pixels(sample_images.OBAMA), 0.5)[:160, :120]
INVERTED = ~ORIGINAL


def compute_correlation(pixels, expected):
    assert pixels.shape == expected.shape
    return np.corrcoef(pixels.ravel(), expected.ravel())[0, 1]


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
@pytest.mark.parametrize("preview_step", [1, 2, None], ids=["full-size preview", "small preview", "no preview"])
def test_raw_file_is_read_upright_from_full_size_preview_or_sensor(orientation, quarter_turns, preview_step, tmp_path):
    preview = preview_step and np.rot90(INVERTED, quarter_turns)[::preview_step, ::preview_step]
    content = build_dng(np.rot90(ORIGINAL, quarter_turns), preview=preview, orientation=orientation)
    path = tmp_path / "a.DNG"
    path.write_bytes(content)
    for source in (path, content):
        assert compute_correlation(LazyImage(source).pixels, INVERTED if preview_step == 1 else ORIGINAL) > 0.95
    assert read_header(path).orientation == orientation
    assert read_raw_size(io.BytesIO(content)) == (120, 160)
    assert len(list(LazyImage(path).iterate_pages())) == 1


@pytest.mark.parametrize("content", [b"", b"not a raw file" * 100, build_dng(ORIGINAL)[:5000]], ids=len)
def test_corrupt_raw_file_raises_picture_error(content, tmp_path):
    (tmp_path / "a.nef").write_bytes(content)
    with pytest.raises(PictureError, match=r"a\.nef is damaged or truncated .*camera raw"):
        LazyImage(tmp_path / "a.nef")


def test_jpeg_with_raw_suffix_is_read(tmp_path):
    Image.fromarray(ORIGINAL).save(tmp_path / "a.dng", "JPEG")
    assert compute_correlation(LazyImage(tmp_path / "a.dng").pixels, ORIGINAL) > 0.99


@pytest.mark.parametrize("pixels", [ORIGINAL, ORIGINAL[..., :1]], ids=["RGB", "grayscale"])
def test_jpeg_xl_is_read_whatever_its_suffix(pixels, tmp_path):
    path = tmp_path / "image"
    path.write_bytes(pylibjxl.encode(np.ascontiguousarray(pixels), effort=1, lossless=True))
    assert is_image_file(path)
    assert (LazyImage(path).pixels == pixels).all()


def test_jpeg_xl_orientation_is_applied_once(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    jpeg = io.BytesIO()
    Image.fromarray(np.rot90(ORIGINAL)).save(jpeg, "JPEG", exif=exif)
    path = tmp_path / "a.jxl"
    path.write_bytes(pylibjxl.jpeg_to_jxl(jpeg.getvalue(), effort=1))
    assert compute_correlation(LazyImage(path).pixels, ORIGINAL) > 0.99
    assert read_header(path).orientation == 6


@pytest.mark.parametrize("length", [2, 200])
def test_truncated_jpeg_xl_raises_picture_error(length):
    with pytest.raises(PictureError):
        LazyImage(pylibjxl.encode(np.ascontiguousarray(ORIGINAL), effort=1)[:length])
