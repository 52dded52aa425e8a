"""Local tone mapping of a dark image, for viewing. Detection and recognition use `preprocessing.exposure` instead."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray

_THUMBNAIL_SIZE = 256
# Levels are fractions of white.
_TARGET_MEAN = 0.55  # Zero-DCE's mean on the night streets of `benchmarks.enhancement` is 0.56
_TARGET_HIGHLIGHT = 0.78  # limits the gain of a subject on a black background
_TARGET_SUBJECT_HIGHLIGHT = 0.62  # more would wash out a face, and lighten dark skin
_HIGHLIGHT_PERCENTILE = 88
_WHITE_PERCENTILE = 99.9
_STRENGTH_RANGE = (0.3, 0.48)  # the highlight levels at which the correction has full and zero strength
_MIN_WHITE_LEVEL = 0.05
_SHADOW_GAINS = np.geomspace(1, 14, 64)
_MIN_CAST_GAIN = 2  # an image that needs less gain keeps its colour cast
_CHANNEL_GAIN_RANGE = (0.85, 1.3)
_SHADOW_DESATURATION = 0.15  # chroma gets this much less of the shadow gain, as an exponent
_GUIDED_FILTER_SIZE = (25, 25)  # in thumbnail pixels
_GUIDED_FILTER_VARIANCE = 0.005  # a region with more variance is an edge between two illuminations
_MAX_DETAIL_GAIN = 1.6  # a global curve of this much more gain is the limit, so that small highlights are not clipped
_LOCAL_WEIGHT = 0.7  # 0 is a global curve, which flattens textures; 1 keeps all their contrast, and draws halos


@dataclass(frozen=True, slots=True)
class ToneMap:
    """A linear gain that sets the white point, and then Reinhard's curve, which lifts the shadows.

    The curve is a function of each pixel's illumination, so textures keep their contrast and lamps are not clipped.

    Attributes:
        thumbnail: the metered image's grey levels, in 0..1.
        linear_gain: the gain of all pixels.
        shadow_gain: the further gain at black. It falls to 1 at white.
        channel_gains: (3,), the white balance.
    """

    thumbnail: FloatArray
    linear_gain: float
    shadow_gain: float
    channel_gains: FloatArray

    @classmethod
    def fit(cls, pixels: ImageArray, subjects: Sequence[ImageArray] = ()) -> Self:
        """Meter the RGB image `pixels`. The map is the identity if it, or one of the crops `subjects`, is bright."""
        small_pixels = _create_thumbnail(pixels)
        colours = small_pixels / np.float32(255)
        thumbnail = np.asarray(cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY), np.float32)
        subject_highlight = max(map(_measure_highlight, subjects), default=0)
        # A subject's level counts for more, since its target is lower.
        highlight = max(
            _measure_highlight(small_pixels), subject_highlight * _TARGET_HIGHLIGHT / _TARGET_SUBJECT_HIGHLIGHT
        )
        strength = float(np.interp(highlight, _STRENGTH_RANGE, (1, 0)))
        white = max(float(np.percentile(colours.max(axis=2), _WHITE_PERCENTILE)), _MIN_WHITE_LEVEL)
        white = max(white, min(highlight / _TARGET_HIGHLIGHT, 1))
        shadow_gain = _select_shadow_gain(thumbnail / white, highlight / white)
        # Half of a grey-world correction: lamps cause a cast, but the scene may not be grey.
        channel_means = colours.mean(axis=(0, 1)) + 1 / 255
        cast_exponent = strength / 2 if shadow_gain / white > _MIN_CAST_GAIN else 0
        channel_gains = np.clip((channel_means.mean() / channel_means) ** cast_exponent, *_CHANNEL_GAIN_RANGE)
        return cls(thumbnail, white**-strength, shadow_gain**strength, channel_gains)

    @property
    def gains(self) -> FloatArray:
        """The gain at each pixel of `thumbnail`, which also multiplies its noise."""
        return self.linear_gain * _compute_reinhard_gains(self.thumbnail * self.linear_gain, self.shadow_gain)

    def __call__(self, pixels: ImageArray) -> ImageArray:
        """Return a brightened copy of `pixels`, the image that was metered."""
        if self.linear_gain == self.shadow_gain == 1:
            return pixels.copy()
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        levels = np.linspace(0, self.linear_gain, 256, dtype=np.float32)
        gain_table = self.linear_gain * _compute_reinhard_gains(levels, self.shadow_gain)
        max_gain_table = self.linear_gain * _compute_reinhard_gains(levels, _MAX_DETAIL_GAIN * self.shadow_gain)
        gains = cv2.min(cv2.LUT(self._estimate_illumination(grey), gain_table), cv2.LUT(grey, max_gain_table))
        brightened = cv2.merge([cv2.multiply(channel, gains, dtype=cv2.CV_8U) for channel in cv2.split(pixels)])
        saturation = self.shadow_gain**-_SHADOW_DESATURATION
        desaturation = saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114])
        return cv2.transform(brightened, desaturation * self.channel_gains)

    def _estimate_illumination(self, grey: ImageArray) -> ImageArray:
        """Smooth the full-size image `grey` by a guided filter, whose coefficients are fitted on `thumbnail`."""
        means = cv2.blur(self.thumbnail, _GUIDED_FILTER_SIZE)
        variances = np.maximum(cv2.blur(self.thumbnail**2, _GUIDED_FILTER_SIZE) - means**2, 0)
        smoothing = _LOCAL_WEIGHT / (1 + variances * self.linear_gain**2 / _GUIDED_FILTER_VARIANCE)
        slopes, offsets = (
            cv2.resize(cv2.blur(plane, _GUIDED_FILTER_SIZE), grey.shape[::-1])
            for plane in (1 - smoothing, 255 * smoothing * means)
        )
        return cv2.add(cv2.multiply(grey, slopes, dtype=cv2.CV_32F), offsets, dtype=cv2.CV_8U)


def _create_thumbnail(pixels: ImageArray) -> ImageArray:
    """Downscale `pixels` to about `_THUMBNAIL_SIZE`, by an integer factor, which OpenCV averages fastest."""
    height, width = pixels.shape[:2]
    factor = min(max(height, width) // _THUMBNAIL_SIZE + 1, height, width)
    return cv2.resize(pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)


def _compute_reinhard_gains(levels: FloatArray, shadow_gain: float | FloatArray) -> FloatArray:
    """Return the gain at each of `levels`: `shadow_gain` at 0, and 1 from 1 upwards."""
    return shadow_gain / (1 + (shadow_gain - 1) * np.minimum(levels, 1))


def _measure_highlight(pixels: ImageArray) -> float:
    """Return the grey level, in 0..1, of the brighter parts of the RGB image `pixels`."""
    return (
        float(np.percentile(cv2.cvtColor(_create_thumbnail(pixels), cv2.COLOR_RGB2GRAY), _HIGHLIGHT_PERCENTILE)) / 255
    )


def _select_shadow_gain(levels: FloatArray, highlight: float) -> float:
    """Return the smallest shadow gain at which the mean of `levels`, or the level `highlight`, reaches its target."""
    percentiles = np.percentile(levels, np.arange(100) + 0.5)
    means = np.mean(percentiles * _compute_reinhard_gains(percentiles, _SHADOW_GAINS[:, None]), axis=1)
    highlights = highlight * _compute_reinhard_gains(np.array(highlight), _SHADOW_GAINS)
    is_dim = (means < _TARGET_MEAN) & (highlights < _TARGET_HIGHLIGHT)
    return float(_SHADOW_GAINS[np.count_nonzero(is_dim[:-1])])
