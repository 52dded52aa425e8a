"""Rendering self-contained HTML pages from Jinja templates, with every value escaped."""

import base64
import io
from pathlib import Path
from typing import Any

from mien.arrays import ImageArray
from mien.io.drawing import encode_image
from mien.io.files import StrPath, format_path, write_atomically


def build_data_url(content: bytes, media_type: str) -> str:
    """Return a base64 data URL for `content` of the given `media_type`."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def encode_image_data_url(pixels: ImageArray) -> str:
    """Return `pixels` as a JPEG data URL."""
    buffer = io.BytesIO()
    encode_image(pixels, buffer, "JPEG")
    return build_data_url(buffer.getvalue(), "image/jpeg")


def write_html_page(template: Path, path: StrPath, **values: Any) -> None:
    """Render `template` with `values` to `path`. Only its owner can read the file, because it shows faces."""
    import jinja2  # slow to import

    loader = jinja2.FileSystemLoader([template.parent, Path(__file__).parent])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    chunks = environment.get_template(template.name).generate(values)
    with write_atomically(path, private=True) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        file.writelines(map(format_path, chunks))  # `values` may contain undecodable file names
