"""The schema of cameras.toml. Error messages never include a value, since any value may be a secret."""

import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Strict,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from mien.engine import MIN_FACE_LOWER_BOUND
from mien.errors import MienError
from mien.integrations.frigate import validate_frigate_url
from mien.integrations.mqtt import parse_base_topic
from mien.integrations.webhook import validate_webhook_url
from mien.io.files import StrPath, read_text
from mien.io.stream_urls import InvalidUrlError, parse_url
from mien.io.tls import TlsPolicy
from mien.io.video import is_stream_source
from mien.scoring.thresholds import DEFAULT_IDENTIFY_FMR
from mien.stereo.rig import Rig
from mien.stereo.views import check_rig_unit
from mien.tracking.pipeline import DEFAULT_FRAME_RATE

_MAX_FILE_BYTES = 10**6
_VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")
_STREAM_ONLY_KEYS = {"zones", "frame_rate", "aspect_ratio", "certificate", "verify_certificate"}
_MESSAGES_BY_ERROR_TYPE = {
    "missing": "is missing",
    "extra_forbidden": "is not a setting; check its spelling, and the [heading] above it",
    "model_type": "should be a [heading] with settings under it",
    "dict_type": "should be a heading for each camera, as in [cameras.door]",
    "float_type": "should be a number, without quotes",
    "bool_type": "should be true or false, without quotes",
    "string_type": "should be text, in quotes",
    "list_type": "should be a list, in [brackets]",
}


def _expand_variables(text: str) -> str:
    """Replace each ${NAME} in `text` with its environment variable, percent-encoded in a URL's credentials."""

    def get_value(match: re.Match[str]) -> str:
        if not (value := os.environ.get(match[1])):
            raise ValueError(f"needs the variable {match[1]}, which is not set")
        is_userinfo = re.fullmatch(r"\w+://[^/]*", text[: match.start()]) and re.match(r"[^/]*@", text[match.end() :])
        return quote(value, safe="", errors="surrogateescape") if is_userinfo else value

    return _VARIABLE_PATTERN.sub(get_value, text)


def _make_url_validator(validate_url: Callable[[str], object]) -> AfterValidator:
    """Return a validator that expands variables and applies `validate_url`, keeping the URL out of its errors."""

    def expand_and_validate(text: str) -> str:
        url = _expand_variables(text).strip()
        try:
            validate_url(url)
        except InvalidUrlError as error:
            raise ValueError(error.reason) from None
        return url

    return AfterValidator(expand_and_validate)


def _validate_camera_url(url: str) -> None:
    if not is_stream_source(url) or not url.isprintable() or ("://" in url and not parse_url(url).hostname):
        raise InvalidUrlError(url, "is not a camera URL; use rtsp://..., http://..., camera:0 or /dev/video0")


def _validate_zone(zone: list[float]) -> list[float]:
    if len(zone) != 4 or not (0 <= zone[0] < zone[2] <= 1 and 0 <= zone[1] < zone[3] <= 1):
        raise ValueError("should be [left, top, right, bottom], each a fraction of the frame's width or height")
    return zone


def _parse_aspect_ratio(value: object) -> object:
    """Return the width divided by the height if `value` is text such as "16:9". Other types are returned unchanged."""
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*[:/x]\s*(\d+(?:\.\d+)?)\s*", value)
    if not (match and float(match[2])):
        raise ValueError('should be the width and the height, as in "16:9"')
    return float(match[1]) / float(match[2])


def _validate_camera_name(name: str) -> str:
    if not (0 < len(name) <= 100 and name == name.strip()) or re.search(r"[\x00-\x1f\x7f]", name):
        raise ValueError("should be a name of 1 to 100 characters, with no leading or trailing space")
    return name


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    """Resolve a relative `path` against the directory of cameras.toml, which is the context of `info`."""
    return Path(info.context or "", os.path.expanduser(path))


def _validate_rig(path: Path) -> Path:
    try:
        check_rig_unit(Rig.load(path))
    except MienError as error:
        raise ValueError(f"cannot be used: {str(error).removesuffix('.')}") from None
    return path


type ExpandedText = Annotated[str, AfterValidator(_expand_variables)]
type LivenessMode = Literal["reject", "require", "off"]
type RetentionDays = Annotated[float, Field(gt=0, le=36_500)]


class _ConfigTable(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


class CameraConfig(_ConfigTable):
    url: Annotated[str, _make_url_validator(_validate_camera_url)] | None = Field(None, repr=False)
    right_url: Annotated[str, _make_url_validator(_validate_camera_url)] | None = Field(None, repr=False)
    rig: Annotated[Path, Strict(False), AfterValidator(_resolve_path), AfterValidator(_validate_rig)] | None = None
    frigate: Annotated[str, AfterValidator(_validate_camera_name)] | None = None
    zones: list[Annotated[list[float], AfterValidator(_validate_zone)]] = []
    min_face: float | None = Field(None, ge=MIN_FACE_LOWER_BOUND)
    frame_rate: float = Field(DEFAULT_FRAME_RATE, ge=2, le=60)
    aspect_ratio: Annotated[float, Field(ge=0.2, le=5), BeforeValidator(_parse_aspect_ratio)] | None = None
    liveness: LivenessMode = "reject"
    certificate: Annotated[Path, Strict(False), AfterValidator(_resolve_path)] | None = None
    verify_certificate: bool = True

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.url is None) == (self.frigate is None):
            raise ValueError("needs either `url`, or `frigate` with its name in Frigate")
        if self.right_url and not self.rig:
            raise ValueError("has `right_url`, so it needs `rig`, the file from `mien stereo calibrate`")
        if self.right_url and self.right_url == self.url:
            raise ValueError("has the same `url` and `right_url`; for both views side by side, omit `right_url`")
        if self.rig and self.frigate:
            raise ValueError("has `rig`, so it needs `url` instead of `frigate`")
        if self.frigate and (invalid_keys := self.model_fields_set & _STREAM_ONLY_KEYS):
            raise ValueError(f"is watched by Frigate, so set its {min(invalid_keys)} in Frigate")
        try:
            TlsPolicy(self.certificate, self.verify_certificate)
        except MienError as error:
            raise ValueError(str(error).removesuffix(".")) from None
        return self


class MqttConfig(_ConfigTable):
    url: Annotated[str, _make_url_validator(parse_base_topic)] = Field(repr=False)


class WebhookConfig(_ConfigTable):
    url: Annotated[str, _make_url_validator(validate_webhook_url)] = Field(repr=False)
    secret: Annotated[str, Field(min_length=1), AfterValidator(_expand_variables)] | None = Field(None, repr=False)


class FrigateConfig(_ConfigTable):
    url: Annotated[str, _make_url_validator(validate_frigate_url)] = Field(repr=False)
    user: ExpandedText | None = Field(None, repr=False)
    password: ExpandedText | None = Field(None, repr=False)
    certificate: Annotated[Path, Strict(False), AfterValidator(_resolve_path)] | None = None
    topic: str = Field("frigate", pattern=r"^[^#+\x00]+$")

    @model_validator(mode="after")
    def _validate_credentials(self) -> Self:
        if (self.user is None) != (self.password is None):
            raise ValueError("needs both `user` and `password`, or neither")
        return self


class RetentionConfig(_ConfigTable):
    unnamed_days: RetentionDays = 7
    named_days: RetentionDays = 30
    megabytes: float = Field(default=1000, ge=1, le=10**9)


class ServiceConfig(_ConfigTable):
    cameras: dict[Annotated[str, AfterValidator(_validate_camera_name)], CameraConfig] = Field(min_length=1)
    mqtt: MqttConfig | None = None
    webhook: WebhookConfig | None = None
    frigate: FrigateConfig | None = None
    retention: RetentionConfig = RetentionConfig()
    false_match_rate: float = Field(DEFAULT_IDENTIFY_FMR, ge=1e-12, lt=1)

    @model_validator(mode="after")
    def _validate_frigate_cameras(self) -> Self:
        frigate_names = [camera.frigate for camera in self.cameras.values() if camera.frigate]
        if frigate_names and not (self.frigate and self.mqtt):
            raise ValueError("a camera with `frigate` needs both [frigate] and [mqtt]")
        if self.frigate and not frigate_names:
            raise ValueError('[frigate] is not used by any camera; set `frigate = "its name in Frigate"` on one')
        if len(set(frigate_names)) < len(frigate_names):
            raise ValueError("two cameras have the same `frigate`")
        return self


def load_config(path: StrPath) -> ServiceConfig:
    """Read the TOML file at `path`. Raise `MienError`, naming the key of every invalid setting."""
    try:
        return ServiceConfig.model_validate(tomllib.loads(read_text(path, _MAX_FILE_BYTES)), context=Path(path).parent)
    except ValidationError as error:
        raise MienError(f"In {path}, {'. '.join(map(_format_validation_error, error.errors()))}.") from None
    except ValueError as error:
        hint = 'use straight "quotes" around text, a decimal point in numbers, and no non-breaking space'
        raise MienError(f"{path} is not TOML: {error}; {hint}.") from None
    except RecursionError:
        raise MienError(f"{path} is not TOML: its brackets are nested too deeply.") from None


def _format_validation_error(error: Any) -> str:
    key = ".".join(part for part in error["loc"] if isinstance(part, str) and part != "[key]")
    message = _MESSAGES_BY_ERROR_TYPE.get(error["type"]) or re.sub(r"^(Value error,|[A-Z][a-z]+) ", "", error["msg"])
    return f"{key} {message}".strip()
