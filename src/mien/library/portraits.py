"""Portraits for display. A face in a file is cut from that file, because its stored crop has bystanders obscured."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image

from mien.errors import MienError, NotFoundError
from mien.io.drawing import encode_image
from mien.io.images import LazyImage
from mien.library.library import Library
from mien.library.previews import brighten_if_dark, read_video_frame
from mien.types import Box

_PORTRAIT_SIZE = 320
_HEAD_TO_BOX_RATIO = 1.7
_STORED_CROP_MARGIN_RATIO = 0.1  # trimming this from each side of a stored crop leaves about the same framing
_MAX_CANDIDATE_FACES = 100


def create_face_portrait(library: Library, face_id: int) -> bytes:
    """Return a square JPEG of the face `face_id` in `library`, brightened if it is dark.

    A visit, or a face whose file is unavailable, is shown from its stored crop.
    """
    face = library.face(face_id)
    if face.photo is not None:
        with suppress(MienError, OSError):
            path = library.path(face.photo)
            image = LazyImage(path) if face.moment is None else read_video_frame(path, face.moment)
            return _encode_region(image, _get_head_square(face.box, image))
    return _trim_stored_crop(library.get_original_crop(face_id))


def create_person_portrait(library: Library, name: str) -> bytes:
    """Return a square JPEG of the person `name` in `library`.

    It shows a face that a user confirmed or enrolled, never one that was only recognised and may be someone else's.

    Raises:
        NotFoundError: if there is no such person, or they have no such face.
    """
    for face in library.faces(name=name, limit=_MAX_CANDIDATE_FACES):
        if face.is_confirmed and face.photo is not None:
            return create_face_portrait(library, face.id)
    enrolled_faces = library.gallery.faces(name, limit=_MAX_CANDIDATE_FACES)
    if not enrolled_faces:
        raise NotFoundError(f"{name!r} has no enrolled face; enrol an image of them.")
    best_face = max(enrolled_faces, key=lambda face: face.quality)
    return _trim_stored_crop(library.gallery.crop(best_face.id))


def _get_head_square(box: Box, image: LazyImage) -> Box:
    """Return the square around the face at `box`, moved and reduced as far as needed to lie within `image`."""
    side = min(_HEAD_TO_BOX_RATIO * max(box.width, box.height), image.width, image.height)
    x0 = float(np.clip((box.x0 + box.x1 - side) / 2, 0, image.width - side))
    y0 = float(np.clip((box.y0 + box.y1 - side) / 2, 0, image.height - side))
    return Box(x0, y0, x0 + side, y0 + side)


def _trim_stored_crop(jpeg: bytes) -> bytes:
    image = LazyImage(jpeg)
    margin = _STORED_CROP_MARGIN_RATIO * image.width
    return _encode_region(image, Box(margin, margin, image.width - margin, image.height - margin))


def _encode_region(image: LazyImage, square: Box) -> bytes:
    """Return `square` of `image` as a JPEG of at most `_PORTRAIT_SIZE` pixels a side, brightened if it is dark."""
    pixels, factor = image.decode_at_scale(_PORTRAIT_SIZE / square.width)
    x0, y0, x1, y1 = (round(edge / factor) for edge in square)
    portrait = Image.fromarray(pixels[y0:y1, x0:x1])
    portrait.thumbnail((_PORTRAIT_SIZE, _PORTRAIT_SIZE))
    buffer = io.BytesIO()
    encode_image(np.asarray(portrait), buffer, "JPEG", icc_profile=image.icc_profile)
    return brighten_if_dark(buffer.getvalue())
