"""Merging of tracks into visits. A track ends whenever a face turns away, but its visit continues."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, Literal, Self
from uuid import uuid4

from mien.cameras.config import LivenessMode
from mien.detection.quality import MIN_CLEAR_QUALITY
from mien.engine import Engine
from mien.io.video import VideoFrame
from mien.recognition.aggregation import compute_quality_weight
from mien.scoring.thresholds import MAX_VALIDATED_SCORE
from mien.tracking.events import Presence, TrackEvent
from mien.tracking.identifier import TrackIdentifier
from mien.types import Face

type AnnouncementKind = Literal["seen", "stranger", "spoof"]

VISIT_TIMEOUT_SECONDS = 5
_STRANGER_DELAY_SECONDS = 1


@dataclass(eq=False, kw_only=True)
class ActiveVisit(Presence):
    """A presence at one camera that is not stored yet.

    Attributes:
        best_face_name: the name of the track that gave `face`, at that time.
        clock_offset: added to `start` and `end` to give Unix times.
        key: the id that all events of this visit share.
        track_numbers: its tracks that are still active.
        announcement: the kind and the name of its last announcement.
    """

    best_face_name: str | None
    clock_offset: float = 0
    key: str = field(default_factory=lambda: uuid4().hex)
    track_numbers: set[int] = field(default_factory=set)
    announcement: tuple[AnnouncementKind, str | None] | None = None

    @classmethod
    def from_presence(cls, presence: Presence, clock_offset: float = 0) -> Self:
        """Start a visit as a copy of `presence`, whose times are Unix times minus `clock_offset`."""
        values = {attribute.name: getattr(presence, attribute.name) for attribute in fields(Presence)}
        return cls(**values, best_face_name=presence.name, clock_offset=clock_offset)

    @property
    def utc_interval(self) -> tuple[datetime, datetime]:
        start = datetime.fromtimestamp(self.clock_offset + self.start, UTC)
        end = datetime.fromtimestamp(self.clock_offset + self.end, UTC)
        return start, end

    @property
    def is_present(self) -> bool:
        """Whether the visit has been announced as a person's, known or not."""
        return self.announcement is not None and self.announcement[0] != "spoof"

    def update_announcement(self, mode: LivenessMode) -> AnnouncementKind | None:
        """Return the kind of event that is now due under the liveness `mode`, if any, and record it as announced."""
        kind: AnnouncementKind = "seen" if self.name else "stranger"
        if self.is_live is False:
            kind = "spoof"
        elif self.is_liveness_pending or (mode == "require" and self.is_live is None):
            return None
        if self.announcement == (kind, self.name):
            return None
        self.announcement = (kind, self.name)
        return kind

    def rename(self, name: str | None) -> None:
        """Follow a rename of the visitor to `name`, which needs no new announcement."""
        self.name = name
        if self.announcement and self.announcement[1]:
            self.announcement = (self.announcement[0], name)

    def merge_presence(self, presence: Presence) -> None:
        """Extend the visit with `presence`. Once it has a name, its best face is one of those that matched."""
        if presence.is_liveness_pending and not self.is_liveness_pending:
            return  # it may be a photograph of this visitor, or the person whose photograph this visit shows
        self.is_liveness_pending = presence.is_liveness_pending
        if presence.is_live is not None:
            self.is_live = presence.is_live
        new_rank = (bool(presence.name), compute_quality_weight(presence.face))
        if new_rank >= (bool(self.best_face_name), compute_quality_weight(self.face)):
            self.best_face_name = presence.name
            self.best_faces = presence.best_faces
            self.frame = presence.frame
            self.other_boxes = presence.other_boxes
        if presence.name or not self.name:
            self.score = max(presence.score, self.score if presence.name == self.name else 0)
            self.name = presence.name
        self.start = min(self.start, presence.start)
        self.end = max(self.end, presence.end)

    def to_json(self) -> dict[str, Any]:
        start, end = (time.astimezone().isoformat(timespec="milliseconds") for time in self.utc_interval)
        record = {"visit": self.key, "name": self.name, "score": round(self.score, 2), "time": start, "until": end}
        return record | {"live": self.is_live}


def has_enough_evidence(presence: Presence) -> bool:
    """Return True if `presence` may be reported as a stranger: it has the weight of two faces of quality 0.5."""
    faces = presence.best_faces
    return len(faces) > 1 and sum(map(compute_quality_weight, faces)) >= 2 * MIN_CLEAR_QUALITY**4


def _has_liveness_conflict(first: Presence, second: Presence) -> bool:
    return {first.is_live, second.is_live} == {True, False}


class VisitTracker:
    """One camera's active visits. A stranger's visit starts after a delay, since a later frame may match.

    Args:
        engine: scores tracks against visits.
        identifier: tracks and identifies the faces.
        is_non_face: returns True for a track that must give no visit.
    """

    def __init__(
        self, engine: Engine, identifier: TrackIdentifier, is_non_face: Callable[[Presence], bool] = lambda _: False
    ) -> None:
        self._engine = engine
        self.identifier = identifier
        self._is_non_face = is_non_face
        self.active_visits: list[ActiveVisit] = []

    def process_frame(self, frame: VideoFrame, faces: list[Face], clock_offset: float) -> None:
        """Update the visits with the `faces` of `frame`. `clock_offset` converts the frame's time to Unix time."""
        self._apply_events([*self.identifier.process_frame(frame, faces)], clock_offset)

    def pop_finished_visits(self, timestamp: float) -> list[ActiveVisit]:
        """Remove and return the visits that have timed out at `timestamp`."""
        # A track that has just started may still turn out to continue one of these visits.
        appearances = self.identifier.get_active_appearances()
        has_new_track = any(timestamp - event.start < _STRANGER_DELAY_SECONDS for event in appearances)
        timeout = VISIT_TIMEOUT_SECONDS + has_new_track * _STRANGER_DELAY_SECONDS
        finished = [
            visit for visit in self.active_visits if not visit.track_numbers and timestamp - visit.end > timeout
        ]
        self.active_visits = [visit for visit in self.active_visits if visit not in finished]
        return finished

    def pop_all_visits(self, clock_offset: float) -> list[ActiveVisit]:
        """Close every track, then remove and return all visits. A visit that starts here gets `clock_offset`."""
        self._apply_events([*self.identifier.close_tracks()], clock_offset)
        finished = self.active_visits
        self.active_visits = []
        return finished

    def refresh_names(self) -> None:
        """Update the names after a change to the gallery. The visit of a forgotten person is dropped."""
        self.identifier.refresh_names()
        for visit in [visit for visit in self.active_visits if visit.name]:
            visit.rename(self.identifier.resolve_name(visit.name, visit.aggregate_face))
            if visit.name is None:
                self.active_visits.remove(visit)

    def _apply_events(self, events: list[TrackEvent], clock_offset: float) -> None:
        active_events = self.identifier.get_active_appearances()
        ended_events = [event for event in events if event.kind == "appearance"]
        for event in [*ended_events, *active_events]:
            visit = next((visit for visit in self.active_visits if event.track in visit.track_numbers), None)
            if visit and _has_liveness_conflict(visit, event):
                visit.track_numbers.remove(event.track)
                visit = None
            if self._is_non_face(event):
                continue
            if visit is None or visit.name != event.name:
                is_due = event.clear_seconds >= _STRANGER_DELAY_SECONDS
                can_start = has_enough_evidence(event) and (is_due or event not in active_events)
                visit = self._assign_visit(event, visit, clock_offset, can_start=can_start)
            if visit:
                visit.merge_presence(event)
        for visit in self.active_visits:
            visit.track_numbers &= {event.track for event in active_events}

    def _assign_visit(
        self, event: TrackEvent, current_visit: ActiveVisit | None, clock_offset: float, *, can_start: bool
    ) -> ActiveVisit | None:
        """Return the visit of the new or newly identified track of `event`, merging visits of the same person.

        `current_visit` is the track's visit so far. An unidentified track starts a visit only if `can_start`.
        """
        if current_visit and not event.name:
            return current_visit
        matches = self._find_matching_visits(event, current_visit)
        if current_visit:
            current_visit.track_numbers.remove(event.track)
        if not matches:
            if not (event.name or can_start):
                return None
            matches = [ActiveVisit.from_presence(event, clock_offset)]
            self.active_visits.append(matches[0])
        target = max(matches, key=lambda visit: (visit.name is not None, visit.end))
        for other in matches:
            if event.name and other is not target and not _has_liveness_conflict(other, target):
                target.start = min(target.start, other.start)
                target.track_numbers |= other.track_numbers
                self.active_visits.remove(other)
        target.track_numbers.add(event.track)
        return target

    def _find_matching_visits(self, event: TrackEvent, current_visit: ActiveVisit | None) -> list[ActiveVisit]:
        """Return the active visits of the person in `event`: by name if both have one, and otherwise by score."""
        if not self.active_visits:
            return []
        (scores,) = self._engine.score([event.aggregate_face], [visit.aggregate_face for visit in self.active_visits])

        def is_match(visit: ActiveVisit, score: float) -> bool:
            if _has_liveness_conflict(visit, event):
                return False
            if event.name and visit.name:
                return event.name == visit.name
            return visit is current_visit or score >= MAX_VALIDATED_SCORE

        return [visit for visit, score in zip(self.active_visits, scores, strict=True) if is_match(visit, score)]
