"""Write liveness.onnx: the two published MiniFASNets for colour images, and the distilled one for monochrome."""

from copy import deepcopy
from pathlib import Path
from typing import Annotated

import onnx
import torch
import typer
from torch import Tensor, nn

from mien.liveness.classifier import MODEL_PATH
from mien.liveness.crops import CROP_SCALES, CROP_SIZE
from training import checksums
from training.nets import int8
from training.nets.minifasnet import MiniFasNet, compute_log_odds, load_published_networks
from training.nets.onnx_rewrites import convert_to_half_storage
from training.simulate.ops import to_grayscale

_MAX_FLOAT32_TENSOR_SIZE = 1000  # the first convolution multiplies levels up to 255, so it keeps full precision


class LivenessEnsemble(nn.Module):
    """Maps the two RGB crops of a face to the log-odds of the published networks and of the distilled one."""

    def __init__(self, near: MiniFasNet, wide: MiniFasNet, monochrome: MiniFasNet) -> None:
        super().__init__()
        self.near = near
        self.wide = wide
        self.monochrome = monochrome

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        bgr = crops.flip(1)
        color_log_odds = (compute_log_odds(self.near(bgr[:1])) + compute_log_odds(self.wide(bgr[1:]))) / 2
        return color_log_odds, compute_log_odds(self.monochrome(to_grayscale(crops[:1]).repeat(1, 3, 1, 1)))


def main(
    model_directory: Path, weights_path: Path, output_path: Annotated[Path, typer.Option("--out")] = MODEL_PATH
) -> None:
    """Export the MiniFASNets in MODEL_DIRECTORY and the monochrome network in WEIGHTS_PATH."""
    near, wide = load_published_networks(model_directory)
    monochrome = deepcopy(near)
    monochrome.load_state_dict(torch.load(weights_path))
    torch.onnx.export(
        LivenessEnsemble(near, wide, monochrome).eval(),
        (torch.zeros(len(CROP_SCALES), 3, CROP_SIZE, CROP_SIZE),),
        output_path,
        input_names=["rgb"],
        output_names=["color", "monochrome"],
        opset_version=int8.OPSET,
        dynamo=False,
    )
    model = onnx.load(output_path)
    for node in model.graph.node:
        node.ClearField("name")
    output_path.write_bytes(convert_to_half_storage(model.SerializeToString(), _MAX_FLOAT32_TENSOR_SIZE))
    print(f"{output_path.name}: {output_path.stat().st_size / 1e6:.2f} MB")
    checksums.main()


if __name__ == "__main__":
    typer.run(main)
