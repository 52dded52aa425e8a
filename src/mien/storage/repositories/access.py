"""Named API keys and the audit log."""

import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sql

from mien.storage.repositories.base import Condition, Repository, build_in_clause, paginate
from mien.storage.schema.access import api_keys, audit_entries, audit_people
from mien.storage.schema.people import people


@dataclass(frozen=True, slots=True)
class ApiKey:
    """A named key, without its secret. `creation_time` is in UTC."""

    id: int
    name: str
    scopes: tuple[str, ...]
    creation_time: datetime

    def to_json(self) -> dict[str, Any]:
        """Return the record that `mien keys list --json` prints."""
        return {"name": self.name, "scopes": list(self.scopes), "created": _format_local_time(self.creation_time)}


@dataclass(frozen=True, slots=True)
class AuditEntry:
    """A change or an export. `time` is in UTC, and `people` has the current names of the people concerned."""

    id: int
    time: datetime
    actor: str
    action: str
    people: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        """Return the record that `mien audit --json` prints."""
        return {
            "id": self.id,
            "time": _format_local_time(self.time),
            "actor": self.actor,
            "action": self.action,
            "people": list(self.people),
        }


class ApiKeyRepository(Repository):
    def add(self, name: str, secret_hash: str, scopes: Collection[str]) -> ApiKey:
        """Store and return the key `name`, which must be new, with `secret_hash` and `scopes`."""
        values = {"name": name, "secret_hash": secret_hash, "scopes": " ".join(scopes), "creation_time": time.time()}
        return self._select_keys(api_keys.c.id == self._insert_returning_id(api_keys, values))[0]

    def get_all(self) -> list[ApiKey]:
        """Return every key, oldest first."""
        return self._select_keys()

    def find_by_id(self, key_id: int) -> ApiKey | None:
        """Return the key `key_id`, or None."""
        return next(iter(self._select_keys(api_keys.c.id == key_id)), None)

    def find_by_hash(self, secret_hash: str) -> ApiKey | None:
        """Return the key with `secret_hash`, or None."""
        return next(iter(self._select_keys(api_keys.c.secret_hash == secret_hash)), None)

    def delete(self, key_id: int) -> None:
        """Delete the key `key_id`."""
        self._connection.execute(api_keys.delete().where(api_keys.c.id == key_id))

    def _select_keys(self, *conditions: Condition) -> list[ApiKey]:
        rows = self._connection.execute(api_keys.select().where(*conditions).order_by(api_keys.c.id))
        return [
            ApiKey(row.id, row.name, tuple(row.scopes.split()), datetime.fromtimestamp(row.creation_time, UTC))
            for row in rows
        ]


class AuditRepository(Repository):
    def add_entry(self, actor: str, action: str) -> int:
        """Record that `actor` has just performed `action`, and return the entry's id."""
        return self._insert_returning_id(audit_entries, {"time": time.time(), "actor": actor, "action": action})

    def add_people(self, entry_id: int, person_ids: Collection[int]) -> None:
        """Link `entry_id` to those of `person_ids` that still exist."""
        if not person_ids:
            return
        is_linked = sql.exists().where(audit_people.c.entry_id == entry_id, audit_people.c.person_id == people.c.id)
        links = sql.select(sql.literal(entry_id), people.c.id)
        links = links.where(build_in_clause(people.c.id, person_ids), ~is_linked)
        self._connection.execute(audit_people.insert().from_select(["entry_id", "person_id"], links))

    def get_entries(self, offset: int = 0, limit: int | None = None) -> list[AuditEntry]:
        """Return the entries, newest first: at most `limit`, after the first `offset`."""
        query = paginate(audit_entries.select().order_by(audit_entries.c.id.desc()), offset, limit)
        rows = self._connection.execute(query).all()
        if not rows:
            return []
        name_query = sql.select(audit_people.c.entry_id, people.c.name).join_from(audit_people, people)
        name_query = name_query.where(audit_people.c.entry_id.between(rows[-1].id, rows[0].id)).order_by(people.c.key)
        names = defaultdict[int, list[str]](list)
        for entry_id, name in self._connection.execute(name_query):
            names[entry_id].append(name)
        return [
            AuditEntry(row.id, datetime.fromtimestamp(row.time, UTC), row.actor, row.action, tuple(names[row.id]))
            for row in rows
        ]


def _format_local_time(timestamp: datetime) -> str:
    return timestamp.astimezone().isoformat(timespec="seconds")
