"""The `train ica` command."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import typer

from mien.arrays import ImageArray
from mien.batch import list_images
from mien.classic.ica.detector import BasisType, IcaDetector
from mien.classic.ica.patches import MAX_YAW, downscale_scene, load_patches_and_scene, rotate_scenes
from mien.classic.ica.training import draw_basis_images, mine_hard_negatives
from mien.cli.batch import CommandBatch
from mien.cli.groups import train_app
from mien.cli.options import JsonOption, OutputOption, inject_engine
from mien.cli.output import ResultPrinter, format_count, print_warning
from mien.engine import Engine
from mien.io.drawing import save_image
from mien.io.files import check_output_is_not_input
from mien.io.images import LazyImage

app = typer.Typer()


@train_app.command("ica")
@inject_engine
def train_ica(
    engine: Engine,
    directory: Annotated[Path, typer.Argument(description="Photographs, or aligned faces of at most 40x40 pixels.")],
    output: OutputOption,
    negatives: Annotated[Path | None, typer.Option(description="A directory of images without faces.")] = None,
    rule: Annotated[
        Literal["discriminative", "cosine"], typer.Option(description="cosine is the published rule, and much weaker.")
    ] = "discriminative",
    basis: Annotated[BasisType, typer.Option(description="pca is the paper's baseline.")] = "ica",
    components: Annotated[int, typer.Option(ge=1, description="The maximum number of basis images.")] = 80,
    principal: Annotated[
        int | None,
        typer.Option(ge=1, description="PCA dimensions to unmix. By default 200; with 40 the basis shows face parts."),
    ] = None,
    sheet: Annotated[
        Path | None, typer.Option(description="Draw the mean face and the basis images in this file.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train a face detector on independent components, for `--detector`."""
    face_paths = list_images([directory])
    negative_paths = list_images([negatives]) if negatives else []
    for input_path, output_path in product([*face_paths, *negative_paths], filter(None, (output, sheet))):
        check_output_is_not_input(input_path, output_path)

    batch = CommandBatch()
    faces: list[ImageArray] = []
    face_scenes = []
    skipped_count = 0
    for _, (patches, scene) in batch.map_with_progress("Reading", partial(load_patches_and_scene, engine), face_paths):
        faces.extend(patches)
        face_scenes.append(scene)
        skipped_count += not patches
    if skipped_count:
        print_warning(
            f"Skipped {format_count(skipped_count, 'image')} with no uncovered face within {MAX_YAW}° of yaw."
        )

    model = IcaDetector.fit(faces, components=components, principal=principal, basis=basis)
    if rule == "discriminative":
        if not negatives:
            print_warning("The only negatives are rotated training images; add --negatives for fewer false positives.")
        results = batch.map_with_progress(
            "Reading negatives", lambda path: downscale_scene(LazyImage(path)), negative_paths
        )
        negative_scenes = [scene for _, scene in results]
        model = mine_hard_negatives(model, np.array(faces), negative_scenes + rotate_scenes(face_scenes))
    model.save(output)
    if sheet:
        save_image(draw_basis_images(model), sheet)
    ResultPrinter(as_json)(
        {"path": str(output), "faces": len(faces), "components": len(model.basis), "rule": rule},
        f"{output}\t{format_count(len(model.basis), 'component')} from {format_count(len(faces), 'face')}",
    )
    batch.exit_on_failures()
