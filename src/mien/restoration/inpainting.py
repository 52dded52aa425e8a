"""Inpainting one hole: warp the face to the mean shape, predict its texture, warp it back and blend it."""

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.classic.kpca.regression import get_bounding_window
from mien.classic.kpca.shape import CROP_ALIGNMENT, FaceShape
from mien.classic.kpca.textures import RestorationMethod, TextureModel
from mien.restoration.details import draw_part
from mien.restoration.grain import synthesize_grain
from mien.restoration.holes import Hole, translate_to_window
from mien.restoration.jaw import SEAM_DECAY_MM, compute_signed_distances, draw_jaw, predict_jaw_outline
from mien.restoration.laplace import inpaint_laplace

_MIN_VISIBLE_FRACTION = 0.35  # a texel with less visible area is treated as occluded
_SHARPENING = 0.2  # compensates for the blur of the two warps
# A part fades in over these distances from the face's outline, and from the hole's boundary.
_OUTLINE_FADE_MM = 6
_BOUNDARY_FADE_MM = 4
_MAX_GREY_CHANNEL_RANGE = 3  # a texture whose channels differ by no more is greyscale


def inpaint_hole(
    pixels: ImageArray, hole: Hole, model: TextureModel, method: RestorationMethod, *, is_draft: bool = False
) -> None:
    """Fill a hole in place.

    Args:
        pixels: the whole RGB image.
        hole: the region to fill.
        model: predicts the texture.
        method: as for `mien.restore`.
        is_draft: use a faster regression, and draw neither the jaw nor the details.
    """
    region = pixels[hole.window]
    shape = FaceShape.from_landmarks(hole.face.landmarks, hole.face.head)
    texture, is_grey = _predict_texture(region, hole, shape, model, method, is_draft)

    patch_window = get_bounding_window(hole.mask, 4)
    patch = region[patch_window]
    patch_transform = translate_to_window(hole.crop_transform, patch_window)
    prediction = CROP_ALIGNMENT.unwarp(shape.warp_to_crop(texture), patch_transform, patch.shape, cv2.BORDER_REPLICATE)
    result = prediction
    hidden = hole.hidden[patch_window]
    pixels_per_mm = abs(hole.crop_transform.scale)
    if method in ("blended", "linear"):
        result = prediction + inpaint_laplace(patch - prediction, hidden, SEAM_DECAY_MM * pixels_per_mm)
    if method in ("blended", "linear") and not is_draft:
        landmarks = hole.face.landmarks - (hole.window[1].start, hole.window[0].start)
        distances = compute_signed_distances(predict_jaw_outline(landmarks), hole.mask.shape) / pixels_per_mm
        patch_landmarks = landmarks - (patch_window[1].start, patch_window[0].start)
        result = draw_jaw(result, prediction, patch, hidden, patch_landmarks, distances[patch_window], pixels_per_mm)
        if method == "blended":
            values = region.astype(np.float32)
            np.copyto(values[patch_window], result, where=hidden[..., None])
            _add_details(values, hole, model, landmarks, distances)
            result = values[patch_window]
    if is_grey:
        result = cv2.cvtColor(cv2.cvtColor(result, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    mask = hole.mask[patch_window].view(np.uint8)
    patch[:] = cv2.copyTo(cv2.convertScaleAbs(np.maximum(result, 0)), mask, patch.copy())


def _add_details(
    values: FloatArray, hole: Hole, model: TextureModel, landmarks: FloatArray, distances: FloatArray
) -> None:
    """Draw the parts and the grain in place.

    Args:
        values: the window of `hole`, with the prediction in it.
        hole: the region to draw in.
        model: has the part models.
        landmarks: (5, 2), in the pixels of `values`.
        distances: the signed distance of each pixel from the face's outline, in millimetres.
    """
    pixels_per_mm = abs(hole.crop_transform.scale)
    depths = cv2.distanceTransform(hole.hidden.view(np.uint8), cv2.DIST_L2, 3) / pixels_per_mm
    face_alpha = np.clip(distances / _OUTLINE_FADE_MM, 0, 1)
    alpha = np.minimum(depths / _BOUNDARY_FADE_MM, 1) * face_alpha
    for part_model in model.parts:
        draw_part(values, hole.hidden, alpha, part_model, hole.face, landmarks)
    grain = synthesize_grain(cv2.cvtColor(values, cv2.COLOR_RGB2GRAY), hole.hidden, face_alpha == 1, pixels_per_mm)
    values += cv2.cvtColor(grain * (0.5 + face_alpha / 2), cv2.COLOR_GRAY2RGB)


def _predict_texture(
    region: ImageArray, hole: Hole, shape: FaceShape, model: TextureModel, method: RestorationMethod, is_draft: bool
) -> tuple[ImageArray, bool]:
    """Return the predicted shape-free texture of the face in `region`, the window of `hole`, and whether it is grey."""
    # With premultiplied alpha, the warped alpha channel is each texel's visible fraction.
    rgba = cv2.copyTo(cv2.cvtColor(region, cv2.COLOR_RGB2RGBA), (~hole.hidden).view(np.uint8))
    warped = shape.warp_to_texture(CROP_ALIGNMENT.warp(rgba, hole.crop_transform))
    alpha = warped[..., 3] / np.float32(255)
    colours = cv2.cvtColor(warped, cv2.COLOR_RGBA2RGB)
    texture = colours / cv2.cvtColor(np.maximum(alpha, _MIN_VISIBLE_FRACTION), cv2.COLOR_GRAY2RGB)
    prediction: ImageArray = model.predict_texture(texture, alpha < _MIN_VISIBLE_FRACTION, method, is_draft=is_draft)
    prediction = cv2.addWeighted(prediction, 1 + _SHARPENING, cv2.GaussianBlur(prediction, (0, 0), 1), -_SHARPENING, 0)
    return prediction, bool(np.ptp(cv2.split(colours), axis=0).max() <= _MAX_GREY_CHANNEL_RANGE)
