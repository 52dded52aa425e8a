"""Check-in from a kiosk, daily attendance, and the erasure of visits."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Form, Query, Request, Response, UploadFile
from pydantic import BaseModel, FailFast, Field, StringConstraints

from mien.cameras.attendance import ATTENDANCE_COLUMNS, compute_attendance
from mien.cameras.check_in import DEFAULT_CHECK_IN_FMR, check_in_visitor
from mien.io.spreadsheets import format_csv
from mien.library.queries import parse_date_or_datetime
from mien.server.dependencies import Context, read_upload, run_in_worker
from mien.server.routes.cameras import TimeQuery
from mien.server.schemas import RowId

router = APIRouter(prefix="/api", tags=["Attendance"])

CameraName = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f]*$"),
    Form(description="The kiosk's name, under which the visit is stored."),
]


class CheckInResponse(BaseModel):
    name: str | None = Field(description="Null for a stranger, and for a face that failed the liveness check.")
    score: float | None = Field(description="Null without a name.")
    live: bool | None = Field(description="False for a print or a screen; null if the image cannot tell.")
    liveness_reason: str | None
    visit: int | None = Field(description="The id of the stored visit; null if an undecided face was refused.")
    time: str


class AttendanceResponse(BaseModel):
    date: str
    name: str
    first: str | None = Field(description="The start of the day's first visit.")
    last: str | None = Field(description="The end of the day's last visit.")
    visits: int
    absent: bool


@router.post("/check-in", response_model=CheckInResponse)
@run_in_worker
def check_in(
    context: Context,
    request: Request,
    image: UploadFile,
    camera: CameraName,
    false_match_rate: Annotated[
        float, Query(ge=1e-12, le=DEFAULT_CHECK_IN_FMR, description="The fraction of strangers that may get a name.")
    ] = DEFAULT_CHECK_IN_FMR,
) -> dict[str, Any]:
    """Identify the main face of `image`, check its liveness, and record a visit to `camera`."""
    # A kiosk's key is the least trusted one, so a request can make no check less strict than the server's settings.
    camera_service = request.app.state.cameras
    camera_config = camera_service.config.cameras.get(camera) if camera_service else None
    is_required_by_camera = camera_config is not None and camera_config.liveness == "require"
    result = check_in_visitor(
        context.library,
        read_upload(image),
        camera,
        accept_undecided=context.settings.check_in_liveness == "reject" and not is_required_by_camera,
        false_match_rate=false_match_rate,
    )
    return result.to_json()


@router.get("/events/daily", response_model=list[AttendanceResponse], responses={200: {"content": {"text/csv": {}}}})
def list_attendance(
    context: Context,
    name: str | None = None,
    camera: str | None = None,
    since: TimeQuery = None,
    until: TimeQuery = None,
    output_format: Annotated[Literal["json", "csv"], Query(alias="format")] = "json",
) -> object:
    """List one row for each person and day, in the server's time zone. Spoofs do not count."""
    rows = compute_attendance(
        context.library,
        name=name,
        camera=camera,
        since=parse_date_or_datetime(since),
        until=parse_date_or_datetime(until),
    )
    records = [row.to_json() for row in rows]
    if output_format == "json":
        return records
    headers = {"Content-Disposition": 'attachment; filename="attendance.csv"'}
    return Response(format_csv(ATTENDANCE_COLUMNS, records), headers=headers, media_type="text/csv")


@router.delete("/events", status_code=204)
def delete_visits(
    context: Context, ids: Annotated[list[RowId], FailFast(), Body(embed=True, min_length=1, max_length=10_000)]
) -> None:
    """Permanently erase the visits with these `ids` in one transaction."""
    context.library.delete_visits(*ids)


@router.delete("/events/{visit_id}", status_code=204)
def delete_visit(context: Context, visit_id: RowId) -> None:
    """Permanently erase one visit, with its face and its frame."""
    context.library.delete_visits(visit_id)
