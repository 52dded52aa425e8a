"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mien.audit import get_current_operation
from mien.cli.imports import speed_up_imports
from mien.engine import Engine
from mien.io.files import get_data_directory
from mien.packs.base import BUILTIN_PACK_NAME
from mien.recognition.extractor import LightMode

if TYPE_CHECKING:
    from mien.gallery.gallery import Gallery

_ENGINE_PANEL = "Engine"

JsonOption = Annotated[bool, typer.Option("--json", description="Print one JSON object on each line.")]
GalleryOption = Annotated[
    str | None,
    typer.Option(
        "--gallery",
        envvar="MIEN_GALLERY",
        description="The database of known people: a file or a postgresql:// URL. "
        "By default, a file in your data directory.",
    ),
]
FalseMatchRateOption = Annotated[
    float,
    typer.Option(
        "--false-match-rate", description="The fraction of strangers who may be wrongly matched. Lower is stricter."
    ),
]
OutputOption = Annotated[Path, typer.Option("--output", "-o", description="The file to write.")]


def get_default_gallery_path() -> Path:
    """Return the path of the gallery that commands use without `--gallery`."""
    return get_data_directory() / "gallery.db"


@contextmanager
def open_gallery(location: str | None, engine: Engine | None = None, *, create: bool = False) -> Generator[Gallery]:
    """Open the gallery at `location`, or the default one, with `engine`. A missing one is an error unless `create`."""
    with speed_up_imports():
        from mien.gallery.gallery import Gallery  # SQLAlchemy is slow to import

    with Gallery(location or get_default_gallery_path(), engine, create=create) as gallery:
        if (operation := get_current_operation()) and operation.is_export:
            gallery.session.database.record_export()  # first, so that an interrupted export is recorded too
        yield gallery


def _create_engine(
    pack: Annotated[
        str,
        typer.Option(
            envvar="MIEN_PACK",
            rich_help_panel=_ENGINE_PANEL,
            description="The models: builtin, sface, auraface, buffalo_s, buffalo_l, a directory or a model file.",
        ),
    ] = BUILTIN_PACK_NAME,
    detector: Annotated[
        Path | None,
        typer.Option(
            rich_help_panel=_ENGINE_PANEL,
            description="A detector to use instead of the pack's: a model file, or mtcnn.",
        ),
    ] = None,
    device: Annotated[
        str, typer.Option(envvar="MIEN_DEVICE", rich_help_panel=_ENGINE_PANEL, description="cpu or cuda.")
    ] = "cpu",
    min_face: Annotated[
        float | None,
        typer.Option(
            rich_help_panel=_ENGINE_PANEL,
            description="The height of the smallest face to find, in pixels. "
            "By default 40, or 2.7% of the image's short side if that is more; for anonymize, 20.",
        ),
    ] = None,
    light: Annotated[
        LightMode,
        typer.Option(
            rich_help_panel=_ENGINE_PANEL,
            description="auto brightens and denoises dark faces, published uses Zero-DCE, and off does neither.",
        ),
    ] = "auto",
    calibration: Annotated[
        Path | None,
        typer.Option(rich_help_panel=_ENGINE_PANEL, description="A score calibration from `mien calibrate -o`."),
    ] = None,
) -> Engine:
    """Create an engine. The parameters are the options that `inject_engine` adds to a command."""
    return Engine(pack, detector=detector, device=device, min_face=min_face, light=light, calibration=calibration)


def inject_engine(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the first parameter of `command` with the engine options, and pass it the engine that they describe."""
    command_parameters = list(inspect.signature(command).parameters.values())[1:]
    engine_parameters = list(inspect.signature(_create_engine).parameters.values())
    parameters = command_parameters + engine_parameters

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        engine_arguments = {parameter.name: arguments.pop(parameter.name) for parameter in engine_parameters}
        command(_create_engine(**engine_arguments), **arguments)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
