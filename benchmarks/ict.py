"""Face shapes from ICT-FaceKit."""

from functools import cache

import numpy as np

from benchmarks.data import DATA_DIRECTORY
from mien.arrays import FloatArray, IntArray
from training.ict import ICT_TO_HEAD_SCALE


@cache
def _load_face_model() -> tuple[FloatArray, FloatArray, IntArray, IntArray]:
    with np.load(DATA_DIRECTORY / "meshes/ict-face.npz") as archive:
        return (
            archive["mean"],
            archive["identity_modes"].astype(np.float32),
            archive["triangles"].astype(int),
            archive["landmarks68"],
        )


def sample_identity(rng: np.random.Generator | None = None) -> tuple[FloatArray, IntArray, IntArray]:
    """Return vertices in head coordinates, triangles and 68 landmark indices: the mean face, or one from `rng`."""
    mean, modes, triangles, landmarks = _load_face_model()
    offsets = np.tensordot(rng.standard_normal(len(modes)), modes, 1) if rng else 0
    return (mean + offsets) * ICT_TO_HEAD_SCALE, triangles, landmarks
