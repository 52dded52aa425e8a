"""Determine when an image or a video was taken."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from mien.errors import MienError
from mien.io.files import read_text
from mien.io.video import is_video, open_video
from mien.metadata.rdf import MAX_METADATA_BYTES
from mien.metadata.sidecars import ImageHeader, find_same_stem_image, get_sidecar_path, get_takeout_names, read_header
from mien.metadata.xmp import XmpPacket

_XMP_ORIGINAL_DATES = ("exif:DateTimeOriginal", "photoshop:DateCreated")
_XMP_CREATE_DATES = ("xmp:CreateDate", "exif:DateTimeDigitized")
# EXIF's or ISO 8601's notation. XMP may omit any trailing fields.
_DATE_PATTERN = re.compile(r"\s*(\d{4})(?:[-:/](\d\d)(?:[-:/](\d\d)(?:[T ](\d\d):(\d\d)(?::(\d\d))?)?)?)?(?![\d/])")
_FILE_NAME_PATTERN = re.compile(
    r"(?<![^\W_])(?:IMG|VID)?(199\d|20\d\d)(?P<separator>[-_.]?)(\d\d)(?P=separator)(\d\d)"
    r"(?:(?:[-_ T]| at )?([01]\d|2[0-3]|\d(?=\.))[-_.:]?([0-5]\d)[-_.:]?([0-5]\d)(?:\d{3})?(?!\d)(?:\s?([AP]M))?"
    r"|(?![^\W_]))"
)
_EARLIEST_YEAR = 1826  # of any photograph
_CLOCK_EPOCHS = (datetime(1904, 1, 1), datetime(1970, 1, 1))  # written for an unknown date

type _Candidates = Iterator[datetime | None]


class CaptureDate(NamedTuple):
    """The local time `taken_at` at which a file was taken. If `is_guess`, it is only a modification time."""

    taken_at: datetime
    is_guess: bool


def read_capture_date(path: Path) -> CaptureDate:
    """Return the capture date of the image or video `path`.

    The first valid date is used, from: a sidecar, where other programs store corrections; the file's own metadata;
    Google Takeout's JSON file; the file name. A time with a UTC offset stays in the time zone of that offset.
    Corrupt metadata is skipped.

    Raises:
        OSError: if `path` has no date, and its modification time cannot be read.
    """
    header = None
    if not is_video(path):
        with suppress(MienError):
            header = read_header(path)
    if taken_at := next(filter(None, _iterate_candidates(path, header)), None):
        return CaptureDate(taken_at, is_guess=False)
    modified_at = parse_date(header.modify_date) if header else None
    return CaptureDate(modified_at or datetime.fromtimestamp(path.stat().st_mtime), is_guess=True)


def parse_date(text: str | None) -> datetime | None:
    """Return the wall-clock time in the EXIF or XMP date `text`, or None if it is invalid or a placeholder."""
    if match := _DATE_PATTERN.match(text or ""):
        year, month, day, hour, minute, second = match.groups()
        with suppress(ValueError):
            time_fields = (int(hour or 0), int(minute or 0), int(second or 0))
            date = datetime(int(year), int(month or 1), int(day or 1), *time_fields)
            return date if date.year >= _EARLIEST_YEAR and not (second and date in _CLOCK_EPOCHS) else None
    return None


def _iterate_candidates(path: Path, header: ImageHeader | None) -> _Candidates:
    """Yield the dates of the file `path`, which has `header` if it is a readable image, most reliable first."""
    sidecars = _read_sidecars(path)
    yield from _iterate_xmp_dates(sidecars, _XMP_ORIGINAL_DATES)
    if header:
        yield parse_date(header.original_date)
        embedded = []
        with suppress(MienError):
            embedded.append(XmpPacket.from_embedded(path, header.xmp))
        yield from _iterate_xmp_dates(embedded, _XMP_ORIGINAL_DATES)
        yield parse_date(header.create_date)
        yield from _iterate_xmp_dates(embedded, _XMP_CREATE_DATES)
    elif is_video(path):
        yield _read_video_date(path)
    yield from _iterate_xmp_dates(sidecars, _XMP_CREATE_DATES)
    yield from map(_read_takeout_date, filter(os.path.isfile, get_takeout_names(str(path))))
    yield from map(_parse_file_name_date, _FILE_NAME_PATTERN.finditer(path.stem))


def _read_sidecars(path: Path) -> list[XmpPacket]:
    """Return the readable sidecars of `path`. A NAME.xmp that may belong to another image is skipped."""
    packets = []
    for lightroom in (False, True):
        sidecar_path = get_sidecar_path(path, lightroom)
        if os.path.isfile(sidecar_path) and not (lightroom and find_same_stem_image(path)):
            with suppress(MienError):
                packets.append(XmpPacket.from_sidecar(sidecar_path))
    return packets


def _iterate_xmp_dates(packets: list[XmpPacket], property_names: tuple[str, ...]) -> _Candidates:
    for packet in packets:
        for name in property_names:
            yield parse_date(packet.find_text(name))


def _read_video_date(path: Path) -> datetime | None:
    """Return the date in the header of the video `path`. `creation_time` is in UTC, and exporting a clip resets it."""
    with suppress(MienError, KeyError, ValueError, OverflowError), open_video(path) as container:
        if local_date := parse_date(container.metadata.get("com.apple.quicktime.creationdate")):
            return local_date
        text = container.metadata["creation_time"].partition(";")[0]  # FFmpeg joins the values of several atoms
        return parse_date(text) and datetime.fromisoformat(text).astimezone().replace(tzinfo=None)
    return None


def _read_takeout_date(json_path: str) -> datetime | None:
    """Return the capture time in the Google Takeout file `json_path`, in this computer's time zone."""
    with suppress(MienError, LookupError, TypeError, ValueError, OverflowError, OSError, RecursionError):
        timestamp = int(json.loads(read_text(json_path, MAX_METADATA_BYTES))["photoTakenTime"]["timestamp"])
        return datetime.fromtimestamp(timestamp) if timestamp else None
    return None


def _parse_file_name_date(match: re.Match[str]) -> datetime | None:
    """Return the date that `match` found in a file name, or None if it is invalid or in the future."""
    year, _, month, day, hour_text, minute, second, meridiem = match.groups("0")
    hour = int(hour_text)
    if meridiem in ("AM", "PM"):
        hour = hour % 12 + 12 * (meridiem == "PM")
    with suppress(ValueError):
        date = datetime(int(year), int(month), int(day), hour, int(minute), int(second))
        return date if date < datetime.now() + timedelta(days=1) else None
    return None
