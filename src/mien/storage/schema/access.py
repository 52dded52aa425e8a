"""Named API keys and the audit log. Neither is part of an archive."""

import sqlalchemy as sql

from mien.storage.column_types import TextType, UnixTimeType
from mien.storage.schema.base import define_reference, define_required, metadata
from mien.storage.schema.people import people

api_keys = sql.Table(
    "mien_api_keys",
    metadata,
    sql.Column("id", sql.Integer, primary_key=True),  # in signed URLs, so it is never reused
    define_required("name", TextType, unique=True),
    define_required("secret_hash", TextType, unique=True),
    define_required("scopes", TextType),  # separated by spaces
    define_required("creation_time", UnixTimeType),
    sqlite_autoincrement=True,
)

audit_entries = sql.Table(
    "mien_audit_entries",
    metadata,
    sql.Column("id", sql.Integer, primary_key=True),
    define_required("time", UnixTimeType),
    define_required("actor", TextType),
    define_required("action", TextType),
)

# An entry refers to people only by id, so deleting a person removes them from every entry.
audit_people = sql.Table(
    "mien_audit_people",
    metadata,
    define_reference("entry_id", audit_entries.c.id, primary_key=True),
    define_reference("person_id", people.c.id, primary_key=True, index=True),
)
