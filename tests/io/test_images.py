import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from mien import PictureError
from mien.io.discovery import find_images, find_labeled_images
from mien.io.images import LazyImage
from tests import sample_images

ORIGINAL = sample_images.scale_image(sample_images.read_pixels(sample_images.OBAMA), 0.4)
GRAY = np.asarray(Image.fromarray(ORIGINAL).convert("L"))
# How a camera stores the upright image under each EXIF orientation.
ORIENTATION_TRANSFORMS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, 3),
}


def encode_image(image, image_format, **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def compute_mean_error(source, expected):
    return np.abs(LazyImage(source).pixels.astype(int) - expected).mean()


def encode_with_orientation(image, orientation, image_format):
    exif = Image.Exif()
    exif[274] = orientation
    return encode_image(Image.fromarray(ORIENTATION_TRANSFORMS[orientation](image)), image_format, exif=exif.tobytes())


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "PPM"])
def test_format_is_detected_from_content(image_format, tmp_path):
    path = tmp_path / "фото 写真.JPG"
    path.write_bytes(encode_image(Image.fromarray(ORIGINAL), image_format))
    assert compute_mean_error(path, ORIGINAL) < 6


@pytest.mark.parametrize("orientation", ORIENTATION_TRANSFORMS)
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
def test_exif_orientation_is_applied(orientation, image_format):
    data = encode_with_orientation(ORIGINAL, orientation, image_format)
    assert (LazyImage(data).height, LazyImage(data).width) == ORIGINAL.shape[:2]
    assert compute_mean_error(data, ORIGINAL) < 6


def test_large_jpeg_is_decoded_at_reduced_scale():
    image = LazyImage(encode_with_orientation(sample_images.scale_image(ORIGINAL, 12), 6, "JPEG"))
    pixels, factor = image.decode_at_scale(0.2)
    assert (factor, pixels.shape[:2]) == (4, (image.height // 4, image.width // 4))
    assert np.abs(sample_images.scale_image(pixels, 1 / 3).astype(int) - ORIGINAL).mean() < 6


@pytest.mark.parametrize(
    ("mode", "image_format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("RGBA", "PNG"), ("RGBA", "WEBP")]
)
def test_color_modes_convert_to_rgb(mode, image_format):
    assert (
        compute_mean_error(
            encode_image(Image.fromarray(ORIGINAL).convert(mode, palette=Image.Palette.ADAPTIVE), image_format),
            ORIGINAL,
        )
        < 6
    )


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "PPM"])
@pytest.mark.parametrize(
    "values", [GRAY, GRAY.astype(np.uint16) * 257, GRAY.astype(np.uint16) * 16], ids=["8", "16", "12-in-16"]
)
def test_grayscale_converts_from_any_bit_depth(values, image_format):
    assert compute_mean_error(encode_image(Image.fromarray(values), image_format), GRAY[..., None]) < 1.1


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm"])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_color_converts_from_any_bit_depth(bits, suffix):
    values = np.rint(ORIGINAL[..., ::-1] * ((2**bits - 1) / 255)).astype(np.uint16)
    assert compute_mean_error(cv2.imencode(suffix, values)[1].tobytes(), ORIGINAL) < 0.1
    if suffix != ".ppm":
        opaque = np.dstack([values, np.full_like(GRAY, 65535, np.uint16)])
        assert compute_mean_error(cv2.imencode(suffix, opaque)[1].tobytes(), ORIGINAL) < 0.1


def build_tiff(values, tags=()):
    """Return `values` as an uncompressed TIFF with arbitrary `tags`, which Pillow would not write."""
    height, width, channels = np.atleast_3d(values).shape
    default_tags = {256: width, 257: height, 258: 8 * values.itemsize, 262: 1 + channels // 3, 273: 8, 277: channels}
    entries = sorted((default_tags | {279: values.nbytes} | dict(tags)).items())
    directory = b"".join(struct.pack("<HHII", tag, 3 if value < 65536 else 4, 1, value) for tag, value in entries)
    header = b"II*\0" + struct.pack("<I", 8 + values.nbytes) + values.tobytes()
    return header + struct.pack("<H", len(entries)) + directory + bytes(4)


@pytest.mark.parametrize("orientation", ORIENTATION_TRANSFORMS)
def test_exif_orientation_is_applied_to_16_bit_color(orientation):
    values = ORIENTATION_TRANSFORMS[orientation](ORIGINAL).astype(np.uint16) * 16
    exif = Image.Exif()
    exif[274] = orientation
    chunk = b"eXIf" + exif.tobytes()[6:]
    png = cv2.imencode(".png", values[..., ::-1])[1].tobytes()
    png = png[:33] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:]
    assert compute_mean_error(png, ORIGINAL) < 1
    assert compute_mean_error(build_tiff(values, {274: orientation}), ORIGINAL) < 1


@pytest.mark.parametrize("values", [~GRAY, (~GRAY).astype(np.uint16) * 257], ids=["8", "16"])
def test_white_is_zero_tiff_is_inverted(values):
    assert compute_mean_error(build_tiff(values, {262: 0}), GRAY[..., None]) == 0


@pytest.mark.parametrize(("name", "tags"), [("a.tif", {50706: 1}), ("a.tif", {254: 1, 330: 8}), ("a.CR2", {})])
def test_thumbnail_of_unsupported_raw_file_is_not_used(name, tags, tmp_path):
    (tmp_path / name).write_bytes(build_tiff(ORIGINAL, tags))
    with pytest.raises(PictureError, match="camera raw"):
        LazyImage(tmp_path / name)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_jpeg_may_lack_end_marker_but_not_pixel_data(mode, options):
    complete_jpeg = encode_image(Image.fromarray(ORIGINAL).convert(mode), "JPEG", **options)
    assert compute_mean_error(complete_jpeg[:-2], LazyImage(complete_jpeg).pixels) == 0
    with pytest.raises(PictureError, match="truncated"):
        LazyImage(complete_jpeg[:-300]).decode_at_scale(1)


def test_out_of_memory_is_not_reported_as_corruption(monkeypatch):
    image = LazyImage(sample_images.OBAMA)
    for allocate_huge_array in (lambda *_: np.empty(2**60, np.uint8), lambda *_: cv2.resize(ORIGINAL, (2**29, 2**29))):
        monkeypatch.setattr(cv2, "imdecode", allocate_huge_array)
        with pytest.raises(PictureError, match="more memory"):
            image.decode_at_scale(1)


def test_annotated_image_keeps_icc_profile(command, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(ORIGINAL).save(tmp_path / "a.jpg", icc_profile=profile)
    command("detect", tmp_path / "a.jpg", "--draw", tmp_path / "drawn")
    assert Image.open(tmp_path / "drawn/a.jpg.faces.jpg").info["icc_profile"] == profile


def test_transparent_pixels_become_white():
    assert (LazyImage(np.dstack([ORIGINAL, np.zeros_like(GRAY)])).pixels == 255).all()


def test_float_and_grayscale_arrays_convert_to_rgb():
    assert compute_mean_error(ORIGINAL / 255, ORIGINAL) == compute_mean_error(ORIGINAL.astype(float), ORIGINAL) == 0
    assert compute_mean_error(GRAY, GRAY[..., None]) == 0


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (sample_images.OBAMA.read_bytes()[:9000], "truncated"),
        ("missing.jpg", "cannot be opened"),
        (sample_images.PEOPLE_DIRECTORY, "cannot be opened"),
        (np.zeros((3, 50, 50)), "shape"),
        (np.zeros((0, 50, 3)), "shape"),
        (None, "not an image"),
        ("door.mjpeg", "is a video"),
    ],
    ids=range(9),
)
def test_invalid_source_error_names_cause(source, message):
    with pytest.raises(PictureError, match=message):
        LazyImage(source).decode_at_scale(1)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [16_000, 60_000])
def test_pixel_limit_is_checked_from_header(size):
    header = b"IHDR" + struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0)
    valid_png = encode_image(Image.new("RGB", (4, 4)), "PNG")
    with pytest.raises(PictureError, match="250 megapixels"):
        LazyImage(valid_png[:12] + header + struct.pack(">I", zlib.crc32(header)) + valid_png[33:])


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(["JPEG", "PNG", "WEBP", "TIFF", "GIF"]),
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), max_size=4),
)
def test_corrupt_file_decodes_or_raises_picture_error(image_format, mutations):
    data = bytearray(encode_image(Image.fromarray(ORIGINAL[:40, 80:120]), image_format))
    for offset, value in mutations:
        data[offset % len(data)] = value
    try:
        assert LazyImage(bytes(data)).pixels.shape[2] == 3
    except PictureError as error:
        assert str(error).startswith("The image")


def test_discovery_skips_hidden_and_system_files(tmp_path):
    for name in [
        "Ada/a.JPG",
        "Ada/trip/b",
        "Bo.png",
        "Ada/._a.JPG",
        "__MACOSX/Ada/a.jpg",
        ".thumbnails/x.jpg",
        "Ada/raw.NEF",
        "Ada/door.mjpeg",
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_bytes(sample_images.OBAMA.read_bytes())
    for name in [".DS_Store", "Ada/Thumbs.db", "notes.txt"]:
        (tmp_path / name).write_bytes(b"junk")
    (tmp_path / "Ada/loop").symlink_to(tmp_path)
    assert [(name, path.name) for name, path in find_labeled_images(tmp_path)] == [
        ("Ada", "a.JPG"),
        ("Ada", "raw.NEF"),
        ("Ada", "b"),
        ("Bo", "Bo.png"),
    ]
    assert [path.name for path in find_images([tmp_path], exclude_directory=tmp_path / "Ada")] == ["Bo.png"]
