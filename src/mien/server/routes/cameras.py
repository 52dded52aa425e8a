"""Routes for camera status and visits. No route accepts or returns a camera URL, which stays in cameras.toml."""

import asyncio
import base64
import time
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from mien.cameras.base import BaseCamera
from mien.cameras.config import LivenessMode
from mien.cameras.preview import Preview
from mien.cameras.reporter import encode_portrait_jpeg, encode_preview_jpeg
from mien.errors import NotFoundError
from mien.library.queries import parse_date_or_datetime
from mien.server.dependencies import Context, Limit, Offset, run_in_worker
from mien.server.schemas import JPEG_RESPONSES

router = APIRouter(prefix="/api", tags=["Cameras"])
_MAX_PREVIEW_SIDE = 960
_LONG_POLL_TIMEOUT_SECONDS = 2
_LONG_POLL_INTERVAL_SECONDS = 0.02
_LIVE_DESCRIPTION = "False for a print or a screen; null if undecided or not checked."
TimeQuery = Annotated[str | None, Query(description="A date or a time, as 2026-05-31 or 2026-05-31T18:30+02:00.")]


class ConnectionStatus(BaseModel):
    name: str
    up: bool
    problem: str | None = Field(description="The cause and the remedy, during a failure.")


class ActiveVisitResponse(BaseModel):
    visit: str = Field(description="The key that the visit's events share.")
    time: str
    until: str
    name: str | None
    score: float
    live: bool | None = Field(description=_LIVE_DESCRIPTION)


class CameraStatus(ConnectionStatus):
    since: str = Field(description="When `up` last changed.")
    present: list[str | None] = Field(description="The people whose faces were seen lately; null is a stranger.")
    motion: bool = Field(description="True if something has moved lately, with or without a visible face.")
    liveness: LivenessMode
    visits: list[ActiveVisitResponse] = Field(description="The visits that /api/events does not list yet.")
    overloaded: bool = Field(description="True while analysis cannot keep up, so that visits may be missed.")
    lag_seconds: float
    analyzed_frames: int
    dropped_frames: int


class FaceLabelResponse(BaseModel):
    box: list[float] = Field(description="x0, y0, x1, y1 as fractions of the frame's width and height.")
    name: str | None
    live: bool | None = Field(description=_LIVE_DESCRIPTION)


class PreviewResponse(BaseModel):
    sequence: int = Field(description="Pass it as `after` to get the next frame.")
    image: str = Field(description="A JPEG, as a data URL.")
    width: int = Field(description="Of the camera's frame, before it is scaled to `size`.")
    height: int
    faces: list[FaceLabelResponse]


class CameraServiceStatus(BaseModel):
    cameras: list[CameraStatus] = []
    outputs: list[ConnectionStatus] = Field([], description="The broker and the webhook.")


class VisitResponse(ActiveVisitResponse):
    id: int = Field(description="Also the id of its face, for the routes under /api/library.")
    camera: str
    group: int | None = Field(description="The same for a returning stranger's visits.")
    has_frame: bool


@router.get("/cameras", response_model=CameraServiceStatus)
async def list_cameras(request: Request) -> dict[str, Any]:
    """Return each camera's status. The list is empty unless the server was started with --cameras."""
    return dict(service.to_json()) if (service := request.app.state.cameras) else {}


@router.get("/cameras/latest", response_class=Response, responses=JPEG_RESPONSES)
@run_in_worker
def get_latest_frame(context: Context, request: Request, name: str) -> Response:
    """Return the newest frame of the camera `name`, while it is up."""
    pixels = _get_preview(request, name).frame.pixels
    return Response(encode_preview_jpeg(pixels, _MAX_PREVIEW_SIDE), media_type="image/jpeg")


@router.get("/cameras/frame", response_model=PreviewResponse, responses={204: {"description": "No new frame"}})
async def wait_for_frame(
    request: Request,
    name: str,
    after: Annotated[int | None, Query(description="The `sequence` of the frame that you already have.")] = None,
    size: Annotated[int, Query(ge=160, le=1920, description="The longest side, in pixels.")] = _MAX_PREVIEW_SIDE,
) -> PreviewResponse | Response:
    """Return the next frame of the camera `name` with its faces, waiting up to 2 s. Call it in a loop for video."""
    deadline = time.monotonic() + _LONG_POLL_TIMEOUT_SECONDS
    while (preview := _get_preview(request, name)).sequence == after:
        if time.monotonic() > deadline:
            return Response(status_code=204)
        await asyncio.sleep(_LONG_POLL_INTERVAL_SECONDS)
    return await asyncio.to_thread(_encode_preview, preview, size)


@router.get("/cameras/portrait", response_class=Response, responses=JPEG_RESPONSES)
def get_active_visit_portrait(request: Request, name: str, visit: str) -> Response:
    """Return the best face so far of the visit in progress whose key is `visit`, at the camera `name`."""
    for active_visit in _get_camera(request, name).unstored_visits:
        if active_visit.key == visit:
            return Response(encode_portrait_jpeg(active_visit), media_type="image/jpeg")
    raise NotFoundError(f"No visit {visit!r} is in progress; /api/events lists those that have ended.")


@router.get("/events", response_model=list[VisitResponse])
def list_events(
    context: Context,
    name: str | None = None,
    camera: str | None = None,
    group: Annotated[int | None, Query(ge=0, lt=2**31)] = None,
    unnamed: bool = False,
    spoof: Annotated[bool | None, Query(description="Only spoofs, or none. `name` omits them by default.")] = None,
    since: TimeQuery = None,
    until: TimeQuery = None,
    offset: Offset = 0,
    limit: Limit = 100,
) -> list[dict[str, Any]]:
    """List the visits that match the filters, newest first."""
    filters: dict[str, Any] = {"name": name, "camera": camera, "group": group, "unnamed": unnamed, "spoof": spoof}
    visits = context.library.visits(
        **filters, since=parse_date_or_datetime(since), until=parse_date_or_datetime(until), offset=offset, limit=limit
    )
    return [visit.to_json() for visit in visits]


@router.get("/events/{visit_id}/frame", response_class=Response, responses=JPEG_RESPONSES)
def get_visit_frame(context: Context, visit_id: int) -> Response:
    """Return the full frame of the visit `visit_id`, with other faces obscured."""
    return Response(context.library.frame(visit_id), media_type="image/jpeg")


def _get_camera(request: Request, name: str) -> BaseCamera:
    service = request.app.state.cameras
    camera: BaseCamera | None = service.cameras.get(name) if service else None
    if camera is None:
        raise NotFoundError(f"There is no camera {name!r}; /api/cameras lists them.")
    return camera


def _get_preview(request: Request, name: str) -> Preview:
    if preview := _get_camera(request, name).get_preview():
        return preview
    raise NotFoundError(f"The camera {name!r} is down; /api/cameras gives the cause.")


def _encode_preview(preview: Preview, max_side: int) -> PreviewResponse:
    pixels = preview.frame.pixels
    return PreviewResponse(
        sequence=preview.sequence,
        image=f"data:image/jpeg;base64,{base64.b64encode(encode_preview_jpeg(pixels, max_side)).decode()}",
        width=pixels.shape[1],
        height=pixels.shape[0],
        faces=[FaceLabelResponse(box=[*label.box], name=label.name, live=label.is_live) for label in preview.labels],
    )
