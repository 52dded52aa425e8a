"""Synchronizing the clusters' labels with the gallery. Only the clusters that a change can affect are ranked again."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from mien.arrays import IntArray
from mien.gallery.identification import GalleryRanker, Ranking, compute_base_threshold, count_comparisons
from mien.library import label_policy
from mien.library.clusters import batch_ids, find_nearest_clusters, move_faces
from mien.recognition.template import TemplateBatch
from mien.scoring.model import compute_batched_covariates, compute_score_matrix
from mien.scoring.open_set import CONFIDENT_MATCH_MARGIN
from mien.storage.repositories.clusters import ClusterMatch, ClusterRow, ReviewQueue
from mien.storage.repositories.enrolled_faces import EXAMPLES, REJECTIONS, FaceFilter
from mien.storage.repositories.label_sync import DuplicateLabel
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.transaction import Transaction
from mien.storage.types import MatchLevel, ReviewStatus

_CANDIDATE_COUNT = 3
_CLUSTER_BATCH_SIZE = 256
_MAX_INCREMENTAL_FACES = 1000  # with more new enrolled faces than this, every cluster is ranked again
_INITIAL_NEIGHBOR_COUNT = 64
_NEIGHBOR_GROWTH_FACTOR = 8


def has_stale_labels(transaction: Transaction) -> bool:
    """Return True if the gallery or a cluster has changed since the last synchronization."""
    if not transaction.library_faces.has_any():
        return False
    if transaction.label_sync.get_revision() != transaction.state.get().revision:
        return True
    return bool(transaction.label_sync.get_stale_ids(limit=1))


def compute_naming_threshold(transaction: Transaction) -> float:
    """Return the adjusted score at which a cluster is named."""
    false_match_rate = label_policy.compute_false_match_rate(transaction.clusters.count())
    return compute_base_threshold(false_match_rate, transaction.enrolled_faces.get_counts())


def withhold_weak_suggestions(
    transaction: Transaction, clusters: Sequence[ClusterRow], *, is_from_camera: bool
) -> list[ClusterRow]:
    """Return `clusters`, of the source `is_from_camera`, without the names that are too uncertain to suggest."""
    threshold = label_policy.compute_suggestion_threshold(
        transaction.clusters.get_unnamed_scores(is_from_camera=is_from_camera),
        transaction.clusters.count_queue(ReviewQueue.UNNAMED, is_from_camera=is_from_camera),
        count_comparisons(transaction.enrolled_faces.get_counts()),
    )
    return [
        cluster if cluster.adjusted_score >= threshold else cluster._replace(person_name=None, score=0)
        for cluster in clusters
    ]


class LabelSynchronizer:
    """One synchronization, in the write transaction of `ranker`."""

    def __init__(self, ranker: GalleryRanker) -> None:
        self._ranker = ranker
        self._transaction = ranker.transaction
        self._false_match_rate = label_policy.compute_false_match_rate(self._transaction.clusters.count())
        self._threshold = compute_naming_threshold(self._transaction)

    def run(self) -> None:
        """Update the label of every cluster that is stale, or that a change to the gallery affects."""
        label_sync = self._transaction.label_sync
        if label_sync.get_revision() != self._ranker.state.revision:
            self._invalidate_affected_clusters()
        label_sync.invalidate_named_below(self._threshold)
        named_person_ids = set()
        while cluster_ids := label_sync.get_stale_ids(_CLUSTER_BATCH_SIZE):
            named_person_ids |= self._update_cluster_labels(cluster_ids)
        self._resolve_duplicate_labels(named_person_ids)

    def _invalidate_affected_clusters(self) -> None:
        """Mark as stale the clusters of the people who changed, and the clusters near the changed faces."""
        label_sync = self._transaction.label_sync
        added, removed = label_sync.advance_to(self._ranker.state.revision)
        if len(added) > _MAX_INCREMENTAL_FACES:
            label_sync.invalidate_all()
            return
        label_sync.invalidate_people({*added.values(), *removed.values()})
        if removed:  # a removed face may have raised the threshold of another person's clusters
            label_sync.invalidate_unnamed_above(self._threshold)
        # The clusters that a removed rejection kept unnamed lie near that person's remaining faces.
        enrolled_faces = self._transaction.enrolled_faces
        remaining_rows = enrolled_faces.get_rows(FaceFilter(person_ids=set(removed.values())))
        row_ids = [*added, *(row.row_id for row in remaining_rows)]
        probes = enrolled_faces.get_batch(FaceFilter(row_ids=row_ids, is_example=True)).templates
        for cluster_ids in self._find_similar_clusters(probes):
            label_sync.invalidate_clusters(cluster_ids)

    def _find_similar_clusters(self, probes: TemplateBatch) -> Iterator[IntArray]:
        """Yield the clusters that score high enough against any of `probes` for a suggestion.

        The search widens for a probe as long as more than half of its neighbors qualify.
        """
        model = self._ranker.model
        count = _INITIAL_NEIGHBOR_COUNT
        while len(probes) and (neighbor_ids := find_nearest_clusters(self._transaction, probes.embeddings, count)).size:
            cluster_ids, centroids = self._transaction.centroids.get_templates(np.unique(neighbor_ids))
            rows = np.repeat(np.arange(len(probes)), neighbor_ids.shape[1])
            columns = np.searchsorted(cluster_ids, neighbor_ids.ravel())
            scores = model.compute_paired_scores(
                (probes.embeddings @ centroids.embeddings.T)[rows, columns],
                compute_batched_covariates(model, probes)[rows],
                compute_batched_covariates(model, centroids)[columns],
            )
            is_similar = scores.reshape(neighbor_ids.shape) >= self._threshold - label_policy.SUGGESTION_MARGIN
            yield np.unique(neighbor_ids[is_similar])
            probes = probes[is_similar.sum(axis=1) > count / 2]
            count *= _NEIGHBOR_GROWTH_FACTOR

    def _update_cluster_labels(self, stale_ids: list[int]) -> set[int]:
        """Rank the clusters `stale_ids` against the gallery, and return the people whose names were assigned."""
        transaction = self._transaction
        matches = {cluster_id: ClusterMatch(cluster_id) for cluster_id in stale_ids}
        if not transaction.enrolled_faces.has_any(EXAMPLES):
            self._store_matches(matches.values())
            return set()
        cluster_ids, centroids = transaction.centroids.get_templates(stale_ids)
        rankings = self._ranker.rank(centroids, self._false_match_rate, _CANDIDATE_COUNT)
        person_ids = transaction.people.get_ids(_iterate_names(rankings))
        negative_labels = transaction.negative_labels.get_for_clusters(stale_ids)
        rejecting_person_ids = transaction.enrolled_faces.get_person_ids(REJECTIONS)
        clusters = {cluster.id: cluster for cluster in transaction.clusters.get_rows(stale_ids)}

        outlier_ids = []
        for cluster_id, ranking in zip(cluster_ids.tolist(), rankings, strict=True):
            cluster = clusters[cluster_id]
            candidates = [
                candidate
                for candidate in ranking.candidates
                if (cluster_id, person_ids[candidate.name]) not in negative_labels
            ]
            matched_ids = [person_ids[name] for name, score, _ in candidates if score >= self._threshold]
            if ranking.rejection:
                matched_ids.append(person_ids[ranking.rejection.name])
            if label_policy.may_have_outliers(cluster, matched_ids, rejecting_person_ids):
                outlier_ids += self._find_outlier_faces(cluster_id, ranking, matched_ids)
            matches[cluster_id] = label_policy.decide_match(cluster, ranking, candidates, person_ids, self._threshold)
        self._store_matches(matches.values())
        self._split_into_singletons(outlier_ids)
        return {
            match.person_id for match in matches.values() if match.person_id and match.match_level == MatchLevel.NAMED
        }

    def _store_matches(self, matches: Collection[ClusterMatch]) -> None:
        unnamed_ids = [match.cluster_id for match in matches if match.match_level != MatchLevel.NAMED]
        self._transaction.visits.record_name_loss(LibraryFaceFilter(cluster_ids=unnamed_ids))
        self._transaction.clusters.set_matches(matches)

    def _find_outlier_faces(self, cluster_id: int, ranking: Ranking, person_ids: list[int]) -> list[int]:
        """Return the faces of `cluster_id`, such as a sibling's, whose own outcome contradicts the cluster's `ranking`.

        A face is ranked only if its nearest enrolled face among those of `person_ids` disagrees with that outcome.
        """
        library_faces = self._transaction.library_faces
        cluster_outcome = label_policy.get_outcome(ranking)
        enrolled = self._transaction.enrolled_faces.get_batch(FaceFilter(person_ids=person_ids))
        agrees = np.array([(row.name, row.is_example) == cluster_outcome for row in enrolled.rows])
        outlier_ids = []
        for batch in batch_ids(library_faces.get_ids(LibraryFaceFilter(cluster_ids=[cluster_id]))):
            face_ids, templates = library_faces.get_templates(batch)
            is_suspect = ~agrees[(templates.embeddings @ enrolled.templates.embeddings.T).argmax(axis=1)]
            if not is_suspect.any():
                continue
            face_rankings = self._ranker.rank(templates[is_suspect], self._false_match_rate, 1)
            for face_id, face_ranking in zip(face_ids[is_suspect].tolist(), face_rankings, strict=True):
                if label_policy.get_outcome(face_ranking) not in (cluster_outcome, None):
                    outlier_ids.append(face_id)
        return outlier_ids

    def _split_into_singletons(self, face_ids: Sequence[int]) -> list[int]:
        """Move each of `face_ids` to a new cluster, and return those clusters."""
        face_ids_by_cluster = {}
        for face in self._transaction.library_faces.get_rows(LibraryFaceFilter(ids=face_ids)):
            cluster_id = self._transaction.clusters.create(ReviewStatus.UNREVIEWED, is_from_camera=face.file_id is None)
            face_ids_by_cluster[cluster_id] = [face.id]
        move_faces(self._transaction, face_ids_by_cluster)
        return list(face_ids_by_cluster)

    def _resolve_duplicate_labels(self, person_ids: set[int]) -> None:
        """Where two faces in an image have the name of one of `person_ids`, split off the weaker as uncertain.

        As in `assign_names`, it keeps the name if it matches confidently, or also matches the other face.
        """
        max_score = self._threshold + CONFIDENT_MATCH_MARGIN
        for duplicate in self._transaction.label_sync.find_duplicate_labels(person_ids, max_score):
            if self._matches_namesake(duplicate):
                continue
            cluster_id = duplicate.cluster_id
            if duplicate.face_count > 1:
                (cluster_id,) = self._split_into_singletons([duplicate.face_id])
            match = ClusterMatch(
                cluster_id, duplicate.person_id, MatchLevel.UNCERTAIN, duplicate.score, duplicate.adjusted_score
            )
            self._transaction.clusters.set_matches([match])

    def _matches_namesake(self, duplicate: DuplicateLabel) -> bool:
        """Return True if the face of `duplicate` matches another face that has its name in its image."""
        faces = self._transaction.library_faces
        has_same_name = LibraryFaceFilter(
            file_ids=[duplicate.file_id], person_id=duplicate.person_id, min_match_level=MatchLevel.NAMED
        )
        _, probe = faces.get_templates([duplicate.face_id])
        _, namesakes = faces.get_templates(set(faces.get_ids(has_same_name)) - {duplicate.face_id})
        if not len(namesakes):
            return False
        return bool(compute_score_matrix(self._ranker.model, probe, namesakes).max() >= self._threshold)


def _iterate_names(rankings: Sequence[Ranking]) -> Iterator[str]:
    for ranking in rankings:
        yield from (candidate.name for candidate in ranking.candidates)
        if ranking.rejection:
            yield ranking.rejection.name
