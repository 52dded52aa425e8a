"""Zeroing the unused bytes of an SQLite file's pages, in place.

`PRAGMA secure_delete` zeroes a deleted row, but not the copies that rebalancing left in the unused parts of its
B-tree's pages. `VACUUM` removes those by rewriting the whole file. This module writes only the pages that have any,
and never reads overflow pages, which hold most of a library. See https://www.sqlite.org/fileformat2.html.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from mien.storage.errors import create_corruption_error

_INTERIOR_PAGE_TYPES = (2, 5)
_LEAF_PAGE_TYPES = (10, 13)
_LEAF_HEADER_SIZE = 8
_INTERIOR_HEADER_SIZE = 12
_FREEBLOCK_HEADER_SIZE = 4
_MAX_PAGE_SIZE = 65536


class PageScrubber:
    """Zeroes unused bytes of the database `file`. The caller must hold a lock that excludes other writers.

    Readers are not affected, and neither is recovery from a crash, because no byte that is in use changes.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        file.seek(0)
        page_size, self._first_trunk_number = struct.unpack(">16xH14xI", file.read(36))
        self._page_size: int = _MAX_PAGE_SIZE if page_size == 1 else page_size
        self._visited_numbers: set[int] = set()

    def scrub_trees(self, root_numbers: Iterable[int]) -> None:
        """Scrub every page of the tables and indexes whose root pages are `root_numbers`."""
        pending_numbers = list(root_numbers)
        while pending_numbers:
            number = pending_numbers.pop()
            page = self._read_page(number)
            try:
                unused_ranges, child_numbers = _parse_tree_page(page)
            except (struct.error, ValueError) as error:
                raise create_corruption_error(f"page {number} is malformed") from error
            self._zero_ranges(number, page, unused_ranges)
            pending_numbers += reversed(child_numbers)

    def scrub_freelist(self) -> None:
        """Scrub the free pages, which hold data if a program without `secure_delete` has changed the file."""
        trunk_number = self._first_trunk_number
        while trunk_number:
            trunk = self._read_page(trunk_number)
            next_number, leaf_count = struct.unpack_from(">II", trunk)
            used_size = 8 + 4 * leaf_count
            if used_size > len(trunk):
                raise create_corruption_error(f"freelist page {trunk_number} is malformed")
            self._zero_ranges(trunk_number, trunk, [(used_size, len(trunk))])
            for number in struct.unpack_from(f">{leaf_count}I", trunk, 8):
                self._zero_ranges(number, self._read_page(number), [(0, self._page_size)])
            trunk_number = next_number

    def _read_page(self, number: int) -> bytes:
        if number > 1 and number not in self._visited_numbers:  # page 1 has the file header and the schema
            self._visited_numbers.add(number)
            self._file.seek((number - 1) * self._page_size)
            if len(page := self._file.read(self._page_size)) == self._page_size:
                return page
        raise create_corruption_error(f"the reference to page {number} is invalid")

    def _zero_ranges(self, number: int, page: bytes, ranges: Iterable[tuple[int, int]]) -> None:
        for start, end in ranges:
            if page[start:end] != (zeros := bytes(end - start)):
                self._file.seek((number - 1) * self._page_size + start)
                self._file.write(zeros)


def _parse_tree_page(page: bytes) -> tuple[list[tuple[int, int]], list[int]]:
    """Return the unused (start, end) ranges of the B-tree `page` that hold data, and the numbers of its children."""
    page_type, first_freeblock, cell_count, content_start, last_child = struct.unpack_from(">BHHHxI", page)
    is_interior = page_type in _INTERIOR_PAGE_TYPES
    header_size = _INTERIOR_HEADER_SIZE if is_interior else _LEAF_HEADER_SIZE
    cell_offsets = struct.unpack_from(f">{cell_count}H", page, header_size)
    ranges = [(header_size + 2 * cell_count, content_start or _MAX_PAGE_SIZE)]
    ranges += _iterate_freeblocks(page, first_freeblock)
    if not is_interior and page_type not in _LEAF_PAGE_TYPES:
        raise ValueError(f"unknown page type {page_type}")
    if any(not start <= end <= len(page) for start, end in ranges):
        raise ValueError("an unused range lies outside the page")
    ranges = [(start, end) for start, end in ranges if page[start:end] != bytes(end - start)]
    for start, end in ranges:
        if any(start <= offset < end for offset in cell_offsets):
            raise ValueError(f"the range from {start} to {end} is not unused")
    if not is_interior:
        return ranges, []
    return ranges, [*(struct.unpack_from(">I", page, offset)[0] for offset in cell_offsets), last_child]


def _iterate_freeblocks(page: bytes, offset: int) -> Iterator[tuple[int, int]]:
    """Yield the (start, end) of the content of each freeblock of `page`, from the one at `offset`."""
    while offset:
        next_offset, size = struct.unpack_from(">HH", page, offset)
        if 0 < next_offset <= offset:
            raise ValueError("the freeblocks are not in ascending order")
        yield offset + _FREEBLOCK_HEADER_SIZE, offset + size
        offset = next_offset
