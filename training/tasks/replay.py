"""A replay buffer of recent examples. On a CPU, simulating an example costs more than training on it."""

from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from training.tasks.base import TrainingTask

_GENERATIONS_PER_BATCH = 4


class ReplayTask(TrainingTask):
    """Samples batches from the last `buffer_size` generations, so each example is used about `reuse_count` times.

    The first tensor from `generate_examples` must be the images, which the buffer stores as float16.
    """

    buffer_size: int

    def iterate_batches(self) -> Iterator[list[Tensor]]:
        buffer: deque[list[Tensor]] = deque(maxlen=self.buffer_size)
        while True:
            with torch.no_grad():
                images, *labels = self.generate_examples(self.batch_size * self.batches_per_generation)
            buffer.append([images.half(), *labels])
            for _ in range(min(self.reuse_count, len(buffer)) * self.batches_per_generation):
                chunks = []
                for buffer_index in torch.randint(len(buffer), (_GENERATIONS_PER_BATCH,)).tolist():
                    generation = buffer[buffer_index]
                    indices = torch.randperm(len(generation[0]))[: self.batch_size // _GENERATIONS_PER_BATCH]
                    chunks.append([tensor[indices] for tensor in generation])
                images, *labels = (torch.cat(tensors) for tensors in zip(*chunks, strict=True))
                yield [images.float(), *labels]
