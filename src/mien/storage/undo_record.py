"""What one action changed. The field names in this module are stored as JSON keys.

People are referred to by name, because SQLite reuses the id of a deleted person.
"""

from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from mien.storage.template_codec import decode_template_json, encode_template_json
from mien.storage.types import DetachedLabel, FaceSample, ReviewStatus


@dataclass(frozen=True)
class LibraryFaceChange:
    """The library faces `face_ids` had one cluster before the action, and have one decision after it.

    Attributes:
        cluster_id, cluster_key, is_from_camera: of the old cluster. `cluster_id` is None if they had none.
        old_status, new_status: their review status. `new_status` is None in an action of format 2.
        old_name, new_name: the name that the user or a camera gave them, if any.
    """

    face_ids: list[int]
    cluster_id: int | None
    cluster_key: str
    is_from_camera: bool
    old_status: ReviewStatus
    old_name: str | None
    new_status: ReviewStatus | None = None
    new_name: str | None = None


@dataclass(frozen=True)
class DeletedSample:
    """A `FaceSample` in JSON types. `crop` is Base64, and `pack` is the fingerprint of the pack of `template`."""

    source: str
    digest: str
    crop: str
    landmarks: list[list[float]]
    template: dict[str, Any]
    pack: str
    is_example: bool

    @classmethod
    def from_sample(cls, sample: FaceSample) -> Self:
        """Encode `sample`."""
        return cls(
            source=sample.source,
            digest=sample.digest,
            crop=b64encode(sample.crop).decode(),
            landmarks=sample.landmarks.tolist(),
            template=encode_template_json(sample.template),
            pack=sample.template.pack,
            is_example=sample.is_example,
        )

    def to_sample(self, face_id: str) -> FaceSample:
        """Decode the sample, whose UUID is `face_id`."""
        template = decode_template_json(self.template, self.pack)
        landmarks = np.array(self.landmarks, np.float32)
        return FaceSample(face_id, self.source, self.digest, b64decode(self.crop), landmarks, template, self.is_example)


@dataclass(frozen=True)
class EnrolledFaceChange:
    """The example or rejection `id` went from `old_name` to `new_name`, either of which is None if it did not exist."""

    id: str
    old_name: str | None
    new_name: str | None
    deleted_sample: DeletedSample | None = None


@dataclass(frozen=True)
class ExemplarChange:
    """The link of `enrolled_face_id` was to the person `old_name` and to `face_id`. Without `old_name`, it is new."""

    enrolled_face_id: str
    old_name: str | None
    face_id: int | None


@dataclass(frozen=True)
class PersonDeletion:
    """The person `name` was removed, or merged into `target_name`.

    Attributes:
        detached_labels: theirs, encoded.
        tagged_face_ids: the library faces whose tags named them.
        audit_entry_ids: the audit entries that referred to them.
        moved_entry_ids: those of the entries that did not refer to `target_name` too.
    """

    name: str
    target_name: str | None
    detached_labels: list[dict[str, Any]]
    tagged_face_ids: list[int]
    audit_entry_ids: list[int]
    moved_entry_ids: list[int]


@dataclass
class UndoRecord:
    """All changes of one action.

    Attributes:
        file_face_ids: the changed library faces that are in files, as opposed to visits.
        added_negative_labels, removed_negative_labels: pairs of a library face's id and a name. The former is None in
            an action of format 2, which replaced all labels of its faces.
        renaming: the old and the new name of a renamed person.
    """

    library_faces: list[LibraryFaceChange] = field(default_factory=list)
    file_face_ids: list[int] = field(default_factory=list)
    added_negative_labels: list[tuple[int, str]] | None = field(default_factory=list)
    removed_negative_labels: list[tuple[int, str]] = field(default_factory=list)
    enrolled_faces: list[EnrolledFaceChange] = field(default_factory=list)
    exemplars: list[ExemplarChange] = field(default_factory=list)
    created_name: str | None = None
    deletion: PersonDeletion | None = None
    renaming: tuple[str, str] | None = None


def encode_detached_label(label: DetachedLabel) -> dict[str, Any]:
    """Return the fields of `label`, except its person, in JSON types."""
    fields = {}
    for name, value in label._replace(person_id=None)._asdict().items():
        if isinstance(value, bytes):
            fields[name] = {"base64": b64encode(value).decode()}
        else:
            fields[name] = value.tolist() if isinstance(value, np.ndarray) else value
    return fields


def decode_detached_label(fields: dict[str, Any], person_id: int) -> DetachedLabel:
    """Return the label of `person_id` from the `fields` of `encode_detached_label`."""
    values: dict[str, Any] = {
        name: b64decode(value["base64"]) if isinstance(value, dict) else value for name, value in fields.items()
    }
    return DetachedLabel(**values)._replace(person_id=person_id)
