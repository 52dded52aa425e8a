"""The safeguards against wrong names, on LFW: suggestions, refused enrolments, and one person twice in an image.

Each trial enrols other people. Half of the probes are downscaled, since a sharp face is seldom a doubtful match.
"""

import tempfile
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated
from uuid import uuid4

import cv2
import numpy as np
import typer

from benchmarks.data import DATA_DIRECTORY, find_main_face, print_row
from mien import ConflictError, Engine, Face, Gallery, Library
from mien.gallery.identification import assign_names
from mien.io.images import LazyImage
from mien.library import label_policy
from mien.parallel import map_ordered
from mien.scoring.thresholds import compute_threshold
from mien.storage.types import FaceSample

IMAGES_PER_PERSON = 4  # the reference, a sharp probe, and two downscaled ones
GALLERY_SIZE = 10
SUGGESTION_GALLERY_SIZES = (3, 10, 30)
SUGGESTION_TRIAL_COUNT = 2000
DOWNSCALED_SIZE_RANGE = (24, 56)  # the side in pixels of the whole image, of which the face fills about 40%

type Person = Sequence[Face]
type OutcomeCounts = Counter[tuple[str, bool]]  # by (measurement, outcome)


def load_people(engine: Engine, person_count: int) -> list[Person]:
    """Return the faces that `engine` finds of at most `person_count` LFW people."""
    path_lists = [sorted(directory.glob("*.jpg")) for directory in sorted((DATA_DIRECTORY / "lfw").iterdir())]
    path_lists = [paths[:IMAGES_PER_PERSON] for paths in path_lists if len(paths) >= IMAGES_PER_PERSON]

    def extract_faces(job: tuple[int, list[Path]]) -> list[Face]:
        seed, paths = job
        rng = np.random.default_rng(seed)
        images = [LazyImage(path).pixels for path in paths]
        for index in range(2, IMAGES_PER_PERSON):
            size = int(rng.integers(*DOWNSCALED_SIZE_RANGE))
            small_image = cv2.resize(images[index], (size, size), interpolation=cv2.INTER_AREA)
            images[index] = np.asarray(cv2.resize(small_image, images[index].shape[1::-1]), np.uint8)
        return [face for image in images if (face := find_main_face(engine, image))]

    people = map_ordered(extract_faces, enumerate(path_lists[:person_count]))
    return [faces for faces in people if len(faces) == IMAGES_PER_PERSON]


def create_sample(engine: Engine, face: Face) -> FaceSample:
    """Return a sample of `face` with the template of `engine` and no crop."""
    return FaceSample(str(uuid4()), "", uuid4().hex, b"", face.landmarks, engine.template(face))


@contextmanager
def open_gallery(engine: Engine, people: Sequence[Person]) -> Generator[Gallery]:
    """Open a temporary gallery of `engine` in which each of `people` is enrolled once, under their index."""
    with tempfile.TemporaryDirectory() as directory, Gallery(Path(directory, "gallery.db"), engine) as gallery:
        for index, faces in enumerate(people):
            gallery.add(str(index), create_sample(engine, faces[0]), force=True)
        yield gallery


def measure_suggestions(engine: Engine, people: Sequence[Person], outcome_counts: OutcomeCounts) -> None:
    """Add to `outcome_counts` the suggestions in random libraries of one downscaled face for each of `people`."""
    references = [faces[0] for faces in people]
    all_scores = np.array([engine.score([faces[index] for faces in people], references) for index in (2, 3)])
    rows = np.arange(len(people))
    rng = np.random.default_rng(0)
    for gallery_size in SUGGESTION_GALLERY_SIZES:
        naming_threshold = compute_threshold(label_policy.compute_false_match_rate(len(people)), gallery_size)
        for _ in range(SUGGESTION_TRIAL_COUNT):
            enrolled = rng.choice(rows, gallery_size, replace=False)
            scores = all_scores[rng.integers(2, size=len(people)), rows][:, enrolled]
            is_unnamed = scores.max(axis=1) < naming_threshold
            best_scores = scores.max(axis=1)[is_unnamed]
            is_correct = (enrolled[scores.argmax(axis=1)] == rows)[is_unnamed]
            thresholds = {
                "a suggestion": label_policy.compute_suggestion_threshold(
                    best_scores.tolist(), len(best_scores), gallery_size
                ),
                "any near candidate": naming_threshold - label_policy.SUGGESTION_MARGIN,
            }
            for rule, threshold in thresholds.items():
                measurement = f"{rule} is right, with {gallery_size} people enrolled"
                outcome_counts.update(
                    (measurement, outcome) for outcome in is_correct[best_scores >= threshold].tolist()
                )


def is_refused(gallery: Gallery, name: str, face: Face) -> bool:
    """Return True if `gallery` refuses `face` as `name`. The gallery is left as it was."""
    try:
        action_id = gallery.add(name, create_sample(gallery.engine, face)).action
    except ConflictError:
        return True
    Library(gallery).undo(action_id)
    return False


def measure_refusals(gallery: Gallery, people: Sequence[Person], outcome_counts: OutcomeCounts) -> None:
    """Add to `outcome_counts` how `gallery`, which holds the first of `people`, treats right and wrong enrolments."""
    for index, faces in enumerate(people[:GALLERY_SIZE]):
        name = str(index)
        impostor = people[GALLERY_SIZE + index][1]
        outcome_counts["a right second image is refused", is_refused(gallery, name, faces[1])] += 1
        outcome_counts["a right second image, downscaled, is refused", is_refused(gallery, name, faces[2])] += 1
        outcome_counts["a new person is refused", is_refused(gallery, "new", impostor)] += 1
        outcome_counts["another person under a known name is refused", is_refused(gallery, name, impostor)] += 1
        outcome_counts["a known person under a new name is refused", is_refused(gallery, "new", faces[1])] += 1


def measure_pairs(gallery: Gallery, people: Sequence[Person], outcome_counts: OutcomeCounts) -> None:
    """Add to `outcome_counts` how `gallery`, which holds the first of `people`, names two faces in one image."""
    for index, faces in enumerate(people[:GALLERY_SIZE]):
        expected_names = [str(index)] * 2
        for description, pair in {
            "one person twice": [faces[1], faces[2]],
            "a person and an impostor": [faces[1], people[GALLERY_SIZE + index][2]],
        }.items():
            rankings = gallery.session.rank(pair)
            names_by_rule = {
                "Mien": [result.name for result in gallery.identify_faces(pair)],
                "confident matches only": [result.name for result in assign_names(pair, rankings)],
                "each face alone": [ranking.match and ranking.match.name for ranking in rankings],
            }
            for rule, names in names_by_rule.items():
                outcome_counts[f"{description} get the same name ({rule})", names == expected_names] += 1


def main(
    person_count: Annotated[int, typer.Option("--people", description="The number of people, with strangers.")] = 250,
    trial_count: Annotated[int, typer.Option("--trials", description="The number of galleries.")] = 24,
) -> None:
    """Print a Markdown table of the measurements."""
    engine = Engine()
    people = load_people(engine, person_count)
    outcome_counts: OutcomeCounts = Counter()
    for trial in range(trial_count):
        offset = trial * GALLERY_SIZE % len(people)
        rotated_people = people[offset:] + people[:offset]
        with open_gallery(engine, rotated_people[:GALLERY_SIZE]) as gallery:
            measure_refusals(gallery, rotated_people, outcome_counts)
            measure_pairs(gallery, rotated_people, outcome_counts)
    measure_suggestions(engine, people, outcome_counts)
    print(f"{len(people)} people, {GALLERY_SIZE} of them enrolled in each of {trial_count} trials\n")
    print_row("how often", "count", "of")
    print_row("---", "---", "---")
    for measurement in dict.fromkeys(measurement for measurement, _ in outcome_counts):
        print_row(
            measurement,
            outcome_counts[measurement, True],
            outcome_counts[measurement, True] + outcome_counts[measurement, False],
        )


if __name__ == "__main__":
    typer.run(main)
