"""Calibrate a pack's score model on a user's people and cameras."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mien.arrays import BoolArray, FloatArray, IntArray
from mien.batch import ProgressCallback
from mien.engine import Engine
from mien.errors import MienError, check_type
from mien.evaluation.trials import LabelledDataset
from mien.io.discovery import find_labeled_images
from mien.io.files import StrPath, check_output_is_not_input, to_path
from mien.recognition.template import FaceOrTemplate
from mien.scoring.calibration import save_calibration
from mien.scoring.defaults import (
    compute_calibration_binding,
    get_user_calibration_path,
    load_default_score_model,
)
from mien.scoring.fitting import refit_score_model
from mien.scoring.model import ScoreModel, compute_batched_covariates
from mien.scoring.thresholds import DEFAULT_VERIFY_FMR, compute_threshold
from mien.types import Face

MIN_PERSON_COUNT = 20
_MAX_FACE_COUNT = 3000
_MAX_FACES_PER_PERSON = 30
_CANDIDATE_PENALTIES = np.arange(0, 3, 0.1)


@dataclass(frozen=True)
class CalibrationResult:
    """The result of `mien.calibrate`.

    Attributes:
        model: the fitted score model.
        people, faces: the number of people and of faces that it was fitted on.
        rate_before, rate_after: the fraction of impostor pairs accepted at score 3. The target is at most 0.001.
        interval: the 95% confidence interval of `rate_after`, for other people from the same population.
        loosened: whether there were enough people to show that higher scores are safe.
        path: the calibration file.
    """

    model: ScoreModel
    people: int
    faces: int
    rate_before: float
    rate_after: float
    interval: tuple[float, float]
    loosened: bool
    path: Path | None = None


def calibrate(
    engine: Engine, folder: StrPath, *, output: StrPath | None = None, progress: ProgressCallback | None = None
) -> CalibrationResult:
    """Fit the score model to your people and cameras, and save it. Existing engines are not affected.

    Scores decrease if your impostor pairs are accepted too often. They increase only as far as your images show to
    be safe, which requires more than 120 people.

    Args:
        engine: an engine with the pack to calibrate.
        folder: a directory with one subdirectory or one image for each of at least 20 people.
        output: a file for `Engine(calibration=...)`. By default the calibration is saved in your data directory, and
            every later engine with this pack uses it.
        progress: called with (done, total) after each image.

    Returns:
        The file's `path`, and the false match rate at score 3 before and after, with its `interval`.

    Raises:
        MienError: if too few people have a detected face, or the file cannot be written.

    Example:
        >>> fit = mien.calibrate(mien.Engine(), "staff", output="staff.npz")
        >>> engine = mien.Engine(calibration=fit.path)
        >>> engine.verify("photos/speech.jpg", "people/Barack Obama.jpg").same
        True
    """
    check_type(engine, Engine, "a mien.Engine first")
    labelled_paths = find_labeled_images(to_path(folder, "`folder`"))
    output_path = get_user_calibration_path(engine.pack) if output is None else to_path(output, "`output`")
    for _, image_path in labelled_paths:
        check_output_is_not_input(image_path, output_path)
    result = refit_scores(engine, *_sample_faces(LabelledDataset.from_images(engine, labelled_paths, progress)))
    save_calibration(output_path, result.model, compute_calibration_binding(engine.pack, engine.light))
    return replace(result, path=output_path)


def _sample_faces(dataset: LabelledDataset) -> tuple[list[Face], IntArray]:
    """Sample faces from `dataset` round-robin by person, and return them with consecutive person ids."""
    face_counts = Counter[int]()
    round_by_row = {}
    for row in np.random.default_rng(0).permutation(len(dataset.paths)):
        person_id = dataset.person_ids[row]
        if dataset.probes[row] and face_counts[person_id] < _MAX_FACES_PER_PERSON:
            face_counts[person_id] += 1
            round_by_row[row] = face_counts[person_id]
    rows = sorted(round_by_row, key=round_by_row.__getitem__)[:_MAX_FACE_COUNT]
    faces = [face for row in rows if (face := dataset.probes[row])]
    return faces, np.unique(dataset.person_ids[rows], return_inverse=True)[1]


def refit_scores(engine: Engine, faces: Sequence[FaceOrTemplate], person_ids: IntArray) -> CalibrationResult:
    """Refit the default score model of `engine`, which is also the prior, on `faces` with `person_ids` from 0."""
    person_count = len(set(person_ids))
    if person_count < MIN_PERSON_COUNT:
        raise MienError(f"Calibration requires faces of at least {MIN_PERSON_COUNT} people, got {person_count}.")
    prior = load_default_score_model(engine.pack, engine.device)
    templates = engine.templates(faces)
    cosines = templates.embeddings @ templates.embeddings.T
    covariates = compute_batched_covariates(prior, templates)

    def fit_subset(mask: BoolArray) -> ScoreModel:
        pair_weights = (person_ids[mask, None] < person_ids[mask]).astype(np.float32)
        regularization = 0.03 + 10 / len(set(person_ids[mask]))
        return refit_score_model(
            prior, cosines[mask][:, mask], covariates[mask], pair_weights, regularization=regularization
        )

    is_impostor = person_ids[:, None] != person_ids
    scores = prior.compute_scores(cosines, covariates, covariates)
    empirical_threshold = float(np.quantile(scores[is_impostor], 1 - DEFAULT_VERIFY_FMR, method="higher"))
    excess = max(empirical_threshold - compute_threshold(DEFAULT_VERIFY_FMR), 0)
    rate_before, _ = estimate_false_match_rate(scores - engine.pack.uncalibrated_margin, is_impostor, person_ids)
    rate_after, interval = estimate_false_match_rate(scores - excess, is_impostor, person_ids)
    conservative_result = CalibrationResult(
        prior.with_score_penalty(excess), person_count, len(faces), rate_before, rate_after, interval, loosened=False
    )

    # Two-fold cross-validation: each half of the people is scored by a model fitted on the other half.
    is_even_fold = person_ids % 2 == 0
    held_out_scores = np.where(
        is_even_fold,
        fit_subset(~is_even_fold).compute_scores(cosines, covariates, covariates),
        fit_subset(is_even_fold).compute_scores(cosines, covariates, covariates),
    )
    is_held_out_pair = is_impostor & (is_even_fold[:, None] == is_even_fold)
    for penalty in _CANDIDATE_PENALTIES:
        rate, interval = estimate_false_match_rate(held_out_scores - penalty, is_held_out_pair, person_ids)
        if rate <= conservative_result.rate_after:
            break
        if interval[1] <= DEFAULT_VERIFY_FMR:
            model = fit_subset(np.ones(len(faces), bool)).with_score_penalty(penalty)
            return replace(conservative_result, model=model, rate_after=rate, interval=interval, loosened=True)
    return conservative_result


def estimate_false_match_rate(
    scores: FloatArray, pair_mask: BoolArray, person_ids: IntArray
) -> tuple[float, tuple[float, float]]:
    """Return the false match rate at score 3 and its 95% Clopper-Pearson interval.

    Images of one person are not independent, so each pair of people is one trial. The effective number of trials
    decreases further if the rate varies between people.

    Args:
        scores: the (n, n) score matrix.
        pair_mask: the (n, n) mask of impostor pairs to count.
        person_ids: the person of each of the n faces, numbered from 0.
    """
    from scipy.stats import beta  # slow to import

    person_count = person_ids.max() + 1
    person_pair_ids = person_ids[:, None] * person_count + person_ids

    def count_by_person_pair(mask: BoolArray) -> IntArray:
        return np.bincount(person_pair_ids[mask], minlength=person_count**2).reshape(person_count, person_count)

    pair_counts = count_by_person_pair(pair_mask)
    accepted_counts = count_by_person_pair(pair_mask & (scores > compute_threshold(DEFAULT_VERIFY_FMR)))
    accepted_fractions = accepted_counts / np.maximum(pair_counts, 1)
    is_trial = pair_counts > 0
    rate = float(accepted_fractions[is_trial].mean())
    person_rates = accepted_fractions.sum(axis=1) / is_trial.sum(axis=1)
    variance = 4 * person_rates.var() / len(person_rates)
    trial_count = min(is_trial.sum() / 2, rate * (1 - rate) / variance if variance else np.inf)
    match_count = rate * trial_count
    non_match_count = (1 - rate) * trial_count
    lower_bound = float(beta.ppf(0.025, match_count, non_match_count + 1)) if rate else 0
    upper_bound = float(beta.ppf(0.975, match_count + 1, non_match_count))
    return rate, (lower_bound, upper_bound)
