"""The result of a liveness check."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Liveness:
    """The result of `Engine.check_liveness`. Its truth value is True only for a live face.

    Attributes:
        is_live: True for a person, False for a print or a screen, and None if the image is inconclusive.
        score: 0..1, higher for a live face; None if the image is unsuitable for the classifier.
        reason: why `is_live` is not True, as a short phrase; None for a live face.
    """

    is_live: bool | None
    score: float | None
    reason: str | None = None

    def __bool__(self) -> bool:
        return self.is_live is True

    @property
    def description(self) -> str:
        """The result as text: "live", or "spoof" or "undecided" followed by the reason."""
        if self.is_live:
            return "live"
        return f"{'undecided' if self.is_live is None else 'spoof'} ({self.reason})"

    def to_json(self) -> dict[str, Any]:
        """Return the fields that `--liveness` adds to each face."""
        score = None if self.score is None else round(self.score, 3)
        return {"live": self.is_live, "liveness_score": score, "liveness_reason": self.reason}
