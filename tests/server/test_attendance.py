"""Check-in, daily attendance and the erasure of visits."""

import csv
import json
import time
from datetime import datetime, timedelta

import cv2
import numpy as np
import pytest

import mien
from mien.cameras.config import ServiceConfig
from mien.cameras.service import CameraService
from mien.gallery.samples import create_loose_crop
from mien.io.images import LazyImage
from mien.server.app import create_app
from mien.server.settings import Settings
from tests.sample_images import HOPPER, OBAMA, SPEECH, read_pixels
from tests.server.conftest import serve_in_thread
from tests.server.process import API_KEY

OBAMA_NAME = "Barack Obama"
COLLINS_NAME = "Eileen Collins"


@pytest.fixture
def _use_new_york_time():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def library(gallery):
    return mien.Library(gallery)


@pytest.fixture
def record_visit(library, engine):
    """A function that stores a one-minute visit of Obama at an ISO time."""
    face = engine.main_face(SPEECH)

    def record(start_text, camera="door", **options):
        start = datetime.fromisoformat(start_text)
        end = start + timedelta(minutes=1)
        return library.record(camera, SPEECH, face, start=start, end=end, name=OBAMA_NAME, score=7, **options)

    return record


@pytest.mark.parametrize(
    ("image", "is_live", "mode", "expected_name", "is_stored"),
    [
        (SPEECH, True, "require", OBAMA_NAME, True),
        (HOPPER, True, "require", None, True),
        (SPEECH, False, "reject", None, True),
        (SPEECH, None, None, None, False),
        (SPEECH, None, "reject", OBAMA_NAME, True),
    ],
)
def test_check_in_names_only_live_faces(
    start_server, library, monkeypatch, image, is_live, mode, expected_name, is_stored
):
    client = start_server(check_in_liveness=mode) if mode else start_server()
    monkeypatch.setattr(mien.Engine, "check_liveness", lambda *_: mien.Liveness(is_live, 0.5))
    parameters = {"liveness": "reject"}  # the request has no say
    files = {"image": image.read_bytes()}
    result = client.post("/api/check-in", params=parameters, data={"camera": "lobby"}, files=files).json()
    assert (result["name"], result["live"]) == (expected_name, is_live)
    assert (result["score"] is None) == (expected_name is None)
    visits = [(visit.id, visit.camera, visit.is_live) for visit in library.visits()]
    assert visits == ([(result["visit"], "lobby", is_live)] if is_stored else [])
    present_names = [row["name"] for row in client.get("/api/events/daily").json() if not row["absent"]]
    assert present_names == ([expected_name] if expected_name else [])
    entry = client.get("/api/audit").json()[0]
    assert ((entry["action"], entry["people"]) == ("POST /api/check-in", [])) == is_stored


def test_check_in_keeps_liveness_requirement_of_configured_camera(gallery, monkeypatch):
    monkeypatch.setattr(mien.Engine, "check_liveness", lambda *_: mien.Liveness(None, 0.5))
    cameras = {"vault": {"url": "camera:0", "liveness": "require"}, "lobby": {"url": "camera:1"}}
    service = CameraService(gallery, ServiceConfig(cameras=cameras))  # never started, so it opens no camera
    files = {"image": SPEECH.read_bytes()}
    with serve_in_thread(create_app(gallery, Settings(API_KEY, check_in_liveness="reject"), service)) as client:
        names = [client.post("/api/check-in", data={"camera": name}, files=files).json()["name"] for name in cameras]
    assert names == [None, OBAMA_NAME]


@pytest.mark.parametrize("scale", [1, 3])
def test_check_in_stores_no_bystander(client, library, engine, encode_image, monkeypatch, scale):
    monkeypatch.setattr(mien.Engine, "check_liveness", lambda *_: mien.Liveness(True, 0.9))
    pixels = read_pixels(OBAMA).copy()
    box = engine.main_face(pixels).box
    x0, y0, x1, y1 = np.add(engine.main_face(HOPPER).box, [-20, -20, 20, 20]).astype(int)
    pixels[int(box.y1) - 60 :][:70, int(box.x1) + 5 :][:, :60] = cv2.resize(read_pixels(HOPPER)[y0:y1, x0:x1], (60, 70))
    pixels = cv2.resize(pixels, None, fx=scale, fy=scale)
    unobscured_crop, _ = create_loose_crop(LazyImage(pixels), engine.main_face(pixels))
    result = client.post("/api/check-in", data={"camera": "lobby"}, files={"image": encode_image(pixels, "BMP")}).json()
    assert result["name"] == OBAMA_NAME
    crops = (unobscured_crop, library.get_original_crop(result["visit"]))
    bystander_scores = [engine.score(engine.analyze(crop), engine.analyze(HOPPER)).max() for crop in crops]
    assert bystander_scores[1] < 4 < bystander_scores[0]


def test_check_in_refuses_real_print_of_enrolled_person(client, gallery, shared):
    directory = shared / "data/nuaa"
    gallery.enroll("Ada", directory / "live/0001/0.jpg")
    results = []
    for path in ("live/0001/1.jpg", "print/0001/0.jpg"):
        files = {"image": (directory / path).read_bytes()}
        results.append(client.post("/api/check-in", data={"camera": "lobby"}, files=files).json())
    assert [(result["name"], result["live"]) for result in results] == [("Ada", True), (None, False)]
    assert [row["visits"] for row in client.get("/api/events/daily?name=Ada").json()] == [1]


def test_check_in_refuses_invalid_input(client, library):
    files = {"image": SPEECH.read_bytes()}
    for camera in ("", " ", "a\nb", "x" * 101):
        assert client.post("/api/check-in", data={"camera": camera}, files=files).status_code == 422, camera
    assert client.post("/api/check-in?false_match_rate=0.001", data={"camera": "a"}, files=files).status_code == 422
    assert client.post("/api/check-in", data={"camera": "a"}, files={"image": b"text"}).status_code == 422
    assert library.visits() == []


@pytest.mark.usefixtures("_use_new_york_time")
def test_daily_attendance_uses_local_days(client, record_visit, command, tmp_path):
    record_visit("2026-03-07T14:00Z")
    record_visit("2026-03-08T04:59:30Z", camera="garage")  # ends after local midnight
    record_visit("2026-03-08T15:00Z", is_live=False)
    record_visit("2026-03-08T16:00Z", is_liveness_required=True)
    record_visit("2026-03-09T04:30Z")  # 00:30 on the 9th, after the clocks went forward
    rows = client.get("/api/events/daily").json()
    assert [tuple(row.values()) for row in rows] == [
        ("2026-03-07", OBAMA_NAME, "2026-03-07T09:00:00-05:00", "2026-03-08T00:00:30-05:00", 2, False),
        ("2026-03-07", COLLINS_NAME, None, None, 0, True),
        ("2026-03-08", OBAMA_NAME, None, None, 0, True),
        ("2026-03-08", COLLINS_NAME, None, None, 0, True),
        ("2026-03-09", OBAMA_NAME, "2026-03-09T00:30:00-04:00", "2026-03-09T00:31:00-04:00", 1, False),
        ("2026-03-09", COLLINS_NAME, None, None, 0, True),
    ]
    assert client.get("/api/events/daily?since=2026-03-08&until=2026-03-08").json() == rows[2:4]
    assert client.get("/api/events/daily?name=eileen collins").json() == rows[1::2]
    assert [row["visits"] for row in client.get("/api/events/daily?camera=garage").json()] == [1, 0]

    arguments = ("events", "--daily", "--gallery", tmp_path / "people.db")
    assert [json.loads(line) for line in command(*arguments, "--json").stdout.splitlines()] == rows
    assert command(*arguments, "--csv").stdout == client.get("/api/events/daily?format=csv").text
    assert command(*arguments).stdout.splitlines()[:2] == [
        f"2026-03-07\t{OBAMA_NAME}\t09:00:00\t00:00:30\t2 visits",
        f"2026-03-07\t{COLLINS_NAME}\tabsent",
    ]


def test_daily_csv_escapes_formulas(client, gallery):
    gallery.add_person('=SUM(1,"2")')
    response = client.get("/api/events/daily?format=csv&since=2026-05-01&until=2026-05-01")
    assert list(csv.reader(response.text.splitlines()))[1] == ["2026-05-01", '\'=SUM(1,"2")', "", "", "0", "True"]


def test_daily_attendance_validates_filters(client):
    assert client.get("/api/events/daily").json() == []
    assert len(client.get("/api/events/daily", params={"since": datetime.now().date().isoformat()}).json()) == 2
    assert client.get("/api/events/daily?name=Nobody").status_code == 404
    for query in ("since=2026-05-02&until=2026-05-01", "since=1000-01-01&until=9000-01-01", "since=0001-01-01"):
        assert client.get(f"/api/events/daily?{query}").status_code == 422, query


def test_daily_attendance_rejects_camera_without_visits(client, record_visit):
    record_visit("2026-05-01T09:00")
    response = client.get("/api/events/daily?since=2026-05-02&until=2026-05-02&camera=Door")
    assert response.status_code == 404
    assert "`camera` 'Door' has no stored visit" in response.json()["message"]
    rows = client.get("/api/events/daily?since=2026-05-02&until=2026-05-02&camera=door").json()
    assert [row["absent"] for row in rows] == [True, True]


def test_delete_visits_is_atomic_and_leaves_no_bytes(client, library, record_visit, command, tmp_path):
    visits = [record_visit(f"2026-05-0{day}T09:00", frame=f"frame-{day}".encode() * 50) for day in range(1, 5)]
    assert client.request("DELETE", "/api/events", json={"ids": [visits[0].id, 999]}).status_code == 404
    assert len(library.visits()) == 4
    assert client.delete(f"/api/events/{visits[0].id}").status_code == 204
    assert client.request("DELETE", "/api/events", json={"ids": [visits[1].id]}).status_code == 204
    assert command("delete-visits", visits[2].id, "--gallery", tmp_path / "people.db").exit_code == 0
    assert [visit.id for visit in library.visits()] == [visits[3].id]
    content = (tmp_path / "people.db").read_bytes()
    assert [f"frame-{day}".encode() in content for day in range(1, 5)] == [False, False, False, True]


def test_delete_visits_erases_enrolled_copy(library, gallery, engine, tmp_path):
    now = datetime.now()
    visit = library.record("door", HOPPER, engine.main_face(HOPPER), start=now, end=now)
    crop = library.get_original_crop(visit.id)
    library.name("Grace Hopper", faces=[visit.id])
    assert gallery.counts()["Grace Hopper"] == 1
    library.delete_visits(visit.id)
    assert gallery.counts()["Grace Hopper"] == 0
    assert crop[-200:] not in (tmp_path / "people.db").read_bytes()
