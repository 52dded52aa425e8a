"""The state row: format version, pack and cache validators."""

import secrets
from typing import NamedTuple
from uuid import uuid4

import sqlalchemy as sql

from mien.storage.repositories.base import Repository
from mien.storage.schema.base import FORMAT_VERSION
from mien.storage.schema.state import gallery_state


class GalleryState(NamedTuple):
    """The columns of `schema.state.gallery_state`, which documents them."""

    pack: str
    pack_name: str
    revision: int
    generation: str
    embedding_version: str


_SELECT_STATE = sql.select(*gallery_state.c[GalleryState._fields])
_SELECT_FORMAT = sql.select(gallery_state.c.format)


class StateRepository(Repository):
    def has_table(self) -> bool:
        """Return True if the database holds a gallery of any format."""
        return sql.inspect(self._connection).has_table(gallery_state.name)

    def get_format_version(self) -> object:
        """Return the stored format version, unvalidated."""
        return self._connection.scalar(_SELECT_FORMAT)

    def initialize(self) -> None:
        """Insert the state row of an empty gallery."""
        state = GalleryState(pack="", pack_name="", revision=0, generation=uuid4().hex, embedding_version=uuid4().hex)
        self._connection.execute(gallery_state.insert().values(format=FORMAT_VERSION, **state._asdict()))

    def get(self) -> GalleryState:
        """Return the current state."""
        return GalleryState(*self._connection.execute(_SELECT_STATE).one())

    def lock(self) -> None:
        """Exclude other PostgreSQL writers until the transaction ends."""
        self._connection.execute(_SELECT_FORMAT.with_for_update())

    def advance_revision(self, *, append_only: bool = False) -> None:
        """Increase the revision, which also takes the lock, and start a new generation unless `append_only` is set."""
        step = 1 + secrets.randbits(24)  # random, so that a restored backup does not repeat earlier revisions
        update = gallery_state.update().values(revision=gallery_state.c.revision + step)
        self._connection.execute(update if append_only else update.values(generation=uuid4().hex))

    def set_pack(self, fingerprint: str, name: str) -> None:
        """Record that the pack with this `fingerprint` and `name` computed all embeddings."""
        versions = {"generation": uuid4().hex, "embedding_version": uuid4().hex}
        self._connection.execute(gallery_state.update().values(pack=fingerprint, pack_name=name, **versions))
