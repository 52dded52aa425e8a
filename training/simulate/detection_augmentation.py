"""Augmentations for the detector and the refiner. None of them moves a landmark."""

import torch
from torch import Tensor

from training.simulate import degradations
from training.simulate.ops import (
    make_grid,
    sample_backgrounds,
    sample_bernoulli,
    sample_indices,
    sample_smooth_noise,
    sample_uniform,
    warp_images,
)

SCENE_DEGRADATIONS = (
    *(degradations.add_stripes, degradations.add_marks) * 5,
    degradations.add_blotches,
    degradations.add_reflection,
    degradations.add_glare,
    degradations.distort_tones,
    degradations.add_grain,
    degradations.add_compression_artifacts,
)
"""Entries are equally likely, so repetition sets a degradation's weight."""
FACE_DEGRADATIONS = (
    *SCENE_DEGRADATIONS,
    degradations.reduce_resolution,
    degradations.reduce_resolution,
    degradations.distort_tones,
    degradations.apply_halftone,
    degradations.apply_edge_filters,
)


def degrade_in_place(
    images: Tensor, backgrounds: Tensor, functions: tuple[degradations.BatchDegradation, ...], fraction: float
) -> Tensor:
    """Apply one of `functions` to each of a `fraction` of `images`, and return the mask of the modified images.

    `backgrounds` is `Simulator.backgrounds`.
    """
    degraded_indices = sample_indices(len(images), fraction)
    for degrade, indices in zip(functions, degraded_indices.tensor_split(len(functions)), strict=True):
        if len(indices):
            background_crops = sample_backgrounds(backgrounds, len(indices), images.shape[-1])
            images[indices] = degrade(images[indices], background_crops).clamp(0, 1)
    return torch.zeros(len(images), dtype=torch.bool).index_fill(0, degraded_indices, value=True)


def truncate_crops(images: Tensor, face_centers: Tensor) -> Tensor:
    """Simulate a frame edge in `images` that cuts off up to half of the face at (N, 2) `face_centers`.

    Pixels outside the frame replicate the edge or are black.
    """
    batch_size = len(images)
    grid = make_grid(images.shape[-1], 2)
    angle = torch.randint(4, (batch_size, 1, 1, 1)) * (torch.pi / 2) + torch.randn(batch_size, 1, 1, 1) * 0.2
    edge_normal = torch.cat([angle.cos(), angle.sin()], dim=1)
    projection = ((grid - face_centers[..., None, None]) * edge_normal).sum(1, keepdim=True)
    outside_distance = (projection - sample_uniform(batch_size, -0.05, 0.55)).clamp(min=0)
    replicated = warp_images(images, grid - edge_normal * outside_distance)
    return replicated * ((outside_distance == 0) | sample_bernoulli(batch_size, 0.8))


def overlap_crops(images: Tensor, face_centers: Tensor) -> Tensor:
    """Occlude up to half of the face at (N, 2) `face_centers` with a round patch from another of `images`."""
    batch_size = len(images)
    size = images.shape[-1]
    angle = torch.pi / 2 + torch.randn(batch_size, 1, 1, 1) * 1.3  # usually from below
    radius = sample_uniform(batch_size, 0.5, 1.2)
    direction = torch.cat([angle.cos(), angle.sin()], dim=1)
    patch_center = face_centers[..., None, None] + direction * (radius + sample_uniform(batch_size, -0.05, 0.35))
    offsets = make_grid(size, 2) - patch_center
    signed_distance = radius - offsets.square().sum(1, keepdim=True).sqrt()
    signed_distance = signed_distance + 0.05 * sample_smooth_noise(batch_size, size, 5)
    patches = warp_images(images.roll(1, 0), offsets * 0.8, padding="reflection")
    return images.lerp(patches, (signed_distance * 20).clamp(0, 1))
