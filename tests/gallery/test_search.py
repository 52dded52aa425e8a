import shutil
from dataclasses import replace
from uuid import uuid4

import numpy as np
import pytest

import mien
from mien.arrays import l2_normalize
from mien.gallery import approximate_index, search
from mien.gallery.approximate_index import get_index_path
from mien.gallery.quantized_index import QuantizedIndex
from mien.gallery.samples import create_sample
from mien.io.files import ArrayArchive
from tests.fuzzing import corrupt_bytes
from tests.gallery.helpers import identify_names, sqlite_only
from tests.sample_images import COLLINS, DARK_SPEECH, HOPPER, OBAMA, SPEECH, add_mask, read_pixels


def draw_embeddings(count, dimension):
    return l2_normalize(np.random.default_rng(0).normal(size=(count, dimension)))


@pytest.fixture
def large_gallery(gallery, engine, monkeypatch):
    """A gallery with 700 synthetic faces, and limits so low that it uses the approximate index."""
    monkeypatch.setattr(search, "MAX_EXHAUSTIVE_SCORING_FACES", 200)
    monkeypatch.setattr(search, "MAX_EXACT_SEARCH_FACES", 500)
    sample = replace(create_sample(engine, HOPPER), crop=b"")
    with gallery.session.database.begin_write(append_only=True) as transaction:
        person_id = transaction.people.get_or_create("Synthetic")
        samples = [
            replace(sample, id=str(uuid4()), digest=uuid4().hex, template=replace(sample.template, embedding=embedding))
            for embedding in draw_embeddings(700, len(sample.template.embedding))
        ]
        transaction.enrolled_faces.add_many([(person_id, sample) for sample in samples])
    return gallery


@pytest.mark.parametrize("max_exact_faces", [500, 5000])
def test_shortlist_scores_equal_exhaustive_scores(large_gallery, engine, monkeypatch, max_exact_faces):
    monkeypatch.setattr(search, "MAX_EXACT_SEARCH_FACES", max_exact_faces)
    for image in (SPEECH, add_mask(read_pixels(SPEECH), engine.main_face(SPEECH))):
        best = large_gallery.identify(image)[0].candidates[0]
        assert best.name == "Barack Obama"
        assert best.score == pytest.approx(engine.verify(image, OBAMA).score, abs=0.01)
    assert identify_names(large_gallery, OBAMA) == ["Barack Obama"]
    assert large_gallery.identify(DARK_SPEECH, false_match_rate=1e-40)[0].threshold == pytest.approx(40 + np.log10(4))


def test_index_tracks_database_and_is_reused(large_gallery, location, engine, monkeypatch):
    large_gallery.identify(HOPPER)
    index_path = get_index_path(large_gallery.session.database)
    large_gallery.enroll("Grace Hopper", HOPPER)
    assert identify_names(large_gallery, HOPPER) == ["Grace Hopper"]
    large_gallery.forget("Grace Hopper", "Eileen Collins")
    assert (ArrayArchive(index_path, "index")["keys"] >> 32).tolist() == [1, *range(3, 703)]
    assert identify_names(large_gallery, COLLINS) == [None]

    with monkeypatch.context() as patch, mien.Gallery(location, engine) as reopened:
        patch.delattr(QuantizedIndex, "train")
        assert identify_names(reopened, OBAMA) == ["Barack Obama"]
    index_path.write_bytes(b"corrupt")
    with mien.Gallery(location, engine) as reopened:
        assert identify_names(reopened, OBAMA) == ["Barack Obama"]
    large_gallery.forget("Synthetic")
    assert not index_path.exists()


@sqlite_only
@pytest.mark.parametrize("max_exact_faces", [500, 5000])
def test_search_reflects_restored_backup(large_gallery, location, engine, monkeypatch, tmp_path, max_exact_faces):
    monkeypatch.setattr(search, "MAX_EXACT_SEARCH_FACES", max_exact_faces)
    monkeypatch.setattr(approximate_index, "_MAX_UNSAVED_FACES", 0)
    backup_path = shutil.copy(location, tmp_path / "backup.db")

    def identify_in_new_and_open_gallery(image):
        with mien.Gallery(location, engine) as reopened:
            return identify_names(reopened, image) + identify_names(large_gallery, image)

    large_gallery.identify(COLLINS)
    large_gallery.forget("Eileen Collins")
    assert identify_in_new_and_open_gallery(COLLINS) == [None] * 2
    shutil.copy(backup_path, location)
    assert identify_in_new_and_open_gallery(COLLINS) == ["Eileen Collins"] * 2

    large_gallery.enroll("Not in the backup", SPEECH, force=True)
    identify_in_new_and_open_gallery(HOPPER)
    shutil.copy(backup_path, location)
    large_gallery.enroll("Grace Hopper", HOPPER)  # reuses the row id of the lost face
    assert identify_in_new_and_open_gallery(HOPPER) == ["Grace Hopper"] * 2


@sqlite_only
def test_corrupt_index_is_rebuilt(large_gallery, location, engine):
    faces = engine.analyze(COLLINS)
    large_gallery.identify_faces(faces)
    index_path = get_index_path(large_gallery.session.database)
    content = index_path.read_bytes()
    for seed in range(4):
        index_path.write_bytes(corrupt_bytes(content, seed))
        with mien.Gallery(location, engine) as reopened:
            assert reopened.identify_faces(faces)[0].name == "Eileen Collins"


@sqlite_only
def test_forget_deletes_index_that_cannot_be_rewritten(large_gallery, monkeypatch):
    def raise_disk_full(*_, **__):
        raise mien.MienError("no space")

    large_gallery.identify(COLLINS)
    monkeypatch.setattr(approximate_index, "save_arrays", raise_disk_full)
    large_gallery.forget("Eileen Collins")
    assert not get_index_path(large_gallery.session.database).exists()


@pytest.mark.parametrize("dimension", [37, 128])
def test_quantized_index_finds_vectors_after_removal(dimension):
    vectors = draw_embeddings(20_000, dimension)
    removed_rows = np.arange(0, len(vectors), 7)
    index = QuantizedIndex.train(vectors[:700])
    index.add(vectors)
    index.remove(removed_rows)
    index.add(vectors[:1])
    remaining = np.vstack([np.delete(vectors, removed_rows, axis=0), vectors[:1]])
    assert index.search(remaining[-99:], 2)[:, 0].tolist() == list(range(len(remaining)))[-99:]


def test_quantized_index_retains_no_code_of_removed_vector():
    vectors = draw_embeddings(700, 64)
    serialized_indexes = []
    for removed_vector in vectors[:2]:
        index = QuantizedIndex.train(vectors)
        index.add(np.vstack([vectors[2:50], removed_vector]))
        index.remove(np.array([48]))
        serialized_indexes.append(index.to_arrays())
    np.testing.assert_equal(*serialized_indexes)
