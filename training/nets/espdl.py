"""A reader for the weights of an ESP-DL model: a FlatBuffer that mirrors ONNX's messages, with integer tensors."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

_HEADER_BYTES = 16
# Field indices in ESP-DL's schema.
_MODEL_GRAPH = 7
_GRAPH_NODES = 0
_GRAPH_TENSORS = 2
_NODE_INPUTS = 0
_TENSOR_DIMS = 0
_TENSOR_TYPE = 1
_TENSOR_NAME = 6
_TENSOR_DATA = 8
_TENSOR_EXPONENTS = 13
_DTYPES = {3: "<i1", 5: "<i2", 6: "<i4"}  # by ONNX data type


def _get_field_offset(table: Table, field_index: int) -> int:
    return int(table.Offset(4 + 2 * field_index))


def _get_element_offsets(table: Table, field_index: int) -> range:
    """Return the offsets of the string or table references in the vector at `field_index` of `table`."""
    field_offset = _get_field_offset(table, field_index)
    start = table.Vector(field_offset)
    return range(start, start + 4 * table.VectorLen(field_offset), 4)


def _read_tables(table: Table, field_index: int) -> list[Table]:
    return [Table(table.Bytes, table.Indirect(offset)) for offset in _get_element_offsets(table, field_index)]


def _dequantize_tensor(tensor: Table) -> np.ndarray:
    shape = tensor.GetVectorAsNumpy(number_types.Int64Flags, _get_field_offset(tensor, _TENSOR_DIMS))
    exponents = tensor.GetVectorAsNumpy(number_types.Int64Flags, _get_field_offset(tensor, _TENSOR_EXPONENTS))
    dtype = _DTYPES[tensor.Get(number_types.Int32Flags, tensor.Pos + _get_field_offset(tensor, _TENSOR_TYPE))]
    integers = np.frombuffer(tensor.Bytes, dtype, shape.prod(), tensor.Vector(_get_field_offset(tensor, _TENSOR_DATA)))
    return np.asarray(integers * 2.0 ** exponents[0], np.float32)


def read_weights(path: Path) -> Iterator[np.ndarray]:
    """Yield each tensor of the model at `path` as flat float32, in the order in which the layers use them."""
    data = path.read_bytes()[_HEADER_BYTES:]
    model = Table(data, Table(data, 0).Indirect(0))
    graph = Table(data, model.Indirect(model.Pos + _get_field_offset(model, _MODEL_GRAPH)))
    tensors = {
        tensor.String(tensor.Pos + _get_field_offset(tensor, _TENSOR_NAME)): tensor
        for tensor in _read_tables(graph, _GRAPH_TENSORS)
    }
    for node in _read_tables(graph, _GRAPH_NODES):
        input_names = (node.String(offset) for offset in _get_element_offsets(node, _NODE_INPUTS))
        yield from (_dequantize_tensor(tensors[name]) for name in input_names if name in tensors)
