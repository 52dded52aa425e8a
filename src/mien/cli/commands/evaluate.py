"""The `evaluate` command."""

from pathlib import Path
from typing import Annotated

import typer

import mien
from mien.cli.options import JsonOption, inject_engine
from mien.cli.output import ResultPrinter, print_line, print_warning, show_progress
from mien.engine import Engine
from mien.evaluation.summary import format_summary

app = typer.Typer()


@app.command("evaluate")
@inject_engine
def evaluate_dataset(
    engine: Engine,
    source: Annotated[
        Path,
        typer.Argument(
            metavar="DIRECTORY|PAIRS", description="A subdirectory per person, LFW's pairs.txt, or a CSV of pairs."
        ),
    ],
    report: Annotated[Path, typer.Option("--output", "--report", "-o", description="The HTML report to write.")] = Path(
        "mien-report.html"
    ),
    pictures: Annotated[
        Path | None, typer.Option(description="The directory of a pair list's images, if not its own.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Measure error rates on your own labelled images."""
    with show_progress("Analysing") as advance:
        summary = mien.evaluate(engine, source, pictures=pictures, output=report, progress=advance)
    if as_json:
        ResultPrinter(as_json)(summary, "")
    else:
        for metric, value in format_summary(summary):
            print_line(f"{metric:<20}{value}")
    print_warning(f"The report is in {report}.")
