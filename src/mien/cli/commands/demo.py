"""The `demo` command: enrolment and identification on the bundled sample images."""

import tempfile
from pathlib import Path

import typer

from mien.cli.annotation import AnnotationWriter, DrawOption
from mien.cli.commands.identify import format_identification, make_box_label
from mien.cli.options import inject_engine, open_gallery
from mien.cli.output import print_line
from mien.engine import Engine
from mien.io.discovery import find_images, find_labeled_images
from mien.io.images import LazyImage

_SAMPLES_DIRECTORY = Path(__file__).parents[2] / "samples"

app = typer.Typer()


@app.command("demo")
@inject_engine
def run_demo(engine: Engine, draw_directory: DrawOption = None) -> None:
    """Enrol two sample people and find them in other photographs. Your own gallery is not touched."""
    probe_directory = _SAMPLES_DIRECTORY / "photos"
    annotation_writer = AnnotationWriter(draw_directory, [probe_directory])
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        open_gallery(f"{temporary_directory}/demo.db", engine, create=True) as gallery,
    ):
        print_line("$ mien enroll people/")
        for name, path in find_labeled_images(_SAMPLES_DIRECTORY / "people"):
            print_line(f"{path.name}\t{gallery.enroll(name, path).name}")
        print_line("")
        print_line("$ mien identify photos/")
        for path in find_images([probe_directory]):
            image = LazyImage(path)
            identifications = gallery.identify(image)
            annotation_writer.save_image(image, map(make_box_label, identifications))
            for identification in identifications:
                print_line(format_identification(path.name, identification))
    print_line("")
    print_line("A score of 3 means that 1 stranger in 1,000 would look this alike; 4 means 1 in 10,000, and so on.")
    print_line(f"The photographs are public domain; they and their credits are in {_SAMPLES_DIRECTORY}.")
    if draw_directory:
        print_line(f"The marked images are in {draw_directory}.")
    else:
        print_line("Add --draw DIR to see the faces marked.")
