"""The results of stereo analysis and identification."""

from dataclasses import dataclass, field
from typing import Any

from mien.arrays import FloatArray
from mien.gallery.types import Candidate
from mien.types import Face, Pose


@dataclass(frozen=True, slots=True, eq=False)
class StereoFace:
    """A face in one view or both. Fields that need two views are None if only one camera saw it."""

    left: Face | None
    right: Face | None
    flat: bool | None
    """True for a print or a screen, False for a solid face, None where the rig cannot tell."""
    reason: str | None = None
    """Why `flat` is None."""
    distance_mm: float | None = None
    """From midway between the lenses to midway between the eyes."""
    eye_distance_mm: float | None = None
    pose: Pose | None = None
    """In the rig's own frame, which looks midway between the cameras."""
    camera_poses: tuple[Pose, Pose] | None = None
    """The same in the left camera's frame and in the right one's."""
    relief: float | None = None
    """The measured relief as a fraction of the mean face's."""
    landmarks: FloatArray | None = field(default=None, repr=False)
    """(5, 3) millimetres in the left camera's frame."""
    from_irises: bool = False
    """Whether `eye_distance_mm` was measured on the irises, and not estimated from the landmarks."""

    @property
    def views(self) -> list[Face]:
        """The face in each view, the more frontal first."""
        return sorted(filter(None, (self.left, self.right)), key=lambda face: face.pose.yaw**2 + face.pose.pitch**2)

    def to_json(self) -> dict[str, Any]:
        """Return what `--json` prints for this face."""
        return {
            "flat": self.flat,
            "reason": self.reason,
            "distance_mm": _round_optional(self.distance_mm, 1),
            "eye_distance_mm": _round_optional(self.eye_distance_mm, 1),
            "from_irises": self.from_irises,
            "pose": self.pose and self.pose.to_json(),
            "camera_poses": self.camera_poses and [pose.to_json() for pose in self.camera_poses],
            "relief": _round_optional(self.relief, 2),
            "left": self.left and self.left.to_json(),
            "right": self.right and self.right.to_json(),
        }


@dataclass(frozen=True, slots=True)
class StereoIdentification:
    """The result of `identify` for one face: its `name`, if its `score` reaches the `threshold`."""

    face: StereoFace
    name: str | None
    """None for an unenrolled person, and for any face that is not known to be solid."""
    score: float
    candidates: tuple[Candidate, ...]
    """In the fusion rule's order. A face that is not known to be solid is compared with no one."""
    threshold: float | None

    def to_json(self) -> dict[str, Any]:
        """Return what `--json` prints for this face."""
        candidates = [{"name": candidate.name, "score": round(candidate.score, 2)} for candidate in self.candidates]
        decision = {"name": self.name, "score": round(self.score, 2), "threshold": _round_optional(self.threshold, 2)}
        return decision | {"candidates": candidates} | self.face.to_json()


def _round_optional(number: float | None, digits: int) -> float | None:
    return None if number is None else round(number, digits)
