"""Measure each face's position, pose and flatness from two views."""

from dataclasses import replace

import numpy as np

from mien.classic.cylinder.pack import EigenfacesEmbedder
from mien.detection.base import Detection
from mien.engine import Engine
from mien.geometry.head import decompose_rotation, fit_head
from mien.io.images import ImageSource, LazyImage
from mien.parallel import map_ordered
from mien.stereo.irises import locate_irises
from mien.stereo.pairing import (
    MIN_MATCH_CORRELATION,
    FacePair,
    compute_face_scale,
    is_visible_in_both_views,
    pair_faces,
)
from mien.stereo.results import StereoFace
from mien.stereo.rig import Rig
from mien.stereo.shape import estimate_plane_rotation, fit_surface_rotation
from mien.stereo.views import ViewsError, views_of
from mien.types import Face

_EYE_DISTANCE_RATIO = 0.954
"""The true eye distance divided by the distance between the eye landmarks, from `benchmarks.stereo eyes`."""
# Limits of `Relief.ratio`.
_MAX_FLAT_RELIEF = 0.3
_MIN_SOLID_RELIEF = 0.55
_MAX_SOLID_RELIEF = 2.2
# The number of standard errors that each decision requires.
_SOLID_Z_SCORE = 2
_FLAT_Z_SCORE = 3
_GLARE_Z_SCORE = 4
_MAX_GLARE_FRACTION = 0.15
_MIN_EXPECTED_DISPARITY = 0.12  # pixels
_FACE_SCALE_RANGE = (0.55, 1.45)
_SAME_PERSON_SCORE = 3
_SINGLE_VIEW_REASON = "seen by one camera only"

type _FacesByView = tuple[list[Face], list[Face]]


def analyze(engine: Engine, rig: Rig, left: ImageSource, right: ImageSource | None = None) -> list[StereoFace]:
    """Measure every face in a stereo pair, and classify it as solid or flat (a print or a screen).

    Args:
        engine: detects the faces.
        rig: the two cameras.
        left, right: each a path, bytes, an open file, a PIL image or an RGB array. Without `right`, `left` holds
            both views, side by side.

    Returns:
        A record for each person, largest first, even if only one camera sees them.

    Raises:
        PictureError: if an image cannot be read.
        ViewsError: if the views are swapped, identical, of the wrong size, or show faces that do not correspond.
        MienError: if the rig is not in millimetres.

    Example:
        >>> rig = mien.stereo.Rig.load("rig.json")
        >>> [face.flat for face in mien.stereo.analyze(mien.Engine(), rig, "left.jpg", "right.jpg")]  # a print
        [True]
    """
    views = views_of(rig, left, right)
    left_faces, right_faces = map_ordered(engine.analyze, views)
    return measure_faces(engine, rig, views, (left_faces, right_faces))


def measure_faces(
    engine: Engine, rig: Rig, views: tuple[LazyImage, LazyImage], faces: _FacesByView
) -> list[StereoFace]:
    """Return what `analyze` does, for the `faces` that `engine` has found in the validated `views` of `rig`."""
    rig = rig.resize(views[0].width, views[0].height)

    def is_same_person(left_face: Face, right_face: Face) -> bool:
        return bool(engine.score([left_face], [right_face])[0, 0] >= _SAME_PERSON_SCORE)

    pairs = pair_faces(rig, views, faces, is_same_person)
    results = [_measure_pair(rig, views, pair) for pair in pairs]
    if all(result.flat is None for result in results):
        _check_view_order(rig, views, faces, pairs)
    if not pairs:
        _check_correspondence(rig, views, faces)
    if isinstance(embedder := engine.pack.embedder, EigenfacesEmbedder) and embedder.model.warp == "pitch":
        results = [_extract_with_stereo_pitch(engine, views, result) for result in results]
    paired_faces = {pair.left for pair in pairs} | {pair.right for pair in pairs}
    results += [StereoFace(face, None, None, _SINGLE_VIEW_REASON) for face in faces[0] if face not in paired_faces]
    results += [StereoFace(None, face, None, _SINGLE_VIEW_REASON) for face in faces[1] if face not in paired_faces]
    return sorted(results, key=lambda result: -max(face.box.area for face in result.views))


def _classify_flatness(pair: FacePair) -> tuple[bool | None, str | None]:
    """Return whether `pair` is flat, or None and the reason if that cannot be determined."""
    relief = pair.relief
    if relief.correlation < MIN_MATCH_CORRELATION:
        return None, "the views do not match in detail: poor light, movement, or a rig that needs calibrating again"
    if relief.expected_disparity < _MIN_EXPECTED_DISPARITY:
        return None, "too far away for this rig"
    if abs(relief.ratio) <= _MAX_FLAT_RELIEF and relief.ratio + _FLAT_Z_SCORE * relief.standard_error < 1:
        return True, None
    min_ratio = max(_MIN_SOLID_RELIEF, _SOLID_Z_SCORE * relief.standard_error)
    if not (min_ratio <= relief.ratio <= _MAX_SOLID_RELIEF and relief.min_half_ratio > _MAX_FLAT_RELIEF):
        return None, "the relief is neither a face's nor a sheet's"
    if relief.glare_fraction > _MAX_GLARE_FRACTION and relief.ratio < _GLARE_Z_SCORE * relief.standard_error:
        return None, "glare, which the two cameras see in different places"
    if not _FACE_SCALE_RANGE[0] < compute_face_scale(pair.landmarks) < _FACE_SCALE_RANGE[1]:
        return None, "not the size of a face; check the rig's unit"
    return False, None


def _measure_pair(rig: Rig, views: tuple[LazyImage, LazyImage], pair: FacePair) -> StereoFace:
    """Compute the flatness, distance and pose of `pair`, seen by `rig` in `views`."""
    is_flat, reason = _classify_flatness(pair)
    is_matched = pair.relief.correlation >= MIN_MATCH_CORRELATION
    landmarks = pair.disparity_map.project_to_surface(pair.landmarks) if is_matched else pair.landmarks
    rotation = (
        fit_surface_rotation(pair.disparity_map, landmarks)
        if is_matched and not is_flat
        else estimate_plane_rotation(landmarks)
    )
    irises = locate_irises(rig, views, landmarks[:2]) if is_flat is False else None
    eyes = _EYE_DISTANCE_RATIO * landmarks if irises is None else irises
    return StereoFace(
        pair.left,
        pair.right,
        is_flat,
        reason,
        float(np.linalg.norm(landmarks[:2].mean(axis=0) - rig.right_centre / 2)),
        float(np.linalg.norm(eyes[1] - eyes[0])),
        decompose_rotation(rig.axes @ rotation),
        (decompose_rotation(rotation), decompose_rotation(rig.rotation @ rotation)),
        pair.relief.ratio if is_matched else None,
        landmarks,
        irises is not None,
    )


def _extract_with_stereo_pitch(engine: Engine, views: tuple[LazyImage, LazyImage], result: StereoFace) -> StereoFace:
    """Re-extract `result` from `views` with `engine` at the stereo pitch, far more accurate than a single view's."""
    if not (result.left and result.right and result.camera_poses):
        return result
    faces = []
    for view, face, pose in zip(views, (result.left, result.right), result.camera_poses, strict=True):
        head = replace(fit_head(face.landmarks), pitch=pose.pitch)
        faces += engine.extract(view, [Detection(face.box, face.landmarks, face.confidence, head, face.conditions)])
    return replace(result, left=faces[0], right=faces[1])


def _check_view_order(rig: Rig, views: tuple[LazyImage, LazyImage], faces: _FacesByView, pairs: list[FacePair]) -> None:
    """Raise `ViewsError` if `faces` form better pairs than `pairs` when the `views` of `rig` are exchanged.

    Swapped rays intersect behind parallel cameras, and give a concave face in front of converging cameras.
    """
    if any(
        pair.relief.correlation >= MIN_MATCH_CORRELATION and pair.relief.ratio > -_MAX_FLAT_RELIEF for pair in pairs
    ):
        return
    swapped_pairs = pair_faces(rig, views[::-1], faces[::-1], lambda *_: False)
    if any(not pairs or _classify_flatness(pair)[0] is False for pair in swapped_pairs):
        raise ViewsError("The two views are swapped; give first the camera that came first in the calibration.")


def _check_correspondence(rig: Rig, views: tuple[LazyImage, LazyImage], faces: _FacesByView) -> None:
    """Raise `ViewsError` if both `views` have unpaired `faces` that the other camera of `rig` should see."""
    has_unmatched_left = any(is_visible_in_both_views(rig, views[0], face, is_left=True) for face in faces[0])
    has_unmatched_right = any(is_visible_in_both_views(rig, views[1], face, is_left=False) for face in faces[1])
    if has_unmatched_left and has_unmatched_right:
        raise ViewsError(
            "The faces in the left and right views do not correspond; give simultaneous images from this rig, "
            "and recalibrate if a camera has moved."
        )
