"""Binding a gallery to the pack that computed its embeddings. Embeddings of different packs are not comparable."""

from mien.engine import Engine
from mien.errors import GalleryError
from mien.packs.base import BUILTIN_PACK_NAME
from mien.storage.repositories.state import GalleryState
from mien.storage.transaction import Transaction


def has_outdated_weights(transaction: Transaction, engine: Engine) -> bool:
    """Return True if `engine` has the built-in pack, and another release of that pack filled the gallery."""
    state = transaction.state.get()
    return state.pack_name == engine.pack.name == BUILTIN_PACK_NAME and state.pack != engine.pack.fingerprint


def check_pack(transaction: Transaction, engine: Engine) -> GalleryState:
    """Return the gallery's state, or raise `GalleryError` if it holds faces of a pack other than that of `engine`."""
    state = transaction.state.get()
    if state.pack != engine.pack.fingerprint and (
        transaction.enrolled_faces.has_any() or transaction.library_faces.has_any()
    ):
        raise GalleryError(
            f"The gallery was filled with other weights (the pack {state.pack_name}); "
            f"use those, or reindex it with {engine.pack.name}."
        )
    return state


def bind_pack(transaction: Transaction, engine: Engine) -> None:
    """Call `check_pack`, and bind an empty gallery to the pack of `engine`."""
    if check_pack(transaction, engine).pack != engine.pack.fingerprint:
        transaction.state.set_pack(engine.pack.fingerprint, engine.pack.name)
