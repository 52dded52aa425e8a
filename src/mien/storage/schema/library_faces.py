"""The faces that were found in files or recorded by cameras, and their clusters."""

import sqlalchemy as sql

from mien.storage.column_types import (
    BoxType,
    BytesType,
    ConditionsType,
    FloatArrayType,
    FloatType,
    IntegerType,
    NumberType,
    TextType,
)
from mien.storage.schema.base import define_reference, define_required, metadata
from mien.storage.schema.files import files
from mien.storage.schema.people import people
from mien.storage.types import MatchLevel

# The public API calls a cluster a "group".
clusters = sql.Table(
    "mien_clusters",
    metadata,
    sql.Column("id", sql.Integer, primary_key=True),
    define_required("key", TextType, unique=True),  # stable across undo, export and import
    define_required("is_from_camera", sql.Boolean),
    define_required("review_status", TextType),
    define_required("face_count", IntegerType, default=0),
    define_reference("person_id", people.c.id, "SET NULL", index=True),
    define_required("match_level", sql.Integer, default=MatchLevel.NONE),
    define_required("score", NumberType, default=0),
    define_required("adjusted_score", NumberType, default=0),  # `score` minus the adaptive increase of its threshold
    define_required("is_stale", sql.Boolean, default=False, index=True),  # it must be ranked against the gallery again
    sql.Index("mien_clusters_by_face_count", "is_from_camera", "face_count", "id"),
    sql.Index("mien_clusters_by_match_level", "match_level", "adjusted_score"),
    sqlite_autoincrement=True,
)

centroids = sql.Table(
    "mien_centroids",
    metadata,
    define_reference("cluster_id", clusters.c.id, primary_key=True),
    define_required("is_from_camera", sql.Boolean),
    define_required("accepts_faces", sql.Boolean),
    # The vector is `codes`, as signed bytes, times `scale`. Both are validated per batch, which is faster.
    define_required("scale", sql.Double),
    define_required("codes", sql.LargeBinary),
    define_required("conditions", ConditionsType),
    define_required("quality", FloatType),
    sql.Column("style", BytesType),
)

library_faces = sql.Table(
    "mien_library_faces",
    metadata,
    sql.Column("id", sql.Integer, primary_key=True),
    define_reference("file_id", files.c.id, index=True),  # NULL for a visit
    sql.Column("cluster_id", IntegerType, sql.ForeignKey(clusters.c.id)),  # NULL until the face is clustered
    define_required("box", BoxType),
    sql.Column("timestamp_seconds", NumberType),  # NULL except in a video
    define_required("quality", FloatType),
    sql.Index("mien_library_faces_by_cluster", "cluster_id", "quality", "file_id"),
    sqlite_autoincrement=True,
)

face_embeddings = sql.Table(
    "mien_face_embeddings",
    metadata,
    define_reference("face_id", library_faces.c.id, primary_key=True),
    define_required("digest", TextType),
    define_required("conditions", ConditionsType),
    define_required("embedding", FloatArrayType),
    define_required("landmarks", FloatArrayType),
    define_required("jpeg", BytesType),
    sql.Column("style", BytesType),
)
