"""The `train aam` and `fit` commands."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from mien.appearance.fitting import NearestNeighbourClassifier, draw_fits, fit_faces, fit_main_face, render_views
from mien.batch import list_images
from mien.classic.aam import AppearanceFit, AppearanceFitter, AppearanceModel, Example, Parameters
from mien.classic.aam.fitter import DepthMethod
from mien.classic.aam.model import (
    DEFAULT_APPEARANCE_MODES,
    DEFAULT_DEPTH_MODES,
    DEFAULT_SHAPE_MODES,
    Comparison,
    Measure,
)
from mien.classic.aam.result import TextureSource
from mien.classic.aam.training import list_training_files, load_examples, sample_extra_shapes
from mien.cli.annotation import AnnotationWriter, DrawOption
from mien.cli.batch import CommandBatch
from mien.cli.groups import train_app
from mien.cli.options import JsonOption, OutputOption, inject_engine
from mien.cli.output import ResultPrinter, format_count, print_warning
from mien.engine import Engine
from mien.io.discovery import find_labeled_images
from mien.io.drawing import save_image
from mien.io.files import check_output_is_not_input
from mien.io.images import LazyImage
from mien.io.meshes import MESH_SUFFIXES, save_mesh

app = typer.Typer()


@train_app.command("aam")
@inject_engine
def train_aam(
    engine: Engine,
    directory: Annotated[Path, typer.Argument(description="Textured meshes, or images with 68-point .pts files.")],
    output: OutputOption,
    landmarks_from: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", description="A model of photographs, to annotate meshes without a .pts file."),
    ] = None,
    shape_modes: Annotated[
        int, typer.Option(ge=1, description="The maximum number of shape components.")
    ] = DEFAULT_SHAPE_MODES,
    appearance_modes: Annotated[
        int, typer.Option(ge=1, description="The maximum number of colour components.")
    ] = DEFAULT_APPEARANCE_MODES,
    depth_modes: Annotated[
        int, typer.Option(ge=1, description="The maximum number of depth components.")
    ] = DEFAULT_DEPTH_MODES,
    measure: Annotated[
        Measure, typer.Option(description="As a --pack: compare by Mahalanobis distance or by angle.")
    ] = "angle",
    parts: Annotated[
        list[str] | None,
        typer.Option("--part", description="As a --pack: compare shape, appearance (default) or depth. Repeatable."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train a 3D active appearance model, for `mien fit` and `--pack`."""
    comparison = Comparison.parse(measure, parts or Comparison().parts)
    paths = list_training_files(directory)
    for path in paths:
        check_output_is_not_input(path, output)
        check_output_is_not_input(path.with_suffix(".pts"), output)
    fitter = None
    if landmarks_from:
        check_output_is_not_input(landmarks_from, output)
        fitter = AppearanceFitter(AppearanceModel.load(landmarks_from))

    batch = CommandBatch()
    examples: list[Example] = []
    for _, file_examples in batch.map_with_progress("Reading", lambda path: load_examples(engine, path, fitter), paths):
        examples.extend(file_examples)
    has_meshes = any(path.suffix.lower() in MESH_SUFFIXES for path in paths)
    model = AppearanceModel.fit(
        examples,
        shape_modes=shape_modes,
        appearance_modes=appearance_modes,
        depth_modes=depth_modes,
        extra_shapes=sample_extra_shapes(len(examples)) if has_meshes else (),
    )
    replace(model, comparison=comparison).save(output)

    subspaces = {"shape": model.shape.modes, "appearance": model.appearance, "depth": model.depth}
    mode_counts = {name: len(subspace.variances) for name, subspace in subspaces.items()}
    modes_text = ", ".join(f"{count} of {name}" for name, count in mode_counts.items())
    ResultPrinter(as_json)(
        {"model": str(output), "files": batch.success_count, "examples": len(examples), "modes": mode_counts},
        f"Saved {output}, from {format_count(batch.success_count, 'file')}. Modes: {modes_text}.",
    )
    batch.exit_on_failures()


@app.command("fit")
@inject_engine
def fit_images(
    engine: Engine,
    model: Annotated[Path, typer.Argument(description="A file from `mien train aam`.")],
    paths: Annotated[list[Path], typer.Argument(description="Images and directories.")],
    depth: Annotated[DepthMethod, typer.Option(description="How depths are estimated.")] = "geometric",
    as_json: JsonOption = False,
    draw: DrawOption = None,
    render: Annotated[
        Path | None, typer.Option(metavar="DIR", description="Save each face in this directory, at seven poses.")
    ] = None,
    mesh: Annotated[
        Path | None, typer.Option(metavar="DIR", description="Save each face's textured mesh in this directory.")
    ] = None,
    mesh_format: Annotated[Literal["glb", "obj", "ply"], typer.Option(description="The meshes' file format.")] = "glb",
    texture: Annotated[
        TextureSource, typer.Option(description="The source of the texture of renders and meshes.")
    ] = "photograph",
    nearest: Annotated[
        Path | None,
        typer.Option(metavar="DIR", description="People, as for `enroll`. Report the nearest, even for a stranger."),
    ] = None,
    measure: Annotated[
        Measure, typer.Option(description="With --nearest: compare by Mahalanobis distance or by angle.")
    ] = "distance",
    parts: Annotated[
        list[str] | None,
        typer.Option(
            "--part", description="With --nearest: compare shape, appearance or depth. Repeatable; by default all."
        ),
    ] = None,
) -> None:
    """Fit an appearance model to every face: landmarks, their depths, pose and parameters."""
    fitter = AppearanceFitter(AppearanceModel.load(model), depth=depth)
    comparison = Comparison.parse(measure, parts or Parameters._fields)
    drawing_writer = AnnotationWriter(draw, paths)
    render_writer = AnnotationWriter(render, paths)
    mesh_writer = AnnotationWriter(mesh, paths)
    paths_outside_render = set(list_images(paths, exclude_directory=render))
    image_paths = [path for path in list_images(paths, exclude_directory=draw) if path in paths_outside_render]

    batch = CommandBatch()
    classifier = None
    if nearest:
        results = batch.map_with_progress(
            "Reading",
            lambda labeled_image: fit_main_face(engine, fitter, labeled_image[1]),
            find_labeled_images(nearest),
        )
        references = [(name, parameters) for (name, _), parameters in results]
        classifier = NearestNeighbourClassifier(fitter.model, comparison, references)

    def fit_and_export(path: Path) -> list[AppearanceFit]:
        image = LazyImage(path)
        fits = fit_faces(engine, fitter, image)
        if drawing_path := drawing_writer.get_output_path(path):
            save_image(draw_fits(image.pixels, fits), drawing_path)
        for face_number, fit in enumerate(fits, 1):
            if render_path := render_writer.get_output_path(path, f"-{face_number}.png"):
                save_image(render_views(fit.mesh(texture)), render_path)
            if mesh_path := mesh_writer.get_output_path(path, f"-{face_number}.{mesh_format}"):
                save_mesh(fit.mesh(texture), mesh_path)
        return fits

    printer = ResultPrinter(as_json)
    for path, fits in batch.map_with_progress("Fitting", fit_and_export, image_paths):
        if not fits:
            print_warning(f"{path} shows no face.")
        for face_number, fit in enumerate(fits, 1):
            _print_fit(printer, path, face_number, fit, classifier)
    batch.exit_on_failures()


def _print_fit(
    printer: ResultPrinter,
    path: Path,
    face_number: int,
    fit: AppearanceFit,
    classifier: NearestNeighbourClassifier | None,
) -> None:
    """Print the `fit` to face `face_number` of `path` with `printer`, and its nearest person under `classifier`."""
    if not fit.converged:
        print_warning(f"The fit to face {face_number} of {path} did not converge: {fit.fit_2d.problem}.")
    status = "converged" if fit.converged else "not converged"
    record = {"path": str(path), "face": face_number} | fit.to_json()
    text = f"{path}\tface {face_number}\t{status}\tlikeness {fit.fit_2d.likeness:.2f}\t{fit.pose.description}"
    if classifier:
        measure = classifier.comparison.measure
        name, distance = classifier.find_nearest(fit)
        record |= {"nearest": name, measure: None if distance is None else round(distance, 3)}
        if name:
            text += f"\tnearest to {name}, {measure} {distance:.2f}"
    printer(record, text)
