import shutil

import pytest

import mien
from mien.inference import runtime
from mien.inference.checksums import CHECKSUM_FILENAME
from mien.inference.runtime import WEIGHTS_DIRECTORY, OnnxModel
from mien.io.files import ArrayArchive


def load_weights(path):
    return OnnxModel(path) if path.suffix == ".onnx" else ArrayArchive(path, "calibration", "composites", "kpca")


@pytest.mark.parametrize(
    "name", sorted(path.name for path in WEIGHTS_DIRECTORY.iterdir() if path.name != CHECKSUM_FILENAME)
)
def test_loading_rejects_zeroed_block_in_shipped_file(name, tmp_path, monkeypatch):
    load_weights(WEIGHTS_DIRECTORY / name)  # after changing a network, run `python -m training.checksums`
    content = bytearray((WEIGHTS_DIRECTORY / name).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 512] = bytes(512)
    (tmp_path / name).write_bytes(content)
    shutil.copy(WEIGHTS_DIRECTORY / CHECKSUM_FILENAME, tmp_path)
    monkeypatch.setattr(runtime, "WEIGHTS_DIRECTORY", tmp_path)
    with pytest.raises(mien.PackError, match=name):
        load_weights(tmp_path / name)
