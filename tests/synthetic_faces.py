"""Synthetic faces whose landmarks are known exactly, in 2D and in 3D."""

import cv2
import numpy as np

from mien.classic import Subspace
from mien.classic.aam import Example, ict
from mien.geometry.head import build_rotation_matrix
from mien.io.files import ArrayArchive

IMAGE_SIZE = 160
PIXELS_PER_MILLIMETRE = 0.6
HEAD_MODEL = Subspace.from_arrays(ArrayArchive(ict.MODEL_PATH, ict.MODEL_KIND), "ict")
_POLYLINE_REGIONS = (slice(17, 22), slice(22, 27), slice(27, 31), slice(31, 36))
_POLYGON_REGIONS = (slice(36, 42), slice(42, 48), slice(48, 60))


def draw_face(person, yaw=0.0, pitch=0.0, roll=0.0):
    """Return an `Example` with noisy anchors for the seed `person`, and its landmarks' depths in pixels."""
    rng = np.random.default_rng(person)
    coefficients = rng.normal(size=len(HEAD_MODEL.variances)) * np.sqrt(HEAD_MODEL.variances)
    shape = HEAD_MODEL.reconstruct(coefficients).reshape(-1, 3)
    rotation = cv2.Rodrigues(np.radians([0, 0, roll]))[0] @ build_rotation_matrix(np.array(yaw), np.array(pitch))
    rotated_shape = PIXELS_PER_MILLIMETRE * shape @ rotation.T
    landmarks = rotated_shape[:, :2] + IMAGE_SIZE / 2
    points = (16 * landmarks).round().astype(np.int32)
    pixels = np.full((IMAGE_SIZE, IMAGE_SIZE, 3), 40, np.uint8)
    cv2.fillConvexPoly(pixels, cv2.convexHull(points), rng.integers(170, 250, 3).tolist(), cv2.LINE_AA, 4)
    for region in _POLYLINE_REGIONS:
        cv2.polylines(pixels, [points[region]], False, rng.integers(0, 100, 3).tolist(), 2, cv2.LINE_AA, 4)
    for region in _POLYGON_REGIONS:
        cv2.fillPoly(pixels, [points[region]], rng.integers(0, 100, 3).tolist(), cv2.LINE_AA, 4)
    anchors = ict.get_anchors(landmarks) + rng.normal(0, 1.5, (5, 2))
    return Example(pixels, landmarks, anchors, shape), rotated_shape[:, 2]


def create_training_set(count):
    poses = np.random.default_rng(0).uniform(-1, 1, (count, 3)) * (25, 12, 10)
    return [draw_face(person, *pose)[0] for person, pose in enumerate(poses)]
