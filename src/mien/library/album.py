"""Export a library's groups: as records, as a directory that `mien enroll` reads, and as XMP sidecars."""

import logging
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import Any

from mien.errors import MienError
from mien.io.files import format_path, translate_write_errors
from mien.io.html import write_html_page
from mien.library.library import Library
from mien.metadata import get_sidecar_path, write_names
from mien.types import Box

_CHECKSUM_FILENAME = ".mien-groups"
_UNSAFE_FILENAME_PATTERN = re.compile(r'[<>:"/\\|?*]|^\.|[. ]$')
_MAX_DIRECTORY_NAME_LENGTH = 60
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AlbumFace:
    """A face in one image file.

    Attributes:
        path: the image.
        box: the face's position, in upright pixels.
        quality: in [0, 1].
        image_size: the image's upright width and height.
        face_id: the face's id in the library that it was exported from.
    """

    path: Path
    box: Box
    quality: float
    image_size: tuple[int, int]
    face_id: int


@dataclass(frozen=True)
class AlbumGroup:
    """The `faces` of one person, best first, with their `name` if known. `number` is None for an ungrouped face."""

    number: int | None
    name: str | None
    faces: list[AlbumFace]

    @property
    def title(self) -> str | None:
        """The name, or else "Group N". None for an unnamed, ungrouped face."""
        return self.name or (f"Group {self.number}" if self.number else None)

    def to_records(self) -> list[dict[str, Any]]:
        """Return what `mien cluster --json` prints for each face."""
        records = []
        for face in self.faces:
            box = [round(edge, 1) for edge in face.box]
            record = {"path": format_path(face.path), "box": box, "quality": round(face.quality, 3)}
            records.append(record | {"cluster": self.number, "name": self.name})
        return records


def collect_groups(library: Library, given_paths: Mapping[Path, Path]) -> list[AlbumGroup]:
    """Return the groups of `library`, largest first. `given_paths` maps each indexed path to the one to report."""
    faces_by_group = defaultdict[tuple[int | None, str | None], list[AlbumFace]](list)
    for photo in library.photos():
        for path, face in product(photo.copies, photo.faces):
            album_face = AlbumFace(given_paths[path], face.box, face.quality, (photo.width, photo.height), face.id)
            faces_by_group[face.group, face.name].append(album_face)
    for faces in faces_by_group.values():
        faces.sort(key=lambda face: (-face.quality, face.path))
    ordered = sorted(faces_by_group.items(), key=lambda item: (-len(item[1]), -item[1][0].quality))
    return [
        AlbumGroup(number if len(faces) > 1 else None, name, faces)
        for number, ((_, name), faces) in enumerate(ordered, start=1)
    ]


def check_album_directory(directory: Path) -> None:
    """Raise `MienError` unless `directory` is absent, empty or an unmodified album, so that no user's edit is lost."""
    if not os.path.lexists(directory) or (directory.is_dir() and not any(directory.iterdir())):
        return
    checksum_path = directory / _CHECKSUM_FILENAME
    if not checksum_path.is_file() or checksum_path.read_text() != _compute_listing_checksum(directory):
        raise MienError(f"{directory} holds files or changes of yours; choose another output directory with -o.")


def write_album(directory: Path, library: Library, groups: Sequence[AlbumGroup]) -> None:
    """Replace the album in `directory` with an HTML page of `groups` and their crops from `library`."""
    check_album_directory(directory)
    with translate_write_errors(directory):
        directory.mkdir(0o700, parents=True, exist_ok=True)
        _clear_directory(directory)
        try:
            _write_album_files(directory, library, groups)
        except BaseException:  # a partial album has no checksum, and would be mistaken for the user's files
            _clear_directory(directory)
            raise


def write_sidecars(groups: Sequence[AlbumGroup], *, lightroom: bool = False) -> int:
    """Write the faces of `groups` to new sidecars, named NAME.xmp if `lightroom`, and return their number.

    An existing sidecar is not modified, because it may contain names from `mien tag`.
    """
    faces_by_image = defaultdict[tuple[Path, tuple[int, int]], list[tuple[Box, str | None]]](list)
    for group in groups:
        for face in group.faces:
            faces_by_image[face.path, face.image_size].append((face.box, group.name))
    written_count = 0
    for (path, image_size), faces in faces_by_image.items():
        sidecar_path = get_sidecar_path(path, lightroom)
        if sidecar_path.exists():
            logger.warning("%s exists, and was left as it is.", sidecar_path)
            continue
        try:
            written_count += write_names(path, image_size, faces, lightroom=lightroom)
        except MienError as error:
            logger.warning("%s", error)
    return written_count


def _compute_listing_checksum(directory: Path) -> str:
    """Hash the relative paths under `directory`, to detect added, removed and renamed files."""
    paths = (path for path in directory.rglob("*") if path.name not in (_CHECKSUM_FILENAME, ".DS_Store"))
    return sha256(ascii(sorted(str(path.relative_to(directory)) for path in paths)).encode()).hexdigest()


def _clear_directory(directory: Path) -> None:
    for path in directory.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _write_album_files(directory: Path, library: Library, groups: Sequence[AlbumGroup]) -> None:
    """Write the page, the crops from `library` and the checksum for `groups` into the empty `directory`."""
    sections = defaultdict[str, list[tuple[str, str, str]]](list)
    owner_by_subdirectory: dict[str, str | int | None] = {}
    for group in sorted(groups, key=lambda group: group.title is None):
        subdirectory = "alone"
        if group.title:
            owner = group.name or group.number
            subdirectory = f"people/{_UNSAFE_FILENAME_PATTERN.sub('_', group.title[:_MAX_DIRECTORY_NAME_LENGTH])}"
            # Two people in one subdirectory would be enrolled as one.
            while owner_by_subdirectory.setdefault(subdirectory.casefold(), owner) != owner:
                subdirectory += "_"
        (directory / subdirectory).mkdir(parents=True, exist_ok=True)
        for face in group.faces:
            crop = library.get_original_crop(face.face_id)
            crop_path = f"{subdirectory}/{sha256(crop).hexdigest()[:16]}.jpg"
            (directory / crop_path).write_bytes(crop)
            link = (crop_path, face.path.absolute().as_uri(), format_path(face.path.name))
            sections[group.title or "Alone"].append(link)
    template_path = Path(__file__).with_suffix(".html")
    write_html_page(
        template_path, directory / "index.html", title="People in the photographs", sections=sections.items()
    )
    (directory / _CHECKSUM_FILENAME).write_text(_compute_listing_checksum(directory))
