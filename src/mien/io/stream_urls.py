"""Parsing and redaction of camera and broker URLs, which may contain credentials."""

import re
from hashlib import sha256
from typing import Self
from urllib.parse import SplitResult, urlsplit

from mien.errors import MienError
from mien.io.files import StrPath

_TOKEN_PATTERN = re.compile(r"[\w%+-]{16,}", re.ASCII)  # some recorders put an access key in the path


class SecretUrl(str):
    """A URL that messages replace with its `label`, because any part of it may be a secret."""

    label: str

    def __new__(cls, url: str, label: str) -> Self:
        instance = super().__new__(cls, url)
        instance.label = label
        return instance

    def __repr__(self) -> str:
        return self.label


class InvalidUrlError(MienError):
    """A URL failed validation. `reason` is the message without the URL."""

    def __init__(self, url: str, reason: str) -> None:
        super().__init__(f"{redact_url(url)} {reason}.")
        self.reason = reason


def redact_url(source: StrPath) -> str:
    """Return `source` without its user, password and query, and without secrets in its path."""
    if isinstance(source, SecretUrl):
        return source.label
    scheme, separator, remainder = str(source).partition("://")
    if not separator:
        return str(source)
    userinfo, _, location = remainder.rpartition("@")
    if "?" in userinfo or ("/" in userinfo and "=" in userinfo):  # the text after the @ may be the end of a token
        return f"{scheme}://..."
    host, slash, path = re.split(r"[?#]|/[^/?#]*=", location)[0].partition("/")
    return f"{scheme}://{host}{slash}{_TOKEN_PATTERN.sub(_hash_token, path)}"


def _hash_token(token: re.Match[str]) -> str:
    """Return a short digest of `token`, which distinguishes two cameras of one recorder."""
    return f"~{sha256(token[0].encode()).hexdigest()[:6]}"


def parse_url(url: str) -> SplitResult:
    """Split `url` into its components.

    Raises:
        InvalidUrlError: if the port is invalid. An unescaped password is parsed as the port, and its user as the host.
    """
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        reason = "is malformed; check its port, and in a password write / ? # [ ] as %2F %3F %23 %5B %5D"
        raise InvalidUrlError(url, reason) from None
    return parts
