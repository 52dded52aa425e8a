"""Open-set identification rates on LFW: the fraction of enrolled people named correctly, and of impostors named.

They are measured by gallery size, by images per person, with a camera artifact in every image, and in dark clips.
"""

import itertools
import tempfile
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated
from uuid import uuid4

import cv2
import numpy as np
import typer

from benchmarks.camera_artifacts import CAMERA_ARTIFACTS, add_fence
from benchmarks.data import DATA_DIRECTORY, find_main_face, read_protocol
from mien import Engine, Face, Gallery
from mien.arrays import ImageArray
from mien.io.images import LazyImage
from mien.io.video import VideoFrame
from mien.parallel import map_ordered
from mien.reproduction.low_light import make_underexposure
from mien.scoring.thresholds import DEFAULT_IDENTIFY_FMR, compute_threshold
from mien.storage.types import FaceSample
from mien.tracking.identifier import TrackIdentifier
from mien.tracking.pipeline import DEFAULT_FRAME_RATE

FRAMES_PER_CLIP = 12
CLIP_GALLERY_SIZE = 50
REFERENCES_PER_PERSON = 5
PEOPLE_DRAWN_PER_SIZE = 200  # the number of random galleries is this divided by their size

type Artifact = Callable[[ImageArray, np.random.Generator], ImageArray]
type Motion = Callable[[ImageArray, int, np.random.Generator], ImageArray]
type LabeledFace = tuple[str, Face | None]  # None if the image has no detectable face
type TopMatch = tuple[str, float]  # a name and its score


def extract_faces(engine: Engine, paths: Sequence[Path], artifact: Artifact | None = None) -> list[Face | None]:
    """Return the main face that `engine` finds in each of `paths`, after applying `artifact` if given."""

    def extract_face(job: tuple[int, Path]) -> Face | None:
        seed, path = job
        image = artifact(LazyImage(path).pixels, np.random.default_rng(seed)) if artifact else path
        return find_main_face(engine, image)

    return list(map_ordered(extract_face, enumerate(paths)))


def extract_protocol_faces(
    engine: Engine, role: str, count: int, artifact: Artifact | None = None
) -> list[LabeledFace]:
    """Return the first `count` faces with `role` in the clean protocol, as `extract_faces` finds them."""
    names, paths = zip(*read_protocol("clean", role)[:count], strict=True)
    return list(zip(names, extract_faces(engine, paths, artifact), strict=True))


def list_lfw_images() -> list[list[Path]]:
    """Return the sorted image paths of each LFW person."""
    return [sorted(directory.iterdir()) for directory in sorted((DATA_DIRECTORY / "lfw").glob("*/"))]


def list_impostor_images(count: int) -> list[Path]:
    """Return one image each of `count` LFW people who are in none of this benchmark's galleries."""
    enrolled_names = {name for name, _ in read_protocol("clean", "probe")}
    impostor_paths = [
        paths[0]
        for paths in list_lfw_images()
        if paths[0].parent.name not in enrolled_names and len(paths) <= REFERENCES_PER_PERSON
    ]
    return impostor_paths[:count]


@contextmanager
def create_gallery(engine: Engine, references: Sequence[LabeledFace]) -> Generator[Gallery]:
    """Yield a temporary gallery with every detected face in `references`, whatever its quality, and no crops."""
    with tempfile.TemporaryDirectory() as directory, Gallery(f"{directory}/people.db", engine) as gallery:
        for name, face in references:
            if face:
                sample = FaceSample(str(uuid4()), "", uuid4().hex, b"", face.landmarks, engine.template(face))
                gallery.add(name, sample, force=True)
        yield gallery


def identify_face(gallery: Gallery, face: Face | None) -> str | None:
    return gallery.identify_faces([face])[0].name if face else None


def measure_rates(
    gallery: Gallery, probes: Sequence[LabeledFace], impostors: Sequence[Face | None]
) -> tuple[float, float]:
    """Return the fraction of `probes` that `gallery` names correctly, and the fraction of `impostors` that it names."""
    true_positive_rate = np.mean([identify_face(gallery, face) == name for name, face in probes])
    false_positive_rate = np.mean([identify_face(gallery, face) is not None for face in impostors])
    return float(true_positive_rate), float(false_positive_rate)


def format_rates(true_positive_rate: float, false_positive_rate: float) -> str:
    return f"{true_positive_rate:.1%} named, {false_positive_rate:.2%} of impostors"


def apply_drift(pixels: ImageArray, frame_index: int, _: np.random.Generator) -> ImageArray:
    """Shift `pixels` to the right by `frame_index` pixels."""
    return np.roll(pixels, frame_index, axis=1)


def apply_jitter(pixels: ImageArray, frame_index: int, rng: np.random.Generator) -> ImageArray:
    """Enlarge `pixels` by 2% per `frame_index`, with a jitter from `rng` of 3 px, 4% and 3 degrees."""
    height, width = pixels.shape[:2]
    scale = np.exp(rng.normal(0.02 * (frame_index - FRAMES_PER_CLIP / 2), 0.04))
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), rng.normal(0, 3), scale)
    matrix[:, 2] = matrix[:, 2] + rng.normal(0, 3, 2)
    return cv2.warpAffine(pixels, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def identify_track(gallery: Gallery, frames: list[VideoFrame], faces_by_frame: list[list[Face]]) -> str | None:
    """Track `faces_by_frame` through `frames`, and return the first name that `gallery` gives a track."""
    identifier = TrackIdentifier(gallery.engine, gallery)
    events = []
    for frame, faces in zip(frames, faces_by_frame, strict=True):
        events.extend(identifier.process_frame(frame, faces))
    events.extend(identifier.close_tracks())
    return next((event.name for event in events if event.name), None)


def benchmark_dark_clips(galleries: list[Gallery], apply_motion: Motion) -> None:
    """Identify clips made from one image each by `apply_motion`, underexposed by 8 stops with new noise in each frame.

    Each clip is a genuine probe for one of `galleries`, and an impostor for another.
    """

    def evaluate_clip(job: tuple[int, tuple[str, Path]]) -> tuple[float, bool, bool]:
        probe_index, (name, path) = job
        rng = np.random.default_rng(probe_index)
        pixels = LazyImage(path).pixels
        genuine_gallery = galleries[probe_index // CLIP_GALLERY_SIZE]
        impostor_gallery = galleries[probe_index // CLIP_GALLERY_SIZE - 1]
        underexpose = make_underexposure(stops=8)
        frames = [
            VideoFrame(frame_index / DEFAULT_FRAME_RATE, underexpose(apply_motion(pixels, frame_index, rng), rng))
            for frame_index in range(FRAMES_PER_CLIP)
        ]
        faces_by_frame = [genuine_gallery.engine.analyze(frame.pixels)[:1] for frame in frames]
        is_frame_missed = [not faces or identify_face(genuine_gallery, faces[0]) != name for faces in faces_by_frame]
        is_track_missed = identify_track(genuine_gallery, frames, faces_by_frame) != name
        is_impostor_named = identify_track(impostor_gallery, frames, faces_by_frame) is not None
        return float(np.mean(is_frame_missed)), is_track_missed, is_impostor_named

    probes = read_protocol("clean", "probe")[: CLIP_GALLERY_SIZE * len(galleries)]
    results = list(map_ordered(evaluate_clip, enumerate(probes)))
    frame_miss_rate, track_miss_rate, false_positive_rate = np.mean(results, axis=0)
    print(
        f"{len(results)} dark clips, {apply_motion.__name__}: {frame_miss_rate:.1%} of frames missed, "
        f"{track_miss_rate:.1%} of tracks; {false_positive_rate:.1%} of impostor tracks named",
        flush=True,
    )


def benchmark_gallery_size(engine: Engine, impostors: Sequence[Face | None]) -> None:
    """Print the rates for galleries of 10, 50 and 300 people."""
    references = extract_protocol_faces(engine, "reference", 300)
    probes = extract_protocol_faces(engine, "probe", 300)
    for size in (10, 50, 300):
        with create_gallery(engine, references[:size]) as gallery:
            print(f"{size} people: {format_rates(*measure_rates(gallery, probes[:size], impostors))}")


def match_nearest_face(engine: Engine, references: Sequence[LabeledFace], faces: list[Face]) -> list[TopMatch]:
    """Return the name and score of the best single face in `references`, for each of `faces`."""
    names, reference_faces = zip(*((name, face) for name, face in references if face), strict=True)
    return [(names[scores.argmax()], scores.max()) for scores in engine.score(faces, reference_faces)]


def match_in_gallery(gallery: Gallery, faces: list[Face]) -> list[TopMatch]:
    """Return the name and score of the top candidate in `gallery`, for each of `faces`."""
    top_matches = []
    for face in faces:
        (candidates,), _ = gallery.rank([face])
        top_matches.append((candidates[0].name, candidates[0].score))
    return top_matches


def measure_rate_at_fixed_fmr(
    match_faces: Callable[[list[Face]], list[TopMatch]], probes: Sequence[LabeledFace], impostors: Sequence[Face | None]
) -> float:
    """Return the fraction of `probes` that `match_faces` names correctly, at the score that 1% of `impostors` reach."""
    impostor_scores = [score for _, score in match_faces([face for face in impostors if face])]
    threshold = np.quantile(impostor_scores, 1 - DEFAULT_IDENTIFY_FMR)
    expected_names, faces = zip(*((name, face) for name, face in probes if face), strict=True)
    correct_count = sum(
        name == expected_name and score > threshold
        for (name, score), expected_name in zip(match_faces(list(faces)), expected_names, strict=True)
    )
    return float(correct_count / len(probes))


def benchmark_reference_count(engine: Engine, clean_impostors: Sequence[Face | None]) -> None:
    """Compare one reference per person with five. The probe is a sixth image, unchanged and behind a fence."""
    paths_by_person = [paths for paths in list_lfw_images() if len(paths) > REFERENCES_PER_PERSON][:200]
    names = [paths[0].parent.name for paths in paths_by_person]

    def extract_nth_faces(image_index: int, artifact: Artifact | None = None) -> list[LabeledFace]:
        faces = extract_faces(engine, [paths[image_index] for paths in paths_by_person], artifact)
        return list(zip(names, faces, strict=True))

    reference_sets = [extract_nth_faces(image_index) for image_index in range(REFERENCES_PER_PERSON)]
    all_references = list(itertools.chain.from_iterable(reference_sets))
    with (
        create_gallery(engine, reference_sets[0]) as single_gallery,
        create_gallery(engine, all_references) as pooled_gallery,
    ):
        matchers = {
            "one image": partial(match_in_gallery, single_gallery),
            "best of five": partial(match_nearest_face, engine, all_references),
            "five pooled": partial(match_in_gallery, pooled_gallery),
        }
        for artifact in (None, add_fence):
            probes = extract_nth_faces(REFERENCES_PER_PERSON, artifact)
            impostors = clean_impostors
            if artifact:
                impostors = extract_faces(engine, list_impostor_images(len(clean_impostors)), artifact)
            label = f"{len(names)} people, probes {artifact.__name__ if artifact else 'clean'}"
            for method, match_faces in matchers.items():
                rate = measure_rate_at_fixed_fmr(match_faces, probes, impostors)
                print(f"{label}, {method}: {rate:.1%} named at 1% of impostors")
            for method, gallery in (("one image", single_gallery), ("five pooled", pooled_gallery)):
                print(f"{label}, {method}, by default: {format_rates(*measure_rates(gallery, probes, impostors))}")


def benchmark_shared_artifact(engine: Engine, artifact: Artifact) -> None:
    """Print the rates for galleries drawn from 120 people, and 150 impostors, with `artifact` in every image."""
    all_references = extract_protocol_faces(engine, "reference", 120, artifact)
    all_probes = extract_protocol_faces(engine, "probe", 120, artifact)
    impostors = [face for face in extract_faces(engine, list_impostor_images(150), artifact) if face]
    rng = np.random.default_rng(0)
    for size in (10, 40):
        results = []
        for _ in range(PEOPLE_DRAWN_PER_SIZE // size):
            indices = rng.permutation(len(all_references))[:size]
            references = [all_references[index] for index in indices]
            probes = [all_probes[index] for index in indices]
            impostor_scores = engine.score(impostors, [face for _, face in references if face])
            exceeds_base_threshold = (impostor_scores >= compute_threshold(DEFAULT_IDENTIFY_FMR, size)).any(axis=1)
            with create_gallery(engine, references) as gallery:
                results.append([*measure_rates(gallery, probes, impostors), exceeds_base_threshold.mean()])
        true_positive_rate, false_positive_rate, base_false_positive_rate = np.mean(results, axis=0)
        print(
            f"{artifact.__name__}, {size} people: {true_positive_rate:.1%} named, {false_positive_rate:.1%} of "
            f"impostors ({base_false_positive_rate:.1%} if the threshold were not raised)",
            flush=True,
        )


def main(
    pack: str = "builtin",
    impostor_count: Annotated[int, typer.Option("--strangers")] = 1500,
    gallery_count: Annotated[int, typer.Option("--galleries", ge=2, le=6)] = 6,
    only: Annotated[
        str, typer.Option(description="The benchmarks to run, with commas.")
    ] = "size,images,artifacts,clips",
) -> None:
    engine = Engine(pack)
    selected = set(only.split(","))
    impostors = extract_faces(engine, list_impostor_images(impostor_count)) if selected & {"size", "images"} else []
    if "size" in selected:
        benchmark_gallery_size(engine, impostors)
    if "images" in selected:
        benchmark_reference_count(engine, impostors)
    if "artifacts" in selected:
        for artifact in CAMERA_ARTIFACTS:
            benchmark_shared_artifact(engine, artifact)
    if "clips" in selected:
        references = extract_protocol_faces(engine, "reference", gallery_count * CLIP_GALLERY_SIZE)
        with ExitStack() as stack:
            galleries = [
                stack.enter_context(create_gallery(engine, batch))
                for batch in itertools.batched(references, CLIP_GALLERY_SIZE, strict=False)
            ]
            for apply_motion in (apply_drift, apply_jitter):
                benchmark_dark_clips(galleries, apply_motion)


if __name__ == "__main__":
    typer.run(main)
