"""Render heads and prints at known poses through a stereo rig.

Models are meshes in the millimetres of `mien.geometry.head`; scenes are in the rig's own frame.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np

from benchmarks.data import DATA_DIRECTORY
from benchmarks.ict import sample_identity
from mien.arrays import FloatArray, ImageArray, IntArray
from mien.classic.aam.ict import get_anchors
from mien.engine import Engine
from mien.geometry.head import MEAN_LANDMARKS, SimilarityTransform, as_complex, as_points, build_rotation_matrix
from mien.geometry.render import Mesh, render_mesh
from mien.io.images import LazyImage
from mien.io.meshes import FILE_AXIS_SIGNS
from mien.stereo import Board, Camera, Rig, RigCalibration, StereoFace, calibrate

EYE_MIDPOINT = MEAN_LANDMARKS[:2].mean(axis=0)


def build_rig(baseline: float, convergence_degrees: float, size: tuple[int, int], focal_length: float) -> Rig:
    """Return a rig with `baseline` mm, `size` and `focal_length` in pixels, each camera at `convergence_degrees`."""
    camera = Camera(np.array([[focal_length, 0, size[0] / 2], [0, focal_length, size[1] / 2], [0, 0, 1]]), np.zeros(5))
    left, right = (cv2.Rodrigues(np.radians([0, angle, 0]))[0] for angle in (-convergence_degrees, convergence_degrees))
    return Rig(camera, camera, right @ left.T, right @ (-baseline, 0, 0), size)


PAPER_RIG = build_rig(200, 11.3, (320, 240), 362)
DOOR_RIG = build_rig(120, 0, (640, 480), 600)
WEBCAM_RIG = build_rig(60, 0, (640, 480), 600)


def sample_ict_shape(rng: np.random.Generator | None = None) -> tuple[FloatArray, IntArray, FloatArray]:
    """Return vertices, triangles and five landmarks of ICT-FaceKit's mean face, or of a random one from `rng`."""
    vertices, triangles, landmark_indices = sample_identity(rng)
    openings = landmark_indices[36:42], landmark_indices[42:48], landmark_indices[60:68]
    closing_triangles = []
    for ring in openings:
        closing_triangles += [(ring[0], first, second) for first, second in pairwise(ring[1:])]
    landmarks = get_anchors(vertices[landmark_indices])
    shift = EYE_MIDPOINT - landmarks[:2].mean(axis=0)
    return vertices + shift, np.vstack([triangles, closing_triangles]), landmarks + shift


def build_ict_head(rng: np.random.Generator, portrait: ImageArray, landmarks: FloatArray) -> Mesh:
    """Return a random face shape from `rng`, textured with the frontal `portrait` at its `landmarks`."""
    vertices, triangles, mesh_landmarks = sample_ict_shape(rng)
    affine = np.linalg.lstsq(np.column_stack([mesh_landmarks[:, :2], np.ones(5)]), landmarks)[0]
    return Mesh(vertices, triangles, texture=portrait, texels=vertices[:, :2] @ affine[:2] + affine[2])


def load_scanned_head(engine: Engine) -> Mesh:
    """Load Lee Perry-Smith's head scan, scaled so that the eyes that `engine` detects are 64 mm apart."""
    import trimesh

    scan = trimesh.load_mesh(DATA_DIRECTORY / "meshes/head-scan/LeePerrySmith.glb", process=False)
    texture = LazyImage(DATA_DIRECTORY / "meshes/head-scan/color.jpg").pixels
    mesh = Mesh(
        scan.vertices * FILE_AXIS_SIGNS, np.array(scan.faces), None, texture, scan.visual.uv * (len(texture) - 1)
    )
    front = render_mesh(mesh, projected := mesh.vertices * 50 + (200, 250, 0), (400, 400))
    eyes = np.array([(x, y, front.depth[int(y), int(x)]) for x, y in engine.find(front.pixels)[0].landmarks[:2]])
    return replace(
        mesh, vertices=(projected - eyes.mean(axis=0)) * 64 / np.linalg.norm(eyes[1] - eyes[0]) + EYE_MIDPOINT
    )


def build_print(
    portrait: ImageArray,
    landmarks: FloatArray,
    *,
    radius: float = np.inf,
    fold: float = 0,
    axis: float = 0,
    scale: float = 0.95,
) -> Mesh:
    """Return a print of `portrait`, whose face is at `landmarks`, at `scale` times life size.

    It is rolled to `radius` or folded by `fold` degrees, about a line through the nose at `axis` degrees.
    """
    y, x = np.mgrid[-140:141:7.0, -140:141:7.0].reshape(2, -1)
    axis_rotation = np.exp(1j * np.radians(axis))
    transform = SimilarityTransform.fit(as_complex(MEAN_LANDMARKS), as_complex(landmarks))
    slopes = x / radius + np.sign(x) * np.radians(fold) / 2
    rolled = np.sinc(x / radius / np.pi / 2) * x * np.exp(1j * (slopes - x / radius / 2))
    vertices = np.column_stack([as_points((rolled.real + 1j * y) * axis_rotation), rolled.imag]) * scale
    vertices[:, 2] += EYE_MIDPOINT[2]
    corner_indices = np.arange(41 * 41).reshape(41, 41)[:-1, :-1].reshape(-1, 1)
    triangles = np.vstack([corner_indices + np.array([0, 1, 41]), corner_indices + np.array([1, 42, 41])])
    return Mesh(
        vertices,
        triangles,
        None,
        portrait,
        as_points(transform.scale * (x + 1j * y) * axis_rotation + transform.centre),
    )


def position_mesh(model: Mesh, position: Sequence[float] = (0, 0, 500), yaw: float = 0, pitch: float = 0) -> Mesh:
    """Rotate `model` by `yaw` and `pitch` degrees, and move its eye midpoint to `position`."""
    return replace(
        model,
        vertices=(model.vertices - EYE_MIDPOINT) @ build_rotation_matrix(np.array(yaw), np.array(pitch)).T + position,
    )


def project_vertices(vertices: FloatArray, matrix: FloatArray) -> FloatArray:
    """Project (n, 3) `vertices` in a pinhole camera's frame by its (3, 3) `matrix`, for `perspective=True`."""
    rays = vertices @ matrix.T
    return np.column_stack([rays[:, :2] / rays[:, 2:], vertices[:, 2]])


def render_views(
    rig: Rig, scene: Sequence[Mesh], rng: np.random.Generator, noise: float = 2
) -> tuple[ImageArray, ImageArray]:
    """Render `scene` through `rig` without distortion. The views differ in exposure, and in `noise` from `rng`."""
    assert rig.size
    views = []
    for camera, to_camera, gain in (rig.left, np.asarray, 1.0), (rig.right, rig.transform_to_right, 0.9):
        # Supersample by 2, so that edges are antialiased as in a camera.
        image = np.full((2 * rig.size[1], 2 * rig.size[0], 3), 110, np.uint8)
        for mesh in sorted(scene, key=lambda mesh: -mesh.vertices[:, 2].mean()):
            projected = project_vertices(to_camera(mesh.vertices @ rig.axes + rig.right_centre / 2), camera.matrix)
            projected = projected * (2, 2, 1) + (0.5, 0.5, 0)
            x0, y0 = np.clip(projected[:, :2].min(axis=0), 0, None).astype(int)
            x1, y1 = np.clip(projected[:, :2].max(axis=0) + 2, 0, None).astype(int)
            if (region := image[y0:y1, x0:x1]).size:
                region[:] = render_mesh(
                    mesh, projected - (x0, y0, 0), region.shape[:2], perspective=True, background=region
                ).pixels
        exposed = cv2.resize(image, rig.size, interpolation=cv2.INTER_AREA) * gain
        views.append((exposed + rng.normal(0, noise, exposed.shape)).round().clip(0, 255).astype(np.uint8))
    return views[0], views[1]


def add_glare(
    rig: Rig, views: tuple[ImageArray, ImageArray], eye_position: Sequence[float], rng: np.random.Generator
) -> tuple[ImageArray, ImageArray]:
    """Add a 40 mm specular highlight near `eye_position` to `views`, at a different random point in each."""
    spots = (rng.normal(0, 25, (2, 3)) * (1, 1, 0) + eye_position + (0, 35, 0)) @ rig.axes + rig.right_centre / 2
    radius = round(20 * rig.left.matrix[0, 0] / eye_position[2])
    glare_views = []
    for side, (view, pixels) in enumerate(zip(views, rig.project(spots), strict=True)):
        spot = cv2.circle(np.zeros_like(view), pixels[side].astype(int).tolist(), radius, (150,) * 3, -1)
        glare_views.append(cv2.add(view, cv2.blur(spot, (radius, radius))))
    return glare_views[0], glare_views[1]


def calibrate_directories(left: str, right: str, square: float) -> RigCalibration:
    """Calibrate from the data directories `left` and `right`, with squares of `square` mm."""
    pairs = zip(sorted((DATA_DIRECTORY / left).iterdir()), sorted((DATA_DIRECTORY / right).iterdir()), strict=True)
    return calibrate(list(pairs), Board(9, 6, square))


def downscale_views(rig: Rig, views: Sequence[ImageArray], factor: int) -> tuple[Rig, list[ImageArray]]:
    """Return `rig` and `views` at a resolution reduced by `factor`."""
    shift = (1 - factor) / 2
    downscale_matrix = np.array([[1, 0, shift], [0, 1, shift], [0, 0, factor]]) / factor
    left, right = (replace(camera, matrix=downscale_matrix @ camera.matrix) for camera in (rig.left, rig.right))
    downscaled_views = [
        cv2.resize(view, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA) for view in views
    ]
    return replace(rig, left=left, right=right, size=downscaled_views[0].shape[1::-1]), downscaled_views


def warp_to_plane(rig: Rig, left: ImageArray, face: StereoFace) -> tuple[ImageArray, ImageArray]:
    """Return the views of a flat print of `left` at the position of `face`, through the real lenses of `rig`."""
    assert face.landmarks is not None
    pixels = np.indices(left.shape[:2])[::-1].reshape(2, -1).T
    directions = rig.right.unproject(pixels) @ rig.rotation
    normal = rig.axes[2]
    ray_lengths = (face.landmarks.mean(axis=0) - rig.right_centre) @ normal / (directions @ normal)
    source = rig.left.project(rig.right_centre + ray_lengths[:, None] * directions).reshape(*left.shape[:2], 2)
    return left, cv2.remap(left, source.astype(np.float32), None, cv2.INTER_LINEAR)
