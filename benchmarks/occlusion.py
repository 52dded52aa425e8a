"""How often occlusions are detected, and whether restoration helps to recognise masked faces."""

from pathlib import Path

import numpy as np

import mien
from benchmarks.data import DATA_DIRECTORY, MODEL_DIRECTORY, read_protocol
from mien.arrays import FloatArray
from mien.detection.base import Detection
from mien.io.images import LazyImage
from mien.restoration.holes import detect_hole
from mien.restoration.restore import restore

LFW_SAMPLE_SIZE = 1500
PADDING_RATIO = 0.3


def detect_central_face(engine: mien.Engine, path: Path, margin: float = 0) -> tuple[LazyImage, Detection | None]:
    """Pad the image at `path` by the fraction `margin`, for tight crops. Return it and its most central detection."""
    pixels = LazyImage(path).pixels
    pad = round(margin * max(pixels.shape))
    image = LazyImage(np.pad(pixels, ((pad, pad), (pad, pad), (0, 0))))
    centre = complex(image.width, image.height) / 2
    return image, min(engine.find(image), key=lambda face: abs(face.head.crop_transform.centre - centre), default=None)


def measure_occlusion_detection(engine: mien.Engine) -> None:
    lfw = np.random.default_rng(0).permutation(sorted((DATA_DIRECTORY / "lfw").glob("*/*.jpg")))[:LFW_SAMPLE_SIZE]
    masked, bare = ([path for _, path in read_protocol("mask", role)] for role in ("probe", "reference"))
    print("| images | number | face found | any part covered | mouth covered | pixels to restore |")
    for name, paths, margin in (
        ("MFR2, masked", masked, PADDING_RATIO),
        ("MFR2, bare", bare, PADDING_RATIO),
        ("LFW", lfw, 0),
    ):
        counts = np.zeros(4, int)
        for image, face in (detect_central_face(engine, path, margin) for path in paths):
            if face:
                covered = face.conditions.covered
                counts += [True, bool(covered), "mouth" in covered, bool(detect_hole(image, face))]
        print(f"| {name} | {len(paths)} |", " | ".join(f"{count} ({count / len(paths):.1%})" for count in counts), "|")


def compute_embeddings(engine: mien.Engine, role: str) -> tuple[list[str], dict[str, FloatArray]]:
    """Return the people and the embeddings per treatment of the detected faces in `role`, with shared landmarks."""
    people = []
    faces = []
    restored = []
    for person, path in read_protocol("mask", role):
        image, face = detect_central_face(engine, path, PADDING_RATIO)
        if face:
            people.append(person)
            faces += engine.extract(image, [face])
            restored += engine.extract(LazyImage(restore(engine, image).pixels), [face])
    return people, {"untouched": engine.templates(faces).embeddings, "restored": engine.templates(restored).embeddings}


def measure_recognition(name: str, engine: mien.Engine) -> None:
    probe_people, probes = compute_embeddings(engine, "probe")
    reference_people, references = compute_embeddings(engine, "reference")
    is_genuine = np.equal.outer(probe_people, reference_people)
    is_impostor = ~np.equal.outer(probe_people, probe_people)
    for treatment, masked in probes.items():
        cosines = masked @ references[treatment].T
        threshold = np.quantile(cosines[~is_genuine], 0.99)
        fnmr = np.mean(cosines[is_genuine] <= threshold)
        masked_fmr = np.mean((masked @ masked.T)[is_impostor] > threshold)
        print(f"| {name} | {treatment} | {100 * fnmr:.1f} | {100 * masked_fmr:.1f} |")


def main() -> None:
    measure_occlusion_detection(mien.Engine())
    print("\n| pack | treatment | FNMR at 1% FMR, by cosine | masked strangers over that threshold |")
    measure_recognition("builtin", mien.Engine())
    measure_recognition("arcface-small", mien.Engine(MODEL_DIRECTORY / "arcface-small"))


if __name__ == "__main__":
    main()
