"""Parse a verification pair list: LFW's pairs.txt, or a table with two image paths and a label per row."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mien.arrays import BoolArray, IntArray
from mien.errors import MienError
from mien.io.discovery import IMAGE_SUFFIX_PATTERN
from mien.io.files import read_text

MAX_PAIR_LIST_BYTES = 20_000_000
MAX_IMAGES = 20_000
_DELIMITERS = (",", ";", "\t", "|", None)
_SNIFFED_ROW_COUNT = 1000
_GENUINE_WORDS = {"same", "match", "genuine"}
_IMPOSTOR_WORDS = {"different", "mismatch", "impostor"}
_TRUE_LABELS = {"1", "1.0", "1,0", "true", "yes", "y", *_GENUINE_WORDS}
_FALSE_LABELS = {"0", "0.0", "0,0", "false", "no", "n", *_IMPOSTOR_WORDS}
_LABELS = _TRUE_LABELS | _FALSE_LABELS
_LABEL_HEADINGS = {"same", "issame", "sameperson", "match", "ismatch", "genuine", "label"}
# Under a heading that matches, a true label would mean an impostor pair.
_NEGATED_HEADING_PATTERN = re.compile(
    r"diff|dis(tinct|sim)|impost|stranger|other|neg|reject|two|(mis|un|no[nt]?)[\W_]*(match|same|equal)", re.IGNORECASE
)

type _Row = tuple[int, list[str]]  # line number, cells
type _Pair = tuple[str, str, bool]  # probe path, reference path, is_genuine


class PairList(NamedTuple):
    """One array element per pair. `probes` and `references` index `paths`, which lists each image once."""

    paths: list[Path]
    probes: IntArray
    references: IntArray
    same: BoolArray


def read_pairs(path: Path, image_directory: Path | None = None) -> PairList:
    """Read the pair list at `path`. Its paths are relative to `image_directory`, by default the list's directory."""
    text = read_text(path, MAX_PAIR_LIST_BYTES)
    try:
        return _build_pair_list(path, _parse_pairs(path, text), image_directory or path.parent)
    except csv.Error as error:
        raise MienError(f"{path} is not valid CSV ({error}); look for an unclosed quotation mark.") from error


def _parse_pairs(path: Path, text: str) -> Iterator[_Pair]:
    """Yield the pairs in `text`, read from `path`. Each pass reparses it: its rows would take 40 times the memory."""
    delimiter = max(_DELIMITERS, key=lambda candidate: _count_leading_pairs(text, candidate))
    header, first_pair_index = _find_header(path, _split_rows(text, delimiter))

    def iterate_rows() -> Iterator[_Row]:
        return islice(_split_rows(text, delimiter), first_pair_index, None)

    if all(_parse_lfw_fields(cells) for _, cells in iterate_rows() if _is_pair(cells)):
        return (_parse_lfw_pair(path, row) for row in iterate_rows())
    headings = ["".join(filter(str.isalpha, cell.lower())) for cell in header]
    column = _find_label_column(path, headings, iterate_rows())
    _, first_cells = next(iterate_rows())
    has_word_labels = column < len(first_cells) and first_cells[column].lower() in _GENUINE_WORDS | _IMPOSTOR_WORDS
    if len(header) > max(column, 1) and _NEGATED_HEADING_PATTERN.search(header[column]) and not has_word_labels:
        raise MienError(
            f"In {path}, a true value in column {header[column]!r} may mean two people; "
            'use a column "same" with 1 for one person and 0 for two.'
        )
    pairs = (_parse_table_pair(path, row, column) for row in iterate_rows())
    if {"probe", "reference"} <= set(headings) and headings.index("reference") < headings.index("probe"):
        return ((probe, reference, is_genuine) for reference, probe, is_genuine in pairs)
    return pairs


def _build_pair_list(path: Path, pairs: Iterator[_Pair], image_directory: Path) -> PairList:
    """Resolve the `pairs` of the list at `path` against `image_directory`, and deduplicate their paths."""
    index_by_path: dict[Path, int] = {}
    values = array("i")

    @lru_cache(MAX_IMAGES)
    def get_image_index(cell: str) -> int:
        index = index_by_path.setdefault(image_directory / cell.replace("\\", "/"), len(index_by_path))
        if index >= MAX_IMAGES:
            raise MienError(f"{path} lists more than the limit of {MAX_IMAGES:,} images per run; use a sample.")
        return index

    for probe, reference, is_genuine in pairs:
        values.extend((get_image_index(probe), get_image_index(reference), is_genuine))
    probes, references, same = np.asarray(values).reshape(-1, 3).T
    return PairList(list(index_by_path), probes, references, same.astype(bool))


def _count_leading_pairs(text: str, delimiter: str | None) -> int:
    """Count the leading rows of `text` that parse as pairs with `delimiter`."""
    return sum(_is_pair(cells) for _, cells in islice(_split_rows(text, delimiter), _SNIFFED_ROW_COUNT))


def _split_rows(text: str, delimiter: str | None) -> Iterator[_Row]:
    """Yield the non-empty rows of `text`. If `delimiter` is None, any whitespace separates cells."""
    lines = (match[0] for match in re.finditer(r".*\n?", text))
    if delimiter is None:
        yield from ((line_number, line.split()) for line_number, line in enumerate(lines, start=1) if line.strip())
        return
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for raw_cells in reader:
        cells = [cell.strip() for cell in raw_cells]
        if any(cells) and not cells[0].startswith("# "):
            yield reader.line_num, cells


def _find_header(path: Path, rows: Iterator[_Row]) -> tuple[list[str], int]:
    """Return the last of `rows` before the first pair, and the index of that pair. `path` is for errors."""
    header: list[str] = []
    invalid_row = None  # a row with an image path is a malformed pair, not a title
    for row_index, (line_number, cells) in enumerate(rows):
        if _is_pair(cells):
            if invalid_row:
                raise _create_row_error(path, invalid_row)
            return header, row_index
        header = cells
        if invalid_row is None and _find_image_cells(cells):
            invalid_row = (line_number, cells)
    raise MienError(f"{path} lists no pairs; expected rows of two image paths and a 1 or 0, or LFW's pairs.txt.")


def _create_row_error(path: Path, row: _Row) -> MienError:
    """Return the error for a malformed `row` of `path`."""
    line_number, cells = row
    return MienError(f"{path}, line {line_number}: {' '.join(cells)[:80]!r} is not a pair; correct or remove it.")


def _find_image_cells(cells: list[str]) -> list[str]:
    """Return the `cells` that end in an image suffix."""
    return [cell for cell in cells if "." in cell and IMAGE_SUFFIX_PATTERN.fullmatch(cell[cell.rindex(".") :])]


def _is_pair(cells: list[str]) -> bool:
    """Return True if `cells` describe a pair in either format."""
    return len(_find_image_cells(cells)) == 2 or bool(_parse_lfw_fields(cells))


def _parse_lfw_fields(cells: list[str]) -> list[str]:
    """Return [name, number, name, number] from the three or four `cells` of an LFW row, or [] for any other row."""
    fields = [cell for cell in cells if cell]
    if len(fields) == 3:
        fields.insert(2, fields[0])
    is_number = [field.isdecimal() and len(field) < 9 for field in fields]
    return fields if is_number == [False, True] * 2 and not _find_image_cells(fields) else []


def _parse_lfw_pair(path: Path, row: _Row) -> _Pair:
    """Parse a `row` of the LFW list at `path`."""
    fields = _parse_lfw_fields(row[1])
    if not fields:
        raise _create_row_error(path, row)
    probe, reference = (f"{name}/{name}_{int(number):04d}.jpg" for name, number in (fields[:2], fields[2:]))
    return probe, reference, fields[0] == fields[2]


def _find_label_column(path: Path, headings: list[str], rows: Iterator[_Row]) -> int:
    """Return the label column of `path`: the one that `headings` name, or the only one with labels in most `rows`."""
    columns = [index for index, heading in enumerate(headings) if heading in _LABEL_HEADINGS]
    if len(columns) != 1:
        label_counts = Counter[int]()
        row_count = 0
        for _, cells in rows:
            label_counts.update(index for index, cell in enumerate(cells) if cell.lower() in _LABELS)
            row_count += 1
        columns = [index for index, count in label_counts.items() if 2 * count > row_count]
    if len(columns) != 1:
        raise MienError(f'{path} has no unique label column; use a column "same" with 1 for one person and 0 for two.')
    return columns[0]


def _parse_table_pair(path: Path, row: _Row, label_column: int) -> _Pair:
    """Parse a `row` of the table at `path`, whose label is in `label_column`."""
    line_number, cells = row
    images = _find_image_cells(cells)
    if len(images) != 2:
        raise _create_row_error(path, row)
    label = cells[label_column].lower() if label_column < len(cells) else ""
    if label not in _LABELS:
        raise MienError(f"{path}, line {line_number}: expected 1 for one person or 0 for two, got {label!r}.")
    return images[0], images[1], label in _TRUE_LABELS
