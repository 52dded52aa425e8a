"""Named keys, their scopes, and the audit log."""

import json
import re

import pytest
from fastapi import Response
from fastapi.routing import APIRoute, iter_route_contexts

import mien
from mien.server.app import create_app
from mien.server.auth import create_signed_url
from mien.server.dependencies import Context, run_in_worker
from mien.server.keys import KeyScope
from mien.server.permissions import ROUTES_BY_SCOPE
from mien.server.settings import Settings
from tests.sample_images import HOPPER, SPEECH
from tests.server.conftest import serve_in_thread
from tests.server.process import API_KEY

PUBLIC_PATHS = {"/", "/docs", "/openapi.json", "/health"}


@pytest.fixture
def app(gallery):
    """The application, with extra routes that know nothing of scopes or of the audit log."""
    app = create_app(gallery, Settings(API_KEY))

    @app.post("/api/extra")
    @run_in_worker
    def add_person(context: Context) -> None:
        context.gallery.add_person("Ada")

    @app.get("/api/extra")
    def download_file() -> Response:
        return Response("data", headers={"Content-Disposition": 'attachment; filename="a.txt"'})

    @app.get("/api/extra/link")
    def sign_path(path: str) -> str:
        return create_signed_url(path, API_KEY)

    return app


@pytest.fixture
def client(app):
    with serve_in_thread(app) as client:
        yield client


@pytest.fixture
def run_mien(command, gallery, tmp_path):
    """A function that runs a command on `gallery`, and returns its stdout."""

    def run(*arguments):
        result = command(*arguments, "--gallery", tmp_path / "people.db")
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def create_key_header(client, name, *scopes):
    response = client.post("/api/keys", json={"name": name, "scopes": scopes})
    assert response.status_code == 201
    return {"x-api-key": response.json()["key"]}


def get_audit_log(client):
    """Return (actor, action, people) for each entry after the fixture's two enrolments, oldest first."""
    return [(entry["actor"], entry["action"], entry["people"]) for entry in client.get("/api/audit").json()[::-1]][2:]


def list_routes(app):
    routes = []
    for route in iter_route_contexts(app.routes):
        if isinstance(route.original_route, APIRoute) and route.path not in PUBLIC_PATHS:
            routes += [f"{method} {route.path}" for method in route.methods]
    return routes


@pytest.mark.parametrize("scope", KeyScope)
def test_every_route_returns_403_exactly_outside_its_scope(app, client, gallery, scope):
    headers = create_key_header(client, "tested", scope)
    routes = list_routes(app)
    assert len(routes) > 60
    allowed_routes = set()
    for route in routes:
        method, path = route.split()
        url = re.sub(r"\{.+?\}", "0", path.replace("{key:path}", headers["x-api-key"]))
        status = client.request(method, url, headers=headers).status_code
        assert status not in (401, 500), route
        if status != 403:
            allowed_routes.add(route)
    assert allowed_routes == set(routes) & set(ROUTES_BY_SCOPE.get(scope, routes))
    if scope != KeyScope.ADMIN:
        assert gallery.counts() == {"Barack Obama": 1, "Eileen Collins": 1}


def test_limited_scopes_exclude_changes_keys_and_audit_log():
    assert ROUTES_BY_SCOPE[KeyScope.CHECK_IN] == ("POST /api/check-in",)
    assert all(route.startswith("POST ") for route in ROUTES_BY_SCOPE[KeyScope.IDENTIFY])
    assert all(route.startswith("GET ") for route in ROUTES_BY_SCOPE[KeyScope.READ])
    assert not {"GET /api/keys", "GET /api/audit"} & set(ROUTES_BY_SCOPE[KeyScope.READ])


def test_key_with_two_scopes_has_both(client):
    headers = create_key_header(client, "dashboard", "read", "identify")
    assert client.get("/api/people/", headers=headers).status_code == 200
    assert client.post("/api/detect", headers=headers, files={"image": SPEECH.read_bytes()}).status_code == 200
    assert client.get("/api/unknown", headers=headers).status_code == 403


def test_command_line_key_is_hashed_and_revoked_without_restart(client, run_mien, tmp_path):
    (secret,) = run_mien("keys", "create", "lobby", "--scope", "read").splitlines()
    assert client.get("/api/people", headers={"x-api-key": secret}).status_code == 200
    assert secret.removeprefix("mien_").encode() not in (tmp_path / "people.db").read_bytes()
    assert run_mien("keys", "list").startswith("lobby\tread\t")
    assert client.get("/api/keys").json() == [json.loads(run_mien("keys", "list", "--json"))]
    run_mien("keys", "revoke", "Lobby")
    assert client.get("/api/people", headers={"x-api-key": secret}).status_code == 401
    assert get_audit_log(client) == [
        ("command line", "mien keys create --scope: lobby (read)", []),
        ("command line", "mien keys revoke: lobby", []),
    ]


def test_invalid_key_requests_are_refused(client):
    create_key_header(client, "lobby", "read")
    for name, scopes in [("LOBBY", ["read"]), (" ", ["read"]), ("x" * 65, ["read"]), ("a", []), ("a", ["root"])]:
        assert client.post("/api/keys", json={"name": name, "scopes": scopes}).status_code == 422, (name, scopes)
    assert client.delete("/api/keys", params={"name": "other"}).status_code == 404
    assert [key["name"] for key in client.get("/api/keys").json()] == ["lobby"]


def test_signed_url_allows_only_get_until_its_key_is_revoked(client):
    headers = create_key_header(client, "viewer", "admin")
    url = client.get("/api/extra/link", params={"path": "/api/people"}, headers=headers).json()
    no_key = {"x-api-key": ""}
    assert client.get(url, headers=no_key).status_code == 200
    assert client.delete(f"{url}&name=Barack Obama", headers=no_key).status_code == 401
    assert client.get(url.replace("people", "faces"), headers=no_key).status_code == 401
    assert client.get(url.replace("signature=1", "signature=0"), headers=no_key).status_code == 401
    client.delete("/api/keys", params={"name": "viewer"})
    create_key_header(client, "viewer", "admin")
    assert client.get(url, headers=no_key).status_code == 401


def test_signed_url_has_only_its_keys_scope(client, monkeypatch):
    monkeypatch.setitem(mien.server.permissions._SCOPE_BY_ROUTE, "GET /api/extra/link", KeyScope.READ)
    headers = create_key_header(client, "viewer", "read")
    url = client.get("/api/extra/link", params={"path": "/api/audit"}, headers=headers).json()
    assert client.get(url, headers={"x-api-key": ""}).status_code == 403


def test_audit_log_has_each_change_and_export_once(client, gallery, run_mien, tmp_path):
    headers = create_key_header(client, "office", "admin")
    client.post("/api/extra", headers=headers)
    client.get("/api/extra", headers=headers)
    face_id = gallery.faces("Eileen Collins")[0].id
    client.patch(f"/api/faces/{face_id}", json={"name": "Ada"})
    run_mien("export", tmp_path / "backup.zip")
    run_mien("events", "--daily", "--csv")
    run_mien("events", "--json")
    gallery.add_person("Bob")
    # Reads and failed changes leave no entry.
    client.post("/api/identify", files={"image": SPEECH.read_bytes()})
    client.delete("/api/people", params={"name": "Nobody"})
    run_mien("events")
    entries = get_audit_log(client)
    assert [entry[:2] for entry in entries] == [
        ("server key", "POST /api/keys: office (admin)"),
        ("key office", "POST /api/extra"),
        ("key office", "GET /api/extra"),
        ("server key", f"PATCH /api/faces/{face_id}"),
        ("command line", "mien export"),
        ("command line", "mien events --daily --csv"),
        ("command line", "mien events --json"),
        ("Python", "Gallery.add_person"),
    ]
    assert entries[1][2] == ["Ada"]
    assert run_mien("audit", "--limit", "1").split("\t")[1:] == ["Python", "Gallery.add_person", "Bob\n"]


def test_forget_leaves_entry_and_no_name(client, run_mien, tmp_path):
    client.post("/api/enroll", data={"name": "Grace Hopper"}, files={"image": HOPPER.read_bytes()})
    client.put("/api/v1/recognition/subjects/Grace Hopper", json={"subject": "Admiral Hopper"})
    assert [entry[2] for entry in get_audit_log(client)] == [["Admiral Hopper"]] * 2
    client.delete("/api/v1/recognition/subjects/Admiral Hopper")
    client.post("/api/extra")  # SQLite reuses the forgotten person's id
    assert get_audit_log(client) == [
        ("server key", "POST /api/enroll", []),
        ("server key", "PUT /api/v1/recognition/subjects/{name:path}", []),
        ("server key", "DELETE /api/v1/recognition/subjects/{name:path}", []),
        ("server key", "POST /api/extra", ["Ada"]),
    ]
    assert b"hopper" not in (tmp_path / "people.db").read_bytes().lower()
