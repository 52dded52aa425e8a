"""Espressif's MobileFaceNet (Chen et al., 2018), with an added head that predicts embedding quality."""

from pathlib import Path

import torch
from torch import Tensor, nn

from training.nets.espdl import read_weights

INPUT_SIZE = 112
EMBEDDING_SIZE = 512
STAGE_ENDS = (9, 16)  # layer counts of `body`
_INTERLEAVED_CHANNELS = 16  # the number of output channels that the ESP-DL file interleaves


def _make_pointwise_layers(in_channels: int, out_channels: int) -> list[nn.Module]:
    return [nn.Conv2d(in_channels, out_channels, 1), nn.PReLU(out_channels)]


class _DepthwiseConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if self.stride == (1, 1) or x.is_cuda:
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):  # the strided bfloat16 backward pass is slow on CPUs
            return super().forward(x.float()).to(x.dtype)


def _make_depthwise_layers(channels: int, stride: int) -> list[nn.Module]:
    return [_DepthwiseConv(channels, channels, 3, stride, 1, groups=channels), nn.PReLU(channels)]


class Bottleneck(nn.Sequential):
    """An inverted bottleneck block, with a skip connection if `stride` is 1."""

    def __init__(self, in_channels: int, hidden_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__(
            *_make_pointwise_layers(in_channels, hidden_channels),
            *_make_depthwise_layers(hidden_channels, stride),
            nn.Conv2d(hidden_channels, out_channels, 1),
        )
        self.is_residual = stride == 1

    def forward(self, x: Tensor) -> Tensor:
        residual: Tensor = super().forward(x)
        return x + residual if self.is_residual else residual


def _make_stage(in_channels: int, hidden_channels: int, channels: int, residual_count: int) -> list[nn.Module]:
    return [
        Bottleneck(in_channels, hidden_channels, channels, 2),
        *(Bottleneck(channels, channels, channels) for _ in range(residual_count)),
    ]


class MobileFaceNet(nn.Module):
    """Initialized from the ESP-DL file at `pretrained_path`. Takes RGB in [0, 1].

    Returns the embeddings, and the logit of their predicted cosine similarity to the embedding of a clean image.
    """

    def __init__(self, pretrained_path: Path) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 128, 3, 2, 1),
            nn.PReLU(128),
            *_make_depthwise_layers(128, 1),
            *_make_stage(128, 128, 128, 4),
            *_make_stage(128, 256, 256, 6),
            *_make_stage(256, 512, 256, 2),
            *_make_pointwise_layers(256, 512),
        )
        self.vector = nn.Sequential(
            *_make_pointwise_layers(512, 64), nn.Flatten(), nn.Linear(64 * 7 * 7, EMBEDDING_SIZE)
        )
        self._load_pretrained(pretrained_path)
        self.certainty = nn.Sequential(
            nn.BatchNorm1d(2 * 512 + 1), nn.Linear(2 * 512 + 1, 96), nn.ReLU(), nn.Linear(96, 1)
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.forward_with_features(images)[:2]

    def forward_with_features(self, images: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return the outputs of `forward` for `images`, and the feature maps after the first two stages."""
        features = images * 2 - 1
        feature_maps = []
        for layer_count, layer in enumerate(self.body, start=1):
            features = layer(features)
            if layer_count in STAGE_ENDS:
                feature_maps.append(features)
        return *self.forward_head(features), feature_maps

    def forward_head(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the embeddings and the certainty logits for the `features` of the last stage."""
        embeddings = self.vector(features)
        statistics = [
            features.mean((2, 3)),
            features.abs().mean((2, 3)),
            embeddings.square().mean(1, keepdim=True).sqrt(),
        ]
        return embeddings, self.certainty(torch.cat(statistics, dim=1))

    @torch.no_grad()
    def _load_pretrained(self, pretrained_path: Path) -> None:
        for parameter, values in zip(self.parameters(), map(torch.tensor, read_weights(pretrained_path)), strict=True):
            if parameter.ndim > 1:
                out_channels, in_channels, *kernel_shape = parameter.shape
                values = values.view(
                    out_channels // _INTERLEAVED_CHANNELS, *kernel_shape, in_channels, _INTERLEAVED_CHANNELS
                ).movedim((-1, -2), (1, 2))
            parameter.copy_(values.reshape(parameter.shape))
