"""Storage of visits in the library, and their deletion by age and by total size."""

import logging
import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager
from datetime import timedelta

from mien.arrays import ImageArray
from mien.cameras.config import LivenessMode, RetentionConfig
from mien.cameras.visits import ActiveVisit
from mien.errors import MienError
from mien.gallery.gallery import Gallery
from mien.library.library import Library
from mien.library.types import Visit

_RESERVED_BYTES = 400_000  # a visit is stored before older ones are deleted
_RETENTION_INTERVAL_SECONDS = 60
logger = logging.getLogger(__name__)


class VisitRecorder:
    """Stores visits in the library of `gallery`, within the limits of `retention`."""

    def __init__(self, gallery: Gallery, retention: RetentionConfig) -> None:
        self.gallery = gallery
        self.library = Library(gallery)
        self._unnamed_period = timedelta(retention.unnamed_days)
        self._named_period = timedelta(retention.named_days)
        self._max_bytes = int(retention.megabytes * 10**6) - _RESERVED_BYTES
        self._lock = threading.RLock()  # another camera must not delete a visit before `record_visit` has read it back

    def record_visit(
        self, camera_name: str, visit: ActiveVisit, pixels: ImageArray, frame_jpeg: bytes, liveness_mode: LivenessMode
    ) -> Visit:
        """Store `visit` to `camera_name`, with its face cropped from `pixels`, and `frame_jpeg` as its frame.

        `liveness_mode` is the camera's setting.
        """
        start, end = visit.utc_interval
        face = visit.aggregate_face
        with self._lock:
            stored_visit = self.library.record(
                camera_name,
                pixels,
                face,
                start=start,
                end=end,
                name=visit.name,
                score=visit.score,
                frame=frame_jpeg,
                key=visit.key,
                is_live=visit.is_live,
                is_liveness_required=liveness_mode == "require",
            )
            self.delete_expired_visits()
        return stored_visit

    def delete_expired_visits(self) -> None:
        with self._lock:
            self.library.expire(unnamed=self._unnamed_period, named=self._named_period, max_bytes=self._max_bytes)


@contextmanager
def run_retention(delete_expired: Callable[[], None]) -> Generator[None]:
    """Call `delete_expired` in a thread, immediately and then every minute, until the block exits."""
    stop_event = threading.Event()

    def run_periodically() -> None:
        while True:
            try:
                delete_expired()
            except Exception as error:  # the thread must survive, or faces would be retained indefinitely
                logger.warning("Expired visits could not be deleted. %s", format_safe_error(error))
            if stop_event.wait(_RETENTION_INTERVAL_SECONDS):
                return

    thread = threading.Thread(target=run_periodically, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def format_safe_error(error: Exception) -> str:
    """Return a message for `error` that is safe to display. A third-party message may contain a URL or a password."""
    return str(error) if isinstance(error, MienError) else f"Unexpected {type(error).__name__}; please report it."
