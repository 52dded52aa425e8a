"""Fit the built-in pack's score model on impostors of all ages, as the engine sees them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import torch
import typer
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from mien.arrays import FloatArray, IntArray
from mien.engine import Engine
from mien.parallel import map_ordered
from mien.recognition.template import TemplateBatch
from mien.scoring.calibration import save_calibration
from mien.scoring.defaults import BUILTIN_CALIBRATION_PATH, compute_calibration_binding
from mien.scoring.fitting import NO_SHARED_DEGRADATION, ImpostorSet, fit_score_model
from mien.scoring.model import ScoreModel
from mien.types import Face
from training.impostors import FIRST_CHILD_GROUP_ID, CalibrationImages, ImageBatch, Sharing
from training.simulate.simulator import Simulator, to_image_arrays

COHORT_GROUP_SIZE = 6
"""Each cohort member averages this many people, so the cohort holds no one's own embedding."""
_DISTINCT_PERSON_COSINE = 0.45  # two faces above this are never averaged into one member
_DUPLICATE_ADULT_COSINE = 0.4  # over 5 standard deviations of the impostors within one population
_MIN_DUPLICATE_QUALITY = 0.5
_NORMAL_TAIL_LIMIT = 5  # among the million impostor pairs of hard images, the tail is normal up to this score
_REGULARIZATION = 0.002
_SHARED_FMR = {
    Sharing.NOTHING: 1.0,
    Sharing.DEGRADATION: 1e-4,  # pooled over all degradations, of which a few cause most false matches
    Sharing.CAMERA: 5e-3,  # the simulated cameras are far worse than real ones: see `benchmarks.same_camera`
}


class AnalyzedBatch(NamedTuple):
    """The templates of the faces that were found in an `ImageBatch`, with their labels."""

    templates: TemplateBatch
    person_ids: IntArray
    population_ids: IntArray
    sharing: Sharing


def analyze_images(engine: Engine, images: Tensor) -> list[Face | None]:
    """Return the largest face that `engine` finds in each of `images`, or None."""
    return [faces[0] if faces else None for faces in map_ordered(engine.analyze, to_image_arrays(images))]


def _analyze_batch(engine: Engine, batch: ImageBatch) -> AnalyzedBatch:
    faces = analyze_images(engine, batch.images)
    is_found = [face is not None for face in faces]
    templates = engine.templates(filter(None, faces))
    return AnalyzedBatch(
        templates, batch.person_ids.numpy()[is_found], batch.population_ids.numpy()[is_found], batch.sharing
    )


def select_nearest_identities(embeddings: FloatArray, seed_index: int, candidates: Iterable[int]) -> list[int]:
    """Return `seed_index` and the first of `candidates` whose `embeddings` belong to distinct people."""
    selected = [seed_index]
    for index in candidates:
        if (embeddings[selected] @ embeddings[index] < _DISTINCT_PERSON_COSINE).all():
            selected.append(index)
        if len(selected) == COHORT_GROUP_SIZE:
            break
    return selected


def build_cohort(embeddings: FloatArray) -> FloatArray:
    """Return the means of disjoint groups of similar people in `embeddings`."""
    is_unused = np.ones(len(embeddings), bool)
    members = []
    for seed_index in np.random.default_rng(0).permutation(len(embeddings)):
        if is_unused[seed_index]:
            nearest = np.argsort(-(embeddings @ embeddings[seed_index]))
            selected = select_nearest_identities(embeddings, seed_index, nearest[is_unused[nearest]])
            is_unused[selected] = False
            if len(selected) == COHORT_GROUP_SIZE:
                members.append(embeddings[selected].mean(axis=0))
    return np.array(members)


def merge_duplicate_adults(faces: TemplateBatch, person_ids: IntArray, population_ids: IntArray) -> IntArray:
    """Return `person_ids` with one ID for the adults whom FairFace shows more than once.

    Left as impostors, their pairs would lengthen the fitted tail. Each person's first row of `faces` must be a good
    image. Children, by `population_ids`, are never merged: different children can be this similar.
    """
    _, first_rows, person_indices = np.unique(person_ids, return_index=True, return_inverse=True)
    first_faces = faces[first_rows]
    is_eligible = (population_ids[first_rows] < FIRST_CHILD_GROUP_ID) & (first_faces.quality > _MIN_DUPLICATE_QUALITY)
    is_duplicate = first_faces.embeddings @ first_faces.embeddings.T > _DUPLICATE_ADULT_COSINE
    _, labels = connected_components(is_duplicate & is_eligible & is_eligible[:, None])
    return np.asarray(labels[person_indices])


def fit_builtin_model(cohort_embeddings: FloatArray, batches: Sequence[AnalyzedBatch]) -> ScoreModel:
    """Fit the score model to the impostors in `batches`, with a cohort built from `cohort_embeddings`."""
    faces = TemplateBatch.concatenate([batch.templates for batch in batches])
    population_ids = np.concatenate([batch.population_ids for batch in batches])
    person_ids = merge_duplicate_adults(faces, np.concatenate([batch.person_ids for batch in batches]), population_ids)
    face_counts = [len(batch.templates) for batch in batches]
    degradation_ids = [
        NO_SHARED_DEGRADATION if batch.sharing is Sharing.NOTHING else index for index, batch in enumerate(batches)
    ]
    shared_fmr = np.repeat([_SHARED_FMR[batch.sharing] for batch in batches], face_counts)
    impostors = ImpostorSet(faces, person_ids, population_ids, np.repeat(degradation_ids, face_counts), shared_fmr)
    model = fit_score_model(build_cohort(cohort_embeddings), impostors, regularization=_REGULARIZATION)
    return replace(model, normal_tail_limit=_NORMAL_TAIL_LIMIT)


def main(
    shard_directory: Path,
    mesh_path: Path,
    output_path: Annotated[Path, typer.Option("--out")] = BUILTIN_CALIBRATION_PATH,
) -> None:
    """Fit the score model on the faces in SHARD_DIRECTORY."""
    torch.manual_seed(0)
    engine = Engine()
    images = CalibrationImages(shard_directory, Simulator(shard_directory, mesh_path))
    batches = [_analyze_batch(engine, batch) for batch in images.iterate_impostors()]
    cohort = TemplateBatch.concatenate([_analyze_batch(engine, batch).templates for batch in images.iterate_cohort()])
    model = fit_builtin_model(cohort.embeddings, batches)
    save_calibration(output_path, model, compute_calibration_binding(engine.pack))


if __name__ == "__main__":
    typer.run(main)
