"""The library's directories and files."""

import sqlalchemy as sql

from mien.storage.column_types import IntegerType, LocalTimeType, PathType, TextType
from mien.storage.schema.base import define_reference, define_required, metadata

directories = sql.Table(
    "mien_directories",
    metadata,
    sql.Column("path", PathType, primary_key=True),
    sql.Column("new_path", PathType),  # set from when a run finds that it was renamed, until its paths are pruned
)

exclude_patterns = sql.Table(
    "mien_exclude_patterns",
    metadata,
    define_reference("directory", directories.c.path, primary_key=True),
    sql.Column("pattern", PathType, primary_key=True),
)

# One row per distinct content.
files = sql.Table(
    "mien_files",
    metadata,
    sql.Column("id", sql.Integer, primary_key=True),
    define_required("digest", TextType, unique=True),
    define_required("is_video", sql.Boolean),
    define_required("width", IntegerType),
    define_required("height", IntegerType),
    define_required("taken_at", LocalTimeType, index=True),
    sql.Column("is_date_guessed", sql.Boolean),  # NULL until a file of format 2 is read again
    define_required("needs_analysis", sql.Boolean, server_default=sql.false()),  # its faces were unblocked
    sqlite_autoincrement=True,
)

file_paths = sql.Table(
    "mien_file_paths",
    metadata,
    sql.Column("path", PathType, primary_key=True),
    define_reference("file_id", files.c.id, nullable=False, index=True),
    define_required("change_token", TextType),  # changes when the file or its tags do
    define_required("mount_point", PathType),
    # The raw file or the Live Photo clip that belongs to the file. Its content is not indexed.
    define_required("is_companion", sql.Boolean, server_default=sql.false()),
)
