"""The request and response bodies of the JSON API. Field names are JSON keys."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from mien.io.files import format_path

_MAX_SELECTION_SIZE = 10_000
_BOX_DESCRIPTION = "x0, y0, x1, y1 in pixels, after EXIF rotation."

RowId = Annotated[int, Field(ge=0, lt=2**31)]


class _AttributeModel(BaseModel):
    """A response that is read from the attributes of a gallery or library object."""

    model_config = ConfigDict(from_attributes=True)


# Gallery


class FaceReference(_AttributeModel):
    id: str
    name: str


class StoredFaceResponse(FaceReference):
    quality: float


class EnrollmentResponse(StoredFaceResponse):
    is_new: bool = Field(description="False if this image was already enrolled for the person.")


class PersonResponse(BaseModel):
    name: str
    faces: int


# Errors


class ErrorResponse(BaseModel):
    message: str = Field(description="The cause and the remedy.")


class ConflictResponse(ErrorResponse):
    face: FaceReference = Field(description="The enrolled face that conflicts with the request.")


# Recognition


class FaceResponse(BaseModel):
    model_config = ConfigDict(extra="allow")

    box: list[float] = Field(description=_BOX_DESCRIPTION)
    confidence: float = Field(description="The detector's confidence that this is a face, 0 to 1.")
    landmarks: list[list[float]] = Field(description="The eyes, the nose tip and the mouth corners.")
    pose: dict[str, float] = Field(description="yaw, pitch and roll in degrees.")
    quality: float = Field(description="How well the face can be recognised, 0 to 1.")
    covered: list[str] = Field(description="The occluded regions, among eyes, nose and mouth.")
    problems: list[str] = Field(description="The conditions that make this face hard to recognise.")


class ScoreResponse(BaseModel):
    score: float = Field(description="-log10 of the probability that two strangers in such images are this similar.")
    threshold: float = Field(description="The minimum score of a match.")
    in_words: str = Field(description="The score as a sentence.")


class CandidateResponse(BaseModel):
    name: str
    score: float


class IdentifiedFaceResponse(FaceResponse, ScoreResponse):
    name: str | None = Field(description="Null for a stranger.")
    candidates: list[CandidateResponse] = Field(description="The nearest people, best first, matching or not.")
    rejection: FaceReference | None = Field(description="The rejection that prevented a match, if any.")


class TemplateFaceResponse(FaceResponse):
    template: str = Field(description="Base64 of at most 4,000 bytes. It is valid only for the pack that made it.")


class _ImageSizeResponse(BaseModel):
    width: int
    height: int


class DetectResponse(_ImageSizeResponse):
    faces: list[FaceResponse] = Field(description="Largest first.")


class IdentifyResponse(_ImageSizeResponse):
    faces: list[IdentifiedFaceResponse] = Field(description="Largest first.")


class TemplatesResponse(_ImageSizeResponse):
    faces: list[TemplateFaceResponse] = Field(description="Largest first.")


class VerifyResponse(ScoreResponse):
    same: bool
    similarity: float = Field(description="The cosine similarity of the two embeddings.")
    faces: list[FaceResponse] = Field(description="The main face of each image.")


class BestPairResponse(ScoreResponse):
    same: bool = Field(description="The threshold rises with the number of pairs, to keep the false match rate.")
    probe: int = Field(description="An index into `probes`, from 0.")
    reference: int = Field(description="An index into `references`, from 0.")


class ScoreMatrixResponse(BaseModel):
    scores: list[list[float]] = Field(description="One row for each probe, and one column for each reference.")
    best: BestPairResponse


# Library


class SplitRequest(BaseModel):
    faces: list[RowId] = Field([], max_length=_MAX_SELECTION_SIZE)


class SelectionRequest(SplitRequest):
    groups: list[RowId] = Field([], max_length=_MAX_SELECTION_SIZE, description="Each selects all of its faces.")


class LabelRequest(SelectionRequest):
    name: str


class IgnoreRequest(SelectionRequest):
    not_a_face: bool = Field(False, description="True for false detections, false for strangers.")


class ActionReference(BaseModel):
    action: RowId = Field(description="The id to pass to `undo`.")


class LibraryFaceResponse(_AttributeModel):
    id: int
    group: int | None
    name: str | None = Field(description="Null for a stranger.")
    is_confirmed: bool = Field(description="True if the name came from a user or from a tag in the file.")
    is_ignored: bool
    quality: float
    box: list[float] = Field(description=_BOX_DESCRIPTION)
    photo: int | None = Field(description="The id of its file; null for a face from a camera.")
    moment: float | None = Field(description="Its timestamp in a video, in seconds.")


class FaceGroupResponse(_AttributeModel):
    id: int
    size: int
    faces: list[LibraryFaceResponse] = Field(description="A few faces of the highest quality.")
    suggestion: str | None = Field(description="The name of a person who nearly matches.")
    score: float


class PhotoResponse(_AttributeModel):
    id: int
    path: Annotated[str, BeforeValidator(format_path)]
    is_video: bool
    width: int
    height: int
    taken: datetime = Field(description="In local time.")
    is_date_guessed: bool = Field(description="Whether `taken` is only the file's modification time.")
    companions: list[Annotated[str, BeforeValidator(format_path)]] = Field(
        description="The paths of the image's raw file and Live Photo clip."
    )
    faces: list[LibraryFaceResponse]
    moment: float | None = Field(description="For a video in search results, the face's timestamp in seconds.")
    score: float | None = Field(description="In a search by face, the score of the best matching face.")


class LibraryCountsResponse(BaseModel):
    files: int
    faces: int
    groups: int = Field(description="The number of unnamed groups.")
    questions: int


class LibraryPersonResponse(BaseModel):
    name: str
    files: int


class SignedUrlResponse(BaseModel):
    url: str = Field(description="It needs no key, and expires after an hour.")


# Values for a route's `responses` argument

type ResponseDescriptions = dict[int | str, dict[str, Any]]

CONFLICT_RESPONSES: ResponseDescriptions = {409: {"model": ConflictResponse, "description": "Requires `force`"}}
JPEG_RESPONSES: ResponseDescriptions = {200: {"content": {"image/jpeg": {}}}}
