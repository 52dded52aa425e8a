"""The shard format: `NAME-INDEX.npz` files with one array per column.

The `picture` column is the concatenation of the WebP-encoded images, and `ends` holds their end offsets.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mien.arrays import ImageArray

type ShardRecord = dict[str, Any]
"""One row of a shard, keyed by column name."""


def read_rgb_image(path: Path) -> ImageArray:
    """Decode the image file at `path`."""
    image = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    if image is None:
        raise ValueError(f"Cannot decode the image at `path` {path}.")
    return np.asarray(image, np.uint8)


def encode_square_image(image: ImageArray, size: int, quality: int) -> ImageArray:
    """Resize the RGB `image` to `size` x `size`, ignoring its aspect ratio, and encode it as WebP at `quality`."""
    resized = cv2.resize(image[..., ::-1], (size, size), interpolation=cv2.INTER_AREA)
    return cv2.imencode(".webp", resized, [cv2.IMWRITE_WEBP_QUALITY, quality])[1]


def pack_records(records: Sequence[ShardRecord]) -> dict[str, Any]:
    """Convert non-empty `records` to the columns of one shard."""
    columns: dict[str, Any] = {}
    for key in records[0]:
        columns[key] = [record[key] for record in records]
    columns["ends"] = np.cumsum([len(encoded) for encoded in columns["picture"]])
    columns["picture"] = np.concatenate(columns["picture"])
    return columns


def read_shards(shard_directory: Path, set_name: str) -> dict[str, Any]:
    """Return the columns of the set `set_name` in `shard_directory`, with `picture` decoded to (N, H, W, 3) RGB."""
    shards = [dict(np.load(path)) for path in sorted(shard_directory.glob(f"{set_name}-*.npz"))]
    if not shards:
        raise FileNotFoundError(f"`shard_directory` {shard_directory} has no file that matches {set_name}-*.npz.")
    encoded_images = []
    for shard in shards:
        encoded_images += np.split(shard.pop("picture"), shard.pop("ends")[:-1])
    with ThreadPoolExecutor() as pool:
        images: list[Any] = list(pool.map(partial(cv2.imdecode, flags=cv2.IMREAD_COLOR_RGB), encoded_images))
    columns = {"picture": np.stack(images)}
    for key in shards[0]:
        columns[key] = np.concatenate([shard[key] for shard in shards])
    return columns
