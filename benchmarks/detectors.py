"""Compare detectors in Mien's pipeline by their detection rate on the probes and by their false positives.

python -m benchmarks.detectors [--every 4]
"""

import numpy as np
import typer

import mien
from benchmarks.data import DATA_DIRECTORY, MODEL_DIRECTORY, print_row
from benchmarks.protocols import PROTOCOLS
from mien.arrays import ImageArray
from mien.parallel import map_ordered

DETECTORS = {
    "builtin": None,
    "MTCNN": "mtcnn",
    "YuNet": MODEL_DIRECTORY / "face_detection_yunet_2023mar.onnx",
    "SCRFD-2.5G": MODEL_DIRECTORY / "arcface-small/det_2.5g.onnx",
    "RetinaFace": MODEL_DIRECTORY / "retinaface-mobilenet025.onnx",
}


def main(every: int = 1) -> None:
    engines = [mien.Engine(detector=detector) for detector in DETECTORS.values()]

    def detect_with_all_engines(image: ImageArray) -> list[bool]:
        return [bool(engine.find(image)) for engine in engines]

    print_row("probes (count)", *DETECTORS)
    print_row(*["---"] * (len(DETECTORS) + 1))
    for protocol in PROTOCOLS.values():
        is_detected = list(
            map_ordered(detect_with_all_engines, (image for _, image in protocol.load_images("probe", every)))
        )
        print_row(
            f"{protocol.title} ({len(is_detected)})", *(f"{100 * rate:.1f}" for rate in np.mean(is_detected, axis=0))
        )
    scene_paths = sorted((DATA_DIRECTORY / "no-faces").iterdir())
    false_positive_counts = (sum(map(len, map_ordered(engine.find, scene_paths))) for engine in engines)
    print_row(f"false faces in {len(scene_paths)} scenes without people", *false_positive_counts)


if __name__ == "__main__":
    typer.run(main)
