"""Generate the composite faces on which a pack without a calibration is calibrated. Each averages several people."""

from dataclasses import astuple
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import torch
import typer
from sklearn.cluster import KMeans

from mien.arrays import ImageArray
from mien.engine import Engine
from mien.io.files import save_arrays
from mien.scoring.defaults import COMPOSITES_PATH
from mien.scoring.fitting import NO_SHARED_DEGRADATION
from mien.types import Conditions
from training.calibrate import analyze_images, select_nearest_identities
from training.data import FaceDataset, load_face_dataset
from training.shards import read_shards
from training.simulate.portraits import PortraitBatch, align_portraits
from training.simulate.simulator import Simulator, to_image_arrays

POPULATION_SIZES = (130, 30, 25)
"""The number of composites of adults, of children aged 3 to 9, and of children aged 0 to 2."""
SHARED_GROUP_SIZE = 20
DEGRADATION_COUNT = 14
IMAGE_SIZE = 112


def average_faces(faces: ImageArray) -> ImageArray:
    """Average (N, H, W, 3) `faces`, after aligning them by optical flow to keep the result sharp."""
    optical_flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    grid = np.stack(np.meshgrid(*[np.arange(faces.shape[1], dtype=np.float32)] * 2), axis=-1)
    gray_faces = [cv2.equalizeHist(cv2.cvtColor(face, cv2.COLOR_RGB2GRAY)) for face in faces]
    mean_face = np.mean(gray_faces, axis=0).astype(np.uint8)
    flows = [cv2.GaussianBlur(optical_flow.calc(mean_face, gray_face, None), (0, 0), 4) for gray_face in gray_faces]
    warped = [
        cv2.remap(face, grid + flow, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        for face, flow in zip(faces, flows, strict=True)
    ]
    average = np.mean(warped, axis=0)
    return np.asarray((2 * average - cv2.GaussianBlur(average, (0, 0), 2)).clip(0, 255), np.uint8)


def build_composites(engine: Engine, dataset: FaceDataset, composite_count: int) -> PortraitBatch:
    """Return `composite_count` averages of frontal faces from `dataset`.

    Each averages faces that are similar for `engine`, so the composites differ almost as much as real people do.
    """
    frontal_indices = (dataset.pose.abs() < 16).all(1).nonzero()[: 18 * composite_count, 0]
    portraits = align_portraits(dataset[frontal_indices])
    faces = enumerate(analyze_images(engine, portraits.images))
    usable_faces = {index: face for index, face in faces if face and not face.conditions.problems}
    portrait_indices = np.array([*usable_faces])
    embeddings = np.array([face.embedding for face in usable_faces.values()])

    is_available = np.ones(len(embeddings), bool)
    groups = []
    for centroid in KMeans(composite_count, n_init=1, random_state=0).fit(embeddings).cluster_centers_:
        ranking = np.argsort(-embeddings @ centroid)
        candidates = ranking[is_available[ranking]]
        selected = select_nearest_identities(embeddings, candidates[0], candidates)
        is_available[selected] = False
        groups.append(portrait_indices[selected])

    images = to_image_arrays(portraits.images)
    averages = torch.tensor(np.stack([average_faces(images[group]) for group in groups])).permute(0, 3, 1, 2) / 255
    group_indices = torch.tensor(np.array(groups))
    other_fields = (portraits.valid_mask, portraits.landmarks, portraits.pose)
    return PortraitBatch(averages, *(field[group_indices].mean(1) for field in other_fields))


def _encode_jpeg(image: ImageArray) -> ImageArray:
    resized = cv2.resize(image, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", resized[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 55])[1]


def main(
    shard_directory: Path, mesh_path: Path, output_path: Annotated[Path, typer.Option("--out")] = COMPOSITES_PATH
) -> None:
    """Write clean and degraded composites of the faces in SHARD_DIRECTORY."""
    torch.manual_seed(0)
    engine = Engine()
    simulator = Simulator(shard_directory, mesh_path)
    children = load_face_dataset(shard_directory, "children")
    age_groups = np.unique(read_shards(shard_directory, "children")["group"]).tolist()
    datasets = [load_face_dataset(shard_directory, "train")]
    datasets += [children[children.group_ids == age_groups.index(age)] for age in ("3-9", "0-2")]
    batches = [
        build_composites(engine, dataset, count) for dataset, count in zip(datasets, POPULATION_SIZES, strict=True)
    ]
    composites = PortraitBatch(*(torch.cat(field) for field in zip(*map(astuple, batches), strict=True)))

    all_ids = torch.arange(sum(POPULATION_SIZES))
    shared_ids = torch.arange(SHARED_GROUP_SIZE)
    shared_sets = simulator.make_shared_degradation_sets(composites[shared_ids], DEGRADATION_COUNT)
    images = torch.cat([composites.images, simulator.make_hard_images(composites), *shared_sets])
    person_ids = torch.cat([all_ids, all_ids, shared_ids.repeat(len(shared_sets))]).numpy()
    set_ids = np.repeat(np.arange(len(shared_sets)), SHARED_GROUP_SIZE)
    degradation_ids = np.append([NO_SHARED_DEGRADATION] * 2 * len(all_ids), set_ids)

    jpegs = [_encode_jpeg(image) for image in to_image_arrays(images)]
    faces = {index: detections[0] for index, jpeg in enumerate(jpegs) if (detections := engine.find(jpeg.tobytes()))}
    detected_indices = list(faces)
    arrays = {
        "pictures": np.concatenate([jpegs[index] for index in detected_indices]),
        "ends": np.cumsum([len(jpegs[index]) for index in detected_indices]),
        "people": person_ids[detected_indices],
        "populations": np.repeat(np.arange(len(POPULATION_SIZES)), POPULATION_SIZES)[person_ids[detected_indices]],
        "flaws": degradation_ids[detected_indices],
        "landmarks": [face.landmarks for face in faces.values()],
        "condition_names": Conditions._fields,
        "conditions": [face.conditions for face in faces.values()],
    }
    save_arrays(output_path, "composites", arrays)


if __name__ == "__main__":
    typer.run(main)
