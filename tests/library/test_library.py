import os
import shutil
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

import mien
from mien.gallery.samples import create_loose_crop
from mien.io.drawing import get_box_slices
from mien.io.images import LazyImage
from tests.sample_images import (
    COLLINS,
    DARK_SPEECH,
    HOPPER,
    OBAMA,
    PEOPLE_DIRECTORY,
    SPEECH,
    concatenate_images,
    parse_json_lines,
    read_pixels,
    scale_image,
)

OBAMA_STEMS = {"speech", "speech-in-the-dark", "two-people"}


def find_stems(library, *names, **options):
    return {photo.path.stem for photo in library.find(*names, **options)}


def get_face_id(library, stem):
    return next(photo for photo in library.find() if photo.path.stem == stem).faces[0].id


def get_group_sizes(library, **options):
    return [group.size for group in library.groups(**options)]


def test_naming_group_names_later_images_and_can_be_undone(library, photo_directory):
    largest_group = library.groups()[0]
    assert get_group_sizes(library) == [3, 1, 1]
    action_id = library.name("Barack", groups=[largest_group.id])
    shutil.copy(OBAMA, photo_directory / "new.jpg")
    assert library.index().read == 1
    assert find_stems(library, "barack") == OBAMA_STEMS | {"new"}
    assert library.people() == {"Barack": 4}
    assert library.gallery.identify(OBAMA)[0].name == "Barack"
    library.undo(action_id)
    assert library.gallery.people() == []
    assert library.groups()[0] == largest_group
    with pytest.raises(mien.NotFoundError):
        library.undo(action_id)


def test_labels_follow_gallery_without_reading_images(library, photo_directory):
    gallery = library.gallery
    shutil.rmtree(photo_directory)
    gallery.enroll("Barack", OBAMA)
    assert find_stems(library, "Barack") == OBAMA_STEMS
    gallery.rename("Barack", "Obama")
    rejection = gallery.reject("Obama", SPEECH)
    assert "two-people" in find_stems(library, "Obama")
    assert "speech" not in find_stems(library, "Obama")
    gallery.unreject(rejection.id)
    assert find_stems(library, "Obama") == OBAMA_STEMS


def test_decisions_survive_move_deletion_and_export(library, photo_directory, engine, tmp_path):
    library.gallery.enroll("Barack", OBAMA)
    library.name("Barack", faces=[get_face_id(library, "stranger")])
    library.reject("Barack", faces=[get_face_id(library, "speech")])
    library.ignore(faces=[get_face_id(library, "speech-in-the-dark")])
    expected_stems = {"two-people", "stranger"}
    assert find_stems(library, "Barack") == expected_stems

    new_directory = photo_directory.rename(tmp_path / "moved")
    assert library.index().removed == 0  # the old directory is treated as unmounted
    summary = library.index(new_directory)
    assert (summary.read, summary.moved, library.index().removed) == (0, 4, 0)
    assert {photo.path.parent for photo in library.find()} == {new_directory}

    (new_directory / "stranger.jpg").unlink()
    library.index()
    assert find_stems(library, "Barack") == {"two-people"}
    library.gallery.export_archive(tmp_path / "all.zip")
    shutil.copy(HOPPER, new_directory)
    library.index()
    assert find_stems(library, "Barack") == expected_stems

    for steps in (["import", "index"], ["index", "import", "import"]):
        with mien.Gallery(tmp_path / f"{steps[0]}-first.db", engine) as new_gallery:
            new_library = mien.Library(new_gallery)
            for step in steps:
                if step == "import":
                    new_gallery.import_archive(tmp_path / "all.zip")
                else:
                    new_library.index(new_directory)
            assert find_stems(new_library, "Barack") == expected_stems
            assert get_group_sizes(new_library, ignored=True) == [1]


def test_merge_split_and_ignore_are_undone_in_reverse_order(library):
    largest_group, *singletons = library.groups()
    library.merge(groups=[group.id for group in singletons])
    assert get_group_sizes(library) == [3, 2]
    library.split([largest_group.faces[0].id])
    library.index()
    assert get_group_sizes(library) == [2, 2, 1]
    library.ignore(groups=[largest_group.id], not_a_face=True)
    for expected_sizes in ([2, 1], [2, 2, 1], [3, 2]):
        assert get_group_sizes(library) == expected_sizes
        library.undo()
    assert get_group_sizes(library) == [3, 1, 1]
    with pytest.raises(mien.NotFoundError):
        library.name("No one", groups=[10**30])


def test_find_by_people_date_and_similarity(library, photo_directory):
    exif = Image.Exif()
    exif[ExifTags.Base.DateTime] = "2001:02:03 23:05:06"
    Image.open(OBAMA).save(photo_directory / "old.jpg", exif=exif)
    library.index()
    assert find_stems(library, like=SPEECH) == OBAMA_STEMS | {"old"}
    assert find_stems(library, like=get_face_id(library, "stranger")) == {"stranger"}
    assert find_stems(library, like=COLLINS) == set()

    library.gallery.enroll("Barack", OBAMA)
    group_photo = next(photo for photo in library.find() if len(photo.faces) == 2)
    library.name("Joe", faces=[face.id for face in group_photo.faces if not face.name])
    assert find_stems(library, "Joe", "Barack") == {"two-people"}
    assert find_stems(library, "Barack", since=date(2001, 2, 3), until=date(2001, 2, 3)) == {"old"}
    assert library.path(group_photo.id) == photo_directory / "two-people.jpg"
    os.utime(group_photo.path, (0, 0))
    with pytest.raises(mien.NotFoundError):
        library.path(group_photo.id)


def test_forgotten_faces_are_not_indexed_again(library, photo_directory, location):
    crop = library.crop(get_face_id(library, "speech"))
    library.gallery.enroll("Barack", OBAMA)
    with mien.Gallery(location) as reopened:
        reopened.forget("Barack")
    if os.path.exists(location):
        assert not any(fragment in Path(location).read_bytes() for fragment in (b"Barack", crop[-300:-200]))
    library.remove_folder(photo_directory)
    library.index(photo_directory)
    assert get_group_sizes(library) == [1, 1]


def test_forget_clears_cluster_cache(gallery, engine, photo_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("MIEN_CACHE", str(tmp_path / "cache"))
    mien.cluster(engine, photo_directory)
    assert any((tmp_path / "cache/albums").glob("*/library.db"))
    gallery.forget("Barack Obama")
    assert not (tmp_path / "cache/albums").exists()


def test_tags_are_imported_except_for_forgotten_names(library, photo_directory):
    def tag_and_index(file_name):
        face = library.gallery.engine.main_face(photo_directory / file_name)
        size = Image.open(photo_directory / file_name).size
        rect64 = "".join(f"{round(fraction * 65535):04x}" for fraction in np.divide(face.box, size * 2))
        content = f"[Contacts2]\nabc=Barack;;\n[{file_name}]\nfaces=rect64({rect64}),abc\n"
        (photo_directory / ".picasa.ini").write_text(content)
        library.index()

    tag_and_index("speech.jpg")
    assert find_stems(library, "Barack") == OBAMA_STEMS
    library.gallery.forget("Barack")
    shutil.copy(OBAMA, photo_directory / "new.jpg")
    tag_and_index("new.jpg")
    assert (library.gallery.people(), library.counts()["faces"]) == ([], 2)


def test_interrupted_index_resumes(gallery, photo_directory):
    def interrupt(done_count, total_count):
        if done_count == 3:
            raise KeyboardInterrupt

    library = mien.Library(gallery)
    with pytest.raises(KeyboardInterrupt):
        library.index(photo_directory, progress=interrupt)
    assert library.index().read == 2
    assert find_stems(library, "Barack Obama") == OBAMA_STEMS


def test_reindex_converts_library_to_another_pack(library, arcface):
    library.gallery.reindex(arcface)
    assert find_stems(library, like=SPEECH) >= {"speech", "two-people"}


def test_duplicate_face_in_image_does_not_remove_group_name(engine, gallery, photo_directory):
    Image.fromarray(concatenate_images(read_pixels(OBAMA), read_pixels(OBAMA))).save(photo_directory / "twice.png")
    largest_group = mien.cluster(engine, photo_directory, gallery=gallery).groups[0]
    assert (largest_group.name, len(largest_group.faces)) == ("Barack Obama", 4)
    library = mien.Library(gallery)
    library.index(photo_directory)
    assert len(library.find("Barack Obama")) == 4


def test_video_result_has_timestamp_of_face(gallery, tmp_path):
    directory = tmp_path / "videos"
    directory.mkdir()
    face_frame = np.array(Image.open(OBAMA).convert("RGB").resize((320, 320)))
    with av.open(directory / "clip.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 2, width=320, height=320, bit_rate=2_000_000)
        for pixels in [np.zeros_like(face_frame)] * 4 + [face_frame] * 2:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    library = mien.Library(gallery)
    library.index(directory)
    shutil.copy(directory / "clip.mp4", directory / "copy.mp4")
    assert library.index().read == 0
    (video,) = library.find("Barack Obama")
    assert (video.is_video, len(video.copies)) == (True, 2)
    assert 2 <= video.moment < 3


def test_visits_are_clustered_named_expired_and_forgotten(library, engine):
    now = datetime.now(UTC)
    periods = {"unnamed": timedelta(days=7), "named": timedelta(days=30)}

    def record_visit(image, age_days, **options):
        start = now - timedelta(days=age_days)
        return library.record("door", image, engine.main_face(image), start=start, end=start, frame=b"x", **options)

    first_visit = record_visit(OBAMA, 10)
    second_visit = record_visit(SPEECH, 1, key="a")
    concurrent_visit = record_visit(HOPPER, 1)
    assert record_visit(SPEECH, 1, key="a").id == second_visit.id
    assert first_visit.face.group == second_visit.face.group != concurrent_visit.face.group

    record_visit(COLLINS, 9)
    library.name("Barack", groups=[library.groups(cameras=True)[0].id])
    assert library.expire(**periods) == 1
    announced_visit = record_visit(DARK_SPEECH, 0, name="Barack", score=5)
    expected_ids = [announced_visit.id, second_visit.id, first_visit.id]
    assert [visit.id for visit in library.visits(name="Barack")] == expected_ids
    assert library.frame(concurrent_visit.id) == b"x"

    library.gallery.forget("Barack")
    assert [(visit.id, visit.has_frame) for visit in library.visits()] == [(concurrent_visit.id, False)]
    assert library.expire(**periods, max_bytes=100) == 1


def test_removing_person_names_clusters_whose_threshold_they_raised(library, monkeypatch):
    gallery = library.gallery
    gallery.enroll("Barack Obama", OBAMA)
    gallery.enroll("Eileen Collins", PEOPLE_DIRECTORY / "Eileen Collins.jpg")
    with monkeypatch.context() as patch:
        patch.setattr("mien.gallery.identification.compute_adaptive_threshold", lambda *_: 100.0)
        assert len(library.faces(name="Barack Obama")) == 0
    gallery.remove_person("Eileen Collins")
    assert len(library.faces(name="Barack Obama")) == 3


def test_index_hint_names_the_view_that_lists_groups(command, photo_directory):
    assert "run `mien serve`, and open People." in command("index", photo_directory).stderr


def test_index_and_find_commands(command, photo_directory):
    (photo_directory / "truncated.jpg").write_bytes(OBAMA.read_bytes()[:3000])
    assert command("index", photo_directory).exit_code == 1
    command("enroll", PEOPLE_DIRECTORY)
    for arguments in (["Barack Obama", "--since", "2000-01-01"], ["--like", OBAMA]):
        records = parse_json_lines(command("find", *arguments, "--json"))
        assert {Path(record["path"]).stem for record in records} == OBAMA_STEMS
    assert "4 files" in command("index", "--remove", photo_directory).stdout


def test_stored_crop_obscures_neighboring_face(engine, tmp_path):
    def crop_head(path):
        box = engine.main_face(path).box
        return scale_image(read_pixels(path)[get_box_slices(box, 0.08)], 140 / box.height)

    def measure_right_edge_detail(jpeg):
        gray = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
        strip = gray[round(0.35 * len(gray)) : round(0.65 * len(gray)), round(0.85 * len(gray)) :]
        return np.abs(cv2.Laplacian(strip, cv2.CV_32F)).mean()

    image = np.pad(concatenate_images(crop_head(OBAMA), crop_head(COLLINS)), ((90, 90), (90, 90), (0, 0)))
    directory = tmp_path / "images"
    directory.mkdir()
    Image.fromarray(image).save(directory / "a.png")
    left_face = min(engine.analyze(image), key=lambda face: face.box.x0)
    with mien.Gallery(tmp_path / "a.db", engine) as gallery:
        library = mien.Library(gallery)
        library.index(directory)
        enrolled_crop = gallery.crop(gallery.enroll("Barack Obama", image, face=left_face).id)
        library_crop = library.crop(min(library.faces(), key=lambda face: face.box.x0).id)

    unobscured_crop, _ = create_loose_crop(LazyImage(image), left_face)
    for crop in (enrolled_crop, library_crop):
        assert measure_right_edge_detail(crop) < measure_right_edge_detail(unobscured_crop) / 4
        assert engine.verify(crop, SPEECH).same
