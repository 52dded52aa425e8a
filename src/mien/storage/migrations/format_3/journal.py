"""Format 3 of the undo journal."""

import json
from contextlib import suppress
from typing import Any

import sqlalchemy as sql
from alembic import op

from mien.storage.migrations.operations import rename_table


def upgrade() -> None:
    """Convert the table, and its JSON snapshots, from format 2."""
    rename_table("mien_actions", "mien_undo_journal", {"before": "snapshot"})
    op.add_column("mien_undo_journal", sql.Column("description", sql.Text))
    op.add_column("mien_undo_journal", sql.Column("time", sql.Double))
    connection = op.get_bind()
    names = {row.id: row.name for row in connection.execute(sql.text("SELECT id, name FROM mien_people"))}
    journal = sql.table("mien_undo_journal", sql.column("id"), sql.column("snapshot", sql.JSON))
    for action_id, text in connection.execute(sql.select(journal.c.id, journal.c.snapshot.cast(sql.Text))).all():
        # A corrupt snapshot must not keep the gallery from opening. `undo` reports it.
        with suppress(ValueError, LookupError, TypeError):
            snapshot = _convert_snapshot(json.loads(text), names)
            connection.execute(journal.update().where(journal.c.id == action_id).values(snapshot=snapshot))


def _convert_snapshot(snapshot: dict[str, Any], names: dict[int, str]) -> dict[str, Any]:
    """Return `snapshot` as an undo record. `names` has the people who still exist, by id."""
    changes = [
        {
            "face_ids": group["faces"],
            "cluster_id": group["id"],
            "cluster_key": group["key"],
            "is_from_camera": group["by_camera"],
            "old_status": "open" if group["person"] and group["person"] not in names else group["verdict"],
            "old_name": names.get(group["person"]),
        }
        for group in snapshot["groups"]
    ]
    unclustered_ids = set(snapshot["faces"]).difference(*(group["faces"] for group in snapshot["groups"]))
    no_cluster = {
        "cluster_id": None,
        "cluster_key": "",
        "is_from_camera": False,
        "old_status": "open",
        "old_name": None,
    }
    changes += [no_cluster | {"face_ids": [face_id]} for face_id in sorted(unclustered_ids)]
    return {
        "library_faces": changes,
        "file_face_ids": [],
        "added_negative_labels": None,
        "removed_negative_labels": [
            (face_id, names[person_id]) for face_id, person_id in snapshot["denials"] if person_id in names
        ],
        "enrolled_faces": [],
        "exemplars": [],
        "created_name": names.get(snapshot["new_person"]),
        "deletion": None,
        "renaming": None,
    }
