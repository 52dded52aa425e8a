"""Sliding-window detection with an ICA model, over an image pyramid."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mien.arrays import FloatArray, ImageArray, IntArray
from mien.classic.ica.detector import IcaDetector
from mien.geometry.boxes import compute_iou, group_overlapping_boxes

_PYRAMID_STEP = 2 ** (1 / 4)
_MIN_WINDOW_STD = 5.0  # grey levels; a window with less contrast contains only noise
_WINDOW_BATCH_SIZE = 4096
_SUPPRESSION_IOU = 0.3
_MERGE_IOU = 0.5


def build_pyramid(
    grey: ImageArray, window_size: tuple[int, ...], max_downscale: float = np.inf
) -> Iterator[FloatArray]:
    """Yield ever smaller copies of the image `grey`, down to `window_size` or by a factor of `max_downscale`."""
    full_size = np.array(grey.shape[::-1])
    downscale = 1.0
    source: ImageArray = grey.astype(np.float32)
    while downscale <= max_downscale:
        level_size = np.rint(full_size / downscale).astype(int)
        if (level_size < window_size[::-1]).any():
            return
        level: ImageArray = cv2.resize(source, level_size.tolist(), interpolation=cv2.INTER_AREA)
        if 2 * level_size[0] <= source.shape[1]:
            source = level
        yield level
        downscale *= _PYRAMID_STEP


def correlate_windows(level: FloatArray, template: FloatArray) -> FloatArray:
    """Return the correlation of each window of `level` with a zero-mean, unit-norm `template`; -1 if it is flat."""
    height, width = template.shape
    valid_region = np.s_[: level.shape[0] - height + 1, : level.shape[1] - width + 1]
    mean = cv2.boxFilter(level, -1, (width, height), anchor=(0, 0))[valid_region]
    variance = cv2.sqrBoxFilter(level, -1, (width, height), anchor=(0, 0))[valid_region] - mean**2
    products = cv2.matchTemplate(level, template, cv2.TM_CCORR)
    correlations = products / np.sqrt(np.maximum(variance, 1) * template.size)
    return np.asarray(np.where(variance > _MIN_WINDOW_STD**2, correlations, -1))


def score_windows(model: IcaDetector, level: FloatArray) -> Iterator[tuple[IntArray, FloatArray, FloatArray]]:
    """Score the windows of `level` that pass the prefilter of `model`.

    Yields:
        Batches of (n, 2) x and y, (n, h, w) patches and (n,) scores.
    """
    positions = np.argwhere(correlate_windows(level, model.prefilter_template) > model.prefilter_threshold)
    windows = sliding_window_view(level, model.size)
    for start_index in range(0, len(positions), _WINDOW_BATCH_SIZE):
        batch = positions[start_index : start_index + _WINDOW_BATCH_SIZE]
        patches = windows[batch[:, 0], batch[:, 1]]
        yield batch[:, ::-1], patches, model.score(patches)


def detect_faces(model: IcaDetector, grey: ImageArray, max_downscale: float = np.inf) -> tuple[FloatArray, FloatArray]:
    """Detect faces with `model` in the 0..255 image `grey`, downscaled by at most `max_downscale`.

    Neighbouring windows also respond to a face, but seldom to a false positive. A detection's score is therefore
    the sum of its overlapping windows' margins over the threshold.

    Returns:
        (n, 4) boxes after non-maximum suppression, and their (n,) scores.
    """
    box_batches: list[FloatArray] = [np.empty((0, 4))]
    margin_batches: list[FloatArray] = [np.empty(0)]
    for level in build_pyramid(grey, model.size, max_downscale):
        box_scale = np.tile(np.divide(grey.shape, level.shape)[::-1], 2)
        for positions, _, scores in score_windows(model, level):
            is_face = scores > model.threshold
            box_batches.append(np.hstack([positions[is_face], positions[is_face] + model.size[::-1]]) * box_scale)
            margin_batches.append(scores[is_face] - model.threshold)
    boxes = np.vstack(box_batches)
    margins = np.concatenate(margin_batches)

    merged_boxes = []
    merged_scores = []
    for group in group_overlapping_boxes(boxes, margins, _SUPPRESSION_IOU):
        indices = group[compute_iou(boxes[group[:1]], boxes[group])[0] > _MERGE_IOU]
        merged_boxes.append(np.average(boxes[indices], axis=0, weights=margins[indices]))
        merged_scores.append(margins[indices].sum())
    return np.reshape(merged_boxes, (-1, 4)), np.array(merged_scores)
