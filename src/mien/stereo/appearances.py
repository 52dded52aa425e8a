"""Group the identifications of consecutive frame pairs into one event for each appearance."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from mien.engine import Engine
from mien.io.video import PlaceholderFrame
from mien.stereo.results import StereoIdentification
from mien.tracking.tracker import FaceTracker, Track


@dataclass(frozen=True)
class StereoEvent:
    """One person in view from `start` to `end` seconds, with the best `result`, from the pair at `best_time`.

    Attributes:
        kind: "seen" when a name is confirmed; "appearance" when a person has left, with or without a name.
    """

    kind: Literal["seen", "appearance"]
    start: float
    end: float
    best_time: float
    result: StereoIdentification

    def to_json(self) -> dict[str, Any]:
        """Return the record that `mien stereo identify --json` prints for a video."""
        times = {"time": round(self.best_time, 2), "from": round(self.start, 2), "to": round(self.end, 2)}
        return {"event": self.kind} | times | self.result.to_json()


@dataclass
class _TrackHistory:
    """The confirmed `names` of a track, and for each value of `flat` its count and its best event without a name."""

    names: set[str] = field(default_factory=set)
    flatness_counts: Counter[bool | None] = field(default_factory=Counter)
    best_events: dict[bool | None, StereoEvent] = field(default_factory=dict)

    def add_result(self, timestamp: float, result: StereoIdentification) -> None:
        flat = result.face.flat
        self.flatness_counts[flat] += 1
        best = self.best_events.get(flat)
        if best is None or result.face.views[0].quality > best.result.face.views[0].quality:
            self.best_events[flat] = StereoEvent("appearance", 0, 0, timestamp, replace(result, name=None))

    def build_unnamed_event(self, track: Track) -> StereoEvent:
        """Return the appearance of `track` with its most frequent value of `flat`. A tie counts as flat."""
        decided_values = [value for value in (True, False) if value in self.best_events]
        flat = max(decided_values, key=self.flatness_counts.__getitem__, default=None)
        return replace(self.best_events[flat], start=track.start, end=track.end)


class AppearanceTracker:
    """Tracks faces with `engine`. A name needs two consecutive pairs, so that one bad pair cannot name a print."""

    def __init__(self, engine: Engine) -> None:
        self._tracker = FaceTracker(engine)
        self._histories: dict[Track, _TrackHistory] = {}
        self._previous_names: set[str | None] = set()
        self._events_by_name: dict[str, StereoEvent] = {}

    def process_results(self, timestamp: float, results: list[StereoIdentification]) -> Iterator[StereoEvent]:
        """Add the `results` of the pair at `timestamp` seconds, and yield the resulting events."""
        yield from self._close_expired_tracks(timestamp)
        faces = [result.face.left or result.face.views[0] for result in results]
        tracks = self._tracker.update_faces(PlaceholderFrame(timestamp), faces)  # its pixels are never used here
        for track, result in zip(tracks, results, strict=True):
            history = self._histories.setdefault(track, _TrackHistory())
            history.add_result(timestamp, result)
            if result.name and result.name in self._previous_names:
                history.names.add(result.name)
                yield from self._extend_appearance(result.name, track, result)
        self._previous_names = {result.name for result in results}

    def close_tracks(self) -> Iterator[StereoEvent]:
        """End every active track, and yield its appearance."""
        return self._close_expired_tracks(math.inf)

    def _extend_appearance(self, name: str, track: Track, result: StereoIdentification) -> Iterator[StereoEvent]:
        """Add `result`, the latest of `track`, to the appearance of `name`. Yield "seen" if that starts here."""
        previous = self._events_by_name.get(name)
        event = StereoEvent("appearance", previous.start if previous else track.start, track.end, track.end, result)
        if previous and previous.result.score >= result.score:
            event = replace(previous, end=track.end)
        self._events_by_name[name] = event
        if previous is None:
            yield replace(event, kind="seen")

    def _close_expired_tracks(self, timestamp: float) -> Iterator[StereoEvent]:
        for track in self._tracker.expire_tracks(timestamp):
            history = self._histories.pop(track)
            # A turn of the head can break a track, so a name's appearance lasts until its last track ends.
            for name in sorted(history.names.difference(*(other.names for other in self._histories.values()))):
                yield self._events_by_name.pop(name)
            if not history.names and not (track.observations and track.observations.is_spurious):
                yield history.build_unnamed_event(track)
