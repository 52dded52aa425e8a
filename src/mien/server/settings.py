"""The server's access settings, request limits and API key file."""

import os
import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal
from uuid import uuid4

from mien.errors import MienError, check_choice
from mien.io.files import read_text, translate_write_errors

API_KEY_HEADER = "x-api-key"
MAX_REQUEST_BYTES = 50_000_000
MAX_JSON_VALUES = 2_000_000  # enough for 1,000 of the longest embeddings
DEFAULT_MAX_REQUESTS = 32

CheckInLiveness = Literal["require", "reject"]  # not a `type` statement: Typer reads the choices at run time

_MAX_KEY_FILE_BYTES = 10_000
_HOSTNAME_PATTERN = re.compile(r"(?P<hostname>[a-z0-9_.-]+|\[[0-9a-f:.]+\])")
HOST_AND_PORT_PATTERN = re.compile(rf"{_HOSTNAME_PATTERN.pattern}(:\d{{1,5}})?")
_ORIGIN_PATTERN = re.compile(rf"https?://{HOST_AND_PORT_PATTERN.pattern}")


@dataclass(frozen=True)
class Settings:
    """The server's access settings and request limits.

    Args:
        key: The API key, which clients send in the `x-api-key` header.
        hosts: The host names accepted in the `Host` header, in addition to localhost and IP addresses.
        origins: The origins that may make cross-origin requests.
        max_requests: The maximum number of requests that are running or queued.
        upload_timeout_seconds: The maximum interval between two chunks of a request body.
        check_in_liveness: "reject" lets check-in accept a face whose liveness is undecided.

    Raises:
        MienError: If `key`, a host, an origin or `check_in_liveness` is malformed.
    """

    key: str = field(repr=False)
    hosts: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()
    max_requests: int = DEFAULT_MAX_REQUESTS
    upload_timeout_seconds: float = 30
    check_in_liveness: CheckInLiveness = "require"

    def __post_init__(self) -> None:
        check_choice(self.check_in_liveness, CheckInLiveness, "`check_in_liveness`")
        if not re.fullmatch(r"[!-~]+", self.key):
            raise MienError("The API key must consist of ASCII letters, digits and punctuation, with no spaces.")
        for host in self.hosts:
            if not _HOSTNAME_PATTERN.fullmatch(host):
                raise MienError(f"{host!r} is not a host name; give it in lower case with no port, as in nas.local.")
        for origin in self.origins:
            if not _ORIGIN_PATTERN.fullmatch(origin):
                raise MienError(f"{origin!r} is not an origin; give it with no path, as in http://nas.local:3000.")


def load_or_create_key(path: Path) -> str:
    """Return the API key on the first line of the file at `path`.

    A missing or empty file gets a new key, readable only by its owner. The key is a UUID, as CompreFace's are.
    """
    with translate_write_errors(path):
        if not path.exists() or not path.stat().st_size:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Concurrent processes may each append a line; all of them then read the first.
            with open(path, "a", encoding="ascii", opener=partial(os.open, mode=0o600)) as file:
                file.write(f"{uuid4()}\n")
    key = read_text(path, _MAX_KEY_FILE_BYTES).strip().partition("\n")[0].strip()
    if not key:
        raise MienError(f"{path} contains no API key; delete the file to generate a new key.")
    return key
