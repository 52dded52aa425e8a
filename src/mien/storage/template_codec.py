"""The only conversions between templates and their stored forms: table columns and archive JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mien.arrays import FloatArray
from mien.recognition.template import Template, TemplateBatch
from mien.storage.errors import create_corruption_error
from mien.storage.types import Centroid
from mien.types import STYLE_SIZE, Conditions, create_empty_style

ATTRIBUTE_COLUMNS = ("conditions", "style")
"""The columns of a template other than `embedding` and `quality`, which each table stores in its own way."""
_STYLE_DTYPE = "<f4"
_EMPTY_STYLE = create_empty_style().astype(_STYLE_DTYPE).tobytes()


def encode_template(template: Template | Centroid) -> dict[str, Any]:
    """Return the values of `embedding`, `quality` and `ATTRIBUTE_COLUMNS` for `template`."""
    return {
        "embedding": template.embedding,
        "quality": template.quality,
        "conditions": template.conditions,
        "style": template.style.astype(_STYLE_DTYPE).tobytes() if template.style.any() else None,
    }


def decode_templates(rows: Sequence[Any], pack: str) -> TemplateBatch:
    """Return the validated templates of `rows`, which have the columns of `encode_template`, for the pack `pack`."""
    if not rows:
        return TemplateBatch.from_faces([], pack)
    if len({len(row.embedding) for row in rows}) > 1:
        raise create_corruption_error("the embeddings differ in length")
    templates = decode_with_embeddings(rows, np.array([row.embedding for row in rows], np.float32), pack)
    if not templates.is_valid:
        raise create_corruption_error("a template has values out of range")
    return templates


def decode_with_embeddings(rows: Sequence[Any], embeddings: FloatArray, pack: str) -> TemplateBatch:
    """Return unvalidated templates of the pack `pack`, from `embeddings` and the other columns of `rows`."""
    conditions = np.array([row.conditions for row in rows], np.float32)
    quality = np.array([row.quality for row in rows], np.float32)
    encoded_styles = [row.style or _EMPTY_STYLE for row in rows]
    if any(len(style) != len(_EMPTY_STYLE) for style in encoded_styles):
        raise create_corruption_error("a capture style is truncated")
    styles = np.frombuffer(bytearray().join(encoded_styles), _STYLE_DTYPE).reshape(-1, STYLE_SIZE)
    return TemplateBatch(embeddings, conditions, quality, pack, styles)


def encode_template_json(template: Template) -> dict[str, Any]:
    """Return the fields of `template` in an archive's face entry."""
    return {
        "embedding": template.embedding.tolist(),
        "conditions": template.conditions._asdict(),
        "quality": template.quality,
        "style": template.style.tolist(),
    }


def decode_template_json(fields: Mapping[str, Any], pack: str) -> Template:
    """Return the template of the pack `pack` from `fields`, which include those of `encode_template_json`."""
    conditions = Conditions.from_mapping(fields["conditions"])
    style = np.array(fields["style"] or create_empty_style(), np.float32)
    return Template(np.array(fields["embedding"]), conditions, fields["quality"], pack, style)
