"""Check-in from one image: identification, a liveness check and a stored visit."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from mien.cameras.redaction import obscure_bystanders_in_crop
from mien.io.images import LazyImage
from mien.library.library import Library
from mien.liveness.result import Liveness

DEFAULT_CHECK_IN_FMR = 1e-4
"""Stricter than `identify`, because each retry at a kiosk is another chance for a stranger, and a miss costs little."""


@dataclass(frozen=True, slots=True)
class CheckInResult:
    """What a kiosk may learn. `score` is None without a `name`, so that it cannot guide an impersonation."""

    time: datetime
    liveness: Liveness
    visit_id: int | None = None
    name: str | None = None
    score: float | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the response of `POST /api/check-in`."""
        return {
            "name": self.name,
            "score": None if self.score is None else round(self.score, 2),
            "live": self.liveness.is_live,
            "liveness_reason": self.liveness.reason,
            "visit": self.visit_id,
            "time": self.time.astimezone().isoformat(timespec="milliseconds"),
        }


def check_in_visitor(
    library: Library, image: LazyImage, camera: str, *, accept_undecided: bool, false_match_rate: float
) -> CheckInResult:
    """Identify the main face of `image`, and store its visit. A spoof is stored as one, and gets no name.

    Args:
        library: stores the visit, and supplies the gallery.
        image: the whole frame, since the liveness check needs the face's surroundings.
        camera: the kiosk's name.
        accept_undecided: treat a face whose liveness is undecided as live. Otherwise it is neither named nor stored,
            or a dark or distant print would pass.
        false_match_rate: the fraction of strangers who may get a name.

    Raises:
        FaceError: if `image` has no clear main face.
    """
    now = datetime.now(UTC)
    engine = library.gallery.engine
    face = engine.main_face(image)
    liveness = engine.check_liveness(image, face)
    if liveness.is_live is None and not accept_undecided:
        return CheckInResult(now, liveness)
    (match,) = library.gallery.identify(face, false_match_rate=false_match_rate)
    pixels = obscure_bystanders_in_crop(engine, image.pixels, face)
    visit = library.record(
        camera, pixels, face, start=now, end=now, name=match.name, score=match.score, is_live=liveness.is_live
    )
    if liveness.is_live is False or match.name is None:
        return CheckInResult(now, liveness, visit.id)
    return CheckInResult(now, liveness, visit.id, match.name, match.score)
