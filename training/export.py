"""Export trained weights to the shipped ONNX files. The refiner and most of the embedder are quantized to int8."""

from pathlib import Path
from typing import Annotated

import onnx
import torch
import typer
from torch import Tensor, nn

from mien.detection.loader import make_input_size_dynamic
from mien.inference.quantization import quantize_model
from mien.inference.runtime import WEIGHTS_DIRECTORY
from training import checksums
from training.nets import convnets, int8
from training.nets.mobilefacenet import MobileFaceNet
from training.nets.onnx_rewrites import convert_to_half_storage, replace_prelu
from training.nets.projection import (
    DistortionProjection,
    EmbeddingProjection,
    StyleProjection,
    compute_style_statistics,
)
from training.nets.yunet import YuNetModule
from training.simulate.camera import apply_tone_curve
from training.simulate.simulator import simulate_capture
from training.tasks.base import TrainingPaths, load_weights
from training.tasks.embedder import EmbedderTask, compute_embeddings
from training.tasks.refiner import RefinerTask

INT8_LAYER_COUNT = 17  # the later layers are cheap, and the most sensitive to quantization
_STYLE_LAYER_COUNT = 5  # these layers respond to the capture more than to the person
_LENS_AXIS_COUNT = 4  # more axes cost accuracy on hard images; the score's margin covers what remains
_CALIBRATION_GROUP_COUNT = 16
_PROJECTION_BATCH_COUNT = 32
_PROJECTION_BATCH_SIZE = 32


def export_onnx(network: nn.Module, inputs: dict[str, Tensor], path: Path, *, dynamic_size: bool = False) -> None:
    """Trace `network` on the example `inputs`, which are keyed by name, and write it to `path`.

    The batch axis is dynamic, and with `dynamic_size` so are height and width.
    """
    axes = {0: "n", 2: "height", 3: "width"} if dynamic_size else {0: "n"}
    torch.onnx.export(
        network.eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        dynamic_axes=dict.fromkeys(inputs, axes),
        opset_version=int8.OPSET,
        dynamo=False,
    )


def export_int8(network: nn.Module, calibration_images: Tensor, path: Path) -> None:
    """Write `network` to `path`, statically quantized on `calibration_images`."""
    export_onnx(network, {"rgb": calibration_images[:1]}, path)
    batches = (batch.numpy() for batch in calibration_images.split(16))
    path.write_bytes(quantize_model(path.read_bytes(), batches, use_moving_average=True))


class _EmbedderTail(nn.Module):
    """The layers of `network` that stay in floating point, and linear maps fitted on the training faces of `task`."""

    def __init__(self, network: MobileFaceNet, task: EmbedderTask) -> None:
        super().__init__()
        statistics = []
        originals = []
        distorted = []
        for _ in range(_PROJECTION_BATCH_COUNT):
            crops, distorted_crops = task.generate_lens_pairs(_PROJECTION_BATCH_SIZE)
            originals.append(compute_embeddings(network, crops))
            distorted.append(compute_embeddings(network, distorted_crops))
            captured = simulate_capture(crops.clone(), blur_fraction=0.2, noise_fraction=0.1).images
            for images in (crops, apply_tone_curve(captured)[0]):
                statistics.append(compute_style_statistics(network.body[:_STYLE_LAYER_COUNT](images * 2 - 1)))

        embeddings = task.embed_training_faces(network)
        self.network = replace_prelu(network)
        self.projection = EmbeddingProjection(embeddings)
        self.projection.remove_nuisance(torch.cat(originals), torch.cat(distorted), _LENS_AXIS_COUNT)
        self.distortion = DistortionProjection(embeddings, (torch.cat(distorted) - torch.cat(originals)).mean(0))
        self.style = StyleProjection(torch.cat(statistics))

    def forward(self, style_features: Tensor, features: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        embeddings, certainty = self.network.forward_head(self.network.body[INT8_LAYER_COUNT:](features))
        return self.projection(embeddings), certainty, self.style(style_features), self.distortion(embeddings)


@torch.no_grad()
def export_embedder(network: MobileFaceNet, paths: TrainingPaths, output_path: Path) -> None:
    """Write `network` to `output_path` as int8 layers and a float tail, calibrated on the data in `paths`.

    Its outputs are the embedding, the logit of its certainty, the capture style and the lens distortion.
    """
    task = EmbedderTask(paths)
    network.eval()
    bare, *_, degraded, _ = task.generate_examples(_CALIBRATION_GROUP_COUNT)
    calibration_images = torch.cat([bare.flatten(0, 1), degraded.flatten(0, 2)])
    stages = {
        "style_features": network.body[:_STYLE_LAYER_COUNT],
        "features": network.body[_STYLE_LAYER_COUNT:INT8_LAYER_COUNT],
    }
    int8_model = int8.quantize_stages(stages, calibration_images)

    tail = _EmbedderTail(network, task)
    style_features = stages["style_features"](calibration_images[:1])
    export_onnx(tail, {"style_features": style_features, "features": stages["features"](style_features)}, output_path)
    tail_model = onnx.load_from_string(convert_to_half_storage(output_path.read_bytes()))

    int8_model.ir_version = tail_model.ir_version
    onnx.save(onnx.compose.merge_models(int8_model, tail_model, [(name, name) for name in stages]), output_path)


def main(
    run_directory: Path,
    shard_directory: Path,
    mesh_path: Path,
    yunet_path: Path,
    embedder_path: Path,
    output_directory: Annotated[Path, typer.Option("--out")] = WEIGHTS_DIRECTORY,
) -> None:
    """Export every network that has a weights file in RUN_DIRECTORY, then update the checksums."""
    torch.manual_seed(0)
    paths = TrainingPaths(shard_directory, mesh_path, yunet_path, embedder_path)
    networks: dict[str, nn.Module] = {
        "detector": YuNetModule(yunet_path),
        "refiner": convnets.RefinerNet(),
        "embedder": MobileFaceNet(embedder_path),
        "denoiser": convnets.DenoiserNet(),
        "segmenter": convnets.SegmenterNet(),
        "curves": convnets.ZeroDceNet(),
    }
    for name, network in networks.items():
        weights_path = run_directory / f"{name}.pt"
        if not weights_path.exists():
            continue
        load_weights(network, weights_path)
        output_path = output_directory / f"{name}.onnx"
        if isinstance(network, YuNetModule):
            output_path.write_bytes(make_input_size_dynamic(network.to_onnx().SerializeToString()))
        elif isinstance(network, convnets.RefinerNet):
            with torch.no_grad():
                images = RefinerTask(paths).generate_examples(384)[0]
            export_int8(network, images[torch.randperm(len(images))].contiguous(), output_path)
        elif isinstance(network, MobileFaceNet):
            export_embedder(network, paths, output_path)
        else:
            export_onnx(network, {"rgb": torch.zeros(1, 3, 64, 64)}, output_path, dynamic_size=True)
        print(f"{output_path.name}: {output_path.stat().st_size / 1e6:.2f} MB")
    checksums.main()


if __name__ == "__main__":
    typer.run(main)
