"""Simulation of a lens, a sensor and a JPEG codec."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from training.simulate.ops import (
    compute_image_mean,
    crop_center,
    resize_images,
    sample_bernoulli,
    sample_log_uniform,
    sample_uniform,
    to_grayscale,
)


def apply_blur(images: Tensor, sigma: Tensor) -> Tensor:
    """Apply Gaussian, defocus or motion blur to `images`, with a standard deviation of about `sigma` pixels."""
    batch_size = len(images)
    size = images.shape[-1]
    margin = size // 10
    padded_size = 16 * math.ceil((size + 2 * margin) / 16)
    padded = functional.pad(images, (margin, padded_size - size - margin) * 2, mode="replicate")

    frequency_y = torch.fft.fftfreq(padded_size)[:, None] * math.tau
    frequency_x = torch.fft.rfftfreq(padded_size) * math.tau
    radius = (frequency_x.square() + frequency_y.square()).sqrt() * sigma + 1e-6
    angle = sample_uniform(batch_size, 0, math.pi)
    gaussian = (-radius.square() / 2).exp()
    defocus = torch.special.bessel_j1(2 * radius) / radius
    motion = torch.sinc((frequency_x * angle.cos() + frequency_y * angle.sin()) * sigma * 0.7) * gaussian**0.05
    is_gaussian = sample_bernoulli(batch_size, 0.5)
    is_defocus = sample_bernoulli(batch_size, 0.5)
    response = torch.where(is_gaussian, gaussian, torch.where(is_defocus, defocus, motion))

    blurred = torch.fft.irfft2(torch.fft.rfft2(padded) * response, s=(padded_size, padded_size))
    return blurred[..., margin : margin + size, margin : margin + size].clamp(0, 1)


def _apply_box_filter(images: Tensor) -> Tensor:
    return functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False)


def apply_sharpening(images: Tensor) -> Tensor:
    """Apply an unsharp mask of random strength to `images`."""
    return (images + (images - _apply_box_filter(images)) * sample_uniform(len(images), 0, 2)).clamp(0, 1)


def _sample_poisson(rates: Tensor) -> Tensor:
    """Sample from `rates` with a private generator.

    The number of random values that a Poisson sample consumes depends on its rate. Callers that replay a seed, to give
    several images one degradation, need the global generator to advance independently of the pixels.
    """
    generator = torch.Generator(rates.device).manual_seed(int(torch.randint(2**62, (), device="cpu")))
    return torch.poisson(rates, generator)


def simulate_exposure(images: Tensor, photon_count: Tensor) -> tuple[Tensor, Tensor]:
    """Underexpose `images` so that the average pixel collects `photon_count` photons.

    Returns:
        The noisy images, quantized to 8 bits, and the noiseless images at the same brightness.
    """
    batch_size = len(images)
    gamma = sample_uniform(batch_size, 1.8, 2.5)
    white_balance = sample_log_uniform(batch_size, 0.7, 1.4, 3) ** sample_uniform(batch_size, 0, 1)
    mean_level = compute_image_mean(crop_center(images) ** gamma) + 1e-3
    white_level = photon_count / mean_level * white_balance
    signal = images**gamma * white_level

    noise = _sample_poisson(signal) - signal + torch.randn_like(signal) * sample_log_uniform(batch_size, 0.3, 3)
    row_noise = torch.randn_like(signal[:, :1, :, :1]) * sample_uniform(batch_size, 0, 0.5)
    noise = noise + row_noise * sample_bernoulli(batch_size, 0.2)
    # Demosaicing correlates noise across neighboring pixels and across channels.
    spatial_weight = sample_uniform(batch_size, 0, 1) * sample_bernoulli(batch_size, 0.35)
    noise = noise.lerp(_apply_box_filter(noise) * 1.8, spatial_weight)
    channel_weight = sample_uniform(batch_size, 0, 1.2).clamp(max=1) * sample_bernoulli(batch_size, 0.3)
    noise = noise.lerp(to_grayscale(noise) * 1.3, channel_weight)

    brightness = sample_log_uniform(batch_size, 0.04, 1)
    noiseless = images * brightness
    noisy = ((signal + noise) / white_level).clamp(min=0) ** (1 / gamma) * brightness
    # Some cameras output signal-independent noise instead.
    additive_noise = torch.randn_like(noiseless) * compute_image_mean(crop_center(noiseless)) * 0.5
    noisy = torch.where(sample_bernoulli(batch_size, 0.2), noiseless + additive_noise / photon_count.sqrt(), noisy)
    return (noisy.clamp(0, 1) * 255).round() / 255, noiseless


def simulate_jpeg(images: Tensor, quantization_range: tuple[float, float] = (0.1, 1.6)) -> Tensor:
    """Apply chroma subsampling and 8x8 DCT quantization to `images`, whose size must be a multiple of 16.

    The quantization table is scaled by a log-uniform factor from `quantization_range`.
    """
    size = images.shape[-1]
    indices = torch.arange(8.0)
    dct = ((indices + 0.5) * indices[:, None] * math.pi / 8).cos() / 2
    dct[0] /= math.sqrt(2)
    table_scale = sample_log_uniform(len(images), *quantization_range)[..., None, None]
    table = (12 + 7 * (indices + indices[:, None])) / 255 * table_scale

    def quantize_blocks(planes: Tensor) -> Tensor:
        blocks = planes.unfold(2, 8, 8).unfold(3, 8, 8)
        blocks = dct.T @ ((dct @ blocks @ dct.T / table).round() * table) @ dct
        return blocks.transpose(3, 4).reshape(planes.shape)

    luma = to_grayscale(images)
    chroma = resize_images(quantize_blocks(resize_images(images - luma, size // 2)), size)
    return ((quantize_blocks(luma) + chroma).clamp(0, 1) * 255).round() / 255


def apply_tone_curve(images: Tensor, *paired_images: Tensor) -> list[Tensor]:
    """Apply the tone curve that brightens `images` to both `images` and `paired_images`.

    The curve has the form of `mien.preprocessing.exposure.compute_tone_curve`. Its constants are randomized so that
    the networks do not depend on them.
    """
    batch_size = len(images)
    patch_means = resize_images(to_grayscale(crop_center(images)), 8)
    max_level = patch_means.amax((2, 3), keepdim=True).clamp(min=0.01)
    gain = (sample_uniform(batch_size, 0.45, 0.9) / max_level).clamp(min=1)
    mean_level = compute_image_mean(patch_means * gain).clamp(0.01, 0.9)
    exponent = (sample_uniform(batch_size, 0.2, 0.5).log() / mean_level.log()).clamp(0.4, 1)
    return [(batch * gain).clamp(0, 1) ** exponent for batch in (images, *paired_images)]
