"""The `stereo calibrate`, `stereo analyze` and `stereo identify` commands."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any

import typer

from mien import stereo
from mien.batch import list_images
from mien.cli import groups
from mien.cli.batch import CommandBatch
from mien.cli.options import FalseMatchRateOption, GalleryOption, JsonOption, OutputOption, inject_engine, open_gallery
from mien.cli.output import ResultPrinter, format_count, print_warning
from mien.engine import Engine
from mien.errors import GalleryError, MienError
from mien.io.discovery import find_labeled_images
from mien.io.files import check_output_is_not_input
from mien.io.stream_urls import redact_url
from mien.io.video import is_stream_source, is_video
from mien.names import UNKNOWN_NAME
from mien.scoring.fusion import DEFAULT_FUSION_RULE, PUBLISHED_RANK_PROBABILITIES, FusionRule
from mien.scoring.thresholds import DEFAULT_IDENTIFY_FMR
from mien.stereo.appearances import AppearanceTracker, StereoEvent
from mien.stereo.capture import BoardCapture
from mien.stereo.identification import PUBLISHED_FUSION_RULE, NearestMeanClassifier
from mien.stereo.video import FRAMES_PER_VISIT, read_frame_pairs
from mien.types import Face

app = typer.Typer()

RigArgument = Annotated[Path, typer.Argument(description="A file from `mien stereo calibrate`, or from OpenCV.")]
LeftArgument = Annotated[
    str, typer.Argument(description="The left image, video or camera, or both views side by side.")
]
RightArgument = Annotated[str | None, typer.Argument(description="The right image, video or camera.")]


@groups.stereo_app.command("calibrate")
def calibrate_rig(
    left: Annotated[
        str,
        typer.Argument(
            description="A directory of chessboard images, a video or a camera: the left view, or both side by side."
        ),
    ],
    right: Annotated[str | None, typer.Argument(description="The simultaneous right view, in the same order.")] = None,
    *,
    output: OutputOption,
    square: Annotated[float, typer.Option(metavar="MM", description="The side of one square, in millimetres.")],
    board: Annotated[str, typer.Option(description="Inner corners, across and down.")] = "9x6",
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", ge=0, description="Stop capturing from a camera after this time.")
    ] = 300,
    as_json: JsonOption = False,
) -> None:
    """Make a rig file from images of a chessboard, or capture them from the cameras."""
    chessboard = stereo.Board.parse(board, square)
    _check_source_types(left, right)
    if is_video(left):
        result = _calibrate_from_video(left, right, chessboard, output, timeout)
    else:
        result = _calibrate_from_images(left, right, chessboard, output)
    result.rig.save(output)
    text = "Wrote {rig}: error {rms_px:.2f} px RMS over {pairs_used} pairs; the lenses are {base_mm:.4g} mm apart."
    record = {"rig": str(output)} | result.to_json()
    ResultPrinter(as_json)(record, text.format(**record))


def _calibrate_from_images(left: str, right: str | None, board: stereo.Board, output: Path) -> stereo.RigCalibration:
    left_paths = list_images([Path(left)])
    right_paths = [] if right is None else list_images([Path(right)])
    if right is not None and len(left_paths) != len(right_paths):
        raise MienError(
            f"{left} has {len(left_paths)} images and {right} has {len(right_paths)}; they are paired in the order of "
            "their names, so remove those without a partner."
        )
    for path in (*left_paths, *right_paths):
        check_output_is_not_input(path, output)
    pairs = list(zip_longest(left_paths, right_paths))
    result = stereo.calibrate(pairs, board)
    for index, reason in result.left_out.items():
        print_warning(f"Left out {' and '.join(map(str, filter(None, pairs[index])))}: {reason}.")
    return result


def _calibrate_from_video(
    left: str, right: str | None, board: stereo.Board, output: Path, timeout_seconds: float
) -> stereo.RigCalibration:
    """Capture `board` until no pose is missing, the video ends, a stream reaches `timeout_seconds`, or Ctrl-C."""
    for source in filter(None, (left, right)):
        if not is_stream_source(source):
            check_output_is_not_input(Path(source), output)
    is_stream = is_stream_source(left)
    capture = BoardCapture(board, requires_stillness=is_stream)
    if is_stream:
        print_warning(f"Hold the {board} board still in both views, in one pose after another. Ctrl-C finishes early.")
    with suppress(KeyboardInterrupt), closing(read_frame_pairs(left, right)) as pairs:
        for seconds, left_pixels, right_pixels in pairs:
            if capture.add_frames(left_pixels, right_pixels):
                missing = f" Still missing: {', '.join(capture.missing_poses)}." if capture.missing_poses else ""
                print_warning(f"Captured {format_count(capture.pair_count, 'pair')}.{missing}")
            if capture.is_complete or (is_stream and seconds >= timeout_seconds):
                break
    return capture.calibrate()


def _check_source_types(left: str, right: str | None) -> None:
    if right is not None and is_video(left) != is_video(right):
        raise MienError("LEFT and RIGHT must both be videos or both be images.")


@groups.stereo_app.command("analyze")
@inject_engine
def analyze_faces(
    engine: Engine, rig: RigArgument, left: LeftArgument, right: RightArgument = None, as_json: JsonOption = False
) -> None:
    """Measure each face's distance and pose, and tell whether it is a flat picture."""
    print_result = ResultPrinter(as_json)
    process_pair = partial(stereo.analyze, engine, stereo.Rig.load(rig))
    for source, label, faces in _process_pairs(process_pair, left, right):
        for face in faces:
            print_result(source | face.to_json(), f"{label}\t{_describe_face(face)}")


@groups.stereo_app.command("identify")
@inject_engine
def identify_faces(
    engine: Engine,
    rig: RigArgument,
    left: LeftArgument,
    right: RightArgument = None,
    location: GalleryOption = None,
    rate: FalseMatchRateOption = DEFAULT_IDENTIFY_FMR,
    fusion: Annotated[
        FusionRule | None,
        typer.Option(
            description="How to combine the views: best and mean use scores, and the others use ranks. "
            "By default best, or product with --class-means."
        ),
    ] = None,
    class_means: Annotated[
        bool,
        typer.Option(
            "--class-means", description="Report the nearest person in an eigenfaces --pack, even for a stranger."
        ),
    ] = False,
    learn_ranks: Annotated[
        Path | None,
        typer.Option(
            metavar="DIRECTORY",
            description="More images of enrolled people, to learn rank probabilities for product and sum.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Name each solid face from both views. A print or a screen gets no name."""
    print_result = ResultPrinter(as_json)
    loaded_rig = stereo.Rig.load(rig)
    probabilities = PUBLISHED_RANK_PROBABILITIES
    if class_means:
        classifier = NearestMeanClassifier.from_engine(engine)
        if learn_ranks:
            probabilities = classifier.fit_rank_probabilities(_extract_labelled_faces(engine, learn_ranks))
        for source, label, faces in _process_pairs(partial(stereo.analyze, engine, loaded_rig), left, right):
            for face in faces:
                nearest = classifier.predict(face, fusion or PUBLISHED_FUSION_RULE, probabilities)
                text = f"nearest to {nearest}" if nearest else "not compared"
                print_result(source | {"nearest": nearest} | face.to_json(), f"{label}\t{text}\t{_describe_face(face)}")
        return
    with open_gallery(location, engine) as gallery:
        if not gallery.faces(limit=1):
            raise GalleryError("The gallery has no faces; add some with `mien enroll`.")
        if learn_ranks:
            probabilities = stereo.learn_chances(gallery, _extract_labelled_faces(engine, learn_ranks))
        rate /= FRAMES_PER_VISIT if is_video(left) and 0 < rate < 1 else 1
        process_pair = partial(
            stereo.identify,
            gallery,
            loaded_rig,
            false_match_rate=rate,
            fusion=fusion or DEFAULT_FUSION_RULE,
            chances=probabilities,
        )
        pairs = _process_pairs(process_pair, left, right)
        if is_video(left):
            _report_appearances(engine, pairs, redact_url(left), print_result)
            return
        for source, label, results in pairs:
            for result in results:
                print_result(source | result.to_json(), f"{label}\t{_describe_identification(result)}")


def _report_appearances(
    engine: Engine,
    pairs: Iterable[tuple[dict[str, Any], str, list[stereo.StereoIdentification]]],
    path: str,
    print_result: ResultPrinter,
) -> None:
    """Print the events of the `pairs` of the video `path`. An error or an interrupt ends the active appearances."""

    def print_events(events: Iterable[StereoEvent]) -> None:
        for event in events:
            interval = (
                f"seen at {event.end:.1f}" if event.kind == "seen" else f"from {event.start:.1f} to {event.end:.1f}"
            )
            text = f"{path}\t{interval} s\t{_describe_identification(event.result)}"
            print_result({"path": path} | event.to_json(), text)

    tracker = AppearanceTracker(engine)
    try:
        for source, _, results in pairs:
            print_events(tracker.process_results(source["time"], results))
    finally:
        print_events(tracker.close_tracks())


def _extract_labelled_faces(engine: Engine, directory: Path) -> Iterator[tuple[str, Face]]:
    results = CommandBatch().map_with_progress(
        "Learning", lambda labelled_path: engine.main_face(labelled_path[1]), find_labeled_images(directory)
    )
    return ((name, face) for (name, _), face in results)


def _process_pairs[Result](
    process_pair: Callable[[Any, Any], list[Result]], left: str, right: str | None
) -> Iterator[tuple[dict[str, Any], str, list[Result]]]:
    """Apply `process_pair` to the images `left` and `right`, or to each sampled frame pair of two videos.

    Yield the JSON fields and the text label that identify the pair, and the results.
    """
    path = redact_url(left)
    _check_source_types(left, right)
    if not is_video(left):
        if not (results := process_pair(left, right)):
            print_warning("Neither view shows a face.")
        yield {"path": path}, path, results
        return
    batch = CommandBatch()
    last_error = ""
    for seconds, *views in read_frame_pairs(left, right):
        try:
            results = process_pair(*views)
            last_error = ""
            batch.success_count += 1
        except stereo.ViewsError as error:  # one invalid frame pair must not stop a live camera
            if str(error) != last_error:
                batch.record_failure(f"At {seconds:.1f} s: {error}")
            results = []
            last_error = str(error)
        yield {"path": path, "time": round(seconds, 2)}, f"{path}\t{seconds:.1f} s", results
    batch.exit_on_failures()


def _describe_identification(result: stereo.StereoIdentification) -> str:
    return f"{result.name or UNKNOWN_NAME}\tscore {result.score:.1f}\t{_describe_face(result.face)}"


def _describe_face(face: stereo.StereoFace) -> str:
    flatness = {True: "flat", False: "solid", None: f"cannot tell if flat ({face.reason})"}[face.flat]
    if face.pose is None:
        return flatness
    return (
        f"{flatness}\t{face.distance_mm:.0f} mm away\teyes {face.eye_distance_mm:.0f} mm apart\t{face.pose.description}"
    )
