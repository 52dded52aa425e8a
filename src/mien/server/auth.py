"""Authentication by API key or by signed URL, authorization by scope, and attribution in the audit log."""

import hashlib
import re
from contextvars import ContextVar
from secrets import compare_digest
from typing import NamedTuple, Self
from uuid import UUID

from itsdangerous import BadSignature, TimestampSigner
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mien.audit import Operation, begin_operation
from mien.server.errors import COMPREFACE_PREFIX, ApiError, ErrorCode, convert_to_api_error
from mien.server.keys import KeyScope, KeyStore
from mien.server.permissions import match_route
from mien.server.settings import API_KEY_HEADER, Settings
from mien.storage.database import Database
from mien.storage.errors import StorageError
from mien.storage.repositories.access import ApiKey

_SIGNED_URL_LIFETIME_SECONDS = 3600
_SIGNATURE_PARAMETER = "signature"
_PUBLIC_PATH_PATTERN = re.compile(r"/|/docs|/openapi\.json|/health|/page/[\w.-]+")
_KEY_IN_PATH_PATTERN = re.compile(rf"{COMPREFACE_PREFIX}/static/(?P<key>.+)/images/[^/]+")


class _Principal(NamedTuple):
    """The key behind a request. `actor` is its name in the audit log."""

    key_id: int
    actor: str
    scopes: tuple[str, ...]

    @classmethod
    def from_key(cls, key: ApiKey) -> Self:
        return cls(key.id, f"key {key.name}", key.scopes)


_SERVER_PRINCIPAL = _Principal(0, "server key", (KeyScope.ADMIN,))  # the ids of named keys start at 1
_current_principal = ContextVar[_Principal]("current_principal")


def is_protected(scope: Scope) -> bool:
    """Return True if `scope` is an HTTP request for a path that is not public. A new route is protected by default."""
    return scope["type"] == "http" and not _PUBLIC_PATH_PATTERN.fullmatch(scope["path"])


def create_signed_url(path: str, secret: str) -> str:
    """Return a URL, signed with `secret`, that allows GET requests for `path` alone for one hour.

    A browser's video element cannot send the API key header. The URL acts as the current request's key: it has that
    key's scopes, and stops working when that key is revoked.
    """
    signature = _create_signer(path, secret).sign(str(_current_principal.get().key_id)).decode()
    return f"{path}?{_SIGNATURE_PARAMETER}={signature}"


def _create_signer(path: str, secret: str) -> TimestampSigner:
    """Return a signer whose key is derived from `secret` and `path`, so that a signature is valid for one path."""
    return TimestampSigner(secret, salt=path, key_derivation="hmac", digest_method=hashlib.sha256)


class AuthMiddleware:
    """Rejects a request for a protected path, before its body is read, unless its key has the route's scope.

    An accepted request runs as an operation in the audit log of `database`. A file download counts as an export.
    """

    def __init__(self, app: ASGIApp, settings: Settings, database: Database) -> None:
        self._app = app
        self._server_key = settings.key
        self._database = database
        self._key_store = KeyStore(database)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not is_protected(scope):
            await self._app(scope, receive, send)
            return
        try:
            principal = await self._authenticate(HTTPConnection(scope))
            route = match_route(scope)
            _check_scope(principal, route.required_scope)
        except (ApiError, StorageError) as error:
            await convert_to_api_error(error).to_response(scope["path"])(scope, receive, send)
            return

        async def send_and_record_export(message: Message) -> None:
            if scope["method"] != "HEAD" and _is_download_start(message):
                await run_in_threadpool(self._database.record_export)
            await send(message)

        with _current_principal.set(principal), begin_operation(Operation(principal.actor, route.format_action())):
            await self._app(scope, receive, send_and_record_export)

    async def _authenticate(self, connection: HTTPConnection) -> _Principal:
        """Return the principal of the URL signature or the API key of `connection`, or raise `ApiError`."""
        if principal := await self._find_signer(connection):
            return principal
        path_match = _KEY_IN_PATH_PATTERN.fullmatch(connection.scope["path"])
        secret = path_match["key"] if path_match else connection.headers.get(API_KEY_HEADER)
        if not secret:
            message = f"This route requires the server's key or a named key; send it in the {API_KEY_HEADER} header."
            raise ApiError(message, ErrorCode.MISSING_KEY, 401)
        if compare_digest(secret.encode(), self._server_key.encode()):
            return _SERVER_PRINCIPAL
        if key := await run_in_threadpool(self._key_store.find_by_secret, secret):
            return _Principal.from_key(key)
        message = (
            "This is not the server's key or a current named key; "
            "use the one in the link that `mien serve` prints, or one from `mien keys create`."
        )
        raise ApiError(message, ErrorCode.UNKNOWN_KEY if _is_uuid(secret) else ErrorCode.INVALID_VALUE, 401)

    async def _find_signer(self, connection: HTTPConnection) -> _Principal | None:
        """Return the principal that signed the URL of `connection`, if the signature and its key are still valid."""
        signature = connection.query_params.get(_SIGNATURE_PARAMETER)
        if not signature or connection.scope["method"] not in ("GET", "HEAD"):
            return None
        signer = _create_signer(connection.scope["path"], self._server_key)
        try:
            key_id = int(signer.unsign(signature, _SIGNED_URL_LIFETIME_SECONDS))
        except BadSignature, ValueError:
            return None
        if key_id == _SERVER_PRINCIPAL.key_id:
            return _SERVER_PRINCIPAL
        key = await run_in_threadpool(self._key_store.find_by_id, key_id)
        return _Principal.from_key(key) if key else None


def _check_scope(principal: _Principal, required_scope: KeyScope) -> None:
    """Raise `ApiError` unless `principal` has `required_scope` or `admin`."""
    if required_scope not in principal.scopes and KeyScope.ADMIN not in principal.scopes:
        message = (
            f"This route requires the scope {required_scope}, and this key has {', '.join(principal.scopes)}; "
            "create another with `mien keys create`."
        )
        raise ApiError(message, status=403)


def _is_download_start(message: Message) -> bool:
    """Return True if the ASGI `message` starts a response that a browser saves as a file."""
    if message["type"] != "http.response.start":
        return False
    return Headers(raw=list(message.get("headers", ()))).get("content-disposition", "").startswith("attachment")


def _is_uuid(text: str) -> bool:
    try:
        UUID(text)
    except ValueError:
        return False
    return True
