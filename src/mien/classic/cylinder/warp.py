"""The head as an upright cylinder (Noh, Hong and Ko): yaw estimation from one image, and frontalization."""

from dataclasses import dataclass
from typing import Literal, Self

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import MEAN_LANDMARKS, Head, SimilarityTransform, as_complex, build_rotation_matrix

WarpMode = Literal["none", "yaw", "pitch"]
"""`pitch` applies the yaw warp and then, if the pitch is positive, the pitch warp."""

HEAD_RADIUS_MM = 76.0
"""Half the width of ICT-FaceKit's mean head."""
# The eyes lie on the cylinder, so their midpoint is this far in front of its axis.
_EYE_OFFSET_MM = float(np.sqrt(HEAD_RADIUS_MM**2 - MEAN_LANDMARKS[0, 0] ** 2))
_AXIS_POINT = np.array([0, 0, MEAN_LANDMARKS[0, 2] + _EYE_OFFSET_MM])


def estimate_yaw(offset: float, radius: float) -> float:
    """Return the yaw in degrees of an eye midpoint that lies `radius` from the axis, and `offset` to its right."""
    return float(np.degrees(np.arcsin(np.clip(offset / radius, -1, 1))))


@dataclass(frozen=True, slots=True)
class Cylinder:
    """A head modelled as a cylinder. Create one with `from_landmarks`.

    Attributes:
        axis: the image position of the axis at the height of the face's centre, with the head's scale and roll.
        yaw, pitch: in degrees.
    """

    axis: SimilarityTransform
    yaw: float
    pitch: float

    @classmethod
    def from_landmarks(cls, landmarks: FloatArray, head: Head) -> Self:
        """Locate the cylinder from (5, 2) `landmarks` and the `head` fitted to them.

        A detector's box cannot locate the axis, since it is centred on the face and not on the head.
        """
        scale = head.transform.scale
        upright = (as_complex(landmarks) - head.transform.centre) / scale
        axis_x = (build_rotation_matrix(head.yaw, 0) @ _AXIS_POINT)[0]
        axis_y = upright[[0, 1, 3, 4]].imag.mean() - MEAN_LANDMARKS[[0, 3], 1].mean()
        axis = SimilarityTransform(scale, head.transform.centre + scale * complex(axis_x, axis_y))
        return cls(axis, estimate_yaw(upright[:2].real.mean() - axis_x, _EYE_OFFSET_MM), head.pitch)

    @property
    def face_transform(self) -> SimilarityTransform:
        """`axis`, translated sideways to the eyes' midpoint."""
        eye_offset = _EYE_OFFSET_MM * float(np.sin(np.radians(self.yaw)))
        return SimilarityTransform(self.axis.scale, self.axis.centre + eye_offset * self.axis.scale)

    def get_warp_angles(self, warp: WarpMode) -> tuple[float, float]:
        """Return the yaw and the pitch that the mode `warp` compensates."""
        yaw = 0 if warp == "none" else self.yaw
        pitch = max(self.pitch, 0) if warp == "pitch" else 0
        return yaw, pitch


def frontalize_crop(
    crop: ImageArray, alignment: AlignmentTemplate, yaw: float, pitch: float = 0, *, trim: bool = False
) -> ImageArray:
    """Warp a crop to the level, frontal pose. Inverse mapping leaves no holes.

    Args:
        crop: centred on the cylinder's axis.
        alignment: the crop's template.
        yaw, pitch: the head's pose, in degrees.
        trim: make self-occluded columns black. By default they repeat the head's silhouette.
    """
    scale = abs(alignment.transform.scale)
    centre = alignment.transform.centre
    x = (np.arange(alignment.size) - centre.real) / scale
    y = (np.arange(alignment.size) - centre.imag) / scale
    azimuth = np.arcsin(np.clip(x / HEAD_RADIUS_MM, -1, 1))
    source_azimuth = azimuth + np.radians(yaw)
    source_x = HEAD_RADIUS_MM * np.sin(np.clip(source_azimuth, -np.pi / 2, np.pi / 2))
    # Pitch foreshortens the face, and raises a point in proportion to its distance in front of the eyes.
    pitch_radians = np.radians(pitch)
    protrusion = HEAD_RADIUS_MM * np.cos(azimuth) - _EYE_OFFSET_MM
    source_y = y[:, None] * np.cos(pitch_radians) - protrusion * np.sin(pitch_radians)
    source_map = np.stack(np.broadcast_arrays(source_x * scale + centre.real, source_y * scale + centre.imag), axis=-1)
    frontal = cv2.remap(crop, source_map.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    if trim:
        frontal[:, (np.abs(x) > HEAD_RADIUS_MM) | (np.abs(source_azimuth) > np.pi / 2)] = 0
    return frontal
