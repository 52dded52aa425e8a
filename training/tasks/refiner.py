"""Train the refiner, which predicts face probability, landmarks and conditions from a coarse or an aligned crop.

Simulated portraits supervise precise landmarks and the conditions. Real scenes provide unposed faces and hard
negatives.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mien.detection.refiner import (
    ALIGNED_FACE_COLUMN,
    ANIMAL_COLUMN,
    BLUR_COLUMN,
    CROP_MILLIMETRES,
    CROP_SIZE,
    FACE_COLUMN,
    LANDMARK_COLUMNS,
    NOISE_COLUMN,
    OCCLUSION_COLUMNS,
    OUTPUT_COLUMN_COUNT,
    SHADOW_COLUMN,
)
from mien.geometry.head import MEAN_LANDMARKS
from training.nets.convnets import RefinerNet
from training.simulate import lighting
from training.simulate.camera import apply_tone_curve
from training.simulate.detection_augmentation import FACE_DEGRADATIONS, degrade_in_place, overlap_crops, truncate_crops
from training.simulate.ops import (
    crop_center,
    make_similarity,
    resize_images,
    sample_backgrounds,
    sample_bernoulli,
    sample_indices,
    sample_log_uniform,
    sample_uniform,
    warp_images,
)
from training.simulate.scenes import HEAD_HEIGHT_MM, CropWindows, SceneDataset, sample_rotations
from training.simulate.simulator import sample_crop_transforms, simulate_capture
from training.tasks.base import TrainingPaths, autocast_bfloat16, to_channels_last
from training.tasks.replay import ReplayTask

_RENDER_SIZE = 96
_HALF_EXTENT_MM = CROP_MILLIMETRES / 2
_MIN_FACE_HEIGHT = 11  # pixels; smaller real faces are not sampled
_MINING_WINDOW_COUNT = 16  # per image, in hard negative mining
_EYE_TO_MOUTH_MM = float(MEAN_LANDMARKS[3, 1] - MEAN_LANDMARKS[0, 1])
_CONDITION_COLUMNS = slice(OCCLUSION_COLUMNS.start, ALIGNED_FACE_COLUMN)
_SCENE_LANDMARK_WEIGHT = 0.4  # relative to portraits, which are labeled at a much higher resolution
_MIN_LANDMARK_WEIGHT = 0.15  # unsupervised, the landmarks of a hard face drift off the face


class RefinerExamples(NamedTuple):
    """Crops with one target and one loss weight per output column. A weight of 0 marks an unknown target."""

    images: Tensor
    targets: Tensor
    weights: Tensor

    @classmethod
    def from_negatives(cls, images: Tensor) -> RefinerExamples:
        """Label `images` as containing no face."""
        targets, weights = torch.zeros(2, len(images), OUTPUT_COLUMN_COUNT)
        weights[:, [FACE_COLUMN, ALIGNED_FACE_COLUMN, ANIMAL_COLUMN]] = 1
        return cls(images, targets, weights)

    @classmethod
    def from_faces(
        cls, images: Tensor, probability: Tensor, landmarks: Tensor, landmark_weight: Tensor, aligned_count: int
    ) -> RefinerExamples:
        """Label `images` with `probability` and with `landmarks` at `landmark_weight`.

        The first `aligned_count` crops are aligned, and the rest are coarse.
        """
        _, targets, weights = cls.from_negatives(images)
        targets[:, FACE_COLUMN] = probability
        targets[:, ALIGNED_FACE_COLUMN] = probability
        targets[:, LANDMARK_COLUMNS] = landmarks.flatten(1)
        weights[:, LANDMARK_COLUMNS] = landmark_weight[:, None]
        weights[aligned_count:, LANDMARK_COLUMNS] *= 0.3
        weights[aligned_count:, ALIGNED_FACE_COLUMN] = (probability[aligned_count:] == 0).float()
        return cls(images, targets, weights)


def _sample_coarse_transforms(crop_count: int) -> Tensor:
    """Return `crop_count` crop transforms with the error of a detector's box."""
    angle = sample_rotations(crop_count, upright_fraction=0.8).angle()
    scale = _HALF_EXTENT_MM * sample_log_uniform(crop_count, 0.7, 1.45).flatten()
    return make_similarity(scale, angle, torch.randn(crop_count, 2) * 14)


def _sample_negative_transforms(crop_count: int) -> Tensor:
    """Return `crop_count` transforms of crops that show a single facial feature or the area next to the face."""
    is_feature = sample_bernoulli(crop_count, 0.8)
    direction = sample_uniform(crop_count, -3.15, 3.15)
    distance = torch.where(is_feature, sample_uniform(crop_count, 0, 95), sample_uniform(crop_count, 125, 160))
    scale = torch.where(is_feature, sample_log_uniform(crop_count, 0.1, 0.38), sample_log_uniform(crop_count, 0.4, 0.8))
    angle = sample_uniform(crop_count, -3.15, 3.15) * sample_bernoulli(crop_count, 0.5)
    translation = torch.cat([direction.cos(), direction.sin()], dim=1) * distance
    return make_similarity(_HALF_EXTENT_MM * scale, angle, translation)


class RefinerTask(ReplayTask):
    """Trains on simulated portraits, the teachers' candidates in real scenes, and mined hard negatives."""

    batch_size = 128
    learning_rate = 6e-4
    use_soap = True
    batches_per_generation = 4
    reuse_count = 5
    buffer_size = 48

    def __init__(self, paths: TrainingPaths) -> None:
        super().__init__(paths)
        self.network = RefinerNet()
        self.scenes = SceneDataset(paths.shards)
        candidates = self.scenes.candidates
        is_usable = (candidates.height >= _MIN_FACE_HEIGHT) & ~candidates.is_ignored
        size_weight = is_usable * (candidates.height / 32).clamp(max=1) ** 1.5
        # Faces with unreliable landmarks are the hard ones, so they are oversampled.
        difficulty = torch.where(candidates.probability > 0, 2 - candidates.landmark_weight, 1.2)
        weights = self.scenes.sampling_weights[:, None] * size_weight * difficulty
        self._candidate_weights = (weights * (1 + self.scenes.has_animals[:, None])).flatten()

    def _generate_portrait_examples(
        self, aligned_count: int, coarse_count: int, negative_count: int
    ) -> list[RefinerExamples]:
        """Return `aligned_count` + `coarse_count` simulated faces and `negative_count` crops that miss the face.

        The total must be even.
        """
        face_count = aligned_count + coarse_count
        total_count = face_count + negative_count
        portraits = self.sample_portraits(total_count // 2).repeat(2)
        transforms = [
            sample_crop_transforms(aligned_count, CROP_MILLIMETRES, jitter=2.2),
            _sample_coarse_transforms(coarse_count),
            _sample_negative_transforms(negative_count),
        ]
        rendered = self.simulator.render_faces(portraits, torch.cat(transforms), _RENDER_SIZE, rotated_fraction=0.15)
        views = rendered.views
        backgrounds = sample_backgrounds(self.simulator.backgrounds, total_count, _RENDER_SIZE)
        fill = backgrounds * sample_bernoulli(total_count, 0.7)
        images = views.images.lerp(fill, (1 - views.valid_mask) * sample_bernoulli(total_count, 0.7))

        ones = torch.ones(face_count)
        faces = RefinerExamples.from_faces(images[:face_count], ones, views.landmarks[:face_count], ones, aligned_count)
        occlusion = warp_images(resize_images(rendered.occlusion_mask, 24), views.landmarks.mT[..., None]).flatten(1)
        faces.targets[:, OCCLUSION_COLUMNS] = (occlusion[:face_count] > 0.5).float()
        faces.targets[:, SHADOW_COLUMN] = rendered.is_side_lit[:face_count]
        faces.weights[:aligned_count, _CONDITION_COLUMNS] = 1
        faces.weights[:, OCCLUSION_COLUMNS] *= ~portraits.detect_sunglasses()[:face_count, None]

        overlap_indices = sample_indices(face_count, 0.15)
        face_centers = views.landmarks[overlap_indices].mean(1)
        faces.images[overlap_indices] = overlap_crops(faces.images[overlap_indices], face_centers)
        faces.weights[overlap_indices, OCCLUSION_COLUMNS] = 0
        return [faces, RefinerExamples.from_negatives(images[face_count:])]

    def _generate_scene_examples(self, aligned_count: int, coarse_count: int) -> RefinerExamples:
        """Return `aligned_count` + `coarse_count` crops of the teachers' true and false candidates."""
        total_count = aligned_count + coarse_count
        flat_indices = torch.multinomial(self._candidate_weights, total_count, replacement=True)
        image_indices, candidate_indices = torch.unravel_index(flat_indices, self.scenes.candidates.probability.shape)
        candidates = self.scenes.candidates[image_indices, candidate_indices]
        aligned_transforms = sample_crop_transforms(aligned_count, CROP_MILLIMETRES, jitter=2.6)
        transforms = torch.cat([aligned_transforms, _sample_coarse_transforms(coarse_count)])
        half_size = torch.complex(*transforms[:, :, 0].T) * candidates.head_scale
        translation = torch.complex(*transforms[:, :, 2].T) * candidates.head_scale
        # The engine centers its first crop on the detector's box, which in a profile is offset from the head center.
        center = torch.cat([candidates.head_center[:aligned_count], candidates.center[aligned_count:]])
        windows = CropWindows.with_random_mirroring((center + translation)[:, None], half_size[:, None])

        images, valid_mask = self.scenes.extract_crops(image_indices, windows, _RENDER_SIZE)
        images = images * (valid_mask | sample_bernoulli(total_count, 0.8))
        shadow_indices = sample_indices(total_count, 0.1)
        images[shadow_indices] = lighting.add_cast_shadows(images[shadow_indices])
        landmarks = torch.view_as_real(windows.project_landmarks(candidates.landmarks[:, None]))[:, 0]
        overlap_indices = sample_indices(total_count, 0.2)
        images[overlap_indices] = overlap_crops(images[overlap_indices], landmarks[overlap_indices].mean(1))

        min_weight = _MIN_LANDMARK_WEIGHT * candidates.probability**2
        landmark_weight = _SCENE_LANDMARK_WEIGHT * torch.maximum(candidates.landmark_weight, min_weight)
        examples = RefinerExamples.from_faces(images, candidates.probability, landmarks, landmark_weight, aligned_count)
        examples.targets[:, ANIMAL_COLUMN] = candidates.is_animal.float()
        examples.weights[:, ANIMAL_COLUMN] = (candidates.is_animal | ~self.scenes.has_animals[image_indices]).float()
        return examples

    def _predict(self, images: Tensor) -> Tensor:
        """Run the network in evaluation mode on `images`, after tone mapping."""
        self.network.eval()
        with autocast_bfloat16():
            outputs: Tensor = self.network(to_channels_last(apply_tone_curve(images)[0]))
        self.network.train()
        return outputs

    def _score_windows(self, image_indices: Tensor, windows: CropWindows) -> tuple[Tensor, Tensor]:
        """Run the network on `windows` in the scenes of `image_indices`.

        Returns:
            The face logit of each window, or -inf if it may contain a real face, and its landmarks in the image.
        """
        crops, _ = self.scenes.extract_crops(image_indices, windows, CROP_SIZE)
        outputs = self._predict(crops).view(*windows.center.shape, -1)
        candidates = self.scenes.candidates[image_indices]
        heights = candidates.height[:, None]
        size_ratio = windows.half_size.abs()[..., None] * (HEAD_HEIGHT_MM / _HALF_EXTENT_MM) / heights
        distance = (windows.center[..., None] - candidates.center[:, None]).abs() / heights
        is_matched = (distance < 0.65 * size_ratio.clamp(min=1)) & (size_ratio > 0.4) & (size_ratio < 2.5)
        may_contain_face = (is_matched & ((candidates.probability > 0) | candidates.is_ignored)[:, None]).any(2)
        window_landmarks = torch.view_as_complex(outputs[..., LANDMARK_COLUMNS].unflatten(2, (5, 2)).contiguous())
        landmarks = windows.center[..., None] + windows.half_size[..., None] * window_landmarks
        logits = outputs[..., ALIGNED_FACE_COLUMN] + outputs[..., FACE_COLUMN]
        return logits.masked_fill(may_contain_face, -torch.inf), landmarks

    def _mine_scene_negatives(self, example_count: int) -> RefinerExamples:
        """Return the `example_count` face-free windows with the highest face logits.

        As in the engine, the top windows are realigned to their predicted landmarks and scored again.
        """
        image_indices = self.scenes.sample_image_indices(example_count)
        diagonal = self.scenes.original_sizes[image_indices, None].abs()
        half_size = diagonal * sample_log_uniform(example_count, 0.03, 0.4, _MINING_WINDOW_COUNT).flatten(1)
        is_mirrored = torch.zeros(example_count, _MINING_WINDOW_COUNT, dtype=torch.bool)
        center = self.scenes.sample_points(image_indices, _MINING_WINDOW_COUNT)
        rotations = sample_rotations(example_count, _MINING_WINDOW_COUNT, upright_fraction=0.75)
        initial = CropWindows(center, half_size * rotations, is_mirrored)
        logits, landmarks = self._score_windows(image_indices, initial)

        realigned_count = _MINING_WINDOW_COUNT // 4
        top_landmarks = landmarks.take_along_dim(logits.topk(realigned_count).indices[..., None], dim=1)
        eye_to_mouth = top_landmarks[..., 3:].mean(2) - top_landmarks[..., :2].mean(2)
        magnitude = (eye_to_mouth.abs() * _HALF_EXTENT_MM / _EYE_TO_MOUTH_MM).clamp(min=6)
        half_size = torch.polar(magnitude, eye_to_mouth.angle() - torch.pi / 2)
        realigned = CropWindows(top_landmarks.mean(2), half_size, is_mirrored[:, :realigned_count])
        logits = torch.cat([logits, self._score_windows(image_indices, realigned)[0]], dim=1)

        top_indices = torch.unravel_index(logits.flatten().topk(example_count).indices, logits.shape)
        center = torch.cat([initial.center, realigned.center], 1)[top_indices]
        half_size = torch.cat([initial.half_size, realigned.half_size], 1)[top_indices]
        windows = CropWindows.with_random_mirroring(center[:, None], half_size[:, None])
        image_indices = image_indices[top_indices[0]]
        images, valid_mask = self.scenes.extract_crops(image_indices, windows, _RENDER_SIZE)
        examples = RefinerExamples.from_negatives(images * (valid_mask | sample_bernoulli(example_count, 0.8)))
        # In an animal image, the window may or may not contain the animal.
        examples.weights[:, ANIMAL_COLUMN] = (~self.scenes.has_animals[image_indices]).float()
        return examples

    def _mine_background_negatives(self, example_count: int) -> RefinerExamples:
        """Return the `example_count` background crops with the highest face logits, out of eight times as many."""
        backgrounds = sample_backgrounds(self.simulator.backgrounds, 8 * example_count, CROP_SIZE)
        top_indices = self._predict(backgrounds)[:, ALIGNED_FACE_COLUMN].topk(example_count).indices
        return RefinerExamples.from_negatives(resize_images(backgrounds[top_indices], _RENDER_SIZE).clamp(0, 1))

    def generate_examples(self, example_count: int) -> list[Tensor]:
        unit_count = example_count // 32
        subsets = [
            *self._generate_portrait_examples(8 * unit_count, 3 * unit_count, unit_count),
            self._generate_scene_examples(10 * unit_count, 6 * unit_count),
            self._mine_scene_negatives(3 * unit_count),
            self._mine_background_negatives(unit_count),
        ]
        images, targets, weights = (torch.cat(field) for field in zip(*subsets, strict=True))
        is_degraded = degrade_in_place(images, self.simulator.backgrounds, FACE_DEGRADATIONS, 0.24)
        resolutions = (0.3, 0.5, 0.67, 1, 1, 1)
        captured = simulate_capture(images, blur_fraction=0.17, noise_fraction=0.2, resolutions=resolutions)
        images = resize_images(captured.images, CROP_SIZE)
        noiseless = resize_images(captured.noiseless, CROP_SIZE)

        truncated_indices = sample_indices(len(images), 0.12)
        face_centers = targets[truncated_indices, LANDMARK_COLUMNS].view(-1, 5, 2).mean(1)
        stacked = torch.cat([images[truncated_indices], noiseless[truncated_indices]], dim=1)
        images[truncated_indices], noiseless[truncated_indices] = truncate_crops(stacked, face_centers).chunk(2, dim=1)
        weights[truncated_indices, LANDMARK_COLUMNS] *= 0.5

        images, noiseless = apply_tone_curve(images, noiseless)
        targets[:, BLUR_COLUMN] = captured.blur * CROP_MILLIMETRES / 4
        targets[:, NOISE_COLUMN] = crop_center(images - noiseless).flatten(1).std(1) * 10
        weights[:, [BLUR_COLUMN, NOISE_COLUMN]] *= ~is_degraded[:, None]
        return [images, targets, weights]

    def compute_losses(self, batch: list[Tensor]) -> dict[str, Tensor]:
        images, targets, weights = batch
        with autocast_bfloat16():
            outputs = self.network(to_channels_last(images))
        entropies = functional.binary_cross_entropy_with_logits(outputs, targets.clamp(0, 1), weights, reduction="none")
        regression_errors = functional.smooth_l1_loss(outputs, targets, beta=0.15, reduction="none") * weights
        landmark_errors = ((outputs - targets) * weights)[:, LANDMARK_COLUMNS].view(-1, 5, 2).norm(dim=2)
        return {
            "face": 0.7 * entropies[:, FACE_COLUMN].mean(),
            "aligned_face": 3 * entropies[:, ALIGNED_FACE_COLUMN].mean(),
            "animal": 1.5 * entropies[:, ANIMAL_COLUMN].mean(),
            "landmarks": 38 * landmark_errors.mean(),
            "occlusion": 3 * entropies[:, OCCLUSION_COLUMNS].mean(),
            "blur_and_noise": (regression_errors[:, BLUR_COLUMN] + regression_errors[:, NOISE_COLUMN]).mean(),
            "shadow": 0.45 * entropies[:, SHADOW_COLUMN].mean(),
        }
