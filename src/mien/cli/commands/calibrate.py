"""The `calibrate` command."""

from pathlib import Path
from typing import Annotated

import typer

import mien
from mien.cli.options import JsonOption, inject_engine
from mien.cli.output import ResultPrinter, print_line, show_progress
from mien.engine import Engine
from mien.errors import MienError
from mien.scoring.defaults import reset_user_calibration

app = typer.Typer()


@app.command("calibrate")
@inject_engine
def calibrate_scores(
    engine: Engine,
    folder: Annotated[
        Path | None, typer.Argument(description="A directory with one subdirectory or image per person.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", description="Write a file for --calibration, and leave the default as it is."),
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", description="Go back to the pack's own scores.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Calibrate the scores on your own people and cameras. The result becomes this pack's default."""
    if reset:
        reset_user_calibration(engine.pack)
        return print_line(f"The pack {engine.pack.name} uses its own scores.")
    if folder is None:
        raise MienError("Give a directory of people to calibrate on, or --reset.")
    with show_progress("Analysing") as advance:
        result = mien.calibrate(engine, folder, output=output, progress=advance)
    record = {
        "path": str(result.path),
        "people": result.people,
        "faces": result.faces,
        "fmr_before": result.rate_before,
        "fmr_after": result.rate_after,
        "fmr_interval": result.interval,
        "loosened": result.loosened,
    }
    text = (
        "Strangers accepted at score 3: {fmr_before:.3%} before, {fmr_after:.3%} now "
        "(95% interval {fmr_interval[0]:.3%} to {fmr_interval[1]:.3%}). "
        + ("" if result.loosened else "These images do not prove that looser scores are safe. ")
        + "Wrote {path}."
    )
    return ResultPrinter(as_json)(record, text.format_map(record))
