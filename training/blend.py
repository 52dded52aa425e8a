"""Interpolate the embedder's weights before and after a run (Wortsman et al., 2022), to average out the run's noise."""

from pathlib import Path

import torch
import typer

# The quality thresholds are for this head's scale. Trained on bare-face targets, it would also predict the cost of a
# mask or a turned head, which `compute_quality` already subtracts.
_UNCHANGED_PREFIX = "certainty."


def main(start_path: Path, trained_path: Path, output_path: Path, trained_fraction: float = 0.5) -> None:
    """Write the weights that lie TRAINED_FRACTION of the way from START_PATH to TRAINED_PATH."""
    weights, trained = (torch.load(path, map_location="cpu", weights_only=True) for path in (start_path, trained_path))
    for name, value in trained.items():
        if not name.startswith(_UNCHANGED_PREFIX):
            weights[name] = weights[name].float().lerp(value.float(), trained_fraction)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(weights, output_path)


if __name__ == "__main__":
    typer.run(main)
