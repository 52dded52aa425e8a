import pytest

from mien import Liveness
from mien.liveness.aggregation import TrackLiveness
from mien.liveness.classifier import classify_score

LIVE = 0.99
SPOOF = 0.001
FRAME_RATE = 25
TOO_SMALL = Liveness(None, None, "the face is too small")


def create_track(scores, checked_scores=None, start_seconds=0):
    """Return a track updated with a frame for each of `scores`. Those it checks are appended to `checked_scores`."""

    def check_liveness(_image, score):
        if checked_scores is not None:
            checked_scores.append(score)
        return TOO_SMALL if score is None else classify_score(score)

    track = TrackLiveness(check_liveness)
    for frame_index, score in enumerate(scores):
        track.update(None, score, start_seconds + frame_index / FRAME_RATE)
    return track


@pytest.mark.parametrize(
    ("scores", "is_live", "is_suspect", "is_settled"),
    [
        ([], None, False, False),
        ([LIVE], True, False, False),
        ([SPOOF], None, True, False),
        ([SPOOF, SPOOF], False, True, False),
        ([SPOOF, LIVE, LIVE], True, False, True),
        ([LIVE, SPOOF, SPOOF], False, True, True),
        ([0.2, 0.2, 0.2], None, False, True),
        ([None] * 20 + [SPOOF] * 3, False, True, True),
    ],
)
def test_track_pools_frame_scores(scores, is_live, is_suspect, is_settled):
    track = create_track(scores)
    assert (track.result.is_live, track.is_suspect, track.is_settled) == (is_live, is_suspect, is_settled)


def test_track_without_scored_frame_reports_frame_reason():
    assert create_track([None] * 4).result == TOO_SMALL


def test_track_checks_few_frames():
    checked_scores = []
    create_track([LIVE] * 4 * FRAME_RATE, checked_scores)
    assert len(checked_scores) == 8


def test_print_raised_after_live_face_changes_verdict():
    assert create_track([LIVE] * 10 * FRAME_RATE + [SPOOF] * 4 * FRAME_RATE).result.is_live is False


def test_merge_keeps_most_recent_frames():
    track = create_track([SPOOF] * 3, start_seconds=5)
    track.merge(create_track([LIVE] * FRAME_RATE))
    assert track.result.is_live is False
