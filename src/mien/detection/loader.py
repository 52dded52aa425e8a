"""Loading a detector from an ONNX file, with a dynamic input size, and in int8 where that preserves its confidences."""

import logging
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import cv2
import numpy as np

from mien import __version__
from mien.arrays import ImageArray
from mien.detection.anchors import AnchorDetector, RetinaFace, Scrfd, YuNet
from mien.errors import MienError, PackError
from mien.inference.runtime import WEIGHTS_DIRECTORY, OnnxModel
from mien.io.files import get_cache_directory, write_atomically
from mien.io.images import LazyImage

_CALIBRATION_SIZES = (320, 160)
_CONFIDENCE_TOLERANCE = 0.03
_CLASS_BY_OUTPUT_COLUMNS: dict[tuple[object, ...], type[AnchorDetector]] = {
    (1, 1, 1, 1, 1, 1, 4, 4, 4, 10, 10, 10): YuNet,
    (1, 1, 1, 4, 4, 4, 10, 10, 10): Scrfd,
    (4, 2, 10): RetinaFace,
}
logger = logging.getLogger(__name__)


def get_detector_class(model: OnnxModel) -> type[AnchorDetector] | None:
    """Return the detector class whose output layout `model` has, or None."""
    return _CLASS_BY_OUTPUT_COLUMNS.get(tuple(shape[-1] for shape in model.output_shapes if shape))


def load_detector(path: Path, device: str = "cpu") -> AnchorDetector:
    """Load the detector in the ONNX file `path` on `device`. Raises `PackError` if its layout is unsupported."""
    model = OnnxModel(path, device=device)
    detector_class = get_detector_class(model)
    if detector_class is None:
        raise PackError(f"{path} is not a supported detector; pass a YuNet, SCRFD or RetinaFace file with landmarks.")
    encoded = path.read_bytes()
    if isinstance(model.input_shape[-1], int):
        encoded = make_input_size_dynamic(encoded)
    if detector_class.is_quantizable and device == "cpu":
        encoded = _quantize_detector(encoded, detector_class)
    return detector_class(OnnxModel(encoded, device=device, name=str(path)))


def _quantize_detector(encoded: bytes, detector_class: type[AnchorDetector]) -> bytes:
    """Return the model `encoded` in int8, or unchanged if quantisation shifts its confidences. The result is cached.

    Less accurate boxes are acceptable, because the refiner corrects them.
    """
    cache_path = get_cache_directory() / "detectors" / f"{sha256(encoded + __version__.encode()).hexdigest()[:32]}.onnx"
    with suppress(OSError, PackError):
        get_detector_class(OnnxModel(cache_path))  # raises if the file is missing or corrupt
        return cache_path.read_bytes()
    from mien.inference.quantization import QUANTIZATION_ERRORS, quantize_model  # onnx is slow to import

    images = _load_calibration_images()
    try:
        quantized = quantize_model(encoded, map(detector_class.prepare_input, images))
    except QUANTIZATION_ERRORS as error:
        logger.warning("The detector cannot be quantised to int8 (%s), so it runs in float32, more slowly.", error)
        return encoded

    def compute_top_confidences(model: bytes) -> list[float]:
        detector = detector_class(OnnxModel(model, name="The detector"))
        return [float(detector(image).confidences.max(initial=detector.threshold)) for image in images]

    if np.allclose(compute_top_confidences(encoded), compute_top_confidences(quantized), atol=_CONFIDENCE_TOLERANCE):
        encoded = quantized
    with suppress(MienError), write_atomically(cache_path) as temporary_path:
        temporary_path.write_bytes(encoded)
    return encoded


def _load_calibration_images() -> list[ImageArray]:
    """Return each shipped sample image at each of `_CALIBRATION_SIZES`."""
    images = []
    for path in sorted(WEIGHTS_DIRECTORY.parent.glob("samples/*/*.jpg")):
        pixels = LazyImage(path).pixels
        images += [cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA) for size in _CALIBRATION_SIZES]
    return images


def make_input_size_dynamic(encoded: bytes) -> bytes:
    """Return the fully convolutional detector `encoded` with the fixed input size of its export removed."""
    import onnx  # slow to import

    model = onnx.load_from_string(encoded)
    for dimension, name in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], "hw", strict=True):
        dimension.dim_param = name
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[-2].dim_param = f"{output.name}_anchors"
    del model.graph.value_info[:]
    # Each pyramid level is upsampled by 2, which fixed-size exports express as an absolute size.
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 1, 2, 2], np.float32), "double"))
    for node in model.graph.node:
        if node.op_type == "Upsample":
            node.input[1] = "double"
    return bytes(model.SerializeToString())
