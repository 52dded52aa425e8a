"""Recomputing the embeddings of the gallery and the library from their stored crops, for another pack."""

import logging
import time
from collections.abc import Callable

from mien.engine import Engine
from mien.errors import PictureError
from mien.gallery.samples import reembed_crop, reembed_sample
from mien.library.clusters import batch_ids, refresh_clusters
from mien.parallel import map_ordered
from mien.recognition.template import Template
from mien.storage.errors import StorageError, create_corruption_error
from mien.storage.repositories.library_faces import FaceCropRow, LibraryFaceFilter
from mien.storage.transaction import Transaction
from mien.storage.types import FaceSample

_LOG_INTERVAL_SECONDS = 3

logger = logging.getLogger(__name__)


def reindex_faces(transaction: Transaction, engine: Engine, progress: Callable[[], object]) -> int:
    """Recompute every embedding with `engine`, calling `progress` after each, and bind the gallery to its pack.

    Returns:
        The number of enrolled faces and rejections.
    """
    face_count = _reindex_enrolled_faces(transaction, engine, progress)
    _reindex_library_faces(transaction, engine, progress)
    transaction.state.set_pack(engine.pack.fingerprint, engine.pack.name)
    return face_count


def reindex_after_upgrade(transaction: Transaction, engine: Engine) -> None:
    """Run `reindex_faces` for the new built-in weights of `engine`. It logs progress, since the user did not ask."""
    total_count = transaction.enrolled_faces.count() + transaction.library_faces.count()
    done_count = 0
    last_log_time = time.monotonic()

    def log_progress() -> None:
        nonlocal done_count, last_log_time
        done_count += 1
        if done_count == total_count or time.monotonic() > last_log_time + _LOG_INTERVAL_SECONDS:
            logger.warning("Reindexed %d of %d faces.", done_count, total_count)
            last_log_time = time.monotonic()

    logger.warning("The built-in weights have changed, so the gallery is being reindexed. It is safe to interrupt.")
    reindex_faces(transaction, engine, log_progress)


def _reindex_enrolled_faces(transaction: Transaction, engine: Engine, progress: Callable[[], object]) -> int:
    def reembed(named_sample: tuple[str, FaceSample]) -> FaceSample:
        name, sample = named_sample
        try:
            return reembed_sample(engine, sample)
        except PictureError as error:
            raise StorageError(f"The crop of {name}'s face {sample.id} is damaged; forget that face.") from error

    face_count = 0
    for sample in map_ordered(reembed, transaction.enrolled_faces.iterate_samples()):
        transaction.enrolled_faces.set_template(sample.id, sample.template)
        face_count += 1
        progress()
    return face_count


def _reindex_library_faces(transaction: Transaction, engine: Engine, progress: Callable[[], object]) -> None:
    def reembed(crop: FaceCropRow) -> tuple[int, Template]:
        try:
            return crop.face_id, reembed_crop(engine, crop.jpeg, crop.landmarks.reshape(5, 2), qualities[crop.face_id])
        except (PictureError, ValueError) as error:
            raise create_corruption_error(f"the crop of library face {crop.face_id} cannot be decoded") from error

    faces = transaction.library_faces
    qualities = {row.id: row.quality for row in faces.get_rows(LibraryFaceFilter())}
    for batch in batch_ids(list(qualities)):
        for face_id, template in map_ordered(reembed, faces.get_crops(batch)):
            faces.set_template(face_id, template)
            progress()
    refresh_clusters(transaction, transaction.clusters.get_ids())
