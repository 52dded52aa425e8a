"""The photo library: the number of user actions that labelling takes, and its speed at scale.

python -m benchmarks.library user        a simulated user on LFW
python -m benchmarks.library files       `index` compared with `identify`, and with 100,000 unchanged files
python -m benchmarks.library faces       300,000 synthetic faces
"""

import itertools
import os
import resource
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import numpy as np
import typer

from benchmarks.data import DATA_DIRECTORY
from benchmarks.lfw_faces import load_lfw_templates
from benchmarks.synthetic import FACE_BOX, START_DATE, SyntheticPopulation
from mien import Engine, Gallery, Library, Template
from mien.detection.quality import BASELINE_CONDITIONS
from mien.library.file_analysis import ExtractedFace, FileContent
from mien.library.indexer import Indexer
from mien.library.scanner import ScannedFile
from mien.metadata.capture_dates import CaptureDate
from mien.parallel import map_ordered
from mien.storage.types import FaceSample

_MIN_IMAGES_PER_TARGET = 10
_STORE_BATCH_SIZE = 200
_GROUP_PAGE_SIZE = 50

app = typer.Typer()


@contextmanager
def _create_library(engine: Engine) -> Generator[tuple[Library, Path]]:
    """Yield an empty library that uses `engine`, and the temporary directory that contains it."""
    with tempfile.TemporaryDirectory() as directory, Gallery(Path(directory, "gallery.db"), engine) as gallery:
        yield Library(gallery), Path(directory)


@contextmanager
def _measure_time(label: str) -> Generator[None]:
    """Print `label` with the wall time and the CPU time of the block."""
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    yield
    wall_seconds = time.perf_counter() - start_time
    cpu_seconds = time.process_time() - start_cpu_time
    print(f"{label}: {wall_seconds:.2f} s ({cpu_seconds:.2f} s of CPU time)", flush=True)


def _index_templates(library: Library, template_by_path: dict[Path, Template]) -> None:
    """Store and cluster `template_by_path` in `library`, as `index` does after it has extracted the faces."""
    indexer = Indexer(library.gallery.session)
    date = CaptureDate(START_DATE, is_guess=False)
    scanned_files = []
    for path, template in template_by_path.items():
        face = ExtractedFace(FaceSample("", "", uuid4().hex, b"", np.eye(5, 2), template), FACE_BOX)
        scanned_files.append(ScannedFile(path, "", uuid4().hex, date, FileContent(250, 250, [face]), []))
    for batch in itertools.batched(scanned_files, _STORE_BATCH_SIZE, strict=False):
        indexer.store_files(batch)
    indexer.cluster_pending_faces()


def _label_library(library: Library, target_names: set[str]) -> Counter[str]:
    """Simulate a user who names the groups of `target_names` in `library`, then answers every question.

    A group gets the true name of the majority of its faces. A group of one face is not named.

    Returns:
        The number of actions of each kind.
    """
    true_name_by_face_id = {face.id: photo.path.parent.name for photo in library.photos() for face in photo.faces}

    def get_majority_name(group_id: int) -> str:
        name_counts = Counter(true_name_by_face_id[face.id] for face in library.faces(group=group_id))
        return name_counts.most_common(1)[0][0]

    def find_next_target_group() -> int | None:
        offset = 0
        while groups := library.groups(offset=offset, limit=_GROUP_PAGE_SIZE):
            for group in groups:
                if group.size == 1:  # groups are sorted by size
                    return None
                if get_majority_name(group.id) in target_names:
                    return group.id
            offset += _GROUP_PAGE_SIZE
        return None

    action_counts = Counter[str]()
    while (group_id := find_next_target_group()) is not None:
        library.name(get_majority_name(group_id), groups=[group_id])
        action_counts["groups named"] += 1
    while questions := library.questions(limit=1):
        (question,) = questions
        suggested_name = question.suggestion or ""
        if get_majority_name(question.id) == suggested_name:
            library.name(suggested_name, groups=[question.id])
            action_counts["yes"] += 1
        else:
            library.reject(suggested_name, groups=[question.id])
            action_counts["no"] += 1
    return action_counts


@app.command("user")
def benchmark_labeling(pack: str = "builtin") -> None:
    """Measure recall, precision and actions for a user who labels the LFW people with at least 10 images."""
    engine = Engine(pack)
    template_by_path = load_lfw_templates(engine)
    image_counts = Counter(path.parent.name for path in template_by_path)
    target_names = {name for name, image_count in image_counts.items() if image_count >= _MIN_IMAGES_PER_TARGET}
    is_correct = []
    with _create_library(engine) as (library, _):
        _index_templates(library, {path: template for path, template in template_by_path.items() if template})
        action_counts = _label_library(library, target_names)
        for name in library.people():
            is_correct += [photo.path.parent.name == name for photo in library.find(name)]
    target_image_count = sum(image_counts[name] for name in target_names)
    print(f"{len(target_names)} people in {target_image_count} of {image_counts.total()} images; {dict(action_counts)}")
    print(f"recall {sum(is_correct) / target_image_count:.2%}, precision {np.mean(is_correct):.2%}")
    print(f"{action_counts.total() / len(target_names):.2f} actions per person")


@app.command("files")
def benchmark_indexing(pack: str = "builtin", image_count: int = 600, file_count: int = 100_000) -> None:
    """Time the indexing of `image_count` images, then of `file_count` hard links to them, then of no changes."""
    engine = Engine(pack)
    source_paths = sorted((DATA_DIRECTORY / "lfw").glob("*/*.jpg"))[:image_count]
    with _create_library(engine) as (library, directory):
        root_directory = directory / "photos"
        originals_directory = root_directory / "originals"
        originals_directory.mkdir(parents=True)
        image_paths = [Path(shutil.copy(path, originals_directory)) for path in source_paths]
        library.gallery.enroll("Someone", image_paths[0], face=0)
        with _measure_time(f"identify {image_count}"):
            list(map_ordered(library.gallery.identify, image_paths))
        with _measure_time(f"index {image_count}"):
            library.index(originals_directory)

        for index in range(file_count):
            link_directory = root_directory / str(index // 1000)
            link_directory.mkdir(exist_ok=True)
            os.link(image_paths[index % image_count], link_directory / f"{index}.jpg")
        with _measure_time(f"index {file_count} copies"):
            library.index(root_directory)
        with _measure_time(f"index {file_count} unchanged"):
            summary = library.index(root_directory)
    print(summary)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000} MB")


@app.command("faces")
def benchmark_queries(pack: str = "builtin", face_count: int = 300_000) -> None:
    """Time queries and labelling on `face_count` synthetic faces, of 1,000 recurring people and many strangers."""
    engine = Engine(pack)
    population = SyntheticPopulation(engine, face_count, recurring_count=1000)
    with _create_library(engine) as (library, _):
        with _measure_time(f"store {face_count} synthetic faces"):
            population.store(library, [Path(f"/{index}") for index in range(face_count)])
        with _measure_time("list a page of groups"):
            groups = library.groups()
        for group in groups[:2] + groups[-1:]:
            with _measure_time(f"name a group of {group.size}"):
                library.name(f"P{group.id}", groups=[group.id])
            with _measure_time("  list the next page, which updates the labels"):
                library.groups()
        with _measure_time("find one person"):
            library.find(f"P{groups[0].id}", limit=100)
        with _measure_time("find two people together"):
            library.find(f"P{groups[0].id}", f"P{groups[1].id}", limit=100)
        with _measure_time("find by date"):
            library.find(since=START_DATE, limit=100)
        with _measure_time("find by face"):
            library.find(like=groups[5].faces[0].id, limit=100)
        with _measure_time("list questions and counts"):
            library.questions()
            library.counts()
        with _measure_time("list people"):
            library.people()
        new_templates = {
            Path(f"/new{index}"): Template(embedding, BASELINE_CONDITIONS, 0.8, engine.pack.fingerprint)
            for index, embedding in enumerate(population.generate_embeddings(list(range(100)), 1))
        }
        with _measure_time("add 100 faces"):
            _index_templates(library, new_templates)


if __name__ == "__main__":
    app()
