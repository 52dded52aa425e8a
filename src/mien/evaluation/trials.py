"""Score genuine and impostor pairs of a labelled dataset."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from mien.arrays import BoolArray, FloatArray, IntArray
from mien.batch import BatchRunner, ProgressCallback
from mien.engine import Engine
from mien.errors import FaceError, MienError
from mien.evaluation.pairs import MAX_IMAGES, PairList
from mien.io.images import LazyImage
from mien.names import get_name_key
from mien.scoring.model import compute_batched_covariates
from mien.types import Face

_MAX_IMPOSTOR_PAIRS = 3_000_000
_MAX_IMAGES_PER_PERSON = 100
_PAIR_BATCH_SIZE = 1000


@dataclass(frozen=True)
class LabelledDataset:
    """One entry per image. `probes` and `references` hold its main face in each role, or None if undetected."""

    paths: list[Path]
    person_ids: IntArray
    probes: list[Face | None]
    references: list[Face | None]

    @classmethod
    def from_images(
        cls, engine: Engine, labelled_paths: Sequence[tuple[str, Path]], progress: ProgressCallback | None = None
    ) -> Self:
        """Analyze the (name, path) pairs in `labelled_paths` with `engine`, reporting to `progress`."""
        if len(labelled_paths) > MAX_IMAGES:
            raise MienError(f"The limit is {MAX_IMAGES:,} images per run, got {len(labelled_paths):,}; use a sample.")

        def extract_faces(path: Path) -> tuple[Face | None, Face | None]:
            try:
                image = LazyImage(path)
                probe = engine.main_face(image, guess=True)
                if engine.light == "published":
                    return probe, engine.main_face(image, as_reference=True, guess=True)
                return probe, probe
            except FaceError:
                return None, None

        paths = [path for _, path in labelled_paths]
        faces_by_path = dict(BatchRunner().map(extract_faces, paths, progress))
        faces = [faces_by_path.get(path, (None, None)) for path in paths]
        person_ids = np.unique([get_name_key(name) for name, _ in labelled_paths], return_inverse=True)[1]
        return cls(paths, person_ids, [probe for probe, _ in faces], [reference for _, reference in faces])

    def compare_faces(self, engine: Engine, probe_rows: IntArray, reference_rows: IntArray) -> FloatArray:
        """Return stacked `engine` scores and cosines of `probe_rows` by `reference_rows`; -inf if undetected."""
        result = np.full((2, len(probe_rows), len(reference_rows)), -np.inf, np.float32)
        probes = {index: face for index, row in enumerate(probe_rows) if (face := self.probes[row])}
        references = {index: face for index, row in enumerate(reference_rows) if (face := self.references[row])}
        if probes and references:
            probe_embeddings = np.array([face.embedding for face in probes.values()])
            reference_embeddings = np.array([face.embedding for face in references.values()])
            detected = np.ix_(list(probes), list(references))
            result[0][detected] = engine.score(list(probes.values()), list(references.values()))
            result[1][detected] = probe_embeddings @ reference_embeddings.T
        return result


@dataclass(frozen=True)
class Trials:
    """One array element per scored pair. `probes` and `references` index the dataset."""

    probes: IntArray
    references: IntArray
    same: BoolArray
    scores: FloatArray
    cosines: FloatArray


def label_pair_images(pairs: PairList) -> list[tuple[str, Path]]:
    """Return (label, path) for each image of `pairs`. Images connected by genuine pairs share a label."""
    from scipy.sparse import coo_array  # slow to import
    from scipy.sparse.csgraph import connected_components

    if missing := [path for path in pairs.paths if not os.path.isfile(path)]:
        raise MienError(f"{len(missing)} listed images are missing, e.g. {missing[0]}; check the list or --pictures.")
    edges = (pairs.probes[pairs.same], pairs.references[pairs.same])
    _, person_ids = connected_components(coo_array((np.ones(len(edges[0])), edges), (len(pairs.paths),) * 2))
    return [(str(person_id), path) for person_id, path in zip(person_ids, pairs.paths, strict=True)]


def score_listed_pairs(engine: Engine, dataset: LabelledDataset, pairs: PairList) -> Trials:
    """Score `pairs` with `engine`. `dataset` must list the images in the order of `label_pair_images`."""
    scores, cosines = np.full((2, len(pairs.same)), -np.inf, np.float32)
    is_detected = np.array([face is not None for face in dataset.probes])
    pair_indices = np.flatnonzero(is_detected[pairs.probes] & is_detected[pairs.references])
    if len(pair_indices):
        model = engine.load_or_fit_score_model()
        template_rows = is_detected.cumsum() - 1
        probes = engine.templates(filter(None, dataset.probes))
        references = engine.templates(filter(None, dataset.references))
        probe_covariates = compute_batched_covariates(model, probes)
        reference_covariates = compute_batched_covariates(model, references)
        for batch in np.array_split(pair_indices, len(pair_indices) // _PAIR_BATCH_SIZE + 1):
            probe_rows = template_rows[pairs.probes[batch]]
            reference_rows = template_rows[pairs.references[batch]]
            cosines[batch] = np.vecdot(probes.embeddings[probe_rows], references.embeddings[reference_rows])
            scores[batch] = model.compute_paired_scores(
                cosines[batch], probe_covariates[probe_rows], reference_covariates[reference_rows]
            )
    return Trials(pairs.probes, pairs.references, pairs.same, scores, cosines)


def score_all_pairs(engine: Engine, dataset: LabelledDataset) -> Trials:
    """Score every unordered pair of `dataset` with `engine`, or a seeded sample if the dataset is large."""
    person_ids = dataset.person_ids
    rng = np.random.default_rng(0)
    all_rows = np.arange(len(person_ids))
    impostor_rows = np.sort(rng.permutation(all_rows)[: max(1, 2 * _MAX_IMPOSTOR_PAIRS // len(person_ids))])
    blocks = [(all_rows, impostor_rows, False)]
    for person_id in np.unique(person_ids):
        rows = np.sort(rng.permutation(all_rows[person_ids == person_id])[:_MAX_IMAGES_PER_PERSON])
        if len(rows) > 1:
            blocks.append((rows, rows, True))
    block_trials = []
    for rows, columns, is_genuine in blocks:
        is_unique = (rows[:, None] > columns) | ~np.isin(rows, columns)[:, None]
        is_same_person = person_ids[rows, None] == person_ids[columns]
        row_indices, column_indices = np.nonzero(is_unique & (is_same_person == is_genuine))
        scores, cosines = dataset.compare_faces(engine, rows, columns)[:, row_indices, column_indices]
        labels = np.full(len(row_indices), is_genuine)
        block_trials.append((rows[row_indices], columns[column_indices], labels, scores, cosines))
    return Trials(*map(np.concatenate, zip(*block_trials, strict=True)))
