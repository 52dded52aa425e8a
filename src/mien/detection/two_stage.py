"""Two-stage face detection: a detector scans the image for proposals, and the refiner verifies each on a crop."""

import cmath
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.detection.anchors import AnchorDetector
from mien.detection.base import HIGH_CONFIDENCE_THRESHOLD, Detection, Detector, Proposals
from mien.detection.measurement import BOX_HEIGHT_MILLIMETRES, clip_box
from mien.detection.refinement import HeadProposal, ProposalRefiner
from mien.detection.reflection import iterate_reflected_strips
from mien.detection.tiling import create_screening_frame, prepare_frame, scan_frame, scan_image
from mien.geometry.boxes import compute_areas, compute_intersections, group_overlapping_boxes
from mien.geometry.head import SimilarityTransform, as_complex
from mien.io.images import LazyImage
from mien.preprocessing.denoiser import Denoiser, estimate_noise
from mien.preprocessing.exposure import brighten_frame
from mien.types import Box

# Confidence thresholds. docs/detection.md gives the benchmarks on which they were chosen.
ANONYMIZATION_THRESHOLD = 0.3
DETECTION_THRESHOLD = 0.48
SIDEWAYS_DETECTION_THRESHOLD = 0.7  # for a face that is rolled relative to the scan's orientation
_SCREENING_THRESHOLD = 0.3

_MIN_CENTER_DISTANCE_MILLIMETRES = 62  # the centres of two distinct faces are never closer
_MIN_FACE_TOLERANCE = 0.7  # of `min_face`, because size estimates are approximate
_DARK_FRAME_THRESHOLD = 64  # the mean level, of 255
_FRAME_NOISE_THRESHOLD = 14  # the standard deviation in levels of 255, at the detector's resolution
_SHADOW_TONE_CURVE = (255 * np.minimum(np.arange(256) / 96, 1) ** 0.7).astype(np.uint8)


class _ScanConfig(NamedTuple):
    """A scan of the image after `quarter_turns` rotations. If `is_coarse`, it needs a confident face twice as large."""

    quarter_turns: int
    is_coarse: bool = False


# Few images are rotated, so the scans for those are coarse.
_SCAN_CONFIGS = (_ScanConfig(0), *(_ScanConfig(quarter_turns, is_coarse=True) for quarter_turns in (1, 3, 2)))


class TwoStageDetector:
    """Combines the first-stage `detector` with the refiner, which runs on `device`."""

    def __init__(self, detector: Detector, device: str = "cpu") -> None:
        self._detector = detector
        self._refiner = ProposalRefiner(device)
        self._mirrored_refiner = self._refiner.mirror()
        self._denoiser = Denoiser(device)

    def __call__(self, image: LazyImage, min_face: float, *, brighten: bool = True) -> list[Detection]:
        """Detect faces, largest first. If none is upright, the image is tried at the other three orientations.

        Args:
            image: the image to search.
            min_face: the minimum face height in pixels.
            brighten: correct the exposure, and denoise if necessary, before the first stage.
        """
        preprocess = self._enhance_frame if brighten else _keep_frame
        frame = prepare_frame(self._detector, image, min_face, preprocess)

        get_screening_frame = cache(partial(create_screening_frame, frame))
        proposals_by_config: dict[_ScanConfig, list[HeadProposal]] = {}

        def run_scan(config: _ScanConfig) -> list[Detection]:
            if not config.is_coarse:
                proposals = scan_frame(self._detector, image, frame, config.quarter_turns)
                proposals = _drop_small_proposals(proposals, min_face)
            elif self._passes_screening(image, get_screening_frame(), config.quarter_turns):
                proposals = self._propose_faces(image, min_face, config, preprocess)
            else:
                return []
            threshold = HIGH_CONFIDENCE_THRESHOLD if config.is_coarse else DETECTION_THRESHOLD
            proposals_by_config[config] = _to_head_proposals(proposals, config.quarter_turns)
            detections = self._refiner(image, proposals_by_config[config], threshold)
            return _suppress_duplicates(
                [detection for detection in detections if _is_plausible(detection, min_face, config.quarter_turns)]
            )

        for config in _SCAN_CONFIGS:
            if detections := run_scan(config):
                # A full scan at the faces' dominant orientation gives the same result as the upright image would.
                upright_config = _ScanConfig(_estimate_orientation(detections))
                if upright_config != config:
                    detections = run_scan(upright_config) or detections
                for detection in self._refine_rejected(image, proposals_by_config[upright_config], detections):
                    is_plausible = _is_plausible(detection, min_face, upright_config.quarter_turns)
                    if is_plausible and _is_distinct(detection.head.transform, detections):
                        detections.append(detection)
                return sorted(detections, key=lambda detection: -detection.box.area)
        return []

    def locate_faces(self, image: LazyImage, min_face: float) -> list[Box]:
        """Return a box for every possible face of either stage in `image`, down to `min_face` pixels, largest first."""
        detections: list[Detection] = []
        uncertain_boxes: list[Box] = []

        def run_scan(config: _ScanConfig) -> None:
            # The second pass is for dark faces beside a bright region. It skips small faces, which are lost in noise.
            for min_size, preprocess in ((min_face, self._enhance_frame), (2 * min_face, _lift_shadows)):
                proposals = self._propose_faces(image, min_size, config, preprocess)
                head_proposals = _to_head_proposals(proposals, config.quarter_turns)
                refined = self._refiner(image, head_proposals, ANONYMIZATION_THRESHOLD)
                if config.is_coarse:
                    detections.extend(_select_confident(refined))
                    uncertain_boxes.extend(detection.box for detection in refined)
                else:
                    detections.extend(refined)
                    proposal_boxes = proposals.boxes[proposals.confidences >= ANONYMIZATION_THRESHOLD]
                    uncertain_boxes.extend(clip_box(box, image) for box in proposal_boxes.tolist())

        for config in _SCAN_CONFIGS:
            run_scan(config)
        if detections and (quarter_turns := _estimate_orientation(detections)):
            run_scan(_ScanConfig(quarter_turns))
        confident_boxes = [detection.box for detection in _select_confident(detections)]
        boxes = [detection.box for detection in detections]
        # The reflection of a person's chest often passes for a face.
        truncated_boxes = self._locate_truncated_faces(image, min_face)
        uncertain_boxes += [box for box in truncated_boxes if not _count_enclosed_faces(box, confident_boxes, 0.5)]
        distinct_boxes = _merge_boxes(boxes)
        # A box around one confident face is that person's upper body, and a box around several faces is a group.
        boxes += [
            box
            for box in uncertain_boxes
            if not _count_enclosed_faces(box, confident_boxes) and _count_enclosed_faces(box, distinct_boxes) < 2
        ]
        return sorted((box for box in _merge_boxes(boxes) if box.area), key=lambda box: -box.area)

    def detect_in_box(self, image: LazyImage, box: Box, roll: float = 0) -> Detection | None:
        """Return the face in or near `box` in `image`, or None. `roll` is its expected roll in degrees."""
        proposal = HeadProposal(_box_to_transform(box, math.radians(roll)), None)
        detections = self._refiner(image, [proposal], DETECTION_THRESHOLD)
        return detections[0] if detections else None

    def measure_landmarks(self, image: LazyImage, landmarks: FloatArray) -> Detection:
        """Return the detection of the face with known `landmarks` in `image`."""
        return self._refiner.measure_landmarks(image, landmarks)

    def _refine_rejected(
        self, image: LazyImage, proposals: list[HeadProposal], detections: list[Detection]
    ) -> list[Detection]:
        """Refine again, mirrored, the `proposals` in `image` that the detector accepts but `detections` lacks.

        The refiner often rejects a turned or partly hidden face whose mirror image it accepts. A second attempt
        also passes more animals (benchmarks/detection.py), so it is made only in an image that shows a person. The
        confidences of a detector of another kind, such as ICA, are too weak a filter for it.
        """
        if not isinstance(self._detector, AnchorDetector):
            return []
        rejected = [
            proposal
            for proposal in proposals
            if (proposal.confidence or 0) >= DETECTION_THRESHOLD and _is_distinct(proposal.transform, detections)
        ]
        return self._mirrored_refiner(image, rejected, DETECTION_THRESHOLD)

    def _locate_truncated_faces(self, image: LazyImage, min_face: float) -> list[Box]:
        """Return the visible part of each face of `min_face` pixels or more that an edge of `image` cuts."""
        boxes: list[Box] = []
        for strip in iterate_reflected_strips(image, min_face):
            proposals = self._propose_faces(strip.image, min_face, _ScanConfig(0), self._enhance_frame)
            edge_proposals = Proposals(*(column[strip.is_on_edge(proposals.boxes)] for column in proposals))
            # Any symmetric pattern resembles a face, so `ANONYMIZATION_THRESHOLD` is too low here.
            for detection in self._refiner(strip.image, _to_head_proposals(edge_proposals, 0), DETECTION_THRESHOLD):
                boxes.append(clip_box(strip.to_source_corners(detection.box), image))
        return boxes

    def _passes_screening(self, image: LazyImage, screening_frame: ImageArray | None, quarter_turns: int) -> bool:
        """Return False if the `screening_frame` of `image` shows no possible face after `quarter_turns` rotations.

        Most images without an upright face have no face at all, and this costs a fraction of a coarse scan.
        """
        if screening_frame is None:
            return True
        proposals = scan_frame(self._detector, image, screening_frame, quarter_turns)
        return bool(self._refiner(image, _to_head_proposals(proposals, quarter_turns), _SCREENING_THRESHOLD))

    def _propose_faces(
        self, image: LazyImage, min_face: float, config: _ScanConfig, preprocess: Callable[[ImageArray], ImageArray]
    ) -> Proposals:
        """Run the first stage, and drop the proposals that are clearly smaller than `min_face`."""
        scan_min_face = 2 * min_face if config.is_coarse else min_face
        proposals = scan_image(self._detector, image, scan_min_face, config.quarter_turns, preprocess=preprocess)
        return _drop_small_proposals(proposals, min_face)

    def _enhance_frame(self, pixels: ImageArray) -> ImageArray:
        """Correct the exposure of `pixels`, and denoise them if they were dark and noisy."""
        brightened = brighten_frame(pixels)
        was_dark = sum(cv2.mean(pixels[::8])) / 3 < _DARK_FRAME_THRESHOLD  # other frames skip the noise estimate
        if was_dark and estimate_noise(brightened) > _FRAME_NOISE_THRESHOLD:
            return self._denoiser(brightened)
        return brightened


def _drop_small_proposals(proposals: Proposals, min_face: float) -> Proposals:
    """Return `proposals` without those that are clearly smaller than `min_face` pixels."""
    sizes = (proposals.boxes[:, 2:] - proposals.boxes[:, :2]).max(axis=1)
    return Proposals(*(column[sizes >= _MIN_FACE_TOLERANCE * min_face] for column in proposals))


def _select_confident(detections: list[Detection]) -> list[Detection]:
    return [detection for detection in detections if detection.confidence >= HIGH_CONFIDENCE_THRESHOLD]


def _merge_boxes(boxes: list[Box]) -> list[Box]:
    """Return the bounding box of each group of overlapping `boxes`."""
    corners = np.reshape(boxes, (-1, 4))
    groups = group_overlapping_boxes(corners, np.array([box.area for box in boxes]))
    return [Box(*corners[rows, :2].min(0).tolist(), *corners[rows, 2:].max(0).tolist()) for rows in groups]


def _count_enclosed_faces(box: Box, face_boxes: list[Box], min_fraction: float = 0.9) -> int:
    """Return the number of `face_boxes` under half the area of `box` that have over `min_fraction` inside it."""
    corners = np.reshape(face_boxes, (-1, 4))
    face_areas = compute_areas(corners)
    is_inside = compute_intersections(np.array([box]), corners)[0] > min_fraction * face_areas
    return int((is_inside & (2 * face_areas < box.area)).sum())


def _lift_shadows(pixels: ImageArray) -> ImageArray:
    return cv2.LUT(pixels, _SHADOW_TONE_CURVE)


def _box_to_transform(box: Sequence[float], roll: float) -> SimilarityTransform:
    """Return the transform of a head that fills `box`, with `roll` in radians."""
    x0, y0, x1, y1 = box
    scale = max(x1 - x0, y1 - y0) / BOX_HEIGHT_MILLIMETRES
    return SimilarityTransform(cmath.rect(scale, roll), complex(x0 + x1, y0 + y1) / 2)


def _to_head_proposals(proposals: Proposals, quarter_turns: int) -> list[HeadProposal]:
    """Convert `proposals`, taking each roll from its landmarks, or from `quarter_turns` if they have collapsed."""
    points = as_complex(proposals.landmarks)
    heights = proposals.boxes[:, 3] - proposals.boxes[:, 1]
    eyes_to_mouth = points[:, 3:].mean(axis=1) - points[:, :2].mean(axis=1)
    rolls = np.angle(eyes_to_mouth / 1j + 0.1 * heights * 1j**quarter_turns)
    rows = zip(proposals.boxes.tolist(), rolls.tolist(), proposals.confidences.tolist(), strict=True)
    return [HeadProposal(_box_to_transform(box, roll), confidence) for box, roll, confidence in rows]


def _estimate_orientation(detections: list[Detection]) -> int:
    """Return the anticlockwise quarter turns that make most `detections` upright, by a confidence-weighted vote."""
    quarter_turns = [round(detection.head.roll / 90) % 4 for detection in detections]
    return int(np.bincount(quarter_turns, [detection.confidence for detection in detections]).argmax())


def _is_plausible(detection: Detection, min_face: float, quarter_turns: int) -> bool:
    """Return True if `detection` reaches `min_face`, and is upright after `quarter_turns` or has high confidence.

    False positives occur at any roll, but few real faces are sideways.
    """
    scale = detection.head.transform.scale
    is_upright = (scale / 1j**quarter_turns).real > abs(scale) / 2
    is_large_enough = abs(scale) * BOX_HEIGHT_MILLIMETRES >= _MIN_FACE_TOLERANCE * min_face
    return is_large_enough and (is_upright or detection.confidence >= SIDEWAYS_DETECTION_THRESHOLD)


def _suppress_duplicates(detections: list[Detection]) -> list[Detection]:
    """Drop each of `detections` that lies inside a more confident one: it is the same face, or its eye or mask."""
    selected: list[Detection] = []
    for detection in sorted(detections, key=lambda detection: -detection.confidence):
        if _is_distinct(detection.head.transform, selected):
            selected.append(detection)
    return selected


def _is_distinct(transform: SimilarityTransform, detections: list[Detection]) -> bool:
    """Return True if the head at `transform` is too far from each of `detections` to be the same face."""
    return all(
        abs(other.centre - transform.centre)
        >= _MIN_CENTER_DISTANCE_MILLIMETRES * max(abs(other.scale), abs(transform.scale))
        for other in (detection.head.transform for detection in detections)
    )


def _keep_frame(pixels: ImageArray) -> ImageArray:
    return pixels
