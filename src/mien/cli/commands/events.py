"""The commands on stored visits: `events` and `delete-visits`."""

from typing import TYPE_CHECKING, Annotated

import typer

from mien.cli.commands.faces import CsvOption
from mien.cli.options import GalleryOption, JsonOption, inject_engine, open_gallery
from mien.cli.output import ResultPrinter, format_count, print_line, print_warning
from mien.engine import Engine
from mien.errors import MienError
from mien.names import UNKNOWN_NAME, get_name_key

if TYPE_CHECKING:
    from mien.cameras.attendance import DailyAttendance

app = typer.Typer()
_COLUMNS = ("id", "camera", "time", "until", "name", "score", "group", "live")
TimeOption = Annotated[
    str | None, typer.Option(metavar="WHEN", description="A date or a time, as 2026-05-31 or 2026-05-31T18:30.")
]


@app.command("events")
@inject_engine
def list_events(
    engine: Engine,
    name: Annotated[str | None, typer.Argument(description='Only this person; "unknown" for strangers.')] = None,
    camera: Annotated[str | None, typer.Option(description="Only this camera.")] = None,
    group: Annotated[
        int | None,
        typer.Option(ge=0, le=2**31 - 1, description="Only the visits with this group number: one unnamed person's."),
    ] = None,
    since: TimeOption = None,
    until: TimeOption = None,
    limit: Annotated[int | None, typer.Option(ge=1, le=2**31 - 1, description="Show at most this many visits.")] = None,
    daily: Annotated[
        bool, typer.Option("--daily", description="Show attendance: one row for each person and day.")
    ] = False,
    location: GalleryOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """List who the cameras saw, where and when, newest first."""
    from mien.cameras.attendance import ATTENDANCE_COLUMNS, compute_attendance
    from mien.library.library import Library
    from mien.library.queries import parse_date_or_datetime

    is_unnamed = name is not None and get_name_key(name) == UNKNOWN_NAME
    start = parse_date_or_datetime(since)
    end = parse_date_or_datetime(until)
    if daily:
        if is_unnamed or group is not None or limit:
            raise MienError('--daily lists enrolled people by day; omit "unknown", --group and --limit.')
        with open_gallery(location, engine) as gallery:
            rows = compute_attendance(Library(gallery), name=name, camera=camera, since=start, until=end)
        _print_attendance(rows, ResultPrinter(as_json, as_csv, ATTENDANCE_COLUMNS))
        return
    with open_gallery(location, engine) as gallery:
        visits = Library(gallery).visits(
            name=None if is_unnamed else name,
            unnamed=is_unnamed,
            camera=camera,
            group=group,
            since=start,
            until=end,
            limit=limit,
        )
    print_result = ResultPrinter(as_json, as_csv, _COLUMNS)
    for visit in visits:
        label = visit.name or f"{UNKNOWN_NAME} (group {visit.face.group})"
        if visit.is_live is False:
            label = f"spoof of {label}"
        start_time = f"{visit.start.astimezone():%Y-%m-%d %H:%M:%S}"
        duration = (visit.end - visit.start).total_seconds()
        line = f"{start_time}\t{visit.camera}\t{label}\tscore {visit.score:.1f}\t{duration:.0f} s"
        print_result(visit.to_json(), line)
    if not visits:
        print_warning("There are no such visits; `mien serve --cameras` records them.")


def _print_attendance(rows: list[DailyAttendance], print_result: ResultPrinter) -> None:
    for row in rows:
        summary = "absent"
        if row.visit_count:
            summary = f"{row.first_time:%H:%M:%S}\t{row.last_time:%H:%M:%S}\t{format_count(row.visit_count, 'visit')}"
        print_result(row.to_json(), f"{row.day}\t{row.name}\t{summary}")
    if not rows:
        print_warning("There are no people or no visits in this range; check-in and the cameras record visits.")


@app.command("delete-visits")
def delete_visits(
    visit_ids: Annotated[list[int], typer.Argument(metavar="ID...", description="Ids from `mien events --csv`.")],
    location: GalleryOption = None,
) -> None:
    """Permanently erase visits, with their faces and frames."""
    from mien.library.library import Library

    with open_gallery(location) as gallery:
        Library(gallery).delete_visits(*visit_ids)
    print_line(f"Erased {format_count(len(set(visit_ids)), 'visit')}.")
