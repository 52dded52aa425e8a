"""CompreFace's recognition, detection and verification services, for images."""

from typing import Annotated

from fastapi import APIRouter, Query

from mien.server.compreface.analysis import ImageAnalysis, JsonObject
from mien.server.compreface.inputs import (
    IMAGE_PAIR_READER,
    SINGLE_IMAGE_READER,
    DetectionQuery,
    ImagePair,
    RecognitionParameters,
    SingleImage,
)
from mien.server.compreface.similarity import compare_with_example, compare_with_face, serialize_candidates
from mien.server.dependencies import Context, run_in_worker
from mien.server.errors import COMPREFACE_PREFIX

router = APIRouter(prefix=COMPREFACE_PREFIX, tags=["CompreFace"])


@router.post("/recognition/recognize", openapi_extra=SINGLE_IMAGE_READER.openapi_extra)
@run_in_worker
def recognize_faces(
    context: Context, images: SingleImage, parameters: Annotated[RecognitionParameters, Query()]
) -> JsonObject:
    """Return each face's nearest subjects. The similarity is under 0.4 for a stranger, and over 0.8 for a match."""
    analysis = ImageAnalysis(context.engine, images[0], parameters, is_crop=not parameters.detect_faces)
    results = []
    for identification in context.gallery.identify_faces(analysis.faces, candidates=parameters.prediction_count):
        subjects = serialize_candidates(
            context.gallery, identification.candidates, identification.threshold, is_unknown=identification.name is None
        )
        results.append(analysis.serialize_face(identification.face) | {"subjects": subjects})
    return {"result": results} | analysis.serialize_versions()


@router.post("/recognition/faces/{image_id}/verify", openapi_extra=SINGLE_IMAGE_READER.openapi_extra)
@run_in_worker
def verify_with_example(context: Context, image_id: str, images: SingleImage, parameters: DetectionQuery) -> JsonObject:
    """Compare each face in `file` with one stored example."""
    analysis = ImageAnalysis(context.engine, images[0], parameters)
    subject, similarities = compare_with_example(context.gallery, analysis.faces, image_id)
    results = [
        analysis.serialize_face(face) | {"similarity": similarity, "subject": subject}
        for face, similarity in zip(analysis.faces, similarities, strict=True)
    ]
    return {"result": results} | analysis.serialize_versions()


@router.post("/detection/detect", openapi_extra=SINGLE_IMAGE_READER.openapi_extra)
@run_in_worker
def detect_faces(context: Context, images: SingleImage, parameters: DetectionQuery) -> JsonObject:
    """Return the faces in `file`, largest first."""
    analysis = ImageAnalysis(context.engine, images[0], parameters)
    return {"result": [analysis.serialize_face(face) for face in analysis.faces]} | analysis.serialize_versions()


@router.post("/verification/verify", openapi_extra=IMAGE_PAIR_READER.openapi_extra)
@run_in_worker
def verify_images(context: Context, images: ImagePair, parameters: DetectionQuery) -> JsonObject:
    """Compare each face in `target_image` with the only face in `source_image`."""
    source = ImageAnalysis(context.engine, images[0], parameters, as_reference=True)
    reference = source.get_single_face()
    target = ImageAnalysis(context.engine, images[1], parameters)
    similarities = compare_with_face(context.engine, target.faces, reference)
    matches = [
        target.serialize_face(face) | {"similarity": similarity}
        for face, similarity in zip(target.faces, similarities, strict=True)
    ]
    result = {"source_image_face": source.serialize_face(reference), "face_matches": matches}
    return {"result": [result | source.serialize_versions()]}
