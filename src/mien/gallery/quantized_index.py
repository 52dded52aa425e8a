"""The FAISS index of large galleries: a fast scan of all product-quantized codes, then re-ranking with finer codes.

An inverted file does not help here: a probe's match lies in a distant cell too often.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import faiss
import numpy as np

from mien.arrays import FloatArray, IntArray
from mien.parallel import get_cpu_count

_DIMENSIONS_PER_SUBQUANTIZER = 4
_MAX_SUBQUANTIZERS = 128
_RERANK_FACTOR = 10  # coarse results per requested result
_BATCH_SIZE = 20_000

faiss.omp_set_num_threads(min(faiss.omp_get_max_threads(), get_cpu_count()))  # OpenMP ignores a container's CPU quota


@dataclass(frozen=True)
class QuantizedIndex:
    """Quantized vectors, identified by their row.

    Attributes:
        rotation: applied to vectors before they are quantized.
        coarse_index: the 4-bit fast-scan product quantizer.
        fine_index: the 4-bit scalar quantizer.
    """

    rotation: FloatArray
    coarse_index: Any
    fine_index: Any

    @classmethod
    def train(cls, vectors: FloatArray) -> Self:
        """Return an empty index for unit vectors that are distributed like `vectors`."""
        dimension = vectors.shape[1]
        subquantizer_count = min(_MAX_SUBQUANTIZERS, math.ceil(dimension / _DIMENSIONS_PER_SUBQUANTIZER))
        padded_dimension = subquantizer_count * math.ceil(dimension / subquantizer_count)
        # A subquantizer has only 16 centroids, so each gets an equal mix of high-variance and low-variance axes.
        axis_order = np.arange(padded_dimension).reshape(-1, subquantizer_count)
        axis_order[1::2] = axis_order[1::2, ::-1]
        principal_axes = np.linalg.eigh(vectors.T @ vectors).eigenvectors
        rotation = np.pad(principal_axes, ((0, 0), (padded_dimension - dimension, 0)))[:, axis_order.T.ravel()]
        # L2 distance ranks unit vectors as the inner product does, and is less sensitive to quantization error when
        # all vectors share a direction.
        coarse_index = faiss.index_factory(padded_dimension, f"PQ{subquantizer_count}x4fs", faiss.METRIC_L2)
        fine_index = faiss.index_factory(padded_dimension, "SQ4", faiss.METRIC_L2)
        rotated = vectors @ rotation
        coarse_index.train(rotated)
        fine_index.train(rotated)
        return cls(rotation, coarse_index, fine_index)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """Return the index that `to_arrays` serialized as `arrays`."""
        return cls(arrays["axes"], faiss.deserialize_index(arrays["coarse"]), faiss.deserialize_index(arrays["fine"]))

    def to_arrays(self) -> dict[str, Any]:
        """Return the index as NumPy arrays, by their keys in the index file."""
        return {
            "axes": self.rotation,
            "coarse": faiss.serialize_index(self.coarse_index),
            "fine": faiss.serialize_index(self.fine_index),
        }

    def add(self, vectors: FloatArray) -> None:
        """Append `vectors`."""
        rotated = vectors @ self.rotation
        self.coarse_index.add(rotated)
        self.fine_index.add(rotated)

    def remove(self, rows: IntArray) -> None:
        """Remove `rows`; later rows shift down. The coarse index is rebuilt, since fast-scan retains removed codes."""
        self.fine_index.remove_ids(rows)
        self.coarse_index.reset()
        row_count = self.fine_index.ntotal
        for start in range(0, row_count, _BATCH_SIZE):
            self.coarse_index.add(self.fine_index.reconstruct_n(start, min(_BATCH_SIZE, row_count - start)))

    def search(self, vectors: FloatArray, count: int) -> IntArray:
        """Return the `count` nearest rows for each of `vectors`, padded with -1 if there are too few."""
        index: Any = faiss.IndexRefine(self.coarse_index, self.fine_index)
        index.k_factor = _RERANK_FACTOR
        return np.asarray(index.search(vectors @ self.rotation, count)[1])
