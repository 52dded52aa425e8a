"""Pairing a raw file with its JPEG, and a Live Photo's clip with its still image, so that they are one result."""

import os
import re
from pathlib import Path

import cv2
import numpy as np

from mien.arrays import FloatArray
from mien.errors import PictureError
from mien.io.images import LazyImage
from mien.io.raw import is_raw_path
from mien.io.video import open_video
from mien.library.previews import read_video_frame
from mien.metadata import read_capture_date

CLIP_STEM_ENDING = "_HEVC"
"""What iCloud's downloader adds to the stem of a Live Photo's clip."""

_PRIMARY_SUFFIXES = (".jpg", ".JPG", ".jpeg", ".JPEG", ".heic", ".HEIC", ".heif", ".HEIF", ".hif", ".HIF")
_CLIP_SUFFIX_PATTERN = re.compile(r"\.(mov|mp4)", re.IGNORECASE)
_LIVE_PHOTO_METADATA_KEY = "com.apple.quicktime.content.identifier"
_MAX_CLIP_SECONDS = 6  # a Live Photo's clip lasts about 3 s
_MAX_TIME_DIFFERENCE_SECONDS = 3
_THUMBNAIL_SIZE = 16
_MIN_THUMBNAIL_CORRELATION = 0.7


def may_be_companion(path: Path) -> bool:
    """Return True if `path` has the suffix of a raw file or of a Live Photo's clip."""
    return is_raw_path(path) or bool(_CLIP_SUFFIX_PATTERN.fullmatch(path.suffix))


def find_primary_candidate(path: Path) -> Path | None:
    """Return the JPEG or HEIC that has the same directory and stem as the raw file or clip `path`, if any."""
    if not may_be_companion(path):
        return None
    stem = path.stem.removesuffix(CLIP_STEM_ENDING)
    return next(filter(os.path.isfile, (path.with_name(stem + suffix) for suffix in _PRIMARY_SUFFIXES)), None)


def find_primary_path(path: Path) -> Path | None:
    """Return the image whose companion `path` is, or None. An equal stem is not enough, since cameras reuse names."""
    if not (primary_path := find_primary_candidate(path)):
        return None
    try:
        return primary_path if _is_same_capture(path, primary_path) else None
    except PictureError, OSError:  # reported when the file is indexed on its own
        return None


def _is_same_capture(path: Path, primary_path: Path) -> bool:
    duration_seconds = None
    if _CLIP_SUFFIX_PATTERN.fullmatch(path.suffix):
        with open_video(path) as container:
            duration_seconds = (container.duration or 0) / 1e6
            has_identifier = _LIVE_PHOTO_METADATA_KEY in container.metadata
        if not 0 < duration_seconds <= _MAX_CLIP_SECONDS:
            return False
        if has_identifier:
            return True
    date = read_capture_date(path)
    primary_date = read_capture_date(primary_path)
    time_difference_seconds = abs((date.taken_at - primary_date.taken_at).total_seconds())
    if not (date.is_guess or primary_date.is_guess) and time_difference_seconds <= _MAX_TIME_DIFFERENCE_SECONDS:
        return True
    image = LazyImage(path) if duration_seconds is None else read_video_frame(path, duration_seconds / 2)
    correlation = _create_thumbnail_vector(image) @ _create_thumbnail_vector(LazyImage(primary_path))
    return bool(correlation >= _MIN_THUMBNAIL_CORRELATION)


def _create_thumbnail_vector(image: LazyImage) -> FloatArray:
    """Return a gray thumbnail of `image` as a vector with mean 0 and norm 1."""
    pixels, _ = image.decode_at_scale(1 / 8)
    thumbnail = cv2.resize(pixels, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA).mean(axis=2)
    vector = thumbnail.ravel() - thumbnail.mean()
    return np.asarray(vector / (np.linalg.norm(vector) + 1e-9))
