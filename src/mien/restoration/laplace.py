"""Harmonic inpainting: interpolation of a hole from its boundary, by Laplace's equation."""

import cv2
import numpy as np

from mien.arrays import BoolArray, FloatArray, ImageArray

_JACOBI_KERNEL = np.array([[1, 2, 1], [2, 0, 2], [1, 2, 1]], np.float32) / 12
_ITERATIONS_PER_LEVEL = 6


def inpaint_laplace(values: FloatArray, hole: BoolArray, decay_length: float = np.inf) -> FloatArray:
    """Fill a hole by diffusion. A few Jacobi iterations at each pyramid level approximate the exact solution.

    Args:
        values: (height, width, 3) float32.
        hole: (height, width), true at the pixels to fill.
        decay_length: the filled values decay to zero over this many pixels from the boundary.
    """
    known = cv2.cvtColor((~hole).astype(np.float32), cv2.COLOR_GRAY2RGB)
    return _solve_level(values * known, known, decay_length)


def _solve_level(premultiplied: ImageArray, known: ImageArray, decay_length: float) -> FloatArray:
    """Solve one level from values `premultiplied` by each pixel's `known` fraction, starting from the coarser level."""
    height, width = known.shape[:2]
    if max(height, width) <= 2:
        return np.full_like(premultiplied, premultiplied.sum(axis=(0, 1)) / (known.sum(axis=(0, 1)) + 1e-9))
    coarse_size = ((width + 1) // 2, (height + 1) // 2)
    coarse_values = cv2.resize(premultiplied, coarse_size, interpolation=cv2.INTER_AREA)
    coarse_known = cv2.resize(known, coarse_size, interpolation=cv2.INTER_AREA)
    gain = 1 / np.maximum(coarse_known, 0.5)  # a pixel that is half known counts as known
    coarse_solution = _solve_level(coarse_values * gain, coarse_known * gain, decay_length / 2)
    solution: ImageArray = cv2.resize(coarse_solution, (width, height))
    diffusion_weights = (1 - known) / np.float32(1 + (0.6 / decay_length) ** 2)
    for _ in range(_ITERATIONS_PER_LEVEL):
        solution = cv2.filter2D(solution, -1, _JACOBI_KERNEL, borderType=cv2.BORDER_REPLICATE)
        solution *= diffusion_weights
        solution += premultiplied
    return np.asarray(solution, np.float32)
