"""Training data for the ICA detector: face patches, and scenes without an upright face."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import Head
from mien.io.images import LazyImage

if TYPE_CHECKING:
    from mien.engine import Engine

PATCH_SIZE = 20
PATCH_EXTENT_MM = 124  # from the brows to below the mouth
MAX_YAW = 30

_PATCH_ALIGNMENT = AlignmentTemplate.from_extent(PATCH_SIZE, PATCH_EXTENT_MM)
_MAX_AUGMENTED_COUNT = 12_000
_MAX_ALIGNED_FACE_SIZE = 40
_MAX_SCENE_SIZE = 400
_MAX_ROTATED_PIXELS = 6_000_000


def to_grey(pixels: ImageArray) -> ImageArray:
    """Convert RGB `pixels` to one grey channel."""
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def is_aligned_face(image: LazyImage) -> bool:
    """Return True if `image` is so small that it is treated as an aligned face, like those of CBCL."""
    return max(image.width, image.height) <= _MAX_ALIGNED_FACE_SIZE


def extract_face_patches(image: LazyImage, heads: Sequence[Head]) -> list[ImageArray]:
    """Return a grey patch of `image` for each of `heads` within `MAX_YAW`. An aligned face is its own patch."""
    if is_aligned_face(image):
        return [downscale_scene(image)]
    frontal_heads = [head for head in heads if abs(head.yaw) <= MAX_YAW]
    return [to_grey(_PATCH_ALIGNMENT.warp(image.pixels, head.crop_transform)) for head in frontal_heads]


def load_patches_and_scene(engine: Engine, path: Path) -> tuple[list[ImageArray], ImageArray]:
    """Return the patches of the unoccluded faces that `engine` detects at `path`, and the downscaled image."""
    image = LazyImage(path)
    detections = [] if is_aligned_face(image) else engine.find(image)
    heads = [detection.head for detection in detections if not detection.conditions.covered]
    return extract_face_patches(image, heads), downscale_scene(image)


def downscale_scene(image: LazyImage) -> ImageArray:
    """Return a small grey copy of `image`, for mining false positives. An aligned face becomes one window."""
    scale = min(1, _MAX_SCENE_SIZE / max(image.width, image.height))
    if is_aligned_face(image):
        size = (PATCH_SIZE, PATCH_SIZE)
    else:
        size = (max(1, round(scale * image.width)), max(1, round(scale * image.height)))
    return cv2.resize(to_grey(image.decode_at_scale(scale)[0]), size, interpolation=cv2.INTER_AREA)


def rotate_scenes(scenes: Sequence[ImageArray]) -> list[ImageArray]:
    """Return rotated copies of `scenes` as negatives: they have the clutter around people, but no upright face."""
    rotated: list[ImageArray] = []
    for quarter_turns in (1, 2, 3):
        rotated.extend(np.rot90(scene, quarter_turns) for scene in scenes)
    stride = math.ceil(sum(scene.size for scene in rotated) / _MAX_ROTATED_PIXELS)
    return [np.ascontiguousarray(scene) for scene in rotated[::stride]]


def augment_faces(faces: ImageArray, rng: int | None = 0) -> FloatArray:
    """Return (n, h, w) `faces` and random copies, seeded by `rng`.

    The copies are flipped, and are translated, scaled and rotated as much as the windows of a scan are.
    """
    generator = np.random.default_rng(rng)
    height, width = faces.shape[1:]
    centre = ((width - 1) / 2, (height - 1) / 2)
    patches = list(faces.astype(np.float32))
    for index in generator.integers(len(faces), size=min(30 * len(faces), _MAX_AUGMENTED_COUNT)):
        matrix: ImageArray = cv2.getRotationMatrix2D(centre, generator.normal(0, 5), generator.uniform(0.93, 1.11))
        matrix[:, 2] += generator.uniform(-0.5, 0.5, 2)
        face = np.ascontiguousarray(patches[index][:, :: generator.choice([1, -1])])
        patches.append(cv2.warpAffine(face, matrix, (width, height), None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE))
    return np.array(patches)
