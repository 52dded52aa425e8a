"""Training images aligned to head coordinates."""

from dataclasses import dataclass

import torch
from torch import Tensor

from training.data import FaceDataset
from training.simulate.ops import make_grid, resize_images, to_grayscale, transform_points, warp_images

PORTRAIT_SIZE = 176
PORTRAIT_EXTENT_MM = 211.2


@dataclass
class PortraitBatch:
    """Aligned faces of `PORTRAIT_SIZE` pixels that span `PORTRAIT_EXTENT_MM`."""

    images: Tensor  # (N, 3, H, W)
    valid_mask: Tensor  # (N, 1, H, W): 1 inside the source image, falling to 0 at its edge
    landmarks: Tensor  # (N, 5, 2) in millimeters
    pose: Tensor  # (N, 2) yaw and pitch in degrees

    def __getitem__(self, indices: Tensor) -> PortraitBatch:
        return PortraitBatch(*(column[indices] for column in (self.images, self.valid_mask, self.landmarks, self.pose)))

    def repeat(self, repeat_count: int) -> PortraitBatch:
        """Return the batch concatenated `repeat_count` times."""
        return self[torch.arange(len(self.pose)).repeat(repeat_count)]

    def detect_sunglasses(self) -> Tensor:
        """Return the mask of the faces whose eyes are much darker than the nose.

        The source images have no occlusion labels, so these faces must not be used as unoccluded examples.
        """
        eye_points = self.landmarks[:, :2] + torch.tensor([0, 9.0])
        nose_point = self.landmarks[:, 2:3] - torch.tensor([0, 8.0])
        grid = torch.cat([eye_points, nose_point], dim=1).mT[..., None] / (PORTRAIT_EXTENT_MM / 2)
        brightness = warp_images(resize_images(to_grayscale(self.images), 22), grid).flatten(1)
        return brightness[:, :2].amax(1) < 0.55 * brightness[:, 2]


def align_portraits(dataset: FaceDataset) -> PortraitBatch:
    """Warp every image of `dataset` to head coordinates."""
    grid = transform_points(dataset.head_to_image, make_grid(PORTRAIT_SIZE, PORTRAIT_EXTENT_MM))
    valid_mask = ((1.02 - grid.abs().amax(1, keepdim=True)) * 10).clamp(0, 1)
    images = warp_images(dataset.images / 255, grid, mode="bicubic").clamp(0, 1)
    return PortraitBatch(images, valid_mask, dataset.landmarks, dataset.pose)
