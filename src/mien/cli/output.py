"""Terminal output. Results go to stdout; progress and warnings go to stderr."""

import csv
import json
import logging
import re
import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from mien import __version__
from mien.errors import MienError
from mien.io.spreadsheets import escape_formula

EXIT_PARTIAL_FAILURE = 1
EXIT_ERROR = 2

_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")
_BOX_COLUMNS = ("x0", "y0", "x1", "y1")


def _escape_control_characters(text: str) -> str:
    """Escape `text`, so that a file name cannot inject terminal control sequences or extra lines. Tabs are kept."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def print_line(text: str) -> None:
    """Print `text` to stdout, with control characters escaped."""
    print(_escape_control_characters(text))


def print_version() -> None:
    """Print the program's name and version to stdout."""
    print(f"mien {__version__}")


def print_warning(text: str) -> None:
    """Print `text` to stderr, with control characters escaped."""
    with suppress(OSError):  # a log file on a full disk must not abort the command
        print(f"mien: {_escape_control_characters(text)}", file=sys.stderr)


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return `count` followed by `singular` or `plural`. The default plural adds an "s"."""
    if count == 1:
        return f"{count} {singular}"
    return f"{count} {plural or singular + 's'}"


class StderrLogHandler(logging.Handler):
    """Prints log records as warnings."""

    def emit(self, record: logging.LogRecord) -> None:
        print_warning(record.getMessage())


class ResultPrinter:
    """Prints each result as one line of text, JSON or CSV.

    Args:
        as_json: Print JSON Lines.
        as_csv: Print CSV. The header is printed immediately.
        columns: The CSV columns. They can also name a record's box edges and pose angles.

    Raises:
        MienError: If both `as_json` and `as_csv` are set.
    """

    def __init__(self, as_json: bool, as_csv: bool = False, columns: Sequence[str] = ()) -> None:
        if as_json and as_csv:
            raise MienError("--json and --csv are mutually exclusive; choose one.")
        self._as_json = as_json
        self._csv_columns = columns if as_csv else ()
        # Ray replaces `sys.stdout`, so keep the original pipe. On a terminal, follow the progress bar's redirection.
        self._stream = None if sys.stdout.isatty() else sys.stdout
        if as_csv:
            print(",".join(columns))

    def __call__(self, record: Mapping[str, Any], text: str) -> None:
        """Print `record` as JSON or CSV if either was chosen, and otherwise `text`."""
        if self._as_json:
            print(json.dumps(record, ensure_ascii=False), file=self._stream)
        elif self._csv_columns:
            self._print_csv_row(record)
        else:
            print(_escape_control_characters(text), file=self._stream)

    def _print_csv_row(self, record: Mapping[str, Any]) -> None:
        box_fields = dict(zip(_BOX_COLUMNS, record.get("box", ()), strict=False))
        fields = {**record, **box_fields, **record.get("pose", {})}
        writer = csv.writer(self._stream or sys.stdout, lineterminator="\n")
        writer.writerow(escape_formula(fields.get(column)) for column in self._csv_columns)


@contextmanager
def show_progress(description: str, total: int | None = None) -> Generator[Callable[..., object]]:
    """Show a progress bar if stderr is a terminal.

    Args:
        description: The bar's label.
        total: The number of items, if known. A single item gets no bar.

    Yields:
        A function to call once for each item, optionally with the completed count and an updated total.
    """
    if not sys.stderr.isatty() or total == 1:
        yield lambda *counts: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as progress_bar:
        task_id = progress_bar.add_task(description, total=total)
        yield lambda completed_count=None, total=None: progress_bar.update(task_id, advance=1, total=total)
