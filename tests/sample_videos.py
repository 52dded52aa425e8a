"""Short videos made from the sample photographs."""

from fractions import Fraction

import av
import numpy as np

from mien.io.video import read_frames
from tests import sample_images


def make_frame(path, shift=0):
    """Return a 320x240 frame with the image at `path` moved `shift` pixels right, or a blank frame for None."""
    frame = np.full((240, 320, 3), 110, np.uint8)
    if path:
        portrait = sample_images.read_pixels(path)
        portrait = sample_images.scale_image(portrait, 240 / len(portrait))[:240, : 320 - shift]
        frame[:, shift : shift + portrait.shape[1]] = portrait
    return frame


def count_recognizable_faces(engine, result, *originals):
    """Count, per frame of `result` (a path or a list), the faces of `originals` that still match at their position."""
    faces = [engine.main_face(original) for original in originals]

    def is_recognizable(pixels, face):
        return engine.verify(engine.extract(pixels, [engine.find_at(pixels, face.landmarks)])[0], face).same

    images = result if isinstance(result, list) else [frame.pixels for frame in read_frames(result)]
    return [sum(is_recognizable(pixels, face) for face in faces) for pixels in images]


def write_video(target, images, times=None, *, rotation=0, sound=False, container=None, **options):
    with av.open(target if container else str(target), "w", container, options) as output:
        output.metadata["location"] = "+48.8584+002.2945/"
        video = output.add_stream(
            "libx264", rate=10, options={"preset": "ultrafast", "tune": "zerolatency", "crf": "18", "g": "5"}
        )
        video.codec_context.height, video.codec_context.width = np.rot90(images[0], -rotation // 90).shape[:2]
        video.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            video.set_display_rotation(rotation)
        audio = output.add_stream("aac", rate=48_000, layout="mono") if sound else None
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(np.rot90(image, -rotation // 90)), format="rgb24")
            frame.pts = round(1000 * (times[index] if times else index / 10))
            frame.time_base = Fraction(1, 1000)
            output.mux(video.encode(frame))
        output.mux(video.encode())
        if audio:
            tone = np.sin(np.arange(4800 * len(images)) * 2 * np.pi * 440 / 48_000).astype(np.float32) / 2
            frame = av.AudioFrame.from_ndarray(tone[None], format="fltp", layout="mono")
            frame.sample_rate = 48_000
            frame.pts = 0
            output.mux([*audio.encode(frame), *audio.encode()])
    return target
