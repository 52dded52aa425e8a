"""The tile grid of a HEIF file's primary image (ISO/IEC 23008-12), which neither pillow-heif nor PyAV exposes."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

_FULL_BOX_HEADER_BYTES = 4  # a version and three bytes of flags


class Box(NamedTuple):
    """A box's four-character `kind`, and its `content` without the header."""

    kind: bytes
    content: memoryview


class TileGrid(NamedTuple):
    """An image that is stored as HEVC tiles.

    Attributes:
        column_count, row_count: the grid's shape.
        width, height: the image's size in pixels before any rotation. The tiles may extend beyond it.
        properties: those of the whole image, in the order in which they apply.
        tile_properties: those of every tile.
        tiles: the coded tiles, in row-major order.
    """

    column_count: int
    row_count: int
    width: int
    height: int
    properties: list[Box]
    tile_properties: list[Box]
    tiles: list[memoryview]


class _Reader:
    """Reads big-endian integers from `content`, and raises `struct.error` at its end."""

    def __init__(self, content: memoryview) -> None:
        self._content = content
        self.offset = 0

    def read(self, byte_count: int) -> int:
        """Return the next unsigned integer of `byte_count` bytes, which may be 0."""
        (value_bytes,) = struct.unpack_from(f"{byte_count}s", self._content, self.offset)
        self.offset += byte_count
        return int.from_bytes(value_bytes)

    def read_version(self) -> tuple[int, int]:
        """Return the version and the flags of a full box."""
        return self.read(1), self.read(3)


def read_tile_grid(encoded: bytes) -> TileGrid | None:
    """Return the primary image of the HEIF file `encoded`, or None unless it is a grid of uniform HEVC tiles.

    Raises:
        EOFError: if `encoded` ends before a tile does.
        KeyError, IndexError, struct.error: if `encoded` is malformed.
    """
    content = memoryview(encoded)
    meta = next((box.content for box in _iterate_boxes(content) if box.kind == b"meta"), content[:0])
    boxes = dict(_iterate_boxes(meta[_FULL_BOX_HEADER_BYTES:]))
    if not {b"pitm", b"iref", b"idat"} <= boxes.keys():
        return None
    primary_id = int.from_bytes(boxes[b"pitm"][_FULL_BOX_HEADER_BYTES:])
    kinds = _read_item_kinds(boxes[b"iinf"])
    tile_ids = _read_derivation_sources(boxes[b"iref"], primary_id)
    if kinds[primary_id] != b"grid" or {kinds[tile_id] for tile_id in tile_ids} != {b"hvc1"}:
        return None
    properties = _read_item_properties(boxes[b"iprp"])
    item_ids = {primary_id, *tile_ids}
    items = _read_item_data(boxes[b"iloc"], item_ids, content, boxes[b"idat"])
    tile_properties = properties[tile_ids[0]]
    if items.keys() != item_ids or any(properties[tile_id] != tile_properties for tile_id in tile_ids):
        return None
    reader = _Reader(items[primary_id])
    size_bytes = 4 if reader.read(2) & 1 else 2
    row_count = reader.read(1) + 1
    column_count = reader.read(1) + 1
    width = reader.read(size_bytes)
    height = reader.read(size_bytes)
    tiles = [items[tile_id] for tile_id in tile_ids]
    return TileGrid(column_count, row_count, width, height, properties[primary_id], tile_properties, tiles)


def _iterate_boxes(content: memoryview) -> Iterator[Box]:
    """Yield the boxes that `content` consists of."""
    while content:
        reader = _Reader(content)
        size = reader.read(4) or len(content)
        kind = reader.read(4).to_bytes(4)
        if size == 1:
            size = reader.read(8)
        yield Box(kind, content[reader.offset : size])
        content = content[max(size, reader.offset) :]


def _read_item_kinds(iinf: memoryview) -> dict[int, bytes]:
    """Return the four-character type of each item in the box `iinf`, by item id."""
    kinds = {}
    count_bytes = 4 if iinf[0] else 2
    for entry in _iterate_boxes(iinf[_FULL_BOX_HEADER_BYTES + count_bytes :]):
        reader = _Reader(entry.content)
        version, _ = reader.read_version()
        item_id = reader.read(4 if version > 2 else 2)
        reader.read(2)  # the protection index
        kinds[item_id] = reader.read(4).to_bytes(4)
    return kinds


def _read_derivation_sources(iref: memoryview, item_id: int) -> list[int]:
    """Return the ids of the items from which the box `iref` derives the item `item_id`."""
    id_bytes = 4 if iref[0] else 2
    for reference in _iterate_boxes(iref[_FULL_BOX_HEADER_BYTES:]):
        reader = _Reader(reference.content)
        if reference.kind == b"dimg" and reader.read(id_bytes) == item_id:
            return [reader.read(id_bytes) for _ in range(reader.read(2))]
    return []


def _read_item_properties(iprp: memoryview) -> dict[int, list[Box]]:
    """Return the properties of each item in the box `iprp`, by item id."""
    boxes = list(_iterate_boxes(iprp))
    all_properties = list(_iterate_boxes(dict(boxes)[b"ipco"]))
    properties = {}
    for reader in (_Reader(box.content) for box in boxes if box.kind == b"ipma"):
        version, flags = reader.read_version()
        index_bytes = 2 if flags & 1 else 1
        index_mask = 2 ** (8 * index_bytes - 1) - 1  # the top bit marks an essential property
        for _ in range(reader.read(4)):
            item_id = reader.read(4 if version else 2)
            indices = [reader.read(index_bytes) & index_mask for _ in range(reader.read(1))]
            properties[item_id] = [all_properties[index - 1] for index in indices if index]
    return properties


def _read_item_data(iloc: memoryview, item_ids: set[int], file: memoryview, idat: memoryview) -> dict[int, memoryview]:
    """Return, by id, each of `item_ids` that the box `iloc` locates as one extent of `file` or of the box `idat`."""
    reader = _Reader(iloc)
    version, _ = reader.read_version()
    offset_bytes, length_bytes = divmod(reader.read(1), 16)
    base_bytes, index_bytes = divmod(reader.read(1), 16)
    if version == 0:
        index_bytes = 0  # the field is reserved
    id_bytes = 4 if version > 1 else 2
    sources = {(0, 0): file, (1, 0): idat}  # by construction method and data reference
    items = {}
    for _ in range(reader.read(id_bytes)):
        item_id = reader.read(id_bytes)
        source = sources.get((reader.read(2 if version else 0), reader.read(2)))
        base = reader.read(base_bytes)
        extent_count = reader.read(2)
        if not (source and item_id in item_ids and extent_count == 1):
            reader.offset += extent_count * (index_bytes + offset_bytes + length_bytes)
            continue
        reader.offset += index_bytes
        start = base + reader.read(offset_bytes)
        end = start + reader.read(length_bytes)
        if end > len(source):
            raise EOFError(f"item {item_id} ends at byte {end} of {len(source)}")
        items[item_id] = source[start:end]
    return items
