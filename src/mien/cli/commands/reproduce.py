"""The `reproduce` command."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

import typer

import mien
from mien.cli.output import ResultPrinter, print_line, print_warning, show_progress
from mien.errors import MienError

app = typer.Typer()


@app.command("reproduce")
def reproduce_paper(
    method: Annotated[
        Literal["cylinder", "ica", "kpca", "low-light", "aam"], typer.Argument(description="The paper's method.")
    ],
    data: Annotated[
        Path,
        typer.Option(
            metavar="DIRECTORY",
            description="Contains the public dataset, or your own images in a subdirectory for each person.",
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", description="The HTML report. By default, mien-METHOD.html.")
    ] = None,
    pack: Annotated[
        str, typer.Option(description="The models that detect faces, and embed them in low-light.")
    ] = "builtin",
    detector: Annotated[Path | None, typer.Option(description="A detector to use instead of the pack's.")] = None,
    as_json: Annotated[bool, typer.Option("--json", description="Print one JSON object for each table.")] = False,
) -> None:
    """Run a paper's experiment, print Mien's results beside the paper's, and write a report with figures.

    Datasets: Pointing'04 for cylinder, CBCL for ica, ORL for kpca, LFW for low-light, LFPW and Pointing'04 for aam.
    """
    # SciPy, scikit-learn and Matplotlib are slow to import, and `mien --help` imports this module.
    from mien.cli.batch import exit_on_failures
    from mien.reproduction.report import write_report
    from mien.reproduction.results import Reproduction
    from mien.reproduction.runner import ExperimentRunner

    output = output or Path(f"mien-{method}.html")
    if output.suffix.lower() not in (".html", ".htm"):
        raise MienError(f"--output must end in .html, got {output}.")
    runner = ExperimentRunner(partial(mien.Engine, pack, detector=detector), _open_stage)
    experiment = import_module(f"mien.reproduction.{method.replace('-', '_')}")
    reproduction: Reproduction = experiment.run_experiment(data, runner)

    if as_json:
        context = {"method": method, "data": reproduction.data, "paper_data": reproduction.paper_data}
        for table in reproduction.tables:
            ResultPrinter(as_json)(context | table.to_json(), "")
    else:
        for line in reproduction.format_lines():
            print_line(line)
    write_report(output, reproduction)
    print_warning(f"The report is in {output}.")
    exit_on_failures(runner.success_count, runner.failure_count)


def _open_stage(description: str, item_count: int) -> AbstractContextManager[Callable[..., object]]:
    """Show a progress bar for the stage `description` of `item_count` items, or print a line where none is shown."""
    if item_count == 1 or (item_count and not sys.stderr.isatty()):
        print_warning(f"{description} ({item_count})...")
    return show_progress(description, item_count)
