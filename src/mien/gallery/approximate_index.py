"""The persistent approximate index of a large gallery. It is a cache, and can always be rebuilt from the database."""

import hashlib
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from mien.arrays import FloatArray, IntArray
from mien.errors import MienError
from mien.io.files import ArrayArchive, get_cache_directory, save_arrays
from mien.storage.database import Database
from mien.storage.transaction import Transaction

_FILE_KIND = "index"
_BATCH_SIZE = 20_000
_MAX_TRAINING_FACES = 40_000
_MAX_UNSAVED_FACES = 5000
_CHECKSUM_BITS = 32


def get_index_path(database: Database) -> Path:
    """Return the index file of `database`: beside an SQLite file, or in the cache directory."""
    if database.path:
        return database.path.with_name(f"{database.path.name}-index")
    return get_cache_directory() / "indexes" / hashlib.sha256(database.label.encode()).hexdigest()[:32]


class ApproximateIndex:
    """The quantized embeddings of the enrolled faces. Call `update` before searching.

    Args:
        transaction: supplies training data if the file cannot be used.
        path: the index file.
        embedding_version: the gallery's. A file with another version is ignored.
    """

    def __init__(self, transaction: Transaction, path: Path, embedding_version: str) -> None:
        from mien.gallery.quantized_index import QuantizedIndex  # FAISS is slow to import

        self.embedding_version = embedding_version
        self._path = path
        self._unsaved_count = 0
        with suppress(MienError, RuntimeError):
            arrays = ArrayArchive(path, _FILE_KIND)
            if str(arrays["vectors_id"]) == embedding_version:
                self._index = QuantizedIndex.from_arrays(arrays)
                self._keys: IntArray = arrays["keys"]
                self._generation = str(arrays["generation"])
                return
        row_ids = np.random.default_rng(0).permutation(transaction.enrolled_faces.get_row_ids())
        self._index = QuantizedIndex.train(transaction.enrolled_faces.get_embeddings(row_ids[:_MAX_TRAINING_FACES]))
        self._keys = np.zeros(0, np.int64)
        self._generation = ""

    def __len__(self) -> int:
        return len(self._keys)

    def update(self, transaction: Transaction, generation: str) -> None:
        """Add and remove faces to match the database as `transaction` sees it, whose generation is `generation`."""
        last_key = int(self._keys.max(initial=0))
        newest_keys = _read_keys(transaction, last_key >> _CHECKSUM_BITS)
        is_append_only = generation == self._generation and newest_keys[:1].tolist() == [last_key]
        if is_append_only:
            missing_keys = newest_keys[1:]
        else:
            stored_keys = _read_keys(transaction)
            self._remove_all_except(stored_keys)
            missing_keys = stored_keys[~np.isin(stored_keys, self._keys, assume_unique=True)]
        for start in range(0, len(missing_keys), _BATCH_SIZE):
            self._add(transaction, missing_keys[start : start + _BATCH_SIZE])
        self._generation = generation
        if not is_append_only or self._unsaved_count > _MAX_UNSAVED_FACES:
            self._save()

    def search(self, embeddings: FloatArray, count: int) -> IntArray:
        """Return, as one flat array, the row ids of the `count` nearest faces to each of `embeddings`."""
        rows = self._index.search(embeddings, count)
        return np.asarray(self._keys[rows[rows >= 0]] >> _CHECKSUM_BITS)

    def _remove_all_except(self, keys: IntArray) -> None:
        is_retained = np.isin(self._keys, keys, assume_unique=True)
        if not is_retained.all():
            self._index.remove(np.flatnonzero(~is_retained))
        self._keys = self._keys[is_retained]

    def _add(self, transaction: Transaction, keys: IntArray) -> None:
        self._index.add(transaction.enrolled_faces.get_embeddings(keys >> _CHECKSUM_BITS))
        self._keys = np.concatenate([self._keys, keys])
        self._unsaved_count += len(keys)

    def _save(self) -> None:
        header = {"keys": self._keys, "generation": self._generation, "vectors_id": self.embedding_version}
        try:
            save_arrays(self._path, _FILE_KIND, self._index.to_arrays() | header, private=True)
        except MienError:  # the disk is full or read-only, and the old file may hold forgotten faces
            with suppress(OSError):
                self._path.unlink()
        self._unsaved_count = 0


def _read_keys(transaction: Transaction, min_row_id: int = 0) -> IntArray:
    """Return the keys of the faces from `min_row_id` on.

    A key combines the row id with a checksum of the UUID, because row ids are reused after a backup is restored.
    """
    rows = transaction.enrolled_faces.iterate_keys(min_row_id)
    return np.fromiter((row_id << _CHECKSUM_BITS | zlib.crc32(face_id.encode()) for row_id, face_id in rows), np.int64)
