"""Images of a library's faces and videos, for display."""

import io
from contextlib import suppress
from pathlib import Path

from PIL import Image

from mien.io.images import LazyImage
from mien.io.video import VideoFrame, decode_frames, open_video
from mien.preprocessing.exposure import brighten_face, is_dark

_TIMESTAMP_TOLERANCE_SECONDS = 0.005
_MAX_SEEK_ERROR_SECONDS = 1


def brighten_if_dark(jpeg: bytes) -> bytes:
    """Return the face crop `jpeg`, brightened if it is dark."""
    pixels = LazyImage(jpeg).pixels
    if not is_dark(pixels):
        return jpeg
    buffer = io.BytesIO()
    Image.fromarray(brighten_face(pixels)).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def read_video_frame(path: Path, timestamp_seconds: float) -> LazyImage:
    """Return the frame of the video `path` at `timestamp_seconds`, or its last frame."""
    frame = _decode_until(path, timestamp_seconds, seek=True)
    if frame.time > timestamp_seconds + _MAX_SEEK_ERROR_SECONDS:  # seeking is inexact in a file without an index
        frame = _decode_until(path, timestamp_seconds, seek=False)
    return LazyImage(frame.pixels)


def _decode_until(path: Path, timestamp_seconds: float, *, seek: bool) -> VideoFrame:
    import av  # slow to import

    frame: VideoFrame
    with open_video(path) as container:
        if seek and container.duration:
            with suppress(av.FFmpegError):
                container.seek(min(round(timestamp_seconds * 1e6), container.duration) + (container.start_time or 0))
        for _, frame_seconds, frame in decode_frames(container, path):  # noqa: B007
            if frame_seconds >= timestamp_seconds - _TIMESTAMP_TOLERANCE_SECONDS:
                break
    return frame
