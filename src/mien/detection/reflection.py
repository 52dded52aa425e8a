"""Strips along an image's edges, each joined to its reflection, in which a face that the edge halves is whole."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mien.arrays import BoolArray, FloatArray, ImageArray
from mien.detection.tiling import rescale_image
from mien.io.images import LazyImage
from mien.types import Box

_STRIP_DEPTH_RATIO = 5  # times `min_face`: a strip holds half of a face of up to 10 times that size
_PYRAMID_FACTOR = 4


@dataclass(frozen=True)
class ReflectedStrip:
    """The pixels along one edge of a source image, padded beyond that edge by reflection.

    Attributes:
        image: the strip and its reflection. The edge is its centre line.
        axis: the axis perpendicular to the edge: 0 for x, 1 for y.
        origin: the (x, y) of the top-left corner of `image` in the source.
        scale: the (x, y) size of one pixel of `image` in the source.
    """

    image: LazyImage
    axis: int
    origin: FloatArray
    scale: FloatArray

    def is_on_edge(self, boxes: FloatArray) -> BoolArray:
        """Return a mask of the (n, 4) `boxes` in `image` that the edge crosses."""
        edge = (self.image.width, self.image.height)[self.axis] / 2
        return (boxes[:, self.axis] < edge) & (edge < boxes[:, self.axis + 2])

    def to_source_corners(self, box: Box) -> list[float]:
        """Return the unclipped x0, y0, x1, y1 in the source of the smallest symmetric box that contains `box`."""
        corners = np.reshape(box, (2, 2)).astype(float)
        edge = (self.image.width, self.image.height)[self.axis] / 2
        radius = np.abs(corners[:, self.axis] - edge).max()
        corners[:, self.axis] = (edge - radius, edge + radius)
        return list(map(float, (self.origin + corners * self.scale).ravel()))


def iterate_reflected_strips(image: LazyImage, min_face: float) -> Iterator[ReflectedStrip]:
    """Yield the four strips of `image` at each scale needed for faces of `min_face` pixels or more."""
    pixels = image.pixels
    while min(pixels.shape[:2]) >= min_face:
        depth = round(_STRIP_DEPTH_RATIO * min_face)
        scale = np.divide((image.width, image.height), pixels.shape[1::-1])
        for axis in (0, 1):
            yield from _reflect_edges(pixels, axis, depth, scale)
        pixels = rescale_image(pixels, 1 / _PYRAMID_FACTOR)


def _reflect_edges(pixels: ImageArray, axis: int, depth: int, scale: FloatArray) -> Iterator[ReflectedStrip]:
    """Yield the strips of up to `depth` pixels at both ends of `axis`. `scale` maps `pixels` to the source."""
    array_axis = 1 - axis
    length = pixels.shape[array_axis]
    depth = min(depth, length)
    inward = np.arange(depth)
    for edge, indices in ((0, np.r_[inward[::-1], inward]), (length, length - 1 - np.r_[inward[::-1], inward])):
        origin = np.zeros(2)
        origin[axis] = edge - depth
        yield ReflectedStrip(LazyImage(pixels.take(indices, array_axis)), axis, origin * scale, scale)
