"""The occluded pixels of each face at the image's resolution, from segmentation or from the user's mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from mien.arrays import BoolArray, FloatArray, ImageArray
from mien.detection.base import Detection
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import SimilarityTransform
from mien.io.crops import warp_crop
from mien.io.images import LazyImage
from mien.preprocessing.occlusion import SEGMENTER_ALIGNMENT, segment_occlusion

type Window = tuple[slice, slice]

_WINDOW_RADIUS_MM = 125
# Width and height.
_SUNGLASSES_SIZE_MM = np.array([145, 55])
_FACE_MASK_SIZE_MM = np.array([150, 120])

_STRAP_ALIGNMENT = AlignmentTemplate.from_extent(220, 220)  # one pixel per millimetre
_MAX_STRAP_WIDTH_MM = 7
_MIN_STRAP_LENGTH_MM = 9
_MAX_STRAP_LENGTH_MM = 40
_MIN_STRAP_CONTRAST = 0.2  # the logarithm of a brightness ratio
_EYE_CLEARANCE_MM = 24


@dataclass(frozen=True, slots=True)
class Hole:
    """The occluded region of one face.

    Attributes:
        face: the detection.
        window: the rows and columns of the image around the head.
        hidden: true at every occluded pixel in `window`, including those of other faces.
        mask: true at the occluded pixels in `window` that belong to this face.
    """

    face: Detection
    window: Window
    hidden: BoolArray
    mask: BoolArray

    @property
    def crop_transform(self) -> SimilarityTransform:
        """The head's crop transform, in the pixels of `window`."""
        return translate_to_window(self.face.head.crop_transform, self.window)


def translate_to_window(transform: SimilarityTransform, window: Window) -> SimilarityTransform:
    """Return `transform` with its target relative to the top-left corner of `window`."""
    return SimilarityTransform(transform.scale, transform.centre - complex(window[1].start, window[0].start))


def detect_hole(image: LazyImage, face: Detection, device: str = "cpu") -> Hole | None:
    """Segment the occlusion of `face` in `image`, on `device`. Return None if the face is unoccluded."""
    transform = face.head.crop_transform
    crop = warp_crop(image, SEGMENTER_ALIGNMENT, transform)
    occlusion = segment_occlusion(crop, SEGMENTER_ALIGNMENT.to_crop(face.landmarks, transform), device)
    if not occlusion.any():
        occlusion = _draw_typical_occlusion(face)
    if not occlusion.any():
        return None
    window = _get_head_window(transform, image.height, image.width)
    window_size = tuple(axis.stop - axis.start for axis in window)
    window_transform = translate_to_window(transform, window)
    smoothed = cv2.GaussianBlur(occlusion.astype(np.float32), (0, 0), 1)
    hidden = SEGMENTER_ALIGNMENT.unwarp(smoothed, window_transform, window_size, cv2.BORDER_CONSTANT) > 0.5
    if "mouth" in face.conditions.covered:
        straps = segment_straps(
            warp_crop(image, _STRAP_ALIGNMENT, transform),
            cv2.resize(smoothed, (_STRAP_ALIGNMENT.size, _STRAP_ALIGNMENT.size)) > 0.5,
            _STRAP_ALIGNMENT.to_crop(face.landmarks[:2], transform),
        ).astype(np.float32)
        hidden |= _STRAP_ALIGNMENT.unwarp(straps, window_transform, window_size, cv2.BORDER_CONSTANT) > 0.5
    return Hole(face, window, hidden, hidden) if hidden.any() else None


def _draw_typical_occlusion(face: Detection) -> BoolArray:
    """Draw an ellipse for each occlusion that the refiner reports on `face`, for when the segmenter finds none."""
    mask = np.zeros((SEGMENTER_ALIGNMENT.size, SEGMENTER_ALIGNMENT.size), np.uint8)
    landmarks = SEGMENTER_ALIGNMENT.to_crop(face.landmarks, face.head.crop_transform)
    pixels_per_mm = abs(SEGMENTER_ALIGNMENT.transform.scale)
    for probability, points, size_mm in (
        (face.conditions.eyes_hidden, landmarks[:2], _SUNGLASSES_SIZE_MM),
        (face.conditions.mouth_hidden, landmarks[3:], _FACE_MASK_SIZE_MM),
    ):
        if face.confidence * probability > 0.5:  # a false positive also appears occluded
            cv2.ellipse(mask, (points.mean(axis=0).tolist(), (pixels_per_mm * size_mm).tolist(), 0), (1,), cv2.FILLED)
    return mask > 0


def segment_straps(crop: ImageArray, mask: BoolArray, eyes: FloatArray) -> BoolArray:
    """Find a face mask's straps, which are too thin for the segmenter: lines from the face mask towards the ears.

    Args:
        crop: the head, at one pixel per millimetre.
        mask: true on the face mask.
        eyes: (2, 2) pixels.
    """
    median = cv2.medianBlur(crop, 2 * _MAX_STRAP_WIDTH_MM + 1).astype(np.float32)
    contrast = np.log((crop + np.float32(30)) / (median + 30))
    distances = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)
    y, x = np.indices(mask.shape)
    eye_y = eyes[:, 1].mean()
    search_region = (x < eyes[:, 0].min() - _EYE_CLEARANCE_MM / 2) | (x > eyes[:, 0].max() + _EYE_CLEARANCE_MM / 2)
    search_region &= np.min([np.hypot(x - eye[0], y - eye[1]) for eye in eyes], axis=0) > _EYE_CLEARANCE_MM
    search_region &= (y > eye_y - 15) & (y < eye_y + 75) & (distances > 0) & (distances < _MAX_STRAP_LENGTH_MM)
    straps = np.zeros(mask.shape, np.uint8)
    for candidates in (contrast.max(axis=2) > _MIN_STRAP_CONTRAST, contrast.min(axis=2) < -_MIN_STRAP_CONTRAST):
        label_count, labels = cv2.connectedComponents((candidates & search_region).view(np.uint8))
        adjacent_labels = np.intersect1d(labels[distances < 4], np.arange(1, label_count))
        for label in adjacent_labels:
            component = labels == label
            if distances[component].max() >= _MIN_STRAP_LENGTH_MM:
                straps[component] = 1
    return np.asarray(cv2.dilate(straps, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))) > 0)


def split_mask(mask: BoolArray, faces: Sequence[Detection]) -> list[Hole]:
    """Assign each true pixel of `mask` to the nearest of the `faces` whose windows contain it."""
    windows = [_get_head_window(face.head.crop_transform, *mask.shape) for face in faces]
    face_indices = np.full(mask.shape, -1, np.int16)
    min_distances = np.full(mask.shape, np.inf, np.float16)
    for index, (face, window) in enumerate(zip(faces, windows, strict=True)):
        rows, columns = np.nonzero(mask[window])
        transform = translate_to_window(face.head.crop_transform, window)
        distances_mm = np.abs(columns + 1j * rows - transform.centre) / abs(transform.scale)
        is_nearer = distances_mm < min_distances[window][rows, columns]
        assigned = (rows[is_nearer], columns[is_nearer])
        face_indices[window][assigned] = index
        min_distances[window][assigned] = distances_mm[is_nearer]
    holes = [
        Hole(faces[index], window, mask[window], face_indices[window] == index) for index, window in enumerate(windows)
    ]
    return [hole for hole in holes if hole.mask.any()]


def _get_head_window(transform: SimilarityTransform, height: int, width: int) -> Window:
    """Return the window around the head at `transform`, clipped to an image of `height` and `width`."""
    radius = _WINDOW_RADIUS_MM * abs(transform.scale)
    offsets = np.array([-radius, radius + 1])
    rows = np.clip(transform.centre.imag + offsets, 0, height).astype(int)
    columns = np.clip(transform.centre.real + offsets, 0, width).astype(int)
    return slice(*rows.tolist()), slice(*columns.tolist())
