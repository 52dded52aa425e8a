"""Named packs on the Hugging Face Hub. Each file is downloaded on first use and verified against its SHA-256."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from mien.detection.loader import load_detector
from mien.errors import PackError
from mien.inference.runtime import OnnxModel
from mien.packs.base import Pack, compute_file_hash
from mien.recognition.embedder import OnnxEmbedder

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class HubFile:
    """The file `name` in a hub `repository`, with its expected `sha256`."""

    repository: str
    name: str
    sha256: str


@dataclass(frozen=True)
class HubPack:
    """The files and `licence` of a hub pack, whose embedder's input is (pixel - `mean`) / `std`."""

    detector: HubFile
    embedder: HubFile
    licence: str
    mean: float = 127.5
    std: float = 127.5


_YUNET = HubFile(
    "opencv/face_detection_yunet",
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
_PERMISSIVE_LICENCE = "Apache-2.0 (embedder) and MIT (detector)"


def _create_buffalo_pack(name: str, detector_hash: str, embedder_hash: str) -> HubPack:
    return HubPack(
        HubFile(f"immich-app/{name}", "detection/model.onnx", detector_hash),
        HubFile(f"immich-app/{name}", "recognition/model.onnx", embedder_hash),
        "InsightFace's, for non-commercial research only",
    )


HUB_PACKS = {
    "sface": HubPack(
        _YUNET,
        HubFile(
            "opencv/face_recognition_sface",
            "face_recognition_sface_2021dec.onnx",
            "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
        ),
        _PERMISSIVE_LICENCE,
        mean=0,
        std=1,
    ),
    "auraface": HubPack(
        _YUNET,
        HubFile(
            "fal/AuraFace-v1", "glintr100.onnx", "a7933ea5330113b01c9b60351d8f4c33003f145d8470ac5f0e52ee2effe25c60"
        ),
        _PERMISSIVE_LICENCE,
    ),
    "buffalo_s": _create_buffalo_pack(
        "buffalo_s",
        "5e4447f50245bbd7966bd6c0fa52938c61474a04ec7def48753668a9d8b4ea3a",
        "9cc6e4a75f0e2bf0b1aed94578f144d15175f357bdc05e815e5c4a02b319eb4f",
    ),
    "buffalo_l": _create_buffalo_pack(
        "buffalo_l",
        "5838f7fe053675b1c7a08b633df49e7af5495cee0493c7dcf6697200b85b5b91",
        "4c06341c33c2ca1f86781dab0e829f88ad5b64be9fba56e56bc9ebdefc619e43",
    ),
}


def _download_file(file: HubFile) -> Path:
    """Return the verified local path of `file`. A cached file is used without any network access."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    constants.HF_HUB_DISABLE_TELEMETRY = True  # in case the program imported the client before Mien
    local_path = try_to_load_from_cache(file.repository, file.name)
    if not isinstance(local_path, str):
        try:
            local_path = hf_hub_download(file.repository, file.name, token=False)
        except Exception as error:  # the client propagates its HTTP library's exceptions
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise PackError(
                f"{file.repository}/{file.name} could not be downloaded ({cause}); check the connection "
                f"and that {constants.HF_HUB_CACHE} can be written, or pass a directory as the pack."
            ) from error
    path = Path(str(local_path))
    if compute_file_hash(path) != file.sha256:
        # `path` is a symbolic link, which the client would recreate to the same corrupt blob.
        raise PackError(f"{path.resolve()} does not have the published hash; delete it and try again.")
    return path


def load_hub_pack(name: str, device: str) -> Pack:
    """Load the pack `name` of `HUB_PACKS` on `device`, and log its licence."""
    entry = HUB_PACKS[name]
    logger.warning("The licence of the pack %s is %s.", name, entry.licence)
    detector = load_detector(_download_file(entry.detector), device)
    embedder = OnnxEmbedder(OnnxModel(_download_file(entry.embedder), device=device), mean=entry.mean, std=entry.std)
    return Pack(name, detector, embedder, entry.embedder.sha256, entry.licence)
