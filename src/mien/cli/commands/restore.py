"""The `enhance`, `restore` and `train kpca` commands."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

import mien
from mien.batch import list_images
from mien.cli.batch import CommandBatch
from mien.cli.groups import train_app
from mien.cli.options import JsonOption, OutputOption, inject_engine
from mien.cli.output import ResultPrinter, format_count, print_line, print_warning
from mien.engine import Engine
from mien.io.drawing import save_image
from mien.io.files import check_output_is_not_input
from mien.io.images import RESTORED_MARKER, LazyImage

app = typer.Typer()


@app.command("enhance")
@inject_engine
def enhance_image(
    engine: Engine, source: Annotated[Path, typer.Argument(metavar="IN", description="An image.")], output: OutputOption
) -> None:
    """Brighten and denoise a dark image. Recognition does not need this."""
    check_output_is_not_input(source, output)
    image = LazyImage(source)
    pixels = mien.enhance(engine, image)
    save_image(pixels, output, RESTORED_MARKER if image.is_restored else "", icc_profile=image.icc_profile)
    print_line(f"Wrote {output}.")


@app.command("restore")
@inject_engine
def restore_image(
    engine: Engine,
    source: Annotated[Path, typer.Argument(metavar="IN", description="An image with covered faces.")],
    output: OutputOption,
    mask: Annotated[
        Path | None,
        typer.Option(description="An image that is white where a face is covered. By default, this is detected."),
    ] = None,
    model: Annotated[Path | None, typer.Option(description="A file from `mien train kpca`.")] = None,
    method: Annotated[
        Literal["blended", "linear", "kernel", "svdd", "published"],
        typer.Option(description="blended and linear match the surrounding skin; the others are the papers' methods."),
    ] = "blended",
    as_json: JsonOption = False,
) -> None:
    """Fill in the covered part of each face with a guess. It does not show who is under the cover."""
    for input_path in filter(None, (source, mask, model)):
        check_output_is_not_input(input_path, output)
    result = mien.restore(engine, source, mask, model=model, method=method)
    result.save(output)
    pixel_count = int(result.mask.sum())
    if not pixel_count:
        print_warning(f"Nothing in {source} is {'marked' if mask else 'detected'} as covered; mark it with --mask.")
    elif result.still_covered:
        print_warning(f"Left {format_count(result.still_covered, 'covered face')} unchanged; mark each with --mask.")
    ResultPrinter(as_json)(
        {"path": str(output), "guessed_pixels": pixel_count}, f"{output}\t{format_count(pixel_count, 'pixel')} guessed"
    )


@train_app.command("kpca")
@inject_engine
def train_kpca(
    engine: Engine,
    directory: Annotated[Path, typer.Argument(description="Images of uncovered faces.")],
    output: OutputOption,
    components: Annotated[int, typer.Option(ge=1, description="The maximum number of kernel components.")] = 100,
    neighbours: Annotated[int, typer.Option(ge=1, description="The number of samples in each pre-image.")] = 10,
    beta: Annotated[
        float | None,
        typer.Option(description="The kernel's inverse squared width. By default, it is set from the training faces."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train kernel PCA of faces, for `mien restore --model` and `--pack`. The model contains their images."""
    # These import SciPy, which `enhance` does not need.
    from mien.classic.kpca.shape import MAX_YAW
    from mien.classic.kpca.training import TrainingFace, extract_training_faces, fit_restoration_model

    paths = list_images([directory])
    for path in paths:
        check_output_is_not_input(path, output)
    batch = CommandBatch()
    faces: list[TrainingFace] = []
    skipped_count = 0
    for _, image_faces in batch.map_with_progress("Reading", partial(extract_training_faces, engine), paths):
        faces.extend(image_faces)
        skipped_count += not image_faces
    if skipped_count:
        print_warning(
            f"Skipped {format_count(skipped_count, 'image')} with no uncovered face within {MAX_YAW}° of yaw."
        )

    model = fit_restoration_model(faces, components, beta=beta, neighbours=neighbours)
    model.save(output)
    component_count = len(model.kernel.components)
    ResultPrinter(as_json)(
        {"path": str(output), "faces": len(faces), "components": component_count, "beta": model.kernel.beta},
        f"{output}\t{format_count(component_count, 'component')} from {format_count(len(faces), 'face')}",
    )
    batch.exit_on_failures()
