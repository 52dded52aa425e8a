"""Reconstruct a cleaned, textured face mesh from a stereo pair, in millimetres in the left camera's frame."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from mien.arrays import BoolArray, FloatArray, ImageArray
from mien.classic.aam.shape3d import Similarity3d
from mien.engine import Engine
from mien.errors import FaceError
from mien.geometry.head import MEAN_LANDMARKS
from mien.geometry.render import Mesh
from mien.geometry.sphere import build_grid_mesh
from mien.io.images import ImageSource
from mien.stereo.analysis import analyze
from mien.stereo.dense_matching import DenseSurface, match_densely
from mien.stereo.matching import EpipolarGrid
from mien.stereo.rig import Rig
from mien.stereo.views import ViewsError, views_of

# In head coordinates: the oval from the hairline to the chin, and the depths from the nose to the ears.
_OVAL_CENTRE = (0, -8)
_OVAL_RADII = (80, 92)
_DEPTH_RANGE = (-85, 45)
_MIN_CORRELATION = 0.5
_MIN_AREA = 7000  # mm², about half of what a frontal face shows
_MAX_SLOPE = 2.0  # the depth gradient
_BOUNDARY_SIGMA = 5.0  # mm
_CORRELATION_SIGMA = 3.0  # mm
_NOISE_SIGMA = 6.0  # mm
_NOISE_AMPLITUDE = 0.8  # mm
_MIN_NEIGHBOUR_FRACTION = 0.72  # a sample is retained if more than this fraction of its neighbourhood is face


@dataclass(frozen=True, slots=True, eq=False)
class Scan:
    """The result of `scan_face`."""

    mesh: Mesh
    landmarks: FloatArray
    """(5, 3): the eyes, the nose tip and the mouth's corners, triangulated."""
    agreement: float
    """The two views' mean correlation on the mesh: near 1 where both show one surface sharply."""

    def to_json(self) -> dict[str, Any]:
        """Return what `mien stereo scan --json` prints."""
        return {
            "vertices": len(self.mesh.vertices),
            "triangles": len(self.mesh.triangles),
            "size_mm": np.ptp(self.mesh.vertices, axis=0).round(1).tolist(),
            "distance_mm": round(float(np.linalg.norm(self.landmarks.mean(axis=0))), 1),
            "agreement": round(self.agreement, 3),
        }


def scan_face(engine: Engine, rig: Rig, left: ImageSource, right: ImageSource | None = None) -> Scan:
    """Reconstruct the largest face that both cameras see.

    Args:
        engine: detects the face.
        rig: the two cameras.
        left, right: the views. Without `right`, `left` holds both, side by side.

    Raises:
        FaceError: if no face is detected in both views.
        ViewsError: if the views do not fit `rig`, or match on too little of the face.
    """
    views = views_of(rig, left, right)
    rig = rig.resize(views[0].width, views[0].height)
    landmarks = next((face.landmarks for face in analyze(engine, rig, *views) if face.landmarks is not None), None)
    if landmarks is None:
        raise FaceError("No face shows in both views; scan one that both cameras see from the front.")
    grid = EpipolarGrid.from_landmarks(rig, landmarks)
    surface = match_densely(grid, landmarks, views)
    mask = _segment_face(surface, Similarity3d.fit(MEAN_LANDMARKS, landmarks), grid.axes[2])
    if mask.sum() * surface.spacing**2 < _MIN_AREA:
        raise ViewsError(
            "The two views agree on too little of the face; capture both simultaneously, at close range and in "
            "good light, and recalibrate if the cameras have moved."
        )
    mesh = build_grid_mesh(_denoise_surface(surface, mask, grid.axes[2]), mask, _blend_textures(surface, mask))
    return Scan(mesh, landmarks, float(surface.correlation[mask].mean()))


def _segment_face(surface: DenseSurface, head: Similarity3d, depth_axis: FloatArray) -> BoolArray:
    """Return the face mask of `surface`, given its `head` pose and `depth_axis`: one component without holes."""
    head_points = head.apply_inverse(surface.points)
    is_on_head = (((head_points[..., :2] - _OVAL_CENTRE) / _OVAL_RADII) ** 2).sum(axis=2) < 1
    is_on_head &= (head_points[..., 2] > _DEPTH_RANGE[0]) & (head_points[..., 2] < _DEPTH_RANGE[1])
    slope = np.hypot(*np.gradient(surface.points @ depth_axis)) / (surface.spacing * head.scale)
    is_matched = _blur_mask(surface.correlation > _MIN_CORRELATION, _CORRELATION_SIGMA / surface.spacing) > 0.5
    # A steep slope inside the face is the side of the nose, and is kept. At the outline it is the drop to the neck.
    filled_mask = ndimage.binary_fill_holes(is_matched & is_on_head & (slope < _MAX_SLOPE))
    return find_largest_component(
        filled_mask & (_blur_mask(filled_mask, _BOUNDARY_SIGMA / surface.spacing) > _MIN_NEIGHBOUR_FRACTION),
        _BOUNDARY_SIGMA / surface.spacing,
    )


def find_largest_component(mask: BoolArray, sigma: float = 5) -> BoolArray:
    """Return the largest connected component of `mask`, with holes filled, smoothed by `sigma` samples."""
    labels, _ = ndimage.label(ndimage.binary_fill_holes(_blur_mask(mask, sigma) > 0.5))
    return np.asarray(labels == 1 + np.bincount(labels.ravel(), minlength=2)[1:].argmax())


def _denoise_surface(surface: DenseSurface, mask: BoolArray, depth_axis: FloatArray) -> FloatArray:
    """Return the points of `surface` with low-amplitude noise along `depth_axis` removed inside `mask`.

    The relief of a nose or a lip exceeds the noise amplitude, and is preserved.
    """
    depths = surface.points @ depth_axis
    sigma = _NOISE_SIGMA / surface.spacing
    weights = mask * np.clip(surface.correlation, 0.1, 1)
    smoothed_depths = np.zeros(mask.shape)
    weight_sums = ndimage.gaussian_filter(weights, sigma) + 1e-12
    for _ in range(3):  # each iteration restores curvature that the previous one removed
        smoothed_depths += ndimage.gaussian_filter((depths - smoothed_depths) * weights, sigma) / weight_sums
    noise = (depths - smoothed_depths) * mask
    noise /= 1 + (ndimage.gaussian_filter(noise**2, sigma) / _NOISE_AMPLITUDE**2) ** 2
    return np.asarray(surface.points - noise[..., None] * depth_axis)


def _blur_mask(mask: BoolArray, sigma: float) -> FloatArray:
    return ndimage.gaussian_filter(mask.astype(np.float32), sigma)


def _blend_textures(surface: DenseSurface, mask: BoolArray) -> ImageArray:
    """Average both views of `surface`, matching the right view's exposure to the left's inside `mask`."""
    left, right = (view.astype(np.float32) for view in surface.colours)
    right *= left[mask].mean(axis=0) / (right[mask].mean(axis=0) + 1e-6)
    return np.asarray(((left + right) / 2).round().clip(0, 255), np.uint8)
