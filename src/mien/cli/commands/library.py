"""The photo library's commands: `index`, `find` and `tag`."""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer

import mien
from mien.cli.batch import RayOption, exit_on_failures
from mien.cli.options import GalleryOption, JsonOption, inject_engine, open_gallery
from mien.cli.output import ResultPrinter, format_count, print_line, print_warning, show_progress
from mien.engine import Engine
from mien.errors import MienError

app = typer.Typer()


@app.command("index")
@inject_engine
def index_directories(
    engine: Engine,
    directories: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[DIRECTORY]...", description="Directories to add. With none, those added before are updated."
        ),
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", description="Remove these directories from the library.")] = False,
    exclude: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN", description="Skip matching names or paths, now and in later runs. May be repeated."
        ),
    ] = None,
    clear_excludes: Annotated[
        bool, typer.Option("--clear-excludes", description="Drop the earlier --exclude patterns.")
    ] = False,
    include_forgotten: Annotated[
        bool, typer.Option("--include-forgotten", description="Index again the faces that `forget` blocked.")
    ] = False,
    location: GalleryOption = None,
    ray_address: RayOption = None,
) -> None:
    """Add the faces in directories of images and videos to the photo library. The files are never changed."""
    directories = directories or []
    if remove and not directories:
        raise MienError("--remove requires at least one directory.")
    with open_gallery(location, engine, create=bool(directories) and not remove) as gallery:
        library = mien.Library(gallery)
        if remove:
            removed_count = sum(library.remove_folder(directory) for directory in directories)
            print_line(f"Removed {format_count(removed_count, 'file')} from the library.")
            return
        with show_progress("Finding faces") as advance:
            summary = library.index(
                directories,
                exclude=exclude or (),
                clear_excludes=clear_excludes,
                include_forgotten=include_forgotten,
                ray=ray_address,
                progress=advance,
            )
        unnamed_group_count = library.counts()["groups"]
    print_line(
        f"Read {format_count(summary.read, 'file')} with {format_count(summary.faces, 'face')}; "
        f"{summary.unchanged} unchanged, {summary.moved} moved, {summary.removed} removed."
    )
    if summary.skipped:
        print_line(f"Skipped: {', '.join(f'{count} {reason}' for reason, count in summary.skipped.items())}.")
    if summary.blocked:
        print_line(
            f"Blocked {format_count(summary.blocked, 'face')} of forgotten people; "
            "`mien index --include-forgotten` indexes them again."
        )
    if unnamed_group_count:
        print_warning(f"{format_count(unnamed_group_count, 'group')} to name; run `mien serve`, and open People.")
    exit_on_failures(summary.read + summary.unchanged + summary.moved, summary.unreadable)


@app.command("find")
@inject_engine
def find_photos(
    engine: Engine,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", description="People who must all be in the file.")
    ] = None,
    like: Annotated[Path | None, typer.Option(metavar="IMAGE", description="Find the person in this image.")] = None,
    since: Annotated[
        date | None,
        typer.Option(parser=date.fromisoformat, metavar="YYYY-MM-DD", description="Only files from this day on."),
    ] = None,
    until: Annotated[
        date | None,
        typer.Option(
            parser=date.fromisoformat, metavar="YYYY-MM-DD", description="Only files up to and including this day."
        ),
    ] = None,
    output_directory: Annotated[
        Path | None, typer.Option("--export", metavar="DIRECTORY", description="Also copy the original files here.")
    ] = None,
    location: GalleryOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the indexed images and videos that show all of these people."""
    if not (names or like or since or until):
        raise MienError("Give a name, --like IMAGE, --since or --until.")
    print_result = ResultPrinter(as_json)
    with open_gallery(location, engine) as gallery:
        library = mien.Library(gallery)
        if not library.folders():
            raise MienError("The library has no directories yet; add one with `mien index DIRECTORY`.")
        photos = library.find(*(names or []), like=like, since=since, until=until)
        for photo in photos:
            timestamp = "" if photo.moment is None else f"\t{photo.moment:.1f} s"
            print_result(photo.to_json(), f"{photo.path}{timestamp}")
        if output_directory:
            with show_progress("Copying") as advance:
                summary = library.export(photos, output_directory, progress=advance)
            print_warning(
                f"Copied {format_count(summary.copied, 'result')} to {output_directory}; "
                f"{summary.existing} already there."
            )
            exit_on_failures(summary.copied + summary.existing, summary.failed)


@app.command("tag")
@inject_engine
def write_tags(
    engine: Engine,
    lightroom: Annotated[bool, typer.Option("--lightroom", description="Write NAME.xmp, not NAME.jpg.xmp.")] = False,
    location: GalleryOption = None,
) -> None:
    """Write the library's names to XMP sidecars, for other photo programs. The images are never changed."""
    with open_gallery(location, engine) as gallery, show_progress("Writing tags") as advance:
        summary = mien.Library(gallery).tag(lightroom=lightroom, progress=advance)
    print_line(f"Updated the tags of {format_count(summary.written, 'image')}; {summary.unchanged} needed no change.")
    exit_on_failures(summary.written + summary.unchanged, summary.failed)
