"""The core data types that describe a face."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

import mien  # `mien.Template` is imported on first use, because its module imports this one
from mien.arrays import FloatArray, ImageArray

FACE_REGIONS = ("eyes", "nose", "mouth")
VERSION_1_CONDITIONS = ("noise", "blur", "shadow", "turn", "eyes_hidden", "nose_hidden", "mouth_hidden", "cut_off")
"""The order of a face's conditions in files of format version 1. Later formats store them by name."""

_SEVERITY_THRESHOLD = 0.5


class Box(NamedTuple):
    """A bounding box: its left, top, right and bottom edges, in pixels of the image after EXIF rotation."""

    x0: float
    y0: float
    x1: float
    y1: float

    @property
    def width(self) -> float:
        """The width in pixels."""
        return self.x1 - self.x0

    @property
    def height(self) -> float:
        """The height in pixels."""
        return self.y1 - self.y0

    @property
    def area(self) -> float:
        """The area in square pixels."""
        return self.width * self.height


class Pose(NamedTuple):
    """A head pose in degrees: `yaw` towards the image's right, `pitch` upwards, `roll` clockwise."""

    yaw: float
    pitch: float
    roll: float

    @property
    def description(self) -> str:
        """The angles as text, such as "yaw 12 pitch -3 roll 0"."""
        return f"yaw {self.yaw:.0f} pitch {self.pitch:.0f} roll {self.roll:.0f}"

    def to_json(self) -> dict[str, float]:
        """Return the angles by name, rounded to 0.1 degrees."""
        return {axis: round(angle, 1) for axis, angle in self._asdict().items()}


class Conditions(NamedTuple):
    """The measured degradations of a face. Each is 0 in a perfect image and about 1 when severe.

    Attributes:
        noise: sensor noise after exposure correction; 1 is a standard deviation of a tenth of the white level.
        blur: from defocus, motion or low resolution; 1 is a standard deviation of 4 mm on the face.
        shadow: the probability that the face is lit by a single hard light.
        turn: increases with the yaw; 1 is about 65 degrees.
        eyes_hidden, nose_hidden, mouth_hidden: the probability that the region is occluded.
        cut_off: the fraction of the head's outline that lies outside the image.
        distortion: from a wide lens or a very close camera. Only the built-in pack measures it.
    """

    # The field names are storage keys in galleries, templates and calibrations: never rename one.
    # Append a new condition last. It reads as 0 for faces that were stored without it.
    noise: float = 0
    blur: float = 0
    shadow: float = 0
    turn: float = 0
    eyes_hidden: float = 0
    nose_hidden: float = 0
    mouth_hidden: float = 0
    cut_off: float = 0
    distortion: float = 0

    @classmethod
    def from_mapping(cls, values: Mapping[str, float]) -> Self:
        """Create conditions from `values`, keyed by field name. A missing key is 0, and an unknown key is ignored."""
        return cls(*(float(values[name]) if name in values else 0.0 for name in cls._fields))

    @property
    def covered(self) -> tuple[str, ...]:
        """The occluded regions among "eyes", "nose" and "mouth"."""
        probabilities = zip(FACE_REGIONS, (self.eyes_hidden, self.nose_hidden, self.mouth_hidden), strict=True)
        return tuple(region for region, probability in probabilities if probability > _SEVERITY_THRESHOLD)

    @property
    def problems(self) -> tuple[str, ...]:
        """A label for each severe condition, such as "noisy"."""
        severity_by_label = {
            "noisy": self.noise,
            "blurred or small": self.blur,
            "in hard shadow": self.shadow,
            "turned away": self.turn,
            "tightly cropped": self.cut_off,
        }
        labels = [label for label, severity in severity_by_label.items() if severity > _SEVERITY_THRESHOLD]
        labels += [f"{region} covered" for region in self.covered]
        return tuple(labels)


STYLE_SIZE = 16


def create_empty_style() -> FloatArray:
    """Return the capture style of a face whose pack measures none. It is similar to no other."""
    return np.zeros(STYLE_SIZE, np.float32)


@dataclass(frozen=True, slots=True, eq=False)
class Face:
    """One face in an image, as returned by `Engine.analyze`. `Engine.template` keeps the part that scoring needs.

    Attributes:
        box: the bounding box, in pixels of the image after EXIF rotation.
        landmarks: (5, 2): the eyes, the nose tip and the mouth corners. Each pair starts on the image's left.
        confidence: the detection confidence, 0..1.
        pose: the head pose.
        conditions: the measured noise, blur, shadow, turn, occlusion and truncation.
        quality: how well the face can be recognised, 0..1.
        embedding: a unit vector, comparable only with embeddings of the same pack.
        aligned: the aligned crop from which the embedding was computed.
        pack: the fingerprint of the embedder.
        is_dark: whether the face was underexposed before exposure correction.
        style: a descriptor of the capture, similar for faces in front of one camera. Zero if the pack has none.
    """

    box: Box
    landmarks: FloatArray
    confidence: float
    pose: Pose
    conditions: Conditions
    quality: float
    embedding: FloatArray = field(repr=False)
    aligned: ImageArray = field(repr=False)
    pack: str = field(repr=False)
    is_dark: bool = False
    style: FloatArray = field(default_factory=create_empty_style, repr=False)

    def __post_init__(self) -> None:
        if self.landmarks.shape != (5, 2):
            raise ValueError(f"`landmarks` must have shape (5, 2), got {self.landmarks.shape}.")
        if self.embedding.ndim != 1:
            raise ValueError(f"`embedding` must be one-dimensional, got shape {self.embedding.shape}.")

    @property
    def covered(self) -> tuple[str, ...]:
        """The occluded regions among "eyes", "nose" and "mouth"."""
        return self.conditions.covered

    @property
    def problems(self) -> tuple[str, ...]:
        """A label for each severe degradation, such as "dark" or "noisy"."""
        return ("dark", *self.conditions.problems) if self.is_dark else self.conditions.problems

    def to_json(self) -> dict[str, Any]:
        """Return the fields that `mien detect --json` prints, which exclude the embedding."""
        return {
            "box": [round(edge, 1) for edge in self.box],
            "confidence": round(self.confidence, 3),
            "landmarks": np.round(self.landmarks.astype(float), 1).tolist(),
            "pose": self.pose.to_json(),
            "quality": round(self.quality, 3),
            "covered": list(self.covered),
            "problems": list(self.problems),
        }


@dataclass(frozen=True, slots=True)
class Verification:
    """The result of `Engine.verify`. Its truth value is `same`.

    Attributes:
        same: whether `score` reaches the threshold for the false match rate.
        score: -log10 of the probability that an impostor pair under the same conditions is at least this similar.
        similarity: the cosine similarity of the two embeddings.
        faces: the probe and the reference: each image's main face, or the face or template that was passed.
    """

    same: bool
    score: float
    similarity: float
    faces: tuple[Face | mien.Template, Face | mien.Template] = field(repr=False)

    def __bool__(self) -> bool:
        return self.same
