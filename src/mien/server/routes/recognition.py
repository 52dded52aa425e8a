"""Detection, verification and identification of images, and scoring of templates that clients store themselves."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Body, Query, UploadFile
from pydantic import Base64Bytes

from mien.errors import TemplateError
from mien.io.images import LazyImage
from mien.recognition.template import Template
from mien.scoring.thresholds import DEFAULT_IDENTIFY_FMR, DEFAULT_VERIFY_FMR, compute_threshold, describe_score
from mien.server.dependencies import Context, FalseMatchRate, read_upload, run_in_worker
from mien.server.schemas import DetectResponse, IdentifyResponse, ScoreMatrixResponse, TemplatesResponse, VerifyResponse

router = APIRouter(prefix="/api", tags=["Recognition"])

EncodedTemplates = Annotated[
    list[Base64Bytes], Body(min_length=1, max_length=1000, description="As returned by /api/templates.")
]
LivenessFlag = Annotated[
    bool, Query(description="Add `live` (null if undecided), `liveness_score` and `liveness_reason` to each face.")
]


@router.post("/detect", response_model=DetectResponse)
@run_in_worker
def detect_faces(context: Context, image: UploadFile, liveness: LivenessFlag = False) -> dict[str, Any]:
    """Return the bounding box, landmarks, pose and quality of each face in `image`."""
    source = read_upload(image)
    records = []
    for face in context.engine.analyze(source):
        record = face.to_json()
        if liveness:
            record |= context.engine.check_liveness(source, face).to_json()
        records.append(record)
    return _serialize_image(source, records)


@router.post("/verify", response_model=VerifyResponse)
@run_in_worker
def verify_images(
    context: Context, first: UploadFile, second: UploadFile, false_match_rate: FalseMatchRate = DEFAULT_VERIFY_FMR
) -> dict[str, Any]:
    """Test whether the main faces of `first` and `second` belong to one person."""
    probe = read_upload(first, "The first image")
    reference = read_upload(second, "The second image")
    verification = context.engine.verify(probe, reference, false_match_rate=false_match_rate)
    return {
        "same": verification.same,
        **_serialize_score(verification.score, compute_threshold(false_match_rate)),
        "similarity": round(verification.similarity, 4),
        "faces": [face.to_json() for face in verification.faces],
    }


@router.post("/identify", response_model=IdentifyResponse)
@run_in_worker
def identify_faces(
    context: Context,
    image: UploadFile,
    false_match_rate: FalseMatchRate = DEFAULT_IDENTIFY_FMR,
    candidates: Annotated[int, Query(ge=1, le=100, description="The number of nearest people to list.")] = 3,
    liveness: LivenessFlag = False,
) -> dict[str, Any]:
    """Return a name for each face in `image`, or null for a stranger."""
    source = read_upload(image)
    records = []
    for identification in context.gallery.identify(source, false_match_rate=false_match_rate, candidates=candidates):
        record = identification.to_json() | {"in_words": describe_score(identification.score)}
        if liveness:
            record |= context.engine.check_liveness(source, identification.face).to_json()
        records.append(record)
    return _serialize_image(source, records)


@router.post("/templates", response_model=TemplatesResponse)
@run_in_worker
def extract_templates(
    context: Context,
    image: UploadFile,
    as_reference: Annotated[bool, Query(description="Has an effect only with --light published.")] = False,
) -> dict[str, Any]:
    """Return each face in `image` with its template. Nothing is stored."""
    source = read_upload(image)
    faces = [
        face.to_json() | {"template": b64encode(context.engine.template(face).to_bytes()).decode()}
        for face in context.engine.analyze(source, as_reference=as_reference)
    ]
    return _serialize_image(source, faces)


@router.post("/score", response_model=ScoreMatrixResponse)
@run_in_worker
def score_templates(
    context: Context,
    probes: EncodedTemplates,
    references: EncodedTemplates,
    false_match_rate: FalseMatchRate = DEFAULT_VERIFY_FMR,
) -> dict[str, Any]:
    """Score each of `probes` against each of `references`, and test whether the best pair matches."""
    probe_templates = _decode_templates(probes, "probes")
    reference_templates = _decode_templates(references, "references")
    scores = context.engine.score(probe_templates, reference_templates).astype(float)
    probe_index, reference_index = np.unravel_index(scores.argmax(), scores.shape)
    best_score = scores.max()
    threshold = compute_threshold(false_match_rate / scores.size)  # Bonferroni correction for the number of pairs
    best_pair = {
        "same": best_score >= threshold,
        **_serialize_score(best_score, threshold),
        "probe": probe_index,
        "reference": reference_index,
    }
    return {"scores": scores.round(2).tolist(), "best": best_pair}


def _serialize_image(image: LazyImage, faces: list[dict[str, Any]]) -> dict[str, Any]:
    return {"width": image.width, "height": image.height, "faces": faces}


def _serialize_score(score: float, threshold: float) -> dict[str, Any]:
    return {"score": round(score, 2), "threshold": round(threshold, 2), "in_words": describe_score(score)}


def _decode_templates(encoded_templates: Sequence[bytes], field_name: str) -> list[Template]:
    """Decode `encoded_templates`. An error names `field_name` and the index of the invalid template."""
    templates = []
    for index, encoded_template in enumerate(encoded_templates):
        try:
            templates.append(Template.from_bytes(encoded_template))
        except TemplateError as error:
            raise TemplateError(f"{field_name}[{index}]: {error}") from error
    return templates
