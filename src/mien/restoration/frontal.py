"""Face frontalization, for viewing."""

import logging
from typing import Literal

import numpy as np

from mien.arrays import ImageArray
from mien.classic.cylinder.warp import Cylinder, WarpMode, frontalize_crop
from mien.classic.surface import load_mean_surface
from mien.detection.base import Detection
from mien.engine import Engine
from mien.errors import FaceError, check_choice, check_type
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import MEAN_LANDMARKS, as_complex, as_points, build_rotation_matrix
from mien.geometry.render import render_mesh
from mien.io.crops import warp_crop
from mien.io.images import ImageSource, LazyImage

logger = logging.getLogger(__name__)

FrontalizationMethod = Literal["surface", "published"]

_MAX_YAW = 50
_OUTPUT_ALIGNMENT = AlignmentTemplate.from_extent(256, 200)
_SOURCE_ALIGNMENT = AlignmentTemplate.from_extent(384, 300)  # the same scale, and a wider field


def frontalize(
    engine: Engine, image: ImageSource, warp: WarpMode = "pitch", *, method: FrontalizationMethod = "surface"
) -> ImageArray:
    """Synthesise a frontal view of each face, for viewing. The neural packs are more accurate without this.

    Args:
        engine: detects the faces.
        image: a path, bytes, an open file, a PIL image or an RGB array.
        warp: "pitch" compensates yaw and pitch, "yaw" only yaw, and "none" only roll.
        method: "surface" textures a mean 3D face and mirrors the occluded side; it skips a face with over 50° of
            yaw, and logs a warning. "published" is Noh, Hong and Ko's cylinder, at any angle.

    Returns:
        (256, 256 * faces, 3) uint8 RGB: the faces side by side, largest first, on black.

    Raises:
        PictureError: if the image cannot be read.
        FaceError: if it has no face, or every face is skipped.

    Example:
        >>> mien.frontalize(mien.Engine(), "photos/two-people.jpg").shape
        (256, 512, 3)
    """
    check_type(engine, Engine, "a mien.Engine first")
    check_choice(warp, WarpMode, "warp")
    check_choice(method, FrontalizationMethod, "method")
    image = LazyImage.from_source(image)
    faces = engine.find(image)
    if not faces:
        raise FaceError(f"{image.label} shows no face; use another image, or a smaller --min-face.")
    if method == "published" or warp == "none":
        return np.hstack([_frontalize_with_cylinder(image, face, warp) for face in faces])
    usable_faces = [face for face in faces if abs(face.head.yaw) <= _MAX_YAW]
    if not usable_faces:
        raise FaceError(f"Every face in {image.label} is turned by over {_MAX_YAW}°; use a more frontal image.")
    if skipped_count := len(faces) - len(usable_faces):
        logger.warning("Skipped %d of %d faces, which are turned by over %d°.", skipped_count, len(faces), _MAX_YAW)
    return np.hstack([_frontalize_with_surface(image, face, warp) for face in usable_faces])


def _frontalize_with_cylinder(image: LazyImage, face: Detection, warp: WarpMode) -> ImageArray:
    cylinder = Cylinder.from_landmarks(face.landmarks, face.head)
    crop = warp_crop(image, _OUTPUT_ALIGNMENT, cylinder.axis)
    return frontalize_crop(crop, _OUTPUT_ALIGNMENT, *cylinder.get_warp_angles(warp), trim=True)


def _frontalize_with_surface(image: LazyImage, face: Detection, warp: WarpMode) -> ImageArray:
    head = face.head
    pixels_per_mm = abs(_OUTPUT_ALIGNMENT.transform.scale)
    rotation = build_rotation_matrix(head.yaw, head.pitch)
    # Back-project the detected landmarks at the mean head's depths, and deform the mean face to them.
    landmarks_mm = as_points((as_complex(face.landmarks) - head.transform.centre) / head.transform.scale)
    landmarks_3d = np.column_stack([landmarks_mm, MEAN_LANDMARKS @ rotation[2]]) @ rotation
    surface = load_mean_surface().deform(MEAN_LANDMARKS, landmarks_3d)
    projected = surface.points @ rotation.T * pixels_per_mm + (_SOURCE_ALIGNMENT.size - 1) / 2
    mesh = surface.build_textured_mesh(warp_crop(image, _SOURCE_ALIGNMENT, head.transform), projected, head.yaw)

    vertices = mesh.vertices @ build_rotation_matrix(0, head.pitch if warp == "yaw" else 0).T
    vertices -= (vertices.min(axis=0) + vertices.max(axis=0)) / 2
    size = _OUTPUT_ALIGNMENT.size
    return render_mesh(mesh, vertices * pixels_per_mm + (size - 1) / 2, (size, size)).pixels
