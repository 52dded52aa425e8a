"""The video pipeline behind `mien.watch`: decode, sample, analyse, track and identify."""

from collections.abc import Generator
from contextlib import closing
from itertools import chain
from os import PathLike
from pathlib import Path

import mien  # `mien.Gallery` is imported on first use, because SQLAlchemy is slow to import
from mien.arrays import ImageArray
from mien.engine import Engine
from mien.errors import MienError, check_type
from mien.io.drawing import BoxLabel, draw_labels
from mien.io.files import StrPath, to_path
from mien.io.tls import DEFAULT_TLS_POLICY, TlsPolicy
from mien.io.video import VideoFrame, read_frames, sample_frames
from mien.names import UNKNOWN_NAME
from mien.parallel import map_ordered
from mien.scoring.thresholds import DEFAULT_IDENTIFY_FMR, compute_threshold
from mien.tracking.events import TrackEvent
from mien.tracking.identifier import TrackIdentifier
from mien.tracking.tracker import TRACK_TIMEOUT_SECONDS, Trajectories

DEFAULT_FRAME_RATE = 8.0


def watch(
    engine: Engine,
    source: StrPath,
    *,
    gallery: mien.Gallery | None = None,
    false_match_rate: float = DEFAULT_IDENTIFY_FMR,
    output: StrPath | None = None,
    certificate: StrPath | None = None,
    verify_certificate: bool = True,
) -> Generator[TrackEvent]:
    """Track and identify the faces in a video.

    Args:
        engine: detects and scores the faces.
        source: a video file, "camera:0", or the URL of a clip or a stream. A live source is read until you stop.
        gallery: the enrolled people. With None, faces are tracked but not identified.
        false_match_rate: the fraction of strangers' tracks that may get a name.
        output: for a file, the path of an annotated copy, written after the last event: .mp4, .mkv or .mov.
        certificate: for an https:// or rtsps:// source, a PEM file with its certificate or its authority's.
        verify_certificate: False accepts any certificate from such a source.

    Returns:
        A generator of `TrackEvent`s: a "seen" when a track is identified, and an "appearance" when any track ends.
        If reading fails or is interrupted, the active tracks get their appearance before the exception.

    Raises:
        PictureError: from the generator, if the source cannot be read. A live source is reconnected if lost later.
        MienError: if an argument is invalid, or `output` cannot be written.

    Example:
        >>> engine = mien.Engine()
        >>> with mien.Gallery("people.db", engine) as gallery:
        ...     for event in mien.watch(engine, "door.mp4", gallery=gallery):
        ...         print(event.kind, event.name)
        seen Barack Obama
        appearance Barack Obama
    """
    check_type(engine, Engine, "`engine` as a mien.Engine")
    check_type(source, str | PathLike, "`source` as a path, a URL or 'camera:0'")
    check_type(gallery, mien.Gallery | None, "`gallery` as a mien.Gallery")
    check_type(verify_certificate, bool, "`verify_certificate` as True or False")
    compute_threshold(false_match_rate)  # validates the rate
    tls = TlsPolicy(None if certificate is None else to_path(certificate, "`certificate`"), verify_certificate)
    if output is None:
        identifier = TrackIdentifier(engine, gallery, false_match_rate=false_match_rate)
        return generate_events(engine, source, identifier, tls)
    from mien.io.video_writer import validate_video_output

    output_path = to_path(output, "`output`")
    validate_video_output(source, output_path)
    trajectories = Trajectories()
    identifier = TrackIdentifier(engine, gallery, false_match_rate=false_match_rate, trajectories=trajectories)
    return _annotate_after_events(generate_events(engine, source, identifier, tls), trajectories, source, output_path)


def generate_events(
    engine: Engine,
    source: StrPath,
    identifier: TrackIdentifier,
    tls: TlsPolicy = DEFAULT_TLS_POLICY,
    frame_rate: float = DEFAULT_FRAME_RATE,
) -> Generator[TrackEvent]:
    """Yield the events of `identifier` for `frame_rate` frames a second of `source`, which `engine` analyses.

    `tls` is how to verify the certificate of `source`.
    """
    try:
        with closing(read_frames(source, placeholder_after_seconds=TRACK_TIMEOUT_SECONDS / 2, tls=tls)) as frames:
            first_frame = next(frames)
            map_frames = map if first_frame.is_live else map_ordered  # read-ahead would add latency to a live source
            sampled_frames = sample_frames(chain([first_frame], frames), frame_rate)
            for frame, faces in map_frames(lambda frame: (frame, engine.analyze(frame.pixels)), sampled_frames):
                yield from identifier.process_frame(frame, faces)
    except MienError, KeyboardInterrupt, SystemExit:
        yield from identifier.close_tracks()
        raise
    yield from identifier.close_tracks()


def _annotate_after_events(
    events: Generator[TrackEvent], trajectories: Trajectories, source: StrPath, output: Path
) -> Generator[TrackEvent]:
    """Yield `events`, then write `source` to `output` with the `trajectories` drawn and labelled."""
    from mien.io.video_writer import transcode_video

    spans: dict[int, tuple[str | None, float, float]] = {}  # track number: (name, start, end)
    interval = 1 / DEFAULT_FRAME_RATE

    def annotate_frame(frame: VideoFrame) -> ImageArray:
        labels = []
        for track_number, box in trajectories.interpolate_boxes(frame.time, interval, 2.5 * interval):
            name, start, end = spans.get(track_number, (None, 0, 0))
            if not name or start <= frame.time <= end:
                labels.append(BoxLabel(box, name or UNKNOWN_NAME, is_known=bool(name)))
            else:  # outside the span in which it matched, a track may show another person
                labels.append(BoxLabel(box, "", is_known=False))
        return draw_labels(frame.pixels, labels)

    for event in events:
        spans[event.track] = (event.name, event.start, event.end)
        yield event
    transcode_video(source, output, annotate_frame)
