"""Select the training images, label their landmarks with RetinaFace, and write them to shards."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
import typer
from rich.progress import track

from mien.arrays import FloatArray, ImageArray
from mien.detection.base import Detector
from mien.detection.loader import load_detector
from mien.geometry.head import MIRROR_ORDER
from mien.parallel import create_worker_pool
from training.label_scenes import label_portrait, load_teachers
from training.shards import ShardRecord, encode_square_image, pack_records, read_rgb_image

IMAGE_SIZE = 160
SHARD_SIZE = 5000
ADULT_AGE_BANDS = {
    "20-29": "20-29",
    "30-39": "30-49",
    "40-49": "30-49",
    "50-59": "50+",
    "60-69": "50+",
    "more than 70": "50+",
}
CHILD_AGE_GROUPS = {"0-2": "0-2", "03-Sep": "3-9", "Oct-19": "10-19"}
"""Keyed by FairFace's age labels, two of which a spreadsheet converted to dates. No network trains on these images."""
CFP_PEOPLE_IN_FOLDS_1_TO_6 = 300


@dataclass(frozen=True)
class SourceImage:
    """An image file and its labels. `person_id` is -1 if the data set has no identities."""

    path: Path
    person_id: int = -1
    group: str = ""


def list_fairface_images(root: Path, split: str, *, children: bool = False) -> Iterator[SourceImage]:
    """Yield the adults of `split` under `root`, grouped by race, gender and age labels, or its `children`, by age."""
    with (root / f"fairface_label_{split}.csv").open(encoding="utf-8") as label_file:
        for row in csv.DictReader(label_file):
            if age_band := (CHILD_AGE_GROUPS if children else ADULT_AGE_BANDS).get(row["age"]):
                group = age_band if children else f"{row['race']}, {row['gender']}, {age_band}"
                yield SourceImage(root / "fair_face" / row["file"], group=group)


def _tokenize_name(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+", name)]


def _has_fuzzy_match(name: list[str], other_names: list[list[str]]) -> bool:
    """Return True if the tokenized `name` is close to one of `other_names`.

    CFP misspells and shortens names ("Jevin Kostner", "Diego Maradona"), so an exact comparison is not enough.
    """
    if any(len({*name} & {*other_name}) >= 2 for other_name in other_names):
        return True
    return bool(get_close_matches(" ".join(name), map(" ".join, other_names), n=1, cutoff=0.8))


def list_cfp_images(root: Path, test_data_directory: Path) -> Iterator[SourceImage]:
    """Yield the images of folds 1 to 6 under `root`, excluding the people of LFW and MFR2 in `test_data_directory`."""
    test_names = []
    for test_set in ("lfw", "mfr2"):
        test_names += [_tokenize_name(path.name) for path in (test_data_directory / test_set).iterdir()]
    names = (root / "Data/list_name.txt").read_text(encoding="latin-1").splitlines()
    for person_id, name in enumerate(names[:CFP_PEOPLE_IN_FOLDS_1_TO_6], start=1):
        if not _has_fuzzy_match(_tokenize_name(name), test_names):
            for path in sorted(root.glob(f"Data/Images/*/{person_id:03d}/*/*.jpg")):
                yield SourceImage(path, person_id, path.parent.name)


def _detect_central_face(detector: Detector, image: ImageArray, size: int) -> FloatArray | None:
    """Return the (7, 2) box corners and landmarks of the central face in `image`, run through `detector` at `size`."""
    scale = size / max(image.shape[:2])
    margin = 16
    resized = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    detections = detector(np.pad(resized, ((margin, margin), (margin, margin), (0, 0))).astype(np.uint8))
    points = (np.concatenate([detections.boxes.reshape(-1, 2, 2), detections.landmarks], axis=1) - margin) / scale
    center = np.array(image.shape[1::-1]) / 2
    is_central = ((points[:, 0] < center) & (center < points[:, 1])).all(axis=1)
    is_central &= (points[:, 1] - points[:, 0])[:, 1] > center[1] * 0.8
    if not is_central.any():
        return None
    return np.asarray(np.average(points[is_central], axis=0, weights=detections.confidences[is_central] ** 8))


def _snap_to_fiducials(landmarks: FloatArray, image_path: Path) -> FloatArray:
    """Shift the `landmarks` of the CFP profile at `image_path` onto the data set's annotated fiducial points."""
    relative_path = image_path.relative_to(image_path.parents[2]).with_suffix(".txt")
    fiducials = np.loadtxt(image_path.parents[4] / "Fiducials" / relative_path, delimiter=",") - 1
    eye = fiducials[[12, 15]].mean(axis=0)
    nose = fiducials[21]
    mouth = fiducials[25]
    visible_index = 0 if nose[0] > eye[0] else 1
    eyes = landmarks[:2]
    mouth_corners = landmarks[3:]
    return np.vstack([eyes + eye - eyes[visible_index], nose, mouth_corners + mouth - mouth_corners[visible_index]])


def label_face(detector: Detector, source: SourceImage) -> ShardRecord | None:
    """Return the record of `source`, or None if `detector` misses the face or its predictions are inconsistent."""
    image = read_rgb_image(source.path)
    height, width = image.shape[:2]
    predictions = []
    for size in (128, 160):
        original = _detect_central_face(detector, image, size)
        mirrored = _detect_central_face(detector, image[:, ::-1].copy(), size)
        if original is None or mirrored is None:
            return None
        mirrored[:, 0] = width - mirrored[:, 0]
        mirrored[:2, 0] = mirrored[[1, 0], 0]
        mirrored[2:] = mirrored[2:][MIRROR_ORDER]
        predictions += [original, mirrored]
    # Averaging with the mirror image puts pixel centers at half-integers; Mien's are at integers.
    points = np.mean(predictions, axis=0) - 0.5
    if source.group == "profile":
        points[2:] = _snap_to_fiducials(points[2:], source.path)
    elif np.std(predictions, axis=0)[2:].mean() > 0.015 * (points[1, 1] - points[0, 1]):
        return None
    return {
        "picture": encode_square_image(image, IMAGE_SIZE, quality=82),
        "size": (width, height),
        "box": points[:2].ravel(),
        "landmarks": points[2:],
        "person": source.person_id,
        "group": source.group,
    }


def _load_background(detector: Detector, path: Path) -> ShardRecord | None:
    """Return the record of the scene at `path`, or None if `detector` finds a face in it."""
    image = read_rgb_image(path)
    has_face = (detector(np.asarray(cv2.resize(image, (224, 224)), np.uint8)).confidences > 0.7).any()
    return None if has_face else {"picture": encode_square_image(image, IMAGE_SIZE, quality=60)}


def _write_shards(records: list[ShardRecord], output_directory: Path, set_name: str) -> None:
    for shard_index, shard_records in enumerate(batched(records, SHARD_SIZE, strict=False)):
        np.savez(output_directory / f"{set_name}-{shard_index}.npz", **pack_records(shard_records))


def main(fairface_root: Path, cfp_root: Path, scenes_root: Path, data_root: Path, output_directory: Path) -> None:
    """Write the face and background shards to OUTPUT_DIRECTORY. DATA_ROOT is $MIEN_DATA."""
    output_directory.mkdir(parents=True, exist_ok=True)
    detector = load_detector(data_root / "models/retinaface-mobilenet025.onnx")
    sets = {
        "cfp": list(list_cfp_images(cfp_root, data_root / "data")),
        "val": list(list_fairface_images(fairface_root, "val")),
        "train": list(list_fairface_images(fairface_root, "train")),
        "children": list(list_fairface_images(fairface_root, "train", children=True)),
        "val_children": list(list_fairface_images(fairface_root, "val", children=True)),
    }
    with create_worker_pool() as pool:
        backgrounds = pool.map(partial(_load_background, detector), sorted(scenes_root.glob("seg_train/*/*.jpg")))
        _write_shards([record for record in backgrounds if record], output_directory, "scenes")
        for set_name, sources in sets.items():
            results = list(track(pool.map(partial(label_face, detector), sources), set_name, total=len(sources)))
            records = [record for record in results if record]
            _write_shards(records, output_directory, set_name)
            print(f"{set_name}: labeled {len(records)} of {len(sources)} images")
            if set_name == "train":  # the rejected faces are hidden, turned away or blurred, which detection must learn
                paths = [source.path for source, record in zip(sources, results, strict=True) if not record]
                label = partial(label_portrait, load_teachers(data_root / "models"))
                _write_shards(list(pool.map(label, paths)), output_directory, "difficult")


if __name__ == "__main__":
    typer.run(main)
