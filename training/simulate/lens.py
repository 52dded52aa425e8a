"""Wide lenses and close or high cameras: radial distortion, keystone and perspective, followed by realignment."""

import torch
from torch import Tensor

from training.simulate.ops import (
    make_grid,
    resize_images,
    sample_bernoulli,
    sample_log_uniform,
    sample_uniform,
    warp_images,
)

_INVERSION_STEPS = 10
_DEPTH_MAP_SIZE = 14
_CAMERA_DISTANCES_MM = (170, 700)
_PARALLAX_PER_MM = 0.003  # a camera above or below the face, by 17 degrees at one standard deviation


def distort_crops(crops: Tensor, landmarks: Tensor, depth_mm: Tensor) -> tuple[Tensor, Tensor]:
    """Resample aligned crops through random lenses, and align them again as the engine would.

    Args:
        crops: (n, channels, size, size).
        landmarks: (n, 5, 2), with -1 and 1 at the crop's edges.
        depth_mm: (n, 1, size, size), the head's depth at each pixel.

    Returns:
        The distorted crops, and an (n, 1, size, size) mask of the pixels that come from inside `crops`.
    """
    count = len(crops)
    centre = sample_uniform(count, -0.35, 0.35, 2)
    radius = sample_log_uniform(count, 0.6, 2.2)
    falloff = sample_uniform(count, 1, 4)
    magnification = sample_uniform(count, -0.12, 0.45) * sample_bernoulli(count, 0.75)
    keystone = torch.randn(count, 2, 1, 1) * 0.11 * sample_bernoulli(count, 0.5)
    aspect = (torch.randn(count, 1, 1, 1) * 0.07 * sample_bernoulli(count, 0.3)).exp()
    stretch = torch.cat([aspect, 1 / aspect], dim=1)
    inverse_distance = sample_bernoulli(count, 0.5) / sample_log_uniform(count, *_CAMERA_DISTANCES_MM)
    parallax = torch.randn(count, 1, 1, 1) * _PARALLAX_PER_MM * sample_bernoulli(count, 0.4)
    smooth_depth = resize_images(depth_mm, _DEPTH_MAP_SIZE)

    def map_to_source(points: Tensor) -> Tensor:
        offsets = points - centre
        squared_radii = offsets.square().sum(1, keepdim=True) / radius**2
        points = points - offsets * magnification * (1 + squared_radii / falloff) ** -falloff
        points = points * stretch / (1 + (points * keystone).sum(1, keepdim=True)).clamp(min=0.5)
        depth = warp_images(smooth_depth, points)
        return points * (1 + depth * inverse_distance) + torch.cat([0 * depth, depth * parallax], dim=1)

    original = landmarks.mT[..., None]
    displaced = original
    for _ in range(_INVERSION_STEPS):
        displaced = displaced + 0.8 * (original - map_to_source(displaced))
    grid = _apply_fitted_similarity(original, displaced, make_grid(crops.shape[-1], 2))
    source = map_to_source(grid)
    is_inside = ((1.02 - source.abs().amax(1, keepdim=True)) * 12).clamp(0, 1)
    return warp_images(crops, source, mode="bicubic").clamp(0, 1), is_inside


def _apply_fitted_similarity(source: Tensor, target: Tensor, points: Tensor) -> Tensor:
    """Transform `points` by the least-squares similarity from `source` to `target`. All are (n, 2, height, width)."""
    source, target, points = (torch.complex(*array.unbind(1)) for array in (source, target, points))
    source_mean = source.mean((1, 2), keepdim=True)
    offsets = source - source_mean
    scale = (offsets.conj() * target).sum((1, 2), keepdim=True) / offsets.abs().square().sum((1, 2), keepdim=True)
    transformed_points = target.mean((1, 2), keepdim=True) + scale * (points - source_mean)
    return torch.stack([transformed_points.real, transformed_points.imag], dim=1)
