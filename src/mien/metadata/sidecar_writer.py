"""Create, replace and delete XMP sidecars without changing what other programs read for the image."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from mien.io.files import translate_write_errors, write_atomically
from mien.metadata.sidecars import ImageHeader, get_sidecar_path
from mien.metadata.xmp import XmpPacket


def create_initial_packet(sidecar_path: Path, image_path: Path, header: ImageHeader) -> XmpPacket:
    """Return the content of a new `sidecar_path`: a copy of the XMP that it will hide from other programs.

    That is NAME.xmp, if it exists beside `image_path`, and otherwise the XMP in the image's `header`.
    """
    stem_sidecar_path = get_sidecar_path(image_path, lightroom=True)
    if stem_sidecar_path != sidecar_path and os.path.isfile(stem_sidecar_path):
        packet = XmpPacket.from_sidecar(stem_sidecar_path)
        packet.remove_mien_tags()
        if not _is_copy_of_embedded_xmp(packet, image_path, header):
            return packet
    return _copy_embedded_xmp(image_path, header)


def is_generated_sidecar(sidecar_path: Path, image_path: Path, header: ImageHeader) -> bool:
    """Return True if Mien created `sidecar_path`, for `image_path` with `header`, and no other program edited it."""
    if sidecar_path.is_symlink() or not sidecar_path.is_file():
        return False
    packet = XmpPacket.from_sidecar(sidecar_path)
    if not packet.has_mien_tags:
        return False
    packet.remove_mien_tags()
    return _is_copy_of_embedded_xmp(packet, image_path, header) or (
        packet.to_bytes() == create_initial_packet(sidecar_path, image_path, header).to_bytes()
    )


def remove_names(sidecar_path: Path, *, retained_names: Collection[str] = ()) -> bool:
    """Remove the tags that Mien wrote to `sidecar_path`, except for `retained_names`. The image is not read.

    Returns:
        Whether the sidecar changed. It is deleted if nothing remains in it.

    Raises:
        MienError: if the sidecar cannot be read or written. It is then unchanged.
    """
    packet = XmpPacket.from_sidecar(sidecar_path)
    original_key = packet.comparison_key
    packet.remove_mien_tags(retained_names)
    if packet.comparison_key == original_key:
        return False
    save_sidecar(sidecar_path, packet, sidecar_path)
    return True


def save_sidecar(sidecar_path: Path, packet: XmpPacket | None, image_path: Path) -> None:
    """Write `packet` to `sidecar_path`, or delete the file if `packet` is None, or empty and it is no link.

    An existing sidecar keeps its owner, group and permissions. A new one gets those of `image_path`, because it
    contains names and possibly a location.
    """
    with translate_write_errors(sidecar_path):
        exists = sidecar_path.exists()
        status = (sidecar_path if exists else image_path).stat()
        if exists and not status.st_mode & 0o222:
            raise OSError("it is read-only")
        if packet is None or (packet.is_empty and not sidecar_path.is_symlink()):
            sidecar_path.unlink()
            return
        with write_atomically(sidecar_path) as temporary_path:
            with suppress(OSError):  # some file systems have no permission bits
                if exists:
                    shutil.copystat(sidecar_path, temporary_path)  # includes access control lists
                else:
                    temporary_path.chmod(status.st_mode & 0o666 | 0o600)
            temporary_path.write_bytes(packet.to_bytes())
            if os.name == "posix":
                with suppress(OSError):  # any member may set the group, but only root may set the owner
                    os.chown(temporary_path, -1, status.st_gid)
                    os.chown(temporary_path, status.st_uid, -1)


def _copy_embedded_xmp(image_path: Path, header: ImageHeader) -> XmpPacket:
    """Return the XMP in the `header` of `image_path`, without the properties that would override its EXIF tags."""
    packet = XmpPacket.from_embedded(image_path, header.xmp)
    packet.remove_exif_overrides(include_dates=bool(header.original_date or header.create_date))
    return packet


def _is_copy_of_embedded_xmp(packet: XmpPacket, image_path: Path, header: ImageHeader) -> bool:
    """Return True if `packet` equals the XMP in the `header` of `image_path`. Earlier releases copied all of it."""
    copies = (_copy_embedded_xmp(image_path, header), XmpPacket.from_embedded(image_path, header.xmp))
    return packet.to_bytes() in (copy.to_bytes() for copy in copies)
