"""Agglomerative clustering: in each round, clusters merge with their nearest neighbors."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from mien.arrays import BoolArray, FloatArray, IntArray, l2_normalize
from mien.clustering.centroids import MIN_CENTROID_QUALITY, scale_mean_embedding
from mien.recognition.template import TemplateBatch
from mien.scoring.model import Covariates, ScoreModel, compute_batched_covariates
from mien.scoring.open_set import (
    CONFIDENT_MATCH_MARGIN,
    NEAREST_IMPOSTOR_COUNT,
    compute_adaptive_threshold,
    compute_impostor_excess,
)
from mien.scoring.thresholds import DEFAULT_IDENTIFY_FMR

type ConstraintGetter = Callable[[int], set[Hashable]]
"""Returns the cannot-link keys of a cluster, such as its images. Clusters that share a key never merge."""

UNCLUSTERED = -1
_IMPOSTOR_STRIDE = 4  # only every 4th neighbor counts as an impostor, because the nearest may be the same person
NEIGHBOR_COUNT = _IMPOSTOR_STRIDE * NEAREST_IMPOSTOR_COUNT
# `benchmarks.clustering` measures these two. Without the adaptive threshold, its recall is only 0.001 higher.
_MIN_MERGE_SCORE = 4.0
_GENUINE_MARGIN = 4  # a neighbor this far above the threshold is the same person, not an impostor
_MAX_EXACT_SEARCH_PAIRS = 10_000**2
_MIN_APPROXIMATE_QUERIES = 500


class _Link(NamedTuple):
    """Two clusters whose score exceeds their merge threshold by `margin`."""

    source: int
    target: int
    margin: float


def cluster_faces(faces: TemplateBatch, image_ids: IntArray, model: ScoreModel) -> IntArray:
    """Cluster `faces` by their scores under `model`. Two faces with the same entry in `image_ids` stay apart.

    Returns:
        For each face, the index of its cluster in descending order of size, or `UNCLUSTERED` for a singleton.
    """
    indices = np.arange(len(faces))
    roots = merge_clusters(model, faces, np.ones_like(indices), indices, len(faces), lambda index: {image_ids[index]})
    _, labels, sizes = np.unique(roots, return_inverse=True, return_counts=True)
    size_ranks = np.argsort(np.argsort(-sizes, kind="stable"))
    return np.where(sizes > 1, size_ranks, UNCLUSTERED)[labels]


def merge_clusters(
    model: ScoreModel,
    centroids: TemplateBatch,
    sizes: IntArray,
    query_indices: IntArray,
    total_face_count: int,
    get_constraints: ConstraintGetter,
) -> IntArray:
    """Merge clusters. Low-quality faces are attached last and move no centroid, so they cannot link two people.

    Args:
        model: scores the centroids.
        centroids, sizes: of the clusters. A single face is its own centroid.
        query_indices: the clusters that search for neighbors. The others can only be merged with.
        total_face_count: the size of the whole collection.
        get_constraints: returns the cannot-link keys of the cluster with an index.

    Returns:
        For each cluster, the index of the root cluster that now contains it.
    """
    forest = _ClusterForest(model, centroids, sizes, total_face_count, get_constraints)
    has_high_quality = centroids.quality >= MIN_CENTROID_QUALITY
    active_indices = query_indices[has_high_quality[query_indices]]
    while len(active_indices):
        links, candidate_indices = forest.find_links(active_indices, forest.get_roots(has_high_quality))
        merged_indices = forest.merge_links(links)
        if not merged_indices:
            break
        active_indices = np.intersect1d([*merged_indices, *candidate_indices], forest.get_roots(has_high_quality))

    low_quality_indices = query_indices[~has_high_quality[query_indices]]
    if len(low_quality_indices):
        links, _ = forest.find_links(low_quality_indices, forest.get_roots(has_high_quality))
        best_targets = {link.source: link.target for link in reversed(links)}
        for source, target in reversed(best_targets.items()):
            forest.attach(source, target)
    return forest.resolve_roots()


class _ClusterForest:
    """A union-find structure whose roots carry a centroid. The arguments are as for `merge_clusters`."""

    def __init__(
        self,
        model: ScoreModel,
        centroids: TemplateBatch,
        sizes: IntArray,
        total_face_count: int,
        get_constraints: ConstraintGetter,
    ) -> None:
        indices = np.arange(len(centroids))
        self._model = model
        self._total_face_count = total_face_count
        self._get_constraints = cache(get_constraints)
        self._centroids = centroids[indices]  # a copy
        self._sizes = sizes.copy()
        self._covariates = self._compute_covariates(indices)
        self._moved_indices: list[int] = []  # their covariates are out of date
        self._impostor_excess = np.full(len(centroids), np.nan)
        self._parents = indices

    def get_roots(self, mask: BoolArray) -> IntArray:
        """Return the indices in `mask` that have not been merged into another cluster."""
        return np.flatnonzero(mask & (self._parents == np.arange(len(self._parents))))

    def resolve_roots(self) -> IntArray:
        """Return the root of every cluster."""
        roots = self._parents
        while (roots != roots[roots]).any():
            roots = roots[roots]
        return roots

    def find_links(self, query_indices: IntArray, target_indices: IntArray) -> tuple[list[_Link], list[int]]:
        """Search `target_indices` for the neighbors of `query_indices`.

        Returns:
            The links from queries to targets, best first, and the queries that pass the non-adaptive threshold.
        """
        if self._moved_indices:
            self._covariates[self._moved_indices] = self._compute_covariates(np.array(self._moved_indices))
            self._moved_indices = []
        if not len(target_indices):
            return [], []
        scores, neighbors = self._score_neighbors(query_indices, target_indices)
        # The threshold increases with the collection's size, and decreases for a large cluster, a likelier match.
        thresholds = np.log10(self._total_face_count / self._sizes[neighbors] / DEFAULT_IDENTIFY_FMR)
        thresholds = np.maximum(thresholds, _MIN_MERGE_SCORE)
        rows, columns = np.nonzero(scores >= thresholds)
        sources = query_indices[rows]
        targets = neighbors[rows, columns]
        if len(unscored_targets := np.setdiff1d(targets, query_indices)):
            self._score_neighbors(unscored_targets, target_indices)
        increases = compute_adaptive_threshold(0, self._impostor_excess[sources], self._impostor_excess[targets])
        margins = (scores - thresholds)[rows, columns] - increases
        order = np.argsort(-margins)[: int((margins >= 0).sum())]
        links = map(_Link, sources[order].tolist(), targets[order].tolist(), margins[order].tolist(), strict=True)
        return list(links), sources.tolist()

    def merge_links(self, links: list[_Link]) -> set[int]:
        """Run one round of merges along `links`, which are sorted best first, and return the merged indices.

        A cluster merges at most once per round, because its centroid moves and must be scored again. If its better
        link must wait for that, it follows no marginal one: two leftover faces of look-alikes would join their people.
        """
        merged_indices: set[int] = set()
        waiting_indices: set[int] = set()
        for source, target, margin in links:
            pair = {source, target}
            if pair & merged_indices or (margin < CONFIDENT_MATCH_MARGIN and pair & waiting_indices):
                waiting_indices |= pair
            elif self._merge(source, target):
                merged_indices |= pair
        return merged_indices

    def attach(self, source: int, target: int) -> bool:
        """Add `source` to `target` without moving its centroid. Return False if a constraint forbids it."""
        if not self._get_constraints(source).isdisjoint(self._get_constraints(target)):
            return False
        self._get_constraints(target).update(self._get_constraints(source))
        self._parents[source] = target
        return True

    def _merge(self, first: int, second: int) -> bool:
        """Merge the smaller of `first` and `second` into the larger. Return False if a constraint forbids it."""
        pair = sorted([first, second], key=self._sizes.__getitem__)
        source, target = pair
        if not self.attach(source, target):
            return False
        centroids = self._centroids
        weights = self._sizes[pair] / self._sizes[pair].sum()
        embeddings = centroids.embeddings[pair]
        centroids.embeddings[target] = scale_mean_embedding(weights * np.linalg.norm(embeddings, axis=1) @ embeddings)
        centroids.conditions[target] = weights @ centroids.conditions[pair]
        centroids.quality[target] = weights @ centroids.quality[pair]
        centroids.styles[target] = weights @ centroids.styles[pair]
        self._sizes[target] += self._sizes[source]
        self._moved_indices.append(target)
        return True

    def _score_neighbors(self, query_indices: IntArray, target_indices: IntArray) -> tuple[FloatArray, IntArray]:
        """Return the scores and indices of each query's nearest targets, best first, and update its impostor excess."""
        embeddings = self._centroids.embeddings
        count = min(NEIGHBOR_COUNT + 1, len(target_indices))
        cosines, columns = _search_nearest(embeddings[query_indices], embeddings[target_indices], count)
        queries = np.broadcast_to(query_indices[:, None], columns.shape)
        neighbors = target_indices[columns]
        scores = self._model.compute_paired_scores(
            cosines.ravel(), self._covariates[queries.ravel()], self._covariates[neighbors.ravel()]
        ).reshape(columns.shape)
        scores[(queries == neighbors) | (columns < 0)] = 0
        order = np.argsort(-scores, axis=1)[:, :NEIGHBOR_COUNT]
        scores = np.take_along_axis(scores, order, 1)
        self._impostor_excess[query_indices] = self._compute_impostor_excess(scores)
        return scores, np.take_along_axis(neighbors, order, 1)

    def _compute_impostor_excess(self, neighbor_scores: FloatArray) -> FloatArray:
        # The neighbors of a person with many images are that person's own faces, which are not impostors.
        threshold = max(np.log10(self._total_face_count / DEFAULT_IDENTIFY_FMR), _MIN_MERGE_SCORE)
        is_genuine = neighbor_scores >= threshold + _GENUINE_MARGIN
        sorted_scores = -np.sort(-np.where(is_genuine, 0, neighbor_scores), axis=1)
        impostor_count = max(self._total_face_count // _IMPOSTOR_STRIDE, NEAREST_IMPOSTOR_COUNT)
        return compute_impostor_excess(sorted_scores[:, _IMPOSTOR_STRIDE - 1 :: _IMPOSTOR_STRIDE], impostor_count)

    def _compute_covariates(self, indices: IntArray) -> Covariates:
        centroids = self._centroids[indices]
        embeddings = l2_normalize(centroids.embeddings)
        normalized = replace(centroids, embeddings=embeddings)
        return compute_batched_covariates(self._model, normalized)


def _search_nearest(queries: FloatArray, targets: FloatArray, count: int) -> tuple[FloatArray, IntArray]:
    """Return the cosines and indices of the `count` nearest `targets` to each of `queries`, padded with -1."""
    import faiss  # slow to import

    dimension = targets.shape[1]
    if len(queries) * len(targets) <= _MAX_EXACT_SEARCH_PAIRS or len(queries) < _MIN_APPROXIMATE_QUERIES:
        index = faiss.index_factory(dimension, "Flat", faiss.METRIC_INNER_PRODUCT)
    else:
        index = faiss.index_factory(dimension, f"IVF{int(2 * len(targets) ** 0.5)},Flat", faiss.METRIC_INNER_PRODUCT)
        inverted_file = faiss.extract_index_ivf(index)
        inverted_file.nprobe = 16
        inverted_file.cp.min_points_per_centroid = 1
        inverted_file.cp.max_points_per_centroid = 40
        index.train(targets)
    index.add(targets)
    cosines, indices = index.search(queries, count)
    return np.where(indices < 0, -1, cosines), indices
