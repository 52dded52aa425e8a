"""Running a detector over an image pyramid and tiles that cover every face size."""

import math
from collections.abc import Callable, Iterator
from itertools import product

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.detection.base import Detector, Proposals
from mien.geometry.boxes import group_overlapping_boxes
from mien.geometry.rotation import rotate_image
from mien.io.images import LazyImage
from mien.preprocessing.exposure import brighten_frame

_MIN_INPUT_SIZE = 112  # a small image is cheap to upscale, and its faces gain from it
_PIXEL_BUDGET = 330_000
_MAX_OVERSAMPLING = 1.5
_MIN_SCREENED_PIXELS = 1.05 * _PIXEL_BUDGET  # an oversampled frame may exceed the budget by rounding
_SCREENING_SHORT_SIDE = 300  # a face of 5% of the short side has 15 pixels
_TILE_SIZE = 1600
_PYRAMID_FACTOR = 4
_SMALL_INPUT_SIZE = 200  # a level up to this size is repeated at half scale, where banding and noise average out
_MIN_VISIBLE_FRACTION = 0.6  # of a face that the frame truncates; such a face can be larger than the image


def rescale_image(pixels: ImageArray, scale: float) -> ImageArray:
    """Resize `pixels` by `scale`. Repeated halving antialiases as well as INTER_AREA, several times faster."""
    height, width = pixels.shape[:2]
    target_width = max(1, round(width * scale))
    target_height = max(1, round(height * scale))
    while pixels.shape[1] >= 2 * target_width and pixels.shape[0] >= 2 * target_height:
        pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(pixels, (target_width, target_height), interpolation=cv2.INTER_LINEAR)


def scan_image(
    detector: Detector,
    image: LazyImage,
    min_face: float,
    quarter_turns: int = 0,
    *,
    preprocess: Callable[[ImageArray], ImageArray] = brighten_frame,
) -> Proposals:
    """Run a detector at every scale, and merge its overlapping proposals.

    Args:
        detector: the first-stage detector.
        image: the image to scan.
        min_face: the minimum face height, in pixels of `image`.
        quarter_turns: the number of anticlockwise 90-degree rotations to apply before detection.
        preprocess: applied to the rescaled image before detection.

    Returns:
        Proposals in the pixel coordinates of `image`, without the rotation.
    """
    return scan_frame(detector, image, prepare_frame(detector, image, min_face, preprocess), quarter_turns)


def prepare_frame(
    detector: Detector, image: LazyImage, min_face: float, preprocess: Callable[[ImageArray], ImageArray]
) -> ImageArray:
    """Return `image` at the scale at which `detector` finds faces of `min_face` pixels, after `preprocess`."""
    scale = _choose_scale(image, detector.min_face_size / min_face)
    # Decoding at twice this scale avoids a second decode for small faces. Up to half size it costs little more.
    decoded_pixels, factor = image.decode_at_scale(max(scale, min(2 * scale, 1 / 2)))
    return preprocess(rescale_image(decoded_pixels, scale * factor))


def create_screening_frame(frame: ImageArray) -> ImageArray | None:
    """Return a copy of `frame` in which large faces are cheap to find, or None if `frame` itself is small."""
    height, width = frame.shape[:2]
    if height * width <= _MIN_SCREENED_PIXELS:
        return None
    return rescale_image(frame, min(1 / 2, _SCREENING_SHORT_SIDE / min(height, width)))


def scan_frame(detector: Detector, image: LazyImage, frame: ImageArray, quarter_turns: int) -> Proposals:
    """Implement `scan_image` on `frame`, a scaled copy of `image`."""
    pixels = rotate_image(frame, quarter_turns)
    tile_confidences = []
    tile_points = []
    for level in _iterate_pyramid(pixels, detector.max_face_size):
        for confidences, points in _detect_in_tiles(detector, level):
            normalized_points = points / np.array(level.shape[1::-1])
            for _ in range(quarter_turns):
                normalized_points = np.stack([1 - normalized_points[..., 1], normalized_points[..., 0]], axis=-1)
            tile_confidences.append(confidences)
            tile_points.append(normalized_points * (image.width, image.height))
    return _merge_proposals(np.concatenate(tile_confidences), np.concatenate(tile_points))


def _choose_scale(image: LazyImage, required_scale: float) -> float:
    """Return at least `required_scale`, and more if `image` is small, which improves recall on difficult faces."""
    budget_scale = math.sqrt(_PIXEL_BUDGET / (image.width * image.height))
    oversampled_scale = min(_MAX_OVERSAMPLING * required_scale, budget_scale)
    return max(required_scale, oversampled_scale, _MIN_INPUT_SIZE / max(image.width, image.height))


def _iterate_pyramid(pixels: ImageArray, max_face_size: int) -> Iterator[ImageArray]:
    """Yield `pixels` and downscaled copies, until the largest possible face is at most `max_face_size`."""
    while True:
        yield pixels
        if _MIN_INPUT_SIZE <= max(pixels.shape[:2]) <= _SMALL_INPUT_SIZE:
            pixels = rescale_image(pixels, 1 / 2)
        elif min(pixels.shape[:2]) > _MIN_VISIBLE_FRACTION * max_face_size:
            pixels = rescale_image(pixels, 1 / _PYRAMID_FACTOR)
        else:
            return


def _detect_in_tiles(detector: Detector, pixels: ImageArray) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Yield the confidences, and the (n, 7, 2) box corners and landmarks, of `detector` on each tile of `pixels`.

    Tiling bounds the memory use for a panorama.
    """
    overlap = detector.max_face_size
    tops, lefts = (range(0, max(size - overlap, 1), _TILE_SIZE - overlap) for size in pixels.shape[:2])
    for top, left in product(tops, lefts):
        proposals = detector(pixels[top : top + _TILE_SIZE, left : left + _TILE_SIZE])
        points = np.concatenate([proposals.boxes.reshape(-1, 2, 2), proposals.landmarks], axis=1)
        yield proposals.confidences, points + np.array([left, top])


def _merge_proposals(confidences: FloatArray, points: FloatArray) -> Proposals:
    """Apply weighted non-maximum suppression to the (n,) `confidences` and the (n, 7, 2) `points`."""
    points[:, :2].sort(axis=1)  # undoing a rotation swaps the corners
    groups = group_overlapping_boxes(points[:, :2].reshape(-1, 4), confidences)
    weights = confidences**4
    mean_points = np.array([weights[rows] @ points[rows].reshape(-1, 14) / weights[rows].sum() for rows in groups])
    mean_points = mean_points.reshape(-1, 7, 2)
    return Proposals(confidences[[rows[0] for rows in groups]], mean_points[:, :2].reshape(-1, 4), mean_points[:, 2:])
