"""Run a convolutional ONNX graph as a PyTorch module, for fine-tuning or for inference on the training device."""

from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional


class OnnxModule(nn.Module):
    """Evaluates `model`, an ONNX model or its path. Sigmoid nodes are skipped, so that the outputs are logits."""

    def __init__(self, model: Path | onnx.ModelProto) -> None:
        super().__init__()
        self.source_model = onnx.load(model) if isinstance(model, Path) else model
        graph = self.source_model.graph
        arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.weight_names = [name for node in graph.node if node.op_type == "Conv" for name in node.input[1:]]
        self.weights = nn.ParameterList(torch.tensor(arrays[name]) for name in self.weight_names)

    def forward(self, images: Tensor) -> list[Tensor]:
        graph = self.source_model.graph
        values = dict(zip(self.weight_names, self.weights, strict=True)) | {graph.input[0].name: images}
        for node in graph.node:
            attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
            if node.op_type == "Constant":
                values[node.output[0]] = onnx.numpy_helper.to_array(attributes["value"]).tolist()
                continue
            x = values[node.input[0]]
            match node.op_type:
                case "Conv":
                    weight, bias = (values[name] for name in node.input[1:])
                    x = functional.conv2d(
                        x, weight, bias, attributes["strides"], attributes["pads"][:2], 1, attributes["group"]
                    )
                case "Relu":
                    x = x.relu()
                case "MaxPool":
                    x = functional.max_pool2d(x, 2)
                case "Resize":
                    x = functional.interpolate(x, scale_factor=2)
                case "DepthToSpace":
                    x = functional.pixel_shuffle(x, attributes["blocksize"])
                case "Add":
                    x = x + values[node.input[1]]
                case "Sub":
                    x = x - values[node.input[1]]
                case "Transpose":
                    x = x.flatten(2).mT
            values[node.output[0]] = x
        return [values[output.name] for output in graph.output]

    def to_onnx(self) -> onnx.ModelProto:
        """Return a copy of the source model with the current weights."""
        model = onnx.ModelProto()
        model.CopyFrom(self.source_model)
        weights = dict(zip(self.weight_names, self.weights, strict=True))
        for tensor in model.graph.initializer:
            if tensor.name in weights:
                tensor.CopyFrom(onnx.numpy_helper.from_array(weights[tensor.name].detach().cpu().numpy(), tensor.name))
        return model
