"""Alignment templates: the similarity warp between an image and an upright, square crop of a head."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.geometry.head import MEAN_LANDMARKS, SimilarityTransform, as_complex, as_points

_MAX_SUPERSAMPLING = 6


@dataclass(frozen=True, slots=True)
class AlignmentTemplate:
    """A square crop of a head. In every method, `head` maps head coordinates to the image's pixels.

    Attributes:
        size: the crop's width and height in pixels.
        transform: from head coordinates to the crop's pixels.
    """

    size: int
    transform: SimilarityTransform

    @classmethod
    def from_extent(cls, size: int, millimetres: float) -> Self:
        """Create a crop of `size` pixels that spans `millimetres` and is centred on the head."""
        centre = (size - 1) / 2
        return cls(size, SimilarityTransform(size / millimetres, complex(centre, centre)))

    @classmethod
    def from_landmarks(cls, size: int, landmarks: FloatArray) -> Self:
        """Create a crop of `size` pixels in which the mean head's landmarks best match (5, 2) `landmarks`."""
        return cls(size, SimilarityTransform.fit(as_complex(MEAN_LANDMARKS), as_complex(landmarks)))

    def get_crop_to_image(self, head: SimilarityTransform) -> tuple[complex, complex]:
        """Return (step, origin) for `head`, such that image pixel = step * crop pixel + origin."""
        step = head.scale / self.transform.scale
        return step, head.centre - step * self.transform.centre

    def to_image(self, points: FloatArray, head: SimilarityTransform) -> FloatArray:
        """Map (..., 2) `points` from the crop of `head` to the image."""
        step, origin = self.get_crop_to_image(head)
        return as_points(step * as_complex(points) + origin)

    def to_crop(self, points: FloatArray, head: SimilarityTransform) -> FloatArray:
        """Map (..., 2) `points` from the image to the crop of `head`."""
        step, origin = self.get_crop_to_image(head)
        return as_points((as_complex(points) - origin) / step)

    def warp(self, pixels: ImageArray, head: SimilarityTransform) -> ImageArray:
        """Return the crop of `head` from the image `pixels`, whose border is replicated."""
        step, origin = self.get_crop_to_image(head)
        # Supersampling keeps a large face's noise and detail from aliasing.
        factor = max(1, int(min(abs(step) + 0.6, _MAX_SUPERSAMPLING)))
        origin -= step * (1 + 1j) * (factor - 1) / (2 * factor)
        matrix = _build_affine_matrix(step / factor, origin)
        size = self.size * factor
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        crop = cv2.warpAffine(pixels, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)
        return crop if factor == 1 else cv2.resize(crop, (self.size, self.size), interpolation=cv2.INTER_AREA)

    def unwarp(self, crop: ImageArray, head: SimilarityTransform, size: tuple[int, ...], border: int) -> ImageArray:
        """Warp the `crop` of `head` back to an image of `size` (height, width), with OpenCV border mode `border`."""
        matrix = _build_affine_matrix(*self.get_crop_to_image(head))
        return cv2.warpAffine(crop, matrix, size[1::-1], flags=cv2.INTER_CUBIC, borderMode=border)


def _build_affine_matrix(step: complex, origin: complex) -> FloatArray:
    """Return the (2, 3) matrix of z -> `step` * z + `origin`."""
    return np.array([[step.real, -step.imag, origin.real], [step.imag, step.real, origin.imag]])
