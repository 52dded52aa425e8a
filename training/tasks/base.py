"""The base class of training tasks, and helpers that all tasks use."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from training.data import load_cfp_training_set, load_face_dataset
from training.simulate.portraits import PortraitBatch, align_portraits
from training.simulate.simulator import Simulator


@dataclass(frozen=True)
class TrainingPaths:
    """The input files of a training run."""

    shards: Path  # the directory that `training.prepare` writes
    mesh: Path  # ICT-FaceKit's face model
    yunet: Path  # YuNet's published ONNX file
    embedder: Path  # Espressif's published MobileFaceNet


def autocast_bfloat16() -> torch.autocast:
    """Return a bfloat16 autocast context, disabled on CPUs that emulate it: that is many times slower than float32."""
    device_type = torch.get_default_device().type
    capabilities = torch.cpu.get_capabilities()
    is_native = device_type == "cuda" or any(value for name, value in capabilities.items() if "bf16" in name)
    return torch.autocast(device_type, torch.bfloat16, enabled=is_native)


def to_channels_last(images: Tensor) -> Tensor:
    """Return `images` in the channels-last memory format."""
    return images.contiguous(memory_format=torch.channels_last)


def load_weights(network: nn.Module, path: Path) -> None:
    """Load the state dict at `path` into `network`."""
    network.load_state_dict(torch.load(path, map_location=torch.get_default_device(), weights_only=True))


class TrainingTask(ABC):
    """A network with its hyperparameters, example generator and losses, on the data at `paths`."""

    network: nn.Module
    batch_size: int
    learning_rate: float
    batches_per_generation = 1
    """Simulation costs more than a training step, so this many batches are generated at once."""
    reuse_count = 1
    """How many times each example is trained on (data echoing)."""
    is_pretrained = False
    """If True, `learning_rate` is relative to the RMS value of each layer's weights."""
    use_soap = False
    """If True, use SOAP instead of AdamW. It tolerates twice the learning rate, and a step takes 10% longer."""
    new_layers: nn.Module | None = None
    """The randomly initialized part of a pretrained network."""

    def __init__(self, paths: TrainingPaths) -> None:
        self.simulator = Simulator(paths.shards, paths.mesh)
        self.dataset = load_face_dataset(paths.shards, "train") + load_cfp_training_set(paths.shards)
        # Oversample large yaws, which are rare, and CFP, which has the only sharp images.
        self._sampling_weights = (1 + (self.dataset.pose[:, 0] > 45)) * (1.0 + (self.dataset.person_ids > 0))

    def sample_portraits(self, portrait_count: int) -> PortraitBatch:
        """Sample `portrait_count` training faces, with replacement."""
        indices = torch.multinomial(self._sampling_weights, portrait_count, replacement=True)
        return align_portraits(self.dataset[indices])

    def compile(self) -> None:
        """Apply `torch.compile` to the training forward pass."""
        self.network.compile()

    def iterate_batches(self) -> Iterator[list[Tensor]]:
        """Yield training batches indefinitely."""
        while True:
            with torch.no_grad():
                tensors = self.generate_examples(self.batch_size * self.batches_per_generation)
            for _ in range(self.reuse_count):
                for indices in torch.randperm(len(tensors[0])).chunk(self.batches_per_generation):
                    yield [tensor[indices] for tensor in tensors]

    @abstractmethod
    def generate_examples(self, example_count: int) -> list[Tensor]:
        """Return about `example_count` new examples, as tensors with a common first axis."""

    @abstractmethod
    def compute_losses(self, batch: list[Tensor]) -> dict[str, Tensor]:
        """Return the weighted loss terms of `batch`, by name. The training loss is their sum."""
