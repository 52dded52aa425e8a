"""A camera that Frigate monitors. Each person event is one visit, and the event's snapshots form one track."""

import math
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, Full, Queue

from pydantic import ValidationError

from mien.cameras.base import BaseCamera, CameraContext
from mien.cameras.config import CameraConfig
from mien.cameras.preview import Preview
from mien.cameras.reporter import VisitReporter
from mien.cameras.visits import ActiveVisit, has_enough_evidence
from mien.detection.quality import MIN_CLEAR_QUALITY
from mien.errors import MienError, PictureError
from mien.integrations.frigate import (
    MAX_SUB_LABEL_LENGTH,
    FrigateClient,
    FrigateMessage,
    FrigateObject,
    locate_in_snapshot,
)
from mien.integrations.mqtt import ONLINE, MqttPublisher
from mien.io.images import LazyImage
from mien.io.video import VideoFrame
from mien.tracking.events import TrackEvent
from mien.tracking.identifier import TrackIdentifier
from mien.types import Box, Face

_POLL_SECONDS = 0.2  # also the preview's frame interval
_VIEWER_TIMEOUT_SECONDS = 2
_HEALTH_CHECK_INTERVAL_SECONDS = 5
_EVENT_TIMEOUT_SECONDS = 150  # Frigate reports each object at least once a minute
_SNAPSHOT_TIMEOUT_SECONDS = 3  # after an event ends, for a snapshot that is not written yet
MAX_QUEUED_MESSAGES = 1000
_MAX_SNAPSHOTS = 100
_SNAPSHOT_INTERVAL_SECONDS = 0.01  # on the track's synthetic timeline, so that the track never expires


@dataclass(eq=False)
class _PersonEvent:
    """The state of one Frigate event.

    Attributes:
        state: Frigate's latest description of the object.
        snapshot_times: the frame times of the snapshots that have been analysed.
        names: every name that a snapshot has matched.
        sub_label: the sub-label that was last set in Frigate.
        written_sub_labels: every sub-label that Mien has set. Any other is Frigate's or the user's.
    """

    state: FrigateObject
    identifier: TrackIdentifier
    last_message_time: float = 0
    has_ended: bool = False
    snapshot_times: list[float] = field(default_factory=list)
    visit: ActiveVisit | None = None
    names: set[str] = field(default_factory=set)
    sub_label: str = ""
    written_sub_labels: set[str] = field(default_factory=lambda: {""})

    @property
    def has_new_snapshot(self) -> bool:
        snapshot = self.state.snapshot
        is_new = snapshot is not None and snapshot.frame_time not in self.snapshot_times
        return is_new and len(self.snapshot_times) < _MAX_SNAPSHOTS

    @property
    def expected_sub_label(self) -> str:
        is_identified = len(self.names) == 1 and self.visit is not None and self.visit.is_present
        return next(iter(self.names))[:MAX_SUB_LABEL_LENGTH] if is_identified else ""

    @property
    def needs_sub_label(self) -> bool:
        return self.expected_sub_label != self.sub_label and self.state.sub_label_name in self.written_sub_labels

    def get_timeout(self, *, is_frigate_up: bool) -> float:
        """Return the seconds after the last message at which to close the event."""
        if not (is_frigate_up and self.has_ended):
            return _EVENT_TIMEOUT_SECONDS
        has_pending_work = self.has_new_snapshot or self.needs_sub_label
        return _SNAPSHOT_TIMEOUT_SECONDS if has_pending_work else 0


class FrigateCamera(BaseCamera):
    """Identifies the people in Frigate's events, and writes their names back as sub-labels through `client`."""

    def __init__(
        self, name: str, config: CameraConfig, context: CameraContext, reporter: VisitReporter, client: FrigateClient
    ) -> None:
        super().__init__(name, config, context, reporter)
        self._client = client
        self._frigate_name = str(config.frigate)
        self._messages = Queue[FrigateMessage | None](MAX_QUEUED_MESSAGES)
        self._events: dict[str, _PersonEvent] = {}
        self._closed_event_ids = deque[str](maxlen=MAX_QUEUED_MESSAGES)
        self._frame_size: tuple[int, int] | None = None  # of the detect stream
        self._last_view_time = -math.inf
        self._last_health_check_time = -math.inf

    def enqueue_message(self, message: FrigateMessage | None) -> None:
        """Queue `message` if it is for this camera. None means that Frigate has stopped, which ends its events."""
        if message is None or message.after.camera == self._frigate_name:
            with suppress(Full):
                self._messages.put_nowait(message)

    def get_preview(self) -> Preview | None:
        self._last_view_time = time.monotonic()
        return super().get_preview()

    def flush_visits(self) -> None:
        for event in [*self._events.values()]:
            self._close_event(event)

    def _get_active_visits(self) -> list[ActiveVisit]:
        return [event.visit for event in self._events.values() if event.visit]

    def _get_present_names(self) -> list[str | None]:
        visits = [event.visit for event in [*self._events.values()] if not event.has_ended]
        return [visit.name if visit else None for visit in visits if visit is None or visit.is_present]

    def _has_motion(self) -> bool:
        return any(not event.has_ended for event in [*self._events.values()])

    def _process_input(self) -> None:
        with suppress(Empty):
            self._apply_message(self._messages.get(timeout=_POLL_SECONDS))
            while True:
                self._apply_message(self._messages.get_nowait())
        if self._events and self._has_gallery_changed():
            for event in self._events.values():
                self._refresh_name(event)
        problem = self._sync_with_frigate()
        now = time.monotonic()
        for event in [*self._events.values()]:
            if now - event.last_message_time >= event.get_timeout(is_frigate_up=not problem):
                self._close_event(event)
        self.reporter.store_visits()
        self.reporter.sync_last_person(self._get_active_visits())
        self._update_status(problem)

    def _apply_message(self, message: FrigateMessage | None) -> None:
        if message is None:
            self._last_health_check_time = -math.inf
            self.flush_visits()
            return
        state = message.after
        if state.label == "person" and not state.false_positive and state.id not in self._closed_event_ids:
            identifier = self._create_identifier(expects_more_frames=False)
            event = self._events.setdefault(state.id, _PersonEvent(state, identifier))
            event.state = state
            event.last_message_time = time.monotonic()
            event.has_ended = message.type == "end"

    def _sync_with_frigate(self) -> str | None:
        """Fetch snapshots and set sub-labels, and return any error. A retry waits, because logins are slow."""
        is_check_due = time.monotonic() - self._last_health_check_time > _HEALTH_CHECK_INTERVAL_SECONDS
        if self.problem and not is_check_due:
            return self.problem
        try:
            if is_check_due:
                self._last_health_check_time = time.monotonic()
            if is_check_due or time.monotonic() - self._last_view_time < _VIEWER_TIMEOUT_SECONDS:
                self._fetch_preview(checks_statistics=is_check_due)
            for event in self._events.values():
                self._analyze_snapshot(event)
                self._update_sub_label(event)
        except MienError as error:
            return str(error)
        return None

    def _fetch_preview(self, *, checks_statistics: bool) -> None:
        """Fetch the newest frame. Raise `MienError` if it, or with `checks_statistics` Frigate, says it is stale."""
        jpeg = self._client.fetch_latest_frame(self._frigate_name)
        if jpeg is None or (checks_statistics and self._client.is_camera_stalled(self._frigate_name)):
            raise MienError("Frigate receives no video from this camera; check the camera, and Frigate's log.")
        image = LazyImage(jpeg)
        if checks_statistics:
            self._frame_size = (image.width, image.height)
        self._preview = Preview(VideoFrame(time.monotonic(), image.pixels))

    def _analyze_snapshot(self, event: _PersonEvent) -> None:
        snapshot = event.state.snapshot
        if not (snapshot and event.has_new_snapshot and (jpeg := self._client.fetch_snapshot(event.state.id))):
            return
        event.snapshot_times.append(snapshot.frame_time)
        try:
            image = LazyImage(jpeg)
            faces = self._context.executor.submit(self._extract_person_face, image, snapshot.box).result()
        except PictureError:
            return
        frame = VideoFrame(_SNAPSHOT_INTERVAL_SECONDS * len(event.snapshot_times), image.pixels)
        identifier = event.identifier
        self._update_visit(event, [*identifier.process_frame(frame, faces), *identifier.get_active_appearances()])

    def _extract_person_face(self, crop: LazyImage, person_box: Box) -> list[Face]:
        """Return the face of `crop` inside `person_box`. With several, return none: one may be a bystander's."""
        engine = self._context.get_engine(self._config.min_face)
        box = self._frame_size and locate_in_snapshot(person_box, self._frame_size, (crop.width, crop.height))
        if not box:
            return []
        detections = []
        for detection in engine.find(crop):
            x, y = detection.landmarks[2]  # the nose
            if box.x0 <= x <= box.x1 and box.y0 <= y <= box.y1:
                detections.append(detection)
        return engine.extract(crop, detections) if len(detections) == 1 else []

    def _update_visit(self, event: _PersonEvent, track_events: list[TrackEvent]) -> None:
        for track_event in track_events:
            if self._non_face_matcher.is_non_face(track_event):
                continue
            # Frigate has already detected a person, so one clear face is enough once the event has ended.
            is_final_clear_face = event.has_ended and track_event.face.quality >= MIN_CLEAR_QUALITY
            if track_event.name or has_enough_evidence(track_event) or is_final_clear_face:
                event.visit = event.visit or ActiveVisit.from_presence(track_event)
                event.visit.merge_presence(track_event)
                if track_event.name:
                    event.names.add(track_event.name)
        if visit := event.visit:
            visit.start = event.state.start_time
            visit.end = max(visit.start, event.state.end_time or event.state.frame_time)
            if len(event.names) > 1:  # the event showed two people
                visit.name = visit.best_face_name
            self.reporter.announce_visits([visit])

    def _refresh_name(self, event: _PersonEvent) -> None:
        event.identifier.refresh_names()
        if (visit := event.visit) and visit.name:
            visit.rename(event.identifier.resolve_name(visit.name, visit.aggregate_face))
            event.visit = visit if visit.name else None
            event.names = {visit.name} if visit.name else set()

    def _update_sub_label(self, event: _PersonEvent) -> None:
        sub_label = event.expected_sub_label
        score = event.visit.score if event.visit else 0
        if event.needs_sub_label and self._client.set_sub_label(event.state.id, self._frigate_name, sub_label, score):
            event.sub_label = sub_label
            event.written_sub_labels.add(sub_label)

    def _close_event(self, event: _PersonEvent) -> None:
        event.has_ended = True
        self._update_visit(event, [*event.identifier.close_tracks()])
        del self._events[event.state.id]
        self._closed_event_ids.append(event.state.id)
        self.reporter.store_visits([event.visit] if event.visit else [])
        with suppress(MienError):  # the next health check reports that Frigate is down
            self._update_sub_label(event)


def subscribe_to_frigate(mqtt: MqttPublisher, topic: str, cameras: list[FrigateCamera]) -> None:
    """Forward to `cameras` the messages that `mqtt` receives under Frigate's base `topic`."""

    def on_event(payload: bytes) -> None:
        with suppress(ValidationError):
            message = FrigateMessage.model_validate_json(payload)
            for camera in cameras:
                camera.enqueue_message(message)

    def on_availability(payload: bytes) -> None:
        if payload != ONLINE.encode():
            for camera in cameras:
                camera.enqueue_message(None)

    mqtt.subscribe(f"{topic}/events", on_event)
    mqtt.subscribe(f"{topic}/available", on_availability)
