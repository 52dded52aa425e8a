"""The `train eigenfaces` and `frontalize` commands."""

from pathlib import Path
from typing import Annotated

import typer

from mien.arrays import ImageArray
from mien.classic.cylinder.eigenfaces import DEFAULT_COMPONENT_COUNT, Eigenfaces
from mien.classic.cylinder.pack import crop_training_face
from mien.classic.cylinder.warp import WarpMode
from mien.cli.batch import CommandBatch
from mien.cli.groups import train_app
from mien.cli.options import JsonOption, OutputOption, inject_engine
from mien.cli.output import ResultPrinter, format_count, print_line
from mien.engine import Engine
from mien.io.discovery import find_labeled_images
from mien.io.drawing import save_image
from mien.io.files import check_output_is_not_input
from mien.io.images import RESTORED_MARKER, LazyImage
from mien.restoration.frontal import FrontalizationMethod, frontalize

app = typer.Typer()

WarpOption = Annotated[WarpMode, typer.Option(description="The rotation to compensate: none, yaw, or yaw and pitch.")]


@train_app.command("eigenfaces")
@inject_engine
def train_eigenfaces(
    engine: Engine,
    directory: Annotated[Path, typer.Argument(description="A directory with one subdirectory or image per person.")],
    output: OutputOption,
    components: Annotated[
        int, typer.Option(ge=2, description="The maximum number of eigenfaces.")
    ] = DEFAULT_COMPONENT_COUNT,
    warp: WarpOption = "yaw",
    test: Annotated[
        Path | None, typer.Option(description="Other images of these people: count those nearest to their own mean.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train eigenfaces on heads that are frontalized with a cylinder, for `--pack`."""
    training_images = find_labeled_images(directory)
    test_images = find_labeled_images(test) if test else []
    for _, path in (*training_images, *test_images):
        check_output_is_not_input(path, output)

    def load_crop(labeled_image: tuple[str, Path]) -> ImageArray:
        image = LazyImage(labeled_image[1])
        return crop_training_face(image, engine.main_face(image).landmarks, warp)

    batch = CommandBatch()
    names = []
    crops = []
    for (name, _), crop in batch.map_with_progress("Reading", load_crop, training_images):
        names.append(name)
        crops.append(crop)
    model = Eigenfaces.fit(crops, names, components, warp)
    model.save(output)

    component_count = len(model.subspace.variances)
    record = {"model": str(output), "faces": len(crops), "people": len(model.people), "components": component_count}
    people_text = format_count(len(model.people), "person", "people")
    text = f"Wrote {output}: {format_count(component_count, 'eigenface')} from {len(crops)} faces of {people_text}."
    if test_images:
        results = batch.map_with_progress("Testing", load_crop, test_images)
        correct_count = sum(model.nearest([crop]) == [name] for (name, _), crop in results)
        record |= {"tested": len(test_images), "right": correct_count}
        text += f" Nearest to their own mean: {correct_count} of {format_count(len(test_images), 'test image')}."
    ResultPrinter(as_json)(record, text)
    batch.exit_on_failures()


@app.command("frontalize")
@inject_engine
def frontalize_image(
    engine: Engine,
    source: Annotated[Path, typer.Argument(metavar="IN", description="An image.")],
    output: OutputOption,
    warp: WarpOption = "pitch",
    method: Annotated[
        FrontalizationMethod,
        typer.Option(description="surface uses a mean 3D face and mirrors the hidden side; published uses a cylinder."),
    ] = "surface",
) -> None:
    """Turn each face to the front. This is for viewing; recognition does not need it."""
    check_output_is_not_input(source, output)
    image = LazyImage(source)
    pixels = frontalize(engine, image, warp, method=method)
    save_image(pixels, output, RESTORED_MARKER if image.is_restored else "", icc_profile=image.icc_profile)
    print_line(f"Wrote {output}.")
