"""Print the false match rate within each FairFace demographic or age group, on faces held out of calibration."""

from pathlib import Path

import numpy as np
import torch
import typer

from mien.engine import Engine
from training.calibrate import analyze_images
from training.data import load_face_dataset
from training.shards import read_shards

_BATCH_SIZE = 128


def main(shard_directory: Path, pack: str = "builtin") -> None:
    """Print one table row per group in SHARD_DIRECTORY."""
    engine = Engine(pack)
    print("| strangers | faces | accepted at score 3 | within one age band | called dark |\n" + "| --- " * 5 + "|")
    for set_name, subset in (("val", slice(1, None, 2)), ("val_children", slice(None))):
        images = load_face_dataset(shard_directory, set_name).images[subset]
        faces = [face for batch in torch.split(images, _BATCH_SIZE) for face in analyze_images(engine, batch / 255)]
        labels = read_shards(shard_directory, set_name)["group"][subset][[face is not None for face in faces]]
        detected_faces = list(filter(None, faces))
        is_dark = np.array([face.is_dark for face in detected_faces])
        is_accepted = engine.score(detected_faces, detected_faces) >= 3
        # An adult's label ends with the age band, and a child's is the age band alone.
        groups = np.array([label.rpartition(", ")[0] or label for label in labels])
        for group in ["all", *np.unique(groups)]:
            is_member = (groups == group) | (group == "all")
            pairs = np.triu(is_member[:, None] & is_member, 1)
            rate = is_accepted[pairs].mean()
            same_age_rate = is_accepted[pairs & (labels[:, None] == labels)].mean()
            print(
                f"| {group} | {is_member.sum()} | {rate:.2%} | {same_age_rate:.2%} | {is_dark[is_member].mean():.1%} |"
            )


if __name__ == "__main__":
    typer.run(main)
