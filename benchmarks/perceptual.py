"""Measures of a restored face, besides PSNR, which rewards blur."""

from collections.abc import Sequence

import cv2
import numpy as np
import onnx

from benchmarks.data import MODEL_DIRECTORY
from mien.arrays import BoolArray, FloatArray, ImageArray, l2_normalize
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import Head
from mien.inference.runtime import OnnxModel, to_nchw

type Features = list[FloatArray]
"""For each layer, one unit vector per position inside the holes of all images."""

_ALIGNMENT = AlignmentTemplate.from_extent(112, 170)
_BLOCK_INDICES = (1, 3, 6, 9)  # of the network's residual blocks


class HoleFeatures:
    """Extracts features through a face network that restoration does not use."""

    def __init__(self) -> None:
        network = onnx.load(MODEL_DIRECTORY / "arcface-small/mobilefacenet.onnx")
        block_outputs = [node.output[0] for node in network.graph.node if node.op_type == "Add"]
        network.graph.ClearField("output")
        network.graph.output.extend(onnx.ValueInfoProto(name=block_outputs[index]) for index in _BLOCK_INDICES)
        self._model = OnnxModel(network.SerializeToString(), name="arcface-small")

    def __call__(self, images: Sequence[ImageArray], mask: BoolArray, heads: Sequence[Head]) -> Features:
        """Return the features inside `mask` of `images`, which are aligned by their `heads`."""
        layers: list[list[FloatArray]] = [[] for _ in _BLOCK_INDICES]
        for image, head in zip(images, heads, strict=True):
            crop = _ALIGNMENT.warp(image, head.crop_transform)
            crop_mask = _ALIGNMENT.warp(mask.astype(np.float32), head.crop_transform)
            for layer, (output,) in zip(layers, self._model(to_nchw([crop], 127.5, 127.5)), strict=True):
                is_inside = cv2.resize(crop_mask, output.shape[1:], interpolation=cv2.INTER_AREA) > 0.5
                layer.append(output[:, is_inside].T)
        return [l2_normalize(np.vstack(layer)) for layer in layers]


def compute_paired_distance(original: Features, restored: Features) -> float:
    """Return the mean cosine distance of `restored` from `original`: LPIPS (Zhang et al. 2018), without its weights."""
    return float(np.mean([1 - np.vecdot(*pair).mean() for pair in zip(original, restored, strict=True)]))


def compute_frechet_distance(original: Features, restored: Features) -> float:
    """Return the Fréchet distance between the distributions of `original` and `restored`, as FID does.

    It does not pair the images, so it measures realism and not likeness.
    """
    distances = []
    for first, second in zip(original, restored, strict=True):
        first_covariance, second_covariance = (np.cov(features.T) for features in (first, second))
        cross_trace = np.sqrt(np.abs(np.linalg.eigvals(first_covariance @ second_covariance))).sum()
        mean_distance = np.square(first.mean(axis=0) - second.mean(axis=0)).sum()
        distances.append(mean_distance + np.trace(first_covariance + second_covariance) - 2 * cross_trace)
    return float(np.mean(distances))


def compute_detail_ratio(original: ImageArray, restored: ImageArray, mask: BoolArray) -> float:
    """Return the mean gradient magnitude of `restored` inside `mask`, as a fraction of that of `original`."""
    interior = cv2.erode(mask.astype(np.uint8), np.ones((3, 3))) > 0
    return float(_compute_gradients(restored)[interior].mean() / _compute_gradients(original)[interior].mean())


def _compute_gradients(image: ImageArray) -> FloatArray:
    return np.asarray(np.hypot(*np.gradient(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(float))))
