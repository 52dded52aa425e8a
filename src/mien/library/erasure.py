"""Erasure across the gallery, the library, the undo journal, the search index and the cache of `cluster`."""

import logging
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from mien.engine import Engine
from mien.errors import MienError, NotFoundError
from mien.gallery import enrollment
from mien.gallery.pack_binding import check_pack
from mien.gallery.samples import reembed_sample
from mien.io.files import get_cache_directory, remove_stale_temporary_files
from mien.library.announcements import find_dependent_visits, release_visits
from mien.library.clusters import batch_ids, cluster_new_faces, delete_library_faces
from mien.library.labels import compute_naming_threshold, has_stale_labels
from mien.library.queries import get_faces
from mien.library.session import GallerySession
from mien.library.types import ForgetPreview
from mien.library.undo import erase_from_journal, undo_action
from mien.names import get_name_key
from mien.storage.errors import IncompleteErasureError, UndoConflictError
from mien.storage.repositories.enrolled_faces import REJECTIONS, FaceFilter, OriginalFace
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.transaction import Transaction
from mien.storage.types import MatchLevel, ReviewStatus

_CLUSTERING_BATCH_SIZE = 1000

logger = logging.getLogger(__name__)


class _PersonFaces(NamedTuple):
    """The library faces that Mien takes for a person, and those about which it only asks."""

    named_ids: set[int]
    doubtful_ids: set[int]


class ErasureService:
    """Deletes data of `session` atomically, and then removes its remaining bytes from disk and memory."""

    def __init__(self, session: GallerySession) -> None:
        self._session = session
        self._database = session.database

    def erase_rejections(self, rejection_ids: Sequence[str]) -> None:
        """Erase `rejection_ids`, or raise `NotFoundError` if any is unknown."""
        with self._database.begin_write() as transaction:
            for rejection_id in dict.fromkeys(rejection_ids):
                if not transaction.enrolled_faces.delete(FaceFilter(ids=[rejection_id], is_example=False)):
                    raise NotFoundError(
                        f"The gallery has no rejection {rejection_id!r}; take an id from its list of rejections."
                    )
            erase_from_journal(transaction, rejection_ids, digests=())
        self._purge_deleted_data(include_library=False)

    def erase_enrolled_faces(self, face_ids: Sequence[str]) -> None:
        """Erase `face_ids` and the rejections of the same images, or raise `NotFoundError` if any is unknown."""
        with self._database.begin_write() as transaction:
            row_ids = [enrollment.get_face_row(transaction, face_id).row_id for face_id in face_ids]
            is_erased = FaceFilter(row_ids=row_ids)
            digests = transaction.enrolled_faces.get_digests(is_erased)
            old_faces: Mapping[str, OriginalFace] = {}
            with suppress(MienError):  # a corrupt face must be erasable
                samples = transaction.enrolled_faces.iterate_samples(is_erased)
                old_faces = {sample.id: OriginalFace(name, sample) for name, sample in samples}
            rejection_ids = {row.id for row in transaction.enrolled_faces.get_rows(REJECTIONS)}
            enrollment.delete_faces(transaction, is_erased)
            rejection_ids -= {row.id for row in transaction.enrolled_faces.get_rows(REJECTIONS)}
            erase_from_journal(transaction, {*face_ids, *rejection_ids}, digests)
            release_visits(transaction, find_dependent_visits(transaction, old_faces))
        self._purge_deleted_data(include_library=False)

    def erase_visits(self, visit_ids: Sequence[int]) -> None:
        """Erase `visit_ids` and the gallery's copies of their faces, or raise `NotFoundError` if any is unknown."""
        with self._database.begin_write() as transaction:
            for visit_id in visit_ids:
                if transaction.visits.find_camera(visit_id) is None:
                    raise NotFoundError(f"The library has no visit {visit_id}; take an id from its list of visits.")
            copy_ids: set[str] = set()
            digests: set[str] = set()
            for batch in batch_ids(visit_ids):
                copy_ids.update(transaction.exemplars.get_for_faces(batch))
                digests.update(crop.digest for crop in transaction.library_faces.get_crops(batch))
            transaction.enrolled_faces.delete(FaceFilter(ids=copy_ids))
            erase_from_journal(transaction, copy_ids, digests)
            delete_library_faces(transaction, visit_ids)
        self._purge_deleted_data(include_library=True)

    def preview_forget(self, names: Sequence[str]) -> ForgetPreview:
        """Return what `forget_people` would erase of the people called `names`, or raise `NotFoundError`."""
        self._label_all_faces()
        with self._database.begin_read() as transaction:
            for name in names:
                if transaction.people.find_id(name) is None and get_name_key(name) in _find_removals(transaction):
                    raise NotFoundError(
                        f"{name!r} was removed, so there is no preview, although `forget` would erase their faces; "
                        "undo the removal to get one."
                    )
            person_ids = {transaction.people.get_id(name) for name in names}
            named_ids, doubtful_ids = _find_library_faces(transaction, person_ids)
            file_ids = [row.file_id for row in transaction.library_faces.get_rows(LibraryFaceFilter(ids=named_ids))]
            examples = transaction.enrolled_faces.get_rows(FaceFilter(person_ids=person_ids, is_example=True))
            visit_count = file_ids.count(None)
            return ForgetPreview(
                enrolled_faces=len(examples),
                faces=len(file_ids) - visit_count,
                photos=len(set(file_ids) - {None}),
                visits=visit_count,
                doubtful=tuple(get_faces(transaction, LibraryFaceFilter(ids=doubtful_ids))),
            )

    def forget_people(self, names: Sequence[str], doubtful_ids: Collection[int]) -> None:
        """Erase the people called `names`, and the faces `doubtful_ids` of their preview, or raise `NotFoundError`."""
        names = self._restore_removed_people(names)
        rejection_ids = self._find_matching_rejections(names)
        self._label_all_faces()
        with self._database.begin_write() as transaction:
            names_by_id = {transaction.people.get_id(name): name for name in names}
            faces = _find_library_faces(transaction, names_by_id)
            if unknown_ids := set(doubtful_ids) - faces.doubtful_ids - faces.named_ids:
                raise NotFoundError(
                    f"`faces` has {min(unknown_ids)}, which is not a doubtful face of this person; preview again."
                )
            transaction.journal.clear()
            _erase_library_faces(transaction, sorted(faces.named_ids.union(doubtful_ids)))
            for person_id, name in names_by_id.items():
                transaction.detached_labels.mark_forgotten(person_id)
                if transaction.files.has_any():
                    transaction.forgotten_names.add_hashes([hash_name(name)])
                enrollment.delete_faces(transaction, FaceFilter(person_id=person_id))
                transaction.people.delete(person_id)
            transaction.enrolled_faces.delete(FaceFilter(ids=rejection_ids, is_example=False))
        self._purge_deleted_data(include_library=True)

    def _restore_removed_people(self, names: Sequence[str]) -> list[str]:
        """Undo the removal of those of `names` whom only the journal still holds, so that all their faces are found.

        Returns:
            `names`, without those whose removal can no longer be undone, or whose faces now have another name.
            Clearing the journal erases those.
        """
        with self._database.begin_read() as transaction:
            missing_names = [name for name in names if transaction.people.find_id(name) is None]
            removal_ids = _find_removals(transaction) if missing_names else {}
            for name in missing_names:
                if get_name_key(name) not in removal_ids:
                    transaction.people.get_id(name)  # raises NotFoundError before anything is undone
        lost_keys = set()
        for key in dict.fromkeys(map(get_name_key, missing_names)):
            self._load_gallery_engine()
            if current_name := self._find_current_name(removal_ids[key], names):
                logger.warning("The removed person's library faces match %s, and are kept.", current_name)
                lost_keys.add(key)
                continue
            try:
                with self._session.begin_library_write(modifies_gallery=True) as transaction:
                    undo_action(transaction, self._session.engine, removal_ids[key])
            except UndoConflictError as error:
                logger.warning("The removed person's library faces could not be found, and are kept. %s", error)
                lost_keys.add(key)
        return [name for name in names if get_name_key(name) not in lost_keys]

    def _find_current_name(self, removal_id: int, excluded_names: Sequence[str]) -> str | None:
        """Return a person, not of `excluded_names`, who confidently matches an example that `removal_id` deleted."""
        excluded_keys = set(map(get_name_key, excluded_names))
        engine = self._session.engine
        with self._database.begin_read() as transaction:
            changes = transaction.journal.get_record(removal_id).enrolled_faces
        samples = [change.deleted_sample.to_sample(change.id) for change in changes if change.deleted_sample]
        for sample in samples:
            if not sample.is_example:
                continue
            is_current = sample.template.pack == engine.pack.fingerprint
            template = sample.template if is_current else reembed_sample(engine, sample).template
            match = self._session.rank([template])[0].confident_match
            if match and get_name_key(match.name) not in excluded_keys:
                return match.name
        return None

    def _find_matching_rejections(self, names: Sequence[str]) -> list[str]:
        """Return the ids of the rejections whose faces confidently match any of the people called `names`."""
        name_keys = set(map(get_name_key, names))
        rejection_ids = []
        with suppress(MienError):  # `forget` must work even in a corrupt gallery, or without its pack
            with self._database.begin_read() as transaction:
                rows = transaction.enrolled_faces.get_rows(REJECTIONS)
            if all(get_name_key(row.name) in name_keys for row in rows):
                return []
            engine = self._session.engine  # loaded first, because that may reindex the templates
            with self._database.begin_read() as transaction:
                check_pack(transaction, engine)
                rejections = transaction.enrolled_faces.get_batch(REJECTIONS)
            for index, row in enumerate(rejections.rows):
                match = self._session.rank([rejections.templates.get_template(index)])[0].confident_match
                if match and get_name_key(match.name) in name_keys:
                    rejection_ids.append(row.id)
        return rejection_ids

    def _label_all_faces(self) -> None:
        """Cluster the faces that an interrupted index left, and synchronize the labels, so that no face is missed."""
        with self._database.begin_read() as transaction:
            if not (has_stale_labels(transaction) or transaction.library_faces.get_unclustered_ids(1)):
                return
        try:
            self._load_gallery_engine()
            model = self._session.engine.load_or_fit_score_model()
            with self._session.begin_library_write() as transaction:
                while face_ids := transaction.library_faces.get_unclustered_ids(_CLUSTERING_BATCH_SIZE):
                    cluster_new_faces(transaction, model, face_ids, is_from_camera=False)
            self._session.sync_library_labels()
        except MienError as error:  # `forget` must work even in a corrupt gallery
            logger.warning("Library faces that have no name yet could not be checked, and are kept. %s", error)

    def _load_gallery_engine(self) -> None:
        if not self._session.has_engine:
            with self._database.begin_read() as transaction:
                pack_name = transaction.state.get().pack_name
            self._session.attach_engine(Engine(pack_name) if pack_name else Engine())

    def _purge_deleted_data(self, *, include_library: bool) -> None:
        remove_stale_temporary_files()  # such as a partly written archive
        self._session.search.purge()
        try:
            self._database.purge_deleted_rows(include_library=include_library)
        finally:
            clear_cluster_cache()


def hash_name(name: str) -> str:
    """Return the hash by which indexing recognizes the forgotten `name` in a file's tags, without storing it."""
    return sha256(get_name_key(name).encode()).hexdigest()


def erase_and_block_faces(transaction: Transaction, face_ids: Sequence[int]) -> None:
    """Delete the library faces `face_ids`. Their positions are kept, so that indexing does not store them again."""
    for batch in batch_ids(face_ids):
        transaction.detached_labels.add_forgotten(batch)
    delete_library_faces(transaction, face_ids)


def get_cluster_cache_directory() -> Path:
    """Return the directory in which `cluster` caches faces."""
    return get_cache_directory() / "albums"


def clear_cluster_cache() -> None:
    """Delete the whole cache of `cluster`, because it does not record whose faces it holds."""
    directory = get_cluster_cache_directory()
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            shutil.rmtree(directory)
    except OSError as error:
        raise IncompleteErasureError(
            f"The faces in {directory} cannot be erased ({error}); delete that directory."
        ) from error


def _find_removals(transaction: Transaction) -> dict[str, int]:
    """Return, by name key, the latest action of the journal that removed each person."""
    action_ids: dict[str, int] = {}
    for action in transaction.journal.get_actions():
        deletion = transaction.journal.get_record(action.id).deletion
        if deletion and deletion.target_name is None:
            action_ids.setdefault(get_name_key(deletion.name), action.id)
    return action_ids


def _find_library_faces(transaction: Transaction, person_ids: Collection[int]) -> _PersonFaces:
    """Return the faces of `person_ids`. Ignored faces count as named if they would be, but for being ignored."""
    library_faces = transaction.library_faces
    threshold = compute_naming_threshold(transaction)
    named_ids = set()
    matched_ids = set()
    for person_id in person_ids:
        face_ids = library_faces.get_ids(LibraryFaceFilter(person_id=person_id, min_match_level=MatchLevel.UNCERTAIN))
        cluster_ids = [
            cluster.id
            for cluster in transaction.clusters.get_rows(library_faces.get_cluster_ids(face_ids))
            if cluster.match_level == MatchLevel.NAMED
            or (cluster.review_status == ReviewStatus.IGNORED and cluster.adjusted_score >= threshold)
        ]
        matched_ids.update(face_ids)
        named_ids.update(library_faces.get_ids(LibraryFaceFilter(cluster_ids=cluster_ids)))
        named_ids.update(library_faces.get_enrolled_ids(person_id))
    return _PersonFaces(named_ids, matched_ids - named_ids)


def _erase_library_faces(transaction: Transaction, face_ids: Sequence[int]) -> None:
    """Erase `face_ids`, the rejections that were copied from them, and the frames that may show them."""
    for batch in batch_ids(face_ids):
        transaction.visits.delete_overlapping_frames(batch)
        copy_ids = transaction.exemplars.get_for_faces(batch)
        transaction.enrolled_faces.delete(FaceFilter(ids=copy_ids, is_example=False))
    erase_and_block_faces(transaction, face_ids)
