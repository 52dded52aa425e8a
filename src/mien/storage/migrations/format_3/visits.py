"""Format 3 of the visits."""

import sqlalchemy as sql
from alembic import op

from mien.storage.migrations.operations import rename_table, replace_index


def upgrade() -> None:
    """Convert the tables from format 2."""
    column_names = {"sighting": "face_id", "start": "start_time", "end": "end_time", "size": "size_bytes"}
    rename_table("mien_visits", "mien_visits", column_names)
    replace_index("ix_mien_visits_start", "ix_mien_visits_start_time", "mien_visits", ["start_time"])
    op.add_column("mien_visits", sql.Column("is_live", sql.Boolean))
    rename_table("mien_frames", "mien_visit_frames", {"visit": "visit_id"})
    op.add_column("mien_visits", sql.Column("last_named_time", sql.Double))
    op.add_column(
        "mien_visits", sql.Column("is_liveness_required", sql.Boolean, nullable=False, server_default=sql.false())
    )
    op.drop_table("mien_retention", if_exists=True)  # a copy of the camera service's settings
