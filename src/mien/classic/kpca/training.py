"""Training a restoration model on face images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.classic.kpca.parts import PARTS, PartModel, get_pose
from mien.classic.kpca.shape import CROP_ALIGNMENT, MAX_YAW, FaceShape
from mien.classic.kpca.textures import TextureModel
from mien.errors import FaceError
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import Head, fit_head
from mien.io.crops import warp_crop
from mien.io.images import LazyImage

if TYPE_CHECKING:
    from mien.engine import Engine

_PART_SOURCE_ALIGNMENT = AlignmentTemplate.from_extent(330, 220)  # a large face is reduced to this without aliasing


@dataclass(frozen=True, slots=True)
class TrainingFace:
    """One face's shape-free `texture`, its `patches` in the order of `PARTS`, and their `pose`."""

    texture: ImageArray
    patches: list[ImageArray]
    pose: FloatArray

    @classmethod
    def extract(cls, image: LazyImage, landmarks: FloatArray, head: Head) -> Self:
        """Extract the `head` that has (5, 2) `landmarks` in `image`."""
        transform = head.crop_transform
        texture = FaceShape.from_landmarks(landmarks, head).warp_to_texture(warp_crop(image, CROP_ALIGNMENT, transform))
        source = _PART_SOURCE_ALIGNMENT.warp(image.pixels, transform)
        source_landmarks = _PART_SOURCE_ALIGNMENT.to_crop(landmarks, transform)
        source_head = fit_head(source_landmarks)
        patches = [part.warp(source, part.get_patch_to_image(source_landmarks, source_head)) for part in PARTS]
        return cls(texture, patches, get_pose(head))


def extract_training_faces(engine: Engine, path: Path) -> list[TrainingFace]:
    """Return each unoccluded face within `MAX_YAW` that `engine` detects in the image at `path`."""
    image = LazyImage(path)
    if image.is_restored:
        raise FaceError(f"{path} is a restored image, and so partly synthetic; train on originals.")
    return [
        TrainingFace.extract(image, detection.landmarks, detection.head)
        for detection in engine.find(image)
        if not detection.conditions.covered and abs(detection.head.yaw) <= MAX_YAW
    ]


def fit_restoration_model(
    faces: Sequence[TrainingFace],
    components: int = 100,
    *,
    beta: float | None = None,
    neighbours: int = 10,
    average_of: int = 1,
) -> TextureModel:
    """Train the texture model and its part models on `faces`. The other arguments are as for `TextureModel.fit`."""
    textures = np.array([face.texture for face in faces])
    model = TextureModel.fit(textures, components, beta=beta, neighbours=neighbours, average_of=average_of)
    poses = np.array([face.pose for face in faces])
    parts = []
    for index, part in enumerate(PARTS):
        patches = np.array([face.patches[index] for face in faces])
        parts.append(PartModel.fit(part, patches, poses, average_of=average_of))
    return replace(model, parts=tuple(parts))
