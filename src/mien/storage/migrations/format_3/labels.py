"""Format 3 of the labels."""

import sqlalchemy as sql
from alembic import op

from mien.storage.migrations.operations import rename_table, replace_index


def upgrade() -> None:
    """Convert the tables from format 2."""
    rename_table("mien_denials", "mien_negative_labels", {"sighting": "face_id", "person": "person_id"})

    table = "mien_exemplars"
    rename_table("mien_examples", table, {"face": "enrolled_face_id", "person": "person_id", "sighting": "face_id"})
    replace_index("ix_mien_examples_person", "ix_mien_exemplars_person_id", table, ["person_id"])
    replace_index("ix_mien_examples_sighting", "ix_mien_exemplars_face_id", table, ["face_id"])

    table = "mien_detached_labels"
    column_names = {
        "digest": "file_digest",
        "moment": "timestamp_seconds",
        "verdict": "review_status",
        "person": "person_id",
        "key": "cluster_key",
    }
    rename_table("mien_pending", table, column_names)
    replace_index("ix_mien_pending_digest", "ix_mien_detached_labels_file_digest", table, ["file_digest"])
    op.add_column(table, sql.Column("scene_hash", sql.LargeBinary))
    op.add_column(table, sql.Column("image_width", sql.Integer))
    op.add_column(table, sql.Column("image_height", sql.Integer))

    op.create_table(
        "mien_face_tags",
        sql.Column(
            "face_id", sql.Integer, sql.ForeignKey("mien_library_faces.id", ondelete="CASCADE"), primary_key=True
        ),
        sql.Column("name_hash", sql.Text, nullable=False),
        sql.Column("person_id", sql.Integer, sql.ForeignKey("mien_people.id", ondelete="SET NULL"), index=True),
    )

    rename_table("mien_forgotten", "mien_forgotten_names", {})
    rename_table("mien_followed", "mien_synced_revision", {})
    rename_table("mien_followed_faces", "mien_synced_faces", {"number": "face_row_id", "person": "person_id"})
