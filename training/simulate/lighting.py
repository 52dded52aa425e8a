"""Directional light, cast shadows and color jitter."""

import torch
from torch import Tensor

from training.simulate.heads import HeadRenderings, SurfaceMaps
from training.simulate.ops import (
    GAMMA,
    compute_image_mean,
    crop_center,
    sample_bernoulli,
    sample_log_uniform,
    sample_smooth_noise,
    sample_uniform,
    to_grayscale,
    transform_points,
)


def apply_side_light(
    images: Tensor,
    surface: SurfaceMaps,
    heads: HeadRenderings,
    *,
    azimuth_range: tuple[float, float] = (-130, 130),
    elevation_range: tuple[float, float] = (-45, 75),
) -> Tensor:
    """Relight `images` with one directional light, including the shadows that the head casts on itself.

    Args:
        images: Face crops.
        surface: The head geometry of `images`.
        heads: Provides the shadow map, which is the mean head rendered from the light's direction.
        azimuth_range: In degrees; 0 is frontal, and the default reaches behind the ear.
        elevation_range: In degrees.
    """
    batch_size = len(images)
    azimuth_degrees = sample_uniform(batch_size, *azimuth_range)
    elevation_degrees = sample_uniform(batch_size, *elevation_range)
    azimuth = azimuth_degrees.deg2rad()
    elevation = elevation_degrees.deg2rad()
    direction = torch.cat([azimuth.sin() * elevation.cos(), -elevation.sin(), -azimuth.cos() * elevation.cos()], dim=1)

    view_indices = heads.find_nearest_view(torch.cat([-azimuth_degrees, -elevation_degrees], dim=1).flatten(1))
    rotations = heads.rotations[view_indices]
    light_position = transform_points(rotations, surface.position)
    shadow_map = heads.sample_surface(torch.zeros_like(view_indices), view_indices, light_position[:, :2])
    occluder_depth = transform_points(rotations[:, 2:], shadow_map.position)
    visibility = (1.5 - (light_position[:, 2:] - occluder_depth) / sample_uniform(batch_size, 5, 12)).clamp(0, 1)

    diffuse = ((surface.normal * direction).sum(1, keepdim=True) + sample_uniform(batch_size, 0, 0.15)).clamp(min=0)
    ambient = sample_log_uniform(batch_size, 0.003, 0.4)
    ambient = ambient * (0.35 * sample_smooth_noise(batch_size, images.shape[-1], 5)).exp()
    specular = diffuse**8 * sample_uniform(batch_size, 0, 0.1)
    irradiance = ambient + diffuse * visibility * sample_log_uniform(batch_size, 0.7, 3)
    return (images**GAMMA * irradiance + specular * visibility).clamp(0, 1) ** (1 / GAMMA)


def add_cast_shadows(images: Tensor) -> Tensor:
    """Darken `images` with random shadows of other objects."""
    batch_size = len(images)
    noise = sample_smooth_noise(batch_size, images.shape[-1], 4)
    shadow_mask = (noise * sample_log_uniform(batch_size, 1.5, 30)).sigmoid()
    return images * (1 - shadow_mask * sample_uniform(batch_size, 0.2, 0.75))


def jitter_color(images: Tensor) -> Tensor:
    """Randomize the exposure, contrast, white balance and saturation of `images`; some become gray or infrared."""
    batch_size = len(images)
    strength = sample_uniform(batch_size, 0, 1)
    images = images.clamp(min=1e-4) ** (sample_log_uniform(batch_size, 0.6, 1.6) ** strength)
    gain = sample_log_uniform(batch_size, 0.6, 1.4) * sample_log_uniform(batch_size, 0.85, 1.18, 3)
    images = images * gain**strength
    saturation = (1 + strength * sample_uniform(batch_size, -0.6, 0.5)) * sample_bernoulli(batch_size, 0.85)
    images = to_grayscale(images).lerp(images, saturation)
    # Near infrared penetrates pigment, so skin looks pale and smooth, as in the red channel.
    red = images[:, :1].clamp(min=1e-4) ** sample_uniform(batch_size, 0.55, 0.9)
    infrared = red * sample_uniform(batch_size, 0.4, 0.7) / compute_image_mean(crop_center(red))
    return torch.where(sample_bernoulli(batch_size, 0.04), infrared, images).clamp(0, 1)
