"""Searching a library's files by person, by capture time and by similarity to a face."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from mien.library.clusters import find_nearest_clusters
from mien.library.queries import get_photos, to_local_range
from mien.library.types import Photo
from mien.recognition.template import TemplateBatch
from mien.scoring.model import ScoreModel, compute_score_matrix
from mien.scoring.thresholds import compute_threshold
from mien.storage.transaction import Transaction

_NEIGHBOR_COUNT = 256
_MAX_EXPECTED_FALSE_MATCHES = 0.1  # wrong clusters per search by similarity


def score_similar_clusters(
    transaction: Transaction, model: ScoreModel, probe: TemplateBatch, person_id: int | None
) -> dict[int, float]:
    """Return `model`'s scores, by cluster id, of the clusters that match `probe` or are named as `person_id`."""
    nearest_ids = find_nearest_clusters(transaction, probe.embeddings, _NEIGHBOR_COUNT, is_from_camera=False)
    named_ids = transaction.clusters.get_named_ids(person_id, include_cameras=False) if person_id else set()
    cluster_ids, centroids = transaction.centroids.get_templates([*nearest_ids.ravel().tolist(), *named_ids])
    threshold = compute_threshold(_MAX_EXPECTED_FALSE_MATCHES, transaction.clusters.count())
    scores = compute_score_matrix(model, probe, centroids)[0]
    return {
        cluster_id: score
        for cluster_id, score in zip(cluster_ids.tolist(), scores.tolist(), strict=True)
        if score >= threshold or cluster_id in named_ids
    }


def search_photos(
    transaction: Transaction,
    names: Sequence[str],
    cluster_scores: dict[int, float] | None,
    *,
    since: date | None,
    until: date | None,
    faceless: bool,
    offset: int,
    limit: int | None,
) -> list[Photo]:
    """Return the matching files.

    Args:
        transaction: a read transaction.
        cluster_scores: the result of `score_similar_clusters`, for a search by similarity.
        names, since, until, faceless, offset, limit: as for `Library.find`.
    """
    start, end = to_local_range(since, until)
    person_ids = [transaction.people.get_id(name) for name in names]
    file_ids = transaction.files.search(
        person_ids=person_ids,
        cluster_scores=cluster_scores,
        since=start,
        until=end,
        faceless=faceless,
        offset=offset,
        limit=limit,
    )
    matching_cluster_ids = set(cluster_scores or ()).union(*map(transaction.clusters.get_named_ids, person_ids))
    photos = []
    for photo in get_photos(transaction, file_ids):
        faces = [face for face in photo.faces if face.group in matching_cluster_ids]
        timestamp_seconds = min((face.moment for face in faces if face.moment is not None), default=None)
        score = max(cluster_scores.get(face.group or 0, 0) for face in faces) if cluster_scores else None
        photos.append(replace(photo, moment=timestamp_seconds, score=score))
    return photos
