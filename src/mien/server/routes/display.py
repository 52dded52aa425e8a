"""Read-only routes for clients that display the gallery: portraits, and a check for changes."""

import hashlib

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from mien.library.portraits import create_face_portrait, create_person_portrait
from mien.server.dependencies import Context, run_in_worker
from mien.server.schemas import JPEG_RESPONSES, RowId

router = APIRouter(prefix="/api", tags=["Display"])


class RevisionResponse(BaseModel):
    gallery: str = Field(description="Changes with the people, their enrolled faces and their rejections.")
    library: str = Field(description="Changes with the numbers of files, faces and visits, and with each decision.")


@router.get("/revision")
def get_revision(context: Context) -> RevisionResponse:
    """Return two opaque values, to poll for changes by any process."""
    library = context.library
    library_state = (library.counts(), library.counts(cameras=True), library.actions())
    library_digest = hashlib.sha256(repr(library_state).encode()).hexdigest()
    return RevisionResponse(gallery=str(context.gallery.get_revision()), library=library_digest)


@router.get("/people/portrait", response_class=Response, responses=JPEG_RESPONSES)
@run_in_worker
def get_person_portrait(context: Context, name: str) -> Response:
    """Return a square portrait of the person `name`, from a confirmed or enrolled face."""
    return Response(create_person_portrait(context.library, name), media_type="image/jpeg")


@router.get("/library/faces/{face_id}/portrait", response_class=Response, responses=JPEG_RESPONSES)
@run_in_worker
def get_face_portrait(context: Context, face_id: RowId) -> Response:
    """Return a square portrait of a library face, cut from its file if that is available."""
    return Response(create_face_portrait(context.library, face_id), media_type="image/jpeg")
