"""Paths and helpers for the benchmark data sets, which are not part of the project."""

import csv
import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import mien
    from mien.io.images import ImageSource

DATA_ROOT = Path(os.environ.get("MIEN_DATA", Path(__file__).parents[2] / "shared"))
DATA_DIRECTORY = DATA_ROOT / "data"
MODEL_DIRECTORY = DATA_ROOT / "models"


def read_protocol(name: str, role: str) -> list[tuple[str, Path]]:
    """Return the (person, image path) rows of the protocol `name` that have `role`: "reference" or "probe"."""
    with (DATA_DIRECTORY / f"protocols/{name}.csv").open(encoding="utf-8") as file:
        return [(row["person"], DATA_DIRECTORY / row["file"]) for row in csv.DictReader(file) if row["role"] == role]


def find_main_face(engine: mien.Engine, image: ImageSource, *, as_reference: bool = False) -> mien.Face | None:
    """Return the labeled face of `image`, or None. `as_reference` is passed to `engine.main_face`."""
    from mien import FaceError  # the peers' interpreter also imports this module, and has no Mien

    try:
        return engine.main_face(image, as_reference=as_reference, guess=True)
    except FaceError:
        return None


def print_row(*cells: object) -> None:
    """Print `cells` as a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)
