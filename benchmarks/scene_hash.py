"""How often the scene hash recognizes a face in an edited photograph, and how often it confuses two photographs.

python -m benchmarks.scene_hash IMAGE...
"""

import io
import sys
from collections import defaultdict
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import mien
from mien.gallery.samples import create_loose_crop
from mien.io.images import LazyImage
from mien.recognition.scene_hash import SAME_SCENE_CORRELATION, compute_scene_hash, correlate_scene_hashes

EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "recompressed": lambda image: image,
    "scaled to 70%": lambda image: ImageOps.scale(image, 0.7),
    "cropped by 12% a side": lambda image: ImageOps.crop(image, round(0.12 * min(image.size))),
    "mirrored and rotated by 5 degrees": lambda image: ImageOps.mirror(image).rotate(5, Image.Resampling.BICUBIC),
    "gray and brighter": lambda image: ImageEnhance.Brightness(image.convert("L")).enhance(1.3),
}


def hash_faces(engine: mien.Engine, image: Image.Image, quality: int) -> list[bytes]:
    """Return the hash of each face that `engine` finds in `image` once it is saved as a JPEG of this `quality`."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    saved = LazyImage(buffer.getvalue())
    crops = [create_loose_crop(saved, face) for face in engine.analyze(saved)]
    return [compute_scene_hash(LazyImage(jpeg).pixels, landmarks) for jpeg, landmarks in crops]


def main() -> None:
    """Print the rates for the largest face of each image in `sys.argv`."""
    engine = mien.Engine()
    original_hashes = []
    correlations_by_edit = defaultdict[str, list[float]](list)
    for path in sys.argv[1:]:
        image = Image.open(path).convert("RGB")
        if not (hashes := hash_faces(engine, image, 95)[:1]):
            continue
        original_hashes += hashes
        for name, edit in EDITS.items():
            if edited_hashes := hash_faces(engine, edit(image), 60):
                correlations_by_edit[name].append(np.nan_to_num(correlate_scene_hashes(hashes, edited_hashes)).max())
    for name, correlations in correlations_by_edit.items():
        match_count = np.count_nonzero(np.array(correlations) >= SAME_SCENE_CORRELATION)
        print(f"{name}: {match_count} of {len(correlations)} recognized; lowest {np.sort(correlations)[:4].round(2)}")
    pairs = correlate_scene_hashes(original_hashes, original_hashes)[np.triu_indices(len(original_hashes), 1)]
    confused_count = np.count_nonzero(pairs >= SAME_SCENE_CORRELATION)
    print(f"different photographs: {confused_count} of {len(pairs)} confused; highest {np.nanmax(pairs):.2f}")


if __name__ == "__main__":
    main()
