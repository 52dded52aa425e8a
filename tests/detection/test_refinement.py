"""The confidence that the refiner's passes give a proposal."""

from types import SimpleNamespace

import pytest

from mien.detection.refinement import HeadProposal, _compute_confidence
from mien.detection.two_stage import DETECTION_THRESHOLD

PROPOSAL = HeadProposal(None, 0.6)


def make_output(face_probability, animal_probability=0):
    return SimpleNamespace(aligned_face_probability=face_probability, animal_probability=animal_probability)


@pytest.mark.parametrize("flipped_output", [make_output(0.02), make_output(0.99, animal_probability=0.6)])
def test_flipped_pass_rejects_proposal(flipped_output):
    assert _compute_confidence(PROPOSAL, 0.9, make_output(0.99)) > DETECTION_THRESHOLD
    assert _compute_confidence(PROPOSAL, 0.9, make_output(0.99), flipped_output) < DETECTION_THRESHOLD


def test_later_pass_never_raises_confidence():
    """Proposals are dropped early by the confidence so far."""
    outputs = [make_output(0.7, animal_probability=0.1), make_output(1)]
    confidences = [_compute_confidence(PROPOSAL, 0.2, *outputs[:count]) for count in range(3)]
    assert confidences == sorted(confidences, reverse=True)
