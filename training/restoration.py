"""Fit the shipped restoration model to the adults of FairFace's training split."""

from functools import partial
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer

from mien.arrays import ImageArray
from mien.classic.kpca.parts import blur_image
from mien.classic.kpca.shape import MAX_YAW
from mien.classic.kpca.training import TrainingFace, fit_restoration_model
from mien.engine import Engine
from mien.inference.runtime import WEIGHTS_DIRECTORY
from mien.io.images import LazyImage
from mien.parallel import map_ordered
from mien.types import Box
from training.prepare import list_fairface_images
from training.shards import read_rgb_image

MIN_FACES_PER_AVERAGE = 20
"""Every sample in the model averages at least this many faces, so the model contains no individual's image."""
CONDITION_LIMITS = {
    "noise": 0.15,
    "blur": 0.37,
    "shadow": 0.2,
    "eyes_hidden": 0.01,
    "nose_hidden": 0.02,
    "mouth_hidden": 0.02,
}
MIN_BRIGHTNESS = 55
MIN_SHARPNESS = 0.5  # about FairFace's median; many of its images are enlargements
FACE_BOX = Box(28, 0, 196, 212)
"""FairFace's 224 px images are aligned, so the face is always about here."""


def measure_sharpness(pixels: ImageArray) -> float:
    """Return the ratio of fine to medium detail in the middle of the FairFace image `pixels`."""
    grey = cv2.cvtColor(pixels[40:190, 40:184], cv2.COLOR_RGB2GRAY).astype(np.float32)
    fine, medium, coarse = (blur_image(grey, sigma) for sigma in (1, 2, 4))
    return float(np.abs(fine - medium).mean() / np.abs(medium - coarse).mean())


def extract_clean_face(engine: Engine, path: Path) -> TrainingFace | None:
    """Return the face that `engine` finds at `path`, if it is sharp, well lit and unoccluded.

    A model that is fitted on sunglasses would reproduce them in its output.
    """
    image = LazyImage(read_rgb_image(path))
    if measure_sharpness(image.pixels) < MIN_SHARPNESS:
        return None
    detection = engine.find_in_box(image, FACE_BOX)
    if not detection or abs(detection.head.yaw) > MAX_YAW:
        return None
    if any(getattr(detection.conditions, name) >= limit for name, limit in CONDITION_LIMITS.items()):
        return None
    face = TrainingFace.extract(image, detection.landmarks, detection.head)
    return face if face.texture[16:48, 16:48].mean() > MIN_BRIGHTNESS else None


def main(
    fairface_root: Path, output_path: Annotated[Path, typer.Option("--out")] = WEIGHTS_DIRECTORY / "restoration.npz"
) -> None:
    """Fit the model to the images under FAIRFACE_ROOT."""
    paths = [source.path for source in list_fairface_images(fairface_root, "train")]
    faces = [face for face in map_ordered(partial(extract_clean_face, Engine()), paths) if face]
    model = fit_restoration_model(faces, average_of=MIN_FACES_PER_AVERAGE)
    model.save(output_path, private=False)
    sample_counts = [len(model.weights), *(len(part_model.patches) for part_model in model.parts)]
    print(f"{len(faces)} faces; averages of textures and of parts: {sample_counts}; {output_path.stat().st_size} bytes")


if __name__ == "__main__":
    typer.run(main)
