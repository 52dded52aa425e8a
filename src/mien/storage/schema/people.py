"""People and their enrolled faces.

Users query `mien_people` and `mien_faces` directly (docs/libraries.md), so their names and existing columns are stable.
"""

import sqlalchemy as sql

from mien.storage.column_types import BytesType, ConditionsType, FloatArrayType, FloatType, TextType, VectorType
from mien.storage.schema.base import define_reference, define_required, metadata

people = sql.Table(
    "mien_people",
    metadata,
    sql.Column("id", sql.Integer, primary_key=True),
    define_required("name", TextType),
    define_required("key", TextType, unique=True),  # the result of `get_name_key`
)

enrolled_faces = sql.Table(
    "mien_faces",
    metadata,
    sql.Column("number", sql.Integer, primary_key=True),  # `row_id` in Python
    define_required("id", TextType, unique=True),  # the public UUID
    define_reference("person", people.c.id, nullable=False),
    define_required("is_example", sql.Boolean),  # False for a rejection
    define_required("source", TextType),
    define_required("digest", TextType),
    define_required("embedding", VectorType),
    define_required("conditions", ConditionsType),
    define_required("quality", FloatType),
    sql.Column("style", BytesType),
    sql.Index("mien_faces_by_person", "person", "digest"),
    sql.Index("mien_faces_by_role", "is_example", "person"),
    sqlite_autoincrement=True,
)

# A separate table, so that a scan of the embeddings does not read the JPEGs.
face_crops = sql.Table(
    "mien_face_crops",
    metadata,
    define_reference("face_row_id", enrolled_faces.c.number, primary_key=True),
    define_required("landmarks", FloatArrayType),
    define_required("jpeg", BytesType),
)
