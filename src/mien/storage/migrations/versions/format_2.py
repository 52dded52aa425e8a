"""Format 2: conditions are stored by name, a face has one embedding, and the library's tables are added."""

import json
from typing import Any

import numpy as np
import sqlalchemy as sql
from alembic import op

from mien.storage.legacy import split_measures

revision = "2"
down_revision = "1"

_BATCH_SIZE = 5000
_INVALID_QUALITY = -1.0  # a search refuses such a face, as in format 1, but its person can still be forgotten


def upgrade() -> None:
    """Convert format 1 to format 2."""
    op.alter_column("mien_state", "era", new_column_name="generation")
    op.add_column("mien_faces", sql.Column("conditions", sql.Text, nullable=False, server_default="{}"))
    op.add_column("mien_faces", sql.Column("quality", sql.Double, nullable=False, server_default=sql.text("-1")))
    _convert_measures()
    op.drop_column("mien_faces", "measures")
    op.drop_column("mien_faces", "partial_embeddings")  # two more embeddings per face, each with a region masked
    _create_face_tables()
    _create_label_tables()


def _convert_measures() -> None:
    connection = op.get_bind()
    faces = sql.table("mien_faces", *map(sql.column, ["number", "measures", "conditions", "quality"]))
    query = sql.select(faces.c.number, faces.c.measures).order_by(faces.c.number).limit(_BATCH_SIZE)
    update = faces.update().where(faces.c.number == sql.bindparam("row_id"))
    last_row_id = 0
    while rows := connection.execute(query.where(faces.c.number > last_row_id)).all():
        connection.execute(update, [{"row_id": row.number} | _parse_measures(row.measures) for row in rows])
        last_row_id = rows[-1].number


def _parse_measures(measures: bytes) -> dict[str, Any]:
    try:
        conditions, quality = split_measures(np.nan_to_num(np.frombuffer(measures, "<f4"), nan=-1).tolist())
    except ValueError, TypeError:
        return {"conditions": "{}", "quality": _INVALID_QUALITY}
    return {"conditions": json.dumps(conditions), "quality": quality}


def _define_columns(**column_types: Any) -> list[sql.Column[Any]]:
    return [sql.Column(name, column_type, nullable=False) for name, column_type in column_types.items()]


def _define_reference(name: str, target: str, on_delete: str | None = "CASCADE", **options: Any) -> sql.Column[Any]:
    return sql.Column(name, sql.Integer, sql.ForeignKey(target, ondelete=on_delete), **options)


def _create_face_tables() -> None:
    op.create_table("mien_folders", sql.Column("path", sql.LargeBinary, primary_key=True))
    op.create_table(
        "mien_files",
        sql.Column("id", sql.Integer, primary_key=True),
        *_define_columns(digest=sql.Text, is_video=sql.Boolean, width=sql.Integer, height=sql.Integer),
        sql.Column("taken", sql.DateTime, nullable=False, index=True),
        sql.UniqueConstraint("digest"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "mien_paths",
        sql.Column("path", sql.LargeBinary, primary_key=True),
        _define_reference("file", "mien_files.id", nullable=False, index=True),
        *_define_columns(stamp=sql.Text, mount=sql.LargeBinary),
    )
    op.create_table(
        "mien_groups",
        sql.Column("id", sql.Integer, primary_key=True),
        *_define_columns(key=sql.Text, by_camera=sql.Boolean, verdict=sql.Text, size=sql.Integer),
        _define_reference("person", "mien_people.id", "SET NULL", index=True),
        *_define_columns(standing=sql.Integer, score=sql.Double, spare=sql.Double),
        sql.Column("is_stale", sql.Boolean, nullable=False, index=True),
        sql.UniqueConstraint("key"),
        sql.Index("mien_groups_by_size", "by_camera", "size", "id"),
        sql.Index("mien_groups_by_standing", "standing", "spare"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "mien_centres",
        _define_reference("group", "mien_groups.id", primary_key=True),
        *_define_columns(by_camera=sql.Boolean, is_open=sql.Boolean, scale=sql.Double, codes=sql.LargeBinary),
        *_define_columns(conditions=sql.Text, quality=sql.Double),
    )
    op.create_table(
        "mien_sightings",
        sql.Column("id", sql.Integer, primary_key=True),
        _define_reference("file", "mien_files.id", index=True),
        _define_reference("group", "mien_groups.id", None),
        sql.Column("box", sql.LargeBinary, nullable=False),
        sql.Column("moment", sql.Double),
        sql.Column("quality", sql.Double, nullable=False),
        sql.Index("mien_sightings_by_group", "group", "quality", "file"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "mien_looks",
        _define_reference("sighting", "mien_sightings.id", primary_key=True),
        *_define_columns(digest=sql.Text, conditions=sql.Text),
        *_define_columns(embedding=sql.LargeBinary, landmarks=sql.LargeBinary, jpeg=sql.LargeBinary),
    )
    op.create_table(
        "mien_visits",
        _define_reference("sighting", "mien_sightings.id", primary_key=True),
        *_define_columns(key=sql.Text, camera=sql.Text),
        sql.Column("start", sql.Double, nullable=False, index=True),
        *_define_columns(end=sql.Double, score=sql.Double, size=sql.Integer),
        sql.UniqueConstraint("key"),
    )
    op.create_table(
        "mien_frames",
        _define_reference("visit", "mien_visits.sighting", primary_key=True),
        sql.Column("jpeg", sql.LargeBinary, nullable=False),
    )


def _create_label_tables() -> None:
    op.create_table(
        "mien_denials",
        _define_reference("sighting", "mien_sightings.id", primary_key=True),
        _define_reference("person", "mien_people.id", primary_key=True),
    )
    op.create_table(
        "mien_examples",
        sql.Column("face", sql.Text, primary_key=True),
        _define_reference("person", "mien_people.id", nullable=False, index=True),
        _define_reference("sighting", "mien_sightings.id", "SET NULL", index=True),
    )
    op.create_table(
        "mien_pending",
        sql.Column("digest", sql.Text, nullable=False, index=True),
        sql.Column("box", sql.LargeBinary, nullable=False),
        sql.Column("moment", sql.Double),
        sql.Column("verdict", sql.Text, nullable=False),
        _define_reference("person", "mien_people.id"),
        sql.Column("key", sql.Text, nullable=False),
    )
    op.create_table("mien_forgotten", sql.Column("name_hash", sql.Text, primary_key=True))
    op.create_table(
        "mien_actions",
        sql.Column("id", sql.Integer, primary_key=True),
        sql.Column("before", sql.JSON, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table("mien_followed", sql.Column("revision", sql.BigInteger, nullable=False))
    op.create_table(
        "mien_followed_faces",
        sql.Column("number", sql.Integer, primary_key=True),
        sql.Column("person", sql.Integer, nullable=False),
    )
