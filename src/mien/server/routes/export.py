"""Downloading the original files of a search as a ZIP archive."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import date
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from mien.errors import NotFoundError
from mien.library.export import stream_zip
from mien.library.library import Library
from mien.library.types import Photo
from mien.server.auth import create_signed_url
from mien.server.dependencies import Context
from mien.server.schemas import RowId, SignedUrlResponse

router = APIRouter(prefix="/api/library/export", tags=["Library: search"])

_ZIP_MEDIA_TYPE = "application/zip"
_MAX_TITLE_LENGTH = 60


class _ExportParameters(BaseModel):
    """The search to export. A misspelt parameter is refused, because ignoring it would export more files."""

    model_config = ConfigDict(extra="forbid")

    name: list[str] = Field([], max_length=100, description="People who must all be in the file.")
    like: RowId | None = Field(None, description="The id of a library face, whose person must be in the file.")
    since: date | None = Field(None, description="The first day, as 2024-12-31.")
    until: date | None = Field(None, description="The last day.")
    photo: list[RowId] = Field([], max_length=1000, description="The ids of files to export instead of a search.")

    def find_photos(self, library: Library) -> list[Photo]:
        """Return the matching files in `library`. Raise `NotFoundError` if there are none."""
        if self.photo:
            return [library.photo(photo_id) for photo_id in dict.fromkeys(self.photo)]
        if photos := library.find(*self.name, like=self.like, since=self.since, until=self.until):
            return photos
        raise NotFoundError("No file matches this search, so there is nothing to export.")


_ExportQuery = Annotated[_ExportParameters, Query()]


@router.get("", response_class=StreamingResponse, responses={200: {"content": {_ZIP_MEDIA_TYPE: {}}}})
def download_originals(context: Context, query: _ExportQuery) -> StreamingResponse:
    """Return a ZIP archive of the original files that match, with their raw files and Live Photo clips."""
    photos = query.find_photos(context.library)
    chunks = stream_zip(photos, context.library.path)
    title = photos[0].path.stem if len(query.photo) == 1 else ", ".join(query.name)
    encoded_stem = quote(title[:_MAX_TITLE_LENGTH] or "photos", safe="", errors="replace")
    headers = {"Content-Disposition": f"attachment; filename=photos.zip; filename*=UTF-8''{encoded_stem}.zip"}
    return StreamingResponse(chunks, media_type=_ZIP_MEDIA_TYPE, headers=headers)


@router.get("/link")
def create_export_url(context: Context, query: _ExportQuery) -> SignedUrlResponse:
    """Return a signed URL of that archive, for a browser's download, which cannot send the key."""
    query.find_photos(context.library)  # report an invalid search now, not during the download
    # A signature covers only the path, so the search is encoded in it.
    encoded_query = urlsafe_b64encode(query.model_dump_json(exclude_defaults=True).encode()).decode()
    return SignedUrlResponse(url=create_signed_url(f"{router.prefix}/{encoded_query}", context.settings.key))


@router.get("/{encoded_query}", include_in_schema=False)
def download_linked_originals(context: Context, encoded_query: str) -> StreamingResponse:
    try:
        query = _ExportParameters.model_validate_json(urlsafe_b64decode(encoded_query))
    except ValueError as error:
        raise NotFoundError(f"This is not an export's URL; request one from {router.prefix}/link.") from error
    return download_originals(context, query)
