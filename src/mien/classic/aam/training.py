"""Training examples for an appearance model, from images with .pts files and from textured meshes."""

import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mien.arrays import FloatArray
from mien.classic.aam import AppearanceFitter, Example, ict
from mien.classic.aam.model import ShapeExample
from mien.classic.aam.views import TRAINING_POSES, HeadView, build_filler_mesh, find_landmarks
from mien.errors import FaceError, MienError
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import fit_head
from mien.geometry.render import Mesh
from mien.io.crops import warp_crop
from mien.io.discovery import find_images
from mien.io.images import ImageSource, LazyImage
from mien.io.landmarks import read_landmarks
from mien.io.meshes import FILE_AXIS_SIGNS, MESH_SUFFIXES, read_mesh

if TYPE_CHECKING:
    from mien.engine import Engine

_TRAINING_ALIGNMENT = AlignmentTemplate.from_extent(288, 320)
"""A larger image is cropped to this, to save memory."""
_MAX_ANCHOR_DISTANCE_MM = 20  # a detection further from the annotation is another face
_MAX_MESH_DISTANCE_MM = 20  # of the median landmark from its nearest vertex
_TARGET_SHAPE_COUNT = 320


def list_annotated_images(directory: Path) -> list[Path]:
    """List the images under `directory` that have a .pts file. A missing directory has none."""
    return [path for path in find_images([directory]) if _find_landmark_file(path)] if directory.is_dir() else []


def list_training_files(directory: Path) -> list[Path]:
    """List the images under `directory` that have a .pts file, and then all meshes. Other images may be textures."""
    if not directory.is_dir():
        raise MienError(f"{directory} is not a directory; use one that contains meshes, or images with .pts files.")
    mesh_paths = []
    for path in sorted(directory.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(directory).parts)
        if path.suffix.lower() in MESH_SUFFIXES and not is_hidden:
            mesh_paths.append(path)
    mesh_landmark_files = set(map(_find_landmark_file, mesh_paths))
    image_paths = [
        path for path in list_annotated_images(directory) if _find_landmark_file(path) not in mesh_landmark_files
    ]
    if not mesh_paths and not image_paths:
        raise MienError(f"{directory} has no meshes and no images with landmarks; put NAME.pts beside each NAME.jpg.")
    return image_paths + mesh_paths


def load_examples(engine: Engine, path: Path, fitter: AppearanceFitter | None = None) -> list[Example]:
    """Load one example from an image, or five from a mesh.

    Args:
        engine: detects the anchors.
        path: from `list_training_files`.
        fitter: locates the landmarks of a mesh that has no .pts file.

    Raises:
        FaceError: for any unusable file, so that a batch can continue without it.
    """
    landmark_path = _find_landmark_file(path)
    try:
        if path.suffix.lower() not in MESH_SUFFIXES:
            landmarks = _read_annotation(landmark_path or path.with_suffix(".pts"), 2)
            return [build_image_example(engine, path, landmarks)]
        mesh = read_mesh(path)
        if landmark_path:
            landmarks = _read_annotation(landmark_path, 3) * FILE_AXIS_SIGNS
        elif fitter:
            landmarks = find_landmarks(engine, fitter, mesh)
        else:
            raise FaceError(f"The mesh has no landmarks; put {path.stem}.pts beside it, or use --landmarks-from MODEL.")
        return build_mesh_examples(engine, mesh, landmarks, np.random.default_rng(zlib.crc32(mesh.vertices.tobytes())))
    except MienError as error:
        raise FaceError(f"Skipped {path}. {error}") from error


def sample_extra_shapes(example_count: int) -> list[ShapeExample]:
    """Sample ICT heads to supplement `example_count` mesh views, up to a fixed total."""
    return ict.sample_shapes(max(_TARGET_SHAPE_COUNT - example_count, 0))


def build_image_example(engine: Engine, source: ImageSource, landmarks: FloatArray) -> Example:
    """Build an example from the image `source` and its (68, 2) `landmarks`, with anchors detected by `engine`."""
    image = LazyImage.from_source(source)
    if ((landmarks >= 0) & (landmarks < (image.width, image.height))).all(axis=1).mean() < 0.5:
        raise FaceError(
            f"Most landmarks lie outside the {image.width}x{image.height} image; use pixels of the upright image."
        )
    anchors = _detect_anchors(engine, image, landmarks)
    landmarks_3d = ict.estimate_landmarks_3d(landmarks)
    if image.width * image.height <= _TRAINING_ALIGNMENT.size**2:
        return Example(image.pixels, landmarks, anchors, landmarks_3d)
    transform = fit_head(ict.get_anchors(landmarks)).crop_transform
    return Example(
        warp_crop(image, _TRAINING_ALIGNMENT, transform),
        _TRAINING_ALIGNMENT.to_crop(landmarks, transform),
        _TRAINING_ALIGNMENT.to_crop(anchors, transform),
        landmarks_3d,
    )


def build_mesh_examples(engine: Engine, mesh: Mesh, landmarks: FloatArray, rng: np.random.Generator) -> list[Example]:
    """Render `mesh`, with (68, 3) `landmarks`, at five poses on backgrounds from `rng`. `engine` detects anchors."""
    to_head = ict.fit_head_transform(landmarks)
    distances = [np.linalg.norm(mesh.vertices - point, axis=1).min() for point in landmarks]
    median_distance_mm = np.median(distances) * to_head.scale
    if not median_distance_mm < _MAX_MESH_DISTANCE_MM:
        raise FaceError(f"The landmarks are {median_distance_mm:.0f} mm from the mesh; use its own axes and unit.")
    filler = build_filler_mesh(mesh, landmarks)
    examples = []
    for yaw, pitch in TRAINING_POSES:
        view = HeadView.from_pose(mesh, landmarks, yaw, pitch, rng, filler)
        projected = view.camera(landmarks)[:, :2]
        anchors = _detect_anchors(engine, LazyImage(view.pixels), projected)
        examples.append(Example(view.pixels, projected, anchors, to_head(landmarks)))
    return examples


def _detect_anchors(engine: Engine, image: LazyImage, landmarks: FloatArray) -> FloatArray:
    """Return the five landmarks that `engine` detects in `image`, so that the model learns the detector's bias.

    If it misses the face, derive them from the annotated `landmarks`.
    """
    annotated = ict.get_anchors(landmarks)
    max_distance = _MAX_ANCHOR_DISTANCE_MM * abs(fit_head(annotated).transform.scale)
    for detection in engine.find(image):
        if np.linalg.norm(detection.landmarks - annotated, axis=1).mean() < max_distance:
            return detection.landmarks
    return annotated


def _find_landmark_file(path: Path) -> Path | None:
    candidates = (path.with_suffix(".pts"), path.with_suffix(".PTS"))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def _read_annotation(path: Path, dimensions: int) -> FloatArray:
    """Read and validate the 68 landmarks, each with `dimensions` coordinates, in the file at `path`."""
    points = read_landmarks(path, dimensions)
    if len(points) != ict.LANDMARK_COUNT:
        raise MienError(f"{path} has {len(points)} points, expected the {ict.LANDMARK_COUNT} of the 300-W scheme.")
    extent = np.ptp(ict.get_anchors(points)[:, :2], axis=0).max()
    if extent < (4 if dimensions == 2 else 1e-9):
        raise MienError(f"The landmarks in {path} span only {extent:g}; give them in pixels, or in the mesh's unit.")
    return points
