import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mien.classic.aam.shape3d import Similarity3d
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import (
    MEAN_LANDMARKS,
    MIRROR_ORDER,
    SimilarityTransform,
    as_points,
    build_rotation_matrix,
    decompose_rotation,
    fit_head,
    project_mean_landmarks,
)
from mien.geometry.piecewise import PiecewiseWarp
from mien.recognition.alignment import estimate_alignment_transform
from mien.stereo import Camera, Rig

SCALES = st.builds(lambda size, roll: size * np.exp(1j * roll), st.floats(0.2, 8), st.floats(-3, 3))
CENTRES = st.complex_numbers(max_magnitude=3000)
GENERATORS = st.integers(0, 10**6).map(np.random.default_rng)


@given(st.floats(-90, 90), st.floats(-45, 45))
def test_rotation_matrix_is_orthogonal_with_documented_signs(yaw, pitch):
    matrix = build_rotation_matrix(yaw, pitch)
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(3), atol=1e-12)
    x, y, _ = matrix @ [0, 0, -1]
    assert x * yaw >= 0 >= y * pitch


@given(st.floats(-85, 85), st.floats(-80, 80), st.floats(-175, 175))
def test_decompose_rotation_recovers_angles(yaw, pitch, roll):
    matrix = Rotation.from_euler("z", roll, degrees=True).as_matrix() @ build_rotation_matrix(yaw, pitch)
    assert decompose_rotation(matrix) == pytest.approx((yaw, pitch, roll), abs=1e-6)


@given(st.floats(-80, 80), SCALES, CENTRES)
def test_fit_head_recovers_level_pose(yaw, scale, centre):
    head = fit_head(as_points(project_mean_landmarks(yaw, 0) * scale + centre))
    assert (head.yaw, head.pitch) == pytest.approx((yaw, 0), abs=1)
    assert head.transform.scale == pytest.approx(scale, rel=0.02)
    assert abs(head.transform.centre - centre) < abs(scale)


@given(st.floats(-75, 75), st.floats(-25, 25))
def test_mirroring_negates_yaw_and_roll(yaw, pitch):
    points = as_points(project_mean_landmarks(yaw, pitch))
    head = fit_head(points)
    mirrored = fit_head(points[MIRROR_ORDER] * (-1, 1))
    assert (mirrored.yaw, mirrored.pitch, mirrored.roll) == pytest.approx((-head.yaw, head.pitch, -head.roll), abs=3)


@given(st.floats(-90, 90), SCALES, CENTRES)
def test_recognition_alignment_is_similarity_equivariant(yaw, scale, centre):
    points = project_mean_landmarks(yaw, 0)
    original = estimate_alignment_transform(as_points(points))
    moved = estimate_alignment_transform(as_points(points * scale + centre))
    assert (moved.scale, moved.centre) == pytest.approx((original.scale * scale, original.centre * scale + centre))


@given(SCALES)
def test_warp_agrees_with_point_mapping(scale):
    head = SimilarityTransform(scale, 450 + 440j)
    alignment = AlignmentTemplate.from_extent(64, 64)
    point = np.rint(as_points(np.array([head.centre + scale * (9 - 5j)])))
    rows, columns = np.mgrid[:900, :900]
    squared_distances = (columns - point[0, 0]) ** 2 + (rows - point[0, 1]) ** 2
    blob = (255 * np.exp(-squared_distances / (2 * (3 * abs(scale)) ** 2))).astype(np.uint8)
    crop = alignment.warp(np.dstack([blob] * 3), head)[..., 0].astype(float)
    centroid = [(crop.sum(axis) * np.arange(64)).sum() / crop.sum() for axis in (0, 1)]
    np.testing.assert_allclose(centroid, alignment.to_crop(point, head)[0], atol=0.15)
    np.testing.assert_allclose(alignment.to_image(alignment.to_crop(point, head), head), point)


@given(GENERATORS, st.floats(0.01, 100))
def test_similarity_3d_fit_is_exact_and_excludes_reflection(rng, scale):
    target = Similarity3d(scale, Rotation.random(random_state=rng).as_matrix(), rng.normal(0, 500, 3))(MEAN_LANDMARKS)
    recovered = Similarity3d.fit(MEAN_LANDMARKS, target).apply_inverse(target)
    np.testing.assert_allclose(recovered, MEAN_LANDMARKS, atol=1e-6)
    assert np.linalg.det(Similarity3d.fit(MEAN_LANDMARKS, target * (-1, 1, 1)).rotation) == pytest.approx(1)


@given(GENERATORS)
def test_piecewise_warp_reproduces_affine_transform(rng):
    target = rng.uniform(0, 31, (9, 2))
    matrix = np.eye(2) + rng.uniform(-0.3, 0.3, (2, 2))
    translation = rng.uniform(20, 40, 2)
    warp = PiecewiseWarp(target, (32, 32))
    coordinates = np.dstack(np.indices((100, 100), np.float32)[::-1])
    expected = np.argwhere(warp.mask)[:, ::-1] @ matrix + translation
    np.testing.assert_allclose(warp.gather(warp(coordinates, target @ matrix + translation)), expected, atol=0.05)


def test_piecewise_warp_maps_landmarks_to_target():
    target = np.array([[2, 2], [22, 2], [22, 22], [2, 22], [12, 12]])
    landmarks = np.array([[5, 3], [40, 8], [44, 37], [2, 30], [30, 15]], float)
    coordinates = np.dstack(np.indices((40, 50), np.float32)[::-1])
    warp = PiecewiseWarp(target.astype(float), (25, 26))
    warped = warp(coordinates, landmarks)
    assert warped[target[:, 1], target[:, 0]] == pytest.approx(landmarks, abs=0.05)
    assert warped[7, 7] == pytest.approx((landmarks[0] + landmarks[4]) / 2, abs=0.05)
    assert warp.mask.sum() == 21 * 21
    assert not warped[~warp.mask].any()
    assert (warp.scatter(warp.gather(warped)) == warped).all()


@given(GENERATORS, st.floats(30, 300), st.floats(0, 20), st.floats(-0.2, 0.2))
def test_rig_triangulation_inverts_projection(rng, baseline, convergence_angle, distortion):
    camera = Camera(np.array([[600.0, 0, 320], [0, 600, 240], [0, 0, 1]]), np.array([distortion, 0, 0, 0]))
    rotation = Rotation.from_euler("y", convergence_angle, degrees=True).as_matrix()
    rig = Rig(camera, camera, rotation, rotation @ (-baseline, 0, 0))
    points = rng.uniform((-99, -99, 700), (99, 99, 2000), (5, 3))
    np.testing.assert_allclose(rig.triangulate(*rig.project(points)), points, atol=0.5)
