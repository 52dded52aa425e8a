"""CompreFace's face collection. Its subjects and examples are the gallery's people and enrolled faces."""

import math
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Body, Query, Response
from pydantic import Field

from mien.errors import NotFoundError
from mien.gallery.gallery import Gallery
from mien.gallery.types import EnrolledFace
from mien.names import normalize_name, validate_new_name
from mien.server.compreface.analysis import ImageAnalysis, JsonObject
from mien.server.compreface.inputs import SINGLE_IMAGE_READER, DetectionParameters, QueryParameters, SingleImage
from mien.server.dependencies import Context, run_in_worker
from mien.server.errors import COMPREFACE_PREFIX, ApiError, ErrorCode

router = APIRouter(prefix=COMPREFACE_PREFIX, tags=["CompreFace"])

SubjectName = Annotated[str, Body(embed=True, min_length=1, max_length=50, pattern=r"^[^;/\\]+$")]


class ExamplePageParameters(QueryParameters):
    subject: str | None = None
    page: int = Field(0, ge=0, lt=2**31)
    size: int = Field(20, ge=1, lt=2**31)


@router.get("/recognition/subjects")
def list_subjects(context: Context) -> JsonObject:
    """List the names of all subjects."""
    return {"subjects": context.gallery.people()}


@router.post("/recognition/subjects", status_code=201)
def add_subject(context: Context, subject: SubjectName) -> JsonObject:
    """Add `subject` with no examples."""
    if not context.gallery.add_person(subject):
        raise ApiError(f"Subject {subject!r} already exists; choose another name.", ErrorCode.SUBJECT_EXISTS)
    return {"subject": normalize_name(subject)}


@router.put("/recognition/subjects/{name:path}")
def rename_subject(context: Context, name: str, subject: SubjectName) -> JsonObject:
    """Rename the subject `name` to `subject`. If that exists, the two are merged."""
    if name != subject:
        context.gallery.rename(name, subject, merge=True)
    return {"updated": name != subject}


@router.delete("/recognition/subjects/{name:path}")
def delete_subject(context: Context, name: str) -> JsonObject:
    """Erase the subject `name` and its examples."""
    context.gallery.forget(name)
    return {"subject": name}


@router.delete("/recognition/subjects")
def delete_all_subjects(context: Context) -> JsonObject:
    """Erase every person in the gallery."""
    subjects = context.gallery.people()
    context.gallery.forget(*subjects)
    return {"deleted": len(subjects)}


@router.post("/recognition/faces", status_code=201, openapi_extra=SINGLE_IMAGE_READER.openapi_extra)
@run_in_worker
def add_example(
    context: Context, subject: str, images: SingleImage, det_prob_threshold: Annotated[float, Query(ge=0, le=1)] = 0
) -> JsonObject:
    """Add the image's only face to `subject`, which may be new."""
    name = validate_new_name(subject)
    parameters = DetectionParameters(det_prob_threshold=det_prob_threshold)
    analysis = ImageAnalysis(context.engine, images[0], parameters, as_reference=True)
    # CompreFace clients cannot confirm a conflict, and they enrol a misidentified face in order to correct it.
    return _serialize_example(context.gallery.enroll(name, analysis.image, face=analysis.get_single_face(), force=True))


@router.get("/recognition/faces")
def list_examples(context: Context, parameters: Annotated[ExamplePageParameters, Query()]) -> JsonObject:
    """List one page of examples, oldest first."""
    offset = parameters.page * parameters.size
    if parameters.subject is None:
        total_count = sum(context.gallery.counts().values())
        examples = context.gallery.faces(offset=offset, limit=parameters.size)
    else:
        subject_examples = _get_examples(context.gallery, parameters.subject)
        total_count = len(subject_examples)
        examples = subject_examples[offset : offset + parameters.size]
    return {
        "faces": [_serialize_example(example) for example in examples],
        "page_number": parameters.page,
        "page_size": parameters.size,
        "total_pages": math.ceil(total_count / parameters.size),
        "total_elements": total_count,
    }


@router.delete("/recognition/faces")
def delete_examples_by_subject(context: Context, subject: str = "") -> JsonObject:
    """Erase the examples of `subject`. Without a subject, the request fails and nothing is erased."""
    examples = _get_examples(context.gallery, subject)
    _remove_examples(context.gallery, examples)
    return {"deleted": len(examples)}


@router.post("/recognition/faces/delete")
def delete_examples_by_id(
    context: Context, image_ids: Annotated[list[str], Body(max_length=10_000)]
) -> list[JsonObject]:
    """Erase examples by id. Unknown ids are skipped."""
    examples = []
    for image_id in dict.fromkeys(image_ids):
        with suppress(NotFoundError):
            examples.append(context.gallery.face(image_id))
    _remove_examples(context.gallery, examples)
    return [_serialize_example(example) for example in examples]


@router.delete("/recognition/faces/{image_id}")
def delete_example(context: Context, image_id: str) -> JsonObject:
    """Erase one example."""
    try:
        example = context.gallery.face(image_id)
        context.gallery.remove(example.id)
    except NotFoundError as error:
        raise ApiError(str(error), ErrorCode.UNKNOWN_IMAGE, 404) from error
    return _serialize_example(example)


@router.get("/static/{key:path}/images/{image_id}", include_in_schema=False)  # `AuthMiddleware` checks `key`
@router.get("/recognition/faces/{image_id}/img", response_class=Response)
def get_example_image(context: Context, image_id: str) -> Response:
    """Return the stored crop as a JPEG, or an empty body for an unknown id."""
    with suppress(NotFoundError):
        return Response(context.gallery.crop(image_id), media_type="application/octet-stream")
    return Response(media_type="application/octet-stream")


def _serialize_example(example: EnrolledFace) -> JsonObject:
    return {"image_id": example.id, "subject": example.name}


def _get_examples(gallery: Gallery, subject: str) -> list[EnrolledFace]:
    """Return the enrolled faces of `subject`, or none if `gallery` has no such person."""
    with suppress(NotFoundError):
        return gallery.faces(subject)
    return []


def _remove_examples(gallery: Gallery, examples: list[EnrolledFace]) -> None:
    if examples:
        gallery.remove(*(example.id for example in examples))
