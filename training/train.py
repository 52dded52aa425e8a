"""Train one network. A run is seeded, and resumes from its checkpoint when restarted."""

import math
import time
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from torch import nn

from training.soap import Soap
from training.tasks.base import TrainingPaths, TrainingTask, load_weights
from training.tasks.detector import DetectorTask
from training.tasks.embedder import EmbedderTask
from training.tasks.image_to_image import DenoiserTask, SegmenterTask, ZeroDceTask
from training.tasks.refiner import RefinerTask

TASKS: dict[str, type[TrainingTask]] = {
    "denoiser": DenoiserTask,
    "embedder": EmbedderTask,
    "refiner": RefinerTask,
    "detector": DetectorTask,
    "segmenter": SegmenterTask,
    "curves": ZeroDceTask,
}
_CHECKPOINT_INTERVAL_SECONDS = 20
_MAX_STEP_SECONDS = 5  # caps the time counted per step, which excludes compilation from the time budget


def _create_optimizer(task: TrainingTask) -> torch.optim.Optimizer:
    """Return the optimizer of `task`. A pretrained parameter's learning rate is proportional to its RMS value."""
    new_parameters = set(task.new_layers.parameters() if task.new_layers else ())
    grouped_parameters = defaultdict(list)
    for parameter in task.network.parameters():
        is_pretrained = task.is_pretrained and parameter not in new_parameters
        rms = max(float(parameter.detach().square().mean().sqrt()), 0.01) if is_pretrained else 1
        weight_decay = 0.05 if parameter.ndim > 1 and not task.is_pretrained else 0
        grouped_parameters[2 ** round(math.log2(rms)), weight_decay].append(parameter)
    groups = [
        {"params": parameters, "peak": task.learning_rate * scale, "weight_decay": weight_decay}
        for (scale, weight_decay), parameters in grouped_parameters.items()
    ]
    return Soap(groups) if task.use_soap else torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)


def _save_atomically(value: Any, path: Path) -> None:
    temporary_path = path.with_suffix(".partial")
    torch.save(value, temporary_path)
    temporary_path.replace(path)


def train_task(task: TrainingTask, weights_path: Path, max_steps: int, max_minutes: float, seed: int) -> None:
    """Train `task` from `seed`, and write its weights to `weights_path` with a checkpoint next to them.

    The learning rate warms up, then decays linearly to zero at `max_steps` or `max_minutes`, whichever comes first.
    """
    optimizer = _create_optimizer(task)
    checkpoint_path = weights_path.with_suffix(".checkpoint")
    step = 0
    elapsed_seconds = 0.0
    if checkpoint_path.exists():
        step, elapsed_seconds, network_state, optimizer_state = torch.load(checkpoint_path, weights_only=True)
        task.network.load_state_dict(network_state)
        optimizer.load_state_dict(optimizer_state)
    batches = task.iterate_batches()
    warmup_steps = min(100, max_steps / 20)
    checkpoint_seconds = elapsed_seconds
    progress = max(step / max_steps, elapsed_seconds / 60 / max_minutes)
    while progress < 1:
        start_time = time.monotonic()
        torch.manual_seed(seed * 10**7 + step)
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * min((step + 1) / warmup_steps, 1) * (1 - progress)
        losses = task.compute_losses(next(batches))
        optimizer.zero_grad()
        torch.stack([*losses.values()]).sum().backward()
        if nn.utils.clip_grad_norm_(task.network.parameters(), 1).isfinite():
            optimizer.step()
        step += 1
        elapsed_seconds += min(time.monotonic() - start_time, _MAX_STEP_SECONDS)
        progress = max(step / max_steps, elapsed_seconds / 60 / max_minutes)
        if elapsed_seconds - checkpoint_seconds > _CHECKPOINT_INTERVAL_SECONDS or progress >= 1:
            checkpoint_seconds = elapsed_seconds
            network_state = task.network.state_dict()
            _save_atomically((step, elapsed_seconds, network_state, optimizer.state_dict()), checkpoint_path)
            weights = {name: value.half() if value.numel() > 10**4 else value for name, value in network_state.items()}
            _save_atomically(weights, weights_path)
            formatted_losses = (f"{name} {loss.item():.3f}" for name, loss in losses.items())
            print(weights_path.stem, step, f"{elapsed_seconds:.0f} s", *formatted_losses, flush=True)


def main(
    name: Annotated[str, typer.Argument(description=", ".join(TASKS))],
    shard_directory: Path,
    run_directory: Path,
    mesh: Annotated[Path, typer.Option(description="ICT-FaceKit's face model.")],
    yunet: Annotated[Path, typer.Option(description="YuNet's published ONNX file.")],
    embedder: Annotated[Path, typer.Option(description="Espressif's published MobileFaceNet.")],
    steps: int = 10_000,
    minutes: float = math.inf,
    start: Annotated[Path | None, typer.Option(description="Initial weights.")] = None,
    setting: Annotated[
        list[str] | None, typer.Option(description="NAME=NUMBER overrides a task hyperparameter.")
    ] = None,
    compiled: bool = False,
    seed: int = 0,
) -> None:
    """Train the network NAME on SHARD_DIRECTORY, and write NAME.pt to RUN_DIRECTORY."""
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(seed)
    run_directory.mkdir(parents=True, exist_ok=True)
    task = TASKS[name](TrainingPaths(shard_directory, mesh, yunet, embedder))
    for assignment in setting or []:
        key, value = assignment.split("=")
        setattr(task, key, type(getattr(task, key))(value))
    if start:
        load_weights(task.network, start)
    for module in vars(task).values():
        if isinstance(module, nn.Module):
            module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if compiled:
        task.compile()
    train_task(task, run_directory / f"{name}.pt", steps, minutes, seed)


if __name__ == "__main__":
    typer.run(main)
