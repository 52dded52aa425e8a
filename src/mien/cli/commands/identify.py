"""The `identify` command, for images and video."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mien.batch import describe_file_error, list_images
from mien.cli.annotation import AnnotationWriter, DrawOption
from mien.cli.batch import CommandBatch, RayOption
from mien.cli.commands.faces import (
    FACE_COLUMNS,
    LIVENESS_COLUMNS,
    CsvOption,
    LivenessOption,
    append_liveness,
    format_face,
)
from mien.cli.options import FalseMatchRateOption, GalleryOption, JsonOption, inject_engine, open_gallery
from mien.cli.output import ResultPrinter, print_warning
from mien.engine import Engine
from mien.errors import GalleryError, MienError
from mien.gallery.types import Identification
from mien.io.drawing import BoxLabel, save_image
from mien.io.images import LazyImage
from mien.io.stream_urls import redact_url
from mien.io.tls import TlsPolicy
from mien.io.video import is_live_source, is_stream_source, is_video
from mien.liveness.result import Liveness
from mien.names import UNKNOWN_NAME
from mien.parallel import create_worker_pool
from mien.scoring.thresholds import DEFAULT_IDENTIFY_FMR
from mien.tracking.events import TrackEvent
from mien.tracking.pipeline import watch
from mien.types import Face

if TYPE_CHECKING:
    from mien.gallery.gallery import Gallery
    from mien.integrations.publisher import EventPublisher

type _AnalyzedImage = tuple[LazyImage, list[Face]]

app = typer.Typer()
_VIDEO_PANEL = "Video"
_VIDEO_COLUMNS = ("event", "track", "from", "to", "best_time")


def format_identification(path: Path | str, result: Identification) -> str:
    """Return the output line for `result`, a face in the image at `path`."""
    return f"{path}\t{result.name or UNKNOWN_NAME}\tscore {result.score:.1f}\t{format_face(result.face)}"


def make_box_label(result: Identification) -> BoxLabel:
    """Return the label to draw for `result`."""
    return BoxLabel(result.face.box, result.name or UNKNOWN_NAME, result.name is not None)


@app.command("identify")
@inject_engine
def identify_sources(
    engine: Engine,
    sources: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", description="Images, directories, videos, camera:0, or rtsp:// URLs."),
    ],
    location: GalleryOption = None,
    rate: FalseMatchRateOption = DEFAULT_IDENTIFY_FMR,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    draw: DrawOption = None,
    ray: RayOption = None,
    check_liveness: LivenessOption = False,
    webhook: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="MIEN_WEBHOOK",
            rich_help_panel=_VIDEO_PANEL,
            description="POST each event to this URL as JSON.",
        ),
    ] = None,
    mqtt: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="MIEN_MQTT",
            rich_help_panel=_VIDEO_PANEL,
            description="Publish events to mqtt://user:password@host/topic.",
        ),
    ] = None,
    certificate: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", rich_help_panel=_VIDEO_PANEL, description="Trust this PEM certificate from a camera."
        ),
    ] = None,
    verify_certificate: Annotated[
        bool,
        typer.Option(
            rich_help_panel=_VIDEO_PANEL, description="Verify the certificate of an https:// or rtsps:// source."
        ),
    ] = True,
) -> None:
    """Give every face a name, or "unknown"."""
    _validate_sources(sources)
    videos = [source for source in sources if is_video(source)]
    if check_liveness and videos:
        raise MienError(f"--liveness applies to images, got the video {redact_url(videos[0])}; add it as a camera.")
    image_inputs = [Path(source) for source in sources if not is_video(source)]
    tls = TlsPolicy(certificate, verify_certificate)
    with ExitStack() as resources:
        # The networks load and run on a second core while this thread imports SQLAlchemy and opens the gallery.
        prefetched = {}
        if image_inputs and not ray and os.path.isfile(first_path := image_inputs[0]):
            pool = resources.enter_context(create_worker_pool(1))
            prefetched[first_path] = pool.submit(_analyze_file, engine.analyze, first_path)
        gallery = resources.enter_context(open_gallery(location, engine))
        if not gallery.faces(limit=1):
            raise GalleryError("The gallery has no faces; add some with `mien enroll`.")
        batch = CommandBatch(ray)
        annotations = AnnotationWriter(draw, [Path(source) for source in sources if not is_stream_source(source)])
        image_paths = list_images(image_inputs, exclude_directory=draw) if image_inputs else []
        columns = ("path", "name", "score", *FACE_COLUMNS, *(_VIDEO_COLUMNS if videos else ()))
        print_result = ResultPrinter(as_json, as_csv, columns + LIVENESS_COLUMNS if check_liveness else columns)
        _identify_images(gallery, image_paths, prefetched, rate, check_liveness, batch, annotations, print_result)
        publishers = _start_publishers(resources, webhook, mqtt) if videos else []
        for source in videos:
            report_event = partial(_report_event, source, annotations, print_result, publishers)
            try:
                _identify_video(gallery, source, rate, tls, annotations, report_event)
                batch.success_count += 1
            except Exception as error:
                batch.record_failure(describe_file_error(redact_url(source), error))
    batch.exit_on_failures()


def _validate_sources(sources: Sequence[str]) -> None:
    for source in sources:
        if "://" in source and not is_stream_source(source):
            raise MienError(
                f"{redact_url(source)} is not a stream URL that Mien supports; use rtsp://, rtmp://, srt:// or http://."
            )
    if len(sources) > 1 and any(map(is_live_source, sources)):
        raise MienError("A camera or a stream never ends, so it must be the only source.")


def _analyze_file(analyze: Callable[[LazyImage], list[Face]], path: Path) -> _AnalyzedImage:
    image = LazyImage(path)
    return image, analyze(image)


def _identify_images(
    gallery: Gallery,
    paths: list[Path],
    prefetched: dict[Path, Future[_AnalyzedImage]],
    false_match_rate: float,
    check_liveness: bool,
    batch: CommandBatch,
    annotations: AnnotationWriter,
    print_result: ResultPrinter,
) -> None:
    analyze = batch.wrap_remote(gallery.engine.analyze)

    def identify_image(path: Path) -> list[tuple[Identification, Liveness | None]]:
        future = prefetched.pop(path, None)
        image, faces = future.result() if future else _analyze_file(analyze, path)
        results = gallery.identify_faces(faces, false_match_rate=false_match_rate)
        annotations.save_image(image, map(make_box_label, results))
        return [
            (result, gallery.engine.check_liveness(image, result.face) if check_liveness else None)
            for result in results
        ]

    for path, results in batch.map_with_progress("Identifying", identify_image, paths):
        if not results:
            print_warning(f"{path} shows no face.")
        for result, liveness in results:
            record = {"path": str(path)} | result.to_json()
            print_result(*append_liveness(record, format_identification(path, result), liveness))


def _start_publishers(connections: ExitStack, webhook_url: str | None, mqtt_url: str | None) -> list[EventPublisher]:
    from mien.integrations.home_assistant import register_last_seen_sensor
    from mien.integrations.mqtt import MqttPublisher
    from mien.integrations.webhook import WebhookPublisher

    publishers: list[EventPublisher] = []
    if webhook_url:
        secret = os.environ.get("MIEN_WEBHOOK_SECRET")
        publishers.append(connections.enter_context(WebhookPublisher(webhook_url, secret)))
    if mqtt_url:
        mqtt_publisher = connections.enter_context(MqttPublisher(mqtt_url))
        mqtt_publisher.wait_until_connected()
        register_last_seen_sensor(mqtt_publisher)
        publishers.append(mqtt_publisher)
    return publishers


def _report_event(
    source: str,
    annotations: AnnotationWriter,
    print_result: ResultPrinter,
    publishers: Sequence[EventPublisher],
    event: TrackEvent,
) -> None:
    record = {"path": redact_url(source)} | event.to_json()
    time_range = f"seen at {event.end:.1f} s"
    if event.kind == "appearance":
        time_range = f"from {event.start:.1f} to {event.end:.1f} s"
        if path := annotations.get_track_output_path(None if is_stream_source(source) else Path(source), event.track):
            save_image(event.portrait(), path)
            record["best_frame"] = str(path)
    for publisher in publishers:
        publisher.publish_event(record)
    print_result(record, f"{redact_url(source)}\t{event.name or UNKNOWN_NAME}\tscore {event.score:.1f}\t{time_range}")


def _identify_video(
    gallery: Gallery,
    source: str,
    false_match_rate: float,
    tls: TlsPolicy,
    annotations: AnnotationWriter,
    report_event: Callable[[TrackEvent], None],
) -> None:
    output = None if is_stream_source(source) else annotations.get_output_path(Path(source), ".mp4")
    events = watch(
        gallery.engine,
        source,
        gallery=gallery,
        false_match_rate=false_match_rate,
        output=output,
        certificate=tls.certificate,
        verify_certificate=tls.verify_certificate,
    )
    try:
        for event in events:
            report_event(event)
    except (KeyboardInterrupt, SystemExit) as interrupt:  # raised outside the generator, it must still close the tracks
        for event in chain([events.throw(interrupt)], events):
            report_event(event)
