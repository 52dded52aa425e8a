"""JSON error responses: a `message` with the cause and the remedy, and on CompreFace's routes also a `code`."""

import json
from collections.abc import Mapping
from enum import IntEnum

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from mien.errors import FaceError, MienError, NotFoundError, PictureError
from mien.storage.errors import ConflictError, IncompleteErasureError, NameTakenError, StorageError, UndoConflictError

COMPREFACE_PREFIX = "/api/v1"
RETRY_HEADERS = {"Retry-After": "1"}

# CompreFace uses neither 401 nor 422, and treats a wrong method as a wrong path.
_COMPREFACE_STATUSES = {401: 400, 405: 404, 422: 400}


class ErrorCode(IntEnum):
    """CompreFace's error codes."""

    UNDEFINED = 0
    EMPTY_FIELD = 5
    UNKNOWN_KEY = 10
    MISSING_KEY = 20
    INVALID_FILE = 21
    INVALID_VALUE = 26
    NO_FACE = 28
    MULTIPLE_FACES = 31
    MISSING_PARAMETER = 33
    MISSING_PART = 34
    INVALID_ARGUMENT = 36
    INVALID_EMBEDDING_COUNT = 37
    SERVER_ERROR = 41
    UNKNOWN_SUBJECT = 42
    SUBJECT_EXISTS = 43
    UNKNOWN_IMAGE = 44


class ApiError(HTTPException):
    """An error to report to the client.

    Args:
        message: The cause and the remedy.
        code: The error code to report on CompreFace's routes.
        status: The HTTP status on Mien's own routes.
        headers: Additional response headers.
        **extra_fields: Additional fields of the response body.
    """

    def __init__(
        self,
        message: str,
        code: ErrorCode = ErrorCode.UNDEFINED,
        status: int = 400,
        headers: Mapping[str, str] | None = None,
        **extra_fields: object,
    ) -> None:
        super().__init__(status, message, headers)
        self.code = code
        self._extra_fields = extra_fields

    def to_response(self, path: str) -> Response:
        """Return the JSON response, in the format of the API that `path` belongs to."""
        body: dict[str, object] = {"message": self.detail, **self._extra_fields}
        status = self.status_code
        if path.startswith(f"{COMPREFACE_PREFIX}/"):
            body["code"] = self.code
            status = 404 if self.code == ErrorCode.UNKNOWN_KEY else _COMPREFACE_STATUSES.get(status, status)
        # `json.dumps` escapes the lone surrogates that a message can quote from the request; `JSONResponse` raises.
        return Response(json.dumps(body), status, self.headers, "application/json")


def register_error_handlers(app: FastAPI) -> None:
    """Make `app` respond to every exception with a JSON error."""

    async def handle_error(request: Request, error: Exception) -> Response:
        return convert_to_api_error(error).to_response(request.scope["path"])

    for error_type in (MienError, HTTPException, RequestValidationError, ClientDisconnect, Exception):
        app.add_exception_handler(error_type, handle_error)


def convert_to_api_error(error: Exception) -> ApiError:
    """Map `error` to its HTTP status, error code and message."""
    match error:
        case ApiError():
            return error
        case NotFoundError():
            return ApiError(str(error), ErrorCode.UNKNOWN_SUBJECT, 404)
        case FaceError() | PictureError():
            return ApiError(str(error), ErrorCode.NO_FACE, 422)
        case ConflictError():
            return ApiError(str(error), ErrorCode.INVALID_VALUE, 409, face={"id": error.face_id, "name": error.name})
        case NameTakenError():
            return ApiError(str(error), ErrorCode.INVALID_VALUE, 422, name_taken=True)
        case UndoConflictError():
            return ApiError(str(error), ErrorCode.INVALID_VALUE, 409)
        case IncompleteErasureError():  # the deletion is committed, so the client must not retry it
            return ApiError(str(error), ErrorCode.SERVER_ERROR, 507)
        case StorageError():
            return ApiError(str(error), ErrorCode.SERVER_ERROR, 503, RETRY_HEADERS)
        case MienError():
            return ApiError(str(error), ErrorCode.INVALID_VALUE, 422)
        case RequestValidationError():
            return _convert_validation_error(error)
        case OSError(errno=int()) | HTTPException(__cause__=OSError(errno=int())):
            message = "The server cannot store the upload; free disk space on it."
            return ApiError(message, ErrorCode.SERVER_ERROR, 503, RETRY_HEADERS)
        case HTTPException():
            message = f"{error.detail.rstrip('.')}; /docs lists the routes and their parameters."
            return ApiError(message, status=error.status_code, headers=error.headers)
        case ClientDisconnect():
            return ApiError("The request body is truncated; send it again.")
    message = "Internal server error; the server's log has the traceback. Please report it."
    return ApiError(message, ErrorCode.SERVER_ERROR, 500)


def _convert_validation_error(error: RequestValidationError) -> ApiError:
    """Return an `ApiError` that names the first invalid field in `error`."""
    first_error = error.errors()[0]
    location, *field_path = first_error["loc"]
    if first_error["type"] == "missing" or first_error.get("input") is None:
        code = ErrorCode.MISSING_PARAMETER if location == "query" else ErrorCode.EMPTY_FIELD
    else:
        code = ErrorCode.INVALID_VALUE
    field = f"{'.'.join(map(str, field_path))} in the {location}" if field_path else f"the {location}"
    return ApiError(f"Check {field} ({first_error['msg']}); /docs lists each route's parameters.", code, 422)
