"""The user's decisions on library faces, other than a cluster's review status, and the label synchronization state."""

import sqlalchemy as sql

from mien.storage.column_types import BoxType, BytesType, IntegerType, NumberType, TextType
from mien.storage.schema.base import define_reference, define_required, metadata
from mien.storage.schema.library_faces import library_faces
from mien.storage.schema.people import people

# "This face is not this person."
negative_labels = sql.Table(
    "mien_negative_labels",
    metadata,
    define_reference("face_id", library_faces.c.id, primary_key=True),
    define_reference("person_id", people.c.id, primary_key=True),
)

# The enrolled faces and rejections that were copied from the library. A row outlives its enrolled face, so that one
# that the user removed is not enrolled again.
exemplars = sql.Table(
    "mien_exemplars",
    metadata,
    sql.Column("enrolled_face_id", TextType, primary_key=True),
    define_reference("person_id", people.c.id, nullable=False, index=True),
    define_reference("face_id", library_faces.c.id, "SET NULL", index=True),
)

# The name that another program's tag gave each face when it was last read, so that a corrected tag is noticed.
face_tags = sql.Table(
    "mien_face_tags",
    metadata,
    define_reference("face_id", library_faces.c.id, primary_key=True),
    define_required("name_hash", TextType),
    define_reference("person_id", people.c.id, "SET NULL", index=True),  # NULL if the user decided otherwise
)

# The decisions on files that are not currently indexed, and the positions of forgotten and of hand-marked faces.
detached_labels = sql.Table(
    "mien_detached_labels",
    metadata,
    define_required("file_digest", TextType, index=True),
    define_required("box", BoxType),
    sql.Column("timestamp_seconds", NumberType),
    define_required("review_status", TextType),
    define_reference("person_id", people.c.id),
    define_required("cluster_key", TextType),
    sql.Column("scene_hash", BytesType),
    sql.Column("image_width", IntegerType),
    sql.Column("image_height", IntegerType),
)

forgotten_names = sql.Table("mien_forgotten_names", metadata, sql.Column("name_hash", TextType, primary_key=True))

# The gallery's revision and enrolled faces at the last synchronization of the clusters' labels.
synced_revision = sql.Table("mien_synced_revision", metadata, define_required("revision", sql.BigInteger))
synced_faces = sql.Table(
    "mien_synced_faces",
    metadata,
    sql.Column("face_row_id", sql.Integer, primary_key=True),
    define_required("person_id", sql.Integer),
)
