"""The state that a `Gallery` shares with its `Library`: the database, the search cache and the engine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mien.audit import begin_operation
from mien.engine import Engine
from mien.gallery.identification import GalleryRanker, Ranking
from mien.gallery.pack_binding import bind_pack, check_pack, has_outdated_weights
from mien.gallery.search import GallerySearch
from mien.library.labels import LabelSynchronizer, has_stale_labels
from mien.library.reindexing import reindex_after_upgrade, reindex_faces
from mien.parallel import limit_blas_threads
from mien.recognition.template import FaceOrTemplate
from mien.scoring.thresholds import DEFAULT_IDENTIFY_FMR, compute_threshold
from mien.storage.database import Database
from mien.storage.transaction import Transaction


class GallerySession:
    """Transactions on `database` that keep its pack and its library's labels consistent."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.search = GallerySearch(database)
        self._engine: Engine | None = None

    @property
    def has_engine(self) -> bool:
        """Whether an engine has been attached or loaded."""
        return self._engine is not None

    @property
    def engine(self) -> Engine:
        """The attached engine. If there is none, the built-in one is loaded."""
        return self._engine or self.attach_engine(Engine())

    def attach_engine(self, engine: Engine) -> Engine:
        """Use `engine` from now on, and return it. A gallery of older built-in weights is reindexed first.

        Raises:
            GalleryError: if another pack filled the gallery.
        """
        with self.database.begin_read() as transaction:
            is_outdated = has_outdated_weights(transaction, engine)
            if not is_outdated:
                check_pack(transaction, engine)
        if is_outdated:
            with begin_operation(None), self.database.begin_write() as transaction:
                if has_outdated_weights(transaction, engine):  # another process may have been first
                    reindex_after_upgrade(transaction, engine)
            self.search.purge()
        self._engine = engine
        return engine

    def reindex(self, engine: Engine | None, progress: Callable[[], object]) -> int:
        """Run `reindex_faces` with `progress` and with `engine`, by default the current one, and attach that engine."""
        engine = engine or self._engine or Engine()
        with self.database.begin_write() as transaction:
            face_count = reindex_faces(transaction, engine, progress)
        self._engine = engine
        self.search.purge()
        return face_count

    def rank(
        self, faces: Sequence[FaceOrTemplate], false_match_rate: float = DEFAULT_IDENTIFY_FMR, candidate_count: int = 1
    ) -> list[Ranking]:
        """Return a ranking of `candidate_count` people for each of `faces`, with thresholds for `false_match_rate`."""
        compute_threshold(false_match_rate)  # validates the rate even if there is no face
        engine = self.engine
        if not (probes := engine.templates(faces)):
            return []
        model = engine.load_or_fit_score_model()
        with self.database.begin_read() as transaction:
            ranker = GalleryRanker(self.search, transaction, check_pack(transaction, engine), model)
            return ranker.rank(probes, false_match_rate, max(candidate_count, 1))

    @contextmanager
    def begin_synced_read(self) -> Iterator[Transaction]:
        """Synchronize the library's labels, then open a read transaction."""
        self.sync_library_labels()
        with self.database.begin_read() as transaction:
            yield transaction

    @contextmanager
    def begin_library_write(self, *, modifies_gallery: bool = False) -> Iterator[Transaction]:
        """Open a write transaction in which the gallery is bound to the engine's pack.

        Set `modifies_gallery` if people, enrolled faces or rejections may change.
        """
        engine = self.engine
        begin = self.database.begin_write if modifies_gallery else self.database.begin_library_write
        with begin() as transaction, limit_blas_threads():
            bind_pack(transaction, engine)
            yield transaction

    def sync_library_labels(self) -> None:
        """Bring the clusters' labels up to date with the gallery. The engine is loaded only if any is stale."""
        with self.database.begin_read() as transaction:
            if not has_stale_labels(transaction):
                return
        model = self.engine.load_or_fit_score_model()
        with begin_operation(None), self.begin_library_write() as transaction:
            LabelSynchronizer(GalleryRanker(self.search, transaction, transaction.state.get(), model)).run()
