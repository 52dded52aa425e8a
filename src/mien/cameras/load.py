"""Measurement of how well a camera's analysis keeps up with its stream."""

import logging
from collections import deque

from mien.io.video import VideoFrame

_WINDOW_SECONDS = 10
_MAX_DROPPED_SECONDS = 2  # of frames within the window; a person can pass a door in this time
_MAX_LAG_SECONDS = 2
logger = logging.getLogger(__name__)


class LoadMonitor:
    """Counts the frames that the camera `camera_name` delivered, but that were not analysed at `frame_rate`.

    Attributes:
        analyzed_count, dropped_count: totals since the start. A frame that `frame_rate` skips is in neither.
        lag_seconds: the time from the last frame's arrival to the end of its analysis.
        problem: a message while the camera is overloaded, otherwise None.
    """

    def __init__(self, camera_name: str, frame_rate: float) -> None:
        self.analyzed_count = 0
        self.dropped_count = 0
        self.lag_seconds = 0.0
        self.problem: str | None = None
        self._camera_name = camera_name
        self._frame_rate = frame_rate
        self._previous_frame: VideoFrame | None = None
        self._window = deque[tuple[float, int]]()  # (timestamp, frames dropped before that analysis)

    def record_frame(self, frame: VideoFrame, now: float) -> None:
        """Record that the analysis of `frame` finished at the monotonic time `now`."""
        self.analyzed_count += 1
        if self.analyzed_count == 1:  # this analysis also loads the networks
            return
        previous = self._previous_frame or frame
        self._previous_frame = frame
        delivered_count = frame.index - previous.index  # negative after a reconnection
        due_count = int((frame.arrival_time - previous.arrival_time) * self._frame_rate)
        dropped_count = max(min(delivered_count, due_count) - 1, 0)
        self.dropped_count += dropped_count
        self.lag_seconds = now - frame.arrival_time
        self._window.append((now, dropped_count))
        while self._window[0][0] < now - _WINDOW_SECONDS:
            self._window.popleft()
        self._update_problem(sum(count for _, count in self._window))

    def _update_problem(self, recent_dropped_count: int) -> None:
        dropped_seconds = recent_dropped_count / self._frame_rate
        if dropped_seconds < _MAX_DROPPED_SECONDS and self.lag_seconds < _MAX_LAG_SECONDS:
            if self.problem:
                logger.warning(
                    "%s: Analysis has caught up; %d frames dropped since startup.",
                    self._camera_name,
                    self.dropped_count,
                )
            self.problem = None
            return
        cause = f"the lag is {self.lag_seconds:.1f} s"
        if recent_dropped_count:  # frames dropped during a slow analysis are counted only with the next frame
            cause = f"{recent_dropped_count} frames were dropped in the last {_WINDOW_SECONDS} s and {cause}"
        problem = (
            f"Analysis is overloaded: {cause}, so visits may be missed. Free some CPU, raise `min_face`, or use "
            "the camera's smaller stream."
        )
        if not self.problem:
            logger.warning("%s: %s", self._camera_name, problem)
        self.problem = problem
