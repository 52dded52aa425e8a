"""Read synchronized pairs of frames from one or two videos."""

from collections.abc import Generator
from contextlib import closing

from mien.arrays import ImageArray
from mien.io.files import StrPath
from mien.io.stream_urls import redact_url
from mien.io.video import read_frames, sample_frames
from mien.stereo.views import ViewsError

PAIRS_PER_SECOND = 5
FRAMES_PER_VISIT = 30
"""Video identifies each visitor repeatedly, so the false match rate is divided by this count."""
_SYNC_TOLERANCE_SECONDS = 0.008  # less than one frame at 120 fps


def read_frame_pairs(
    left: StrPath, right: StrPath | None = None
) -> Generator[tuple[float, ImageArray, ImageArray | None]]:
    """Yield (seconds, left, right) from synchronized videos. Without `right`, `left` has both views side by side."""
    with closing(read_frames(left)) as left_frames:
        if right is None:
            yield from ((frame.time, frame.pixels, None) for frame in sample_frames(left_frames, PAIRS_PER_SECOND))
            return
        with closing(read_frames(right)) as right_frames:
            for frame in sample_frames(left_frames, PAIRS_PER_SECOND):
                # A live source returns its newest frame, with an independent clock.
                min_time = frame.time - _SYNC_TOLERANCE_SECONDS
                right_frame = next((other for other in right_frames if other.is_live or other.time > min_time), None)
                if right_frame is None:
                    raise ViewsError(f"{redact_url(right)} ends before {frame.time:.1f} s; give synchronized videos.")
                yield frame.time, frame.pixels, right_frame.pixels
