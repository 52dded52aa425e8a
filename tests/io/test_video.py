from fractions import Fraction

import av
import numpy as np
import pytest

import mien
from mien.io.drawing import get_box_slices
from mien.io.video import VideoFrame, read_frames
from mien.io.video_color import HLG, PQ
from mien.io.video_writer import transcode_video
from tests import sample_images
from tests.sample_images import HOPPER, SPEECH, parse_json_lines
from tests.sample_videos import make_frame, write_video


@pytest.fixture(scope="module")
def sample_video(tmp_path_factory):
    """Obama, a cut to a stranger at the same position, blank frames, and Obama again."""
    images = (
        [make_frame(SPEECH, 4 * step) for step in range(10)]
        + [make_frame(HOPPER, 40)] * 10
        + [make_frame(None)] * 15
        + [make_frame(SPEECH)] * 5
    )
    return write_video(tmp_path_factory.mktemp("video") / "visit.mp4", images, sound=True)


def test_identify_reports_each_appearance_once_and_announces_names_early(command, gallery, sample_video, tmp_path):
    records = parse_json_lines(
        command("identify", sample_video, "--gallery", tmp_path / "people.db", "--json", "--draw", tmp_path / "drawn")
    )
    appearances = [record for record in records if record["event"] == "appearance"]
    assert [(record["name"], record["from"]) for record in appearances] == [
        ("Barack Obama", 0),
        (None, pytest.approx(1.05, abs=0.1)),
        ("Barack Obama", pytest.approx(3.55, abs=0.1)),
    ]
    assert [record["to"] - record["from"] <= 0.5 for record in records if record["event"] == "seen"] == [True, True]
    assert [gallery.identify(record["best_frame"])[0].name for record in appearances] == [
        "Barack Obama",
        None,
        "Barack Obama",
    ]
    with av.open(tmp_path / "drawn/visit.mp4.faces.mp4") as drawn:
        audio = np.concatenate([frame.to_ndarray()[0] for frame in drawn.decode(audio=0)])
    assert np.abs(np.fft.rfft(audio[:48_000])).argmax() == 440
    annotated_frames = [frame.pixels.astype(int) for frame in read_frames(tmp_path / "drawn/visit.mp4.faces.mp4")]
    is_named = [(np.abs(frame - (0, 128, 96)).max(axis=2) < 20).sum() > 200 for frame in annotated_frames]
    assert (len(annotated_frames), is_named[:9], is_named[10:35], is_named[36:39]) == (
        40,
        [True] * 9,
        [False] * 25,
        [True] * 3,
    )


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_rotation_and_variable_frame_rate_are_preserved(command, tmp_path, rotation):
    times = [0, 0.04, 0.5, 0.52, 1.7]
    source = write_video(tmp_path / "phone.mp4", [make_frame(SPEECH)] * 5, times, rotation=rotation)
    assert np.abs(next(read_frames(source)).pixels.astype(int) - make_frame(SPEECH)).mean() < 5
    command("anonymize", source, "-o", tmp_path / "hidden.mp4")
    output_frames = list(read_frames(tmp_path / "hidden.mp4"))
    assert [frame.time for frame in output_frames] == pytest.approx(times, abs=0.002)
    assert np.abs(output_frames[0].pixels.astype(int) - make_frame(SPEECH))[215:].mean() < 8


def test_corrupt_video_is_reported_and_other_sources_continue(command, gallery, tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"not a video")
    result = command("identify", tmp_path / "broken.mp4", SPEECH, "--gallery", tmp_path / "people.db")
    assert result.exit_code == 1
    assert "cannot be read as video" in result.stderr
    assert "Barack Obama" in result.stdout


def test_portrait_of_small_unenrolled_face_enrolls_only_that_person(command, engine, gallery, tmp_path):
    image = sample_images.read_pixels(sample_images.OBAMA)
    other_image = sample_images.read_pixels(HOPPER)
    box = engine.main_face(image).box
    other_box = engine.main_face(other_image).box
    head = sample_images.scale_image(other_image[get_box_slices(other_box, 0.15)], 60 / other_box.height)
    x = round(box.x1 - 10)
    y = round(box.y0 + box.height / 2)
    image[y : y + len(head), x : x + head.shape[1]] = head
    video = write_video(tmp_path / "door.mp4", [image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2]] * 3)
    records = parse_json_lines(
        command("identify", video, "--gallery", tmp_path / "people.db", "--json", "--draw", tmp_path / "out")
    )
    (portrait_path,) = (record["best_frame"] for record in records if record["name"] is None)
    assert len(engine.find(portrait_path)) == 1
    gallery.enroll("Grace Hopper", portrait_path)
    assert [gallery.identify(path)[0].name for path in (HOPPER, SPEECH)] == ["Grace Hopper", "Barack Obama"]


def write_raw_frames(path, frame, codec="libx264", aspect=None, **tags):
    """Write `frame` three times to `path`, without pixel format conversion."""
    with av.open(str(path), "w") as container:
        video = container.add_stream(codec, rate=10, width=frame.width, height=frame.height, pix_fmt=frame.format.name)
        for name, value in (tags | ({"sample_aspect_ratio": aspect} if aspect else {})).items():
            setattr(video.codec_context, name, value)
        for frame.pts in range(3):
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return path


def to_av_frame(pixels, pixel_format="yuv420p", **options):
    rgb_format = "rgb24" if pixels.dtype == np.uint8 else "rgb48le"
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format=rgb_format).reformat(
        format=pixel_format, **options
    )


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
@pytest.mark.parametrize(("width", "height"), [(160, 240), (320, 120)])
def test_non_square_pixels_are_resampled(engine, gallery, tmp_path, width, height, suffix):
    anamorphic = to_av_frame(make_frame(SPEECH), width=width, height=height)
    source = write_raw_frames(tmp_path / f"in{suffix}", anamorphic, aspect=Fraction(320 * height, 240 * width))
    assert np.abs(next(read_frames(source)).pixels.astype(int) - make_frame(SPEECH)).mean() < 8
    assert {event.name for event in mien.watch(engine, source, gallery=gallery, output=tmp_path / "out.mp4")} == {
        "Barack Obama"
    }
    assert next(read_frames(tmp_path / "out.mp4")).pixels.shape == (240, 320, 3)


COLORS = np.array([[(200, 40, 40), (40, 180, 60), (50, 60, 210), (225, 170, 140), (30, 30, 30)]], np.uint8)


def read_colors(path):
    return next(read_frames(path)).pixels[16, 16::32].astype(int)


def read_color_tags(path):
    with av.open(path) as container:
        codec = container.streams.video[0].codec_context
        return codec.colorspace, codec.color_primaries, codec.color_trc, codec.color_range


@pytest.mark.parametrize(
    ("matrix", "tags"),
    [("itu709", (1, 1, 1, 1)), ("itu709", (1, 12, 13, 2)), ("itu601", (6, 6, 6, 1)), ("bt2020", (9, 9, 14, 1))],
)
def test_transcoding_preserves_colors_and_tags(tmp_path, matrix, tags):
    frame = to_av_frame(COLORS.repeat(32, 0).repeat(32, 1), dst_colorspace=matrix, dst_color_range=tags[3])
    names = ("colorspace", "color_primaries", "color_trc", "color_range")
    source = write_raw_frames(tmp_path / "in.mp4", frame, **dict(zip(names, tags, strict=True)))
    transcode_video(source, tmp_path / "out.mp4", lambda frame: frame.pixels)
    assert read_color_tags(tmp_path / "out.mp4") == tags
    assert np.abs(read_colors(source) - COLORS).max() <= 4
    assert np.abs(read_colors(tmp_path / "out.mp4") - COLORS).max() <= 7


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize(("hflip", "vflip"), [(False, False), (True, False), (False, True), (True, True)])
def test_display_matrix_rotates_then_mirrors_frames(tmp_path, degrees, hflip, vflip):
    stored = make_frame(SPEECH)
    with av.open(str(tmp_path / "in.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=10, width=320, height=240)
        stream.set_display_rotation(degrees, hflip=hflip, vflip=vflip)
        container.mux([*stream.encode(to_av_frame(stored)), *stream.encode()])
    expected = np.rot90(stored, degrees // 90)[:: -1 if vflip else 1, :: -1 if hflip else 1].astype(int)
    frame = next(read_frames(tmp_path / "in.mp4"))
    assert np.abs(frame.pixels - expected).mean() < 8
    assert np.corrcoef(frame.get_luma().ravel(), expected[..., 1].ravel())[0, 1] > 0.9


def encode_ycgco(rgb):
    return rgb @ np.transpose([[0.25, 0.5, 0.25], [-0.25, 0.5, -0.25], [0.5, 0, -0.5]])


def encode_bt2020_constant_luminance(rgb):
    luminance = ((rgb + 0.099) / 1.099) ** (1 / 0.45) @ [0.2627, 0.6780, 0.0593]
    luma = 1.099 * luminance**0.45 - 0.099
    blue = rgb[..., 2] - luma
    red = rgb[..., 0] - luma
    return np.stack([luma, blue / np.where(blue <= 0, 1.9404, 1.5816), red / np.where(red <= 0, 1.7184, 0.9936)], -1)


def encode_ictcp(rgb):
    bt709_to_lms = [[0.2958, 0.6231, 0.0811], [0.1562, 0.7273, 0.1165], [0.0351, 0.1566, 0.8083]]
    power = (0.0203 * rgb**2.4 @ np.transpose(bt709_to_lms)) ** 0.1593
    lms = ((0.8359 + 18.8516 * power) / (1 + 18.6875 * power)) ** 78.8438
    return lms @ np.transpose([[0.5, 0.5, 0], [1.6138, -3.3235, 1.7097], [4.3782, -4.2456, -0.1326]])


@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize(
    ("matrix", "transfer", "encode"),
    [(8, 1, encode_ycgco), (10, 14, encode_bt2020_constant_luminance), (14, PQ, encode_ictcp)],
)
def test_matrices_that_ffmpeg_cannot_convert_are_decoded(tmp_path, matrix, transfer, encode, is_full_range):
    components = encode(COLORS / 255)
    if is_full_range:
        levels = components * 1023 + [0, 512, 512]
    else:
        levels = components * ([876] * 3 if matrix == 8 else [876, 896, 896]) + [64, 512, 512]
    frame = av.VideoFrame(160, 32, "yuv444p10le")
    for plane, row in zip(frame.planes, np.rint(levels[0]).T, strict=True):
        np.frombuffer(plane, np.uint16).reshape(32, -1)[:, :160] = row.repeat(32)
    tags = {"colorspace": matrix, "color_trc": transfer, "color_range": 1 + is_full_range}
    source = write_raw_frames(tmp_path / "in.mp4", frame, **tags)
    transcode_video(source, tmp_path / "out.mp4", lambda frame: frame.pixels)
    assert np.abs(read_colors(source) - COLORS).max() <= (8 if transfer == PQ else 3)
    assert np.abs(read_colors(tmp_path / "out.mp4") - COLORS).max() <= 10


def test_unsupported_matrix_error_names_file_and_matrix(tmp_path):
    source = write_raw_frames(tmp_path / "in.mp4", to_av_frame(make_frame(None)), colorspace=11)
    with pytest.raises(mien.PictureError, match=r"in\.mp4 has the unsupported colour matrix SMPTE ST 2085"):
        next(read_frames(source))


def test_reserved_matrix_is_read_as_unspecified():
    frame = to_av_frame(make_frame(SPEECH))
    expected = VideoFrame(0, frame).pixels
    frame.colorspace = 3
    assert np.array_equal(VideoFrame(0, frame).pixels, expected)


def test_metadata_that_is_not_utf8_does_not_stop_decoding(tmp_path):
    source = write_video(tmp_path / "in.mkv", [make_frame(None)] * 3)
    assert b"+48.8584" in source.read_bytes()
    source.write_bytes(source.read_bytes().replace(b"+48.8584", b"caf\xe9 \xff\xfe!"))
    assert len(list(read_frames(source))) == 3


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_hdr_is_tone_mapped(tmp_path, transfer):
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * (COLORS / 255) ** 2.4 @ np.transpose(to_bt2020)
    power = (nits / 10_000) ** 0.1593
    light = (nits / 1000) ** (1 / 1.2)
    signal = {
        PQ: ((0.8359 + 18.8516 * power) / (1 + 18.6875 * power)) ** 78.8438,
        HLG: np.where(light < 1 / 12, np.sqrt(3 * light), 0.17883 * np.log((12 * light - 0.28467).clip(0.1)) + 0.55991),
    }[transfer]
    pixels = np.rint(65535 * signal).astype(np.uint16).repeat(32, 0).repeat(32, 1)
    frame = to_av_frame(pixels, "yuv420p10le", dst_colorspace="bt2020", dst_color_range=1)
    source = write_raw_frames(tmp_path / "in.mp4", frame, colorspace=9, color_primaries=9, color_trc=transfer)
    transcode_video(source, tmp_path / "out.mp4", lambda frame: frame.pixels)
    assert read_color_tags(tmp_path / "out.mp4") == (1, 1, 1, 1)
    assert max(np.abs(read_colors(path) - COLORS).max() for path in (source, tmp_path / "out.mp4")) <= 10


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [("a.mjpeg", "mjpeg", "yuvj420p"), ("a.h264", "libx264", "yuv420p"), ("a.hevc", "libx265", "yuv420p")],
)
def test_elementary_stream_is_read_as_video(command, gallery, tmp_path, name, codec, pixel_format):
    source = write_raw_frames(tmp_path / name, to_av_frame(make_frame(SPEECH), pixel_format), codec)
    assert len({frame.time for frame in read_frames(source)}) == 3
    records = parse_json_lines(command("identify", source, "--gallery", tmp_path / "people.db", "--json"))
    assert [(record["event"], record["name"]) for record in records] == [
        ("seen", "Barack Obama"),
        ("appearance", "Barack Obama"),
    ]


@pytest.mark.parametrize(
    ("source", "options"),
    [(0, {}), ("a.mp4", {"gallery": "a.db"}), ("a.mp4", {"false_match_rate": 2}), ("camera:0", {"output": "a.mp4"})],
)
def test_watch_rejects_invalid_argument_before_iteration(engine, source, options):
    with pytest.raises(mien.MienError, match=r"Expected|between|record it"):
        mien.watch(engine, source, **options)


def test_transcoding_preserves_audio_that_changes_format(tmp_path):
    source = tmp_path / "in.ts"
    with source.open("wb") as output:
        for sample_rate, layout in [(48_000, "stereo"), (44_100, "mono"), (48_000, "5.1")]:
            with av.open(output, "w", "mpegts") as container:
                video = container.add_stream("libx264", rate=1, width=320, height=240, options={"tune": "zerolatency"})
                audio = container.add_stream("aac", rate=sample_rate, layout=layout)
                silence = np.zeros((av.AudioLayout(layout).nb_channels, sample_rate), np.float32)
                samples = av.AudioFrame.from_ndarray(silence, format="fltp", layout=layout)
                samples.sample_rate = sample_rate
                samples.pts = 0
                container.mux([*video.encode(to_av_frame(make_frame(None))), *video.encode()])
                container.mux([*audio.encode(samples), *audio.encode()])
    transcode_video(source, tmp_path / "out.mp4", lambda frame: frame.pixels)
    with av.open(tmp_path / "out.mp4") as container:
        assert sum(frame.samples for frame in container.decode(audio=0)) / 48_000 == pytest.approx(3, abs=0.2)
