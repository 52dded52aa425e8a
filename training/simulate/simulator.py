"""The full simulation pipeline, from an aligned portrait to a degraded camera image."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from mien.arrays import ImageArray
from training.data import load_backgrounds
from training.simulate import camera, lighting, occlusions
from training.simulate.degradations import apply_degradations, apply_shared_degradations
from training.simulate.heads import HeadRenderings
from training.simulate.ops import (
    make_grid,
    make_similarity,
    resize_images,
    sample_backgrounds,
    sample_bernoulli,
    sample_indices,
    sample_log_uniform,
    sample_uniform,
    to_grayscale,
)
from training.simulate.portraits import PORTRAIT_EXTENT_MM, PORTRAIT_SIZE, PortraitBatch
from training.simulate.views import FaceViews, render_views


@dataclass
class RenderedFaces:
    """The result of `Simulator.render_faces`."""

    views: FaceViews
    occlusion_mask: Tensor  # (N, 1, H, W)
    is_side_lit: Tensor  # (N,) 0.0 or 1.0


@dataclass
class CapturedImages:
    """The result of `simulate_capture`."""

    images: Tensor
    noiseless: Tensor  # `images` without sensor noise and JPEG compression
    blur: Tensor  # (N,) standard deviation, as a fraction of the image size
    is_noisy: Tensor  # (N,) bool


def sample_crop_transforms(batch_size: int, extent_mm: float, jitter: float = 1) -> Tensor:
    """Return `batch_size` transforms of head-centered crops that span `extent_mm`.

    `jitter` scales a random perturbation that simulates landmark error.
    """
    magnitude = sample_uniform(batch_size, 0.3, 1.5) * jitter
    scale = extent_mm / 2 * (torch.randn(batch_size, 1, 1, 1) * 0.025 * magnitude).exp()
    angle = torch.randn(batch_size, 1, 1, 1) * 0.03 * magnitude
    return make_similarity(scale, angle, torch.randn(batch_size, 2, 1, 1) * 1.7 * magnitude)


class Simulator:
    """Renders portraits with the backgrounds in `shard_directory` and the ICT-FaceKit model at `mesh_path`."""

    def __init__(self, shard_directory: Path, mesh_path: Path) -> None:
        self.backgrounds = load_backgrounds(shard_directory)
        self.heads = HeadRenderings(mesh_path)

    def render_faces(
        self,
        portraits: PortraitBatch,
        crop_transforms: Tensor,
        size: int,
        *,
        rotated_fraction: float,
        align_to_template: bool = False,
    ) -> RenderedFaces:
        """Crop `portraits`, and rotate, occlude and relight independent random subsets of them.

        `crop_transforms`, `size`, `rotated_fraction` and `align_to_template` are passed to `render_views`.
        """
        batch_size = len(crop_transforms)
        backgrounds = sample_backgrounds(self.backgrounds, batch_size, size)
        views = render_views(
            portraits,
            self.heads,
            crop_transforms,
            size,
            backgrounds,
            rotated_fraction=rotated_fraction,
            align_to_template=align_to_template,
        )
        images, occlusion_mask = occlusions.add_occlusions(views.images, views.surface, backgrounds)
        lit_indices = sample_indices(batch_size, 0.18)
        shadow_indices = sample_indices(batch_size, 0.06)
        images[lit_indices] = lighting.apply_side_light(images[lit_indices], views.surface[lit_indices], self.heads)
        images[shadow_indices] = lighting.add_cast_shadows(images[shadow_indices])
        views.images = images
        return RenderedFaces(views, occlusion_mask, torch.zeros(batch_size).index_fill(0, lit_indices, 1))

    def fill_borders(self, images: Tensor, valid_mask: Tensor) -> Tensor:
        """Fill `images` outside `valid_mask` with hair texture, a background or black.

        The source images are tight crops, while real images continue past the face.
        """
        batch_size = len(images)
        backgrounds = sample_backgrounds(self.backgrounds, batch_size, images.shape[-1])
        hair_tint = torch.tensor([1, 0.78, 0.6]).view(3, 1, 1) ** sample_uniform(batch_size, 0, 1.3)
        hair = (to_grayscale(backgrounds) + 0.3) * sample_log_uniform(batch_size, 0.08, 0.9) * hair_tint
        is_hair = sample_bernoulli(batch_size, 0.55)
        fill = torch.where(is_hair, hair.clamp(max=1), backgrounds * sample_bernoulli(batch_size, 0.55))
        return images.lerp(fill, (1 - valid_mask) * sample_bernoulli(batch_size, 0.75))

    def make_clean_images(self, portraits: PortraitBatch) -> Tensor:
        """Return the images of `portraits` with filled borders and no degradation."""
        return self.fill_borders(portraits.images, portraits.valid_mask)

    def make_hard_images(self, portraits: PortraitBatch) -> Tensor:
        """Return simulated camera captures of `portraits`; a third get `apply_degradations` instead."""
        batch_size = len(portraits.pose)
        crop_transforms = sample_crop_transforms(batch_size, PORTRAIT_EXTENT_MM)
        views = self.render_faces(portraits, crop_transforms, PORTRAIT_SIZE, rotated_fraction=0.15).views
        images = self.fill_borders(views.images, views.valid_mask)
        images = simulate_capture(images, blur_fraction=0.3, noise_fraction=0.35).images
        indices = sample_indices(batch_size, 1 / 3)
        images[indices] = apply_degradations(self.make_clean_images(portraits[indices]), self.backgrounds)
        return images

    def make_shared_degradation_sets(self, portraits: PortraitBatch, degradation_count: int) -> Tensor:
        """Return (7 + `degradation_count`, N, 3, H, W) copies of `portraits`; each set shares one condition.

        The first seven are blur, side light, a mask, low light, low light with a mask, and tight grayscale crops
        without and with side light. The rest are random degradations.
        """
        batch_size = len(portraits.pose)
        clean = self.make_clean_images(portraits)
        crop_transforms = sample_crop_transforms(batch_size, PORTRAIT_EXTENT_MM, jitter=0)
        views = render_views(
            portraits, self.heads, crop_transforms, PORTRAIT_SIZE, clean, rotated_fraction=0, align_to_template=False
        )
        masked = views.images.lerp(*occlusions.draw_mask(views.images, views.surface, clean))
        side_lit = lighting.apply_side_light(
            views.images, views.surface, self.heads, azimuth_range=(60, 100), elevation_range=(0, 30)
        )
        sigma = sample_uniform(1, 3, 6).expand(batch_size, 1, 1, 1)
        photon_count = sample_log_uniform(1, 0.8, 3).expand(batch_size, 1, 1, 1)
        dark, _ = camera.simulate_exposure(clean, photon_count)
        dark_masked, _ = camera.simulate_exposure(masked, 4 * photon_count)
        grid = make_grid(PORTRAIT_SIZE, PORTRAIT_EXTENT_MM)
        crop_mask = (grid.abs() < torch.tensor([62.0, 72]).view(2, 1, 1)).all(1, keepdim=True)
        tight_crops = [(to_grayscale(images) * crop_mask).expand_as(clean) for images in (clean, side_lit)]
        fixed_sets = torch.stack([camera.apply_blur(clean, sigma), side_lit, masked, dark, dark_masked, *tight_crops])
        copies = clean.expand(degradation_count, *clean.shape)
        return torch.cat([fixed_sets, apply_shared_degradations(copies, self.backgrounds, double_fraction=0.1)])


def to_image_arrays(images: Tensor) -> ImageArray:
    """Convert `images` to an (N, H, W, 3) uint8 array."""
    return (images * 255).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()


def simulate_capture(
    images: Tensor,
    *,
    blur_fraction: float,
    noise_fraction: float,
    max_blur: float = 0.05,
    resolutions: tuple[float, ...] = (0.3, 0.5, 0.65, 0.75, 0.85, 1, 1, 1),
) -> CapturedImages:
    """Apply color jitter, sharpening, blur, downsampling, sensor noise and JPEG compression.

    Args:
        images: Square images. The result has the same size.
        blur_fraction: The fraction of `images` that is blurred.
        noise_fraction: The fraction of `images` that is underexposed.
        max_blur: The maximum blur sigma, as a fraction of the image size.
        resolutions: Sensor sizes relative to the image size. Each applies to an equal part of the batch.
    """
    batch_size = len(images)
    size = images.shape[-1]
    images = lighting.jitter_color(images)
    sharpen_indices = sample_indices(batch_size, 0.3)
    blur_indices = sample_indices(batch_size, blur_fraction)
    images[sharpen_indices] = camera.apply_sharpening(images[sharpen_indices])
    sigma = torch.zeros(batch_size, 1, 1, 1)
    sigma[blur_indices] = sample_uniform(len(blur_indices), 0.08, 1) * max_blur
    images[blur_indices] = camera.apply_blur(images[blur_indices], sigma[blur_indices] * size)

    result = CapturedImages(images, images.clone(), sigma.flatten(), torch.zeros(batch_size, dtype=torch.bool))
    for indices, resolution in zip(torch.randperm(batch_size).chunk(len(resolutions)), resolutions, strict=False):
        sensor_size = size if resolution == 1 else 16 * round(size * resolution / 16)
        captured = resize_images(images[indices], sensor_size)
        noiseless = captured.clone()
        dark_indices = sample_indices(len(indices), noise_fraction)
        photon_count = sample_log_uniform(len(dark_indices), 0.7, 60) / resolution**2
        captured[dark_indices], noiseless[dark_indices] = camera.simulate_exposure(captured[dark_indices], photon_count)
        if sensor_size % 16 == 0:
            jpeg_indices = sample_indices(len(indices), 0.3)
            captured[jpeg_indices] = camera.simulate_jpeg(captured[jpeg_indices])
        result.images[indices] = resize_images(captured, size).clamp(0, 1)
        result.noiseless[indices] = resize_images(noiseless, size).clamp(0, 1)
        result.is_noisy[indices[dark_indices]] = True
        result.blur[indices] = result.blur[indices].hypot(torch.tensor(0.5 / sensor_size))
    return result
