"""The interface and run loop that every camera type shares."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from mien.cameras.config import CameraConfig
from mien.cameras.load import LoadMonitor
from mien.cameras.non_faces import NonFaceMatcher
from mien.cameras.preview import Preview
from mien.cameras.reporter import VisitReporter
from mien.cameras.retention import format_safe_error
from mien.cameras.visits import ActiveVisit
from mien.engine import Engine
from mien.errors import MienError
from mien.gallery.gallery import Gallery
from mien.io.video import VideoFrame
from mien.liveness.result import Liveness
from mien.tracking.identifier import TrackIdentifier
from mien.types import Face

_RESTART_DELAY_SECONDS = 1
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CameraContext:
    """Resources shared by all cameras. Each submits one job at a time to `executor`, so none can starve another."""

    gallery: Gallery
    false_match_rate: float
    executor: Executor
    stop_event: threading.Event

    def get_engine(self, min_face: float | None) -> Engine:
        """Return the gallery's engine. A camera's `min_face` overrides the one from the command line."""
        if min_face is None:
            return self.gallery.engine
        engine = self.gallery.engine.with_min_face(min_face)
        engine.min_face = min_face
        return engine


class BaseCamera(ABC):
    """A source of visits, which runs in its own thread.

    Attributes:
        problem: why the camera is down, or None while it is up.
        unstored_visits: the visits that are in progress or wait to be stored. Any thread may read it.
    """

    def __init__(self, name: str, config: CameraConfig, context: CameraContext, reporter: VisitReporter) -> None:
        self.name = name
        self.reporter = reporter
        self.problem: str | None = "Connecting."
        self.unstored_visits: Sequence[ActiveVisit] = ()
        self._status_time = datetime.now().astimezone()
        self._preview: Preview | None = None
        self._load_monitor = LoadMonitor(name, config.frame_rate)
        self._non_face_matcher = NonFaceMatcher(context.gallery, name)
        self._config = config
        self._context = context
        self._gallery_revision: int | None = None

    def run(self) -> None:
        """Process input until the service stops, restarting after any error."""
        while not self._context.stop_event.is_set():
            try:
                self._process_input()
            except Exception as error:  # one bad frame must not stop an unattended camera
                self._update_status(format_safe_error(error))
                self._context.stop_event.wait(_RESTART_DELAY_SECONDS)
        try:
            self.flush_visits()
        except MienError as error:
            logger.warning("%s", error)

    def to_json(self) -> dict[str, Any]:
        """Return the camera's status. Any thread may call this."""
        load = self._load_monitor
        is_up = self.problem is None
        return {
            "name": self.name,
            "up": is_up,
            "problem": self.problem or self.reporter.problem or load.problem,
            "since": self._status_time.isoformat(timespec="seconds"),
            "present": self._get_present_names(),
            "motion": is_up and self._has_motion(),
            "liveness": self._config.liveness,
            "visits": [visit.to_json() for visit in self.unstored_visits],
            "overloaded": is_up and load.problem is not None,
            "lag_seconds": round(load.lag_seconds, 3),
            "analyzed_frames": load.analyzed_count,
            "dropped_frames": load.dropped_count,
        }

    def get_preview(self) -> Preview | None:
        """Return the newest frame and its faces, or None while the camera is down. Any thread may call this."""
        return None if self.problem else self._preview

    @abstractmethod
    def flush_visits(self) -> None:
        """End and store the active visits."""

    @abstractmethod
    def _process_input(self) -> None:
        """Process some or all of the input. `run` calls this repeatedly."""

    @abstractmethod
    def _get_present_names(self) -> list[str | None]:
        """Return the name of each person in view, with None for a stranger. Any thread may call this."""

    @abstractmethod
    def _get_active_visits(self) -> list[ActiveVisit]:
        """Return the visits in progress."""

    @abstractmethod
    def _has_motion(self) -> bool:
        """Return True if something has moved recently, with or without a visible face. Any thread may call this."""

    def _check_liveness(self, frame: VideoFrame, face: Face) -> Liveness:
        """Return the liveness of `face` in the single `frame`."""
        return self._context.gallery.engine.check_liveness(frame.pixels, face)

    def _create_identifier(self, *, expects_more_frames: bool = True) -> TrackIdentifier:
        gallery = self._context.gallery
        return TrackIdentifier(
            gallery.engine,
            gallery,
            false_match_rate=self._context.false_match_rate,
            check_liveness=None if self._config.liveness == "off" else self._check_liveness,
            expects_more_frames=expects_more_frames,
        )

    def _update_status(self, problem: str | None) -> None:
        if problem != self.problem:
            logger.warning("%s: %s", self.name, problem or "Watching.")
        if (problem is None) != (self.problem is None):
            self._status_time = datetime.now().astimezone()
        visits = (*self.reporter.pending_visits, *self._get_active_visits())
        self.unstored_visits = [visit for visit in visits if not visit.is_liveness_pending]
        self.problem = problem
        self.reporter.publish_state(is_up=problem is None, is_occupied=bool(self._get_present_names()))

    def _has_gallery_changed(self) -> bool:
        """Return True if the gallery has changed since the previous call."""
        previous_revision = self._gallery_revision
        self._gallery_revision = self._context.gallery.get_revision()
        return previous_revision != self._gallery_revision
