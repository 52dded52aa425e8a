"""Fuzz tests: every reader of a user's file returns finite values or raises `MienError`."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mien import MienError
from mien.evaluation.pairs import read_pairs
from mien.geometry.render import Mesh, render_mesh
from mien.io.landmarks import read_landmarks
from mien.io.meshes import read_mesh, save_mesh
from mien.packs.manifest import load_directory_pack
from mien.stereo import Rig
from tests.fuzzing import mutate_bytes

STORED_DIRECTORY = Path(__file__).parent / "stored"


def read_rig_values(path):
    loaded = Rig.load(path)
    return np.append(Rig.parse(loaded.to_text()).axes, [1 / loaded.baseline, *np.log(loaded.size or [1])])


def read_manifest_values(path):
    return abs(1 / load_directory_pack(path.parent, "cpu").embedder.alignment.transform.scale)


def read_mesh_values(path):
    loaded = read_mesh(path)
    return np.append(render_mesh(loaded, loaded.vertices, (8, 8)).pixels, loaded.vertices)


READERS = {
    "rig-1.json": read_rig_values,
    "rig-opencv.yml": read_rig_values,
    "rig-opencv.xml": read_rig_values,
    "a.pts": read_landmarks,
    "pairs.csv": lambda path: read_pairs(path).same,
    "pairs.txt": lambda path: read_pairs(path).same,
    "pack.toml": read_manifest_values,
    **dict.fromkeys(["a.ply", "a.obj", "a.glb"], read_mesh_values),
}


@pytest.fixture(scope="module")
def valid_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("originals")
    corners = np.array([[0.0, 0], [3, 0], [3, 3]])
    texture = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    for name in ("a.ply", "a.obj", "a.glb"):
        save_mesh(
            Mesh(np.pad(corners, ((0, 0), (0, 1))), np.array([[0, 1, 2]]), None, texture, corners), directory / name
        )
    texts = {
        "a.pts": "version: 1\nn_points: 2\n{\n1 2.5\n3 4\n}\n",
        "pairs.csv": 'a,b,same\n"1 a.jpg",2.png,1\n3.jpg,4.jpg,0\n',
        "pairs.txt": "1\t1\nAda_L\t1\t2\nAda_L\t1\tBo\t12\n",
        "pack.toml": 'embedder = "e"\nmean = 0\ndeviation = 255\nsize = 64\n'
        "landmarks = [[20, 20], [44, 20], [32, 33], [22, 45], [42, 45]]\n",
        "e": "not loaded until it is used",
    } | {path.name: path.read_text() for path in STORED_DIRECTORY.glob("rig-*")}
    for name, text in texts.items():
        (directory / name).write_text(text)
    return directory, {name: (directory / name).read_bytes() for name in READERS}


@pytest.mark.parametrize("name", READERS)
def test_reader_accepts_valid_file(valid_files, name):
    directory, contents = valid_files
    (directory / name).write_bytes(contents[name])
    assert np.isfinite(READERS[name](directory / name)).all()


@pytest.mark.parametrize("name", READERS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(data=st.data())
def test_reader_returns_finite_values_or_raises_mien_error(valid_files, name, data):
    directory, contents = valid_files
    (directory / name).write_bytes(data.draw(mutate_bytes(contents[name])))
    with suppress(MienError):
        assert np.isfinite(READERS[name](directory / name)).all()


@pytest.mark.parametrize("name", READERS)
def test_reader_rejects_oversized_file(name, tmp_path):
    with open(tmp_path / name, "wb") as file:
        file.truncate(10**9)  # a sparse file
    with pytest.raises(MienError, match=r"is over [\d.]+ MB"):
        READERS[name](tmp_path / name)
