import shutil
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest

import mien
from mien.classic.cylinder.eigenfaces import Eigenfaces
from mien.classic.cylinder.pack import crop_training_face
from mien.geometry.head import as_points, project_mean_landmarks
from mien.io.images import LazyImage
from tests.sample_images import COLLINS, OBAMA, PEOPLE_DIRECTORY, SPEECH, parse_json_lines

FORMAT_1_PATH = Path(__file__).parents[1] / "stored/eigenfaces-1.npz"


def sample_crops(count):
    return list(np.random.default_rng(0).integers(0, 255, (count, 20, 20, 3), np.uint8))


def test_format_1_model_classifies_its_people():
    engine = mien.Engine(FORMAT_1_PATH)
    crops = [engine.main_face(path).aligned for path in (OBAMA, COLLINS)]
    assert Eigenfaces.load(FORMAT_1_PATH).nearest(crops) == ["Barack Obama", "Eileen Collins"]


def test_fit_computes_class_means():
    crops = sample_crops(6)
    model = Eigenfaces.fit(crops, list("bbabca"), components=4)
    assert model.people == ("a", "b", "c")
    assert model.means.shape == (3, 4)
    assert np.allclose(model.means[0], model.project(crops)[[2, 5]].mean(axis=0), atol=1e-4)


def test_training_rejects_two_faces(command, tmp_path):
    with pytest.raises(mien.MienError, match="at least 3"):
        command("train", "eigenfaces", PEOPLE_DIRECTORY, "-o", tmp_path / "model")


def test_trained_model_recognises_unseen_images_as_classifier_and_pack(shared, command, tmp_path):
    people = [f"s{number}" for number in range(1, 7)]
    for person, (split, number) in product(people, [("train", 1), ("train", 2), ("train", 3), ("test", 7)]):
        (tmp_path / split / person).mkdir(parents=True, exist_ok=True)
        shutil.copy(shared / f"data/orl/{person}/{number}.png", tmp_path / split / person)
    model_path = tmp_path / "model"
    result = command("train", "eigenfaces", tmp_path / "train", "-o", model_path, "--test", tmp_path / "test", "--json")
    (record,) = parse_json_lines(result)
    assert (record["people"], record["tested"]) == (6, 6)
    assert record["right"] >= 5

    engine = mien.Engine(model_path)
    probes = [engine.main_face(shared / f"data/orl/{person}/7.png") for person in people]
    references = [engine.main_face(shared / f"data/orl/{person}/1.png") for person in people]
    assert (engine.score(probes, references).argmax(axis=1) == np.arange(6)).sum() >= 5


def test_uncalibrated_pack_rejects_impostors_from_training_domain(shared, command, tmp_path):
    for number in range(1, 11):
        shutil.copytree(shared / f"data/orl/s{number}", tmp_path / f"train/s{number}")
    command("train", "eigenfaces", tmp_path / "train", "-o", tmp_path / "model")
    engine = mien.Engine(tmp_path / "model")
    impostors = [engine.main_face(shared / f"data/orl/s{number}/1.png") for number in range(11, 41)]
    assert np.triu(engine.score(impostors, impostors), 1).max() < 3


def test_pack_rejects_model_with_other_crop_size(tmp_path):
    Eigenfaces.fit(sample_crops(3), list("abc")).save(tmp_path / "model")
    with pytest.raises(mien.PackError, match="crops of 400 pixels, expected 56x56"):
        mien.Engine(tmp_path / "model")


@pytest.mark.parametrize("yaw", [-25, 0, 15])
@pytest.mark.parametrize("mode", ["none", "yaw"])
def test_crop_is_centred_on_eyes_at_any_yaw(yaw, mode):
    landmarks = as_points(project_mean_landmarks(yaw, 0)) + 150
    pixels = np.full((300, 300, 3), 100, np.uint8)
    for eye in landmarks[:2].round().astype(int):
        cv2.circle(pixels, eye, 4, (255, 255, 255), cv2.FILLED)
    crop = crop_training_face(LazyImage(pixels), landmarks, mode)[..., 0]
    _, columns = np.nonzero(crop > np.median(crop) + 30)
    assert (columns.min() + columns.max()) / 2 == pytest.approx((len(crop) - 1) / 2, abs=1.5)


def test_unwarped_format_1_model_keeps_its_head_centred_crop(tmp_path):
    with np.load(FORMAT_1_PATH) as arrays:
        np.savez(tmp_path / "old.npz", **{**arrays, "warp": "none"})
    Eigenfaces.load(tmp_path / "old.npz").save(tmp_path / "saved.npz")
    for filename in ("old.npz", "saved.npz"):
        face = mien.Engine(tmp_path / filename).main_face(SPEECH)
        image = LazyImage(SPEECH)
        assert np.array_equal(face.aligned, crop_training_face(image, face.landmarks, "head"))
        assert not np.array_equal(face.aligned, crop_training_face(image, face.landmarks, "none"))


def test_unwarped_model_round_trips(tmp_path):
    Eigenfaces.fit(sample_crops(3), list("abc"), warp="none").save(tmp_path / "model")
    assert Eigenfaces.load(tmp_path / "model").warp == "none"
