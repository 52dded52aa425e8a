"""Analysis and identification of stereo pairs. Each request includes its rig, so one server can serve several."""

from typing import Annotated, Any

from fastapi import APIRouter, File, UploadFile

from mien import stereo
from mien.io.images import LazyImage
from mien.scoring.thresholds import DEFAULT_IDENTIFY_FMR
from mien.server.dependencies import Context, FalseMatchRate, read_upload, run_in_worker

router = APIRouter(prefix="/api/stereo", tags=["Stereo"])

RigUpload = Annotated[UploadFile, File(description="A file from `mien stereo calibrate`, or an OpenCV calibration.")]
RightViewUpload = Annotated[UploadFile | None, File(description="If omitted, `left` has both views side by side.")]


@router.post("/analyze")
@run_in_worker
def analyze_pair(context: Context, rig: RigUpload, left: UploadFile, right: RightViewUpload = None) -> dict[str, Any]:
    """Return each face's distance and 3D pose, and whether it is flat, as a print or a screen is."""
    faces = stereo.analyze(context.engine, *_read_uploads(rig, left, right))
    return {"faces": [face.to_json() for face in faces]}


@router.post("/identify")
@run_in_worker
def identify_pair(
    context: Context,
    rig: RigUpload,
    left: UploadFile,
    right: RightViewUpload = None,
    false_match_rate: FalseMatchRate = DEFAULT_IDENTIFY_FMR,
) -> dict[str, Any]:
    """Analyse and identify each face from both views. Only a face that is measured as not flat gets a name."""
    identifications = stereo.identify(
        context.gallery, *_read_uploads(rig, left, right), false_match_rate=false_match_rate
    )
    return {"faces": [identification.to_json() for identification in identifications]}


def _read_uploads(
    rig: UploadFile, left: UploadFile, right: UploadFile | None
) -> tuple[stereo.Rig, LazyImage, LazyImage | None]:
    """Parse `rig`, and return it with the `left` and `right` images."""
    return (
        stereo.Rig.parse(rig.file.read().decode(errors="replace")),
        read_upload(left, "The left image"),
        read_upload(right, "The right image") if right else None,
    )
