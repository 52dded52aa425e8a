"""Random samplers whose results broadcast over an image batch, and basic image operations."""

import math

import torch
from torch import Tensor
from torch.nn import functional

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
GAMMA = 2.2


def sample_uniform(batch_size: int, low: float, high: float, channels: int = 1) -> Tensor:
    """Return (`batch_size`, `channels`, 1, 1) samples, uniform between `low` and `high`."""
    return torch.empty(batch_size, channels, 1, 1).uniform_(low, high)


def sample_log_uniform(batch_size: int, low: float, high: float, channels: int = 1) -> Tensor:
    """Return (`batch_size`, `channels`, 1, 1) samples, log-uniform between `low` and `high`."""
    return sample_uniform(batch_size, math.log(low), math.log(high), channels).exp()


def sample_bernoulli(batch_size: int, probability: float) -> Tensor:
    """Return a (`batch_size`, 1, 1, 1) boolean mask whose elements are True with `probability`."""
    return torch.rand(batch_size, 1, 1, 1) < probability


def sample_indices(batch_size: int, fraction: float) -> Tensor:
    """Return a random `fraction` of the indices below `batch_size`, and at least one."""
    return torch.randperm(batch_size)[: max(1, round(batch_size * fraction))]


def sample_smooth_noise(batch_size: int, size: int, cell_count: int, channels: int = 1) -> Tensor:
    """Return (`batch_size`, `channels`, `size`, `size`) noise, upsampled from `cell_count` normal samples per side."""
    return resize_images(torch.randn(batch_size, channels, cell_count, cell_count), size)


def resize_images(images: Tensor, size: int) -> Tensor:
    """Resize square `images` to `size` pixels: area averaging to shrink, bicubic interpolation to enlarge."""
    if size < images.shape[-1]:
        return functional.interpolate(images, (size, size), mode="area")
    # Multiplying by two small matrices is several times faster than PyTorch's bicubic kernel.
    identity = torch.eye(images.shape[-1])[None, None]
    weights = functional.interpolate(identity, (size, images.shape[-1]), mode="bicubic")[0, 0]
    return weights @ images @ weights.T


def to_grayscale(images: Tensor) -> Tensor:
    """Return the (N, 1, H, W) luma of RGB `images`."""
    return LUMA_WEIGHTS[0] * images[:, 0:1] + LUMA_WEIGHTS[1] * images[:, 1:2] + LUMA_WEIGHTS[2] * images[:, 2:3]


def compute_image_mean(images: Tensor) -> Tensor:
    """Return the (N, 1, 1, 1) means of `images` over pixels and channels."""
    return images.mean((1, 2, 3), keepdim=True)


def crop_center(images: Tensor) -> Tensor:
    """Return the central three fifths of square `images`."""
    margin = images.shape[-1] // 5
    return images[..., margin:-margin, margin:-margin]


def make_grid(size: int, extent: float) -> Tensor:
    """Return the (1, 2, `size`, `size`) pixel coordinates of a square of width `extent`, centered on the origin."""
    coordinates = (torch.arange(size) - (size - 1) / 2) * (extent / size)
    return torch.stack(torch.meshgrid(coordinates, coordinates, indexing="xy"))[None]


def transform_points(matrices: Tensor, points: Tensor) -> Tensor:
    """Apply linear (N, M, D) or affine (N, M, D + 1) `matrices` to (N, D, H, W) `points`."""
    dimensions = points.shape[1]
    result = matrices[:, :, 0, None, None] * points[:, :1]
    for axis in range(1, dimensions):
        result = result.addcmul(matrices[:, :, axis, None, None], points[:, axis : axis + 1])
    return result + matrices[:, :, dimensions, None, None] if matrices.shape[2] > dimensions else result


def make_similarity(scale: Tensor, angle: Tensor, translation: Tensor) -> Tensor:
    """Return (N, 2, 3) similarity matrices from `scale`, `angle` in radians and `translation`."""
    cos = (scale * angle.cos()).flatten()
    sin = (scale * angle.sin()).flatten()
    translation = translation.flatten(1)
    return torch.stack([cos, -sin, translation[:, 0], sin, cos, translation[:, 1]], dim=1).view(-1, 2, 3)


def warp_images(images: Tensor, grid: Tensor, *, mode: str = "bilinear", padding: str = "border") -> Tensor:
    """Sample `images` on an (N, 2, H, W) `grid`, in which -1 and 1 are the image edges.

    `mode` and `padding` are the interpolation and padding modes of `grid_sample`.
    """
    return functional.grid_sample(images, grid.permute(0, 2, 3, 1), mode, padding, align_corners=False)


def sample_backgrounds(backgrounds: Tensor, batch_size: int, size: int) -> Tensor:
    """Return `batch_size` crops of `size` pixels from the face-free uint8 `backgrounds`.

    Scale, angle and tint are random, and a quarter of the crops are nearly a solid color.
    """
    scale = sample_log_uniform(batch_size, 0.1, 1.5)
    angle = sample_uniform(batch_size, -3.2, 3.2) * sample_bernoulli(batch_size, 0.5)
    transforms = make_similarity(scale, angle, sample_uniform(batch_size, -0.6, 0.6, 2))
    sources = backgrounds[torch.randint(len(backgrounds), (batch_size,))] / 255
    crops = warp_images(sources, transform_points(transforms, make_grid(size, 2)), padding="reflection")
    crops = torch.where(sample_bernoulli(batch_size, 0.4), crops.flip(1), crops)
    crops = crops * sample_log_uniform(batch_size, 0.8, 1.25, 3)
    solid_color = sample_uniform(batch_size, 0, 1) * sample_log_uniform(batch_size, 0.8, 1.25, 3)
    return crops.lerp(solid_color, sample_bernoulli(batch_size, 0.25) * sample_uniform(batch_size, 0.8, 1)).clamp(0, 1)
