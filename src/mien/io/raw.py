"""Camera raw files, read with LibRaw: through the embedded preview if it is full-size, and otherwise by decoding."""

import io
import re
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from PIL import ExifTags, Image

from mien.arrays import ImageArray

if TYPE_CHECKING:
    from rawpy import RawPy

# .raw is omitted, because it usually denotes headerless data. Panasonic's .raw files are recognized by signature.
RAW_SUFFIX_PATTERN = re.compile(
    r"\.(3fr|arw|cr[23w]|dcr|dng|erf|fff|iiq|k25|kdc|mef|mos|mrw|nef|nrw|orf|pef|raf|rw[2l]|sr[2fw]|x3f)", re.IGNORECASE
)
_RAW_SIGNATURE_PATTERN = re.compile(
    rb"II\*\0.{4}CR\x02|.{4}ftypcrx |II.{4}HEAPCCDR|FUJIFILMCCD-RAW|IIU\0|IIR[OS]|MMOR|\0MRM|FOVb", re.DOTALL
)
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
_JPEG_SIGNATURE = b"\xff\xd8"
_XMP_PATTERN = re.compile(rb"<x:xmpmeta.*?</x:xmpmeta>", re.DOTALL)
_XMP_SEARCH_BYTES = 1 << 18
_MIN_PREVIEW_SCALE = 2 / 3  # of the sensor's longer side; Fujifilm's largest previews have 0.71
_ORIENTATION_BY_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)


class RawRendering(NamedTuple):
    """A raw file's `content`, as a JPEG or as RGB pixels, and the EXIF `orientation` that makes it upright."""

    content: bytes | ImageArray
    orientation: int


def is_raw_path(path: Path) -> bool:
    """Return True if `path` has the suffix of a camera raw file."""
    return bool(RAW_SUFFIX_PATTERN.fullmatch(path.suffix))


def is_raw_file(file: BinaryIO, path: Path | None) -> bool:
    """Return True if the seekable `file`, opened from `path` if it has one, is a camera raw file."""
    signature = _read_signature(file)
    if _RAW_SIGNATURE_PATTERN.match(signature):
        return True
    if path and is_raw_path(path):
        return not signature.startswith(_JPEG_SIGNATURE)
    if not signature.startswith(_TIFF_SIGNATURES):
        return False
    tags = _read_tiff_tags(file)
    is_thumbnail = tags.get(ExifTags.Base.NewSubfileType) == 1 and ExifTags.Base.SubIFDs in tags
    return is_thumbnail or ExifTags.Base.DNGVersion in tags


def render_raw(file: BinaryIO, max_pixels: int) -> RawRendering:
    """Return the image in the raw `file`. A small preview is used only if LibRaw cannot decode the sensor data.

    Raises:
        ValueError: if `file` is corrupt, or of an unsupported camera.
        DecompressionBombError: if the sensor has more than `max_pixels` pixels.
    """
    import rawpy

    with _open_raw(file) as raw:
        sizes = raw.sizes
        if sizes.raw_width * sizes.raw_height > max_pixels:
            raise Image.DecompressionBombError(f"{sizes.raw_width} x {sizes.raw_height} pixels")
        orientation = _ORIENTATION_BY_FLIP[sizes.flip % 8]
        preview = _extract_preview(raw)
        if preview and max(_open_preview(preview).size) >= _MIN_PREVIEW_SCALE * max(sizes.width, sizes.height):
            return RawRendering(preview, orientation)
        try:
            pixels = raw.postprocess(demosaic_algorithm=rawpy.DemosaicAlgorithm.PPG, use_camera_wb=True, user_flip=0)
        except rawpy.LibRawError:
            if preview is None:
                raise
            return RawRendering(preview, orientation)
        return RawRendering(pixels, orientation)


def read_raw_size(file: BinaryIO) -> tuple[int, int]:
    """Return the upright width and height of the raw `file`, without decoding it."""
    with _open_raw(file) as raw:
        sizes = raw.sizes
    size = (sizes.crop_width or sizes.width, sizes.crop_height or sizes.height)
    return size[::-1] if sizes.flip & 4 else size


def read_raw_metadata(file: BinaryIO) -> tuple[Image.Exif, bytes]:
    """Return the EXIF tags and the XMP packet of the raw `file`, which must stay open while the tags are read."""
    if _read_signature(file).startswith(_TIFF_SIGNATURES):
        tags = _read_tiff_tags(file)
        return tags, bytes(tags.get(ExifTags.Base.XMLPacket, b""))
    xmp_match = _XMP_PATTERN.search(file.read(_XMP_SEARCH_BYTES))
    with _open_raw(file) as raw:
        preview = _extract_preview(raw)
        tags = _open_preview(preview).getexif() if preview else Image.Exif()
        tags[ExifTags.Base.Orientation] = _ORIENTATION_BY_FLIP[raw.sizes.flip % 8]
    # For a preview without EXIF data, LibRaw generates some, with the capture time in DateTime.
    tags.get_ifd(ExifTags.IFD.Exif).setdefault(ExifTags.Base.DateTimeOriginal, tags.get(ExifTags.Base.DateTime))
    return tags, xmp_match[0] if xmp_match else b""


@contextmanager
def _open_raw(file: BinaryIO) -> Generator[RawPy]:
    """Open `file` with LibRaw, and re-raise LibRaw's errors in the block as `ValueError`."""
    import rawpy  # slow to import

    file.seek(0)
    try:
        with rawpy.imread(file) as raw:
            yield raw
    except rawpy.LibRawError as error:
        raise ValueError(f"LibRaw cannot read this camera raw file: {type(error).__name__}") from error


def _extract_preview(raw: RawPy) -> bytes | None:
    """Return the largest preview in `raw`, if it is a valid JPEG."""
    import rawpy

    with suppress(rawpy.LibRawError, OSError):
        preview = raw.extract_thumb().data
        if isinstance(preview, bytes):
            _open_preview(preview)
            return preview
    return None


def _open_preview(preview: bytes) -> Image.Image:
    return Image.open(io.BytesIO(preview), formats=["JPEG"])


def _read_signature(file: BinaryIO) -> bytes:
    file.seek(0)
    signature = file.read(16)
    file.seek(0)
    return signature


def _read_tiff_tags(file: BinaryIO) -> Image.Exif:
    """Return the first directory of the TIFF container `file`, whose pixels Pillow may not support."""
    tags = Image.Exif()
    file.seek(0)
    tags.load_from_fp(file)
    return tags
