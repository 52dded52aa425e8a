"""Crops of portraits, with random mirroring and 3D rotation."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mien.geometry.head import MEAN_LANDMARKS, MIRROR_ORDER
from mien.recognition.alignment import ARCFACE_LANDMARKS
from training.simulate.heads import SHAPE_COUNT, HeadRenderings, SurfaceMaps
from training.simulate.ops import (
    make_grid,
    make_similarity,
    sample_bernoulli,
    sample_smooth_noise,
    sample_uniform,
    transform_points,
    warp_images,
)
from training.simulate.portraits import PORTRAIT_EXTENT_MM, PortraitBatch

ALIGNED_EXTENT_MM = 200
"""The approximate width of an embedder's crop. `align_crop_transforms` corrects it for each face."""
_MAX_SOURCE_YAW = 50  # degrees; a source image with more yaw is not rotated further


@dataclass
class FaceViews:
    """The result of `render_views`."""

    images: Tensor
    valid_mask: Tensor  # (N, 1, H, W): 1 where the source image has content
    surface: SurfaceMaps
    landmarks: Tensor  # (N, 5, 2); -1 and 1 are the crop's edges
    yaw: Tensor  # (N,) in degrees


def align_crop_transforms(crop_transforms: Tensor, landmarks: Tensor) -> Tensor:
    """Compose `crop_transforms` with the least-squares fit of `landmarks` to ArcFace's template, as the engine does."""
    points = torch.view_as_complex(landmarks.contiguous())
    template = torch.view_as_complex(torch.tensor((ARCFACE_LANDMARKS - 55.5) / 112 * ALIGNED_EXTENT_MM).float())
    offsets = points - points.mean(1, keepdim=True)
    scale = offsets.abs().square().sum(1) / (offsets.conj() * template).sum(1)
    center = points.mean(1) - scale * template.mean()
    alignment = make_similarity(scale.abs(), scale.angle(), torch.view_as_real(center))
    composed = alignment[:, :, :2] @ crop_transforms
    composed[:, :, 2] += alignment[:, :, 2]
    return composed


def render_views(
    portraits: PortraitBatch,
    heads: HeadRenderings,
    crop_transforms: Tensor,
    size: int,
    backgrounds: Tensor,
    *,
    rotated_fraction: float,
    align_to_template: bool,
) -> FaceViews:
    """Crop each portrait, mirrored at random.

    Args:
        portraits: The source faces.
        heads: The geometry for 3D rotation and for the returned surface maps.
        crop_transforms: (N, 2, 3) matrices from crop coordinates in [-1, 1] to millimeters.
        size: The output size in pixels.
        backgrounds: One image of `size` pixels per portrait, to fill the area outside the head.
        rotated_fraction: The probability that a head is rotated in 3D.
        align_to_template: If True, align as for the embedder. If False, center on the head as for the refiner.
    """
    batch_size = len(crop_transforms)
    is_mirrored = sample_bernoulli(batch_size, 0.5)[:, 0]
    is_rotated = sample_bernoulli(batch_size, rotated_fraction).flatten() & (portraits.pose[:, 0] < _MAX_SOURCE_YAW)
    pose_delta = torch.stack([torch.rand(batch_size) * 70, torch.randn(batch_size) * 14], dim=1)
    pose = portraits.pose + pose_delta * is_rotated[:, None]
    source_views = heads.find_nearest_view(portraits.pose)
    target_views = heads.find_nearest_view(pose)
    displacement = (heads.rotations[source_views] - heads.rotations[target_views])[:, :2]
    landmarks = portraits.landmarks - torch.tensor(MEAN_LANDMARKS, dtype=torch.float32) @ displacement.mT

    x_rows = torch.where(is_mirrored, -crop_transforms[:, :1], crop_transforms[:, :1])
    transforms = torch.cat([x_rows, crop_transforms[:, 1:]], dim=1)
    if align_to_template:
        transforms = align_crop_transforms(transforms, landmarks)
    else:
        transforms[:, 1, 2] += landmarks[..., 1].mean(1)  # the same vertical centering as the engine's head crops
    grid = transform_points(transforms, make_grid(size, 2))
    surface = heads.sample_surface(torch.randint(SHAPE_COUNT, (batch_size,)) * is_rotated, target_views, grid)
    # The side of a rotated head samples its texture from slightly inside the source's outline.
    inset = (surface.position[:, :1].abs() - 50).clamp(min=0) * surface.position[:, :1].sign() * 0.35
    source_grid = grid + transform_points(displacement, surface.position)
    source_grid[:, :1] -= inset * (pose_delta[:, 0] / 70 * is_rotated).view(-1, 1, 1, 1)
    sources = torch.cat([portraits.images, portraits.valid_mask], dim=1)
    warped = warp_images(sources, source_grid / (PORTRAIT_EXTENT_MM / 2))

    # Rotation invalidates the source pixels past the far cheek, so the background replaces them.
    far_side_alpha = (surface.outline_distance / 2).clamp(0, 1) * ((grid[:, :1] + 10) / 20).clamp(0, 1)
    far_side_alpha = far_side_alpha * is_rotated.view(-1, 1, 1, 1)
    cutout_distance = surface.outline_distance - sample_uniform(batch_size, 3, 25)
    cutout_distance = cutout_distance + 4 * sample_smooth_noise(batch_size, size, 6)
    cutout_alpha = (cutout_distance / 4).clamp(0, 1) * sample_bernoulli(batch_size, 0.2)
    images = warped[:, :3].lerp(backgrounds, torch.maximum(far_side_alpha, cutout_alpha))
    valid_mask = warped[:, 3:] * ((PORTRAIT_EXTENT_MM / 2 - grid.abs().amax(1, keepdim=True)) / 6).clamp(0, 1)

    landmarks = (landmarks - transforms[:, None, :, 2]) @ torch.linalg.inv_ex(transforms[:, :, :2]).inverse.mT
    landmarks = torch.where(is_mirrored, landmarks[:, MIRROR_ORDER], landmarks)
    return FaceViews(images, valid_mask, surface, landmarks, pose[:, 0].clamp(max=90))
