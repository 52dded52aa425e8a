import numpy as np
import pytest
import trimesh

from mien import MienError
from mien.geometry.render import Mesh, render_mesh
from mien.io.landmarks import read_landmarks
from mien.io.meshes import read_mesh, save_mesh

CORNERS = np.array([[0, 0], [31, 0], [31, 23], [0, 23]], float)
TEXTURE = np.dstack([*np.meshgrid(np.arange(32) * 8, np.arange(24) * 10), np.full((24, 32), 90)]).astype(np.uint8)
QUAD_MESH = Mesh(np.column_stack([CORNERS, [5] * 4]), np.array([[0, 1, 2], [0, 2, 3]]), texture=TEXTURE, texels=CORNERS)


@pytest.mark.parametrize("name", ["a.ply", "a b.obj", "a.GLB"])
def test_saved_mesh_renders_original_texture(name, tmp_path):
    save_mesh(QUAD_MESH, tmp_path / name)
    mesh = read_mesh(tmp_path / name)
    pixels, depth = render_mesh(mesh, mesh.vertices, (24, 32))
    assert np.abs(pixels.astype(int) - TEXTURE).max() <= 6 and depth == pytest.approx(5)


def test_save_mesh_flips_axes_and_keeps_unrelated_files(tmp_path):
    (tmp_path / "a.png").write_text("a photograph")
    save_mesh(QUAD_MESH, tmp_path / "a.obj")
    exported_mesh = trimesh.load_mesh(tmp_path / "a.obj")
    assert exported_mesh.bounds.tolist() == [[0, -23, -5], [31, 0, -5]] and (exported_mesh.face_normals[:, 2] > 0).all()
    assert (tmp_path / "a.png").read_text() == "a photograph"


def test_read_mesh_rejects_invalid_files(tmp_path):
    save_mesh(QUAD_MESH, tmp_path / "lost.obj")
    (tmp_path / "lost.obj.png").unlink()
    trimesh.creation.box().export(tmp_path / "bare.ply")
    (tmp_path / "cut.glb").write_bytes(b"glTF")
    cases = {"lost.obj": "no texture", "bare.ply": "no texture", "cut.glb": "cannot be read", "a.stl": "end it in"}
    for name, message in cases.items():
        with pytest.raises(MienError, match=message):
            read_mesh(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    ["version: 1\nn_points:  2\n{\n1 2.5\n3 4\n}", "\ufeffversion: 1\r\n{\r\n1\t2.5 \r\n\r\n3 4e0}\r\n", "1 2.5\n3 4"],
)
def test_read_landmarks_converts_one_based_pixels(text, tmp_path):
    (tmp_path / "a.pts").write_text(text, encoding="utf-8")
    assert read_landmarks(tmp_path / "a.pts").tolist() == [[0, 1.5], [2, 3]]


def test_read_landmarks_keeps_3d_points_unchanged(tmp_path):
    np.savetxt(tmp_path / "a.pts", QUAD_MESH.vertices)
    assert (read_landmarks(tmp_path / "a.pts", 3) == QUAD_MESH.vertices).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n_points: 3\n1 2", "declares 3"),
        ("1 2\n3,5 4", "Line 2"),
        ("1 nan", "Line 1"),
        ("1 2 3", "2 numbers"),
        ("", "no points"),
    ],
)
def test_read_landmarks_rejects_malformed_file(text, message, tmp_path):
    (tmp_path / "a.pts").write_text(text)
    with pytest.raises(MienError, match=message):
        read_landmarks(tmp_path / "a.pts")
