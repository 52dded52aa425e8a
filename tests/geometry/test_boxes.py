import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mien.geometry.boxes import compute_iou, group_overlapping_boxes

GENERATORS = st.integers(0, 10**6).map(np.random.default_rng)


def sample_boxes(rng, count):
    corners = rng.uniform(-50, 50, (count, 2))
    return np.hstack([corners, corners + rng.uniform(1, 80, (count, 2))])


@given(GENERATORS, st.floats(0.01, 100))
def test_iou_is_symmetric_bounded_and_scale_invariant(rng, scale):
    boxes = sample_boxes(rng, 6)
    iou = compute_iou(boxes, boxes)
    assert iou.min() >= 0
    assert iou.max() == pytest.approx(1)
    assert np.diag(iou) == pytest.approx(1)
    np.testing.assert_allclose(compute_iou(boxes * scale + 7, boxes * scale + 7).T, iou, atol=1e-9)


@given(GENERATORS, st.integers(0, 40))
def test_suppression_partitions_boxes_and_survivors_do_not_overlap(rng, count):
    boxes = sample_boxes(rng, count)
    confidences = rng.random(count)
    groups = group_overlapping_boxes(boxes, confidences, 0.35)
    assert sorted(index for group in groups for index in group) == list(range(count))
    assert all(confidences[group[0]] == confidences[group].max() for group in groups)
    survivors = boxes[[group[0] for group in groups]]
    assert (np.triu(compute_iou(survivors, survivors), 1) <= 0.35).all()
