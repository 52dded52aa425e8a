"""The causes of FFmpeg's network errors, in words that a camera's owner can act on."""

import errno
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import av

_UNREACHABLE = "does not answer; check its power, its network connection and its address"
_CAUSES_BY_CLASS_NAME = {
    "HTTPUnauthorizedError": "rejected the user name or password (status 401); check both in its URL",
    "HTTPForbiddenError": "denied access (status 403); check the user name, the password and the user's permissions",
    "HTTPNotFoundError": "has no stream at that path (status 404); check the path in its URL",
    "HTTPServerError": "reported an internal error (status 5xx); restart it, or reduce its number of viewers",
    "InvalidDataError": "sent something other than video; check the path and the port in its URL",
    "EOFError": "closed the connection; check the path and the port in its URL",
    "ExitError": _UNREACHABLE,  # PyAV's timeout
}
_CAUSES_BY_ERRNO: dict[int | None, str] = {
    errno.ECONNREFUSED: "refused the connection; check that it is running, and the address and port in its URL",
    errno.ECONNRESET: "closed the connection; check that it is running",
    errno.ETIMEDOUT: _UNREACHABLE,
    errno.EHOSTUNREACH: _UNREACHABLE,
    errno.ENETUNREACH: _UNREACHABLE,
    errno.EIO: "cannot be reached; check the host name in its URL, and the network connection",  # also a DNS failure
}


def describe_stream_error(error: av.FFmpegError) -> str | None:
    """Return the cause and the remedy of `error` as a predicate, or None if it is not a known network error."""
    return _CAUSES_BY_CLASS_NAME.get(type(error).__name__) or _CAUSES_BY_ERRNO.get(error.errno)
