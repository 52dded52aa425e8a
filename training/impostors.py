"""The images that the built-in score model is fitted on: people of all ages, in clean, hard and shared conditions."""

from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from training.data import FaceDataset, load_face_dataset
from training.simulate.fixed_cameras import photograph_groups
from training.simulate.portraits import align_portraits
from training.simulate.simulator import Simulator

_COHORT_ADULT_COUNT = 4000
_COHORT_CHILD_COUNT = 2000
_IMPOSTOR_CHILD_COUNT = 1200
_DEGRADED_GROUP_COUNT = 5
_DEGRADED_GROUP_SIZE = 32
_DEGRADATIONS_PER_GROUP = 13
_CAMERA_COUNT = 112
_CAMERA_GROUP_SIZE = 28
_CAMERAS_PER_BATCH = 56
_LENS_COUNT = 32
_POSE_GROUP_SIZE = 56
_BATCH_SIZE = 128
_GROUP_ID_STRIDE = 100
_CFP_GROUP_ID = _GROUP_ID_STRIDE
FIRST_CHILD_GROUP_ID = 2 * _GROUP_ID_STRIDE


class Sharing(Enum):
    """What all the images of a batch have in common. A pose counts as a degradation."""

    NOTHING = auto()
    DEGRADATION = auto()
    CAMERA = auto()


class ImageBatch(NamedTuple):
    """Images in 0..1, with the person and the population of each."""

    images: Tensor
    person_ids: Tensor
    population_ids: Tensor
    sharing: Sharing = Sharing.NOTHING


class CalibrationImages:
    """Renders the faces in `shard_directory` with `simulator`. No person is both in the cohort and an impostor."""

    def __init__(self, shard_directory: Path, simulator: Simulator) -> None:
        self._simulator = simulator
        children = load_face_dataset(shard_directory, "children")
        # The youngest children are few, and the hardest to tell apart.
        weights = 1 / children.group_ids.bincount()[children.group_ids].float()
        children = children[torch.multinomial(weights, _COHORT_CHILD_COUNT + _IMPOSTOR_CHILD_COUNT)]
        children = children[torch.randperm(len(children))]
        cohort_adults = load_face_dataset(shard_directory, "train")[torch.arange(_COHORT_ADULT_COUNT)]
        self._cohort = _concatenate([cohort_adults, children[torch.arange(_IMPOSTOR_CHILD_COUNT, len(children))]])

        # The other half of the validation set is held out for the error by group.
        validation = load_face_dataset(shard_directory, "val")
        cfp = load_face_dataset(shard_directory, "cfp")
        cfp.group_ids[:] = 0
        adults = [validation[torch.arange(0, len(validation), 2)], cfp[torch.arange(0, len(cfp), 4)]]
        self._impostors = _concatenate([*adults, children[torch.arange(_IMPOSTOR_CHILD_COUNT)]])
        self._adults = self._impostors[torch.arange(len(self._impostors) - _IMPOSTOR_CHILD_COUNT)]

    def iterate_cohort(self) -> Iterator[ImageBatch]:
        """Yield the cohort's faces: a third each as stored, with filled borders, and in hard images."""
        original, clean, hard = (self._cohort[indices] for indices in torch.randperm(len(self._cohort)).chunk(3))
        yield from self._iterate_independent(original, clean, hard)

    def iterate_impostors(self) -> Iterator[ImageBatch]:
        """Yield every impostor in a good image and most in a hard one, then the groups that share a capture."""
        order = torch.randperm(len(self._impostors))
        original, clean = (self._impostors[indices] for indices in order.chunk(2))
        yield from self._iterate_independent(original, clean, self._adults + self._impostors[order[:600]])
        yield from self._iterate_pose_groups()
        yield from self._iterate_degraded_groups()
        yield from self._iterate_camera_groups()
        yield from self._iterate_lens_groups()

    def _iterate_independent(
        self, original: FaceDataset, clean: FaceDataset, hard: FaceDataset
    ) -> Iterator[ImageBatch]:
        for faces in _split(original):
            yield ImageBatch(faces.images / 255, faces.person_ids, faces.group_ids)
        for dataset, render in ((clean, self._simulator.make_clean_images), (hard, self._simulator.make_hard_images)):
            for faces in _split(dataset):
                yield ImageBatch(render(align_portraits(faces)), faces.person_ids, faces.group_ids)

    def _iterate_pose_groups(self) -> Iterator[ImageBatch]:
        """Yield real profiles, and the real heads that look furthest up and down."""
        yaw, pitch = self._adults.pose.unbind(1)
        profile_rank = yaw + 30 * (self._adults.group_ids == _CFP_GROUP_ID)
        groups = list(profile_rank.topk(2 * _POSE_GROUP_SIZE).indices.split(_POSE_GROUP_SIZE))
        groups += [(sign * pitch * (yaw < 30)).topk(_POSE_GROUP_SIZE).indices for sign in (1, -1)]
        for indices in groups:
            faces = self._adults[indices]
            yield ImageBatch(faces.images / 255, faces.person_ids, faces.group_ids, Sharing.DEGRADATION)

    def _iterate_degraded_groups(self) -> Iterator[ImageBatch]:
        for _ in range(_DEGRADED_GROUP_COUNT):
            faces = self._adults[torch.randperm(len(self._adults))[:_DEGRADED_GROUP_SIZE]]
            for images in self._simulator.make_shared_degradation_sets(align_portraits(faces), _DEGRADATIONS_PER_GROUP):
                yield ImageBatch(images, faces.person_ids, faces.group_ids, Sharing.DEGRADATION)

    def _iterate_camera_groups(self) -> Iterator[ImageBatch]:
        """Yield near-frontal people in front of one camera. Every second group is drawn from one population."""
        frontal = self._adults[(self._adults.pose[:, 0] < 30).nonzero()[:, 0]]
        for _ in range(_CAMERA_COUNT // _CAMERAS_PER_BATCH):
            populations = frontal.group_ids[torch.randint(len(frontal), (_CAMERAS_PER_BATCH, 1))]
            is_preferred = frontal.group_ids == populations
            is_preferred[::2] = False
            members = (torch.rand(is_preferred.shape) + is_preferred).topk(_CAMERA_GROUP_SIZE).indices
            portraits = align_portraits(frontal[members.flatten()])
            groups = photograph_groups(self._simulator, portraits, _CAMERAS_PER_BATCH)
            for images, indices in zip(groups, members, strict=True):
                yield ImageBatch(images, frontal.person_ids[indices], frontal.group_ids[indices], Sharing.CAMERA)

    def _iterate_lens_groups(self) -> Iterator[ImageBatch]:
        """Yield people who share a wide lens alone. In a camera's group, the style margin already covers the lens."""
        members = torch.rand(_LENS_COUNT, len(self._adults)).topk(_DEGRADED_GROUP_SIZE).indices
        portraits = align_portraits(self._adults[members.flatten()])
        groups = photograph_groups(self._simulator, portraits, _LENS_COUNT, lens_only=True)
        for images, indices in zip(groups, members, strict=True):
            faces = self._adults[indices]
            yield ImageBatch(images, faces.person_ids, faces.group_ids, Sharing.DEGRADATION)


def _concatenate(datasets: list[FaceDataset]) -> FaceDataset:
    """Join `datasets`, offsetting their IDs so that no two share a person or a group."""
    for index, dataset in enumerate(datasets):
        dataset.person_ids = dataset.person_ids + index * 10**6
        dataset.group_ids = dataset.group_ids + index * _GROUP_ID_STRIDE
    return sum(datasets[1:], datasets[0])


def _split(dataset: FaceDataset) -> Iterator[FaceDataset]:
    for indices in torch.arange(len(dataset)).split(_BATCH_SIZE):
        yield dataset[indices]
