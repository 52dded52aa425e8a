from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from mien.server.compreface.vectors import decode_vector, encode_vector
from mien.server.errors import ApiError
from tests.sample_images import DARK_SPEECH, OBAMA


def make_engine_stub(engine, fingerprint):
    return SimpleNamespace(pack=replace(engine.pack, fingerprint=fingerprint))


def test_float32_round_trip_preserves_score(engine):
    face = engine.main_face(DARK_SPEECH)
    reference = engine.main_face(OBAMA)
    template = decode_vector(engine, np.float32(encode_vector(engine, face)).tolist())
    assert engine.verify(template, reference).score == pytest.approx(engine.verify(face, reference).score, abs=1e-3)


def test_incompatible_vector_raises_with_cause(engine):
    face = engine.main_face(OBAMA)
    version_1_vector = [*np.tile(face.embedding / 3**0.5, 3), *np.multiply([*face.conditions, face.quality], 1e-3)]
    vector_by_cause = {
        "earlier Mien": version_1_vector,
        "other weights": encode_vector(make_engine_stub(engine, "other"), face),
        "another program": [],
    }
    for cause, vector in vector_by_cause.items():
        with pytest.raises(ApiError, match=cause):
            decode_vector(engine, vector)


def test_released_vector_layout_still_decodes(engine):
    """Clients store vectors, and their checksum covers the names of the `Conditions` fields."""
    vector = [
        0.6,
        0.8,
        0.0005,
        0.0,
        0.0,
        0.0,
        0.0,
        0.0,
        0.0,
        0.0,
        0.0,
        8e-05,
        0.00205,
        0.00201,
        0.00073,
        0.00086,
        -2e-05,
    ]
    template = decode_vector(make_engine_stub(engine, "fixed"), vector)
    assert template.embedding == pytest.approx([0.6, 0.8])
    assert template.quality == pytest.approx(0.5)
