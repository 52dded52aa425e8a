"""Group the faces in a set of images by person: index them into a scratch library, and export its groups."""

import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from mien.batch import ProgressCallback, list_images
from mien.engine import Engine
from mien.errors import GalleryError, MienError, check_type
from mien.gallery.gallery import Gallery
from mien.io.files import StrPath, to_path, translate_write_errors
from mien.library.album import AlbumGroup, check_album_directory, collect_groups, write_album, write_sidecars
from mien.library.erasure import get_cluster_cache_directory
from mien.library.library import Library

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClusterResult:
    """The result of `mien.cluster`.

    Attributes:
        groups: in descending order of size, followed by one for each ungrouped face. Each has a `number`, which is
            None for an ungrouped face; a `name` or None; and `faces`, best first, with `path`, `box` and `quality`.
        read, unreadable: the number of files that could, and could not, be read.
        sidecars: the number of XMP files written.
    """

    groups: list[AlbumGroup]
    read: int
    unreadable: int
    sidecars: int


def cluster(
    engine: Engine,
    folders: StrPath | Sequence[StrPath],
    *,
    gallery: Gallery | None = None,
    output: StrPath | None = None,
    xmp: bool = False,
    lightroom: bool = False,
    ray: str | None = None,
    progress: ProgressCallback | None = None,
) -> ClusterResult:
    """Group unlabelled images by person, as `Library.index` would, without modifying the images or the gallery.

    The faces are cached, so another call with the same `folders` reads only new and changed files.

    Args:
        engine: detects and scores the faces.
        folders: a directory or an image, or a list of them. An unreadable file is logged and skipped.
        gallery: provides the names of the groups.
        output: a directory for an HTML page of the groups, and for their crops in the layout that `mien enroll` reads.
        xmp, lightroom: write each image's faces beside it, as NAME.jpg.xmp or as NAME.xmp.
        ray: the address of a Ray cluster that analyzes the images.
        progress: called with (done, total) after each new or changed image.

    Returns:
        The groups, and counts of the files.

    Raises:
        MienError: if there are no images, or `output` contains your own files or changes.

    Example:
        >>> largest = mien.cluster(mien.Engine(), "photos").groups[0]
        >>> sorted(face.path.name for face in largest.faces)
        ['speech-in-the-dark.jpg', 'speech.jpg', 'two-people.jpg']
    """
    check_type(engine, Engine, "a mien.Engine first")
    check_type(gallery, Gallery | None, "`gallery` as a mien.Gallery")
    sources = folders if isinstance(folders, list | tuple) else [folders]
    source_paths = [to_path(source, "each of `folders`") for source in sources]
    output_directory = None if output is None else to_path(output, "`output`")
    if output_directory:
        check_album_directory(output_directory)
    image_paths = list_images(source_paths, exclude_directory=output_directory)
    given_paths = {Path(os.path.abspath(path)): path for path in image_paths}

    with _lock_scratch_library(engine, source_paths) as database_path:
        unreadable_count = _update_scratch_library(database_path, engine, list(given_paths), ray, progress)
        with _open_with_names(database_path, engine, gallery) as library:
            groups = collect_groups(library, given_paths)
            if output_directory:
                write_album(output_directory, library, groups)
    sidecar_count = write_sidecars(groups, lightroom=lightroom) if xmp or lightroom else 0
    return ClusterResult(groups, len(given_paths) - unreadable_count, unreadable_count, sidecar_count)


@contextmanager
def _lock_scratch_library(engine: Engine, source_paths: Sequence[Path]) -> Iterator[Path]:
    """Yield the path of the cached library for `engine` and `source_paths`, holding an exclusive lock on it."""
    cache_directory = get_cluster_cache_directory()
    key = ascii((engine.fingerprint, sorted(map(os.path.abspath, source_paths))))
    directory = cache_directory / sha256(key.encode()).hexdigest()[:32]
    lock = FileLock(directory.with_suffix(".lock"))
    try:
        cache_directory.mkdir(0o700, parents=True, exist_ok=True)
        directory.mkdir(exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise MienError(
            f"{directory} cannot be created ({error.strerror}); set MIEN_CACHE to another directory."
        ) from error
    try:
        yield directory / "library.db"
    finally:
        lock.release()


def _update_scratch_library(
    database_path: Path, engine: Engine, image_paths: list[Path], ray: str | None, progress: ProgressCallback | None
) -> int:
    """Index `image_paths` into the library at `database_path`, and return the number of unreadable files.

    A cached library that cannot be used is rebuilt. `engine`, `ray` and `progress` are as for `cluster`.
    """

    def index_images() -> int:
        with Gallery(database_path, engine) as scratch_gallery:
            return Library(scratch_gallery).index_images(image_paths, ray=ray, progress=progress).unreadable

    if database_path.exists():
        try:
            return index_images()
        except GalleryError as error:
            logger.info("Rebuilding the cache of `cluster`: %s", error)
            with translate_write_errors(database_path):
                shutil.rmtree(database_path.parent)
                database_path.parent.mkdir()
    return index_images()


@contextmanager
def _open_with_names(database_path: Path, engine: Engine, gallery: Gallery | None) -> Iterator[Library]:
    """Open the library at `database_path` with `engine`, labelled by the people and decisions of `gallery`.

    The people are imported into a temporary copy, so that no name outlives the call. The copy is inside the cache,
    where `forget` erases it even if this process is killed.
    """
    if gallery is None:
        with Gallery(database_path, engine) as scratch_gallery:
            yield Library(scratch_gallery)
        return
    with TemporaryDirectory(dir=database_path.parent) as temporary_directory:
        archive_path = Path(temporary_directory, "people.zip")
        copy_path = Path(temporary_directory, database_path.name)
        gallery.export_archive(archive_path)
        with translate_write_errors(copy_path):
            shutil.copy(database_path, copy_path)
        with Gallery(copy_path, engine) as scratch_gallery:
            scratch_gallery.import_archive(archive_path)
            yield Library(scratch_gallery)
