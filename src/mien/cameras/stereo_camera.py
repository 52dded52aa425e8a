"""A stereo rig as a camera. The left view is tracked and shown, and the rig's flatness test is the liveness check."""

import logging
from collections.abc import Generator
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np

from mien.arrays import ImageArray
from mien.cameras.base import CameraContext
from mien.cameras.config import CameraConfig
from mien.cameras.reporter import VisitReporter
from mien.cameras.stream_camera import StreamCamera
from mien.geometry.boxes import compute_intersections
from mien.io.video import PlaceholderFrame, VideoFrame
from mien.liveness.result import Liveness
from mien.stereo.analysis import measure_faces
from mien.stereo.rig import Rig
from mien.stereo.views import ViewsError, check_view_sizes, load_views, views_of
from mien.tracking.tracker import TRACK_TIMEOUT_SECONDS
from mien.types import Box, Face

_MAX_SKEW_SECONDS = 0.04  # one frame at 25 fps
logger = logging.getLogger(__name__)


class StereoFrame(VideoFrame):
    """The frames `left` and `right`, whose `pixels` are the left view's. Without `right`, `left` has both views."""

    def __init__(self, left: VideoFrame, right: VideoFrame | None) -> None:
        super().__init__(left.time, np.empty((0, 0, 3), np.uint8), is_live=left.is_live)
        self.index = left.index
        self.arrival_time = left.arrival_time
        self._left = left
        self._right = right

    @cached_property
    def pixels(self) -> ImageArray:
        return np.ascontiguousarray(self._crop_left_view(self._left.pixels))

    def get_luma(self) -> ImageArray:
        return self._crop_left_view(self._left.get_luma())

    def get_source_pixels(self) -> tuple[ImageArray, ImageArray | None]:
        """Return the `left` and `right` arguments of `views_of`."""
        return self._left.pixels, self._right.pixels if self._right else None

    def get_source_shapes(self) -> list[tuple[int, ...]]:
        """Return the shape of each source frame, without the cost of converting it to RGB."""
        return [frame.get_luma().shape for frame in (self._left, self._right) if frame]

    def _crop_left_view(self, image: ImageArray) -> ImageArray:
        return image if self._right else image[:, : image.shape[1] // 2]


class StereoCamera(StreamCamera):
    """A `StreamCamera` whose `url` gives both views of `rig` side by side, or whose `right_url` gives the second."""

    def __init__(
        self, name: str, config: CameraConfig, context: CameraContext, reporter: VisitReporter, rig: Rig
    ) -> None:
        super().__init__(name, config, context, reporter)
        self._rig = rig
        self._views_problem: str | None = None
        self._checked_frame: VideoFrame | None = None
        self._right_faces: list[Face] | None = None  # those of `_checked_frame`
        self._solid_boxes: list[Box] = []
        self._previous_solid_boxes: list[Box] = []

    def to_json(self) -> dict[str, Any]:
        status = super().to_json()
        return status | {"problem": status["problem"] or self._views_problem}

    def _read_frames(self) -> Generator[VideoFrame]:
        """Yield the newest `StereoFrame`. While a view is missing or does not fit the rig, the camera is down."""
        valid_shapes = None
        with closing(self._read_frame_pairs()) as pairs:
            for left, right in pairs:
                if isinstance(left, PlaceholderFrame) or isinstance(right, PlaceholderFrame):
                    yield PlaceholderFrame(left.time)
                    continue
                frame = StereoFrame(left, right)
                try:
                    if frame.get_source_shapes() != valid_shapes:
                        views = load_views(*frame.get_source_pixels())
                        check_view_sizes(self._rig, views, is_side_by_side=right is None)
                        valid_shapes = frame.get_source_shapes()
                except ViewsError as error:
                    self._on_disconnect(str(error))
                    yield PlaceholderFrame(left.time)
                else:
                    yield frame

    def _read_frame_pairs(self) -> Generator[tuple[VideoFrame, VideoFrame | None]]:
        with closing(self._read_url(str(self._config.url))) as left_frames:
            if self._config.right_url is None:
                yield from ((frame, None) for frame in left_frames)
                return
            with closing(self._read_url(self._config.right_url, "The right camera")) as right_frames:
                for left, right in zip(left_frames, right_frames, strict=False):
                    is_left_stale = right.time - left.time > _MAX_SKEW_SECONDS  # after a wait for the right frame
                    yield next(left_frames) if is_left_stale else left, right

    def _check_liveness(self, frame: VideoFrame, face: Face) -> Liveness:
        """Return the verdict of the flatness test for `face` in `frame`."""
        assert isinstance(frame, StereoFrame)
        if frame is not self._checked_frame:
            is_recent = self._checked_frame and frame.time - self._checked_frame.time < TRACK_TIMEOUT_SECONDS
            self._checked_frame = frame
            self._right_faces = None
            self._previous_solid_boxes = self._solid_boxes if is_recent else []
            self._solid_boxes = []
        is_flat, reason = self._context.executor.submit(self._classify_flatness, frame, face).result()
        if is_flat:
            return Liveness(False, 0, "flat, like a print or a screen")
        if is_flat is None:
            # "reject" announces an undecided face, so a print must not get through by hiding from the right camera.
            if self._config.liveness == "reject":
                return super()._check_liveness(frame, face)
            return Liveness(None, None, reason)
        self._solid_boxes.append(face.box)
        # Glare on a print can pass for relief in one pair, so a solid verdict needs two consecutive checks.
        if compute_intersections(np.array([face.box]), np.reshape(self._previous_solid_boxes, (-1, 4))).any():
            return Liveness(True, 1)
        return Liveness(None, None, "solid in one pair of frames only")

    def _classify_flatness(self, frame: StereoFrame, face: Face) -> tuple[bool | None, str | None]:
        """Return whether `face` in `frame` is flat, or None and the reason if that cannot be determined."""
        engine = self._context.get_engine(self._config.min_face)
        try:
            views = views_of(self._rig, *frame.get_source_pixels())
            if self._right_faces is None:
                self._right_faces = engine.analyze(views[1])
            results = measure_faces(engine, self._rig, views, ([face], self._right_faces))
        except ViewsError as error:
            if self._views_problem is None:
                logger.warning("%s: %s", self.name, error)
            self._views_problem = str(error)
            return None, str(error)
        result = next(result for result in results if result.left)
        if result.flat is not None:
            self._views_problem = None
        return result.flat, result.reason
