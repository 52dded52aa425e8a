"""The undo journal: one record per action."""

import time
from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import sqlalchemy as sql

from mien.storage.errors import create_corruption_error
from mien.storage.repositories.base import Repository
from mien.storage.schema.journal import undo_journal
from mien.storage.undo_record import UndoRecord

if TYPE_CHECKING:
    from pydantic import TypeAdapter


class ActionRow(NamedTuple):
    """An action without its record. `description` and the Unix time `time` are None in an action of format 2."""

    id: int
    description: str | None
    time: float | None


class JournalRepository(Repository):
    def append(self, description: str, record: UndoRecord, max_length: int) -> int:
        """Store `record` with its `description`, keep the latest `max_length` actions, and return the new id."""
        values = {"snapshot": asdict(record), "description": description, "time": time.time()}
        action_id = self._insert_returning_id(undo_journal, values)
        latest_ids = sql.select(undo_journal.c.id).order_by(undo_journal.c.id.desc()).limit(max_length)
        self._connection.execute(undo_journal.delete().where(undo_journal.c.id.not_in(latest_ids)))
        return action_id

    def get_actions(self) -> list[ActionRow]:
        """Return every action, newest first."""
        query = sql.select(*undo_journal.c[ActionRow._fields]).order_by(undo_journal.c.id.desc())
        return [ActionRow(*row) for row in self._connection.execute(query)]

    def get_record(self, action_id: int) -> UndoRecord:
        """Return the record of the existing action `action_id`."""
        query = sql.select(undo_journal.c.snapshot).where(undo_journal.c.id == action_id)
        fields = self._connection.scalars(query).one()
        try:
            if fields.keys() != UndoRecord.__dataclass_fields__.keys():
                raise ValueError("unexpected keys")
            return _get_record_adapter().validate_python(fields)
        except ValueError as error:
            raise create_corruption_error(f"the undo record of action {action_id} is malformed") from error

    def set_record(self, action_id: int, record: UndoRecord) -> None:
        """Replace the record of `action_id` by `record`."""
        self._connection.execute(
            undo_journal.update().where(undo_journal.c.id == action_id), {"snapshot": asdict(record)}
        )

    def find_mentions(self, text: str) -> list[int]:
        """Return the actions whose records contain `text`, such as a UUID, newest first."""
        has_text = undo_journal.c.snapshot.cast(sql.Text).contains(text, autoescape=True)
        query = sql.select(undo_journal.c.id).where(has_text).order_by(undo_journal.c.id.desc())
        return list(self._connection.scalars(query))

    def delete(self, action_id: int) -> None:
        """Delete `action_id`."""
        self._connection.execute(undo_journal.delete().where(undo_journal.c.id == action_id))

    def clear(self) -> None:
        """Delete every action."""
        self._connection.execute(undo_journal.delete())


@cache
def _get_record_adapter() -> TypeAdapter[UndoRecord]:
    from pydantic import TypeAdapter  # slow to import

    return TypeAdapter(UndoRecord)
