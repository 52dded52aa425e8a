"""Compute and format the metrics that `mien evaluate` reports."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mien.arrays import BoolArray
from mien.engine import Engine
from mien.errors import MienError
from mien.evaluation import metrics
from mien.evaluation.trials import LabelledDataset, Trials
from mien.scoring.thresholds import DEFAULT_IDENTIFY_FMR, DEFAULT_VERIFY_FMR, compute_threshold
from mien.types import Face

_MAX_CMC_RANK = 20
_PROBE_BATCH_SIZE = 1000


def _classify_light(face: Face) -> int:
    if face.is_dark or face.conditions.noise > 0.5:
        return 2
    return int(face.conditions.shadow > 0.5)


def _classify_pose(face: Face) -> int:
    return int(abs(face.pose.yaw) > 30) + int(abs(face.pose.yaw) > 60)


def _classify_occlusion(face: Face) -> int:
    return int(bool(face.covered))


# Labels are in order of difficulty. A pair belongs to the harder class of its two faces.
_SPLITS: dict[str, tuple[tuple[str, ...], Callable[[Face], int]]] = {
    "light": (("ordinary", "hard shadow", "dark"), _classify_light),
    "pose": (("frontal", "turned", "profile"), _classify_pose),
    "occlusion": (("bare", "covered"), _classify_occlusion),
}


def compute_summary(
    engine: Engine, dataset: LabelledDataset, trials: Trials, *, with_identification: bool
) -> dict[str, Any]:
    """Return the metrics of `engine` on the `trials` of `dataset`, including 1:N rates if `with_identification`."""
    is_genuine = trials.same
    genuine = trials.scores[is_genuine]
    impostor = trials.scores[~is_genuine]
    if not (len(genuine) and len(impostor)):
        raise MienError(
            f"Error rates need pairs of one person and pairs of two, got {len(genuine)} and {len(impostor)}; "
            "give two people or more, some with two images."
        )
    person_ids = dataset.person_ids[trials.probes]
    return {
        "pack": engine.pack.name,
        "calibrated": engine.calibrated,
        "pictures": len(dataset.paths),
        "undetected": sum(face is None for face in dataset.probes),
        **_compute_verification_rates(trials, np.ones(len(is_genuine), bool)),
        "intervals": metrics.bootstrap_intervals(genuine, impostor, person_ids[is_genuine], person_ids[~is_genuine]),
        "score": metrics.compute_separation(genuine, impostor),
        "similarity": metrics.compute_separation(trials.cosines[is_genuine], trials.cosines[~is_genuine]),
        "identification": _compute_identification_rates(engine, dataset) if with_identification else None,
        "splits": _compute_split_rates(dataset, trials),
    }


def _compute_verification_rates(trials: Trials, mask: BoolArray) -> dict[str, Any]:
    """Return the pair counts and every defined error rate of the `trials` selected by `mask`."""
    genuine = trials.scores[mask & trials.same]
    impostor = trials.scores[mask & ~trials.same]
    threshold = compute_threshold(DEFAULT_VERIFY_FMR)
    rates: dict[str, Any] = {"genuine_pairs": len(genuine), "impostor_pairs": len(impostor)}
    if len(genuine):
        rates["default_fnmr"] = float((genuine < threshold).mean())
    if len(impostor):
        rates["default_fmr"] = float((impostor >= threshold).mean())
    if len(genuine) and len(impostor):
        curve = metrics.DetCurve.from_scores(genuine, impostor)
        rates |= metrics.compute_error_rates(curve, metrics.get_measurable_rates(len(impostor)))
    return rates


def _compute_split_rates(dataset: LabelledDataset, trials: Trials) -> dict[str, dict[str, Any]]:
    """Return the rates of `trials` by condition. Pairs with a face undetected in `dataset` are excluded."""
    rates = {}
    for split, (labels, classify) in _SPLITS.items():
        face_classes = np.array([classify(face) if face else len(labels) for face in dataset.probes])
        pair_classes = np.maximum(face_classes[trials.probes], face_classes[trials.references])
        for index, label in enumerate(labels):
            if index in pair_classes:
                rates[f"{split}: {label}"] = _compute_verification_rates(trials, pair_classes == index)
    return rates


def _compute_identification_rates(engine: Engine, dataset: LabelledDataset) -> dict[str, Any]:
    """Return the closed-set and open-set rates of `engine`, with each person's first image in `dataset` enrolled.

    Each probe is also used as a non-mated probe, by excluding its own person.
    """
    enrolled_rows = np.unique(dataset.person_ids, return_index=True)[1]
    probe_rows = np.setdiff1d(np.arange(len(dataset.person_ids)), enrolled_rows)
    batches = []
    for rows in np.array_split(probe_rows, len(probe_rows) // _PROBE_BATCH_SIZE + 1):
        scores = dataset.compare_faces(engine, rows, enrolled_rows)[0]
        mate_indices = (np.arange(len(rows)), dataset.person_ids[rows])
        batch_mate_scores = scores[mate_indices]
        batch_ranks = (scores >= batch_mate_scores[:, None]).sum(axis=1)
        scores[mate_indices] = -np.inf
        batches.append((batch_mate_scores, scores.max(axis=1), batch_ranks))
    mate_scores, impostor_scores, ranks = map(np.concatenate, zip(*batches, strict=True))
    ranks = np.where(np.isfinite(mate_scores), ranks, np.inf)
    threshold = compute_threshold(DEFAULT_IDENTIFY_FMR, len(enrolled_rows))
    max_rank = min(_MAX_CMC_RANK, len(enrolled_rows))
    return {
        "people": len(enrolled_rows),
        "probes": len(probe_rows),
        "rank": [float((ranks <= rank).mean()) for rank in range(1, max_rank + 1)],
        "named_rightly": float(((mate_scores >= threshold) & (mate_scores > impostor_scores)).mean()),
        "named_wrongly": float(((impostor_scores >= threshold) & (impostor_scores >= mate_scores)).mean()),
        "strangers_named": float((impostor_scores >= threshold).mean()),
    }


def format_summary(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Format `summary` as (metric, value) rows for the terminal and the report."""

    def format_rate(key: str) -> str:
        if key not in summary:
            return "too few pairs"
        lower_bound, upper_bound = summary["intervals"][key]
        return f"{summary[key]:.2%} (95%: {lower_bound:.2%} to {upper_bound:.2%})"

    rows = [
        ("pictures", f"{summary['pictures']:,} ({summary['undetected']:,} without a face, counted as errors)"),
        ("pairs", f"{summary['genuine_pairs']:,} genuine, {summary['impostor_pairs']:,} impostor"),
        ("at score 3", f"FNMR {summary['default_fnmr']:.2%}, FMR {summary['default_fmr']:.3%}"),
    ]
    rows += [(f"FNMR at FMR {fmr:g}", format_rate(f"fnmr@{fmr:g}")) for fmr in metrics.REPORTED_FMRS]
    rows.append(("EER", format_rate("eer")))
    gap_format = "gap {gap:.3f}, deviations {genuine_deviation:.3f} genuine and {impostor_deviation:.3f} impostor"
    rows += [(key, gap_format.format_map(summary[key])) for key in ("score", "similarity") if summary[key]]
    if identification := summary["identification"]:
        for rank, accuracy in enumerate(identification["rank"], start=1):
            if rank in (1, 5, 10):
                rows.append((f"rank {rank}", f"{accuracy:.2%} among {identification['people']:,} people"))
        open_set_format = (
            "{named_rightly:.2%} named rightly, {named_wrongly:.2%} wrongly; {strangers_named:.2%} of strangers named"
        )
        rows.append(("open set", open_set_format.format_map(identification)))
    labels = {"default_fnmr": "FNMR", "default_fmr": "FMR", "eer": "EER"}
    for name, split in summary["splits"].items():
        rates = ", ".join(f"{label} {split[key]:.2%}" for key, label in labels.items() if key in split)
        rows.append((name, f"{rates} ({split['genuine_pairs']:,} and {split['impostor_pairs']:,} pairs)"))
    return rows
