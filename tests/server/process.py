"""Helpers that run `mien serve` in a subprocess and connect to it."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from typing import NamedTuple

import httpx

API_KEY = "7d0c6f0e-3b1a-4c55-9a57-0f6d2f6f4b11"


class ServerProcess(NamedTuple):
    process: subprocess.Popen
    link: str  # as printed, with the key if the server shows it
    url: str  # the base URL


def create_client(url, key=API_KEY):
    """Return a client for the server at `url` that sends `key`, unless `key` is empty."""
    return httpx.Client(base_url=url, headers={"x-api-key": key} if key else {}, timeout=60, trust_env=False)


@contextmanager
def serve_in_subprocess(home, *options, key=API_KEY, stderr=None):
    """Run `mien serve` with `options`, `key`, `stderr` and the data directory `home`. Kill it on exit."""
    command = [sys.executable, "-m", "mien", "serve", "--port", "0", "--gallery", f"{home}/gallery.db", *options]
    environment = os.environ | {"MIEN_HOME": str(home), "MIEN_API_KEY": key}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
        try:
            first_line = process.stdout.readline()
            match = re.search(r"(http://[^/]+)\S*", first_line)
            assert match, f"Expected the server's URL on stdout, got {first_line!r}"
            yield ServerProcess(process, link=match[0], url=match[1])
        finally:
            process.kill()
