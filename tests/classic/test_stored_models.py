"""Every kind of model file: format 1 must always load, and a corrupt file gives a finite result or a `MienError`."""

import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mien import Conditions, MienError, PackError, Template
from mien.classic.aam import AppearanceFitter, AppearanceModel
from mien.geometry.head import MEAN_LANDMARKS, fit_head
from mien.io.crops import warp_crop
from mien.io.files import ArrayArchive
from mien.io.images import LazyImage
from mien.packs.classical import load_classical_detector, load_classical_pack
from mien.recognition.template import TemplateBatch
from mien.scoring.calibration import CalibrationBinding, load_calibration
from mien.scoring.model import compute_score_matrix
from tests.fuzzing import ARRAY_MUTATIONS, mutate_bytes
from tests.sample_images import OBAMA, read_pixels, scale_image

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
ICA_PATH = STORED_DIRECTORY / "ica-1.npz"
PIXELS = scale_image(read_pixels(OBAMA), 0.25)
LANDMARKS = MEAN_LANDMARKS[:, :2] * 0.4 + 50


def run_embedder(path):
    embedder = load_classical_pack(path, "cpu").embedder
    crop = embedder.align(partial(warp_crop, LazyImage(PIXELS)), LANDMARKS, fit_head(LANDMARKS))
    return embedder([crop]).embeddings


def run_fitter_and_embedder(path):
    fitter = AppearanceFitter(AppearanceModel.load(path), max_iterations=2)
    return np.append(fitter(PIXELS, fitter.initialize_shape(LANDMARKS)).landmarks_3d, run_embedder(path))


def run_detector(path):
    return load_classical_detector(path)(PIXELS).boxes


def run_score_model(path):
    templates = [Template(embedding, Conditions(), 0, "stored") for embedding in np.eye(2, 16)]
    batch = TemplateBatch.from_faces(templates, "stored")
    return compute_score_matrix(load_calibration(path, CalibrationBinding("stored", "")), batch, batch)


RUNNERS = {
    "eigenfaces": run_embedder,
    "kpca": run_embedder,
    "aam": run_fitter_and_embedder,
    "ica": run_detector,
    "calibration": run_score_model,
}


@pytest.mark.parametrize(
    ("kind", "expected_prefix"),
    [
        ("eigenfaces", [-0.009, -1]),
        ("kpca", [0.117, 0.222, 0.34, -0.899]),
        ("aam", [-72.412, -30.648, 55.98, -68.123]),
        ("calibration", [20.494, 0, 0, 20.494]),
    ],
)
def test_format_1_output_matches_first_release(kind, expected_prefix):
    output = RUNNERS[kind](STORED_DIRECTORY / f"{kind}-1.npz").ravel()
    assert output[: len(expected_prefix)] == pytest.approx(expected_prefix, rel=0.005, abs=0.01)


def test_format_1_detector_scores_match_first_release():
    model = load_classical_detector(ICA_PATH).model
    assert model.score([model.mean_face, model.mean_face[::-1]]) == pytest.approx([10.992, -3.12], abs=0.01)


def test_detector_is_saved_with_format_1_keys(tmp_path):
    load_classical_detector(ICA_PATH).model.save(tmp_path / "ica.npz")
    assert set(np.load(tmp_path / "ica.npz")) == set(np.load(ICA_PATH))


@pytest.mark.parametrize("kind", RUNNERS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_mutated_array_gives_finite_output_or_mien_error(kind, data, tmp_path_factory):
    arrays = dict(ArrayArchive(STORED_DIRECTORY / f"{kind}-1.npz", kind))
    key = data.draw(st.sampled_from(sorted(arrays)))
    mutation = data.draw(st.sampled_from(sorted(ARRAY_MUTATIONS)))
    arrays[key] = ARRAY_MUTATIONS[mutation](arrays[key])
    path = tmp_path_factory.getbasetemp() / "mutated.npz"
    np.savez(path, **{key: array for key, array in arrays.items() if array is not None})
    with suppress(MienError):
        assert np.isfinite(RUNNERS[kind](path)).all()


@given(mutate_bytes(ICA_PATH.read_bytes()))
def test_corrupt_bytes_never_change_an_array_silently(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "corrupt.npz"
    path.write_bytes(content)
    expected = ArrayArchive(ICA_PATH, "ica")
    with suppress(PackError):
        assert all(np.array_equal(array, expected[key]) for key, array in ArrayArchive(path, "ica").items())


def test_newer_pickled_and_oversized_files_have_distinct_errors(tmp_path, monkeypatch):
    np.savez(tmp_path / "newer.npz", kind="ica", format=2)
    np.savez(tmp_path / "pickled.npz", kind="ica", format=1, basis=np.array([{}]))
    with zipfile.ZipFile(tmp_path / "large.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("basis.npy", bytes(20_000))
    monkeypatch.setattr("mien.io.files.MAX_MODEL_BYTES", 10_000)
    for name, message in {"newer": "newer Mien", "pickled": "not a model file", "large": "unpacks to over"}.items():
        with pytest.raises(PackError, match=message):
            ArrayArchive(tmp_path / f"{name}.npz", "ica")
