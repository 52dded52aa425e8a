import io

import av
import pytest

import mien
from mien.io.video import read_frames
from mien.io.video_writer import transcode_video
from tests import sample_images
from tests.fuzzing import corrupt_bytes
from tests.sample_videos import count_recognizable_faces, make_frame, write_video


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_corrupt_video_is_partly_decoded_or_rejected(tmp_path, container, seed_count=24):
    images = [sample_images.scale_image(make_frame(sample_images.SPEECH, step), 0.2) for step in range(10)]
    content = write_video(io.BytesIO(), images, sound=True, container=container).getvalue()
    success_count = 0
    for seed in range(seed_count):
        (source := tmp_path / "in.mp4").write_bytes(corrupt_bytes(content, seed))
        try:
            times = [frame.time for frame in read_frames(source)]
            transcode_video(source, tmp_path / f"{seed}.mp4", lambda frame: frame.pixels)
        except mien.MienError:
            assert not (tmp_path / f"{seed}.mp4").exists()
        else:
            assert times == sorted(set(times)) != []
            success_count += 1
    assert success_count > seed_count / 3


def test_faces_stay_obscured_when_timestamps_restart(engine, tmp_path):
    parts = [[make_frame(sample_images.SPEECH, shift)] * 8 for shift in (0, 130)]
    joined = b"".join(write_video(io.BytesIO(), part, sound=True, container="mpegts").getvalue() for part in parts)
    (tmp_path / "joined.ts").write_bytes(joined)
    mien.anonymize(engine, tmp_path / "joined.ts", tmp_path / "out.mp4")
    assert count_recognizable_faces(engine, tmp_path / "out.mp4", parts[0][0], parts[1][0]) == [0] * 16
    with av.open(tmp_path / "out.mp4") as written:
        assert written.duration / 1e6 == pytest.approx(1.6, abs=0.2)
