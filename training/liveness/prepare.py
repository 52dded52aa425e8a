"""Write the distillation set: crops of real scenes, portraits and simulated spoofs, with the teachers' outputs."""

from pathlib import Path

import cv2
import numpy as np
import torch
import typer

from mien.arrays import ImageArray
from mien.liveness.crops import CROP_SCALES, create_crop, get_context_region
from mien.types import Box
from training.label_scenes import CENTER, CONFIDENCE, HEIGHT
from training.nets.minifasnet import compute_log_odds, load_published_networks
from training.simulate.spoofs import Scene, extend_portrait, simulate_spoof

_MIN_CONFIDENCE = 0.8
_MIN_FACE_HEIGHT = 26  # pixels
_BOX_ASPECT_RATIO = 0.78
_SPOOF_FRACTION = 0.4
_PORTRAIT_FRACTION = 0.25
_BATCH_SIZE = 16


class _Shard:
    """The shard at `path`, whose images are decoded on demand."""

    def __init__(self, path: Path) -> None:
        self.columns = dict(np.load(path))
        self._encoded_images = np.split(self.columns["picture"], self.columns["ends"][:-1])

    def __len__(self) -> int:
        return len(self._encoded_images)

    def decode_image(self, index: int) -> ImageArray:
        """Return the RGB image `index` at its original size."""
        square = cv2.imdecode(self._encoded_images[index], cv2.IMREAD_COLOR_RGB)
        return cv2.resize(np.asarray(square), self.columns["size"][index].tolist())


def _list_scene_faces(scenes: _Shard) -> list[tuple[int, Box]]:
    """Return the image index and the box of each confident and large face in `scenes`."""
    rows = scenes.columns["faces"]
    faces = []
    is_usable = (rows[..., CONFIDENCE] > _MIN_CONFIDENCE) & (rows[..., HEIGHT] > _MIN_FACE_HEIGHT)
    for image_index, face_index in np.argwhere(is_usable):
        row = rows[image_index, face_index]
        half_size = row[HEIGHT] / 2 * np.array([_BOX_ASPECT_RATIO, 1])
        faces.append((int(image_index), Box(*(row[CENTER] - half_size), *(row[CENTER] + half_size))))
    return faces


@torch.no_grad()
def main(shard_directory: Path, model_directory: Path, output_path: Path, example_count: int = 6400) -> None:
    """Write EXAMPLE_COUNT examples to OUTPUT_PATH. MODEL_DIRECTORY holds the two MiniFASNets."""
    torch.set_flush_denormal(True)
    rng = np.random.default_rng(0)
    scenes = _Shard(shard_directory / "masked-0.npz")
    portraits = _Shard(shard_directory / "train-0.npz")
    scene_faces = _list_scene_faces(scenes)

    def sample_scene() -> Scene:
        image_index, box = scene_faces[rng.integers(len(scene_faces))]
        return Scene(scenes.decode_image(image_index), box)

    def sample_portrait() -> Scene:
        index = int(rng.integers(len(portraits)))
        return Scene(portraits.decode_image(index), Box(*portraits.columns["box"][index]))

    def sample_background() -> ImageArray:
        pixels = scenes.decode_image(int(rng.integers(len(scenes))))
        height, width = (np.array(pixels.shape[:2]) * rng.uniform(0.3, 1)).astype(int)
        return pixels[:height, :width]

    crops = []
    is_spoof = rng.random(example_count) < _SPOOF_FRACTION
    for should_spoof in is_spoof:
        if should_spoof:
            source = sample_portrait() if rng.random() < 0.5 else sample_scene()
            scene = simulate_spoof(source, sample_background(), rng)
        elif rng.random() < _PORTRAIT_FRACTION:
            scene = extend_portrait(sample_portrait(), sample_background(), rng)
        else:
            scene = sample_scene()
        scales = np.minimum(CROP_SCALES, rng.uniform(1.8, 4.5))  # a near face leaves less context in the frame
        crops.append([create_crop(get_context_region(*scene, scale))[0].astype(np.uint8) for scale in scales])

    near_network, wide_network = load_published_networks(model_directory)
    log_odds = []
    features = []
    for batch in torch.from_numpy(np.array(crops)).split(_BATCH_SIZE):
        near_crops, wide_crops = batch.flip(-1).float().permute(1, 0, 4, 2, 3)
        batch_features = near_network.body(near_crops)
        near_log_odds = compute_log_odds(near_network.head(batch_features))
        log_odds.append((near_log_odds + compute_log_odds(wide_network(wide_crops))) / 2)
        features.append(batch_features.half())
    np.savez(output_path, crops=crops, is_spoof=is_spoof, log_odds=torch.cat(log_odds), features=torch.cat(features))


if __name__ == "__main__":
    typer.run(main)
