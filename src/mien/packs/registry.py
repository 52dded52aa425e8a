"""Resolution of a pack's or a detector's name or path to its loader."""

import zipfile
from dataclasses import replace
from pathlib import Path

from mien.detection.base import Detector
from mien.detection.loader import load_detector
from mien.errors import PackError
from mien.inference.runtime import check_device
from mien.io.files import StrPath
from mien.packs import hub
from mien.packs.base import BUILTIN_PACK_NAME, Pack, load_builtin_pack
from mien.packs.classical import load_classical_detector, load_classical_pack

MTCNN_DETECTOR_NAME = "mtcnn"


def load_pack(pack: StrPath, detector: StrPath | None = None, device: str = "cpu") -> Pack:
    """Load a pack.

    Args:
        pack: "builtin", the name of a hub pack, a directory, or the file of a classical model.
        detector: a detector file, or "mtcnn", to replace the pack's detector.
        device: "cpu" or "cuda".

    Raises:
        PackError: if a model is missing or corrupt, or `device` is unavailable.
    """
    check_device(device)
    loaded_pack = _resolve_pack(pack, device)
    return loaded_pack if detector is None else replace(loaded_pack, detector=_resolve_detector(detector, device))


def _resolve_detector(detector: StrPath, device: str) -> Detector:
    if str(detector) == MTCNN_DETECTOR_NAME:
        from mien.detection.mtcnn import Mtcnn  # onnx is slow to import

        return Mtcnn(device)
    path = Path(detector)
    if not path.is_file():
        raise PackError(f"There is no detector {detector}; pass a file, or {MTCNN_DETECTOR_NAME}.")
    return load_classical_detector(path) if zipfile.is_zipfile(path) else load_detector(path, device)


def _resolve_pack(pack: StrPath, device: str) -> Pack:
    if pack == BUILTIN_PACK_NAME:
        return load_builtin_pack(device)
    if isinstance(pack, str) and pack in hub.HUB_PACKS:
        return hub.load_hub_pack(pack, device)
    path = Path(pack)
    if path.is_dir():
        from mien.packs.manifest import load_directory_pack  # pydantic is slow to import

        return load_directory_pack(path, device)
    if path.is_file():
        return load_classical_pack(path, device)
    names = ", ".join([BUILTIN_PACK_NAME, *hub.HUB_PACKS])
    raise PackError(f"There is no pack {pack}; pass a directory, a model file, or one of: {names}.")
