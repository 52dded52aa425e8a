"""The `Pack` type, and the built-in pack that ships with Mien."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from mien.detection.anchors import YuNet
from mien.detection.base import Detector
from mien.errors import PackError
from mien.inference.runtime import WEIGHTS_DIRECTORY, OnnxModel
from mien.recognition.embedder import Embedder, OnnxEmbedder
from mien.recognition.extractor import FeatureExtractor

BUILTIN_PACK_NAME = "builtin"


@dataclass(frozen=True)
class Pack:
    """A face detector together with an embedder.

    Attributes:
        name: "builtin", a hub pack's name, or an absolute path.
        detector: the first-stage detector.
        embedder: the recognition model.
        fingerprint: the hash of the embedder's weights and settings. Embeddings are comparable only if it is equal.
        licence: the licence of the models.
        uncalibrated_margin: the score penalty until `mien calibrate` has measured the user's own impostor pairs.
    """

    name: str
    detector: Detector
    embedder: Embedder
    fingerprint: str
    licence: str
    uncalibrated_margin: float = 0

    def create_extractor(self, device: str) -> FeatureExtractor:
        """Create a feature extractor for this pack's embedder, with its preprocessing on `device`."""
        return FeatureExtractor(self.embedder, self.fingerprint, device)


class BuiltinDetector(YuNet):
    """The shipped detector, a fine-tuned YuNet, running on `device`."""

    threshold = 0.15

    def __init__(self, device: str) -> None:
        super().__init__(OnnxModel(WEIGHTS_DIRECTORY / "detector.onnx", device=device))


def load_builtin_pack(device: str) -> Pack:
    """Load the shipped detector and embedder on `device`."""
    path = WEIGHTS_DIRECTORY / "embedder.onnx"
    embedder = OnnxEmbedder(OnnxModel(path, device=device), mean=0, std=255, has_extra_outputs=True)
    return Pack(BUILTIN_PACK_NAME, BuiltinDetector(device), embedder, compute_file_hash(path), "MIT")


def compute_file_hash(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file `path`. Raises `PackError` if it is unreadable."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise PackError(f"{path} cannot be read ({error.strerror}); check the path.") from error
