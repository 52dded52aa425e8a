"""Selecting and scoring enrolled faces for some probes: all faces of a small gallery, the nearest of a large one."""

import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mien.arrays import FloatArray, IntArray
from mien.gallery.approximate_index import ApproximateIndex, get_index_path
from mien.parallel import limit_blas_threads
from mien.recognition.aggregation import aggregate_faces
from mien.recognition.template import Template, TemplateBatch
from mien.scoring.model import Covariates, ScoreModel, compute_batched_covariates, compute_score_matrix
from mien.storage.database import Database
from mien.storage.repositories.enrolled_faces import EnrolledFaceBatch, FaceFilter, GalleryCounts
from mien.storage.repositories.state import GalleryState
from mien.storage.transaction import Transaction

MAX_EXHAUSTIVE_SCORING_FACES = 2000
MAX_EXACT_SEARCH_FACES = 50_000
SHORTLIST_SIZE = 128
_MAX_AGGREGATED_FACES = 32
_MAX_CACHED_AGGREGATES = 10_000


class PersonAggregate(NamedTuple):
    """A person's newest faces aggregated into one template. `face_count` counts all of their faces."""

    template: Template
    covariates: Covariates
    face_count: int


@dataclass(frozen=True)
class Shortlist:
    """The scores of some probes against the enrolled faces that were selected for them.

    Attributes:
        faces: enrolled faces, which include the selected ones.
        face_indices: the indices in `faces` of the selected faces.
        scores: shape (probes, selected faces).
        counts: those of the whole gallery.
    """

    faces: EnrolledFaceBatch
    face_indices: IntArray
    scores: FloatArray
    counts: GalleryCounts


class GallerySearch:
    """A thread-safe, in-memory cache of the enrolled faces of `database`, refreshed when its revision changes."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._state: GalleryState | None = None
        self._counts = GalleryCounts()
        self._last_key = (0, "")
        self._faces: EnrolledFaceBatch | None = None  # None while the approximate index is used
        self._covariates: Covariates | None = None  # of `_faces`, while all of them are scored
        self._index: ApproximateIndex | None = None
        # A revision and its aggregates by person id, in one attribute so that threads replace both atomically.
        self._aggregate_cache: tuple[int, dict[int, PersonAggregate | None]] = (-1, {})

    @limit_blas_threads()
    def compute_shortlist(
        self, transaction: Transaction, state: GalleryState, model: ScoreModel, probes: TemplateBatch
    ) -> Shortlist:
        """Score `probes` with `model` against the gallery as `transaction` sees it, whose state is `state`."""
        with self._lock:
            if self._is_cache_stale(state):
                self._refresh_cache(transaction, state, model)
            faces = self._faces
            covariates = self._covariates
            counts = self._counts
            if self._index is not None:
                row_ids = self._index.search(probes.embeddings, SHORTLIST_SIZE)
        if faces is None:
            faces = transaction.enrolled_faces.get_batch(FaceFilter(row_ids=np.unique(row_ids)))
        elif len(faces) > MAX_EXHAUSTIVE_SCORING_FACES:
            cosines = probes.embeddings @ faces.templates.embeddings.T
            indices = np.unique(np.argpartition(cosines, -SHORTLIST_SIZE)[:, -SHORTLIST_SIZE:])
            return Shortlist(faces, indices, compute_score_matrix(model, probes, faces.templates[indices]), counts)
        scores = compute_score_matrix(model, probes, faces.templates, covariates)
        return Shortlist(faces, np.arange(len(faces)), scores, counts)

    def get_aggregates(
        self, transaction: Transaction, state: GalleryState, model: ScoreModel, person_ids: set[int]
    ) -> dict[int, PersonAggregate]:
        """Return the aggregates of those `person_ids` who have several faces. See also `compute_shortlist`."""
        revision, cache = self._aggregate_cache
        if revision != state.revision or len(cache) > _MAX_CACHED_AGGREGATES:
            cache = {}
            self._aggregate_cache = (state.revision, cache)
        if missing_ids := [person_id for person_id in person_ids if person_id not in cache]:
            cache.update(dict.fromkeys(missing_ids) | _compute_aggregates(transaction, model, missing_ids))
        return {person_id: aggregate for person_id in person_ids if (aggregate := cache[person_id])}

    def purge(self) -> None:
        """Remove deleted faces from memory and from the index file."""
        with self._database.begin_read() as transaction:
            state = transaction.state.get()
            with self._lock:
                self._state = None
                self._faces = None
                self._covariates = None
                self._aggregate_cache = (-1, {})
                path = get_index_path(self._database)
                if path.exists() and transaction.enrolled_faces.get_counts().face_count > MAX_EXACT_SEARCH_FACES:
                    self._update_index(transaction, state)
                else:
                    self._index = None
                    path.unlink(missing_ok=True)

    def _is_cache_stale(self, state: GalleryState) -> bool:
        if self._state is None or state.revision > self._state.revision:
            return True
        if state.revision == self._state.revision:
            return False
        # `state` is older than the cache. Either a backup was restored, or this thread's snapshot predates a change
        # that another thread has already cached, and which must not be reverted. SQLite's locks rule out the latter.
        if self._database.path:
            return True
        with self._database.begin_read() as transaction:
            return transaction.state.get().revision < self._state.revision

    def _refresh_cache(self, transaction: Transaction, state: GalleryState, model: ScoreModel) -> None:
        repository = transaction.enrolled_faces
        last_row_id, last_face_id = self._last_key
        # The UUID is checked too, because another face may have that row id after a backup was restored.
        is_append_only = (
            self._state is not None
            and self._state.generation == state.generation
            and repository.has_any(FaceFilter(row_ids=[last_row_id], ids=[last_face_id]))
        )
        # A full count after each added face would make a bulk enrollment quadratic.
        counts = repository.extend_counts(self._counts, last_row_id) if is_append_only else repository.get_counts()
        faces = None
        covariates = None
        if counts.face_count > MAX_EXACT_SEARCH_FACES:
            self._update_index(transaction, state)
        else:
            cached_covariates = None
            if is_append_only and self._faces:
                faces = self._faces + repository.get_batch(FaceFilter(after_row_id=last_row_id))
                cached_covariates = self._covariates
            else:
                faces = repository.get_batch()
            self._index = None
            if 0 < len(faces) <= MAX_EXHAUSTIVE_SCORING_FACES:
                covariates = _extend_covariates(model, cached_covariates, faces.templates)
        self._last_key = repository.get_last_key()
        self._state = state
        self._counts = counts
        self._faces = faces
        self._covariates = covariates

    def _update_index(self, transaction: Transaction, state: GalleryState) -> None:
        if self._index is None or self._index.embedding_version != state.embedding_version:
            self._index = ApproximateIndex(transaction, get_index_path(self._database), state.embedding_version)
        self._index.update(transaction, state.generation)


def _extend_covariates(model: ScoreModel, covariates: Covariates | None, templates: TemplateBatch) -> Covariates:
    """Return the covariates of all `templates`, reusing `covariates` for the first rows."""
    if covariates is None:
        return compute_batched_covariates(model, templates)
    new_templates = templates[len(covariates) :]
    if not len(new_templates):
        return covariates
    return np.concatenate([covariates, compute_batched_covariates(model, new_templates)])


def _compute_aggregates(
    transaction: Transaction, model: ScoreModel, person_ids: list[int]
) -> dict[int, PersonAggregate]:
    aggregates = {}
    for person_id, face_count in transaction.enrolled_faces.count_multiple_examples(person_ids).items():
        templates = transaction.enrolled_faces.get_newest_templates(person_id, _MAX_AGGREGATED_FACES)
        template = aggregate_faces([templates.get_template(index) for index in range(len(templates))])
        covariates = compute_batched_covariates(model, TemplateBatch.from_faces([template], templates.pack))
        aggregates[person_id] = PersonAggregate(template, covariates, face_count)
    return aggregates
