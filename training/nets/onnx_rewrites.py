"""Rewrites that make a network faster or smaller in ONNX Runtime."""

from copy import deepcopy

import numpy as np
import onnx
import torch
from torch import Tensor, nn


def _make_channel_scaling(factors: Tensor) -> nn.Module:
    layer = nn.Conv2d(len(factors), len(factors), 1, groups=len(factors), bias=False)
    layer.weight.data = factors.view(-1, 1, 1, 1)
    return layer


class _LinearPlusRelu(nn.Module):
    def __init__(self, linear: nn.Module, rectified: nn.Module) -> None:
        super().__init__()
        self.linear = linear
        self.rectified = rectified

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.linear(x) + self.rectified(x.relu())
        return result


@torch.no_grad()
def replace_prelu(network: nn.Module) -> nn.Module:
    """Return an equivalent copy of `network` without PRelu layers.

    ONNX Runtime converts out of its blocked memory layout at every PRelu, which costs more than the convolutions.
    prelu(x) = a * x + (1 - a) * relu(x), and each product is a depthwise convolution. If 1 - a is positive, it is
    folded into the preceding convolution at no cost.
    """
    network = deepcopy(network)
    for layers in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index, layer in enumerate(layers):
            if not isinstance(layer, nn.PReLU):
                continue
            slopes = layer.weight
            relu_gains = 1 - layer.weight
            previous_conv = layers[index - 1]
            if relu_gains.min() > 0.01:
                previous_conv.weight *= relu_gains.view(-1, 1, 1, 1)
                previous_conv.bias *= relu_gains
                layers[index] = _LinearPlusRelu(_make_channel_scaling(slopes / relu_gains), nn.Identity())
            else:
                layers[index] = _LinearPlusRelu(_make_channel_scaling(slopes), _make_channel_scaling(relu_gains))
    return network


def convert_to_half_storage(serialized_model: bytes, size_threshold: int = 10_000) -> bytes:
    """Store the tensors of `serialized_model` with over `size_threshold` values as float16, cast back at load time."""
    model = onnx.load_from_string(serialized_model)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and np.prod(tensor.dims) > size_threshold:
            name = tensor.name
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype("f2"), f"{name}.half")
            )
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    return bytes(model.SerializeToString())
