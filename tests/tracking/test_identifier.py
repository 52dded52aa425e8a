import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

from mien.arrays import l2_normalize
from mien.io.video import VideoFrame
from mien.recognition.aggregation import aggregate_faces
from mien.tracking.identifier import TrackIdentifier
from mien.tracking.stacking import crop_for_stacking, stack_faces
from mien.tracking.tracker import FaceTracker
from mien.types import Box
from tests import sample_images
from tests.sample_images import COLLINS, HOPPER, SPEECH
from tests.sample_videos import make_frame


def make_dark_frames(path, count):
    """Return `count` dark frames in which the face at `path` moves sideways and approaches."""
    views = [sample_images.scale_image(make_frame(path, 3 * step), 1 + step / 60) for step in range(count)]
    return [
        VideoFrame(step / 8, sample_images.darken_image(view, step, gain=0.05, noise=4))
        for step, view in enumerate(views)
    ]


def collect_crops(engine, frames):
    return {face: crop_for_stacking(frame, face) for frame in frames for face in engine.analyze(frame.pixels)[:1]}


def test_stacking_outscores_aggregation_which_outscores_single_frames(engine):
    crops = collect_crops(engine, make_dark_frames(SPEECH, 12))
    clean_face = engine.main_face(make_frame(SPEECH))
    *singles, pooled, stack = engine.score(
        [*crops, aggregate_faces([*crops]), aggregate_faces(stack_faces(engine, crops))], [clean_face]
    )[:, 0]
    assert np.mean(singles) < pooled < stack
    assert engine.score([aggregate_faces(stack_faces(engine, crops))], [engine.main_face(HOPPER)])[0, 0] < 3


def test_different_face_is_excluded_from_stack(engine):
    target_crops, other_crops = (collect_crops(engine, make_dark_frames(path, 3)) for path in (SPEECH, COLLINS))
    faces = stack_faces(engine, target_crops | other_crops)
    assert faces[0] is faces[1] not in target_crops
    assert faces[len(target_crops) :] == [*other_crops] != []


def test_dark_track_is_identified_once(engine, gallery):
    identifier = TrackIdentifier(engine, gallery)
    events = [
        event
        for frame in make_dark_frames(SPEECH, 12)
        for event in identifier.process_frame(frame, engine.analyze(frame.pixels))
    ]
    assert [event.name for event in [*events, *identifier.close_tracks()]] == ["Barack Obama"] * 2


def test_memory_is_bounded_with_persistent_and_transient_faces(engine):
    persistent_face = engine.main_face(make_frame(SPEECH))
    transient_face = engine.main_face(make_frame(COLLINS))
    identifier = TrackIdentifier(engine, None)
    live_objects = weakref.WeakSet()
    for step in range(300):
        frame = VideoFrame(float(step), np.zeros((8, 8, 3), np.uint8))
        faces = [replace(persistent_face), replace(transient_face, box=Box(*np.add(transient_face.box, 500)))][
            : 1 + (step % 3 == 0)
        ]
        list(identifier.process_frame(frame, faces))
        live_objects.update([frame, *identifier._tracker.tracks])
    gc.collect()
    assert len(live_objects) <= 5
    assert max(len(track.observations.crops) for track in identifier._tracker.tracks) == 24


def test_low_quality_face_joins_by_position_only_without_anchors(engine):
    frame = VideoFrame(0, make_frame(SPEECH))
    tracker = FaceTracker(engine)
    first = replace(engine.main_face(frame.pixels), quality=0.1)
    second = replace(first, embedding=engine.main_face(COLLINS).embedding)
    (track,) = tracker.update_faces(frame, [first])
    assert tracker.update_faces(frame, [second]) == [track]
    track.anchor_faces.append(first)
    assert tracker.update_faces(frame, [replace(second)]) != [track]


def test_assignment_is_globally_optimal(engine, monkeypatch):
    frame = VideoFrame(0, make_frame(SPEECH))
    tracker = FaceTracker(engine)
    face = engine.main_face(SPEECH)
    monkeypatch.setattr(engine, "score", lambda *_: np.full((2, 2), 5))

    def make_faces(*positions):
        return [replace(face, box=Box(x, 0, x + 100, 100)) for x in positions]

    tracks = tracker.update_faces(frame, make_faces(0, 70))
    assert tracker.update_faces(frame, make_faces(40, 110)) == tracks


def get_appearances(engine, gallery, faces):
    """Return (name, first frame, last frame) per appearance, for `faces` shown one per frame at one position."""
    identifier = TrackIdentifier(engine, gallery)
    box = faces[0].box
    steps = ((VideoFrame(step / 8, make_frame(None)), [replace(face, box=box)]) for step, face in enumerate(faces))
    events = [*(event for step in steps for event in identifier.process_frame(*step)), *identifier.close_tracks()]
    appearances = [event for event in events if event.kind == "appearance"]
    assert len({event.track for event in appearances}) == len(appearances)
    return [
        (event.name, 8 * event.start, 8 * event.end) for event in sorted(appearances, key=lambda event: event.start)
    ]


def blend_faces(base, other, fraction):
    return replace(other, embedding=l2_normalize((1 - fraction) * base.embedding + fraction * other.embedding))


def make_lookalike(engine, face, score, quality):
    """Return an impostor of `quality`, blended with `face` until the two have about this `score`."""
    impostor_face = replace(engine.main_face(HOPPER), quality=quality)
    blends = [blend_faces(face, impostor_face, fraction) for fraction in np.linspace(0, 1, 200)]
    return blends[np.abs(engine.score(blends, [face])[:, 0] - score).argmin()]


@pytest.mark.parametrize("quality", [0.9, 0.45])
def test_identity_ends_at_cut_to_lookalike(engine, gallery, quality):
    enrolled_face = engine.main_face(sample_images.OBAMA)
    faces = [enrolled_face] * 10 + [make_lookalike(engine, enrolled_face, 2.5, quality)] * 40
    assert get_appearances(engine, gallery, faces) == [("Barack Obama", 0, 9), (None, 10, 49)]
    assert get_appearances(engine, gallery, faces[::-1]) == [(None, 0, 39), ("Barack Obama", 40, 49)]


def test_identity_ends_during_slow_dissolve(engine, gallery):
    enrolled_face = engine.main_face(SPEECH)
    impostor_face = engine.main_face(HOPPER)
    faces = [blend_faces(enrolled_face, impostor_face, fraction) for fraction in np.linspace(-0.5, 2, 50).clip(0, 1)]
    (name, start, end), *_, last = get_appearances(engine, gallery, faces)
    assert (name, start, last[0], last[2]) == ("Barack Obama", 0, None, 49)
    assert 10 <= end < 30


def test_low_quality_frames_neither_split_appearance_nor_report_unenrolled_face(engine, gallery):
    enrolled_face = engine.main_face(sample_images.OBAMA)
    low_quality_face = make_lookalike(engine, enrolled_face, 2.5, quality=0.45)
    assert get_appearances(engine, gallery, ([enrolled_face] * 5 + [low_quality_face] * 5) * 2) == [
        ("Barack Obama", 0, 14)
    ]


def test_person_and_mirror_image_are_both_identified(engine, gallery):
    frame = VideoFrame(0, np.hstack([make_frame(sample_images.OBAMA), np.fliplr(make_frame(sample_images.OBAMA))]))
    events = TrackIdentifier(engine, gallery).process_frame(frame, engine.analyze(frame.pixels))
    assert [event.name for event in events] == ["Barack Obama"] * 2


def test_identity_does_not_extend_back_across_cut_between_low_quality_faces(engine, gallery):
    impostor_face, enrolled_face = (
        replace(engine.main_face(path), quality=0.45) for path in (HOPPER, sample_images.OBAMA)
    )
    assert get_appearances(engine, gallery, [impostor_face] * 6 + [enrolled_face] * 20) == [
        (None, 0, 5),
        ("Barack Obama", 6, 25),
    ]


@pytest.mark.parametrize(("has_gallery", "expected_name"), [(True, "Barack Obama"), (False, None)])
def test_broken_track_is_joined_by_its_pooled_faces(engine, gallery, has_gallery, expected_name):
    frontal_face = engine.main_face(sample_images.OBAMA)
    turned_face = make_lookalike(engine, frontal_face, 3, quality=0.6)
    # The second track starts with a face that does not match the first track, and then improves.
    faces = [frontal_face] * 8 + [blend_faces(frontal_face, turned_face, step / 7) for step in range(7, -1, -1)]
    tracker = FaceTracker(engine)
    first, second = (tracker.update_faces(VideoFrame(0, make_frame(None)), [face]) for face in faces[7:9])
    assert first != second
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FaceTracker, "_match_faces", lambda self, time, _: {} if time == 1 else {0: len(self.tracks) - 1})
        assert get_appearances(engine, gallery if has_gallery else None, faces) == [(expected_name, 0, 15)]


def test_single_low_quality_detection_gives_no_event(engine, gallery):
    impostor_face = engine.main_face(HOPPER)
    assert get_appearances(engine, gallery, [replace(impostor_face, quality=0.2)]) == []
    assert get_appearances(engine, gallery, [replace(impostor_face, quality=0.1)] * 2) == []
    assert get_appearances(engine, gallery, [replace(impostor_face, quality=0.9)]) == [(None, 0, 0)]
