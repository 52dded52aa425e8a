"""Minivision's MiniFASNet: a pruned MobileFaceNet that classifies a crop around a face as live or spoofed.

Batch normalization is folded into the convolutions at load time, so fine-tuning keeps the published statistics.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

LIVE_CLASS = 1
_BATCH_NORM_EPSILON = 1e-5
_REFERENCE_LOGITS = {"v2-scale2.7.npz": (-4.358, -2.313, 6.673), "v1se-scale4.0.npz": (-2.933, 1.831, 1.102)}

type Tensors = Mapping[str, Tensor]


def _fold_batch_norm(tensors: Tensors, weight: Tensor, norm_name: str) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of a layer with `weight`, followed by the normalization `norm_name` of `tensors`."""
    gain = tensors[f"{norm_name}.weight"] / (tensors[f"{norm_name}.running_var"] + _BATCH_NORM_EPSILON).sqrt()
    bias = tensors[f"{norm_name}.bias"] - tensors[f"{norm_name}.running_mean"] * gain
    return weight * gain.view(-1, 1, 1, 1), bias


def _create_convolution(weight: Tensor, bias: Tensor, stride: int = 1) -> nn.Conv2d:
    """Return a convolution with `weight`, `bias` and `stride`. Only 3x3 kernels are padded."""
    output_count, inputs_per_group, kernel_size, _ = weight.shape
    group_count = output_count if inputs_per_group == 1 and kernel_size > 1 else 1
    padding = 1 if kernel_size == 3 else 0
    layer = nn.Conv2d(inputs_per_group * group_count, output_count, kernel_size, stride, padding, groups=group_count)
    layer.weight.data = weight
    layer.bias = nn.Parameter(bias)
    return layer


def _load_unit(tensors: Tensors, name: str, stride: int = 1) -> nn.Sequential:
    """Return the convolution `name` of `tensors` with `stride`, and its PReLU if it has one."""
    weight, bias = _fold_batch_norm(tensors, tensors[f"{name}.conv.weight"], f"{name}.bn")
    unit = nn.Sequential(_create_convolution(weight, bias, stride))
    if (slopes := tensors.get(f"{name}.prelu.weight")) is not None:
        activation = nn.PReLU(len(slopes))
        activation.weight.data = slopes
        unit.append(activation)
    return unit


def _load_bottleneck(tensors: Tensors, name: str, stride: int = 1) -> nn.Sequential:
    """Return the expansion, the depthwise convolution with `stride` and the projection of block `name` of `tensors`."""
    return nn.Sequential(
        _load_unit(tensors, f"{name}.conv"),
        _load_unit(tensors, f"{name}.conv_dw", stride),
        _load_unit(tensors, f"{name}.project"),
    )


class _ResidualBlock(nn.Module):
    """The residual block `name` of `tensors`, with squeeze-and-excitation if it has such weights."""

    def __init__(self, tensors: Tensors, name: str) -> None:
        super().__init__()
        self.bottleneck = _load_bottleneck(tensors, name)
        self.gate: nn.Module | None = None
        prefix = f"{name}.se_module"
        if f"{prefix}.fc1.weight" in tensors:
            self.gate = nn.Sequential(
                nn.AdaptiveAvgPool2d(1),
                _create_convolution(*_fold_batch_norm(tensors, tensors[f"{prefix}.fc1.weight"], f"{prefix}.bn1")),
                nn.ReLU(),
                _create_convolution(*_fold_batch_norm(tensors, tensors[f"{prefix}.fc2.weight"], f"{prefix}.bn2")),
                nn.Sigmoid(),
            )

    def forward(self, features: Tensor) -> Tensor:
        residual: Tensor = self.bottleneck(features)
        if self.gate is not None:
            residual = residual * self.gate(residual)
        return features + residual


def _load_stage(tensors: Tensors, reduction_name: str, name: str) -> nn.Sequential:
    """Return the stride-2 block `reduction_name` of `tensors`, followed by the residual blocks of `name`."""
    stage = nn.Sequential(_load_bottleneck(tensors, reduction_name, stride=2))
    while f"{(block_name := f'{name}.model.{len(stage) - 1}')}.conv.conv.weight" in tensors:
        stage.append(_ResidualBlock(tensors, block_name))
    return stage


class MiniFasNet(nn.Module):
    """The network in the .npz file `path`: (N, 3, 80, 80) BGR in 0..255 to three logits, the second being "live"."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        with np.load(path) as arrays:
            tensors = {name: torch.tensor(array, dtype=torch.float32) for name, array in arrays.items()}
        self.body = nn.Sequential(
            _load_unit(tensors, "conv1", stride=2),
            _load_unit(tensors, "conv2_dw"),
            _load_stage(tensors, "conv_23", "conv_3"),
            _load_stage(tensors, "conv_34", "conv_4"),
            _load_stage(tensors, "conv_45", "conv_5"),
        )
        class_weight = tensors["prob.weight"][..., None, None]
        self.head = nn.Sequential(
            _load_unit(tensors, "conv_6_sep"),
            _load_unit(tensors, "conv_6_dw"),
            _create_convolution(*_fold_batch_norm(tensors, tensors["linear.weight"][..., None, None], "bn")),
            _create_convolution(class_weight, torch.zeros(len(class_weight))),
            nn.Flatten(),
        )

    def forward(self, crops: Tensor) -> Tensor:
        logits: Tensor = self.head(self.body(crops))
        return logits


def load_published_networks(model_directory: Path) -> tuple[MiniFasNet, MiniFasNet]:
    """Return the networks in `model_directory` for the near and the wide crop, checked against reference logits."""
    reference_input = (torch.arange(19200.0) % 251).view(1, 3, 80, 80)
    networks = []
    for filename, expected_logits in _REFERENCE_LOGITS.items():
        network = MiniFasNet(model_directory / filename)
        torch.testing.assert_close(network(reference_input)[0], torch.tensor(expected_logits), atol=1e-3, rtol=0)
        networks.append(network)
    return networks[0], networks[1]


def compute_log_odds(logits: Tensor) -> Tensor:
    """Return the (N,) log-odds of the live class, from (N, 3) `logits`."""
    return logits[:, LIVE_CLASS] - logits[:, ::2].logsumexp(1)
