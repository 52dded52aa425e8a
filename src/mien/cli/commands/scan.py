"""The `stereo scan` and `stereo merge` commands."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from mien.cli.commands.stereo import RigArgument
from mien.cli.groups import stereo_app
from mien.cli.options import JsonOption, inject_engine
from mien.cli.output import ResultPrinter
from mien.engine import Engine
from mien.io.files import check_output_is_not_input
from mien.io.meshes import get_mesh_suffix, read_mesh, save_mesh

app = typer.Typer()

MeshOutputOption = Annotated[Path, typer.Option("--output", "-o", description="A .ply, .obj or .glb file to write.")]


@stereo_app.command("scan")
@inject_engine
def create_scan(
    engine: Engine,
    rig: RigArgument,
    left: Annotated[Path, typer.Argument(description="The left image, or both side by side.")],
    output: MeshOutputOption,
    right: Annotated[Path | None, typer.Argument(description="The right image.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Make a textured mesh of the face, in millimetres."""
    from mien.stereo.rig import Rig
    from mien.stereo.scan import scan_face  # SciPy is slow to import

    get_mesh_suffix(output)
    for source in filter(None, (rig, left, right)):
        check_output_is_not_input(source, output)
    result = scan_face(engine, Rig.load(rig), left, right)
    save_mesh(result.mesh, output)
    record = result.to_json()
    text = "Saved {}: {vertices} vertices, {:.0f} x {:.0f} x {:.0f} mm, agreement {agreement:.2f}."
    ResultPrinter(as_json)({"mesh": str(output)} | record, text.format(output, *record["size_mm"], **record))


@stereo_app.command("merge")
@inject_engine
def merge_meshes(
    engine: Engine,
    scans: Annotated[list[Path], typer.Argument(description="Scans of one face, the most frontal first.")],
    output: MeshOutputOption,
    as_json: JsonOption = False,
) -> None:
    """Merge several scans of one face into one mesh."""
    from mien.stereo.merging import merge_scans  # SciPy is slow to import

    get_mesh_suffix(output)
    for source in scans:
        check_output_is_not_input(source, output)
    meshes = {str(path): read_mesh(path) for path in scans}
    save_mesh(mesh := merge_scans(engine, meshes), output)
    size = np.ptp(mesh.vertices, axis=0).round(1).tolist()
    record = {"mesh": str(output), "scans": len(meshes), "vertices": len(mesh.vertices), "size_mm": size}
    ResultPrinter(as_json)(
        record, "Saved {mesh}: {vertices} vertices, {:.0f} x {:.0f} x {:.0f} mm.".format(*size, **record)
    )
