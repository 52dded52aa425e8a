"""Packs in a directory: in InsightFace's layout, or described by a pack.toml manifest."""

import hashlib
import tomllib
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from mien.detection.loader import get_detector_class, load_detector
from mien.errors import PackError
from mien.geometry.alignment import AlignmentTemplate
from mien.inference.runtime import OnnxModel
from mien.io.files import read_text
from mien.packs.base import BuiltinDetector, Pack, compute_file_hash
from mien.recognition.alignment import ARCFACE_LANDMARKS
from mien.recognition.embedder import OnnxEmbedder

MANIFEST_FILENAME = "pack.toml"
MAX_MANIFEST_BYTES = 100_000
_DEFAULT_LICENCE = "that of the directory's files"
_Filename = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")]  # in TOML, "models\new.onnx" contains a newline


class PackManifest(BaseModel):
    """The contents of pack.toml. docs/packs.md describes the keys."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    embedder: _Filename
    mean: float
    deviation: Annotated[float, Field(gt=0)]
    channels: Annotated[Literal["rgb", "bgr"], BeforeValidator(lambda value: str(value).lower())] = "rgb"
    size: Annotated[int, Field(ge=32, le=1024)] = 112
    landmarks: Annotated[list[tuple[float, float]], Field(min_length=5, max_length=5)] | None = None
    detector: _Filename | None = None
    licence: str = _DEFAULT_LICENCE


_INSIGHTFACE_MANIFEST = PackManifest(embedder="model.onnx", mean=127.5, deviation=127.5)
_FINGERPRINT_FIELDS = {"mean", "deviation", "channels", "size", "landmarks"}


def load_directory_pack(directory: Path, device: str) -> Pack:
    """Load the pack in `directory` on `device`. Raises `PackError` if its manifest or its layout is invalid."""
    manifest_path = directory / MANIFEST_FILENAME
    manifest = _read_manifest(manifest_path) if manifest_path.exists() else _infer_insightface_manifest(directory)
    landmarks = np.array(manifest.landmarks) if manifest.landmarks else ARCFACE_LANDMARKS * manifest.size / 112
    if np.ptp(landmarks, axis=0).min() < 4 or np.abs(landmarks / manifest.size - 0.5).max() > 1:
        raise PackError(
            f"The `landmarks` in {manifest_path} are too close together or far outside the crop; "
            f"specify them in pixels of the crop, whose `size` is {manifest.size}."
        )
    embedder_path = directory / manifest.embedder
    fingerprint = _compute_fingerprint(embedder_path, manifest)
    embedder = OnnxEmbedder(
        OnnxModel(embedder_path, device=device),
        AlignmentTemplate.from_landmarks(manifest.size, landmarks),
        mean=manifest.mean,
        std=manifest.deviation,
        is_bgr=manifest.channels == "bgr",
    )
    detector = load_detector(directory / manifest.detector, device) if manifest.detector else BuiltinDetector(device)
    return Pack(str(directory.resolve()), detector, embedder, fingerprint, manifest.licence)


def _compute_fingerprint(embedder_path: Path, manifest: PackManifest) -> str:
    """Hash the file `embedder_path`, and the input settings of `manifest` unless they are InsightFace's."""
    file_hash = compute_file_hash(embedder_path)
    settings = manifest.model_dump_json(include=_FINGERPRINT_FIELDS)
    if settings == _INSIGHTFACE_MANIFEST.model_dump_json(include=_FINGERPRINT_FIELDS):
        return file_hash
    return hashlib.sha256(f"{file_hash}{settings}".encode()).hexdigest()


def _read_manifest(path: Path) -> PackManifest:
    try:
        return PackManifest.model_validate(tomllib.loads(read_text(path, MAX_MANIFEST_BYTES, PackError)))
    except ValidationError as error:
        details = "; ".join(f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
        raise PackError(f"{path} is invalid: {details}.") from error
    except (ValueError, RecursionError) as error:
        raise PackError(f"{path} is not TOML ({error}); correct it.") from error


def _infer_insightface_manifest(directory: Path) -> PackManifest:
    """Return a manifest for the one 112-pixel embedder and the first detector in `directory`, ignoring other models."""
    embedders = []
    detectors = []
    for path in sorted([*directory.glob("[!.]*.onnx"), *directory.glob("*/model.onnx")]):
        model = OnnxModel(path)
        if get_detector_class(model):
            detectors.append(str(path.relative_to(directory)))
        elif model.input_shape[1:] == [3, 112, 112] and len(model.output_shapes) == 1:
            embedders.append(str(path.relative_to(directory)))
    if len(embedders) != 1 or not detectors:
        raise PackError(
            f"{directory} has {len(detectors)} detectors and {len(embedders)} embedders in InsightFace's layout, "
            f"which needs one of each; for any other model, describe it in {MANIFEST_FILENAME}."
        )
    from mien.inference.graphs import has_input_normalization  # onnx is slow to import

    overrides: dict[str, str | float] = {"embedder": embedders[0], "detector": detectors[0]}
    if has_input_normalization(directory / embedders[0]):
        overrides |= {"mean": 0.0, "deviation": 1.0}
    return _INSIGHTFACE_MANIFEST.model_copy(update=overrides)
