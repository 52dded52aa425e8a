import numpy as np
import pytest
import trimesh

from benchmarks.scan import calibrate_twente_rig, compute_area, measure_merge_errors, measure_scan_errors
from benchmarks.stereo_scenes import DOOR_RIG, PAPER_RIG, load_scanned_head, position_mesh, render_views
from mien import MienError
from mien.io.meshes import read_mesh, save_mesh
from mien.stereo.scan import scan_face
from tests import sample_images


@pytest.fixture(scope="module")
def head(shared, engine):
    return load_scanned_head(engine)


@pytest.mark.parametrize(("rig", "yaw"), [(DOOR_RIG, 0), (PAPER_RIG, 20)])
def test_scan_matches_ground_truth_mesh(engine, head, rig, yaw):
    errors, scan = measure_scan_errors(engine, rig, head, yaw)
    assert np.sqrt(np.mean(errors**2)) < 1.5 and errors.max() < 10
    assert compute_area(scan) > 120


def test_scan_of_real_pair_is_one_life_size_component(shared, command, tmp_path):
    calibrate_twente_rig("left", "middle").save(tmp_path / "rig.json")
    pair = (shared / f"data/twente/subject1/{camera}/0001.jpg" for camera in ("left", "middle"))
    (record,) = sample_images.parse_json_lines(
        command("stereo", "scan", tmp_path / "rig.json", *pair, "-o", tmp_path / "a.ply", "--json")
    )
    mesh = trimesh.load_mesh(tmp_path / "a.ply")
    assert mesh.body_count == mesh.euler_number == 1 and len(mesh.vertices) == record["vertices"]
    assert mesh.extents == pytest.approx((125, 185, 70), abs=25)
    assert -mesh.centroid[2] == pytest.approx(558, abs=25)
    assert read_mesh(tmp_path / "a.ply").colours.std(axis=0).min() > 5


def test_merged_scans_cover_more_area_accurately(engine, head):
    errors, merged = measure_merge_errors(engine, DOOR_RIG, head)
    assert np.sqrt(np.mean(errors**2)) < 1.5
    assert compute_area(merged) > 1.15 * compute_area(measure_scan_errors(engine, DOOR_RIG, head, 0)[1])


def test_merge_command_accepts_two_rigs_and_rejects_another_person(shared, engine, head, command, tmp_path):
    for cameras in ("left", "middle"), ("middle", "right"):
        pair = (shared / f"data/twente/subject1/{camera}/0001.jpg" for camera in cameras)
        save_mesh(scan_face(engine, calibrate_twente_rig(*cameras), *pair).mesh, tmp_path / f"{cameras[0]}.glb")
    left, middle, other = (tmp_path / f"{name}.glb" for name in ("left", "middle", "other"))
    (record,) = sample_images.parse_json_lines(
        command("stereo", "merge", left, middle, "-o", tmp_path / "both.ply", "--json")
    )
    assert record["scans"] == 2 and record["size_mm"][:2] == pytest.approx((130, 185), abs=20)
    assert compute_area(read_mesh(tmp_path / "both.ply")) > compute_area(read_mesh(left))
    save_mesh(measure_scan_errors(engine, DOOR_RIG, head, 0)[1], other)
    for second, message in (other, "one person"), (left, "two or more"):
        with pytest.raises(MienError, match=message):
            command("stereo", "merge", left, second, "-o", tmp_path / "both.ply")


def test_scan_rejects_invalid_pairs(engine, head):
    rng = np.random.default_rng(0)
    left, right = render_views(DOOR_RIG, [position_mesh(head)], rng)
    with pytest.raises(MienError, match="swapped"):
        scan_face(engine, DOOR_RIG, right, left)
    with pytest.raises(MienError, match="No face"):
        scan_face(engine, DOOR_RIG, left, 0 * right)
    with pytest.raises(MienError, match="too little"):
        scan_face(engine, DOOR_RIG, *render_views(DOOR_RIG, [position_mesh(head)], rng, noise=20))


def test_scan_command_validates_output_suffix_first(command, tmp_path):
    with pytest.raises(MienError, match=r"\.ply"):
        command("stereo", "scan", "rig.json", "left.png", "right.png", "-o", tmp_path / "face.stl")
