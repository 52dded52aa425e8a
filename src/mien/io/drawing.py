"""Image output: annotating and obscuring faces, and encoding the result."""

import io
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageFont

from mien.arrays import FloatArray, ImageArray
from mien.errors import PictureError
from mien.io.files import StrPath, write_atomically
from mien.io.images import IMAGE_FORMATS
from mien.types import Box

_KNOWN_COLOR = (0, 128, 96)
_UNKNOWN_COLOR = (190, 90, 0)
# The radii of an obscuring ellipse, relative to those of the ellipse inscribed in the face's box. The opaque part
# contains the whole box above 1.42. With 1.55 it hides as many faces in benchmarks/anonymization.py as a rectangle.
_OPAQUE_RADIUS_RATIO = 1.55
_FEATHER_RADIUS_RATIO = 1.68
_OBSCURE_GRID_SIZE = (3, 3)
_EXIF_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF")


class BoxLabel(NamedTuple):
    """A `box` to outline, with `text` below it. `is_known` selects the colour."""

    box: Box
    text: str
    is_known: bool = True


@lru_cache(maxsize=32)
def _load_font(size: int) -> ImageFont.FreeTypeFont:
    """Load DejaVu Sans, which Matplotlib ships, at `size` pixels. Pillow's default font covers only Latin letters."""
    from matplotlib.font_manager import findfont  # slow to import

    return ImageFont.truetype(findfont("DejaVu Sans"), size)


def draw_labels(pixels: ImageArray, labels: Iterable[BoxLabel]) -> ImageArray:
    """Return a copy of `pixels` with `labels` drawn on it."""
    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)
    for box, text, is_known in labels:
        color = _KNOWN_COLOR if is_known else _UNKNOWN_COLOR
        font_size = max(12, round(box.width / 7))
        draw.rectangle(box, outline=color, width=max(2, font_size // 8))
        if text:
            font = _load_font(font_size)
            width = font.getlength(text) + font_size / 2
            height = font_size * 1.4
            x = max(0, min(box.x0, image.width - width))
            y = min(box.y1, image.height - height)
            draw.rectangle((x, y, x + width, y + height), fill=color)
            draw.text((x + font_size / 4, y + height / 2), text, "white", font, anchor="lm")
    return np.asarray(image)


def get_box_slices(box: Box, margin_ratio: float) -> tuple[slice, slice]:
    """Return the row and column slices of `box`, expanded on each side by `margin_ratio` of its size."""
    dx = margin_ratio * box.width
    dy = margin_ratio * box.height
    x0, y0, x1, y1 = (max(0, round(edge)) for edge in (box.x0 - dx, box.y0 - dy, box.x1 + dx, box.y1 + dy))
    return slice(y0, y1), slice(x0, x1)


def obscure_faces(pixels: ImageArray, boxes: Iterable[Box]) -> ImageArray:
    """Return a copy of `pixels` with a feathered ellipse over the head at each of `boxes`.

    The ellipse is filled with the head resampled from 3x3 pixels: a face under an ordinary blur is still recognisable.
    """
    result = np.array(pixels)
    for box in boxes:
        head_box = _extend_beyond_edges(box, result.shape[1], result.shape[0])
        rows, columns = get_box_slices(head_box, (_FEATHER_RADIUS_RATIO - 1) / 2)
        region = result[rows, columns]
        if not (region.size and head_box.area):
            continue
        opacity = _draw_ellipse_mask(rows, columns, region, head_box, _OPAQUE_RADIUS_RATIO)
        thumbnail = cv2.resize(region, _OBSCURE_GRID_SIZE, interpolation=cv2.INTER_AREA)
        region[:] = cv2.blendLinear(cv2.resize(thumbnail, region.shape[1::-1]), region, opacity, 1 - opacity)
    return result


def _draw_ellipse_mask(rows: slice, columns: slice, region: ImageArray, box: Box, radius_ratio: float) -> FloatArray:
    """Return a mask for `region`, which is at `rows` and `columns` of its image.

    It is 1 within `radius_ratio` times the ellipse inscribed in `box`, and fades to 0 just outside.
    """
    x = (columns.start + np.arange(region.shape[1]) + 0.5 - box.x0) * 2 / box.width - 1
    y = (rows.start + np.arange(region.shape[0]) + 0.5 - box.y0) * 2 / box.height - 1
    radii = np.hypot(x, y[:, None], dtype=np.float32)
    mask: FloatArray = np.clip(1 - (radii - radius_ratio) / (_FEATHER_RADIUS_RATIO - _OPAQUE_RADIUS_RATIO), 0, 1)
    return mask


def _extend_beyond_edges(box: Box, width: int, height: int) -> Box:
    """Reflect `box` in each edge of a `width` x `height` image that clips it, since the head continues there."""
    return Box(
        box.x0 - box.width if box.x0 < 1 else box.x0,
        box.y0 - box.height if box.y0 < 1 else box.y0,
        box.x1 + box.width if box.x1 > width - 1 else box.x1,
        box.y1 + box.height if box.y1 > height - 1 else box.y1,
    )


def obscure_other_faces(pixels: ImageArray, visible_box: Box, other_boxes: Iterable[Box]) -> ImageArray:
    """Return a copy of `pixels` with `other_boxes` obscured.

    `visible_box` is never covered, and the rest of that head only where another face itself overlaps it.
    """
    other_boxes = [box for box in other_boxes if box.area]
    result = obscure_faces(pixels, other_boxes)
    rows, columns = get_box_slices(visible_box, (_FEATHER_RADIUS_RATIO - 1) / 2)
    head_region = pixels[rows, columns]
    if not (head_region.size and visible_box.area):
        return result
    visibility = _draw_ellipse_mask(rows, columns, head_region, visible_box, _OPAQUE_RADIUS_RATIO)
    for box in other_boxes:
        face_box = _extend_beyond_edges(box, result.shape[1], result.shape[0])
        visibility *= 1 - _draw_ellipse_mask(rows, columns, head_region, face_box, 1)
    result[rows, columns] = cv2.blendLinear(head_region, result[rows, columns], visibility, 1 - visibility)
    visible_region = get_box_slices(visible_box, 0)
    result[visible_region] = pixels[visible_region]
    return result


def encode_image(
    pixels: ImageArray, buffer: io.BytesIO, image_format: str, description: str = "", **options: Any
) -> None:
    """Encode an image, without any of its source's metadata.

    Args:
        pixels: the image.
        buffer: the destination. It is not a file, because Pillow does not report a full disk on its last write.
        image_format: a Pillow format name, such as "JPEG".
        description: the EXIF image description, if any.
        options: passed to Pillow's `save`.

    Raises:
        PictureError: if `image_format` cannot store the image or `description`.
    """
    if description:
        if image_format not in _EXIF_FORMATS:
            raise PictureError(f"A {image_format} file cannot be marked as altered; save it as PNG or JPEG.")
        options["exif"] = Image.Exif()
        options["exif"][ExifTags.Base.ImageDescription] = description
    if image_format != "TIFF":
        options |= {"quality": 92, "compress_level": 1}
    try:
        Image.fromarray(pixels).save(buffer, image_format, **options)
    except (ValueError, OSError) as error:
        raise PictureError(f"This image cannot be saved as {image_format} ({error}); save it as PNG.") from error


def get_image_format(path: StrPath) -> str:
    """Return the Pillow format name for the extension of `path`. Raises `PictureError` if it is unsupported."""
    image_format = Image.registered_extensions().get(Path(path).suffix.lower())
    if image_format is None or image_format not in IMAGE_FORMATS:
        raise PictureError(f"{path} does not have an image extension; end it in .png or .jpg.")
    return image_format


def save_image(
    pixels: ImageArray,
    path: StrPath,
    description: str = "",
    *,
    icc_profile: bytes | None = None,
    extra_frames: Sequence[ImageArray] = (),
    durations_seconds: Sequence[float] = (),
) -> None:
    """Write an image atomically.

    Args:
        pixels: the image, or its first page or frame.
        path: the destination, whose extension selects the format.
        description: the EXIF image description, if any.
        icc_profile: the colour profile to embed, usually the source's `LazyImage.icc_profile`.
        extra_frames: the pages or frames after the first.
        durations_seconds: the duration of every frame, which makes the file an animation.
    """
    options: dict[str, Any] = {"icc_profile": icc_profile} if icc_profile else {}
    if extra_frames:
        options |= {"save_all": True, "append_images": [Image.fromarray(frame) for frame in extra_frames]}
    if durations_seconds:
        options |= {"duration": [round(1000 * duration) for duration in durations_seconds], "loop": 0}
    buffer = io.BytesIO()
    encode_image(pixels, buffer, get_image_format(path), description, **options)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())
