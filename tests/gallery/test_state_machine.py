"""Random sequences of changes, checked against an in-memory model of the gallery."""

from dataclasses import replace
from typing import NamedTuple
from uuid import uuid4

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import mien
from mien.gallery.samples import create_sample
from mien.storage.errors import NameTakenError
from tests.sample_images import COLLINS, HOPPER, OBAMA

IMAGES = [OBAMA, COLLINS, HOPPER]
NAMES = st.sampled_from(["Ada", "ADA", "Bo", "Ç'; --"])


class ModelFace(NamedTuple):
    name: str  # in lower case
    image_index: int


class GalleryMachine(RuleBasedStateMachine):
    """`writer` makes the changes, and `reader`, which stays open, must see them."""

    def __init__(self, writer, reader, probes, samples, archive_path):
        super().__init__()
        self.writer = writer
        self.reader = reader
        self.probes = probes
        self.samples = samples
        self.archive_path = archive_path
        self.people = set()
        self.faces = {}  # by id, oldest first
        writer.forget(*writer.people())

    @rule(name=NAMES, image_index=st.integers(0, len(IMAGES) - 1))
    def enroll(self, name, image_index):
        face = self.writer.add(name, replace(self.samples[image_index], id=str(uuid4())), force=True)
        model_face = ModelFace(name.lower(), image_index)
        assert face.is_new == (model_face not in self.faces.values())
        self.people.add(name.lower())
        self.faces[face.id] = model_face

    @rule(name=NAMES)
    def forget(self, name):
        if name.lower() not in self.people:
            with pytest.raises(mien.NotFoundError):
                self.writer.forget(*self.people, name)
            return
        self.writer.forget(name)
        self.people.remove(name.lower())
        self.faces = {face_id: face for face_id, face in self.faces.items() if face.name != name.lower()}

    @precondition(lambda self: self.people)
    @rule(data=st.data(), new_name=NAMES, merge=st.booleans())
    def rename(self, data, new_name, merge):
        old_name = data.draw(st.sampled_from(sorted(self.people)))
        if not merge and new_name.lower() in self.people - {old_name}:
            with pytest.raises(NameTakenError):
                self.writer.rename(old_name, new_name)
            return
        self.writer.rename(old_name, new_name, merge=merge)
        self.people = self.people - {old_name} | {new_name.lower()}
        oldest_ids = {}
        for face_id, face in self.faces.items():
            oldest_ids.setdefault(face._replace(name=new_name.lower()) if face.name == old_name else face, face_id)
        self.faces = {face_id: face for face, face_id in oldest_ids.items()}

    @precondition(lambda self: self.faces)
    @rule(index=st.integers(0, 20), name=st.none() | NAMES)
    def move_or_remove(self, index, name):
        moved_id = list(self.faces)[index % len(self.faces)]
        if name is None:
            self.writer.remove(moved_id)
            del self.faces[moved_id]
            return
        self.writer.move(moved_id, name)
        self.people.add(name.lower())
        moved_face = self.faces[moved_id]._replace(name=name.lower())
        self.faces[moved_id] = moved_face
        self.faces = {
            face_id: face for face_id, face in self.faces.items() if face != moved_face or face_id == moved_id
        }

    @rule()
    def export_and_import(self):
        assert self.writer.export_archive(self.archive_path) == len(self.faces)
        assert self.writer.import_archive(self.archive_path) == 0

    @invariant()
    def check_reader_matches_model(self):
        assert sorted(map(str.lower, self.reader.people())) == sorted(self.people)
        expected_names = {face_id: face.name for face_id, face in self.faces.items()}
        assert {face.id: face.name.lower() for face in self.reader.faces()} == expected_names
        rankings, threshold = self.reader.rank(self.probes, candidates=9)
        for image_index, candidates in enumerate(rankings):
            matched_names = {candidate.name.lower() for candidate in candidates if candidate.score >= threshold}
            assert matched_names == {face.name for face in self.faces.values() if face.image_index == image_index}


def test_gallery_matches_model(location, engine, tmp_path):
    probes = [engine.main_face(image) for image in IMAGES]
    samples = [create_sample(engine, image) for image in IMAGES]
    with mien.Gallery(location, engine) as writer, mien.Gallery(location, engine) as reader:
        run_state_machine_as_test(
            lambda: GalleryMachine(writer, reader, probes, samples, tmp_path / "all.zip"),
            settings=settings(max_examples=8, stateful_step_count=25),
        )
