"""Rendering a textured head at the paper's five poses, and locating its 3D landmarks from those views."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.classic.aam import ict
from mien.classic.aam.fitter import MIN_LIKENESS, AppearanceFitter
from mien.classic.aam.shape3d import Similarity3d
from mien.classic.surface import CONTROL_POINT_COUNT, load_mean_surface
from mien.errors import FaceError
from mien.geometry.head import MEAN_LANDMARKS, build_rotation_matrix
from mien.geometry.render import Mesh, render_mesh
from mien.geometry.sphere import build_grid_mesh, find_boundary_edges, unwrap_mesh

if TYPE_CHECKING:
    from mien.engine import Engine

TRAINING_POSES = ((0, 0), (-30, 0), (30, 0), (0, 60), (0, -60))
"""(yaw, pitch) in degrees. The frontal pose is first."""

_VIEW_SIZE = 256
_VIEW_EXTENT_MM = 280
_SEARCH_VIEW_SIZE = 384
_SEARCH_YAWS = (0, -30, 30)
_MAX_DISAGREEMENT_MM = 12
_BACKGROUND_GREY = 128
_MIN_KNOWN_LANDMARKS = 30
_MIN_MISSING_FRACTION = 0.05  # of the face; the openings of the eyes and lips are less


@dataclass(frozen=True, slots=True)
class HeadView:
    """A rendering of a mesh, with its depth buffer."""

    pixels: ImageArray
    depth: FloatArray
    camera: Similarity3d
    """From the mesh's coordinates to pixels."""

    @classmethod
    def from_camera(
        cls, camera: Similarity3d, mesh: Mesh, size: int, rng: np.random.Generator | None, filler: Mesh | None = None
    ) -> Self:
        """Render a mesh.

        Args:
            camera: from the mesh's coordinates to pixels.
            mesh: the head.
            size: the image's width and height.
            rng: generates a random background, or None for a uniform one.
            filler: a mesh that is drawn behind `mesh`, and is excluded from `depth`.
        """
        pixels: ImageArray = np.full((size, size, 3), _BACKGROUND_GREY, np.uint8)
        if rng:  # with a uniform background, a model would learn a silhouette edge that photographs lack
            pixels = cv2.resize(rng.integers(0, 256, (8, 8, 3), np.uint8), (size, size), interpolation=cv2.INTER_CUBIC)
        if filler:
            pixels = render_mesh(filler, camera(filler.vertices), (size, size), background=pixels).pixels
        pixels, depth = render_mesh(mesh, camera(mesh.vertices), (size, size), background=pixels)
        return cls(pixels, depth, camera)

    @classmethod
    def from_pose(
        cls,
        mesh: Mesh,
        landmarks: FloatArray,
        yaw: float,
        pitch: float,
        rng: np.random.Generator | None,
        filler: Mesh | None = None,
    ) -> Self:
        """Render `mesh`, with (68, 3) `landmarks`, at `yaw` and `pitch`. See `from_camera` for `rng` and `filler`."""
        to_head = ict.fit_head_transform(landmarks)
        scale = _VIEW_SIZE / _VIEW_EXTENT_MM
        rotation = build_rotation_matrix(yaw, pitch)
        translation = scale * rotation @ to_head.translation + (_VIEW_SIZE - 1) / 2
        camera = Similarity3d(scale * to_head.scale, rotation @ to_head.rotation, translation)
        return cls.from_camera(camera, mesh, _VIEW_SIZE, rng, filler)

    def unproject(self, landmarks: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mesh's (n, 3) points at (n, 2) `landmarks`, and their weights.

        A weight is the squared cosine of the viewing angle, or 0 if the landmark is not on the mesh.
        """
        x, y = landmarks.round().astype(int).clip(0, len(self.depth) - 1).T
        is_on_mesh = np.isfinite(self.depth[y, x])
        gradients = np.array(np.gradient(np.nan_to_num(self.depth, posinf=1e6)))[:, y, x]
        points = np.column_stack([landmarks, np.where(is_on_mesh, self.depth[y, x], 0)])
        return self.camera.apply_inverse(points), is_on_mesh / (1 + (gradients**2).sum(axis=0))


def locate_head(engine: Engine, mesh: Mesh) -> Similarity3d:
    """Estimate the transform from `mesh`, which faces the viewer, to head coordinates, with the detector of `engine`.

    Raises:
        FaceError: if no face is detected on the mesh.
    """
    min_corner = mesh.vertices.min(axis=0)
    max_corner = mesh.vertices.max(axis=0)
    scale = 0.6 * _SEARCH_VIEW_SIZE / max(float((max_corner - min_corner)[:2].max()), 1e-9)
    candidates = []
    for yaw in _SEARCH_YAWS:  # a scan of a rotated head covers one side, and is detected only from that side
        rotation = build_rotation_matrix(yaw, 0)
        translation = _SEARCH_VIEW_SIZE / 2 - scale * rotation @ (min_corner + max_corner) / 2
        view = HeadView.from_camera(Similarity3d(scale, rotation, translation), mesh, _SEARCH_VIEW_SIZE, None)
        for detection in engine.find(view.pixels)[:1]:
            points, weights = view.unproject(detection.landmarks)
            is_on_mesh = weights > 0
            if is_on_mesh.sum() >= 3:
                # Prefer the view with the most landmarks on the mesh, and then the most frontal one.
                rank = (-is_on_mesh.sum(), abs(detection.head.yaw))
                candidates.append((rank, Similarity3d.fit(points[is_on_mesh], MEAN_LANDMARKS[is_on_mesh])))
    if not candidates:
        raise FaceError("No face was detected on the mesh from the front; rotate it to face +z with y up.")
    return min(candidates, key=lambda candidate: candidate[0])[1]


def build_filler_mesh(mesh: Mesh, landmarks: FloatArray) -> Mesh | None:
    """Deform ICT's face to (68, 3) `landmarks` and colour it like `mesh`. Return None if `mesh` is a complete face."""
    mean = load_mean_surface()
    to_mean = Similarity3d.fit(landmarks, mean.landmarks)
    colours, depth = unwrap_mesh(replace(mesh, vertices=to_mean(mesh.vertices)), len(mean.mask))
    missing_mask = cv2.dilate(np.isinf(depth).view(np.uint8), np.ones((3, 3), np.uint8))
    if missing_mask[mean.mask].mean() < _MIN_MISSING_FRACTION:
        return None
    points = mean.deform(mean.landmarks[:CONTROL_POINT_COUNT], to_mean(landmarks)[:CONTROL_POINT_COUNT]).points
    texture = cv2.inpaint(colours, missing_mask, 3, cv2.INPAINT_TELEA)
    # The filler extends under the mesh, so that no gap appears between them at other poses.
    return build_grid_mesh(to_mean.apply_inverse(points), mean.mask, texture)


def find_landmarks(engine: Engine, fitter: AppearanceFitter, mesh: Mesh) -> FloatArray:
    """Return the (68, 3) landmarks of `mesh`, which faces the viewer, by running `engine` and `fitter` on five views.

    Each landmark is the weighted mean of its unprojections. A view is ignored if its fit fails, or puts the landmark
    far from where the frontal view does. Landmarks off the mesh come from ICT's head. So does the jaw, which 2D
    annotations put on the silhouette and not on the bone.

    Raises:
        FaceError: if the frontal view cannot be fitted, or too few landmarks are on the mesh.
    """
    initial_landmarks = locate_head(engine, mesh).apply_inverse(load_mean_surface().landmarks)
    view_points, weights = _unproject_fits(engine, fitter, mesh, initial_landmarks)
    mm_per_unit = ict.fit_head_transform(initial_landmarks).scale
    weights *= np.linalg.norm(view_points - view_points[0], axis=2) * mm_per_unit < _MAX_DISAGREEMENT_MM
    is_known = weights[0] > 0
    is_known[ict.JAW] = False
    if is_known.sum() < _MIN_KNOWN_LANDMARKS:
        raise FaceError(
            f"Only {is_known.sum()} landmarks lie on the mesh, and {_MIN_KNOWN_LANDMARKS} are required; "
            "scan the face from the brows to the chin."
        )
    mean_points = np.einsum("vn,vnd->nd", weights / (weights.sum(axis=0) + 1e-30), view_points)
    landmarks = ict.complete_landmarks(mean_points, is_known)

    # Snap the completed landmarks to nearby interior vertices. Vertices are duplicated along
    # texture seams, so merge those first, or the seams would count as the mesh's boundary.
    vertices, merged_indices = np.unique(mesh.vertices, axis=0, return_inverse=True)
    boundary = find_boundary_edges(merged_indices.ravel()[mesh.triangles])
    for index in np.flatnonzero(~is_known):
        distances = np.linalg.norm(vertices - landmarks[index], axis=1)
        if distances.min() * mm_per_unit < _MAX_DISAGREEMENT_MM and distances.argmin() not in boundary:
            landmarks[index] = vertices[distances.argmin()]
    return landmarks


def _unproject_fits(
    engine: Engine, fitter: AppearanceFitter, mesh: Mesh, initial_landmarks: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return (views, 68, 3) points on `mesh` and (views, 68) weights, from the frontal view and others that fit."""
    filler = build_filler_mesh(mesh, initial_landmarks)
    view_points = []
    view_weights = []
    for yaw, pitch in TRAINING_POSES:
        view = HeadView.from_pose(mesh, initial_landmarks, yaw, pitch, None, filler)
        detections = engine.find(view.pixels)
        fit = fitter.fit_2d(view.pixels, fitter.initialize_shape(detections[0].landmarks)) if detections else None
        # Convergence is not required: a scan's jaw may have no edge to converge on, and is not used.
        if fit and fit.likeness >= MIN_LIKENESS:
            points, weights = view.unproject(fit.landmarks)
            view_points.append(points)
            view_weights.append(weights)
        elif not view_points:
            raise FaceError("The model does not fit the mesh's face; train it on more photographs, or add a .pts file.")
    return np.array(view_points), np.array(view_weights)
