"""Mesh files. In Mien y points down and z away from the viewer; in files y points up and z towards the viewer."""

# Much of trimesh has no annotations. It is imported lazily, for start-up time.
# mypy: allow-untyped-calls

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mien.arrays import FloatArray, IntArray
from mien.errors import MienError
from mien.geometry.render import Mesh
from mien.io.files import StrPath, write_atomically

MESH_SUFFIXES = (".ply", ".obj", ".glb")
MAX_MESH_BYTES = 200_000_000
FILE_AXIS_SIGNS = np.array([1, -1, -1])
"""Multiplying by this converts points from a file's axes to Mien's, and back."""

_MAX_TEXELS_PER_EDGE = 4
_MAX_SUBDIVISIONS = 3


def get_mesh_suffix(path: StrPath) -> str:
    """Return the lowercase extension of `path`. Raises `MienError` unless it is in `MESH_SUFFIXES`."""
    suffix = Path(path).suffix.lower()
    if suffix not in MESH_SUFFIXES:
        raise MienError(f"{path} does not have a mesh extension; end it in one of {', '.join(MESH_SUFFIXES)}.")
    return suffix


def read_mesh(path: StrPath) -> Mesh:
    """Read the mesh at `path`, in the file's own unit of length.

    Raises:
        MienError: if the file is corrupt or too large, or has neither a texture nor vertex colours.
    """
    import trimesh

    file_type = get_mesh_suffix(path)[1:]
    if os.path.isfile(path) and os.path.getsize(path) > MAX_MESH_BYTES:
        raise MienError(f"{path} is over {MAX_MESH_BYTES // 10**6} MB; export it with fewer triangles.")
    try:
        loaded_mesh = trimesh.load_mesh(Path(path), file_type, process=False)
        vertices = np.array(loaded_mesh.vertices) * FILE_AXIS_SIGNS
        triangles = np.array(loaded_mesh.faces)
        visual = loaded_mesh.visual
        if vertices[triangles].shape[1:] != (3, 3) or not len(triangles) or not np.isfinite(vertices).all():
            raise ValueError("it has no triangles, or invalid vertices")
        if isinstance(visual, trimesh.visual.ColorVisuals) and visual.defined:
            return Mesh(vertices, triangles, np.array(visual.vertex_colors[:, :3], np.float32))
        material = getattr(visual, "material", None)
        image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
        texture = None if image is None else np.array(image.convert("RGB"))
    except Exception as error:  # trimesh's loaders share no narrower base class
        raise MienError(f"{path} cannot be read as a mesh ({error}); check the path, or export it again.") from error
    uv = getattr(visual, "uv", None)
    if texture is None or uv is None or not np.ptp(texture, axis=(0, 1)).any():
        raise MienError(f"{path} has no texture or colours; export it with them, and keep the texture file beside it.")
    if uv.shape != (len(vertices), 2) or not np.isfinite(uv).all():
        raise MienError(f"{path} lacks some of its texture coordinates; export it again.")
    texels = np.column_stack([uv[:, 0], 1 - uv[:, 1]]) * texture.shape[1::-1] - 0.5
    return Mesh(vertices, triangles, texture=texture, texels=texels)


def save_mesh(mesh: Mesh, path: StrPath) -> None:
    """Write `mesh` in the format of the extension of `path`. NAME.obj also gets NAME.obj.mtl and NAME.obj.png."""
    import trimesh

    suffix = get_mesh_suffix(path)
    path = Path(path)
    if suffix == ".ply" and mesh.colours is None:
        mesh = _bake_vertex_colors(mesh)  # few programs read a PLY texture
    surface = trimesh.Trimesh(mesh.vertices * FILE_AXIS_SIGNS, _orient_triangles(mesh), process=False)
    material_name = path.name.replace(" ", "_")  # many OBJ readers split file references at spaces
    if mesh.colours is not None:
        surface.visual = trimesh.visual.ColorVisuals(vertex_colors=mesh.colours.round().clip(0, 255).astype(np.uint8))
    elif mesh.texture is not None and mesh.texels is not None:
        uv = (mesh.texels + 0.5) / mesh.texture.shape[1::-1] * (1, -1) + (0, 1)
        image = Image.fromarray(mesh.texture)
        material = (
            trimesh.visual.material.SimpleMaterial(image, diffuse=(255, 255, 255, 255), name=material_name)
            if suffix == ".obj"
            else trimesh.visual.material.PBRMaterial(baseColorTexture=image, metallicFactor=0, doubleSided=True)
        )
        surface.visual = trimesh.visual.TextureVisuals(uv=uv, material=material)
    contents: dict[str, Any] = {}
    if suffix == ".obj":
        text, contents = trimesh.exchange.obj.export_obj(surface, return_texture=True, mtl_name=f"{material_name}.mtl")
        contents[path.name] = text.encode()
    else:
        contents[path.name] = surface.export(file_type=suffix[1:])
    for filename, content in contents.items():
        with write_atomically(path.with_name(filename)) as temporary_path:
            temporary_path.write_bytes(content)


def _orient_triangles(mesh: Mesh) -> IntArray:
    """Return the triangles of `mesh`, wound so that most of the surface survives back-face culling."""
    first, second, third = mesh.vertices[mesh.triangles].swapaxes(0, 1)
    faces_viewer = np.cross(second - first, third - first)[:, 2].sum() <= 0
    return mesh.triangles if faces_viewer else mesh.triangles[:, ::-1]


def _bake_vertex_colors(mesh: Mesh) -> Mesh:
    """Return `mesh` with its texture as vertex colours, subdivided enough to preserve the texture's detail."""
    from trimesh.remesh import subdivide

    if mesh.texture is None or mesh.texels is None:
        raise ValueError("`mesh` must have `colours`, or `texture` and `texels`.")
    attributes: FloatArray = np.column_stack([mesh.vertices, mesh.texels])
    triangles = mesh.triangles
    for _ in range(_MAX_SUBDIVISIONS):
        edge_lengths = np.linalg.norm(np.diff(attributes[triangles, 3:], axis=1), axis=2)
        if edge_lengths.mean() > _MAX_TEXELS_PER_EDGE:
            attributes, triangles = subdivide(attributes, triangles)[:2]
    x, y = np.clip(attributes[:, 3:].round().astype(int), 0, np.array(mesh.texture.shape[1::-1]) - 1).T
    return Mesh(attributes[:, :3], triangles, mesh.texture[y, x].astype(np.float32))
