"""The archive format: a ZIP file that a gallery with any pack and either database can import."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import batched
from typing import Annotated, Any, Literal, Self
from uuid import UUID

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from mien.engine import Engine
from mien.errors import GalleryError, PictureError, TemplateError
from mien.gallery.samples import MAX_CROP_SIZE, reembed_sample
from mien.io.files import StrPath, write_atomically
from mien.io.images import LazyImage
from mien.parallel import map_ordered
from mien.recognition.scene_hash import SCENE_HASH_BYTES
from mien.storage.legacy import split_measures
from mien.storage.template_codec import decode_template_json, encode_template_json
from mien.storage.transaction import Transaction
from mien.storage.types import DetachedLabel, FaceSample, ReviewStatus, is_valid_landmarks

ARCHIVE_FORMAT_VERSION = 3
MAX_MEMBER_BYTES = 2_000_000
MAX_HEADER_BYTES = 200_000_000
MAX_COMPRESSION_RATIO = 30
_HEADER_NAME = "gallery.json"
_FACE_PREFIX = "faces/"
_LABEL_PREFIX = "decisions/"
_LABELS_PER_MEMBER = 1000
_ZIP_ERRORS = (OSError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_CONTENT_ERRORS = (LookupError, ValueError, OverflowError, TypeError, PictureError, TemplateError)

type _Text = Annotated[str, Field(max_length=5000, pattern=r"^[^\x00]*$")]
type _HexString = Annotated[str, Field(pattern=r"^[0-9a-f]{0,64}$")]
type _Coordinate = Annotated[float, Field(ge=-1e9, le=1e9)]
type _Length = Annotated[int, Field(ge=1, le=10**9)]


class ArchiveHeader(BaseModel):
    """The member gallery.json. `forgotten` has the hashes of forgotten names."""

    format: int
    pack: str
    people: list[str]
    forgotten: list[Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]] = []


class LabelEntry(BaseModel):
    """A `DetachedLabel` under the archive's JSON keys, with its person's name instead of an id."""

    model_config = ConfigDict(allow_inf_nan=False)

    digest: _HexString
    box: tuple[_Coordinate, _Coordinate, _Coordinate, _Coordinate]
    moment: float | None
    verdict: Literal[
        ReviewStatus.MANUALLY_GROUPED,
        ReviewStatus.CONFIRMED,
        ReviewStatus.IGNORED,
        ReviewStatus.NOT_A_FACE,
        ReviewStatus.REJECTED,
        ReviewStatus.FORGOTTEN,
        ReviewStatus.MARKED,
    ]
    name: str | None
    key: _HexString
    # These are absent before format 3.
    scene_hash: Annotated[str, Field(pattern=f"^[0-9a-f]{{{2 * SCENE_HASH_BYTES}}}$")] | None = None
    image_width: _Length | None = None
    image_height: _Length | None = None

    @model_validator(mode="after")
    def _check_name(self) -> Self:
        if (self.name is not None) != (self.verdict in (ReviewStatus.CONFIRMED, ReviewStatus.REJECTED)):
            raise ValueError(f"`name` does not agree with the verdict {self.verdict.value!r}")
        return self

    def to_label(self, person_id: int | None) -> DetachedLabel:
        """Return the label, given the `person_id` of `name`."""
        scene_hash = bytes.fromhex(self.scene_hash) if self.scene_hash else None
        return DetachedLabel(
            self.digest,
            self.box,
            self.moment,
            self.verdict,
            person_id,
            self.key,
            scene_hash,
            self.image_width,
            self.image_height,
        )


class FaceEntry(BaseModel):
    """The member faces/ID.json: an enrolled face or a rejection."""

    model_config = ConfigDict(allow_inf_nan=False)

    id: UUID
    name: str
    source: _Text
    digest: _Text
    is_example: bool
    landmarks: Annotated[list[tuple[float, float]], Field(min_length=5, max_length=5)]
    embedding: list[float]
    conditions: dict[str, float]
    quality: float
    style: list[float] | None = None  # absent before format 3

    def to_sample(self, crop: bytes, pack: str) -> FaceSample:
        """Return the validated sample, given its JPEG `crop` and the fingerprint `pack`."""
        landmarks = np.array(self.landmarks)
        image = LazyImage(crop)
        if not is_valid_landmarks(landmarks):
            raise ValueError(f"the landmarks of {self.id} are invalid")
        if max(image.width, image.height) > MAX_CROP_SIZE or not image.pixels.size:
            raise ValueError(
                f"the crop of {self.id} must be at most {MAX_CROP_SIZE} px, got {image.width}x{image.height}"
            )
        template = decode_template_json(dict(self), pack)
        return FaceSample(str(self.id), self.source, self.digest, crop, landmarks, template, self.is_example)


class _Format1FaceEntry(FaceEntry):
    @model_validator(mode="before")
    @classmethod
    def _upgrade_fields(cls, fields: Any) -> Any:
        conditions, quality = split_measures(fields["measures"])
        return fields | {"embedding": fields["vectors"][0], "conditions": conditions, "quality": quality}


def write_archive(path: StrPath, transaction: Transaction) -> int:
    """Write the gallery as `transaction` sees it to `path`, and return the number of faces and rejections."""
    names = transaction.people.get_names()
    header = ArchiveHeader(
        format=ARCHIVE_FORMAT_VERSION,
        pack=transaction.state.get().pack,
        people=sorted(names.values(), key=str.casefold),
        forgotten=transaction.forgotten_names.get_hashes(),
    )
    face_count = 0
    with (
        write_atomically(path, private=True) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        archive.writestr(_HEADER_NAME, header.model_dump_json())
        label_batches = batched(transaction.detached_labels.iterate_all(), _LABELS_PER_MEMBER, strict=False)
        for index, labels in enumerate(label_batches):
            archive.writestr(f"{_LABEL_PREFIX}{index}.json", _serialize_labels(labels, names), zipfile.ZIP_STORED)
        for name, sample in transaction.enrolled_faces.iterate_samples():
            archive.writestr(f"{_FACE_PREFIX}{sample.id}.json", _serialize_face(name, sample))
            archive.writestr(f"{_FACE_PREFIX}{sample.id}.jpg", sample.crop, zipfile.ZIP_STORED)
            face_count += 1
    return face_count


class ArchiveReader:
    """Reads and validates the archive at `path`, without extracting anything to disk."""

    def __init__(self, path: StrPath) -> None:
        self._path = path
        with self._open() as archive:
            uncompressed_bytes = sum(member.file_size for member in archive.infolist())
            if uncompressed_bytes > MAX_COMPRESSION_RATIO * os.path.getsize(path) + MAX_MEMBER_BYTES:
                raise ValueError(f"it decompresses to over {MAX_COMPRESSION_RATIO} times its size")
            header = json.loads(_read_member(archive, _HEADER_NAME, MAX_HEADER_BYTES))
            if header["format"] > ARCHIVE_FORMAT_VERSION:
                raise GalleryError(f"{path} was exported by a newer Mien; upgrade Mien to import it.")
            self.header = ArchiveHeader.model_validate(header)

    def iterate_samples(self, engine: Engine) -> Iterator[tuple[str, FaceSample]]:
        """Yield (person name, sample) for every face, with embeddings of the pack of `engine`."""
        if self.header.pack != engine.pack.fingerprint:
            yield from map_ordered(lambda item: (item[0], reembed_sample(engine, item[1])), self._read_samples())
            return
        expected_length = 0
        for name, sample in self._read_samples():
            expected_length = expected_length or len(reembed_sample(engine, sample).template.embedding)
            if (length := len(sample.template.embedding)) != expected_length:
                raise GalleryError(
                    f"{self._path} has an embedding of length {length}, expected {expected_length}; export it again."
                )
            yield name, sample

    def iterate_labels(self) -> Iterator[list[LabelEntry]]:
        """Yield the decisions on library faces, in batches."""
        with self._open() as archive:
            for member_name in _list_json_members(archive, _LABEL_PREFIX):
                yield [LabelEntry.model_validate(fields) for fields in json.loads(_read_member(archive, member_name))]

    def _read_samples(self) -> Iterator[tuple[str, FaceSample]]:
        entry_type = _Format1FaceEntry if self.header.format == 1 else FaceEntry
        with self._open() as archive:
            for member_name in _list_json_members(archive, _FACE_PREFIX):
                entry = entry_type.model_validate_json(_read_member(archive, member_name))
                crop = _read_member(archive, member_name.removesuffix(".json") + ".jpg")
                yield entry.name, entry.to_sample(crop, self.header.pack)

    @contextmanager
    def _open(self) -> Iterator[zipfile.ZipFile]:
        """Open the ZIP file, and translate any error in reading it to `GalleryError`."""
        try:
            with zipfile.ZipFile(self._path) as archive:
                yield archive
        except (*_ZIP_ERRORS, *_CONTENT_ERRORS) as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error).partition(";")[0]
            raise GalleryError(f"{self._path} is not a valid gallery archive ({cause}); export it again.") from error


def _serialize_labels(labels: Iterable[DetachedLabel], names: dict[int, str]) -> str:
    entries = [
        {
            "digest": label.file_digest,
            "box": np.asarray(label.box).tolist(),
            "moment": label.timestamp_seconds,
            "verdict": label.review_status,
            "name": names.get(label.person_id or 0),
            "key": label.cluster_key,
            "scene_hash": label.scene_hash.hex() if label.scene_hash else None,
            "image_width": label.image_width,
            "image_height": label.image_height,
        }
        for label in labels
    ]
    return json.dumps(entries, ensure_ascii=False)


def _serialize_face(name: str, sample: FaceSample) -> str:
    return json.dumps(
        {
            "name": name,
            "id": sample.id,
            "source": sample.source,
            "digest": sample.digest,
            "is_example": sample.is_example,
            "landmarks": sample.landmarks.tolist(),
        }
        | encode_template_json(sample.template)
    )


def _list_json_members(archive: zipfile.ZipFile, prefix: str) -> list[str]:
    return [name for name in archive.namelist() if name.startswith(prefix) and name.endswith(".json")]


def _read_member(archive: zipfile.ZipFile, name: str, max_bytes: int = MAX_MEMBER_BYTES) -> bytes:
    info = archive.getinfo(name)
    if info.file_size > max_bytes:
        raise ValueError(f"{name} is over {max_bytes // 10**6} MB")
    # `zipfile` does not bound the output of the other decompressors.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} uses an unsupported compression method")
    with archive.open(name) as member:
        return member.read(info.file_size + 1)
