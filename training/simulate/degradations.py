"""Randomized degradations other than low light: patterns, overlays, tone changes, distortions and resolution loss.

No list covers every real degradation, so each family has a much wider parameter range than its real cases. A network
that is invariant to all of them is more likely to generalize to an unseen one.
"""

import math
import string
from collections.abc import Callable
from functools import cache

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from training.simulate import camera
from training.simulate.ops import (
    compute_image_mean,
    make_grid,
    make_similarity,
    resize_images,
    sample_backgrounds,
    sample_bernoulli,
    sample_log_uniform,
    sample_smooth_noise,
    sample_uniform,
    to_grayscale,
    transform_points,
    warp_images,
)

type BatchDegradation = Callable[[Tensor, Tensor], Tensor]
"""Takes square images in [0, 1] and one background crop per image. The result is not clamped."""

_STENCIL_COUNT = 96
_STENCIL_SIZE = 384


def _sample_color(batch_size: int) -> Tensor:
    """Return `batch_size` colors: white, black or uniformly random."""
    is_achromatic = sample_bernoulli(batch_size, 0.6)
    return torch.where(is_achromatic, sample_bernoulli(batch_size, 0.6).float(), sample_uniform(batch_size, 0, 1, 3))


def _sample_angle(batch_size: int) -> Tensor:
    """Return `batch_size` pattern angles. Most are axis-aligned, up to the small rotation that face alignment adds."""
    axis_angle = sample_bernoulli(batch_size, 0.3) * (math.pi / 2) + torch.randn(batch_size, 1, 1, 1) * 0.08
    return torch.where(sample_bernoulli(batch_size, 0.65), axis_angle, sample_uniform(batch_size, -math.pi, math.pi))


def _sample_wave(size: int, angle: Tensor, frequency: Tensor) -> Tensor:
    """Return sine gratings of `size` pixels with a random phase, at `angle` and `frequency` cycles per image."""
    x, y = make_grid(size, math.tau).split(1, dim=1)
    return ((y * angle.cos() + x * angle.sin()) * frequency + sample_uniform(len(angle), 0, math.tau)).sin()


def _sample_multiscale_noise(batch_size: int, size: int, channels: int = 1) -> Tensor:
    """Return (`batch_size`, `channels`, `size`, `size`) noise of about unit variance, with a random spectrum."""
    octaves = [sample_smooth_noise(batch_size, size, cell_count, channels) for cell_count in (3, 6, 12, 24, 48, size)]
    weights = (torch.randn(len(octaves), batch_size, 1, 1, 1) * 3).softmax(0).sqrt()
    return (torch.stack(octaves) * weights).sum(0)


def add_stripes(images: Tensor, _backgrounds: Tensor) -> Tensor:
    """Add flicker bands, blinds, scan lines, moire, bars or a mesh to `images`."""
    batch_size = len(images)
    size = images.shape[-1]
    angle = _sample_angle(batch_size)
    # Stripes at the scale of facial features cause the most errors, so they are oversampled.
    frequency = torch.where(
        sample_bernoulli(batch_size, 0.6),
        sample_log_uniform(batch_size, 2.5, 12),
        sample_log_uniform(batch_size, 1.2, size / 2.2),
    )
    wave = _sample_wave(size, angle, frequency)
    cross_angle = angle + sample_uniform(batch_size, 1, 2.1)
    cross_wave = _sample_wave(size, cross_angle, frequency * sample_log_uniform(batch_size, 0.8, 1.25))
    wave = torch.where(sample_bernoulli(batch_size, 0.25), torch.maximum(wave, cross_wave), wave)
    stripe_mask = ((wave - sample_uniform(batch_size, -0.2, 0.92)) * sample_log_uniform(batch_size, 2, 30)).sigmoid()
    wave = torch.where(sample_bernoulli(batch_size, 0.35), 2 * stripe_mask - 1, wave)
    wave = wave * sample_log_uniform(batch_size, 0.5, 1.5, 3) ** sample_bernoulli(batch_size, 0.3)
    amplitude = sample_uniform(batch_size, 0.08, 0.6)
    is_multiplicative = sample_bernoulli(batch_size, 0.7)
    modulated = torch.where(is_multiplicative, images * (1 + amplitude * wave), images + amplitude * wave / 2)
    is_modulated = sample_bernoulli(batch_size, 0.7)
    overlaid = images.lerp(_sample_color(batch_size), stripe_mask * sample_uniform(batch_size, 0.3, 1.2).clamp(max=1))
    return torch.where(is_modulated, modulated, overlaid)


@cache
def _render_stencils() -> Tensor:
    """Return fixed alpha masks of text, polylines and circles."""
    rng = np.random.default_rng(0)
    stencils = np.zeros((_STENCIL_COUNT, _STENCIL_SIZE, _STENCIL_SIZE), np.uint8)
    alphabets = [string.ascii_uppercase, string.ascii_letters, string.digits + ":-/"]
    for index, stencil in enumerate(stencils):
        thickness = int(rng.integers(1, 6))
        if index % 2:
            font_scale = rng.uniform(0.6, 2.4)
            font = int(rng.integers(0, 8))
            characters = list(alphabets[index % 3] + "    ")
            for baseline in range(20, _STENCIL_SIZE, round(font_scale * rng.uniform(28, 75))):
                text = "".join(rng.choice(characters, 50))
                cv2.putText(stencil, text, (0, baseline), font, font_scale, 255, thickness, cv2.LINE_AA)
            continue
        for _ in range(rng.integers(6, 50)):
            origin = rng.uniform(0, _STENCIL_SIZE, 2)
            vertices = origin + rng.normal(0, rng.uniform(5, 70), (rng.integers(2, 9), 2)).cumsum(0)
            cv2.polylines(stencil, [vertices.astype(np.int32)], False, 255, thickness, cv2.LINE_AA)
            if index % 4:
                radius = int(rng.integers(3, 50))
                cv2.circle(stencil, vertices[0].astype(int).tolist(), radius, 255, thickness, cv2.LINE_AA)
    return torch.tensor(stencils)[:, None] / 255


def add_marks(images: Tensor, _backgrounds: Tensor) -> Tensor:
    """Overlay captions, stamps, scratches or scribbles on `images`."""
    batch_size = len(images)
    scale = sample_log_uniform(batch_size, 0.18, 0.9)
    transforms = make_similarity(scale, _sample_angle(batch_size), sample_uniform(batch_size, -0.6, 0.6, 2))
    stencils = _render_stencils()[torch.randint(_STENCIL_COUNT, (batch_size,))]
    alpha = warp_images(stencils, transform_points(transforms, make_grid(images.shape[-1], 2)), padding="reflection")
    return images.lerp(_sample_color(batch_size), alpha * sample_uniform(batch_size, 0.2, 1.2).clamp(max=1))


def add_blotches(images: Tensor, backgrounds: Tensor) -> Tensor:
    """Overlay dust, stains, snow, blurring water drops, or foliage from `backgrounds` on `images`."""
    batch_size = len(images)
    size = images.shape[-1]
    noise = _sample_multiscale_noise(batch_size, size)
    alpha = ((noise - sample_uniform(batch_size, 0.5, 1.8)) * sample_log_uniform(batch_size, 2, 30)).sigmoid()
    blurred = resize_images(resize_images(images, size // 12), size)
    texture = torch.where(sample_bernoulli(batch_size, 0.5), backgrounds, blurred)
    overlay = torch.where(sample_bernoulli(batch_size, 0.6), _sample_color(batch_size), texture)
    return images.lerp(overlay, alpha * sample_uniform(batch_size, 0.4, 1.4).clamp(max=1))


def add_reflection(images: Tensor, backgrounds: Tensor) -> Tensor:
    """Blend `backgrounds` into `images` as a window reflection, a double exposure or a paper texture."""
    batch_size = len(images)
    texture = to_grayscale(backgrounds) - compute_image_mean(backgrounds)
    textured = images * (1 + texture * sample_uniform(batch_size, 0.5, 3))
    is_blended = sample_bernoulli(batch_size, 0.65)
    return torch.where(is_blended, images.lerp(backgrounds, sample_uniform(batch_size, 0.15, 0.6)), textured)


def add_glare(images: Tensor, _backgrounds: Tensor) -> Tensor:
    """Add lens flare, fog, vignetting or colored lighting to `images`."""
    batch_size = len(images)
    size = images.shape[-1]
    squared_radius = (make_grid(size, 2) - sample_uniform(batch_size, -1, 1, 2)).square().sum(1, keepdim=True)
    spot = (-squared_radius / sample_log_uniform(batch_size, 0.05, 4)).exp()
    flared = images.lerp(sample_uniform(batch_size, 0.7, 1.2, 3), spot * sample_uniform(batch_size, 0.4, 1))
    tinted = images * (sample_smooth_noise(batch_size, size, 3, 3) * sample_uniform(batch_size, 0.1, 0.7)).exp()
    is_flared = sample_bernoulli(batch_size, 0.45)
    is_tinted = sample_bernoulli(batch_size, 0.6)
    return torch.where(is_flared, flared, torch.where(is_tinted, tinted, images * (0.1 + spot)))


def distort_tones(images: Tensor, _backgrounds: Tensor) -> Tensor:
    """Overexpose, fade, tint or posterize `images`."""
    batch_size = len(images)
    perturbation = torch.randn(batch_size, 3, 3) * sample_uniform(batch_size, 0, 0.45)[:, 0]
    color_matrix = torch.eye(3) + perturbation * sample_bernoulli(batch_size, 0.4)[:, 0]
    is_grayscale = sample_bernoulli(batch_size, 0.3)
    images = torch.where(is_grayscale, to_grayscale(images), transform_points(color_matrix, images)).clamp(1e-4, 1)
    mean_level = compute_image_mean(images)
    contrast = torch.where(
        sample_bernoulli(batch_size, 0.5),
        sample_log_uniform(batch_size, 0.15, 0.8),
        sample_log_uniform(batch_size, 1, 3.5),
    )
    target_level = mean_level.lerp(sample_uniform(batch_size, 0.25, 0.95), sample_uniform(batch_size, 0.3, 1))
    images = ((images - mean_level) * contrast + target_level).clamp(1e-4, 1)
    images = images ** sample_log_uniform(batch_size, 0.6, 1.7) * sample_log_uniform(batch_size, 0.65, 1.15, 3)
    images = images + torch.randn_like(images[:, :1]) * sample_uniform(batch_size, 0, 0.03)
    level_count = sample_log_uniform(batch_size, 2.5, 12) / contrast.clamp(max=1)
    return torch.where(sample_bernoulli(batch_size, 0.25), (images * level_count).round() / level_count, images)


def apply_halftone(images: Tensor, _backgrounds: Tensor) -> Tensor:
    """Binarize `images` as halftone dots, an engraving, dithering or a photocopy."""
    batch_size = len(images)
    size = images.shape[-1]
    angle = _sample_angle(batch_size)
    frequency = sample_uniform(batch_size, size / 7, size / 2.2)
    wave = _sample_wave(size, angle, frequency)
    cross_wave = _sample_wave(size, angle + math.pi / 2, frequency) * sample_bernoulli(batch_size, 0.7)
    is_periodic = sample_bernoulli(batch_size, 0.6)
    dither = torch.where(is_periodic, (wave + cross_wave) / 4, torch.rand(batch_size, 1, size, size) - 0.5)
    dither = dither * sample_uniform(batch_size, 0.1, 1)
    images = torch.where(sample_bernoulli(batch_size, 0.6), to_grayscale(images), images)
    threshold = compute_image_mean(images) * sample_uniform(batch_size, 0.8, 1.2)
    return ((images - threshold + dither) * sample_log_uniform(batch_size, 5, 30)).sigmoid()


def add_grain(images: Tensor, _backgrounds: Tensor) -> Tensor:
    """Add luma or chroma noise to `images`, per pixel, per row or per column."""
    batch_size = len(images)
    size = images.shape[-1]
    noise = torch.where(
        sample_bernoulli(batch_size, 0.5),
        _sample_multiscale_noise(batch_size, size),
        _sample_multiscale_noise(batch_size, size, 3),
    )
    is_per_row = sample_bernoulli(batch_size, 0.25)
    is_per_column = sample_bernoulli(batch_size, 0.15)
    noise = torch.where(is_per_row, noise[..., :1], torch.where(is_per_column, noise[..., :1, :], noise))
    return images + noise * sample_uniform(batch_size, 0.03, 0.17)


def distort_geometry(images: Tensor, _backgrounds: Tensor) -> Tensor:
    """Warp `images` by an affine transform, radial distortion, a swirl, ripples or row shifts."""
    batch_size = len(images)
    size = images.shape[-1]
    grid = make_grid(size, 2)
    affine = torch.eye(2) + torch.randn(batch_size, 2, 2) * torch.tensor([[0.18, 0.08], [0.08, 0.18]])
    offsets = grid - sample_uniform(batch_size, -0.3, 0.3, 2)
    squared_radius = offsets.square().sum(1, keepdim=True)
    radial = offsets * (squared_radius - 0.3) * sample_uniform(batch_size, -0.25, 0.6)
    ripples = _sample_multiscale_noise(batch_size, size, 2) * sample_uniform(batch_size, 0.01, 0.045)
    wave = _sample_wave(size, _sample_angle(batch_size), sample_log_uniform(batch_size, 2, size / 2))
    row_shifts = (wave * 3).tanh() * sample_uniform(batch_size, -0.05, 0.05, 2)
    angle = sample_uniform(batch_size, -1, 1) * (-squared_radius / sample_uniform(batch_size, 0.15, 0.7)).exp()
    swirl = offsets * (angle.cos() - 1) + offsets.flip(1) * torch.tensor([-1, 1]).view(2, 1, 1) * angle.sin()

    is_affine = sample_bernoulli(batch_size, 0.4)
    nonlinear_flow = torch.where(sample_bernoulli(batch_size, 0.6), radial, swirl)
    global_flow = torch.where(is_affine, transform_points(affine, grid) - grid, nonlinear_flow)
    is_global = sample_bernoulli(batch_size, 0.5)
    local_flow = torch.where(sample_bernoulli(batch_size, 0.55), ripples, row_shifts)
    return warp_images(images, grid + torch.where(is_global, global_flow, local_flow))


def apply_edge_filters(images: Tensor, _backgrounds: Tensor) -> Tensor:
    """Add ghosting, chromatic aberration, halos, embossing or a pencil-sketch effect to `images`."""
    batch_size = len(images)
    size = images.shape[-1]
    shift = torch.randn(batch_size, 2, 1, 1) * sample_log_uniform(batch_size, 0.015, 0.08)
    ghost_weight = torch.where(
        sample_bernoulli(batch_size, 0.6),
        sample_uniform(batch_size, -0.9, 0.5),
        sample_bernoulli(batch_size, 0.5) * sample_uniform(batch_size, 0, 1, 3),
    )
    ghosted = images.lerp(warp_images(images, make_grid(size, 2) + shift), ghost_weight)
    high_pass = images - camera.apply_blur(images, sample_log_uniform(batch_size, 0.008, 0.05) * size)
    gray_level = sample_uniform(batch_size, 0.5, 1)
    faded = images.lerp(gray_level, sample_uniform(batch_size, 0, 1) * sample_bernoulli(batch_size, 0.5))
    edge_enhanced = faded + high_pass * sample_uniform(batch_size, 1, 6)
    return torch.where(sample_bernoulli(batch_size, 0.5), ghosted, edge_enhanced)


def apply_morphology(images: Tensor, _backgrounds: Tensor) -> Tensor:
    """Dilate, erode, open or close `images`, which resembles bloom, ink bleed and paint filters."""
    batch_size = len(images)
    kernel_size = 2 * int(torch.randint(1, 4, (), device="cpu")) + 1

    def dilate(values: Tensor) -> Tensor:
        return functional.max_pool2d(values, kernel_size, 1, kernel_size // 2)

    sign = torch.where(sample_bernoulli(batch_size, 0.5), 1.0, -1.0)
    dilated = dilate(images * sign)
    filtered = torch.where(sample_bernoulli(batch_size, 0.7), dilated, -dilate(-dilated)) * sign
    return images.lerp(filtered, sample_uniform(batch_size, 0.6, 1))


def invert_tones(images: Tensor, _backgrounds: Tensor) -> Tensor:
    """Convert `images` to negatives, solarized prints or false color."""
    batch_size = len(images)
    phase = images * math.pi * sample_log_uniform(batch_size, 0.8, 2.2)
    solarized = (phase + sample_uniform(batch_size, 0, 2, 3) * sample_bernoulli(batch_size, 0.4)).sin().abs()
    return torch.where(sample_bernoulli(batch_size, 0.45), 1 - images, solarized)


def erase_regions(images: Tensor, backgrounds: Tensor) -> Tensor:
    """Replace a rectangle, grid cells, the border or a half-plane of `images` with a color or with `backgrounds`."""
    batch_size = len(images)
    size = images.shape[-1]
    grid = make_grid(size, 2)
    offsets = grid - sample_uniform(batch_size, -0.7, 0.7, 2)
    rectangle = (offsets.abs() < sample_log_uniform(batch_size, 0.08, 0.6, 2)).all(1, keepdim=True)
    cells = functional.interpolate(torch.rand(batch_size, 1, 8, 8), size) < sample_uniform(batch_size, 0.05, 0.3)
    face_offsets = grid - torch.tensor([0, 0.15]).view(2, 1, 1)
    border = (face_offsets.abs() > sample_uniform(batch_size, 0.5, 0.85, 2)).any(1, keepdim=True)
    angle = _sample_angle(batch_size) + math.pi * sample_bernoulli(batch_size, 0.5)
    half_plane = grid[:, :1] * angle.cos() + grid[:, 1:] * angle.sin() > sample_uniform(batch_size, 0.1, 0.7)
    erase_mask = torch.where(
        sample_bernoulli(batch_size, 0.4),
        torch.where(sample_bernoulli(batch_size, 0.6), rectangle, cells),
        torch.where(sample_bernoulli(batch_size, 0.6), border, half_plane),
    )
    is_solid = sample_bernoulli(batch_size, 0.8)
    fill = torch.where(is_solid, _sample_color(batch_size) * sample_bernoulli(batch_size, 0.5), backgrounds)
    return torch.where(erase_mask, fill, images)


def _compress_with_offset(images: Tensor, quantization_range: tuple[float, float]) -> Tensor:
    """JPEG-compress `images` within `quantization_range`, with the block grid at a random offset from the face."""
    size = images.shape[-1]
    offset = int(torch.randint(8, (), device="cpu"))
    padded = functional.pad(images, (offset, -(size + offset) % 16) * 2, mode="replicate")
    return camera.simulate_jpeg(padded, quantization_range)[..., offset : offset + size, offset : offset + size]


def _apply_at_low_resolution(
    images: Tensor, scale_range: tuple[float, float], transform: Callable[[Tensor], Tensor]
) -> Tensor:
    """Downsample `images` by a log-uniform factor from `scale_range`, apply `transform`, and upsample again."""
    size = images.shape[-1]
    min_scale, max_scale = scale_range
    results = []
    for chunk in images.chunk(4):
        reduced_size = round(size * min_scale * (max_scale / min_scale) ** float(torch.rand((), device="cpu")))
        reduced = transform(functional.interpolate(chunk, reduced_size, mode="bilinear", antialias=True))
        bilinear = functional.interpolate(reduced, size, mode="bilinear")
        smooth = torch.where(sample_bernoulli(len(chunk), 0.6), resize_images(reduced, size), bilinear)
        results.append(torch.where(sample_bernoulli(len(chunk), 0.15), functional.interpolate(reduced, size), smooth))
    return torch.cat(results)


def reduce_resolution(images: Tensor, _backgrounds: Tensor) -> Tensor:
    """Degrade `images` to the resolution of a distant or pixelated face."""

    def compress_subset(reduced: Tensor) -> Tensor:
        return torch.where(sample_bernoulli(len(reduced), 0.65), _compress_with_offset(reduced, (0.08, 0.9)), reduced)

    return _apply_at_low_resolution(images, (0.125, 0.4), compress_subset)


def add_compression_artifacts(images: Tensor, _backgrounds: Tensor) -> Tensor:
    """Apply strong JPEG compression to `images`."""
    return _apply_at_low_resolution(images, (0.35, 1), lambda reduced: _compress_with_offset(reduced, (0.8, 7)))


DEGRADATION_FRACTIONS: dict[BatchDegradation, float] = {
    add_stripes: 0.13,
    add_marks: 0.11,
    add_blotches: 0.045,
    add_reflection: 0.045,
    add_glare: 0.04,
    distort_tones: 0.08,
    apply_halftone: 0.035,
    add_grain: 0.04,
    distort_geometry: 0.05,
    apply_edge_filters: 0.04,
    apply_morphology: 0.03,
    invert_tones: 0.015,
    erase_regions: 0.04,
    reduce_resolution: 0.25,
    add_compression_artifacts: 0.05,
}
"""The fraction of a batch that gets each degradation. The fractions sum to 1."""


def apply_degradations(images: Tensor, backgrounds: Tensor) -> Tensor:
    """Apply one random degradation to each of the square `images`. `backgrounds` is `Simulator.backgrounds`."""
    batch_size = len(images)
    result = images.clone()
    background_crops = sample_backgrounds(backgrounds, batch_size, images.shape[-1])
    boundaries = np.cumsum([*DEGRADATION_FRACTIONS.values()])[:-1] * batch_size + float(torch.rand((), device="cpu"))
    partitions = torch.randperm(batch_size).tensor_split(boundaries.astype(int).tolist())
    for degrade, indices in zip(DEGRADATION_FRACTIONS, partitions, strict=True):
        if len(indices):
            result[indices] = degrade(images[indices], background_crops[indices]).clamp(0, 1)
    return result


def apply_shared_degradations(groups: Tensor, backgrounds: Tensor, *, double_fraction: float = 0.2) -> Tensor:
    """Apply one degradation, with identical parameters, to all images of each group.

    This reseeds PyTorch's global generator, with a seed drawn from it.

    Args:
        groups: (group_count, group_size, 3, H, W) square images.
        backgrounds: `Simulator.backgrounds`.
        double_fraction: The fraction of groups that get a second degradation; at least one group does.
    """
    seed = int(torch.randint(2**62, (), device="cpu"))
    double_count = max(1, round(len(groups) * double_fraction))
    results = []
    for images in groups.unbind(1):
        torch.manual_seed(seed)
        degraded = apply_degradations(images, backgrounds)
        degraded[:double_count] = apply_degradations(degraded[:double_count], backgrounds)
        results.append(degraded)
    return torch.stack(results, dim=1)
