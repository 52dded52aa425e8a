"""Parsing of CompreFace requests: query parameters, and images as multipart files or as base64 in JSON."""

import base64
import re
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from pydantic import BaseModel, Field, model_validator
from pydantic_core import from_json
from starlette.datastructures import UploadFile

from mien.server.errors import ApiError, ErrorCode

_IMAGE_EXTENSION_PATTERN = re.compile(r"\.(jpe?g|png|bmp|gif|ico|tiff?|webp|hei[cf]|avif)$", re.IGNORECASE)
_MAX_PART_COUNT = 16


class QueryParameters(BaseModel):
    """The base class of CompreFace's query parameters."""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_values(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Remove empty strings from `values`: clients that concatenate URLs send an unset parameter as `limit=`."""
        return {name: value for name, value in values.items() if value != ""}


class DetectionParameters(QueryParameters):
    det_prob_threshold: float = Field(default=0, ge=0, le=1, description="The minimum detection confidence.")
    limit: int = Field(default=0, ge=0, description="The maximum number of faces, largest first; 0 means all.")
    face_plugins: str = Field(
        default="", description="Any of landmarks, calculator, pose and mask; others are ignored."
    )
    status: bool = Field(default=False, description="Adds execution_time and plugins_versions.")

    @property
    def plugin_names(self) -> list[str]:
        return re.split(r"[,\s]+", self.face_plugins)


class RankingParameters(QueryParameters):
    prediction_count: int = Field(default=1, ge=1, description="The number of candidates for each face.")


class RecognitionParameters(DetectionParameters, RankingParameters):
    detect_faces: bool = Field(default=True, description="False if the image is a crop of one face.")


class RequestImageReader:
    """A dependency that returns the encoded images in the request fields `field_names`, in that order."""

    def __init__(self, *field_names: str) -> None:
        self._field_names = field_names

    async def __call__(self, request: Request) -> list[bytes]:
        if request.headers.get("content-type", "").lower().startswith("application/json"):
            return self._read_json(await request.body())
        async with request.form(max_files=_MAX_PART_COUNT, max_fields=_MAX_PART_COUNT) as form:
            return [await _read_part(name, form.get(name)) for name in self._field_names]

    @property
    def openapi_extra(self) -> dict[str, Any]:
        """The OpenAPI description of the request body, which FastAPI cannot infer."""

        def describe_content(string_format: str) -> dict[str, Any]:
            properties = {name: {"type": "string", "format": string_format} for name in self._field_names}
            return {"schema": {"type": "object", "properties": properties, "required": list(self._field_names)}}

        content = {"multipart/form-data": describe_content("binary"), "application/json": describe_content("byte")}
        return {"requestBody": {"required": True, "content": content}}

    def _read_json(self, body: bytes) -> list[bytes]:
        try:
            document = from_json(body, cache_strings=False)
        except ValueError as error:
            raise ApiError(f"The body is not valid JSON ({error}); send an object of images in base64.") from error
        fields = document if isinstance(document, dict) else {}
        return [_decode_base64(name, fields.get(name)) for name in self._field_names]


async def _read_part(name: str, part: UploadFile | str | None) -> bytes:
    """Return the content of the multipart file `part`. Errors refer to it as `name`."""
    if not isinstance(part, UploadFile):
        raise ApiError(f"The part {name} is missing; send the image as a file of that name.", ErrorCode.MISSING_PART)
    if not _IMAGE_EXTENSION_PATTERN.search(part.filename or ""):
        message = f"The file name in part {name} must have an image extension such as .jpg, got {part.filename!r}."
        raise ApiError(message, ErrorCode.INVALID_FILE)
    return await part.read()


def _decode_base64(name: str, value: Any) -> bytes:
    """Decode `value`, which may contain line breaks. Errors refer to it as the field `name`."""
    if not value:
        raise ApiError(f"The field {name} is missing or empty; set it to the image in base64.", ErrorCode.EMPTY_FIELD)
    try:
        return base64.b64decode(value.replace("\r", "").replace("\n", ""), validate=True)
    except (ValueError, AttributeError) as error:
        message = f"The field {name} is not valid base64; encode the image, with no prefix."
        raise ApiError(message, ErrorCode.INVALID_FILE) from error


SINGLE_IMAGE_READER = RequestImageReader("file")
IMAGE_PAIR_READER = RequestImageReader("source_image", "target_image")

SingleImage = Annotated[list[bytes], Depends(SINGLE_IMAGE_READER)]
ImagePair = Annotated[list[bytes], Depends(IMAGE_PAIR_READER)]
DetectionQuery = Annotated[DetectionParameters, Query()]
