"""The second detection stage: the refiner confirms or rejects each proposal, and locates its landmarks."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from mien.arrays import FloatArray, ImageArray, sigmoid
from mien.detection.base import Detection
from mien.detection.measurement import compute_head_box, measure_conditions
from mien.detection.refiner import CROP_MILLIMETRES, CROP_SIZE, RefinerNetwork, RefinerOutput
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import SimilarityTransform, fit_head
from mien.io.crops import compute_decode_scale, warp_crop
from mien.io.images import LazyImage
from mien.parallel import map_chunks
from mien.preprocessing.exposure import brighten_face

MIN_FACE_PROBABILITY = 0.02
"""A proposal whose first-pass face probability is lower is rejected without realignment."""

_ALIGNMENT = AlignmentTemplate.from_extent(CROP_SIZE, CROP_MILLIMETRES)
# The weights of the refiner's logit relative to the detector's. They are below 1, because the detector also sees the
# hair, neck and shoulders, and so is more accurate on occluded and averted faces.
_POSITIVE_LOGIT_WEIGHT = 0.2
_NEGATIVE_LOGIT_WEIGHT = 0.5
_MAX_DETECTOR_CONFIDENCE = 0.9  # some detectors are certain of false positives, which the refiner must override
_SCORED_PASS_COUNT = 3  # the first pass, the aligned crop and its flip
_PROBABILITY_EPSILON = 0.001
_CONVERGENCE_MILLIMETRES = 10
_MAX_REALIGNMENTS = 2
_RELIABLE_FACE_PROBABILITY = 0.9
_COLLAPSED_SCALE_RATIO = 0.75  # of the expected scale
_LANDMARK_RADIUS_MILLIMETRES = 50

type _Predictor = Callable[[Sequence[ImageArray]], list[RefinerOutput]]


class HeadProposal(NamedTuple):
    """A possible head's `transform`, and the detector's `confidence`, which is None for a caller-supplied position."""

    transform: SimilarityTransform
    confidence: float | None


class _ScreenedProposal(NamedTuple):
    """A `proposal` that passed the first pass, with that pass's `face_probability` and corrected `transform`."""

    proposal: HeadProposal
    face_probability: float
    transform: SimilarityTransform


@dataclass(frozen=True, slots=True)
class RefinerResult:
    """One refiner pass: the `crop` taken at `transform`, and the network's `output` for it."""

    transform: SimilarityTransform
    crop: ImageArray
    output: RefinerOutput

    def estimate_transform(self) -> SimilarityTransform:
        """Return the crop transform that the predicted landmarks imply."""
        transform = fit_head(_ALIGNMENT.to_image(self.output.landmarks, self.transform)).crop_transform
        has_collapsed = abs(transform.scale) < _COLLAPSED_SCALE_RATIO * abs(self.transform.scale)
        if has_collapsed and self.output.face_probability < _RELIABLE_FACE_PROBABILITY:
            # When the orientation is ambiguous, the refiner regresses all five landmarks towards the centre.
            return SimilarityTransform(self.transform.scale, transform.centre)
        return transform


class ProposalRefiner:
    """Turns proposals into detections on `device`. All detectors share it, so their landmarks and conditions agree.

    Most faces take three passes: on the proposal's box, on a crop aligned by the first landmarks, and on that crop's
    horizontal flip.
    """

    def __init__(self, device: str = "cpu") -> None:
        network = RefinerNetwork(device)
        self._predict: _Predictor = network
        self._predict_mirrored: _Predictor = network.predict_mirrored

    def mirror(self) -> Self:
        """Return a refiner that shares this one's network, and shows it every crop flipped horizontally."""
        mirrored = copy(self)
        mirrored._predict = self._predict_mirrored
        mirrored._predict_mirrored = self._predict
        return mirrored

    def __call__(self, image: LazyImage, proposals: Sequence[HeadProposal], threshold: float) -> list[Detection]:
        """Return a detection for each of the `proposals` in `image` whose final confidence reaches `threshold`."""
        results = map_chunks(partial(self._run_pass, image), [proposal.transform for proposal in proposals])
        candidates = []
        for proposal, result in zip(proposals, results, strict=True):
            probability = result.output.face_probability
            if _compute_confidence(proposal, probability) >= threshold and probability > MIN_FACE_PROBABILITY:
                candidates.append(_ScreenedProposal(proposal, probability, result.estimate_transform()))
        if candidates:  # a JPEG may have been decoded at too low a resolution for them
            image.decode_at_scale(max(compute_decode_scale(candidate.transform) for candidate in candidates))
        detections = map_chunks(partial(self._confirm_candidates, image, threshold), candidates)
        return [detection for detection in detections if detection]

    def measure_landmarks(self, image: LazyImage, landmarks: FloatArray) -> Detection:
        """Return the detection of the face with known `landmarks` in `image`."""
        head = fit_head(landmarks)
        image.decode_at_scale(compute_decode_scale(head.transform))
        output = self._run_pass(image, [head.crop_transform])[0].output
        box = compute_head_box(head.transform, image)
        return Detection(box, landmarks, output.aligned_face_probability, head, measure_conditions(image, output, head))

    def _confirm_candidates(
        self, image: LazyImage, threshold: float, candidates: Sequence[_ScreenedProposal]
    ) -> list[Detection | None]:
        """Return a detection for each of `candidates`, or None where its confidence is below `threshold`."""
        results = self._align_iteratively(image, [candidate.transform for candidate in candidates])
        pending_indices = [
            index
            for index, (candidate, result) in enumerate(zip(candidates, results, strict=True))
            if _compute_confidence(candidate.proposal, candidate.face_probability, result.output) >= threshold
        ]
        flipped_outputs = self._predict_mirrored([results[index].crop for index in pending_indices])
        detections: list[Detection | None] = [None] * len(candidates)
        for index, flipped_output in zip(pending_indices, flipped_outputs, strict=True):
            proposal, face_probability, _ = candidates[index]
            confidence = _compute_confidence(proposal, face_probability, results[index].output, flipped_output)
            if confidence >= threshold:
                detections[index] = _build_detection(image, results[index], flipped_output, confidence)
        return detections

    def _align_iteratively(self, image: LazyImage, transforms: Sequence[SimilarityTransform]) -> list[RefinerResult]:
        """Run a pass at each of `transforms`, and repeat it wherever the landmarks show that the crop is misaligned."""
        results = self._run_pass(image, transforms)
        pending_indices = list(range(len(results)))
        for _ in range(_MAX_REALIGNMENTS):
            estimates = {index: results[index].estimate_transform() for index in pending_indices}
            pending_indices = [
                index
                for index in pending_indices
                if _compute_displacement(results[index].transform, estimates[index]) > _CONVERGENCE_MILLIMETRES
            ]
            new_results = self._run_pass(image, [estimates[index] for index in pending_indices])
            for index, result in zip(pending_indices, new_results, strict=True):
                results[index] = result
        return results

    def _run_pass(self, image: LazyImage, transforms: Sequence[SimilarityTransform]) -> list[RefinerResult]:
        crops = [brighten_face(warp_crop(image, _ALIGNMENT, transform, use_decoded=True)) for transform in transforms]
        return list(map(RefinerResult, transforms, crops, self._predict(crops), strict=True))


def _build_detection(
    image: LazyImage, result: RefinerResult, flipped_output: RefinerOutput, confidence: float
) -> Detection | None:
    """Return the detection for `result` with `confidence`, or None if its box is outside `image`.

    The landmarks are averaged with those of `flipped_output`, which aligns difficult faces better than either alone.
    """
    landmarks = _ALIGNMENT.to_image((result.output.landmarks + flipped_output.landmarks) / 2, result.transform)
    head = fit_head(landmarks)
    box = compute_head_box(head.transform, image)
    if not box.area:
        return None
    return Detection(box, landmarks, confidence, head, measure_conditions(image, result.output, head))


def _compute_confidence(proposal: HeadProposal, face_probability: float, *aligned_outputs: RefinerOutput) -> float:
    """Return the confidence of `proposal`, from its first-pass `face_probability` and the later `aligned_outputs`.

    The passes are combined by a geometric mean, because a false positive seldom passes all of them. A pass that has
    not run yet counts as certain, so the result is then an upper bound.
    """
    product = face_probability * math.prod(output.aligned_face_probability for output in aligned_outputs)
    animal_probability = max((output.animal_probability for output in aligned_outputs), default=0)
    return _fuse_confidence(proposal, product ** (1 / _SCORED_PASS_COUNT)) * (1 - animal_probability)


def _fuse_confidence(proposal: HeadProposal, refiner_probability: float) -> float:
    """Combine the confidence of `proposal` with `refiner_probability`, by a weighted sum of their logits."""
    if proposal.confidence is None:
        return refiner_probability
    refiner_logit = _compute_logit(refiner_probability)
    weight = _POSITIVE_LOGIT_WEIGHT if refiner_logit > 0 else _NEGATIVE_LOGIT_WEIGHT
    detector_logit = _compute_logit(min(proposal.confidence, _MAX_DETECTOR_CONFIDENCE))
    return float(sigmoid(np.array(detector_logit + weight * refiner_logit)))


def _compute_logit(probability: float) -> float:
    probability = min(max(probability, _PROBABILITY_EPSILON), 1 - _PROBABILITY_EPSILON)
    return math.log(probability / (1 - probability))


def _compute_displacement(before: SimilarityTransform, after: SimilarityTransform) -> float:
    """Return the approximate landmark displacement from `before` to `after`, in millimetres on the face."""
    displacement = abs(after.centre - before.centre) + _LANDMARK_RADIUS_MILLIMETRES * abs(after.scale - before.scale)
    return displacement / max(abs(after.scale), 1e-6)
