"""The shared `MetaData`, the format version, and helpers that define columns."""

from typing import Any

import sqlalchemy as sql

FORMAT_VERSION = 3
"""The head revision in migrations/versions/."""

metadata = sql.MetaData()


def define_required(name: str, column_type: Any, **options: Any) -> sql.Column[Any]:
    """Return a NOT NULL column with this `name` and `column_type`; `options` are passed to `Column`."""
    return sql.Column(name, column_type, nullable=False, **options)


def define_reference(name: str, target: sql.Column[Any], on_delete: str = "CASCADE", **options: Any) -> sql.Column[Any]:
    """Return the column `name`, a foreign key to `target` with the action `on_delete`; `options` go to `Column`."""
    return sql.Column(name, sql.ForeignKey(target, ondelete=on_delete), **options)
