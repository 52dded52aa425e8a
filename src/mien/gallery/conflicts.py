"""The checks that keep a face from being enrolled under the wrong name. benchmarks/wrong_names.py measures them."""

from mien.detection.quality import MIN_CLEAR_QUALITY
from mien.gallery.identification import Ranking
from mien.names import get_name_key
from mien.recognition.template import Template, TemplateBatch
from mien.scoring.model import ScoreModel, compute_score_matrix
from mien.storage.errors import ConflictError
from mien.storage.repositories.enrolled_faces import EnrolledFaceBatch

MIN_OWN_SCORE = 2.0
"""1 impostor in 100 reaches this score against one face."""


def check_names_no_other_person(name: str, ranking: Ranking, wrong_name: str | None = None) -> None:
    """Raise `ConflictError` if the face with this `ranking` is identified as neither `name` nor `wrong_name`."""
    expected_keys = {get_name_key(name), get_name_key(wrong_name or name)}
    if (match := ranking.match) and get_name_key(match.name) not in expected_keys:
        message = f"This face matches {match.name} in the gallery; choose another face, or force it."
        raise ConflictError(message, match.name, match.face_id)


def check_matches_own_faces(model: ScoreModel, template: Template, examples: EnrolledFaceBatch) -> None:
    """Raise `ConflictError` if `template` is clearly not the person of `examples`, by the scores of `model`."""
    if min(template.quality, float(examples.templates.quality.max())) < MIN_CLEAR_QUALITY:
        return
    scores = compute_score_matrix(model, TemplateBatch.from_faces([template], template.pack), examples.templates)[0]
    if scores.max() < MIN_OWN_SCORE:
        nearest = examples.rows[scores.argmax()]
        message = f"This face does not match the other faces of {nearest.name}; check the name, or force it."
        raise ConflictError(message, nearest.name, nearest.id)
