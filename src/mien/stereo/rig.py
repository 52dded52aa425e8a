"""Two calibrated cameras.

Points are millimetres in the left camera's frame: x to the right, y down, z ahead.
"""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from mien.arrays import FloatArray
from mien.io.files import StrPath, read_text, write_atomically
from mien.stereo.rig_file import MAX_RIG_BYTES, RIG_FORMAT_VERSION, RigFields


@dataclass(frozen=True, eq=False)
class Camera:
    """One camera's intrinsics: its (3, 3) `matrix` and `distortion` coefficients, as OpenCV defines them."""

    matrix: FloatArray  # (3, 3)
    distortion: FloatArray  # OpenCV's k1, k2, p1, p2, ...

    def unproject(self, pixels: FloatArray) -> FloatArray:
        """Return the (n, 3) rays with z = 1, in this camera's frame, through (n, 2) `pixels`."""
        normalized = cv2.undistortPoints(np.asarray(pixels, float).reshape(-1, 1, 2), self.matrix, self.distortion)
        return np.column_stack([normalized.reshape(-1, 2), np.ones(len(pixels))])

    def project(self, points: FloatArray) -> FloatArray:
        """Project (n, 3) `points` in this camera's frame to (n, 2) pixels."""
        zero_vector = np.zeros(3)
        pixels, _ = cv2.projectPoints(
            np.ascontiguousarray(points, float), zero_vector, zero_vector, self.matrix, self.distortion
        )
        return np.asarray(pixels, float).reshape(-1, 2)

    def rescale(self, scale_x: float, scale_y: float) -> Self:
        """Return this camera for images resized by `scale_x` and `scale_y`. Pixel centres have integer coordinates."""
        transform = np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]])
        return replace(self, matrix=transform @ self.matrix)


@dataclass(frozen=True, eq=False)
class Rig:
    """Two calibrated cameras and their relative pose, in millimetres."""

    left: Camera
    right: Camera
    rotation: FloatArray
    """(3, 3). A point p of the left camera's frame is `rotation @ p + translation` in the right one's."""
    translation: FloatArray
    size: tuple[int, int] | None = None
    """The width and height of each camera's images. OpenCV's files may omit it."""
    error: float | None = None
    """The calibration's RMS reprojection error, in pixels."""

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read `path`: a rig file, an OpenCV calibration, or a directory with intrinsics.yml and extrinsics.yml.

        Raises:
            MienError: if it cannot be read, or a field is missing or invalid.
        """
        filenames = ("intrinsics.yml", "extrinsics.yml")
        files = [Path(path, filename) for filename in filenames] if Path(path).is_dir() else [Path(path)]
        return cls._from_fields(RigFields([read_text(file, MAX_RIG_BYTES) for file in files], str(path)))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse the `text` of a file that `load` accepts, with the same errors."""
        return cls._from_fields(RigFields([text], "The rig"))

    @classmethod
    def _from_fields(cls, fields: RigFields) -> Self:
        left, right = (
            Camera(fields.get_camera_matrix(f"{side}_matrix"), fields.get_distortion(f"{side}_distortion"))
            for side in ("left", "right")
        )
        return cls(
            left,
            right,
            fields.get_rotation(),
            fields.get_translation(),
            fields.get_image_size(),
            fields.get_number("rms_px"),
        )

    def to_text(self) -> str:
        """Serialize the rig as JSON, which YAML parsers and OpenCV's `FileStorage` also accept."""
        fields = {
            "mien_rig": RIG_FORMAT_VERSION,
            "image_size": self.size,
            "rms_px": self.error,
            "left_matrix": self.left.matrix,
            "left_distortion": self.left.distortion,
            "right_matrix": self.right.matrix,
            "right_distortion": self.right.distortion,
            "rotation": self.rotation,
            "translation_mm": self.translation,
        }
        values = {name: np.round(np.array(value), 9).tolist() for name, value in fields.items() if value is not None}
        return "{\n" + ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in values.items()) + "\n}\n"

    def save(self, path: StrPath) -> None:
        """Write a rig file to `path` atomically."""
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(self.to_text(), encoding="utf-8")

    def resize(self, width: int, height: int) -> Self:
        """Return this rig for views of `width` x `height` pixels. A rig without a `size` is returned unchanged."""
        if self.size is None or self.size == (width, height):
            return self
        scale_x = width / self.size[0]
        scale_y = height / self.size[1]
        return replace(
            self,
            left=self.left.rescale(scale_x, scale_y),
            right=self.right.rescale(scale_x, scale_y),
            size=(width, height),
            error=self.error and self.error * scale_x,
        )

    @cached_property
    def right_centre(self) -> FloatArray:
        """The (3,) optical centre of the right camera, in the left camera's frame."""
        return np.asarray(-self.translation @ self.rotation)

    @cached_property
    def baseline(self) -> float:
        """The distance between the optical centres, in millimetres."""
        return float(np.linalg.norm(self.translation))

    @cached_property
    def axes(self) -> FloatArray:
        """The x, y and z axes of the rig's frame, as rows. The frame bisects the two cameras' orientations."""
        forward = np.array([0, 0, 1]) + self.rotation[2]
        forward /= np.linalg.norm(forward)
        x_axis = np.cross(np.array([0, 1, 0]) + self.rotation[1], forward)
        x_axis /= np.linalg.norm(x_axis)
        return np.array([x_axis, np.cross(forward, x_axis), forward])

    def transform_to_right(self, points: FloatArray) -> FloatArray:
        """Transform (n, 3) `points` from the left camera's frame to the right camera's."""
        return np.asarray(points @ self.rotation.T + self.translation)

    def project(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Project (n, 3) `points` to pixels in the left image and in the right image."""
        return self.left.project(points), self.right.project(self.transform_to_right(points))

    def triangulate(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """Return (n, 3) points from their (n, 2) `left` and `right` pixels, by the direct linear transform."""
        rays = self.left.unproject(left)[:, :2].T, self.right.unproject(right)[:, :2].T
        # In units of the baseline the equations are well conditioned.
        right_projection = np.column_stack([self.rotation, self.translation / self.baseline])
        points = cv2.triangulatePoints(np.eye(3, 4), right_projection, *rays)
        return np.asarray(self.baseline * (points[:3] / np.where(points[3] == 0, 1e-12, points[3])).T, float)
