"""Identification of face tracks against a gallery."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from mien.detection.quality import MIN_CLEAR_QUALITY
from mien.engine import Engine
from mien.io.video import VideoFrame
from mien.liveness.aggregation import TrackLiveness
from mien.recognition.aggregation import aggregate_faces, compute_quality_weight
from mien.scoring.open_set import CONFIDENT_MATCH_MARGIN
from mien.scoring.thresholds import DEFAULT_IDENTIFY_FMR, MAX_VALIDATED_SCORE
from mien.tracking.events import TrackEvent
from mien.tracking.liveness import FrameLivenessCheck, attach_liveness, has_liveness_conflict
from mien.tracking.stacking import stack_faces
from mien.tracking.tracker import (
    TRACK_TIMEOUT_SECONDS,
    UNCONDITIONAL_MATCH_SCORE,
    FaceTracker,
    Track,
    TrackObservations,
    Trajectories,
)
from mien.types import Box, Face

if TYPE_CHECKING:
    from mien.gallery.gallery import Gallery

# Another attempt is made when the total quality weight, or the best face's, has grown by this factor.
_TOTAL_WEIGHT_GROWTH = 2.0
_BEST_WEIGHT_GROWTH = 1.25
_DECISION_FMR_FRACTION = 0.4
_EARLY_DECISION_SECONDS = 0.5


class _TrackIdentity(NamedTuple):
    """An identified track's appearance so far, and the aggregate face that first matched the gallery."""

    appearance: TrackEvent
    matched_face: Face


class TrackIdentifier:
    """Identifies tracks. A name covers only the frames that matched; later frames are observed and matched again.

    Each attempt is another chance of a false match, so all attempts on one set of frames share `false_match_rate`.
    Two decisions get 40% each: one after half a second with a clear face, so that a moderate match is reported while
    the person is in view, and one at the end of the track. The other attempts, made whenever the observations have
    improved, share the remaining 20%.

    A turn of the head can break a track, since each face is compared with the track's first faces alone. When a track
    ends, it is therefore merged into an active track of the same person, by the evidence of all their faces.

    Args:
        engine: scores the faces.
        gallery: the enrolled people. With None, faces are tracked but not identified.
        false_match_rate: the fraction of strangers' tracks that may get a name.
        trajectories: if given, receives the box of every track in every frame.
        check_liveness: if given, the check for one face, whose pooled result each event gets as `is_live`.
        expects_more_frames: False if frames are rare snapshots, so that the liveness check cannot wait for more.
    """

    def __init__(
        self,
        engine: Engine,
        gallery: Gallery | None,
        *,
        false_match_rate: float = DEFAULT_IDENTIFY_FMR,
        trajectories: Trajectories | None = None,
        check_liveness: FrameLivenessCheck | None = None,
        expects_more_frames: bool = True,
    ) -> None:
        self._check_liveness = check_liveness
        self._expects_more_frames = expects_more_frames
        self._engine = engine
        self._gallery = gallery
        self._false_match_rate = false_match_rate
        self._trajectories = trajectories
        self._tracker = FaceTracker(engine)
        self._identities: dict[Track, _TrackIdentity] = {}

    def process_frame(self, frame: VideoFrame, faces: list[Face]) -> Iterator[TrackEvent]:
        """Update the tracks with the `faces` of the next `frame`, and yield the resulting events."""
        yield from self._close_expired_tracks(frame.time)
        tracks = self._tracker.update_faces(frame, faces)
        for track, face in zip(tracks, faces, strict=True):
            if self._check_liveness:
                track.liveness = track.liveness or TrackLiveness(self._check_liveness)
                track.liveness.update(frame, face, frame.time)
            if observations := track.observations:
                identities = (self._identities.get(other) for other in tracks if other is not track)
                names = (identity.appearance.name for identity in identities if identity)
                observations.concurrent_names.update(filter(None, names))
                if fmr_fraction := _allocate_fmr_fraction(observations, frame.time):
                    yield from self._identify_track(track, observations, fmr_fraction)
            if self._trajectories:
                self._trajectories.add_box(track.number, frame.time, track.box)

    def get_active_appearances(self) -> list[TrackEvent]:
        """Return the appearance so far of each active track."""
        appearances = []
        for track in self._tracker.tracks:
            if identity := self._identities.get(track):
                appearance = identity.appearance
            elif track.observations:
                appearance = _build_appearance(track, track.observations, None)
            else:
                continue
            appearances.append(attach_liveness(appearance, track, is_final=not self._expects_more_frames))
        return appearances

    def get_boxes(self, timestamp: float) -> dict[int, Box]:
        """Return the box, by track number, of each track that was detected at or after `timestamp`."""
        return {track.number: track.box for track in self._tracker.tracks if track.end >= timestamp}

    def refresh_names(self) -> None:
        """Update the names after a change to the gallery, and allow each unidentified track another attempt."""
        for track in self._tracker.tracks:
            if track.observations:
                track.observations.last_attempt_weights = (0, 0)
        for track, (appearance, face) in [*self._identities.items()]:
            if name := self.resolve_name(appearance.name, face):
                self._identities[track] = _TrackIdentity(replace(appearance, name=name), face)
            else:
                del self._identities[track]
                track.number = next(self._tracker.track_numbers)

    def resolve_name(self, name: str | None, face: Face) -> str | None:
        """Return the current name of `face`, which matched `name` before the gallery changed."""
        if self._gallery is None:
            return None
        false_match_rate = self._false_match_rate * _DECISION_FMR_FRACTION
        (result,) = self._gallery.identify_faces([face], false_match_rate=false_match_rate, candidates=1)
        return name if any(candidate.name == name for candidate in result.candidates) else result.name

    def close_tracks(self) -> Iterator[TrackEvent]:
        """End every active track, and yield its events."""
        return self._close_expired_tracks(math.inf)

    def _close_expired_tracks(self, timestamp: float) -> Iterator[TrackEvent]:
        for track in self._tracker.expire_tracks(timestamp):
            was_identified = track in self._identities
            final_events = []
            if track.observations:
                final_events = [*self._identify_track(track, track.observations, _DECISION_FMR_FRACTION)]
            continuation = self._find_continuation(track)
            if not was_identified and continuation in self._identities:
                final_events.clear()  # the continuation has already reported this name
            yield from final_events
            if continuation:
                self._merge_tracks(track, continuation)
                continue
            is_identified = track in self._identities
            yield from self._end_identity(track)
            unmatched = track.observations
            # The last few frames of an identified person who turns away are not reported as a stranger.
            if unmatched and not unmatched.is_spurious and (not is_identified or _has_long_unmatched_tail(track)):
                yield attach_liveness(_build_appearance(track, unmatched, None), track, is_final=True)

    def _find_continuation(self, track: Track) -> Track | None:
        """Return an active track that shows the person of the ended `track`, and was never in one frame with it."""
        for other in self._tracker.tracks:
            is_distinct = other in track.concurrent_tracks or has_liveness_conflict(track, other)
            # After a long unmatched tail, an identified track may show a second person.
            is_mixed = any(part in self._identities and _has_long_unmatched_tail(part) for part in (track, other))
            if not (is_distinct or is_mixed) and self._is_same_person(track, other):
                return other
        return None

    def _is_same_person(self, first: Track, second: Track) -> bool:
        """Return True if `first` and `second` have one name, or match at the score that joins a face to a track."""
        names = [self._identities[track].appearance.name for track in (first, second) if track in self._identities]
        if len(names) == 2:
            return names[0] == names[1]
        unmatched = second.observations if first in self._identities else first.observations
        # This verifies one given person, so the threshold of a search through the whole gallery does not apply.
        if unmatched and unmatched.candidate_name in names and unmatched.score >= UNCONDITIONAL_MATCH_SCORE:
            return True
        scores = self._engine.score(self._get_pooled_faces(first), self._get_pooled_faces(second))
        return bool((scores >= UNCONDITIONAL_MATCH_SCORE).any())

    def _get_pooled_faces(self, track: Track) -> list[Face]:
        if identity := self._identities.get(track):
            return [identity.matched_face, identity.appearance.aggregate_face]
        return [aggregate_faces([*track.observations.crops])] if track.observations else []

    def _merge_tracks(self, ended: Track, target: Track) -> None:
        """Continue the track `ended` as `target`. A name still covers only the frames that matched it."""
        identity = self._identities.pop(ended, None)
        target_identity = self._identities.get(target)
        if identity or not target_identity:
            ended.number, target.number = target.number, ended.number  # earlier events may have this number
        if identity and target_identity:
            appearance = _join_appearances(identity.appearance, target_identity.appearance)
            self._identities[target] = identity._replace(appearance=appearance)
        elif identity:
            self._identities[target] = identity
        elif not target_identity and ended.observations and target.observations:
            target.observations.merge(ended.observations)
        target.start = min(target.start, ended.start)
        target.end = max(target.end, ended.end)
        for other in [*ended.concurrent_tracks]:
            other.concurrent_tracks.add(target)
            target.concurrent_tracks.add(other)
        if target.liveness and ended.liveness:
            target.liveness.merge(ended.liveness)
        if self._trajectories:
            self._trajectories.merge_tracks(ended.number, target.number)

    def _end_identity(self, track: Track) -> Iterator[TrackEvent]:
        if identity := self._identities.pop(track, None):
            if track.observations:
                track.number = next(self._tracker.track_numbers)
            yield attach_liveness(identity.appearance, track, is_final=True)

    def _identify_track(
        self, track: Track, observations: TrackObservations, fmr_fraction: float
    ) -> Iterator[TrackEvent]:
        """Match the `observations` of `track`, spending `fmr_fraction` of the false match rate."""
        if self._gallery is None:
            return
        face = aggregate_faces(stack_faces(self._engine, observations.crops))
        identity = self._identities.get(track)
        # The first matched face comes from the same camera, so it often scores higher than the enrolled faces.
        if identity and self._engine.score([face], [identity.matched_face])[0, 0] >= MAX_VALIDATED_SCORE:
            name = identity.appearance.name
        else:
            false_match_rate = self._false_match_rate * fmr_fraction
            (result,) = self._gallery.identify_faces([face], false_match_rate=false_match_rate, candidates=1)
            name = result.name
            observations.score = result.score
            observations.candidate_name = result.candidates[0].name if result.candidates else None
            is_confident = result.score >= result.threshold + CONFIDENT_MATCH_MARGIN
            # A name that another face in the same frames already has requires a confident match.
            if name is None or (name in observations.concurrent_names and not is_confident):
                return
        if not (identity and name == identity.appearance.name):
            yield from self._end_identity(track)
            identity = self._resume_identity(track, observations, name)
        track.observations = None
        track.anchor_faces = track.anchor_faces or [face]
        appearance = _build_appearance(track, observations, name)
        if identity:
            self._identities[track] = identity._replace(appearance=_join_appearances(identity.appearance, appearance))
        else:
            self._identities[track] = _TrackIdentity(appearance, face)
            yield attach_liveness(replace(appearance, kind="seen"), track, is_final=not self._expects_more_frames)

    def _resume_identity(
        self, track: Track, observations: TrackObservations, name: str | None
    ) -> _TrackIdentity | None:
        """Merge into `track` a track that had `name` until just before `observations`, to give one appearance."""
        for other, (appearance, _) in self._identities.items():
            if appearance.name == name and other.end < observations.start <= appearance.end + TRACK_TIMEOUT_SECONDS:
                if has_liveness_conflict(track, other):
                    continue
                self._tracker.tracks.remove(other)
                track.number = other.number
                return self._identities.pop(other)
        return None


def _has_long_unmatched_tail(track: Track) -> bool:
    """Return True if the faces of `track` have not matched for as long as it takes a track to time out."""
    return track.observations is not None and track.end - track.observations.start >= TRACK_TIMEOUT_SECONDS


def _join_appearances(first: TrackEvent, second: TrackEvent) -> TrackEvent:
    """Return one appearance that spans `first` and `second`, with the better face and the score of `first`."""
    best = max(first, second, key=lambda event: compute_quality_weight(event.face))
    start = min(first.start, second.start)
    return replace(best, track=first.track, score=first.score, start=start, end=max(first.end, second.end))


def _allocate_fmr_fraction(observations: TrackObservations, timestamp: float) -> float:
    """Return the fraction of the false match rate for an attempt on `observations` at `timestamp`; 0 if none is due."""
    weights = [compute_quality_weight(face) for face in observations.crops]
    total_weight = sum(weights)
    last_total_weight, last_best_weight = observations.last_attempt_weights
    is_clear = observations.best_face.quality >= MIN_CLEAR_QUALITY
    if is_clear and timestamp - observations.start >= _EARLY_DECISION_SECONDS and not observations.has_early_decision:
        observations.has_early_decision = True
        observations.last_attempt_weights = (total_weight, weights[0])
        return _DECISION_FMR_FRACTION
    if total_weight < _TOTAL_WEIGHT_GROWTH * last_total_weight and weights[0] < _BEST_WEIGHT_GROWTH * last_best_weight:
        return 0
    observations.attempt_count += 1
    observations.last_attempt_weights = (total_weight, weights[0])
    attempt = observations.attempt_count
    return (1 - 2 * _DECISION_FMR_FRACTION) / (attempt * (attempt + 1))  # 1/2 + 1/6 + 1/12 + ... = 1


def _build_appearance(track: Track, observations: TrackObservations, name: str | None) -> TrackEvent:
    return TrackEvent(
        kind="appearance",
        track=track.number,
        name=name,
        score=observations.score,
        start=observations.start,
        end=track.end,
        clear_seconds=track.end - observations.first_clear_time,
        best_faces=tuple(observations.crops),
        frame=observations.best_frame,
        other_boxes=observations.other_boxes,
    )
