"""Column types that validate values on read, and raise a `StorageError` for a corrupt one.

SQLite returns whatever a corrupt row holds, regardless of the column's declared type.
"""

import json
from datetime import datetime
from types import UnionType
from typing import Any

import numpy as np
import sqlalchemy as sql

from mien.arrays import FloatArray
from mien.storage.errors import create_corruption_error
from mien.types import Conditions

# The years 2 and 9999: `datetime` can represent this range in any time zone.
_MIN_UNIX_TIME = -62_104_060_800
_MAX_UNIX_TIME = 253_370_764_800


class _ValidatedType[Value](sql.TypeDecorator[Value]):
    """Checks the Python type of each value. NULL passes where an outer join or an optional column can produce it."""

    expected_type: type | UnionType

    def process_result_value(self, value: Any, dialect: sql.Dialect) -> Any:
        if not (isinstance(value, self.expected_type) and self.is_valid(value)):
            raise create_corruption_error(f"an invalid {type(value).__name__} in a {type(self).__name__} column")
        return value

    def is_valid(self, value: Any) -> bool:
        """Return True if `value`, which has the expected type, is also in range."""
        return True


class TextType(_ValidatedType[str]):
    impl = sql.Text
    cache_ok = True
    expected_type = str


class IntegerType(_ValidatedType[int]):
    impl = sql.Integer
    cache_ok = True
    expected_type = int | None


class NumberType(_ValidatedType[float]):
    impl = sql.Double
    cache_ok = True
    expected_type = float | int | None


class FloatType(_ValidatedType[float]):
    impl = sql.Double
    cache_ok = True
    expected_type = float


class UnixTimeType(FloatType):
    """Seconds since 1970."""

    cache_ok = True

    def is_valid(self, value: float) -> bool:
        return _MIN_UNIX_TIME < value < _MAX_UNIX_TIME


class BytesType(_ValidatedType[bytes]):
    impl = sql.LargeBinary
    cache_ok = True
    expected_type = bytes | None


class PathType(BytesType):
    """A path in the file system's encoding."""

    cache_ok = True

    def is_valid(self, value: bytes | None) -> bool:
        return b"\0" not in (value or b"")


class _ParsedType[Value](sql.TypeDecorator[Value]):
    """Translates the errors of a type that SQLAlchemy parses from SQLite's text."""

    def result_processor(self, dialect: sql.Dialect, coltype: Any) -> Any:
        parse = super().result_processor(dialect, coltype)

        def parse_or_raise(stored_value: Any) -> Any:
            try:
                return parse(stored_value) if parse else stored_value
            except (ValueError, TypeError) as error:
                raise create_corruption_error(f"an unparsable value in a {type(self).__name__} column") from error

        return parse_or_raise


class LocalTimeType(_ParsedType[datetime]):
    impl = sql.DateTime
    cache_ok = True


class JsonObjectType(_ParsedType[dict[str, Any]]):
    impl = sql.JSON
    cache_ok = True

    def process_result_value(self, value: Any, dialect: sql.Dialect) -> dict[str, Any]:
        return dict(value)


class ConditionsType(sql.TypeDecorator[Conditions]):
    """`Conditions` as a JSON object, so that adding a condition needs no migration."""

    impl = sql.Text
    cache_ok = True

    def process_bind_param(self, value: Conditions | None, dialect: sql.Dialect) -> Any:
        return value and json.dumps(value._asdict(), separators=(",", ":"))

    def process_result_value(self, value: Any, dialect: sql.Dialect) -> Conditions:
        try:
            return Conditions.from_mapping(json.loads(value))
        except (ValueError, TypeError) as error:
            raise create_corruption_error("a face's conditions cannot be parsed") from error


class FloatArrayType(sql.TypeDecorator[FloatArray]):
    """A flat array of little-endian 32-bit floats."""

    impl = sql.LargeBinary
    cache_ok = True

    def process_bind_param(self, value: FloatArray | None, dialect: sql.Dialect) -> Any:
        return np.asarray(value, "<f4").tobytes()

    def process_result_value(self, value: Any, dialect: sql.Dialect) -> FloatArray:
        if not isinstance(value, bytes) or not value or len(value) % 4:
            raise create_corruption_error("a float array is truncated")
        return np.frombuffer(value, "<f4")


class BoxType(FloatArrayType):
    """A bounding box: x0, y0, x1, y1."""

    cache_ok = True

    def process_result_value(self, value: Any, dialect: sql.Dialect) -> FloatArray:
        coordinates = super().process_result_value(value, dialect)
        if len(coordinates) != 4:
            raise create_corruption_error(f"a box has {len(coordinates)} coordinates")
        return coordinates


class VectorType(FloatArrayType):
    """A float array that PostgreSQL stores as a pgvector column, which other programs can query."""

    cache_ok = True

    def load_dialect_impl(self, dialect: sql.Dialect) -> sql.types.TypeEngine[Any]:
        if dialect.name != "postgresql":
            return super().load_dialect_impl(dialect)
        from pgvector.sqlalchemy import VECTOR

        return dialect.type_descriptor(VECTOR())

    def process_bind_param(self, value: FloatArray | None, dialect: sql.Dialect) -> Any:
        if dialect.name == "postgresql":
            return value
        return super().process_bind_param(value, dialect)

    def process_result_value(self, value: Any, dialect: sql.Dialect) -> FloatArray:
        if dialect.name == "postgresql":
            return np.asarray(value, np.float32)
        return super().process_result_value(value, dialect)
