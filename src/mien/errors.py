"""Exceptions for errors that a user can cause, and argument validation. Each message names the cause and the remedy."""

from types import UnionType
from typing import TypeAliasType, get_args


class MienError(Exception):
    """Base class of all errors caused by input, files or settings."""


class PictureError(MienError):
    """An image cannot be read or written."""


class FaceError(MienError):
    """An image has no usable face."""


class TemplateError(MienError):
    """A template is corrupt, or a template or a face comes from a different pack than the engine's."""


class PackError(MienError):
    """A model is missing or corrupt, or cannot run on the requested device."""


class GalleryError(MienError):
    """A gallery cannot be opened or modified as requested."""


class NotFoundError(GalleryError):
    """The gallery has no such person or face."""


def check_type(value: object, expected_type: type | UnionType, description: str) -> None:
    """Raise `MienError` unless `value` is an instance of `expected_type`.

    `description` completes the sentence "Expected ..., got int", as in "`min_face` as a number of pixels".
    """
    if not isinstance(value, expected_type):
        raise MienError(f"Expected {description}, got {type(value).__name__}.")


def check_choice(value: object, choices: object, description: str) -> None:
    """Raise `MienError` unless `value` is one of the strings of the `Literal` type `choices`.

    `description` names the setting, as in "light mode".
    """
    valid_values = get_args(choices.__value__ if isinstance(choices, TypeAliasType) else choices)
    if not isinstance(value, str) or value not in valid_values:
        raise MienError(f"Unknown {description} {value!r}; choose one of {', '.join(valid_values)}.")
