"""Thread-level parallelism: in a batch each image gets one thread, and a single image gets all CPUs."""

import math
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController

_MIN_CHUNK_SIZE = 2
_BUFFERED_TASKS_PER_WORKER = 3
_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
_CPU_QUOTA_FILENAMES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup versions 2 and 1

_thread_state = threading.local()
_blas_lock = threading.Lock()
_blas_limiters: dict[Any, Any] = {}
_blas_reference_count = 0


@cache
def get_cpu_count() -> int:
    """Return the number of CPUs available to this process, given its affinity mask and its container's CPU quota."""
    # `joblib.cpu_count` does the same, but its import takes a tenth of a one-image command's time.
    cpu_count = os.process_cpu_count() or 1
    for filenames in _CPU_QUOTA_FILENAMES:
        with suppress(OSError, ValueError):  # another cgroup version, or the quota is "max"
            quota, period = map(int, " ".join((_CGROUP_DIRECTORY / name).read_text() for name in filenames).split())
            if quota > 0:
                return min(cpu_count, math.ceil(quota / period))
    return cpu_count


def is_worker_thread() -> bool:
    """Return True in a worker-pool thread, where further parallelism would oversubscribe the CPUs."""
    return getattr(_thread_state, "is_worker", False)


def _set_worker_flag(is_worker: bool) -> None:
    _thread_state.is_worker = is_worker


def create_worker_pool(worker_count: int | None = None) -> ThreadPoolExecutor:
    """Create a pool of `worker_count` threads, by default one per CPU, in which `is_worker_thread` is True."""
    return ThreadPoolExecutor(worker_count or get_cpu_count(), "mien", _set_worker_flag, (True,))


def map_ordered[T, R](function: Callable[[T], R], items: Iterable[T], worker_count: int | None = None) -> Iterator[R]:
    """Apply `function` to `items` on `worker_count` threads, and yield the results in order, with bounded prefetch.

    If the iteration ends early, as on SIGTERM, the `map_ordered` calls inside `function` stop at their next item.

    Raises:
        CancelledError: if an enclosing `cancel_on` event is set.
    """
    worker_count = worker_count or get_cpu_count()
    stop_event = threading.Event()
    cancel_events = (*_get_cancel_events(), stop_event)

    def run_item(item: T) -> R:
        with cancel_on(*cancel_events):
            raise_if_cancelled()
            return function(item)

    pool = create_worker_pool(worker_count)
    try:
        yield from pool.map(run_item, items, buffersize=_BUFFERED_TASKS_PER_WORKER * worker_count)
    finally:
        stop_event.set()
        pool.shutdown(cancel_futures=True)


@contextmanager
def cancel_on(*events: threading.Event) -> Generator[None]:
    """Make `raise_if_cancelled` raise in this thread, and in its `map_ordered` workers, once any of `events` is set."""
    outer_events = _get_cancel_events()
    _thread_state.cancel_events = (*outer_events, *events)
    try:
        yield
    finally:
        _thread_state.cancel_events = outer_events


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if an event of an enclosing `cancel_on` is set."""
    if any(event.is_set() for event in _get_cancel_events()):
        raise CancelledError


def _get_cancel_events() -> tuple[threading.Event, ...]:
    return getattr(_thread_state, "cancel_events", ())


def map_chunks[T, R](function: Callable[[Sequence[T]], list[R]], items: Sequence[T]) -> list[R]:
    """Return `function(items)`, computed as one chunk per free CPU, which is faster than intra-op parallelism."""
    chunk_count = 1 if is_worker_thread() else min(get_cpu_count(), len(items) // _MIN_CHUNK_SIZE)
    if chunk_count < 2:
        return function(items)
    # Items are assigned round-robin, because expensive items are often adjacent.
    pool = _get_shared_pool(os.getpid())
    futures = [pool.submit(function, items[offset::chunk_count]) for offset in range(1, chunk_count)]
    _set_worker_flag(True)
    try:
        chunk_results = [function(items[::chunk_count]), *(future.result() for future in futures)]
    finally:
        _set_worker_flag(False)
    return [chunk_results[index % chunk_count][index // chunk_count] for index in range(len(items))]


@cache
def _get_shared_pool(process_id: int) -> ThreadPoolExecutor:
    """Return one pool per `process_id`, because threads do not survive a fork."""
    return create_worker_pool()


@contextmanager
def limit_blas_threads() -> Generator[None]:
    """Limit BLAS to one thread. After a product its idle threads spin, which halves the speed of the next inference.

    The limit is process-wide, so it is reference-counted: the last context to exit restores the original setting.
    """
    global _blas_reference_count
    with _blas_lock:
        libraries = _find_blas_libraries("scipy.linalg" in sys.modules)
        if libraries not in _blas_limiters:
            _blas_limiters[libraries] = libraries.limit(limits=1, user_api="blas")
        _blas_reference_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_reference_count -= 1
            while _blas_limiters and not _blas_reference_count:
                _, limiter = _blas_limiters.popitem()
                limiter.restore_original_limits()


@cache
def _find_blas_libraries(has_scipy: bool) -> Any:
    """Return the loaded BLAS libraries. The search is slow; `has_scipy` repeats it once SciPy has loaded its own."""
    return ThreadpoolController().select(user_api="blas")
