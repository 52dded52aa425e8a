"""Identify solid faces by fusing two views, against a gallery or with the paper's nearest-mean classifier."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import batched, chain
from typing import Self

import mien  # `mien.Gallery` is imported on first use, because SQLAlchemy is slow to import
from mien import names
from mien.classic.cylinder.eigenfaces import Eigenfaces
from mien.classic.cylinder.pack import EigenfacesEmbedder
from mien.engine import Engine
from mien.errors import MienError
from mien.gallery.types import Candidate
from mien.io.images import ImageSource
from mien.scoring.fusion import (
    DEFAULT_FUSION_RULE,
    MAX_RANK,
    PUBLISHED_RANK_PROBABILITIES,
    FusionRule,
    RankProbabilities,
    check_fusion_rule,
    fuse_rankings,
)
from mien.scoring.thresholds import DEFAULT_IDENTIFY_FMR
from mien.stereo.analysis import analyze
from mien.stereo.results import StereoFace, StereoIdentification
from mien.stereo.rig import Rig
from mien.types import Face

PUBLISHED_FUSION_RULE: FusionRule = "product"


def identify(
    gallery: mien.Gallery,
    rig: Rig,
    left: ImageSource,
    right: ImageSource | None = None,
    *,
    false_match_rate: float = DEFAULT_IDENTIFY_FMR,
    candidates: int = 3,
    fusion: FusionRule = DEFAULT_FUSION_RULE,
    chances: RankProbabilities = PUBLISHED_RANK_PROBABILITIES,
) -> list[StereoIdentification]:
    """Identify each solid face from both views. A flat or undetermined face gets no name.

    Args:
        gallery: the enrolled people.
        rig: the two cameras.
        left, right: each a path, bytes, an open file, a PIL image or an RGB array. Without `right`, `left` holds
            both views, side by side.
        false_match_rate: the maximum fraction of unenrolled people who get a name.
        candidates: the number of best-matching people to list.
        fusion: "best" and "mean" combine the views' scores; "product", "sum", "points" and "first" their ranks.
        chances: the rank probabilities for "product" and "sum", from `learn_chances`.

    Returns:
        A record for each face, largest first.

    Raises:
        PictureError: if an image cannot be read.
        ViewsError: if the views are swapped, identical, of the wrong size, or show faces that do not correspond.
        MienError: if the rig is not in millimetres, or an option is invalid.

    Example:
        >>> rig = mien.stereo.Rig.load("rig.json")
        >>> with mien.Gallery("people.db") as gallery:
        ...     (result,) = mien.stereo.identify(gallery, rig, "left.jpg", "right.jpg")
        >>> result.name, result.face.flat  # a print of someone who is enrolled
        (None, True)
    """
    from mien.gallery.identification import Ranking, assign_names  # SQLAlchemy is slow to import

    check_fusion_rule(fusion)
    faces = analyze(gallery.engine, rig, left, right)
    solid_faces = [face for face in faces if face.flat is False]
    views = list(chain.from_iterable(face.views for face in solid_faces))
    view_candidates, threshold = gallery.rank(
        views, false_match_rate=false_match_rate, candidates=max(MAX_RANK, candidates)
    )
    rankings = [
        Ranking(_fuse_candidates(frontal, other, fusion, chances)[: max(candidates, 1)], threshold)
        for frontal, other in batched(view_candidates, 2, strict=True)
    ]
    results = {
        face: StereoIdentification(face, match.name, match.score, match.candidates, threshold)
        for face, match in zip(solid_faces, assign_names(views[::2], rankings), strict=True)
    }
    return [results.get(face) or StereoIdentification(face, None, 0, (), None) for face in faces]


def learn_chances(gallery: mien.Gallery, trials: Iterable[tuple[str, Face]]) -> RankProbabilities:
    """Estimate the probability of each rank of the correct person, for the `chances` of `identify`.

    Args:
        gallery: the enrolled people.
        trials: (name, face) of enrolled people, from images that are not enrolled. Other names are skipped.

    Returns:
        The probability of each rank, counted from 0.

    Raises:
        MienError: if no trial is of someone in the gallery.
    """
    enrolled_keys = set(map(names.get_name_key, gallery.people()))
    ranks = []
    for name, face in trials:
        if names.get_name_key(name) in enrolled_keys:
            ranked_keys = [
                names.get_name_key(candidate.name) for candidate in gallery.rank([face], candidates=MAX_RANK)[0][0]
            ]
            ranks.append([*ranked_keys, names.get_name_key(name)].index(names.get_name_key(name)))
    if not ranks:
        raise MienError("None of these faces is of someone in the gallery; use directory names from `mien people`.")
    return RankProbabilities.fit(ranks)


def _fuse_candidates(
    frontal: tuple[Candidate, ...], other: tuple[Candidate, ...], rule: FusionRule, probabilities: RankProbabilities
) -> tuple[Candidate, ...]:
    """Fuse the candidates of the `frontal` and `other` view by `rule`, with rank `probabilities`."""
    face_ids = {candidate.name: candidate.face_id for candidate in frontal}
    scores = fuse_rankings(
        {candidate.name: candidate.score for candidate in frontal},
        {candidate.name: candidate.score for candidate in other},
        rule,
        probabilities,
    )
    return tuple(Candidate(name, score, face_ids[name]) for name, score in scores.items())


@dataclass(frozen=True)
class NearestMeanClassifier:
    """Noh, Hong and Ko's recogniser: each view ranks the people's mean eigenface weights, and the ranks are fused.

    It has no threshold, so it also returns a name for an unenrolled person.
    """

    model: Eigenfaces

    @classmethod
    def from_engine(cls, engine: Engine) -> Self:
        """Wrap the eigenfaces model of `engine`. Any other pack raises `MienError`."""
        if not isinstance(embedder := engine.pack.embedder, EigenfacesEmbedder):
            raise MienError("Only eigenfaces have class means; give a --pack from `mien train eigenfaces`.")
        return cls(embedder.model)

    def predict(self, face: StereoFace, rule: FusionRule, probabilities: RankProbabilities) -> str | None:
        """Return the best person for `face` under `rule` and rank `probabilities`; None unless the face is solid."""
        if face.flat is not False:
            return None
        frontal, other = map(self._compute_similarities, face.views)
        return next(iter(fuse_rankings(frontal, other, rule, probabilities)))

    def fit_rank_probabilities(self, trials: Iterable[tuple[str, Face]]) -> RankProbabilities:
        """Estimate rank probabilities from (name, face) `trials` of the model's people, unseen in training."""
        ranks = []
        for name, face in trials:
            if name in self.model.people:
                similarities = self._compute_similarities(face)
                ranks.append(sum(similarity > similarities[name] for similarity in similarities.values()))
        if not ranks:
            raise MienError("None of these faces is of someone in the model; use its training directory names.")
        return RankProbabilities.fit(ranks)

    def _compute_similarities(self, face: Face) -> dict[str, float]:
        """Return the negative distance from `face` to each person's mean."""
        return dict(zip(self.model.people, (-self.model.compute_distances([face.aligned])[0]).tolist(), strict=True))
