"""Reporting of one camera's visits: to the event publishers, to the library, and to Home Assistant."""

import io
import logging
import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

import cv2
from PIL import Image

from mien.arrays import ImageArray
from mien.cameras.config import LivenessMode
from mien.cameras.redaction import obscure_bystanders
from mien.cameras.retention import VisitRecorder
from mien.cameras.visits import ActiveVisit
from mien.errors import GalleryError, NotFoundError
from mien.integrations.home_assistant import HomeAssistantDevice
from mien.integrations.publisher import EventPublisher
from mien.library.types import Visit

_MAX_FRAME_SIDE = 1280
_MAX_PORTRAIT_SIDE = 400
_MAX_PENDING_VISITS = 20
_RETRY_SECONDS = 2
_SYNC_INTERVAL_SECONDS = 5
_MAX_SYNC_CANDIDATES = 20
logger = logging.getLogger(__name__)


def encode_preview_jpeg(pixels: ImageArray, max_side: int = _MAX_FRAME_SIDE) -> bytes:
    """Return `pixels` as a JPEG, downscaled so that neither side exceeds `max_side`."""
    if (scale := max_side / max(pixels.shape)) < 1:
        pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=80)
    return buffer.getvalue()


def encode_portrait_jpeg(visit: ActiveVisit) -> bytes:
    """Return the head of the visitor of `visit` as a JPEG."""
    return encode_preview_jpeg(visit.portrait(), _MAX_PORTRAIT_SIDE)


class VisitReporter:
    """Publishes and stores the visits of one camera. Only that camera's thread may call it.

    Attributes:
        problem: why visits cannot be stored, or None.
        pending_visits: those that have ended, but are not stored yet.
    """

    def __init__(
        self,
        camera_name: str,
        recorder: VisitRecorder,
        publishers: Sequence[EventPublisher],
        device: HomeAssistantDevice | None,
        liveness_mode: LivenessMode = "reject",
    ) -> None:
        self._liveness_mode = liveness_mode
        self.problem: str | None = None
        self._camera_name = camera_name
        self._recorder = recorder
        self._publishers = publishers
        self._device = device
        self.pending_visits = deque[ActiveVisit](maxlen=_MAX_PENDING_VISITS)
        self._published_visit: ActiveVisit | Visit | None = None  # the device's last person
        self._next_retry_time = -math.inf
        self._next_sync_time = -math.inf

    def announce_visits(self, visits: Iterable[ActiveVisit]) -> None:
        """Publish each of `visits` that has started, or has got a name or a liveness verdict."""
        for visit in visits:
            if not (kind := visit.update_announcement(self._liveness_mode)):
                continue
            record = visit.to_json()
            if self._device and visit.is_present:
                self._device.publish_person(record, encode_portrait_jpeg(visit))
                self._published_visit = visit
            elif self._published_visit is visit:  # it has turned out to be a spoof
                self._published_visit = None
                self._next_sync_time = -math.inf
            self._publish_event(kind, record)  # last, so that an automation on the event finds the new face

    def store_visits(self, finished_visits: Iterable[ActiveVisit] = ()) -> None:
        """Store `finished_visits`. After a database error, they stay queued for a later call."""
        self.pending_visits.extend(finished_visits)
        while self.pending_visits and monotonic() >= self._next_retry_time:
            try:
                with suppress(NotFoundError):  # the person has just been forgotten
                    self._store_visit(self.pending_visits[0])
            except GalleryError as error:
                if self.problem != str(error):
                    logger.warning("%s", error)
                self.problem = str(error)
                self._next_retry_time = monotonic() + _RETRY_SECONDS
                return
            except Exception:
                self.pending_visits.popleft()  # it would block all later visits
                raise
            self.pending_visits.popleft()
            self.problem = None

    def publish_state(self, *, is_up: bool, is_occupied: bool) -> None:
        if self._device:
            self._device.publish_state(is_up=is_up, is_occupied=is_occupied)

    def sync_last_person(self, active_visits: Sequence[ActiveVisit]) -> None:
        """Update the device's last person after a rename or a deletion, unless that is one of `active_visits`."""
        is_unstored = self._published_visit in (*active_visits, *self.pending_visits)
        if self._device and monotonic() >= self._next_sync_time and not is_unstored:
            self._next_sync_time = monotonic() + _SYNC_INTERVAL_SECONDS
            with suppress(GalleryError):  # the next sync retries
                self._publish_last_stored_visit(self._device)

    def _publish_last_stored_visit(self, device: HomeAssistantDevice) -> None:
        library = self._recorder.library
        last_visit = None
        with suppress(NotFoundError):
            if isinstance(self._published_visit, Visit):
                last_visit = library.visit(self._published_visit.id)
        if last_visit is None:
            visits = library.visits(camera=self._camera_name, spoof=False, limit=_MAX_SYNC_CANDIDATES)
            last_visit = next((visit for visit in visits if visit.is_present), None)
        device.publish_person(last_visit.to_json() if last_visit else None)
        self._published_visit = last_visit

    def _store_visit(self, visit: ActiveVisit) -> None:
        pixels = obscure_bystanders(
            self._recorder.gallery.engine, visit.frame.pixels, visit.face.box, visit.other_boxes
        )
        stored_visit = self._recorder.record_visit(
            self._camera_name, visit, pixels, encode_preview_jpeg(pixels), self._liveness_mode
        )
        self._publish_event("appearance", visit.to_json() | stored_visit.to_json())
        if self._published_visit is visit:
            self._published_visit = stored_visit

    def _publish_event(self, kind: str, record: Mapping[str, Any]) -> None:
        for publisher in self._publishers:
            publisher.publish_event({"event": kind, "camera": self._camera_name, **record})
