"""Cropping aligned faces from an image that may be decoded at a reduced scale."""

from mien.arrays import ImageArray
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import SimilarityTransform
from mien.io.images import LazyImage

_MIN_PIXELS_PER_MILLIMETRE = 0.3  # an image decoded at a lower resolution on the face is decoded again


def compute_decode_scale(transform: SimilarityTransform) -> float:
    """Return the minimum decode scale at which the head at `transform` has sufficient resolution."""
    return _MIN_PIXELS_PER_MILLIMETRE / abs(transform.scale)


def get_decoded_pixels(image: LazyImage, transform: SimilarityTransform) -> tuple[ImageArray, int]:
    """Return the best already decoded pixels of `image` for the head at `transform`, and their reduction factor."""
    return image.decode_at_scale(min(compute_decode_scale(transform), image.decoded_scale))


def warp_crop(
    image: LazyImage, alignment: AlignmentTemplate, transform: SimilarityTransform, *, use_decoded: bool = False
) -> ImageArray:
    """Return an aligned crop of one head.

    Args:
        image: the source image.
        alignment: the crop's size and layout.
        transform: from head coordinates to the full-size image.
        use_decoded: sample the pixels that are already decoded, even if their resolution is insufficient.
    """
    if use_decoded:
        pixels, factor = get_decoded_pixels(image, transform)
    else:
        pixels, factor = image.decode_at_scale(compute_decode_scale(transform))
    center = (transform.centre + 0.5 + 0.5j) / factor - (0.5 + 0.5j)
    return alignment.warp(pixels, SimilarityTransform(transform.scale / factor, center))
