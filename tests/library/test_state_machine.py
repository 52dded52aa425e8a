"""Random interleavings of indexing, file changes, decisions, undo, erasure and archives, checked against a model."""

import hashlib
import itertools
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from PIL import ExifTags, Image

import mien
from mien.gallery.samples import create_sample
from mien.io.images import LazyImage
from tests.gallery.helpers import execute_sql
from tests.library.snapshots import take_snapshot
from tests.sample_images import BIDEN_AND_OBAMA, COLLINS, HOPPER, OBAMA, SPEECH

EXAMPLE_COUNT = int(os.environ.get("MIEN_TEST_EXAMPLES", "4"))
SOURCES = {"speech": SPEECH, "pair": BIDEN_AND_OBAMA, "hopper": HOPPER, "collins": COLLINS}
STEMS = st.sampled_from(sorted(SOURCES))
NAMES = st.sampled_from(["Adaline", "Bogumil", "Cyprian"])
INDICES = st.integers(0, 59)  # taken modulo the number of choices
IGNORED = "(ignored)"


class FaceKey(NamedTuple):
    """Identifies a face across any change of its file."""

    stem: str
    is_right: bool


class Step(NamedTuple):
    """An undoable action. `snapshot` is None once indexing has run since."""

    old_decisions: dict  # of the faces that it changed
    old_rejections: set
    snapshot: dict | None


class SimulatedInterruptError(Exception):
    pass


class LibraryMachine(RuleBasedStateMachine):
    """`decisions` has a name or IGNORED by face, and `rejections` pairs of a face and a name."""

    def __init__(self, location, engine, directory, images, sample):
        super().__init__()
        self.location = location
        self.engine = engine
        self.directory = directory
        self.images = images
        self.sample = sample
        self.decisions = {}
        self.rejections = set()
        self.forgotten_faces = set()
        self.steps = []
        self.paths = {}
        self.is_indexed = False
        self.modification_times = itertools.count(1_600_000_000)
        shutil.rmtree(directory, ignore_errors=True)
        self.open_empty_gallery()

    def open_empty_gallery(self):
        if self.location.startswith("postgresql"):
            execute_sql(self.location, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        else:
            Path(self.location).unlink(missing_ok=True)
        self.gallery = mien.Gallery(self.location, self.engine)
        self.library = mien.Library(self.gallery)

    def teardown(self):
        self.gallery.close()

    def get_faces(self):
        """Return pairs of a key and a face. An edited file may have two versions until indexing completes."""
        return [
            (FaceKey(photo.path.stem, photo.path.stem == "pair" and face.box.x0 > photo.width / 2), face)
            for photo in sorted(self.library.photos(), key=lambda photo: photo.path.stem)
            for face in sorted(photo.faces, key=lambda face: face.box.x0)
        ]

    def run_action(self, perform, decisions=None, rejections=None):
        """Call `perform`, after which the model has `decisions` and `rejections`."""
        decisions = self.decisions if decisions is None else decisions
        old_decisions = {
            key: self.decisions.get(key)
            for key in {*decisions, *self.decisions}
            if decisions.get(key) != self.decisions.get(key)
        }
        snapshot = take_snapshot(self.library)
        if perform() is not None:
            self.steps.append(Step(old_decisions, self.rejections, snapshot))
        self.decisions = decisions
        self.rejections = self.rejections if rejections is None else rejections

    @initialize()
    def create_files(self):
        for stem in SOURCES:
            self.save_file(stem, quality=92, hour=12)
        self.index()

    # Files

    @rule(stem=STEMS, quality=st.sampled_from([92, 75]), hour=st.sampled_from([12, 13]))
    def save_file(self, stem, quality, hour):
        path = self.paths.setdefault(stem, self.directory / "a" / f"{stem}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        exif[ExifTags.Base.DateTime] = f"2020:01:01 {hour}:00:00"
        self.images[stem].save(path, quality=quality, exif=exif)
        os.utime(path, (0, next(self.modification_times)))
        self.is_indexed = False

    @rule(stem=STEMS, subdirectory=st.sampled_from(["a", "b"]))
    def move_file(self, stem, subdirectory):
        if self.paths[stem].exists():
            (self.directory / subdirectory).mkdir(exist_ok=True)
            self.paths[stem] = self.paths[stem].rename(self.directory / subdirectory / f"{stem}.jpg")
            self.is_indexed = False

    @rule(stem=st.sampled_from(["speech", "pair"]))
    def delete_file(self, stem):
        self.paths[stem].unlink(missing_ok=True)
        self.is_indexed = False

    @rule()
    def index(self):
        self.library.index(self.directory)
        self.is_indexed = True
        self.steps = [step._replace(snapshot=None) for step in self.steps]

    @precondition(lambda self: not self.is_indexed)
    @rule(file_count=st.integers(1, 3))
    def interrupt_index(self, file_count):
        def interrupt(done_count, _):
            self.library.find()
            if done_count >= file_count:
                raise SimulatedInterruptError

        with suppress(SimulatedInterruptError):
            self.library.index(self.directory, progress=interrupt)
        self.steps = [step._replace(snapshot=None) for step in self.steps]

    # Decisions

    @rule(index=INDICES, name=NAMES | st.just(IGNORED))
    def decide(self, index, name):
        if faces := self.get_faces():
            key, face = faces[index % len(faces)]
            self.run_action(
                lambda: (
                    self.library.ignore(faces=[face.id])
                    if name == IGNORED
                    else self.library.name(name, faces=[face.id])
                ),
                self.decisions | {key: name},
                self.rejections - {(key, name)},
            )

    @rule(index=INDICES)
    def reject(self, index):
        if faces := [(key, face) for key, face in self.get_faces() if face.name]:
            key, face = faces[index % len(faces)]
            self.run_action(
                lambda: self.library.reject(face.name, faces=[face.id]),
                {other_key: name for other_key, name in self.decisions.items() if other_key != key},
                self.rejections | {(key, face.name)},
            )

    @rule(name=NAMES)
    def enroll(self, name):
        sample = replace(self.sample, id=str(uuid4()))
        self.run_action(lambda: self.gallery.add(name, sample, force=True).action)

    @rule(index=INDICES, name=NAMES | st.none())
    def move_or_withdraw_face(self, index, name):
        if faces := self.gallery.faces():
            face_id = faces[index % len(faces)].id
            self.run_action(lambda: self.gallery.move(face_id, name) if name else self.gallery.withdraw(face_id))

    @rule(index=INDICES, new_name=NAMES | st.none())
    def rename_merge_or_remove_person(self, index, new_name):
        if people := self.gallery.people():
            old_name = people[index % len(people)]

            def replace_name(pairs):
                renamed_pairs = ((key, new_name if name == old_name else name) for key, name in pairs)
                return {(key, name) for key, name in renamed_pairs if name}

            self.run_action(
                lambda: (
                    self.gallery.rename(old_name, new_name, merge=True)
                    if new_name
                    else self.gallery.remove_person(old_name)
                ),
                dict(replace_name(self.decisions.items())),
                replace_name(self.rejections),
            )

    @precondition(lambda self: self.steps)
    @rule(step_count=st.integers(1, 3))
    def undo(self, step_count):
        for step in reversed(self.steps[-step_count:]):
            snapshot = take_snapshot(self.library)
            try:
                self.library.undo()
            except mien.UndoConflictError:
                assert step.snapshot is None
                assert take_snapshot(self.library) == snapshot
                return
            self.steps.pop()
            self.decisions = {key: name for key, name in (self.decisions | step.old_decisions).items() if name}
            self.rejections = step.old_rejections
            assert step.snapshot in (None, take_snapshot(self.library))

    @rule(index=INDICES)
    def forget(self, index):
        if not (people := self.gallery.people()):
            return
        name = people[index % len(people)]
        old_faces = self.get_faces()
        self.gallery.forget(name)
        erased_keys = dict(old_faces).keys() - dict(self.get_faces()).keys()
        assert erased_keys >= {key for key, face in old_faces if face.name == name}
        assert {self.decisions.get(key) for key in erased_keys} <= {name, IGNORED, None}
        self.forgotten_faces |= erased_keys | {key for key, decision in self.decisions.items() if decision == name}
        self.decisions = {key: value for key, value in self.decisions.items() if key not in self.forgotten_faces}
        self.rejections = {pair for pair in self.rejections if pair[1] != name}
        self.steps = []
        assert self.library.actions() == []
        if not self.location.startswith("postgresql"):
            assert name.lower().encode() not in Path(self.location).read_bytes().lower()

    @rule(into_empty_gallery=st.booleans())
    def export_and_import(self, into_empty_gallery):
        archive_path = self.directory.with_suffix(".zip")
        old_snapshot = take_snapshot(self.library)
        self.gallery.export_archive(archive_path)
        if into_empty_gallery:
            self.gallery.close()
            self.open_empty_gallery()
            self.steps = []
            self.is_indexed = False
        self.gallery.import_archive(archive_path)
        self.steps = [step._replace(snapshot=None) for step in self.steps]
        new_snapshot = take_snapshot(self.library)
        for part in ("people", "examples", "rejections") if into_empty_gallery else old_snapshot:
            assert new_snapshot[part] == old_snapshot[part]

    @invariant()
    def check_library_matches_model(self):
        faces = self.get_faces()
        self.library.groups()
        assert self.forgotten_faces.isdisjoint(dict(faces))
        for key, face in faces:
            decision = IGNORED if face.is_ignored else face.name if face.is_confirmed else None
            assert decision == self.decisions.get(key), key
            assert face.is_confirmed or (key, face.name) not in self.rejections
        if self.is_indexed:
            expected_keys = {FaceKey(stem, False) for stem, path in self.paths.items() if path.exists()}
            expected_keys |= {FaceKey("pair", True)} if self.paths["pair"].exists() else set()
            assert [key for key, _ in faces] == sorted(expected_keys - self.forgotten_faces)


@pytest.fixture(scope="module")
def cached_faces():
    return {}


@pytest.fixture
def _cache_analysis(monkeypatch, cached_faces):
    """Analyze each distinct image once."""
    analyze = mien.Engine.analyze

    def analyze_once(engine, image):
        key = hashlib.sha256(LazyImage.from_source(image).pixels.tobytes()).digest()
        if key not in cached_faces:
            cached_faces[key] = analyze(engine, image)
        return cached_faces[key]

    monkeypatch.setattr(mien.Engine, "analyze", analyze_once)


@pytest.mark.usefixtures("_cache_analysis")
def test_library_matches_model(location, engine, tmp_path):
    images = {stem: Image.open(path).convert("RGB") for stem, path in SOURCES.items()}
    for image in images.values():
        image.thumbnail((480, 480))
    sample = create_sample(engine, OBAMA)
    run_state_machine_as_test(
        lambda: LibraryMachine(location, engine, tmp_path / "photos", images, sample),
        settings=settings(
            max_examples=EXAMPLE_COUNT, stateful_step_count=25, deadline=None, suppress_health_check=list(HealthCheck)
        ),
    )
