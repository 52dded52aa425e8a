"""Post-training int8 quantization of the embedder's first layers, written directly as an ONNX graph.

ONNX Runtime's quantizer leaves each PRelu in float, which is slow, and uses one activation range for all channels of a
layer, which destroys the embeddings. This module first equalizes the channel ranges, and expresses PRelu as
max(x, slope * x), which runs on uint8.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import helper
from torch import Tensor, nn
from torch.nn import functional

from training.nets.mobilefacenet import INPUT_SIZE, Bottleneck

OPSET = 17
_MAX_WEIGHT = 63  # 7 bits, so that accumulators do not saturate on CPUs without VNNI
_MAX_DEPTHWISE_WEIGHT = 127  # depthwise kernels have wider accumulators
_EQUALIZATION_EXPONENT = 0.7  # 1 gives all channels the same range, but rounds some of the next layer's weights to 0
_CLIPPING_RATIOS = (1, 0.85, 0.7, 0.6, 0.5, 0.4, 0.3)  # candidate multipliers for each end of an activation range
_GPTQ_DAMPING = 0.01
_IDENTITY_SLOPE = torch.ones(1, 1, 1)  # for a layer that is not followed by a PRelu


class _QuantizedTensor(NamedTuple):
    """A uint8 tensor of the graph, with its values on the calibration images."""

    name: str
    scale: float
    zero_point: int
    gains: Tensor  # (C,) per-channel equalization factors
    simulated: Tensor  # the quantized graph's values, including `gains`
    reference: Tensor  # the float network's values


def quantize_stages(stages: dict[str, nn.Sequential], calibration_images: Tensor) -> onnx.ModelProto:
    """Return consecutive `stages` as an int8 graph, with activation ranges measured on `calibration_images`.

    The input "rgb" is float in [0, 1]. Each stage has a float output, named by its key.
    """
    builder = _QdqGraphBuilder()
    centered_name = builder.add_node("Sub", "rgb", builder.add_constant(np.float32(0.5)))
    features = builder.add_quantize(
        centered_name, calibration_images - 0.5, calibration_images * 2 - 1, torch.full((3,), 0.5), (1 / 255, 128)
    )
    outputs = []
    for name, layers in stages.items():
        features = builder.add_layers(layers, features)
        inverse_gains = builder.add_constant((1 / features.gains).view(-1, 1, 1).numpy())
        builder.nodes.append(helper.make_node("Mul", [builder.add_dequantize(features), inverse_gains], [name]))
        shape = ["n", *features.reference.shape[1:]]
        outputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    input_info = helper.make_tensor_value_info("rgb", onnx.TensorProto.FLOAT, ["n", 3, INPUT_SIZE, INPUT_SIZE])
    graph = helper.make_graph(builder.nodes, "body", [input_info], outputs, builder.constants)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])


class _QdqGraphBuilder:
    """Builds float operators between quantize and dequantize nodes, which ONNX Runtime fuses into int8 CPU kernels.

    A method that returns a string returns the name of the tensor that it added.
    """

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add_constant(self, values: Any) -> str:
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(values), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def add_node(self, operator: str, *input_names: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, input_names, [f"t{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def add_quantize(
        self, name: str, values: Tensor, reference: Tensor, gains: Tensor, parameters: tuple[float, int] | None = None
    ) -> _QuantizedTensor:
        """Quantize the tensor `name`. `parameters` is (scale, zero point), by default fitted to its `values`."""
        scale, zero_point = parameters or _fit_quantization(values)
        output_name = self.add_node("QuantizeLinear", name, *self._add_parameters(scale, zero_point))
        simulated = _fake_quantize(values, scale, zero_point)
        return _QuantizedTensor(output_name, scale, zero_point, gains, simulated, reference)

    def add_dequantize(self, x: _QuantizedTensor) -> str:
        return self.add_node("DequantizeLinear", x.name, *self._add_parameters(x.scale, x.zero_point))

    def add_layers(
        self, layers: nn.Sequential, x: _QuantizedTensor, output_gains: Tensor | None = None
    ) -> _QuantizedTensor:
        """Apply `layers` to `x`. `output_gains` fixes the gains of a convolution that has no activation."""
        for layer, next_layer in pairwise([*layers, None]):
            if isinstance(layer, Bottleneck):
                x = self._add_residual(layer, x) if layer.is_residual else self.add_layers(layer, x)
            elif isinstance(layer, nn.Conv2d):
                if isinstance(next_layer, nn.PReLU):
                    x = self._add_prelu(next_layer, self._add_conv(layer, x, slopes=next_layer.weight.view(-1, 1, 1)))
                else:
                    x = self._add_conv(layer, x, gains=output_gains)
        return x

    def _add_parameters(self, scale: float, zero_point: int) -> tuple[str, str]:
        return self.add_constant(np.float32(scale)), self.add_constant(np.uint8(zero_point))

    def _add_residual(self, block: Bottleneck, x: _QuantizedTensor) -> _QuantizedTensor:
        residual = self.add_layers(block, x, x.gains)
        sum_name = self.add_node("Add", self.add_dequantize(x), self.add_dequantize(residual))
        return self.add_quantize(sum_name, x.simulated + residual.simulated, x.reference + residual.reference, x.gains)

    def _add_prelu(self, layer: nn.PReLU, x: _QuantizedTensor) -> _QuantizedTensor:
        slopes = layer.weight.view(-1, 1, 1, 1)
        name = self._add_conv_node(x, slopes.sign(), slopes.abs().flatten().clamp(min=1e-6), None, group=len(slopes))
        scaled = self.add_quantize(name, x.simulated * slopes[..., 0], x.reference, x.gains, (x.scale, x.zero_point))
        max_name = self.add_node("Max", x.name, scaled.name)
        return x._replace(name=max_name, simulated=x.simulated.maximum(scaled.simulated), reference=layer(x.reference))

    def _add_conv(
        self, layer: nn.Conv2d, x: _QuantizedTensor, gains: Tensor | None = None, slopes: Tensor = _IDENTITY_SLOPE
    ) -> _QuantizedTensor:
        """Apply `layer` to `x`. `gains` are computed if None; `slopes` are those of the following PRelu."""
        reference = layer(x.reference)
        if gains is None:
            ranges = torch.maximum(reference, -reference * slopes.abs().sqrt()).amax((2, 3)).mean(0)
            # For a slope above 1, PRelu is min(x, slope * x). Negating the channel turns that into a max.
            signs = torch.where(slopes > 1, -1, 1).flatten()
            gains = ranges.clamp(min=ranges.median() / 30) ** -_EQUALIZATION_EXPONENT * signs
        weights = layer.weight * gains.view(-1, 1, 1, 1) / x.gains.view(layer.groups, -1, 1, 1)
        is_depthwise = layer.groups > 1
        max_weights = weights.abs().amax((1, 2, 3))
        max_weights = max_weights.clamp(min=max_weights.median() / 100)  # prevents bias overflow in dead channels
        scales = max_weights / (_MAX_DEPTHWISE_WEIGHT if is_depthwise else _MAX_WEIGHT)
        weights = weights / scales.view(-1, 1, 1, 1)
        int_weights = weights.round() if is_depthwise else _round_with_gptq(weights, x.simulated)
        values = functional.conv2d(
            x.simulated, int_weights * scales.view(-1, 1, 1, 1), None, layer.stride, layer.padding, groups=layer.groups
        )
        bias = reference.mean((0, 2, 3)) * gains - values.mean((0, 2, 3))  # also corrects the accumulated mean error
        name = self._add_conv_node(
            x, int_weights, scales, bias, group=layer.groups, strides=layer.stride, pads=layer.padding * 2
        )
        values += bias.view(-1, 1, 1)
        return self.add_quantize(name, values, reference, gains, _fit_quantization(values, slopes))

    def _add_conv_node(
        self, x: _QuantizedTensor, int_weights: Tensor, scales: Tensor, bias: Tensor | None, **attributes: Any
    ) -> str:
        bias_names = []
        if bias is not None:
            bias_scales = scales * x.scale
            bias_names.append(self._add_quantized_constant((bias / bias_scales).round(), bias_scales, "int32"))
        input_name = self.add_dequantize(x)
        weight_name = self._add_quantized_constant(int_weights, scales, "int8")
        return self.add_node("Conv", input_name, weight_name, *bias_names, **attributes)

    def _add_quantized_constant(self, integers: Tensor, scales: Tensor, dtype: str) -> str:
        arrays = (integers.numpy().astype(dtype), scales.numpy(), np.zeros(len(scales), dtype))
        return self.add_node("DequantizeLinear", *map(self.add_constant, arrays), axis=0)


def _fit_quantization(values: Tensor, slopes: Tensor = _IDENTITY_SLOPE) -> tuple[float, int]:
    """Return the scale and zero point that minimize the squared error of `values` after a PRelu with `slopes`."""
    samples = values.movedim(1, 3).flatten(0, 2)
    samples = samples[:: 1 + 2 * (samples.numel() // 1_000_000)]
    slopes = slopes.flatten()
    expected = samples.maximum(samples * slopes)

    def compute_parameters(bounds: Tensor) -> tuple[float, int]:
        scale = float(bounds[1] - bounds[0]) / 255
        return scale, round(-float(bounds[0]) / scale)

    def compute_error(bounds: Tensor) -> float:
        simulated = _fake_quantize(samples, *compute_parameters(bounds))
        return float((simulated.maximum(simulated * slopes) - expected).square().mean())

    bounds = torch.stack(samples.aminmax())
    for bound_index in (0, 1, 0):
        factors = [torch.ones(2).index_fill(0, torch.tensor(bound_index), ratio) for ratio in _CLIPPING_RATIOS]
        bounds = min((bounds * factor for factor in factors), key=compute_error)
    return compute_parameters(bounds)


def _fake_quantize(values: Tensor, scale: float, zero_point: int) -> Tensor:
    """Quantize `values` to uint8 with `scale` and `zero_point`, and dequantize them again."""
    return (values / scale).round_().clamp_(-zero_point, 255 - zero_point).mul_(scale)


def _round_with_gptq(weights: Tensor, inputs: Tensor) -> Tensor:
    """Round `weights` by GPTQ (Frantar et al., 2023): the unrounded columns compensate each error on `inputs`."""
    covariance = functional.unfold(inputs[::4], weights.shape[2:]).transpose(0, 1).flatten(1).cov().double()
    covariance += _GPTQ_DAMPING * covariance.diag().mean() * torch.eye(len(covariance))
    inverse_cholesky = torch.linalg.cholesky(covariance.inverse(), upper=True).float()
    result = weights.flatten(1).clone()
    for column, cholesky_row in enumerate(inverse_cholesky):
        rounded = result[:, column].round().clamp(-_MAX_WEIGHT, _MAX_WEIGHT)
        result -= ((result[:, column] - rounded) / cholesky_row[column])[:, None] * cholesky_row
    return result.round().view_as(weights)
