"""Inspection of how an ONNX graph preprocesses its input."""

from pathlib import Path

import numpy as np
import onnx

_VALUE_PRESERVING_OP_TYPES = ("Identity", "Cast", "Transpose")
_MIN_PIXEL_SCALE_CONSTANT = 10  # a larger offset or divisor implies input values of 0..255


def has_input_normalization(path: Path) -> bool:
    """Return True if the model at `path` first normalises pixel values of 0..255, as models from MXNet do."""
    graph = onnx.load(path, load_external_data=False).graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    input_aliases = {entry.name for entry in graph.input} - set(constants)
    for node in graph.node:
        if input_aliases.isdisjoint(node.input):
            continue
        if node.op_type in _VALUE_PRESERVING_OP_TYPES:
            input_aliases.update(node.output)
            continue
        operands = [constants[name] for name in node.input if name in constants and constants[name].data_type]
        if node.op_type not in ("Sub", "Add", "Div", "Mul") or not operands:
            return False
        magnitude = float(np.abs(onnx.numpy_helper.to_array(operands[0], str(path.parent))).max())
        if node.op_type == "Mul":
            return magnitude < 1 / _MIN_PIXEL_SCALE_CONSTANT
        return magnitude > _MIN_PIXEL_SCALE_CONSTANT
    return False
