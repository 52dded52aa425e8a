"""File-system events for a library's directories, reported once each file has stopped changing."""

import os
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

_SETTLE_SECONDS = 1  # a file that is still being copied is not reported
_DEBOUNCE_MILLISECONDS = 400
_STEP_MILLISECONDS = 100
_TIMEOUT_MILLISECONDS = 500


def watch_directories(directories: Iterable[Path], stop_event: threading.Event) -> Iterator[list[Path]]:
    """Yield the created, changed and deleted paths under `directories`, until `stop_event` is set.

    A list, which is often empty, is yielded about twice a second. The first one shows that the watch is established.

    Raises:
        OSError, RuntimeError: if the operating system refuses the watch, as when its limit on watches is reached.
    """
    import watchfiles

    # macOS reports resolved paths, but the library stores paths as the user gave them.
    roots = {os.path.realpath(directory): directory for directory in directories}
    event_times: dict[str, float] = {}
    for changes in watchfiles.watch(
        *roots,
        watch_filter=None,
        debounce=_DEBOUNCE_MILLISECONDS,
        step=_STEP_MILLISECONDS,
        stop_event=stop_event,
        rust_timeout=_TIMEOUT_MILLISECONDS,
        yield_on_timeout=True,
        force_polling=False,
        ignore_permission_denied=True,
    ):
        now = time.monotonic()
        for change, path in changes:
            if change != watchfiles.Change.modified or not os.path.isdir(path):  # a directory's entries have events
                event_times[path] = now
        settled_paths = [path for path, event_time in event_times.items() if now - event_time >= _SETTLE_SECONDS]
        for path in settled_paths:
            del event_times[path]
        yield [library_path for path in settled_paths for library_path in _to_library_paths(Path(path), roots)]


def _to_library_paths(path: Path, roots: dict[str, Path]) -> set[Path]:
    """Return the resolved `path` as it is named under each of `roots`, which are keyed by their resolved paths."""
    return {root / path.relative_to(resolved) for resolved, root in roots.items() if path.is_relative_to(resolved)}
