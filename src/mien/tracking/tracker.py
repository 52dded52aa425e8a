"""Association of detections with tracks: by position for boxes, and by similarity and position for faces."""

import math
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched, chain, count
from weakref import WeakSet

import numpy as np

from mien.arrays import BoolArray, FloatArray, ImageArray
from mien.detection.quality import MIN_CLEAR_QUALITY
from mien.engine import Engine
from mien.io.video import VideoFrame
from mien.liveness.aggregation import TrackLiveness
from mien.recognition.aggregation import aggregate_faces, compute_quality_weight
from mien.tracking.stacking import crop_for_stacking
from mien.types import Box, Face

TRACK_TIMEOUT_SECONDS = 1.5
_MAX_OBSERVED_FACES = 24
_MAX_ANCHOR_FACES = 6
# `benchmarks.tracking` measures these. In its darkest light, 7 of 40 cuts to another person are missed: 13 without the
# nearby score, and 21 without the limit on a drop. Without the stationary distance none is, but 3 clips go unreported.
_NEARBY_MATCH_SCORE = 1.0  # for a low-quality face to join a nearby track
UNCONDITIONAL_MATCH_SCORE = 4.0  # for any face to join any track
# Distances are in face heights.
_STATIONARY_DISTANCE = 0.25
_GATE_DISTANCE = 0.4
_GATE_GROWTH_PER_SECOND = 2.5


@dataclass(eq=False)
class TrackObservations:
    """The faces of a track since it started, or since its name was last confirmed.

    Attributes:
        other_boxes: the boxes of the other faces in `best_frame`.
        crops: the highest-quality faces, best first, each with its `crop_for_stacking`.
        concurrent_names: the names of other tracks that were in the same frames.
        first_clear_time: the timestamp of the first face of at least `MIN_CLEAR_QUALITY`.
        candidate_name, score: the nearest person at the last identification attempt.
        last_attempt_weights: the total and the best quality weight at the last identification attempt.
    """

    start: float
    best_frame: VideoFrame
    other_boxes: tuple[Box, ...] = ()
    crops: dict[Face, ImageArray | None] = field(default_factory=dict)
    concurrent_names: set[str] = field(default_factory=set)
    first_clear_time: float = math.inf
    candidate_name: str | None = None
    score: float = 0
    attempt_count: int = 0
    has_early_decision: bool = False
    last_attempt_weights: tuple[float, float] = (0, 0)

    @property
    def best_face(self) -> Face:
        return next(iter(self.crops))

    @property
    def is_spurious(self) -> bool:
        """True if the faces' qualities sum to less than one clear face's. They may be false detections."""
        return sum(face.quality for face in self.crops) < MIN_CLEAR_QUALITY

    def add_face(self, frame: VideoFrame, face: Face, frame_faces: Sequence[Face]) -> None:
        """Add `face`, which is one of the `frame_faces` of `frame`."""
        self._add_crops({face: crop_for_stacking(frame, face)})
        if face.quality >= MIN_CLEAR_QUALITY:
            self.first_clear_time = min(self.first_clear_time, frame.time)
        if self.best_face is face:
            self.best_frame = frame
            self.other_boxes = tuple(other.box for other in frame_faces if other is not face)

    def merge(self, other: TrackObservations) -> None:
        """Add the faces of `other`, which show the same person."""
        self._add_crops(other.crops)
        self.start = min(self.start, other.start)
        self.first_clear_time = min(self.first_clear_time, other.first_clear_time)
        self.concurrent_names |= other.concurrent_names
        if self.best_face is other.best_face:
            self.best_frame = other.best_frame
            self.other_boxes = other.other_boxes

    def _add_crops(self, new_crops: Mapping[Face, ImageArray | None]) -> None:
        crops = {**self.crops, **new_crops}
        ranked_faces = sorted(crops, key=compute_quality_weight, reverse=True)[:_MAX_OBSERVED_FACES]
        self.crops = {face: crops[face] for face in ranked_faces}


@dataclass(eq=False)
class Track:
    """One object across frames. `BoxTracker` sets only the fields up to `box`.

    Attributes:
        start, end: the timestamps of the first and the last detection.
        box: the last detection.
        anchor_faces: the first clear or identified faces. New faces are compared with these, which prevents drift.
        last_match_score: the score with which the last face joined.
        concurrent_tracks: the tracks that were in one frame with this one, and so are other faces.
        liveness: None unless liveness is checked.
    """

    number: int
    start: float
    end: float
    box: Box
    observations: TrackObservations | None = None
    anchor_faces: list[Face] = field(default_factory=list)
    last_match_score: float = 0
    concurrent_tracks: WeakSet[Track] = field(default_factory=WeakSet)
    liveness: TrackLiveness[VideoFrame] | None = None

    def add_face(self, frame: VideoFrame, face: Face, frame_faces: Sequence[Face]) -> None:
        """Add `face`, which is one of the `frame_faces` of `frame`."""
        self.observations = self.observations or TrackObservations(frame.time, frame)
        self.observations.add_face(frame, face, frame_faces)
        if len(self.anchor_faces) < _MAX_ANCHOR_FACES and face.quality >= MIN_CLEAR_QUALITY:
            self.anchor_faces.append(face)

    @property
    def reference_face(self) -> Face:
        """The aggregate that new faces are scored against."""
        if self.observations and not self.anchor_faces:
            return aggregate_faces([*self.observations.crops])
        return aggregate_faces(self.anchor_faces)


class BoxTracker:
    """Tracks boxes by position alone. For each frame, consume `expire_tracks` and then call `update_boxes`."""

    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self.track_numbers = count(1)

    def expire_tracks(self, timestamp: float) -> Iterator[Track]:
        """Remove and yield the tracks that have timed out at `timestamp`, one at a time so an interrupt loses none."""
        for track in [*self.tracks]:
            if self._is_expired(track, timestamp) and track in self.tracks:
                self.tracks.remove(track)
                yield track

    def update_boxes(self, timestamp: float, boxes: Sequence[Box]) -> list[Track]:
        """Return the track of each of `boxes`, which were detected at `timestamp`."""
        distances, gap_seconds = self._measure_displacement(timestamp, boxes)
        matches = _solve_assignment(_is_within_gate(distances, gap_seconds), -distances)
        return self._apply_matches(timestamp, boxes, matches)

    def _is_expired(self, track: Track, timestamp: float) -> bool:
        return timestamp - track.end > TRACK_TIMEOUT_SECONDS

    def _measure_displacement(self, timestamp: float, boxes: Sequence[Box]) -> tuple[FloatArray, FloatArray]:
        """Return the (boxes, tracks) distances in face heights, and each track's gap to `timestamp` in seconds."""
        current = np.reshape(boxes, (-1, 4))
        previous = np.reshape([track.box for track in self.tracks], (-1, 4))
        distances = np.abs(current[:, None] - previous).mean(axis=2) / (previous[:, 3] - previous[:, 1])
        return np.asarray(distances), np.array([timestamp - track.end for track in self.tracks])

    def _apply_matches(self, timestamp: float, boxes: Sequence[Box], matches: Mapping[int, int]) -> list[Track]:
        """Extend or start a track for each of `boxes`. `matches` maps box indices to track indices."""
        assigned_tracks = []
        for index, box in enumerate(boxes):
            if index in matches:
                track = self.tracks[matches[index]]
                track.end = timestamp
                track.box = box
            else:
                track = Track(next(self.track_numbers), timestamp, timestamp, box)
                self.tracks.append(track)
            assigned_tracks.append(track)
        return assigned_tracks


class FaceTracker(BoxTracker):
    """Tracks faces by score. Position suffices only for low-quality faces, or a name could pass to another person."""

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._engine = engine
        self._last_frame_time = -math.inf

    def update_faces(self, frame: VideoFrame, faces: Sequence[Face]) -> list[Track]:
        """Return the track of each of the `faces` in `frame`."""
        self._last_frame_time = frame.time
        matches = self._match_faces(frame.time, faces) if faces and self.tracks else {}
        tracks = self._apply_matches(frame.time, [face.box for face in faces], matches)
        for track, face in zip(tracks, faces, strict=True):
            track.add_face(frame, face, faces)
            track.concurrent_tracks.update(tracks)
        return tracks

    def _is_expired(self, track: Track, timestamp: float) -> bool:
        # A track in the last analysed frame is kept, however long an overloaded machine takes to reach the next.
        was_missed = track.end < self._last_frame_time or timestamp == math.inf
        return was_missed and super()._is_expired(track, timestamp)

    def _match_faces(self, timestamp: float, faces: Sequence[Face]) -> dict[int, int]:
        scores = self._engine.score(faces, [track.reference_face for track in self.tracks])
        distances, gap_seconds = self._measure_displacement(timestamp, [face.box for face in faces])
        is_low_quality = np.array([[face.quality < MIN_CLEAR_QUALITY] for face in faces])
        # The threshold rises with the displacement and with the time since the last detection.
        displacements = np.minimum(distances + gap_seconds * _GATE_GROWTH_PER_SECOND / 4, 1)
        is_nearby = is_low_quality & _is_within_gate(distances, gap_seconds)
        thresholds = np.where(is_nearby, _NEARBY_MATCH_SCORE + 2 * displacements, UNCONDITIONAL_MATCH_SCORE)
        # Low-quality faces of one person often score low, so a stationary one joins an unanchored track regardless.
        is_unanchored = np.array([not track.anchor_faces for track in self.tracks])
        thresholds[is_low_quality & is_unanchored & (distances < _STATIONARY_DISTANCE)] = 0
        # A sudden drop from a high score, however, indicates a cut to another person.
        last_scores = np.array([track.last_match_score for track in self.tracks])
        drop_limits = np.minimum(last_scores - UNCONDITIONAL_MATCH_SCORE, UNCONDITIONAL_MATCH_SCORE)
        thresholds = np.maximum(thresholds, is_unanchored * drop_limits)
        matches = _solve_assignment(scores >= thresholds, np.minimum(scores, 6) - 3 * distances)
        for face_index, track_index in matches.items():
            self.tracks[track_index].last_match_score = float(scores[face_index, track_index])
        return matches


def _is_within_gate(distances: FloatArray, gap_seconds: FloatArray) -> BoolArray:
    return distances < _GATE_DISTANCE + _GATE_GROWTH_PER_SECOND * gap_seconds


def _solve_assignment(is_allowed: BoolArray, affinities: FloatArray) -> dict[int, int]:
    """Return the row-to-column assignment that maximizes `affinities` over the pairs in `is_allowed`."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    gains = np.where(is_allowed, 1 + affinities - affinities[is_allowed].min(initial=0), 0)
    pairs = zip(*linear_sum_assignment(gains, maximize=True), strict=True)
    return {int(row): int(column) for row, column in pairs if is_allowed[row, column]}


class Trajectories:
    """The boxes of each track over time, for interpolation in frames that were skipped or had a missed detection."""

    def __init__(self) -> None:
        self._samples: dict[int, array[float]] = {}
        self._pending_tracks: list[int] | None = None
        self._active_samples: dict[int, FloatArray] = {}

    def add_box(self, track_number: int, timestamp: float, box: Box) -> None:
        """Record that the track `track_number` was at `box` at `timestamp`."""
        self._samples.setdefault(track_number, array("d")).extend((timestamp, *box))

    def merge_tracks(self, source_number: int, target_number: int) -> None:
        """Move the boxes of the track `source_number` to the track `target_number`."""
        values = self._samples.pop(source_number, array("d")) + self._samples.get(target_number, array("d"))
        if values:
            samples = sorted(batched(values, 5, strict=True))
            self._samples[target_number] = array("d", chain.from_iterable(samples))

    def interpolate_boxes(
        self, timestamp: float, margin_seconds: float, max_gap_seconds: float = math.inf
    ) -> Iterator[tuple[int, Box]]:
        """Yield (track number, box) for each track within `margin_seconds` of `timestamp`, which must not decrease.

        A track is omitted between two detections that are more than `max_gap_seconds` apart.
        """
        if self._pending_tracks is None:
            self._pending_tracks = sorted(self._samples, key=lambda number: -self._samples[number][0])
        while self._pending_tracks and self._samples[self._pending_tracks[-1]][0] - margin_seconds <= timestamp:
            number = self._pending_tracks.pop()
            self._active_samples[number] = np.reshape(self._samples[number], (-1, 5)).T.copy()
        self._active_samples = {
            number: samples
            for number, samples in self._active_samples.items()
            if timestamp <= samples[0, -1] + margin_seconds
        }
        for number, (times, *edges) in self._active_samples.items():
            index = np.searchsorted(times, timestamp)
            is_between = index not in (0, len(times)) and times[index] != timestamp
            if not is_between or times[index] - times[index - 1] <= max_gap_seconds:
                yield number, Box(*(float(np.interp(timestamp, times, edge)) for edge in edges))
