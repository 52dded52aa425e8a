"""Recognition and verification of the vectors that the `calculator` plugin returns."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Annotated

from fastapi import APIRouter, Body, Query
from pydantic import FailFast, Field

from mien.engine import Engine
from mien.recognition.template import Template
from mien.server.compreface.analysis import JsonObject
from mien.server.compreface.inputs import RankingParameters
from mien.server.compreface.similarity import compare_with_example, compare_with_face, serialize_candidates
from mien.server.compreface.vectors import decode_vector
from mien.server.dependencies import Context, run_in_worker
from mien.server.errors import COMPREFACE_PREFIX, ApiError, ErrorCode

_MAX_EMBEDDING_COUNT = 1000

router = APIRouter(prefix=COMPREFACE_PREFIX, tags=["CompreFace"])

# Without `FailFast`, the validation errors of a long list would take 1,000 times the memory of the body.
Vector = Annotated[list[Annotated[float, Field(ge=-1e6, le=1e6)]], FailFast()]
VectorList = Annotated[list[Vector], FailFast(), Body(embed=True)]


@router.post("/recognition/embeddings/recognize")
@run_in_worker
def recognize_embeddings(
    context: Context, embeddings: VectorList, parameters: Annotated[RankingParameters, Query()]
) -> JsonObject:
    """Return the nearest subjects for each of `embeddings`."""
    results = []
    for vector, template in zip(embeddings, _decode_vectors(context.engine, embeddings), strict=True):
        (candidates,), threshold = context.gallery.rank([template], candidates=parameters.prediction_count)
        subjects = serialize_candidates(context.gallery, candidates, threshold)
        results.append({"embedding": vector, "similarities": subjects})
    return {"result": results}


@router.post("/recognition/embeddings/faces/{image_id}/verify")
@run_in_worker
def verify_embeddings_with_example(context: Context, image_id: str, embeddings: VectorList) -> JsonObject:
    """Compare `embeddings` with one stored example, and return them best match first."""
    _, similarities = compare_with_example(context.gallery, _decode_vectors(context.engine, embeddings), image_id)
    return _serialize_matches(embeddings, similarities)


@router.post("/verification/embeddings/verify")
@run_in_worker
def verify_embeddings(context: Context, source: Annotated[Vector, Body()], targets: VectorList) -> JsonObject:
    """Compare `targets` with `source`, and return them best match first."""
    probes = _decode_vectors(context.engine, targets)
    reference = decode_vector(context.engine, source)
    return _serialize_matches(targets, compare_with_face(context.engine, probes, reference))


def _decode_vectors(engine: Engine, vectors: Sequence[Vector]) -> list[Template]:
    if not 0 < len(vectors) <= _MAX_EMBEDDING_COUNT:
        message = f"The request must have 1 to {_MAX_EMBEDDING_COUNT} embeddings, got {len(vectors)}."
        raise ApiError(message, ErrorCode.INVALID_EMBEDDING_COUNT)
    return [decode_vector(engine, vector) for vector in vectors]


def _serialize_matches(vectors: Sequence[Vector], similarities: Sequence[float]) -> JsonObject:
    """Pair `vectors` with `similarities`, in descending order of similarity."""
    pairs = sorted(zip(vectors, similarities, strict=True), key=itemgetter(1), reverse=True)
    return {"result": [{"embedding": vector, "similarity": similarity} for vector, similarity in pairs]}
