"""Value types that the repositories accept and return. Importing this module does not import SQLAlchemy."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import NamedTuple

import numpy as np

from mien.arrays import FloatArray
from mien.recognition.template import Template
from mien.types import Conditions

MAX_ID = 2**31 - 1
"""The largest value of an integer primary key."""
_MAX_LANDMARK_COORDINATE = 2000


class ReviewStatus(StrEnum):
    """The user's decision on the faces of a cluster. The values are stored in galleries and archives."""

    UNREVIEWED = "open"
    MANUALLY_GROUPED = "kept"  # the user merged the faces, or split them off
    ANNOUNCED = "announced"  # a camera named the visit
    CONFIRMED = "confirmed"
    IGNORED = "stranger"
    NOT_A_FACE = "no face"
    # These apply to single faces, and occur only in detached labels:
    REJECTED = "denied"
    FORGOTTEN = "forgotten"
    MARKED = "marked"  # the user drew the box of a face that detection missed


class MatchLevel(IntEnum):
    """How confidently a cluster matches its person. The values are stored in galleries."""

    NONE = 0
    SUGGESTED = 1
    UNCERTAIN = 2  # listed by `Library.questions`
    NAMED = 3


AUTO_LABELED_STATUSES = (ReviewStatus.UNREVIEWED, ReviewStatus.MANUALLY_GROUPED)
"""Clusters with these statuses take their name from the gallery."""
RANKED_STATUSES = (*AUTO_LABELED_STATUSES, ReviewStatus.IGNORED)
"""Clusters with these statuses are compared with the gallery. Ignored ones are, so that `forget` finds them."""
IGNORED_STATUSES = (ReviewStatus.IGNORED, ReviewStatus.NOT_A_FACE)


@dataclass(frozen=True, slots=True)
class FaceSample:
    """A face as it is stored: a template to compare, and a crop from which another pack can compute its own.

    Attributes:
        id: a UUID.
        source: the path of the image, or any text that the caller supplied.
        digest: a hash of the image and of the face's position, which identifies a repeated enrollment.
        crop: a loosely cropped, unenhanced JPEG.
        landmarks: shape (5, 2), in the crop's coordinates.
        template: the embedding, conditions and quality.
        is_example: False for a rejection.
    """

    id: str
    source: str
    digest: str
    crop: bytes = field(repr=False)
    landmarks: FloatArray = field(repr=False)
    template: Template = field(repr=False)
    is_example: bool = True


class Centroid(NamedTuple):
    """The mean template of a cluster. Unlike that of a `Template`, its embedding may have a norm under 1."""

    embedding: FloatArray
    conditions: Conditions
    quality: float
    style: FloatArray


class DetachedLabel(NamedTuple):
    """A decision on a face that is addressed by file digest and box, so it does not depend on row ids.

    Attributes:
        file_digest: the content hash of the file.
        box: the face's bounding box.
        timestamp_seconds: the face's position in a video; None in an image.
        review_status: the decision.
        person_id: set only for CONFIRMED and REJECTED.
        cluster_key: shared by the faces of one cluster.
        scene_hash: finds the face in an edited file; see `compute_scene_hash`. If None, only `file_digest` does.
        image_width, image_height: the file's upright size. Set only for MARKED.
    """

    file_digest: str
    box: Sequence[float] | FloatArray
    timestamp_seconds: float | None
    review_status: ReviewStatus
    person_id: int | None
    cluster_key: str
    scene_hash: bytes | None = None
    image_width: int | None = None
    image_height: int | None = None

    @property
    def is_block(self) -> bool:
        """Whether the label keeps a forgotten face out of the library."""
        return self.review_status == ReviewStatus.FORGOTTEN


class RetentionPeriods(NamedTuple):
    """How long a visit is kept after its end."""

    unnamed_seconds: float
    named_seconds: float


def is_valid_landmarks(landmarks: FloatArray) -> bool:
    """Return True if `landmarks` are finite, near a crop's area, and at least one pixel apart."""
    return bool((np.abs(landmarks) <= _MAX_LANDMARK_COORDINATE).all() and np.ptp(landmarks, axis=0).max() >= 1)
