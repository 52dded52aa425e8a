"""The results of fitting an appearance model."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.classic.aam.model import AppearanceModel, Parameters
from mien.classic.aam.shape3d import Similarity3d
from mien.classic.surface import CONTROL_POINT_COUNT, MIRROR_YAW_RANGE, load_mean_surface
from mien.errors import check_choice
from mien.geometry.head import build_rotation_matrix
from mien.geometry.render import Mesh, render_mesh
from mien.types import Pose

TextureSource = Literal["photograph", "model"]

_VIEW_EXTENT_MM = 220
_JAW_LANDMARK_COUNT = 17


@dataclass(frozen=True, slots=True, eq=False)
class Fit2d:
    """The 2D part of a fit.

    Attributes:
        landmarks: (n, 2) zero-based pixel coordinates.
        shape, appearance: the weights on the model's modes.
        texture: the image's face, warped to the mean shape.
        iteration_count: summed over the pyramid levels.
        likeness: the similarity to the model's mean face: about 1 for a training face, and 0 for a non-face.
        problem: why the fit is unreliable, or None.
    """

    landmarks: FloatArray
    shape: FloatArray = field(repr=False)
    appearance: FloatArray = field(repr=False)
    texture: ImageArray = field(repr=False)
    iteration_count: int
    likeness: float
    problem: str | None


@dataclass(frozen=True, slots=True, eq=False)
class AppearanceFit:
    """The result of an `AppearanceFitter`: `landmarks`, `depths`, `pose` and `parameters`. Check `converged` first."""

    model: AppearanceModel = field(repr=False)
    fit_2d: Fit2d
    depth_weights: FloatArray = field(repr=False)
    depths: FloatArray = field(repr=False)
    """(n,) pixels along the line of sight, relative to the landmarks' mean depth."""
    camera: Similarity3d = field(repr=False)
    """From head coordinates to image coordinates."""
    pixels: ImageArray = field(repr=False)
    """The fitted image."""

    @property
    def landmarks(self) -> FloatArray:
        """(n, 2) zero-based pixel coordinates."""
        return self.fit_2d.landmarks

    @property
    def converged(self) -> bool:
        """Whether the fit is reliable. If not, `fit_2d.problem` gives the reason."""
        return self.fit_2d.problem is None

    @property
    def pose(self) -> Pose:
        """Yaw, pitch and roll, in degrees."""
        return self.camera.pose

    @property
    def parameters(self) -> Parameters:
        """The fitted weights, for the model's `compare` and `reconstruct`."""
        return Parameters(self.fit_2d.shape, self.fit_2d.appearance, self.depth_weights)

    @property
    def landmarks_3d(self) -> FloatArray:
        """(n, 3) landmarks in head coordinates. An image has no absolute scale, so the size is an average head's."""
        return self.camera.apply_inverse(np.column_stack([self.landmarks, self.depths]))

    def mesh(self, texture: TextureSource = "photograph") -> Mesh:
        """Build a textured mesh of the face, in head coordinates.

        Args:
            texture: "photograph" gives a dense surface up to the hairline, textured from the image and mirrored
                where the face is occluded. "model" gives the model's reconstruction, on the landmarks' triangles.
                A model whose landmarks are not the 68 of 300-W always uses those triangles.
        """
        check_choice(texture, TextureSource, "texture")
        mean = load_mean_surface()
        landmarks = self.landmarks_3d
        if texture == "model" or len(landmarks) != len(mean.landmarks):
            colours = self.model.reconstruct(self.parameters).texture if texture == "model" else self.fit_2d.texture
            return Mesh(landmarks, self.model.triangles, texture=colours, texels=self.model.frame.landmarks)
        to_mean = Similarity3d.fit(landmarks[_JAW_LANDMARK_COUNT:], mean.landmarks[_JAW_LANDMARK_COUNT:])
        displacements = to_mean(landmarks) - mean.landmarks
        # At a large yaw the jaw landmarks follow the silhouette and not the bone, so fade them out.
        displacements[:_JAW_LANDMARK_COUNT] *= np.interp(abs(self.pose.yaw), MIRROR_YAW_RANGE, (1, 0))
        control_points = mean.landmarks[:CONTROL_POINT_COUNT]
        surface = mean.deform(control_points, control_points + displacements[:CONTROL_POINT_COUNT])
        projected = self.camera(to_mean.apply_inverse(surface.points))
        mesh = surface.build_textured_mesh(self.pixels, projected, self.pose.yaw)
        return replace(mesh, vertices=to_mean.apply_inverse(mesh.vertices))

    def render(
        self, yaw: float = 0, pitch: float = 0, size: int = 256, texture: TextureSource = "photograph"
    ) -> ImageArray:
        """Render the mesh with `texture` at `yaw` and `pitch` in degrees, as (`size`, `size`, 3) RGB."""
        return render_view(self.mesh(texture), yaw, pitch, size)

    def to_json(self) -> dict[str, Any]:
        """Return the record that `mien fit --json` prints for this face."""
        return {
            "converged": self.converged,
            "problem": self.fit_2d.problem,
            "likeness": round(self.fit_2d.likeness, 3),
            "steps": self.fit_2d.iteration_count,
            "landmarks": _round_to_list(self.landmarks, 2),
            "depths": _round_to_list(self.depths, 2),
            "pose": self.pose.to_json(),
            "parameters": {name: _round_to_list(values, 5) for name, values in self.parameters._asdict().items()},
        }


def render_view(mesh: Mesh, yaw: float, pitch: float, size: int = 256) -> ImageArray:
    """Render `mesh`, which is in head coordinates, at `yaw` and `pitch` by weak perspective, `size` pixels square."""
    centre = (mesh.vertices.min(axis=0) + mesh.vertices.max(axis=0)) / 2
    rotated = (mesh.vertices - centre) @ build_rotation_matrix(yaw, pitch).T
    return render_mesh(mesh, rotated * size / _VIEW_EXTENT_MM + (size - 1) / 2, (size, size)).pixels


def _round_to_list(values: FloatArray, digits: int) -> Any:
    return np.round(values.astype(float), digits).tolist()
