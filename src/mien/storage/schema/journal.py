"""The undo journal."""

import sqlalchemy as sql

from mien.storage.column_types import JsonObjectType, NumberType
from mien.storage.schema.base import define_required, metadata

undo_journal = sql.Table(
    "mien_undo_journal",
    metadata,
    sql.Column("id", sql.Integer, primary_key=True),
    define_required("snapshot", JsonObjectType),  # an `UndoRecord`
    # These are NULL for an action of format 2.
    sql.Column("description", sql.Text),
    sql.Column("time", NumberType),
    sqlite_autoincrement=True,
)
