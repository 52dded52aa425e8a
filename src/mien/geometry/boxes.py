"""Areas, overlaps and non-maximum suppression of (n, 4) boxes, given as x0, y0, x1, y1."""

import numpy as np

from mien.arrays import FloatArray, IntArray


def compute_areas(boxes: FloatArray) -> FloatArray:
    """Return the (n,) areas of (n, 4) `boxes`."""
    return np.asarray((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]))


def compute_intersections(boxes_a: FloatArray, boxes_b: FloatArray) -> FloatArray:
    """Return the (n, m) intersection areas of (n, 4) `boxes_a` and (m, 4) `boxes_b`."""
    extents = np.minimum(boxes_a[:, None, 2:], boxes_b[:, 2:]) - np.maximum(boxes_a[:, None, :2], boxes_b[:, :2])
    return np.asarray(np.maximum(extents, 0).prod(axis=2))


def compute_iou(boxes_a: FloatArray, boxes_b: FloatArray) -> FloatArray:
    """Return the (n, m) intersection over union of (n, 4) `boxes_a` and (m, 4) `boxes_b`."""
    intersections = compute_intersections(boxes_a, boxes_b)
    unions = compute_areas(boxes_a)[:, None] + compute_areas(boxes_b) - intersections
    return np.asarray(intersections / np.maximum(unions, 1e-9))


def group_overlapping_boxes(boxes: FloatArray, confidences: FloatArray, iou_threshold: float = 0.35) -> list[IntArray]:
    """Run greedy non-maximum suppression, and return each surviving box with the boxes that it suppresses.

    Args:
        boxes: (n, 4).
        confidences: (n,).
        iou_threshold: a box is suppressed if its IoU with a more confident survivor exceeds this.

    Returns:
        One array of indices per group, in descending order of confidence. The survivor is first.
    """
    remaining = np.argsort(-confidences)
    groups = []
    while len(remaining):
        overlaps = compute_iou(boxes[remaining[:1]], boxes[remaining])[0] > iou_threshold
        overlaps[0] = True
        groups.append(remaining[overlaps])
        remaining = remaining[~overlaps]
    return groups
