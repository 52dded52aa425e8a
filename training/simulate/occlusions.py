"""Masks, glasses, hats, hands and bars, drawn in 3D head coordinates so that they follow the pose.

Every `draw_*` function takes face `images`, their `surface` maps, and `patterns`, which are background crops used as
textures. Lengths are in millimeters.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from training.simulate.heads import SurfaceMaps
from training.simulate.ops import (
    compute_image_mean,
    crop_center,
    sample_bernoulli,
    sample_indices,
    sample_log_uniform,
    sample_smooth_noise,
    sample_uniform,
    to_grayscale,
)

type OcclusionLayer = tuple[Tensor, Tensor]
"""An occluder's color and alpha."""


def _to_alpha(signed_distance: Tensor) -> Tensor:
    """Return 1 where `signed_distance` is positive and 0 elsewhere, antialiased over about one pixel."""
    return (signed_distance / 1.5 + 0.5).clamp(0, 1)


def _sample_fabric(images: Tensor, surface: SurfaceMaps, patterns: Tensor) -> Tensor:
    """Return a shaded fabric texture on `surface`, matched to the brightness of `images`; some use `patterns`."""
    batch_size = len(images)
    size = images.shape[-1]
    x, y, _ = surface.position.split(1, dim=1)

    surgical_blue = torch.tensor([0.62, 0.8, 0.92]).view(1, 3, 1, 1) * sample_log_uniform(batch_size, 0.88, 1.12, 3)
    color = torch.where(sample_bernoulli(batch_size, 0.3), surgical_blue, sample_uniform(batch_size, 0, 1, 3))
    is_white = sample_bernoulli(batch_size, 0.3)
    white = sample_uniform(batch_size, 0.75, 1) * sample_log_uniform(batch_size, 0.96, 1.04, 3)
    color = torch.where(is_white, white, color)
    is_black = sample_bernoulli(batch_size, 0.2)
    black = sample_uniform(batch_size, 0.03, 0.25) * sample_log_uniform(batch_size, 0.85, 1.15, 3)
    color = torch.where(is_black, black, color)
    print_mask = sample_smooth_noise(batch_size, size, 14) > sample_uniform(batch_size, 0, 1.5)
    print_mask = print_mask & sample_bernoulli(batch_size, 0.15)
    print_color = sample_uniform(batch_size, 0, 1, 3)
    color = torch.where(print_mask, print_color, torch.where(sample_bernoulli(batch_size, 0.2), patterns, color))

    pleat_phase = (y + x.square() * sample_uniform(batch_size, -0.004, 0.004)) * sample_uniform(batch_size, 0.2, 0.6)
    pleats = pleat_phase.sin() * sample_uniform(batch_size, -0.08, 0.08)
    shading = 1 - (x / 80 - sample_uniform(batch_size, -0.5, 0.5)).square() * sample_uniform(batch_size, 0, 0.35)
    shading = shading - y * sample_uniform(batch_size, 0, 0.003)
    folds = sample_smooth_noise(batch_size, size, 9) * sample_uniform(batch_size, 0, 0.07)
    brightness = (compute_image_mean(crop_center(images)) / 0.45).clamp(0.3, 1.1).sqrt()
    return (color * (shading + pleats + folds) * brightness).clamp(0, 1)


def draw_mask(images: Tensor, surface: SurfaceMaps, patterns: Tensor) -> OcclusionLayer:
    """Draw a face mask with straps, or a scarf, on `surface`."""
    batch_size = len(images)
    x, y, z = surface.position.split(1, dim=1)
    below_nose_offset = sample_bernoulli(batch_size, 0.1) * 28
    top = sample_uniform(batch_size, -27, -6) + below_nose_offset
    top = top + (x.abs() / 60) ** sample_uniform(batch_size, 0.7, 2) * sample_uniform(batch_size, 0, 22)
    top = top + x * sample_uniform(batch_size, -0.05, 0.05) + sample_smooth_noise(batch_size, images.shape[-1], 8)
    scarf_extension = sample_bernoulli(batch_size, 0.15) * 100
    max_depth = sample_uniform(batch_size, -5, 25) + scarf_extension
    head_alpha = _to_alpha(sample_uniform(batch_size, 3, 14) + scarf_extension / 5 - surface.outline_distance)
    bottom = sample_uniform(batch_size, 72, 100) + scarf_extension
    body_alpha = _to_alpha(y - top) * _to_alpha(bottom - y) * _to_alpha(max_depth - z)
    strap_distance = (y - top + (z - max_depth) * 0.5).abs()
    strap_alpha = _to_alpha(sample_uniform(batch_size, 0.5, 2) - strap_distance) * (z > max_depth) * (z < 45)
    return _sample_fabric(images, surface, patterns), torch.maximum(body_alpha, strap_alpha) * head_alpha


def _sample_glasses_shape(surface: SurfaceMaps) -> tuple[Tensor, Tensor]:
    """Return the alpha of the lenses and of the frame of random glasses on `surface`."""
    batch_size = len(surface.position)
    x, y, z = surface.position.split(1, dim=1)
    half_width = sample_uniform(batch_size, 23, 31)
    half_height = sample_uniform(batch_size, 13, 25)
    exponent = sample_uniform(batch_size, 2, 4)  # each lens is a superellipse
    offset_x = x.abs() - 34
    offset_y = y - sample_uniform(batch_size, -35, -27)
    radius = ((offset_x.abs() / half_width) ** exponent + (offset_y.abs() / half_height) ** exponent) ** (1 / exponent)
    signed_distance = (1 - radius) * half_height
    thickness = sample_uniform(batch_size, 0.4, 2.6)
    head_alpha = _to_alpha(4 - surface.outline_distance) * (z < 40)
    bar_alpha = _to_alpha(thickness - (offset_y + half_height / 2).abs()) * (signed_distance < 0)
    rim_alpha = _to_alpha(thickness - signed_distance.abs()) * (z < 5)
    return _to_alpha(signed_distance) * head_alpha * (z < 5), torch.maximum(rim_alpha, bar_alpha) * head_alpha


def draw_sunglasses(images: Tensor, surface: SurfaceMaps, patterns: Tensor) -> OcclusionLayer:
    """Draw tinted glasses on `surface`, with `patterns` as reflections."""
    batch_size = len(images)
    lens_alpha, frame_alpha = _sample_glasses_shape(surface)
    tint = sample_uniform(batch_size, 0, 0.15) * sample_log_uniform(batch_size, 0.6, 1.6, 3)
    lens_color = tint + patterns * sample_uniform(batch_size, 0, 1) ** 4
    frame_color = sample_uniform(batch_size, 0, 1) ** 4 * sample_log_uniform(batch_size, 0.8, 1.2, 3)
    alpha = torch.maximum(lens_alpha * sample_uniform(batch_size, 0.8, 1.15).clamp(max=1), frame_alpha)
    return lens_color.lerp(frame_color, frame_alpha).clamp(0, 1), alpha


def draw_clear_glasses(images: Tensor, surface: SurfaceMaps, patterns: Tensor) -> OcclusionLayer:
    """Draw transparent glasses on `surface`, with `patterns` as faint reflections."""
    lens_alpha, frame_alpha = _sample_glasses_shape(surface)
    color = patterns.lerp(sample_uniform(len(images), 0, 0.8) ** 3, frame_alpha)
    return color, torch.maximum(lens_alpha * sample_uniform(len(images), 0, 0.2), frame_alpha)


def draw_hat(images: Tensor, surface: SurfaceMaps, patterns: Tensor) -> OcclusionLayer:
    """Draw a fabric hat on `surface`."""
    batch_size = len(images)
    x, y, _ = surface.position.split(1, dim=1)
    brim_y = sample_uniform(batch_size, -80, -50) + x.square() * sample_uniform(batch_size, 0, 0.004)
    brim_y = brim_y + x * sample_uniform(batch_size, -0.1, 0.1)
    color = _sample_fabric(images, surface, patterns)
    return color, _to_alpha(brim_y - y) * _to_alpha(sample_uniform(batch_size, 8, 30) - surface.outline_distance)


def draw_hand(images: Tensor, surface: SurfaceMaps, patterns: Tensor) -> OcclusionLayer:
    """Draw fingers in the skin tone of `images` on `surface`, or an object textured with `patterns`."""
    batch_size = len(images)
    angle = sample_uniform(batch_size, -3.2, 3.2)
    x, y = (surface.position[:, :2] - sample_uniform(batch_size, -50, 50, 2)).split(1, dim=1)
    longitudinal = x * angle.cos() + y * angle.sin()
    lateral = y * angle.cos() - x * angle.sin()
    finger_profile = (lateral * sample_uniform(batch_size, 0.14, 0.2)).cos().abs().sqrt()
    alpha = _to_alpha(sample_uniform(batch_size, 18, 42) - lateral.abs())
    alpha = alpha * _to_alpha(longitudinal + 15 + 14 * finger_profile - lateral.square() / 80)
    skin_color = crop_center(images).mean((2, 3), keepdim=True) * sample_uniform(batch_size, 0.9, 1.3)
    skin_color = skin_color * (0.55 + 0.5 * finger_profile)
    skin_color = skin_color * (1 + 0.06 * sample_smooth_noise(batch_size, images.shape[-1], 8))
    color = torch.where(sample_bernoulli(batch_size, 0.6), skin_color.clamp(0, 1), patterns)
    return color, alpha * _to_alpha(15 - surface.outline_distance)


def draw_bar(images: Tensor, surface: SurfaceMaps, patterns: Tensor) -> OcclusionLayer:
    """Draw a solid horizontal bar on `surface`, usually black and over the eyes."""
    batch_size = len(images)
    center_y = torch.where(sample_bernoulli(batch_size, 0.6), -33, sample_uniform(batch_size, 0, 40))
    alpha = _to_alpha(sample_uniform(batch_size, 9, 20) - (surface.position[:, 1:2] - center_y).abs())
    color = sample_uniform(batch_size, 0, 1, 3) * sample_bernoulli(batch_size, 0.3)
    return color.expand_as(images), alpha * _to_alpha(5 - surface.outline_distance)


OCCLUSION_FRACTIONS: dict[Callable[[Tensor, SurfaceMaps, Tensor], OcclusionLayer], float] = {
    draw_clear_glasses: 0.05,
    draw_hat: 0.05,
    draw_mask: 0.18,
    draw_sunglasses: 0.04,
    draw_hand: 0.035,
    draw_bar: 0.01,
}
"""The fraction of a batch that gets each occluder."""


def add_occlusions(images: Tensor, surface: SurfaceMaps, patterns: Tensor) -> tuple[Tensor, Tensor]:
    """Draw each occluder on a random subset of `images`, using their `surface` maps and the textures in `patterns`.

    Returns:
        The occluded images and the (N, 1, H, W) occlusion mask, which excludes clear glasses and hats.
    """
    images = images.clone()
    occlusion_mask = torch.zeros_like(to_grayscale(images))
    for draw_occluder, fraction in OCCLUSION_FRACTIONS.items():
        indices = sample_indices(len(images), fraction)
        color, alpha = draw_occluder(images[indices], surface[indices], patterns[indices.roll(1)])
        images[indices] = images[indices].lerp(color, alpha)
        if draw_occluder not in (draw_clear_glasses, draw_hat):
            occlusion_mask[indices] = torch.maximum(occlusion_mask[indices], alpha)
    return images, occlusion_mask
