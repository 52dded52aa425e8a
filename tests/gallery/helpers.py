"""Helpers for the tests of the gallery, the library and their storage."""

import sqlite3
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"

sqlite_only = pytest.mark.parametrize("location", ["sqlite"], indirect=True)
postgres_only = pytest.mark.parametrize("location", ["postgresql"], indirect=True)


def identify_names(gallery, *images):
    """Return the name or None for each face of `images`, from left to right in each image."""
    names = []
    for image in images:
        names += [result.name for result in sorted(gallery.identify(image), key=lambda result: result.face.box.x0)]
    return names


def execute_sql(location, statement, parameters=()):
    """Run `statement` directly on the database at `location`, as another program would."""
    if str(location).startswith("postgresql"):
        connection = pytest.importorskip("psycopg").connect(location, autocommit=True)
    else:
        connection = sqlite3.connect(location, isolation_level=None)
    with closing(connection):
        connection.execute(statement, *([parameters] if parameters else []))


@contextmanager
def simulate_full_disk():
    """Make every write fail that is past the first 2,000 bytes of a file."""
    resource = pytest.importorskip("resource")
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


class ReversedEmbedder:
    """Wraps `embedder`, and reverses the order of each embedding's values."""

    def __init__(self, embedder):
        self._embedder = embedder

    def __getattr__(self, name):
        return getattr(self._embedder, name)

    def __call__(self, crops):
        output = self._embedder(crops)
        return output._replace(embeddings=output.embeddings[:, ::-1].copy())


def create_incompatible_engine(engine, pack_name):
    """Return an engine with the pack `pack_name`, whose embeddings are not comparable with those of `engine`."""
    model = engine.load_or_fit_score_model()
    other_engine = engine.with_min_face(40)
    other_engine._score_model = replace(model, cohort=replace(model.cohort, members=model.cohort.members[:, ::-1]))
    embedder = ReversedEmbedder(engine.pack.embedder)
    other_engine.pack = replace(engine.pack, name=pack_name, fingerprint="other", embedder=embedder)
    other_engine._extractor = other_engine.pack.create_extractor("cpu")
    return other_engine
