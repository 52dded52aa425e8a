"""The template of the main face of each LFW image. Extraction takes minutes, so the templates are cached."""

from functools import partial
from pathlib import Path

from benchmarks.data import DATA_DIRECTORY, find_main_face
from mien import Engine, Template
from mien.io.files import get_cache_directory, write_atomically
from mien.parallel import map_ordered


def load_lfw_templates(engine: Engine) -> dict[Path, Template | None]:
    """Return each LFW image's template from `engine`, or None for an image with no face."""
    image_paths = sorted((DATA_DIRECTORY / "lfw").glob("*/*.jpg"))
    cache_path = get_cache_directory() / "benchmarks" / f"lfw-{engine.fingerprint}"
    if not cache_path.exists():
        with write_atomically(cache_path, private=True) as temporary_path, temporary_path.open("w") as file:
            for face in map_ordered(partial(find_main_face, engine), image_paths):
                print(engine.template(face).to_bytes().hex() if face else "", file=file)
    lines = cache_path.read_text().splitlines()
    return {
        path: Template.from_bytes(bytes.fromhex(line)) if line else None
        for path, line in zip(image_paths, lines, strict=True)
    }
