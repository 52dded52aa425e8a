import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from mien import MienError
from mien.io.images import RESTORED_MARKER
from tests.sample_images import (
    COLLINS,
    OBAMA,
    PEOPLE_DIRECTORY,
    SAMPLES_DIRECTORY,
    add_mask,
    parse_json_lines,
    read_pixels,
    scale_image,
)


@pytest.fixture
def masked_path(engine, tmp_path):
    image = read_pixels(OBAMA)
    Image.fromarray(add_mask(image, engine.main_face(image))).save(tmp_path / "masked.png")
    return tmp_path / "masked.png"


def test_restored_image_is_marked_and_cannot_be_enrolled(command, masked_path, gallery, tmp_path):
    first_output = tmp_path / "first.jpg"
    second_output = tmp_path / "second.png"
    assert parse_json_lines(command("restore", masked_path, "-o", first_output, "--json"))[0]["guessed_pixels"] > 0
    assert "Nothing in" in command("restore", first_output, "-o", second_output).stderr
    for path in (first_output, second_output):
        assert Image.open(path).getexif()[ExifTags.Base.ImageDescription] == RESTORED_MARKER
        with pytest.raises(MienError, match="restore"):
            gallery.enroll("Guess", path)


def test_trained_model_restores_with_mask_and_works_as_pack(command, masked_path, tmp_path):
    model_path = tmp_path / "faces.kpca"
    assert parse_json_lines(command("train", "kpca", SAMPLES_DIRECTORY, "-o", model_path, "--json"))[0]["faces"] >= 6
    original = read_pixels(OBAMA)
    hole = (read_pixels(masked_path) != original).any(axis=2)
    Image.fromarray(hole).save(tmp_path / "mask.png")
    options = ("--mask", tmp_path / "mask.png", "--model", model_path)
    assert command("restore", masked_path, "-o", tmp_path / "out.png", *options).exit_code == 0
    masked_error = np.abs(read_pixels(masked_path) - original.astype(int))
    restored_error = np.abs(read_pixels(tmp_path / "out.png") - original.astype(int))
    assert not restored_error[~hole].any()
    assert restored_error.sum() < masked_error.sum() / 2

    Image.fromarray(scale_image(original, 0.7)).save(tmp_path / "scaled.png")
    (genuine,) = parse_json_lines(command("verify", OBAMA, tmp_path / "scaled.png", "--pack", model_path, "--json"))
    (impostor,) = parse_json_lines(command("verify", OBAMA, COLLINS, "--pack", model_path, "--json"))
    assert genuine["score"] > impostor["score"] + 1
    assert not impostor["same"]


@pytest.mark.parametrize("command_name", ["enhance", "restore"])
def test_icc_profile_is_preserved(command, masked_path, tmp_path, command_name):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.open(masked_path).save(tmp_path / "tagged.png", icc_profile=profile)
    command(command_name, tmp_path / "tagged.png", "-o", tmp_path / "out.jpg")
    assert Image.open(tmp_path / "out.jpg").info["icc_profile"] == profile


def test_output_must_not_overwrite_input(command, masked_path):
    content = masked_path.read_bytes()
    for arguments in (
        ("restore", masked_path),
        ("restore", OBAMA, "--mask", masked_path),
        ("train", "kpca", masked_path.parent),
    ):
        with pytest.raises(MienError, match=r"input\b"):
            command(*arguments, "-o", masked_path)
    assert masked_path.read_bytes() == content


def test_train_kpca_rejects_two_faces(command, tmp_path):
    with pytest.raises(MienError, match="at least 3"):
        command("train", "kpca", PEOPLE_DIRECTORY, "-o", tmp_path / "model.npz")
