"""The gallery's people, enrolled faces and rejections.

Names are sent in queries and bodies, since a URL path cannot represent every name. The response to an undoable change
has the action's id in the header `ACTION_HEADER`.
"""

from typing import Annotated

from fastapi import APIRouter, Body, Form, Response, UploadFile
from pydantic import BaseModel, ConfigDict, FailFast, Field

from mien.gallery.types import EnrolledFace, Rejection
from mien.library.types import ForgetPreview
from mien.server.dependencies import Context, FaceIndex, Limit, Offset, read_upload, run_in_worker
from mien.server.schemas import (
    CONFLICT_RESPONSES,
    JPEG_RESPONSES,
    EnrollmentResponse,
    FaceReference,
    LibraryFaceResponse,
    PersonResponse,
    RowId,
    StoredFaceResponse,
)

router = APIRouter(prefix="/api", tags=["People"])

ACTION_HEADER = "Mien-Action"

FaceIds = Annotated[list[str], FailFast(), Body(embed=True, min_length=1)]


class ForgetPreviewResponse(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    enrolled_faces: int
    faces: int = Field(description="The number of faces in files.")
    photos: int = Field(description="The number of files that those faces are in.")
    visits: int
    doubtful: list[LibraryFaceResponse] = Field(description="The faces that Mien only asks about. They are kept.")


@router.post("/enroll", status_code=201, response_model=EnrollmentResponse, responses=CONFLICT_RESPONSES)
@run_in_worker
def enroll_face(
    context: Context,
    response: Response,
    name: Annotated[str, Form()],
    image: UploadFile,
    face: FaceIndex = None,
    force: Annotated[bool, Form(description="Enrol the face even if it seems to be someone else's.")] = False,
    instead_of: Annotated[str | None, Form(description="A wrong name of this face, to correct as well.")] = None,
) -> EnrolledFace:
    """Enrol a face in `image` under `name`, which may be new. It is on disk before the response is sent."""
    enrolled_face = context.gallery.enroll(name, read_upload(image), face=face, force=force, instead_of=instead_of)
    _set_action_header(response, enrolled_face.action)
    return enrolled_face


@router.get("/people")
def list_people(context: Context) -> list[PersonResponse]:
    """List every person with their number of enrolled faces."""
    return [PersonResponse(name=name, faces=face_count) for name, face_count in context.gallery.counts().items()]


@router.patch("/people", status_code=204)
def rename_person(
    context: Context,
    response: Response,
    name: str,
    new_name: Annotated[str, Body()],
    merge: Annotated[bool, Body()] = False,
) -> None:
    """Rename the person `name`. If `new_name` exists, `merge` must be true, and the two become one person."""
    _set_action_header(response, context.gallery.rename(name, new_name, merge=merge))


@router.post("/people/remove", status_code=204)
def remove_person(context: Context, response: Response, name: Annotated[str, Body(embed=True)]) -> None:
    """Remove the person `name` and their enrolled faces, undoably. Their library faces and visits stay, unnamed."""
    _set_action_header(response, context.gallery.remove_person(name))


@router.get("/people/forget-preview", response_model=ForgetPreviewResponse)
def preview_forget(context: Context, name: str) -> ForgetPreview:
    """Count what erasing the person `name` would erase, and list the doubtful faces."""
    return context.gallery.preview_forget(name)


@router.delete("/people", status_code=204)
def forget_person(
    context: Context, name: str, faces: Annotated[tuple[RowId, ...], FailFast(), Body(embed=True)] = ()
) -> None:
    """Permanently erase the person `name`, their faces and visits, and the doubtful `faces` from the preview."""
    context.gallery.forget(name, faces=faces)


@router.get("/faces", response_model=list[StoredFaceResponse])
def list_faces(context: Context, name: str | None = None, offset: Offset = 0, limit: Limit = 100) -> list[EnrolledFace]:
    """List the enrolled faces of the person `name`, or of everyone, oldest first."""
    return context.gallery.faces(name, offset=offset, limit=limit)


@router.get("/faces/{face_id}/crop", response_class=Response, responses=JPEG_RESPONSES)
def get_face_crop(context: Context, face_id: str) -> Response:
    """Return the stored crop of an enrolled face."""
    return Response(context.gallery.crop(face_id), media_type="image/jpeg")


@router.patch("/faces/{face_id}", status_code=204)
def move_face(
    context: Context,
    response: Response,
    face_id: str,
    name: Annotated[str, Body()],
    remove_empty: Annotated[bool, Body(description="Remove the previous person if nothing else is theirs.")] = False,
) -> None:
    """Move an enrolled face to the person `name`, who may be new."""
    _set_action_header(response, context.gallery.move(face_id, name, remove_empty=remove_empty))


@router.post("/faces/remove", status_code=204)
def withdraw_faces(context: Context, response: Response, ids: FaceIds) -> None:
    """Take the enrolled faces or rejections with these `ids` out of the gallery, undoably."""
    _set_action_header(response, context.gallery.withdraw(*ids))


@router.delete("/faces", status_code=204)
def delete_faces(context: Context, ids: FaceIds) -> None:
    """Erase the faces with these `ids` in one transaction. Their people remain."""
    context.gallery.remove(*ids)


@router.delete("/faces/{face_id}", status_code=204)
def delete_face(context: Context, face_id: str) -> None:
    """Erase one enrolled face. Its person remains."""
    context.gallery.remove(face_id)


@router.post("/reject", status_code=204, responses=CONFLICT_RESPONSES)
@run_in_worker
def reject_face(
    context: Context,
    response: Response,
    name: Annotated[str, Form()],
    image: UploadFile,
    face: FaceIndex = None,
    force: Annotated[bool, Form(description="If the face is enrolled as this person, remove it.")] = False,
) -> None:
    """Record that a face in `image` is not the person `name`. The Location header has a new rejection's path."""
    rejection = context.gallery.reject(name, read_upload(image), face=face, force=force)
    _set_action_header(response, rejection.action)
    if rejection.is_new:
        response.headers["Location"] = f"/api/rejections/{rejection.id}"


@router.get("/rejections", response_model=list[FaceReference])
def list_rejections(context: Context, name: str | None = None) -> list[Rejection]:
    """List the rejections of the person `name`, or of everyone, oldest first."""
    return context.gallery.rejections(name)


@router.get("/rejections/{rejection_id}/crop", response_class=Response, responses=JPEG_RESPONSES)
def get_rejection_crop(context: Context, rejection_id: str) -> Response:
    """Return the stored crop of a rejected face."""
    return Response(context.gallery.crop(rejection_id), media_type="image/jpeg")


@router.delete("/rejections/{rejection_id}", status_code=204)
def delete_rejection(context: Context, rejection_id: str) -> None:
    """Erase a rejection and its crop."""
    context.gallery.unreject(rejection_id)


def _set_action_header(response: Response, action_id: int | None) -> None:
    if action_id is not None:
        response.headers[ACTION_HEADER] = str(action_id)
