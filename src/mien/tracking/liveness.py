"""When the pooled liveness of a track may be reported."""

from collections.abc import Callable
from dataclasses import replace

from mien.io.video import VideoFrame
from mien.liveness.classifier import classify_score
from mien.liveness.result import Liveness
from mien.tracking.events import TrackEvent
from mien.tracking.tracker import Track
from mien.types import Face

type FrameLivenessCheck = Callable[[VideoFrame, Face], Liveness]

_MAX_PENDING_SECONDS = 0.5  # for a track none of whose frames looks like a spoof


def attach_liveness(event: TrackEvent, track: Track, *, is_final: bool) -> TrackEvent:
    """Return `event` with the liveness of `track`. With `is_final`, the frames so far decide, however few."""
    if not (liveness := track.liveness):
        return event
    is_new = track.end - track.start < _MAX_PENDING_SECONDS
    if not (is_final or liveness.is_settled) and (is_new or liveness.is_suspect):
        return replace(event, is_liveness_pending=True)
    score = liveness.result.score
    return replace(event, is_live=None if score is None else classify_score(score).is_live)


def has_liveness_conflict(first: Track, second: Track) -> bool:
    """Return True if one of the tracks `first` and `second` is settled as live, and the other as a spoof."""
    pools = (track.liveness for track in (first, second))
    return {pool.result.is_live for pool in pools if pool and pool.is_settled} == {True, False}
