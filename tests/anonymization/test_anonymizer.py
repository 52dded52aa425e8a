import av
import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageSequence

import mien
from mien.anonymization.selection import obscure_boxes
from mien.detection import two_stage
from mien.detection.measurement import clip_box
from mien.detection.reflection import iterate_reflected_strips
from mien.io.drawing import get_box_slices, obscure_faces
from mien.io.images import LazyImage
from mien.io.video import read_frames
from tests import sample_images
from tests.sample_images import COLLINS, HOPPER, SPEECH
from tests.sample_videos import count_recognizable_faces, make_frame, write_video


def test_face_is_obscured_in_frame_with_missed_detection(command, engine, tmp_path):
    images = [make_frame(SPEECH, 3 * step) for step in range(9)]
    x, y = np.rint(engine.main_face(images[4]).landmarks.mean(axis=0)).astype(int)
    head = np.s_[y - 80 : y + 80, x - 80 : x + 80]
    images[4][head] = (np.indices((160, 160)) // 4).sum(axis=0)[..., None] % 2 * 255
    assert engine.find(images[4]) == []
    command("anonymize", write_video(tmp_path / "in.mp4", images), "-o", tmp_path / "out.mp4")
    output_frames = [frame.pixels for frame in read_frames(tmp_path / "out.mp4")]
    assert output_frames[4][head][48:-48, 48:-48].std() < 25
    assert count_recognizable_faces(engine, output_frames, images[0], images[-1]) == [0] * 9
    assert "location" not in av.open(tmp_path / "out.mp4").metadata


def test_kept_person_stays_visible(command, engine, gallery, tmp_path):
    results = gallery.identify(
        mien.anonymize(engine, sample_images.BIDEN_AND_OBAMA, gallery=gallery, keep="barack obama").pixels
    )
    images = [make_frame(SPEECH)] * 5 + [make_frame(HOPPER)] * 5 + [make_frame(SPEECH)] * 15 + [make_frame(COLLINS)] * 5
    video = write_video(tmp_path / "visit.mp4", images)
    assert [result.name for result in results if result.name] == ["Barack Obama"]
    biden = [result.face for result in gallery.identify(sample_images.BIDEN_AND_OBAMA) if not result.name]
    assert engine.score([result.face for result in results], biden).max() < 3
    command(
        "anonymize", video, "-o", tmp_path / "out.mkv", "--keep", "Barack Obama", "--gallery", tmp_path / "people.db"
    )
    kept_face = count_recognizable_faces(engine, tmp_path / "out.mkv", make_frame(SPEECH))
    # A stranger's box stays obscured for 0.5 s before and after their track, whoever is in it.
    assert (kept_face[:10], kept_face[15:20], kept_face[25:]) == ([1] * 5 + [0] * 5, [1] * 5, [0] * 5)
    assert count_recognizable_faces(engine, tmp_path / "out.mkv", make_frame(HOPPER), make_frame(COLLINS)) == [0] * 30
    with pytest.raises(mien.NotFoundError):
        mien.anonymize(engine, SPEECH, gallery=gallery, keep=["Nobody"])


def test_image_metadata_is_dropped_and_icc_profile_preserved(command, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif = Image.Exif()
    exif[315] = "a secret"
    Image.open(SPEECH).save(tmp_path / "in.jpg", exif=exif, comment="a secret", xmp=b"a secret", icc_profile=profile)
    command("anonymize", tmp_path / "in.jpg", "-o", tmp_path / "out.jpg")
    assert b"secret" not in (tmp_path / "out.jpg").read_bytes()
    assert b"Exif" not in (tmp_path / "out.jpg").read_bytes()
    assert Image.open(tmp_path / "out.jpg").info["icc_profile"] == profile


def test_kept_person_is_obscured_in_frames_that_do_not_match(engine, gallery, tmp_path):
    images = [make_frame(SPEECH) for _ in range(7)]
    face = get_box_slices(engine.main_face(images[0]).box, 0.1)
    other = make_frame(HOPPER)
    images[3][face] = cv2.resize(other[get_box_slices(engine.main_face(other).box, 0.1)], images[3][face].shape[1::-1])
    source = write_video(tmp_path / "in.mp4", images)
    mien.anonymize(engine, source, tmp_path / "out.mp4", gallery=gallery, keep=["Barack Obama"])
    assert count_recognizable_faces(engine, tmp_path / "out.mp4", images[0], images[3]) == [1, 1, 1, 0, 1, 1, 1]


def test_kept_face_is_visible_inside_enclosing_box_but_not_under_neighbor():
    pixels = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    boxes = [mien.Box(0, 0, 200, 200), mien.Box(90, 50, 140, 100)]
    kept_face = mien.Box(50, 50, 100, 100)
    is_unchanged = (obscure_boxes(pixels, boxes, [kept_face]) == pixels).all(axis=2)
    assert is_unchanged[50:100, 50:90].all()
    assert is_unchanged.sum() < 50 * 40 + 5


def test_obscured_region_is_feathered_ellipse_that_contains_box():
    pixels = (np.indices((400, 400)).sum(axis=0) % 2 * 254).astype(np.uint8)[..., None].repeat(3, axis=2)
    contrast = np.abs(obscure_faces(pixels, [mien.Box(150, 120, 250, 280)])[..., 0] / 127 - 1)
    assert contrast[120:280, 150:250].max() < 0.02
    assert contrast[200, 126:274].max() < 0.02
    assert contrast[200, 119] == pytest.approx(0.46, abs=0.05)
    assert contrast[85, 130] == 1  # a corner of the ellipse's bounding box


@pytest.mark.parametrize("quarter_turns", range(4))
def test_reflected_strips_map_back_to_source(quarter_turns):
    pixels = np.zeros((200, 300, 3), np.uint8)
    pixels[80:120, :16] = 255
    image = LazyImage(np.ascontiguousarray(np.rot90(pixels, quarter_turns)))
    boxes = []
    for strip in iterate_reflected_strips(image, 10):
        x, y, width, height = cv2.boundingRect(strip.image.pixels[..., 0] // 255)
        box = mien.Box(x, y, x + width, y + height)
        if box.area and strip.is_on_edge(np.array([box]))[0] and min(width, height) * strip.scale[0] == 32:
            boxes.append(clip_box(strip.to_source_corners(box), image))
    x, y, width, height = cv2.boundingRect(image.pixels[..., 0].copy())
    assert boxes[:2] == [(x, y, x + width, y + height)] * 2


@pytest.mark.parametrize("side", ["left", "right"])
def test_half_face_that_plain_scan_misses_is_obscured(engine, side, monkeypatch):
    pixels = make_frame(SPEECH)
    box = engine.main_face(pixels).box
    center = round((box.x0 + box.x1) / 2)
    pixels = np.ascontiguousarray(pixels[:, center:] if side == "left" else pixels[:, :center])
    columns = np.s_[: round(box.width / 2)] if side == "left" else np.s_[-round(box.width / 2) :]
    monkeypatch.setattr(two_stage, "ANONYMIZATION_THRESHOLD", 1)  # the scans of the unpadded image find nothing
    output = mien.anonymize(engine, pixels).pixels
    assert (output != pixels).any(axis=2)[round(box.y0) : round(box.y1), columns].mean() > 0.98


def test_dark_face_detected_once_is_followed_by_template_matching(engine, tmp_path, monkeypatch):
    box = engine.main_face(make_frame(SPEECH)).box
    boxes = [mien.Box(box.x0 + 2 * step, box.y0, box.x1 + 2 * step, box.y1) for step in range(40)]
    images = [sample_images.darken_image(make_frame(SPEECH, 2 * step), step, gain=0.04, noise=4) for step in range(40)]
    images[20][:16, :16] = 255
    monkeypatch.setattr(mien.Engine, "locate", lambda _, image: [boxes[20]] * int(image.pixels[4, 4, 0] > 200))
    mien.anonymize(engine, write_video(tmp_path / "in.mp4", images), tmp_path / "out.mp4")
    for frame, original, box in zip(read_frames(tmp_path / "out.mp4"), images, boxes, strict=True):
        noise, original_noise = (
            np.diff(image[get_box_slices(box, 0)].mean(axis=2)).std() for image in (frame.pixels, original)
        )
        assert noise < original_noise / 4


@pytest.mark.parametrize("suffix", [".gif", ".webp", ".png", ".tif"])
def test_all_frames_and_pages_are_anonymized_or_output_is_rejected(engine, tmp_path, suffix):
    first, *rest = (Image.fromarray(image) for image in (make_frame(None), make_frame(SPEECH), make_frame(HOPPER, 60)))
    first.save(source := tmp_path / f"in{suffix}", save_all=True, append_images=rest, duration=[2000, 1900, 1800])
    output = tmp_path / f"out{suffix}"
    assert mien.anonymize(engine, source, output).count >= 2
    output_frames = [
        (np.array(image.convert("RGB")), image.info.get("duration"))
        for image in ImageSequence.Iterator(Image.open(output))
    ]
    assert (
        count_recognizable_faces(
            engine, [pixels for pixels, _ in output_frames], make_frame(SPEECH), make_frame(HOPPER, 60)
        )
        == [0] * 3
    )
    assert np.abs(output_frames[2][0][200:].astype(int) - make_frame(HOPPER, 60)[200:]).mean() < 8
    assert [duration for _, duration in output_frames] == ([None] * 3 if suffix == ".tif" else [2000, 1900, 1800])
    for invalid_output in (tmp_path / "out.jpg", None):
        with pytest.raises(mien.PictureError, match=r"has 3 (frames|pages)"):
            mien.anonymize(engine, source, invalid_output)
    assert not (tmp_path / "out.jpg").exists()


def test_video_with_two_streams_is_rejected(engine, tmp_path):
    with av.open(tmp_path / "in.mkv", "w") as container:
        for stream in [container.add_stream("libx264", rate=10, width=320, height=240) for _ in range(2)]:
            container.mux(
                [*stream.encode(av.VideoFrame.from_ndarray(make_frame(SPEECH), format="rgb24")), *stream.encode()]
            )
    with pytest.raises(mien.PictureError, match="2 video streams"):
        mien.anonymize(engine, tmp_path / "in.mkv", tmp_path / "out.mkv")
    assert not (tmp_path / "out.mkv").exists()


def test_output_equal_to_input_is_rejected(engine, tmp_path):
    Image.fromarray(make_frame(SPEECH)).save(image := tmp_path / "in.jpg")
    for source in (image, write_video(tmp_path / "in.mp4", [make_frame(SPEECH)])):
        with pytest.raises(mien.MienError, match="input itself"):
            mien.anonymize(engine, source, source)
