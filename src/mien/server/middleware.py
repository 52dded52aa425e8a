"""ASGI middleware for metrics, host and origin checks, and request limits. Authentication is in `auth`."""

import asyncio
import ipaddress
import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mien.server.auth import is_protected
from mien.server.errors import RETRY_HEADERS, ApiError
from mien.server.settings import HOST_AND_PORT_PATTERN, MAX_JSON_VALUES, MAX_REQUEST_BYTES, Settings

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_JSON_DELIMITERS = b",:[{"  # one of these precedes every nested JSON value
_BODY_TOO_LARGE_MESSAGE = f"The request body exceeds {MAX_REQUEST_BYTES // 10**6} MB; reduce its size."


class MetricsMiddleware:
    """Records request counts and durations for Prometheus.

    Labels hold the route's pattern, never the requested path, which can contain a name or the API key.
    """

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._request_counter = Counter(
            "mien_requests", "Requests answered.", ["method", "route", "status"], registry=registry
        )
        self._duration_histogram = Histogram(
            "mien_request_seconds", "Request duration.", ["method", "route"], registry=registry
        )
        self._in_flight_gauge = Gauge("mien_requests_in_flight", "Requests running or queued.", registry=registry)
        ProcessCollector(registry=registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        status = 500
        start_time = time.perf_counter()

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            with self._in_flight_gauge.track_inprogress():
                await self._app(scope, receive, send_and_record_status)
        finally:
            route = scope.get("route")
            is_routed = scope["method"] in getattr(route, "methods", ())
            labels = (scope["method"], route.path) if route and is_routed else ("other", "other")
            self._request_counter.labels(*labels, status).inc()
            self._duration_histogram.labels(*labels).observe(time.perf_counter() - start_time)


class SameOriginMiddleware:
    """Rejects requests with an unknown `Host` or `Origin` header, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        try:
            if scope["type"] == "http":
                self._check_headers(Headers(scope=scope))
        except ApiError as error:
            await error.to_response(scope["path"])(scope, receive, send_with_security_headers)
        else:
            await self._app(scope, receive, send_with_security_headers)

    def _check_headers(self, headers: Headers) -> None:
        """Raise `ApiError` unless the host and the origin in `headers` are allowed."""
        host = headers.get("host", "").lower()
        host_match = HOST_AND_PORT_PATTERN.fullmatch(host)
        if not host_match:
            raise ApiError("The Host header is missing or malformed; set it to the server's address.", status=403)
        hostname = host_match["hostname"]
        # DNS rebinding can point another site's host name at this machine, but cannot forge an IP address.
        if hostname not in ("localhost", *self._settings.hosts) and not _is_ip_address(hostname):
            message = f"Host {hostname} is not allowed; use the server's IP address, or start it with --allow-host."
            raise ApiError(message, status=403)
        origin = headers.get("origin")
        if origin not in (None, f"http://{host}", f"https://{host}", *self._settings.origins):
            raise ApiError(f"Origin {origin} is not allowed; start the server with --allow-origin.", status=403)


def _is_ip_address(hostname: str) -> bool:
    try:
        ipaddress.ip_address(hostname.strip("[]"))
    except ValueError:
        return False
    return True


class RequestLimitMiddleware:
    """Limits the number of concurrent requests for protected paths, and the size and idle time of their bodies."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._active_request_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not is_protected(scope):
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        try:
            self._check_limits(scope["path"], headers)
        except ApiError as error:
            await error.to_response(scope["path"])(scope, receive, send)
            return
        self._active_request_count += 1
        try:
            await self._app(scope, _LimitedReceiver(receive, headers, self._settings.upload_timeout_seconds), send)
        finally:
            self._active_request_count -= 1

    def _check_limits(self, path: str, headers: Headers) -> None:
        """Raise `ApiError` if `headers` declare too large a body, or there is no capacity for a request for `path`."""
        if int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            raise ApiError(_BODY_TOO_LARGE_MESSAGE, status=413)
        if self._active_request_count >= self._settings.max_requests and path != "/metrics":
            message = f"The server is busy with {self._active_request_count} requests; try again."
            raise ApiError(message, status=503, headers=RETRY_HEADERS)


class _LimitedReceiver:
    """An ASGI `receive` callable that enforces the body limits on each chunk.

    A chunked body declares no size, and a stalled one would count towards `max_requests` indefinitely. JSON is also
    limited by its number of values, since each takes about 60 bytes once parsed, however short it is.
    """

    def __init__(self, receive: Receive, headers: Headers, timeout_seconds: float) -> None:
        self._receive = receive
        self._timeout_seconds = timeout_seconds
        self._is_json = "json" in headers.get("content-type", "").partition(";")[0].lower()
        self._byte_count = 0
        self._json_value_count = 0
        self._is_complete = False

    async def __call__(self) -> Message:
        if self._is_complete:  # a streaming response waits here for the client to disconnect
            return await self._receive()
        try:
            async with asyncio.timeout(self._timeout_seconds):
                message = await self._receive()
        except TimeoutError:
            raise ApiError(f"The upload stalled for {self._timeout_seconds:g} s; send it again.", status=408) from None
        chunk = message.get("body", b"")
        self._byte_count += len(chunk)
        if self._is_json:
            self._json_value_count += sum(chunk.count(delimiter) for delimiter in _JSON_DELIMITERS)
        self._is_complete = not message.get("more_body")
        if self._byte_count > MAX_REQUEST_BYTES:
            raise ApiError(_BODY_TOO_LARGE_MESSAGE, status=413)
        if self._json_value_count > MAX_JSON_VALUES:
            raise ApiError(f"The JSON body exceeds {MAX_JSON_VALUES:,} values; split the request.", status=413)
        return message


class TrailingSlashMiddleware:
    """Removes a trailing slash from a protected path, since CompreFace accepts its paths with and without one."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # `raw_path` distinguishes a separator from a percent-encoded slash at the end of a name.
        if is_protected(scope) and scope["raw_path"].endswith(b"/"):
            scope["path"] = scope["path"].removesuffix("/")
        await self._app(scope, receive, send)
