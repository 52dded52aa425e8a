"""Locating the public datasets in a directory, and sampling a user's labelled images."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

from mien.errors import MienError
from mien.io.discovery import find_images, find_labeled_images

_MAX_SEARCH_DEPTH = 3


class PublicDataset(NamedTuple):
    """A public dataset.

    Attributes:
        name: its title and authors.
        url: where its authors distribute it.
        example_path: a file of the unpacked download.
        pattern: a glob pattern that matches files of this dataset only, and that starts in its root directory.
    """

    name: str
    url: str
    example_path: str
    pattern: str

    @property
    def instructions(self) -> str:
        """A clause that says how to get the dataset."""
        return f"download {self.name} from {self.url} and unpack it there (it has files like {self.example_path})"

    def find_files(self, directory: Path) -> list[Path]:
        """Return the sorted matches of `pattern` at the smallest depth under `directory` that has any."""
        for depth in range(_MAX_SEARCH_DEPTH + 1):
            if paths := sorted(directory.glob("[!.]*/" * depth + self.pattern, case_sensitive=False)):
                return paths
        return []

    def find_root(self, directory: Path) -> Path | None:
        """Return the dataset's root in or under `directory`, or None."""
        paths = self.find_files(directory)
        return paths[0].parents[self.pattern.count("/")] if paths else None


POINTING = PublicDataset(
    "Pointing'04 (Gourier, Hall and Crowley)",
    "http://crowley-coutaz.fr/Head%20Pose%20Image%20Database.html",
    "Person01/person01146+0+0.jpg",
    "person*[0-9][0-9][12][0-9][0-9][+-]*[+-]*.jpg",
)
ORL = PublicDataset(
    "ORL (Samaria and Harter)",
    "https://www.cl.cam.ac.uk/research/dtg/attarchive/pub/data/att_faces.zip",
    "s1/1.pgm",
    "s40/10.p[gn][mg]",
)
LFW = PublicDataset(
    "LFW (Huang et al.)",
    "https://vis-www.cs.umass.edu/lfw/lfw-deepfunneled.tgz",
    "Aaron_Peirsol/Aaron_Peirsol_0001.jpg",
    "Aaron_Peirsol/Aaron_Peirsol_000?.jpg",
)
LFPW = PublicDataset(
    "LFPW with the 300-W landmarks (Belhumeur et al.; Sagonas et al.)",
    "https://ibug.doc.ic.ac.uk/resources/facial-point-annotations/",
    "lfpw/trainset/image_0001.pts",
    "trainset/image_0*.pts",
)
CBCL = PublicDataset(
    "CBCL face database 1 (MIT)",
    "http://cbcl.mit.edu/software-datasets/FaceData2.html",
    "train/face/face00001.pgm, from the inner archives",
    "train/face/face0*.pgm",
)
CBCL_ARRAYS = CBCL._replace(pattern="cbcl.npz")


class DatasetError(MienError):
    """`directory` has `problem`. The message says how to get `datasets`, and gives the `layout` of a user's images."""

    def __init__(self, directory: Path, problem: str, datasets: Sequence[PublicDataset], layout: str) -> None:
        if not os.path.exists(directory):
            problem = "does not exist"
        elif not os.path.isdir(directory) and directory.suffix != ".npz":
            problem = "is not a directory"
        instructions = " and ".join(dataset.instructions for dataset in datasets)
        super().__init__(f"--data {directory} {problem}. Either {instructions}, or pass a directory with {layout}.")


def list_directory_images(directory: Path) -> list[Path]:
    """Return the images under `directory`, or none if it is not a directory."""
    return list(find_images([directory])) if os.path.isdir(directory) else []


def group_by_person(directory: Path, min_image_count: int = 2) -> dict[str, list[Path]]:
    """Map each person in `directory` who has at least `min_image_count` images to them, in natural order."""
    try:
        labeled_paths = find_labeled_images(directory)
    except MienError:  # the caller raises a `DatasetError`, which names the public dataset too
        return {}
    paths_by_person = defaultdict[str, list[Path]](list)
    for person, path in sorted(labeled_paths, key=lambda labeled_path: _get_natural_sort_key(labeled_path[1])):
        paths_by_person[person].append(path)
    return {person: paths for person, paths in paths_by_person.items() if len(paths) >= min_image_count}


def sample_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return at most `max_count` evenly spaced `items`, in order."""
    count = min(len(items), max_count)
    return [items[index * len(items) // count] for index in range(count)]


def interleave_people(paths_by_person: Mapping[str, Sequence[Path]]) -> list[Path]:
    """Return each person's first path in `paths_by_person`, then each person's second, and so on."""
    return [path for path in chain.from_iterable(zip_longest(*paths_by_person.values())) if path]


def _get_natural_sort_key(path: Path) -> str:
    """Return `path` with zero-padded numbers, so that 2.png precedes 10.png."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), str(path))
