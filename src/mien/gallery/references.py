"""Open-set identification among templates that the caller stores, with the thresholds of a gallery."""

from collections.abc import Mapping, Sequence

import numpy as np

from mien.arrays import FloatArray
from mien.engine import Engine
from mien.errors import check_type
from mien.gallery.identification import Ranking, assign_names
from mien.gallery.types import Candidate, Identification
from mien.io.images import ImageSource
from mien.recognition.template import FaceOrTemplate, Template
from mien.scoring.model import compute_score_matrix
from mien.scoring.open_set import compute_adaptive_threshold, compute_impostor_excess
from mien.scoring.thresholds import DEFAULT_IDENTIFY_FMR, compute_threshold
from mien.types import Face

type References = Mapping[str, FaceOrTemplate | Sequence[FaceOrTemplate]]


def identify(
    engine: Engine,
    probe: ImageSource | FaceOrTemplate,
    references: References,
    *,
    false_match_rate: float = DEFAULT_IDENTIFY_FMR,
    candidates: int = 3,
) -> list[Identification[FaceOrTemplate]]:
    """Identify faces among your own templates, as `Gallery.identify` does among enrolled people.

    The threshold increases with the number of people, which a fixed threshold on `Engine.score` does not. A person
    with k templates gets their best score minus log10(k).

    Args:
        engine: the engine whose pack created the templates.
        probe: an image, a face or a template.
        references: one or several templates or faces for each name.
        false_match_rate: the fraction of people outside `references` who may get a name.
        candidates: how many of the nearest people to list for each face.

    Returns:
        A result for each face, largest first. A candidate's `face_id` is the index, as a string, of the nearest of
        that person's templates.

    Raises:
        TemplateError: if a template comes from another pack.

    Example:
        >>> engine = mien.Engine()
        >>> references = {"Barack Obama": engine.template(engine.main_face("people/Barack Obama.jpg"))}
        >>> [result.name for result in mien.identify(engine, "photos/speech.jpg", references)]
        ['Barack Obama']
    """
    check_type(references, Mapping, "`references` as a dict of templates by name")
    reference_set = _ReferenceSet(engine, references)
    base_threshold = compute_threshold(false_match_rate, len(reference_set.names))
    faces: Sequence[FaceOrTemplate] = [probe] if isinstance(probe, Face | Template) else engine.analyze(probe)
    rankings = [reference_set.rank(face, base_threshold, max(candidates, 1)) for face in faces]
    return assign_names(faces, rankings, engine)


class _ReferenceSet:
    """The templates of `references` as one batch, in which each person's rows are consecutive."""

    def __init__(self, engine: Engine, references: References) -> None:
        self._engine = engine
        self.names: list[str] = []
        templates: list[FaceOrTemplate] = []
        start_rows = []
        for name, value in references.items():
            check_type(value, Face | Template | list | tuple, f"`references[{name!r}]` as a template or a list of them")
            if value:
                self.names.append(name)
                start_rows.append(len(templates))
                templates += [value] if isinstance(value, Face | Template) else value
        self._templates = engine.templates(templates)
        self._row_bounds = np.array([*start_rows, len(templates)])

    def rank(self, probe: FaceOrTemplate, base_threshold: float, candidate_count: int) -> Ranking:
        """Return the `candidate_count` nearest people to `probe`, and `base_threshold` as adapted to it."""
        if not self.names:
            return Ranking((), base_threshold)
        template_scores, person_scores = self._compute_scores(probe)
        order: list[int] = np.argsort(-person_scores)[:candidate_count].tolist()
        nearest_indices = [template_scores[slice(*self._row_bounds[person : person + 2])].argmax() for person in order]
        candidates = tuple(
            Candidate(self.names[person], float(person_scores[person]), str(index))
            for person, index in zip(order, nearest_indices, strict=True)
        )
        if candidates[0].score < base_threshold:
            return Ranking(candidates, base_threshold)
        _, match_scores = self._compute_scores(
            self._templates.get_template(int(self._row_bounds[order[0]] + nearest_indices[0]))
        )
        threshold = compute_adaptive_threshold(
            base_threshold, _compute_excess(person_scores, order[0]), _compute_excess(match_scores, order[0])
        )
        return Ranking(candidates, float(threshold))

    def _compute_scores(self, probe: FaceOrTemplate) -> tuple[FloatArray, FloatArray]:
        """Return the scores of `probe` against each template, and against each person."""
        model = self._engine.load_or_fit_score_model()
        (scores,) = compute_score_matrix(model, self._engine.templates([probe]), self._templates)
        best_scores = np.maximum.reduceat(scores, self._row_bounds[:-1])
        return scores, np.maximum(best_scores - np.log10(np.diff(self._row_bounds)), 0)


def _compute_excess(person_scores: FloatArray, matched_index: int) -> FloatArray:
    """Return the impostor excess of `person_scores`, without the person at `matched_index`."""
    impostor_scores = np.sort(np.delete(person_scores, matched_index))[::-1]
    return compute_impostor_excess(impostor_scores, len(impostor_scores))
