"""Decoding of format 1 values, which both the database migration and the archive reader need."""

from collections.abc import Sequence

from mien.types import VERSION_1_CONDITIONS


def split_measures(measures: Sequence[float]) -> tuple[dict[str, float], float]:
    """Return the conditions by name and the quality, which format 1 stores as the single list `measures`.

    Raises:
        ValueError: if `measures` has the wrong length.
    """
    *conditions, quality = measures
    return dict(zip(VERSION_1_CONDITIONS, conditions, strict=True)), quality
