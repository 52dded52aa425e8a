"""The single row that describes the database as a whole."""

import sqlalchemy as sql

from mien.storage.column_types import TextType
from mien.storage.schema.base import define_required, metadata

gallery_state = sql.Table(
    "mien_state",
    metadata,
    # Every release reads `mien_state.format` to refuse a newer database, so these two names never change.
    define_required("format", sql.Integer),
    define_required("pack", TextType),  # the fingerprint of the pack that computed the embeddings
    define_required("pack_name", TextType),
    # Readers cache the enrolled faces, and use these three columns to detect what is out of date.
    define_required("revision", sql.BigInteger),  # increases at every change
    define_required("generation", TextType),  # a new random value at every change other than an added face
    define_required("embedding_version", TextType),  # a new random value when all embeddings are replaced
)
