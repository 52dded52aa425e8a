import numpy as np
import pytest
from PIL import Image, ImageCms

import mien
from mien.classic.cylinder.warp import HEAD_RADIUS_MM, Cylinder, estimate_yaw, frontalize_crop
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import as_points, build_rotation_matrix, fit_head, project_mean_landmarks
from tests.sample_images import BIDEN_AND_OBAMA, OBAMA, read_pixels

ALIGNMENT = AlignmentTemplate.from_extent(201, 201)


def test_estimate_yaw_is_arcsine_of_offset():
    assert [estimate_yaw(offset, 80) for offset in (-40, 0, 200)] == pytest.approx([-30, 0, 90])


@pytest.mark.parametrize("yaw", [-45, -12, 0, 30])
def test_cylinder_yaw_is_invariant_to_scale_and_roll(yaw):
    landmarks = as_points(project_mean_landmarks(yaw, 0) * (2 + 0.7j) + 300 + 200j)
    assert Cylinder.from_landmarks(landmarks, fit_head(landmarks)).yaw == pytest.approx(yaw, abs=0.1)


@pytest.mark.parametrize(("yaw", "pitch"), [(30, 0), (-25, 0), (0, 20), (0, -20)])
@pytest.mark.parametrize("x", [-50, 0, 20])
def test_frontalize_crop_maps_point_to_its_frontal_position(yaw, pitch, x):
    point = np.array([x, 30, -np.sqrt(HEAD_RADIUS_MM**2 - x**2)])
    eye_centre = np.array([0, 0, -np.sqrt(HEAD_RADIUS_MM**2 - 33.5**2)])
    rotation = build_rotation_matrix(yaw, pitch)
    rows, columns = np.indices((201, 201)) - 100
    blob = np.exp(-((columns - (rotation @ point)[0]) ** 2 + (rows - (rotation @ (point - eye_centre))[1]) ** 2) / 8)
    peak_index = frontalize_crop(blob.astype(np.float32), ALIGNMENT, yaw, pitch).argmax()
    assert (columns.flat[peak_index], rows.flat[peak_index]) == pytest.approx((x, 30), abs=1)


@pytest.mark.parametrize(
    ("pitch", "warp", "expected"),
    [(15, "none", (0, 0)), (15, "yaw", (10, 0)), (15, "pitch", (10, 15)), (-15, "pitch", (10, 0))],
)
def test_pitch_warp_applies_only_to_positive_pitch(pitch, warp, expected):
    assert Cylinder(ALIGNMENT.transform, 10, pitch).get_warp_angles(warp) == expected


def test_frontalize_renders_every_face(command, gallery, tmp_path):
    command("frontalize", BIDEN_AND_OBAMA, "-o", tmp_path / "front.png")
    pixels = read_pixels(tmp_path / "front.png")
    assert pixels.shape == (256, 512, 3)
    assert {gallery.identify(tile)[0].name for tile in np.hsplit(pixels, 2)} == {"Barack Obama", None}


def test_frontalize_rejects_image_without_face(command, tmp_path):
    Image.new("RGB", (99, 99)).save(tmp_path / "empty.png")
    with pytest.raises(mien.MienError, match="no face"):
        command("frontalize", tmp_path / "empty.png", "-o", tmp_path / "front.png")


def test_frontalize_preserves_icc_profile(command, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.open(OBAMA).save(tmp_path / "in.jpg", icc_profile=profile)
    command("frontalize", tmp_path / "in.jpg", "-o", tmp_path / "front.png")
    assert Image.open(tmp_path / "front.png").info["icc_profile"] == profile


@pytest.mark.parametrize("pan", ["+30", "-30"])
def test_frontalized_face_is_frontal_and_complete(shared, engine, pan):
    (path,) = (shared / "data/pointing04").glob(f"person032??+0{pan}.jpg")
    frontal = mien.frontalize(engine, path, method="surface")
    assert abs(engine.find(frontal)[0].head.yaw) < 5
    assert engine.verify(frontal, path).same
    assert frontal[128, 50:206].any(axis=1).all()
    assert not np.array_equal(frontal, mien.frontalize(engine, path, method="published"))


def test_only_published_method_accepts_profile_view(shared, engine):
    (path,) = (shared / "data/pointing04").glob("person032??+0+75.jpg")
    with pytest.raises(mien.FaceError, match="turned by over 50"):
        mien.frontalize(engine, path)
    assert mien.frontalize(engine, path, method="published").any()
