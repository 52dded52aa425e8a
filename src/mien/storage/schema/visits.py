"""The cameras' visits."""

import sqlalchemy as sql

from mien.storage.column_types import BytesType, IntegerType, NumberType, TextType, UnixTimeType
from mien.storage.schema.base import define_reference, define_required, metadata
from mien.storage.schema.library_faces import library_faces

visits = sql.Table(
    "mien_visits",
    metadata,
    define_reference("face_id", library_faces.c.id, primary_key=True),  # also the visit's id
    define_required("key", TextType, unique=True),
    define_required("camera", TextType),
    define_required("start_time", UnixTimeType, index=True),
    define_required("end_time", UnixTimeType),
    define_required("score", NumberType),
    define_required("size_bytes", IntegerType),
    sql.Column("is_live", sql.Boolean),  # NULL if liveness was undecided or not checked
    sql.Column("last_named_time", NumberType),  # when it last lost a name; NULL if it never did
    define_required("is_liveness_required", sql.Boolean, server_default=sql.false()),
)

visit_frames = sql.Table(
    "mien_visit_frames",
    metadata,
    define_reference("visit_id", visits.c.face_id, primary_key=True),
    define_required("jpeg", BytesType),
)
