"""Inpainting the occluded region of each face in an image."""

import logging
from dataclasses import dataclass, field, replace
from functools import cache

import cv2
import numpy as np

from mien.arrays import BoolArray, ImageArray
from mien.classic.kpca.regression import get_bounding_window
from mien.classic.kpca.shape import MAX_YAW
from mien.classic.kpca.textures import RestorationMethod, TextureModel
from mien.detection.base import Detection
from mien.engine import Engine
from mien.errors import FaceError, PictureError, check_choice, check_type
from mien.geometry.head import fit_head
from mien.inference.runtime import WEIGHTS_DIRECTORY
from mien.io.drawing import save_image
from mien.io.files import StrPath, to_path
from mien.io.images import RESTORED_MARKER, ImageSource, LazyImage
from mien.parallel import limit_blas_threads
from mien.restoration.holes import Hole, detect_hole, split_mask
from mien.restoration.inpainting import inpaint_hole
from mien.restoration.laplace import inpaint_laplace
from mien.types import Box

logger = logging.getLogger(__name__)

_MIN_FACE_CONFIDENCE = 0.6
_LANDMARK_OVERRELAXATION = 1.2  # the draft uses the old landmarks, which biases the new ones towards them


@dataclass(frozen=True, slots=True, eq=False)
class Restoration:
    """The result of `mien.restore`.

    Attributes:
        pixels: (height, width, 3) uint8 RGB.
        mask: (height, width), true at the inpainted pixels. All others are unchanged.
        is_guess: whether any pixel is inpainted, by this restoration or an earlier one.
        restored: the number of inpainted faces.
        still_covered: the number of faces that appear occluded and were not changed.
        profile: the image's ICC profile.
    """

    pixels: ImageArray
    mask: BoolArray
    is_guess: bool
    restored: int
    still_covered: int
    profile: bytes | None = field(repr=False)

    def save(self, path: StrPath) -> None:
        """Write the image to `path`. If it is inpainted, an EXIF marker prevents its enrolment and scoring."""
        save_image(self.pixels, path, RESTORED_MARKER if self.is_guess else "", icc_profile=self.profile)


@cache
def load_builtin_model() -> TextureModel:
    """Load the texture model that is distributed with Mien."""
    return TextureModel.load(WEIGHTS_DIRECTORY / "restoration.npz")


def restore(
    engine: Engine,
    image: ImageSource,
    mask: ImageSource | None = None,
    *,
    model: StrPath | TextureModel | None = None,
    method: RestorationMethod = "blended",
) -> Restoration:
    """Inpaint the occluded region of each face. The result is a guess, and does not reveal the person's identity.

    Args:
        engine: detects the faces.
        image: a path, bytes, an open file, a PIL image or an RGB array.
        mask: an image or array of the same size, white or true where a face is occluded. By default, occlusions
            are segmented automatically.
        model: a file from `mien train kpca`, instead of the built-in model.
        method: "blended" fits kernel PCA's prediction to the skin around the hole, corrects the seam, and draws the
            jaw, sharp features and grain; "linear" starts from the mean face, and omits the features and the grain;
            "kernel" is iterated kernel PCA alone; "svdd" is SVDD denoising;
            "published" is one pass of kernel PCA with a black hole.

    Returns:
        The new `pixels`, the `mask` of the inpainted ones, and the numbers of restored and unrestored faces.

    Raises:
        PictureError: if an image cannot be read, or the mask has a different size.
        FaceError: if there is no face, or the mask marks none.
        PackError: if the model cannot be read.

    Example:
        >>> result = mien.restore(mien.Engine(), "masked.jpg")
        >>> result.restored, result.still_covered
        (1, 0)
        >>> result.save("guess.png")
    """
    check_type(engine, Engine, "a mien.Engine first")
    check_choice(method, RestorationMethod, "method")
    if not isinstance(model, TextureModel):
        model = load_builtin_model() if model is None else TextureModel.load(to_path(model, "`model`"))
    image = LazyImage.from_source(image)
    pixels = image.pixels.copy()
    faces = engine.find(image)
    if mask is None:
        holes = _detect_holes(engine, image, faces)
    else:
        holes = _assign_mask(engine, image, faces, _read_mask(mask, image))
    inpainted_mask = np.zeros(pixels.shape[:2], bool)
    for hole in holes:
        if abs(hole.face.head.yaw) > MAX_YAW:
            logger.warning("A face is turned by over %d°, so it will be restored poorly.", MAX_YAW)
        with limit_blas_threads():
            inpaint_hole(pixels, _refine_landmarks(engine, pixels, hole, model), model, method)
        inpainted_mask[hole.window] |= hole.mask
    unrestored = [face for face in faces if face.conditions.covered and not _has_overlap(inpainted_mask, face.box)]
    is_guess = image.is_restored or bool(holes)
    return Restoration(pixels, inpainted_mask, is_guess, len(holes), len(unrestored), image.icc_profile)


def _has_overlap(mask: BoolArray, box: Box) -> bool:
    """Return True if `mask` is true anywhere inside `box`."""
    x0, y0, x1, y1 = (max(0, round(coordinate)) for coordinate in box)
    return bool(mask[y0:y1, x0:x1].any())


def _detect_holes(engine: Engine, image: LazyImage, faces: list[Detection]) -> list[Hole]:
    """Segment the occlusions of the confident `faces` of `image`, or of the best face if none is confident."""
    _check_has_faces(faces, image)
    # A false positive appears occluded, and would be inpainted with a face.
    min_confidence = min(_MIN_FACE_CONFIDENCE, max(face.confidence for face in faces))
    holes = [detect_hole(image, face, engine.device) for face in faces if face.confidence >= min_confidence]
    return [hole for hole in holes if hole]


def _assign_mask(engine: Engine, image: LazyImage, faces: list[Detection], mask: BoolArray) -> list[Hole]:
    """Split `mask` among the `faces` of `image`. If pixels remain unassigned, detect again with `engine`."""
    holes = split_mask(mask, faces)
    if not holes or _count_unassigned_pixels(mask, holes):
        # A high-contrast occluder can hide a face from the detector.
        faces = engine.find(_smooth_masked_region(image, mask)) or faces
        _check_has_faces(faces, image)
        holes = max(holes, split_mask(mask, faces), key=len)
    if unassigned_count := _count_unassigned_pixels(mask, holes):
        if not holes:
            raise FaceError(f"`mask` marks no face in {image.label}; make it white on the covered part of a face.")
        logger.warning("%d of the mask's white pixels lie on no face, and were not changed.", unassigned_count)
    return holes


def _count_unassigned_pixels(mask: BoolArray, holes: list[Hole]) -> int:
    return int(np.count_nonzero(mask) - sum(np.count_nonzero(hole.mask) for hole in holes))


def _refine_landmarks(engine: Engine, pixels: ImageArray, hole: Hole, model: TextureModel) -> Hole:
    """Inpaint a draft into `pixels` with `model`, and return `hole` with the landmarks that `engine` detects on it."""
    inpaint_hole(pixels, hole, model, "linear", is_draft=True)
    detection = engine.find_in_box(pixels, hole.face.box, hole.face.head.roll)
    if not detection:
        return hole
    landmarks = hole.face.landmarks + _LANDMARK_OVERRELAXATION * (detection.landmarks - hole.face.landmarks)
    return replace(hole, face=replace(hole.face, landmarks=landmarks, head=fit_head(landmarks)))


def _check_has_faces(faces: list[Detection], image: LazyImage) -> None:
    if not faces:
        raise FaceError(f"{image.label} shows no face; use an image in which more of the face is visible.")


def _smooth_masked_region(image: LazyImage, mask: BoolArray) -> ImageArray:
    """Return a copy of the pixels of `image` with `mask` filled by harmonic inpainting."""
    window = get_bounding_window(mask, 2)
    pixels = image.pixels.copy()
    pixels[window] = cv2.convertScaleAbs(inpaint_laplace(pixels[window].astype(np.float32), mask[window]))
    return pixels


def _read_mask(source: ImageSource, image: LazyImage) -> BoolArray:
    """Read and binarize the mask `source`, which must have the size of `image`."""
    if isinstance(source, np.ndarray) and source.dtype == bool and source.shape == (image.height, image.width):
        return np.ascontiguousarray(source)
    mask = LazyImage.from_source(source)
    if (mask.width, mask.height) != (image.width, image.height):
        raise PictureError(
            f"`mask` must be the same size as the image, {image.width}x{image.height}, got {mask.width}x{mask.height}."
        )
    grey = cv2.cvtColor(mask.pixels, cv2.COLOR_RGB2GRAY)
    return np.asarray(grey > (0 if grey.max() == 1 else 127))  # some masks hold zeros and ones
