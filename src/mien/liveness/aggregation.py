"""The liveness of a track, pooled over a few of its frames."""

from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from mien.liveness.classifier import SPOOF_THRESHOLD, classify_score
from mien.liveness.result import Liveness
from mien.types import Face

MIN_SETTLED_FRAME_COUNT = 3
MIN_SPOOF_FRAME_COUNT = 2  # one blurred or half-hidden frame must not report a person as a spoof
WINDOW_SIZE = 5  # frames; older ones are dropped, so that a print raised in front of a live face changes the verdict
WINDOW_FILL_INTERVAL_SECONDS = 0.3
RECHECK_INTERVAL_SECONDS = 1.0


class _ScoredFrame(NamedTuple):
    timestamp_seconds: float
    score: float


class TrackLiveness[Image]:
    """The median liveness score of a track's most recently checked frames.

    The first three frames are all checked, then two more at 0.3 s intervals, then one each second. A frame that is
    unsuitable for the classifier costs little, and does not count.

    Args:
        check_liveness: the check for one frame, usually `Engine.check_liveness`.
    """

    def __init__(self, check_liveness: Callable[[Image, Face], Liveness]) -> None:
        self._check_liveness = check_liveness
        self._frames: list[_ScoredFrame] = []
        self._unscored_result = Liveness(None, None, "no frame was checked")

    @property
    def result(self) -> Liveness:
        """The pooled result of the frames so far."""
        if not self._frames:
            return self._unscored_result
        pooled = classify_score(median(frame.score for frame in self._frames))
        if pooled.is_live is False and len(self._frames) < MIN_SPOOF_FRAME_COUNT:
            return Liveness(None, pooled.score, "too few frames were checked")
        return pooled

    @property
    def is_settled(self) -> bool:
        """Whether enough frames were pooled that one outlier cannot decide the result."""
        return len(self._frames) >= MIN_SETTLED_FRAME_COUNT

    @property
    def is_suspect(self) -> bool:
        """Whether the result is a spoof, or is not settled and includes a frame that looks like one."""
        if self.is_settled:
            return self.result.is_live is False
        return any(frame.score <= SPOOF_THRESHOLD for frame in self._frames)

    def update(self, image: Image, face: Face, timestamp_seconds: float) -> Liveness:
        """Check `face` in `image` if a check is due at `timestamp_seconds`, and return the pooled result."""
        if self.is_check_due(timestamp_seconds):
            result = self._check_liveness(image, face)
            if result.score is None:
                self._unscored_result = result
            else:
                self._frames = [*self._frames, _ScoredFrame(timestamp_seconds, result.score)][-WINDOW_SIZE:]
        return self.result

    def is_check_due(self, timestamp_seconds: float) -> bool:
        """Return True if `update` would check a frame at `timestamp_seconds`."""
        if not self.is_settled:
            return True
        interval = WINDOW_FILL_INTERVAL_SECONDS if len(self._frames) < WINDOW_SIZE else RECHECK_INTERVAL_SECONDS
        return abs(timestamp_seconds - self._frames[-1].timestamp_seconds) >= interval

    def merge(self, other: TrackLiveness[Image]) -> None:
        """Pool the frames of `other`, a track of the same face, with this one's."""
        self._frames = sorted(self._frames + other._frames)[-WINDOW_SIZE:]
