"""Conversion of decoded frames to 8-bit RGB: colour matrices (ITU-T H.273) and HDR tone mapping (BT.2100, BT.2408)."""

from functools import cache
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mien.arrays import FloatArray, ImageArray

if TYPE_CHECKING:
    import av

# H.273 transfer characteristics of HDR.
PQ = 16
HLG = 18
_WHITE_NITS = 203
_GAMMA = 2.4
_KNEE = 0.6  # the fraction of diffuse white above which highlights are compressed
_BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])

# H.273 matrix coefficients that FFmpeg's scaler rejects.
_RESERVED = 3
_YCGCO = 8
_BT2020_CONSTANT_LUMINANCE = 10
_ICTCP = 14
UNSUPPORTED_MATRICES = {
    11: "SMPTE ST 2085",
    12: "chroma-derived non-constant luminance",
    13: "chroma-derived constant luminance",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}
_FULL_RANGE = 2
_SIGNAL_LEVELS = 2**16
_YCGCO_TO_RGB = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]], np.float32)
_BT2020_LUMINANCE = (0.2627, 0.6780, 0.0593)
_RGB_TO_LMS = np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096
_LMS_TO_ICTCP_PQ = np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096
_LMS_TO_ICTCP_HLG = np.array([[2048, 2048, 0], [3625, -7465, 3840], [9500, -9212, -288]]) / 4096


def convert_to_rgb(frame: av.VideoFrame, width: int, height: int) -> ImageArray:
    """Return `frame` as 8-bit RGB of `width` by `height` pixels, tone-mapped if it is HDR."""
    is_hdr = frame.color_trc in (PQ, HLG)
    rgb: Any
    if frame.colorspace in (_YCGCO, _BT2020_CONSTANT_LUMINANCE, _ICTCP):
        signal = _invert_matrix(frame, width, height)
        rgb = _quantize(signal) if is_hdr else cv2.convertScaleAbs(signal.clip(0, 1), alpha=255)
    else:
        rgb = frame.to_ndarray(
            width=width,
            height=height,
            format="rgb48le" if is_hdr else "rgb24",
            src_colorspace="default" if frame.colorspace == _RESERVED else None,
        )
    return tone_map_frame(rgb, frame.color_trc) if is_hdr else np.asarray(rgb)


def _invert_matrix(frame: av.VideoFrame, width: int, height: int) -> FloatArray:
    """Return the non-linear RGB, from 0 to 1, of a YCgCo, BT.2020-CL or ICtCp `frame`, `width` by `height` pixels."""
    # With equal matrices and ranges the scaler only resamples the planes.
    planes = frame.to_ndarray(
        width=width,
        height=height,
        format="yuv444p16le",
        src_colorspace="itu709",
        dst_colorspace="itu709",
        src_color_range=frame.color_range,
        dst_color_range=frame.color_range,
    )
    if frame.color_range == _FULL_RANGE:
        offsets = (0, 128, 128)
        scales = (256, 256, 256)
    else:
        offsets = (16, 128, 128)
        scales = (219, 219, 219) if frame.colorspace == _YCGCO else (219, 224, 224)
    components = (planes / np.float32(256) - np.array(offsets, np.float32)) / np.array(scales, np.float32)
    if frame.colorspace == _YCGCO:
        return np.asarray(cv2.transform(components, _YCGCO_TO_RGB), np.float32)
    if frame.colorspace == _ICTCP:
        return _invert_ictcp(components, frame.color_trc)
    return _invert_constant_luminance(components, frame.color_trc)


def _invert_ictcp(components: FloatArray, transfer: int) -> FloatArray:
    """Return non-linear RGB from ICtCp `components` with the transfer function `transfer`."""
    lms_to_ictcp = _LMS_TO_ICTCP_HLG if transfer == HLG else _LMS_TO_ICTCP_PQ
    lms = _get_linear_levels(transfer)[_quantize(cv2.transform(components, np.linalg.inv(lms_to_ictcp)))]
    return _encode_linear(cv2.transform(lms, np.linalg.inv(_RGB_TO_LMS)), transfer)


def _invert_constant_luminance(components: FloatArray, transfer: int) -> FloatArray:
    """Return non-linear RGB from BT.2020 constant-luminance `components` with the transfer function `transfer`."""
    luma, blue_difference, red_difference = np.moveaxis(components, -1, 0)
    red_weight, green_weight, blue_weight = _BT2020_LUMINANCE

    def add_luma(difference: FloatArray, weight: float) -> FloatArray:
        negative_extent, primary_luma = _encode_linear(np.array([1 - weight, weight]), transfer)
        return np.asarray(luma + 2 * difference * np.where(difference <= 0, negative_extent, 1 - primary_luma))

    red = add_luma(red_difference, red_weight)
    blue = add_luma(blue_difference, blue_weight)
    linear_luma, linear_red, linear_blue = _get_linear_levels(transfer)[_quantize(np.stack([luma, red, blue]))]
    green = _encode_linear((linear_luma - red_weight * linear_red - blue_weight * linear_blue) / green_weight, transfer)
    return np.stack([red, green, blue], axis=-1)


def _quantize(signal: NDArray[Any]) -> NDArray[np.uint16]:
    """Return `signal`, clipped to the range 0 to 1, as 16-bit levels."""
    return np.asarray(np.rint(signal.clip(0, 1) * (_SIGNAL_LEVELS - 1)), np.uint16)


def _encode_linear(linear: NDArray[Any], transfer: int) -> FloatArray:
    """Return the signal, from 0 to 1, that `transfer` gives to `linear` light."""
    return np.asarray(np.searchsorted(_get_linear_levels(transfer), linear) / _SIGNAL_LEVELS, np.float32)


@cache
def _get_linear_levels(transfer: int) -> FloatArray:
    """Return the linear light, from 0 to 1, of each 16-bit level. An SDR `transfer` is read as BT.709's."""
    signal = np.linspace(0, 1, _SIGNAL_LEVELS)
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        linear = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    elif transfer == HLG:
        linear = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        linear = np.where(signal < 0.081, signal / 4.5, ((signal + 0.099) / 1.099) ** (1 / 0.45))
    return np.asarray(linear, np.float32)


def tone_map_frame(signal: NDArray[np.uint16], transfer: int) -> ImageArray:
    """Convert the 16-bit BT.2020 RGB `signal`, encoded with `transfer`, to 8-bit BT.709."""
    light = cv2.transform(_get_display_light(transfer)[signal], _BT2020_TO_BT709).clip(0)
    light = np.minimum(light, _KNEE) + (1 - _KNEE) * np.tanh((light - _KNEE).clip(0) / (1 - _KNEE))
    return np.asarray(cv2.convertScaleAbs(cv2.pow(light, 1 / _GAMMA), alpha=255), np.uint8)


@cache
def _get_display_light(transfer: int) -> FloatArray:
    """Return the display light of each 16-bit level under `transfer`, relative to diffuse white."""
    linear = _get_linear_levels(transfer)
    nits = 10_000 * linear if transfer == PQ else 1000 * linear**1.2
    return np.asarray(nits / _WHITE_NITS, np.float32)
