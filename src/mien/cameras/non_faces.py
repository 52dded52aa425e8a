"""Recognition of the posters and patterns that the user has marked "not a face" at one camera."""

import math
from contextlib import suppress
from time import monotonic

import numpy as np

from mien.errors import GalleryError
from mien.gallery.gallery import Gallery
from mien.geometry.boxes import compute_iou
from mien.recognition.template import Template
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.repositories.visits import VisitFilter
from mien.storage.types import ReviewStatus
from mien.tracking.events import Presence
from mien.tracking.tracker import UNCONDITIONAL_MATCH_SCORE

_RELOAD_INTERVAL_SECONDS = 1
_MIN_IOU = 0.5


class NonFaceMatcher:
    """Matches presences against the visits to `camera_name` in `gallery` that are marked "not a face".

    A match needs both the same face and the same position, so the person whom a poster shows is still reported.
    """

    def __init__(self, gallery: Gallery, camera_name: str) -> None:
        self._gallery = gallery
        face_filter = LibraryFaceFilter(review_status=ReviewStatus.NOT_A_FACE)
        self._visit_filter = VisitFilter(face_filter=face_filter, camera=camera_name)
        self._visit_ids: list[int] = []
        self._boxes = np.zeros((0, 4), np.float32)
        self._templates: list[Template] = []
        self._next_reload_time = -math.inf

    def is_non_face(self, presence: Presence) -> bool:
        """Return True if `presence` is one of the marked objects."""
        if monotonic() >= self._next_reload_time:
            self._next_reload_time = monotonic() + _RELOAD_INTERVAL_SECONDS
            with suppress(GalleryError):  # the previous list still applies
                self._reload_marked_visits()
        (ious,) = compute_iou(np.array([presence.face.box]), self._boxes)
        if not (templates := [self._templates[index] for index in np.flatnonzero(ious >= _MIN_IOU)]):
            return False
        return bool(self._gallery.engine.score([presence.aggregate_face], templates).max() >= UNCONDITIONAL_MATCH_SCORE)

    def _reload_marked_visits(self) -> None:
        with self._gallery.session.database.begin_read() as transaction:
            visit_ids = sorted(row.id for row in transaction.visits.get_rows(self._visit_filter))
            if visit_ids == self._visit_ids:
                return
            boxes = {row.id: row.box for row in transaction.library_faces.get_rows(LibraryFaceFilter(ids=visit_ids))}
            face_ids, templates = transaction.library_faces.get_templates(visit_ids)
        self._visit_ids = visit_ids
        self._boxes = np.reshape([boxes[face_id] for face_id in face_ids.tolist()], (-1, 4))
        self._templates = [templates.get_template(index) for index in range(len(templates))]
