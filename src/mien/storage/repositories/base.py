"""The base class of repositories, and shared query builders."""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sql

from mien.arrays import IntArray
from mien.recognition.template import TemplateBatch
from mien.storage.schema.state import gallery_state
from mien.storage.template_codec import decode_templates
from mien.storage.types import MAX_ID

type Condition = sql.ColumnElement[bool]
type Ids = Iterable[int] | IntArray

_SELECT_PACK = sql.select(gallery_state.c.pack)


class Repository:
    """Queries that run in the transaction that is open on `connection`."""

    def __init__(self, connection: sql.Connection) -> None:
        self._connection = connection

    def _has_rows(self, query: sql.Select[Any]) -> bool:
        return self._connection.execute(query.limit(1)).first() is not None

    def _insert_returning_id(self, table: sql.Table, values: dict[str, Any]) -> int:
        return int(self._connection.scalars(table.insert().returning(*table.primary_key), values).one())

    def _execute_many(self, statement: sql.Executable, rows: list[dict[str, Any]]) -> None:
        """Run `statement` once per item of `rows`. SQLAlchemy would run it once for an empty list."""
        if rows:
            self._connection.execute(statement, rows)

    def _get_pack_fingerprint(self) -> str:
        return str(self._connection.scalars(_SELECT_PACK).one())

    def _build_templates(self, rows: Sequence[Any]) -> TemplateBatch:
        return decode_templates(rows, self._get_pack_fingerprint())


def build_in_clause(column: sql.ColumnElement[int], ids: Ids) -> Condition:
    """Return `column IN ids`. The integers are inlined, because databases limit the number of bound parameters."""
    return column.in_(sql.bindparam(None, list(map(int, ids)), sql.Integer(), literal_execute=True))


def paginate[Query: sql.GenerativeSelect](query: Query, offset: int, limit: int | None) -> Query:
    """Return `query` restricted to at most `limit` rows after the first `offset`."""
    return query.offset(min(offset, MAX_ID)).limit(None if limit is None else min(limit, MAX_ID))
