"""Binding a socket, and serving an application on it with Uvicorn."""

import signal
import socket

import uvicorn
from fastapi import FastAPI

from mien.errors import MienError

_SHUTDOWN_TIMEOUT_SECONDS = 60
_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def create_listener(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on `host` and `port`. Raise `MienError` if it cannot be bound."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise MienError(
            f"Cannot listen on port {port} of {host} ({error.strerror}); choose another with --port or --host."
        ) from error
    # With Nagle's algorithm, a response body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_base_url(listener: socket.socket) -> str:
    """Return the URL at which a browser on this machine reaches `listener`."""
    host, port = listener.getsockname()[:2]
    host = _LOOPBACK_BY_WILDCARD.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run_server(app: FastAPI, listener: socket.socket) -> None:
    """Serve `app` on `listener`. Return after SIGTERM or SIGINT, once the requests in flight are complete."""
    config = uvicorn.Config(
        app,
        access_log=False,  # paths contain names, and one of CompreFace's contains the API key
        log_level="warning",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    server = uvicorn.Server(config)
    # Uvicorn re-raises the signal after shutdown, which would turn a clean exit into a failure.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, server.handle_exit)
    server.run([listener])
