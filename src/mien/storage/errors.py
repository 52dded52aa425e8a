"""Subclasses of `GalleryError` that the command line and the server handle specifically."""

from mien.errors import GalleryError


class StorageError(GalleryError):
    """The database is unreachable, full, read-only, corrupt or not Mien's. The request itself may be valid."""


class IncompleteErasureError(StorageError):
    """The rows were deleted from the gallery, but their bytes may remain on disk."""


class ConflictError(GalleryError):
    """A request contradicts an enrolled face, and changed nothing. `force=True` overrides the check.

    Attributes:
        name: the person to whom that face belongs.
        face_id: the id of that face.
    """

    def __init__(self, message: str, name: str, face_id: str) -> None:
        super().__init__(message)
        self.name = name
        self.face_id = face_id

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.name, self.face_id)


class NameTakenError(GalleryError):
    """Another person already has the name."""


class UndoConflictError(GalleryError):
    """An action cannot be undone completely, because of a later change. Nothing was changed."""


def create_corruption_error(cause: str) -> StorageError:
    """Return the error to raise for corrupt stored data, which `cause` describes."""
    return StorageError(
        f"The gallery is damaged ({cause}); restore it from a backup, or import its last export into a new gallery."
    )
