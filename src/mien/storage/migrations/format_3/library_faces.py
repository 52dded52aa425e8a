"""Format 3 of the library's faces and clusters."""

import sqlalchemy as sql
from alembic import op

from mien.storage.migrations.operations import rename_table, replace_index


def upgrade() -> None:
    """Convert the tables from format 2."""
    _rename_cluster_tables()
    _rename_face_tables()
    for table in ("mien_centroids", "mien_face_embeddings"):
        op.add_column(table, sql.Column("style", sql.LargeBinary))


def _rename_cluster_tables() -> None:
    table = "mien_clusters"
    column_names = {
        "by_camera": "is_from_camera",
        "verdict": "review_status",
        "size": "face_count",
        "person": "person_id",
        "standing": "match_level",
        "spare": "adjusted_score",
    }
    rename_table("mien_groups", table, column_names)
    replace_index("ix_mien_groups_person", "ix_mien_clusters_person_id", table, ["person_id"])
    replace_index("ix_mien_groups_is_stale", "ix_mien_clusters_is_stale", table, ["is_stale"])
    replace_index("mien_groups_by_size", "mien_clusters_by_face_count", table, ["is_from_camera", "face_count", "id"])
    replace_index("mien_groups_by_standing", "mien_clusters_by_match_level", table, ["match_level", "adjusted_score"])
    rename_table(
        "mien_centres",
        "mien_centroids",
        {"group": "cluster_id", "by_camera": "is_from_camera", "is_open": "accepts_faces"},
    )


def _rename_face_tables() -> None:
    table = "mien_library_faces"
    rename_table("mien_sightings", table, {"file": "file_id", "group": "cluster_id", "moment": "timestamp_seconds"})
    replace_index("ix_mien_sightings_file", "ix_mien_library_faces_file_id", table, ["file_id"])
    replace_index(
        "mien_sightings_by_group", "mien_library_faces_by_cluster", table, ["cluster_id", "quality", "file_id"]
    )
    rename_table("mien_looks", "mien_face_embeddings", {"sighting": "face_id"})
