"""Decoding of video files, local cameras and network streams into upright, timestamped frames."""

import errno
import logging
import math
import os
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from itertools import chain, count, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np

from mien.arrays import ImageArray
from mien.errors import PictureError
from mien.io.files import StrPath
from mien.io.stream_buffer import drop_stale_packets, read_latest
from mien.io.stream_errors import describe_stream_error
from mien.io.stream_urls import parse_url, redact_url
from mien.io.tls import DEFAULT_TLS_POLICY, TlsPolicy
from mien.io.video_color import UNSUPPORTED_MATRICES, convert_to_rgb

if TYPE_CHECKING:
    import av

MAX_FRAME_PIXELS = 8192 * 4320
_VIDEO_SUFFIX_PATTERN = re.compile(
    r"\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|m2?ts|ts|vob|wmv|asf|flv|3g[p2]|ogv|mxf|dav|y4m|mjpe?g|h?26[45]|hevc)$",
    re.IGNORECASE,
)
_STREAM_URL_PATTERN = re.compile(r"(rtsps?|rtmps?|https?|tcp|udp|srt)://", re.IGNORECASE)
_HTTP_URL_PATTERN = re.compile(r"https?://", re.IGNORECASE)
_DEVICE_PATTERN = re.compile(r"(?:camera:|/dev/video)(\d+)")
_LUMA_PLANE_FORMATS = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p", "nv12", "gray")
_NETWORK_TIMEOUT_SECONDS = 10
_MAX_JITTER_SECONDS = 0.5
logger = logging.getLogger(__name__)


def is_stream_source(source: StrPath) -> bool:
    """Return True if `source` is a URL or a local camera, and False if it is a file path."""
    return bool(_STREAM_URL_PATTERN.match(str(source)) or _DEVICE_PATTERN.fullmatch(str(source)))


def is_live_source(source: StrPath) -> bool:
    """Return True if `source` is known to be live before it is opened. An HTTP URL may be either live or a file."""
    return is_stream_source(source) and not _HTTP_URL_PATTERN.match(str(source))


def is_video(source: StrPath) -> bool:
    """Return True if `source` is a URL, a local camera, or a file with a video extension."""
    return is_stream_source(source) or (bool(_VIDEO_SUFFIX_PATTERN.search(str(source))) and not os.path.isdir(source))


class VideoFrame:
    """A decoded frame. RGB conversion costs more than decoding, so `pixels` is computed lazily.

    Attributes:
        time: seconds from the start of the file, or since a live source was first read.
        is_live: True if the source does not wait for its reader.
        index: how many frames its connection had delivered before it, including any that were dropped.
        arrival_time: when it was received, by `time.monotonic`.
        aspect_ratio: the true width over height, if the source is distorted. Set it before `pixels` is read.
    """

    def __init__(
        self, timestamp: float, decoded: av.VideoFrame | ImageArray, *, pixel_aspect: float = 1, is_live: bool = False
    ) -> None:
        self.time = timestamp
        self.is_live = is_live
        self.index = 0
        self.arrival_time = time.monotonic()
        self.aspect_ratio: float | None = None
        self._decoded = decoded
        self._pixel_aspect = pixel_aspect

    @cached_property
    def pixels(self) -> ImageArray:
        """RGB as a player displays it: upright, with square pixels, and with HDR tone-mapped."""
        frame = self._decoded
        if isinstance(frame, np.ndarray):
            pixels = np.ascontiguousarray(frame)
        else:
            size = _get_display_size(frame.width, frame.height, 1 if self.aspect_ratio else self._pixel_aspect)
            pixels = np.ascontiguousarray(_apply_display_matrix(convert_to_rgb(frame, *size), frame))
        if not self.aspect_ratio:
            return pixels
        height, width = pixels.shape[:2]
        size = _get_display_size(width, height, self.aspect_ratio * height / width)
        return cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC)

    def get_luma(self) -> ImageArray:
        """Return the upright luma, whose pixels may not be square. Common camera formats need no conversion."""
        frame = self._decoded
        if isinstance(frame, np.ndarray):
            return frame[..., 1]
        if frame.format.name not in _LUMA_PLANE_FORMATS:
            return self.pixels[..., 1]
        plane: Any = frame.planes[0]
        luma = np.frombuffer(plane, np.uint8).reshape(frame.height, -1)[:, : frame.width]
        return _apply_display_matrix(luma, frame)


class PlaceholderFrame(VideoFrame):
    """A black frame that advances time while a live source delivers nothing."""

    def __init__(self, timestamp: float) -> None:
        super().__init__(timestamp, np.zeros((64, 64, 3), np.uint8), is_live=True)


def _apply_display_matrix(image: ImageArray, frame: av.VideoFrame) -> ImageArray:
    """Return a view of `image`, rotated and mirrored by the display matrix of `frame`, to the nearest right angle."""
    from av.sidedata.sidedata import SideDataContainer

    # `frame.side_data` creates a reference cycle, which would keep each frame until the garbage collector runs.
    side_data: Any = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if side_data is None:
        return image
    # A stored pixel (x, y) is displayed at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(side_data, np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return image.swapaxes(0, 1)[:: -1 if b < 0 else 1, :: -1 if c < 0 else 1]
    return image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def _get_display_size(width: int, height: int, pixel_aspect: float) -> tuple[int, int]:
    """Return `width` and `height` for square pixels. `pixel_aspect` enlarges one side, so no detail is lost."""
    return round(width * max(pixel_aspect, 1)), round(height / min(pixel_aspect, 1))


def _get_pixel_aspect(stream: av.VideoStream) -> float:
    return float(stream.sample_aspect_ratio or 1)


def get_video_streams(container: av.container.InputContainer) -> list[av.VideoStream]:
    """Return the video streams of `container`, excluding cover art."""
    streams = container.streams.video
    return [stream for stream in streams if not stream.disposition & type(stream.disposition).attached_pic]


@contextmanager
def open_video(source: StrPath, tls: TlsPolicy = DEFAULT_TLS_POLICY) -> Generator[av.container.InputContainer]:
    """Open the file or URL `source`, verifying its certificate as `tls` specifies.

    Raises:
        PictureError: if `source` has no decodable video, exceeds 8K, or FFmpeg fails inside the block.
    """
    import av

    # A playlist with a video extension must not access the network.
    url = f"file:{source}"
    options = {"protocol_whitelist": "file"}
    timeout = None
    if is_stream_source(source):
        url = source if isinstance(source, str) else str(source)  # a SecretUrl keeps its label
        parse_url(url)
        options = {"rtsp_transport": "tcp"} | tls.build_ffmpeg_options(url)
        timeout = _NETWORK_TIMEOUT_SECONDS
    options["max_pixels"] = str(2 * MAX_FRAME_PIXELS)  # the decoder's limit, for a frame size that grows mid-stream
    open_input = partial(av.open, mode="r", options=options, timeout=timeout)
    try:
        with ExitStack() as stack:
            container = stack.enter_context(open_input(str(url)))
            if _HTTP_URL_PATTERN.match(url) and container.size and "mp4" in container.format.name:
                # An MP4's index may follow its frames, and not every server supports range requests.
                container.close()
                download = stack.enter_context(tempfile.TemporaryFile())
                download.writelines(map(bytes, stack.enter_context(open_input(str(url), format="data")).demux()))
                download.seek(0)
                container = stack.enter_context(open_input(download, format="mp4"))
            _configure_decoder(container, source, options["max_pixels"])
            yield container
    except av.FFmpegError as error:
        if is_stream_source(source) and error.errno == errno.EIO:
            tls.check_certificate(url)
        if is_stream_source(source) and (cause := describe_stream_error(error)):
            raise PictureError(f"{redact_url(source)} {cause}.") from None
        remedy = "free some memory" if isinstance(error, MemoryError) else "check it"
        raise PictureError(f"{redact_url(source)} cannot be read as video ({error.strerror}); {remedy}.") from None


def _configure_decoder(container: av.container.InputContainer, source: StrPath, max_pixels: str) -> None:
    """Validate the first video stream of `container`, opened from `source`, and limit its frames to `max_pixels`."""
    stream = next(iter(get_video_streams(container)), None)
    if stream is None or not stream.codec_context:
        raise PictureError(f"{redact_url(source)} has no video stream that Mien can decode; check its codec.")
    decoder = stream.codec_context
    width, height = _get_display_size(decoder.width, decoder.height, _get_pixel_aspect(stream))
    if width * height > MAX_FRAME_PIXELS:
        raise PictureError(f"{redact_url(source)} has {width}x{height} frames, larger than 8K; downscale it first.")
    decoder.options["max_pixels"] = max_pixels
    decoder.thread_type = "SLICE" if _is_live(container, source) else "AUTO"  # frame threading adds latency


def _is_live(container: av.container.InputContainer, source: StrPath) -> bool:
    """Return True if the open `source` is live. An HTTP file states its duration or, unless a playlist, its size."""
    if not _HTTP_URL_PATTERN.match(str(source)):
        return is_stream_source(source)
    return not (container.duration or ((container.size or 0) > 0 and container.format.name not in ("hls", "dash")))


def decode_frames(
    container: av.container.InputContainer, source: StrPath, *audio_streams: av.AudioStream
) -> Generator[tuple[int, float, Any]]:
    """Yield (stream index, timestamp in seconds, frame) from `container`, opened from `source`.

    The first video stream gives `VideoFrame`s, and `audio_streams` give PyAV's frames. Corrupt packets are skipped.
    """
    import av

    video_stream = get_video_streams(container)[0]
    timelines = defaultdict[int, _MonotonicTimeline](_MonotonicTimeline)
    frame_duration = 1 / float(video_stream.guessed_rate or 25)
    pixel_aspect = _get_pixel_aspect(video_stream)
    is_live = _is_live(container, source)
    has_warned = False
    demuxed = _stamp_packets(_demux_packets(container, video_stream, *audio_streams))
    with closing(drop_stale_packets(demuxed) if is_live else demuxed) as packets:
        for packet, packet_index, arrival_time, _ in packets:
            try:
                frames: list[Any] = packet.decode()
            except av.InvalidDataError:
                if not has_warned:
                    logger.warning("%s is damaged; frames that cannot be decoded are skipped.", redact_url(source))
                has_warned = True
                continue
            for frame in frames:
                index = packet.stream.index
                raw_timestamp = None if frame.time is None else frame.time - (container.start_time or 0) / 1e6
                if packet.stream is not video_stream:
                    yield index, timelines[index].advance(raw_timestamp, frame.samples / frame.sample_rate), frame
                    continue
                if matrix := UNSUPPORTED_MATRICES.get(frame.colorspace):
                    raise PictureError(
                        f"{redact_url(source)} has the unsupported colour matrix {matrix}; convert it to BT.709."
                    )
                timestamp = timelines[index].advance(raw_timestamp, frame_duration)
                video_frame = VideoFrame(timestamp, frame, pixel_aspect=pixel_aspect, is_live=is_live)
                video_frame.index = packet_index
                video_frame.arrival_time = arrival_time
                yield index, timestamp, video_frame
    if video_stream.index not in timelines:
        raise PictureError(f"{redact_url(source)} has no frames that can be decoded; check it.")


class _ReceivedPacket(NamedTuple):
    packet: Any
    packet_index: int
    arrival_time: float
    is_keyframe: bool


def _stamp_packets(packets: Generator[Any]) -> Generator[_ReceivedPacket]:
    """Yield `packets` with their indices and arrival times, from which a consumer can tell what it has missed."""
    with closing(packets):
        for index, packet in enumerate(packets):
            yield _ReceivedPacket(packet, index, time.monotonic(), packet.is_keyframe)


def _demux_packets(container: av.container.InputContainer, *streams: av.stream.Stream) -> Generator[Any]:
    import av

    try:
        yield from container.demux(*streams)
    except av.FFmpegError as error:  # a response without Content-Length ends by disconnecting, which FFmpeg calls EIO
        if container.size or error.errno != errno.EIO:
            raise
        flush_packet = av.Packet()  # an empty packet flushes the decoder
        flush_packet.stream = streams[0]
        yield flush_packet


class _MonotonicTimeline:
    """Makes timestamps strictly increasing. They may be missing, or restart where recordings were concatenated."""

    def __init__(self) -> None:
        self._previous = -math.inf
        self._expected = 0.0
        self._offset = 0.0

    def advance(self, timestamp: float | None, duration: float) -> float:
        """Return the corrected `timestamp` of the next frame, which lasts `duration` seconds."""
        if timestamp is not None and timestamp + self._offset < self._previous - _MAX_JITTER_SECONDS:
            self._offset = self._expected - timestamp
        self._previous = self._expected if timestamp is None else max(timestamp + self._offset, self._previous + 1e-6)
        self._expected = self._previous + duration
        return self._previous


def read_frames(
    source: StrPath, *, placeholder_after_seconds: float | None = None, tls: TlsPolicy = DEFAULT_TLS_POLICY
) -> Generator[VideoFrame]:
    """Yield every frame of a file, or the newest frame of a live source until the generator is closed.

    Args:
        source: a path, a URL or a local camera. A live source is reconnected if it is lost after its first frame.
        placeholder_after_seconds: a live source that delivers nothing for this long yields a `PlaceholderFrame`.
        tls: how to verify the source's certificate.
    """
    frames = _decode_source(source, tls)
    first_frame = next(frames)  # in the caller's thread: macOS requests camera permission only from the main thread
    if not first_frame.is_live:
        with closing(frames):
            yield first_frame
            yield from frames
        return

    def log_disconnect(_reason: str) -> None:
        logger.warning("%s disconnected; reconnecting.", redact_url(source))

    first_frame.time = 0
    yield from _read_live(source, frames, first_frame, time.monotonic(), placeholder_after_seconds, log_disconnect, tls)


def read_live_frames(
    source: str,
    placeholder_after_seconds: float,
    on_disconnect: Callable[[str], None],
    tls: TlsPolicy = DEFAULT_TLS_POLICY,
) -> Generator[VideoFrame]:
    """Yield frames as `read_frames` does, from a live `source` that may not be reachable yet.

    Timestamps are those of `time.monotonic`. `on_disconnect` is called with the reason whenever `source` fails or ends.
    """
    return _read_live(source, _decode_source(source, tls), None, 0, placeholder_after_seconds, on_disconnect, tls)


def sample_frames(frames: Iterable[VideoFrame], frame_rate: float) -> Iterator[VideoFrame]:
    """Yield about `frame_rate` of `frames` per second of video."""
    interval = 1 / frame_rate
    next_time = -math.inf
    for frame in frames:
        if frame.time >= next_time - 0.05 * interval:
            next_time = max(next_time + interval, frame.time + interval / 4)  # no burst after a gap
            yield frame


def _decode_source(source: StrPath, tls: TlsPolicy) -> Generator[VideoFrame]:
    if device := _DEVICE_PATTERN.fullmatch(str(source)):
        yield from _capture_device(int(device[1]))
        return
    with open_video(source, tls) as container, closing(decode_frames(container, source)) as decoded:
        yield from (frame for _, _, frame in decoded)


def _capture_device(device_index: int) -> Iterator[VideoFrame]:
    capture = cv2.VideoCapture(device_index)
    try:
        for index in count():
            has_frame, pixels = capture.read()
            if not has_frame:
                break
            frame = VideoFrame(0, np.asarray(pixels)[..., ::-1], is_live=True)
            frame.index = index
            yield frame
    finally:
        capture.release()
    raise PictureError(f"Camera {device_index} delivers no frames; check that it is connected and not in use.")


def _read_live(
    source: StrPath,
    first_connection: Generator[VideoFrame],
    first_frame: VideoFrame | None,
    time_origin: float,
    placeholder_after_seconds: float | None,
    on_disconnect: Callable[[str], None],
    tls: TlsPolicy,
) -> Generator[VideoFrame]:
    """Yield the newest frame of `source`, timestamped on arrival relative to the monotonic time `time_origin`."""

    def stamp_frames(frames: Generator[VideoFrame]) -> Generator[VideoFrame]:
        with closing(frames):
            for frame in frames:
                frame.time = time.monotonic() - time_origin
                yield frame

    def report_disconnect(error: PictureError | None) -> None:
        on_disconnect(str(error) if error else f"{redact_url(source)} has ended its stream.")

    connections = map(stamp_frames, chain([first_connection], map(_decode_source, repeat(source), repeat(tls))))
    with closing(read_latest(connections, report_disconnect, placeholder_after_seconds, first_frame)) as latest_frames:
        for frame in latest_frames:
            yield frame or PlaceholderFrame(time.monotonic() - time_origin)
