"""Datasets loaded from the shards of `training.prepare` onto PyTorch's default device."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mien.geometry.head import MIRROR_ORDER, as_complex, as_points, fit_head
from training.shards import read_shards

CFP_HOLDOUT_INTERVAL = 8
"""CFP people whose number is a multiple of this are held out of training, for validation and calibration."""


def load_backgrounds(shard_directory: Path) -> Tensor:
    """Return the face-free scenes in `shard_directory` as (N, 3, H, W) uint8."""
    return torch.as_tensor(read_shards(shard_directory, "scenes")["picture"]).permute(0, 3, 1, 2)


@dataclass
class FaceDataset:
    """Labeled face images. Head coordinates are mirrored where necessary, so that yaw is non-negative."""

    images: Tensor  # (N, 3, H, W) uint8
    head_to_image: Tensor  # (N, 2, 3): head coordinates in millimeters -> `grid_sample` coordinates in [-1, 1]
    landmarks: Tensor  # (N, 5, 2) in millimeters
    pose: Tensor  # (N, 2) yaw and pitch in degrees
    person_ids: Tensor  # CFP's person number; each FairFace image has a unique negative ID
    group_ids: Tensor  # indices into the sorted group names

    def __len__(self) -> int:
        return len(self.person_ids)

    def __getitem__(self, indices: Tensor) -> FaceDataset:
        return FaceDataset(*(getattr(self, field.name)[indices] for field in fields(self)))

    def __add__(self, other: FaceDataset) -> FaceDataset:
        names = [field.name for field in fields(self)]
        return FaceDataset(*(torch.cat([getattr(self, name), getattr(other, name)]) for name in names))


def load_face_dataset(shard_directory: Path, set_name: str) -> FaceDataset:
    """Load the set `set_name` from `shard_directory`, and fit a head pose to each face."""
    columns = read_shards(shard_directory, set_name)
    matrices = []
    landmarks = []
    poses = []
    for image_landmarks, image_size in zip(columns["landmarks"], columns["size"], strict=True):
        head = fit_head(image_landmarks)
        scale = head.transform.scale
        center = head.transform.centre
        matrix = np.array([[scale.real, -scale.imag, center.real + 0.5], [scale.imag, scale.real, center.imag + 0.5]])
        head_landmarks = as_points((as_complex(image_landmarks) - center) / scale)
        if head.yaw < 0:
            matrix[:, 0] *= -1
            head_landmarks = head_landmarks[MIRROR_ORDER] * [-1, 1]
        matrices.append(matrix * 2 / image_size[:, None] - [0, 0, 1])
        landmarks.append(head_landmarks)
        poses.append((abs(head.yaw), head.pitch))
    person_ids = np.where(columns["person"] < 0, -1 - np.arange(len(poses)), columns["person"])
    return FaceDataset(
        images=torch.as_tensor(columns["picture"]).permute(0, 3, 1, 2),
        head_to_image=torch.tensor(np.array(matrices), dtype=torch.float32),
        landmarks=torch.tensor(np.array(landmarks), dtype=torch.float32),
        pose=torch.tensor(poses),
        person_ids=torch.tensor(person_ids),
        group_ids=torch.tensor(np.unique(columns["group"], return_inverse=True)[1]),
    )


def load_cfp_training_set(shard_directory: Path) -> FaceDataset:
    """Load CFP from `shard_directory`, without the held-out people."""
    dataset = load_face_dataset(shard_directory, "cfp")
    return dataset[dataset.person_ids % CFP_HOLDOUT_INTERVAL != 0]
