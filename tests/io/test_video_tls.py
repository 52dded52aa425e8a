"""Certificate verification, against an HTTPS server on the loopback interface."""

import shutil
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import mien
from mien.cameras.config import load_config
from mien.cameras.service import CameraService
from mien.integrations.frigate import FrigateClient
from mien.io.tls import TlsPolicy
from mien.io.video import read_frames
from tests.sample_images import SPEECH
from tests.sample_videos import make_frame, write_video

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="OpenSSL is not installed")
TIMEOUT_SECONDS = 60


def create_certificate(path, *arguments, name="IP Camera"):
    key_options = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    output_options = ["-keyout", path.with_suffix(".key"), "-out", path]
    command = ["openssl", "req", "-x509", "-subj", f"/CN={name}", *key_options, *output_options, *arguments]
    subprocess.run(command, check=True, capture_output=True)
    return path


@contextmanager
def serve_clip(certificate):
    write_video(certificate.parent / "door.mp4", [make_frame(SPEECH)] * 5)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    handler = partial(SimpleHTTPRequestHandler, directory=certificate.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"https://ada:secret@127.0.0.1:{server.server_port}/door.mp4"
        finally:
            server.shutdown()


def count_frames(url, *policy, **policy_options):
    return len(list(read_frames(url, tls=TlsPolicy(*policy, **policy_options))))


def test_self_signed_certificate_error_names_both_remedies(tmp_path):
    with serve_clip(create_certificate(tmp_path / "door.pem")) as url:
        with pytest.raises(mien.PictureError, match=r"self-signed.*--certificate.*--no-verify-certificate") as error:
            count_frames(url)
        assert "secret" not in str(error.value)
        assert count_frames(url, verify_certificate=False) == 5


@pytest.mark.parametrize(
    "extension",
    [
        "basicConstraints=CA:FALSE",
        "subjectAltName=DNS:camera.test",
        "subjectAltName=DNS:*.camera.test",
        "subjectAltName=IP:192.0.2.1",
    ],
)
def test_pinned_certificate_need_not_name_the_host(tmp_path, extension):
    certificate = create_certificate(tmp_path / "door.pem", "-addext", extension)
    with serve_clip(certificate) as url:
        assert count_frames(url, certificate) == 5
        with pytest.raises(mien.PictureError, match="untrusted"):
            count_frames(url, create_certificate(tmp_path / "other.pem"))


def test_certificate_from_an_authority_must_name_the_host(tmp_path, monkeypatch):
    authority = create_certificate(tmp_path / "authority.pem", name="Authority")
    signing = ["-CA", authority, "-CAkey", authority.with_suffix(".key"), "-addext"]
    with (
        serve_clip(create_certificate(tmp_path / "other.pem", *signing, "subjectAltName=DNS:camera.test")) as url,
        pytest.raises(mien.PictureError, match="host name mismatch"),
    ):
        count_frames(url, authority)
    with serve_clip(create_certificate(tmp_path / "door.pem", *signing, "subjectAltName=IP:127.0.0.1")) as url:
        assert count_frames(url, authority) == 5
        monkeypatch.setenv("SSL_CERT_FILE", str(authority))
        assert count_frames(url) == 5


def test_identify_accepts_certificate_options(command, gallery, tmp_path):
    certificate = create_certificate(tmp_path / "door.pem")
    with serve_clip(certificate) as url:
        identify = partial(command, "identify", url, "--gallery", tmp_path / "people.db")
        assert identify().exit_code == 2
        assert "Barack Obama" in identify("--certificate", certificate).stdout
        assert "Barack Obama" in identify("--no-verify-certificate").stdout


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("", "untrusted"), ('certificate = "door.pem"', "Watching"), ("verify_certificate = false", "Watching")],
)
def test_camera_uses_its_certificate_settings(gallery, tmp_path, caplog, setting, expected):
    with serve_clip(create_certificate(tmp_path / "door.pem")) as url:
        (tmp_path / "cameras.toml").write_text(f'[cameras.door]\nurl = "{url}"\n{setting}')
        deadline = time.monotonic() + TIMEOUT_SECONDS
        with CameraService(gallery, load_config(tmp_path / "cameras.toml")):
            while expected not in caplog.text and time.monotonic() < deadline:
                time.sleep(0.05)
    assert expected in caplog.text


@pytest.mark.parametrize(
    ("setting", "expected"), [("", "not a readable PEM file"), ("verify_certificate = false", "remove one")]
)
def test_invalid_certificate_settings_are_rejected(tmp_path, setting, expected):
    path = tmp_path / "cameras.toml"
    path.write_text(f'[cameras.door]\nurl = "rtsps://127.0.0.1/live"\ncertificate = "missing.pem"\n{setting}')
    with pytest.raises(mien.MienError, match=f"cameras.door .*{expected}"):
        load_config(path)


def test_frigate_client_requires_trusted_certificate(tmp_path):
    certificate = create_certificate(tmp_path / "frigate.pem")
    with serve_clip(certificate) as clip_url:
        url = clip_url.removesuffix("/door.mp4")
        with pytest.raises(mien.MienError, match="certificate is not trusted"):
            FrigateClient(url).fetch_latest_frame("front")
        copy = create_certificate(tmp_path / "copy.pem")
        client = FrigateClient(url, certificate=copy)
        copy.write_bytes(certificate.read_bytes())
        with pytest.raises(mien.MienError, match="save the new certificate over that file"):
            client.fetch_snapshot("1")
        assert client.fetch_snapshot("1") is None
