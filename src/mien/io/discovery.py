"""Recursive discovery of image files, excluding hidden files, thumbnails, recycle bins and caches."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mien.errors import MienError
from mien.io.exclusions import ExclusionRules, SkipReason
from mien.io.images import MOTION_JPEG_SUFFIX_PATTERN, is_image_file
from mien.io.raw import is_raw_path
from mien.parallel import raise_if_cancelled

type PathPredicate = Callable[[Path], bool]

IMAGE_SUFFIX_PATTERN = re.compile(
    r"\.(jpe?g|jpe|jfif|jxl|png|webp|hei[cf]|hif|avif|tiff?|bmp|gif|p[bgnp]m)", re.IGNORECASE
)
SIDECAR_SUFFIX_PATTERN = re.compile(r"\.(xmp|json|aae|thm)", re.IGNORECASE)
logger = logging.getLogger(__name__)


class FileWalker:
    """Lists images, and counts the files that it skips. No directory is listed twice.

    Args:
        rules: decide what is skipped. By default there are no user patterns.
        include: selects additional files to yield, such as videos.
        exclude_directory: a directory not to enter, and not to count.

    Attributes:
        skipped_counts: the number of files that were skipped so far, by reason.
    """

    def __init__(
        self,
        rules: ExclusionRules | None = None,
        *,
        include: PathPredicate | None = None,
        exclude_directory: Path | None = None,
    ) -> None:
        self.skipped_counts = Counter[SkipReason]()
        self._rules = rules or ExclusionRules()
        self._include = include
        self._visited = {exclude_directory.resolve()} if exclude_directory else set()  # breaks cycles of links

    def walk(self, directory: Path) -> Iterator[Path]:
        """Yield the files under `directory`, recursively and in sorted order."""
        resolved_directory = directory.resolve()
        if resolved_directory in self._visited:
            return
        self._visited.add(resolved_directory)
        try:
            entries = sorted(directory.iterdir())
        except OSError as error:
            logger.warning("%s cannot be listed (%s); check its permissions.", directory, error.strerror)
            self.skipped_counts[SkipReason.UNREADABLE_DIRECTORY] += 1
            return
        for path in entries:
            yield from self._visit(path, self._rules.classify_entry(path, is_directory=path.info.is_dir()))

    def visit(self, path: Path) -> Iterator[Path]:
        """Yield what a walk from the root of the rules would yield at or under `path`."""
        return self._visit(path, self._rules.classify_path(path, is_directory=path.info.is_dir()))

    def _visit(self, path: Path, skip_reason: SkipReason | None) -> Iterator[Path]:
        raise_if_cancelled()
        if not path.info.is_dir():
            if skip_reason := skip_reason or self._classify_file(path):
                self.skipped_counts[skip_reason] += 1
            else:
                yield path
        elif skip_reason is None:
            yield from self.walk(path)
        elif skip_reason == SkipReason.SNAPSHOT_DIRECTORY or path.is_symlink():
            self.skipped_counts[skip_reason] += 1
        else:
            for _, _, filenames in os.walk(path):
                raise_if_cancelled()
                self.skipped_counts[skip_reason] += len(filenames)

    def _classify_file(self, path: Path) -> SkipReason | None:
        """Return None if the file `path` has an image's suffix or signature, or is included. Otherwise say why not."""
        if not path.info.is_file():
            return SkipReason.UNSUPPORTED
        if SIDECAR_SUFFIX_PATTERN.fullmatch(path.suffix):
            return SkipReason.SIDECAR
        if IMAGE_SUFFIX_PATTERN.fullmatch(path.suffix) or is_raw_path(path) or (self._include and self._include(path)):
            return None
        if MOTION_JPEG_SUFFIX_PATTERN.fullmatch(path.suffix):
            return SkipReason.UNSUPPORTED
        return None if is_image_file(path) else SkipReason.UNSUPPORTED


def find_images(paths: Iterable[Path], *, exclude_directory: Path | None = None) -> Iterator[Path]:
    """Yield image paths.

    Args:
        paths: files, which are yielded unchecked, and directories, which are searched recursively in sorted order.
        exclude_directory: a directory not to enter.
    """
    walker = FileWalker(exclude_directory=exclude_directory)
    for path in paths:
        if os.path.isdir(path):
            yield from walker.walk(path)
        else:
            yield path


def find_labeled_images(directory: Path) -> list[tuple[str, Path]]:
    """Return (person name, image path) pairs from `directory`, which has a subdirectory or a file per person.

    Raises:
        MienError: if `directory` is not a directory, or contains no images.
    """
    if not os.path.isdir(directory):
        raise MienError(f"{directory} is not a directory; pass one with a subdirectory or an image for each person.")
    labeled_paths = []
    for path in FileWalker().walk(directory):
        parts = path.relative_to(directory).parts
        labeled_paths.append((parts[0] if len(parts) > 1 else path.stem, path))
    if not labeled_paths:
        raise MienError(f"{directory} contains no images; add a subdirectory or an image for each person.")
    return labeled_paths
