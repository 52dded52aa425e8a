"""The user's decisions on faces and clusters. Each is one transaction, and is recorded in the undo journal."""

from collections import defaultdict
from collections.abc import Sequence

from mien.engine import Engine
from mien.errors import MienError, NotFoundError
from mien.library.actions import ActionRecorder
from mien.library.clusters import move_faces, refresh_clusters
from mien.library.exemplars import add_rejection_exemplar, replace_obsolete_exemplars, update_exemplars
from mien.storage.repositories.library_faces import LibraryFaceFilter, LibraryFaceRow
from mien.storage.transaction import Transaction
from mien.storage.types import AUTO_LABELED_STATUSES, IGNORED_STATUSES, MatchLevel, ReviewStatus

_STATUS_DESCRIPTIONS = {
    ReviewStatus.MANUALLY_GROUPED: "Group {faces}",
    ReviewStatus.IGNORED: "Ignore {faces}",
    ReviewStatus.NOT_A_FACE: "Mark {faces} as not a face",
}


class ReviewAction:
    """One decision on the faces `face_ids` and on all faces of `cluster_ids`. Each method returns the action's id.

    Args:
        transaction: a write transaction that may modify the gallery.
        engine: scores the faces, to select exemplars.
        face_ids, cluster_ids: the selection.

    Raises:
        NotFoundError: if an id is unknown.
    """

    def __init__(
        self, transaction: Transaction, engine: Engine, face_ids: Sequence[int], cluster_ids: Sequence[int]
    ) -> None:
        self._transaction = transaction
        self._engine = engine
        self._faces = _get_selected_faces(transaction, face_ids, cluster_ids)
        self._face_ids = [face.id for face in self._faces]
        self._face_ids_by_cluster = defaultdict[int | None, list[int]](list)
        for face in self._faces:
            self._face_ids_by_cluster[face.cluster_id].append(face.id)
        self._clusters = transaction.clusters.get_rows(filter(None, self._face_ids_by_cluster))
        self._recorder = ActionRecorder(transaction)
        self._recorder.track_faces(self._face_ids)
        self._faces_text = "1 face" if len(self._faces) == 1 else f"{len(self._faces)} faces"

    def confirm(self, name: str) -> int:
        """Confirm the faces as the person `name`, who may be new."""
        transaction = self._transaction
        person_id = self._recorder.get_or_create_person(name)
        transaction.negative_labels.delete(self._face_ids, person_id)
        self._move_to_status(ReviewStatus.CONFIRMED, person_id)
        for face_ids in self._face_ids_by_cluster.values():
            update_exemplars(transaction, self._engine, person_id, face_ids)
        return self._commit(f"Name {self._faces_text} {transaction.people.get_name(person_id)}", person_id)

    def reject(self, name: str) -> int:
        """Label the faces as not the person `name`. Their clusters, which may be different people, stay apart."""
        transaction = self._transaction
        person_id = transaction.people.get_id(name)
        transaction.negative_labels.delete(self._face_ids, person_id)
        transaction.negative_labels.add_many((face_id, person_id) for face_id in self._face_ids)
        clusters_to_split = [
            cluster
            for cluster in self._clusters
            if cluster.review_status in AUTO_LABELED_STATUSES
            or (cluster.person_id == person_id and cluster.review_status != ReviewStatus.IGNORED)
        ]
        face_ids_by_cluster = {}
        for cluster in clusters_to_split:
            new_id = transaction.clusters.create(ReviewStatus.MANUALLY_GROUPED, is_from_camera=cluster.is_from_camera)
            face_ids_by_cluster[new_id] = self._face_ids_by_cluster[cluster.id]
        move_faces(transaction, face_ids_by_cluster)
        refresh_clusters(transaction, [cluster.id for cluster in self._clusters if cluster not in clusters_to_split])
        replace_obsolete_exemplars(transaction, self._engine)
        for cluster in clusters_to_split:
            if cluster.person_id == person_id and cluster.match_level == MatchLevel.NAMED:
                add_rejection_exemplar(transaction, person_id, self._face_ids_by_cluster[cluster.id])
        return self._commit(f"Reject {self._faces_text} as {transaction.people.get_name(person_id)}")

    def set_status(self, review_status: ReviewStatus) -> int:
        """Move the faces to a new cluster that has `review_status`."""
        self._move_to_status(review_status)
        return self._commit(_STATUS_DESCRIPTIONS[review_status].format(faces=self._faces_text))

    def restore(self) -> int:
        """Stop ignoring the faces. Their clusters, which may be different people, stay apart."""
        face_ids_by_cluster = {}
        for cluster in self._clusters:
            if cluster.review_status in IGNORED_STATUSES:
                new_id = self._transaction.clusters.create(
                    ReviewStatus.UNREVIEWED, is_from_camera=cluster.is_from_camera
                )
                face_ids_by_cluster[new_id] = self._face_ids_by_cluster[cluster.id]
        if not face_ids_by_cluster:
            raise MienError("None of `faces` and `groups` is ignored; select from the ignored groups.")
        move_faces(self._transaction, face_ids_by_cluster)
        return self._commit(f"Stop ignoring {self._faces_text}")

    def _move_to_status(self, review_status: ReviewStatus, person_id: int | None = None) -> None:
        # Visits and faces in files never share a cluster. Ignored faces also keep their clusters apart, so that each
        # person's later images can join the right one.
        partitions = defaultdict[tuple[bool, int | None], list[int]](list)
        for face in self._faces:
            old_cluster_id = face.cluster_id if review_status in IGNORED_STATUSES else None
            partitions[face.file_id is None, old_cluster_id].append(face.id)
        face_ids_by_cluster = {}
        for (is_from_camera, _), face_ids in partitions.items():
            cluster_id = self._transaction.clusters.get_or_create(
                review_status, is_from_camera=is_from_camera, person_id=person_id
            )
            face_ids_by_cluster[cluster_id] = face_ids
        move_faces(self._transaction, face_ids_by_cluster)
        replace_obsolete_exemplars(self._transaction, self._engine)

    def _commit(self, description: str, confirmed_person_id: int | None = None) -> int:
        self._recorder.release_dependent_visits(except_person_id=confirmed_person_id)
        return self._recorder.commit(description)


def _get_selected_faces(
    transaction: Transaction, face_ids: Sequence[int], cluster_ids: Sequence[int]
) -> list[LibraryFaceRow]:
    """Return the faces `face_ids` and the faces of `cluster_ids`, once each and in ascending order of id."""
    rows = transaction.library_faces.get_rows(LibraryFaceFilter(ids=face_ids))
    rows += transaction.library_faces.get_rows(LibraryFaceFilter(cluster_ids=cluster_ids))
    faces = {row.id: row for row in rows}
    if set(face_ids) - faces.keys() or set(cluster_ids) - {row.cluster_id for row in rows}:
        raise NotFoundError("The library no longer has one of these faces or groups; list them again.")
    if not faces:
        raise MienError("The selection is empty; it needs at least one face.")
    return [faces[face_id] for face_id in sorted(faces)]
