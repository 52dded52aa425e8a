"""The attendance query, on each database."""

from datetime import datetime
from itertools import product

import mien
from mien.cameras.attendance import compute_attendance
from tests.sample_images import OBAMA


def test_attendance_counts_exactly_the_present_visits(location, engine):
    face = engine.main_face(OBAMA)
    with mien.Gallery(location, engine) as gallery:
        gallery.enroll("Ada", OBAMA, face=face)
        library = mien.Library(gallery)
        expected_counts = []
        for day, (is_live, is_required) in enumerate(product((True, None, False), (True, False)), start=1):
            time = datetime(2026, 1, day, 9)
            visit = library.record(
                "door", OBAMA, face, start=time, end=time, name="Ada", is_live=is_live, is_liveness_required=is_required
            )
            expected_counts.append(int(visit.is_present))
        rows = compute_attendance(library, until=time)
    assert [row.visit_count for row in rows] == expected_counts == [1, 1, 0, 1, 0, 0]
