"""Open-set identification: from scores against enrolled faces to ranked people and names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from mien.arrays import FloatArray
from mien.engine import Engine
from mien.gallery.search import GallerySearch, Shortlist
from mien.gallery.types import Candidate, Identification, Rejection
from mien.recognition.template import FaceOrTemplate, TemplateBatch
from mien.scoring.model import ScoreModel, compute_score_matrix
from mien.scoring.open_set import (
    CONFIDENT_MATCH_MARGIN,
    NEAREST_IMPOSTOR_COUNT,
    compute_adaptive_threshold,
    compute_impostor_excess,
)
from mien.scoring.thresholds import compute_threshold
from mien.storage.repositories.enrolled_faces import EnrolledFaceRow, GalleryCounts
from mien.storage.repositories.state import GalleryState
from mien.storage.transaction import Transaction

# The impostors that set the adaptive threshold, and a few people whom aggregation may rank higher.
_EXTRA_CANDIDATE_COUNT = NEAREST_IMPOSTOR_COUNT + 4
_MAX_REJECTION_MARGIN = 5


class Ranking(NamedTuple):
    """A probe's nearest people, its threshold, and the rejection that withheld a name from it, if any."""

    candidates: tuple[Candidate, ...]
    threshold: float
    rejection: Rejection | None = None

    @property
    def match(self) -> Candidate | None:
        """The best candidate, if it reaches the threshold."""
        if self.candidates and self.candidates[0].score >= self.threshold:
            return self.candidates[0]
        return None

    @property
    def confident_match(self) -> Candidate | None:
        """The best candidate, if it exceeds the threshold by `CONFIDENT_MATCH_MARGIN`."""
        if self.candidates and self.candidates[0].score >= self.threshold + CONFIDENT_MATCH_MARGIN:
            return self.candidates[0]
        return None


class _ScoredRejection(NamedTuple):
    row: EnrolledFaceRow
    score: float


@dataclass
class _PersonMatch:
    """The comparison of a probe with one person.

    Attributes:
        nearest_face: the person's enrolled face that scores highest.
        template: that face's template.
        face_score: that face's score.
        score: the score against the person, from all of their faces.
        rejection: the person's nearest rejection, if it scores higher than `nearest_face`.
    """

    nearest_face: EnrolledFaceRow
    template: TemplateBatch
    face_score: float
    score: float
    rejection: _ScoredRejection | None

    def is_rejected(self, threshold: float) -> bool:
        """Return True if the rejection overrides the match, given the base `threshold`.

        The more confident the match, the larger the margin by which the rejection must outscore it. Otherwise one
        mistaken rejection would remove a person's name from half of their images.
        """
        margin = min(max(self.face_score - threshold - CONFIDENT_MATCH_MARGIN, 0), _MAX_REJECTION_MARGIN)
        return self.rejection is not None and self.rejection.score >= max(threshold, self.face_score + margin)


@dataclass(frozen=True)
class GalleryRanker:
    """Ranks the people of the gallery as `transaction` sees it, whose state is `state`."""

    search: GallerySearch
    transaction: Transaction
    state: GalleryState
    model: ScoreModel

    def rank(self, probes: TemplateBatch, false_match_rate: float, candidate_count: int) -> list[Ranking]:
        """Return a ranking of `candidate_count` people for each of `probes`, with thresholds for `false_match_rate`."""
        all_matches, counts = self._find_matches(probes, candidate_count + _EXTRA_CANDIDATE_COUNT)
        base_threshold = compute_base_threshold(false_match_rate, counts)
        allowed_matches = [_drop_rejected(matches, base_threshold) for matches in all_matches]
        accepted = {
            index: matches
            for index, matches in enumerate(allowed_matches)
            if matches and matches[0].score >= base_threshold
        }
        thresholds = self._adapt_thresholds(base_threshold, accepted, counts.person_count - 1)
        rankings = []
        for index, matches in enumerate(allowed_matches):
            candidates = tuple(
                Candidate(match.nearest_face.name, match.score, match.nearest_face.id)
                for match in matches[:candidate_count]
            )
            rejection = _find_decisive_rejection(all_matches[index], base_threshold)
            rankings.append(Ranking(candidates, thresholds.get(index, base_threshold), rejection))
        return rankings

    def _adapt_thresholds(
        self, base_threshold: float, matches_by_probe: dict[int, list[_PersonMatch]], impostor_count: int
    ) -> dict[int, float]:
        """Return each probe's threshold, which increases if it and its best match also resemble many other people."""
        if not matches_by_probe:
            return {}
        best_templates = TemplateBatch.concatenate([matches[0].template for matches in matches_by_probe.values()])
        all_neighbors, _ = self._find_matches(best_templates, _EXTRA_CANDIDATE_COUNT)
        thresholds = {}
        for (index, matches), neighbors in zip(matches_by_probe.items(), all_neighbors, strict=True):
            person_id = matches[0].nearest_face.person_id
            probe_excess = compute_impostor_excess(_get_impostor_scores(matches, person_id), impostor_count)
            match_excess = compute_impostor_excess(_get_impostor_scores(neighbors, person_id), impostor_count)
            thresholds[index] = float(compute_adaptive_threshold(base_threshold, probe_excess, match_excess))
        return thresholds

    def _find_matches(self, probes: TemplateBatch, person_count: int) -> tuple[list[list[_PersonMatch]], GalleryCounts]:
        """Return the `person_count` nearest people to each of `probes`, best first, and the gallery's counts."""
        shortlist = self.search.compute_shortlist(self.transaction, self.state, self.model, probes)
        all_matches = [_match_by_nearest_face(scores, shortlist, person_count) for scores in shortlist.scores]
        if shortlist.counts.multi_face_person_count:
            self._rescore_with_aggregates(probes, all_matches)
        return all_matches, shortlist.counts

    def _rescore_with_aggregates(self, probes: TemplateBatch, all_matches: list[list[_PersonMatch]]) -> None:
        """Score a person with k faces by the higher of their aggregate, and their nearest face minus log10(k)."""
        person_ids = {match.nearest_face.person_id for match in chain.from_iterable(all_matches)}
        aggregates = self.search.get_aggregates(self.transaction, self.state, self.model, person_ids)
        if not aggregates:
            return
        templates = TemplateBatch.from_faces([aggregate.template for aggregate in aggregates.values()], probes.pack)
        covariates = np.concatenate([aggregate.covariates for aggregate in aggregates.values()])
        score_matrix = compute_score_matrix(self.model, probes, templates, covariates)
        for matches, scores in zip(all_matches, score_matrix, strict=True):
            aggregate_scores = dict(zip(aggregates, scores.tolist(), strict=True))
            for match in matches:
                if (person_id := match.nearest_face.person_id) in aggregates:
                    corrected_face_score = match.face_score - math.log10(aggregates[person_id].face_count)
                    match.score = max(aggregate_scores[person_id], corrected_face_score)
            matches.sort(key=lambda match: -match.score)


def count_comparisons(counts: GalleryCounts) -> int:
    """Return the number of scores per probe in a gallery of `counts`. A person with several faces counts twice."""
    return counts.person_count + counts.multi_face_person_count


def compute_base_threshold(false_match_rate: float, counts: GalleryCounts) -> float:
    """Return the threshold for `false_match_rate` in a gallery of `counts`."""
    return compute_threshold(false_match_rate, count_comparisons(counts))


def assign_names[Probe: FaceOrTemplate](
    faces: Sequence[Probe], rankings: Sequence[Ranking], engine: Engine | None = None
) -> list[Identification[Probe]]:
    """Identify the `faces` of one image from their `rankings`.

    A name goes to its best-scoring face. A further face is more often a relative than a mirror image or part of a
    collage, so it needs more evidence: a confident match, or a match with the first face by `engine`, if given.
    """
    scores = [ranking.candidates[0].score if ranking.candidates else 0.0 for ranking in rankings]
    names: list[str | None] = [None] * len(faces)
    best_faces: dict[str, Probe] = {}
    for index in sorted(range(len(faces)), key=lambda index: -scores[index]):
        ranking = rankings[index]
        if not (match := ranking.match):
            continue
        face = faces[index]
        best_face = best_faces.setdefault(match.name, face)
        if (
            match.name not in names
            or ranking.confident_match
            or (engine and engine.score([face], [best_face])[0, 0] >= ranking.threshold)
        ):
            names[index] = match.name
    return [
        Identification(face, name, score, *ranking)
        for face, name, score, ranking in zip(faces, names, scores, rankings, strict=True)
    ]


def _match_by_nearest_face(scores: FloatArray, shortlist: Shortlist, person_count: int) -> list[_PersonMatch]:
    """Return the `person_count` best people by one probe's `scores` against `shortlist`."""
    matches: dict[int, _PersonMatch] = {}
    rejections: dict[int, _ScoredRejection] = {}
    for column in np.argsort(-scores):
        index = shortlist.face_indices[column]
        row = shortlist.faces.rows[index]
        score = float(scores[column])
        if not row.is_example:
            rejections.setdefault(row.person_id, _ScoredRejection(row, score))
        elif row.person_id not in matches:
            template = shortlist.faces.templates[index : index + 1]
            matches[row.person_id] = _PersonMatch(row, template, score, score, rejections.get(row.person_id))
            if len(matches) == person_count:
                break
    return list(matches.values())


def _drop_rejected(matches: list[_PersonMatch], threshold: float) -> list[_PersonMatch]:
    return [match for match in matches if not match.is_rejected(threshold)]


def _get_impostor_scores(matches: list[_PersonMatch], person_id: int) -> FloatArray:
    return np.array([match.score for match in matches if match.nearest_face.person_id != person_id])


def _find_decisive_rejection(matches: list[_PersonMatch], threshold: float) -> Rejection | None:
    """Return the rejection that overrides the best of `matches`, if that match would have reached `threshold`."""
    if matches and (best := matches[0]).rejection and best.score >= threshold and best.is_rejected(threshold):
        return Rejection(best.rejection.row.id, best.nearest_face.name, best.rejection.row.source)
    return None
