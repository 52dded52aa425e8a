"""Drawing sharp eyes, a nose and a mouth over the blurred prediction of a hole."""

import cv2
import numpy as np

from mien.arrays import BoolArray, FloatArray
from mien.classic.kpca.parts import LOG_OFFSET, PATCH_PIXELS_PER_MM, FacePart, PartModel, blur_image, to_log_levels
from mien.detection.base import Detection

_MAX_VISIBLE_FRACTION = 0.95
_LIGHTING_SIGMA = 7  # patch pixels; coarser variation is lighting and skin tone, which the prediction has right
_SHARPENING = 0.7  # compensates for averaging and resampling
_MAX_MIRROR_YAW = 20
_EYE_RADII = (11, 6)  # patch pixels; the eyes are half a patch apart
_MAX_BLUR_MM = 1.0  # an occlusion can be mistaken for blur
_SHARP_FACE_BLUR = 0.33  # the `Conditions.blur` of a typical training face
_BLUR_UNIT_MM = 4  # of `Conditions.blur`


def draw_part(
    values: FloatArray, hidden: BoolArray, alpha: FloatArray, model: PartModel, face: Detection, landmarks: FloatArray
) -> None:
    """Replace the detail of one part in place, if it is occluded.

    Args:
        values: (height, width, 3) float32 RGB, with the prediction in the hole.
        hidden: true at the occluded pixels of `values`.
        alpha: (height, width), the opacity of the new detail.
        model: predicts the part.
        face: gives the pose and the blur.
        landmarks: (5, 2), in the pixels of `values`.
    """
    part = model.part
    patch_to_image = part.get_patch_to_image(landmarks, face.head)
    visibility = part.warp((~hidden).view(np.uint8), patch_to_image, cv2.BORDER_CONSTANT).astype(np.float32)
    if np.average(visibility, weights=part.weights) > _MAX_VISIBLE_FRACTION:
        return
    patch = part.warp(values, patch_to_image)
    levels = to_log_levels(patch)
    target = _match_sharpness(to_log_levels(model.find_nearest_sample(patch, face.head)), face)
    if abs(face.head.yaw) < _MAX_MIRROR_YAW:
        target = _copy_visible_half(target, levels, visibility, part)
    change = _remove_lighting(target - levels, part.weights) * part.weights[..., None]

    corners = np.array([[0, 0], [part.size[0], 0], [0, part.size[1]], part.size], np.float32)
    left, top, width, height = cv2.boundingRect(cv2.transform(corners[None], patch_to_image))
    window = np.s_[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    region = values[window]
    if region.size:
        patch_to_image[:, 2] -= (window[1].start, window[0].start)
        warped_change = cv2.warpAffine(change, patch_to_image, region.shape[1::-1], flags=cv2.INTER_CUBIC)
        region[:] = (region + LOG_OFFSET) * cv2.exp(warped_change * alpha[window][..., None]) - LOG_OFFSET


def _copy_visible_half(target: FloatArray, levels: FloatArray, visibility: FloatArray, part: FacePart) -> FloatArray:
    """Give `target` the mirrored detail of the `levels` of a frontal `part`, where `visibility` is 1."""
    visibility = blur_image(cv2.erode(visibility, np.ones((5, 5))), 1.5)
    layers = np.dstack([_remove_lighting(levels, part.weights), visibility])
    source = layers[:, ::-1].copy()
    if part.name == "eyes":
        # Mirrored irises would squint, so each is translated from the other eye.
        y, x = np.indices(visibility.shape)
        x_offsets = np.abs(x - (part.size[0] - 1) / 2) - part.size[0] / 4
        radii = np.asarray(np.hypot(x_offsets / _EYE_RADII[0], (y - part.landmark_row) / _EYE_RADII[1]))
        source += np.clip(3 - 2 * radii, 0, 1)[..., None] * (np.roll(layers, part.size[0] // 2, axis=1) - source)
    return np.asarray(target + source[..., 3:] * (source[..., :3] - _remove_lighting(target, part.weights)))


def _match_sharpness(levels: FloatArray, face: Detection) -> FloatArray:
    """Sharpen the predicted `levels` of a part, and blur them as far as `face` is blurred or has larger pixels."""
    levels = levels + _SHARPENING * (levels - blur_image(levels, 1.5))
    pixel_size_mm = 1 / abs(face.head.crop_transform.scale)
    sigma_mm = max(min(_BLUR_UNIT_MM * (face.conditions.blur - _SHARP_FACE_BLUR), _MAX_BLUR_MM), 0.4 * pixel_size_mm)
    return blur_image(levels, sigma_mm * PATCH_PIXELS_PER_MM)


def _remove_lighting(levels: FloatArray, weights: FloatArray) -> FloatArray:
    """Subtract from `levels` their local mean, weighted by `weights`."""
    weights = weights[..., None] + np.float32(1e-3)
    weighted = np.dstack([levels * weights, weights])
    sums = blur_image(cv2.resize(weighted, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA), _LIGHTING_SIGMA / 4)
    return np.asarray(levels - cv2.resize(sums[..., :3] / sums[..., 3:], levels.shape[1::-1]), np.float32)
