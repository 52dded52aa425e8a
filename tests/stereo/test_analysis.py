import numpy as np
import pytest

from benchmarks import stereo_scenes as scenes
from benchmarks.stereo_scenes import DOOR_RIG, PAPER_RIG, build_print, position_mesh
from mien import stereo
from mien.geometry.head import MEAN_LANDMARKS, build_rotation_matrix, decompose_rotation
from mien.io.images import LazyImage
from mien.stereo.shape import estimate_plane_rotation


@pytest.mark.parametrize(("yaw", "pitch"), [(0, 0), (35, -20), (-60, 25)])
def test_plane_rotation_recovers_pose(yaw, pitch):
    points = MEAN_LANDMARKS @ build_rotation_matrix(np.array(yaw), np.array(pitch)).T
    assert decompose_rotation(estimate_plane_rotation(points)) == pytest.approx((yaw, pitch, 0), abs=1e-6)


def test_analyze_measures_separate_and_side_by_side_views(engine, solid_views):
    (face,) = stereo.analyze(engine, DOOR_RIG, *solid_views)
    assert face.flat is False
    assert face.distance_mm == pytest.approx(700, abs=10)
    assert face.pose[:2] == pytest.approx((10, 5), abs=3)
    assert stereo.analyze(engine, DOOR_RIG, np.hstack(solid_views))[0].to_json() == face.to_json()


@pytest.mark.parametrize(
    ("shape", "yaw", "pitch"),
    [({}, 0, 0), ({}, 30, -25), ({"radius": 80}, 0, 0), ({"radius": 100, "axis": 90}, -15, 0), ({"fold": 50}, 0, 10)],
)
def test_analyze_classifies_print_as_flat(engine, portraits, render_scene, shape, yaw, pitch):
    views = render_scene(PAPER_RIG, position_mesh(build_print(*portraits["Obama"], **shape), (0, -20, 500), yaw, pitch))
    assert stereo.analyze(engine, PAPER_RIG, *views)[0].flat is True


def test_analyze_classifies_phone_screen_as_flat(engine, portraits, render_scene):
    views = render_scene(DOOR_RIG, position_mesh(build_print(*portraits["Collins"], scale=0.4), (0, 0, 350)))
    assert stereo.analyze(engine, DOOR_RIG, *views)[0].flat is True


def test_glare_does_not_make_print_solid(engine, print_views):
    rng = np.random.default_rng(0)
    glare_views = [scenes.add_glare(DOOR_RIG, print_views, (0, -20, 700), rng) for _ in range(10)]
    flat_values = [face.flat for views in glare_views for face in stereo.analyze(engine, DOOR_RIG, *views)]
    assert False not in flat_values and flat_values.count(True) >= 6


def test_distant_face_is_undetermined(engine, heads, render_scene):
    (face,) = stereo.analyze(
        engine, scenes.WEBCAM_RIG, *render_scene(scenes.WEBCAM_RIG, position_mesh(heads["Obama"], (0, 0, 1500)))
    )
    assert (face.flat, face.reason) == (None, "too far away for this rig")
    assert face.distance_mm == pytest.approx(1500, rel=0.05)


def test_faces_on_shared_epipolar_lines_are_paired(engine, heads, render_scene):
    positions = {"Obama": (170, 0, 700), "Collins": (-40, 0, 800), "Hopper": (-380, 0, 750)}
    views = render_scene(DOOR_RIG, *(position_mesh(heads[name], position) for name, position in positions.items()))
    views[1][:, :60] = 99
    unpaired, middle, right = sorted(stereo.analyze(engine, DOOR_RIG, *views), key=lambda face: face.left.box.x0)
    assert (unpaired.right, unpaired.flat, unpaired.distance_mm) == (None, None, None)
    assert (middle.distance_mm, right.distance_mm) == pytest.approx((801, 720), abs=12)


@pytest.mark.parametrize("rig", [DOOR_RIG, PAPER_RIG], ids=["parallel", "converging"])
def test_analyze_rejects_swapped_views(engine, heads, render_scene, rig):
    with pytest.raises(stereo.ViewsError, match="swapped"):
        stereo.analyze(engine, rig, *render_scene(rig, position_mesh(heads["Obama"]))[::-1])


def test_analyze_rejects_mismatched_views(engine, heads, render_scene, solid_views):
    other_views = render_scene(DOOR_RIG, position_mesh(heads["Collins"], (0, -20, 700), 10, 5))
    for right in other_views[1], np.roll(solid_views[1], 60, axis=0):
        with pytest.raises(stereo.ViewsError, match="do not correspond"):
            stereo.analyze(engine, DOOR_RIG, solid_views[0], right)


@pytest.mark.parametrize("cameras", [("left", "middle"), ("middle", "right")])
def test_real_face_is_solid_and_its_print_is_flat(shared, engine, cameras):
    rig = scenes.calibrate_directories(*(f"twente/board/{camera}" for camera in cameras), 10).rig
    views = [LazyImage(shared / f"data/twente/subject1/{camera}/0001.jpg") for camera in cameras]
    (face,) = stereo.analyze(engine, rig, *views)
    assert face.flat is False
    assert face.eye_distance_mm == pytest.approx(66, abs=3)
    assert stereo.analyze(engine, rig, *scenes.warp_to_plane(rig, views[0].pixels, face))[0].flat is True


def test_pose_error_is_small_for_varied_head_shapes(shared, engine, portraits, render_scene):
    rng = np.random.default_rng(0)
    scan = scenes.load_scanned_head(engine)
    errors = []
    for index, expected_pose in enumerate(rng.uniform(-30, 30, (8, 2))):
        model = scan if index % 2 else scenes.build_ict_head(rng, *portraits["Obama"])
        face = stereo.analyze(
            engine, PAPER_RIG, *render_scene(PAPER_RIG, position_mesh(model, (0, -20, 500), *expected_pose))
        )[0]
        errors.append(np.abs(face.pose[:2] - expected_pose))
    assert (np.mean(errors, axis=0) < 3).all()
