"""The `detect` and `verify` commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mien.batch import list_images
from mien.cli.annotation import AnnotationWriter, DrawOption
from mien.cli.batch import CommandBatch
from mien.cli.options import FalseMatchRateOption, JsonOption, inject_engine
from mien.cli.output import ResultPrinter, print_warning
from mien.engine import Engine
from mien.io.drawing import BoxLabel
from mien.io.images import LazyImage
from mien.liveness.result import Liveness
from mien.scoring.thresholds import DEFAULT_VERIFY_FMR, describe_score
from mien.types import Face

FACE_COLUMNS = ("x0", "y0", "x1", "y1", "quality", "yaw", "pitch", "roll")
LIVENESS_COLUMNS = ("live", "liveness_score", "liveness_reason")

app = typer.Typer()

CsvOption = Annotated[bool, typer.Option("--csv", description="Print a table for a spreadsheet.")]
LivenessOption = Annotated[
    bool, typer.Option("--liveness", description="Check whether each face is live, or a print or a screen.")
]


def format_face(face: Face) -> str:
    """Return the box, quality and problems of `face` as tab-separated text."""
    box = ",".join(f"{edge:.0f}" for edge in face.box)
    problems = f" ({', '.join(face.problems)})" if face.problems else ""
    return f"box {box}\tquality {face.quality:.2f}{problems}"


def append_liveness(record: dict[str, Any], text: str, liveness: Liveness | None) -> tuple[dict[str, Any], str]:
    """Return a face's `record` and `text` with `liveness` appended, or unchanged if it is None."""
    if liveness is None:
        return record, text
    return record | liveness.to_json(), f"{text}\t{liveness.description}"


@app.command("detect")
@inject_engine
def detect_faces(
    engine: Engine,
    paths: Annotated[list[Path], typer.Argument(description="Images and directories.")],
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    draw_directory: DrawOption = None,
    check_liveness: LivenessOption = False,
) -> None:
    """Find faces, and print each one's bounding box, pose and quality."""
    annotation_writer = AnnotationWriter(draw_directory, paths)
    image_paths = list_images(paths, exclude_directory=draw_directory)
    columns = ("path", "confidence", *FACE_COLUMNS, *(LIVENESS_COLUMNS if check_liveness else ()))
    print_result = ResultPrinter(as_json, as_csv, columns)

    def analyze_file(path: Path) -> list[tuple[Face, Liveness | None]]:
        image = LazyImage(path)
        faces = engine.analyze(image)
        annotation_writer.save_image(image, (BoxLabel(face.box, "") for face in faces))
        return [(face, engine.check_liveness(image, face) if check_liveness else None) for face in faces]

    batch = CommandBatch()
    for path, faces in batch.map_with_progress("Detecting", analyze_file, image_paths):
        if not faces:
            print_warning(f"{path} shows no face.")
        for face, liveness in faces:
            text = f"{path}\t{format_face(face)}\t{face.pose.description}"
            print_result(*append_liveness({"path": str(path)} | face.to_json(), text, liveness))
    batch.exit_on_failures()


@app.command("verify")
@inject_engine
def verify_images(
    engine: Engine,
    first: Annotated[Path, typer.Argument(description="An image of one person.")],
    second: Annotated[Path, typer.Argument(description="The image to compare it with.")],
    false_match_rate: FalseMatchRateOption = DEFAULT_VERIFY_FMR,
    as_json: JsonOption = False,
) -> None:
    """Check whether two images show the same person. Exits with 0 for yes, 1 for no, and 2 for an error."""
    verification = engine.verify(first, second, false_match_rate=false_match_rate)
    record = {
        "same": verification.same,
        "score": round(verification.score, 2),
        "similarity": round(verification.similarity, 4),
        "calibrated": engine.calibrated,
    }
    decision = "The same person" if verification.same else "Not shown to be the same person"
    print_result = ResultPrinter(as_json)
    print_result(record, f"{decision}: score {verification.score:.1f}; {describe_score(verification.score)}.")
    raise typer.Exit(0 if verification.same else 1)
