import shutil
import stat
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import mien
from mien.arrays import l2_normalize
from mien.clustering.agglomerative import UNCLUSTERED, cluster_faces
from tests import sample_images
from tests.sample_images import parse_json_lines


@pytest.fixture
def image_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MIEN_CACHE", str(tmp_path / "cache"))
    shutil.copytree(sample_images.PHOTOS_DIRECTORY, "library")
    shutil.copytree(sample_images.PEOPLE_DIRECTORY, "library/<old>")
    Image.fromarray(sample_images.read_pixels(sample_images.COLLINS)[:, ::-1]).save("library/mirrored.png")
    return tmp_path / "library"


def get_stems_by_cluster(result):
    groups = {}
    for face in parse_json_lines(result):
        groups.setdefault(face["cluster"], set()).add(Path(face["path"]).stem)
    return groups


def test_cluster_command_writes_directories_that_enroll_reads(command, image_directory):
    original_contents = {path: path.read_bytes() for path in image_directory.rglob("*.*")}
    assert get_stems_by_cluster(command("cluster", image_directory, "--json")) == {
        1: {"Barack Obama", "speech", "speech-in-the-dark", "two-people"},
        2: {"Eileen Collins", "mirrored"},
        None: {"stranger", "two-people"},
    }
    assert {path: path.read_bytes() for path in image_directory.rglob("*.*")} == original_contents
    assert Path("mien-groups/index.html").read_text().count("<img") == 8

    Path("mien-groups/people/Group 1").rename("mien-groups/people/Barack Obama")
    assert command("enroll", "mien-groups/people").exit_code == 0
    with pytest.raises(mien.MienError, match="changes of yours"):
        command("cluster", image_directory)
    assert command("cluster", image_directory, "-o", "again").stdout.startswith("Barack Obama\t4 faces")


def test_cluster_names_groups_and_writes_no_output_by_default(engine, gallery, image_directory):
    (image_directory / "truncated.jpg").write_bytes(sample_images.OBAMA.read_bytes()[:3000])
    result = mien.cluster(engine, "library", gallery=gallery)
    assert [(group.name, len(group.faces)) for group in result.groups] == [
        ("Barack Obama", 4),
        ("Eileen Collins", 2),
        (None, 1),
        (None, 1),
    ]
    assert (result.read, result.unreadable, result.sidecars) == (7, 1, 0)
    assert not Path("mien-groups").exists()


def test_second_run_analyzes_only_new_images(command, image_directory, monkeypatch, tmp_path):
    first_run = get_stems_by_cluster(command("cluster", image_directory, "--json"))
    analyzed_names = []
    analyze = mien.Engine.analyze

    def record_and_analyze(self, image):
        analyzed_names.append(image.path.name)
        return analyze(self, image)

    monkeypatch.setattr(mien.Engine, "analyze", record_and_analyze)
    Image.fromarray(sample_images.read_pixels(sample_images.HOPPER)[:, ::-1]).save(image_directory / "new.jpg")
    assert get_stems_by_cluster(command("cluster", image_directory, "--json"))[1] == first_run[1]
    assert analyzed_names == ["new.jpg"]
    assert stat.S_IMODE((tmp_path / "cache/albums").stat().st_mode) == 0o700
    command("cluster", "--clear-cache")
    assert not (tmp_path / "cache/albums").exists()


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_sidecars_use_stored_image_coordinates(command, engine, image_directory, orientation, quarter_turns):
    command("enroll", "--name", 'B "&" <O>', sample_images.OBAMA)
    exif = Image.Exif()
    stored = np.rot90(sample_images.read_pixels(sample_images.OBAMA), quarter_turns)
    exif[274] = orientation
    Image.fromarray(stored).save(image_directory / "phone.jpg", exif=exif)
    (image_directory / "speech.jpg.xmp").write_text("my edits")
    command("cluster", image_directory / "phone.jpg", image_directory / "speech.jpg", "--xmp")
    values = {}
    for node in ElementTree.parse(image_directory / "phone.jpg.xmp").iter():
        values |= {key.rpartition("}")[2]: value for key, value in node.items()}
    box = engine.main_face(stored).box
    assert values["Name"] == 'B "&" <O>'
    assert [float(values[axis]) for axis in "xy"] == pytest.approx(
        np.add(box[:2], box[2:]) / 2 / stored.shape[1::-1], abs=0.02
    )
    assert (image_directory / "speech.jpg.xmp").read_text() == "my edits"


def test_faces_of_one_image_stay_apart_and_low_quality_faces_link_no_clusters(engine):
    first_face = engine.main_face(sample_images.OBAMA)
    second_face = engine.main_face(sample_images.COLLINS)
    model = engine.load_or_fit_score_model()
    duplicate_labels = cluster_faces(engine.templates([first_face] * 3), np.array([0, 0, 1]), model)
    assert sorted(duplicate_labels[:2]) == [UNCLUSTERED, duplicate_labels[2]]

    blends = (
        l2_normalize(first_face.embedding * weight + second_face.embedding * (1 - weight))
        for weight in np.linspace(0, 1, 12)
    )
    low_quality_faces = [replace(first_face, embedding=blend, quality=0.4) for blend in blends]
    labels = cluster_faces(
        engine.templates([second_face, second_face, first_face, first_face, *low_quality_faces]), np.arange(16), model
    )
    assert labels[0] == labels[1] == labels[4] != labels[2] == labels[3] == labels[-1]


def test_corrupt_cache_is_rebuilt(command, image_directory, tmp_path):
    first_run = parse_json_lines(command("cluster", image_directory, "--json"))
    (database_path,) = (tmp_path / "cache/albums").glob("*/library.db")
    database_path.write_bytes(database_path.read_bytes()[:20_000])
    assert parse_json_lines(command("cluster", image_directory, "--json")) == first_run
    assert all(Image.open(crop).load() for crop in Path("mien-groups").rglob("*.jpg"))


def test_cluster_and_index_assign_the_same_names(engine, gallery, image_directory):
    gallery.reject("Eileen Collins", image_directory / "mirrored.png")
    actual = set()
    for group in mien.cluster(engine, image_directory, gallery=gallery).groups:
        actual |= {(face.path, group.name) for face in group.faces}
    indexed_library = mien.Library(gallery)
    assert indexed_library.counts()["files"] == 0
    indexed_library.index(image_directory)
    expected = {(indexed_library.path(face.photo), face.name) for face in indexed_library.faces()}
    assert actual == expected
    assert (image_directory / "speech.jpg", "Barack Obama") in actual
    assert (image_directory / "mirrored.png", None) in actual


def test_cache_retains_no_names_and_follows_the_files(engine, gallery, image_directory, tmp_path):
    mien.cluster(engine, image_directory, gallery=gallery)
    (image_directory / "speech.jpg").unlink()
    shutil.copy(image_directory / "mirrored.png", image_directory / "copy.png")
    groups = mien.cluster(engine, image_directory).groups
    assert [(group.name, len(group.faces)) for group in groups] == [(None, 3), (None, 3), (None, 1), (None, 1)]
    (directory,) = (tmp_path / "cache/albums").glob("*/")
    assert [path.name for path in directory.iterdir()] == ["library.db"]


def test_names_with_one_sanitized_form_get_separate_directories(command, image_directory):
    command("enroll", "--name", "A/B", sample_images.OBAMA)
    command("enroll", "--name", "a?b", sample_images.COLLINS)
    command("cluster", image_directory)
    assert sorted(path.name for path in Path("mien-groups/people").iterdir()) == ["A_B", "a_b_"]
