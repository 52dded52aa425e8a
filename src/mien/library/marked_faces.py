"""Faces that detection missed, and that the user marked with a box. A permanent MARKED label records each box."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mien.arrays import FloatArray
from mien.detection.measurement import BOX_HEIGHT_MILLIMETRES
from mien.engine import Engine
from mien.errors import MienError, NotFoundError
from mien.gallery.samples import create_samples
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.boxes import compute_iou
from mien.geometry.head import MEAN_LANDMARKS, SimilarityTransform, as_complex, as_points, fit_head
from mien.io.crops import warp_crop
from mien.io.images import LazyImage
from mien.library.clusters import cluster_new_faces
from mien.library.face_matching import find_face_at, scale_box
from mien.library.file_analysis import ExtractedFace
from mien.library.filesystem import is_content_unchanged
from mien.library.session import GallerySession
from mien.recognition.scene_hash import SAME_SCENE_CORRELATION, compute_scene_hash, correlate_scene_hashes
from mien.storage.repositories.files import FileRow
from mien.storage.repositories.library_faces import FaceCropRow, LibraryFaceFilter
from mien.storage.transaction import Transaction
from mien.storage.types import DetachedLabel, ReviewStatus
from mien.types import Box

MIN_MARKED_IOU = 0.3  # a drawn box that overlaps a face's box this much is that face
_MIN_BOX_PIXELS = 10
_REGISTRATION_SIDE_PIXELS = 1500
_MIN_INLIER_COUNT = 8
_MIN_INLIER_RATIO = 0.3  # of the crop's features
_PROBE_ALIGNMENT = AlignmentTemplate.from_extent(64, 320)


def validate_box(box: Iterable[float], width: int, height: int) -> Box:
    """Return `box` clipped to an image of `width` by `height` pixels, or raise `MienError`."""
    edges = list(box) if isinstance(box, Iterable) else []
    if len(edges) != 4 or not all(isinstance(edge, Real) and abs(edge) < np.inf for edge in edges):
        raise MienError(f"`box` must be four finite numbers, x0, y0, x1 and y1, got {box!r}.")
    clipped = Box(*np.clip(edges, 0, [width, height] * 2).astype(float).tolist())
    if min(clipped.width, clipped.height) < _MIN_BOX_PIXELS:
        raise MienError(
            f"`box` must cover at least {_MIN_BOX_PIXELS} px each way of the {width}x{height} image, got {edges}."
        )
    return clipped


def find_overlapping_index(box: Box, other_boxes: Sequence[Sequence[float]]) -> int | None:
    """Return the index of the one of `other_boxes` that covers the same face as the drawn `box`, or None."""
    overlaps = compute_iou(np.reshape(other_boxes, (-1, 4)), np.reshape(box, (1, 4))).ravel()
    return int(overlaps.argmax()) if overlaps.max(initial=0) >= MIN_MARKED_IOU else None


def extract_marked_face(engine: Engine, image: LazyImage, box: Box, other_boxes: Sequence[Box]) -> ExtractedFace:
    """Return the face in the drawn `box` of `image`, as `engine` embeds it. `other_boxes` are the image's other faces.

    If no landmarks are found in `box`, those of the mean head are used, and the quality is 0, so that the face can be
    named but is not enrolled.
    """
    detection = engine.find_in_box(image, box)
    if detection and find_overlapping_index(box, [detection.box]) is None:
        detection = None
    mean_landmarks = _project_mean_landmarks(_get_head_transform(box))
    faces = engine.extract(image, [detection or engine.find_at(image, mean_landmarks)])
    (sample,) = create_samples(engine, image, faces, other_boxes)
    if detection is None:
        sample = replace(sample, template=replace(sample.template, quality=0.0))
    return ExtractedFace.from_sample(sample, box)._replace(marker_hash=_compute_marker_hash(image, box))


class Marker(NamedTuple):
    """A MARKED `label`, with the `paths` of its file and the `crop` of its face if the library still holds them."""

    label: DetachedLabel
    paths: dict[Path, bool]  # whether each path still has the file's content
    crop: FaceCropRow | None

    def locate(self, path: Path, image: LazyImage) -> Box | None:
        """Return the marked box in `image`, at `path`, or None unless `image` is a version of the same photograph."""
        has_same_name = any(other_path.with_suffix("") == path.with_suffix("") for other_path in self.paths)
        if any(self.paths.values()) and not has_same_name:
            return None
        label = self.label
        box = scale_box(label.box, (label.image_width or 0, label.image_height or 0), (image.width, image.height))
        if box:
            correlation = correlate_scene_hashes([label.scene_hash], [_compute_marker_hash(image, box)]).item()
            if correlation >= SAME_SCENE_CORRELATION:
                return box
        return _register_crop(self.crop, image) if self.crop and has_same_name else None


def load_markers(transaction: Transaction) -> list[Marker]:
    """Return the markers that no later version of their file has superseded."""
    markers = []
    for label in transaction.detached_labels.get_markers():
        file_ids = transaction.files.get_ids([label.file_digest])
        paths = {}
        for row in chain.from_iterable(transaction.files.get_paths(file_ids).values()):
            path = Path(os.fsdecode(row.path))
            paths[path] = is_content_unchanged(path, row.change_token)
        faces = transaction.library_faces.get_rows(LibraryFaceFilter(file_ids=file_ids))
        index = find_face_at([(face.box, None) for face in faces], label.box, None)
        crop = None if index is None else transaction.library_faces.get_crops([faces[index].id])[0]
        markers.append(Marker(label, paths, crop))
    return markers


def _register_crop(crop: FaceCropRow, image: LazyImage) -> Box | None:
    """Return the box of the face of `crop` in `image`, which may be cropped or rotated, by matching SIFT features."""
    pixels, factor = image.decode_at_scale(_REGISTRATION_SIDE_PIXELS / max(image.width, image.height))
    sift = cv2.SIFT.create()
    crop_points, crop_descriptors = sift.detectAndCompute(LazyImage(crop.jpeg).pixels, None)
    image_points, image_descriptors = sift.detectAndCompute(pixels, None)
    if min(len(crop_points), len(image_points)) < _MIN_INLIER_COUNT:
        return None
    matches = cv2.BFMatcher(crossCheck=True).match(crop_descriptors, image_descriptors)
    if len(matches) < _MIN_INLIER_COUNT:
        return None
    sources = np.array([crop_points[match.queryIdx].pt for match in matches])
    targets = np.array([image_points[match.trainIdx].pt for match in matches])
    matrix, is_inlier = cv2.estimateAffinePartial2D(sources, targets)
    if matrix is None or is_inlier.sum() < max(_MIN_INLIER_COUNT, _MIN_INLIER_RATIO * len(crop_points)):
        return None
    head = fit_head(factor * (crop.landmarks.reshape(5, 2) @ matrix[:, :2].T + matrix[:, 2])).transform
    center = as_points(np.array(head.centre))
    half_size = abs(head.scale) * BOX_HEIGHT_MILLIMETRES / 2
    is_inside = (center >= 0).all() and (center < [image.width, image.height]).all()
    return Box(*(center - half_size).tolist(), *(center + half_size).tolist()) if is_inside else None


def _compute_marker_hash(image: LazyImage, box: Box) -> bytes:
    """Return a scene hash that is aligned by `box`, so that it can be computed in `image` without any inference."""
    crop = warp_crop(image, _PROBE_ALIGNMENT, _get_head_transform(box))
    return compute_scene_hash(crop, _project_mean_landmarks(_PROBE_ALIGNMENT.transform))


def _project_mean_landmarks(transform: SimilarityTransform) -> FloatArray:
    return as_points(transform.scale * as_complex(MEAN_LANDMARKS) + transform.centre)


def _get_head_transform(box: Box) -> SimilarityTransform:
    scale = max(box.width, box.height) / BOX_HEIGHT_MILLIMETRES
    return SimilarityTransform(complex(scale), complex(box.x0 + box.x1, box.y0 + box.y1) / 2)


def add_marked_face(session: GallerySession, file_id: int, image: LazyImage, box: Iterable[float]) -> int:
    """Store the face in `box` of `image`, the content of `file_id`, in the library of `session`, and return its id.

    If the library already has a face there, its id is returned instead.

    Raises:
        MienError: if `box` is invalid, or covers a forgotten face.
    """
    drawn_box = validate_box(box, image.width, image.height)
    face_filter = LibraryFaceFilter(file_ids=[file_id])
    with session.database.begin_read() as transaction:
        other_boxes = [Box(*row.box.tolist()) for row in transaction.library_faces.get_rows(face_filter)]
        blocks = [label for _, label in transaction.detached_labels.get_for_files([file_id]) if label.is_block]
    blocked_boxes = [Box(*np.asarray(label.box).tolist()) for label in blocks]
    face = extract_marked_face(session.engine, image, drawn_box, other_boxes + blocked_boxes)
    model = session.engine.load_or_fit_score_model()
    with session.begin_library_write() as transaction:
        if not (file := transaction.files.get_rows([file_id]).get(file_id)):
            raise NotFoundError(f"The library no longer has file {file_id}; search for it again.")
        rows = transaction.library_faces.get_rows(face_filter)
        if (index := find_overlapping_index(drawn_box, [row.box.tolist() for row in rows])) is not None:
            return rows[index].id
        if find_overlapping_index(drawn_box, blocked_boxes) is not None:
            raise MienError("`box` covers a forgotten face; run `mien index --include-forgotten` to restore it.")
        face_id = transaction.library_faces.add(face.sample, face.box, file_id)
        transaction.detached_labels.add_many([create_marker(file, face)])
        cluster_new_faces(transaction, model, [face_id], is_from_camera=False)
        return face_id


def create_marker(file: FileRow, face: ExtractedFace) -> DetachedLabel:
    """Return the MARKED label of the hand-marked `face` in `file`."""
    status = ReviewStatus.MARKED
    return DetachedLabel(file.digest, face.box, None, status, None, "", face.marker_hash, file.width, file.height)
