import numpy as np
import pytest

from benchmarks.stereo_scenes import project_vertices
from mien.geometry.render import Mesh, render_mesh

UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], float)
SQUARE_TRIANGLES = np.array([[0, 1, 2], [0, 2, 3]])


def build_squares(*squares):
    """Build a mesh from `squares`, each (corner, size, depth, grey level)."""
    vertices = [np.column_stack([UNIT_SQUARE * size + corner, [depth] * 4]) for corner, size, depth, _ in squares]
    triangles = [SQUARE_TRIANGLES + 4 * index for index in range(len(squares))]
    colours = [np.full((4, 3), grey, float) for *_, grey in squares]
    return Mesh(np.vstack(vertices), np.vstack(triangles), np.vstack(colours))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("batch_size", [50, 1_000_000])
def test_nearer_surface_occludes_farther(order, batch_size, monkeypatch):
    monkeypatch.setattr("mien.geometry.render._FRAGMENT_BATCH_SIZE", batch_size)
    mesh = build_squares(*[(2, 10, 5, 100), (8, 30, 3, 200)][::order])
    pixels, depth = render_mesh(mesh, mesh.vertices, (20, 24), background=7)
    expected = np.full((20, 24), 7)
    expected[2:13, 2:13] = 100
    expected[8:, 8:] = 200
    assert (pixels == expected[..., None]).all()
    assert (depth[0, 0], depth[3, 3], depth[10, 10]) == (np.inf, 5, 3)


def test_mesh_outside_image_renders_background():
    mesh = build_squares((50, 10, 1, 100))
    assert not render_mesh(mesh, mesh.vertices, (8, 8)).pixels.any()


def test_depth_and_texture_are_perspective_correct():
    x, y = (UNIT_SQUARE * 200 - 100).T
    vertices = np.column_stack([x, y, 200 + x])
    camera_matrix = np.array([[40, 0, 16], [0, 40, 16], [0, 0, 1.0]])
    ramp = np.broadcast_to(np.arange(201, dtype=np.uint8)[:, None], (201, 201, 3)).copy()
    mesh = Mesh(vertices, SQUARE_TRIANGLES, texture=ramp, texels=UNIT_SQUARE * 200)
    pixels, depth = render_mesh(mesh, project_vertices(vertices, camera_matrix), (32, 28), perspective=True)
    expected_depth = 200 / (1 - (np.arange(28) - 16) / 40)
    assert depth[16] == pytest.approx(expected_depth, rel=1e-5)
    assert pixels[16, :, 0] == pytest.approx(expected_depth - 100, abs=1)
