"""Encoding of a template as the single vector that CompreFace's clients store.

A score needs more than the embedding, so the layout is:

    embedding, style (if the pack has one), quality, conditions, condition count, 4 checksum bytes, layout marker

The values after the embedding are scaled to near zero, so the result is still a unit vector, and a cosine similarity
that a client computes itself is unaffected.
"""

from collections.abc import Sequence
from hashlib import sha256

import numpy as np

from mien.engine import Engine
from mien.errors import TemplateError
from mien.recognition.template import Template
from mien.server.errors import ApiError, ErrorCode
from mien.types import STYLE_SIZE, Conditions, Face, create_empty_style

_CONDITION_SCALE = 1e-3
_TRAILER_SCALE = 1e-5
# The last value of a version 1 vector is never negative.
_PLAIN_MARKER = -2
_STYLE_MARKER = -3
_CHECKSUM_LENGTH = 4
_TRAILER_LENGTH = _CHECKSUM_LENGTH + 2
_QUALITY_TOLERANCE = 1e-3  # for a client's rounding


def encode_vector(engine: Engine, face: Face) -> list[float]:
    """Return the vector for `face`, which must come from `engine`."""
    condition_count = len(face.conditions)
    checksum = _compute_checksum(engine, len(face.embedding), condition_count)
    has_style = face.style.any()
    style = face.style.tolist() if has_style else []
    measurements = np.array([*style, face.quality, *face.conditions]) * _CONDITION_SCALE
    trailer = np.array([condition_count, *checksum, _STYLE_MARKER if has_style else _PLAIN_MARKER]) * _TRAILER_SCALE
    return [float(value) for value in np.concatenate([face.embedding, measurements, trailer])]


def decode_vector(engine: Engine, vector: Sequence[float]) -> Template:
    """Return the template in `vector`. Raise `ApiError` unless `encode_vector` made it with the weights of `engine`."""
    trailer = [round(value / _TRAILER_SCALE) for value in vector[-_TRAILER_LENGTH:]]
    if len(trailer) < _TRAILER_LENGTH or trailer[-1] not in (_PLAIN_MARKER, _STYLE_MARKER):
        raise _create_vector_error("was made by an earlier Mien or by another program")
    condition_count, *checksum, marker = trailer
    style_size = STYLE_SIZE if marker == _STYLE_MARKER else 0
    embedding_size = len(vector) - _TRAILER_LENGTH - condition_count - 1 - style_size
    is_count_valid = 0 <= condition_count <= len(Conditions._fields)
    if not is_count_valid or checksum != _compute_checksum(engine, embedding_size, condition_count):
        raise _create_vector_error("was made with other weights, or modified")
    measurements = [value / _CONDITION_SCALE for value in vector[embedding_size:-_TRAILER_LENGTH]]
    style = np.array(measurements[:style_size] or create_empty_style(), np.float32)
    quality, *conditions = measurements[style_size:]
    if 1 < quality < 1 + _QUALITY_TOLERANCE:
        quality = 1
    embedding = np.array(vector[:embedding_size], np.float32)
    try:
        return Template(embedding, Conditions(*conditions), quality, engine.pack.fingerprint, style)
    except TemplateError as error:
        raise _create_vector_error("was modified") from error


def _compute_checksum(engine: Engine, embedding_size: int, condition_count: int) -> list[int]:
    """Hash the pack fingerprint of `engine`, `embedding_size`, and the first `condition_count` condition names."""
    layout = (engine.pack.fingerprint, embedding_size, Conditions._fields[:condition_count])
    return list(sha256(repr(layout).encode()).digest()[:_CHECKSUM_LENGTH])


def _create_vector_error(cause: str) -> ApiError:
    remedy = "compute it again from its image, with this server's calculator plugin"
    return ApiError(f"An embedding {cause}; {remedy}.", ErrorCode.INVALID_ARGUMENT)
