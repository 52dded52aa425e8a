"""Face templates: `Template` stores what scoring needs of one face, and `TemplateBatch` holds many as arrays."""

import json
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from mien.arrays import BoolArray, FloatArray, IntArray
from mien.errors import TemplateError, check_type
from mien.types import STYLE_SIZE, Conditions, Face, create_empty_style

TEMPLATE_FORMAT_VERSION = 2
MAX_TEMPLATE_BYTES = 4000
_MAGIC = b"MIEN"
_CHECKSUM_BYTES = 4
_EMBEDDING_DTYPES = ("<f4", "<f2")  # the first that fits in MAX_TEMPLATE_BYTES is used
_MAX_CONDITION = 20
_SQUARED_NORM_TOLERANCE = 0.02


@dataclass(frozen=True, slots=True, eq=False)
class Template:
    """A face without its image, to store in your own database and score later.

    It is still biometric data. Only the pack that created it can score it, so keep the image too.

    Attributes:
        embedding: a unit vector.
        conditions: the measured noise, blur and other degradations, which the score accounts for.
        quality: how well the face can be recognised, 0..1.
        pack: the fingerprint of the embedder.
        style: a descriptor of the capture, similar for faces in front of one camera. Zero if the pack has none.

    Raises:
        TemplateError: if `embedding` is not a unit vector, or another value is out of range.

    Example:
        stored = engine.template(engine.main_face("a.jpg")).to_bytes()
        engine.verify("b.jpg", mien.Template.from_bytes(stored))
    """

    embedding: FloatArray = field(repr=False)
    conditions: Conditions
    quality: float
    pack: str = field(repr=False)
    style: FloatArray = field(default_factory=create_empty_style, repr=False)

    def __post_init__(self) -> None:
        check_type(self.embedding, np.ndarray, "`embedding` as a NumPy array")
        check_type(self.conditions, Conditions, "`conditions` as a mien.Conditions")
        check_type(self.style, np.ndarray, "`style` as a NumPy array")
        if self.embedding.ndim != 1:
            problem: str | None = f"`embedding` must be one-dimensional, got shape {self.embedding.shape}"
        elif self.style.shape != (STYLE_SIZE,):
            problem = f"`style` must have shape ({STYLE_SIZE},), got {self.style.shape}"
        else:
            problem = TemplateBatch.from_faces([self], self.pack).find_invalid_value()
        if problem:
            raise TemplateError(f"{problem}; create the template again from the image.")

    def to_bytes(self) -> bytes:
        """Serialise to at most 4,000 bytes, which `from_bytes` reads in this and every later version of Mien.

        Raises:
            TemplateError: if `embedding` has more than about 1,800 dimensions.
        """
        metadata = {"pack": self.pack, "quality": self.quality, "conditions": self.conditions._asdict()}
        if self.style.any():
            metadata["style"] = self.style.tolist()
        for dtype in _EMBEDDING_DTYPES:
            header = json.dumps(metadata | {"vector": dtype}, separators=(",", ":"), default=float).encode()
            payload = (
                _MAGIC + bytes([TEMPLATE_FORMAT_VERSION]) + header + b"\n" + self.embedding.astype(dtype).tobytes()
            )
            if len(payload) + _CHECKSUM_BYTES <= MAX_TEMPLATE_BYTES:
                return payload + _compute_checksum(payload)
        raise TemplateError(
            f"An embedding of {len(self.embedding)} dimensions does not fit a template's {MAX_TEMPLATE_BYTES:,} bytes; "
            "use a pack with shorter embeddings."
        )

    @classmethod
    def from_bytes(cls, stored: bytes | bytearray | memoryview) -> Self:
        """Deserialise `stored`, the output of `to_bytes`.

        Raises:
            TemplateError: if `stored` is not a template, is corrupt, or comes from a newer version of Mien.
        """
        check_type(stored, bytes | bytearray | memoryview, "`stored` as the bytes from Template.to_bytes")
        if len(stored) > MAX_TEMPLATE_BYTES or stored[: len(_MAGIC)] != _MAGIC:
            raise TemplateError("These bytes are not a template; pass the output of Template.to_bytes, unchanged.")
        payload = bytes(stored[:-_CHECKSUM_BYTES])
        try:
            if stored[-_CHECKSUM_BYTES:] != _compute_checksum(payload):
                raise ValueError("checksum mismatch")
            if payload[len(_MAGIC)] > TEMPLATE_FORMAT_VERSION:
                raise TemplateError("The template was created by a newer Mien; upgrade Mien to read it.")
            header, embedding_bytes = payload[len(_MAGIC) + 1 :].split(b"\n", 1)
            metadata = json.loads(header)
            embedding = np.frombuffer(embedding_bytes, metadata["vector"]).astype(np.float32)
            conditions = Conditions.from_mapping(metadata["conditions"])
            style = np.array(metadata.get("style", create_empty_style()), np.float32)
            return cls(embedding, conditions, float(metadata["quality"]), metadata["pack"], style)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise TemplateError(f"The template is damaged ({error}); create it again from the image.") from error

    def to_json(self) -> dict[str, Any]:
        """Return the keys of `Face.to_json` that do not depend on the image."""
        return {
            "quality": round(self.quality, 3),
            "covered": list(self.conditions.covered),
            "problems": list(self.conditions.problems),
        }


type FaceOrTemplate = Face | Template


@dataclass(frozen=True, slots=True, eq=False)
class TemplateBatch:
    """The templates of n faces of one pack, as columns.

    Attributes:
        embeddings: (n, d) unit vectors.
        conditions: (n, k), in the field order of `Conditions`.
        quality: (n,) values in 0..1.
        pack: the fingerprint of the embedder.
        styles: (n, `STYLE_SIZE`) capture styles, with L2 norms of at most 1.
    """

    embeddings: FloatArray
    conditions: FloatArray
    quality: FloatArray
    pack: str
    styles: FloatArray

    def __post_init__(self) -> None:
        row_count = len(self.quality)
        if self.embeddings.shape[:-1] != (row_count,) or self.conditions.shape != (row_count, len(Conditions._fields)):
            raise ValueError(
                f"`embeddings` {self.embeddings.shape} and `conditions` {self.conditions.shape} must have "
                f"one row for each of the {row_count} values of `quality`."
            )

    @classmethod
    def from_faces(cls, faces: Iterable[FaceOrTemplate], pack: str) -> Self:
        """Stack `faces`. Raises `TemplateError` unless all of them have the fingerprint `pack`."""
        check_type(faces, Iterable, "a list of faces or templates")
        faces = list(faces)
        for face in faces:
            check_type(face, Face | Template, "faces from Engine.analyze, or templates")
            if face.pack != pack or len(face.embedding) != len(faces[0].embedding):
                raise TemplateError(
                    "A face or template comes from another pack, or from another release's built-in weights; "
                    "analyse its image again with this engine."
                )
        return cls(
            np.array([face.embedding for face in faces] or np.empty((0, 0)), np.float32),
            np.array([face.conditions for face in faces], np.float32).reshape(-1, len(Conditions._fields)),
            np.array([face.quality for face in faces], np.float32),
            pack,
            np.array([face.style for face in faces], np.float32).reshape(-1, STYLE_SIZE),
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Concatenate the rows of `batches`, which must be non-empty."""
        batches = [batch for batch in batches if len(batch)] or batches[:1]  # an empty batch has no embedding size
        return cls(
            np.concatenate([batch.embeddings for batch in batches]),
            np.concatenate([batch.conditions for batch in batches]),
            np.concatenate([batch.quality for batch in batches]),
            batches[0].pack,
            np.concatenate([batch.styles for batch in batches]),
        )

    def __len__(self) -> int:
        return len(self.quality)

    def __getitem__(self, rows: IntArray | BoolArray | slice) -> Self:
        return type(self)(
            self.embeddings[rows], self.conditions[rows], self.quality[rows], self.pack, self.styles[rows]
        )

    def get_template(self, row: int) -> Template:
        """Return the template at index `row`."""
        conditions = Conditions(*self.conditions[row].tolist())
        return Template(self.embeddings[row], conditions, float(self.quality[row]), self.pack, self.styles[row])

    @property
    def is_valid(self) -> bool:
        """Whether all values are in range. One flipped bit can produce an embedding that matches every impostor."""
        return self.find_invalid_value() is None

    def find_invalid_value(self) -> str | None:
        """Describe the first value that is out of range or NaN, or return None if there is none."""
        squared_norms = np.einsum("id,id->i", self.embeddings, self.embeddings)
        is_normalized = np.abs(squared_norms - 1) < _SQUARED_NORM_TOLERANCE
        if not is_normalized.all():
            return f"`embedding` must have L2 norm 1, got {np.sqrt(squared_norms[~is_normalized][0]):g}"
        style_norms = np.linalg.norm(self.styles, axis=1)
        if not (is_bounded := style_norms < 1 + _SQUARED_NORM_TOLERANCE).all():
            return f"`style` must have an L2 norm of at most 1, got {style_norms[~is_bounded][0]:g}"
        for name, values, maximum in (("conditions", self.conditions, _MAX_CONDITION), ("quality", self.quality, 1)):
            is_in_range = (values >= 0) & (values <= maximum)
            if not is_in_range.all():
                return f"`{name}` must be between 0 and {maximum}, got {values[~is_in_range][0]:g}"
        return None


def _compute_checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(_CHECKSUM_BYTES, "big")
