"""The approximate index compared with an exhaustive scan, on a gallery of synthetic embeddings.

They are compared by CPU time, one probe at a time.

python -m benchmarks.gallery_size build FILE 1000000
OPENBLAS_NUM_THREADS=1 python -m benchmarks.gallery_size search FILE
"""

import resource
import time
from pathlib import Path
from uuid import uuid4

import faiss
import numpy as np
import typer

from mien import Engine, Gallery
from mien.arrays import FloatArray, l2_normalize
from mien.detection.quality import BASELINE_CONDITIONS
from mien.gallery.approximate_index import ApproximateIndex, get_index_path
from mien.gallery.pack_binding import bind_pack
from mien.gallery.search import SHORTLIST_SIZE
from mien.recognition.template import Template
from mien.storage.database import Database
from mien.storage.types import FaceSample

_BATCH_SIZE = 20_000
_PROBE_COUNT = 1000
_IDENTIFY_REPEAT_COUNT = 50
_SAMPLE_PEOPLE_DIRECTORY = Path(__file__).parents[1] / "src/mien/samples/people"

app = typer.Typer()


def generate_embeddings(engine: Engine, seed: int, count: int = _BATCH_SIZE) -> FloatArray:
    """Draw `count` unit vectors from `seed`, with the mean and the covariance of the cohort of `engine`."""
    cohort = engine.load_or_fit_score_model().cohort.members
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(cohort.T, dtype=np.float32))
    noise = np.random.default_rng(seed).standard_normal((count, len(eigenvectors)), np.float32)
    return l2_normalize(cohort.mean(axis=0) + noise @ (eigenvectors * np.sqrt(eigenvalues.clip(0))).T)


def create_synthetic_sample(engine: Engine, embedding: FloatArray, crop: bytes = b"") -> FaceSample:
    """Return a sample of good quality for the pack of `engine`, with this `embedding` and JPEG `crop`."""
    template = Template(embedding, BASELINE_CONDITIONS, 0.8, engine.pack.fingerprint)
    return FaceSample(str(uuid4()), "", uuid4().hex, crop, np.eye(5, 2), template)


@app.command("build")
def build_gallery(path: Path, count: int) -> None:
    """Create a gallery at PATH with COUNT synthetic faces, rounded down to a multiple of 20,000."""
    engine = Engine()
    database = Database(path, create=True)
    with database.begin_write() as transaction:
        bind_pack(transaction, engine)
        person_id = transaction.people.get_or_create("Synthetic")
        for batch_index in range(count // _BATCH_SIZE):
            embeddings = generate_embeddings(engine, batch_index)
            samples = [(person_id, create_synthetic_sample(engine, embedding)) for embedding in embeddings]
            transaction.enrolled_faces.add_many(samples)


def _open_index(database: Database, label: str) -> ApproximateIndex:
    """Build or load the index of `database`, and print `label` with the time taken."""
    start_time = time.perf_counter()
    with database.begin_read() as transaction:
        state = transaction.state.get()
        index = ApproximateIndex(transaction, get_index_path(database), state.embedding_version)
        index.update(transaction, state.generation)
    print(f"{label}: {time.perf_counter() - start_time:.1f} s")
    return index


def _benchmark_identification(engine: Engine, path: Path) -> None:
    """Print the time that the gallery at `path` takes to identify a face from `engine`, after a warm-up call."""
    faces = engine.analyze(next(_SAMPLE_PEOPLE_DIRECTORY.iterdir()))
    with Gallery(path, engine) as gallery:
        gallery.identify_faces(faces)
        start_time = time.perf_counter()
        for _ in range(_IDENTIFY_REPEAT_COUNT):
            gallery.identify_faces(faces)
        print(f"identify_faces: {1000 * (time.perf_counter() - start_time) / _IDENTIFY_REPEAT_COUNT:.1f} ms")


def _benchmark_recall(engine: Engine, index: ApproximateIndex) -> None:
    """Print how often the shortlist from `index` has the true nearest neighbour, and its speed-up over a scan."""
    embeddings = np.concatenate([generate_embeddings(engine, seed) for seed in range(len(index) // _BATCH_SIZE)])
    impostor_probes = generate_embeddings(engine, 10**6, _PROBE_COUNT)
    # After subtracting the mean, each genuine probe has a cosine of about 0.7 with its reference.
    mean = impostor_probes.mean(axis=0)
    references = embeddings[:: len(embeddings) // _PROBE_COUNT][:_PROBE_COUNT]
    genuine_probes = l2_normalize(mean + (references + impostor_probes - 2 * mean) / 2**0.5)
    faiss.omp_set_num_threads(1)
    for label, probes in (("genuine probes", genuine_probes), ("impostors", impostor_probes)):
        start_time = time.process_time()
        nearest_ids = [int((embeddings @ probe).argmax()) + 1 for probe in probes]  # row ids start at 1
        scan_end_time = time.process_time()
        shortlists = [index.search(probe[None], SHORTLIST_SIZE) for probe in probes]
        speedup = (scan_end_time - start_time) / (time.process_time() - scan_end_time)
        recall = np.mean([row_id in shortlist for row_id, shortlist in zip(nearest_ids, shortlists, strict=True)])
        print(f"{len(index)} faces, {label}: recall {recall:.1%}, {speedup:.0f}x as fast as a NumPy scan")


@app.command("search")
def benchmark_search(path: Path) -> None:
    """Measure opening time, identification time, memory and recall for the gallery that `build` wrote to PATH."""
    engine = Engine()
    database = Database(path, create=False)
    _open_index(database, "first open")
    index = _open_index(database, "second open")
    _benchmark_identification(engine, path)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
    _benchmark_recall(engine, index)


if __name__ == "__main__":
    app()
