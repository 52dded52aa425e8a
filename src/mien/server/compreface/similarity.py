"""Conversion of Mien's scores to CompreFace's similarity scale, on which its clients set their thresholds."""

import math
from collections.abc import Sequence

from mien.engine import Engine
from mien.errors import NotFoundError
from mien.gallery.gallery import Gallery
from mien.gallery.types import Candidate
from mien.recognition.template import FaceOrTemplate
from mien.scoring.thresholds import DEFAULT_VERIFY_FMR, compute_threshold
from mien.server.compreface.analysis import JsonObject

# Double Take hides a name under 0.4 and matches from 0.6; Home Assistant matches above 0.8.
# The margin of 0.01 on each side allows for their rounding to whole percentages.
_MAX_NON_MATCH_SIMILARITY = 0.39
_MIN_MATCH_SIMILARITY = 0.81

_VERIFICATION_THRESHOLD = compute_threshold(DEFAULT_VERIFY_FMR)


def score_to_similarity(score: float, threshold: float, *, is_unknown: bool = False) -> float:
    """Map a score to a similarity that is under 0.4 for a non-match and over 0.8 for a match.

    No value lies in between, so every client's default threshold accepts exactly the faces that Mien names. Each unit
    of score above the threshold halves the distance to 1.

    Args:
        score: Mien's score.
        threshold: The minimum score of a match.
        is_unknown: Treat the face as a non-match whatever its score, for example because of a rejection.
    """
    if is_unknown or score < threshold:
        return round(_MAX_NON_MATCH_SIMILARITY * min(max(score / threshold, 0), 1), 5)
    return round(1 - (1 - _MIN_MATCH_SIMILARITY) * math.exp2(threshold - score), 5)


def serialize_candidates(
    gallery: Gallery, candidates: Sequence[Candidate], threshold: float, *, is_unknown: bool = False
) -> list[JsonObject]:
    """Return `candidates` as CompreFace subjects. `threshold` and `is_unknown` are as in `score_to_similarity`.

    The list is empty only if `gallery` has no faces, since some clients read the first element unconditionally.
    """
    if not candidates:
        return [{"subject": face.name, "similarity": 0.0} for face in gallery.faces(limit=1)]
    subjects: list[JsonObject] = []
    for candidate in candidates:
        similarity = score_to_similarity(candidate.score, threshold, is_unknown=is_unknown)
        subjects.append({"subject": candidate.name, "similarity": similarity})
    return subjects


def compare_with_face(engine: Engine, probes: Sequence[FaceOrTemplate], reference: FaceOrTemplate) -> list[float]:
    """Return the similarity of each of `probes` to `reference`, as scored by `engine`."""
    scores = engine.score(probes, [reference])[:, 0]
    return [score_to_similarity(float(score), _VERIFICATION_THRESHOLD) for score in scores]


def compare_with_example(gallery: Gallery, probes: Sequence[FaceOrTemplate], image_id: str) -> tuple[str, list[float]]:
    """Return the subject of the example `image_id` in `gallery`, and the similarity of each of `probes` to it.

    As in CompreFace, an unknown `image_id` gives an empty subject and similarities of 0.
    """
    try:
        subject = gallery.face(image_id).name
        scores = gallery.compare(probes, image_id)
    except NotFoundError:
        return "", [0.0] * len(probes)
    return subject, [score_to_similarity(score, _VERIFICATION_THRESHOLD) for score in scores]
