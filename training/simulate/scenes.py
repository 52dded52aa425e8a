"""The real scenes that `training.label_scenes` and `training.prepare` write, and crops of them.

Points are complex numbers x + iy, in the pixel coordinates of the original images.
"""

import cmath
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mien.geometry.head import MIRROR_ORDER, as_complex, fit_head
from training import label_scenes
from training.shards import read_shards
from training.simulate.ops import make_grid, sample_bernoulli, warp_images

SET_PROBABILITIES = {"masked": 0.5, "difficult": 0.3, "animals": 0.2}
"""The probability of sampling from each set of shards."""
HEAD_HEIGHT_MM = 172


@dataclass
class SceneCandidates:
    """The teacher detectors' face candidates, as (image_count, candidate_count) tensors."""

    probability: Tensor  # that the candidate is a face
    is_ignored: Tensor  # neither a positive nor a negative example
    is_animal: Tensor  # most weak candidates in an image of an animal are not its face
    center: Tensor  # of the box
    height: Tensor  # of the box
    landmarks: Tensor  # with a last axis of 5
    landmark_weight: Tensor  # the reliability of `landmarks`, in [0, 1]
    head_center: Tensor
    head_scale: Tensor  # complex: the magnitude is pixels per millimeter, and the phase is the roll

    def __getitem__(self, indices: Tensor | tuple[Tensor, Tensor]) -> SceneCandidates:
        return SceneCandidates(*(getattr(self, field.name)[indices] for field in fields(self)))


@dataclass
class CropWindows:
    """Rotated squares, as (image_count, window_count) tensors.

    Window coordinates x and y in [-1, 1] map to `center` + `half_size` * (x + iy), with x negated if `is_mirrored`.
    The phase of the complex `half_size` is the window's rotation.
    """

    center: Tensor
    half_size: Tensor
    is_mirrored: Tensor

    @classmethod
    def with_random_mirroring(cls, center: Tensor, half_size: Tensor) -> CropWindows:
        """Return windows at `center` with `half_size`, each mirrored with probability 0.5."""
        return cls(center, half_size, sample_bernoulli(center.numel(), 0.5).view(center.shape))

    def project_points(self, points: Tensor) -> Tensor:
        """Map (image_count, K) `points` to window coordinates. Each image must have exactly one window."""
        projected = (points - self.center) / self.half_size
        return torch.where(self.is_mirrored, -projected.conj(), projected)

    def project_landmarks(self, landmarks: Tensor) -> Tensor:
        """Map `landmarks` to window coordinates, and swap left and right in mirrored windows."""
        projected = self.project_points(landmarks.flatten(1)).view(landmarks.shape)
        return torch.where(self.is_mirrored[..., None], projected[..., MIRROR_ORDER], projected)


def _derive_labels(set_name: str, faces: np.ndarray) -> list[np.ndarray]:
    """Return the fields of `SceneCandidates` for the stored `faces` array of the set `set_name`.

    The confidence thresholds were chosen by inspecting contact sheets of each set.
    """
    confidence = faces[..., label_scenes.CONFIDENCE]
    height = faces[..., label_scenes.HEIGHT]
    center = as_complex(faces[..., label_scenes.CENTER])
    landmarks = as_complex(faces[..., label_scenes.LANDMARKS].reshape(*confidence.shape, 5, 2))
    if set_name == "masked":  # the teachers were not trained on masks, and score them low
        probability = ((confidence - 0.15) / 0.4).clip(0, 1)
        is_ignored = (confidence > 0.15) & (confidence < 0.4)
    elif set_name == "difficult":  # each image shows a face, but the teachers may not have located it
        probability = (confidence > 0.35).astype(np.float32)
        is_ignored = (height > 0) & (probability == 0)
    else:  # a few images of animals also show a person
        probability = np.zeros_like(confidence)
        is_ignored = confidence > 0.87

    distances = abs(center[:, :, None] - center[:, None])
    max_height = np.maximum(height[:, :, None], height[:, None])
    has_similar_size = np.minimum(height[:, :, None], height[:, None]) > 0.4 * max_height
    overlaps_face = (distances < 0.35 * max_height) & has_similar_size & ((probability > 0) | is_ignored)[:, None]
    is_unique = ~np.tril(overlaps_face, -1).any(axis=2)
    height = height * is_unique
    probability = probability * is_unique
    is_ignored = is_ignored & is_unique

    agreement = ((0.08 - faces[..., label_scenes.LANDMARK_STD]) / 0.055).clip(0, 1)
    landmark_weight = agreement * (probability == 1) * (height / 40).clip(0.3, 1)
    landmark_weight *= 0.3 if set_name == "masked" else 1  # landmarks under a mask are unreliable
    head_center = center.copy()
    head_scale = height / HEAD_HEIGHT_MM + 0j
    for index in zip(*np.nonzero((confidence > 0.2) & (height > 0)), strict=True):
        transform = fit_head(faces[index][label_scenes.LANDMARKS].reshape(5, 2)).crop_transform
        if 0.7 < abs(transform.scale) / abs(head_scale[index]) < 1.4:
            head_center[index] = transform.centre
            head_scale[index] = transform.scale
        else:
            landmark_weight[index] = 0
            head_scale[index] *= cmath.rect(1, cmath.phase(transform.scale))
    is_animal = (confidence > 0.3) & (set_name == "animals")
    return [probability, is_ignored, is_animal, center, height, landmarks, landmark_weight, head_center, head_scale]


def _to_tensor(array: np.ndarray) -> Tensor:
    return torch.tensor(array, dtype={"c": torch.complex64, "b": torch.bool}.get(array.dtype.kind, torch.float32))


class SceneDataset:
    """All sets of `SET_PROBABILITIES`, loaded from `shard_directory`."""

    def __init__(self, shard_directory: Path) -> None:
        sets = {name: read_shards(shard_directory, name) for name in SET_PROBABILITIES}
        self.images = torch.cat([torch.as_tensor(columns["picture"]) for columns in sets.values()]).permute(0, 3, 1, 2)
        self.original_sizes = _to_tensor(np.concatenate([as_complex(columns["size"]) for columns in sets.values()]))
        labels = [_derive_labels(name, columns["faces"]) for name, columns in sets.items()]
        self.candidates = SceneCandidates(*(_to_tensor(np.concatenate(field)) for field in zip(*labels, strict=True)))
        counts = torch.tensor([len(columns["size"]) for columns in sets.values()])
        self.sampling_weights = (torch.tensor([*SET_PROBABILITIES.values()]) / counts).repeat_interleave(counts)
        self.has_animals = torch.tensor([name == "animals" for name in sets]).repeat_interleave(counts)

    def sample_image_indices(self, image_count: int) -> Tensor:
        """Sample `image_count` image indices, with replacement."""
        return torch.multinomial(self.sampling_weights, image_count, replacement=True)

    def sample_points(self, image_indices: Tensor, point_count: int) -> Tensor:
        """Sample `point_count` uniform points in each image of `image_indices`."""
        sizes = self.original_sizes[image_indices, None]
        shape = (len(image_indices), point_count)
        return torch.complex(sizes.real * torch.rand(shape), sizes.imag * torch.rand(shape))

    def extract_crops(self, image_indices: Tensor, windows: CropWindows, size: int) -> tuple[Tensor, Tensor]:
        """Crop `windows` from the images of `image_indices`, at `size` pixels.

        Returns:
            The crops, which replicate the image border as the engine does, and the mask of the pixels inside the image.
        """
        x, y = make_grid(size, 2)[0]
        center, half_size, is_mirrored = (field[..., None, None] for field in vars(windows).values())
        points = (center + (0.5 + 0.5j) + half_size * torch.complex(torch.where(is_mirrored, -x, x), y)).flatten(1, 2)
        scale = 2 / torch.view_as_real(self.original_sizes[image_indices])
        grid = torch.view_as_real(points) * scale[:, None, None] - 1
        crops = warp_images(self.images[image_indices] / 255, grid.permute(0, 3, 1, 2))
        valid_mask = grid.abs().amax(3) < 1
        return crops.unflatten(2, (-1, size)).transpose(1, 2).flatten(0, 1), valid_mask.view(-1, 1, size, size)


def sample_rotations(*shape: int, upright_fraction: float) -> Tensor:
    """Return unit complex numbers of `shape`, of which `upright_fraction` are near 1.

    Half of the rest are near a multiple of 90 degrees, and half are uniform.
    """
    jitter = torch.randn(shape) * 0.2
    is_rotated = torch.rand(shape) > upright_fraction
    quarter_turns = torch.where(torch.rand(shape) < 0.5, torch.randint(1, 4, shape), torch.rand(shape) * 4)
    return torch.polar(torch.ones(shape), jitter + quarter_turns * (torch.pi / 2) * is_rotated)
