"""Importing an archive into a gallery and its library."""

from collections.abc import Callable

from mien.gallery.archive import ArchiveReader
from mien.gallery.pack_binding import bind_pack
from mien.io.files import StrPath
from mien.library.detached_labels import import_labels
from mien.library.session import GallerySession
from mien.storage.repositories.enrolled_faces import FaceFilter


def import_archive(session: GallerySession, path: StrPath, progress: Callable[[], object]) -> int:
    """Import the archive `path` into `session` in one transaction, calling `progress` after each face.

    Returns:
        The number of faces and rejections that were new.
    """
    archive = ArchiveReader(path)
    engine = session.engine
    added_count = 0
    with session.database.begin_write(append_only=True) as transaction:
        bind_pack(transaction, engine)
        people = transaction.people
        faces = transaction.enrolled_faces
        for name in archive.header.people:
            people.get_or_create(name)
        for name, sample in archive.iterate_samples(engine):
            person_id = people.get_or_create(name)
            same_image = FaceFilter(person_id=person_id, digest=sample.digest)
            if not (faces.has_any(FaceFilter(ids=[sample.id])) or faces.has_any(same_image)):
                faces.add(person_id, sample)
                added_count += 1
            progress()
        for entries in archive.iterate_labels():
            labels = [
                entry.to_label(None if entry.name is None else people.get_or_create(entry.name)) for entry in entries
            ]
            import_labels(transaction, labels)
        transaction.forgotten_names.add_hashes(archive.header.forgotten)
    return added_count
