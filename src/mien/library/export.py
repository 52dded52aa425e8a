"""Copying the original files of search results to a directory or a ZIP stream, under names that never collide."""

import filecmp
import io
import logging
import os
import re
import shutil
import unicodedata
import zipfile
from collections.abc import Buffer, Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from mien.batch import ProgressCallback
from mien.errors import MienError
from mien.io.files import format_path, translate_write_errors, write_atomically
from mien.library.types import Photo

type PathResolver = Callable[[int], Path]
"""Returns the verified path of a file id, as `Library.path` does."""

MISSING_FILES_NAME = "MISSING.txt"
_UNPORTABLE_CHARACTER_PATTERN = re.compile(r'[\x00-\x1f\\/:*?"<>|]')  # invalid on Windows and on exFAT
_CHUNK_BYTES = 1 << 20
logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ExportSummary:
    """The result of `Library.export`. A search result counts once, together with its raw file or clip.

    Attributes:
        copied: the number of results that were copied.
        existing: the number of results that the directory already contained.
        failed: the number of results that were logged and skipped.
    """

    copied: int
    existing: int
    failed: int


class _NameAllocator:
    """Allocates file names that differ even on a file system that ignores case and Unicode normalization."""

    def __init__(self, reserved_names: Iterable[str] = ()) -> None:
        self._used_keys = set(map(_get_name_key, reserved_names))
        self._counters: dict[str, Iterator[int]] = {}

    def allocate_names(
        self, paths: Sequence[Path], is_usable: Callable[[Path, str], bool] = lambda path, name: True
    ) -> list[str]:
        """Return an unused name for each of `paths` that passes `is_usable`. All get the same counter, if any."""
        counter = self._counters.setdefault(_get_name_key(paths[0].name), count(1))
        while True:
            number = next(counter)
            names = [_format_name(path, number) for path in paths]
            keys = set(map(_get_name_key, names))
            if self._used_keys.isdisjoint(keys) and all(map(is_usable, paths, names, strict=True)):
                self._used_keys |= keys
                return names


class _ChunkBuffer(io.RawIOBase):
    """An unseekable output stream that keeps only the bytes that have not been drained."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: Buffer) -> int:
        self._chunks.append(bytes(data))
        return len(self._chunks[-1])

    def drain_bytes(self) -> bytes:
        content = b"".join(self._chunks)
        self._chunks.clear()
        return content


def export_to_directory(
    photos: Sequence[Photo], resolve_path: PathResolver, output_directory: Path, progress: ProgressCallback | None
) -> ExportSummary:
    """Copy `photos`, located by `resolve_path`, to `output_directory`, reporting to `progress`.

    No file is overwritten, and one that is there already with the same content is not copied again.
    """
    with translate_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)

    def is_absent_or_identical(path: Path, name: str) -> bool:
        target = output_directory / name
        return not os.path.lexists(target) or (target.is_file() and filecmp.cmp(path, target, shallow=False))

    allocator = _NameAllocator()
    copied_count = 0
    failed_count = 0
    for done_count, photo in enumerate(photos, start=1):
        try:
            paths = _find_originals(photo, resolve_path)
            names = allocator.allocate_names(paths, is_absent_or_identical)
            outcomes = [_copy_if_absent(path, output_directory / name) for path, name in zip(paths, names, strict=True)]
            copied_count += any(outcomes)
        except (MienError, OSError) as error:
            logger.warning("%s was not exported: %s", photo.path, error)
            failed_count += 1
        if progress:
            progress(done_count, len(photos))
    return ExportSummary(copied_count, len(photos) - copied_count - failed_count, failed_count)


def stream_zip(photos: Iterable[Photo], resolve_path: PathResolver) -> Iterator[bytes]:
    """Yield an uncompressed ZIP archive of `photos`, located by `resolve_path`, in chunks of about 1 MB.

    The names of the files that cannot be opened are listed in its entry `MISSING_FILES_NAME`.
    """
    buffer = _ChunkBuffer()
    allocator = _NameAllocator([MISSING_FILES_NAME])
    missing_names = []
    with zipfile.ZipFile(buffer, "w") as archive:
        for photo in photos:
            with ExitStack() as stack:
                try:
                    paths = _find_originals(photo, resolve_path)
                    files = [stack.enter_context(path.open("rb")) for path in paths]
                except MienError, OSError:
                    missing_names.append(format_path(photo.path.name))
                    continue
                for path, file, name in zip(paths, files, allocator.allocate_names(paths), strict=True):
                    with archive.open(zipfile.ZipInfo.from_file(path, name, strict_timestamps=False), "w") as entry:
                        while chunk := file.read(_CHUNK_BYTES):
                            entry.write(chunk)
                            yield buffer.drain_bytes()
        if missing_names:
            heading = "These files were moved, changed or unreadable, and are not in this archive:"
            archive.writestr(MISSING_FILES_NAME, "\n".join([heading, *missing_names, ""]))
    yield buffer.drain_bytes()


def _find_originals(photo: Photo, resolve_path: PathResolver) -> list[Path]:
    """Return one copy of `photo`, located by `resolve_path`, followed by one companion file of each type."""
    path = resolve_path(photo.id)
    companions_by_suffix = {}
    for companion in sorted(
        photo.companions, key=lambda companion: (companion.exists(), companion.parent == path.parent)
    ):
        companions_by_suffix[companion.suffix.lower()] = companion
    return [path, *companions_by_suffix.values()]


def _copy_if_absent(path: Path, target: Path) -> bool:
    """Copy `path` to `target`, with its modification time, unless `target` exists. Return whether it was copied."""
    if target.exists():
        return False
    with write_atomically(target) as temporary_path:
        shutil.copyfile(path, temporary_path)
        with suppress(OSError):  # some file systems have no permission bits
            shutil.copystat(path, temporary_path)
        target.touch(exist_ok=False)  # fails if another process has created it during the copy
    return True


def _format_name(path: Path, number: int) -> str:
    """Return the portable name of `path`, with `number` appended to its stem if it is above 1."""
    name = path.name if number == 1 else f"{path.stem} ({number}){path.suffix}"
    return _UNPORTABLE_CHARACTER_PATTERN.sub("_", format_path(name))


def _get_name_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
