"""Keeping a library current in the background, for the server."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Generator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any, Self

from mien.batch import ProgressCallback
from mien.errors import MienError
from mien.io.video import is_video
from mien.library.indexer import Indexer
from mien.library.library import Library
from mien.library.tagging import TagSummary
from mien.library.types import IndexSummary
from mien.library.watching import watch_directories

_MIN_SCAN_INTERVAL_SECONDS = 300
_MAX_SCAN_INTERVAL_SECONDS = 3600
_SCAN_CPU_FRACTION = 0.005  # of one core, for periodic scans that find no change
_DIRECTORY_CHECK_INTERVAL_SECONDS = 5
_MAX_IMMEDIATE_PATHS = 20
_BACKGROUND_NICENESS = 10
logger = logging.getLogger(__name__)


class ServiceState(StrEnum):
    """The job that is running or queued."""

    IDLE = "idle"
    INDEXING = "indexing"
    TAGGING = "tagging"


@dataclass(frozen=True)
class ServiceStatus:
    """A snapshot of a `LibraryService`.

    Attributes:
        state: the job that is running or queued.
        done, total: its progress, in files. `total` is 0 while directories are being listed.
        revision: grows whenever indexing may have changed the library.
        is_watching: whether file-system events are being received.
        error: the message of the latest job, if it failed.
        last_index, last_tag: the results of the latest complete scan, and of the latest tagging.
    """

    state: ServiceState = ServiceState.IDLE
    done: int = 0
    total: int = 0
    revision: int = 0
    is_watching: bool = False
    error: str | None = None
    last_index: IndexSummary | None = None
    last_tag: TagSummary | None = None


class LibraryService:
    """A context manager that indexes and tags a library on a low-priority thread.

    Args:
        library: the library. Only its recorded directories are read.
        watch: also scan at the start, on file-system events, and periodically, since network shares send no events.
    """

    def __init__(self, library: Library, *, watch: bool) -> None:
        self._library = library
        self._should_watch = watch
        self._stop_event = threading.Event()
        self._watch_attempted = threading.Event()
        self._condition = threading.Condition()  # guards the attributes below
        self._status = ServiceStatus()
        self._next_scan_time: float | None = None
        self._pending_paths: set[Path] = set()
        self._pending_tagging: Callable[[], None] | None = None
        self._threads = [threading.Thread(target=self._run_jobs, name="mien-library")]
        if watch:
            self._threads.append(threading.Thread(target=self._run_watcher, name="mien-watcher"))

    def __enter__(self) -> Self:
        if self._should_watch:
            self.request_scan()
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._condition:
            self._stop_event.set()
            self._watch_attempted.set()
            self._condition.notify()
        for thread in self._threads:
            thread.join()

    def get_status(self) -> ServiceStatus:
        """Return the current status."""
        return self._status

    def request_scan(self) -> None:
        """Queue a scan of all directories."""
        with self._queue_job(ServiceState.INDEXING):
            self._next_scan_time = time.monotonic()

    def request_tagging(self, *, lightroom: bool) -> None:
        """Queue `Library.tag` with `lightroom`. It runs after any queued indexing."""
        with self._queue_job(ServiceState.TAGGING):
            # In the caller's context, the audit log attributes the job to the caller.
            context = copy_context()
            self._pending_tagging = lambda: context.run(self._write_tags, lightroom=lightroom)

    @contextmanager
    def _queue_job(self, state: ServiceState) -> Generator[None]:
        """Lock the queue during the block, which adds a job of `state`, and then notify the job thread."""
        with self._condition:
            yield
            if self._status.state == ServiceState.IDLE:
                self._update_status(state=state)
            self._condition.notify()

    def _update_status(self, **changes: Any) -> None:
        with self._condition:
            self._status = replace(self._status, **changes)

    def _increment_revision(self) -> None:
        with self._condition:
            self._update_status(revision=self._status.revision + 1)

    def _run_jobs(self) -> None:
        if sys.platform == "linux":  # where a priority belongs to one thread, and its workers inherit it
            with suppress(OSError):
                os.nice(_BACKGROUND_NICENESS)
        if self._should_watch:  # the watcher's request for a scan then coincides with the first one
            self._watch_attempted.wait(_DIRECTORY_CHECK_INTERVAL_SECONDS)
        while job := self._wait_for_job():
            with self._record_errors():
                job()

    def _wait_for_job(self) -> Callable[[], None] | None:
        """Block until a job is due, and return it. Return None once the service stops."""
        with self._condition:
            while not self._stop_event.is_set():
                timeout = None if self._next_scan_time is None else self._next_scan_time - time.monotonic()
                if timeout is not None and timeout <= 0:
                    self._next_scan_time = None
                    self._pending_paths = set()
                    return self._start_job(ServiceState.INDEXING, self._scan_directories)
                if paths := self._pending_paths:
                    self._pending_paths = set()
                    return self._start_job(
                        ServiceState.INDEXING, partial(self._index_paths, paths, self._report_indexing)
                    )
                if job := self._pending_tagging:
                    self._pending_tagging = None
                    return self._start_job(ServiceState.TAGGING, job)
                self._update_status(state=ServiceState.IDLE, done=0, total=0)
                self._condition.wait(timeout)
        return None

    def _start_job(self, state: ServiceState, job: Callable[[], None]) -> Callable[[], None]:
        self._update_status(state=state, done=0, total=0, error=None)
        return job

    @contextmanager
    def _record_errors(self) -> Generator[None]:
        """Log an error in the block, and put it in the status, so that the thread continues with its next job."""
        try:
            yield
        except CancelledError:
            pass
        except Exception as error:
            logger.warning("The library was not updated: %s", error, exc_info=not isinstance(error, MienError))
            self._update_status(error=str(error))

    def _report_progress(self, done_count: int, total_count: int) -> None:
        self._update_status(done=done_count, total=total_count)

    def _report_indexing(self, done_count: int, total_count: int) -> None:
        self._report_progress(done_count, total_count)
        self._increment_revision()

    def _scan_directories(self) -> None:
        """Index all directories, and schedule the next scan so that listing them takes `_SCAN_CPU_FRACTION`."""
        start_cpu_seconds = time.thread_time()
        try:
            if directories := self._library.folders():  # `Library.index` would add an audit entry for every scan
                indexer = Indexer(self._library.gallery.session, None, self._report_indexing, self._stop_event)
                summary = indexer.index_directories(directories)
                self._update_status(last_index=summary)
                if self._status.total or summary.removed or summary.moved:
                    self._increment_revision()
        finally:
            interval = (time.thread_time() - start_cpu_seconds) / _SCAN_CPU_FRACTION
            interval = min(max(interval, _MIN_SCAN_INTERVAL_SECONDS), _MAX_SCAN_INTERVAL_SECONDS)
            with self._condition:
                if self._should_watch and self._next_scan_time is None:
                    self._next_scan_time = time.monotonic() + interval

    def _index_paths(self, paths: Collection[Path], progress: ProgressCallback | None = None) -> None:
        summary = self._library.index_paths(sorted(paths), progress=progress, cancel=self._stop_event)
        if summary.read or summary.unchanged or summary.moved or summary.removed:
            self._increment_revision()

    def _write_tags(self, *, lightroom: bool) -> None:
        def report_or_cancel(done_count: int, total_count: int) -> None:
            if self._stop_event.is_set():
                raise CancelledError
            self._report_progress(done_count, total_count)

        self._update_status(last_tag=self._library.tag(lightroom=lightroom, progress=report_or_cancel))

    def _run_watcher(self) -> None:
        """Watch the directories, and retry a failed watch with exponential backoff.

        A watch fails at the system's limit on watches, and on any access to a file whose name is not valid Unicode.
        """
        failure_count = 0
        while not self._stop_event.is_set():
            delay_seconds = _DIRECTORY_CHECK_INTERVAL_SECONDS
            with self._record_errors():
                try:
                    if directories := self._identify_directories():
                        self._handle_events(directories)
                        continue
                except (OSError, RuntimeError) as error:
                    if not failure_count:
                        logger.warning("File-system events failed (%s); meanwhile, only scans find new files.", error)
                        self.request_scan()
                    delay_seconds = min(delay_seconds * 2**failure_count, _MAX_SCAN_INTERVAL_SECONDS)
                    failure_count += 1
                finally:
                    self._update_status(is_watching=False)
            self._watch_attempted.set()
            self._stop_event.wait(delay_seconds)

    def _handle_events(self, directories: dict[Path, tuple[int, int]]) -> None:
        """Index the changes under `directories`, a result of `_identify_directories`, until that result changes."""
        check_time = time.monotonic()
        for paths in watch_directories(directories, self._stop_event):
            if not self._status.is_watching:
                self._update_status(is_watching=True)
                self.request_scan()  # finds the changes from before the watch was established
                self._watch_attempted.set()
            with self._record_errors():
                self._dispatch_paths([path for path in paths if not self._is_gallery_file(path)])
                if time.monotonic() > check_time + _DIRECTORY_CHECK_INTERVAL_SECONDS:
                    check_time = time.monotonic()
                    if self._identify_directories() != directories:
                        return

    def _dispatch_paths(self, paths: list[Path]) -> None:
        """Index `paths` at once if they are a few images, so that they do not wait for a long scan; else queue them."""
        if len(paths) > _MAX_IMMEDIATE_PATHS or any(os.path.isdir(path) or is_video(path) for path in paths):
            with self._queue_job(ServiceState.INDEXING):
                self._pending_paths.update(paths)
        elif paths:
            self._index_paths(paths)

    def _identify_directories(self) -> dict[Path, tuple[int, int]]:
        """Return the device and the inode of each of the library's directories that exists."""
        identities = {}
        for directory in self._library.folders():
            with suppress(OSError):
                status = directory.stat()
                identities[directory] = (status.st_dev, status.st_ino)
        return identities

    def _is_gallery_file(self, path: Path) -> bool:
        """Return True if `path` is the gallery or its journal, whose events indexing itself causes."""
        gallery_path = self._library.gallery.session.database.path
        return gallery_path is not None and f"{path.name}-".startswith(f"{gallery_path.name}-")
