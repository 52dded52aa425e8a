"""Distil the network for monochrome images.

The student sees a degraded monochrome crop, and learns the teachers' log-odds and features for the clean colour crop.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from torch import Tensor, nn
from torch.nn import functional

from training.nets.minifasnet import MiniFasNet, compute_log_odds, load_published_networks
from training.simulate.camera import apply_blur, simulate_jpeg
from training.simulate.ops import LUMA_WEIGHTS, sample_bernoulli, sample_log_uniform, sample_uniform

_BATCH_SIZE = 16
VALIDATION_COUNT = 400
_RELATIVE_LEARNING_RATE = 1.5e-3  # of each tensor's RMS: folding the batch normalization left them at different scales
_FEATURE_LOSS_WEIGHT = 2.0
_MAX_SPOOF_LOG_ODDS = -5.0  # the teachers miss some simulated spoofs, whose true label is known
_LOG_ODDS_RANGE = (-14.0, 8.0)


def degrade_crops(crops: Tensor) -> Tensor:
    """Return (N, 80, 80, 3) uint8 RGB `crops` as monochrome network input, with random tone, blur, noise and JPEG."""
    count = len(crops)
    channel_weights = torch.tensor(LUMA_WEIGHTS).view(1, 3, 1, 1) * sample_log_uniform(count, 0.6, 1.6, 3)
    images = crops.permute(0, 3, 1, 2) / 255
    images = (images * channel_weights).sum(1, keepdim=True) / channel_weights.sum(1, keepdim=True)
    images = images ** sample_log_uniform(count, 0.85, 1.2)
    images = torch.where(sample_bernoulli(count, 0.2), apply_blur(images, sample_uniform(count, 0.3, 0.8)), images)
    images = images * sample_uniform(count, 0.55, 1.3).clamp(max=1)
    images = images + torch.randn_like(images) * sample_log_uniform(count, 0.002, 0.025)
    images = images.clamp(0, 1).expand(-1, 3, -1, -1)
    images = torch.where(sample_bernoulli(count, 0.2), simulate_jpeg(images, (0.1, 0.6)), images)
    return (images * 255).contiguous(memory_format=torch.channels_last)


def _create_optimizer(network: nn.Module) -> torch.optim.Optimizer:
    """Return Adam for `network`, with a learning rate for each tensor that is proportional to its RMS."""
    groups = []
    for parameter in network.parameters():
        rms = max(float(parameter.detach().square().mean().sqrt()), 1e-3)
        groups.append({"params": [parameter], "lr": _RELATIVE_LEARNING_RATE * rms})
    return torch.optim.Adam(groups, fused=True)


@torch.no_grad()
def _report_validation(student: MiniFasNet, inputs: Tensor, targets: Tensor) -> None:
    """Print how well `student` predicts the log-odds `targets` from `inputs`."""
    predictions = torch.cat([compute_log_odds(student(batch)) for batch in inputs.split(_BATCH_SIZE)])
    error = (predictions - targets).square().mean().sqrt()
    correlation = torch.corrcoef(torch.stack([predictions, targets]))[0, 1]
    print(f"validation: RMS error {error:.2f}, correlation {correlation:.3f}", flush=True)


def main(
    dataset_path: Path,
    model_directory: Path,
    weights_path: Path,
    step_count: Annotated[int, typer.Option("--steps")] = 1500,
) -> None:
    """Train on DATASET_PATH, from the near-crop MiniFASNet in MODEL_DIRECTORY, and write WEIGHTS_PATH."""
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # the pruned networks have many denormal weights, which are slow
    dataset = {name: torch.from_numpy(array) for name, array in np.load(dataset_path).items()}
    log_odds = dataset["log_odds"].clamp(*_LOG_ODDS_RANGE)
    targets = torch.where(dataset["is_spoof"], log_odds.clamp(max=_MAX_SPOOF_LOG_ODDS), log_odds)
    feature_variance = dataset["features"][:VALIDATION_COUNT].float().var(0).mean()
    validation = (degrade_crops(dataset["crops"][:VALIDATION_COUNT, 0]), targets[:VALIDATION_COUNT])

    student = load_published_networks(model_directory)[0]
    student.to(memory_format=torch.channels_last)
    optimizer = _create_optimizer(student)
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, peak_rates, step_count, pct_start=0.1, cycle_momentum=False
    )
    for step in range(step_count):
        if step % 500 == 0:
            _report_validation(student, *validation)
            torch.save(student.state_dict(), weights_path)
        indices = torch.randint(VALIDATION_COUNT, len(targets), (_BATCH_SIZE,))
        features = student.body(degrade_crops(dataset["crops"][indices, 0]))
        score_loss = functional.huber_loss(compute_log_odds(student.head(features)), targets[indices], delta=2) / 4
        feature_loss = functional.mse_loss(features, dataset["features"][indices].float()) / feature_variance
        optimizer.zero_grad()
        (score_loss + _FEATURE_LOSS_WEIGHT * feature_loss).backward()
        optimizer.step()
        schedule.step()
    _report_validation(student, *validation)
    torch.save(student.state_dict(), weights_path)


if __name__ == "__main__":
    typer.run(main)
