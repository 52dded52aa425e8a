"""`Library`, the public facade. Its API calls a cluster a "group" and a directory a "folder"."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from threading import Event
from uuid import uuid4

from mien.audit import audit_public_methods
from mien.batch import ProgressCallback
from mien.errors import MienError, NotFoundError, check_type
from mien.gallery.gallery import Gallery
from mien.gallery.samples import create_samples, to_column_text
from mien.io.files import StrPath, to_path
from mien.io.images import ImageSource, LazyImage
from mien.library import queries
from mien.library.clusters import batch_ids
from mien.library.directories import register_directories, unblock_forgotten_faces, update_exclude_patterns
from mien.library.erasure import ErasureService
from mien.library.export import ExportSummary, export_to_directory
from mien.library.filesystem import is_content_unchanged
from mien.library.indexer import Indexer
from mien.library.labels import withhold_weak_suggestions
from mien.library.marked_faces import add_marked_face
from mien.library.previews import brighten_if_dark
from mien.library.pruning import remove_paths
from mien.library.queries import check_pagination, to_local_range, validate_id, validate_ids
from mien.library.retention import expire_visits
from mien.library.review import ReviewAction
from mien.library.search import score_similar_clusters, search_photos
from mien.library.tagging import TagSummary, TagWriter
from mien.library.types import Action, FaceGroup, IndexSummary, LibraryFace, Photo, Visit
from mien.library.undo import undo_action
from mien.library.visits import add_visit, get_visits, to_unix_time
from mien.recognition.template import FaceOrTemplate, Template
from mien.storage.repositories.clusters import ReviewQueue
from mien.storage.repositories.library_faces import LibraryFaceFilter
from mien.storage.repositories.visits import NewVisit, VisitFilter
from mien.storage.types import RetentionPeriods, ReviewStatus
from mien.types import Face


@audit_public_methods(exports=("tag", "export"), excluded=("record", "expire", "index_paths"))
class Library:
    """The faces in directories and from cameras, grouped by person and stored in a gallery's database.

    Names follow the gallery: an enrollment, a rename or a rejection there applies here at the next call. Your
    decisions here are never overridden. Several threads and processes may share a library. Any method raises
    `NotFoundError` for an unknown name or id, and `GalleryError` if the database cannot be used.

    Args:
        gallery: stores the library, and supplies its engine and its names.

    Example:
        >>> with mien.Gallery("album.db") as gallery:
        ...     library = mien.Library(gallery)
        ...     summary = library.index("photos")
        ...     action = library.name("Barack Obama", groups=[library.groups()[0].id])
        ...     sorted(photo.path.name for photo in library.find("Barack Obama"))
        ['speech-in-the-dark.jpg', 'speech.jpg', 'two-people.jpg']
    """

    def __init__(self, gallery: Gallery) -> None:
        check_type(gallery, Gallery, "`gallery` as a mien.Gallery")
        self.gallery = gallery
        self._session = gallery.session
        self._database = gallery.session.database

    def index(
        self,
        folders: StrPath | Sequence[StrPath] = (),
        *,
        exclude: str | Sequence[str] = (),
        clear_excludes: bool = False,
        include_forgotten: bool = False,
        ray: str | None = None,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> IndexSummary:
        """Store the faces in directories of images and videos. Only new and changed files are read; none is modified.

        Args:
            folders: one or several directories. By default all that were indexed before.
            exclude: glob patterns of names or relative paths to skip. They are added to those of each directory.
            clear_excludes: drop the directories' earlier patterns first.
            include_forgotten: store again the faces in these directories that `Gallery.forget` blocked.
            ray: the address of a Ray cluster that analyzes the images.
            progress: called with (done, total) after each new or changed file.
            cancel: an event that stops the run. The files that are finished by then are kept.

        Returns:
            Counts of the files. An unreadable file is logged and skipped.

        Raises:
            MienError: if a new directory does not exist, or the library has none.
        """
        given_directories = _to_absolute_paths(folders)
        with self._database.begin_library_write() as transaction:
            directories = register_directories(transaction, given_directories)
            update_exclude_patterns(transaction, directories, exclude, clear=clear_excludes)
            if include_forgotten:
                unblock_forgotten_faces(transaction, directories)
        return Indexer(self._session, ray, progress, cancel).index_directories(directories)

    def index_paths(
        self,
        paths: StrPath | Iterable[StrPath],
        *,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> IndexSummary:
        """Update the library for `paths` only: files, sidecars or directories that were created, changed or deleted.

        Give both ends of a move. A path outside `folders()` is ignored. `progress` and `cancel` are as for `index`.
        """
        return Indexer(self._session, None, progress, cancel).index_paths(_to_absolute_paths(paths))

    def add_face(self, photo_id: int, box: Iterable[float]) -> LibraryFace:
        """Add a face that indexing missed to the image `photo_id`, and return it. It survives later indexing.

        `box` is x0, y0, x1, y1 in pixels of the upright image. If it covers a known face, that face is returned.
        """
        if self.photo(photo_id).is_video:
            raise MienError(f"`photo_id` must be that of an image, but file {photo_id} is a video.")
        return self.face(add_marked_face(self._session, validate_id(photo_id), LazyImage(self.path(photo_id)), box))

    def index_images(
        self, paths: Sequence[Path], *, ray: str | None = None, progress: ProgressCallback | None = None
    ) -> IndexSummary:
        """Make a scratch library hold exactly the images at the absolute `paths`, ignoring their tags.

        Every other file is removed from it. `ray` and `progress` are as for `index`.
        """
        return Indexer(self._session, ray, progress, read_tags=False).index_exactly(paths)

    def add_folders(self, folders: StrPath | Sequence[StrPath]) -> None:
        """Record the directories `folders` without reading them. Raise `MienError` if one does not exist."""
        with self._database.begin_library_write() as transaction:
            register_directories(transaction, _to_absolute_paths(folders))

    def folders(self) -> list[Path]:
        """Return the directories that `index` keeps up to date."""
        with self._database.begin_read() as transaction:
            return transaction.directories.get_all()

    def remove_folder(self, folder: StrPath) -> int:
        """Remove the directory `folder`, and return its number of paths. Your decisions are kept in case it returns."""
        directory = _to_absolute_path(folder)
        with self._database.begin_library_write() as transaction:
            if not transaction.directories.delete(directory):
                raise NotFoundError(f"{directory} is not one of the library's directories; give one that was indexed.")
            paths = transaction.files.get_unreferenced_paths(directory, transaction.directories.get_all())
            remove_paths(transaction, paths)
            return len(paths)

    def counts(self, *, cameras: bool = False) -> dict[str, int]:
        """Return the numbers of "files", "faces", unnamed "groups" and "questions"; with `cameras`, those of visits."""
        is_from_camera = bool(cameras)
        with self._session.begin_synced_read() as transaction:
            return {
                "files": transaction.files.count(),
                "faces": transaction.clusters.count_faces(is_from_camera=is_from_camera),
                "groups": transaction.clusters.count_queue(ReviewQueue.UNNAMED, is_from_camera=is_from_camera),
                "questions": transaction.clusters.count_queue(ReviewQueue.UNCERTAIN, is_from_camera=is_from_camera),
            }

    def people(self) -> dict[str, int]:
        """Return the number of files by name, for every person who is named in any."""
        with self._session.begin_synced_read() as transaction:
            file_counts = transaction.clusters.count_files_by_person()
        return dict(sorted(file_counts.items(), key=lambda item: item[0].casefold()))

    def groups(
        self, *, cameras: bool = False, ignored: bool = False, offset: int = 0, limit: int | None = 50
    ) -> list[FaceGroup]:
        """Return the unnamed groups, largest first.

        Args:
            cameras: return the groups of visits instead of those of files.
            ignored: return the groups that you ignored instead.
            offset, limit: return at most `limit` groups, after the first `offset`.
        """
        return self._get_queue(ReviewQueue.IGNORED if ignored else ReviewQueue.UNNAMED, cameras, offset, limit)

    def questions(self, *, cameras: bool = False, limit: int | None = 50) -> list[FaceGroup]:
        """Return the groups just under the threshold for their `suggestion`, best first. Answer by `name` or `reject`.

        `cameras` and `limit` are as for `groups`.
        """
        return self._get_queue(ReviewQueue.UNCERTAIN, cameras, 0, limit)

    def faces(
        self, *, group: int | None = None, name: str | None = None, offset: int = 0, limit: int | None = None
    ) -> list[LibraryFace]:
        """Return the faces of `group`, of the person `name`, or all, best first: at most `limit`, after `offset`."""
        check_pagination(offset, limit)
        with self._session.begin_synced_read() as transaction:
            return queries.get_faces(transaction, queries.build_face_filter(transaction, group, name), offset, limit)

    def face(self, face_id: int) -> LibraryFace:
        """Return the face `face_id`."""
        with self._session.begin_synced_read() as transaction:
            faces = queries.get_faces(transaction, LibraryFaceFilter(ids=[validate_id(face_id)]))
        return _get_first(faces, "face", face_id)

    def crop(self, face_id: int) -> bytes:
        """Return a JPEG of the face `face_id`, brightened if it is dark."""
        return brighten_if_dark(self.get_original_crop(face_id))

    def get_original_crop(self, face_id: int) -> bytes:
        """Return the stored, unenhanced JPEG of the face `face_id`."""
        with self._database.begin_read() as transaction:
            crops = transaction.library_faces.get_crops([validate_id(face_id)])
        return _get_first(crops, "face", face_id).jpeg

    def name(self, name: str, *, faces: Iterable[int] = (), groups: Iterable[int] = ()) -> int:
        """Confirm faces as a person. A diverse subset of them is enrolled in the gallery.

        Args:
            name: the name of the person, who may be new.
            faces, groups: the ids of the faces, and of groups whose faces are all selected.

        Returns:
            The action's id, for `undo`.
        """
        with self._begin_action(faces, groups) as action:
            return action.confirm(name)

    def reject(self, name: str, *, faces: Iterable[int] = (), groups: Iterable[int] = ()) -> int:
        """Record that `faces` and the faces of `groups` are not the person `name`. Return the action's id."""
        with self._begin_action(faces, groups) as action:
            return action.reject(name)

    def merge(self, *, faces: Iterable[int] = (), groups: Iterable[int] = ()) -> int:
        """Merge `faces` and `groups` into one group, without naming it. Return the action's id."""
        with self._begin_action(faces, groups) as action:
            return action.set_status(ReviewStatus.MANUALLY_GROUPED)

    def split(self, faces: Iterable[int]) -> int:
        """Move `faces` out of their groups, into a new one. Return the action's id."""
        return self.merge(faces=faces)

    def ignore(self, *, faces: Iterable[int] = (), groups: Iterable[int] = (), not_a_face: bool = False) -> int:
        """Stop listing and naming `faces` and `groups`, as strangers or as `not_a_face`. Return the action's id."""
        with self._begin_action(faces, groups) as action:
            return action.set_status(ReviewStatus.NOT_A_FACE if not_a_face else ReviewStatus.IGNORED)

    def restore(self, *, faces: Iterable[int] = (), groups: Iterable[int] = ()) -> int:
        """Stop ignoring `faces` and `groups`. Return the action's id."""
        with self._begin_action(faces, groups) as action:
            return action.restore()

    def actions(self) -> list[Action]:
        """Return the last 100 changes to the library and the gallery that can be undone, newest first."""
        with self._database.begin_read() as transaction:
            return [Action.from_row(*row) for row in transaction.journal.get_actions()]

    def undo(self, action: int | None = None) -> Action:
        """Undo the action with the id `action`, by default the latest, and return it.

        Raises:
            UndoConflictError: if a later change prevents a complete undo. Nothing is changed.
        """
        with self._session.begin_library_write(modifies_gallery=True) as transaction:
            action_id = None if action is None else validate_id(action)
            return Action.from_row(*undo_action(transaction, self.gallery.engine, action_id))

    def find(
        self,
        *names: str,
        like: ImageSource | FaceOrTemplate | int | None = None,
        since: date | None = None,
        until: date | None = None,
        faceless: bool = False,
        offset: int = 0,
        limit: int | None = None,
    ) -> list[Photo]:
        """Return the matching images and videos, newest first. With no condition, return all that have a face.

        Args:
            names: the people who must all be in a file.
            like: an image, a face, a template or a library face's id, whose person must be in a file. The best match
                comes first.
            since, until: inclusive bounds on the capture time, as dates or datetimes.
            faceless: return only the files in which no face was found, where `add_face` can mark a missed one.
            offset, limit: return at most `limit` files, after the first `offset`.

        Raises:
            FaceError: if `like` is an image with no clear main face.
        """
        check_pagination(offset, limit)
        cluster_scores = None if like is None else self._score_similar_clusters(like)
        with self._session.begin_synced_read() as transaction:
            return search_photos(
                transaction,
                names,
                cluster_scores,
                since=since,
                until=until,
                faceless=faceless,
                offset=offset,
                limit=limit,
            )

    def photo(self, photo_id: int) -> Photo:
        """Return the file `photo_id`."""
        with self._session.begin_synced_read() as transaction:
            return _get_first(queries.get_photos(transaction, [validate_id(photo_id)]), "file", photo_id)

    def path(self, photo_id: int) -> Path:
        """Return a path of the file `photo_id` that exists, and has not changed since it was indexed."""
        file_id = validate_id(photo_id)
        with self._database.begin_read() as transaction:
            rows = transaction.files.get_paths([file_id])[file_id]
        for path, change_token in sorted((Path(os.fsdecode(row.path)), row.change_token) for row in rows):
            if is_content_unchanged(path, change_token):
                return path
        raise NotFoundError(f"File {photo_id} has been moved, changed or unplugged; plug it in, or run `mien index`.")

    def photos(self) -> Iterator[Photo]:
        """Yield every file, with or without faces. They are read in batches."""
        with self._database.begin_read() as transaction:
            file_ids = transaction.files.get_ids()
        for batch in batch_ids(file_ids):
            with self._session.begin_synced_read() as transaction:
                photos = queries.get_photos(transaction, batch)
            yield from photos

    def tag(self, *, lightroom: bool = False, progress: ProgressCallback | None = None) -> TagSummary:
        """Write the names to an XMP sidecar beside each image, replacing those that Mien wrote before.

        Args:
            lightroom: write NAME.xmp instead of NAME.jpg.xmp.
            progress: called with (done, total) after each file.

        Returns:
            Counts of the images. One whose sidecar cannot be written is logged and skipped.
        """
        writer = TagWriter(self._session, self.folders(), lightroom=lightroom)
        return writer.run(self.photos(), self.counts()["files"], progress)

    def export(
        self, photos: Iterable[Photo], output_directory: StrPath, *, progress: ProgressCallback | None = None
    ) -> ExportSummary:
        """Copy the original files of search results, with their raw files and clips. Nothing is overwritten.

        Args:
            photos: results of `find`.
            output_directory: created if necessary. A name that is taken there gets a number, as in "a (2).jpg".
            progress: called with (done, total) after each result.

        Returns:
            Counts of the results. One that cannot be copied is logged and skipped.
        """
        directory = to_path(output_directory, "`output_directory`").expanduser()
        return export_to_directory(list(photos), self.path, directory, progress)

    def record(
        self,
        camera: str,
        picture: ImageSource,
        face: Face,
        *,
        start: datetime,
        end: datetime,
        name: str | None = None,
        score: float = 0,
        frame: bytes | None = None,
        key: str | None = None,
        is_live: bool | None = None,
        is_liveness_required: bool = False,
    ) -> Visit:
        """Store a visit, and return it.

        Args:
            camera: the camera's name.
            picture, face: the best frame, and the visitor's face in it.
            start, end: when the visitor was present.
            name, score: as announced. An unnamed visit is grouped with the same person's earlier visits, and is named
                once the gallery knows them.
            frame: a JPEG to store.
            key: your unique id for the visit. Recording the same key again only extends its end.
            is_live: the result of a liveness check. False marks the visit as a spoof.
            is_liveness_required: count the visit towards attendance only if `is_live` is True.
        """
        check_type(face, Face, "`face` as a result of Engine.analyze for `picture`")
        engine = self.gallery.engine
        (sample,) = create_samples(engine, LazyImage.from_source(picture), [face])
        model = engine.load_or_fit_score_model()
        visit = NewVisit(
            key or uuid4().hex,
            to_column_text(camera),
            to_unix_time(start),
            to_unix_time(end),
            float(score),
            is_live,
            is_liveness_required,
        )
        self._session.sync_library_labels()
        with self._session.begin_library_write() as transaction:
            person_id = None if name is None else transaction.people.get_id(name)
            visit_id = add_visit(transaction, model, visit, sample, face.box, person_id=person_id, frame=frame)
        return self.visit(visit_id)

    def visits(
        self,
        *,
        name: str | None = None,
        camera: str | None = None,
        group: int | None = None,
        unnamed: bool = False,
        spoof: bool | None = None,
        since: date | None = None,
        until: date | None = None,
        offset: int = 0,
        limit: int | None = None,
    ) -> list[Visit]:
        """Return the matching visits, newest first.

        Args:
            name, camera, group: select the visits of this person, at this camera, or in this group.
            unnamed: select only the visits that have no name.
            spoof: True selects only spoofs, and False omits them. The default omits them if `name` is given, since
                that person was not present.
            since, until, offset, limit: as for `find`.
        """
        check_pagination(offset, limit)
        start, end = to_local_range(since, until)
        with self._session.begin_synced_read() as transaction:
            visit_filter = VisitFilter(
                face_filter=queries.build_face_filter(transaction, group, name),
                camera=None if camera is None else to_column_text(camera),
                unnamed_only=unnamed,
                is_spoof=False if spoof is None and name is not None else spoof,
                since=start.timestamp() if start else None,
                until=end.timestamp() if end else None,
            )
            return get_visits(transaction, visit_filter, offset, limit)

    def visit(self, visit_id: int) -> Visit:
        """Return the visit `visit_id`."""
        visit_filter = VisitFilter(face_filter=LibraryFaceFilter(ids=[validate_id(visit_id)]))
        with self._session.begin_synced_read() as transaction:
            return _get_first(get_visits(transaction, visit_filter), "visit", visit_id)

    def frame(self, visit_id: int) -> bytes:
        """Return the JPEG frame that was stored with the visit `visit_id`."""
        with self._database.begin_read() as transaction:
            frame = transaction.visits.find_frame(validate_id(visit_id))
        if frame is None:
            raise _create_not_found_error("frame of visit", visit_id)
        return frame

    def delete_visits(self, *visit_ids: int) -> None:
        """Erase the visits `visit_ids` atomically and permanently, with their frames and their enrolled faces."""
        ErasureService(self._session).erase_visits([validate_id(visit_id) for visit_id in dict.fromkeys(visit_ids)])

    def expire(
        self, *, unnamed: timedelta, named: timedelta, max_bytes: int | None = None, now: datetime | None = None
    ) -> int:
        """Erase old visits, and return their number. Faces that you confirmed and Mien enrolled stay in the gallery.

        Args:
            unnamed, named: how long an unnamed and a named visit are kept after their end.
            max_bytes: the limit on the size of all visits together. The oldest are erased first.
            now: by default the current time.
        """
        self._session.sync_library_labels()
        periods = RetentionPeriods(unnamed.total_seconds(), named.total_seconds())
        return expire_visits(self._database, to_unix_time(now or datetime.now(UTC)), periods, max_bytes)

    def _get_queue(self, queue: ReviewQueue, cameras: bool, offset: int, limit: int | None) -> list[FaceGroup]:
        check_pagination(offset, limit)
        with self._session.begin_synced_read() as transaction:
            clusters = transaction.clusters.get_queue(queue, offset, limit, is_from_camera=bool(cameras))
            if queue is not ReviewQueue.UNCERTAIN:
                clusters = withhold_weak_suggestions(transaction, clusters, is_from_camera=bool(cameras))
            return queries.build_face_groups(transaction, clusters)

    @contextmanager
    def _begin_action(self, face_ids: Iterable[int], cluster_ids: Iterable[int]) -> Iterator[ReviewAction]:
        with self._session.begin_library_write(modifies_gallery=True) as transaction:
            yield ReviewAction(transaction, self.gallery.engine, validate_ids(face_ids), validate_ids(cluster_ids))

    def _score_similar_clusters(self, like: ImageSource | FaceOrTemplate | int) -> dict[int, float]:
        """Return the scores by cluster id for the `like` argument of `find`."""
        engine = self.gallery.engine
        probe: FaceOrTemplate
        if isinstance(like, int):
            name = self.face(like).name
            with self._database.begin_read() as transaction:
                _, templates = transaction.library_faces.get_templates([like])
            probe = templates.get_template(0)
        else:
            probe = like if isinstance(like, Face | Template) else engine.main_face(like)
            (candidates,), threshold = self.gallery.rank([probe], candidates=1)
            name = candidates[0].name if candidates and candidates[0].score >= threshold else None
        model = engine.load_or_fit_score_model()
        with self._session.begin_synced_read() as transaction:
            person_id = transaction.people.find_id(name) if name else None
            return score_similar_clusters(transaction, model, engine.templates([probe]), person_id)


def _to_absolute_path(directory: object) -> Path:
    return Path(os.path.abspath(to_path(directory, "each directory").expanduser()))


def _to_absolute_paths(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    if isinstance(paths, str | bytes) or not isinstance(paths, Iterable):
        return [_to_absolute_path(paths)]
    return [_to_absolute_path(path) for path in paths]


def _get_first[Record](records: Sequence[Record], kind: str, record_id: int) -> Record:
    if not records:
        raise _create_not_found_error(kind, record_id)
    return records[0]


def _create_not_found_error(kind: str, record_id: int) -> NotFoundError:
    return NotFoundError(f"The library has no {kind} {record_id}; take an id from its lists.")
