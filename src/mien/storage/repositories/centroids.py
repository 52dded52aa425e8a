"""One mean template per cluster, quantized to 8 bits. Searches scan these in batches, so they need no index."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sql

from mien.arrays import FloatArray, IntArray
from mien.recognition.template import TemplateBatch
from mien.storage.errors import create_corruption_error
from mien.storage.repositories.base import Ids, Repository, build_in_clause
from mien.storage.schema.library_faces import centroids, clusters
from mien.storage.template_codec import ATTRIBUTE_COLUMNS, decode_with_embeddings, encode_template
from mien.storage.types import Centroid, MatchLevel, ReviewStatus

_MAX_NORM = 1.02  # 1, plus the quantization error


class CentroidRow(NamedTuple):
    """A cluster's centroid. `accepts_faces` says whether clustering may add faces to the cluster."""

    cluster_id: int
    is_from_camera: bool
    accepts_faces: bool
    centroid: Centroid


class CentroidRepository(Repository):
    def add_many(self, rows: Iterable[CentroidRow]) -> None:
        """Store `rows`, whose clusters must have no centroid."""
        self._execute_many(centroids.insert(), [_quantize(row) for row in rows])

    def delete(self, cluster_ids: Ids) -> None:
        """Delete the centroids of `cluster_ids`."""
        self._connection.execute(centroids.delete().where(build_in_clause(centroids.c.cluster_id, cluster_ids)))

    def get_templates(self, cluster_ids: Ids) -> tuple[IntArray, TemplateBatch]:
        """Return the sorted ids of those `cluster_ids` that have a centroid, and the centroids in the same order."""
        query = sql.select(*centroids.c["cluster_id", "scale", "codes", "quality", *ATTRIBUTE_COLUMNS])
        query = query.where(build_in_clause(centroids.c.cluster_id, cluster_ids)).order_by(centroids.c.cluster_id)
        rows = self._connection.execute(query).all()
        pack = self._get_pack_fingerprint()
        if not rows:
            return np.zeros(0, int), TemplateBatch.from_faces([], pack)
        ids, scales, codes, *_ = zip(*rows, strict=True)
        embeddings = _dequantize(codes, scales)
        if not (np.linalg.norm(embeddings, axis=1) < _MAX_NORM).all():
            raise create_corruption_error(f"a centroid has an L2 norm over {_MAX_NORM}")
        return np.array(ids), decode_with_embeddings(rows, embeddings, pack)

    def scan(
        self, batch_size: int, dimension: int, *, is_from_camera: bool | None = None, joinable_only: bool = False
    ) -> Iterator[tuple[Sequence[int], FloatArray]]:
        """Yield batches of (cluster ids, embeddings).

        Args:
            batch_size: the number of centroids per batch.
            dimension: the expected length of an embedding.
            is_from_camera: select the clusters of cameras or of files. By default both.
            joinable_only: select only the clusters that new faces may join. That excludes an ignored cluster that
                resembles a known person, because that person's later faces would be ignored too.
        """
        query = sql.select(*centroids.c["cluster_id", "scale", "codes"])
        if is_from_camera is not None:
            query = query.where(centroids.c.is_from_camera == is_from_camera)
        if joinable_only:
            ignored_matches = sql.select(clusters.c.id).where(
                clusters.c.match_level == MatchLevel.UNCERTAIN, clusters.c.review_status == ReviewStatus.IGNORED
            )
            query = query.where(centroids.c.accepts_faces, centroids.c.cluster_id.not_in(ignored_matches))
        query = query.order_by(centroids.c.cluster_id).limit(batch_size)
        last_id = 0
        while rows := self._connection.execute(query.where(centroids.c.cluster_id > last_id)).all():
            ids, scales, codes = zip(*rows, strict=True)
            yield ids, _dequantize(codes, scales, dimension)
            last_id = ids[-1]


def _quantize(row: CentroidRow) -> dict[str, Any]:
    values = row._asdict()
    values |= encode_template(values.pop("centroid"))
    embedding = values.pop("embedding")
    scale = max(float(np.abs(embedding).max()), 1e-9) / 127
    return values | {"scale": scale, "codes": np.rint(embedding / scale).astype(np.int8).tobytes()}


def _dequantize(codes: Sequence[bytes], scales: Sequence[float], dimension: int = 0) -> FloatArray:
    try:
        integers = np.frombuffer(b"".join(codes), np.int8).reshape(len(codes), dimension or len(codes[0]))
        return np.asarray(integers * np.array(scales, np.float32)[:, None])
    except (TypeError, ValueError) as error:
        raise create_corruption_error("a centroid is truncated") from error
