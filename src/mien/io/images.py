"""Image decoding: to 8-bit RGB, with EXIF orientation applied, and at no higher resolution than needed."""

import io
import os
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from mien.arrays import ImageArray
from mien.errors import PictureError
from mien.io.heic import PlanarImage, decode_tiled_heic
from mien.io.jpeg_xl import register_jpeg_xl_opener
from mien.io.raw import is_raw_file, render_raw

MAX_IMAGE_PIXELS = 250_000_000
MAX_IMAGE_BYTES = 2_000_000_000
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "JXL", "TIFF", "BMP", "GIF", "PPM", "ICO")
MOTION_JPEG_SUFFIX_PATTERN = re.compile(r"\.mjpe?g", re.IGNORECASE)  # Motion JPEG has the signature of a JPEG
RESTORED_MARKER = "Part of a face in this picture is a guess, made by mien restore"
"""The prefix of the EXIF description of a restored image. Users' files contain it, so it must not change."""

# Up to this many pixels, decoding again for a small face would cost more than a reduced decode saves.
_FULL_DECODE_MAX_PIXELS = 4_000_000
_UNCHECKED_READ_MAX_BYTES = 20_000_000  # a larger file's header is validated before the file is read
_READ_BLOCK_BYTES = 1 << 20
_JPEG_START = b"\xff\xd8"
_JPEG_END = b"\xff\xd9"
_JPEG_REDUCTION_FLAGS = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
_PNG_BIT_DEPTH_OFFSET = 24
# The magic number, width, height and maximum value, separated by whitespace and comments.
_PPM_16_BIT_HEADER_PATTERN = re.compile(rb"P\d(?:(?:\s|#.*+)++\d++){2}(?:\s|#.*+)++65535\s")
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_FLIP_CODE_BY_ORIENTATION = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}

pillow_heif.register_heif_opener()
register_jpeg_xl_opener()
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_IMAGE_PIXELS)

type _ImageData = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | ImageArray
type ImageSource = _ImageData | LazyImage


class LazyImage:
    """An image whose size is known, and whose pixels are decoded on demand.

    Args:
        source: a path, bytes, a binary file, a PIL image or an array.

    Attributes:
        path: the file's path, if `source` is one.
        label: the image's name in error messages.
        encoded: the file's content, unless `source` is already decoded.
        width, height: the size in pixels after EXIF rotation.
        icc_profile: the RGB colour profile of the pixels, if any.
        orientation: the EXIF orientation that has been applied.
        is_restored: whether the image is an output of `mien restore`.

    Raises:
        PictureError: if `source` is unreadable, too large, or not an image.
    """

    def __init__(self, source: _ImageData) -> None:
        self.path = Path(source) if isinstance(source, str | os.PathLike) else None
        self.label = str(self.path or "The image")
        self.encoded: bytes | None = None
        self.icc_profile: bytes | None = None
        self.orientation = 1
        self.is_restored = False
        self._pixels_by_factor: dict[int, ImageArray] = {}
        self._jpeg: bytes | None = None  # decoded on demand: the file, or a raw file's preview
        self._planar_image: PlanarImage | None = None  # converted on demand
        self._is_raw = False
        self._is_cmyk = False
        self._is_scalable = False
        self._page_index: int | None = None
        with self._translate_errors():
            if isinstance(source, np.ndarray):
                pixels = _convert_array_to_rgb(source)
            elif isinstance(source, Image.Image):
                self._check_size(*source.size)
                self.is_restored = RESTORED_MARKER in str(source.getexif().get(ExifTags.Base.ImageDescription))
                self.icc_profile = _get_rgb_profile(source)
                pixels = _convert_pil_to_rgb(ImageOps.exif_transpose(source), _is_white_zero(source))
            else:
                self.encoded = self._read_source(source)
                self.width, self.height = self._read_header()
                return
        self._pixels_by_factor[1] = pixels
        self.height, self.width = pixels.shape[:2]
        self._check_size(self.width, self.height)

    @classmethod
    def from_source(cls, source: ImageSource) -> LazyImage:
        """Return `source` itself if it is a `LazyImage`, and otherwise a new one."""
        return source if isinstance(source, LazyImage) else cls(source)

    @property
    def pixels(self) -> ImageArray:
        """The RGB pixels at full size."""
        return self.decode_at_scale(1)[0]

    @property
    def decoded_scale(self) -> float:
        """The largest scale decoded so far, as a fraction of the full size; 1/8 before any decode."""
        return 1 / min(self._pixels_by_factor, default=8)

    def decode_at_scale(self, scale: float) -> tuple[ImageArray, int]:
        """Return pixels at no less than `scale` times the full size, and their reduction factor: 1, 2, 4 or 8."""
        usable_factors = [*(factor for factor in (8, 4, 2) if factor * scale <= 1), 1]
        for factor in usable_factors:
            if factor in self._pixels_by_factor:
                return self._pixels_by_factor[factor], factor
        factor = usable_factors[0] if self._is_scalable else 1
        with self._translate_errors():
            pixels = self._planar_image.convert_to_rgb(factor) if self._planar_image else self._recover_jpeg(factor)
        self._pixels_by_factor[factor] = pixels
        return pixels, factor

    def iterate_pages(self) -> Iterator[tuple[LazyImage, float | None]]:
        """Yield each page of a document with None, or each frame of an animation with its duration in seconds."""
        # The further frames of a JPEG or a raw file are previews and maps.
        if self.encoded is None or self._is_raw or self.encoded.startswith(_JPEG_START):
            yield self, None
            return
        with self._translate_errors(), self._open_pil_image() as image:
            page_count = getattr(image, "n_frames", 1)
            total_pixels = 0
            for page_index in range(page_count):
                image.seek(page_index)
                total_pixels += image.width * image.height
                self._check_size(1, total_pixels)
                if page_count == 1:
                    yield copy(self), None
                elif image.format in ("TIFF", "HEIF"):
                    page = copy(self)
                    page._page_index = page_index
                    page._pixels_by_factor = {}
                    page._planar_image = None
                    page.width, page.height = page._read_header()
                    yield page, None
                else:  # each frame is composited on the previous one, so they are decoded sequentially
                    yield LazyImage(image), image.info.get("duration", 0) / 1000

    def _recover_jpeg(self, factor: int) -> ImageArray:
        """Return `_decode_jpeg(factor)`, after appending the end marker if nothing else is missing."""
        try:
            return self._decode_jpeg(factor)
        except OSError, ValueError:
            if not (self._jpeg and _is_missing_only_end_marker(self._jpeg)):
                raise
            self._jpeg += _JPEG_END
            return self._decode_jpeg(factor)

    def _decode_jpeg(self, factor: int) -> ImageArray:
        """Decode `self._jpeg`, reduced by `factor`. OpenCV avoids the three copies that Pillow makes."""
        if self._is_cmyk:
            return self._decode_pil_image(Image.open(io.BytesIO(self._jpeg or b"")))
        flags = _JPEG_REDUCTION_FLAGS[factor] | cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
        pixels = cv2.imdecode(np.frombuffer(self._jpeg or b"", np.uint8), flags)
        if pixels is None:
            raise ValueError("the JPEG data is incomplete")
        return _apply_orientation(pixels, self.orientation)

    def _decode_pil_image(self, image: Image.Image) -> ImageArray:
        """Return the upright pixels of `image`, which was opened from `self.encoded`."""
        encoded = self.encoded or b""
        if image.mode in ("RGB", "RGBA") and _is_16_bit(image, encoded):  # Pillow would keep only the high bytes
            page_index = self._page_index or 0
            is_decoded, pages = cv2.imdecodemulti(
                np.frombuffer(encoded, np.uint8), cv2.IMREAD_UNCHANGED, range=(page_index, page_index + 1)
            )
            if is_decoded:
                rgba_order = [2, 1, 0, 3][: pages[0].shape[2]]
                pixels = _convert_array_to_rgb(pages[0][..., rgba_order])
                return pixels if image.format == "TIFF" else _apply_orientation(pixels, self.orientation)
        ImageOps.exif_transpose(image, in_place=True)
        return _convert_pil_to_rgb(image, _is_white_zero(image))

    def _read_source(self, source: object) -> bytes:
        """Return the encoded content of `source`, which is bytes, a file object or `self.path`."""
        if isinstance(source, bytes | bytearray | memoryview):
            return bytes(source)
        if hasattr(source, "read"):
            return self._read_file(source)
        if self.path is None:
            raise PictureError(
                f"{type(source).__name__} is not an image; pass a path, bytes, a file, a PIL image or an array."
            )
        if MOTION_JPEG_SUFFIX_PATTERN.fullmatch(self.path.suffix):
            raise PictureError(f"{self.label} is a video; pass an image, or pass the video to `mien identify`.")
        byte_count = self.path.stat().st_size
        if byte_count > _UNCHECKED_READ_MAX_BYTES or not self.path.is_file():
            with self.path.open("rb") as file:
                if not (file.seekable() and is_raw_file(file, self.path)):
                    self._check_size(*Image.open(file, formats=IMAGE_FORMATS).size)
        self._check_byte_count(byte_count)
        return self.path.read_bytes()

    def _read_file(self, file: Any) -> bytes:
        """Read `file` from its start, as Pillow does, so that a newly written buffer works. It stays open."""
        if getattr(file, "closed", False) or not isinstance(file.read(0), bytes):
            raise PictureError('The file is closed, or was opened as text; pass one that is open in mode "rb".')
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0, os.SEEK_END)
            self._check_byte_count(file.tell())
            file.seek(0)
        buffer = io.BytesIO()
        while block := file.read(_READ_BLOCK_BYTES):
            buffer.write(block)
            self._check_byte_count(buffer.tell())
        return buffer.getvalue()

    def _open_pil_image(self) -> Image.Image:
        image = Image.open(io.BytesIO(self.encoded or b""), formats=IMAGE_FORMATS)
        if self._page_index is not None:
            image.seek(self._page_index)
        return image

    def _read_header(self) -> tuple[int, int]:
        """Set the metadata attributes, and return the oriented width and height. A JPEG stays undecoded."""
        encoded = self.encoded or b""
        self._is_raw = is_raw_file(io.BytesIO(encoded), self.path)
        if self._is_raw:
            content, self.orientation = render_raw(io.BytesIO(encoded), MAX_IMAGE_PIXELS)
            if isinstance(content, bytes):
                return self._set_jpeg(content, *Image.open(io.BytesIO(content), formats=["JPEG"]).size)
            return self._set_pixels(_apply_orientation(_convert_array_to_rgb(content), self.orientation))
        with self._open_pil_image() as image:
            self._check_size(*image.size)
            self.orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            self.icc_profile = _get_rgb_profile(image)
            self.is_restored = RESTORED_MARKER.encode() in encoded
            if image.format in ("JPEG", "MPO"):
                self._is_cmyk = image.mode == "CMYK"
                return self._set_jpeg(encoded, *image.size)
            if image.format == "HEIF" and image.mode == "RGB" and self.orientation == 1 and self._page_index is None:
                self._planar_image = decode_tiled_heic(encoded, image.size)
            if self._planar_image:
                self._is_scalable = _is_worth_reducing(*image.size)
                return image.size
            return self._set_pixels(self._decode_pil_image(image))

    def _set_jpeg(self, jpeg: bytes, width: int, height: int) -> tuple[int, int]:
        """Keep `jpeg`, stored as `width` by `height`, for decoding on demand, and return its oriented size."""
        self._check_size(width, height)
        self._jpeg = jpeg
        self._is_scalable = _is_worth_reducing(width, height) and not self._is_cmyk
        return (height, width) if self.orientation in _TRANSPOSED_ORIENTATIONS else (width, height)

    def _set_pixels(self, pixels: ImageArray) -> tuple[int, int]:
        """Keep the upright, full-size `pixels`, and return their width and height."""
        self._pixels_by_factor[1] = pixels
        return pixels.shape[1], pixels.shape[0]

    def _check_byte_count(self, byte_count: int) -> None:
        if byte_count > MAX_IMAGE_BYTES:
            raise PictureError(f"{self.label} is over {MAX_IMAGE_BYTES // 10**9} GB; reduce it first.")

    def _check_size(self, width: int, height: int) -> None:
        if width * height > MAX_IMAGE_PIXELS:
            raise self._create_pixel_limit_error()
        if width * height == 0:
            raise PictureError(f"{self.label} has no pixels; check how it was cropped.")

    def _create_pixel_limit_error(self) -> PictureError:
        return PictureError(f"{self.label} has over {MAX_IMAGE_PIXELS // 10**6} megapixels; reduce it first.")

    @contextmanager
    def _translate_errors(self) -> Generator[None]:
        """Re-raise any read or decode error in the block as a `PictureError` that names the cause."""
        try:
            yield
        except PictureError:
            raise
        except Image.DecompressionBombError as error:
            raise self._create_pixel_limit_error() from error
        except UnidentifiedImageError as error:
            formats = "JPEG, PNG, WebP, HEIC, AVIF, JPEG XL, TIFF, BMP, GIF or PGM"
            raise PictureError(f"{self.label} is not an image that Mien reads; save it as {formats}.") from error
        except Exception as error:  # Pillow's decoders share no narrower base class
            if isinstance(error, MemoryError) or (isinstance(error, cv2.error) and error.code == cv2.Error.StsNoMem):
                raise PictureError(f"{self.label} needs more memory than is free; free some, or reduce it.") from error
            if isinstance(error, OSError) and error.strerror:
                raise PictureError(f"{self.label} cannot be opened ({error.strerror}); check the path.") from error
            raise PictureError(f"{self.label} is damaged or truncated ({error}); copy or save it again.") from error


def is_image_file(path: Path) -> bool:
    """Return True if the file `path` has the header of a supported image format, whatever its extension."""
    try:
        with path.open("rb") as file:
            if not is_raw_file(file, path):
                Image.open(file, formats=IMAGE_FORMATS)
    except Image.DecompressionBombError:
        return True
    except OSError, ValueError, SyntaxError:
        return False
    return True


def _is_worth_reducing(width: int, height: int) -> bool:
    """Return True if an image of `width` by `height` pixels gains from decoding at a reduced scale."""
    return width * height > _FULL_DECODE_MAX_PIXELS and min(width, height) >= 64


def _is_missing_only_end_marker(encoded: bytes) -> bool:
    """Return True if the pixels of the JPEG `encoded` are complete, and so do not depend on appended padding."""
    first, second = (Image.open(io.BytesIO(encoded + byte * 64 + _JPEG_END)).tobytes() for byte in (b"\0", b"\xa5"))
    return first == second


def _is_16_bit(image: Image.Image, encoded: bytes) -> bool:
    """Return True if the header of `image`, opened from `encoded`, declares 16 bits per channel."""
    match image.format:
        case "PNG":
            return encoded[_PNG_BIT_DEPTH_OFFSET] == 16
        case "TIFF":
            return 16 in np.atleast_1d(image.getexif().get(ExifTags.Base.BitsPerSample, 8))
        case "PPM":
            return bool(_PPM_16_BIT_HEADER_PATTERN.match(encoded))
        case _:
            return False


def _is_white_zero(image: Image.Image) -> bool:
    """Return True if `image` is a WhiteIsZero TIFF, which Pillow inverts only up to 8 bits."""
    return image.format == "TIFF" and image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0


def _get_rgb_profile(image: Image.Image) -> bytes | None:
    """Return the ICC profile of `image` if its colour space is RGB."""
    profile = image.info.get("icc_profile")
    return profile if isinstance(profile, bytes) and profile[16:20] == b"RGB " else None


def _apply_orientation(pixels: ImageArray, orientation: int) -> ImageArray:
    """Return `pixels` transposed and flipped as the EXIF `orientation` specifies."""
    if orientation in _TRANSPOSED_ORIENTATIONS:
        pixels = cv2.transpose(pixels)
    flip_code = _FLIP_CODE_BY_ORIENTATION.get(orientation)
    return pixels if flip_code is None else cv2.flip(pixels, flip_code)


def _convert_to_uint8(values: ImageArray) -> ImageArray:
    """Scale `values` to 0..255. Sensors store 10 to 16 bits in 16, so the white level is inferred from the peak."""
    peak = float(np.nanmax(values, initial=0))
    white_level = 1 if values.dtype.kind in "fb" and peak <= 1 else max(255, 2 ** int(peak).bit_length() - 1)
    return np.asarray((np.nan_to_num(values.astype(np.float32)) * (255 / white_level) + 0.5).clip(0, 255), np.uint8)


def _convert_pil_to_rgb(image: Image.Image, is_white_zero: bool = False) -> ImageArray:
    """Return `image` as 8-bit RGB, composited on white. `is_white_zero` inverts grayscale of more than 8 bits."""
    if image.mode.startswith(("I", "F")):
        gray = _convert_to_uint8(np.asarray(image))
        return cv2.cvtColor(~gray if is_white_zero else gray, cv2.COLOR_GRAY2RGB)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _convert_array_to_rgb(array: ImageArray) -> ImageArray:
    """Return the grayscale, RGB or RGBA `array` of any real dtype as contiguous 8-bit RGB."""
    channel_count = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channel_count not in (1, 3, 4) or array.dtype.kind not in "buif" or not array.size:
        raise PictureError(
            f"A {array.dtype} array of shape {array.shape} is not an image; pass (height, width, 3) RGB."
        )
    if array.dtype != np.uint8:  # the alpha channel is scaled separately
        array = np.dstack([_convert_to_uint8(part) for part in np.dsplit(np.atleast_3d(array), [3]) if part.size])
    array = np.ascontiguousarray(array)
    if channel_count == 3:
        return array
    return _convert_pil_to_rgb(Image.fromarray(array if channel_count == 4 else array.reshape(array.shape[:2])))
