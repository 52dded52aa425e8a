"""Writing a library's names to XMP sidecars."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mien.batch import ProgressCallback
from mien.errors import MienError, PictureError
from mien.io.exclusions import is_system_directory
from mien.io.raw import is_raw_path, read_raw_size
from mien.library.filesystem import is_content_unchanged
from mien.library.session import GallerySession
from mien.library.types import Photo
from mien.metadata import get_sidecar_path, write_names
from mien.metadata.face_tags import NamedBox, is_stem_sidecar_in_use
from mien.metadata.regions import ImageGeometry
from mien.metadata.sidecar_writer import remove_names
from mien.metadata.xmp import XmpPacket

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class TagSummary:
    """The result of `Library.tag`.

    Attributes:
        written: the number of images whose sidecar was created, changed or removed.
        unchanged: the number of images that needed no change.
        failed: the number of images that were logged and skipped.
    """

    written: int
    unchanged: int
    failed: int


class TagWriter:
    """One run of `Library.tag`, on the library of `directories` in `session`. `lightroom` is as for that method."""

    def __init__(self, session: GallerySession, directories: Iterable[Path], *, lightroom: bool) -> None:
        self._directories = directories
        self._session = session
        self._lightroom = lightroom
        self._counts = Counter[str]()
        self._visited_sidecars: set[str] = set()

    def run(self, photos: Iterable[Photo], photo_count: int, progress: ProgressCallback | None) -> TagSummary:
        """Update the sidecars of `photos`, which are all `photo_count` files, reporting to `progress`."""
        library_names: set[str] = set()
        for done_count, photo in enumerate(photos, start=1):
            library_names.update(_get_names(photo))
            if not photo.is_video:
                self._tag_photo(photo)
            if progress:
                progress(done_count, max(done_count, photo_count))
        # The remaining sidecars are those of renamed, deleted and excluded images.
        for sidecar_path, has_image in _find_sidecars(self._directories):
            if os.path.realpath(sidecar_path) not in self._visited_sidecars and _has_mien_tags(sidecar_path):
                self._count_outcome(
                    partial(remove_names, sidecar_path, retained_names=library_names if has_image else ())
                )
        return TagSummary(self._counts["written"], self._counts["unchanged"], self._counts["failed"])

    def _tag_photo(self, photo: Photo) -> None:
        """Update the sidecars of each copy of `photo`, and of its raw files."""
        raw_paths = list(filter(is_raw_path, photo.companions))
        for path in (*photo.copies, *raw_paths):
            existing_sidecars = _find_existing_sidecars(path)
            if existing_sidecars or _get_names(photo):
                has_raw_file = any(raw != path and raw.with_suffix("") == path.with_suffix("") for raw in raw_paths)
                self._count_outcome(partial(self._tag_path, path, photo, has_raw_file=has_raw_file))
                self._visited_sidecars.update(map(os.path.realpath, _find_existing_sidecars(path)))
            else:
                self._counts["unchanged"] += 1

    def _count_outcome(self, update: Callable[[], bool]) -> None:
        """Call `update`, which returns whether a sidecar changed, and count its outcome."""
        try:
            self._counts["written" if update() else "unchanged"] += 1
        except MienError as error:
            logger.warning("%s", error)
            self._counts["failed"] += 1

    def _tag_path(self, path: Path, photo: Photo, *, has_raw_file: bool) -> bool:
        """Write the names of `photo` for `path`, and return True if a sidecar changed.

        If `has_raw_file`, NAME.xmp is written for that file, in its orientation, and not for `path`.
        """
        if not self._is_unchanged(path):
            for sidecar_path in _find_existing_sidecars(path):
                remove_names(sidecar_path, retained_names=_get_names(photo))
            raise MienError(f"{path} has been changed or moved since it was indexed; run `mien index`, then tag again.")
        size, faces = _locate_faces(path, photo)
        write = partial(write_names, path, size)
        is_stem_in_use = is_stem_sidecar_in_use(path)
        uses_stem = self._lightroom or is_stem_in_use
        # A sidecar of the other naming convention is updated too, so that no old name remains in it. One that only
        # hides another program's NAME.xmp is removed.
        has_changed = write([] if is_stem_in_use else faces, only_update=uses_stem)
        return (not has_raw_file and write(faces, lightroom=True, only_update=not uses_stem)) or has_changed

    def _is_unchanged(self, path: Path) -> bool:
        """Return True if the file `path` is still the one that was indexed."""
        with self._session.database.begin_read() as transaction:
            tokens = transaction.files.get_change_tokens([os.fsencode(path)])
        return any(is_content_unchanged(path, token) for token in tokens.values())


def _get_names(photo: Photo) -> Collection[str]:
    return {face.name for face in photo.faces if face.name}


def _locate_faces(path: Path, photo: Photo) -> tuple[tuple[int, int], list[NamedBox]]:
    """Return the upright size of `path`, which is a copy or the raw file of `photo`, and the named faces in it."""
    faces = [face for face in photo.faces if face.name]
    if path in photo.copies:
        return (photo.width, photo.height), [(face.box, face.name) for face in faces]
    try:
        with path.open("rb") as file:
            width, height = read_raw_size(file)
    except (OSError, ValueError) as error:
        raise PictureError(f"{path} cannot be opened ({error}); check that it is a valid image.") from error
    is_same_frame = ImageGeometry(photo.width, photo.height, 1).has_aspect_ratio(width, height)
    if not is_same_frame or (width > height) != (photo.width > photo.height):  # the JPEG was cropped or rotated
        return (width, height), [(None, face.name) for face in faces]
    scales = (width / photo.width, height / photo.height) * 2
    return (width, height), [(np.multiply(face.box, scales).tolist(), face.name) for face in faces]


def _find_existing_sidecars(path: Path) -> list[Path]:
    return list(filter(os.path.isfile, (get_sidecar_path(path, lightroom) for lightroom in (False, True))))


def _has_mien_tags(sidecar_path: Path) -> bool:
    """Return True if `sidecar_path` is valid XMP to which Mien has written."""
    try:
        return XmpPacket.from_sidecar(sidecar_path).has_mien_tags
    except MienError:
        return False


def _find_sidecars(directories: Iterable[Path]) -> Iterator[tuple[Path, bool]]:
    """Yield each sidecar under `directories`, and whether a file that it may describe is beside it."""
    visited_directories = set()  # breaks cycles of links
    for root in directories:
        for directory, subdirectory_names, filenames in root.walk(follow_symlinks=True):
            if (resolved_directory := directory.resolve()) in visited_directories:
                subdirectory_names.clear()
                continue
            visited_directories.add(resolved_directory)
            subdirectory_names[:] = [name for name in subdirectory_names if not is_system_directory(name)]
            sidecar_names = {name for name in filenames if name.lower().endswith(".xmp")}
            other_names = set(filenames) - sidecar_names
            described_names = other_names | {os.path.splitext(name)[0] for name in other_names}
            for name in sorted(sidecar_names):
                if (directory / name).is_file():
                    yield directory / name, os.path.splitext(name)[0] in described_names
