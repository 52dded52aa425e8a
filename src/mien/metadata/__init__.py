"""Metadata shared between photo managers: face tags and capture dates. Only XMP sidecars are written."""

from mien.metadata.capture_dates import CaptureDate, read_capture_date
from mien.metadata.face_tags import read_names, write_names
from mien.metadata.sidecars import get_sidecar_path, get_tags_signature

__all__ = ["CaptureDate", "get_sidecar_path", "get_tags_signature", "read_capture_date", "read_names", "write_names"]
