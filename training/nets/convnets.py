"""The networks that are trained from scratch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mien.detection.refiner import OUTPUT_COLUMN_COUNT


def _make_conv_block(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False), nn.BatchNorm2d(out_channels), nn.ReLU()
    )


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions of width `channels`, with a skip connection."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.change = nn.Sequential(_make_conv_block(channels, channels), _make_conv_block(channels, channels)[:2])

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = (x + self.change(x)).relu()
        return result


class RefinerNet(nn.Module):
    """Takes 64x64 crops, and returns the output columns that `mien.detection.refiner` defines."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _make_conv_block(3, 32, 2),
            _make_conv_block(32, 48, 2),
            ResidualBlock(48),
            _make_conv_block(48, 96, 2),
            ResidualBlock(96),
            _make_conv_block(96, 128, 2),
            ResidualBlock(128),
            nn.Flatten(),
            nn.Linear(128 * 16, 256, bias=False),
            nn.BatchNorm1d(256),
            nn.ReLU(),
        )
        self.head = nn.Linear(256, OUTPUT_COLUMN_COUNT)

    def forward(self, images: Tensor) -> Tensor:
        features = self.body(images - 0.5)
        with torch.autocast(images.device.type, enabled=False):  # bfloat16 is too coarse for the landmarks
            outputs: Tensor = self.head(features.float())
        return outputs


class UNet(nn.Module):
    """A U-Net that computes at half resolution and below, for speed. Input sizes must be multiples of 8.

    Args:
        out_channels: The number of output channels.
        widths: The channel counts at 1/2, 1/4 and 1/8 resolution.
        residual_count: The number of residual blocks at 1/8 resolution.
    """

    def __init__(self, out_channels: int, widths: tuple[int, int, int], residual_count: int) -> None:
        super().__init__()
        fine_channels, medium_channels, coarse_channels = widths
        self.fine = nn.Sequential(nn.Conv2d(3, fine_channels, 4, 2, 1), nn.ReLU())
        self.medium = nn.Sequential(
            _make_conv_block(fine_channels, medium_channels, 2), _make_conv_block(medium_channels, medium_channels)
        )
        self.coarse = nn.Sequential(
            _make_conv_block(medium_channels, coarse_channels, 2),
            *(ResidualBlock(coarse_channels) for _ in range(residual_count)),
        )
        self.from_coarse = nn.Conv2d(coarse_channels, medium_channels, 1)
        self.from_medium = nn.Conv2d(medium_channels, fine_channels, 1)
        self.medium_out = _make_conv_block(medium_channels, medium_channels)
        self.fine_out = _make_conv_block(fine_channels, fine_channels)
        self.last = nn.Conv2d(fine_channels, 4 * out_channels, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        fine = self.fine(images - 0.5)
        medium = self.medium(fine)
        medium = medium + functional.interpolate(self.from_coarse(self.coarse(medium)), scale_factor=2)
        fine = fine + functional.interpolate(self.from_medium(self.medium_out(medium)), scale_factor=2)
        return functional.pixel_shuffle(self.last(self.fine_out(fine)), 2)


class DenoiserNet(UNet):
    """Returns the denoised image; the U-Net predicts the residual."""

    def __init__(self) -> None:
        super().__init__(3, (32, 48, 80), residual_count=2)

    def forward(self, images: Tensor) -> Tensor:
        return images + super().forward(images)


class SegmenterNet(UNet):
    """Returns the per-pixel occlusion logit."""

    def __init__(self) -> None:
        super().__init__(1, (16, 32, 64), residual_count=3)


class ZeroDceNet(nn.Module):
    """The curve estimator of Guo et al.: seven layers with symmetric skips, and 8 x 3 output maps in [-1, 1]."""

    def __init__(self, channels: int = 32) -> None:
        super().__init__()
        self.down = nn.ModuleList(nn.Conv2d(channels if index else 3, channels, 3, padding=1) for index in range(4))
        self.up = nn.ModuleList(
            nn.Conv2d(2 * channels, out_channels, 3, padding=1) for out_channels in (channels, channels, 24)
        )

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for layer in self.down:
            x = layer(x).relu()
            skips.append(x)
        for layer, skip in zip(self.up, skips[-2::-1], strict=True):
            x = layer(torch.cat([skip, x], dim=1))
            x = x.tanh() if layer is self.up[-1] else x.relu()
        return x
