"""Loading a model file from `mien train` as a pack or a detector. The adapters are in `mien.classic.*.pack`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mien.detection.base import Detector
from mien.io.files import ArrayArchive
from mien.packs.base import BuiltinDetector, Pack, compute_file_hash
from mien.recognition.embedder import Embedder
from mien.recognition.extractor import FeatureExtractor

if TYPE_CHECKING:
    from mien.classic.aam.pack import AppearanceEmbedder

_LICENCE = "that of its training images"
# These embeddings encode lighting and camera as much as identity, so impostors in one room score highly.
# ORL's impostors score 2 points too high, and other rooms are worse.
_UNCALIBRATED_MARGIN = 4


def load_classical_pack(path: Path, device: str) -> Pack:
    """Load the eigenfaces, kernel PCA or appearance model at `path`, with the built-in detector on `device`."""
    archive = ArrayArchive(path, *_PACK_LOADERS)
    with archive.translate_errors():
        pack = _PACK_LOADERS[archive.kind](archive, device)
        size = pack.embedder.alignment.size
        pack.embedder([np.zeros((size, size, 3), np.uint8)])  # some corruption is detected only at inference
    return pack


def load_classical_detector(path: Path) -> Detector:
    """Load the ICA model at `path`."""
    from mien.classic.ica.pack import load_detector

    return load_detector(ArrayArchive(path, "ica"))


@dataclass(frozen=True)
class _GeometryPack(Pack):
    """The pack of an appearance model that compares shape or depth."""

    embedder: AppearanceEmbedder

    def create_extractor(self, device: str) -> FeatureExtractor:
        from mien.classic.aam.pack import GeometryExtractor

        return GeometryExtractor(self.embedder, self.fingerprint, device)


def _build_pack(pack_class: type[Pack], archive: ArrayArchive, embedder: Embedder, device: str) -> Pack:
    path = Path(archive.path)
    detector = BuiltinDetector(device)
    return pack_class(str(path.resolve()), detector, embedder, compute_file_hash(path), _LICENCE, _UNCALIBRATED_MARGIN)


# Each loader imports its own adapter, so that the other methods and SciPy add nothing to start-up time.
def _load_eigenfaces_pack(archive: ArrayArchive, device: str) -> Pack:
    from mien.classic.cylinder.pack import load_embedder

    return _build_pack(Pack, archive, load_embedder(archive), device)


def _load_kpca_pack(archive: ArrayArchive, device: str) -> Pack:
    from mien.classic.kpca.pack import load_embedder

    return _build_pack(Pack, archive, load_embedder(archive), device)


def _load_aam_pack(archive: ArrayArchive, device: str) -> Pack:
    from mien.classic.aam.pack import load_embedder

    embedder = load_embedder(archive)
    measure, parts = embedder.model.comparison
    pack = _build_pack(Pack if parts == ("appearance",) else _GeometryPack, archive, embedder, device)
    if measure == "distance":  # shared lighting reduces all distances, to which an angle is partly invariant
        return replace(pack, uncalibrated_margin=2 * pack.uncalibrated_margin)
    return pack


# The `kind` in a model file -> its loader.
_PACK_LOADERS: dict[str, Callable[[ArrayArchive, str], Pack]] = {
    "eigenfaces": _load_eigenfaces_pack,
    "kpca": _load_kpca_pack,
    "aam": _load_aam_pack,
}
