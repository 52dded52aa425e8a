"""The gallery's faces: examples, which are enrolled as a person, and rejections, which are "not this person"."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sqlalchemy as sql

from mien.arrays import FloatArray, IntArray
from mien.errors import check_type
from mien.recognition.template import Template, TemplateBatch
from mien.storage.errors import create_corruption_error
from mien.storage.repositories.base import Condition, Ids, Repository, build_in_clause
from mien.storage.schema.people import enrolled_faces as faces
from mien.storage.schema.people import face_crops, people
from mien.storage.template_codec import ATTRIBUTE_COLUMNS, encode_template
from mien.storage.types import FaceSample, is_valid_landmarks

_SAMPLE_BATCH_SIZE = 256


class EnrolledFaceRow(NamedTuple):
    """An example or a rejection, without its embedding and crop."""

    row_id: int
    id: str
    source: str
    is_example: bool
    person_id: int
    name: str
    quality: float


class OriginalFace(NamedTuple):
    """A face before it changed: its person's `name`, which is None for a new face, and its `sample` once deleted."""

    name: str | None
    sample: FaceSample | None = None


class GalleryCounts(NamedTuple):
    """Counts of the examples, of the people who have any, and of the people who have several."""

    face_count: int = 0
    person_count: int = 0
    multi_face_person_count: int = 0


@dataclass(frozen=True)
class EnrolledFaceBatch:
    """Rows in insertion order, and their templates in the same order."""

    rows: list[EnrolledFaceRow]
    templates: TemplateBatch

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: EnrolledFaceBatch) -> EnrolledFaceBatch:
        if not other:
            return self
        return EnrolledFaceBatch(self.rows + other.rows, TemplateBatch.concatenate([self.templates, other.templates]))


@dataclass(frozen=True, kw_only=True)
class FaceFilter:
    """Selects the examples and rejections that match every field that is not None."""

    ids: Iterable[str] | None = None
    row_ids: Ids | None = None
    after_row_id: int | None = None
    person_id: int | None = None
    person_ids: Ids | None = None
    except_person_id: int | None = None
    digest: str | None = None
    is_example: bool | None = None


ALL_FACES = FaceFilter()
EXAMPLES = FaceFilter(is_example=True)
REJECTIONS = FaceFilter(is_example=False)

_ROW_COLUMNS = faces.c["number", "id", "source", "is_example", "person"]
_SELECT_ROWS = sql.select(*_ROW_COLUMNS, people.c.name, faces.c.quality).join(people).order_by(faces.c.number)
_SELECT_BATCH = _SELECT_ROWS.add_columns(faces.c.embedding, *faces.c[ATTRIBUTE_COLUMNS])
_SELECT_TEMPLATES = sql.select(faces.c.embedding, faces.c.quality, *faces.c[ATTRIBUTE_COLUMNS])
_SELECT_KEYS = sql.select(faces.c.number, faces.c.id)
_SELECT_LAST_KEY = _SELECT_KEYS.order_by(faces.c.number.desc()).limit(1)
_SELECT_NEWEST_EXAMPLES = (
    _SELECT_TEMPLATES.where(faces.c.is_example, faces.c.person == sql.bindparam("person_id"))
    .order_by(faces.c.number.desc())
    .limit(sql.bindparam("limit"))
)


class EnrolledFaceRepository(Repository):
    _originals: dict[str, OriginalFace] | None = None

    def start_recording(self) -> dict[str, OriginalFace]:
        """Return a dictionary that receives, by UUID, the original state of each face that changes from now on."""
        self._originals = {}
        return self._originals

    def add(self, person_id: int, sample: FaceSample) -> None:
        """Store `sample` as an example or a rejection of `person_id`."""
        self.add_many([(person_id, sample)])

    def add_many(self, samples: Sequence[tuple[int, FaceSample]]) -> None:
        """Store `samples`, a non-empty list of (person id, sample)."""
        face_rows = [
            {"id": sample.id, "person": person_id, "is_example": sample.is_example}
            | {"source": sample.source, "digest": sample.digest}
            | encode_template(sample.template)
            for person_id, sample in samples
        ]
        inserted_rows = self._connection.execute(faces.insert().returning(faces.c.id, faces.c.number), face_rows)
        row_ids = {row.id: row.number for row in inserted_rows}
        crop_rows = [
            {"face_row_id": row_ids[sample.id], "landmarks": sample.landmarks, "jpeg": sample.crop}
            for _, sample in samples
        ]
        self._connection.execute(face_crops.insert(), crop_rows)
        if self._originals is not None:
            self._originals.update((sample.id, OriginalFace(None)) for _, sample in samples)

    def has_any(self, face_filter: FaceFilter = ALL_FACES) -> bool:
        """Return True if any face matches `face_filter`."""
        return self._has_rows(sql.select(faces.c.number).where(*_build_conditions(face_filter)))

    def count(self) -> int:
        """Return the number of examples and rejections."""
        return int(self._connection.scalars(sql.select(sql.func.count()).select_from(faces)).one())

    def get_rows(self, face_filter: FaceFilter, offset: int = 0, limit: int | None = None) -> list[EnrolledFaceRow]:
        """Return the faces that match `face_filter`, oldest first: at most `limit`, after the first `offset`."""
        query = _SELECT_ROWS.where(*_build_conditions(face_filter)).offset(offset).limit(limit)
        return [EnrolledFaceRow._make(row) for row in self._connection.execute(query)]

    def get_batch(self, face_filter: FaceFilter = ALL_FACES) -> EnrolledFaceBatch:
        """Return the faces that match `face_filter`, with their templates."""
        rows = self._connection.execute(_SELECT_BATCH.where(*_build_conditions(face_filter))).all()
        field_count = len(EnrolledFaceRow._fields)
        return EnrolledFaceBatch([EnrolledFaceRow(*row[:field_count]) for row in rows], self._build_templates(rows))

    def get_embeddings(self, row_ids: Ids) -> FloatArray:
        """Return the embeddings of `row_ids`, in ascending order of row id."""
        query = _SELECT_TEMPLATES.where(build_in_clause(faces.c.number, row_ids)).order_by(faces.c.number)
        return self._build_templates(self._connection.execute(query).all()).embeddings

    def get_newest_templates(self, person_id: int, limit: int) -> TemplateBatch:
        """Return the templates of at most `limit` examples of `person_id`, newest first."""
        rows = self._connection.execute(_SELECT_NEWEST_EXAMPLES, {"person_id": person_id, "limit": limit}).all()
        return self._build_templates(rows)

    def get_row_ids(self) -> IntArray:
        """Return every row id."""
        return np.fromiter(self._connection.scalars(sql.select(faces.c.number)), np.int64)

    def iterate_keys(self, min_row_id: int = 0) -> Iterable[tuple[int, str]]:
        """Return (row id, UUID) of the faces from `min_row_id` on, in ascending order."""
        return self._connection.execute(_SELECT_KEYS.where(faces.c.number >= min_row_id).order_by(faces.c.number))

    def get_last_key(self) -> tuple[int, str]:
        """Return (row id, UUID) of the newest face, or (0, "") if there is none."""
        row = self._connection.execute(_SELECT_LAST_KEY).first()
        return (row.number, row.id) if row else (0, "")

    def get_digests(self, face_filter: FaceFilter) -> set[str]:
        """Return the digests of the faces that match `face_filter`."""
        return set(self._connection.scalars(sql.select(faces.c.digest).where(*_build_conditions(face_filter))))

    def get_person_ids(self, face_filter: FaceFilter) -> set[int]:
        """Return the people of the faces that match `face_filter`."""
        return set(self._connection.scalars(sql.select(faces.c.person).where(*_build_conditions(face_filter))))

    def get_crop(self, row_id: int) -> bytes:
        """Return the JPEG of the existing face `row_id`."""
        jpeg = self._connection.scalar(sql.select(face_crops.c.jpeg).where(face_crops.c.face_row_id == row_id))
        if not isinstance(jpeg, bytes):
            raise create_corruption_error("a face's crop is missing")
        return jpeg

    def iterate_samples(self, face_filter: FaceFilter = ALL_FACES) -> Iterator[tuple[str, FaceSample]]:
        """Yield (person name, sample) for the faces that match `face_filter`. They are read in batches."""
        query = sql.select(faces, people.c.name, face_crops).select_from(faces.join(people).join(face_crops))
        query = query.where(*_build_conditions(face_filter)).order_by(faces.c.number).limit(_SAMPLE_BATCH_SIZE)
        last_row_id = 0
        while rows := self._connection.execute(query.where(faces.c.number > last_row_id)).all():
            last_row_id = rows[-1].number
            templates = self._build_templates(rows)
            for index, row in enumerate(rows):
                if len(row.landmarks) != 10 or not is_valid_landmarks(landmarks := row.landmarks.reshape(5, 2)):
                    raise create_corruption_error(f"the landmarks of face {row.id} are invalid")
                template = templates.get_template(index)
                yield (
                    row.name,
                    FaceSample(row.id, row.source, row.digest, row.jpeg, landmarks, template, row.is_example),
                )

    def get_counts(self) -> GalleryCounts:
        """Return the counts of the whole gallery. This scans every example."""
        return self._compute_counts()

    def extend_counts(self, counts: GalleryCounts, last_row_id: int) -> GalleryCounts:
        """Return `counts`, which cover the faces up to `last_row_id`, updated for the faces added since."""
        is_new = faces.c.number > last_row_id
        is_affected = faces.c.person.in_(sql.select(faces.c.person).where(is_new).correlate(None))
        increase = np.subtract(self._compute_counts(is_affected), self._compute_counts(is_affected, ~is_new))
        return GalleryCounts(*np.add(counts, increase).tolist())

    def count_multiple_examples(self, person_ids: Ids) -> dict[int, int]:
        """Return the number of examples by person, for those of `person_ids` who have more than one."""
        query = sql.select(faces.c.person, sql.func.count())
        query = query.where(faces.c.is_example, build_in_clause(faces.c.person, person_ids))
        return dict(self._connection.execute(query.group_by(faces.c.person).having(sql.func.count() > 1)).all())

    def set_template(self, face_id: str, template: Template) -> None:
        """Replace the template of `face_id` by `template`."""
        self._connection.execute(faces.update().where(faces.c.id == face_id).values(encode_template(template)))

    def move(self, row_id: int, person_id: int) -> None:
        """Reassign `row_id` to `person_id`, and delete that person's example or rejection with the same digest."""
        digest = self._connection.scalar(sql.select(faces.c.digest).where(faces.c.number == row_id))
        copies = self.get_rows(FaceFilter(person_id=person_id, digest=digest))
        self.delete(FaceFilter(row_ids=[row.row_id for row in copies if row.row_id != row_id]))
        self.reassign(FaceFilter(row_ids=[row_id]), person_id)

    def reassign(self, face_filter: FaceFilter, person_id: int) -> None:
        """Give the faces that match `face_filter` to `person_id`."""
        if self._originals is not None:
            for row in self.get_rows(face_filter):
                self._originals.setdefault(row.id, OriginalFace(row.name))
        self._connection.execute(faces.update().where(*_build_conditions(face_filter)).values(person=person_id))

    def delete(self, face_filter: FaceFilter) -> int:
        """Delete the faces that match `face_filter`, and return their number."""
        if self._originals is not None:
            for name, sample in self.iterate_samples(face_filter):
                self._originals[sample.id] = self._originals.get(sample.id, OriginalFace(name))._replace(sample=sample)
        return self._connection.execute(faces.delete().where(*_build_conditions(face_filter))).rowcount

    def delete_duplicates(self, person_id: int) -> None:
        """Keep one face of `person_id` per digest: an example in preference to a rejection, then the oldest."""
        preference = (faces.c.is_example.desc(), faces.c.number)
        rank = sql.func.row_number().over(partition_by=faces.c.digest, order_by=preference).label("rank")
        ranked = sql.select(faces.c.number, rank).where(faces.c.person == person_id).subquery()
        duplicates = sql.select(ranked.c.number).where(ranked.c.rank > 1)
        self.delete(FaceFilter(row_ids=self._connection.scalars(duplicates).all()))

    def _compute_counts(self, *conditions: Condition) -> GalleryCounts:
        per_person = sql.select(sql.func.count().label("face_count")).where(faces.c.is_example, *conditions)
        face_count = per_person.group_by(faces.c.person).subquery().c.face_count
        query = sql.select(sql.func.sum(face_count), sql.func.count(), sql.func.count(sql.func.nullif(face_count, 1)))
        return GalleryCounts(*(int(count or 0) for count in self._connection.execute(query).one()))


def _build_conditions(face_filter: FaceFilter) -> Iterator[Condition]:
    if face_filter.ids is not None:
        yield faces.c.id.in_([face_id for face_id in face_filter.ids if _is_storable_id(face_id)])
    if face_filter.row_ids is not None:
        yield build_in_clause(faces.c.number, face_filter.row_ids)
    if face_filter.after_row_id is not None:
        yield faces.c.number > face_filter.after_row_id
    if face_filter.person_id is not None:
        yield faces.c.person == face_filter.person_id
    if face_filter.person_ids is not None:
        yield build_in_clause(faces.c.person, face_filter.person_ids)
    if face_filter.except_person_id is not None:
        yield faces.c.person != face_filter.except_person_id
    if face_filter.digest is not None:
        yield faces.c.digest == face_filter.digest
    if face_filter.is_example is not None:
        yield faces.c.is_example if face_filter.is_example else ~faces.c.is_example


def _is_storable_id(face_id: str) -> bool:
    """Return False if `face_id` has characters, such as NUL or a surrogate, that a database driver refuses."""
    check_type(face_id, str, "the id as a string")
    return face_id.isprintable()
