"""The read-only, parallel half of indexing: reading one new or changed path."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mien.engine import Engine
from mien.errors import PictureError
from mien.io.images import LazyImage
from mien.io.video import is_video
from mien.library.companions import find_primary_path
from mien.library.file_analysis import FileContent, analyze_video, compute_digest
from mien.library.filesystem import get_change_token, is_content_unchanged
from mien.library.marked_faces import Marker, extract_marked_face, find_overlapping_index, load_markers
from mien.library.tag_import import TaggedBox
from mien.metadata import read_capture_date, read_names
from mien.metadata.capture_dates import CaptureDate
from mien.storage.database import Database
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.types import DetachedLabel, ReviewStatus
from mien.types import Box


@dataclass(frozen=True)
class ScannedFile:
    """A path that is new, or whose file or tags have changed.

    Attributes:
        path: the path.
        change_token: the result of `get_change_token`.
        digest: the content hash.
        date: the capture date.
        content: None if the library already has the faces of this digest.
        tags: the names that its tags give to its faces.
    """

    path: Path
    change_token: str
    digest: str
    date: CaptureDate
    content: FileContent | None
    tags: list[TaggedBox]


@dataclass(frozen=True)
class ScannedCompanion:
    """The raw file or clip at `path`, with its `change_token`, that belongs to the image at `primary_path`."""

    path: Path
    change_token: str
    primary_path: Path


class FileScanner:
    """Reads files for one run. It is thread-safe.

    Args:
        database: the library's database, which is only read.
        engine: finds the faces.
        read_tags: whether to read the names in other programs' face tags.
    """

    def __init__(self, database: Database, engine: Engine, *, read_tags: bool) -> None:
        self._database = database
        self._engine = engine
        self._read_tags = read_tags

    def scan(
        self, analyze_image: Callable[[LazyImage], FileContent], path_text: str, *, pair: bool
    ) -> ScannedFile | ScannedCompanion:
        """Read the file at `path_text`, with `analyze_image` for a new image. With `pair`, it may be a companion.

        Raises:
            PictureError: if the file cannot be read.
        """
        path = Path(path_text)
        change_token = get_change_token(path)  # read first, so that a file that changes meanwhile is scanned next time
        if pair and (primary_path := find_primary_path(path)):
            return ScannedCompanion(path, change_token, primary_path)
        try:
            digest = self._find_stored_digest(path) or compute_digest(path)
            date = read_capture_date(path)
        except OSError as error:
            raise PictureError(f"{path} cannot be read ({error.strerror}); check its permissions.") from error

        with self._database.begin_read() as transaction:
            stored_file = transaction.files.find_by_digest(digest)
            labels = transaction.detached_labels.get_for_digests([digest])
            face_filter = LibraryFaceFilter(file_ids=[stored_file.id] if stored_file else [])
            boxes = [Box(*row.box.tolist()) for row in transaction.library_faces.get_rows(face_filter)]
        # A block from format 2 has no scene hash, and the erased face must be found again to compute one.
        lacks_scene_hash = any(label.is_block and label.scene_hash is None for label in labels)
        if stored_file and not (stored_file.needs_analysis or lacks_scene_hash):
            content = None
            size = (stored_file.width, stored_file.height)
        else:
            if is_video(path):
                content = analyze_video(self._engine, path)
            else:
                image = LazyImage(path)
                content = analyze_image(image)
                self._add_marked_faces(path, image, content, labels)
            size = (content.width, content.height)
            boxes += [face.box for face in content.faces if find_overlapping_index(face.box, boxes) is None]

        tags = []
        if self._read_tags and boxes and not is_video(path):
            tags = [(box, name) for box, name in zip(boxes, read_names(path, size, boxes), strict=True) if name]
        return ScannedFile(path, change_token, digest, date, content, tags)

    def _find_stored_digest(self, path: Path) -> str | None:
        """Return the digest of `path` if only its sidecars have changed, so that it need not be hashed again."""
        with self._database.begin_read() as transaction:
            row = transaction.files.find_path(os.fsencode(path))
            if row and not row.is_companion and is_content_unchanged(path, row.change_token):
                return transaction.files.get_rows([row.file_id])[row.file_id].digest
        return None

    def _add_marked_faces(
        self, path: Path, image: LazyImage, content: FileContent, labels: list[DetachedLabel]
    ) -> None:
        """Add to `content` the faces of `image`, at `path`, that its `labels` or those of other versions mark."""
        marked_boxes: list[tuple[Box, int | None]] = [
            (Box(*np.asarray(label.box).tolist()), None)
            for label in labels
            if label.review_status == ReviewStatus.MARKED
        ]
        for marker in self._markers:
            if box := marker.locate(path, image):
                marked_boxes.append((box, marker.crop.face_id if marker.crop else None))
        for box, predecessor_id in marked_boxes:
            other_boxes = [face.box for face in content.faces]
            if find_overlapping_index(box, other_boxes) is None:
                face = extract_marked_face(self._engine, image, box, other_boxes)
                content.faces.append(face._replace(predecessor_id=predecessor_id))

    @cached_property
    def _markers(self) -> list[Marker]:
        with self._database.begin_read() as transaction:
            return load_markers(transaction)
