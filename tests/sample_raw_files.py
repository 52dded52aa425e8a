"""Generate DNG files."""

import io
import struct

import numpy as np
from PIL import Image

_BYTE = 1
_ASCII = 2
_SHORT = 3
_LONG = 4
_STRUCT_CODES = {_BYTE: "B", _ASCII: "B", _SHORT: "H", _LONG: "I"}


def build_dng(pixels, *, preview=None, orientation=1, date="2019:06:30 23:30:00"):
    """Return a DNG whose Bayer sensor recorded the RGB `pixels`, with the RGB `preview` as an embedded JPEG."""
    linear = (pixels / 255) ** 2.2 * 65535
    mosaic = linear[..., 1].copy()
    mosaic[::2, ::2] = linear[::2, ::2, 0]
    mosaic[1::2, 1::2] = linear[1::2, 1::2, 2]
    content = bytearray(b"II*\0\0\0\0\0")
    sensor_tags = _append_strip(content, mosaic.astype("<u2").tobytes(), mosaic.shape) | {
        254: (_LONG, [0]),
        258: (_SHORT, [16]),
        259: (_SHORT, [1]),
        262: (_SHORT, [32803]),
        277: (_SHORT, [1]),
        33421: (_SHORT, [2, 2]),
        33422: (_BYTE, [0, 1, 1, 2]),
    }
    main_tags = {
        271: (_ASCII, b"Test\0"),
        272: (_ASCII, b"Camera\0"),
        274: (_SHORT, [orientation]),
        34665: (_LONG, [_append_directory(content, {36867: (_ASCII, f"{date}\0".encode())})]),
        50706: (_BYTE, [1, 4, 0, 0]),
    }
    if preview is None:
        main_tags |= sensor_tags
    else:
        jpeg = io.BytesIO()
        Image.fromarray(preview).save(jpeg, "JPEG", quality=95)
        main_tags |= _append_strip(content, jpeg.getvalue(), preview.shape) | {
            254: (_LONG, [1]),
            258: (_SHORT, [8, 8, 8]),
            259: (_SHORT, [7]),
            262: (_SHORT, [6]),
            277: (_SHORT, [3]),
            330: (_LONG, [_append_directory(content, sensor_tags)]),
        }
    content[4:8] = struct.pack("<I", _append_directory(content, main_tags))
    return bytes(content)


def _append_strip(content, strip, shape):
    """Append the image data `strip` of `shape` to `content`, and return the tags that locate it."""
    values = {256: shape[1], 257: shape[0], 273: len(content), 278: shape[0], 279: len(strip)}
    content += strip + bytes(len(strip) % 2)
    return {tag: (_LONG, [value]) for tag, value in values.items()}


def _append_directory(content, tags):
    """Append a TIFF directory with `tags` to `content`, and return its offset."""
    entries = b""
    for tag, (value_type, values) in sorted(tags.items()):
        data = np.array(list(values), "<" + _STRUCT_CODES[value_type]).tobytes()
        field = data.ljust(4, b"\0")
        if len(data) > 4:
            field = struct.pack("<I", len(content))
            content += data + bytes(len(data) % 2)
        entries += struct.pack("<HHI", tag, value_type, len(values)) + field
    offset = len(content)
    content += struct.pack("<H", len(tags)) + entries + bytes(4)
    return offset
