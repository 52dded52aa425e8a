"""The routes for background jobs and for exporting originals."""

import io
import shutil
import zipfile

import httpx

from tests.fake_servers import TIMEOUT_SECONDS, wait_until
from tests.sample_images import HOPPER, OBAMA
from tests.server.process import create_client, serve_in_subprocess


def run_job(client, path, **body):
    """Post `body` to the job's `path`, and return the status once the job has ended."""
    assert client.post(f"/api/library/{path}", json=body or None).status_code == 202
    wait_until(lambda: client.get("/api/library/status").json()["state"] == "idle")
    return client.get("/api/library/status").json()


def read_zip(response):
    with zipfile.ZipFile(io.BytesIO(response.raise_for_status().content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_jobs_require_a_directory_that_the_api_cannot_add(client, tmp_path):
    for path in ("rescan", "tag"):
        assert client.post(f"/api/library/{path}", json={"directories": [str(tmp_path)]}).status_code == 409
    assert client.get("/api/library/status").json()["directories"] == []


def test_rescan_and_tag_run_in_background(library, client):
    (directory,) = library.folders()
    shutil.copy(OBAMA, directory / "new.jpg")
    status = run_job(client, "rescan")
    assert (status["last_index"]["read"], status["directories"]) == (1, [str(directory)])
    assert run_job(client, "tag", lightroom=True)["last_tag"] == {"written": 4, "unchanged": 3, "failed": 0}
    assert "Barack Obama" in (directory / "new.xmp").read_text()


def test_export_streams_originals_of_search(library, client):
    (directory,) = library.folders()
    query = {"name": "Barack Obama", "until": "2011-12-31"}
    expected = {name: (directory / name).read_bytes() for name in ("portrait.jpg", "speech.jpg")}
    assert read_zip(client.get("/api/library/export", params=query)) == expected

    url = f"{client.base_url}".rstrip("/") + client.get("/api/library/export/link", params=query).json()["url"]
    assert read_zip(httpx.get(url, trust_env=False)) == expected
    assert read_zip(httpx.get(f"{url}&name=Eileen+Collins", trust_env=False)) == expected
    assert httpx.get(url.partition("?")[0], trust_env=False).status_code == 401

    (clip,) = library.find("Eileen Collins")
    assert list(read_zip(client.get("/api/library/export", params={"photo": clip.id}))) == ["clip.mp4"]
    assert client.get("/api/library/export", params={"until": "1990-01-01"}).status_code == 404
    assert client.get("/api/library/export", params={"nmae": "Barack Obama"}).status_code == 422
    for path in ("export", "photos"):
        response = client.get(f"/api/library/{path}", params=query | {"since": "2012-01-01"})
        assert (response.status_code, "is before `since`" in response.json()["message"]) == (422, True)


def test_serve_command_indexes_directory_and_notices_new_file(tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    shutil.copy(OBAMA, directory / "a.jpg")
    with serve_in_subprocess(tmp_path, str(directory)) as server, create_client(server.url) as client:
        wait_until(lambda: len(client.get("/api/library/photos").json()) == 1)
        shutil.copy(HOPPER, directory / "b.jpg")
        wait_until(lambda: len(client.get("/api/library/photos").json()) == 2)
        server.process.terminate()
        assert server.process.wait(timeout=TIMEOUT_SECONDS) == 0
