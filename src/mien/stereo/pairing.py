"""Pair the faces of the left view with those of the right view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from mien.arrays import FloatArray
from mien.geometry.head import MEAN_LANDMARKS
from mien.io.images import LazyImage
from mien.stereo.matching import DisparityMap, EpipolarGrid, compute_eye_mouth_distance
from mien.stereo.rig import Rig
from mien.stereo.shape import Relief, measure_relief
from mien.types import Face

MIN_MATCH_CORRELATION = 0.7
"""The minimum correlation for two views to count as showing the same surface."""
_MAX_EPIPOLAR_ERROR = 0.1  # as a fraction of the distance from the eyes to the mouth
_FACE_SCALE_RANGE = (0.1, 8)  # times life size: from a face on a phone to one on a poster


@dataclass(frozen=True)
class FacePair:
    """One face in both views, and its measured surface."""

    left: Face
    right: Face
    landmarks: FloatArray  # (5, 3), triangulated
    disparity_map: DisparityMap
    relief: Relief


def compute_face_scale(landmarks: FloatArray) -> float:
    """Return the size of `landmarks` relative to the mean face. For image landmarks, that is pixels per millimetre."""
    return compute_eye_mouth_distance(landmarks) / compute_eye_mouth_distance(MEAN_LANDMARKS)


def pair_faces(
    rig: Rig,
    views: tuple[LazyImage, LazyImage],
    faces: tuple[Sequence[Face], Sequence[Face]],
    is_same_person: Callable[[Face, Face], bool],
) -> list[FacePair]:
    """Pair `faces` that satisfy the epipolar constraint of `rig`, and match in `views` or pass `is_same_person`.

    People side by side share epipolar lines, so pairs are tried in descending order of embedding similarity.
    """
    pairs = []
    paired_faces = set[Face]()
    for left, right in sorted(product(*faces), key=lambda pair: -float(pair[0].embedding @ pair[1].embedding)):
        if (
            left in paired_faces
            or right in paired_faces
            or (landmarks := _triangulate_landmarks(rig, left, right)) is None
        ):
            continue
        disparity_map = DisparityMap.from_views(EpipolarGrid.from_landmarks(rig, landmarks), views)
        relief = measure_relief(disparity_map, landmarks)
        if relief.correlation >= MIN_MATCH_CORRELATION or is_same_person(left, right):
            pairs.append(FacePair(left, right, landmarks, disparity_map, relief))
            paired_faces |= {left, right}
    return pairs


def _triangulate_landmarks(rig: Rig, left: Face, right: Face) -> FloatArray | None:
    """Triangulate `left` and `right` with `rig`. Return None unless the rays intersect in front of both cameras."""
    points = rig.triangulate(left.landmarks, right.landmarks)
    if (
        min(points[:, 2].min(), rig.transform_to_right(points)[:, 2].min()) <= 0
        or not _FACE_SCALE_RANGE[0] < compute_face_scale(points) < _FACE_SCALE_RANGE[1]
    ):
        return None
    reprojection_errors = np.linalg.norm(rig.left.project(points) - left.landmarks, axis=1)
    return (
        points
        if reprojection_errors.mean() <= _MAX_EPIPOLAR_ERROR * compute_eye_mouth_distance(left.landmarks)
        else None
    )


def is_visible_in_both_views(rig: Rig, view: LazyImage, face: Face, *, is_left: bool) -> bool:
    """Return True if a life-size `face` in `view` would lie well inside the image of the other camera of `rig`."""
    camera = rig.left if is_left else rig.right
    point = (
        camera.unproject(face.landmarks.mean(axis=0, keepdims=True))
        * camera.matrix[1, 1]
        / compute_face_scale(face.landmarks)
    )
    if is_left:
        other_point = rig.transform_to_right(point)
        other_camera = rig.right
    else:
        other_point = (point - rig.translation) @ rig.rotation
        other_camera = rig.left
    pixel = other_camera.matrix[:2] @ other_point[0] / other_point[0, 2]
    margin = face.box.width / 2
    return bool(other_point[0, 2] > 0 and (pixel > margin).all() and (pixel + margin < (view.width, view.height)).all())
