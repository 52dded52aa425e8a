"""Person names: a normalized spelling to display, and a key to look up by."""

import unicodedata

from mien.errors import GalleryError

UNKNOWN_NAME = "unknown"
MAX_NAME_LENGTH = 200
_BLANK_CHARACTERS = "\u115f\u1160\u2800\u3164\uffa0\U0001d159"  # letters and symbols that render as nothing


def normalize_name(name: str) -> str:
    """Return `name` in NFC with single spaces, or raise `GalleryError` if it cannot be a name."""
    if not isinstance(name, str):
        raise GalleryError(f"`name` must be a string, got {type(name).__name__}; pass the name first, then the image.")
    name = " ".join(unicodedata.normalize("NFC", name).split())
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise GalleryError(f"A name must have 1 to {MAX_NAME_LENGTH} characters, got {len(name)}.")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise GalleryError(f"The name {name!a} contains control characters or invalid Unicode; type it again.")
    return name


def get_name_key(name: str) -> str:
    """Return the lookup key of `name`, which ignores case and Unicode composition."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", normalize_name(name)).casefold())


def validate_new_name(name: str) -> str:
    """Return the normalized `name` for a new person, or raise `GalleryError` if it is invalid or reserved."""
    if get_name_key(name) == UNKNOWN_NAME:
        raise GalleryError(f"The name {name!r} is reserved for unidentified faces; choose another name.")
    if not any(map(_is_visible, name)):
        raise GalleryError(f"The name {name!a} has only invisible characters; type it again.")
    return normalize_name(name)


def _is_visible(character: str) -> bool:
    return unicodedata.category(character)[0] in "LNPS" and character not in _BLANK_CHARACTERS
