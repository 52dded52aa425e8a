"""Decoding the tiled HEIC images of phones with FFmpeg, which is over twice as fast as libheif's HEVC decoder.

Any other HEIF image is left to libheif.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from mien.arrays import ImageArray
from mien.geometry.rotation import rotate_image
from mien.io.heif_boxes import Box, TileGrid, read_tile_grid
from mien.parallel import map_chunks

_TRANSFORM_KINDS = (b"irot", b"imir")
_CROP_KIND = b"clap"
_PIXEL_FORMATS = ("yuv420p", "yuvj420p")
_LIMITED_RANGE = 1  # FFmpeg's AVCOL_RANGE_MPEG
_FULL_RANGE = 2
_MATRIX_COEFFICIENTS = (1, 2, 5, 6, 9)  # H.273's BT.709, unspecified, BT.601 twice, and BT.2020


class ColorEncoding(NamedTuple):
    """The `matrix_coefficients` of ITU-T H.273, and FFmpeg's `color_range`."""

    matrix_coefficients: int
    color_range: int


@dataclass(frozen=True)
class PlanarImage:
    """A decoded HEIC, whose conversion to RGB is deferred, because that is far cheaper at a reduced size.

    Attributes:
        planes: Y, and Cb and Cr at half its size, as stored.
        encoding: the meaning of their levels.
        transforms: the rotations and reflections that make the image upright.
    """

    planes: list[ImageArray]
    encoding: ColorEncoding
    transforms: list[Box]

    def convert_to_rgb(self, factor: int) -> ImageArray:
        """Return the upright RGB pixels, reduced by `factor`, which is a power of two."""
        import av

        planes = self.planes
        for _ in range(factor.bit_length() - 1):
            planes = [cv2.resize(plane, [(size + 1) // 2 for size in plane.shape[::-1]]) for plane in planes]
        for kind, content in self.transforms:
            if kind == b"imir":
                planes = [cv2.flip(plane, content[0] & 1) for plane in planes]
            else:
                planes = [rotate_image(plane, content[0] & 3) for plane in planes]
        height, width = planes[0].shape
        frame = av.VideoFrame(width, height, "yuv420p")
        frame.colorspace, frame.color_range = self.encoding
        for frame_plane, plane in zip(frame.planes, planes, strict=True):
            _view_plane(frame_plane)[:] = plane
        return np.ascontiguousarray(frame.to_ndarray(format="rgb24"))


def decode_tiled_heic(encoded: bytes, size: tuple[int, int]) -> PlanarImage | None:
    """Return the primary image of the HEIF file `encoded`, or None unless it is a valid grid of 8-bit 4:2:0 tiles.

    `size` is its upright width and height as libheif reports them. The image must have no alpha channel.

    Raises:
        EOFError: if `encoded` is truncated. libheif would fill the missing tiles with black.
    """
    import av

    try:
        grid = read_tile_grid(encoded)
        return grid and _decode_grid(grid, size)
    except LookupError, ValueError, struct.error, av.FFmpegError:  # libheif reads it, or names the fault
        return None


def _decode_grid(grid: TileGrid, size: tuple[int, int]) -> PlanarImage | None:
    """Implement `decode_tiled_heic` for `grid` and `size`."""
    tile_properties = dict(grid.tile_properties)
    tile_width, tile_height = struct.unpack_from(">4xII", tile_properties[b"ispe"])
    is_transposed = sum(content[0] for kind, content in grid.properties if kind == b"irot") % 2
    is_regular = (
        (grid.width, grid.height) == (size[::-1] if is_transposed else size)
        and len(grid.tiles) == grid.column_count * grid.row_count
        and 0 <= grid.column_count * tile_width - grid.width < tile_width <= 2 * grid.width
        and 0 <= grid.row_count * tile_height - grid.height < tile_height <= 2 * grid.height
        and grid.width % 2 == grid.height % 2 == 0
    )
    if (
        not is_regular
        or _CROP_KIND in dict(grid.properties)
        or tile_properties.keys() & {*_TRANSFORM_KINDS, _CROP_KIND}
    ):
        return None
    planes = [np.empty((grid.height // divisor, grid.width // divisor), np.uint8) for divisor in (1, 2, 2)]
    decode_tiles = partial(_decode_tiles, grid, (tile_width, tile_height), planes)
    stream_encoding = map_chunks(decode_tiles, range(len(grid.tiles)))[0]
    encoding = _find_color_encoding([*grid.properties, *grid.tile_properties]) or stream_encoding
    if encoding.matrix_coefficients not in _MATRIX_COEFFICIENTS:
        return None
    return PlanarImage(planes, encoding, [box for box in grid.properties if box.kind in _TRANSFORM_KINDS])


def _decode_tiles(
    grid: TileGrid, tile_size: tuple[int, int], planes: list[ImageArray], tile_indices: Sequence[int]
) -> list[ColorEncoding]:
    """Decode the tiles of `grid` at `tile_indices` into `planes`, and return the encoding that each declares.

    Raises:
        ValueError: if a tile is not one 8-bit 4:2:0 frame of `tile_size`, which is a width and a height.
    """
    import av

    decoder = av.CodecContext.create("hevc", "r")
    decoder.extradata = bytes(dict(grid.tile_properties)[b"hvcC"])
    decoder.thread_count = 1
    decoder.options = {"err_detect": "explode", "max_pixels": str(4 * tile_size[0] * tile_size[1])}
    encodings = []
    for tile_index in tile_indices:
        (frame,) = decoder.decode(av.Packet(bytes(grid.tiles[tile_index]))) + decoder.decode()
        decoder.flush_buffers()
        if frame.format.name not in _PIXEL_FORMATS or (frame.width, frame.height) != tile_size:
            raise ValueError(f"Tile {tile_index} is {frame.format.name} of {frame.width} x {frame.height} pixels.")
        row, column = divmod(tile_index, grid.column_count)
        for plane, tile in zip(planes, frame.planes, strict=True):
            region = plane[row * tile.height :, column * tile.width :][: tile.height, : tile.width]
            region[:] = _view_plane(tile)[: len(region), : region.shape[1]]
        encodings.append(ColorEncoding(frame.colorspace, frame.color_range))
    return encodings


def _find_color_encoding(properties: list[Box]) -> ColorEncoding | None:
    """Return the first encoding in `properties`, which overrides that of the HEVC stream."""
    for kind, content in properties:
        if kind == b"colr" and bytes(content[:4]) == b"nclx":
            matrix_coefficients, flags = struct.unpack_from(">8xHB", content)
            return ColorEncoding(matrix_coefficients, _FULL_RANGE if flags >> 7 else _LIMITED_RANGE)
    return None


def _view_plane(plane: Any) -> ImageArray:
    """Return the pixels of PyAV's video `plane`, without a copy."""
    return np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
