"""Named API keys, which are stored in the gallery so that every process sees a revocation at once."""

import secrets
from collections.abc import Collection
from enum import StrEnum
from hashlib import sha256
from typing import TYPE_CHECKING

from mien.audit import extend_action
from mien.errors import MienError, NotFoundError
from mien.names import get_name_key, normalize_name

if TYPE_CHECKING:  # SQLAlchemy is slow to import
    from mien.storage.database import Database
    from mien.storage.repositories.access import ApiKey
    from mien.storage.transaction import Transaction

MAX_KEY_NAME_LENGTH = 64
_SECRET_PREFIX = "mien_"
_SECRET_BYTES = 32


class KeyScope(StrEnum):
    """A set of routes that a key may use; `permissions` lists them. The values are stored in galleries."""

    CHECK_IN = "check-in"
    IDENTIFY = "identify"
    READ = "read"
    ADMIN = "admin"


class KeyStore:
    """The named keys in `database`. Their names are matched case-insensitively."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def create_key(self, name: str, scopes: Collection[KeyScope]) -> tuple[ApiKey, str]:
        """Create the key `name` with `scopes`, and return it with its secret, of which only a hash is stored.

        Raises:
            MienError: if `name` is invalid or taken.
        """
        if not 0 < len(name.strip()) <= MAX_KEY_NAME_LENGTH:
            raise MienError(f"A key's `name` must have 1 to {MAX_KEY_NAME_LENGTH} characters, got {len(name.strip())}.")
        name = normalize_name(name)
        scopes = [scope for scope in KeyScope if scope in scopes]
        secret = _SECRET_PREFIX + secrets.token_hex(_SECRET_BYTES)
        with self._database.begin_library_write() as transaction:
            if _find_key_by_name(transaction, name):
                raise MienError(f"A key named {name!r} exists; revoke it first, or choose another name.")
            extend_action(f"{name} ({', '.join(scopes)})")
            return transaction.api_keys.add(name, _hash_secret(secret), scopes), secret

    def revoke_key(self, name: str) -> None:
        """Delete the key `name`, which also invalidates its signed URLs. Raise `NotFoundError` if there is none."""
        with self._database.begin_library_write() as transaction:
            if not (key := _find_key_by_name(transaction, name)):
                raise NotFoundError(f"There is no key named {name!r}; `mien keys list` shows the keys.")
            extend_action(key.name)
            transaction.api_keys.delete(key.id)

    def list_keys(self) -> list[ApiKey]:
        """Return every key, oldest first."""
        with self._database.begin_read() as transaction:
            return transaction.api_keys.get_all()

    def find_by_secret(self, secret: str) -> ApiKey | None:
        """Return the key whose secret is `secret`, or None."""
        if not secret.startswith(_SECRET_PREFIX):
            return None
        with self._database.begin_read() as transaction:
            return transaction.api_keys.find_by_hash(_hash_secret(secret))

    def find_by_id(self, key_id: int) -> ApiKey | None:
        """Return the key `key_id`, or None if it has been revoked."""
        with self._database.begin_read() as transaction:
            return transaction.api_keys.find_by_id(key_id)


def _find_key_by_name(transaction: Transaction, name: str) -> ApiKey | None:
    name_key = get_name_key(name)
    return next((key for key in transaction.api_keys.get_all() if get_name_key(key.name) == name_key), None)


def _hash_secret(secret: str) -> str:
    """Return the SHA-256 of `secret`. A random 256-bit secret needs no salt or key stretching."""
    return sha256(secret.encode()).hexdigest()
