"""Changing the members of stored clusters, and keeping their sizes and centroids consistent."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain

import numpy as np

from mien.arrays import FloatArray, IntArray
from mien.clustering.agglomerative import NEIGHBOR_COUNT
from mien.clustering.centroids import compute_centroid
from mien.clustering.incremental import ExistingClusters, assign_faces, select_nearest
from mien.scoring.model import ScoreModel
from mien.storage.repositories.centroids import CentroidRow
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.transaction import Transaction
from mien.storage.types import RANKED_STATUSES, ReviewStatus

_ID_BATCH_SIZE = 500
_MAX_FACES_PER_CENTROID = 100
_MAX_CENTROID_BATCH_SIZE = 4000
_MAX_COSINES_PER_BATCH = 4_000_000


def batch_ids(ids: Iterable[int]) -> Iterator[tuple[int, ...]]:
    """Return `ids` sorted, in batches that suit one query."""
    return batched(sorted(ids), _ID_BATCH_SIZE, strict=False)


def move_faces(transaction: Transaction, face_ids_by_cluster: Mapping[int, Sequence[int]]) -> None:
    """Move the faces in `face_ids_by_cluster` to their clusters."""
    face_ids = list(chain.from_iterable(face_ids_by_cluster.values()))
    if old_cluster_ids := _get_cluster_ids(transaction, face_ids):
        transaction.visits.record_name_loss(LibraryFaceFilter(ids=face_ids))
    transaction.library_faces.set_clusters(face_ids_by_cluster)
    refresh_clusters(transaction, old_cluster_ids.union(face_ids_by_cluster))


def delete_library_faces(transaction: Transaction, face_ids: Sequence[int]) -> None:
    """Delete `face_ids`, with their labels and visits."""
    cluster_ids = _get_cluster_ids(transaction, face_ids)
    for batch in batch_ids(face_ids):
        transaction.library_faces.delete(batch)
    refresh_clusters(transaction, cluster_ids)


def refresh_clusters(transaction: Transaction, cluster_ids: Iterable[int]) -> None:
    """Recompute the sizes and centroids of `cluster_ids`, mark them as stale, and delete the empty ones."""
    for batch in batch_ids(cluster_ids):
        transaction.centroids.delete(batch)
        transaction.clusters.update_face_counts(batch)
        transaction.centroids.add_many(_compute_centroids(transaction, batch))


def find_nearest_clusters(
    transaction: Transaction,
    embeddings: FloatArray,
    count: int,
    *,
    is_from_camera: bool | None = None,
    joinable_only: bool = False,
) -> IntArray:
    """Return, unsorted, the ids of at most `count` nearest clusters for each of `embeddings`.

    `is_from_camera` and `joinable_only` are as for `CentroidRepository.scan`.
    """
    batch_size = max(min(_MAX_COSINES_PER_BATCH // len(embeddings), _MAX_CENTROID_BATCH_SIZE), count)
    batches = transaction.centroids.scan(
        batch_size, embeddings.shape[1], is_from_camera=is_from_camera, joinable_only=joinable_only
    )
    return select_nearest(embeddings, batches, count)


def cluster_new_faces(
    transaction: Transaction, model: ScoreModel, new_face_ids: Sequence[int], *, is_from_camera: bool
) -> None:
    """Put `new_face_ids` into clusters, by their scores under `model`.

    `is_from_camera` says whether they are visits. Visits and faces in files never share a cluster.
    """
    faces = transaction.library_faces
    id_array, templates = faces.get_templates(new_face_ids)
    face_ids = id_array.tolist()
    image_ids = faces.get_image_ids(LibraryFaceFilter(ids=face_ids))
    nearest_ids = find_nearest_clusters(
        transaction, templates.embeddings, NEIGHBOR_COUNT, is_from_camera=is_from_camera, joinable_only=True
    )
    cluster_ids, centroids = transaction.centroids.get_templates(np.unique(nearest_ids))
    clusters = transaction.clusters.get_rows(cluster_ids)

    def get_face_images(index: int) -> set[Hashable]:
        image_id = image_ids.get(face_ids[index])
        return set() if image_id is None else {image_id}

    def get_cluster_images(index: int) -> set[Hashable]:
        return set(faces.get_image_ids(LibraryFaceFilter(cluster_ids=[clusters[index].id])).values())

    existing_clusters = ExistingClusters(
        centroids,
        sizes=[cluster.face_count for cluster in clusters],
        is_locked=[cluster.review_status != ReviewStatus.UNREVIEWED for cluster in clusters],
        get_constraints=get_cluster_images,
    )
    total_face_count = transaction.clusters.count_faces(is_from_camera=is_from_camera) + len(face_ids)
    face_ids_by_cluster = {}
    for assignment in assign_faces(model, templates, get_face_images, existing_clusters, total_face_count):
        member_ids = [face_ids[index] for index in assignment.face_indices]
        if assignment.cluster_indices:
            target_id, *absorbed_ids = (clusters[index].id for index in assignment.cluster_indices)
            if absorbed_ids:
                member_ids += faces.get_ids(LibraryFaceFilter(cluster_ids=absorbed_ids))
        else:
            target_id = transaction.clusters.create(ReviewStatus.UNREVIEWED, is_from_camera=is_from_camera)
        face_ids_by_cluster[target_id] = member_ids
    move_faces(transaction, face_ids_by_cluster)


def _get_cluster_ids(transaction: Transaction, face_ids: Iterable[int]) -> set[int]:
    cluster_ids = set()
    for batch in batch_ids(face_ids):
        cluster_ids |= transaction.library_faces.get_cluster_ids(batch)
    return cluster_ids


def _compute_centroids(transaction: Transaction, cluster_ids: Sequence[int]) -> Iterator[CentroidRow]:
    """Yield the centroids of `cluster_ids`, each computed from the cluster's best faces."""
    cluster_id_by_face = transaction.library_faces.get_best_members(cluster_ids, _MAX_FACES_PER_CENTROID)
    face_ids, templates = transaction.library_faces.get_templates(cluster_id_by_face)
    indices_by_cluster = defaultdict[int, list[int]](list)
    for index, face_id in enumerate(face_ids.tolist()):
        indices_by_cluster[cluster_id_by_face[face_id]].append(index)
    # A cluster with a negative label accepts no faces, because the label would spread to them.
    closed_ids = {cluster_id for cluster_id, _ in transaction.negative_labels.get_for_clusters(cluster_ids)}
    for cluster in transaction.clusters.get_rows(cluster_ids):
        if cluster.review_status != ReviewStatus.NOT_A_FACE:
            accepts_faces = cluster.review_status in RANKED_STATUSES and cluster.id not in closed_ids
            centroid = compute_centroid(templates[np.array(indices_by_cluster[cluster.id])])
            yield CentroidRow(cluster.id, cluster.is_from_camera, accepts_faces, centroid)
