"""Convert the shipped refiner and embedder back to PyTorch weights from which training can continue."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import torch
import typer
from torch import Tensor, nn

from mien.inference.runtime import WEIGHTS_DIRECTORY
from training.export import INT8_LAYER_COUNT
from training.nets.convnets import RefinerNet
from training.nets.mobilefacenet import Bottleneck, MobileFaceNet
from training.tasks.base import TrainingPaths
from training.tasks.refiner import RefinerTask

_TARGET_WEIGHT_RMS = 0.04


def read_constants(graph: onnx.GraphProto) -> dict[str, Tensor]:
    """Return the initializers of `graph` and the dequantized values of the int8 ones, by tensor name."""
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor).astype(np.float32) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in arrays:
            quantized, scale, zero_point = (arrays[name] for name in node.input)
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), -1)
            arrays[node.output[0]] = ((quantized.swapaxes(axis, -1) - zero_point) * scale).swapaxes(axis, -1)
    return {name: torch.tensor(array) for name, array in arrays.items()}


def _fit_batch_norm(gain: Tensor, bias: Tensor, batch_norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
    """Set the parameters of `batch_norm` so that it computes `gain` * x + `bias` on `inputs`."""
    variance, mean = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), dim=1)
    batch_norm.weight.copy_(gain * (variance + batch_norm.eps).sqrt())
    batch_norm.bias.copy_(bias + gain * mean)


def recover_refiner(onnx_path: Path, images: Tensor) -> RefinerNet:
    """Rebuild the refiner from `onnx_path`.

    Export folds the batch norms into the weights. They are restored so that the output is unchanged on batches with
    the statistics of `images`.
    """
    network = RefinerNet()
    graph = onnx.load(onnx_path).graph
    constants = read_constants(graph)
    *body_nodes, head_node = (node for node in graph.node if node.op_type in ("Conv", "Gemm"))
    network.head.load_state_dict({"weight": constants[head_node.input[1]], "bias": constants[head_node.input[2]]})
    layers = [module for module in network.body.modules() if isinstance(module, nn.Conv2d | nn.Linear)]
    batch_norms = [module for module in network.body.modules() if isinstance(module, nn.BatchNorm2d | nn.BatchNorm1d)]
    for layer, batch_norm, node in zip(layers, batch_norms, body_nodes, strict=True):
        weight, bias = (constants[name] for name in node.input[1:])
        weight = weight if weight.shape == layer.weight.shape else weight.T
        gain = weight.flatten(1).square().mean(1).sqrt().clamp(min=1e-8) / _TARGET_WEIGHT_RMS
        layer.weight.copy_(weight / gain.view(-1, *[1] * (weight.ndim - 1)))
        batch_norm.register_forward_pre_hook(partial(_fit_batch_norm, gain, bias))
    network(images)
    return network


def _compute_filter_norms(weight: Tensor, bias: Tensor) -> Tensor:
    return torch.column_stack([weight.flatten(1), bias]).norm(dim=1)


def _recover_int8_layers(
    layers: nn.Sequential, convolutions: Iterator[list[Tensor]], gains: Tensor, output_gains: Tensor | None = None
) -> Tensor:
    """Load the graph's dequantized `convolutions` into `layers`, and return the gains of their output.

    Export multiplied each channel by a gain, which is `gains` for the input. The others are recovered by giving each
    filter the norm that it has in `layers`, except that `output_gains` fixes those of a residual branch.
    """
    for layer, next_layer in pairwise([*layers, None]):
        if isinstance(layer, Bottleneck):
            gains = _recover_int8_layers(layer, convolutions, gains, gains if layer.is_residual else None)
        elif isinstance(layer, nn.Conv2d):
            weight, bias = next(convolutions)
            weight = weight * gains.view(layer.groups, -1, 1, 1)
            gains = _compute_filter_norms(weight, bias) / _compute_filter_norms(layer.weight, layer.bias)
            gains = torch.where((gains > 0) & gains.isfinite(), gains, 1)  # a dead channel has no scale
            if isinstance(next_layer, nn.PReLU):
                next_layer.weight.copy_(next(convolutions)[0].flatten())
                gains = torch.where(next_layer.weight > 1, -gains, gains)
            elif output_gains is not None:
                gains = output_gains
            layer.weight.copy_(weight / gains.view(-1, 1, 1, 1))
            layer.bias.copy_(bias / gains)
    return gains


def _recover_float_layers(network: MobileFaceNet, state: dict[str, Tensor]) -> None:
    """Load the exported tail `state` into `network`, and undo `replace_prelu`."""
    network.load_state_dict(state, strict=False)
    for name, layer in network.named_modules():
        if (linear := state.get(f"{name}.linear.weight")) is None:
            continue
        if f"{name}.rectified.weight" in state:
            layer.weight.copy_(linear.flatten())
            continue
        parent_name, _, index = name.rpartition(".")
        convolution = network.get_submodule(parent_name)[int(index) - 1]
        convolution.weight *= 1 + linear
        convolution.bias *= 1 + linear.flatten()
        layer.weight.copy_((linear / (1 + linear)).flatten())


def recover_embedder(onnx_path: Path, pretrained_path: Path) -> MobileFaceNet:
    """Rebuild the embedder from `onnx_path`, with the channel scales of the published one at `pretrained_path`."""
    network = MobileFaceNet(pretrained_path).eval()
    graph = onnx.load(onnx_path).graph
    constants = read_constants(graph)
    tail_state = {name.rpartition("network.")[2].removesuffix(".half"): value for name, value in constants.items()}
    _recover_float_layers(network, tail_state)

    nodes = [node for node in graph.node if node.op_type == "Conv"]
    convolutions = ([constants[name] for name in node.input[1:]] for node in nodes)
    gains = _recover_int8_layers(network.body[:INT8_LAYER_COUNT], convolutions, torch.full((3,), 0.5))
    # The float tail expects the exact gains. What remains of the difference moves into the last int8 convolution.
    rescaling = next(node for node in graph.node if node.output[0] == "features")
    residual_gains = gains * constants[rescaling.input[1]].flatten()
    last_convolution = network.body[INT8_LAYER_COUNT - 1][-1]
    last_convolution.weight *= residual_gains.view(-1, 1, 1, 1)
    last_convolution.bias *= residual_gains
    return network


@torch.no_grad()
def main(shard_directory: Path, mesh_path: Path, yunet_path: Path, embedder_path: Path, output_directory: Path) -> None:
    """Write embedder.pt and refiner.pt to OUTPUT_DIRECTORY."""
    torch.manual_seed(0)
    output_directory.mkdir(parents=True, exist_ok=True)
    embedder = recover_embedder(WEIGHTS_DIRECTORY / "embedder.onnx", embedder_path)
    torch.save(embedder.state_dict(), output_directory / "embedder.pt")
    paths = TrainingPaths(shard_directory, mesh_path, yunet_path, embedder_path)
    refiner = recover_refiner(WEIGHTS_DIRECTORY / "refiner.onnx", RefinerTask(paths).generate_examples(512)[0])
    torch.save(refiner.state_dict(), output_directory / "refiner.pt")


if __name__ == "__main__":
    typer.run(main)
