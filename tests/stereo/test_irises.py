import cv2
import numpy as np
import pytest

from benchmarks import stereo_scenes as scenes
from benchmarks.scan import STUDIO_RIG, calibrate_twente_rig
from mien import stereo
from mien.io.images import LazyImage
from mien.stereo.irises import locate_irises

IRIS_CENTRES = np.array([[-31.0, 0, 600], [31, 0, 600]])
LANDMARKS = IRIS_CENTRES + np.array([[-4, 1, 2], [3, -1, 2]])


def draw_irises(rig, radius):
    views = [np.full((*rig.size[::-1], 3), 200, np.uint8) for _ in range(2)]
    for view, centres in zip(views, rig.project(IRIS_CENTRES), strict=True):
        for centre in np.rint(16 * centres).astype(int).tolist():
            cv2.circle(view, centre, round(16 * radius * rig.left.matrix[0, 0] / 600), (60,) * 3, -1, cv2.LINE_AA, 4)
    return tuple(map(LazyImage, views))


@pytest.mark.parametrize("rig", [STUDIO_RIG, scenes.DOOR_RIG])
def test_locate_irises_corrects_landmark_offsets(rig):
    first, second = locate_irises(rig, draw_irises(rig, 5.8), LANDMARKS)
    assert np.linalg.norm(second - first) == pytest.approx(62, abs=0.7)


def test_locate_irises_rejects_small_occluded_or_inconsistent_irises():
    rig = STUDIO_RIG
    views = draw_irises(STUDIO_RIG, 5.8)
    assert locate_irises(scenes.PAPER_RIG, draw_irises(scenes.PAPER_RIG, 5.8), LANDMARKS) is None
    assert locate_irises(rig, (views[0], LazyImage(np.full_like(views[1].pixels, 150))), LANDMARKS) is None
    assert locate_irises(rig, (views[0], LazyImage(np.roll(views[1].pixels, 12, axis=1))), LANDMARKS) is None


@pytest.mark.parametrize("factor", [1, 2])
def test_real_eye_distance_is_measured_on_irises(shared, engine, factor):
    pair = [LazyImage(shared / f"data/twente/subject1/{camera}/0001.jpg").pixels for camera in ("left", "middle")]
    rig, views = scenes.downscale_views(calibrate_twente_rig("left", "middle"), pair, factor)
    (face,) = stereo.analyze(engine, rig, *views)
    assert face.from_irises and face.eye_distance_mm == pytest.approx(64.1, abs=1)
