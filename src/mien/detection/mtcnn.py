"""MTCNN (Zhang et al., 2016): P-Net proposes boxes over an image pyramid, and R-Net and O-Net filter and refine them.

The three networks are rebuilt as ONNX models from the Keras weights in the `mtcnn` package.
"""

import io
from functools import cache
from importlib import metadata
from itertools import batched
from pathlib import Path

import cv2
import joblib
import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from mien.arrays import FloatArray, ImageArray, sigmoid
from mien.detection.base import Proposals
from mien.errors import PackError
from mien.geometry.boxes import group_overlapping_boxes
from mien.inference.runtime import OnnxModel, to_nchw

# For each network: the (size, padding) of the pooling after each of its first convolutions, and its output count.
_ARCHITECTURES = {
    "pnet": ([(2, "SAME_UPPER")], 2),
    "rnet": ([(3, "SAME_UPPER"), (3, "VALID")], 2),
    "onet": ([(3, "SAME_UPPER"), (3, "VALID"), (2, "SAME_UPPER")], 3),
}
_INPUT_NAME = "images"
_WINDOW_SIZE = 12
_WINDOW_STRIDE = 2
_PYRAMID_FACTOR = 0.709
# These thresholds are low, because the refiner verifies each proposal.
_PNET_THRESHOLD = 0.5
_RNET_THRESHOLD = 0.3
_ONET_THRESHOLD = 0.4
_CROP_BATCH_SIZE = 128


class Mtcnn:
    """The MTCNN cascade as a `Detector`, running on `device`."""

    min_face_size = 16
    max_face_size = 200

    def __init__(self, device: str = "cpu") -> None:
        self._pnet, self._rnet, self._onet = (
            OnnxModel(build_onnx_model(name), device=device, name=f"MTCNN's {name}") for name in _ARCHITECTURES
        )

    def __call__(self, pixels: ImageArray) -> Proposals:
        """Return the proposals in `pixels`."""
        proposals = _refine_boxes(self._rnet, pixels, self._propose_boxes(pixels), 24, _RNET_THRESHOLD)
        boxes = proposals.boxes[_suppress_non_maxima(proposals.boxes, proposals.confidences, 0.7)]
        return _refine_boxes(self._onet, pixels, boxes, 48, _ONET_THRESHOLD)

    def _propose_boxes(self, pixels: ImageArray) -> FloatArray:
        """Return the (n, 4) boxes of P-Net over the image pyramid of `pixels`."""
        image_size = np.array(pixels.shape[1::-1])
        level = pixels
        boxes = [np.empty((0, 4))]
        while min(level.shape[:2]) >= _WINDOW_SIZE:
            offsets, logits = self._pnet(_normalize_input(level[None]))
            confidences = _compute_confidences(logits)[0]
            rows, columns = np.nonzero(confidences > _PNET_THRESHOLD)
            origins = _WINDOW_STRIDE * np.column_stack([columns, rows, columns, rows])
            windows = origins + _WINDOW_SIZE * np.array([0, 0, 1, 1])
            regressed_boxes = windows + _WINDOW_SIZE * offsets[0, :, rows, columns]
            indices = _suppress_non_maxima(windows, confidences[rows, columns], 0.5)
            boxes.append(regressed_boxes[indices] * np.tile(image_size / level.shape[1::-1], 2))
            level = cv2.resize(level, None, fx=_PYRAMID_FACTOR, fy=_PYRAMID_FACTOR, interpolation=cv2.INTER_AREA)
        return np.concatenate(boxes)


def _normalize_input(images: ImageArray) -> FloatArray:
    return to_nchw(images, 127.5, 128)


def _compute_confidences(logits: FloatArray) -> FloatArray:
    return sigmoid(logits[:, 1] - logits[:, 0])


def _suppress_non_maxima(boxes: FloatArray, confidences: FloatArray, iou_threshold: float) -> list[int]:
    return [int(rows[0]) for rows in group_overlapping_boxes(boxes, confidences, iou_threshold)]


def _refine_boxes(
    model: OnnxModel, pixels: ImageArray, boxes: FloatArray, crop_size: int, threshold: float
) -> Proposals:
    """Run `model` on a `crop_size` square of `pixels` around each of `boxes`, and regress those above `threshold`.

    Only O-Net outputs landmarks.
    """
    if not len(boxes):
        return Proposals(np.empty(0), boxes, np.empty((0, 5, 2)))
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 2).max(axis=1).round()
    crops = np.array(
        [_crop_square(pixels, center, int(side), crop_size) for center, side in zip(centers, sides, strict=True)]
    )
    batch_outputs = [
        model(_normalize_input(crops[start : start + _CROP_BATCH_SIZE]))
        for start in range(0, len(crops), _CROP_BATCH_SIZE)
    ]
    offsets, *landmarks, logits = (np.concatenate(output)[..., 0, 0] for output in zip(*batch_outputs, strict=True))
    # Two corners and then the landmarks, relative to each square's centre and in units of its side.
    relative_points = [offsets.reshape(-1, 2, 2) + np.array([[-0.5], [0.5]])]
    relative_points += [output.reshape(-1, 2, 5).swapaxes(1, 2) - 0.5 for output in landmarks]
    points = centers[:, None] + sides[:, None, None] * np.hstack(relative_points)
    confidences = _compute_confidences(logits)
    is_accepted = confidences > threshold
    return Proposals(confidences[is_accepted], points[is_accepted, :2].reshape(-1, 4), points[is_accepted, 2:])


def _crop_square(pixels: ImageArray, center: FloatArray, side: int, crop_size: int) -> ImageArray:
    square = cv2.getRectSubPix(pixels, (side, side), tuple(center - 0.5))
    interpolation = cv2.INTER_AREA if side > crop_size else cv2.INTER_LINEAR
    return cv2.resize(square, (crop_size, crop_size), interpolation=interpolation)


def _load_weights(name: str) -> list[FloatArray]:
    """Read the weights of the network `name` without importing `mtcnn`, which would import TensorFlow.

    The files are pickles from an installed package, and so as trusted as its code.
    """
    try:
        path = Path(str(metadata.distribution("mtcnn").locate_file(f"mtcnn/assets/weights/{name}.lz4")))
        # Given a path, joblib closes the file before its lz4 reader, whose finalizer then prints a traceback.
        return list(joblib.load(io.BytesIO(path.read_bytes())))
    except (ImportError, OSError, ValueError) as error:
        raise PackError(
            f"MTCNN's weights cannot be read ({error}); install Mien's extra with `pip install '.[mtcnn]'`."
        ) from error


@cache
def build_onnx_model(name: str) -> bytes:
    """Return the serialised ONNX model of the network `name`: "pnet", "rnet" or "onet".

    Its input is (n, 3, height, width). Its outputs are feature maps of box offsets, any landmarks, and two logits.
    """
    weights = _load_weights(name)
    poolings, head_count = _ARCHITECTURES[name]
    nodes: list[NodeProto] = []
    initializers: list[TensorProto] = []

    def add_node(op_type: str, input_name: str, *parameters: FloatArray, **attributes: object) -> str:
        output_name = f"{op_type}{len(nodes)}"
        input_names = [input_name]
        for index, parameter in enumerate(parameters):
            input_names.append(f"{output_name}.{index}")
            initializers.append(numpy_helper.from_array(parameter.astype(np.float32), input_names[-1]))
        nodes.append(helper.make_node(op_type, input_names, [output_name], **attributes))  # type: ignore[arg-type]
        return output_name

    def add_convolution(input_name: str, channel_count: int, kernel: FloatArray, bias: FloatArray) -> str:
        if kernel.ndim == 2:  # a dense layer is a convolution over its whole input, which was flattened width first
            size = round((len(kernel) / channel_count) ** 0.5)
            kernel = kernel.reshape(size, size, channel_count, -1).swapaxes(0, 1)
        return add_node("Conv", input_name, kernel.transpose(3, 2, 0, 1), bias)

    features = _INPUT_NAME
    channel_count = 3
    for layer_index, (kernel, bias, slopes) in enumerate(batched(weights[: -2 * head_count], 3, strict=True)):
        features = add_convolution(features, channel_count, kernel, bias)
        features = add_node("PRelu", features, slopes.reshape(-1, 1, 1))
        channel_count = len(bias)
        if layer_index < len(poolings):
            size, padding = poolings[layer_index]
            features = add_node("MaxPool", features, kernel_shape=[size, size], strides=[2, 2], auto_pad=padding)
    outputs = [
        helper.make_tensor_value_info(add_convolution(features, channel_count, kernel, bias), TensorProto.FLOAT, None)
        for kernel, bias in batched(weights[-2 * head_count :], 2, strict=True)
    ]
    inputs = [helper.make_tensor_value_info(_INPUT_NAME, TensorProto.FLOAT, None)]
    graph = helper.make_graph(nodes, name, inputs, outputs, initializers)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())
