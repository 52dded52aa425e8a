from typing import get_args

import av
import numpy as np
import pytest
from PIL import Image

import mien
from benchmarks.stereo_scenes import DOOR_RIG, position_mesh
from mien import MienError, stereo
from mien.classic.cylinder.eigenfaces import Eigenfaces
from mien.classic.cylinder.pack import crop_training_face
from mien.io.images import LazyImage
from mien.scoring.fusion import FusionRule
from mien.stereo.appearances import AppearanceTracker
from tests import sample_images


@pytest.fixture
def rig_file(tmp_path):
    DOOR_RIG.save(tmp_path / "rig.json")
    return tmp_path / "rig.json"


def write_video(path, frames):
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", rate=5)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("rule", get_args(FusionRule))
def test_every_fusion_rule_identifies_only_enrolled_face(gallery, solid_views, rule):
    assert stereo.identify(gallery, DOOR_RIG, *solid_views, fusion=rule)[0].name == "Barack Obama"
    gallery.forget("Barack Obama")
    (identification,) = stereo.identify(gallery, DOOR_RIG, *solid_views, fusion=rule)
    assert (identification.name, identification.face.flat) == (None, False)


def test_identify_rejects_print_that_single_view_accepts(gallery, print_views):
    assert gallery.identify(print_views[0])[0].name == "Barack Obama"
    (identification,) = stereo.identify(gallery, DOOR_RIG, *print_views)
    assert (identification.name, identification.candidates, identification.face.flat) == (None, (), True)


def test_identify_requires_both_views(gallery, solid_views):
    (identification,) = stereo.identify(gallery, DOOR_RIG, solid_views[0], np.zeros_like(solid_views[1]))
    assert (identification.name, identification.face.flat) == (None, None)


def test_learn_chances_estimates_rank_probabilities(gallery, engine):
    face = engine.main_face(sample_images.SPEECH)
    probabilities = stereo.learn_chances(gallery, [("barack obama", face)] * 30 + [("Eileen Collins", face)] * 10)
    assert (probabilities[0], probabilities[1]) == pytest.approx((0.75, 0.25), abs=0.01)
    with pytest.raises(MienError, match="None of these"):
        stereo.learn_chances(gallery, [("Nobody", face)])


def test_pitch_warp_uses_stereo_pitch(engine, heads, portraits, render_scene, tmp_path):
    crops = [crop_training_face(LazyImage(pixels), landmarks, "pitch") for pixels, landmarks in portraits.values()]
    Eigenfaces.fit(crops, list(portraits), warp="pitch").save(tmp_path / "model")
    eigenfaces_engine = mien.Engine(tmp_path / "model")
    views = render_scene(DOOR_RIG, position_mesh(heads["Obama"], (0, 0, 600), 0, 25))
    (face,) = stereo.analyze(eigenfaces_engine, DOOR_RIG, *views)
    assert face.left.pose.pitch == face.camera_poses[0].pitch == pytest.approx(25, abs=3)
    level_view = render_scene(DOOR_RIG, position_mesh(heads["Obama"], (0, 0, 600)))[0]
    expected_crop, unwarped_crop = (
        crop_training_face(LazyImage(view), engine.find(view)[0].landmarks, "yaw") for view in (level_view, views[0])
    )
    warped_correlation, unwarped_correlation = (
        np.corrcoef(crop.ravel(), expected_crop.ravel())[0, 1] for crop in (face.left.aligned, unwarped_crop)
    )
    assert warped_correlation > unwarped_correlation


def test_class_means_option_reports_nearest_person(
    command, rig_file, heads, portraits, render_scene, print_views, tmp_path
):
    crops = [crop_training_face(LazyImage(pixels), landmarks, "yaw") for pixels, landmarks in portraits.values()]
    Eigenfaces.fit(crops, ["Barack Obama", "Eileen Collins", "Grace Hopper"]).save(tmp_path / "model")
    pairs = [
        *(render_scene(DOOR_RIG, position_mesh(heads[name], (0, 0, 600), 8)) for name in ("Obama", "Collins")),
        print_views,
    ]
    side_by_side_path = write_video(tmp_path / "both.mkv", [np.hstack(pair) for pair in pairs])
    arguments = "stereo", "identify", rig_file, side_by_side_path, "--class-means", "--json"
    for options in (), ("--fusion", "sum", "--learn-ranks", sample_images.PEOPLE_DIRECTORY):
        records = sample_images.parse_json_lines(command(*arguments, "--pack", tmp_path / "model", *options))
        assert [record["nearest"] for record in records] == ["Barack Obama", "Eileen Collins", None]
    with pytest.raises(MienError, match="train eigenfaces"):
        command(*arguments)


def test_commands_accept_side_by_side_image(command, gallery, rig_file, solid_views, tmp_path):
    Image.fromarray(np.hstack(solid_views)).save(side_by_side_path := tmp_path / "both.png")
    assert "solid" in command("stereo", "analyze", rig_file, side_by_side_path).stdout
    options = (
        "--gallery",
        tmp_path / "people.db",
        "--fusion",
        "product",
        "--learn-ranks",
        sample_images.PEOPLE_DIRECTORY,
        "--json",
    )
    (record,) = sample_images.parse_json_lines(command("stereo", "identify", rig_file, side_by_side_path, *options))
    assert (record["name"], record["flat"], set(record["pose"])) == ("Barack Obama", False, {"yaw", "pitch", "roll"})


def test_video_name_requires_two_consecutive_frame_pairs(
    command, gallery, rig_file, solid_views, print_views, tmp_path
):
    pairs = [print_views, solid_views, solid_views, solid_views[::-1], print_views]
    left, right = (write_video(tmp_path / f"{side}.mkv", [pair[side] for pair in pairs]) for side in (0, 1))
    result = command("stereo", "identify", rig_file, left, right, "--gallery", tmp_path / "people.db", "--json")
    records = sample_images.parse_json_lines(result)
    assert [(record["event"], record["from"], record["to"], record["flat"], record["name"]) for record in records] == [
        ("seen", 0, 0.4, False, "Barack Obama"),
        ("appearance", 0, 0.4, False, "Barack Obama"),
    ]
    assert result.exit_code == 1
    assert "At 0.6 s: The two views are swapped" in result.stderr
    side_by_side_path = write_video(tmp_path / "both.mkv", [np.hstack(solid_views)])
    assert (
        sample_images.parse_json_lines(command("stereo", "analyze", rig_file, side_by_side_path, "--json"))[0]["flat"]
        is False
    )
    with pytest.raises(MienError, match="ends before"):
        command("stereo", "analyze", rig_file, left, write_video(tmp_path / "short.mkv", [print_views[1]]))


def test_tracker_gives_one_appearance_for_each_visit(engine, gallery, solid_views, print_views):
    solid, flat = (stereo.identify(gallery, DOOR_RIG, *views) for views in (solid_views, print_views))
    pairs = [solid] * 20 + [[]] * 10 + [flat, solid, flat, solid, flat] + [[]] * 10 + [solid] * 3
    tracker = AppearanceTracker(engine)
    events = []
    for index, results in enumerate(pairs):
        events += tracker.process_results(index / 5, results)
    events += tracker.close_tracks()
    assert [(event.kind, event.start, event.end, event.result.name, event.result.face.flat) for event in events] == [
        ("seen", 0, 0.2, "Barack Obama", False),
        ("appearance", 0, 3.8, "Barack Obama", False),
        ("appearance", 6, 6.8, None, True),
        ("seen", 9, 9.2, "Barack Obama", False),
        ("appearance", 9, 9.4, "Barack Obama", False),
    ]


def test_rig_scales_to_views_of_another_resolution(engine, solid_views, print_views):
    (expected,) = stereo.analyze(engine, DOOR_RIG, *solid_views)
    half_size_rig = DOOR_RIG.resize(320, 240)
    points = np.array([[30.0, -40, 500]])
    assert half_size_rig.project(points)[1] + 0.5 == pytest.approx((DOOR_RIG.project(points)[1] + 0.5) / 2)
    (actual,) = stereo.analyze(engine, half_size_rig, np.hstack(solid_views))
    assert (actual.flat, actual.distance_mm) == (False, pytest.approx(expected.distance_mm, abs=0.1))
    assert stereo.analyze(engine, half_size_rig, *print_views)[0].flat is True
