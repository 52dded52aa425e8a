"""The score model: the impostor similarity distribution of a pair of faces, conditioned on their covariates.

A face's covariates are its conditions, its quality, and its similarity to a cohort of impostors. Two bilinear forms
in the covariates of a pair predict the similarities at false match rates 1e-2 and 1e-3 (scores 2 and 3), which fix the
scale of the pair's score. Further terms account for what the pair shares: a cohort neighbourhood, a degradation, and a
capture style, which is what one camera gives every face in front of it.

A step is the increase in similarity from score 2 to score 3, and step 0 is score 2. The impostor distribution is taken
to have a normal tail only as far as the model's data validates it. Beyond that a step adds one point, which is
conservative.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mien.arrays import FloatArray
from mien.errors import PackError
from mien.parallel import limit_blas_threads
from mien.recognition.template import TemplateBatch
from mien.types import STYLE_SIZE, Conditions

COVARIATE_NAMES = ("constant", *Conditions._fields, "quality", "cohort")
COHORT_TOP_K = 8
"""The number of nearest cohort members whose mean cosine is a face's "cohort" covariate."""
NEIGHBOURHOOD_SIZE = 24
"""The number of nearest cohort members whose mean position is a face's local mean."""
FACE_BATCH_SIZE = 1000
SCORE_BATCH_SIZE = 4_000_000

_STYLE_COLUMNS = slice(len(COVARIATE_NAMES), len(COVARIATE_NAMES) + STYLE_SIZE)
_CAPTURE_COLUMNS = [COVARIATE_NAMES.index("turn"), COVARIATE_NAMES.index("quality")]
# These two were chosen among a few settings with `benchmarks.same_camera`, `.accuracy` and `.naming`.
_STYLE_SIMILARITY_RANGE = (0.5, 0.85)
_CAPTURE_TOLERANCES = np.array([0.35, 0.2], np.float32)

# An interpolation table between scores and steps under a normal tail.
_TABLE_SCORES = np.append(np.geomspace(1e-5, 1, 50, endpoint=False), np.arange(10, 61) / 10)
_TABLE_Z_VALUES = np.array([-NormalDist().inv_cdf(10**-score) for score in _TABLE_SCORES])
_Z_AT_SCORE_2, _Z_AT_SCORE_3 = np.interp([2, 3], _TABLE_SCORES, _TABLE_Z_VALUES)
_TABLE_STEPS = (_TABLE_Z_VALUES - _Z_AT_SCORE_2) / (_Z_AT_SCORE_3 - _Z_AT_SCORE_2)

type Covariates = NDArray[Any]
"""One row per face: `COVARIATE_NAMES`, its style, its local mean. Other packages only select, join and store rows."""
type ProductFunction = Callable[[FloatArray, FloatArray], FloatArray]
"""`np.inner` for all pairs of two sets of rows, or `np.vecdot` for corresponding rows."""


def steps_to_scores(steps: FloatArray, normal_tail_limit: float) -> FloatArray:
    """Convert `steps` to scores: by a normal tail up to the score `normal_tail_limit`, and linearly above it."""
    normal_steps = np.minimum(steps, np.interp(normal_tail_limit, _TABLE_SCORES, _TABLE_STEPS))
    return np.asarray(np.interp(normal_steps, _TABLE_STEPS, _TABLE_SCORES) + (steps - normal_steps), np.float32)


def scores_to_steps(scores: FloatArray, normal_tail_limit: float = 3) -> FloatArray:
    """Convert `scores` to steps: the inverse of `steps_to_scores` with the same `normal_tail_limit`."""
    normal_scores = np.minimum(scores, normal_tail_limit)
    return np.asarray(np.interp(normal_scores, _TABLE_SCORES, _TABLE_STEPS) + (scores - normal_scores))


def fisher_z(cosines: FloatArray) -> FloatArray:
    """Return the Fisher z-transform of `cosines`, under which impostor distributions have tails of one shape."""
    return np.arctanh(np.clip(cosines, -0.9999, 0.9999))


def get_named_covariates(covariates: Covariates) -> FloatArray:
    """Return the columns of `covariates` that `COVARIATE_NAMES` lists."""
    return covariates[:, : len(COVARIATE_NAMES)]


def _get_local_means(covariates: Covariates) -> FloatArray:
    return covariates[:, _STYLE_COLUMNS.stop :]


def compute_style_match(product: ProductFunction, probes: Covariates, references: Covariates) -> FloatArray:
    """Return 1 where `probes` and `references` have the same style, head turn and quality, and 0 if one differs.

    It saturates, because one person's images are closer in style than two people's are, and must not pay for that.
    """
    unrelated, identical = _STYLE_SIMILARITY_RANGE
    similarities = product(probes[:, _STYLE_COLUMNS], references[:, _STYLE_COLUMNS])
    style_match = np.clip((similarities - unrelated) / (identical - unrelated), 0, 1)
    probe_positions = probes[:, _CAPTURE_COLUMNS] / _CAPTURE_TOLERANCES
    reference_positions = references[:, _CAPTURE_COLUMNS] / _CAPTURE_TOLERANCES
    return np.asarray(style_match * _compute_gaussian_kernel(product, probe_positions, reference_positions))


def _compute_gaussian_kernel(product: ProductFunction, a: FloatArray, b: FloatArray) -> FloatArray:
    """Return exp(-|a - b|² / 2) for the pairs of rows of `a` and `b` that `product` forms."""
    # One product gives the negative squared distance: 2ab - aa - bb.
    left = np.column_stack([2 * a, -np.vecdot(a, a), -np.ones_like(a[:, 0])])
    right = np.column_stack([b, np.ones_like(b[:, 0]), np.vecdot(b, b)])
    return np.asarray(np.exp(product(left, right) / 2))


@dataclass(frozen=True)
class Cohort:
    """Averaged impostor embeddings of all ages, from clean and degraded images.

    An embedder discriminates some populations less well than others, and infants least of all. Such faces have the
    same cohort neighbours, so the inner product of two local means (their affinity) measures similarity that carries
    no evidence of identity.

    Attributes:
        members: (k, d) unit vectors.
        positions: (k, r) projections of the members on the cohort's principal axes.
        affinity_threshold: the affinity up to which no discount applies.
        discount: the similarity subtracted per unit of affinity above `affinity_threshold`.
    """

    members: FloatArray
    positions: FloatArray
    affinity_threshold: float = 0
    discount: float = 0

    def compute_covariates(self, templates: TemplateBatch, cosines: FloatArray) -> Covariates:
        """Return the covariates of `templates`, given their (n, k) `cosines` with the members."""
        neighbour_count = min(NEIGHBOURHOOD_SIZE, len(self.members))
        neighbour_indices = np.argpartition(cosines, -neighbour_count, axis=1)[:, -neighbour_count:]
        top_cosines = np.sort(np.take_along_axis(cosines, neighbour_indices, axis=1))[:, -COHORT_TOP_K:]
        columns = [
            np.ones(len(templates)),
            templates.conditions,
            templates.quality,
            fisher_z(top_cosines.mean(axis=1)),
            templates.styles,
            self.positions[neighbour_indices].mean(axis=1),
        ]
        return np.column_stack(columns).astype(np.float32)

    def compute_affinities(self, product: ProductFunction, probes: Covariates, references: Covariates) -> FloatArray:
        """Return the `product` of the local means of `probes` and `references`, in excess of the threshold."""
        affinities = product(_get_local_means(probes), _get_local_means(references))
        return np.asarray(np.maximum(affinities - self.affinity_threshold, 0))

    def compute_similarities(
        self, product: ProductFunction, cosines: FloatArray, probes: Covariates, references: Covariates
    ) -> FloatArray:
        """Return the z-transformed `cosines`, discounted by the affinities of `probes` and `references`."""
        return fisher_z(cosines) - self.discount * self.compute_affinities(product, probes, references)


@dataclass(frozen=True)
class ScoreModel:
    """Maps the cosine similarity and the covariates of a pair of faces to a score. t is `len(COVARIATE_NAMES)`.

    In every method, `probes` and `references` are covariate rows, and `product` selects how they are paired.

    Attributes:
        cohort: the impostor cohort.
        level: the (t, t) bilinear form for the similarity at score 2.
        log_step: the (t, t) bilinear form for the logarithm of the step.
        degradation_axes: (t, t): one column per degradation, mapping covariates to 0 at its onset and 1 when severe.
        margins: (t,): the steps subtracted for each severe degradation that both faces have.
        degradation_precisions: (t,): the inverse spread, on each axis, of images that have the same degradation.
        style_margins: (t,): like `margins`, for faces with the same capture style. The first applies to all of them.
        constant_margin: the steps subtracted from every pair.
        normal_tail_limit: the score up to which the impostor tail is known to be normal.
    """

    cohort: Cohort
    level: FloatArray
    log_step: FloatArray
    degradation_axes: FloatArray
    margins: FloatArray
    degradation_precisions: FloatArray
    style_margins: FloatArray
    constant_margin: float = 0
    normal_tail_limit: float = 3

    def with_score_penalty(self, penalty: float) -> Self:
        """Return a model under which a pair scores 3 where this model gives 3 + `penalty`."""
        steps = float(scores_to_steps(np.array(3 + penalty), self.normal_tail_limit)) - 1
        return replace(self, constant_margin=self.constant_margin + steps)

    def compute_covariates(self, templates: TemplateBatch) -> Covariates:
        """Return the covariates of `templates`. This searches the cohort, so callers cache the result."""
        actual_size = templates.embeddings.shape[1]
        expected_size = self.cohort.members.shape[1]
        if actual_size != expected_size:
            raise PackError(
                f"The calibration is for embeddings of {expected_size} dimensions, got {actual_size}; "
                "run `mien calibrate` again."
            )
        return self.cohort.compute_covariates(templates, templates.embeddings @ self.cohort.members.T)

    def compute_scores(self, cosines: FloatArray, probes: Covariates, references: Covariates) -> FloatArray:
        """Return (n, m) scores from the (n, m) `cosines` of n `probes` and m `references`."""
        return steps_to_scores(self.compute_steps(np.inner, cosines, probes, references), self.normal_tail_limit)

    def compute_paired_scores(self, cosines: FloatArray, probes: Covariates, references: Covariates) -> FloatArray:
        """Return (n,) scores from the (n,) `cosines` of corresponding rows of `probes` and `references`."""
        return steps_to_scores(self.compute_steps(np.vecdot, cosines, probes, references), self.normal_tail_limit)

    def compute_steps(
        self, product: ProductFunction, cosines: FloatArray, probes: Covariates, references: Covariates
    ) -> FloatArray:
        """Return `cosines` normalised to the scale that is 0 at score 2 and 1 at score 3."""
        named_probes = get_named_covariates(probes)
        named_references = get_named_covariates(references)
        level = product(named_probes @ self.level, named_references)
        log_step = product(named_probes @ self.log_step, named_references)
        excess = self.cohort.compute_similarities(product, cosines, probes, references) - level
        return np.asarray(excess / np.exp(log_step) - self.compute_margin(product, probes, references))

    def compute_margin(self, product: ProductFunction, probes: Covariates, references: Covariates) -> FloatArray:
        """Return the steps subtracted from each pair of `probes` and `references`."""
        probe_degradations = self.compute_degradations(probes)
        reference_degradations = self.compute_degradations(references)
        degradation_margin = product(probe_degradations * self.margins, reference_degradations)
        degradation_margin *= self.compute_degradation_similarity(product, probes, references)
        style_margin = product(probe_degradations * self.style_margins, reference_degradations)
        style_margin *= compute_style_match(product, probes, references)
        return np.asarray(self.constant_margin + degradation_margin + style_margin)

    def compute_degradations(self, covariates: Covariates) -> FloatArray:
        """Return the (n, t) severity, 0..1, of each degradation for each row of `covariates`."""
        return np.asarray(np.clip(get_named_covariates(covariates) @ self.degradation_axes, 0, 1))

    def compute_degradation_similarity(
        self, product: ProductFunction, probes: Covariates, references: Covariates
    ) -> FloatArray:
        """Return a Gaussian kernel that is near 1 where `probes` and `references` are degraded identically."""
        scaled_axes = self.degradation_axes * self.degradation_precisions
        probe_positions = get_named_covariates(probes) @ scaled_axes
        return _compute_gaussian_kernel(product, probe_positions, get_named_covariates(references) @ scaled_axes)


def compute_batched_covariates(model: ScoreModel, templates: TemplateBatch) -> Covariates:
    """Return one covariate row of `model` per template, in bounded memory. `templates` must be non-empty."""
    starts = range(0, len(templates), FACE_BATCH_SIZE)
    return np.concatenate([model.compute_covariates(templates[start : start + FACE_BATCH_SIZE]) for start in starts])


@limit_blas_threads()
def compute_score_matrix(
    model: ScoreModel,
    probes: TemplateBatch,
    references: TemplateBatch,
    reference_covariates: Covariates | None = None,
) -> FloatArray:
    """Score every probe against every reference, in blocks that bound the temporary memory.

    Args:
        model: the score model.
        probes, references: n and m templates.
        reference_covariates: the covariates of `references`, if the caller has cached them.

    Returns:
        An (n, m) float32 array.
    """
    scores = np.zeros((len(probes), len(references)), np.float32)
    if not scores.size:
        return scores
    probe_covariates = compute_batched_covariates(model, probes)
    if reference_covariates is None:
        reference_covariates = compute_batched_covariates(model, references)
    rows_per_block = max(1, SCORE_BATCH_SIZE // len(references))
    for start in range(0, len(probes), rows_per_block):
        rows = slice(start, start + rows_per_block)
        cosines = probes.embeddings[rows] @ references.embeddings.T
        scores[rows] = model.compute_scores(cosines, probe_covariates[rows], reference_covariates)
    return scores
