"""Synthetic identities, spliced from two portraits, so that a long run cannot memorise the training faces."""

import torch
from torch import Tensor

from training.simulate import portraits
from training.simulate.ops import resize_images, sample_log_uniform, sample_smooth_noise, sample_uniform, warp_images
from training.simulate.portraits import PortraitBatch

_PARTNER_CANDIDATES = 48
_SHADING_CELLS = 7


def splice_portraits(faces: PortraitBatch, probability: Tensor) -> PortraitBatch:
    """Replace smooth random regions of each of `faces`, with its `probability`, by those of a similar pose."""
    count = len(faces.pose)
    partners = faces[_choose_partners(faces.landmarks)]
    # The partner takes this face's shading and skin tone, so that no seam shows.
    shading_ratio = (_blur_to_shading(faces.images) + 0.03) / (_blur_to_shading(partners.images) + 0.03)
    partner_pixels = (partners.images * shading_ratio).clamp(0, 1)

    regions = sample_smooth_noise(count, portraits.PORTRAIT_SIZE, 6)
    regions = regions + regions.flip(-1) * sample_uniform(count, 0, 1)
    opacity = (regions * sample_log_uniform(count, 2, 8)).sigmoid() * partners.valid_mask
    opacity = opacity * (torch.rand(count) < probability).view(-1, 1, 1, 1)
    landmark_opacity = warp_images(opacity, faces.landmarks.mT[..., None] / (portraits.PORTRAIT_EXTENT_MM / 2))[:, 0]
    landmarks = faces.landmarks.lerp(partners.landmarks, landmark_opacity)
    return PortraitBatch(faces.images.lerp(partner_pixels, opacity), faces.valid_mask, landmarks, faces.pose)


def _choose_partners(landmarks: Tensor) -> Tensor:
    """Return, for each row of `landmarks`, the index of the nearest of a few other rows."""
    count = len(landmarks)
    candidates = (torch.arange(count)[:, None] + torch.randint(1, count, (count, _PARTNER_CANDIDATES))) % count
    distances = (landmarks[candidates] - landmarks[:, None]).square().sum((2, 3))
    return candidates.gather(1, distances.argmin(1, keepdim=True))[:, 0]


def _blur_to_shading(images: Tensor) -> Tensor:
    return resize_images(resize_images(images, _SHADING_CELLS), images.shape[-1]).clamp(min=0)
