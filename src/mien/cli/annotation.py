"""The annotated images that `--draw` writes."""

import os
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from mien.errors import MienError
from mien.io.drawing import BoxLabel, draw_labels, save_image
from mien.io.images import LazyImage

DrawOption = Annotated[
    Path | None,
    typer.Option(
        "--draw", metavar="DIR", description="Save a copy of each input in this directory, with its faces marked."
    ),
]


class AnnotationWriter:
    """Writes annotated images. The inputs' subdirectories are mirrored, so files with the same name do not collide.

    Args:
        output_directory: The directory to write to. If None, nothing is written.
        input_paths: The files and directories that the command was given.

    Raises:
        MienError: If `output_directory` is an input directory, or `input_paths` have no common ancestor.
    """

    def __init__(self, output_directory: Path | None, input_paths: Sequence[Path]) -> None:
        self._output_directory = output_directory
        if output_directory is None or not input_paths:
            return
        input_directories = [os.path.abspath(path if os.path.isdir(path) else path.parent) for path in input_paths]
        try:
            self._input_root = Path(os.path.commonpath(input_directories))
        except ValueError as error:
            raise MienError("--draw requires all inputs to be on one drive; give one drive at a time.") from error
        if any(output_directory.resolve() == Path(directory).resolve() for directory in input_directories):
            raise MienError(f"--draw {output_directory} contains the input images; choose another directory.")

    def get_output_path(self, input_path: Path, suffix: str = ".jpg") -> Path | None:
        """Return the output path for `input_path`, ending in `suffix`, or None without an output directory."""
        if self._output_directory is None:
            return None
        relative_path = Path(os.path.abspath(input_path)).relative_to(self._input_root)
        # ".faces" in the name prevents an output from overwriting a user's image.
        return self._output_directory / relative_path.with_name(f"{relative_path.name}.faces{suffix}")

    def get_track_output_path(self, video_path: Path | None, track_id: int) -> Path | None:
        """Return the output path for the track `track_id`. A live source has no `video_path`, so the time is used."""
        if video_path is not None:
            return self.get_output_path(video_path, f"-{track_id}.jpg")
        if self._output_directory is None:
            return None
        return self._output_directory / f"{datetime.now():%Y-%m-%d-%H%M%S}.faces-{track_id}.jpg"

    def save_image(self, image: LazyImage, labels: Iterable[BoxLabel]) -> None:
        """Write a copy of `image` with `labels` drawn on it, if it was read from a file."""
        if image.path and (output_path := self.get_output_path(image.path)):
            save_image(draw_labels(image.pixels, labels), output_path, icc_profile=image.icc_profile)
