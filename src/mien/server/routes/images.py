"""Routes that return a processed image for display."""

import io
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Depends, Query, Response, UploadFile
from PIL import Image

import mien
from mien.arrays import ImageArray
from mien.io.drawing import encode_image
from mien.io.images import RESTORED_MARKER, LazyImage
from mien.server.dependencies import Context, read_upload, run_in_worker

router = APIRouter(
    prefix="/api",
    tags=["Images"],
    default_response_class=Response,
    responses={200: {"content": {"image/jpeg": {}, "image/png": {}}}},
)


@dataclass(frozen=True)
class _ImageOutputParameters:
    """The query parameters that choose the format and size of an image response."""

    image_format: Annotated[Literal["jpeg", "png"], Query(alias="format")] = "jpeg"
    max_side: Annotated[
        int | None, Query(ge=16, le=65_000, description="The maximum width and height of the result, in pixels.")
    ] = None

    def create_response(self, pixels: ImageArray, source: LazyImage, *, is_restored: bool = False) -> Response:
        """Encode `pixels` with the ICC profile of `source`.

        The result is marked as restored, which prevents its enrolment, if `is_restored` is set or `source` is marked.
        """
        if self.max_side:
            thumbnail = Image.fromarray(pixels)
            thumbnail.thumbnail((self.max_side, self.max_side))
            pixels = np.asarray(thumbnail)
        marker = RESTORED_MARKER if is_restored or source.is_restored else ""
        buffer = io.BytesIO()
        encode_image(pixels, buffer, self.image_format.upper(), marker, icc_profile=source.icc_profile)
        return Response(buffer.getvalue(), media_type=f"image/{self.image_format}")


ImageOutput = Annotated[_ImageOutputParameters, Depends()]


@router.post("/enhance")
@run_in_worker
def enhance_image(context: Context, image: UploadFile, output: ImageOutput) -> Response:
    """Return `image` brightened and denoised."""
    source = read_upload(image)
    return output.create_response(mien.enhance(context.engine, source), source)


@router.post("/restore")
@run_in_worker
def restore_image(
    context: Context,
    image: UploadFile,
    output: ImageOutput,
    mask: UploadFile | None = None,
    enhance: Annotated[bool, Query(description="Brighten the image first.")] = False,
) -> Response:
    """Inpaint each face's covered parts, or the white area of `mask`. The result is no evidence of identity."""
    source = read_upload(image)
    input_image = mien.enhance(context.engine, source) if enhance else source
    mask_image = read_upload(mask, "The mask") if mask else None
    result = mien.restore(context.engine, input_image, mask_image)
    response = output.create_response(result.pixels, source, is_restored=result.is_guess)
    response.headers["Mien-Faces-Restored"] = str(result.restored)
    response.headers["Mien-Faces-Still-Covered"] = str(result.still_covered)
    return response


@router.post("/convert")
@run_in_worker
def convert_image(context: Context, image: UploadFile, output: ImageOutput) -> Response:
    """Return `image` as Mien decodes it, after EXIF rotation, in a format that every browser displays."""
    source = read_upload(image)
    return output.create_response(source.pixels, source)
