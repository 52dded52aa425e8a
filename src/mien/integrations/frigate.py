"""Frigate's MQTT message schema, and a client for its HTTP API."""

import json
import math
import ssl
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field

from mien.errors import MienError
from mien.integrations.publisher import TIMEOUT_SECONDS
from mien.io.stream_urls import InvalidUrlError, parse_url
from mien.types import Box

if TYPE_CHECKING:
    import httpx

MAX_RESPONSE_BYTES = 20 * 10**6
MAX_SUB_LABEL_LENGTH = 100
_MAX_UNIX_TIME = 32_503_680_000  # the year 3000
_CERTIFICATE_EXPIRED_CODE = 10  # OpenSSL's X509_V_ERR_CERT_HAS_EXPIRED
# Frigate's `calculate_region`, as its snapshots call it.
_MIN_CROP_SIDE = 300
_CROP_SIDE_RATIO = 1.1
_ASPECT_RATIO_TOLERANCE = 0.02


class _FrigateModel(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class FrigateSnapshot(_FrigateModel):
    frame_time: float
    box: Box


class FrigateObject(_FrigateModel):
    """The state of an object that Frigate tracks. `id` is also its event id."""

    id: str
    camera: str
    label: str
    false_positive: bool = False
    start_time: float = Field(ge=0, lt=_MAX_UNIX_TIME)
    frame_time: float = Field(0, ge=0, lt=_MAX_UNIX_TIME)
    end_time: float | None = Field(None, ge=0, lt=_MAX_UNIX_TIME)
    snapshot: FrigateSnapshot | None = None
    sub_label: tuple[str | None, float | None] | str | None = None

    @property
    def sub_label_name(self) -> str:
        """The sub-label without its score, or "" if there is none."""
        return (self.sub_label[0] if isinstance(self.sub_label, tuple) else self.sub_label) or ""


class FrigateMessage(_FrigateModel):
    """A payload on Frigate's `events` topic."""

    type: Literal["new", "update", "end"]
    after: FrigateObject


class _FrigateResponse(NamedTuple):
    status: int
    content: bytes
    headers: httpx.Headers


def locate_in_snapshot(box: Box, frame_size: tuple[int, int], snapshot_size: tuple[int, int]) -> Box | None:
    """Return the object's `box`, which is in the detect stream's pixels, in the pixels of its snapshot.

    A snapshot shows the region around `box` or the whole frame, and may be resized: Frigate applies the camera's
    `snapshots` settings instead of the request's in some versions.

    Args:
        box: the object's box.
        frame_size, snapshot_size: the (width, height) of the detect stream and of the snapshot.

    Returns:
        None if the snapshot's shape fits neither, or both. A wrong guess could select a bystander's face.
    """
    frame_width, frame_height = frame_size
    snapshot_width, snapshot_height = snapshot_size
    side = max(max(box.x1 - box.x0, box.y1 - box.y0) * _CROP_SIDE_RATIO // 4 * 4, _MIN_CROP_SIDE)
    left = max(min((box.x0 + box.x1 - side) / 2, frame_width - side), 0)
    top = max(min((box.y0 + box.y1 - side) / 2, frame_height - side), 0)
    crop = (left, top, min(side, frame_width), min(side, frame_height))
    regions = [crop] if crop[2:] == snapshot_size else {crop, (0, 0, *frame_size)}
    boxes = []
    for x, y, width, height in regions:
        scale = snapshot_height / height
        if math.isclose(scale * width, snapshot_width, rel_tol=_ASPECT_RATIO_TOLERANCE):
            boxes.append(Box((box.x0 - x) * scale, (box.y0 - y) * scale, (box.x1 - x) * scale, (box.y1 - y) * scale))
    return boxes[0] if len(boxes) == 1 else None


def validate_frigate_url(url: str) -> None:
    """Raise `InvalidUrlError` unless `url` is an HTTP or HTTPS URL without credentials."""
    parts = parse_url(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in url:
        raise InvalidUrlError(url, "is not a Frigate URL; use http://host:5000, with `user` and `password` as settings")


class FrigateClient:
    """Frigate's HTTP API. Calls raise `MienError` on failure. Redirects and proxy variables are ignored.

    Args:
        url: Frigate's base URL.
        user, password: an admin account, for the authenticated port.
        certificate: a PEM file with Frigate's self-signed certificate.
    """

    def __init__(
        self, url: str, user: str | None = None, password: str | None = None, certificate: Path | None = None
    ) -> None:
        parts = parse_url(url)
        self._api_url = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}/api"
        self._user = user
        self._password = password
        self._token = ""
        self._login_lock = threading.Lock()
        self._certificate = certificate
        self._ssl_context = _create_ssl_context(certificate)

    def fetch_snapshot(self, event_id: str) -> bytes | None:
        """Return a JPEG of the object of `event_id`, as `locate_in_snapshot` describes, or None if there is none."""
        path = f"events/{quote(event_id, safe='')}/snapshot.jpg?crop=1&bbox=0&timestamp=0&quality=100&height=0"
        return response.content if (response := self._call_api("GET", path)) else None

    def fetch_latest_frame(self, camera_name: str) -> bytes | None:
        """Return the newest JPEG of `camera_name`, or None if Frigate marks it as offline.

        Without a preview frame to mark, Frigate sends an error image, which only `is_camera_stalled` reveals.
        """
        if not (response := self._call_api("GET", f"{quote(camera_name, safe='')}/latest.jpg")):
            raise MienError("Frigate has no camera of this name; check `frigate`.")
        return None if response.headers.get("X-Frigate-Offline") == "true" else response.content

    def is_camera_stalled(self, camera_name: str) -> bool:
        """Return True if Frigate's statistics show that it receives no frames from `camera_name`."""
        with suppress(MienError, ValueError, LookupError, TypeError):  # no statistics are no evidence
            if response := self._call_api("GET", "stats"):
                return bool(json.loads(response.content)["cameras"][camera_name]["camera_fps"] == 0)
        return False

    def set_sub_label(self, event_id: str, camera_name: str, name: str, score: float) -> bool:
        """Label `event_id` of `camera_name` with `name` and `score`, or clear it if `name` is empty.

        Returns:
            False if Frigate has no such event.
        """
        confidence = 1 - 10 ** -max(score, 1)
        body = {"subLabel": name[:MAX_SUB_LABEL_LENGTH], "subLabelScore": confidence, "camera": camera_name}
        return self._call_api("POST", f"events/{quote(event_id, safe='')}/sub_label", body) is not None

    def _call_api(self, method: str, path: str, body: object = None) -> _FrigateResponse | None:
        """Return the response to `method` on `path` with the JSON `body`, or None for a 404. Log in if required."""
        token = self._token
        response = self._send_request(method, path, body, token)
        if response.status == 401 and self._user:
            with self._login_lock:
                if self._token == token:
                    self._log_in()
            response = self._send_request(method, path, body, self._token)
        status = response.status
        if status not in (200, 404):
            remedy = "set the `user` and `password` of an admin" if status in (401, 403) else "check its URL"
            raise MienError(f"Frigate rejected a request (status {status}); {remedy}.")
        return response if status == 200 else None

    def _log_in(self) -> None:
        status, _, headers = self._send_request("POST", "login", {"user": self._user, "password": self._password}, "")
        if status != 200:
            raise MienError(f"Frigate rejected the login (status {status}); check the user and password.")
        cookie = headers.get("Set-Cookie", "")
        self._token = cookie.partition(";")[0].partition("=")[2]  # the cookie's name is configurable in Frigate

    def _send_request(self, method: str, path: str, body: object, token: str) -> _FrigateResponse:
        import httpx  # slow to import

        headers = {"Accept-Encoding": "identity"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        try:
            with httpx.stream(
                method,
                f"{self._api_url}/{path}",
                json=body,
                headers=headers,
                timeout=TIMEOUT_SECONDS,
                verify=self._ssl_context,
                trust_env=False,
            ) as response:
                content = bytearray()
                for chunk in response.iter_raw():
                    content += chunk
                    if len(content) > MAX_RESPONSE_BYTES:
                        raise MienError(f"Frigate's response exceeds {MAX_RESPONSE_BYTES} bytes; check its URL.")
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            if certificate_error := _find_certificate_error(error):
                self._ssl_context = _create_ssl_context(self._certificate)  # a new copy then needs no restart
                raise MienError(self._describe_certificate_error(certificate_error)) from None
            raise MienError(f"Frigate does not answer ({type(error).__name__}); check its URL.") from None
        return _FrigateResponse(response.status_code, bytes(content), response.headers)

    def _describe_certificate_error(self, error: ssl.SSLCertVerificationError) -> str:
        if error.verify_code == _CERTIFICATE_EXPIRED_CODE:
            return (
                "Frigate's certificate has expired, and Frigate does not renew it; recreate its container, then save "
                "the new certificate to the file of frigate.certificate."
            )
        if self._certificate:
            return (
                "Frigate's certificate is not the one in frigate.certificate. Frigate replaces it when its container "
                "is recreated; if that has happened, save the new certificate over that file."
            )
        return "Frigate's certificate is not trusted; set frigate.certificate to a copy."


def _create_ssl_context(certificate: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=certificate)
    except OSError, ValueError:
        raise MienError("frigate.certificate cannot be read as a PEM file; check its path.") from None
    context.check_hostname = certificate is None  # Frigate's own certificate has no host name
    return context


def _find_certificate_error(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    """Return the failed certificate verification that is or led to `error`, if any."""
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error
