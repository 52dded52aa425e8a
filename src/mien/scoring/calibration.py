"""Calibration files: one pack's score model, and the fingerprints of what it was fitted with."""

import logging
from typing import Any, NamedTuple

import numpy as np

from mien.arrays import FloatArray, IntArray, l2_normalize
from mien.errors import PackError
from mien.io.files import ArrayArchive, StrPath, save_arrays
from mien.scoring.model import COHORT_TOP_K, COVARIATE_NAMES, Cohort, ScoreModel
from mien.types import VERSION_1_CONDITIONS

_FILE_KIND = "calibration"
logger = logging.getLogger(__name__)


class CalibrationBinding(NamedTuple):
    """Everything that a score model depends on.

    Attributes:
        embedder: the pack's fingerprint. With another, the model is invalid.
        pipeline: the fingerprint of everything else that affects a template. With another, the model is approximate.
    """

    embedder: str
    pipeline: str


def quantize_cohort(members: FloatArray) -> FloatArray:
    """Return the cohort `members` as they are after saving and loading, which rounds them to int8."""
    return l2_normalize(_to_int8(members).astype(np.float32))


def _to_int8(members: FloatArray) -> IntArray:
    return np.asarray(np.rint(members * (127 / np.abs(members).max(axis=1, keepdims=True))), np.int8)


def save_calibration(path: StrPath, model: ScoreModel, binding: CalibrationBinding) -> None:
    """Write `model` and its `binding` to `path`."""
    cohort = model.cohort
    arrays = {
        "fingerprint": binding.embedder,
        "pipeline": binding.pipeline,
        "cohort": _to_int8(cohort.members),
        "positions": cohort.positions,
        "affinity": [cohort.affinity_threshold, cohort.discount],
        "covariates": COVARIATE_NAMES,
        "forms": [model.level, model.log_step, model.degradation_axes],
        "margins": [model.margins, model.degradation_precisions, model.style_margins],
        "scale": [model.constant_margin, model.normal_tail_limit],
    }
    save_arrays(path, _FILE_KIND, arrays)


def load_calibration(path: StrPath, binding: CalibrationBinding) -> ScoreModel:
    """Read the score model at `path`, and log a warning if it was fitted with another pipeline than `binding`'s.

    Raises:
        PackError: if the file is corrupt, or was fitted for another embedder than `binding`'s.
    """
    archive = ArrayArchive(path, _FILE_KIND)
    if str(archive["fingerprint"]) != binding.embedder:
        raise PackError(f"{path} was fitted for other weights; run `mien calibrate` with this pack.")
    with archive.translate_errors():
        if archive["format"] == 1:
            archive.update(_migrate_version_1(archive))
        if archive["format"] < 3:  # it has no style margins
            archive["margins"] = np.pad(archive["margins"], ((0, 1), (0, 0)))
        model = _parse_score_model(archive)
    if str(archive["pipeline"]) != binding.pipeline:
        logger.warning("%s was fitted with another release or light mode; run `mien calibrate` again.", path)
    return model


def _parse_score_model(archive: ArrayArchive) -> ScoreModel:
    """Build the score model in `archive`. Raises `ValueError` if its arrays are inconsistent."""
    members = archive["cohort"].astype(np.float32)
    positions = archive["positions"].astype(np.float32)
    forms = archive["forms"].astype(np.float32)
    margins = archive["margins"].astype(np.float32)
    affinity_threshold, discount = map(float, archive["affinity"].astype(np.float32))
    constant_margin, normal_tail_limit = map(float, archive["scale"])
    covariate_names = archive["covariates"]

    member_count = len(members)
    covariate_count = len(covariate_names)
    shapes = (members.shape[:-1], positions.shape[:-1], forms.shape, margins.shape)
    expected_shapes = ((member_count,), (member_count,), (3, covariate_count, covariate_count), (3, covariate_count))
    if shapes != expected_shapes or member_count < COHORT_TOP_K:
        raise ValueError("its arrays have the wrong shape")
    if (margins < 0).any() or min(discount, constant_margin) < 0:
        raise ValueError("it has a negative margin or discount")
    if not set(covariate_names) <= set(COVARIATE_NAMES):
        raise ValueError("it has covariates that this version of Mien does not know")

    # Maps the file's covariates to the current ones; one that the file lacks gets zero coefficients.
    selection = np.equal.outer(COVARIATE_NAMES, covariate_names).astype(np.float32)
    level, log_step, degradation_axes = selection @ forms @ selection.T
    margins, precisions, style_margins = margins @ selection.T
    cohort = Cohort(l2_normalize(members), positions, affinity_threshold, discount)
    return ScoreModel(
        cohort,
        level,
        log_step,
        degradation_axes,
        margins,
        precisions,
        style_margins,
        constant_margin,
        normal_tail_limit,
    )


def _migrate_version_1(archive: ArrayArchive) -> dict[str, Any]:
    """Return the version 2 arrays for the version 1 `archive`.

    Version 1 had its margins as program constants. Only its "WHOLE" model is used; the others were for masked crops.
    """
    onsets = [0, 0.05, 0.35, 0.05, 0.05, 0, 0, 0, 0, 0.6, 0]
    axes = np.diag([1.0] * 9 + [-1, 1])
    axes[0] -= axes.diagonal() * onsets
    axis_range = 20  # version 1 did not clip degradations at 1
    margins = archive["WHOLE.caution"] * np.array([0, 0.8, 1, 1.5, 0.8, 0.5, 0, 0.5, 0.6, 40, 0])
    return {
        "pipeline": "",
        "cohort": archive["WHOLE.cohort"],
        "positions": archive["WHOLE.cohort"][:, :0],
        "affinity": np.zeros(2),
        "covariates": np.array(["constant", *VERSION_1_CONDITIONS, "quality", "cohort"]),
        "forms": np.array([*archive["WHOLE.forms"], axes / np.array([1] + [axis_range] * 10)]),
        "margins": np.array([margins * axis_range**2, 0 * margins]),
        "scale": np.array([0, 3]),
    }
