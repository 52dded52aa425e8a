"""Anonymization of every face in an image, a multi-page document, an animation or a video."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import accumulate
from os import PathLike
from pathlib import Path

import mien  # `mien.Gallery` is imported on first use, because SQLAlchemy is slow to import
from mien.anonymization.selection import FaceSelector, obscure_boxes
from mien.anonymization.video import VideoAnonymizer
from mien.arrays import ImageArray
from mien.batch import ProgressCallback
from mien.engine import Engine
from mien.errors import MienError, PictureError, check_type
from mien.io.drawing import get_image_format, save_image
from mien.io.files import StrPath, check_output_is_not_input, to_path
from mien.io.images import ImageSource, LazyImage
from mien.io.video import VideoFrame, get_video_streams, is_video, open_video, read_frames

_MIN_FRAME_SECONDS = 0.01


@dataclass(frozen=True)
class Anonymization:
    """The result of `mien.anonymize`.

    Attributes:
        count: the number of possible faces that were obscured. In a video, each track counts once.
        pixels: (height, width, 3) uint8 RGB: the image, or its first page or frame. None for a video.
    """

    count: int
    pixels: ImageArray | None = field(default=None, repr=False)


def anonymize(
    engine: Engine,
    source: ImageSource,
    output: StrPath | None = None,
    *,
    gallery: mien.Gallery | None = None,
    keep: str | Collection[str] = (),
    progress: ProgressCallback | None = None,
) -> Anonymization:
    """Obscure every possible face in every page or frame, and drop all metadata.

    Args:
        engine: detects the faces, from 20 px up unless it has a `min_face`.
        source: an image (a path, bytes, an open file, a PIL image or an RGB array), or the path of a video.
        output: the file to write, in the format that its extension names. A single image needs none.
        gallery: the gallery in which the people in `keep` are enrolled.
        keep: the names of people to leave visible, in each page or frame where they are recognised.
        progress: called with (done, total) as a video or an animation is read, and again as it is written.

    Returns:
        An `Anonymization`, with the `count` of obscured faces and an image's `pixels`.

    Raises:
        PictureError: if the source cannot be read, has several video streams, or `output` cannot hold all of it.
        NotFoundError: if the gallery does not know a name in `keep`.
        MienError: if another argument is invalid, or `output` is the source or cannot be written.

    Example:
        >>> engine = mien.Engine()
        >>> with mien.Gallery("people.db", engine) as gallery:
        ...     result = mien.anonymize(engine, "party.jpg", "shared.jpg", gallery=gallery, keep=["Barack Obama"])
        ...     result.count > 0, gallery.identify("shared.jpg")[0].name
        (True, 'Barack Obama')
    """
    check_type(engine, Engine, "`engine` as a mien.Engine")
    check_type(progress, Callable | None, "`progress` as a function of (done, total)")  # type: ignore[arg-type]
    selector = FaceSelector(engine, gallery, keep)
    output_path = None if output is None else to_path(output, "`output`")
    if isinstance(source, str | PathLike) and is_video(source):
        return _anonymize_video(selector, source, output_path, progress)
    return _anonymize_image(selector, LazyImage.from_source(source), output_path, progress)


def _anonymize_image(
    selector: FaceSelector, image: LazyImage, output: Path | None, progress: ProgressCallback | None
) -> Anonymization:
    if image.path and output:
        check_output_is_not_input(image.path, output)
    pages = list(image.iterate_pages())
    durations = [duration for _, duration in pages if duration is not None]
    multi_frame_formats = {"GIF": ".gif", "WEBP": ".webp", "PNG": ".png"} if durations else {"TIFF": ".tif"}
    if (output and get_image_format(output)) not in multi_frame_formats and len(pages) > 1:
        raise PictureError(
            f"{image.label} has {len(pages)} {'frames' if durations else 'pages'}; "
            f"to keep them all, end the output in {' or '.join(multi_frame_formats.values())}."
        )
    if durations:
        timestamps = accumulate((max(duration, _MIN_FRAME_SECONDS) for duration in durations), initial=0.0)
        frames = [VideoFrame(timestamp, page.pixels) for timestamp, (page, _) in zip(timestamps, pages, strict=False)]
        counter = _FrameCounter(progress, len(frames))
        anonymizer = VideoAnonymizer(selector, map(counter.count_frame, frames))
        face_count = anonymizer.track_count
        results = [anonymizer.obscure_frame(frame) for frame in map(counter.count_frame, frames)]
    else:
        face_count = 0
        results = []
        for page, _ in pages:
            pixels = page.pixels
            boxes, kept_boxes = selector.select_boxes(page)
            face_count += len(boxes)
            results.append(obscure_boxes(pixels, boxes, kept_boxes))
    if output:
        save_image(
            results[0], output, icc_profile=image.icc_profile, extra_frames=results[1:], durations_seconds=durations
        )
    return Anonymization(face_count, results[0])


def _anonymize_video(
    selector: FaceSelector, source: StrPath, output: Path | None, progress: ProgressCallback | None
) -> Anonymization:
    from mien.io.video_writer import transcode_video, validate_video_output

    if output is None:
        raise MienError("`output` is required for a video, which cannot be returned as pixels.")
    validate_video_output(source, output)
    with open_video(source) as container:
        streams = get_video_streams(container)
        if len(streams) > 1:
            raise PictureError(f"{source} has {len(streams)} video streams; save each to a separate file first.")
        counter = _FrameCounter(progress, streams[0].frames)
    anonymizer = VideoAnonymizer(selector, map(counter.count_frame, read_frames(source)))
    counter.frame_count = counter.processed_count
    transcode_video(source, output, lambda frame: anonymizer.obscure_frame(counter.count_frame(frame)))
    return Anonymization(anonymizer.track_count)


@dataclass
class _FrameCounter:
    """Reports progress over both passes. `frame_count` is 0 while unknown, since not every container states it."""

    progress: ProgressCallback | None
    frame_count: int
    processed_count: int = 0

    def count_frame(self, frame: VideoFrame) -> VideoFrame:
        self.processed_count += 1
        if self.progress:
            self.progress(self.processed_count, 2 * (self.frame_count or self.processed_count))
        return frame
