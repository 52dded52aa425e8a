"""Format 3 of the state row, people and enrolled faces."""

import sqlalchemy as sql
from alembic import op

from mien.storage.migrations.operations import rename_table


def upgrade() -> None:
    """Convert the tables from format 2."""
    rename_table("mien_state", "mien_state", {"vectors": "embedding_version"})
    op.add_column("mien_faces", sql.Column("style", sql.LargeBinary))
    rename_table("mien_crops", "mien_face_crops", {"face": "face_row_id"})
