"""Rotating an image by quarter turns."""

import cv2

from mien.arrays import ImageArray

_ROTATION_CODES = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


def rotate_image(pixels: ImageArray, quarter_turns: int) -> ImageArray:
    """Return `pixels` after 0 to 3 anticlockwise `quarter_turns`. Copying the result of `np.rot90` is far slower."""
    return cv2.rotate(pixels, _ROTATION_CODES[quarter_turns]) if quarter_turns else pixels
