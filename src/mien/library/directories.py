"""Recording the directories that a library keeps up to date, with the options of `Library.index`."""

import os
from collections.abc import Sequence
from itertools import batched, compress
from pathlib import Path, PurePath

import numpy as np

from mien.errors import MienError, check_type
from mien.recognition.scene_hash import SAME_SCENE_CORRELATION, correlate_scene_hashes
from mien.storage.transaction import Transaction

_BLOCK_BATCH_SIZE = 500


def register_directories(transaction: Transaction, directories: Sequence[Path]) -> list[Path]:
    """Record the new ones of the absolute `directories`, and return them, or all recorded ones if none is given."""
    recorded_directories = transaction.directories.get_all()
    directories = list(dict.fromkeys(directories))
    for directory in directories:
        if directory in recorded_directories:
            continue
        if not os.path.isdir(directory):
            raise MienError(f"{directory} is not a directory; give one that contains images or videos.")
        transaction.directories.add(directory)
    if not (directories or recorded_directories):
        raise MienError("The library has no directories yet; give one to index.")
    return directories or recorded_directories


def update_exclude_patterns(
    transaction: Transaction, directories: Sequence[Path], patterns: str | Sequence[str], *, clear: bool
) -> None:
    """Add `patterns` to those of each of `directories`, or with `clear` replace them."""
    check_type(patterns, str | list | tuple, "`exclude` as a pattern or a list of patterns")
    new_patterns = [patterns] if isinstance(patterns, str) else list(patterns)
    for pattern in new_patterns:
        if not isinstance(pattern, str) or not PurePath(pattern).name or "\0" in pattern:
            raise MienError(f"Each pattern in `exclude` must be a name or a path such as '*.gif', got {pattern!r}.")
    if new_patterns or clear:
        old_patterns = transaction.directories.get_patterns()
        for directory in directories:
            transaction.directories.set_patterns(directory, new_patterns + ([] if clear else old_patterns[directory]))


def unblock_forgotten_faces(transaction: Transaction, directories: Sequence[Path]) -> None:
    """Lift the blocks in the files under `directories`, so that the next scan stores their forgotten faces again.

    The hashes of forgotten names go too, because tags with those names would block the faces again.
    """
    files = transaction.files
    blocks = transaction.detached_labels.get_blocks()
    scope_ids = set[int]().union(*map(files.get_ids_under, directories))
    blocked_ids = scope_ids.intersection(transaction.detached_labels.get_blocked_file_ids())
    digests = {file.digest for file in files.get_rows(blocked_ids).values()}
    # The blocks of the same faces in earlier versions and in edited copies of these files would match them again.
    scene_hashes = [block.scene_hash for block in blocks if block.file_digest in digests]
    is_whole_library = set(directories).issuperset(transaction.directories.get_all())
    for batch in batched(blocks, _BLOCK_BATCH_SIZE, strict=False):
        is_lifted = np.array([is_whole_library or block.file_digest in digests for block in batch])
        if not is_lifted.all():
            correlations = correlate_scene_hashes([block.scene_hash for block in batch], scene_hashes)
            is_lifted |= (correlations >= SAME_SCENE_CORRELATION).any(axis=1)
        lifted_blocks = list(compress(batch, is_lifted))
        files.request_analysis(files.get_ids(block.file_digest for block in lifted_blocks))
        transaction.detached_labels.delete_many(lifted_blocks)
    transaction.forgotten_names.clear()
