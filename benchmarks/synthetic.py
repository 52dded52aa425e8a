"""A photo library of synthetic faces, inserted directly into the database so that no network has to run."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import batched
from os import fsencode
from pathlib import Path

import numpy as np

from benchmarks.gallery_size import create_synthetic_sample, generate_embeddings
from mien import Box, Engine, Library
from mien.arrays import FloatArray, l2_normalize
from mien.library.clusters import move_faces
from mien.library.filesystem import get_change_token
from mien.storage.repositories.files import FilePathRow
from mien.storage.repositories.visits import NewVisit
from mien.storage.transaction import Transaction
from mien.storage.types import ReviewStatus

START_DATE = datetime(2020, 1, 1)
FACE_BOX = Box(75, 65, 175, 195)
_INSERT_BATCH_SIZE = 20_000


class SyntheticPopulation:
    """`face_count` faces: a fifth of people seen once, and the rest of `recurring_count` people, Zipf-distributed."""

    def __init__(self, engine: Engine, face_count: int, recurring_count: int, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        singleton_count = face_count // 5
        frequencies = 1 / np.arange(10, 10 + recurring_count)
        recurring_ids = rng.choice(recurring_count, face_count - singleton_count, p=frequencies / frequencies.sum())
        singleton_ids = recurring_count + np.arange(singleton_count)
        _, self.person_indices = np.unique(np.concatenate([recurring_ids, singleton_ids]), return_inverse=True)
        self._engine = engine
        self._identity_embeddings = generate_embeddings(engine, seed, int(self.person_indices.max()) + 1)

    def generate_embeddings(self, face_indices: Sequence[int], seed: int) -> FloatArray:
        """Return the identity embeddings of `face_indices`, perturbed with noise from `seed`."""
        mean = self._engine.load_or_fit_score_model().cohort.members.mean(axis=0)
        noise = generate_embeddings(self._engine, seed, len(face_indices)) - mean
        return l2_normalize(self._identity_embeddings[self.person_indices[face_indices]] + 0.6 * noise)

    def store(self, library: Library, paths: Sequence[Path] | None, crop: bytes = b"") -> None:
        """Insert the faces into `library`, with the JPEG `crop` and one unnamed group per person.

        Each face belongs to its own file of `paths`, or to a visit if `paths` is None.
        """
        with library.gallery.session.begin_library_write() as transaction:
            cluster_ids = [
                transaction.clusters.create(ReviewStatus.UNREVIEWED, is_from_camera=not paths)
                for _ in self._identity_embeddings
            ]
            face_ids_by_cluster: dict[int, list[int]] = {cluster_id: [] for cluster_id in cluster_ids}
            for face_indices in batched(range(len(self.person_indices)), _INSERT_BATCH_SIZE, strict=False):
                embeddings = self.generate_embeddings(list(face_indices), seed=transaction.library_faces.count() + 3)
                for index, embedding in zip(face_indices, embeddings, strict=True):
                    file_id = _add_file(transaction, paths[index], index) if paths else None
                    sample = create_synthetic_sample(self._engine, embedding, crop)
                    face_id = transaction.library_faces.add(sample, FACE_BOX, file_id)
                    face_ids_by_cluster[cluster_ids[self.person_indices[index]]].append(face_id)
                    if not paths:
                        _add_visit(transaction, face_id)
            move_faces(transaction, face_ids_by_cluster)
        library.counts()  # matches each group against the gallery


def _add_file(transaction: Transaction, path: Path, index: int) -> int:
    taken_at = START_DATE + timedelta(hours=index)
    file_id = transaction.files.add(digest=f"{index:x}", is_video=False, width=250, height=250, taken_at=taken_at)
    transaction.files.set_path(FilePathRow(fsencode(path), file_id, get_change_token(path), b"/"))
    return file_id


def _add_visit(transaction: Transaction, face_id: int) -> None:
    start_time = START_DATE.timestamp() + 60 * face_id
    transaction.visits.add(face_id, NewVisit(str(face_id), "door", start_time, start_time + 5, score=1), size_bytes=1)
