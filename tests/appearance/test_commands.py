import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import mien
from benchmarks.aam_heads import generate_heads, write_heads
from mien.appearance.fitting import fit_faces
from mien.classic.aam import AppearanceFitter, AppearanceModel, ict
from mien.classic.aam.shape3d import Similarity3d
from mien.classic.aam.training import build_image_example
from mien.classic.aam.views import HeadView, find_landmarks
from mien.io.landmarks import read_landmarks
from mien.io.meshes import read_mesh
from mien.reproduction.aam import compute_point_errors
from tests.sample_images import BIDEN_AND_OBAMA, COLLINS, OBAMA, parse_json_lines, read_pixels, scale_image

FORMAT_1_PATH = Path(__file__).parents[1] / "stored/aam-1.npz"


def copy_lfpw(shared, directory, count):
    """Copy about `count` annotated training images from `shared` to `directory`, and return `directory`."""
    directory.mkdir(exist_ok=True)
    for path in sorted((shared / "data/lfpw/trainset").iterdir())[: 8 * count]:
        if int(path.stem[-4:]) % 4 == 0:
            shutil.copy(path, directory)
    return directory


def compute_inner_error(landmarks, expected):
    """Return the mean distance of `landmarks` from `expected`, without the jaw."""
    return np.linalg.norm(landmarks - expected, axis=1)[ict.JAW.stop :].mean()


@pytest.fixture(scope="module")
def model_path(shared, command, tmp_path_factory):
    directory = copy_lfpw(shared, tmp_path_factory.mktemp("lfpw"), 180)
    assert command("train", "aam", directory, "-o", directory / "model.npz").exit_code == 0
    return directory / "model.npz"


@pytest.fixture(scope="module")
def fitter(model_path):
    return AppearanceFitter(AppearanceModel.load(model_path))


def test_image_model_fits_unseen_images(model_path, shared, command):
    paths = sorted((shared / "data/lfpw/testset").glob("*.jpg"))[:40]
    result = command("fit", model_path, *paths, "--json")
    records = [record for record in parse_json_lines(result) if record["face"] == 1]
    expected = np.array([read_landmarks(path.with_suffix(".pts")) for path in paths])
    assert compute_point_errors(np.array([record["landmarks"] for record in records]), expected).mean() < 4.5
    assert all(record["depths"][30] < record["depths"][39] for record in records)
    assert [len(records[0]["parameters"][part]) for part in ("shape", "appearance", "depth")] == [40, 100, 20]


def test_fit_draws_renders_and_exports_every_face(command, engine, tmp_path):
    shutil.copy(BIDEN_AND_OBAMA, tmp_path / "two.jpg")
    options = ("--draw", tmp_path / "draw", "--render", tmp_path / "render", "--mesh", tmp_path / "mesh")
    for _ in range(2):  # the second run must not read the first run's output
        records = parse_json_lines(command("fit", FORMAT_1_PATH, tmp_path, "--json", *options))
        assert [record["face"] for record in records] == [1, 2]
    difference = np.abs(read_pixels(tmp_path / "draw/two.jpg.faces.jpg").astype(int) - read_pixels(BIDEN_AND_OBAMA))
    for record in records:
        x, y = np.round(record["landmarks"]).astype(int).T
        assert difference[y, x].mean() > 5 * difference.mean()
    views = np.hsplit(read_pixels(tmp_path / "render/two.jpg.faces-2.png"), 7)
    left_yaw, frontal_yaw, right_yaw = (engine.find(view)[0].head.yaw for view in views[1:4])
    assert left_yaw + 15 < frontal_yaw < right_yaw - 15
    assert 110 < np.ptp(read_mesh(tmp_path / "mesh/two.jpg.faces-1.glb").vertices[:, 0]) < 190


def test_dense_mesh_preserves_identity_and_reaches_hairline(fitter, gallery, engine):
    (fit,) = fit_faces(engine, fitter, COLLINS)
    assert [gallery.identify(fit.render(yaw))[0].name for yaw in (0, 20)] == ["Eileen Collins"] * 2
    dense_vertices = fit.mesh().vertices
    sparse_vertices = fit.mesh("model").vertices
    assert len(dense_vertices) > 2000
    assert len(sparse_vertices) == 68
    assert dense_vertices[:, 1].min() < sparse_vertices[:, 1].min() - 30


@pytest.mark.parametrize("options", [(), ("--measure", "angle", "--part", "appearance", "--part", "depth")])
def test_fit_reports_nearest_person(model_path, shared, command, tmp_path, options):
    people = [f"s{number}" for number in range(1, 7)]
    references = [shared / f"data/orl/{person}/1.png" for person in people]
    probes = [shared / f"data/orl/{person}/3.png" for person in people]
    for person, path in zip(people, references, strict=True):
        shutil.copy(path, tmp_path / f"{person}.png")
    result = command("fit", model_path, *references, *probes, "--nearest", tmp_path, *options, "--json")
    records = parse_json_lines(result)
    assert sum(record["nearest"] == Path(record["path"]).parent.name for record in records) >= 10
    distances = [record["angle" if options else "distance"] for record in records if record["converged"]]
    assert max(distances[:6]) < 0.01 < min(distances[6:])


def test_fit_warns_when_not_converged(model_path, command, tmp_path):
    arrays = dict(np.load(model_path))
    np.savez(tmp_path / "reversed.npz", **(arrays | {"level1.mean": arrays["level1.mean"][::-1]}))
    result = command("fit", tmp_path / "reversed.npz", OBAMA, "--json")
    assert not parse_json_lines(result)[0]["converged"]
    assert "did not converge" in result.stderr


def test_large_training_image_is_cropped_with_its_landmarks(fitter, engine):
    pixels = scale_image(read_pixels(COLLINS), 3)
    (fit,) = fit_faces(engine, fitter, pixels)
    example = build_image_example(engine, pixels, fit.landmarks)
    assert len(example.pixels) < 300
    texture = fitter.model.extract_texture(example.pixels, example.landmarks)
    assert np.abs(texture.astype(int) - fit.fit_2d.texture).mean() < 5


def test_model_works_as_pack(model_path, shared):
    engine = mien.Engine(model_path)
    references = [engine.main_face(shared / f"data/orl/s{number}/1.png") for number in range(1, 13)]
    probes = [engine.main_face(shared / f"data/orl/s{number}/2.png") for number in range(1, 13)]
    cosines = np.array([face.embedding for face in probes]) @ np.array([face.embedding for face in references]).T
    assert (cosines.argmax(axis=1) == np.arange(12)).sum() >= 10


def test_pack_embeddings_encode_distance_on_shape_and_depth(shared, command, engine, tmp_path):
    directory = copy_lfpw(shared, tmp_path / "faces", 40)
    model_path = tmp_path / "model.npz"
    options = ("--measure", "distance", "--part", "depth", "--part", "shape")
    assert command("train", "aam", directory, "-o", model_path, *options).exit_code == 0
    model = AppearanceModel.load(model_path)
    assert model.comparison == ("distance", ("shape", "depth"))

    paths = sorted((shared / "data/lfpw/testset").glob("*.jpg"))[:12]
    parameters = [fit_faces(engine, AppearanceFitter(model), path)[0].parameters for path in paths]
    pack_engine = mien.Engine(model_path)
    embeddings = np.array([pack_engine.analyze(path)[0].embedding for path in paths])
    pairs = np.triu_indices(len(paths), 1)
    angles = np.arccos((embeddings @ embeddings.T)[pairs])
    assert np.corrcoef(angles, model.compare(parameters, parameters, *model.comparison)[pairs])[0, 1] > 0.9
    with pytest.raises(mien.MienError, match="`parts` must be"):
        command("train", "aam", directory, "-o", model_path, "--part", "nose")


def test_mesh_model_fits_unseen_head(shared, command, engine, tmp_path):
    rng = np.random.default_rng(0)
    write_heads(tmp_path, 12, rng)
    (record,) = parse_json_lines(command("train", "aam", tmp_path, "-o", tmp_path / "model.npz", "--json"))
    assert (record["files"], record["examples"]) == (12, 60)
    mesh, landmarks = next(generate_heads("testset", 1, rng))
    view = HeadView.from_pose(mesh, landmarks, 20, 0, rng)
    (fit,) = fit_faces(engine, AppearanceFitter(AppearanceModel.load(tmp_path / "model.npz")), view.pixels)
    assert fit.converged
    assert fit.pose.yaw == pytest.approx(20, abs=6)
    expected = view.camera(landmarks)
    assert compute_point_errors(fit.landmarks[None], expected[None, :, :2]) < 6
    assert np.corrcoef(fit.depths, expected[:, 2])[0, 1] > 0.97


def test_model_of_three_meshes_does_not_confuse_shape_with_pose(shared, command, engine, tmp_path):
    rng = np.random.default_rng(0)
    write_heads(tmp_path, 3, rng)
    assert command("train", "aam", tmp_path, "-o", tmp_path / "model.npz").exit_code == 0
    fitter = AppearanceFitter(AppearanceModel.load(tmp_path / "model.npz"))
    views = [HeadView.from_pose(mesh, landmarks, 0, 0, rng) for mesh, landmarks in generate_heads("testset", 8, rng)]
    angles = [fit_faces(engine, fitter, view.pixels)[0].pose[:2] for view in views]
    assert (np.abs(angles).mean(axis=0) < 5).all()


def test_completed_jaw_follows_open_mouth_and_keeps_its_width():
    landmarks = ict.load_shape_model().mean.reshape(-1, 3).copy()
    landmarks[[55, 56, 57, 58, 59, 65, 66, 67], 1] += 15  # the lower lip
    is_known = np.arange(ict.LANDMARK_COUNT) >= ict.JAW.stop
    open_jaw = ict.complete_landmarks(landmarks, is_known)[ict.JAW]
    closed_jaw = landmarks[ict.JAW]
    assert np.ptp(open_jaw[:, 0]) == pytest.approx(np.ptp(closed_jaw[:, 0]), abs=3)
    assert open_jaw[8, 1] > closed_jaw[8, 1] + 10


def test_image_model_annotates_meshes(model_path, fitter, command, engine, tmp_path):
    rng = np.random.default_rng(1)
    mesh, expected = next(generate_heads("testset", 1, rng))
    assert compute_inner_error(find_landmarks(engine, fitter, mesh), expected) < 4.5

    write_heads(tmp_path, 2, rng, with_points=False)
    output_path = tmp_path / "model.npz"
    with pytest.raises(mien.MienError, match="5 examples"):
        command("train", "aam", tmp_path, "-o", output_path)
    assert command("train", "aam", tmp_path, "-o", output_path, "--landmarks-from", model_path).exit_code == 0
    mean_shape = AppearanceModel.load(output_path).shape_3d.mean.reshape(-1, 3)
    assert compute_inner_error(Similarity3d.fit(mean_shape, expected)(mean_shape), expected) < 6


def test_find_landmarks_completes_jaw_of_partial_mesh(fitter, engine):
    mesh, expected = next(generate_heads("testset", 1, np.random.default_rng(1)))
    is_central = (np.abs(mesh.vertices[:, 0]) < 55) & (mesh.vertices[:, 2] < expected[36, 2] + 20)
    partial_mesh = replace(mesh, triangles=mesh.triangles[is_central[mesh.triangles].all(axis=1)])
    landmarks = find_landmarks(engine, fitter, partial_mesh)
    np.testing.assert_allclose(find_landmarks(engine, fitter, partial_mesh), landmarks, atol=1e-3)
    assert np.ptp(landmarks[ict.JAW, 0]) == pytest.approx(np.ptp(expected[ict.JAW, 0]), abs=15)
    assert compute_inner_error(landmarks, expected) < 4.5


def test_training_reports_invalid_files_and_continues(shared, command, tmp_path):
    directory = copy_lfpw(shared, tmp_path / "faces", 12)
    truncated_path, shifted_path, *_ = sorted(directory.glob("*.pts"))
    truncated_path.write_text("1 2\n3 4")
    np.savetxt(shifted_path, read_landmarks(shifted_path) + 5000)
    result = command("train", "aam", directory, "-o", tmp_path / "model.npz")
    assert result.exit_code == 1
    assert "has 2 points" in result.stderr
    assert "lie outside" in result.stderr
    assert AppearanceModel.load(tmp_path / "model.npz").levels


def test_training_requires_annotations_and_does_not_overwrite_input(command, tmp_path):
    image_path = Path(shutil.copy(OBAMA, tmp_path))
    with pytest.raises(mien.MienError, match=r"NAME\.pts"):
        command("train", "aam", tmp_path, "-o", tmp_path / "model.npz")
    image_path.with_suffix(".pts").write_text("1 2")
    with pytest.raises(mien.MienError, match=r"input\b"):
        command("train", "aam", tmp_path, "-o", image_path)
    assert image_path.read_bytes() == OBAMA.read_bytes()
