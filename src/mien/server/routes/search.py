"""Search of the library, and access to its files. A client refers to a file only by its id."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Query, Response, UploadFile
from fastapi.responses import FileResponse

from mien.errors import NotFoundError
from mien.io.images import LazyImage
from mien.library.library import Library
from mien.library.previews import read_video_frame
from mien.server.auth import create_signed_url
from mien.server.dependencies import Context, Limit, Offset, read_upload, run_in_worker
from mien.server.routes.images import ImageOutput
from mien.server.schemas import JPEG_RESPONSES, LibraryPersonResponse, PhotoResponse, RowId, SignedUrlResponse
from mien.types import Face

router = APIRouter(prefix="/api/library", tags=["Library: search"])


@dataclass(frozen=True)
class _SearchParameters:
    """The query parameters that filter and paginate a search."""

    names: Annotated[
        list[str] | None, Query(alias="name", max_length=100, description="People who must all be in the file.")
    ] = None
    since: Annotated[date | None, Query(description="The first day, as 2024-12-31.")] = None
    until: Annotated[date | None, Query(description="The last day.")] = None
    faceless: Annotated[bool, Query(description="List only the files in which no face was found.")] = False
    offset: Offset = 0
    limit: Limit = 100

    def find_photos(self, library: Library, like: Face | int | None) -> object:
        """Search `library`, optionally for the person in `like`: a face, or the id of a library face."""
        names = self.names or ()
        return library.find(
            *names,
            like=like,
            since=self.since,
            until=self.until,
            faceless=self.faceless,
            offset=self.offset,
            limit=self.limit,
        )


SearchQuery = Annotated[_SearchParameters, Depends()]


@router.get("/people")
def list_library_people(context: Context) -> list[LibraryPersonResponse]:
    """List the people in the library with their numbers of files."""
    file_counts = context.library.people()
    return [LibraryPersonResponse(name=name, files=file_count) for name, file_count in file_counts.items()]


@router.get("/photos", response_model=list[PhotoResponse])
def search_photos(context: Context, query: SearchQuery, like: RowId | None = None) -> object:
    """List images and videos, newest first. With `like`, a library face's id, list that person's, best match first."""
    return query.find_photos(context.library, like)


@router.post("/photos", response_model=list[PhotoResponse])
@run_in_worker
def search_photos_by_image(
    context: Context,
    query: SearchQuery,
    image: UploadFile,
    face: Annotated[int | None, Form(ge=0, description="An index, from 0, into the faces that detect lists.")] = None,
) -> object:
    """List the images and videos that show a face in `image`, best match first. The upload is not stored."""
    source = read_upload(image)
    if face is None:
        return query.find_photos(context.library, context.engine.main_face(source))
    faces = context.engine.analyze(source)
    if face >= len(faces):
        raise NotFoundError(f"`face` must be less than the number of faces in the image, {len(faces)}; got {face}.")
    return query.find_photos(context.library, faces[face])


@router.get("/photos/{photo_id}", response_model=PhotoResponse)
def get_photo(context: Context, photo_id: RowId) -> object:
    """Return the record of one image or video, with its faces."""
    return context.library.photo(photo_id)


@router.get("/photos/{photo_id}/picture", response_class=Response, responses=JPEG_RESPONSES)
@run_in_worker
def get_photo_image(
    context: Context,
    photo_id: RowId,
    output: ImageOutput,
    timestamp_seconds: Annotated[float, Query(alias="moment", ge=0, le=1e7)] = 0,
) -> Response:
    """Return the image after EXIF rotation and without metadata, or a video's frame at `moment` seconds."""
    path = context.library.path(photo_id)
    image = read_video_frame(path, timestamp_seconds) if context.library.photo(photo_id).is_video else LazyImage(path)
    scale = output.max_side / max(image.width, image.height) if output.max_side else 1
    pixels, _ = image.decode_at_scale(scale)
    return output.create_response(pixels, image)


@router.get("/photos/{photo_id}/video", response_class=FileResponse)
def get_video(context: Context, photo_id: RowId) -> FileResponse:
    """Return the video file. Range requests are supported."""
    return FileResponse(_get_video_path(context.library, photo_id))


@router.get("/photos/{photo_id}/link")
def create_video_url(context: Context, photo_id: RowId) -> SignedUrlResponse:
    """Return a signed URL of the video, for a player that cannot send the key."""
    _get_video_path(context.library, photo_id)  # report a missing video now, not during playback
    return SignedUrlResponse(url=create_signed_url(f"{router.prefix}/photos/{photo_id}/video", context.settings.key))


def _get_video_path(library: Library, photo_id: int) -> Path:
    """Return the path of the video `photo_id` in `library`. Raise `NotFoundError` if there is none."""
    if not library.photo(photo_id).is_video:
        raise NotFoundError(f"File {photo_id} is not a video; request {router.prefix}/photos/{photo_id}/picture.")
    return library.path(photo_id)
