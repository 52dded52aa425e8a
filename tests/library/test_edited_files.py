"""Decisions belong to faces: they survive every change to a file that leaves the face there."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import mien
from mien.gallery.samples import create_loose_crop
from mien.io.images import LazyImage
from mien.library import file_analysis
from mien.recognition.scene_hash import compute_scene_hash
from tests import sample_images
from tests.library.helpers import get_face, get_photo, save_edited, write_clip


def create_exif(date):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = date
    return exif


def crop_and_mirror(image):
    return ImageOps.mirror(ImageOps.crop(image, (40, 5, 10, 30)))


def test_decisions_and_blocks_survive_a_series_of_edits(library, photo_directory):
    gallery = library.gallery
    obama_id = get_face(library, "speech").id
    dark_id = get_face(library, "speech-in-the-dark").id
    library.name("Grace", faces=[get_face(library, "stranger").id])
    gallery.forget("Grace")
    library.name("Barack", faces=[obama_id])
    library.reject("Barack", faces=[dark_id])
    action = library.ignore(faces=[face.id for face in get_photo(library, "two-people").faces])

    edits = [
        ("{stem}.jpg", {"quality": 70, "exif": create_exif("2019:06:30 23:30:00")}),
        ("{stem}.png", {"edit": lambda image: ImageOps.scale(image, 0.8)}),
        ("moved/x{stem}.webp", {"edit": crop_and_mirror, "quality": 90}),
    ]
    prefix = ""
    for pattern, options in edits:
        for path in list(photo_directory.glob("*.*")):
            save_edited(path, photo_directory / pattern.format(stem=path.stem), **options)
        prefix = "x" if "moved" in pattern else ""
        summary = library.index()
        assert (summary.read, summary.blocked, library.counts()["files"]) == (4, 1, 4), pattern
        assert get_photo(library, f"{prefix}stranger").faces == ()
        obama = get_face(library, f"{prefix}speech")
        assert (obama.id, obama.name, obama.is_confirmed) == (obama_id, "Barack", True)
        dark = get_face(library, f"{prefix}speech-in-the-dark")
        assert (dark.id, dark.name) == (dark_id, None)
        assert [face.is_ignored for face in get_photo(library, f"{prefix}two-people").faces] == [True, True]
    library.undo(action)
    assert [face.is_ignored for face in get_photo(library, f"{prefix}two-people").faces] == [False, False]


@pytest.mark.parametrize("is_deleted_first", [True, False])
def test_name_survives_edit_and_move_seen_by_separate_runs(library, photo_directory, is_deleted_first):
    library.name("Grace", faces=[get_face(library, "stranger").id])
    steps = [
        (photo_directory / "stranger.jpg").unlink,
        lambda: Image.open(sample_images.HOPPER).save(photo_directory / "admiral.webp"),
    ]
    for step in steps if is_deleted_first else reversed(steps):
        step()
        library.index()
    face = get_face(library, "admiral")
    assert (face.name, face.is_confirmed) == ("Grace", True)


def test_other_person_at_same_path_inherits_neither_name_nor_block(library, photo_directory):
    library.name("Barack", faces=[get_face(library, "speech").id])
    library.name("Grace", faces=[get_face(library, "stranger").id])
    library.gallery.forget("Grace")
    for index, name in enumerate(["speech.jpg", "stranger.jpg"]):
        size = Image.open(photo_directory / name).size
        ImageOps.fit(Image.open(sample_images.COLLINS), size).save(photo_directory / name, quality=80 + index)
    assert library.index().blocked == 0
    assert [get_face(library, stem).name for stem in ("speech", "stranger")] == [None, None]


def test_forgotten_face_is_blocked_in_a_converted_copy(library, photo_directory):
    library.name("Grace", faces=[get_face(library, "stranger").id])
    library.gallery.forget("Grace")
    Image.open(photo_directory / "stranger.jpg").save(photo_directory / "copy.webp")
    assert library.index().blocked == 2
    assert get_photo(library, "copy").faces == ()


def test_swapped_files_keep_their_faces(library, photo_directory):
    face_id = get_face(library, "stranger").id
    for source, target in [("stranger", "temporary"), ("speech", "stranger"), ("temporary", "speech")]:
        (photo_directory / f"{source}.jpg").rename(photo_directory / f"{target}.jpg")
    summary = library.index()
    assert (summary.read, summary.moved, summary.removed) == (0, 2, 0)
    assert get_face(library, "speech").id == face_id


def test_name_and_block_survive_transcoding_a_video(engine, tmp_path):
    directory = tmp_path / "clips"
    directory.mkdir()
    sources = {"grace": sample_images.HOPPER, "barack": sample_images.OBAMA}
    for stem, source in sources.items():
        write_clip(directory / f"{stem}.mp4", source)
    with mien.Gallery(tmp_path / "gallery.db", engine) as gallery:
        library = mien.Library(gallery)
        library.index(directory)
        for stem in sources:
            library.name(stem, faces=[get_face(library, stem).id])
        gallery.forget("grace")
        for stem, source in sources.items():
            (directory / f"{stem}.mp4").unlink()
            write_clip(directory / f"{stem}.mkv", source, quality=28)
        assert library.index().blocked == 1
        assert get_photo(library, "grace").faces == ()
        assert get_face(library, "barack").is_confirmed


def test_include_forgotten_restores_blocked_faces_permanently(library, photo_directory):
    library.name("Barak", groups=[library.groups()[0].id])
    library.gallery.forget("Barak")
    save_edited(photo_directory / "speech.jpg", photo_directory / "speech.png")
    library.gallery.enroll("Barack", sample_images.OBAMA)
    assert (library.index().blocked, library.find("Barack")) == (3, [])
    summary = library.index(include_forgotten=True)
    assert (summary.faces, summary.blocked, len(library.faces())) == (3, 0, 5)
    save_edited(photo_directory / "speech.png", photo_directory / "renamed.jpg")
    assert library.index().blocked == 0
    assert len(library.find("Barack")) == 3


def test_block_without_scene_hash_gains_one_and_other_files_are_not_analyzed(
    engine, photo_directory, tmp_path, monkeypatch
):
    with mien.Gallery(tmp_path / "gallery.db", engine) as gallery:
        library = mien.Library(gallery)
        library.index(photo_directory)
        library.name("Grace", faces=[get_face(library, "stranger").id])
        gallery.forget("Grace")
        with closing(sqlite3.connect(tmp_path / "gallery.db")) as connection, connection:  # as after the migration
            connection.execute("UPDATE mien_detached_labels SET scene_hash = NULL")
            connection.execute("UPDATE mien_file_paths SET change_token = change_token || ' outdated'")
            connection.execute("UPDATE mien_files SET is_date_guessed = NULL, taken_at = '1999-01-01 00:00:00.000000'")
        analyzed_names = []

        def analyze_image(engine, image):
            analyzed_names.append(image.path.name)
            return file_analysis.analyze_image(engine, image)

        monkeypatch.setattr("mien.library.indexer.analyze_image", analyze_image)
        assert library.index().unchanged == 4
        assert analyzed_names == ["stranger.jpg"]
        assert {(photo.is_date_guessed, photo.taken.year > 1999) for photo in library.photos()} == {(True, True)}
        save_edited(photo_directory / "stranger.jpg", photo_directory / "renamed.png")
        library.index()
        assert get_photo(library, "renamed").faces == ()


def test_block_without_scene_hash_survives_edit_and_move(engine, photo_directory, tmp_path):
    with mien.Gallery(tmp_path / "gallery.db", engine) as gallery:
        library = mien.Library(gallery)
        library.index(photo_directory)
        library.name("Grace", faces=[get_face(library, "stranger").id])
        gallery.forget("Grace")
        library.name("Barack", faces=[get_face(library, "speech").id])
        library.ignore(faces=[get_face(library, "speech-in-the-dark").id])  # a near duplicate of speech.jpg
        with closing(sqlite3.connect(tmp_path / "gallery.db")) as connection, connection:
            connection.execute("UPDATE mien_detached_labels SET scene_hash = NULL")
        for stem in ("stranger", "speech", "speech-in-the-dark"):
            save_edited(photo_directory / f"{stem}.jpg", photo_directory / f"x{stem}.jpg", quality=70)
        library.index()
        assert get_photo(library, "xstranger").faces == ()
        assert get_face(library, "xspeech").is_confirmed
        assert get_face(library, "xspeech-in-the-dark").is_ignored


def test_archive_carries_decisions_to_edited_files(library, photo_directory, engine, tmp_path):
    library.name("Barack", faces=[get_face(library, "speech").id])
    library.name("Grace", faces=[get_face(library, "stranger").id])
    library.gallery.forget("Grace")
    library.gallery.export_archive(tmp_path / "all.zip")
    for stem in ("speech", "stranger"):
        save_edited(photo_directory / f"{stem}.jpg", tmp_path / "edited" / f"{stem}.png")
    shutil.rmtree(photo_directory)
    with mien.Gallery(tmp_path / "other.db", engine) as gallery:
        gallery.import_archive(tmp_path / "all.zip")
        other_library = mien.Library(gallery)
        assert other_library.index(tmp_path / "edited").blocked == 1
        assert [(face.name, face.is_confirmed) for face in other_library.faces()] == [("Barack", True)]


def test_scene_hash_does_not_depend_on_the_face(engine):
    image = LazyImage(sample_images.OBAMA)
    jpeg, landmarks = create_loose_crop(image, engine.main_face(image))
    crop = LazyImage(jpeg).pixels
    rows, columns = np.indices(crop.shape[:2])
    center_x, center_y = landmarks.mean(axis=0)
    is_face = (
        np.hypot(columns - center_x, rows - center_y)
        < 1.2 * np.linalg.norm(landmarks - [center_x, center_y], axis=1).max()
    )
    inverted = np.where(is_face[..., None], ~crop, crop)
    assert compute_scene_hash(inverted, landmarks) == compute_scene_hash(crop, landmarks)
