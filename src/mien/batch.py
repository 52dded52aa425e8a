"""Parallel processing of many files, on local threads or a Ray cluster. A bad file is reported and skipped."""

import errno
import logging
import os
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path

from mien.errors import FaceError, MienError, PictureError, check_type
from mien.io.discovery import find_images
from mien.io.images import LazyImage
from mien.parallel import create_worker_pool, map_ordered

type ProgressCallback = Callable[[int, int], object]
"""Called after each item with the completed count and the total count."""

_MAX_TASK_RETRIES = 10
_CLUSTER_FAILURE = "The Ray cluster failed ({}); check that every node has this version of Mien."
logger = logging.getLogger(__name__)


def list_images(paths: Sequence[Path], exclude_directory: Path | None = None) -> list[Path]:
    """Return the images under `paths` and outside `exclude_directory`. Raises `MienError` if there are none."""
    image_paths = list(find_images(paths, exclude_directory=exclude_directory))
    if not image_paths:
        raise MienError(f"There are no images in {', '.join(map(str, paths))}; check the path.")
    return image_paths


class RayCluster:
    """A connection to the Ray cluster at `address`. Images are sent to the nodes, so these need no shared disk."""

    def __init__(self, address: str) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        try:
            import ray
        except ImportError as error:
            raise MienError("--ray needs Mien's `ray` extra; install it.") from error
        try:
            ray.init(address, ignore_reinit_error=True, log_to_driver=False, logging_level="ERROR")
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise MienError(f"No Ray cluster answers at {address} ({error}); check the address.") from error
        self._ray = ray
        self._task = ray.remote(max_retries=_MAX_TASK_RETRIES)(_run_remote_job)
        self.max_concurrency = 2 * max(1, int(ray.cluster_resources().get("CPU", 1)))

    @contextmanager
    def open_session(self) -> Generator[None]:
        """Redirect stdout, where Ray's status messages would mix with the results, and disconnect on exit."""
        with redirect_stdout(sys.stderr):
            try:
                yield
            finally:
                self._ray.shutdown()

    def wrap_remote[R](self, job: Callable[[LazyImage], R]) -> Callable[[LazyImage], R]:
        """Return a function that runs `job` on the cluster. If its node fails, Ray retries on another."""

        def call_remote(image: LazyImage) -> R:
            try:
                result: R = self._ray.get(self._task.remote(job, image.encoded, image.path and image.path.absolute()))
            except MienError as error:  # Ray raises a dynamic subclass, with the original exception as `cause`
                raise getattr(error, "cause", error) from None
            except self._ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, self._ray.exceptions.RayError):
                    raise MienError(_CLUSTER_FAILURE.format(type(error.cause).__name__)) from error
                raise error.cause from None  # raised by `job` for this image, so the batch continues
            except self._ray.exceptions.RayError as error:
                raise MienError(_CLUSTER_FAILURE.format(type(error).__name__)) from error
            return result

        return call_remote


def _run_remote_job[R](job: Callable[[LazyImage], R], encoded: bytes, path: Path) -> R:
    """Run `job` on a node, single-threaded, on the `encoded` image that was read from `path`."""
    image = LazyImage(encoded)
    image.path = path
    image.label = str(path)
    with create_worker_pool(1) as pool:
        return pool.submit(job, image).result()


def describe_file_error(path: object, error: Exception) -> str:
    """Return a message that names `path`, the file whose processing raised `error`.

    Raises:
        Exception: `error` itself if it is not specific to the file: a failed gallery, model, Ray cluster or output.
    """
    if isinstance(error, PictureError | FaceError):
        return str(error) if Path(str(path)).name in str(error) else f"{path}: {error}"
    if isinstance(error, MienError | BrokenPipeError) or getattr(error, "errno", None) == errno.ENOSPC:
        raise error
    logger.debug("Traceback for %s", path, exc_info=error)
    return f"{path} cannot be processed ({type(error).__name__}: {error}); check the file."


class BatchRunner:
    """Maps a function over files, and counts successes and failures.

    Args:
        ray: the address of a Ray cluster on which jobs from `wrap_remote` run, or None to run them locally.
    """

    def __init__(self, ray: str | None = None) -> None:
        check_type(ray, str | None, "`ray` as the cluster's address in a string")
        self.success_count = 0
        self.failure_count = 0
        self._cluster = RayCluster(ray) if ray else None

    def wrap_remote[R](self, job: Callable[[LazyImage], R]) -> Callable[[LazyImage], R]:
        """Return a function that runs `job` on the cluster if there is one, and otherwise `job` itself."""
        return self._cluster.wrap_remote(job) if self._cluster else job

    def map[T, R](
        self, function: Callable[[T], R], items: Sequence[T], progress: ProgressCallback | None = None
    ) -> Generator[tuple[T, R]]:
        """Yield (item, `function(item)`) for `items` in order, and call `progress` after each.

        An item whose error is specific to its file is logged, counted and skipped.
        """

        def process_item(item: T) -> R | MienError:
            try:
                return function(item)
            except Exception as error:  # a new error drops the traceback, which references the decoded image
                return MienError(describe_file_error(item[-1] if isinstance(item, tuple) else item, error))

        if not (progress is None or callable(progress)):
            raise MienError(f"Expected `progress` as a function of (done, total), got {type(progress).__name__}.")
        results = map_ordered(process_item, items, self._cluster.max_concurrency if self._cluster else None)
        with self._cluster.open_session() if self._cluster else nullcontext():
            for completed_count, (item, result) in enumerate(zip(items, results, strict=True), start=1):
                if progress:
                    progress(completed_count, len(items))
                if isinstance(result, MienError):
                    self.record_failure(result)
                else:
                    self.success_count += 1
                    yield item, result

    def record_failure(self, error: MienError | str) -> None:
        """Log `error` as a warning, and count one failure."""
        logger.warning("%s", error)
        self.failure_count += 1
