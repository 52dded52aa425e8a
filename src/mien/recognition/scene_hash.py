"""A perceptual hash of the area around a face, which identifies the photograph and not the person.

The area is aligned by the face's landmarks, so the hash is stable under recompression, scaling, cropping, rotation,
mirroring and changes of tone. The face itself is masked out: none of its pixels contributes.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from mien.arrays import BoolArray, FloatArray, ImageArray
from mien.errors import PictureError
from mien.geometry.alignment import AlignmentTemplate
from mien.geometry.head import fit_head
from mien.io.images import LazyImage

_GRID_SIZE = 32
SCENE_HASH_BYTES = 2 * _GRID_SIZE**2 // 8
"""Two bit planes: the sign of each cell's local contrast, and whether the cell has any."""
# benchmarks/scene_hash.py on the CMU+MIT scenes set the parameters and these thresholds: different photographs
# correlate under 0.6, and four in five edited copies at 0.9 or more.
RELATED_SCENE_CORRELATION = 0.6
"""Enough where a file's name or a face's embedding also says that two faces are one."""
SAME_SCENE_CORRELATION = 0.8
"""Enough to block a face if the file of the forgotten one has disappeared."""
CERTAIN_SCENE_CORRELATION = 0.9
"""Enough by itself to block a face, or to give it a name."""

_EXTENT_MM = 320
_FACE_HALF_WIDTH_MM = 80
_FACE_HALF_HEIGHT_MM = 100
_PIXELS_PER_CELL = 2
_FINE_SIGMA_CELLS = 0.7
_COARSE_SIGMA_CELLS = 1.5
_MIN_CONTRAST_RATIO = 0.03  # of the area's standard deviation
_MIN_CONTRAST_LEVELS = 0.15
_MAX_PADDING_DIFFERENCE_LEVELS = 0.3
_MIN_COMMON_CELLS = 100

_ALIGNMENT = AlignmentTemplate.from_extent(_GRID_SIZE * _PIXELS_PER_CELL, _EXTENT_MM)
_OFFSETS_MM = (np.arange(_GRID_SIZE) - (_GRID_SIZE - 1) / 2) * _EXTENT_MM / _GRID_SIZE
_IS_OUTSIDE_FACE = np.hypot(_OFFSETS_MM / _FACE_HALF_WIDTH_MM, _OFFSETS_MM[:, None] / _FACE_HALF_HEIGHT_MM) > 1


def compute_scene_hash(crop: ImageArray, landmarks: FloatArray) -> bytes:
    """Return the hash of the area around the face at the (5, 2) `landmarks` in its loose RGB `crop`."""
    gray = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY).astype(np.float32)
    layers = np.dstack([gray, np.pad(_find_unpadded_area(gray)[1:-1, 1:-1], 1).astype(np.float32)])
    aligned = _ALIGNMENT.warp(layers, fit_head(landmarks).crop_transform)
    cells = cv2.resize(aligned, (_GRID_SIZE, _GRID_SIZE), interpolation=cv2.INTER_AREA)
    levels = np.asarray(cells[..., 0], np.float32)
    is_usable = _IS_OUTSIDE_FACE & (cells[..., 1] > 0.5)
    contrast = _blur_masked(levels, is_usable, _FINE_SIGMA_CELLS) - _blur_masked(levels, is_usable, _COARSE_SIGMA_CELLS)
    spread = levels[is_usable].std() if is_usable.any() else 0
    has_contrast = is_usable & (np.abs(contrast) > max(_MIN_CONTRAST_RATIO * spread, _MIN_CONTRAST_LEVELS))
    return np.packbits([has_contrast & (contrast > 0), has_contrast]).tobytes()


def hash_stored_crop(jpeg: bytes, landmarks: FloatArray) -> bytes | None:
    """Return the hash of the face at `landmarks`, which may be flat, in the crop `jpeg`, or None if corrupt."""
    try:
        return compute_scene_hash(LazyImage(jpeg).pixels, landmarks.reshape(5, 2))
    except PictureError, ValueError, ArithmeticError, cv2.error:  # `forget` must work even in a corrupt gallery
        return None


def correlate_scene_hashes(row_hashes: Sequence[bytes | None], column_hashes: Sequence[bytes | None]) -> FloatArray:
    """Return the correlation, in [-1, 1], of each of `row_hashes` with each of `column_hashes` or its mirror image.

    It is NaN where a hash is None, or where the two have too few cells with contrast in common to be compared.
    """
    rows = _decode_hashes(row_hashes)
    columns = _decode_hashes(column_hashes).reshape(-1, _GRID_SIZE**2).T
    correlations = []
    for grids in (rows, rows[..., ::-1]):
        signs = grids.reshape(-1, _GRID_SIZE**2)
        common_counts = np.abs(signs) @ np.abs(columns)
        correlations.append(signs @ columns / np.where(common_counts < _MIN_COMMON_CELLS, np.nan, common_counts))
    return np.asarray(np.fmax(*correlations), np.float32)


def _decode_hashes(scene_hashes: Sequence[bytes | None]) -> FloatArray:
    """Return one grid of -1, 0 and 1 for each of `scene_hashes`. That of a missing or malformed hash is all 0."""
    empty_hash = bytes(SCENE_HASH_BYTES)
    content = b"".join(value if value and len(value) == SCENE_HASH_BYTES else empty_hash for value in scene_hashes)
    planes = np.unpackbits(np.frombuffer(content, np.uint8)).reshape(-1, 2, _GRID_SIZE, _GRID_SIZE).astype(np.float32)
    return (2 * planes[:, 0] - 1) * planes[:, 1]


def _blur_masked(levels: FloatArray, mask: BoolArray, sigma: float) -> FloatArray:
    """Return the Gaussian mean, with `sigma`, of the `levels` that `mask` selects."""
    weights = mask.astype(np.float32)
    total_weights = cv2.GaussianBlur(weights, (0, 0), sigma, borderType=cv2.BORDER_CONSTANT)
    totals = cv2.GaussianBlur(levels * weights, (0, 0), sigma, borderType=cv2.BORDER_CONSTANT)
    return np.asarray(totals / np.maximum(total_weights, 1e-6))


def _find_unpadded_area(gray: FloatArray) -> BoolArray:
    """Return the mask of the crop `gray` without the outer rows and columns that replicate the image's border."""
    masks = []
    for lines in (gray, gray.T):
        differences = np.abs(np.diff(lines, axis=0, append=lines[-1:])).mean(axis=1)
        has_changed = differences > _MAX_PADDING_DIFFERENCE_LEVELS
        masks.append(np.logical_or.accumulate(has_changed) & np.logical_or.accumulate(has_changed[::-1])[::-1])
    return np.logical_and.outer(*masks)
