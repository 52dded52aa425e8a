"""Each change is one action, whose undo restores everything or refuses."""

from datetime import UTC, datetime

import pytest

import mien
from mien.storage.repositories.face_tags import FaceTag
from tests.gallery.helpers import create_incompatible_engine, identify_names, sqlite_only
from tests.library.snapshots import take_snapshot
from tests.sample_images import COLLINS, HOPPER, OBAMA, SPEECH


def record_visit(library, image, name=None):
    timestamp = datetime.now(UTC)
    face = library.gallery.engine.main_face(image)
    return library.record("door", image, face, start=timestamp, end=timestamp, name=name)


def find_face_id(library, file_name):
    (photo,) = [photo for photo in library.photos() if photo.path.name == file_name]
    return photo.faces[0].id


def test_every_change_is_undone_exactly_in_reverse_order(library):
    gallery = library.gallery
    speech_id = find_face_id(library, "speech.jpg")
    hopper_id = find_face_id(library, "stranger.jpg")
    gallery.enroll("Barack", OBAMA)
    record_visit(library, SPEECH, "Barack")
    changes = [
        lambda: gallery.enroll("Eileen", COLLINS),
        lambda: gallery.reject("Eileen", HOPPER),
        lambda: gallery.enroll("Eileen", HOPPER, force=True),
        lambda: gallery.reject("Eileen", HOPPER, force=True),
        lambda: library.name("Barack", faces=[speech_id, hopper_id]),
        lambda: library.reject("Barack", faces=[hopper_id]),
        lambda: library.name("Barack", faces=[hopper_id]),
        lambda: library.reject("Barack", faces=[hopper_id]),
        lambda: library.ignore(faces=[hopper_id]),
        lambda: library.restore(faces=[hopper_id]),
        lambda: gallery.rename("Barack", "Barry"),
        lambda: gallery.withdraw(gallery.rejections("Eileen")[0].id),
        lambda: gallery.move(gallery.faces("Eileen")[0].id, "Collins", remove_empty=True),
        lambda: gallery.rename("Barry", "Collins", merge=True),
        lambda: gallery.remove_person("Collins"),
    ]
    snapshots = [take_snapshot(library)]
    for change in changes:
        change()
        snapshots.append(take_snapshot(library))
        assert snapshots[-1] != snapshots[-2]
    assert snapshots.pop()["people"] == []
    assert [action.description for action in library.actions()[:2]] == ["Remove Collins", "Merge Barry into Collins"]
    while snapshots:
        library.undo()
        assert take_snapshot(library) == snapshots.pop()


@sqlite_only
def test_remove_person_keeps_faces_and_visits(library):
    gallery = library.gallery
    library.name("Barak", faces=[find_face_id(library, "speech.jpg")])
    record_visit(library, SPEECH, "Barak")
    face_count = len(library.faces())
    gallery.remove_person("Barak")
    assert [face.name for face in library.faces()] == [None] * face_count
    gallery.enroll("Barack", OBAMA)
    assert "speech.jpg" in [photo.path.name for photo in library.find("Barack")]
    assert [visit.name for visit in library.visits()] == ["Barack"]


@sqlite_only
def test_conflicting_undo_is_refused_and_changes_nothing(library, photo_directory):
    gallery = library.gallery
    naming_id = library.name("Ada", faces=[find_face_id(library, "stranger.jpg")])
    library.name("Grace", faces=[find_face_id(library, "stranger.jpg")])
    ignoring_id = library.ignore(faces=[find_face_id(library, "speech.jpg")])
    (photo_directory / "speech.jpg").unlink()
    library.index()
    face = gallery.enroll("Eileen", COLLINS)
    gallery.move(face.id, "Grace")
    gallery.add_person("Bo")
    removal_id = gallery.remove_person("Bo")
    gallery.add_person("bo")
    snapshot = take_snapshot(library)
    for action_id, expected_cause in [
        (naming_id, "decided on again"),
        (ignoring_id, "left the library"),
        (face.action, "has been moved"),
        (removal_id, "the name Bo has been given"),
    ]:
        with pytest.raises(mien.UndoConflictError, match=expected_cause):
            library.undo(action_id)
        assert take_snapshot(library) == snapshot


@sqlite_only
@pytest.mark.parametrize("is_merge", [False, True])
def test_undo_restores_decisions_on_absent_files(library, photo_directory, tmp_path, is_merge):
    library.name("Grace", faces=[find_face_id(library, "stranger.jpg")])
    library.gallery.add_person("Ada")
    path = (photo_directory / "stranger.jpg").rename(tmp_path / "stranger.jpg")
    library.index()
    library.undo(
        library.gallery.rename("Grace", "Ada", merge=True) if is_merge else library.gallery.remove_person("Grace")
    )
    path.rename(photo_directory / "stranger.jpg")
    library.index()
    face = library.face(find_face_id(library, "stranger.jpg"))
    assert (face.name, face.is_confirmed) == ("Grace", True)


def test_undo_after_reindex_embeds_restored_faces_with_new_pack(gallery, engine):
    action_id = gallery.remove_person("Barack Obama")
    gallery.reindex(create_incompatible_engine(engine, "other"))
    mien.Library(gallery).undo(action_id)
    assert identify_names(gallery, SPEECH) == ["Barack Obama"]


@pytest.mark.parametrize("correction", ["reject", "rename visit", "undo", "move", "erase"])
def test_later_visits_follow_corrected_naming(gallery, correction):
    library = mien.Library(gallery)
    correct_visit = record_visit(library, COLLINS, "Eileen Collins")
    first_visit = record_visit(library, HOPPER)
    library.name("Eileen Collins", faces=[first_visit.id])
    later_visit = record_visit(library, HOPPER, "Eileen Collins")
    exemplar_id = gallery.faces("Eileen Collins")[-1].id
    {
        "reject": lambda: library.reject("Eileen Collins", faces=[first_visit.id]),
        "rename visit": lambda: library.name("Grace Hopper", faces=[first_visit.id]),
        "undo": library.undo,
        "move": lambda: gallery.move(exemplar_id, "Grace Hopper"),
        "erase": lambda: gallery.remove(exemplar_id),
    }[correction]()
    assert library.visit(later_visit.id).name == ("Grace Hopper" if correction in ("rename visit", "move") else None)
    assert library.visit(correct_visit.id).name == "Eileen Collins"


@pytest.mark.parametrize("is_merge", [False, True])
def test_undo_restores_tag_and_audit_references(library, is_merge):
    gallery = library.gallery
    face_id = find_face_id(library, "stranger.jpg")
    library.name("Grace", faces=[face_id])
    gallery.add_person("Ada")
    with gallery.session.database.begin_library_write() as transaction:
        transaction.face_tags.set_many({face_id: FaceTag("hash", transaction.people.get_id("Grace"))})

    def get_references():
        with gallery.session.database.begin_read() as transaction:
            people = transaction.people
            return {
                name: (people.get_tagged_face_ids(person_id), people.get_audit_entry_ids(person_id))
                for person_id, name in people.get_names().items()
            }

    old_references = get_references()
    library.undo(gallery.rename("Grace", "Ada", merge=True) if is_merge else gallery.remove_person("Grace"))
    references = get_references()
    assert (references["Grace"][0], references["Ada"][0]) == ([face_id], [])
    assert references["Grace"][1] > old_references["Grace"][1] != set()
    assert references["Ada"][1].isdisjoint(old_references["Grace"][1])
