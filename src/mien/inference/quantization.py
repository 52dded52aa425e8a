"""Static int8 quantisation of float32 models, which about doubles their speed on a CPU."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import onnx

from mien.arrays import FloatArray
from mien.inference.runtime import MODEL_ERRORS, import_quantization

QUANTIZATION_ERRORS = (
    *MODEL_ERRORS,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.version_converter.ConvertError,
    RuntimeError,
    ValueError,
    OSError,
)
"""What `quantize_model` raises if the model is unsupported, or the temporary directory is full."""
_PER_CHANNEL_MIN_OPSET = 13
_QUANTIZED_OP_TYPES = ["Add", "AveragePool", "Clip", "Conv", "Gemm", "MatMul", "MaxPool", "Pad", "Relu", "Resize"]


class _CalibrationDataReader:
    """Feeds `batches` to the model input `input_name`, through ONNX Runtime's calibration interface."""

    def __init__(self, input_name: str, batches: Iterable[FloatArray]) -> None:
        self._feeds = ({input_name: batch} for batch in batches)

    def get_next(self) -> dict[str, FloatArray] | None:
        return next(self._feeds, None)


def quantize_model(encoded: bytes, batches: Iterable[FloatArray], *, use_moving_average: bool = False) -> bytes:
    """Return a model quantised to int8. The output layers stay in float32.

    Args:
        encoded: the serialised float32 model.
        batches: representative inputs, which calibrate each layer's activation range.
        use_moving_average: use the average range of the batches instead of the widest. This gives finer steps, but
            would clip a detector's peaks.
    """
    quantization = import_quantization()
    model = onnx.load_from_string(encoded)
    if max(entry.version for entry in model.opset_import) < _PER_CHANNEL_MIN_OPSET:
        model = onnx.version_converter.convert_version(model, _PER_CHANNEL_MIN_OPSET)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.onnx")
        onnx.save(model, path)
        quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
        graph = onnx.load(path).graph
        output_names = {output.name for output in graph.output}
        quantization.quantize_static(
            path,
            path,
            _CalibrationDataReader(model.graph.input[0].name, batches),
            op_types_to_quantize=_QUANTIZED_OP_TYPES,
            per_channel=True,
            reduce_range=True,  # with 7-bit weights, accumulators do not saturate on CPUs that lack VNNI
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_exclude=[node.name for node in graph.node if node.name and node.output[0] in output_names],
            extra_options={"CalibMovingAverage": use_moving_average, "CalibMovingAverageConstant": 0.1},
        )
        return path.read_bytes()
