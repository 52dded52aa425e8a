"""A camera's newest frame with its face labels. Nothing is converted or encoded until a viewer asks for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from mien.io.video import VideoFrame
from mien.types import Box

_sequence_numbers = count(1)


class FaceLabel(NamedTuple):
    """A face in a preview. `box` is in fractions of the frame's width and height."""

    box: Box
    name: str | None
    is_live: bool | None


@dataclass(frozen=True)
class Preview:
    """A frame and its faces. Each new preview has a higher `sequence`."""

    frame: VideoFrame
    labels: Sequence[FaceLabel] = ()
    sequence: int = field(default_factory=_sequence_numbers.__next__)
