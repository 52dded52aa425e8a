"""Selection of a pack's score model: the user's calibration, the built-in one, or one fitted on first use."""

import logging
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from mien.detection.base import Detection
from mien.errors import MienError
from mien.geometry.head import fit_head
from mien.inference.checksums import compute_checksum
from mien.inference.runtime import WEIGHTS_DIRECTORY
from mien.io.files import ArrayArchive, get_cache_directory, get_data_directory, translate_write_errors
from mien.io.images import LazyImage
from mien.packs.base import BUILTIN_PACK_NAME, Pack
from mien.parallel import map_ordered
from mien.recognition.extractor import LightMode
from mien.recognition.template import TemplateBatch
from mien.scoring.calibration import CalibrationBinding, load_calibration, save_calibration
from mien.scoring.fitting import ImpostorSet, fit_score_model
from mien.scoring.model import ScoreModel
from mien.types import Box, Conditions, Face

BUILTIN_CALIBRATION_PATH = WEIGHTS_DIRECTORY / "calibration.npz"
COMPOSITES_PATH = WEIGHTS_DIRECTORY / "composites.npz"
_PIPELINE_VERSION = 4
"""Increment this with every change to the code that aligns, preprocesses or measures a face."""
_REGULARIZATION = 0.1
_RESET_MARKER_SUFFIX = ".reset"
logger = logging.getLogger(__name__)


def compute_calibration_binding(pack: Pack, light: LightMode = "auto") -> CalibrationBinding:
    """Return the binding of a score model for `pack` and the mode `light`.

    The detector is excluded, because the refiner measures every face regardless of which detector proposed it.
    """
    checksums = [compute_checksum(WEIGHTS_DIRECTORY / f"{name}.onnx") for name in ("refiner", "denoiser", "curves")]
    return CalibrationBinding(pack.fingerprint, "-".join([str(_PIPELINE_VERSION), light, *checksums]))


def get_user_calibration_path(pack: Pack) -> Path:
    """Return the path where `mien calibrate` saves the calibration of `pack` by default."""
    return get_data_directory() / "calibration" / f"{pack.fingerprint[:32]}.npz"


def find_obsolete_calibrations(pack: Pack) -> list[Path]:
    """Return the user's calibrations for other weights, unless the user has calibrated or reset `pack`'s weights.

    A change of weights, as by an upgrade, would otherwise drop a calibration silently. The files may belong to another
    pack that is still in use, so they must not be deleted.
    """
    path = get_user_calibration_path(pack)
    if os.path.exists(path) or os.path.exists(path.with_suffix(_RESET_MARKER_SUFFIX)):
        return []
    return sorted(path.parent.glob("[!.]*.npz"))


def reset_user_calibration(pack: Pack) -> None:
    """Delete the user's calibration of `pack`, and stop reporting those for other weights when `pack` is used."""
    path = get_user_calibration_path(pack)
    with translate_write_errors(path):
        path.unlink(missing_ok=True)
        if find_obsolete_calibrations(pack):
            path.with_suffix(_RESET_MARKER_SUFFIX).touch()


def load_score_model(pack: Pack, device: str, light: LightMode, calibration: Path | None) -> ScoreModel:
    """Return the score model in the file `calibration`, or the default model of `pack` if that is None.

    `light` is the engine's light mode, and `device` runs the embedder if a model must be fitted.
    """
    if calibration:
        return load_calibration(calibration, compute_calibration_binding(pack, light))
    for path in find_obsolete_calibrations(pack):
        logger.warning(
            "%s was fitted for other weights and is not used; run `mien calibrate` again, or with --reset.", path
        )
    if pack.name != BUILTIN_PACK_NAME:
        logger.warning("Scores of the pack %s are uncalibrated and conservative; run `mien calibrate`.", pack.name)
    return load_default_score_model(pack, device).with_score_penalty(pack.uncalibrated_margin)


def load_default_score_model(pack: Pack, device: str) -> ScoreModel:
    """Return the shipped model if `pack` is the built-in pack. Otherwise fit one on `device`, once, and cache it."""
    binding = compute_calibration_binding(pack)
    if pack.name == BUILTIN_PACK_NAME:
        return load_calibration(BUILTIN_CALIBRATION_PATH, binding)
    filename = f"{pack.fingerprint[:32]}-{binding.pipeline}-{compute_checksum(COMPOSITES_PATH)}.npz"
    cache_path = get_cache_directory() / "tables" / filename
    with suppress(MienError):
        return load_calibration(cache_path, binding)
    model = _fit_to_composites(pack, device)
    with suppress(MienError):  # an unwritable cache only makes the next run slower
        save_calibration(cache_path, model, binding)
    return model


def _fit_to_composites(pack: Pack, device: str) -> ScoreModel:
    """Fit a score model for `pack` on averaged faces of adults and children, in clean and degraded images.

    No fixed threshold is safe for an unknown embedder, whose impostor cosines may lie near 0 or near 0.9.
    Averaged faces are more similar than real impostors, so this model errs towards "unknown".
    """
    archive = ArrayArchive(COMPOSITES_PATH, "composites")
    extractor = pack.create_extractor(device)
    encoded_images = np.split(archive["pictures"], archive["ends"][:-1])
    person_ids = archive["people"]

    def extract_face(index: int) -> Face:
        image = LazyImage(encoded_images[index].tobytes())
        landmarks = archive["landmarks"][index]
        condition_values = dict(zip(archive["condition_names"], archive["conditions"][index], strict=True))
        box = Box(0, 0, image.width, image.height)
        detection = Detection(box, landmarks, 1, fit_head(landmarks), Conditions.from_mapping(condition_values))
        return extractor(image, [detection])[0]

    templates = TemplateBatch.from_faces(map_ordered(extract_face, range(len(person_ids))), pack.fingerprint)
    # A classical embedder cannot tell a shared population from a shared identity, so it has a margin and no discount.
    population_ids = np.zeros_like(archive["populations"]) if pack.uncalibrated_margin else archive["populations"]
    impostors = ImpostorSet(templates, person_ids, population_ids, archive["flaws"])
    same_person_mask = person_ids[:, None] == person_ids
    return fit_score_model(
        templates.embeddings, impostors, regularization=_REGULARIZATION, same_person_mask=same_person_mask
    )
