from pathlib import Path

import pytest

from mien.reproduction.datasets import CBCL, LFPW, LFW, ORL, group_by_person
from mien.reproduction.poses import list_own_images, list_pointing_images


def create_files(directory, relative_paths):
    for relative_path in relative_paths:
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).touch()


@pytest.mark.parametrize(
    ("dataset", "relative_path"),
    [
        (ORL, "s40/10.pgm"),
        (ORL, "s40/10.png"),
        (LFW, "Aaron_Peirsol/Aaron_Peirsol_0001.jpg"),
        (LFPW, "trainset/image_0001.pts"),
        (CBCL, "train/face/face00001.pgm"),
    ],
)
def test_dataset_is_found_from_its_root_and_from_above(tmp_path, dataset, relative_path):
    root = tmp_path / "data/unpacked [1]"
    create_files(root, [relative_path])
    assert {dataset.find_root(directory) for directory in (root, root.parent, tmp_path)} == {root}
    assert dataset.find_root(tmp_path / "missing") is None


def test_pointing_download_is_listed_without_duplicates_or_extreme_poses(tmp_path):
    for person in ("01", "02", "03"):
        names = [f"person{person}146+0+0.jpg", f"person{person}260+15+15.jpg", f"person{person}100-90+0.jpg"]
        create_files(tmp_path / f"HeadPoseImageDatabase/Person{person}", [*names, f"person{person}146+0+0.txt"])
        create_files(tmp_path / "HeadPoseImageDatabase/Front", [f"personne{person}146+0+0.jpg"])
    images = list_pointing_images(tmp_path, max_pan=30, max_tilt=30)
    assert len(images) == 6
    assert [image[:4] for image in images[:2]] == [("01", True, 0, 0), ("01", False, 15, 15)]


def test_own_images_are_split_in_natural_order(tmp_path):
    for person in "abc":
        create_files(tmp_path / person, ["10.png", "2.png", "9.png", "1.png"])
    training_names = [image.path.name for image in list_own_images(tmp_path) if image.is_training]
    assert training_names == ["1.png", "2.png"] * 3


def test_nested_images_belong_to_top_level_person(tmp_path, monkeypatch):
    create_files(tmp_path, ["ada/2020/1.png", "ada/2.png", "bob.png"])
    monkeypatch.chdir(tmp_path)
    assert group_by_person(Path()) == {"ada": [Path("ada/2.png"), Path("ada/2020/1.png")]}
