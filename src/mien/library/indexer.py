"""Updating a library from its directories. The indexer commits in batches, so a killed run can resume."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from functools import partial
from itertools import batched, chain
from pathlib import Path
from threading import Event

from mien.batch import BatchRunner, ProgressCallback
from mien.engine import DEFAULT_MIN_FACE
from mien.errors import check_type
from mien.io.discovery import SIDECAR_SUFFIX_PATTERN, FileWalker
from mien.io.exclusions import MARKER_FILENAMES, ExclusionRules, SkipReason
from mien.io.video import is_video
from mien.library.clusters import batch_ids, cluster_new_faces
from mien.library.companions import CLIP_STEM_ENDING, may_be_companion
from mien.library.file_analysis import analyze_image
from mien.library.file_writer import FileWriter
from mien.library.filesystem import clear_mount_cache, get_change_token, is_directory_available
from mien.library.pruning import delete_paths, find_stale_paths, remove_paths
from mien.library.scanner import FileScanner, ScannedCompanion, ScannedFile
from mien.library.session import GallerySession
from mien.library.succession import retire_files
from mien.library.types import IndexSummary
from mien.metadata.sidecars import PICASA_FILENAMES
from mien.parallel import cancel_on, raise_if_cancelled

_LOOKUP_BATCH_SIZE = 500
_MAX_FILES_PER_COMMIT = 200
_COMMIT_INTERVAL_SECONDS = 2
_CLUSTERING_BATCH_SIZE = 2000
_DIRECTORY_WIDE_FILENAMES = (*MARKER_FILENAMES, *PICASA_FILENAMES)


class Indexer:
    """One indexing run.

    Args:
        session: that of the library's gallery.
        ray: the address of a Ray cluster that analyzes the images.
        progress: called with (done, total) after each new or changed file.
        cancel: an event that stops the run. The files that are finished by then are stored.
        read_tags: whether to apply the names in other programs' face tags.
    """

    def __init__(
        self,
        session: GallerySession,
        ray: str | None = None,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
        *,
        read_tags: bool = True,
    ) -> None:
        check_type(cancel, Event | None, "`cancel` as a threading.Event")
        self._session = session
        self._database = session.database
        self._engine = session.engine.with_min_face(DEFAULT_MIN_FACE)
        self._runner = BatchRunner(ray)
        self._progress = progress
        self._cancel = cancel or Event()
        self._scanner = FileScanner(self._database, self._engine, read_tags=read_tags)
        self._writer = FileWriter(self._engine)
        self._counts = self._writer.counts
        self._clustered_count = 0
        clear_mount_cache()
        with self._database.begin_read() as transaction:
            patterns = transaction.directories.get_patterns()
            self._writer.indexed_directories = {
                directory for directory in patterns if transaction.files.get_paths_under(directory, after=b"", limit=1)
            }
        self._rules = ExclusionRules(patterns)
        self._walker = FileWalker(self._rules, include=is_video)

    def index_directories(self, directories: Sequence[Path]) -> IndexSummary:
        """Index the recorded `directories`."""

        def update() -> None:
            available_directories = filter(is_directory_available, directories)
            self._scan_and_store(chain.from_iterable(map(self._walker.walk, available_directories)))
            self._prune(directories)
            self._retire_files(None)

        return self._run(update)

    def index_paths(self, changed_paths: Iterable[Path]) -> IndexSummary:
        """Index the absolute `changed_paths`, which may be missing, and the files that depend on them."""

        def update() -> None:
            scopes = self._expand_paths(changed_paths)
            self._scan_and_store(chain.from_iterable(map(self._walker.visit, filter(os.path.exists, scopes))))
            self._retire_files(self._prune(scopes) | self._writer.replaced_file_ids)

        return self._run(update)

    def index_exactly(self, paths: Sequence[Path]) -> IndexSummary:
        """Make the library hold exactly the absolute `paths`, each as a file of its own. No directory is recorded."""

        def update() -> None:
            self._store_paths(self._runner, list(self._filter_changed_paths(paths)), self._progress, pair=False)
            with self._database.begin_library_write() as transaction:
                other_paths = transaction.files.get_all_paths().difference(map(os.fsencode, paths))
                remove_paths(transaction, list(other_paths))
            self._counts["removed"] += len(other_paths)
            self.cluster_pending_faces()

        return self._run(update)

    def store_files(self, batch: Sequence[ScannedFile | ScannedCompanion]) -> None:
        """Store `batch` in one transaction."""
        if not batch:
            return
        has_tags = any(isinstance(scanned, ScannedFile) and scanned.tags for scanned in batch)
        with self._session.begin_library_write(modifies_gallery=has_tags) as transaction:
            self._writer.store(transaction, batch)

    def cluster_pending_faces(self) -> None:
        """Cluster every stored face that is in no cluster, one batch per transaction."""
        while True:
            raise_if_cancelled()
            self._session.sync_library_labels()
            with self._session.begin_library_write() as transaction:
                if not (face_ids := transaction.library_faces.get_unclustered_ids(_CLUSTERING_BATCH_SIZE)):
                    break
                cluster_new_faces(transaction, self._engine.load_or_fit_score_model(), face_ids, is_from_camera=False)
        self._clustered_count = self._counts["faces"]

    def _run(self, update: Callable[[], None]) -> IndexSummary:
        """Call `update` until it returns or is cancelled, and return the summary."""
        is_cancelled = False
        try:
            with cancel_on(self._cancel):
                raise_if_cancelled()
                update()
        except CancelledError:
            if not self._cancel.is_set():
                raise
            is_cancelled = True
        with self._database.begin_read() as transaction:
            blocked_count = len(transaction.detached_labels.get_blocked_file_ids())
        skipped_counts = self._walker.skipped_counts
        skipped_counts[SkipReason.UNREADABLE] += self._runner.failure_count
        return IndexSummary(
            read=self._counts["read"],
            unchanged=self._counts["unchanged"],
            moved=self._counts["moved"],
            removed=self._counts["removed"],
            unreadable=skipped_counts[SkipReason.UNREADABLE],
            faces=self._counts["faces"],
            blocked=blocked_count,
            skipped={reason.value: count for reason, count in skipped_counts.most_common() if count},
            is_cancelled=is_cancelled,
        )

    def _expand_paths(self, changed_paths: Iterable[Path]) -> list[Path]:
        """Return the paths to check for `changed_paths`: those, and the indexed files of the same stems."""
        scopes = set()
        with self._database.begin_read() as transaction:
            for path in filter(self._rules.find_root, changed_paths):
                scopes.add(path.parent if path.name in _DIRECTORY_WIDE_FILENAMES else path)
                is_sidecar = SIDECAR_SUFFIX_PATTERN.fullmatch(path.suffix)
                stem = path
                while stem.suffix and (is_sidecar or stem == path):  # NAME.jpg.xmp belongs to NAME.jpg
                    stem = stem.with_suffix("")
                    for ending in ("", CLIP_STEM_ENDING):
                        rows = transaction.files.get_paths_with_stem(stem.with_name(stem.name + ending))
                        scopes.update(Path(os.fsdecode(row.path)) for row in rows)
        return sorted(path for path in scopes if scopes.isdisjoint(path.parents))

    def _filter_changed_paths(self, paths: Iterable[Path]) -> Iterator[str]:
        """Yield the new and changed ones of `paths`, as strings, which take far less memory than `Path`."""
        for batch in batched(paths, _LOOKUP_BATCH_SIZE, strict=False):
            paths_by_key = {os.fsencode(path): path for path in batch}
            with self._database.begin_read() as transaction:
                stored_tokens = transaction.files.get_change_tokens(paths_by_key)
            for key, path in paths_by_key.items():
                if key in stored_tokens and stored_tokens[key] == get_change_token(path):
                    self._counts["unchanged"] += 1
                else:
                    yield str(path)

    def _scan_and_store(self, paths: Iterable[Path]) -> None:
        """Store the new and changed ones of `paths`, and cluster their faces."""
        # A companion is stored after its image, and no image waits behind a long video.
        changed_paths = sorted(
            self._filter_changed_paths(paths), key=lambda path: is_video(path) or may_be_companion(Path(path))
        )
        self._store_paths(self._runner, changed_paths, self._progress, pair=True)
        local_runner = BatchRunner()  # a connection to Ray serves one `map`
        self._store_paths(local_runner, self._writer.unpaired_paths, None, pair=False)
        self._runner.failure_count += local_runner.failure_count
        self.cluster_pending_faces()

    def _store_paths(
        self, runner: BatchRunner, paths: list[str], progress: ProgressCallback | None, *, pair: bool
    ) -> None:
        """Scan `paths` on `runner`, with `progress` and `pair`. What is finished at an interruption is stored too."""
        scan = partial(self._scanner.scan, runner.wrap_remote(partial(analyze_image, self._engine)), pair=pair)
        pending: list[ScannedFile | ScannedCompanion] = []
        commit_deadline = time.monotonic() + _COMMIT_INTERVAL_SECONDS
        try:
            with closing(runner.map(scan, paths, progress)) as results:  # stops the workers if storing fails
                for _, scanned in results:
                    pending.append(scanned)
                    raise_if_cancelled()
                    if len(pending) >= _MAX_FILES_PER_COMMIT or time.monotonic() > commit_deadline:
                        batch = pending
                        pending = []  # first, so that a batch that fails is not stored again below
                        self.store_files(batch)
                        if self._counts["faces"] - self._clustered_count >= _CLUSTERING_BATCH_SIZE:
                            self.cluster_pending_faces()
                        commit_deadline = time.monotonic() + _COMMIT_INTERVAL_SECONDS
        finally:
            self.store_files(pending)

    def _prune(self, scopes: Sequence[Path]) -> set[int]:
        """Delete the stale paths at or under `scopes`, and return the ids of their files."""
        with self._database.begin_read() as transaction:
            patterns = transaction.directories.get_patterns()
            renamed = {
                directory: new_directory
                for directory, new_directory in transaction.directories.get_renamed().items()
                if not os.path.lexists(directory) and any(map(new_directory.is_relative_to, scopes))
            }
        for directory, new_directory in renamed.items():
            if new_directory in patterns:
                patterns[new_directory] += patterns[directory]
        rules = ExclusionRules(patterns)
        available_directories = {*filter(is_directory_available, patterns), *renamed}
        stale_paths = set()
        for scope in dict.fromkeys([*scopes, *renamed]):
            is_available = rules.find_root(scope) in available_directories
            stale_paths |= find_stale_paths(self._database, scope, rules, is_available=is_available)
        with self._database.begin_library_write() as transaction:
            file_ids = delete_paths(transaction, stale_paths)
            for directory, new_directory in renamed.items():
                transaction.directories.delete(directory)
                if new_directory in patterns:
                    transaction.directories.set_patterns(new_directory, patterns[new_directory])
        self._counts["removed"] += len(stale_paths)
        return file_ids

    def _retire_files(self, candidate_ids: set[int] | None) -> None:
        """Delete the files that have no path, among `candidate_ids` unless it is None."""
        with self._database.begin_read() as transaction:
            orphaned_ids = transaction.files.get_orphaned_ids(candidate_ids)
        for batch in batch_ids(orphaned_ids):
            raise_if_cancelled()
            with self._session.begin_library_write(modifies_gallery=True) as transaction:
                file_ids = transaction.files.get_orphaned_ids(batch)  # another run may have found one meanwhile
                retire_files(transaction, self._engine, file_ids, self._writer.successor_ids)
        self._session.sync_library_labels()
