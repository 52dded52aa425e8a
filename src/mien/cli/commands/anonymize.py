"""The `anonymize` command."""

from contextlib import nullcontext
from typing import Annotated

import typer

import mien
from mien.cli.options import GalleryOption, OutputOption, inject_engine, open_gallery
from mien.cli.output import format_count, print_line, show_progress
from mien.engine import Engine

app = typer.Typer()


@app.command("anonymize")
@inject_engine
def anonymize_file(
    engine: Engine,
    source: Annotated[str, typer.Argument(metavar="IN", description="An image or a video file.")],
    output: OutputOption,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", description="Leave this enrolled person visible. Repeatable."),
    ] = None,
    location: GalleryOption = None,
) -> None:
    """Hide the faces in an image or a video, and drop all metadata."""
    with open_gallery(location, engine) if keep else nullcontext() as gallery, show_progress("Anonymizing") as progress:
        result = mien.anonymize(engine, source, output, gallery=gallery, keep=keep or (), progress=progress)
    face_count = format_count(result.count, "possible face")
    print_line(f"Wrote {output}, with {face_count} hidden. Review it before you share it.")
