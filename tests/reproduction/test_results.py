from itertools import product

import numpy as np
import pytest

from mien.evaluation.metrics import DetCurve
from mien.reproduction.low_light import _describe_enhancements, _Trials
from mien.reproduction.report import write_report
from mien.reproduction.results import Reproduction, Table, describe_effect

TABLE = Table("Rates", ["count", "rate"], {"Mien": [7, 12.34]}, {"ICA": [None, 98.6]}, ["A finding."])


def test_table_formats_counts_rates_and_paper_rows():
    assert TABLE.format_lines() == [
        "Rates",
        "",
        "|            | count | rate |",
        "| ---------- | ----- | ---- |",
        "| Mien       |     7 | 12.3 |",
        "| paper: ICA |     - | 98.6 |",
        "",
        "A finding.",
    ]


@pytest.mark.parametrize(
    ("win_count", "loss_count", "expected"),
    [
        (6, 0, "A is better than B: 60.0% against 0.0%."),
        (0, 6, "A is worse than B: 0.0% against 60.0%."),
        (5, 0, "A does not differ significantly from B: 50.0% against 0.0%."),  # p = 0.0625
        (0, 0, "A does not differ significantly from B: 0.0% against 0.0%."),
    ],
)
def test_describe_effect_applies_sign_test(win_count, loss_count, expected):
    assert describe_effect("A", "B", np.arange(10) < win_count, np.arange(10)[::-1] < loss_count) == expected


@pytest.mark.parametrize("fmr", [1e-2, 1e-3])
def test_accepted_pairs_agree_with_det_curve(fmr):
    rng = np.random.default_rng(0)
    trials = _Trials(np.append(rng.normal(3, 1, 500), -np.inf), rng.normal(0, 1, 4000))
    assert 1 - trials.get_accepted(fmr).mean() == pytest.approx(DetCurve.from_scores(*trials).get_fnmr_at(fmr))


def test_findings_compare_each_light_mode_with_its_baseline():
    accepted_counts = {"off": 0, "published": 10, "auto": 20}
    trials = {
        (stops, mode): _Trials(np.where(np.arange(20) < count, 1, -np.inf), np.zeros(300))
        for stops, (mode, count) in product((0, 6, 8), accepted_counts.items())
    }
    assert _describe_enhancements(trials, 0.01)[-2:] == [
        "8 stops under, the published method is better than no enhancement: "
        "50.0% against 0.0% accepted at an FMR of 0.01.",
        "8 stops under, Mien's default is better than the published method: "
        "100.0% against 50.0% accepted at an FMR of 0.01.",
    ]


def test_report_escapes_text(tmp_path):
    write_report(tmp_path / "report.html", Reproduction("Title", "<script>data", "paper", [TABLE], []))
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;script&gt;data" in page
    assert "<script" not in page
