import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mien.evaluation.metrics import DetCurve, bootstrap_intervals, compute_separation, get_measurable_rates


@given(st.integers(0, 10**6), st.sampled_from([1, 6]), st.floats(0, 5))
def test_det_curve_matches_definition(seed, decimals, gap):
    rng = np.random.default_rng(seed)
    genuine = rng.normal(gap, 1, 200).round(decimals)
    impostor = rng.normal(0, 1, 3000).round(decimals)
    curve = DetCurve.from_scores(genuine, impostor)
    thresholds = np.append(np.inf, np.unique(np.r_[genuine, impostor])[::-1])
    expected_fmr = (impostor >= thresholds[:, None]).mean(axis=1)
    expected_fnmr = (genuine < thresholds[:, None]).mean(axis=1)
    np.testing.assert_allclose([curve.fmr, curve.fnmr], [expected_fmr, expected_fnmr], atol=1e-12)
    for rate in (1e-2, 1e-3):
        assert curve.get_fnmr_at(rate) == pytest.approx(expected_fnmr[expected_fmr <= rate].min())
    crossing_index = np.argmax(expected_fmr >= expected_fnmr)
    assert expected_fnmr[crossing_index] - 1e-9 <= curve.equal_error_rate <= expected_fnmr[crossing_index - 1] + 1e-9


def test_undetected_face_is_rejected_at_every_threshold():
    genuine = np.array([5, 6, 7, -np.inf])
    impostor = np.array([0, 1, -np.inf])
    assert DetCurve.from_scores(genuine, impostor).get_fnmr_at(1) == 0.25
    assert compute_separation(genuine, impostor)["gap"] == 5.5


def test_measurable_rates_depend_on_impostor_count():
    assert [get_measurable_rates(pair_count) for pair_count in (299, 3000, 30_000)] == [
        [],
        [1e-2, 1e-3],
        [1e-2, 1e-3, 1e-4],
    ]


def test_intervals_contain_estimate_and_widen_with_correlated_errors():
    rng = np.random.default_rng(0)
    person_ids = np.repeat(np.arange(40), 50)
    impostor = rng.normal(0, 1, 2000)
    widths = []
    for genuine in (rng.normal(3, 1, 2000), rng.normal(3, 1, 40)[person_ids]):
        lower_bound, upper_bound = bootstrap_intervals(genuine, impostor, person_ids, person_ids)["fnmr@0.01"]
        assert lower_bound <= DetCurve.from_scores(genuine, impostor).get_fnmr_at(0.01) <= upper_bound
        widths.append(upper_bound - lower_bound)
    assert widths[1] > 1.5 * widths[0]
