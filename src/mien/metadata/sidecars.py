"""Locate an image's metadata: its header, its XMP sidecars, and the files of Picasa and Google Takeout."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image

from mien.errors import PictureError
from mien.io.images import IMAGE_FORMATS
from mien.io.raw import is_raw_file, is_raw_path, read_raw_metadata

_NON_RAW_SUFFIXES = ("jpg", "jpeg", "png", "webp", "avif", "heic", "heif", "jxl", "tif", "tiff", "bmp", "gif")
PICASA_FILENAMES = (".picasa.ini", "Picasa.ini")
_TAKEOUT_NAME_PATTERN = re.compile(r"(.*?)(?:-edited)?(\(\d+\))?(\.[^.]*)?", re.DOTALL)
_TAKEOUT_MAX_STEM_LENGTH = 46


class ImageHeader(NamedTuple):
    """An image's embedded metadata.

    Attributes:
        orientation: the EXIF orientation.
        xmp: the XMP packet.
        original_date, create_date, modify_date: the text of these EXIF tags, or an empty string.
    """

    orientation: int
    xmp: bytes
    original_date: str
    create_date: str
    modify_date: str


def read_header(path: Path) -> ImageHeader:
    """Read the header of the image at `path`."""
    try:
        with path.open("rb") as file:
            if is_raw_file(file, path):
                return _build_header(*read_raw_metadata(file))
            with Image.open(file, formats=IMAGE_FORMATS) as image:
                header = _build_header(image.getexif(), image.info.get("xmp") or b"")
                # The HEIF and JPEG XL decoders apply the orientation and reset the tag, which other programs still see.
                return header._replace(orientation=image.info.get("original_orientation") or header.orientation)
    except Exception as error:  # Pillow's decoders raise many exception types for a corrupt file
        raise PictureError(f"{path} cannot be opened ({error}); check that it is a valid image.") from error


def _build_header(exif: Image.Exif, xmp: bytes | str) -> ImageHeader:
    tags = dict(exif.get_ifd(ExifTags.IFD.Exif))
    date_tags = (ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized, ExifTags.Base.DateTime)
    return ImageHeader(
        exif.get(ExifTags.Base.Orientation, 1),
        (xmp.encode() if isinstance(xmp, str) else bytes(xmp)).strip(b"\0 \r\n"),
        *(str(tags.get(tag) or exif.get(tag) or "") for tag in date_tags),
    )


def get_sidecar_path(image_path: Path, lightroom: bool = False) -> Path:
    """Return digiKam's NAME.jpg.xmp for `image_path`, or NAME.xmp if `lightroom`. An existing one may end in .XMP."""
    return Path(_get_sidecar_name(str(image_path), lightroom))


def _get_sidecar_name(image_path: str, lightroom: bool) -> str:
    """Implement `get_sidecar_path` on strings: `index` calls it per file, and a `Path` costs more than a stat."""
    stem = os.path.splitext(image_path)[0] if lightroom else image_path
    lowercase = f"{stem}.xmp"
    uppercase = f"{stem}.XMP"
    return uppercase if os.path.exists(uppercase) and not os.path.exists(lowercase) else lowercase


def find_same_stem_image(image_path: Path) -> Path | None:
    """Return another image that would share NAME.xmp with `image_path`.

    A raw file and an image of the same stem are one shot, and share their sidecar.
    """
    if is_raw_path(image_path):
        return None
    for suffix in _NON_RAW_SUFFIXES:
        for candidate in (image_path.with_suffix(f".{suffix}"), image_path.with_suffix(f".{suffix.upper()}")):
            if os.path.exists(candidate) and not candidate.samefile(image_path):
                return candidate
    return None


def find_picasa_files(image_path: Path) -> list[Path]:
    """Return the .picasa.ini beside `image_path`, if any, followed by the nearest contacts.xml above it, if any."""
    directory = os.path.dirname(image_path)
    for name in PICASA_FILENAMES:
        if os.path.isfile(ini_path := os.path.join(directory, name)):
            candidates = (parent / "contacts.xml" for parent in image_path.absolute().parents)
            return [Path(ini_path), *list(filter(os.path.isfile, candidates))[:1]]
    return []


def get_takeout_names(image_path: str) -> list[str]:
    """Return the paths that Google Takeout may have given the JSON file of `image_path`.

    It truncates long names, moves a duplicate's counter behind the suffix, and gives an edited copy no file.
    """
    directory, name = os.path.split(image_path)
    match = _TAKEOUT_NAME_PATTERN.fullmatch(name)
    stem, counter, suffix = match.groups("") if match else (name, "", "")
    names = []
    for infix in ("", ".supplemental-metadata"):
        names += [f"{name}{infix}", f"{stem}{suffix}{infix}"[:_TAKEOUT_MAX_STEM_LENGTH] + counter]
    return [os.path.join(directory, f"{name}.json") for name in dict.fromkeys(names)]


def get_tags_signature(image_path: Path) -> str:
    """Return a string that changes with the metadata files beside `image_path`, and is empty if there are none."""
    sidecars = [_get_sidecar_name(str(image_path), lightroom) for lightroom in (False, True)]
    sidecars += get_takeout_names(str(image_path))
    signatures = [*map(get_file_signature, sidecars), *map(get_file_signature, find_picasa_files(image_path))]
    return " ".join(filter(None, signatures))


def get_file_signature(path: str | Path) -> str:
    """Return the size and modification time of `path`, or an empty string if it is inaccessible."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"
