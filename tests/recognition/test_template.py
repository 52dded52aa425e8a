import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

import mien
from mien import Conditions, Template, TemplateError
from mien.arrays import l2_normalize
from mien.recognition.template import TemplateBatch
from tests.fuzzing import mutate_bytes
from tests.sample_images import COLLINS, DARK_SPEECH, OBAMA

VERSION_1_BYTES = (Path(__file__).parents[1] / "stored/template-1.bin").read_bytes()


def create_template(size):
    rng = np.random.default_rng(size)
    return Template(
        l2_normalize(rng.normal(size=size)), Conditions(*rng.random(len(Conditions._fields))), 0.7, "0" * 64
    )


def patch_stored_bytes(old, new):
    content = VERSION_1_BYTES[:-4].replace(old, new, 1)
    return content + zlib.crc32(content).to_bytes(4, "big")


def test_deserialized_template_scores_like_its_face(engine):
    faces = [engine.main_face(path) for path in (DARK_SPEECH, OBAMA, COLLINS)]
    templates = [Template.from_bytes(memoryview(engine.template(face).to_bytes())) for face in faces]
    np.testing.assert_array_equal(engine.score(faces, templates), engine.score(faces, faces))
    assert engine.verify(DARK_SPEECH, templates[1]) and engine.verify(templates[0], faces[1])
    assert not engine.verify(templates[0], templates[2])


@pytest.mark.parametrize("size", [2, 128, 512, 1024, 1800])
def test_template_round_trips_within_4000_bytes(size):
    template = create_template(size)
    stored = template.to_bytes()
    assert len(stored) <= 4000
    loaded = Template.from_bytes(stored)
    assert (loaded.conditions, loaded.quality, loaded.pack) == (template.conditions, template.quality, template.pack)
    np.testing.assert_allclose(loaded.embedding, template.embedding, atol=0 if size <= 512 else 1e-4)


def test_to_bytes_rejects_oversized_embedding():
    with pytest.raises(TemplateError, match="does not fit"):
        create_template(2048).to_bytes()


def test_version_1_template_is_readable():
    template = Template.from_bytes(VERSION_1_BYTES)
    assert (template.conditions, template.quality, template.pack) == (Conditions(blur=0.5, turn=0.25), 0.75, "stored")
    np.testing.assert_allclose(template.embedding, [0.6, 0, -0.8])


def test_conditions_are_read_by_name():
    assert Template.from_bytes(patch_stored_bytes(b'"blur"', b'"fog"')).conditions == Conditions(turn=0.25)


@given(mutate_bytes(VERSION_1_BYTES))
def test_from_bytes_rejects_corrupt_bytes(content):
    if content != VERSION_1_BYTES:
        with pytest.raises(TemplateError, match=r"damaged|not a template"):
            Template.from_bytes(content)


def test_template_errors_name_their_cause(engine):
    with pytest.raises(TemplateError, match="newer Mien"):
        Template.from_bytes(patch_stored_bytes(b"\x01", b"\x03"))
    with pytest.raises(mien.MienError, match="got str"):
        Template.from_bytes(VERSION_1_BYTES.hex())
    with pytest.raises(TemplateError, match="another pack"):
        engine.verify(OBAMA, Template.from_bytes(VERSION_1_BYTES))
    with pytest.raises(TemplateError, match="must have L2 norm 1, got 2"):
        replace(create_template(8), embedding=np.ones(8))


def test_batch_operations_keep_rows_aligned():
    first = create_template(8)
    second = replace(create_template(8), conditions=Conditions(blur=0.5), quality=0.25)
    batches = [TemplateBatch.from_faces(faces, first.pack) for faces in ([], [first], [second, first])]
    batch = TemplateBatch.concatenate(batches)
    assert batch.quality.tolist() == pytest.approx([0.7, 0.25, 0.7])
    assert batch[batch.quality < 0.5].conditions[:, Conditions._fields.index("blur")].tolist() == [0.5]
    assert batch.get_template(1).conditions == second.conditions
