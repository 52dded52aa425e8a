"""The records that a gallery returns."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mien.recognition.template import FaceOrTemplate
from mien.types import Face


@dataclass(frozen=True, slots=True)
class EnrolledFace:
    """A face in a gallery.

    Attributes:
        id: a UUID, which is stable across export and import.
        name: the name of its person.
        source: the path of its image, or the `source` that was passed to `enroll`; empty if neither is known.
        quality: how usable the face is for recognition, from 0 to 1.
        is_new: whether the call that returned it added it.
        action: the id of that call's action, for `Library.undo`; None unless `is_new`.
    """

    id: str
    name: str
    source: str
    quality: float
    is_new: bool = False
    action: int | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Rejection:
    """A face that the user marked as not being a certain person.

    Attributes:
        id: a UUID, for `Gallery.crop` and `Gallery.unreject`.
        name: the name that the face must not get.
        source: the path of its image; empty if that is unknown.
        is_new: whether the call that returned it added it.
        action: the id of that call's action, for `Library.undo`; None unless `is_new`.
    """

    id: str
    name: str
    source: str
    is_new: bool = False
    action: int | None = field(default=None, repr=False, compare=False)


class Candidate(NamedTuple):
    """A person whom a face resembles.

    Attributes:
        name: the person's name.
        score: -log10 of the probability that an impostor would be this similar to them. With one enrolled face it is
            that face's score. With k faces it is the higher of their aggregate's score and the nearest face's score
            minus log10(k).
        face_id: the id of their nearest enrolled face.
    """

    name: str
    score: float
    face_id: str


@dataclass(frozen=True, slots=True)
class Identification[Probe: FaceOrTemplate = Face]:
    """The result of `Gallery.identify` for one face.

    Attributes:
        face: the face, or the template that was identified.
        name: None if the face is unknown.
        score: the best candidate's score; 0 if the gallery is empty.
        candidates: the nearest people, best first, whether or not they reach the threshold.
        threshold: the score that this face needs for a name. It increases with the size of the gallery and, for a
            face that reaches that, with the similarity of the other people near it.
        rejection: the rejection that withheld a name from the face, if any.
    """

    face: Probe
    name: str | None
    score: float
    candidates: tuple[Candidate, ...]
    threshold: float
    rejection: Rejection | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the record that `mien identify --json` prints."""
        return {
            "name": self.name,
            "score": round(self.score, 2),
            "threshold": round(self.threshold, 2),
            "candidates": [{"name": name, "score": round(score, 2)} for name, score, _ in self.candidates],
            "rejection": self.rejection and {"id": self.rejection.id, "name": self.rejection.name},
        } | self.face.to_json()
