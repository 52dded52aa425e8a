"""The `cluster` command."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

import mien
from mien.cli.batch import RayOption, exit_on_failures
from mien.cli.options import GalleryOption, JsonOption, get_default_gallery_path, inject_engine, open_gallery
from mien.cli.output import ResultPrinter, format_count, print_line, print_warning, show_progress
from mien.engine import Engine
from mien.errors import MienError

app = typer.Typer()


@app.command("cluster")
@inject_engine
def cluster_images(
    engine: Engine,
    folders: Annotated[
        list[Path] | None, typer.Argument(metavar="DIRECTORY...", description="Directories of images.")
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", description="The directory for index.html and the groups' face crops.")
    ] = Path("mien-groups"),
    xmp: Annotated[
        bool, typer.Option("--xmp", description="Write NAME.jpg.xmp sidecars with the faces, as digiKam names them.")
    ] = False,
    lightroom: Annotated[
        bool, typer.Option("--lightroom", description="Write NAME.xmp sidecars, as Lightroom names them.")
    ] = False,
    clear_cache: Annotated[
        bool, typer.Option("--clear-cache", description="Erase the faces cached by earlier runs.")
    ] = False,
    location: GalleryOption = None,
    as_json: JsonOption = False,
    ray: RayOption = None,
) -> None:
    """Group an unlabelled collection by person. The images are never modified."""
    if clear_cache:
        from mien.library.erasure import clear_cluster_cache  # SQLAlchemy is slow to import

        clear_cluster_cache()
        print_warning("The cache of faces is empty.")
    if not folders:
        if clear_cache:
            return
        raise MienError("Give a directory of images to group.")
    gallery_context = (
        open_gallery(location, engine) if location or get_default_gallery_path().exists() else nullcontext()
    )
    with gallery_context as gallery, show_progress("Finding faces") as advance:
        result = mien.cluster(
            engine, folders, gallery=gallery, output=output, xmp=xmp, lightroom=lightroom, ray=ray, progress=advance
        )
    groups = result.groups
    for group in groups:
        if as_json:
            for record in group.to_records():
                ResultPrinter(as_json)(record, "")
        elif group.title:
            print_line(f"{group.title}\t{format_count(len(group.faces), 'face')}\t{group.faces[0].path}")
    if xmp or lightroom:
        print_warning(f"Wrote {format_count(result.sidecars, 'sidecar')}.")
    ungrouped_count = sum(group.number is None for group in groups)
    summary = f"{format_count(len(groups) - ungrouped_count, 'group')}, and {format_count(ungrouped_count, 'face')}"
    print_warning(f"{summary} alone; open {output / 'index.html'}.")
    exit_on_failures(result.read, result.unreadable)
