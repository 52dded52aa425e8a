"""Incremental clustering: new faces are merged with their nearest existing clusters, and the rest stay unchanged."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mien.arrays import FloatArray, IntArray
from mien.clustering.agglomerative import ConstraintGetter, merge_clusters
from mien.recognition.template import TemplateBatch
from mien.scoring.model import ScoreModel

_LOCKED_CONSTRAINT = "locked"


@dataclass(frozen=True)
class ExistingClusters:
    """The clusters that new faces may join.

    Attributes:
        centroids, sizes: one row per cluster.
        is_locked: whether the user has edited a cluster. It then accepts new faces, but absorbs no other cluster.
        get_constraints: returns the cannot-link keys of the cluster with an index.
    """

    centroids: TemplateBatch
    sizes: Sequence[int]
    is_locked: Sequence[bool]
    get_constraints: ConstraintGetter


@dataclass
class Assignment:
    """New faces that belong together.

    Attributes:
        face_indices: the new faces.
        cluster_indices: the existing clusters that become one with them. The first absorbs the others. If there is
            none, the faces form a new cluster.
    """

    face_indices: list[int] = field(default_factory=list)
    cluster_indices: list[int] = field(default_factory=list)


def assign_faces(
    model: ScoreModel,
    faces: TemplateBatch,
    get_face_constraints: ConstraintGetter,
    clusters: ExistingClusters,
    total_face_count: int,
) -> list[Assignment]:
    """Return the assignments that cover every new face.

    Args:
        model: scores the faces and centroids.
        faces: the new faces.
        get_face_constraints: returns the cannot-link keys of the new face with an index.
        clusters: the existing clusters near them.
        total_face_count: the size of the whole collection, including `faces`.
    """
    face_count = len(faces)

    def get_constraints(index: int) -> set[Hashable]:
        if index < face_count:
            return get_face_constraints(index)
        constraints = clusters.get_constraints(index - face_count)
        return constraints | {_LOCKED_CONSTRAINT} if clusters.is_locked[index - face_count] else constraints

    centroids = TemplateBatch.concatenate([faces, clusters.centroids])
    sizes = np.array([1] * face_count + list(clusters.sizes))
    roots = merge_clusters(model, centroids, sizes, np.arange(face_count), total_face_count, get_constraints).tolist()

    assignments: dict[int, Assignment] = {}
    for face_index, root in enumerate(roots[:face_count]):
        assignments.setdefault(root, Assignment()).face_indices.append(face_index)
    for cluster_index, root in enumerate(roots[face_count:]):
        if root in assignments:
            assignments[root].cluster_indices.append(cluster_index)
    for assignment in assignments.values():
        indices = assignment.cluster_indices
        indices.sort(key=lambda index: (not clusters.is_locked[index], -clusters.sizes[index]))
        if indices and clusters.is_locked[indices[0]]:
            del indices[1:]
    return list(assignments.values())


def select_nearest(queries: FloatArray, batches: Iterable[tuple[Sequence[int], FloatArray]], count: int) -> IntArray:
    """Return, unsorted, the ids of at most `count` nearest embeddings for each of `queries`.

    `batches` yields (ids, embeddings). Only the running best are kept, so memory use does not depend on their number.
    """
    best_ids = np.zeros((len(queries), 0), int)
    best_cosines = np.zeros((len(queries), 0), np.float32)
    for ids, embeddings in batches:
        best_ids = np.hstack([best_ids, np.broadcast_to(ids, (len(queries), len(ids)))])
        best_cosines = np.hstack([best_cosines, queries @ embeddings.T])
        if best_ids.shape[1] > count:
            columns = np.argpartition(best_cosines, -count)[:, -count:]
            best_ids = np.take_along_axis(best_ids, columns, 1)
            best_cosines = np.take_along_axis(best_cosines, columns, 1)
    return best_ids
