"""Format 3 of the library's directories and files."""

import sqlalchemy as sql
from alembic import op

from mien.storage.migrations.operations import rename_table, replace_index


def upgrade() -> None:
    """Convert the tables from format 2."""
    rename_table("mien_folders", "mien_directories", {})
    rename_table("mien_files", "mien_files", {"taken": "taken_at"})
    replace_index("ix_mien_files_taken", "ix_mien_files_taken_at", "mien_files", ["taken_at"])
    rename_table("mien_paths", "mien_file_paths", {"file": "file_id", "stamp": "change_token", "mount": "mount_point"})
    replace_index("ix_mien_paths_file", "ix_mien_file_paths_file_id", "mien_file_paths", ["file_id"])

    op.add_column("mien_directories", sql.Column("new_path", sql.LargeBinary))
    directory_key = sql.ForeignKey("mien_directories.path", ondelete="CASCADE")
    op.create_table(
        "mien_exclude_patterns",
        sql.Column("directory", sql.LargeBinary, directory_key, primary_key=True),
        sql.Column("pattern", sql.LargeBinary, primary_key=True),
    )
    op.add_column("mien_files", sql.Column("is_date_guessed", sql.Boolean))
    for table, column in (("mien_files", "needs_analysis"), ("mien_file_paths", "is_companion")):
        op.add_column(table, sql.Column(column, sql.Boolean, nullable=False, server_default=sql.false()))
    # The next run then reads every file's date, tags and mount point again, but does not detect its faces.
    op.execute("UPDATE mien_file_paths SET change_token = change_token || ' outdated'")
