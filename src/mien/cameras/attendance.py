"""Daily attendance from the stored visits, in the local time zone."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import product
from typing import Any

from mien.errors import MienError, NotFoundError
from mien.gallery.samples import to_column_text
from mien.library.library import Library
from mien.library.queries import to_local_range
from mien.names import get_name_key
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.repositories.visits import PresenceRow, VisitFilter

ATTENDANCE_COLUMNS = ("date", "name", "first", "last", "visits", "absent")
_MAX_ROW_COUNT = 500_000


@dataclass(frozen=True, slots=True)
class DailyAttendance:
    """One person's visits on one day. `first_time` and `last_time` are local, and None if there was no visit."""

    day: date
    name: str
    first_time: datetime | None
    last_time: datetime | None
    visit_count: int

    def to_json(self) -> dict[str, Any]:
        """Return the record that `mien events --daily --json` prints."""
        return {
            "date": self.day.isoformat(),
            "name": self.name,
            "first": self.first_time and self.first_time.isoformat(timespec="seconds"),
            "last": self.last_time and self.last_time.isoformat(timespec="seconds"),
            "visits": self.visit_count,
            "absent": not self.visit_count,
        }


def compute_attendance(
    library: Library,
    *,
    name: str | None = None,
    camera: str | None = None,
    since: date | None = None,
    until: date | None = None,
) -> list[DailyAttendance]:
    """Return a row for each person and day, by day and then by name.

    A visit counts on the day on which it starts. Spoofs and strangers do not count, nor do undecided faces at a
    camera that requires liveness.

    Args:
        library: holds the visits and the people.
        name: only this person. By default everyone in the gallery.
        camera: count only the visits to this camera.
        since: the first day, or a time on it. By default the day of anyone's first visit.
        until: the last day, or a time on it. By default today if `since` is set, else the day of anyone's last visit.

    Raises:
        MienError: if `until` is before `since`, or the result would exceed 500,000 rows.
        NotFoundError: if `name` is not in the gallery, or `camera` has no stored visit at any time.
    """
    start_time, end_time = to_local_range(since, until)
    if camera is not None and not library.visits(camera=camera, limit=1):  # a typo would report everyone as absent
        raise NotFoundError(f"`camera` {camera!r} has no stored visit; check its spelling in the list of visits.")
    names = library.gallery.people()
    if name is not None:
        library.visits(name=name, limit=1)  # raises NotFoundError for an unknown name
        names = [person for person in names if get_name_key(person) == get_name_key(name)]

    visit_filter = VisitFilter(
        face_filter=LibraryFaceFilter(),
        camera=None if camera is None else to_column_text(camera),
        since=start_time.timestamp() if start_time else None,
        until=end_time.timestamp() if end_time else None,
    )
    with library.gallery.session.begin_synced_read() as transaction:
        visits = transaction.visits.get_presences(visit_filter)
    visits_by_row = defaultdict[tuple[date, str | None], list[PresenceRow]](list)
    for visit in visits:
        local_start = datetime.fromtimestamp(visit.start_time)
        if not start_time or local_start >= start_time:
            visits_by_row[local_start.date(), visit.name].append(visit)
    bounding_days = [day for day, _ in visits_by_row]
    bounding_days += [bound.date() for bound in (start_time, end_time) if bound]
    if start_time and not end_time and start_time.date() <= date.today():
        bounding_days.append(date.today())
    if not bounding_days or not names:
        return []
    days = _list_days(min(bounding_days), max(bounding_days), len(names))
    return [_summarize_day(day, person, visits_by_row.get((day, person), [])) for day, person in product(days, names)]


def _list_days(first_day: date, last_day: date, person_count: int) -> list[date]:
    """Return the days from `first_day` to `last_day`, or raise `MienError` if that gives too many rows."""
    day_count = (last_day - first_day).days + 1
    if day_count * person_count > _MAX_ROW_COUNT:
        raise MienError(
            f"{person_count:,} people from {first_day} to {last_day} exceed {_MAX_ROW_COUNT:,} rows; "
            "choose a shorter range with `since` and `until`."
        )
    return [first_day + timedelta(days=index) for index in range(day_count)]


def _summarize_day(day: date, name: str, visits: list[PresenceRow]) -> DailyAttendance:
    if not visits:
        return DailyAttendance(day, name, None, None, 0)
    first_time = datetime.fromtimestamp(min(visit.start_time for visit in visits), UTC).astimezone()
    last_time = datetime.fromtimestamp(max(visit.end_time for visit in visits), UTC).astimezone()
    return DailyAttendance(day, name, first_time, last_time, len(visits))
