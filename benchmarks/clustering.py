"""Pairwise precision and recall of Mien's clustering on LFW, compared with Chinese whispers, and its run time by size.

Chinese whispers needs dlib, in this interpreter or in the one that --dlib-python names.
"""

import subprocess
import sys
import tempfile
import time

import numpy as np
import typer

from benchmarks.gallery_size import generate_embeddings
from benchmarks.lfw_faces import load_lfw_templates
from mien.arrays import IntArray, l2_normalize
from mien.clustering.agglomerative import UNCLUSTERED, cluster_faces
from mien.detection.quality import BASELINE_CONDITIONS
from mien.engine import Engine
from mien.recognition.template import TemplateBatch
from mien.types import STYLE_SIZE

_CHINESE_WHISPERS_SCRIPT = """
import sys, dlib, numpy
vectors = [dlib.vector(row.tolist()) for row in numpy.load(sys.argv[1])]
print(*dlib.chinese_whispers_clustering(vectors, float(sys.argv[2])))
"""


def count_pairs(*labelings: IntArray) -> int:
    """Return the number of pairs of faces that share a label in every one of `labelings`."""
    _, cluster_sizes = np.unique(np.column_stack(labelings), axis=0, return_counts=True)
    return int((cluster_sizes * (cluster_sizes - 1) // 2).sum())


def format_pairwise_metrics(predicted_labels: IntArray, true_labels: IntArray) -> str:
    """Return the pairwise precision, recall and F1 of `predicted_labels` against `true_labels`."""
    singleton_labels = -1 - np.arange(len(predicted_labels))
    predicted_labels = np.where(predicted_labels == UNCLUSTERED, singleton_labels, predicted_labels)
    true_positive_count = count_pairs(predicted_labels, true_labels)
    precision = true_positive_count / count_pairs(predicted_labels)
    recall = true_positive_count / count_pairs(true_labels)
    return f"precision {precision:.3f}, recall {recall:.3f}, F1 {2 * precision * recall / (precision + recall):.3f}"


def benchmark_accuracy(engine: Engine, dlib_python: str) -> None:
    """Cluster LFW's embeddings from `engine` with Mien, and with dlib in the interpreter `dlib_python`."""
    template_by_path = load_lfw_templates(engine)
    templates = [template for template in template_by_path.values() if template]
    names = [path.parent.name for path, template in template_by_path.items() if template]
    _, true_labels = np.unique(names, return_inverse=True)
    labels = cluster_faces(engine.templates(templates), np.arange(len(templates)), engine.load_or_fit_score_model())
    print(f"{len(templates)} faces of {len(template_by_path)} images")
    print(f"Mien: {format_pairwise_metrics(labels, true_labels)}")
    with tempfile.TemporaryDirectory() as directory:
        embeddings_path = f"{directory}/embeddings.npy"
        np.save(embeddings_path, np.array([template.embedding for template in templates]))
        for min_cosine in (0.35, 0.4, 0.45, 0.5):
            max_distance = (2 - 2 * min_cosine) ** 0.5
            command = [dlib_python, "-c", _CHINESE_WHISPERS_SCRIPT, embeddings_path, str(max_distance)]
            result = subprocess.run(command, capture_output=True)
            if result.returncode:
                print(f"Chinese whispers cannot run; install dlib for {dlib_python}, or pass --dlib-python.")
                return
            labels = np.array(result.stdout.split(), int)
            print(f"Chinese whispers at cosine {min_cosine}: {format_pairwise_metrics(labels, true_labels)}")


def benchmark_scaling(engine: Engine) -> None:
    """Time the clustering of synthetic embeddings for `engine`: four faces per person, with a realistic variance."""
    score_model = engine.load_or_fit_score_model()
    cohort_mean = score_model.cohort.members.mean(axis=0)
    for face_count in (100, 10_000, 100_000):
        true_labels = np.arange(face_count) // 4
        centers = generate_embeddings(engine, 0, face_count)[true_labels]
        noise = generate_embeddings(engine, 1, face_count) - cohort_mean
        templates = TemplateBatch(
            l2_normalize(centers + 0.3 * noise),
            np.tile(BASELINE_CONDITIONS, (face_count, 1)),
            np.full(face_count, 0.8),
            engine.pack.fingerprint,
            np.zeros((face_count, STYLE_SIZE)),
        )
        start_time = time.perf_counter()
        labels = cluster_faces(templates, np.arange(face_count), score_model)
        elapsed_seconds = time.perf_counter() - start_time
        print(f"{face_count} synthetic faces: {elapsed_seconds:.1f} s; {format_pairwise_metrics(labels, true_labels)}")


def main(pack: str = "builtin", dlib_python: str = sys.executable, synthetic: bool = False) -> None:
    engine = Engine(pack)
    if synthetic:
        benchmark_scaling(engine)
    else:
        benchmark_accuracy(engine, dlib_python)


if __name__ == "__main__":
    typer.run(main)
