"""What each step between the published network and Mien's scores gains or costs, on the same images.

python -m benchmarks.embedder_ablation [PROTOCOL...]

A cell has the genuine pairs refused, in percent, where 0.1% of strangers are accepted, and then d': the gap between the
mean genuine and impostor similarities, in deviations of the impostors. On small sets d' is far less noisy. Only images
in which both detectors find a face are used, so the rates differ from those of `benchmarks.accuracy`.
"""

from collections import defaultdict
from functools import partial
from typing import Annotated

import numpy as np
import onnx
import torch
import typer

from benchmarks.accuracy import compute_fnmr
from benchmarks.data import MODEL_DIRECTORY, find_main_face, print_row
from benchmarks.protocols import PROTOCOLS, VerificationProtocol
from mien import Engine, Face
from mien.arrays import BoolArray, FloatArray, ImageArray, l2_normalize
from mien.detection.loader import load_detector
from mien.inference.runtime import WEIGHTS_DIRECTORY, OnnxModel, to_nchw
from mien.io.crops import warp_crop
from mien.io.images import LazyImage
from mien.recognition.alignment import ARCFACE_ALIGNMENT, estimate_alignment_transform
from training.nets.mobilefacenet import MobileFaceNet
from training.warm_start import read_constants, recover_embedder

_PUBLISHED_PATH = MODEL_DIRECTORY / "espressif/human_face_feat_mbf_s8_v1.espdl"
_SHIPPED_PATH = WEIGHTS_DIRECTORY / "embedder.onnx"


class StepEmbedder:
    """Embeds a face once for each step. Each step keeps the changes of those before it."""

    def __init__(self) -> None:
        self.engine = Engine()
        self._peer_detector = load_detector(MODEL_DIRECTORY / "arcface-mbf/det_2.5g.onnx")
        self._published = MobileFaceNet(_PUBLISHED_PATH).eval()
        self._trained = recover_embedder(_SHIPPED_PATH, _PUBLISHED_PATH)
        self._shipped = OnnxModel(_SHIPPED_PATH)
        constants = read_constants(onnx.load(_SHIPPED_PATH).graph)
        self._center, self._matrix = (
            next(value.numpy() for key, value in constants.items() if name in key)
            for name in ("projection.center", "projection.matrix")
        )

    def __call__(self, pixels: ImageArray) -> tuple[Face, dict[str, FloatArray]] | None:
        """Return the main face of `pixels` and its embedding by step, or None unless both detectors find it."""
        face = find_main_face(self.engine, pixels)
        peer_landmarks = self._peer_detector(pixels).landmarks
        if face is None or not len(peer_landmarks):
            return None
        nearest_landmarks = peer_landmarks[np.abs(peer_landmarks - face.landmarks).sum(axis=(1, 2)).argmin()]
        warp = partial(warp_crop, LazyImage(pixels), ARCFACE_ALIGNMENT)
        trained = _embed_crop(self._trained, face.aligned)
        return face, {
            "the published network, on SCRFD's landmarks": _embed_crop(
                self._published, warp(estimate_alignment_transform(nearest_landmarks))
            ),
            "Mien's landmarks and exposure": _embed_crop(self._published, face.aligned),
            "training": trained,
            "whitening and lens removal": l2_normalize((trained - self._center) @ self._matrix),
            "int8 activations": l2_normalize(self._shipped(to_nchw([face.aligned]))[0][0]),
            "the mirrored pass": face.embedding,
        }


def _embed_crop(network: MobileFaceNet, crop: ImageArray) -> FloatArray:
    return l2_normalize(network(torch.from_numpy(to_nchw([crop])))[0][0].numpy())


def _format_cell(similarities: FloatArray, is_genuine: BoolArray) -> str:
    genuine, impostor = similarities[is_genuine], similarities[~is_genuine]
    fnmr = compute_fnmr(similarities, is_genuine)
    return f"{100 * fnmr:.1f} ({(genuine.mean() - impostor.mean()) / impostor.std():.2f})"


def evaluate_steps(embedder: StepEmbedder, protocol: VerificationProtocol) -> dict[str, str]:
    """Return the table cell of `protocol` for each step of `embedder`, and for the score model."""
    probes, references = (
        [(person, *result) for person, pixels in protocol.load_images(role) if (result := embedder(pixels))]
        for role in ("probe", "reference")
    )
    probe_people, probe_faces, probe_steps = zip(*probes, strict=True)
    reference_people, reference_faces, reference_steps = zip(*references, strict=True)
    is_genuine = np.equal.outer(probe_people, reference_people)
    cells = {}
    for step in probe_steps[0]:
        cosines = np.inner([steps[step] for steps in probe_steps], [steps[step] for steps in reference_steps])
        cells[step] = _format_cell(cosines, is_genuine)
    # Scores are not linear in the cosine, so their d' is not comparable.
    cells["the score model"] = _format_cell(embedder.engine.score(probe_faces, reference_faces), is_genuine).split()[0]
    return cells


@torch.no_grad()
def main(names: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    protocols = [PROTOCOLS[name] for name in names or ("cfp", "mask")]
    embedder = StepEmbedder()
    rows = defaultdict(list)
    for protocol in protocols:
        for step, cell in evaluate_steps(embedder, protocol).items():
            rows[step].append(cell)
    print_row("step", *(protocol.title for protocol in protocols))
    print_row(*["---"] * (len(protocols) + 1))
    for step, cells in rows.items():
        print_row(step, *cells)


if __name__ == "__main__":
    typer.run(main)
