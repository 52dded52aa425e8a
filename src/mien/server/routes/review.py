"""Review of the library: its groups and questions, and the user's decisions on them."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Response
from pydantic import BaseModel, Field, FiniteFloat

from mien.library.types import Action
from mien.server.dependencies import Context, Limit, Offset, run_in_worker
from mien.server.schemas import (
    JPEG_RESPONSES,
    ActionReference,
    ErrorResponse,
    FaceGroupResponse,
    IgnoreRequest,
    LabelRequest,
    LibraryCountsResponse,
    LibraryFaceResponse,
    RowId,
    SelectionRequest,
    SplitRequest,
)

router = APIRouter(prefix="/api/library", tags=["Library: review"])

CamerasFlag = Annotated[bool, Query(description="Select the faces from cameras instead of those from files.")]


@router.get("", response_model=LibraryCountsResponse)
def get_counts(context: Context, cameras: CamerasFlag = False) -> object:
    """Return the numbers of files, faces, unnamed groups and questions."""
    return context.library.counts(cameras=cameras)


@router.get("/groups", response_model=list[FaceGroupResponse])
def list_groups(
    context: Context, cameras: CamerasFlag = False, ignored: bool = False, offset: Offset = 0, limit: Limit = 50
) -> object:
    """List the unnamed groups, or with `ignored` the ignored ones, largest first."""
    return context.library.groups(cameras=cameras, ignored=ignored, offset=offset, limit=limit)


@router.get("/questions", response_model=list[FaceGroupResponse])
def list_questions(context: Context, cameras: CamerasFlag = False, limit: Limit = 50) -> object:
    """List the groups that nearly match their `suggestion`, most likely first. Answer with `name` or `reject`."""
    return context.library.questions(cameras=cameras, limit=limit)


@router.get("/faces", response_model=list[LibraryFaceResponse])
def list_library_faces(
    context: Context, group: RowId | None = None, name: str | None = None, offset: Offset = 0, limit: Limit = 100
) -> object:
    """List the faces of `group` or of the person `name`, best first."""
    return context.library.faces(group=group, name=name, offset=offset, limit=limit)


@router.get("/faces/{face_id}/crop", response_class=Response, responses=JPEG_RESPONSES)
@run_in_worker
def get_library_face_crop(context: Context, face_id: RowId) -> Response:
    """Return a brightened crop of a library face."""
    return Response(context.library.crop(face_id), media_type="image/jpeg")


@router.post("/name")
@run_in_worker
def name_faces(context: Context, body: LabelRequest) -> ActionReference:
    """Label `faces` and `groups` as the person `name`, who may be new. A few of the faces are enrolled."""
    return ActionReference(action=context.library.name(body.name, faces=body.faces, groups=body.groups))


@router.post("/reject")
@run_in_worker
def reject_faces(context: Context, body: LabelRequest) -> ActionReference:
    """Record that `faces` and `groups` are not the person `name`."""
    return ActionReference(action=context.library.reject(body.name, faces=body.faces, groups=body.groups))


@router.post("/merge")
def merge_groups(context: Context, body: SelectionRequest) -> ActionReference:
    """Merge `faces` and `groups` into one group."""
    return ActionReference(action=context.library.merge(faces=body.faces, groups=body.groups))


@router.post("/split")
def split_faces(context: Context, body: SplitRequest) -> ActionReference:
    """Move `faces` from their groups to a new group."""
    return ActionReference(action=context.library.split(body.faces))


@router.post("/ignore")
def ignore_faces(context: Context, body: IgnoreRequest) -> ActionReference:
    """Mark `faces` and `groups` as strangers, or with `not_a_face` as false detections."""
    action_id = context.library.ignore(faces=body.faces, groups=body.groups, not_a_face=body.not_a_face)
    return ActionReference(action=action_id)


@router.post("/restore")
def restore_faces(context: Context, body: SelectionRequest) -> ActionReference:
    """Stop ignoring `faces` and `groups`."""
    return ActionReference(action=context.library.restore(faces=body.faces, groups=body.groups))


class MarkFaceRequest(BaseModel):
    box: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] = Field(
        description="x0, y0, x1 and y1, in pixels of the upright image."
    )


@router.post("/photos/{photo_id}/faces", status_code=201, response_model=LibraryFaceResponse)
@run_in_worker
def add_face(context: Context, photo_id: RowId, body: MarkFaceRequest) -> object:
    """Add the face in `box` to an image. If `box` covers a face that the library has, return that face."""
    return context.library.add_face(photo_id, body.box)


@router.get("/actions")
def list_actions(context: Context) -> list[Action]:
    """List the actions that can be undone, newest first."""
    return context.library.actions()


@router.post(
    "/undo", status_code=204, responses={409: {"model": ErrorResponse, "description": "A later change conflicts"}}
)
def undo_action(context: Context, action: Annotated[RowId | None, Body(embed=True)] = None) -> None:
    """Undo `action`, by default the latest. It must be one of the last 100."""
    context.library.undo(action)
