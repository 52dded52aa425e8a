"""Recording what an action changes, for the undo journal."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from mien.library.announcements import find_dependent_visits, release_visits
from mien.storage.repositories.enrolled_faces import FaceFilter
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.transaction import Transaction
from mien.storage.types import RANKED_STATUSES, ReviewStatus
from mien.storage.undo_record import (
    DeletedSample,
    EnrolledFaceChange,
    ExemplarChange,
    LibraryFaceChange,
    PersonDeletion,
    UndoRecord,
    encode_detached_label,
)

MAX_UNDO_ACTIONS = 100


class FaceDecision(NamedTuple):
    """The cluster of a library face, and the `name` that the user or a camera, rather than ranking, gave it."""

    cluster_id: int | None
    cluster_key: str
    is_from_camera: bool
    review_status: ReviewStatus
    name: str | None


def get_decisions(transaction: Transaction, face_ids: Iterable[int]) -> dict[int, FaceDecision]:
    """Return the decision by face id, for the existing library faces among `face_ids`."""
    faces = transaction.library_faces.get_rows(LibraryFaceFilter(ids=face_ids))
    clusters = transaction.clusters.get_rows({face.cluster_id for face in faces if face.cluster_id})
    keys: dict[int | None, str] = {cluster.id: cluster.key for cluster in clusters}
    return {
        face.id: FaceDecision(
            cluster_id=face.cluster_id,
            cluster_key=keys.get(face.cluster_id, ""),
            is_from_camera=face.file_id is None,
            review_status=face.review_status,
            name=None if face.review_status in RANKED_STATUSES else face.person_name,
        )
        for face in faces
    }


class ActionRecorder:
    """Records one action in the write transaction `transaction`.

    Changes to enrolled faces and exemplars are recorded by their repositories. Library faces must be passed to
    `track_faces` before they change, and people must be created, renamed and deleted through this class.
    """

    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        self._record = UndoRecord()
        self._old_faces = transaction.enrolled_faces.start_recording()
        self._old_links = transaction.exemplars.start_recording()
        self._old_decisions: dict[int, FaceDecision] = {}
        self._old_negative_labels: set[tuple[int, str]] = set()

    def track_faces(self, face_ids: Iterable[int]) -> None:
        """Remember the current state of the library faces `face_ids`."""
        if new_ids := set(face_ids) - self._old_decisions.keys():
            self._old_decisions |= get_decisions(self.transaction, new_ids)
            self._old_negative_labels |= self.transaction.negative_labels.get_with_names(new_ids)

    def get_or_create_person(self, name: str) -> int:
        """Return the id of the person called `name`, who is created if necessary."""
        people = self.transaction.people
        is_new = people.find_id(name) is None
        person_id = people.get_or_create(name)
        if is_new:
            self._record.created_name = people.get_name(person_id)
        return person_id

    def rename_person(self, person_id: int, new_name: str) -> None:
        """Give `person_id` the unused name `new_name`."""
        people = self.transaction.people
        old_name = people.get_name(person_id)
        people.rename(person_id, new_name)
        self._record.renaming = (old_name, people.get_name(person_id))

    def track_deletion(self, person_id: int, target_id: int | None = None) -> None:
        """Remember the labels of `person_id`, who is about to be removed, or merged into `target_id`."""
        transaction = self.transaction
        for status in (ReviewStatus.CONFIRMED, ReviewStatus.ANNOUNCED):
            has_status = LibraryFaceFilter(person_id=person_id, review_status=status)
            self.track_faces(transaction.library_faces.get_ids(has_status))
        self.track_faces(transaction.negative_labels.get_face_ids(person_id))
        entry_ids = transaction.people.get_audit_entry_ids(person_id)
        target_entry_ids = set() if target_id is None else transaction.people.get_audit_entry_ids(target_id)
        self._record.deletion = PersonDeletion(
            name=transaction.people.get_name(person_id),
            target_name=None if target_id is None else transaction.people.get_name(target_id),
            detached_labels=list(map(encode_detached_label, transaction.people.get_detached_labels(person_id))),
            tagged_face_ids=transaction.people.get_tagged_face_ids(person_id),
            audit_entry_ids=sorted(entry_ids),
            moved_entry_ids=sorted(entry_ids - target_entry_ids),
        )

    def release_dependent_visits(self, except_person_id: int | None = None) -> None:
        """Rank again the visits whose announced names the action undermines, except those of `except_person_id`."""
        visit_ids = find_dependent_visits(self.transaction, self._old_faces, except_person_id)
        self.track_faces(visit_ids)
        release_visits(self.transaction, visit_ids)

    def commit(self, description: str) -> int:
        """Append the action to the journal with this `description`, and return its id."""
        self._record_library_faces()
        self._record_enrolled_faces()
        return self.transaction.journal.append(description, self._record, MAX_UNDO_ACTIONS)

    def _record_library_faces(self) -> None:
        if not self._old_decisions:
            return
        record = self._record
        face_ids_by_change = defaultdict[tuple[FaceDecision, ReviewStatus, str | None], list[int]](list)
        for face_id, new in get_decisions(self.transaction, self._old_decisions).items():
            if (old := self._old_decisions[face_id]) != new:
                face_ids_by_change[old, new.review_status, new.name].append(face_id)
        for (old, new_status, new_name), face_ids in face_ids_by_change.items():
            record.library_faces.append(LibraryFaceChange(face_ids, *old, new_status, new_name))
        negative_labels = self.transaction.negative_labels.get_with_names(self._old_decisions)
        record.added_negative_labels = sorted(negative_labels - self._old_negative_labels)
        record.removed_negative_labels = sorted(self._old_negative_labels - negative_labels)
        record.file_face_ids = [face_id for face_id, old in self._old_decisions.items() if not old.is_from_camera]

    def _record_enrolled_faces(self) -> None:
        rows = self.transaction.enrolled_faces.get_rows(FaceFilter(ids=self._old_faces))
        new_names = {row.id: row.name for row in rows}
        for face_id, (old_name, sample) in self._old_faces.items():
            if old_name != (new_name := new_names.get(face_id)):
                deleted_sample = DeletedSample.from_sample(sample) if sample else None
                self._record.enrolled_faces.append(EnrolledFaceChange(face_id, old_name, new_name, deleted_sample))
        for face_id, link in self._old_links.items():
            self._record.exemplars.append(ExemplarChange(face_id, *(link or (None, None))))
