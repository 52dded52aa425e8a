"""Distil the published network: a degraded view of a face must get the teacher's embedding of the bare face."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from mien.inference.runtime import WEIGHTS_DIRECTORY
from training.nets.mobilefacenet import EMBEDDING_SIZE, INPUT_SIZE, MobileFaceNet
from training.nets.onnx_module import OnnxModule
from training.nets.projection import EmbeddingProjection
from training.simulate import lighting, occlusions
from training.simulate.camera import apply_sharpening, apply_tone_curve
from training.simulate.degradations import apply_degradations, erase_regions
from training.simulate.heads import SurfaceMaps
from training.simulate.lens import distort_crops
from training.simulate.morphing import splice_portraits
from training.simulate.ops import (
    crop_center,
    make_grid,
    sample_backgrounds,
    sample_indices,
    to_grayscale,
    transform_points,
    warp_images,
)
from training.simulate.portraits import PORTRAIT_EXTENT_MM, PortraitBatch, align_portraits
from training.simulate.simulator import sample_crop_transforms, simulate_capture
from training.simulate.views import ALIGNED_EXTENT_MM, FaceViews, align_crop_transforms, render_views
from training.tasks.base import TrainingPaths, TrainingTask, autocast_bfloat16, to_channels_last

GROUP_SIZE = 4
"""The number of people who share each degradation."""
_MEMORY_BANK_SIZE = 16384
_WHITENING_FACE_COUNT = 4000
_INFERENCE_BATCH_SIZE = 32
_MAX_FRONTAL_YAW = 40


def make_clean_crops(faces: PortraitBatch, jitter: float) -> tuple[Tensor, Tensor]:
    """Return aligned crops of `faces` with an alignment `jitter`, and masks of the pixels inside their photographs."""
    crop = align_crop_transforms(sample_crop_transforms(len(faces.pose), ALIGNED_EXTENT_MM, jitter), faces.landmarks)
    grid = transform_points(crop, make_grid(INPUT_SIZE, 2)) / (PORTRAIT_EXTENT_MM / 2)
    return warp_images(faces.images, grid), warp_images(faces.valid_mask, grid, padding="zeros")


def _measure_sharpness(images: Tensor) -> Tensor:
    luma = to_grayscale(crop_center(images) / 255)
    return luma.diff(n=2, dim=2).flatten(1).abs().mean(1) / (luma.flatten(1).std(1) + 0.03)


def load_teacher(paths: TrainingPaths) -> MobileFaceNet:
    """Return the published network of `paths`, frozen."""
    return MobileFaceNet(paths.embedder).eval().requires_grad_(False)


def compute_embeddings(network: Callable[[Tensor], tuple[Tensor, ...]], crops: Tensor) -> Tensor:
    """Return the L2-normalised embeddings that `network` gives `crops`."""
    with autocast_bfloat16():
        return functional.normalize(network(to_channels_last(crops))[0].float())


class EmbedderTask(TrainingTask):
    """A row of a batch is `GROUP_SIZE` people, each in a bare view and in two views with the row's degradations.

    The target is the teacher's mean embedding of the unturned, uncovered face and of its mirror image, so that the
    student can pass the teacher on masks and side light. For a CFP person, their mean frontal embedding is added at
    `frontal_weight`. The student must also give the teacher's feature maps of the bare view, which teaches far more
    per image and keeps what the teacher knows.
    """

    batch_size = 3
    learning_rate = 2e-3
    is_pretrained = True
    use_soap = True
    batches_per_generation = 8
    cfp_fraction = 0.12
    splice_probability = 0.6
    rotated_fraction = 0.1
    frontal_weight = 0.5
    feature_weight = 0.3
    contrast_weight = 0.03
    temperature = 0.07
    all_pairs_weight = 6.0
    group_pairs_weight = 3.0

    def __init__(self, paths: TrainingPaths) -> None:
        super().__init__(paths)
        self.teacher = load_teacher(paths)
        self.network = MobileFaceNet(paths.embedder)
        self.new_layers = self.network.certainty
        self._run_student = self.network.forward_with_features
        self._run_teacher = self.teacher.forward_with_features
        self.denoiser = OnnxModule(WEIGHTS_DIRECTORY / "denoiser.onnx").requires_grad_(False)
        self._bank_embeddings = torch.zeros(0, EMBEDDING_SIZE)
        self._bank_person_ids = torch.zeros(0, dtype=torch.long)
        self._sampling_weights = self._compute_sampling_weights()

    def compile(self) -> None:
        self._run_student = torch.compile(self.network.forward_with_features, dynamic=False)
        self._run_teacher = torch.compile(self.teacher.forward_with_features, dynamic=False)

    def _compute_sampling_weights(self) -> Tensor:
        """Favour sharp faces, which have detail to lose, and turned heads, which are rare."""
        sharpness = torch.cat([_measure_sharpness(chunk) for chunk in self.dataset.images.split(256)])
        percentile = sharpness.argsort().argsort() / len(sharpness)
        weights = (0.1 + percentile**2) * (1 + (self.dataset.pose[:, 0] > 45))
        cfp = weights * (self.dataset.person_ids > 0)
        fairface = weights * (self.dataset.person_ids < 0)
        return self.cfp_fraction * cfp / cfp.sum() + (1 - self.cfp_fraction) * fairface / fairface.sum()

    def embed_training_faces(self, network: MobileFaceNet) -> Tensor:
        """Return the embeddings that `network` gives the first training faces."""
        return self._embed_faces(network, torch.arange(_WHITENING_FACE_COUNT))

    @torch.no_grad()
    def _embed_faces(self, network: MobileFaceNet, face_indices: Tensor) -> Tensor:
        embeddings = []
        for indices in face_indices.split(_INFERENCE_BATCH_SIZE):
            crops = self._render_reference(align_portraits(self.dataset[indices]))
            embeddings.append(compute_embeddings(network, crops))
        return torch.cat(embeddings)

    @cached_property
    def _projection(self) -> EmbeddingProjection:
        """The map to the space that is scored, where the losses are taken."""
        return EmbeddingProjection(self.embed_training_faces(self.teacher))

    @cached_property
    def _frontal_embeddings(self) -> Tensor:
        """The teacher's mean embedding of each CFP person's frontal faces, by person ID. Row 0 is zero."""
        person_ids = self.dataset.person_ids
        indices = ((person_ids > 0) & (self.dataset.pose[:, 0] < _MAX_FRONTAL_YAW)).nonzero()[:, 0]
        sums = torch.zeros(int(person_ids.max()) + 1, EMBEDDING_SIZE)
        return functional.normalize(sums.index_add(0, person_ids[indices], self._embed_faces(self.teacher, indices)))

    def generate_lens_pairs(self, count: int) -> tuple[Tensor, Tensor]:
        """Return `count` aligned crops, and the same crops through random lenses."""
        views = self._render_views(self.sample_portraits(count), rotated_fraction=0)
        crops = self.simulator.fill_borders(views.images, views.valid_mask)
        distorted, _ = distort_crops(crops, views.landmarks, views.surface.position[:, 2:])
        crops, distorted = apply_tone_curve(crops, distorted)
        return crops, distorted

    def _render_views(self, portraits: PortraitBatch, rotated_fraction: float) -> FaceViews:
        count = len(portraits.pose)
        return render_views(
            portraits,
            self.simulator.heads,
            sample_crop_transforms(count, ALIGNED_EXTENT_MM),
            INPUT_SIZE,
            sample_backgrounds(self.simulator.backgrounds, count, INPUT_SIZE),
            rotated_fraction=rotated_fraction,
            align_to_template=True,
        )

    def _cover_and_light(self, images: Tensor, surface: SurfaceMaps) -> Tensor:
        count = len(images)
        patterns = sample_backgrounds(self.simulator.backgrounds, count, INPUT_SIZE)
        images = occlusions.add_occlusions(images, surface, patterns)[0]
        side_lit = sample_indices(count, 0.16)
        images[side_lit] = lighting.apply_side_light(images[side_lit], surface[side_lit], self.simulator.heads)
        cropped = side_lit[: len(side_lit) // 3 + 1]
        images[cropped] = erase_regions(images[cropped], patterns[cropped])
        shaded = sample_indices(count, 0.05)
        images[shaded] = lighting.add_cast_shadows(images[shaded])
        return images

    def _photograph(self, images: Tensor) -> Tensor:
        """Return `images` as the engine delivers poor ones: brightened, and most of the noisy ones denoised."""
        captured = simulate_capture(images, blur_fraction=0.4, noise_fraction=0.55, resolutions=(0.7, 1, 1, 1))
        (images,) = apply_tone_curve(captured.images)
        rows = (captured.is_noisy + 1.1 * torch.rand(len(images))).topk(round(0.45 * len(images))).indices
        with autocast_bfloat16():
            images[rows] = self.denoiser(to_channels_last(images[rows]))[0].float().clamp(0, 1)
        return images

    def _degrade(self, bare: Tensor, surface: SurfaceMaps, landmarks: Tensor) -> tuple[Tensor, Tensor]:
        """Return a degraded copy of each `bare` view, and whether its pixels still align with that view's."""
        count = len(bare)
        images = bare.clone()
        order = torch.randperm(count)
        occluded = order[: round(0.7 * count)]
        images[occluded] = self._cover_and_light(images[occluded], surface[occluded])
        good_capture, poor_capture, defective = order.tensor_split([round(0.22 * count), round(0.6 * count)])

        distorted = torch.cat([sample_indices(count, 0.05), good_capture[::3]]).unique()
        warped, is_inside = distort_crops(images[distorted], landmarks[distorted], surface.position[distorted, 2:])
        images[distorted] = self.simulator.fill_borders(warped, is_inside)

        images[good_capture] = apply_tone_curve(
            simulate_capture(images[good_capture], blur_fraction=0.05, noise_fraction=0, resolutions=(0.7, 1)).images
        )[0]
        images[poor_capture] = self._photograph(images[poor_capture])
        images[defective] = apply_tone_curve(apply_degradations(images[defective], self.simulator.backgrounds))[0]
        return images, torch.ones(count).index_fill(0, distorted, 0)

    def _degrade_groups(self, bare: Tensor, views: FaceViews) -> list[Tensor]:
        """Call `_degrade` with one seed for every member of the groups, so that each group shares its draws."""
        seed = int(torch.randint(2**62, (), device="cpu"))
        results = []
        for rows in torch.arange(len(bare)).view(-1, GROUP_SIZE).repeat(2, 1).unbind(1):
            torch.manual_seed(seed)
            results.append(self._degrade(bare[rows], views.surface[rows], views.landmarks[rows]))
        # (groups, GROUP_SIZE, 2 views, ...)
        return [torch.stack(column, 1).unflatten(0, (2, -1)).movedim(0, 2) for column in zip(*results, strict=True)]

    def _render_reference(self, faces: PortraitBatch) -> Tensor:
        return apply_tone_curve(self.simulator.fill_borders(*make_clean_crops(faces, jitter=0.5)))[0]

    def generate_examples(self, example_count: int) -> list[Tensor]:
        count = example_count * GROUP_SIZE
        sources = self.dataset[self._sampling_weights.multinomial(count, replacement=True)]
        faces = splice_portraits(align_portraits(sources), self.splice_probability * (sources.person_ids < 0))
        sharpened = sample_indices(count, 0.4)
        faces.images[sharpened] = apply_sharpening(faces.images[sharpened])

        views = self._render_views(faces, self.rotated_fraction)
        bare = self.simulator.fill_borders(views.images, views.valid_mask)
        columns = [
            apply_tone_curve(bare)[0],
            self._render_reference(faces),
            self._render_reference(faces).flip(-1),
            sources.person_ids,
        ]
        return [*(column.unflatten(0, (-1, GROUP_SIZE)) for column in columns), *self._degrade_groups(bare, views)]

    def compute_losses(self, batch: list[Tensor]) -> dict[str, Tensor]:
        bare, reference, mirrored, person_ids, degraded, is_aligned = (column.flatten(0, 1) for column in batch)
        count = len(person_ids)
        # Half of the bare views are enough to keep the student accurate on good images.
        source = torch.cat([torch.arange(0, count, 2), torch.arange(count), torch.arange(count)])
        map_weights = torch.cat([torch.ones(count // 2), *is_aligned.unbind(1)])
        with autocast_bfloat16():
            raw, certainty, maps = self._run_student(to_channels_last(torch.cat([bare[::2], *degraded.unbind(1)])))
        with autocast_bfloat16(), torch.no_grad():
            target_maps = self._run_teacher(to_channels_last(bare))[2]
            raw_targets = compute_embeddings(self._run_teacher, reference)
            raw_targets += compute_embeddings(self._run_teacher, mirrored)
        raw = functional.normalize(raw.float())
        frontal_targets = self._frontal_embeddings[person_ids.clamp(min=0)]
        raw_targets = functional.normalize(raw_targets.float() / 2 + self.frontal_weight * frontal_targets)
        embeddings = functional.normalize(self._projection(raw))
        targets = functional.normalize(self._projection(raw_targets))
        self._bank_embeddings = torch.cat([targets, self._bank_embeddings])[:_MEMORY_BANK_SIZE]
        self._bank_person_ids = torch.cat([person_ids, self._bank_person_ids])[:_MEMORY_BANK_SIZE]
        targets = targets[source]

        cosines = (embeddings * targets).sum(1)
        is_same_person = person_ids[source, None] == self._bank_person_ids
        impostor_logits = (embeddings @ self._bank_embeddings.T).masked_fill(is_same_person, -1) / self.temperature
        contrast = functional.softplus(impostor_logits.logsumexp(1) - cosines / self.temperature)
        # Two poor images must be no more alike than the two people are, above all when they share a degradation.
        excess = (embeddings @ embeddings.T - targets @ targets.T).square() * (source[:, None] != source)
        group = torch.arange(2 * count) // GROUP_SIZE
        group_excess = (excess[-2 * count :, -2 * count :] * (group[:, None] == group)).sum(1) / (GROUP_SIZE - 1)
        map_errors = [
            _compute_map_errors(actual, expected, source) for actual, expected in zip(maps, target_maps, strict=True)
        ]
        expected_certainty = (raw * raw_targets[source]).sum(1).detach().clamp(0, 1)
        return {
            # A distance, unlike its square, keeps good images from being traded for poor ones.
            "embeddings": (2.002 - 2 * cosines).sqrt().mean(),
            "features": self.feature_weight * (torch.stack(map_errors).sum(0) * map_weights).mean(),
            "contrast": self.contrast_weight * contrast.mean(),
            "all_pairs": self.all_pairs_weight * excess.mean(),
            "group_pairs": self.group_pairs_weight * group_excess.mean(),
            "certainty": 0.2 * functional.binary_cross_entropy_with_logits(certainty[:, 0].float(), expected_certainty),
        }


def _compute_map_errors(actual: Tensor, expected: Tensor, rows: Tensor) -> Tensor:
    """Return the distance from each `actual` feature map to its one of `expected[rows]`, relative to that's norm."""
    squared_errors = (actual - expected[rows]).square().mean((1, 2, 3), dtype=torch.float32)
    squared_norms = expected.square().mean((1, 2, 3), dtype=torch.float32)[rows]
    return (squared_errors / squared_norms + 1e-3).sqrt()
