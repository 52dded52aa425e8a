"""Write an evaluation as one self-contained HTML page."""

from pathlib import Path
from typing import Any

import numpy as np

from mien.arrays import IntArray
from mien.evaluation.metrics import DetCurve
from mien.evaluation.plots import create_axes, encode_plot
from mien.evaluation.summary import format_summary
from mien.evaluation.trials import LabelledDataset, Trials
from mien.io.files import StrPath, format_path
from mien.io.html import encode_image_data_url, write_html_page
from mien.scoring.thresholds import DEFAULT_VERIFY_FMR, compute_threshold

_MAX_DISPLAYED_PAIRS = 12


def write_report(path: StrPath, summary: dict[str, Any], dataset: LabelledDataset, trials: Trials) -> None:
    """Write `summary`, plots of `trials`, and the hardest pairs of `dataset` to `path`."""
    plots = {"DET curve": _plot_det_curve(trials), "Histograms of scores": _plot_histograms(trials)}
    if summary["identification"]:
        plots["CMC curve"] = _plot_cmc_curve(summary["identification"]["rank"])
    order = np.argsort(trials.scores)
    hardest_pairs = {
        "Highest-scoring pairs of two people": _describe_pairs(dataset, trials, order[~trials.same[order]][::-1]),
        "Lowest-scoring pairs of one person": _describe_pairs(dataset, trials, order[trials.same[order]]),
    }
    write_html_page(
        Path(__file__).with_suffix(".html"),
        path,
        title="Mien evaluation",
        summary=summary,
        table=format_summary(summary),
        plots=plots,
        hardest_pairs=hardest_pairs,
    )


def _describe_pairs(
    dataset: LabelledDataset, trials: Trials, pair_indices: IntArray
) -> list[tuple[str, list[tuple[str, str]]]]:
    """Return a caption and two (path, data URL) thumbnails from `dataset` for the first `pair_indices` of `trials`.

    Each image appears once, so that a single bad image does not fill the page.
    """
    descriptions: list[tuple[str, list[tuple[str, str]]]] = []
    used_rows = set[int]()
    for pair_index in pair_indices[: 100 * _MAX_DISPLAYED_PAIRS]:
        rows = [int(trials.probes[pair_index]), int(trials.references[pair_index])]
        if used_rows.isdisjoint(rows) and len(descriptions) < _MAX_DISPLAYED_PAIRS:
            used_rows.update(rows)
            score = trials.scores[pair_index]
            caption = f"score {score:.1f}" if np.isfinite(score) else "no face found"
            descriptions.append((caption, [_create_thumbnail(dataset, row) for row in rows]))
    return descriptions


def _create_thumbnail(dataset: LabelledDataset, row: int) -> tuple[str, str]:
    """Return the short path of image `row` of `dataset`, and its face as a data URL (empty if undetected)."""
    face = dataset.probes[row]
    short_path = format_path("/".join(dataset.paths[row].parts[-2:]))
    return short_path, encode_image_data_url(face.aligned) if face else ""


def _plot_det_curve(trials: Trials) -> str:
    curve = DetCurve.from_scores(trials.scores[trials.same], trials.scores[~trials.same])
    fmrs = np.geomspace(1 / max(int((~trials.same).sum()), 2), 1, 300)
    axes = create_axes("DET", "false-match rate", "false non-match rate")
    axes.loglog(fmrs, np.maximum([curve.get_fnmr_at(fmr) for fmr in fmrs], 0.5 / trials.same.sum()))
    return encode_plot(axes)


def _plot_histograms(trials: Trials) -> str:
    axes = create_axes("Scores", "score", "fraction of pairs")
    is_scored = np.isfinite(trials.scores)
    for label, mask in (("two people", ~trials.same), ("one person", trials.same)):
        counts, edges = np.histogram(np.minimum(trials.scores[mask & is_scored], 14), 56, (0, 14))
        axes.stairs(counts / mask.sum(), edges, fill=True, alpha=0.6, label=label)
    axes.axvline(compute_threshold(DEFAULT_VERIFY_FMR), color="black", linewidth=1, label="threshold")
    axes.set_yscale("log")
    axes.legend()
    return encode_plot(axes)


def _plot_cmc_curve(rank_accuracies: list[float]) -> str:
    axes = create_axes("CMC", "rank", "fraction of probes")
    axes.plot(range(1, len(rank_accuracies) + 1), rank_accuracies, marker=".")
    axes.locator_params(axis="x", integer=True)
    return encode_plot(axes)
