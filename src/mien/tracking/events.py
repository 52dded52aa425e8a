"""A person's presence in a video, and the events that report it."""

from dataclasses import dataclass, field
from typing import Any, Literal

import cv2

from mien.arrays import ImageArray
from mien.io.drawing import get_box_slices, obscure_other_faces
from mien.io.video import VideoFrame
from mien.recognition.aggregation import aggregate_faces
from mien.types import Box, Face

_PORTRAIT_MARGIN_RATIO = 0.5  # of the face size
_MIN_PORTRAIT_FACE_HEIGHT = 112


@dataclass(eq=False, kw_only=True)
class Presence:
    """One person in view for an interval. Track events and camera visits are both presences.

    Attributes:
        name: None for a stranger.
        score: the score of the match that gave `name`; for a stranger, the best candidate's.
        start, end: seconds on the source's timeline. With a name, `end` is the time of the last match.
        best_faces: the highest-quality faces so far, best first.
        frame: the frame of the best face, which has `time` and `pixels`.
        other_boxes: the boxes of the other faces in `frame`.
        is_live: False for a print or a screen. None if liveness is undecided, pending or not checked.
        is_liveness_pending: True while the liveness check needs more frames.
    """

    name: str | None
    score: float
    start: float
    end: float
    best_faces: tuple[Face, ...] = field(repr=False)
    frame: VideoFrame = field(repr=False)
    other_boxes: tuple[Box, ...] = field(default=(), repr=False)
    is_live: bool | None = None
    is_liveness_pending: bool = False

    @property
    def face(self) -> Face:
        """The best face so far."""
        return self.best_faces[0]

    @property
    def aggregate_face(self) -> Face:
        """The quality-weighted aggregate of `best_faces`."""
        return aggregate_faces(self.best_faces)

    def get_redacted_frame(self, *extra_boxes: Box) -> ImageArray:
        """Return `frame` as RGB, with `other_boxes` and `extra_boxes` obscured."""
        return obscure_other_faces(self.frame.pixels, self.face.box, (*self.other_boxes, *extra_boxes))

    def portrait(self) -> ImageArray:
        """Return an RGB crop of the head. Other faces are obscured, so enrolling it enrols this person."""
        box = self.face.box
        crop = self.get_redacted_frame()[get_box_slices(box, _PORTRAIT_MARGIN_RATIO)]
        scale = max(1, _MIN_PORTRAIT_FACE_HEIGHT / box.height)  # `enroll` may use a larger `min_face` than the video
        return cv2.resize(crop, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)


@dataclass(eq=False, kw_only=True)
class TrackEvent(Presence):
    """A track's presence, as `mien.watch` yields it.

    Attributes:
        kind: "seen" when a track is identified; "appearance" when any track ends.
        track: the track number, which both events of one track share.
        clear_seconds: the time from its first clear face to `end`; negative if it has had none.
    """

    kind: Literal["seen", "appearance"]
    track: int
    clear_seconds: float = field(default=0, repr=False)

    def to_json(self) -> dict[str, Any]:
        """Return the record that `mien identify --json` prints."""
        return {
            "event": self.kind,
            "track": self.track,
            "name": self.name,
            "score": round(self.score, 2),
            "from": round(self.start, 3),
            "to": round(self.end, 3),
            "best_time": round(self.frame.time, 3),
        } | self.face.to_json()
