"""Two-pass video anonymization. The first pass tracks every face, so the second also covers missed detections."""

from collections import deque
from collections.abc import Iterable

import cv2
import numpy as np

from mien.anonymization.selection import FaceSelector, obscure_boxes
from mien.arrays import FloatArray, ImageArray
from mien.io.drawing import get_box_slices
from mien.io.images import LazyImage
from mien.io.video import VideoFrame
from mien.parallel import map_ordered
from mien.preprocessing.exposure import is_dark
from mien.tracking.tracker import BoxTracker, Track, Trajectories
from mien.types import Box

_MARGIN_SECONDS = 0.5  # a face is often visible shortly before its first detection and after its last
_TEMPLATE_MARGIN_SECONDS = 10  # a dark face is followed by template matching for this long before and after its track
_TEMPLATE_HEIGHT = 16
_SEARCH_MARGIN_RATIO = 2  # in face sizes
_MIN_CORRELATION = 0.6
_MIN_KEEP_SCORE = 4  # higher than for an image, since every frame is another chance of a false match


class VideoAnonymizer:
    """Tracks the boxes that `selector` gives for `frames`. Then call `obscure_frame` on the same frames, in order."""

    def __init__(self, selector: FaceSelector, frames: Iterable[VideoFrame]) -> None:
        self._tracks: dict[int, Track] = {}
        self._templates: dict[int, FloatArray] = {}  # by track number, for each face that was ever dark
        self._trajectories = Trajectories()
        self._kept_boxes_per_frame = deque[list[Box]]()

        def select_boxes(frame: VideoFrame) -> tuple[VideoFrame, list[Box], list[Box]]:
            return frame, *selector.select_boxes(LazyImage(frame.pixels), _MIN_KEEP_SCORE)

        tracker = BoxTracker()
        for frame, boxes, kept_boxes in map_ordered(select_boxes, frames):
            self._kept_boxes_per_frame.append(kept_boxes)
            list(tracker.expire_tracks(frame.time))
            for track in tracker.update_boxes(frame.time, boxes):
                self._record_track(frame, track)

    @property
    def track_count(self) -> int:
        return len(self._tracks)

    def obscure_frame(self, frame: VideoFrame) -> ImageArray:
        """Return the pixels of `frame` with every tracked face obscured."""
        boxes = []
        for number, box in self._trajectories.interpolate_boxes(frame.time, _TEMPLATE_MARGIN_SECONDS):
            track = self._tracks[number]
            if track.start - _MARGIN_SECONDS <= frame.time <= track.end + _MARGIN_SECONDS:
                boxes.append(box)
            if number in self._templates and (match := _match_template(frame.pixels, box, self._templates[number])):
                boxes.append(match)
        return obscure_boxes(frame.pixels, boxes, self._kept_boxes_per_frame.popleft())

    def _record_track(self, frame: VideoFrame, track: Track) -> None:
        self._tracks[track.number] = track
        self._trajectories.add_box(track.number, frame.time, track.box)
        crop = frame.pixels[get_box_slices(track.box, 0)]
        if track.number not in self._templates and crop.size and is_dark(crop):
            self._templates[track.number] = _downscale_gray(crop, _TEMPLATE_HEIGHT / len(crop))


def _downscale_gray(pixels: ImageArray, scale: float) -> FloatArray:
    """Return `pixels` in grayscale, resized by `scale`, which averages out most of the noise."""
    size = (max(1, round(pixels.shape[1] * scale)), max(1, round(len(pixels) * scale)))
    gray = cv2.transform(pixels.astype(np.float32), np.ones((1, 3)))
    return np.asarray(cv2.resize(gray, size, interpolation=cv2.INTER_AREA), np.float32)


def _match_template(pixels: ImageArray, box: Box, template: FloatArray) -> Box | None:
    """Find `template` near `box` in `pixels`. Template matching works at noise levels where the detector fails."""
    rows, columns = get_box_slices(box, _SEARCH_MARGIN_RATIO)
    if not pixels[rows, columns].size:
        return None
    scale = _TEMPLATE_HEIGHT / box.height
    search_area = _downscale_gray(pixels[rows, columns], scale)
    if np.less(search_area.shape, template.shape).any():
        return box
    _, correlation, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(search_area, template, cv2.TM_CCOEFF_NORMED))
    x0 = columns.start + x / scale
    y0 = rows.start + y / scale
    return Box(x0, y0, x0 + box.width, y0 + box.height) if correlation >= _MIN_CORRELATION else None
