"""The serial half of indexing: storing scanned files, one batch per transaction."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mien.engine import Engine
from mien.io.video import is_video
from mien.library.detached_labels import apply_detached_labels
from mien.library.face_matching import FaceSet, find_face_at, match_faces
from mien.library.file_analysis import ExtractedFace
from mien.library.filesystem import find_mount_point, is_content_unchanged, is_deleted
from mien.library.inheritance import NewFace, copy_decisions, match_detached_labels, match_predecessors
from mien.library.marked_faces import create_marker
from mien.library.scanner import ScannedCompanion, ScannedFile
from mien.library.tag_import import apply_tags, find_tag_name, is_forgotten_name
from mien.storage.repositories.files import FilePathRow, FileRow
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.transaction import Transaction
from mien.storage.types import DetachedLabel, ReviewStatus


class FileWriter:
    """Stores the files of one run, and matches faces with `engine`.

    Attributes:
        counts: the values of "read", "unchanged", "moved" and "faces" for `IndexSummary`.
        successor_ids: for each face of an edited file, by id, the id of the same face in the new version.
        replaced_file_ids: the files that have lost a path to other content.
        unpaired_paths: the companions whose image is not in the library, and that must be indexed on their own.
        indexed_directories: the directories that had files when the run started. No other was renamed to one of them.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.counts = Counter[str]()
        self.successor_ids: dict[int, int] = {}
        self.replaced_file_ids: set[int] = set()
        self.unpaired_paths: list[str] = []
        self.indexed_directories: set[Path] = set()
        self._copied_file_ids: set[int] = set()  # checking all their paths for each further copy would be quadratic

    def store(self, transaction: Transaction, batch: Sequence[ScannedFile | ScannedCompanion]) -> None:
        """Store `batch` in `transaction`, and apply the decisions and tags that refer to its faces."""
        new_faces: list[NewFace] = []
        tags_by_file = {}
        for scanned in batch:
            if isinstance(scanned, ScannedCompanion):
                self._store_companion(transaction, scanned)
            elif file := self._store_file(transaction, scanned, new_faces):
                tags_by_file[file.id] = scanned.tags
        match_detached_labels(transaction, new_faces)
        for new_face in new_faces:
            name = find_tag_name(new_face.face.box, tags_by_file[new_face.file.id])
            if name and not (new_face.predecessor_id or new_face.labels) and is_forgotten_name(transaction, name):
                new_face.is_blocked = True
            self._store_face(transaction, new_face)
        apply_detached_labels(transaction, list(tags_by_file))
        apply_tags(transaction, self._engine, [(file_id, tags) for file_id, tags in tags_by_file.items() if tags])

    def _store_file(self, transaction: Transaction, scanned: ScannedFile, new_faces: list[NewFace]) -> FileRow | None:
        """Store the file and the path of `scanned`, and append the faces that the library lacks to `new_faces`.

        Returns:
            The file, or None if another run removed it after it was scanned.
        """
        files = transaction.files
        content = scanned.content
        file = files.find_by_digest(scanned.digest)
        if file is None:
            if content is None:
                return None
            old_file_ids = {row.file_id for row in files.get_paths_with_stem(scanned.path.with_suffix(""))}
            file_id = files.add(
                digest=scanned.digest,
                is_video=is_video(scanned.path),
                width=content.width,
                height=content.height,
                taken_at=scanned.date.taken_at,
                is_date_guessed=scanned.date.is_guess,
            )
            file = files.get_rows([file_id])[file_id]
            faces = _create_new_faces(transaction, file, scanned)
            match_predecessors(transaction, self._engine, faces, list(files.get_rows(old_file_ids).values()))
            new_faces += faces
            outcome = "read"
        else:
            outcome = "moved" if self._take_over_path(transaction, file.id, scanned.path) else "unchanged"
            _update_date(transaction, file, scanned)
            faces = _create_new_faces(transaction, file, scanned)  # this also completes the blocks of format 2
            if file.needs_analysis and content:
                new_faces += self._drop_stored_faces(transaction, file, faces)
                files.mark_analyzed(file.id)
                outcome = "read"
        self.counts[outcome] += 1
        self._set_path(transaction, file.id, scanned)
        return file

    def _store_companion(self, transaction: Transaction, scanned: ScannedCompanion) -> None:
        if not (primary := transaction.files.find_path(os.fsencode(scanned.primary_path))):
            self.unpaired_paths.append(str(scanned.path))
            return
        is_moved = self._take_over_path(transaction, primary.file_id, scanned.path, is_companion=True)
        self.counts["moved" if is_moved else "read"] += 1
        self._set_path(transaction, primary.file_id, scanned)

    def _store_face(self, transaction: Transaction, new_face: NewFace) -> None:
        """Store `new_face` with the decisions that it inherits, or else its block."""
        face = new_face.face
        detached_labels = transaction.detached_labels
        if face.marker_hash:
            detached_labels.replace_marker(create_marker(new_face.file, face))
        if new_face.is_blocked:
            block = DetachedLabel("", face.box, None, ReviewStatus.FORGOTTEN, None, "")
            detached_labels.add_many([new_face.readdress(block)])
            return
        face_id = transaction.library_faces.add(face.sample, face.box, new_face.file.id, face.timestamp_seconds)
        self.counts["faces"] += 1
        if new_face.predecessor_id:
            self.successor_ids[new_face.predecessor_id] = face_id
            copy_decisions(transaction, {new_face.predecessor_id: face_id})
            return
        for label in new_face.labels:
            if label.file_digest != new_face.file.digest:
                detached_labels.set_scene_hash(label, None)  # the decision now belongs to the new face
                detached_labels.add_many([new_face.readdress(label)])

    def _drop_stored_faces(self, transaction: Transaction, file: FileRow, faces: list[NewFace]) -> list[NewFace]:
        """Return `faces` without those that the library already has in `file`."""
        rows = transaction.library_faces.get_rows(LibraryFaceFilter(file_ids=[file.id]))
        positions = [(row.box, row.timestamp_seconds) for row in rows]
        faces = [face for face in faces if find_face_at(positions, face.face.box, face.face.timestamp_seconds) is None]
        if not (file.is_video and faces and rows):
            return faces
        # Another release may have kept another frame of the same appearance.
        stored = FaceSet.load(transaction, [row.id for row in rows])
        templates = self._engine.templates(face.face.sample.template for face in faces)
        detected = FaceSet(list(range(len(faces))), templates, [face.face.scene_hash for face in faces])
        matches = match_faces(self._engine.load_or_fit_score_model(), stored, detected, has_same_name=True)
        return [face for index, face in enumerate(faces) if index not in matches]

    def _set_path(self, transaction: Transaction, file_id: int, scanned: ScannedFile | ScannedCompanion) -> None:
        key = os.fsencode(scanned.path)
        if (old_row := transaction.files.find_path(key)) and old_row.file_id != file_id:
            self.replaced_file_ids.add(old_row.file_id)
        mount_point = find_mount_point(scanned.path.parent)
        is_companion = isinstance(scanned, ScannedCompanion)
        transaction.files.set_path(FilePathRow(key, file_id, scanned.change_token, mount_point, is_companion))

    def _take_over_path(
        self, transaction: Transaction, file_id: int, path: Path, *, is_companion: bool = False
    ) -> bool:
        """Return True if `file_id`, or its companion if `is_companion`, was moved to `path`. Delete its old path."""
        if file_id in self._copied_file_ids and not is_companion:
            return False
        rows = transaction.files.get_paths([file_id], companions=is_companion)[file_id]
        rows_by_path = {Path(os.fsdecode(row.path)): row for row in rows}
        if path in rows_by_path:
            return False
        if missing_paths := [old_path for old_path in rows_by_path if not os.path.exists(old_path)]:
            old_path = max(missing_paths, key=lambda other_path: other_path.name == path.name)
            transaction.files.delete_paths([rows_by_path[old_path].path])
            if is_deleted(old_path, rows_by_path[old_path].mount_point):
                self._detect_renamed_directory(transaction, old_path, path)
            return True
        has_copy = any(is_content_unchanged(old_path, row.change_token) for old_path, row in rows_by_path.items())
        if has_copy and not is_companion:
            self._copied_file_ids.add(file_id)
        return not (has_copy or is_companion)

    def _detect_renamed_directory(self, transaction: Transaction, old_path: Path, path: Path) -> None:
        """Record that a missing top directory was renamed, if the move from `old_path` to `path` shows that."""
        for directory in transaction.directories.get_all():
            if not old_path.is_relative_to(directory) or os.path.lexists(directory):
                continue
            relative_parts = old_path.relative_to(directory).parts
            if path.parts[-len(relative_parts) :] == relative_parts:
                new_directory = path.parents[len(relative_parts) - 1]
                if new_directory not in self.indexed_directories:
                    transaction.directories.mark_renamed(directory, new_directory)


def _create_new_faces(transaction: Transaction, file: FileRow, scanned: ScannedFile) -> list[NewFace]:
    """Return the faces of `scanned`, with their labels, except those that a block in `file` already covers."""
    if not (scanned.content and scanned.content.faces):
        return []
    new_faces = [NewFace(file, face, face.predecessor_id) for face in scanned.content.faces]
    blocked_indices = set()
    for label in transaction.detached_labels.get_for_digests([file.digest]):
        for index in _find_labeled_indices(scanned.content.faces, label):
            if label.is_block:
                blocked_indices.add(index)
                if label.scene_hash is None:
                    transaction.detached_labels.set_scene_hash(label, new_faces[index].face.scene_hash)
            elif label.review_status != ReviewStatus.MARKED:
                new_faces[index].labels.append(label)
    return [new_face for index, new_face in enumerate(new_faces) if index not in blocked_indices]


def _find_labeled_indices(faces: Sequence[ExtractedFace], label: DetachedLabel) -> list[int]:
    """Return the indices of the `faces` that `label` refers to."""
    index = find_face_at([(face.box, face.timestamp_seconds) for face in faces], label.box, label.timestamp_seconds)
    if index is not None:
        return [index]
    # Another release may keep another frame of a forgotten person's appearance in a video.
    return [index for index, face in enumerate(faces) if label.is_block and face.spans(label.timestamp_seconds)]


def _update_date(transaction: Transaction, file: FileRow, scanned: ScannedFile) -> None:
    """Store the date of `scanned` for `file`, unless it is a guess and another copy has given a better one."""
    taken_at, is_guess = scanned.date
    if is_guess and file.is_date_guessed:
        taken_at = min(taken_at, file.taken_at)  # copying a file may reset its modification time
    elif is_guess and file.is_date_guessed is not None:
        paths = [row.path for row in transaction.files.get_paths([file.id])[file.id]]
        if set(paths) - {os.fsencode(scanned.path)}:
            return
    transaction.files.set_date(file.id, taken_at, is_guessed=is_guess)
