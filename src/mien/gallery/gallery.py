"""`Gallery`, the public facade.

A gallery shares its database with the library. The operations that span both (undoable changes, erasure,
reindexing and importing) are services in `mien.library`. No other module of `mien.gallery` may import them.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Self, overload

from mien.audit import audit_public_methods
from mien.engine import Engine
from mien.errors import MienError, check_type
from mien.gallery import enrollment
from mien.gallery.conflicts import check_matches_own_faces, check_names_no_other_person
from mien.gallery.identification import assign_names
from mien.gallery.pack_binding import bind_pack, check_pack
from mien.gallery.samples import create_sample
from mien.gallery.types import Candidate, EnrolledFace, Identification, Rejection
from mien.io.files import StrPath
from mien.io.images import ImageSource
from mien.library import people
from mien.library.erasure import ErasureService
from mien.library.queries import validate_ids
from mien.library.session import GallerySession
from mien.library.types import ForgetPreview
from mien.names import validate_new_name
from mien.recognition.template import FaceOrTemplate, Template
from mien.scoring.thresholds import DEFAULT_IDENTIFY_FMR, compute_threshold
from mien.storage.database import Database
from mien.storage.repositories.enrolled_faces import FaceFilter
from mien.storage.types import FaceSample
from mien.types import Face


@audit_public_methods(exports=("export_archive",))
class Gallery:
    """People and their faces, in a database.

    Several threads and processes may share a gallery. A change is on disk when its call returns. Names are matched
    case-insensitively. An image is anything that `Engine` accepts. Any method raises `NotFoundError` for an unknown
    person or id, and `GalleryError` if the database cannot be used. `Library.undo` reverts any change
    except an erasure or an import.

    Args:
        location: the path of an SQLite file, or a postgresql:// URL.
        engine: its pack must be the one that filled the gallery. By default the built-in pack,
            which is loaded only when a face has to be analyzed.
        create: whether to create the file if it does not exist.

    Raises:
        GalleryError: if the location holds no gallery, or another pack filled it.

    Example:
        >>> with mien.Gallery("family.db") as gallery:
        ...     face = gallery.enroll("Barack Obama", "people/Barack Obama.jpg")
        ...     [result.name for result in gallery.identify("photos/speech.jpg")]
        ['Barack Obama']
    """

    def __init__(self, location: StrPath, engine: Engine | None = None, *, create: bool = True) -> None:
        check_type(engine, Engine | None, "`engine` as a mien.Engine")
        self._database = Database(location, create=create)
        self.session = GallerySession(self._database)
        self._erasure = ErasureService(self.session)
        try:
            if engine:
                self.session.attach_engine(engine)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the database connections, as leaving a `with` block does."""
        self._database.close()

    @property
    def engine(self) -> Engine:
        """The engine that analyzes images for this gallery."""
        return self.session.engine

    def enroll(
        self,
        name: str,
        image: ImageSource,
        *,
        face: Face | int | None = None,
        source: str | None = None,
        force: bool = False,
        instead_of: str | None = None,
    ) -> EnrolledFace:
        """Add a face to a person. Enrolling the same image again adds nothing.

        Args:
            name: the name of the person, who may be new.
            image: the image.
            face: a face that `Engine.analyze` found in it, or its index in that list. By default the main face.
            source: the origin of the image. By default its path.
            force: enroll the face despite a conflict.
            instead_of: a name that the face was wrongly given. In the same action, the face is moved from that person
                if it is enrolled there, and is otherwise rejected for them.

        Raises:
            FaceError: if there is no such face, or its quality is too low.
            ConflictError: if `identify` names the face as someone else, or it is clearly not this person's face.
            TemplateError: if `face` comes from another pack.
        """
        name = validate_new_name(name)
        return self.add(name, create_sample(self.engine, image, face, source), force=force, instead_of=instead_of)

    def add(self, name: str, sample: FaceSample, *, force: bool = False, instead_of: str | None = None) -> EnrolledFace:
        """Store `sample`, a result of `mien.gallery.samples.create_sample`. The rest is as for `enroll`."""
        engine = self.engine
        engine.template(sample.template)  # raises TemplateError for another pack's
        if not force:
            self._check_no_conflict(name, sample, instead_of)
        with self._database.begin_write(append_only=instead_of is None) as transaction:
            bind_pack(transaction, engine)
            if instead_of is not None:
                return people.relabel_face(transaction, name, sample, instead_of)
            return people.enroll_face(transaction, name, sample)

    def reject(
        self, name: str, image: ImageSource, *, face: Face | int | None = None, force: bool = False
    ) -> Rejection:
        """Record that a face is not this person. Neither it nor very similar faces will then get that name.

        Args:
            name, image, face: as for `enroll`, but the face may have any quality.
            force: if the face is enrolled as this person, remove that enrollment.

        Returns:
            The rejection, whose id `unreject` takes. Enrolling the face as the person also removes it.

        Raises:
            FaceError: if there is no such face.
            ConflictError: if the face is enrolled as this person.
        """
        engine = self.engine
        sample = create_sample(engine, image, face, is_example=False)
        with self._database.begin_write(append_only=not force) as transaction:
            bind_pack(transaction, engine)
            return people.reject_face(transaction, name, sample, force=force)

    def rejections(self, name: str | None = None) -> list[Rejection]:
        """Return the rejections of the person `name`, or of everyone, oldest first."""
        with self._database.begin_read() as transaction:
            person_id = None if name is None else transaction.people.get_id(name)
            rows = transaction.enrolled_faces.get_rows(FaceFilter(person_id=person_id, is_example=False))
        return [enrollment.to_rejection(row) for row in rows]

    def unreject(self, *rejection_ids: str) -> None:
        """Erase the rejections `rejection_ids` atomically, and as thoroughly as `forget` erases people."""
        self._erasure.erase_rejections(rejection_ids)

    @overload
    def identify(
        self, image: ImageSource | Face, *, false_match_rate: float = ..., candidates: int = ...
    ) -> list[Identification]: ...

    @overload
    def identify(
        self, image: Template, *, false_match_rate: float = ..., candidates: int = ...
    ) -> list[Identification[Template]]: ...

    def identify(
        self,
        image: ImageSource | FaceOrTemplate,
        *,
        false_match_rate: float = DEFAULT_IDENTIFY_FMR,
        candidates: int = 3,
    ) -> Sequence[Identification[FaceOrTemplate]]:
        """Identify the faces in an image, or one face or template.

        Args:
            image: an image, a face or a template.
            false_match_rate: the fraction of unenrolled people who may get a name.
            candidates: how many of the nearest people to list for each face.

        Returns:
            A result for each face, largest first. A second face gets the same name only if it is a confident match,
            or also matches the first face.
        """
        faces: Sequence[FaceOrTemplate] = [image] if isinstance(image, Face | Template) else self.engine.analyze(image)
        return assign_names(faces, self.session.rank(faces, false_match_rate, candidates), self.engine)

    def identify_faces(
        self, faces: Sequence[Face], *, false_match_rate: float = DEFAULT_IDENTIFY_FMR, candidates: int = 3
    ) -> list[Identification]:
        """Identify the analyzed `faces` of one image. `false_match_rate` and `candidates` are as for `identify`.

        Raises:
            TemplateError: if a face comes from another pack.
        """
        return assign_names(faces, self.session.rank(faces, false_match_rate, candidates), self.engine)

    def rank(
        self, faces: Sequence[FaceOrTemplate], *, false_match_rate: float = DEFAULT_IDENTIFY_FMR, candidates: int = 3
    ) -> tuple[list[tuple[Candidate, ...]], float]:
        """Rank the people for each of `faces`. `false_match_rate` and `candidates` are as for `identify`.

        Returns:
            The nearest people to each face or template, best first, and the highest of the faces' thresholds.
        """
        rankings = self.session.rank(faces, false_match_rate, candidates)
        threshold = max((ranking.threshold for ranking in rankings), default=compute_threshold(false_match_rate, 0))
        return [ranking.candidates for ranking in rankings], threshold

    def compare(self, probes: Sequence[FaceOrTemplate], face_id: str) -> list[float]:
        """Return the score of each face or template in `probes` against the enrolled face `face_id`."""
        engine = self.engine
        with self._database.begin_read() as transaction:
            check_pack(transaction, engine)
            row_id = enrollment.get_face_row(transaction, face_id).row_id
            template = transaction.enrolled_faces.get_batch(FaceFilter(row_ids=[row_id])).templates.get_template(0)
        return [float(score) for score in engine.score(probes, [template])[:, 0]]

    def people(self) -> list[str]:
        """Return every person's name, in alphabetical order."""
        with self._database.begin_read() as transaction:
            return sorted(transaction.people.get_names().values(), key=str.casefold)

    def counts(self) -> dict[str, int]:
        """Return the number of enrolled faces by name, in alphabetical order."""
        with self._database.begin_read() as transaction:
            return dict(sorted(transaction.people.count_faces().items(), key=lambda item: item[0].casefold()))

    def faces(self, name: str | None = None, *, offset: int = 0, limit: int | None = None) -> list[EnrolledFace]:
        """Return the faces of the person `name`, or of everyone, oldest first: at most `limit`, after `offset`."""
        with self._database.begin_read() as transaction:
            person_id = None if name is None else transaction.people.get_id(name)
            rows = transaction.enrolled_faces.get_rows(FaceFilter(person_id=person_id, is_example=True), offset, limit)
        return [enrollment.to_enrolled_face(row) for row in rows]

    def face(self, face_id: str) -> EnrolledFace:
        """Return the enrolled face `face_id`."""
        with self._database.begin_read() as transaction:
            return enrollment.to_enrolled_face(enrollment.get_face_row(transaction, face_id))

    def crop(self, face_id: str) -> bytes:
        """Return the stored JPEG of the enrolled face or rejection `face_id`."""
        with self._database.begin_read() as transaction:
            row = enrollment.get_face_row(transaction, face_id, include_rejections=True)
            return transaction.enrolled_faces.get_crop(row.row_id)

    def get_revision(self) -> int:
        """Return a number that changes whenever any process changes the people, their faces or their rejections."""
        with self._database.begin_read() as transaction:
            return transaction.state.get().revision

    def add_person(self, name: str) -> bool:
        """Add a person called `name`, with no faces. Return False if the name is taken."""
        with self._database.begin_write(append_only=True) as transaction:
            is_new = transaction.people.find_id(name) is None
            transaction.people.get_or_create(name)
            return is_new

    def rename(self, name: str, new_name: str, *, merge: bool = False) -> int:
        """Rename a person, and return the action's id.

        Args:
            name, new_name: the current name, and the new one.
            merge: if `new_name` is taken, merge the two people, with the faces and rejections of both.
                A face that either has enrolled is no longer rejected.

        Raises:
            GalleryError: if `new_name` is invalid, or is taken and `merge` is not set.
        """
        with self._database.begin_write() as transaction:
            return people.rename_person(transaction, name, new_name, merge=merge)

    def move(self, face_id: str, name: str, *, remove_empty: bool = False) -> int:
        """Reassign the enrolled face `face_id` to the person `name`, who may be new. Return the action's id.

        With `remove_empty`, its previous person is removed if no other face or decision refers to them.
        """
        with self._database.begin_write() as transaction:
            return people.move_face(transaction, face_id, name, remove_empty=remove_empty)

    def withdraw(self, *face_ids: str) -> int:
        """Take the enrolled faces or rejections `face_ids` out of the gallery, undoably. Return the action's id."""
        if not face_ids:
            raise MienError("`face_ids` is empty; give at least one id.")
        with self._database.begin_write() as transaction:
            return people.withdraw_faces(transaction, face_ids)

    def remove_person(self, name: str) -> int:
        """Remove the person `name` and their enrolled faces, undoably. Return the action's id.

        Their faces and visits in the `Library` stay, unnamed. To erase the person, use `forget`.
        """
        with self._database.begin_write() as transaction:
            return people.remove_person(transaction, name)

    def remove(self, *face_ids: str) -> None:
        """Erase the enrolled faces `face_ids` atomically, and any rejections of the same images. The people remain."""
        self._erasure.erase_enrolled_faces(face_ids)

    def preview_forget(self, *names: str) -> ForgetPreview:
        """Return how much `forget` would erase of the people called `names`, and the doubtful faces that it keeps."""
        return self._erasure.preview_forget(names)

    def forget(self, *names: str, faces: Iterable[int] = ()) -> None:
        """Erase people atomically, leaving no byte of them in the file. This cannot be undone.

        It includes rejections that show them, their named faces and visits in the `Library`, the undo history, and the
        cache of `cluster`.

        Args:
            names: of people in the gallery, or of removed people whom the undo history still holds.
            faces: the ids of the doubtful faces from `preview_forget` to erase too.

        Raises:
            GalleryError: if they are erased but their bytes may remain on disk; the message says so.
        """
        self._erasure.forget_people(names, validate_ids(faces))

    def reindex(self, engine: Engine | None = None, *, progress: Callable[[], object] = tuple) -> int:
        """Recompute every embedding from its stored crop, atomically, to move the gallery to another pack.

        Args:
            engine: an engine with that pack. Open the gallery without it, because the pack check would refuse it.
            progress: called after each face.

        Returns:
            The number of faces and rejections.
        """
        return self.session.reindex(engine, progress)

    def export_archive(self, path: StrPath) -> int:
        """Write the gallery to the ZIP file `path`, with mode 0600. Return the number of faces and rejections."""
        from mien.gallery.archive import write_archive  # pydantic is slow to import

        self._database.check_output_path(path)
        with self._database.begin_read() as transaction:
            return write_archive(path, transaction)

    def import_archive(self, path: StrPath, *, progress: Callable[[], object] = tuple) -> int:
        """Add an archive's people, faces and rejections atomically. The archive may come from any pack.

        Its decisions on library faces take effect when their files are indexed, unless you have decided otherwise.

        Args:
            path: a file from `export_archive`.
            progress: called after each face.

        Returns:
            The number of faces and rejections that were new.

        Raises:
            GalleryError: if the archive is corrupt, or comes from a newer Mien.
        """
        from mien.library.archive_import import import_archive  # pydantic is slow to import

        return import_archive(self.session, path, progress)

    def _check_no_conflict(self, name: str, sample: FaceSample, wrong_name: str | None) -> None:
        """Raise `ConflictError` if `sample` is new to `name`, and anyone but `wrong_name` contradicts that name."""
        with self._database.begin_read() as transaction:
            faces = transaction.enrolled_faces
            person_id = transaction.people.find_id(name) or 0
            if faces.has_any(FaceFilter(person_id=person_id, digest=sample.digest, is_example=True)):
                return
            has_other_people = faces.has_any(FaceFilter(except_person_id=person_id))
            check_pack(transaction, self.engine)
            examples = faces.get_batch(FaceFilter(person_id=person_id, is_example=True))
        if has_other_people:
            check_names_no_other_person(name, self.session.rank([sample.template])[0], wrong_name)
        # With a classical or an uncalibrated pack, a low score is no evidence of a different person.
        if examples and self.engine.calibrated and not self.engine.pack.uncalibrated_margin:
            check_matches_own_faces(self.engine.load_or_fit_score_model(), sample.template, examples)
