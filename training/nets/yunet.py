"""YuNet (Wu, Peng and Yu, 2023; MIT) as a trainable module."""

from pathlib import Path

import onnx
import torch
from torch import Tensor

from training.nets.onnx_module import OnnxModule


class YuNetModule(OnnxModule):
    """Takes RGB in [0, 1]. Returns `cls` and `obj` logits, `bbox` and `kps`, each (N, anchor_count, channels)."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.weights[0].data *= 255  # matches the other layers' magnitude, and therefore their learning rate

    def forward(self, images: Tensor) -> list[Tensor]:
        outputs = super().forward(images.flip(1))
        return [torch.cat(outputs[start : start + 3], dim=1).float() for start in range(0, 12, 3)]

    def to_onnx(self) -> onnx.ModelProto:
        """Return the ONNX model, with the published input format: BGR in [0, 255]."""
        model = super().to_onnx()
        first_weight = next(tensor for tensor in model.graph.initializer if tensor.name == self.weight_names[0])
        first_weight.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(first_weight) / 255, first_weight.name)
        )
        return model
