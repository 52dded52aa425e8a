"""Storing and listing the cameras' visits."""

from datetime import UTC, datetime

from mien.errors import check_type
from mien.library.clusters import cluster_new_faces, move_faces
from mien.library.queries import get_faces
from mien.library.types import Visit
from mien.scoring.model import ScoreModel
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.repositories.visits import NewVisit, VisitFilter
from mien.storage.transaction import Transaction
from mien.storage.types import FaceSample, ReviewStatus
from mien.types import Box

_OVERHEAD_BYTES = 4000  # the storage that a visit takes besides its JPEGs and its embedding


def to_unix_time(timestamp: datetime) -> float:
    """Return `timestamp` in seconds since 1970, or raise `MienError` if it is not a `datetime`."""
    check_type(timestamp, datetime, "each time as a datetime")
    return timestamp.timestamp()


def add_visit(
    transaction: Transaction,
    model: ScoreModel,
    visit: NewVisit,
    sample: FaceSample,
    box: Box,
    *,
    person_id: int | None,
    frame: bytes | None,
) -> int:
    """Store a visit, and return its id. If its key is stored already, only the end time is extended.

    Args:
        transaction: a write transaction.
        model: scores the face, to cluster an unnamed visit.
        visit: the key, camera, times, score and liveness.
        sample, box: the visitor's best face, and its position in the frame.
        person_id: the person whom the camera announced, if any.
        frame: a JPEG to store.
    """
    if visit_id := transaction.visits.find_id(visit.key):
        transaction.visits.extend(visit_id, visit.end_time)
        return visit_id
    face_id = transaction.library_faces.add(sample, box, file_id=None)
    size_bytes = len(sample.crop) + len(frame or b"") + sample.template.embedding.nbytes + _OVERHEAD_BYTES
    transaction.visits.add(face_id, visit, size_bytes, frame)
    if person_id:
        cluster_id = transaction.clusters.create(ReviewStatus.ANNOUNCED, is_from_camera=True, person_id=person_id)
        move_faces(transaction, {cluster_id: [face_id]})
    else:
        cluster_new_faces(transaction, model, [face_id], is_from_camera=True)
    return face_id


def get_visits(
    transaction: Transaction, visit_filter: VisitFilter, offset: int = 0, limit: int | None = None
) -> list[Visit]:
    """Return the visits that match `visit_filter`, newest first: at most `limit`, after the first `offset`."""
    rows = transaction.visits.get_rows(visit_filter, offset, limit)
    faces = {face.id: face for face in get_faces(transaction, LibraryFaceFilter(ids=[row.id for row in rows]))}
    return [
        Visit(
            camera=row.camera,
            start=datetime.fromtimestamp(row.start_time, UTC),
            end=datetime.fromtimestamp(row.end_time, UTC),
            score=row.score,
            face=faces[row.id],
            has_frame=row.has_frame,
            key=row.key,
            is_live=row.is_live,
            is_liveness_required=row.is_liveness_required,
        )
        for row in rows
    ]
