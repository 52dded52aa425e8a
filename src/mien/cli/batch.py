"""Batch processing with a progress bar and an exit code."""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated

import typer

from mien.batch import BatchRunner
from mien.cli.output import EXIT_ERROR, EXIT_PARTIAL_FAILURE, show_progress

RayOption = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", description="Distribute the images over this Ray cluster.")
]


def exit_on_failures(success_count: int, failure_count: int) -> None:
    """Exit if `failure_count` is positive: with code 2 if `success_count` is 0, and otherwise with code 1."""
    if failure_count:
        raise typer.Exit(EXIT_PARTIAL_FAILURE if success_count else EXIT_ERROR)


class CommandBatch(BatchRunner):
    """A `BatchRunner` that reports to the terminal."""

    def map_with_progress[Item, Result](
        self, description: str, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[tuple[Item, Result]]:
        """Apply `function` to `items` as `map` does, with a progress bar labelled `description`."""
        with show_progress(description, len(items)) as advance:
            yield from self.map(function, items, advance)

    def exit_on_failures(self) -> None:
        """Exit with code 1 if some items failed, or with code 2 if all did."""
        exit_on_failures(self.success_count, self.failure_count)
