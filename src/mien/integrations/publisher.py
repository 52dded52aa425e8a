"""Ordered event delivery from a background thread, so that a slow or unavailable receiver never blocks analysis."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import ShutDown
from typing import Any, Self

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from mien.errors import MienError

TIMEOUT_SECONDS = 5
MAX_EVENT_AGE_SECONDS = 10
MAX_QUEUED_EVENTS = 200
MIN_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 5
logger = logging.getLogger(__name__)


class EventPublisher(ABC):
    """A bounded event queue that delivers while its `with` block runs.

    A full queue drops its oldest event. After `MAX_EVENT_AGE_SECONDS`, only an appearance is delivered, marked `late`.

    Attributes:
        problem: the error of the last attempt, or None if it succeeded.
    """

    def __init__(self) -> None:
        self.problem: str | None = None
        self._events = deque[tuple[float, Mapping[str, Any]]](maxlen=MAX_QUEUED_EVENTS)  # (enqueue time, event)
        self._condition = threading.Condition()
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Deliver the queued events, stopping at the first failure."""
        with self._condition:
            self._is_closing = True
            self._condition.notify_all()
        self._thread.join()

    def publish_event(self, event: Mapping[str, Any]) -> None:
        """Queue `event` for delivery, without blocking."""
        with self._condition:
            self._events.append((time.monotonic(), event))
            self._condition.notify_all()

    @abstractmethod
    def _deliver_event(self, event: Mapping[str, Any]) -> None:
        """Send `event`, and raise `MienError` if it should be retried."""

    @abstractmethod
    def _deliver_until_closed(self) -> None:
        """Deliver events until the publisher is closing and its queue is empty."""

    def _run(self) -> None:
        with suppress(ShutDown):
            self._deliver_until_closed()

    def _deliver_oldest_event(self) -> None:
        entry = self._events[0]
        enqueue_time, event = entry
        if time.monotonic() - enqueue_time < MAX_EVENT_AGE_SECONDS:
            self._deliver_event(event)
        elif event["event"] == "appearance":
            self._deliver_event({**event, "late": True})
        with self._condition:
            if self._events[0] is entry:  # a full queue may have dropped it meanwhile
                self._events.popleft()

    def _set_problem(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            logger.warning("%s", problem)
        self.problem = problem

    def _call_with_retries(self, function: Callable[[], None]) -> None:
        """Call `function`, with exponential backoff after each `MienError`, until it succeeds."""

        def report_failure(state: RetryCallState) -> None:
            self._set_problem(str(state.outcome and state.outcome.exception()))

        Retrying(
            retry=retry_if_exception_type(MienError),
            wait=wait_exponential(MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS),
            before_sleep=report_failure,
            sleep=self._sleep_unless_closing,
        )(function)

    def _sleep_unless_closing(self, seconds: float) -> None:
        """Wait for `seconds`, and raise `ShutDown` if the publisher closes first."""
        with self._condition:
            if self._condition.wait_for(lambda: self._is_closing, seconds):
                raise ShutDown
