"""Bounded latency for live streams that arrive faster than they are decoded or analysed."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from queue import Empty, Queue, ShutDown
from typing import Any

from mien.errors import PictureError

MAX_LAG_SECONDS = 0.5
MAX_BUFFERED_PACKETS = 1000
_MIN_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 15


def drop_stale_packets(packets: Iterator[Any]) -> Generator[Any]:
    """Yield `packets`, skipping to the newest key frame whenever the consumer lags by more than `MAX_LAG_SECONDS`.

    A thread receives the packets, because their age is not observable while they wait in the socket buffer.
    Decoding can resume only at a key frame, so the lag is bounded by about one key frame interval.
    """
    buffer = deque[tuple[float, Any]](maxlen=MAX_BUFFERED_PACKETS)  # (arrival time, packet)
    condition = threading.Condition()
    stop_event = threading.Event()
    is_exhausted = False
    receive_error: Exception | None = None

    def receive_packets() -> None:
        nonlocal is_exhausted, receive_error
        try:
            while not stop_event.is_set() and (packet := next(packets, None)) is not None:
                with condition:
                    if packet.is_keyframe and buffer and time.monotonic() - buffer[0][0] > MAX_LAG_SECONDS:
                        buffer.clear()
                    buffer.append((time.monotonic(), packet))
                    condition.notify()
        except Exception as error:  # re-raised in the consumer's thread, after the buffered packets
            receive_error = error
        with condition:
            is_exhausted = True
            condition.notify()

    thread = threading.Thread(target=receive_packets, daemon=True)
    thread.start()
    try:
        while True:
            with condition:
                condition.wait_for(lambda: buffer or is_exhausted)
                if not buffer:
                    break
                _, packet = buffer.popleft()
            yield packet
        if receive_error:
            raise receive_error
    finally:
        stop_event.set()
        thread.join()  # the container must not be closed during a read


def read_latest[T](
    connections: Iterator[Generator[T]],
    on_disconnect: Callable[[PictureError | None], None],
    timeout_seconds: float | None,
    first_item: T | None = None,
) -> Generator[T | None]:
    """Yield the newest item of a live source. A thread keeps reading, so a slow consumer skips items.

    Args:
        connections: an endless iterator of connections. When one ends, the next is read, with exponential backoff.
        on_disconnect: called with the connection's error, or with None if it ended normally.
        timeout_seconds: None is yielded when no item arrives for this long.
        first_item: an item that the caller has already read from the first connection.
    """
    from tenacity import Retrying, retry_if_result, wait_exponential  # slow to import

    slot = Queue[T | Exception]()
    stop_event = threading.Event()

    def replace_item(item: T | Exception) -> None:
        with suppress(Empty):
            slot.get_nowait()
        slot.put(item)

    def sleep_unless_stopped(seconds: float) -> None:
        if stop_event.wait(seconds):
            raise ShutDown

    def read_connection() -> int:
        item_count = 0
        try:
            with closing(next(connections)) as items:
                for item in items:
                    replace_item(item)
                    item_count += 1
            on_disconnect(None)
        except PictureError as error:
            on_disconnect(error)
        return item_count

    def read_forever() -> None:
        retrying = Retrying(
            retry=retry_if_result(lambda item_count: item_count == 0),
            wait=wait_exponential(_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS),
            sleep=sleep_unless_stopped,
        )
        try:
            while True:
                retrying(read_connection)
                sleep_unless_stopped(_MIN_BACKOFF_SECONDS)
        except Exception as error:  # re-raised in the consumer's thread, unless that has shut the queue down
            with suppress(ShutDown):
                replace_item(error)

    if first_item is not None:
        slot.put(first_item)
    threading.Thread(target=read_forever, daemon=True).start()
    try:
        while True:
            try:
                latest = slot.get(timeout=timeout_seconds)
            except Empty:
                latest = None
            if isinstance(latest, Exception):
                raise latest
            yield latest
    finally:
        slot.shutdown(immediate=True)
        stop_event.set()
