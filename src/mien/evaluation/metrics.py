"""Error rates from genuine and impostor scores. A pair with an undetected face scores minus infinity."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mien.arrays import FloatArray, IntArray

REPORTED_FMRS = (1e-2, 1e-3, 1e-4)
_MIN_FALSE_MATCHES = 3  # a rate that corresponds to fewer false matches is not reported
_BOOTSTRAP_SAMPLE_COUNT = 300


@dataclass(frozen=True)
class DetCurve:
    """The false match rate and false non-match rate at each threshold, in descending order of threshold.

    A score equal to the threshold is accepted.
    """

    fmr: FloatArray
    fnmr: FloatArray

    @classmethod
    def from_scores(cls, genuine: FloatArray, impostor: FloatArray) -> Self:
        """Compute the exact curve of the non-empty `genuine` and `impostor` scores."""
        from sklearn.metrics import roc_curve  # slow to import

        # roc_curve requires finite scores. Minus infinity is never accepted, so its threshold is dropped.
        undetected_score = float(np.finfo(np.float32).min)
        scores = np.maximum(np.concatenate([genuine, impostor], dtype=float), undetected_score)
        fmr, true_match_rate, thresholds = roc_curve(
            np.arange(len(scores)) < len(genuine), scores, drop_intermediate=False
        )
        is_valid = thresholds > undetected_score
        return cls(fmr[is_valid], 1 - true_match_rate[is_valid])

    @classmethod
    def from_histograms(cls, genuine: FloatArray, impostor: FloatArray) -> Self:
        """Compute the curve from `genuine` and `impostor` counts per descending bin. The last bin is never accepted."""
        fmr = np.append(0, impostor[:-1].cumsum()) / impostor.sum()
        true_match_rate = np.append(0, genuine[:-1].cumsum()) / genuine.sum()
        return cls(fmr, 1 - true_match_rate)

    def get_fnmr_at(self, fmr: float) -> float:
        """Return the lowest false non-match rate whose false match rate is at most `fmr`."""
        return float(self.fnmr[np.searchsorted(self.fmr, fmr * (1 + 1e-9), "right") - 1])

    @property
    def equal_error_rate(self) -> float:
        """The interpolated rate at which both errors are equal."""
        return float(np.interp(0, self.fmr - self.fnmr, self.fnmr))


def get_measurable_rates(impostor_count: int) -> list[float]:
    """Return the reported false match rates that `impostor_count` pairs can resolve."""
    return [rate for rate in REPORTED_FMRS if impostor_count * rate >= _MIN_FALSE_MATCHES - 1e-9]


def compute_error_rates(curve: DetCurve, fmrs: list[float]) -> dict[str, float]:
    """Return the false non-match rate of `curve` at each of `fmrs`, and its equal error rate."""
    return {f"fnmr@{fmr:g}": curve.get_fnmr_at(fmr) for fmr in fmrs} | {"eer": curve.equal_error_rate}


def bootstrap_intervals(
    genuine: FloatArray, impostor: FloatArray, genuine_person_ids: IntArray, impostor_person_ids: IntArray
) -> dict[str, list[float]]:
    """Return a 95% bootstrap interval for each key of `compute_error_rates`.

    People are resampled instead of pairs, because the errors of one person's pairs are correlated.

    Args:
        genuine, impostor: the scores of the pairs.
        genuine_person_ids, impostor_person_ids: the probe's person for each pair, numbered from 0.
    """
    person_count = int(max(genuine_person_ids.max(), impostor_person_ids.max())) + 1
    tail_fractions = np.append(np.geomspace(1e-5, 1, 500), 0)
    quantiles = np.unique(np.quantile(impostor, 1 - tail_fractions, method="higher"))
    # Each threshold is just above an impostor score, so that ties are rejected, as on the exact curve.
    thresholds = np.nextafter(quantiles[np.isfinite(quantiles)], np.inf)
    rng = np.random.default_rng(0)
    weights = rng.multinomial(person_count, np.full(person_count, 1 / person_count), _BOOTSTRAP_SAMPLE_COUNT)
    genuine_histograms = weights @ _compute_histograms(genuine, thresholds, genuine_person_ids, person_count)
    impostor_histograms = weights @ _compute_histograms(impostor, thresholds, impostor_person_ids, person_count)
    fmrs = get_measurable_rates(len(impostor))
    samples = [
        compute_error_rates(DetCurve.from_histograms(genuine_counts, impostor_counts), fmrs)
        for genuine_counts, impostor_counts in zip(genuine_histograms, impostor_histograms, strict=True)
        if genuine_counts.any() and impostor_counts.any()
    ]
    intervals = {}
    for key in samples[0]:
        intervals[key] = np.quantile([sample[key] for sample in samples], [0.025, 0.975]).tolist()
    return intervals


def _compute_histograms(
    scores: FloatArray, thresholds: FloatArray, person_ids: IntArray, person_count: int
) -> FloatArray:
    """Count `scores` by `person_ids` between `thresholds`: shape (`person_count`, bins), highest bin first."""
    bin_count = len(thresholds) + 1
    bin_indices = bin_count - 1 - np.searchsorted(thresholds, scores, "right")
    counts = np.bincount(person_ids * bin_count + bin_indices, minlength=person_count * bin_count)
    return counts.reshape(person_count, bin_count).astype(float)


def compute_separation(genuine: FloatArray, impostor: FloatArray) -> dict[str, float]:
    """Return the difference of means and the standard deviations of the finite `genuine` and `impostor` values."""
    genuine = genuine[np.isfinite(genuine)]
    impostor = impostor[np.isfinite(impostor)]
    if not (len(genuine) and len(impostor)):
        return {}
    return {
        "gap": float(genuine.mean() - impostor.mean()),
        "genuine_deviation": float(genuine.std()),
        "impostor_deviation": float(impostor.std()),
    }
