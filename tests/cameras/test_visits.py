from dataclasses import replace

import numpy as np
import pytest

from mien.arrays import l2_normalize
from mien.cameras.motion import FULL_FRAME, MotionDetector
from mien.cameras.visits import VisitTracker
from mien.io.video import VideoFrame
from mien.liveness.classifier import LIVE_THRESHOLD, SPOOF_THRESHOLD, classify_score
from mien.tracking.identifier import TrackIdentifier
from mien.types import Box
from tests import sample_images
from tests.sample_videos import make_frame

BLANK_FRAME = make_frame(None)
UNDECIDED_SCORE = (LIVE_THRESHOLD + SPOOF_THRESHOLD) / 2


class CameraSimulator:
    """Feeds a `VisitTracker` eight frames a second, each with at most one face."""

    def __init__(self, engine, gallery, mode="off"):
        check_liveness = None if mode == "off" else lambda *_: classify_score(self.liveness_score)
        self.tracker = VisitTracker(engine, TrackIdentifier(engine, gallery, check_liveness=check_liveness))
        self.mode = mode
        self.liveness_score = 1
        self.now = 0
        self.announced = []
        self.event_kinds = []
        self.stored = []

    def feed_face(self, face, seconds, liveness_score=1):
        self.liveness_score = liveness_score
        for _ in range(round(8 * seconds)):
            self.tracker.process_frame(VideoFrame(self.now, BLANK_FRAME), [replace(face)] if face else [], 0)
            for visit in self.tracker.active_visits:
                if kind := visit.update_announcement(self.mode):
                    self.announced.append((visit.name, self.now))
                    self.event_kinds.append(kind)
            self.stored += [
                (visit.name, visit.start, visit.end) for visit in self.tracker.pop_finished_visits(self.now)
            ]
            self.now += 1 / 8
        return self


@pytest.fixture
def camera(engine, gallery):
    return CameraSimulator(engine, gallery)


@pytest.fixture(scope="module")
def enrolled_face(engine):
    return engine.main_face(sample_images.SPEECH)


@pytest.fixture(scope="module")
def unenrolled_face(engine):
    return replace(engine.main_face(sample_images.HOPPER), quality=0.8)


def test_short_gap_continues_visit_and_long_gap_starts_another(camera, enrolled_face):
    camera.feed_face(enrolled_face, 1).feed_face(None, 3).feed_face(enrolled_face, 1).feed_face(None, 8).feed_face(
        enrolled_face, 1
    ).feed_face(None, 8)
    assert camera.announced == [("Barack Obama", 0), ("Barack Obama", 13)]
    assert camera.stored == [("Barack Obama", 0, 4.875), ("Barack Obama", 13, 13.875)]


def test_stranger_is_announced_once_while_in_view(camera, unenrolled_face):
    camera.feed_face(unenrolled_face, 2).feed_face(None, 4).feed_face(unenrolled_face, 2).feed_face(None, 8)
    assert (camera.announced, camera.stored) == ([(None, 1)], [(None, 0, 7.875)])


def test_moderate_match_is_identified_before_stranger_delay(camera, gallery, enrolled_face, unenrolled_face):
    """The score just passes the threshold of a decision, and fails the stricter thresholds of the other attempts."""
    blends = [
        replace(
            enrolled_face,
            embedding=l2_normalize((1 - fraction) * enrolled_face.embedding + fraction * unenrolled_face.embedding),
        )
        for fraction in np.linspace(1, 0, 100)
    ]
    moderate_match = next(face for face in blends if gallery.identify_faces([face], false_match_rate=0.003)[0].name)
    assert camera.feed_face(moderate_match, 3).feed_face(None, 8).announced == [("Barack Obama", 0.5)]


def test_stranger_delay_starts_at_first_clear_face(camera, unenrolled_face):
    camera.feed_face(replace(unenrolled_face, quality=0.2), 2).feed_face(unenrolled_face, 2)
    assert camera.announced == [(None, 3)]


@pytest.mark.parametrize(
    ("mode", "frame_scores", "expected_kinds", "expected_liveness"),
    [
        ("reject", [1] * 8, ["seen"], [True]),
        ("reject", [0] * 8, ["spoof"], [False]),
        ("reject", [0], ["spoof"], [False]),
        ("reject", [1] + [0] * 7, ["spoof"], [False]),
        ("reject", [0] + [1] * 7, ["seen"], [True]),
        ("reject", [1] * 8 + [0] * 32, ["seen", "spoof"], [True, False]),
        ("reject", [UNDECIDED_SCORE] * 8, ["seen"], [None]),
        ("require", [UNDECIDED_SCORE] * 8, [], [None]),
        ("require", [1] * 8, ["seen"], [True]),
        ("off", [0] * 8, ["seen"], [None]),
    ],
)
def test_liveness_decides_event_kind(
    engine, gallery, enrolled_face, mode, frame_scores, expected_kinds, expected_liveness
):
    camera = CameraSimulator(engine, gallery, mode)
    for score in frame_scores:
        camera.feed_face(enrolled_face, 1 / 8, score)
    camera.feed_face(None, 2)
    assert camera.event_kinds == expected_kinds
    assert [visit.is_live for visit in camera.tracker.active_visits] == expected_liveness


def test_photograph_after_person_is_a_separate_visit(engine, gallery, enrolled_face):
    camera = CameraSimulator(engine, gallery, "reject")
    camera.feed_face(enrolled_face, 1).feed_face(None, 2).feed_face(enrolled_face, 1, 0).feed_face(None, 8)
    assert camera.event_kinds == ["seen", "spoof"]
    assert camera.stored == [("Barack Obama", 0, 0.875), ("Barack Obama", 3, 3.875)]


def test_stranger_is_stored_at_low_frame_rate(camera, unenrolled_face):
    for _ in range(3):
        camera.feed_face(unenrolled_face, 1 / 8).now += 2
    assert [name for name, *_ in camera.feed_face(None, 8).stored] == [None]


def test_consecutive_people_give_separate_visits(camera, enrolled_face, unenrolled_face):
    camera.feed_face(enrolled_face, 1).feed_face(unenrolled_face, 2).feed_face(None, 8)
    assert camera.stored == [("Barack Obama", 0, 0.875), (None, 1, 2.875)]


@pytest.mark.parametrize(
    ("quality", "seconds", "expected_count"), [(0.9, 1 / 8, 0), (0.3, 1, 0), (0.4, 3, 1), (0.9, 0.5, 1)]
)
def test_stranger_visit_requires_enough_observations(camera, unenrolled_face, quality, seconds, expected_count):
    camera.feed_face(replace(unenrolled_face, quality=quality), seconds).feed_face(None, 8)
    assert len(camera.announced) == len(camera.stored) == expected_count


def test_enrollment_names_active_visit_at_next_frame(camera, gallery, unenrolled_face):
    camera.feed_face(unenrolled_face, 5)
    gallery.enroll("Grace Hopper", sample_images.HOPPER)
    camera.tracker.refresh_names()
    camera.feed_face(unenrolled_face, 1).feed_face(None, 8)
    assert (camera.announced, camera.stored) == ([(None, 1), ("Grace Hopper", 5)], [("Grace Hopper", 0, 5.875)])


def test_active_visit_reflects_rename_and_forget(camera, gallery, enrolled_face):
    camera.feed_face(enrolled_face, 1)
    gallery.rename("Barack Obama", "Barry")
    camera.tracker.refresh_names()
    assert [visit.name for visit in camera.feed_face(enrolled_face, 1).tracker.active_visits] == ["Barry"]
    gallery.forget("Barry")
    camera.tracker.refresh_names()
    assert camera.feed_face(None, 8).stored == []


@pytest.mark.parametrize(("level", "noise"), [(1, 2), (1, 8), (0.07, 2.5)])
def test_motion_detector_ignores_noise_and_detects_dark_face(level, noise):
    detector = MotionDetector([FULL_FRAME])
    background = np.full((720, 1280, 3), 110, np.uint8)

    def detect_motion(image, seed):
        return detector.detect_motion(sample_images.darken_image(image, seed, level, noise)[..., 1], 40)

    assert detect_motion(background, 0) == FULL_FRAME
    assert [detect_motion(background, seed) for seed in range(1, 4)] == [None] * 3
    background[360:600, 640:960] = make_frame(sample_images.SPEECH)
    assert detect_motion(background, 4) == pytest.approx((0.5, 0.5, 0.7, 0.83), abs=0.08)


def test_motion_outside_zones_is_ignored():
    detector = MotionDetector([Box(0, 0, 0.4, 1)])
    background = np.full((720, 1280), 110, np.uint8)
    detector.detect_motion(background, 40)
    background[:, 640:] = 0
    assert detector.detect_motion(background, 40) is None
