"""Carrying the user's decisions, and the blocks of forgotten faces, to the faces of an edited file as it is stored."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched, chain
from pathlib import Path

import numpy as np

from mien.engine import Engine
from mien.geometry.boxes import compute_iou
from mien.library.clusters import move_faces
from mien.library.face_matching import FaceSet, find_face_at, match_faces, scale_box
from mien.library.file_analysis import ExtractedFace
from mien.library.filesystem import is_content_unchanged
from mien.recognition.scene_hash import (
    CERTAIN_SCENE_CORRELATION,
    RELATED_SCENE_CORRELATION,
    SAME_SCENE_CORRELATION,
    correlate_scene_hashes,
)
from mien.storage.repositories.files import FileRow
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.transaction import Transaction
from mien.storage.types import DetachedLabel, ReviewStatus

_LABEL_BATCH_SIZE = 2000
_MIN_UNHASHED_IOU = 0.8  # high, because the position is the only evidence


@dataclass
class NewFace:
    """A face that is about to be stored.

    Attributes:
        file: its file.
        face: the face.
        predecessor_id: the same face in an earlier version of the file, if the library holds one.
        is_blocked: whether it is a forgotten face, which must not be stored.
        labels: the detached labels that refer to it, under any digest.
    """

    file: FileRow
    face: ExtractedFace
    predecessor_id: int | None = None
    is_blocked: bool = False
    labels: list[DetachedLabel] = field(default_factory=list)

    def readdress(self, label: DetachedLabel) -> DetachedLabel:
        """Return `label` with this face's digest, position and scene hash."""
        return label._replace(
            file_digest=self.file.digest,
            box=self.face.box,
            timestamp_seconds=self.face.timestamp_seconds,
            scene_hash=self.face.scene_hash,
        )


def match_predecessors(
    transaction: Transaction, engine: Engine, new_faces: Sequence[NewFace], old_files: Sequence[FileRow]
) -> None:
    """Match `new_faces`, of one file, to the faces and blocks of `old_files`, which have its directory and stem."""
    if not (new_faces and old_files):
        return
    old_file_ids = [file.id for file in old_files]
    old = FaceSet.load(transaction, transaction.library_faces.get_ids(LibraryFaceFilter(file_ids=old_file_ids)))
    templates = engine.templates(new_face.face.sample.template for new_face in new_faces)
    new = FaceSet(list(range(len(new_faces))), templates, [new_face.face.scene_hash for new_face in new_faces])
    for index, face_id in match_faces(engine.load_or_fit_score_model(), old, new, has_same_name=True).items():
        new_faces[index].predecessor_id = new_faces[index].predecessor_id or face_id
    for file_id, label in transaction.detached_labels.get_for_files(old_file_ids):
        old_file = old_files[old_file_ids.index(file_id)]
        for new_face in new_faces:
            if label.is_block and new_face.predecessor_id is None and _is_blocked_by(new_face, label, old_file):
                new_face.is_blocked = True


def match_detached_labels(transaction: Transaction, new_faces: Sequence[NewFace]) -> None:
    """Match `new_faces` by scene hash to the blocks, and to the decisions on files that have left the library."""
    new_faces = [face for face in new_faces if not (face.predecessor_id or face.is_blocked or face.labels)]
    if not new_faces:
        return
    scene_hashes = [new_face.face.scene_hash for new_face in new_faces]
    _match_unhashed_blocks(transaction, new_faces)
    best_correlations = np.full(len(new_faces), CERTAIN_SCENE_CORRELATION)
    for labels in batched(transaction.detached_labels.iterate_hashed(), _LABEL_BATCH_SIZE, strict=False):
        correlations = correlate_scene_hashes(scene_hashes, [label.scene_hash for label in labels])
        for row, column in np.argwhere(correlations >= SAME_SCENE_CORRELATION).tolist():
            new_face = new_faces[row]
            if labels[column].is_block:
                # While the blocked file is in place, a similar scene is more likely someone else at the same backdrop.
                is_certain = correlations[row, column] >= CERTAIN_SCENE_CORRELATION
                if is_certain or not _is_in_place(transaction, labels[column].file_digest):
                    new_face.is_blocked = True
            elif correlations[row, column] > best_correlations[row]:
                best_correlations[row] = correlations[row, column]
                new_face.labels = [labels[column]]
            elif correlations[row, column] == best_correlations[row]:  # a face may have several rejections
                new_face.labels.append(labels[column])


def copy_decisions(transaction: Transaction, successor_ids: dict[int, int]) -> None:
    """Copy each face's status, negative labels and tag to its successor. `successor_ids` is keyed by the old id."""
    old_ids = list(successor_ids)
    negative_labels = transaction.negative_labels.get_for_faces(old_ids)
    transaction.negative_labels.add_many((successor_ids[face_id], person_id) for face_id, person_id in negative_labels)
    tags = transaction.face_tags.get(old_ids)
    transaction.face_tags.set_many({successor_ids[face_id]: tag for face_id, tag in tags.items()})
    face_ids_by_cluster: dict[int, list[int]] = {}
    for row in transaction.library_faces.get_rows(LibraryFaceFilter(ids=old_ids)):
        if row.cluster_id and row.review_status != ReviewStatus.UNREVIEWED:
            face_ids_by_cluster.setdefault(row.cluster_id, []).append(successor_ids[row.id])
    move_faces(transaction, face_ids_by_cluster)


def _is_in_place(transaction: Transaction, digest: str) -> bool:
    """Return True if an indexed path still holds the file with this `digest`."""
    rows = chain.from_iterable(transaction.files.get_paths(transaction.files.get_ids([digest])).values())
    return any(is_content_unchanged(Path(os.fsdecode(row.path)), row.change_token) for row in rows)


def _match_unhashed_blocks(transaction: Transaction, new_faces: Sequence[NewFace]) -> None:
    """Block those of `new_faces` that are where a block of format 2 is, in a file that has just disappeared.

    Such a block gets its scene hash in the first run, unless its file was both edited and moved before that.
    """
    blocks = transaction.detached_labels.get_unhashed_blocks()
    file_ids = {file_id for file_id, _ in blocks}
    files = transaction.files.get_rows(file_ids)
    paths_by_file = transaction.files.get_paths(file_ids)
    for file_id, block in blocks:
        if any(os.path.exists(row.path) for row in paths_by_file[file_id]):
            continue
        old_size = (files[file_id].width, files[file_id].height)
        for new_face in new_faces:
            box = scale_box(block.box, old_size, (new_face.file.width, new_face.file.height))
            if box and compute_iou(np.array([box]), np.array([new_face.face.box])).item() >= _MIN_UNHASHED_IOU:
                new_face.is_blocked = True


def _is_blocked_by(new_face: NewFace, block: DetachedLabel, old_file: FileRow) -> bool:
    """Return True if `block`, in `old_file`, refers to `new_face` in a later version of that file."""
    face = new_face.face
    correlation = correlate_scene_hashes([block.scene_hash], [face.scene_hash]).item()
    if correlation >= RELATED_SCENE_CORRELATION:
        return True
    box = scale_box(block.box, (old_file.width, old_file.height), (new_face.file.width, new_face.file.height))
    if box is None:
        return False
    if face.time_span:  # in a transcoded video, another frame may be the best
        return face.spans(block.timestamp_seconds)
    return bool(np.isnan(correlation)) and find_face_at([(face.box, None)], box, None) is not None
