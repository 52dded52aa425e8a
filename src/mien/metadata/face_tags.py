"""Read the names that other programs assigned to faces, and write names to XMP sidecars."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from mien.errors import GalleryError, MienError
from mien.metadata.picasa import read_picasa_regions
from mien.metadata.regions import FaceRegion, ImageGeometry, match_regions
from mien.metadata.sidecar_writer import create_initial_packet, is_generated_sidecar, save_sidecar
from mien.metadata.sidecars import find_same_stem_image, get_sidecar_path, read_header
from mien.metadata.xmp import XmpPacket
from mien.names import UNKNOWN_NAME, get_name_key, normalize_name

_RESERVED_NAMES = {UNKNOWN_NAME, "unconfirmed", "ignored"}  # digiKam's status tags
logger = logging.getLogger(__name__)

type NamedBox = tuple[Sequence[float] | None, str | None]


def read_names(path: Path, size: tuple[float, float], boxes: Sequence[Sequence[float]]) -> list[str | None]:
    """Return the name that an image's tags assign to each face, or None.

    A name is used only if its region matches exactly one face, no tag gives that face another name, and no other face
    has it. Tags that Mien wrote are ignored. If the metadata cannot be read, the error is logged and no face is named.

    Args:
        path: the image.
        size: its upright width and height.
        boxes: all detected faces, in upright pixels.
    """
    if not len(boxes):
        return []
    try:
        geometry, region_lists = _read_regions(path, size)
    except MienError as error:
        logger.warning("%s No names were read for %s.", error, path.name)
        return [None] * len(boxes)
    names_by_face = _match_names(region_lists, boxes, geometry)
    face_counts = Counter[str]()
    for names_by_key in names_by_face.values():
        face_counts.update(names_by_key.keys())
    names: list[str | None] = [None] * len(boxes)
    for face_index, names_by_key in names_by_face.items():
        for key, name in names_by_key.items():
            if len(names_by_key) == face_counts[key] == 1:
                names[face_index] = name
    return names


def write_names(
    path: Path,
    size: tuple[float, float],
    faces: Sequence[NamedBox],
    *,
    lightroom: bool = False,
    only_update: bool = False,
) -> bool:
    """Replace the regions and keywords that Mien wrote to an image's sidecar, preserving all other content.

    A new sidecar starts as a copy of the XMP that it would otherwise hide, and is deleted once it has nothing else.
    A face that another program has named gets no second region.

    Args:
        path: the image, which is never modified.
        size: its upright width and height.
        faces: a box in upright pixels, and a name or None, for each face to write. Without a box, only a keyword.
        lightroom: write NAME.xmp instead of NAME.jpg.xmp.
        only_update: do nothing unless Mien has written to this sidecar before.

    Returns:
        Whether the sidecar changed.

    Raises:
        MienError: if the sidecar cannot be read or written. It is then unchanged.
    """
    sidecar_path = get_sidecar_path(path, lightroom)
    stored_packet = XmpPacket.from_sidecar(sidecar_path) if os.path.isfile(sidecar_path) else None
    if (only_update or not faces) and not (stored_packet and stored_packet.has_mien_tags):
        return False
    if lightroom and (other_path := find_same_stem_image(path)):
        raise MienError(f"{sidecar_path} would also apply to {other_path.name}; rename one of the images.")
    header = read_header(path)
    is_generated = stored_packet is None or is_generated_sidecar(sidecar_path, path, header)
    packet = create_initial_packet(sidecar_path, path, header) if is_generated else XmpPacket.from_sidecar(sidecar_path)
    initial_key = packet.comparison_key
    try:
        _replace_tags(packet, faces, ImageGeometry(*size, header.orientation))
    except ValueError as error:
        raise MienError(f"A name in {path} has characters that XMP cannot store; rename that person.") from error
    if packet.comparison_key == initial_key:
        if not (is_generated and stored_packet):
            return False
        save_sidecar(sidecar_path, None, path)
    elif stored_packet and packet.to_bytes() == stored_packet.to_bytes():
        return False
    else:
        save_sidecar(sidecar_path, packet, path)
    return True


def is_stem_sidecar_in_use(path: Path) -> bool:
    """Return True if another program keeps the metadata of the image `path` in NAME.xmp, and none in NAME.jpg.xmp."""
    stem_sidecar_path = get_sidecar_path(path, lightroom=True)
    if not os.path.isfile(stem_sidecar_path) or find_same_stem_image(path):
        return False
    header = read_header(path)
    sidecar_path = get_sidecar_path(path)
    if os.path.exists(sidecar_path) and not is_generated_sidecar(sidecar_path, path, header):
        return False
    return not is_generated_sidecar(stem_sidecar_path, path, header)


def _replace_tags(packet: XmpPacket, faces: Sequence[NamedBox], geometry: ImageGeometry) -> None:
    """Make `faces` the only ones that Mien has tagged in `packet`, for an image of `geometry`."""
    names = {name for _, name in faces if name}
    packet.remove_mien_regions()
    packet.remove_mien_keywords(retained_names=names)
    located_faces = [(box, name) for box, name in faces if box is not None]
    external_names = _match_names(packet.get_external_regions(geometry), [box for box, _ in located_faces], geometry)
    regions = [
        FaceRegion(geometry.normalize_box(box), name)
        for face_index, (box, name) in enumerate(located_faces)
        if face_index not in external_names
    ]
    packet.add_regions(regions, geometry)
    packet.add_keywords(names)


def _read_regions(path: Path, size: tuple[float, float]) -> tuple[ImageGeometry, list[list[FaceRegion]]]:
    """Return the geometry of the image at `path` of upright `size`, and one region list per source and format."""
    header = read_header(path)
    packets = [XmpPacket.from_embedded(path, header.xmp)] if header.xmp else []
    for lightroom in (False, True):
        sidecar_path = get_sidecar_path(path, lightroom)
        if os.path.isfile(sidecar_path) and not (lightroom and find_same_stem_image(path)):
            packets.append(XmpPacket.from_sidecar(sidecar_path))
    geometry = ImageGeometry(*size, header.orientation)
    region_lists = []
    for packet in packets:
        region_lists += packet.get_external_regions(geometry)
    return geometry, [*region_lists, read_picasa_regions(path)]


def _match_names(
    region_lists: list[list[FaceRegion]], boxes: Sequence[Sequence[float]], geometry: ImageGeometry
) -> dict[int, dict[str, str]]:
    """Map each index of `boxes` that `region_lists` name to its names by name key, in an image of `geometry`."""
    names_by_face = defaultdict[int, dict[str, str]](dict)
    for regions in region_lists:
        for region_index, face_index in match_regions(regions, boxes, geometry).items():
            if name := _get_person_name(regions[region_index]):
                names_by_face[face_index].setdefault(get_name_key(name), name)
    return names_by_face


def _get_person_name(region: FaceRegion) -> str | None:
    """Return the normalized name of `region`, or None if it is missing, invalid or reserved."""
    try:
        name = normalize_name(region.name or "")
    except GalleryError:
        return None
    return None if get_name_key(name) in _RESERVED_NAMES else name
