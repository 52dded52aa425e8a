"""The engines, the thread pool and the progress reporting that every experiment uses."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from mien.batch import BatchRunner
from mien.engine import Engine
from mien.parallel import map_ordered

type StageCallback = Callable[[str, int], AbstractContextManager[Callable[..., object]]]
"""Takes a stage's description and item count. Its context yields a function to call after each item."""


def _ignore_stage(_description: str, _item_count: int) -> AbstractContextManager[Callable[..., object]]:
    return nullcontext(lambda *counts: None)


class ExperimentRunner(BatchRunner):
    """Runs the stages of an experiment on all CPUs.

    Args:
        create_engine: returns an engine, and takes the keyword argument `light`.
        open_stage: reports progress.
    """

    def __init__(
        self, create_engine: Callable[..., Engine] = Engine, open_stage: StageCallback = _ignore_stage
    ) -> None:
        super().__init__()
        self.create_engine = create_engine
        self._open_stage = open_stage

    def map_files[T, R](self, description: str, function: Callable[[T], R], items: Sequence[T]) -> dict[T, R]:
        """Map each of `items` to its result from `function`, in the stage `description`. Bad files are left out."""
        with self._open_stage(description, len(items)) as advance:
            return dict(self.map(function, items, advance))

    def map_tasks[T, R](self, description: str, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Return the result of `function` for each of `items`, in the stage `description`. Errors propagate."""
        results = []
        with self._open_stage(description, len(items)) as advance:
            for result in map_ordered(function, items):
                results.append(result)
                advance()
        return results
