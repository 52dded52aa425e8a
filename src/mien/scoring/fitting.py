"""Fitting a score model by quantile regression over impostor pairs. SciPy is imported lazily, for start-up time."""

from dataclasses import dataclass, replace

import numpy as np

from mien.arrays import BoolArray, FloatArray, IntArray
from mien.detection.quality import BASELINE_CONDITIONS
from mien.recognition.template import TemplateBatch
from mien.scoring.calibration import quantize_cohort
from mien.scoring.model import (
    COVARIATE_NAMES,
    Cohort,
    Covariates,
    ScoreModel,
    compute_style_match,
    fisher_z,
    get_named_covariates,
)

NO_SHARED_DEGRADATION = -1
CAUTIOUS_SHARED_FMR = 5e-5  # pooled over all degradations, of which a few cause most false matches

_COVARIATE_COUNT = len(COVARIATE_NAMES)
_COHORT_COLUMN = COVARIATE_NAMES.index("cohort")
_QUALITY_COLUMN = COVARIATE_NAMES.index("quality")
_SAME_POPULATION_WEIGHT = 0.45  # the people at one door or in one album often come from one population
_COHORT_AXIS_COUNT = 16
_AFFINITY_QUANTILE = 0.7  # at 0.9 the discount misses adult look-alikes (`training.groups`); at 0.5 its fit is unstable
_LEVEL_FMR = 1e-2  # score 2
_STEP_FMR = 1e-3  # score 3
_MARGIN_REGULARIZATION = 0.005
_STEP_REGULARIZATION_FACTOR = 30  # the step depends on a tenth as many pairs, and on their most atypical faces
# The other conditions are properties of the face, and vary freely under one light source or one watermark.
_IS_IMAGE_COVARIATE = np.isin(COVARIATE_NAMES, ["noise", "blur", "quality"])
_DEGRADATION_KERNEL_WIDTH = 4  # standard deviations; at 2.5, 2% of impostors are named in `benchmarks.naming`
_PINBALL_SMOOTHING = 0.004  # the half-width of the loss's rounded corner, in units of similarity
_TAIL_FRACTION = 0.06
_MAX_TAIL_PAIRS = 500_000
_SAMPLED_PAIR_COUNT = 200_000


@dataclass(frozen=True)
class ImpostorSet:
    """n labelled faces, whose pairs of different people are the impostor pairs.

    Attributes:
        faces: the templates.
        person_ids: (n,) identity labels.
        population_ids: (n,) labels of groups of similar-looking people, such as children of one age.
        degradation_ids: (n,) labels of identically degraded images, or `NO_SHARED_DEGRADATION`.
        shared_fmr: the false match rate at score 3 that the margins aim for within those groups; one, or (n,).
    """

    faces: TemplateBatch
    person_ids: IntArray
    population_ids: IntArray
    degradation_ids: IntArray
    shared_fmr: float | FloatArray = CAUTIOUS_SHARED_FMR

    def get_pair_mask(self, labels: IntArray) -> BoolArray:
        """Return the (n, n) mask of the impostor pairs that have equal `labels`, with each pair marked once."""
        return np.asarray((labels[:, None] == labels) & (self.person_ids[:, None] < self.person_ids))

    def select(self, mask: BoolArray) -> ImpostorSet:
        """Return the faces where the (n,) `mask` is True."""
        shared_fmr = np.broadcast_to(self.shared_fmr, mask.shape)[mask]
        return ImpostorSet(
            self.faces[mask], self.person_ids[mask], self.population_ids[mask], self.degradation_ids[mask], shared_fmr
        )


def fit_score_model(
    members: FloatArray, impostors: ImpostorSet, *, regularization: float, same_person_mask: BoolArray | None = None
) -> ScoreModel:
    """Fit a score model from scratch.

    Args:
        members: the (k, d) embeddings of the cohort.
        impostors: n labelled faces.
        regularization: the L2 penalty that shrinks the bilinear forms towards constants.
        same_person_mask: (n, k), True where a member derives from the face's own person and must be ignored.
    """
    embeddings = impostors.faces.embeddings
    members = quantize_cohort(members)
    centered_members = members - members.mean(axis=0)
    principal_axes = np.linalg.eigh(centered_members.T @ centered_members).eigenvectors[:, -_COHORT_AXIS_COUNT:]
    cohort = Cohort(members, centered_members @ principal_axes)

    cohort_cosines = embeddings @ members.T
    if same_person_mask is not None:
        cohort_cosines = np.where(same_person_mask, -1, cohort_cosines)
    covariates = cohort.compute_covariates(impostors.faces, cohort_cosines)
    degradation_axes = _fit_degradation_axes(get_named_covariates(covariates))

    # The groups that share a degradation serve only the margins. In the forms, their many poor faces would outweigh
    # the pairs of good images, in which look-alikes are most alike.
    is_shared = impostors.degradation_ids != NO_SHARED_DEGRADATION
    independent = impostors.select(~is_shared)
    cosines = independent.faces.embeddings @ independent.faces.embeddings.T
    cohort = _fit_discount(cohort, cosines, covariates[~is_shared], independent)
    zeros = np.zeros((_COVARIATE_COUNT, _COVARIATE_COUNT), np.float32)
    model = refit_score_model(
        ScoreModel(cohort, zeros, zeros, degradation_axes, zeros[0], zeros[0], zeros[0]),
        cosines,
        covariates[~is_shared],
        _compute_pair_weights(independent),
        regularization=regularization,
        is_prior=False,
    )
    return _fit_margins(model, covariates[is_shared], impostors.select(is_shared)) if is_shared.any() else model


def _compute_pair_weights(impostors: ImpostorSet) -> FloatArray:
    """Return (n, n) weights: a mixture of all pairs of `impostors`, and those within each population."""
    impostor_mask = impostors.person_ids[:, None] < impostors.person_ids
    population_mask = impostors.get_pair_mask(impostors.population_ids)
    _, population_indices, face_counts = np.unique(impostors.population_ids, return_inverse=True, return_counts=True)
    pair_counts = np.maximum(np.bincount(population_indices, population_mask.sum(axis=1)), 1)
    # A population weighs as much as its faces, so that a small one's few pairs cannot dominate the tail.
    pair_weights = _SAME_POPULATION_WEIGHT * face_counts / face_counts.sum() / pair_counts
    population_weights = pair_weights[population_indices, None].astype(np.float32)
    uniform_weight = np.float32((1 - _SAME_POPULATION_WEIGHT) / impostor_mask.sum())
    return np.asarray(impostor_mask * uniform_weight + population_mask * population_weights)


def _fit_discount(cohort: Cohort, cosines: FloatArray, covariates: Covariates, impostors: ImpostorSet) -> Cohort:
    """Return `cohort` with the slope of the tail similarity of `impostors`, within populations, on their affinity."""
    from scipy.optimize import minimize_scalar

    rows, columns = np.nonzero(impostors.get_pair_mask(impostors.population_ids))
    similarities = fisher_z(cosines[rows, columns])
    affinities = cohort.compute_affinities(np.vecdot, covariates[rows], covariates[columns])
    population_ids = impostors.population_ids[rows]
    populations = np.unique(population_ids)
    quantiles = [np.quantile(affinities[population_ids == label], _AFFINITY_QUANTILE) for label in populations]
    threshold = float(np.median(quantiles))
    if len(populations) < 2:
        return replace(cohort, affinity_threshold=threshold, discount=0.0)
    excess = np.maximum(affinities - threshold, 0)
    weights = np.full(len(rows), 1 / len(rows))

    def compute_loss(discount: float) -> float:
        discounted = similarities - discount * excess
        return _compute_pinball_loss(discounted - np.quantile(discounted, 1 - _LEVEL_FMR), weights, _LEVEL_FMR)[0]

    max_discount = 10 * similarities.std() / max(float(affinities.std()), 1e-9)
    result = minimize_scalar(compute_loss, bounds=(0, max_discount), options={"xatol": max_discount / 200})
    return replace(cohort, affinity_threshold=threshold, discount=float(result.x))


def _fit_degradation_axes(covariates: FloatArray) -> FloatArray:
    """Return `ScoreModel.degradation_axes` for the named `covariates`.

    A condition is a degradation above `BASELINE_CONDITIONS`. Unmeasured degradations show in the quality and cohort
    covariates. A loss of quality counts only as far as noise, pose and occlusion do not explain it, because those vary
    between images.
    """
    axes = np.eye(_COVARIATE_COUNT, dtype=np.float32)
    axes[0, 1:_QUALITY_COLUMN] = np.negative(BASELINE_CONDITIONS)
    coefficients = np.linalg.lstsq(covariates[:, :_QUALITY_COLUMN], covariates[:, _QUALITY_COLUMN])[0]
    is_excluded = np.isin(COVARIATE_NAMES[:_QUALITY_COLUMN], ["blur", "shadow"])
    axes[:_QUALITY_COLUMN, _QUALITY_COLUMN] = np.where(is_excluded, 0, coefficients)
    axes[_QUALITY_COLUMN, _QUALITY_COLUMN] = -1
    for column, quantiles in ((_QUALITY_COLUMN, (0.55, 0.85)), (_COHORT_COLUMN, (0.75, 0.99))):
        onset, severe = np.quantile(covariates @ axes[:, column], quantiles)
        axes[0, column] -= onset
        axes[:, column] /= max(severe - onset, 0.05)
    return axes


def _fit_margins(model: ScoreModel, covariates: Covariates, impostors: ImpostorSet) -> ScoreModel:
    """Return `model` with margins for `impostors` that share a degradation, which raises their similarity."""
    from scipy.optimize import Bounds, minimize

    rows, columns = np.nonzero(impostors.get_pair_mask(impostors.degradation_ids))
    cosines = np.vecdot(impostors.faces.embeddings[rows], impostors.faces.embeddings[columns])
    probes = covariates[rows]
    references = covariates[columns]
    spreads = (get_named_covariates(probes - references) @ model.degradation_axes).std(axis=0)
    model = replace(model, degradation_precisions=_IS_IMAGE_COVARIATE / (_DEGRADATION_KERNEL_WIDTH * spreads + 1e-3))
    excess_steps = model.compute_steps(np.vecdot, cosines, probes, references) - 1
    kernel = model.compute_degradation_similarity(np.vecdot, probes, references)
    shared_degradations = model.compute_degradations(probes) * model.compute_degradations(references)
    style_match = compute_style_match(np.vecdot, probes, references)
    features = np.hstack([shared_degradations * kernel[:, None], shared_degradations * style_match[:, None]])
    features[:, 0] = 0  # a constant margin would also penalise clean images
    weights = np.full(len(rows), 1 / len(rows))
    tail_rates = np.broadcast_to(impostors.shared_fmr, impostors.person_ids.shape)[rows]
    step_size = 10 * _PINBALL_SMOOTHING

    def compute_loss(margins: FloatArray) -> tuple[float, FloatArray]:
        residuals = (excess_steps - features @ margins) * step_size
        loss, gradient = _compute_pinball_loss(residuals, weights, tail_rates)
        penalty = _MARGIN_REGULARIZATION * margins
        return loss / step_size + float(penalty @ margins), gradient @ features + 2 * penalty

    initial_margins = np.zeros(features.shape[1])
    result = minimize(compute_loss, initial_margins, jac=True, method="L-BFGS-B", bounds=Bounds(0, np.inf))
    margins, style_margins = np.split(result.x.astype(np.float32), 2)
    return replace(model, margins=margins, style_margins=style_margins)


def refit_score_model(
    model: ScoreModel,
    cosines: FloatArray,
    covariates: Covariates,
    weights: FloatArray,
    *,
    regularization: float,
    is_prior: bool = True,
) -> ScoreModel:
    """Return a copy of a model with refitted bilinear forms.

    Args:
        model: supplies the cohort and the margins.
        cosines: the (n, n) cosine similarities of the faces.
        covariates: the n covariate rows of the faces.
        weights: the (n, n) pair weights, 0 for pairs that are not impostor pairs.
        regularization: the L2 penalty on the change of the forms.
        is_prior: shrink towards the forms of `model` if True, and towards constants if False.
    """
    from scipy.optimize import minimize

    similarities = model.cohort.compute_similarities(np.inner, cosines, covariates, covariates)
    covariates = get_named_covariates(covariates)
    rows, columns, weights = _sample_pairs(similarities, covariates[:, _COHORT_COLUMN], weights)
    similarities = similarities[rows, columns]

    # The optimisation runs on centred covariates, where it is well conditioned.
    basis = np.eye(_COVARIATE_COUNT, dtype=np.float32)
    basis[0, 1:] = -covariates[:, 1:].mean(axis=0)
    basis[:, _COHORT_COLUMN] /= covariates[:, _COHORT_COLUMN].std() * 3 + 1e-3
    centered_covariates = covariates @ basis
    left = centered_covariates[rows]
    right = centered_covariates[columns]

    initial_forms = np.stack([model.level, model.log_step]) if is_prior else _fit_constant_forms(similarities, weights)
    initial_level = np.vecdot(covariates[rows] @ initial_forms[0], covariates[columns])
    initial_log_step = np.vecdot(covariates[rows] @ initial_forms[1], covariates[columns])
    similarities -= np.exp(initial_log_step) * model.compute_margin(np.vecdot, covariates[rows], covariates[columns])
    mean_step = float(np.exp(initial_log_step).mean())
    penalty = np.full((2, _COVARIATE_COUNT, _COVARIATE_COUNT), regularization)
    penalty[1] *= _STEP_REGULARIZATION_FACTOR
    penalty[:, 0, 0] *= is_prior

    def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        delta = _to_symmetric_forms(parameters)
        level = initial_level + mean_step * np.vecdot(left @ delta[0], right)
        step = np.exp(np.minimum(initial_log_step + np.vecdot(left @ delta[1], right), 1))
        low_loss, low_gradient = _compute_pinball_loss(similarities - level, weights, _LEVEL_FMR)
        high_loss, high_gradient = _compute_pinball_loss(similarities - (level + step), weights, _STEP_FMR)
        level_gradient = (left.T * (low_gradient + high_gradient)) @ right
        step_gradient = (left.T * (high_gradient * step / mean_step)) @ right
        gradient = _to_symmetric_forms(np.stack([level_gradient, step_gradient]))
        loss = (low_loss + high_loss) / mean_step + (penalty * delta**2).sum()
        return float(loss), (gradient + 2 * penalty * delta).ravel().astype(float)

    result = minimize(
        compute_loss, np.zeros(penalty.size), jac=True, method="L-BFGS-B", options={"maxfun": 120, "ftol": 1e-5}
    )
    delta = basis @ _to_symmetric_forms(result.x) @ basis.T
    level, log_step = (initial_forms + np.stack([mean_step * delta[0], delta[1]])).astype(np.float32)
    return replace(model, level=level, log_step=log_step)


def _to_symmetric_forms(parameters: FloatArray) -> FloatArray:
    """Reshape `parameters` to two symmetric matrices, for the level and the log step."""
    matrices = parameters.reshape(2, _COVARIATE_COUNT, _COVARIATE_COUNT).astype(np.float32)
    return (matrices + matrices.swapaxes(1, 2)) / 2


def _sample_pairs(
    similarities: FloatArray, cohort_similarities: FloatArray, weights: FloatArray
) -> tuple[IntArray, IntArray, FloatArray]:
    """Importance-sample the pairs with nonzero `weights`, and return their rows, columns and corrected weights.

    Every pair in the upper tail of `similarities`, relative to the faces' `cohort_similarities`, is included.
    """
    rows, columns = np.nonzero(weights)
    excess = similarities[rows, columns] - (cohort_similarities[rows] + cohort_similarities[columns]) / 2
    tail_threshold = np.quantile(excess, 1 - min(_TAIL_FRACTION, _MAX_TAIL_PAIRS / len(rows)))
    probabilities = np.where(excess > tail_threshold, 1, min(1, _SAMPLED_PAIR_COUNT / len(rows)))
    is_sampled = np.random.default_rng(0).random(len(rows)) < probabilities
    rows = rows[is_sampled]
    columns = columns[is_sampled]
    sample_weights = weights[rows, columns] / probabilities[is_sampled]
    return rows, columns, (sample_weights / sample_weights.sum()).astype(np.float32)


def _fit_constant_forms(similarities: FloatArray, weights: FloatArray) -> FloatArray:
    """Return level and log-step forms that ignore the covariates, from the `weights`-weighted `similarities`."""
    quantiles = [1 - _LEVEL_FMR, 1 - _STEP_FMR]
    low, high = np.quantile(similarities, quantiles, weights=weights.astype(float), method="inverted_cdf")
    forms = np.zeros((2, _COVARIATE_COUNT, _COVARIATE_COUNT), np.float32)
    forms[0, 0, 0] = low
    forms[1, 0, 0] = np.log(max(high - low, 1e-3))
    return forms


def _compute_pinball_loss(
    residuals: FloatArray, weights: FloatArray, tail_rate: float | FloatArray
) -> tuple[float, FloatArray]:
    """Return the smoothed pinball loss, and its gradient with respect to the predictions.

    The loss is minimal when the positive `residuals` carry the fraction `tail_rate` of `weights`.
    """
    ramp = np.clip(residuals / np.float32(2 * _PINBALL_SMOOTHING) + np.float32(0.5), 0, 1)
    hinge = ramp * (residuals + np.float32(_PINBALL_SMOOTHING) * (1 - ramp))
    loss = ((hinge / np.float32(tail_rate) - residuals) * weights).sum(dtype=float)
    return float(loss), (1 - ramp / np.float32(tail_rate)) * weights
