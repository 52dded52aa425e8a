"""Undoing an action of the journal: completely, or not at all."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from mien.engine import Engine
from mien.errors import NotFoundError
from mien.gallery.samples import reembed_sample
from mien.library.actions import MAX_UNDO_ACTIONS, get_decisions
from mien.library.announcements import find_dependent_visits, release_visits
from mien.library.clusters import move_faces, refresh_clusters
from mien.library.detached_labels import apply_detached_labels
from mien.library.exemplars import replace_obsolete_exemplars, update_exemplars
from mien.storage.errors import StorageError, UndoConflictError
from mien.storage.repositories.enrolled_faces import FaceFilter
from mien.storage.repositories.journal import ActionRow
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.transaction import Transaction
from mien.storage.types import ReviewStatus
from mien.storage.undo_record import (
    EnrolledFaceChange,
    LibraryFaceChange,
    PersonDeletion,
    UndoRecord,
    decode_detached_label,
    encode_detached_label,
)


def undo_action(transaction: Transaction, engine: Engine, action_id: int | None) -> ActionRow:
    """Undo `action_id`, by default the latest action, and return it. `engine` scores faces, to select exemplars.

    Enrolled faces and visits that have since been erased stay erased.

    Raises:
        NotFoundError: if the journal has no such action.
        UndoConflictError: if a later change prevents a complete undo. The caller must roll `transaction` back.
    """
    actions = {action.id: action for action in transaction.journal.get_actions()}
    if action_id is None:
        if not actions:
            raise NotFoundError("There is no action to undo.")
        action_id = max(actions)
    if action_id not in actions:
        raise NotFoundError(
            f"There is no action {action_id} to undo: it was undone already, precedes a `forget`, "
            f"or is not among the last {MAX_UNDO_ACTIONS}."
        )
    _Undo(transaction, engine, action_id).run(is_latest=action_id == max(actions))
    return actions[action_id]


def erase_from_journal(transaction: Transaction, face_ids: Collection[str], digests: Collection[str]) -> None:
    """Remove from every undo record the enrolled faces `face_ids`, and the deleted faces with these `digests`."""
    journal = transaction.journal
    erased_ids = set(face_ids)
    for record in _load_records(transaction, digests).values():
        changes = record.enrolled_faces
        erased_ids.update(
            change.id for change in changes if change.deleted_sample and change.deleted_sample.digest in digests
        )
    for action_id, record in _load_records(transaction, erased_ids).items():
        changes = [change for change in record.enrolled_faces if change.id not in erased_ids]
        if changes or record.library_faces or record.deletion:
            journal.set_record(action_id, replace(record, enrolled_faces=changes))
        else:
            journal.delete(action_id)


def _load_records(transaction: Transaction, texts: Collection[str]) -> dict[int, UndoRecord]:
    """Return by action id the records that contain any of `texts`. A corrupt one is deleted, so that erasure works."""
    journal = transaction.journal
    records = {}
    for action_id in {action_id for text in texts for action_id in journal.find_mentions(text)}:
        try:
            records[action_id] = journal.get_record(action_id)
        except StorageError:
            journal.delete(action_id)
    return records


class _Undo:
    """The undo of `action_id`. Each step first checks that what it reverts is still as the action left it."""

    def __init__(self, transaction: Transaction, engine: Engine, action_id: int) -> None:
        self._transaction = transaction
        self._engine = engine
        self._action_id = action_id
        self._record = transaction.journal.get_record(action_id)
        self._person_ids: dict[str, int] = {}

    def run(self, *, is_latest: bool) -> None:
        """Revert the action. Unless it `is_latest`, later actions may have selected other exemplars."""
        transaction = self._transaction
        record = self._record
        old_faces = transaction.enrolled_faces.start_recording()
        if record.renaming:
            self._restore_name(*record.renaming)
        if record.deletion:
            self._restore_person(record.deletion)
        if len(self._get_existing_ids(record.file_face_ids)) < len(record.file_face_ids):
            raise self._create_conflict("some of its files have left the library")
        self._restore_negative_labels()
        self._restore_clusters()
        self._restore_enrolled_faces()
        self._restore_exemplar_links()
        if record.deletion:
            self._restore_detached_labels(record.deletion)
        replace_obsolete_exemplars(transaction, self._engine)
        if not is_latest or record.added_negative_labels is None:
            self._select_exemplars_again()
        if not (record.deletion and record.deletion.target_name):  # an undone merge returns the visits with the faces
            restored_ids = {face_id for change in record.library_faces for face_id in change.face_ids}
            release_visits(transaction, sorted(set(find_dependent_visits(transaction, old_faces)) - restored_ids))
        person_id = transaction.people.find_id(record.created_name) if record.created_name else None
        if person_id is not None and not transaction.people.is_referenced(person_id):
            transaction.visits.record_name_loss(LibraryFaceFilter(person_id=person_id))
            transaction.people.delete(person_id)
        transaction.journal.delete(self._action_id)

    def _restore_name(self, old_name: str, new_name: str) -> None:
        person_id = self._get_person_id(new_name)
        if self._transaction.people.find_id(old_name) != person_id:
            self._check_name_is_free(old_name)
        self._transaction.people.rename(person_id, old_name)

    def _restore_person(self, deletion: PersonDeletion) -> None:
        transaction = self._transaction
        self._check_name_is_free(deletion.name)
        person_id = transaction.people.get_or_create(deletion.name)
        tags = transaction.face_tags.get(deletion.tagged_face_ids)
        transaction.face_tags.set_many({face_id: tag._replace(person_id=person_id) for face_id, tag in tags.items()})
        transaction.people.link_audit_entries(person_id, deletion.audit_entry_ids)
        if deletion.target_name is not None:
            transaction.people.unlink_audit_entries(self._get_person_id(deletion.target_name), deletion.moved_entry_ids)

    def _restore_negative_labels(self) -> None:
        transaction = self._transaction
        record = self._record
        face_ids = {face_id for face_id, _ in (*record.removed_negative_labels, *(record.added_negative_labels or ()))}
        if record.added_negative_labels is None:
            face_ids.update(*(change.face_ids for change in record.library_faces))
        face_ids = self._get_existing_ids(face_ids)
        labels = set()
        if record.added_negative_labels is not None:
            labels = set(transaction.negative_labels.get_for_faces(face_ids))
            labels -= {(face_id, self._get_person_id(name)) for face_id, name in record.added_negative_labels}
        labels |= {(face_id, self._get_person_id(name)) for face_id, name in record.removed_negative_labels}
        transaction.negative_labels.delete(face_ids)
        transaction.negative_labels.add_many(label for label in labels if label[0] in face_ids)
        refresh_clusters(transaction, transaction.library_faces.get_cluster_ids(face_ids))

    def _restore_clusters(self) -> None:
        face_ids_by_cluster = defaultdict[int, list[int]](list)
        for change in self._record.library_faces:
            decisions = get_decisions(self._transaction, change.face_ids)
            for status, name in {(decision.review_status, decision.name) for decision in decisions.values()}:
                if change.new_status and (status != change.new_status or not self._is_same(name, change.new_name)):
                    raise self._create_conflict("some of its faces have been decided on again")
            if change.cluster_id is None:
                for face_id in decisions:
                    cluster_id = self._transaction.clusters.create(ReviewStatus.UNREVIEWED, is_from_camera=False)
                    face_ids_by_cluster[cluster_id].append(face_id)
            elif decisions:
                face_ids_by_cluster[self._restore_cluster(change, change.cluster_id)].extend(decisions)
        move_faces(self._transaction, face_ids_by_cluster)

    def _restore_cluster(self, change: LibraryFaceChange, cluster_id: int) -> int:
        """Return the old cluster `cluster_id` of `change`, or an equivalent if a merge gave that to another person."""
        clusters = self._transaction.clusters
        person_id = None if change.old_name is None else self._get_person_id(change.old_name)
        rows = clusters.get_rows([cluster_id])
        if rows and person_id in (None, rows[0].person_id):
            return cluster_id
        return clusters.get_or_create(
            change.old_status,
            is_from_camera=change.is_from_camera,
            person_id=person_id,
            key="" if rows else change.cluster_key,
            cluster_id=None if rows else cluster_id,
        )

    def _restore_enrolled_faces(self) -> None:
        faces = self._transaction.enrolled_faces
        # A restored face may have the digest of one that must first be deleted or moved.
        for change in sorted(self._iterate_revertible_faces(), key=lambda change: change.new_name is None):
            if change.old_name is None:
                faces.delete(FaceFilter(ids=[change.id]))
                continue
            person_id = self._get_person_id(change.old_name)
            if change.deleted_sample:
                sample = change.deleted_sample.to_sample(change.id)
                digests = {sample.digest}
            else:
                sample = None
                digests = faces.get_digests(FaceFilter(ids=[change.id]))
            if any(faces.has_any(FaceFilter(person_id=person_id, digest=digest)) for digest in digests):
                raise self._create_conflict(f"one of its images has been added to {change.old_name} again")
            if sample is None:
                faces.reassign(FaceFilter(ids=[change.id]), person_id)
            elif sample.template.pack == self._engine.pack.fingerprint:
                faces.add(person_id, sample)
            else:
                faces.add(person_id, reembed_sample(self._engine, sample))

    def _iterate_revertible_faces(self) -> Iterator[EnrolledFaceChange]:
        """Yield the changes of enrolled faces, except those of exemplars that Mien has replaced since."""
        changes = self._record.enrolled_faces
        rows = self._transaction.enrolled_faces.get_rows(FaceFilter(ids=[change.id for change in changes]))
        names = {row.id: row.name for row in rows}
        exemplar_ids = {change.enrolled_face_id for change in self._record.exemplars}
        for change in changes:
            if self._is_same(names.get(change.id), change.new_name):
                yield change
            elif change.id not in exemplar_ids or change.id in names:
                raise self._create_conflict("one of its enrolled faces has been moved, removed or imported")

    def _restore_exemplar_links(self) -> None:
        changes = self._record.exemplars
        self._transaction.exemplars.delete([change.enrolled_face_id for change in changes])
        existing_ids = self._get_existing_ids([change.face_id for change in changes if change.face_id])
        for change in changes:
            if change.old_name is not None:
                face_id = change.face_id if change.face_id in existing_ids else None
                self._transaction.exemplars.add(change.enrolled_face_id, self._get_person_id(change.old_name), face_id)

    def _restore_detached_labels(self, deletion: PersonDeletion) -> None:
        transaction = self._transaction
        if deletion.target_name is not None and deletion.detached_labels:
            target_id = self._get_person_id(deletion.target_name)
            remaining = list(map(encode_detached_label, transaction.people.get_detached_labels(target_id)))
            for fields in deletion.detached_labels:
                if fields not in remaining:
                    raise self._create_conflict("some of its files have returned to the library")
                remaining.remove(fields)
            transaction.people.delete_detached_labels(target_id)
            transaction.detached_labels.add_many(decode_detached_label(fields, target_id) for fields in remaining)
        person_id = self._get_person_id(deletion.name)
        labels = [decode_detached_label(fields, person_id) for fields in deletion.detached_labels]
        transaction.detached_labels.add_many(labels)
        apply_detached_labels(transaction, transaction.files.get_ids({label.file_digest for label in labels}))

    def _select_exemplars_again(self) -> None:
        names = {name for change in self._record.library_faces for name in (change.old_name, change.new_name)}
        for person_id in map(self._transaction.people.find_id, filter(None, names)):
            if person_id is not None:
                is_confirmed = LibraryFaceFilter(person_id=person_id, review_status=ReviewStatus.CONFIRMED)
                face_ids = self._transaction.library_faces.get_ids(is_confirmed)
                update_exemplars(self._transaction, self._engine, person_id, face_ids)

    def _get_existing_ids(self, face_ids: Collection[int]) -> set[int]:
        return set(self._transaction.library_faces.get_ids(LibraryFaceFilter(ids=face_ids)))

    def _get_person_id(self, name: str) -> int:
        if name not in self._person_ids:
            if (person_id := self._transaction.people.find_id(name)) is None:
                raise self._create_conflict(f"{name} has been renamed, merged or removed")
            self._person_ids[name] = person_id
        return self._person_ids[name]

    def _is_same(self, current_name: str | None, recorded_name: str | None) -> bool:
        if current_name is None or recorded_name is None:
            return current_name == recorded_name
        return self._get_person_id(current_name) == self._get_person_id(recorded_name)

    def _check_name_is_free(self, name: str) -> None:
        if self._transaction.people.find_id(name) is not None:
            raise self._create_conflict(f"the name {name} has been given to someone")

    def _create_conflict(self, cause: str) -> UndoConflictError:
        return UndoConflictError(
            f"Action {self._action_id} cannot be undone, because {cause} since; "
            "undo the later change first, or correct this one by hand."
        )
