"""End-to-end error rates on the public test sets, with default settings. All figures are percentages.

python -m benchmarks.accuracy                             all protocols, LFW's ten folds and the crowds
python -m benchmarks.accuracy dark mask --peers PYTHON    these two, with InsightFace's results next to Mien's

benchmarks/listings.py lists the source of each set, and benchmarks/peers.py explains how to install InsightFace.
Every probe is scored against every reference. A pair with an undetected face counts as a non-match.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import mien
from benchmarks.data import DATA_DIRECTORY, DATA_ROOT, print_row
from benchmarks.listings import write_missing_listings
from benchmarks.protocols import PROTOCOLS, VerificationProtocol, load_crowd_scenes
from mien.arrays import BoolArray, FloatArray, ImageArray, IntArray
from mien.evaluation.metrics import DetCurve
from mien.evaluation.pairs import read_pairs
from mien.evaluation.trials import LabelledDataset, label_pair_images, score_listed_pairs
from mien.parallel import map_ordered
from mien.scoring.thresholds import DEFAULT_VERIFY_FMR, compute_threshold

type LabeledPath = tuple[str, Path]
"""A person's name and an image path."""
_TARGET_FMR = 1e-3
_FOLD_COUNT = 10
_MIN_FACE_HEIGHT = 50


class InsightFacePeer:
    """Runs InsightFace with the interpreter `python`, and caches its results per image path."""

    def __init__(self, python: str, temporary_directory: Path) -> None:
        self._python = python
        self._output_path = temporary_directory / "faces.json"
        self._cache = dict[Path, list[Any]]()

    def analyze(self, paths: Sequence[Path]) -> list[list[tuple[FloatArray, FloatArray]]]:
        """Return the box and the embedding of each face, for each image of `paths`."""
        uncached_paths = [path for path in paths if path not in self._cache]
        subprocess.run(
            [self._python, "-m", "benchmarks.peers", "InsightFace", self._output_path],
            input="\n".join(map(str, uncached_paths)),
            env=os.environ | {"MIEN_DATA": str(DATA_ROOT.resolve()), "PYTHONPATH": str(Path(__file__).parents[1])},
            stdout=subprocess.DEVNULL,
            text=True,
            check=True,
        )
        with self._output_path.open() as lines:
            for path, line in zip(uncached_paths, lines, strict=True):
                self._cache[path] = [
                    (np.array(box), np.array(embedding, np.float32)) for box, embedding in json.loads(line)
                ]
        return [self._cache[path] for path in paths]

    def embed_main_faces(self, paths: Sequence[Path], *, is_centered: bool = True) -> FloatArray:
        """Embed the most central face of each of `paths`, or the largest unless `is_centered`. No face gives NaN."""
        rows = []
        for path, faces in zip(paths, self.analyze(paths), strict=True):
            with Image.open(path) as image:
                offsets = [np.linalg.norm(box[:2] + box[2:] - image.size) for box, _ in faces]
            costs = offsets if is_centered else [-np.prod(box[2:] - box[:2]) for box, _ in faces]
            rows.append(faces[np.argmin(costs)][1] if faces else np.nan)
        return np.array(np.broadcast_arrays(*rows))


def _save_images(images: Iterable[tuple[str, ImageArray]], directory: Path) -> list[LabeledPath]:
    directory.mkdir(exist_ok=True)
    labeled_paths = []
    for index, (person, image) in enumerate(images):
        path = directory / f"{index}.bmp"
        Image.fromarray(image).save(path)
        labeled_paths.append((person, path))
    return labeled_paths


def compute_fnmr(scores: FloatArray, is_genuine: BoolArray) -> float:
    return DetCurve.from_scores(scores[is_genuine], scores[~is_genuine]).get_fnmr_at(_TARGET_FMR)


def evaluate_protocol(
    engine: mien.Engine,
    peer: InsightFacePeer | None,
    name: str,
    protocol: VerificationProtocol,
    temporary_directory: Path,
) -> list[str]:
    """Return the table cells of `protocol` for `engine` and `peer`. Its images are saved in `temporary_directory`."""
    references = _save_images(protocol.load_images("reference"), temporary_directory / f"{protocol.listing}-references")
    probes = _save_images(protocol.load_images("probe"), temporary_directory / name)
    dataset = LabelledDataset.from_images(engine, [*probes, *references])
    probe_count = len(probes)
    rows = np.arange(len(dataset.paths))
    scores, _ = dataset.compare_faces(engine, rows[:probe_count], rows)
    probe_scores, reference_scores = np.hsplit(scores, [probe_count])
    is_same_person = dataset.person_ids[:probe_count, None] == dataset.person_ids
    is_same_probe_person, is_genuine = np.hsplit(is_same_person, [probe_count])
    fnmrs = [compute_fnmr(reference_scores, is_genuine)]
    if peer:
        embeddings = peer.embed_main_faces(dataset.paths, is_centered=protocol.is_centered)
        cosines = np.nan_to_num(embeddings[:probe_count] @ embeddings[probe_count:].T, nan=-np.inf)
        fnmrs.insert(0, compute_fnmr(cosines, is_genuine))
    for _, path in probes:
        path.unlink()
    detection_rate = np.mean([face is not None for face in dataset.probes[:probe_count]])
    threshold = compute_threshold(DEFAULT_VERIFY_FMR)
    default_fnmr = np.mean(reference_scores[is_genuine] < threshold)
    cells = [f"{100 * rate:.1f}" for rate in (*fnmrs, detection_rate, default_fnmr)]
    for impostor_scores in (reference_scores[~is_genuine], probe_scores[~is_same_probe_person]):
        cells.append(f"{100 * np.mean(impostor_scores >= threshold):.2f}")
    return cells


def compute_ten_fold_accuracy(scores: FloatArray, is_genuine: BoolArray) -> float:
    """Return the accuracy of `scores` against `is_genuine`; each fold uses the best threshold of the other nine."""
    folds = np.arange(len(scores)) * _FOLD_COUNT // len(scores)
    correct_count = 0
    for fold in range(_FOLD_COUNT):
        genuine, impostor = (np.sort(scores[(folds != fold) & (is_genuine == label)]) for label in (True, False))
        threshold = genuine[np.argmax(np.searchsorted(impostor, genuine) - np.searchsorted(genuine, genuine))]
        correct_count += ((scores >= threshold) == is_genuine)[folds == fold].sum()
    return correct_count / len(scores)


def report_lfw_accuracy(engine: mien.Engine, peer: InsightFacePeer | None) -> None:
    """Print LFW's ten-fold accuracy for `engine` and `peer`.

    The folds need per-pair scores, so this calls the steps of `mien.evaluate` individually.
    """
    pairs = read_pairs(DATA_DIRECTORY / "lfw/pairs.txt")
    dataset = LabelledDataset.from_images(engine, label_pair_images(pairs))
    scores = {"Mien": score_listed_pairs(engine, dataset, pairs).scores}
    if peer:
        embeddings = peer.embed_main_faces(pairs.paths)
        scores["InsightFace"] = np.nan_to_num(
            np.vecdot(embeddings[pairs.probes], embeddings[pairs.references]), nan=-np.inf
        )
    for system, system_scores in scores.items():
        print(
            f"LFW's ten folds, {system}: {100 * compute_ten_fold_accuracy(system_scores, pairs.same):.2f}", flush=True
        )


def evaluate_detections(
    detections: Iterable[Sequence[Sequence[float]]], ground_truths: Sequence[IntArray]
) -> tuple[float, int]:
    """Return the recall and the false positive count of per-image `detections` against `ground_truths`.

    A detection matches a face whose box contains its center. Recall counts faces of at least `_MIN_FACE_HEIGHT` pixels.
    """
    hits = []
    false_positive_count = 0
    for boxes, ground_truth in zip(detections, ground_truths, strict=True):
        x, y = np.reshape(boxes, (-1, 2, 2)).mean(axis=1).T
        x0, y0, x1, y1 = ground_truth.T[..., None]
        contains_center = (x0 < x) & (x < x1) & (y0 < y) & (y < y1)
        hits.extend(contains_center.any(axis=1)[(y1 - y0).ravel() >= _MIN_FACE_HEIGHT])
        false_positive_count += int(np.count_nonzero(~contains_center.any(axis=0)))
    return float(np.mean(hits)), false_positive_count


def report_crowd_detection(engine: mien.Engine, peer: InsightFacePeer | None, temporary_directory: Path) -> None:
    """Print the recall and the false positives of `engine` and `peer` on the crowd scenes."""
    scenes, ground_truths = zip(*load_crowd_scenes(), strict=True)
    detections: dict[str, list[Any]] = {"Mien": []}
    for faces in map_ordered(engine.find, scenes):
        detections["Mien"].append([face.box for face in faces])
    if peer:
        paths = [path for _, path in _save_images((("", scene) for scene in scenes), temporary_directory / "crowds")]
        detections["InsightFace"] = []
        for peer_faces in peer.analyze(paths):
            detections["InsightFace"].append([box for box, _ in peer_faces])
    for system, boxes in detections.items():
        recall, false_positive_count = evaluate_detections(boxes, ground_truths)
        summary = f"{100 * recall:.1f} of faces {_MIN_FACE_HEIGHT} px high or more; {false_positive_count} false faces"
        print(f"Crowds, {system}: {summary}")


def main() -> None:
    all_names = [*PROTOCOLS, "lfw", "crowds"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=all_names, help=f"any of {', '.join(all_names)}")
    parser.add_argument("--pack", default="builtin", help="the model pack")
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter with insightface")
    options = parser.parse_args()
    if unknown_names := set(options.names) - set(all_names):
        parser.error(f"`names` contains the unknown protocol {min(unknown_names)!r}")
    if not DATA_DIRECTORY.is_dir():
        parser.error(f"{DATA_DIRECTORY} is not a directory; set MIEN_DATA, or see benchmarks/listings.py")
    write_missing_listings()
    engine = mien.Engine(options.pack)
    with tempfile.TemporaryDirectory() as directory:
        temporary_directory = Path(directory)
        peer = InsightFacePeer(options.peers, temporary_directory) if options.peers else None
        if protocol_names := [name for name in PROTOCOLS if name in options.names]:
            print("Under each program's name: genuine pairs refused where 0.1% of strangers are accepted.")
            print("The other columns are Mien's at score 3. In the last, both images are probes.\n")
            columns = ["images", *["InsightFace"] * bool(peer), "Mien", "found", "refused", "strangers accepted"]
            print_row(*columns, "hard pairs of strangers accepted")
            print_row(*["---"] * (len(columns) + 1))
        for name in protocol_names:
            print_row(
                PROTOCOLS[name].title, *evaluate_protocol(engine, peer, name, PROTOCOLS[name], temporary_directory)
            )
        if "lfw" in options.names:
            report_lfw_accuracy(engine, peer)
        if "crowds" in options.names:
            report_crowd_detection(engine, peer, temporary_directory)


if __name__ == "__main__":
    main()
