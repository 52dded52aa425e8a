"""Baselines for face inpainting, and its error measure."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from sklearn.linear_model import RidgeCV

from mien.arrays import BoolArray, ImageArray

type Inpainter = Callable[[ImageArray, BoolArray], ImageArray]
"""Takes an RGB image and a mask of its hole, and returns the filled image."""
type Window = tuple[slice, slice]


def inpaint_telea(occluded: ImageArray, mask: BoolArray) -> ImageArray:
    """Fill `mask` in `occluded` by Telea's fast marching method, which has no face model."""
    return cv2.inpaint(occluded, mask.astype(np.uint8), 3, cv2.INPAINT_TELEA)


def fit_baselines(training: ImageArray, mask: BoolArray, face: Window) -> dict[str, Inpainter]:
    """Fit the mean face and a ridge regression (penalty by leave-one-out) on `training`, to fill `mask` from `face`."""
    is_visible = np.zeros_like(mask)
    is_visible[face] = ~mask[face]

    def flatten_pixels(images: ImageArray, pixel_mask: BoolArray) -> ImageArray:
        return images[:, pixel_mask].reshape(len(images), -1).astype(np.float32) / 255

    inputs = flatten_pixels(training, is_visible)
    targets = flatten_pixels(training, mask)
    # The samples span a low-dimensional subspace, in which the same regression is much cheaper.
    input_mean = inputs.mean(axis=0)
    inputs -= input_mean
    eigenvalues, eigenvectors = (part[..., 1:] for part in np.linalg.eigh((inputs @ inputs.T).astype(float)))
    singular_values = np.sqrt(np.maximum(eigenvalues, 1e-3))
    ridge = RidgeCV(np.logspace(0, 4, 9)).fit(eigenvectors * singular_values, targets)

    def regress(occluded: ImageArray) -> ImageArray:
        offsets = flatten_pixels(occluded[None], is_visible) - input_mean
        return np.asarray(ridge.predict(offsets @ inputs.T @ eigenvectors / singular_values))

    def fill_mask(predict: Callable[[ImageArray], ImageArray], occluded: ImageArray, _: BoolArray) -> ImageArray:
        result = occluded.copy()
        result[mask] = np.rint(255 * predict(occluded).clip(0, 1)).reshape(-1, 3)
        return result

    mean = targets.mean(axis=0)
    return {"mean face": partial(fill_mask, lambda _: mean), "ridge regression": partial(fill_mask, regress)}


def compute_psnr(original: ImageArray, restored: ImageArray, mask: BoolArray) -> float:
    """Return the peak signal-to-noise ratio in dB between `original` and `restored`, inside `mask`."""
    return float(cv2.PSNR(original[mask], restored[mask]))
