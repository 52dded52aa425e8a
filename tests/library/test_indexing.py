"""What a run skips, pairs, moves and removes, and its state when it is stopped."""

import os
import shutil
import signal
import threading
from datetime import datetime
from unittest.mock import create_autospec

import pytest
from PIL import Image

import mien
from mien.library import filesystem
from mien.library.indexer import Indexer
from mien.parallel import map_ordered
from mien.storage.repositories.files import FileRepository
from tests import sample_images
from tests.library.helpers import get_face, get_photo, list_filenames, save_edited, write_clip
from tests.sample_raw_files import build_dng

TAG_TEMPLATE = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:mwg-rs="http://www.metadataworkinggroup.com/schemas/regions/"
 xmlns:stArea="http://ns.adobe.com/xmp/sType/Area#"><mwg-rs:Regions rdf:parseType="Resource">
<mwg-rs:RegionList><rdf:Bag>
<rdf:li><rdf:Description mwg-rs:Name="{}" mwg-rs:Type="Face">
<mwg-rs:Area stArea:x="{}" stArea:y="{}" stArea:w="{}" stArea:h="{}" stArea:unit="normalized"/>
</rdf:Description></rdf:li>
</rdf:Bag></mwg-rs:RegionList></mwg-rs:Regions></rdf:Description></rdf:RDF></x:xmpmeta>"""


def format_tag(photo, name):
    box = photo.faces[0].box
    center = ((box.x0 + box.x1) / 2 / photo.width, (box.y0 + box.y1) / 2 / photo.height)
    return TAG_TEMPLATE.format(name, *center, box.width / photo.width, box.height / photo.height)


def write_blank_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.frombytes("L", (8, 8), os.urandom(64)).save(path, "PNG")
    return path


@pytest.fixture
def empty_library(engine, tmp_path):
    with mien.Gallery(tmp_path / "gallery.db", engine) as gallery:
        yield mien.Library(gallery)


@pytest.fixture
def root(tmp_path):
    return write_blank_image(tmp_path / "root" / "a.png").parent


def test_corrected_tag_is_followed_unless_the_user_decided_otherwise(library):
    def retag(name):
        sidecar_path = photo.path.with_name("stranger.jpg.xmp")
        sidecar_path.write_text(format_tag(photo, name))
        library.index_paths([sidecar_path])
        return get_face(library, "stranger").name, library.gallery.people()

    photo = get_photo(library, "stranger")
    assert retag("Ada") == ("Ada", ["Ada"])
    assert retag("Grace") == ("Grace", ["Grace"])
    library.gallery.rename("Grace", "Grace Hopper")
    assert retag("Grace") == ("Grace Hopper", ["Grace Hopper"])
    library.name("Admiral", faces=[photo.faces[0].id])
    name, people = retag("Someone")
    assert name == "Admiral" and "Someone" not in people


@pytest.mark.parametrize("filename", ["stranger.jpg", "moved.jpg"])
def test_corrected_embedded_tag_is_followed_across_an_edit(library, photo_directory, filename):
    photo = get_photo(library, "stranger")
    for name, path in [("Ada", photo.path), ("Grace", photo_directory / filename)]:
        save_edited(photo.path, path, xmp=format_tag(photo, name).encode(), quality=80 + len(name))
        library.index()
        face = get_face(library, path.stem)
        assert (face.id, face.name, face.is_confirmed) == (photo.faces[0].id, name, True)
        assert library.gallery.people() == [name]
        assert library.gallery.identify(sample_images.HOPPER)[0].name == name


def test_skipped_files_are_counted_by_reason(empty_library, root):
    names = ["#recycle/a", "#recycle/old/b", "@Recycle/a", "$Recycle.Bin/a", "#snapshot/1/a", "@eaDir/a", ".a", "app/a"]
    for name in [*names, "private/a", "2019/b-draft"]:
        write_blank_image(root / f"{name}.png")
    for name in ("app/.nomedia", "notes.txt", "a.png.json", "truncated.jpg"):
        (root / name).write_text("{}")
    summary = empty_library.index(root, exclude=["Private/", "*-draft.png"])
    assert list_filenames(empty_library) == ["a.png"]
    assert summary.skipped == {
        "recycle bin": 4,
        "snapshot directory": 1,
        "cache": 1,
        "hidden": 1,
        ".nomedia": 2,
        "excluded": 2,
        "unsupported type": 1,
        "sidecar": 1,
        "unreadable": 1,
    }
    assert empty_library.index().skipped == summary.skipped


def test_indexed_files_leave_when_excluded_and_patterns_belong_to_one_directory(empty_library, root, tmp_path):
    for path in (root / "app/b.png", root / "2019/scans/c.png", root / "scans/d.png", tmp_path / "other/e.gif"):
        write_blank_image(path)
    write_blank_image(root / "f.gif")
    empty_library.index([root, tmp_path / "other"])
    (root / "app/.nomedia").touch()
    assert empty_library.index(root, exclude="2019/scans").removed == 2
    empty_library.index(root, exclude="*.gif")
    empty_library.index()
    assert list_filenames(empty_library) == ["a.png", "d.png", "e.gif"]
    assert empty_library.index(clear_excludes=True).read == 2
    with pytest.raises(mien.MienError, match="`exclude`"):
        empty_library.index(exclude=[""])


def test_renamed_top_directory_reports_moves_and_drops_deleted_files(empty_library, root, tmp_path):
    write_blank_image(root / "2019/b.png")
    write_blank_image(root / "private/c.png")
    empty_library.index(root, exclude="private")
    renamed = root.rename(tmp_path / "renamed")
    (renamed / "a.png").unlink()
    assert empty_library.index().removed == 0  # as if unplugged
    assert empty_library.index(renamed).moved == 1
    assert [photo.copies for photo in empty_library.photos()] == [(renamed / "2019/b.png",)]
    assert empty_library.folders() == [renamed]


def test_files_of_unmounted_bind_mount_are_kept(empty_library, root, tmp_path, monkeypatch):
    table_path = tmp_path / "mounts"
    table_path.write_text(f"/dev/sda1 {root}/old\\040disk ext4 rw 0 0\n")
    monkeypatch.setattr(filesystem, "_MOUNT_TABLE_PATH", table_path)
    path = write_blank_image(root / "old disk/b.png")
    empty_library.index(root)
    path.unlink()
    mounted_table = table_path.read_text()
    table_path.write_text("")
    assert empty_library.index().removed == 0
    table_path.write_text(mounted_table)
    assert empty_library.index().removed == 1


def test_raw_file_and_live_photo_clip_join_their_image(empty_library, root):
    image_path = shutil.copy(sample_images.HOPPER, root / "IMG_1.JPG")
    (root / "IMG_1.dng").write_bytes(build_dng(sample_images.read_pixels(image_path)))
    write_clip(root / "IMG_1.MOV", image_path)
    write_clip(root / "IMG_1.mp4", sample_images.SPEECH)  # unrelated, despite its name
    empty_library.index(root)
    assert list_filenames(empty_library) == ["IMG_1.JPG", "IMG_1.mp4", "a.png"]
    (photo,) = (photo for photo in empty_library.find() if not photo.is_video)
    assert (photo.copies, photo.companions) == ((image_path,), (root / "IMG_1.MOV", root / "IMG_1.dng"))
    assert empty_library.index().unchanged == 5

    empty_library.name("Grace", faces=[photo.faces[0].id])
    for path in (image_path, root / "IMG_1.MOV"):
        path.unlink()
    empty_library.index_paths([image_path, root / "IMG_1.MOV"])
    assert [(photo.path.name, photo.faces[0].is_confirmed) for photo in empty_library.find("Grace")] == [
        ("IMG_1.dng", True)
    ]


def test_live_photo_clip_from_icloud_joins_its_image_until_that_is_deleted(empty_library, root):
    image_path = shutil.copy(sample_images.HOPPER, root / "IMG_1.JPG")
    write_clip(root / "IMG_1_HEVC.MOV", image_path)
    empty_library.index(root)
    assert list_filenames(empty_library) == ["IMG_1.JPG", "a.png"]
    image_path.unlink()
    empty_library.index_paths([image_path])
    assert list_filenames(empty_library) == ["IMG_1_HEVC.MOV", "a.png"]


def test_faceless_search_lists_a_file_until_a_face_is_marked_in_it(empty_library, root):
    Image.new("RGB", (200, 200), "gray").save(root / "a.png")
    shutil.copy(sample_images.HOPPER, root)
    empty_library.index(root)
    (photo,) = empty_library.find(faceless=True)
    assert photo.path.name == "a.png"
    assert empty_library.find(like=sample_images.HOPPER, faceless=True) == []
    empty_library.add_face(photo.id, (50, 50, 150, 150))
    assert empty_library.find(faceless=True) == []


def test_modification_time_is_marked_as_a_guess(empty_library, root):
    empty_library.index(root)
    assert get_photo(empty_library, "a").to_json()["date_guessed"]
    (root / "a.png").rename(root / "PXL_20190630_233000123.png")
    empty_library.index()
    (photo,) = empty_library.photos()
    assert (photo.taken.date(), photo.is_date_guessed) == (datetime(2019, 6, 30).date(), False)


def test_index_paths_touches_only_those_paths(empty_library, root, tmp_path):
    for name in ("b", "2019/c", "2020/d"):
        write_blank_image(root / f"{name}.png")
    empty_library.index(root)
    write_blank_image(root / "not-reported.png")
    (root / "b.png").unlink()
    shutil.rmtree(root / "2020")
    paths = [
        write_blank_image(root / "new.png"),
        write_blank_image(root / "#recycle/b.png"),
        write_blank_image(tmp_path / "outside.png"),
        root / "2020",
        root / "2019",
        (root / "2019").rename(root / "2018"),
    ]
    calls = []
    summary = empty_library.index_paths(paths, progress=lambda *counts: calls.append(counts))
    assert (summary.read, summary.moved, summary.removed, summary.unchanged) == (1, 1, 1, 0)
    assert (summary.skipped, calls) == ({"recycle bin": 1}, [(1, 2), (2, 2)])
    assert list_filenames(empty_library) == ["a.png", "b.png", "c.png", "new.png"]


def test_cancelled_run_keeps_finished_files(empty_library, root):
    for index in range(30):
        write_blank_image(root / f"{index}.png")
    cancel = threading.Event()
    summary = empty_library.index(root, progress=lambda *_: cancel.set(), cancel=cancel)
    assert (summary.is_cancelled, summary.read) == (True, 1)
    assert empty_library.index().read == 30


def test_signal_stops_nested_work_such_as_video_frames(request):
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    frame_indices = []

    def analyze_frame(index):
        frame_indices.append(index)
        if index == 10:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        list(map_ordered(lambda _: list(map_ordered(analyze_frame, range(200_000))), ["video"]))
    assert len(frame_indices) < 100_000


def test_queries_are_valid_after_a_run_is_killed(library, photo_directory, monkeypatch):
    library.name("Barack", faces=[get_face(library, "speech").id])
    save_edited(photo_directory / "speech.jpg", photo_directory / "speech.jpg", quality=70)
    shutil.copy(sample_images.COLLINS, photo_directory / "new.jpg")

    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Indexer, "cluster_pending_faces", interrupt)
        library.index()
    for _ in range(2):
        assert len([photo.to_json() for photo in library.find()]) == library.counts()["files"] == 5
        assert len(library.find("Barack", limit=3)) == library.people()["Barack"] == 3
        assert len(library.find(like=sample_images.OBAMA)) == 3
        assert len({library.photo(face.photo).id for face in library.faces()}) == 5
        assert get_face(library, "speech").is_confirmed
        library.index()


def test_marked_face_survives_reindexing_and_edits(library, photo_directory):
    photo = get_photo(library, "stranger")
    assert library.add_face(photo.id, photo.faces[0].box).id == photo.faces[0].id
    box = (60, photo.height - 150, 140, photo.height - 50)
    face = library.add_face(photo.id, box)
    library.name("Hidden", faces=[face.id])
    assert (face.box, library.gallery.faces("Hidden")) == (box, [])
    library.gallery.reindex()
    assert library.face(face.id).quality == 0
    library.remove_folder(photo_directory)
    library.index(photo_directory)
    save_edited(photo.path, photo_directory / "renamed.png")
    library.index()
    (photo,) = library.find("Hidden")
    assert (photo.path.name, [face.box for face in photo.faces if face.name]) == ("renamed.png", [box])
    face_id = next(face.id for face in photo.faces if face.name)
    save_edited(photo.path, photo.path, lambda image: image.crop((20, 30, image.width, image.height)))
    library.index()
    assert library.face(face_id).name == "Hidden"
    assert library.face(face_id).box.y0 == pytest.approx(box[1] - 30, abs=10)
    (photo,) = library.find("Hidden")
    for invalid_box in [(0, 0, 5, 5), (0, 0, float("nan"), 50), (9000, 0, 9100, 100), (1, 2, 3), None]:
        with pytest.raises(mien.MienError, match="`box`"):
            library.add_face(photo.id, invalid_box)


def test_index_command_reports_moved_skipped_and_blocked(command, tmp_path):
    directory = write_blank_image(tmp_path / "root/#recycle/a.png").parent.parent
    write_blank_image(directory / "b.gif")
    path = shutil.copy(sample_images.HOPPER, directory / "grace.jpg")
    gallery_option = ("--gallery", tmp_path / "gallery.db")
    command("index", directory, "--exclude", "*.gif", *gallery_option)
    command("enroll", path, "--name", "Grace", *gallery_option)
    command("forget", "Grace", "--yes", *gallery_option)
    path.rename(directory / "moved.jpg")
    assert command("index", *gallery_option).stdout.splitlines() == [
        "Read 0 files with 0 faces; 0 unchanged, 1 moved, 0 removed.",
        "Skipped: 1 recycle bin, 1 excluded.",
        "Blocked 1 face of forgotten people; `mien index --include-forgotten` indexes them again.",
    ]
    result = command("index", "--include-forgotten", "--clear-excludes", *gallery_option)
    assert result.stdout.startswith("Read 2 files with 1 face;") and "Blocked" not in result.stdout


def test_many_copies_of_one_file_are_indexed_in_linear_time(empty_library, root, monkeypatch):
    empty_library.index(root)
    for copy_index in range(30):
        shutil.copy(root / "a.png", root / f"{copy_index}.png")
    get_paths = create_autospec(FileRepository.get_paths, side_effect=FileRepository.get_paths)
    monkeypatch.setattr(FileRepository, "get_paths", get_paths)
    summary = empty_library.index(root)
    assert (summary.unchanged, summary.moved) == (31, 0)
    assert get_paths.call_count == 1
