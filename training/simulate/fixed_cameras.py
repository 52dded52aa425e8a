"""Groups of people in front of one fixed camera: one lamp, background, lens, image processor and codec."""

import torch
from torch import Tensor

from training.simulate import camera, lighting
from training.simulate.lens import distort_crops
from training.simulate.ops import crop_center, sample_bernoulli, sample_indices, sample_log_uniform, sample_uniform
from training.simulate.portraits import PORTRAIT_EXTENT_MM, PORTRAIT_SIZE, PortraitBatch
from training.simulate.simulator import Simulator, sample_crop_transforms, simulate_capture
from training.simulate.views import FaceViews, render_views

_WIDE_LENS_FRACTION = 0.35
_SKIN_TINT = (1.15, 0.92, 0.8)
_EXPOSURE_CORRECTION = 0.8  # below 1, so that skin tones still differ


def photograph_groups(
    simulator: Simulator, portraits: PortraitBatch, camera_count: int, *, lens_only: bool = False
) -> Tensor:
    """Return (`camera_count`, group size, 3, H, W) images of `portraits`, which lists one group after another.

    With `lens_only`, a group shares a wide lens and nothing else, as at one doorbell on different days.
    """
    photograph = _apply_lens if lens_only else _photograph
    seed = int(torch.randint(2**62, (), device="cpu"))
    images = []
    for indices in torch.arange(len(portraits.pose)).view(camera_count, -1).unbind(1):
        # With one seed, row i draws the same camera for every member of group i.
        torch.manual_seed(seed)
        images.append(photograph(simulator, portraits[indices]))
    return torch.stack(images, dim=1)


def _render_unturned(simulator: Simulator, portraits: PortraitBatch) -> FaceViews:
    return render_views(
        portraits,
        simulator.heads,
        sample_crop_transforms(len(portraits.pose), PORTRAIT_EXTENT_MM, jitter=0),
        PORTRAIT_SIZE,
        portraits.images,
        rotated_fraction=0,
        align_to_template=False,
    )


def _distort_views(images: Tensor, views: FaceViews, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Return `images` and the valid mask of their `views`, with the rows `indices` seen through wide lenses."""
    layers = torch.cat([images, views.valid_mask], dim=1)
    distorted, is_inside = distort_crops(layers[indices], views.landmarks[indices], views.surface.position[indices, 2:])
    distorted[:, 3:] *= is_inside
    layers[indices] = distorted
    return layers[:, :3], layers[:, 3:]


def _apply_lens(simulator: Simulator, portraits: PortraitBatch) -> Tensor:
    """Return each of `portraits` through another random wide lens."""
    views = _render_unturned(simulator, portraits)
    return simulator.fill_borders(*_distort_views(views.images, views, torch.arange(len(views.images))))


def _photograph(simulator: Simulator, portraits: PortraitBatch) -> Tensor:
    """Return each of `portraits` as another random camera sees it."""
    count = len(portraits.pose)
    views = _render_unturned(simulator, portraits)
    lit = lighting.apply_side_light(views.images, views.surface, simulator.heads, azimuth_range=(-75, 75))
    images = _apply_auto_exposure(views.images.lerp(lit, sample_uniform(count, 0, 0.8)))
    images, valid_mask = _distort_views(images, views, sample_indices(count, _WIDE_LENS_FRACTION))
    images = _apply_image_processor(simulator.fill_borders(images, valid_mask))
    resolutions = (0.4, 0.55, 0.75, 1)
    return simulate_capture(
        images, blur_fraction=0.3, noise_fraction=0.07, max_blur=0.02, resolutions=resolutions
    ).images


def _apply_auto_exposure(images: Tensor) -> Tensor:
    """Give the face in each of `images` a random exposure and tint, whatever light its photograph was taken in."""
    count = len(images)
    target = sample_uniform(count, 0.35, 0.7) * torch.tensor(_SKIN_TINT).view(3, 1, 1)
    target = target * sample_log_uniform(count, 0.9, 1.1, 3)
    gains = target / crop_center(images).mean((2, 3), keepdim=True).clamp(min=0.02)
    return (images * gains**_EXPOSURE_CORRECTION).clamp(0, 1)


def _apply_image_processor(images: Tensor) -> Tensor:
    """Apply a cheap camera's noise reduction, edge enhancement, local tone mapping and black level to `images`."""
    count = len(images)
    detail = images - camera.apply_blur(images, sample_uniform(count, 1, 3))
    coring_threshold = sample_uniform(count, 0, 0.04) * sample_bernoulli(count, 0.6)
    edges = detail - detail.clamp(-coring_threshold, coring_threshold)
    images = images - detail + edges * sample_log_uniform(count, 0.8, 2.5)
    shading = camera.apply_blur(images.clamp(0, 1), sample_uniform(count, 6, 14))
    images = shading + (images - shading) * sample_log_uniform(count, 0.7, 1.7)
    black_level = sample_uniform(count, -0.08, 0.12)
    return (black_level + images * (sample_uniform(count, 0.85, 1.25) - black_level)).clamp(0, 1)
