"""A camera whose stream Mien decodes itself."""

import math
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import numpy as np

from mien.arrays import FloatArray
from mien.cameras.base import BaseCamera, CameraContext
from mien.cameras.config import CameraConfig
from mien.cameras.motion import FULL_FRAME, MotionDetector
from mien.cameras.preview import FaceLabel, Preview
from mien.cameras.reporter import VisitReporter
from mien.cameras.visits import VISIT_TIMEOUT_SECONDS, ActiveVisit, VisitTracker
from mien.engine import DEFAULT_MIN_FACE, MIN_FACE_RATIO
from mien.io.stream_urls import SecretUrl
from mien.io.tls import TlsPolicy
from mien.io.video import PlaceholderFrame, VideoFrame, read_live_frames, sample_frames
from mien.tracking.tracker import TRACK_TIMEOUT_SECONDS
from mien.types import Box, Face

_STATIC_FACE_INTERVAL_SECONDS = TRACK_TIMEOUT_SECONDS / 3  # between analyses of a face that does not move
_FRAME_TIMEOUT_SECONDS = 3
# The margin around the region of interest: a multiple of `min_face`, plus a fraction of the region's size.
_MARGIN_FACES = 2
_MARGIN_RATIO = 0.3


class StreamCamera(BaseCamera):
    """Analyses the regions of a live stream that have motion or a recent face.

    Another kind of camera overrides `_read_frames` and `_check_liveness`.
    """

    def __init__(self, name: str, config: CameraConfig, context: CameraContext, reporter: VisitReporter) -> None:
        super().__init__(name, config, context, reporter)
        self._zones = [Box(*zone) for zone in config.zones] or [FULL_FRAME]
        self._motion_detector = MotionDetector(self._zones)
        is_non_face = self._non_face_matcher.is_non_face
        self._visit_tracker = VisitTracker(context.gallery.engine, self._create_identifier(), is_non_face)
        self._last_frame_time = -math.inf
        self._last_motion_time = -math.inf
        self._disconnect_reason: str | None = None
        self._last_analysis_time = -math.inf
        self._recent_boxes: list[tuple[float, Box]] = []  # (timestamp, box as fractions of the frame)

    def flush_visits(self) -> None:
        self.reporter.store_visits(self._visit_tracker.pop_all_visits(_get_clock_offset()))

    def process_frame(self, frame: VideoFrame) -> None:
        """Analyse `frame`, then announce and store the visits that it starts or ends."""
        faces = []
        problem = self.problem
        is_placeholder = isinstance(frame, PlaceholderFrame)
        if not is_placeholder:
            self._last_frame_time = frame.time
            self._disconnect_reason = None
            problem = None
            faces = self._detect_faces(frame)
        elif frame.time - self._last_frame_time > _FRAME_TIMEOUT_SECONDS:
            self._preview = None
            problem = self._disconnect_reason or problem or "The camera delivers no frames."
        tracker = self._visit_tracker
        if faces or tracker.active_visits or tracker.identifier.get_active_appearances():
            if self._has_gallery_changed():
                tracker.refresh_names()
            tracker.process_frame(frame, faces, _get_clock_offset())
            self.reporter.announce_visits(tracker.active_visits)
        if not is_placeholder:
            self._preview = Preview(frame, self._build_labels())
        self.reporter.store_visits(tracker.pop_finished_visits(frame.time))
        self.reporter.sync_last_person(tracker.active_visits)
        self._update_status(problem)

    def _get_active_visits(self) -> list[ActiveVisit]:
        return [*self._visit_tracker.active_visits]

    def _get_present_names(self) -> list[str | None]:
        return [visit.name for visit in self._get_active_visits() if visit.is_present]

    def _has_motion(self) -> bool:
        return self._last_frame_time - self._last_motion_time < VISIT_TIMEOUT_SECONDS

    def _build_labels(self) -> list[FaceLabel]:
        """Return the faces of the last analysis. Frames without motion are not analysed, so these stay in place."""
        identifier = self._visit_tracker.identifier
        boxes = identifier.get_boxes(self._last_analysis_time)
        labels = []
        for event in identifier.get_active_appearances():
            if event.track in boxes and not self._non_face_matcher.is_non_face(event):
                box = np.divide(boxes[event.track], np.tile(event.frame.pixels.shape[1::-1], 2))
                labels.append(FaceLabel(Box(*box.tolist()), event.name, event.is_live))
        return labels

    def _process_input(self) -> None:
        with closing(self._read_frames()) as frames:
            for frame in sample_frames(frames, self._config.frame_rate):
                if self._context.stop_event.is_set():
                    return
                self.process_frame(frame)
                if not isinstance(frame, PlaceholderFrame):
                    self._load_monitor.record_frame(frame, time.monotonic())

    def _read_frames(self) -> Generator[VideoFrame]:
        """Yield the camera's newest frame, or a `PlaceholderFrame` while it delivers none."""
        return self._read_url(str(self._config.url))

    def _read_url(self, url: str, label: str = "The camera") -> Generator[VideoFrame]:
        """Yield the frames of `url`, with this camera's TLS policy and aspect ratio. Messages call it `label`."""
        source = SecretUrl(url, label)
        tls = TlsPolicy(self._config.certificate, self._config.verify_certificate)
        with closing(read_live_frames(source, _STATIC_FACE_INTERVAL_SECONDS, self._on_disconnect, tls)) as frames:
            for frame in frames:
                frame.aspect_ratio = self._config.aspect_ratio
                yield frame

    def _on_disconnect(self, reason: str) -> None:
        self._disconnect_reason = reason

    def _detect_faces(self, frame: VideoFrame) -> list[Face]:
        luma = frame.get_luma()
        default_min_face = max(DEFAULT_MIN_FACE, MIN_FACE_RATIO * min(luma.shape))
        min_face = self._config.min_face or self._context.gallery.engine.min_face or default_min_face
        motion_box = self._motion_detector.detect_motion(luma, min_face)
        self._recent_boxes = [
            (timestamp, box)
            for timestamp, box in self._recent_boxes
            if self._last_analysis_time - timestamp <= TRACK_TIMEOUT_SECONDS
        ]
        regions = [box for _, box in self._recent_boxes]
        if motion_box:
            regions.append(motion_box)
            self._last_motion_time = frame.time
        elif not regions or frame.time - self._last_analysis_time < _STATIC_FACE_INTERVAL_SECONDS:
            return []
        faces = self._context.executor.submit(self._analyze_regions, frame, regions, min_face).result()
        frame_size = np.tile(frame.pixels.shape[1::-1], 2)
        self._recent_boxes += [(frame.time, Box(*(face.box / frame_size))) for face in faces]
        self._last_analysis_time = frame.time
        return faces

    def _analyze_regions(self, frame: VideoFrame, regions: list[Box], min_face: float) -> list[Face]:
        """Return the faces of at least `min_face` pixels inside the zones, from a crop of `frame` around `regions`."""
        engine = self._context.get_engine(min_face)
        frame_size = np.array(frame.pixels.shape[1::-1])
        top_left = np.min(regions, axis=0)[:2] * frame_size
        bottom_right = np.max(regions, axis=0)[2:] * frame_size
        margin = _MARGIN_FACES * min_face + _MARGIN_RATIO * (bottom_right - top_left).max()
        (x0, y0), (x1, y1) = np.clip([top_left - margin, bottom_right + margin], 0, frame_size).astype(int).tolist()
        crop = np.ascontiguousarray(frame.pixels[y0:y1, x0:x1])
        offset = np.array([x0, y0], np.float32)
        detections = [face for face in engine.find(crop) if self._is_in_zone((face.landmarks[2] + offset) / frame_size)]
        return [
            replace(face, box=Box(*np.add(face.box, (x0, y0, x0, y0)).tolist()), landmarks=face.landmarks + offset)
            for face in engine.extract(crop, detections)
        ]

    def _is_in_zone(self, point: FloatArray) -> bool:
        x, y = np.clip(point, 0, 1)
        return any(zone.x0 <= x <= zone.x1 and zone.y0 <= y <= zone.y1 for zone in self._zones)


def _get_clock_offset() -> float:
    """Return the offset from the monotonic clock, which timestamps the frames, to Unix time."""
    return time.time() - time.monotonic()
