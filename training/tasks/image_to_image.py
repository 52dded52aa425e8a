"""Tasks of the networks that output images: the denoiser, the occlusion segmenter and Zero-DCE."""

import torch
from torch import Tensor
from torch.nn import functional

from training.nets import mobilefacenet
from training.nets.convnets import DenoiserNet, SegmenterNet, ZeroDceNet
from training.simulate.camera import apply_tone_curve
from training.simulate.ops import resize_images, sample_backgrounds, sample_log_uniform
from training.simulate.simulator import sample_crop_transforms, simulate_capture
from training.tasks.base import TrainingPaths, TrainingTask, autocast_bfloat16, to_channels_last
from training.tasks.embedder import compute_embeddings, load_teacher


class DenoiserTask(TrainingTask):
    """Removes sensor noise from tone-mapped faces and backgrounds."""

    batch_size = 256
    learning_rate = 2e-3
    batches_per_generation = 8

    def __init__(self, paths: TrainingPaths) -> None:
        super().__init__(paths)
        self.network = DenoiserNet()
        self.teacher = load_teacher(paths)

    def generate_examples(self, example_count: int) -> list[Tensor]:
        size = 112 if torch.rand(1) < 0.5 else 144
        background_count = example_count // 6
        face_count = example_count - background_count
        portraits = self.sample_portraits(face_count)
        crop_transforms = sample_crop_transforms(face_count, 190, jitter=2)
        views = self.simulator.render_faces(portraits, crop_transforms, size, rotated_fraction=0.02).views
        images = torch.cat([views.images, sample_backgrounds(self.simulator.backgrounds, background_count, size)])
        captured = simulate_capture(images, blur_fraction=0.04, noise_fraction=0.9, resolutions=(0.45, 0.7, 0.85, 1, 1))
        return apply_tone_curve(captured.images, captured.noiseless)

    def compute_losses(self, batch: list[Tensor]) -> dict[str, Tensor]:
        noisy, noiseless = batch
        with autocast_bfloat16():
            denoised = self.network(to_channels_last(noisy)).float()
        # A pixel loss alone would smooth out identity information.
        embeddings = compute_embeddings(self.teacher, resize_images(denoised[::2], mobilefacenet.INPUT_SIZE))
        targets = compute_embeddings(self.teacher, resize_images(noiseless[::2], mobilefacenet.INPUT_SIZE))
        return {
            "pixels": 10 * (denoised - noiseless).abs().mean(),
            "identity": 0.6 * (embeddings - targets).norm(dim=1).mean(),
        }


class SegmenterTask(TrainingTask):
    """Predicts the mask of simulated occluders."""

    batch_size = 512
    learning_rate = 3e-3
    batches_per_generation = 8
    reuse_count = 2

    def __init__(self, paths: TrainingPaths) -> None:
        super().__init__(paths)
        self.network = SegmenterNet()

    def generate_examples(self, example_count: int) -> list[Tensor]:
        portraits = self.sample_portraits(example_count // 2).repeat(2)
        crop_transforms = sample_crop_transforms(example_count, 220, jitter=2)
        rendered = self.simulator.render_faces(portraits, crop_transforms, 96, rotated_fraction=0.05)
        captured = simulate_capture(rendered.views.images, blur_fraction=0.1, noise_fraction=0.1, max_blur=0.02)
        (images,) = apply_tone_curve(captured.images)
        return [images, rendered.occlusion_mask, ~portraits.detect_sunglasses().view(-1, 1, 1, 1)]

    def compute_losses(self, batch: list[Tensor]) -> dict[str, Tensor]:
        images, occlusion_mask, is_labeled = batch
        with autocast_bfloat16():
            logits = self.network(to_channels_last(images)).float()
        loss = functional.binary_cross_entropy_with_logits(logits, occlusion_mask, is_labeled.float())
        return {"occlusion": 10 * loss}


class ZeroDceTask(TrainingTask):
    """Uses the four zero-reference losses of Guo et al. (2020), which need no paired bright images."""

    batch_size = 32
    learning_rate = 5e-4
    batches_per_generation = 16

    def __init__(self, paths: TrainingPaths) -> None:
        super().__init__(paths)
        self.network = ZeroDceNet()

    def generate_examples(self, example_count: int) -> list[Tensor]:
        faces = resize_images(self.sample_portraits(example_count // 2).images, 128)
        images = torch.cat([faces, sample_backgrounds(self.simulator.backgrounds, example_count // 2, 128)])
        return [(images * sample_log_uniform(example_count, 0.05, 1.3)).clamp(0, 1)]

    def compute_losses(self, batch: list[Tensor]) -> dict[str, Tensor]:
        (images,) = batch
        with autocast_bfloat16():
            curve_maps = self.network(to_channels_last(images)).float()
        enhanced = images
        for alpha in curve_maps.split(3, dim=1):
            enhanced = enhanced + alpha * enhanced * (1 - enhanced)
        brightness_change = functional.avg_pool2d((enhanced - images).mean(1, keepdim=True), 4)
        channel_means = enhanced.mean((2, 3))
        return {
            "consistency": 2 * _compute_gradient_energy(brightness_change),
            "exposure": 10 * (functional.avg_pool2d(enhanced.mean(1, keepdim=True), 16) - 0.6).square().mean(),
            "color": 5 * (channel_means - channel_means.roll(1, 1)).square().norm(dim=1).mean(),
            "smoothness": 9600 * _compute_gradient_energy(curve_maps),
        }


def _compute_gradient_energy(maps: Tensor) -> Tensor:
    """Return the sum of the mean squared vertical and horizontal differences of `maps`."""
    return maps.diff(dim=2).square().mean() + maps.diff(dim=3).square().mean()
