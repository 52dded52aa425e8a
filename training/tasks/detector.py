"""Fine-tune YuNet for low light, degradations, masks and truncated faces, without forgetting real crowds.

The published YuNet is the teacher: it gets each scene undegraded, and the student must reproduce its output at every
anchor. Labels only add the faces that the teacher misses. YuNet lacks the capacity to also learn animals or arbitrary
roll, which would cause false positives on wheels and hands, so the refiner handles those.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mien.detection.anchors import generate_anchors
from training.nets.yunet import YuNetModule
from training.simulate import lighting
from training.simulate.detection_augmentation import SCENE_DEGRADATIONS, degrade_in_place
from training.simulate.ops import (
    make_grid,
    make_similarity,
    resize_images,
    sample_backgrounds,
    sample_bernoulli,
    sample_indices,
    sample_log_uniform,
    sample_smooth_noise,
    sample_uniform,
    transform_points,
)
from training.simulate.scenes import HEAD_HEIGHT_MM, CropWindows, SceneDataset, sample_rotations
from training.simulate.simulator import simulate_capture
from training.tasks.base import TrainingPaths, autocast_bfloat16, to_channels_last
from training.tasks.replay import ReplayTask

INPUT_SIZE = 128
_BOX_ASPECT_RATIO = 0.8  # width / height
_MAX_FACES = 16
_ANCHORS_PER_FACE = 3
_DEGRADED_FRACTION = 0.5
_TEACHER_THRESHOLD = 0.5  # below this objectness at all of a face's anchors, the teacher has missed the face
_MISSED_FACE_TARGET = 0.85  # the target objectness of a missed face
_BACKGROUND_LOGIT = -8
_MIN_TARGET_HEIGHT = 13  # pixels; the smallest size to which a crop scales its target face
_IGNORE_HEIGHT = 9  # pixels; smaller faces are ignored


class FaceLabels(NamedTuple):
    """(image_count, face_count) tensors. Points are complex, and -1 and 1 are the image edges."""

    probability: Tensor
    is_ignored: Tensor
    center: Tensor
    oriented_height: Tensor  # complex: the magnitude is the height, and the phase is the roll
    landmarks: Tensor
    landmark_weight: Tensor


class AnchorLabels(NamedTuple):
    """(image_count, anchor_count) tensors for each anchor's nearest face, encoded like the network's outputs."""

    is_on_face: Tensor
    face_index: Tensor
    probability: Tensor
    box: Tensor
    landmarks: Tensor
    landmark_weight: Tensor


def _build_mosaic(tiles: Tensor, faces: FaceLabels, grid_size: int) -> tuple[Tensor, FaceLabels]:
    """Arrange `tiles` in `grid_size` x `grid_size` mosaics, and map `faces` to them, padded to `_MAX_FACES`."""
    _, channels, size, _ = tiles.shape
    mosaics = tiles.view(-1, grid_size, grid_size, channels, size, size).permute(0, 3, 1, 4, 2, 5)
    origins = torch.complex(*make_grid(grid_size, 2)[0]).flatten().repeat(len(mosaics))[:, None]
    faces = faces._replace(
        center=origins + faces.center / grid_size,
        oriented_height=faces.oriented_height / grid_size,
        landmarks=origins[..., None] + faces.landmarks / grid_size,
    )
    padded_fields = []
    for field in faces:
        grouped = field.reshape(len(mosaics), -1, *field.shape[2:])
        padding = grouped.new_zeros(len(mosaics), _MAX_FACES - grouped.shape[1], *grouped.shape[2:])
        padded_fields.append(torch.cat([grouped, padding], 1))
    return mosaics.reshape(-1, channels, INPUT_SIZE, INPUT_SIZE), FaceLabels(*padded_fields)


class DetectorTask(ReplayTask):
    """Distills YuNet on crops of real scenes and on portraits composited over backgrounds."""

    batch_size = 48
    learning_rate = 1.2e-3
    is_pretrained = True
    use_soap = True
    batches_per_generation = 4
    reuse_count = 6
    buffer_size = 24

    def __init__(self, paths: TrainingPaths) -> None:
        super().__init__(paths)
        self.network = YuNetModule(paths.yunet)
        self.teacher = YuNetModule(paths.yunet)
        self.scenes = SceneDataset(paths.shards)
        anchor_points, strides = generate_anchors(INPUT_SIZE, INPUT_SIZE, 1)
        self.anchor_points = torch.tensor(anchor_points[:, 0])
        self.strides = torch.tensor(strides[:, 0])

    def _sample_backgrounds(self, image_count: int, size: int) -> Tensor:
        return sample_backgrounds(self.simulator.backgrounds, image_count, size)

    def _generate_composites(self, image_count: int, grid_size: int) -> tuple[Tensor, FaceLabels]:
        """Return `image_count` mosaics of `grid_size` x `grid_size` tiles, most of which contain a portrait."""
        tile_count = image_count * grid_size**2
        tile_size = INPUT_SIZE // grid_size
        size = min(tile_size, 96)
        portraits = self.sample_portraits(-(-tile_count // 4)).repeat(4)[torch.arange(tile_count)]
        half_extent = sample_log_uniform(tile_count, 95, 230)  # millimeters
        rotations = sample_rotations(tile_count, upright_fraction=1)
        translation = sample_uniform(tile_count, -0.7, 0.7, 2) * (half_extent - 80)
        transforms = make_similarity(half_extent.flatten(), rotations.angle(), translation)
        views = self.simulator.render_faces(portraits, transforms, size, rotated_fraction=0.15).views
        grid = transform_points(transforms, make_grid(size, 2))

        # Some patches contain no face; otherwise the network would learn to detect the patch boundary.
        has_face = sample_bernoulli(tile_count, 0.8)
        radius = grid.norm(dim=1, keepdim=True) + 8 * sample_smooth_noise(tile_count, size, 6)
        alpha = views.valid_mask * ((sample_uniform(tile_count, 85, 150) - radius) / 10).clamp(0, 1)
        alpha = alpha * (has_face | sample_bernoulli(tile_count, 0.8))
        # Some get a blob for hair or shoulders; otherwise the box would learn to enclose the whole foreground.
        blob_radius = (grid - sample_uniform(tile_count, -70, 70, 2)).norm(dim=1, keepdim=True)
        blob_distance = sample_uniform(tile_count, 80, 150) - blob_radius
        blob_distance = blob_distance + 10 * sample_smooth_noise(tile_count, size, 6)
        blob_alpha = (blob_distance / 5).clamp(0, 1) * sample_bernoulli(tile_count, 0.6)
        fragments = views.images.roll((size // 2, size // 2), (2, 3)).flip(2)[..., : size // 3, : size // 3]
        is_fragment = sample_bernoulli(tile_count, 0.4)
        negatives = torch.where(is_fragment, resize_images(fragments, size), self._sample_backgrounds(tile_count, size))
        blob_texture = self._sample_backgrounds(tile_count, size) * sample_uniform(tile_count, 0.1, 1)
        tiles = torch.where(has_face, views.images, negatives).lerp(blob_texture, (1 - alpha) * blob_alpha)
        crop_mask = (grid.abs() < sample_uniform(tile_count, 60, 105, 2)).all(1, keepdim=True)
        alpha = torch.maximum(alpha, blob_alpha) * (crop_mask | sample_bernoulli(tile_count, 0.75))
        is_backlit = sample_bernoulli(tile_count, 0.15)
        tiles *= torch.where(is_backlit, sample_log_uniform(tile_count, 0.12, 0.7), 1)

        landmarks = torch.view_as_complex(views.landmarks.contiguous())[:, None]
        head_points = -(transforms[:, :, :2].mT @ transforms[:, :, 2:])[..., 0] / half_extent.view(-1, 1) ** 2
        probability = has_face.view(tile_count, 1).float()
        faces = FaceLabels(
            probability=probability,
            is_ignored=torch.zeros_like(probability, dtype=torch.bool),
            # In a profile, the teachers' box is closer to the landmarks than to the head center.
            center=(torch.view_as_complex(head_points)[:, None] + landmarks.mean(2)) / 2,
            oriented_height=(rotations * HEAD_HEIGHT_MM / half_extent.flatten())[:, None],
            landmarks=landmarks,
            landmark_weight=probability,
        )
        rgba_tiles = resize_images(torch.cat([tiles, alpha], dim=1), tile_size).clamp(0, 1)
        mosaics, faces = _build_mosaic(rgba_tiles, faces, grid_size)
        backgrounds = self._sample_backgrounds(image_count, INPUT_SIZE) * sample_bernoulli(image_count, 0.7)
        return backgrounds.lerp(mosaics[:, :3], mosaics[:, 3:]), faces

    def _generate_scene_crops(self, image_indices: Tensor) -> tuple[Tensor, FaceLabels]:
        """Return one crop per scene of `image_indices`, usually scaled and positioned for one of its candidates."""
        image_count = len(image_indices)
        candidates = self.scenes.candidates[image_indices]
        diagonal = self.scenes.original_sizes[image_indices, None].abs()
        difficulty = candidates.probability * (2 - candidates.landmark_weight) + 0.1
        target_indices = torch.multinomial(difficulty * (candidates.height - _IGNORE_HEIGHT).clamp(0, 20) + 1e-6, 1)
        height = candidates.height.gather(1, target_indices)
        has_target = (height > 0) & sample_bernoulli(image_count, 0.85).view(-1, 1)
        height = torch.where(has_target, height, diagonal * 0.2)
        output_height = sample_log_uniform(image_count, _MIN_TARGET_HEIGHT, 0.85 * INPUT_SIZE).view(-1, 1)
        half_size = (height / output_height * INPUT_SIZE / 2).clamp(min=INPUT_SIZE / 7).minimum(diagonal * 0.48)

        # Some faces are truncated by the frame, which the engine pads with black on the right and at the bottom.
        padding = sample_uniform(image_count, 0, 64 / INPUT_SIZE, 2).flatten(1)
        frame_max = 1 - padding * sample_bernoulli(image_count, 0.3).view(-1, 1)
        inset = height / half_size * sample_uniform(image_count, 0, 0.4).view(-1, 1)
        edge_position = torch.where(torch.rand(image_count, 2) < 0.5, inset - 1, frame_max - inset)
        is_at_edge = torch.rand(image_count, 2) < 0.13
        position = torch.where(is_at_edge, edge_position, sample_uniform(image_count, -0.65, 0.65, 2).flatten(1))
        position = torch.view_as_complex(position)[:, None]
        is_mirrored = sample_bernoulli(image_count, 0.5).view(-1, 1)
        half_size = half_size * sample_rotations(image_count, 1, upright_fraction=1)
        random_points = self.scenes.sample_points(image_indices, 1)
        target = torch.where(has_target, candidates.center.gather(1, target_indices), random_points)
        window_center = target - half_size * torch.where(is_mirrored, -position.conj(), position)
        windows = CropWindows(window_center, half_size, is_mirrored)

        images, valid_mask = self.scenes.extract_crops(image_indices, windows, INPUT_SIZE)
        fill = self._sample_backgrounds(image_count, INPUT_SIZE) * sample_bernoulli(image_count, 0.5)
        images = torch.where(valid_mask, images, fill)
        grid = make_grid(INPUT_SIZE, 2)
        target_distance = (torch.complex(*grid[0]) - position[..., None, None]).abs()
        target_distance = target_distance / (height / half_size.abs())[..., None, None]  # in face heights
        shadow = (sample_uniform(image_count, 0.6, 2) - target_distance) * sample_log_uniform(image_count, 2, 12)
        shadow = shadow.sigmoid() * sample_bernoulli(image_count, 0.1)
        frame_mask = (grid < frame_max[..., None, None]).all(1, keepdim=True)
        images *= (1 - shadow * sample_uniform(image_count, 0.5, 0.92)) * frame_mask

        center = windows.project_points(candidates.center)
        oriented_height = candidates.head_scale.sgn() * candidates.height / half_size
        center_xy = torch.view_as_real(center)
        outside_distance = torch.maximum(-1 - center_xy, center_xy - frame_max[:, None]).amax(2) / oriented_height.abs()
        is_visible = (candidates.height > 0) & (outside_distance < 0.4)
        # Many uncertain candidates are hands, for which the teacher's output is a better target.
        is_positive = (candidates.probability == 1) & is_visible
        is_marginal = (outside_distance > 0.1) | (oriented_height.abs() * INPUT_SIZE / 2 < _IGNORE_HEIGHT)
        faces = FaceLabels(
            probability=is_positive.float(),
            is_ignored=(candidates.is_ignored & is_visible) | (is_positive & is_marginal),
            center=center,
            oriented_height=oriented_height,
            landmarks=windows.project_landmarks(candidates.landmarks),
            landmark_weight=candidates.landmark_weight,
        )
        return images.clamp(0, 1), faces

    def _assign_anchors(self, faces: FaceLabels) -> AnchorLabels:
        """Match each anchor to the nearest of `faces`, and encode its targets."""
        half_size = INPUT_SIZE / 2
        center = (torch.view_as_real(faces.center) + 1) * half_size
        height = (faces.oriented_height.abs() * half_size).clamp(min=1)
        box_size = height[..., None] * torch.tensor([_BOX_ASPECT_RATIO, 1])
        top_left = (center - box_size / 2).clamp(0, INPUT_SIZE)
        bottom_right = (center + box_size / 2).clamp(0, INPUT_SIZE)
        distances = torch.cdist(self.anchor_points.expand(len(center), -1, -1), (top_left + bottom_right) / 2)
        is_absent = (faces.probability == 0) & ~faces.is_ignored
        min_distance, face_index = (distances / height[:, None]).masked_fill(is_absent[:, None], torch.inf).min(2)
        matches = (torch.arange(len(face_index))[:, None], face_index)

        height_in_strides = height[matches] / self.strides[:, 0]
        is_on_face = min_distance < (1 / height_in_strides).clamp(min=0.35, max=0.8)
        center_offsets = (center[matches] - self.anchor_points) / self.strides
        landmarks = (torch.view_as_real(faces.landmarks[matches]) + 1) * half_size
        return AnchorLabels(
            is_on_face=is_on_face,
            face_index=face_index,
            probability=faces.probability[matches] * is_on_face * ~faces.is_ignored[matches],
            box=torch.cat([center_offsets, (box_size[matches] / self.strides).log()], dim=2),
            landmarks=((landmarks - self.anchor_points[:, None]) / self.strides[:, None]).flatten(2),
            landmark_weight=faces.landmark_weight[matches] * is_on_face,
        )

    def _degrade_images(self, images: Tensor) -> Tensor:
        """Return `images` with shadows, degradations, camera effects and a minimum contrast. Modifies `images`."""
        shadow_indices = sample_indices(len(images), 0.12)
        images[shadow_indices] = lighting.add_cast_shadows(images[shadow_indices])
        degrade_in_place(images, self.simulator.backgrounds, SCENE_DEGRADATIONS, 0.38)
        captured = simulate_capture(
            images, blur_fraction=0.15, noise_fraction=0.3, max_blur=0.016, resolutions=(0.5, 1, 1, 1, 1, 1)
        ).images
        contrast = captured.flatten(1).std(1).view(-1, 1, 1, 1)
        gain = (sample_uniform(len(images), 0.1, 0.22) / (contrast + 0.005)).clamp(min=1)
        return (captured * gain).clamp(0, 1)

    def generate_examples(self, example_count: int) -> list[Tensor]:
        image_batches, label_batches = zip(
            self._generate_scene_crops(self.scenes.sample_image_indices(example_count * 13 // 16)),
            self._generate_composites(example_count // 8, 1),
            self._generate_composites(example_count // 16, 2),
            strict=True,
        )
        images = torch.cat(image_batches)
        labels = self._assign_anchors(FaceLabels(*(torch.cat(field) for field in zip(*label_batches, strict=True))))
        with autocast_bfloat16():
            teacher_outputs = torch.cat(self.teacher(to_channels_last(images)), dim=2)
        degraded_indices = sample_indices(example_count, _DEGRADED_FRACTION)
        images[degraded_indices] = self._degrade_images(images[degraded_indices])
        return [images, teacher_outputs, *labels]

    def compute_losses(self, batch: list[Tensor]) -> dict[str, Tensor]:
        images, teacher_outputs, *label_fields = batch
        labels = AnchorLabels(*label_fields)
        with autocast_bfloat16():
            iou_logits, objectness_logits, boxes, landmarks = self.network(to_channels_last(images))
        iou_logits = iou_logits[..., 0]
        objectness_logits = objectness_logits[..., 0]
        teacher_iou_logits, teacher_logits, teacher_boxes, teacher_landmarks = teacher_outputs.split([1, 1, 4, 10], 2)
        teacher_weight = teacher_logits[..., 0].sigmoid()

        # On a face that the teacher misses, the top anchors learn from the label, and the others are ignored.
        is_missed = labels.is_on_face & (_get_max_face_objectness(teacher_weight, labels) < _TEACHER_THRESHOLD)
        box_score = -_compute_box_errors(boxes.detach(), labels.box)
        anchor_scores = functional.logsigmoid(objectness_logits.detach()) / 4 + box_score
        is_selected = is_missed & _select_top_anchors(anchor_scores, labels)
        label_weight = (_MISSED_FACE_TARGET * labels.probability * is_selected - teacher_weight).relu()
        targets = teacher_weight + label_weight
        is_supervised = ~is_missed | (label_weight > 0)

        cross_entropy = functional.binary_cross_entropy_with_logits
        objectness_loss = cross_entropy(objectness_logits, targets, is_supervised.float(), reduction="sum")
        # Cross-entropy barely penalizes a logit that drifts from -12 to -4, which causes false positives elsewhere.
        drift = (objectness_logits - teacher_logits[..., 0].clamp(min=_BACKGROUND_LOGIT)).relu()
        iou_loss = cross_entropy(iou_logits, teacher_iou_logits[..., 0].sigmoid(), teacher_weight)
        iou_loss = iou_loss + cross_entropy(iou_logits, (box_score / 2).exp(), label_weight)
        box_loss = _compute_box_errors(boxes, teacher_boxes) * teacher_weight
        box_loss = box_loss + _compute_box_errors(boxes, labels.box) * label_weight
        reliability = labels.landmark_weight
        teacher_errors = _compute_landmark_errors(landmarks, teacher_landmarks, teacher_boxes)
        label_errors = _compute_landmark_errors(landmarks, labels.landmarks, labels.box)
        label_landmark_weight = teacher_weight * reliability + label_weight * reliability.clamp(min=0.3)
        landmark_loss = teacher_errors * (teacher_weight * (1 - reliability)) + label_errors * label_landmark_weight
        positive_count = targets.sum().clamp(min=1)
        return {
            "objectness": 2 * objectness_loss / positive_count,
            "drift": 0.12 * (drift.square() * ~labels.is_on_face).sum() / positive_count,
            "iou": iou_loss * targets.numel() / positive_count,
            "box": 0.7 * box_loss.sum() / positive_count,
            "landmarks": 2 * landmark_loss.sum() / positive_count,
        }


def _compute_box_errors(boxes: Tensor, targets: Tensor) -> Tensor:
    """Return the L1 error of `boxes` relative to the size of `targets`. A box is a center and log sizes, in strides."""
    center_errors = (boxes[..., :2] - targets[..., :2]).abs() / targets[..., 3:].exp().clamp(min=1)
    return (2 * center_errors + (boxes[..., 2:] - targets[..., 2:]).abs()).sum(2)


def _compute_landmark_errors(landmarks: Tensor, targets: Tensor, boxes: Tensor) -> Tensor:
    """Return the mean absolute error between `landmarks` and `targets`, relative to the height of `boxes`."""
    return (landmarks - targets).abs().mean(2) / boxes[..., 3].exp().clamp(min=1)


def _get_max_face_objectness(objectness: Tensor, labels: AnchorLabels) -> Tensor:
    """Return, for each anchor, the maximum `objectness` over the anchors that `labels` assigns to the same face."""
    maxima = torch.zeros(len(objectness), _MAX_FACES)
    maxima = maxima.scatter_reduce(1, labels.face_index, objectness * labels.is_on_face, "amax")
    return maxima.gather(1, labels.face_index)


def _select_top_anchors(scores: Tensor, labels: AnchorLabels) -> Tensor:
    """Return the mask of the anchors with the highest `scores` per face in `labels`, as in YuNet's SimOTA training."""
    is_assigned = (labels.face_index[:, None] == torch.arange(_MAX_FACES)[:, None]) & labels.is_on_face[:, None]
    thresholds = scores[:, None].masked_fill(~is_assigned, -torch.inf).topk(_ANCHORS_PER_FACE).values[..., -1]
    return labels.is_on_face & (scores >= thresholds.gather(1, labels.face_index))
