"""Anchor-based face detectors (YuNet, SCRFD and RetinaFace): input normalisation and output decoding."""

from abc import ABC, abstractmethod
from functools import lru_cache

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.detection.base import Proposals
from mien.inference.runtime import OnnxModel, to_nchw

STRIDES = (8, 16, 32)


@lru_cache(maxsize=16)
def generate_anchors(height: int, width: int, anchors_per_cell: int) -> tuple[FloatArray, FloatArray]:
    """Return the (n, 1, 2) top-left corners and (n, 1, 1) strides of the anchors, in the models' output order.

    The input is `height` x `width` pixels, and each feature-map cell has `anchors_per_cell` anchors.
    """
    levels = [
        np.stack(np.meshgrid(range(0, width, stride), range(0, height, stride), [stride]), axis=-1).reshape(-1, 3)
        for stride in STRIDES
    ]
    anchors = np.repeat(np.concatenate(levels), anchors_per_cell, axis=0).astype(np.float32)[:, None]
    return anchors[..., :2], anchors[..., 2:]


def _to_corner_boxes(centers: FloatArray, sizes: FloatArray) -> FloatArray:
    return np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=1).reshape(-1, 4)


def _concatenate_levels(levels: list[FloatArray], column_count: int) -> FloatArray:
    return np.concatenate([level.reshape(-1, column_count) for level in levels])


def _to_bgr_batch(pixels: ImageArray) -> FloatArray:
    """Return `pixels` as a BGR batch of one, and swap their channels in place."""
    return to_nchw([cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR, pixels)], std=1)


class AnchorDetector(ABC):
    """A `Detector` that decodes the anchor outputs of the ONNX `model`.

    Attributes:
        threshold: the minimum confidence of a proposal. It is low, because the refiner verifies each one.
        is_quantizable: whether int8 quantisation is worthwhile on a CPU.
    """

    min_face_size: int
    max_face_size: int
    threshold: float
    is_quantizable = False

    def __init__(self, model: OnnxModel) -> None:
        self._model = model

    def __call__(self, pixels: ImageArray) -> Proposals:
        """Return the proposals in `pixels`, before non-maximum suppression."""
        batch = self.prepare_input(pixels)
        return self._decode_outputs(self._model(batch), *batch.shape[2:])

    @classmethod
    def prepare_input(cls, pixels: ImageArray) -> FloatArray:
        """Return `pixels` as a normalised batch of one, padded to a multiple of the largest stride."""
        height, width = pixels.shape[:2]
        padded = cv2.copyMakeBorder(pixels, 0, -height % STRIDES[-1], 0, -width % STRIDES[-1], cv2.BORDER_CONSTANT)
        return cls._normalize_input(padded)

    @staticmethod
    @abstractmethod
    def _normalize_input(pixels: ImageArray) -> FloatArray:
        """Return RGB `pixels` as a batch in the model's channel order and value range. It may modify them."""

    @abstractmethod
    def _decode_outputs(self, outputs: list[FloatArray], height: int, width: int) -> Proposals:
        """Convert the model's `outputs` for an input of `height` x `width` pixels to proposals."""


class YuNet(AnchorDetector):
    """YuNet (Wu et al., 2023). Its outputs are class scores, objectness, boxes and landmarks, for each stride."""

    min_face_size = 16
    max_face_size = 200
    threshold = 0.4

    @staticmethod
    def _normalize_input(pixels: ImageArray) -> FloatArray:
        return _to_bgr_batch(pixels)

    def _decode_outputs(self, outputs: list[FloatArray], height: int, width: int) -> Proposals:
        confidences = np.sqrt(_concatenate_levels(outputs[0:3], 1) * _concatenate_levels(outputs[3:6], 1))[:, 0]
        indices = np.flatnonzero(confidences > self.threshold)
        corners, strides = (column[indices] for column in generate_anchors(height, width, 1))
        box_deltas = _concatenate_levels(outputs[6:9], 4)[indices].reshape(-1, 2, 2)
        landmark_deltas = _concatenate_levels(outputs[9:12], 10)[indices].reshape(-1, 5, 2)
        boxes = _to_corner_boxes(corners + box_deltas[:, :1] * strides, np.exp(box_deltas[:, 1:]) * strides)
        return Proposals(confidences[indices], boxes, corners + landmark_deltas * strides)


class Scrfd(AnchorDetector):
    """SCRFD (Guo et al., 2021). Its outputs are scores, box edge distances and landmarks, for each stride."""

    min_face_size = 14
    max_face_size = 200
    threshold = 0.3
    is_quantizable = True

    @staticmethod
    def _normalize_input(pixels: ImageArray) -> FloatArray:
        return to_nchw([pixels], 127.5, 128)

    def _decode_outputs(self, outputs: list[FloatArray], height: int, width: int) -> Proposals:
        confidences = np.sqrt(_concatenate_levels(outputs[0:3], 1)[:, 0])  # on the same scale as YuNet's
        indices = np.flatnonzero(confidences > self.threshold)
        corners, strides = (column[indices] for column in generate_anchors(height, width, 2))
        edge_deltas = _concatenate_levels(outputs[3:6], 4)[indices].reshape(-1, 2, 2) * [[-1], [1]]
        landmark_deltas = _concatenate_levels(outputs[6:9], 10)[indices].reshape(-1, 5, 2)
        boxes = (corners + edge_deltas * strides).reshape(-1, 4)
        return Proposals(confidences[indices], boxes, corners + landmark_deltas * strides)


class RetinaFace(AnchorDetector):
    """RetinaFace (Deng et al., 2020). Its outputs are boxes, class scores and landmarks, over all strides."""

    min_face_size = 20
    max_face_size = 300
    threshold = 0.4

    @staticmethod
    def _normalize_input(pixels: ImageArray) -> FloatArray:
        return _to_bgr_batch(pixels) - np.array([104, 117, 123], np.float32)[:, None, None]

    def _decode_outputs(self, outputs: list[FloatArray], height: int, width: int) -> Proposals:
        confidences = outputs[1][0, :, 1]
        indices = np.flatnonzero(confidences > self.threshold)
        corners, strides = (column[indices] for column in generate_anchors(height, width, 2))
        # The prior sizes are (16, 32), (64, 128) and (256, 512) pixels at the three strides.
        prior_sizes = strides**2 / 4 * (1 + indices % 2)[:, None, None]
        centers = corners + strides / 2
        box_deltas = outputs[0][0, indices].reshape(-1, 2, 2)
        landmark_deltas = outputs[2][0, indices].reshape(-1, 5, 2)
        box_centers = centers + 0.1 * box_deltas[:, :1] * prior_sizes
        boxes = _to_corner_boxes(box_centers, np.exp(0.2 * box_deltas[:, 1:]) * prior_sizes)
        return Proposals(confidences[indices], boxes, centers + 0.1 * landmark_deltas * prior_sizes)
