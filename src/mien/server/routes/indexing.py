"""The library's background jobs. No route takes a path: only `mien index` and `mien serve` add a directory."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Body
from pydantic import BaseModel, Field

from mien.io.files import format_path
from mien.library.service import ServiceState
from mien.server.dependencies import AppContext, Context
from mien.server.errors import ApiError, ErrorCode

router = APIRouter(prefix="/api/library", tags=["Library: indexing"])


class LibraryStatusResponse(BaseModel):
    state: ServiceState
    done: int
    total: int = Field(description="The number of files in the running job; 0 while directories are being listed.")
    revision: int = Field(description="Grows whenever indexing may have changed the library.")
    directories: list[str]
    watching: bool = Field(description="Whether file-system events are being received.")
    error: str | None = Field(description="Why the latest job failed.")
    last_index: dict[str, Any] | None = Field(description="The counts of the latest scan.")
    last_tag: dict[str, int] | None = Field(description="The counts of the latest tagging.")


class TagRequest(BaseModel):
    lightroom: bool = Field(False, description="Write NAME.xmp, not NAME.jpg.xmp.")


@router.get("/status")
def get_library_status(context: Context) -> LibraryStatusResponse:
    """Return the progress of indexing and tagging."""
    status = context.library_service.get_status()
    return LibraryStatusResponse(
        state=status.state,
        done=status.done,
        total=status.total,
        revision=status.revision,
        directories=[format_path(directory) for directory in context.library.folders()],
        watching=status.is_watching,
        error=status.error and format_path(status.error),
        last_index=status.last_index.to_json() if status.last_index else None,
        last_tag=asdict(status.last_tag) if status.last_tag else None,
    )


@router.post("/rescan", status_code=202)
def request_scan(context: Context) -> LibraryStatusResponse:
    """Index the library's directories again, in the background."""
    _check_has_directories(context)
    context.library_service.request_scan()
    return get_library_status(context)


@router.post("/tag", status_code=202)
def request_tagging(context: Context, body: Annotated[TagRequest | None, Body()] = None) -> LibraryStatusResponse:
    """Write the library's names to XMP sidecars, in the background, as `mien tag` does."""
    _check_has_directories(context)
    context.library_service.request_tagging(lightroom=bool(body and body.lightroom))
    return get_library_status(context)


def _check_has_directories(context: AppContext) -> None:
    if not context.library.folders():
        message = "The library has no directories yet; add one with `mien serve DIRECTORY` or `mien index DIRECTORY`."
        raise ApiError(message, ErrorCode.INVALID_VALUE, 409)
