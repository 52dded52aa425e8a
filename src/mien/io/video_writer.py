"""Transcoding of a video with modified frames. Audio, timing and colour tags are preserved; metadata is dropped."""

from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from mien.arrays import ImageArray
from mien.errors import PictureError
from mien.io.files import StrPath, check_output_is_not_input, write_atomically
from mien.io.stream_urls import redact_url
from mien.io.video import VideoFrame, decode_frames, get_video_streams, is_stream_source, open_video
from mien.io.video_color import HLG, PQ

VIDEO_OUTPUT_SUFFIXES = (".mp4", ".mkv", ".mov")
_TIME_BASE = Fraction(1, 90_000)
_AUDIO_SAMPLE_RATE = 48_000
_ENCODER_OPTIONS = {"preset": "veryfast", "crf": "20"}
# ITU-T H.273 code points. Matrix 2 is unspecified, and is read as BT.601.
_BT709 = 1
_LIMITED_RANGE = 1
_MATRIX_NAMES = {1: "itu709", 2: "itu601", 5: "itu601", 6: "itu601", 9: "bt2020"}


def validate_video_output(source: StrPath, output: Path) -> None:
    """Raise `MienError` if `source` cannot be transcoded to `output`, before any frame is analysed."""
    if is_stream_source(source):
        raise PictureError(
            f"{redact_url(source)} is a stream, and writing an output takes two passes; record it to a file first."
        )
    check_output_is_not_input(Path(source), output)
    if output.suffix.lower() not in VIDEO_OUTPUT_SUFFIXES:
        raise PictureError(f"{output} has an unsupported video extension; use {' or '.join(VIDEO_OUTPUT_SUFFIXES)}.")


def transcode_video(source: StrPath, output: StrPath, render_frame: Callable[[VideoFrame], ImageArray]) -> None:
    """Write `source` to `output` as H.264 and AAC, replacing each frame with the result of `render_frame`."""
    with (
        open_video(source) as reader,
        write_atomically(output) as temporary_path,
        av.open(f"file:{temporary_path}", "w") as writer,
    ):
        video_input = get_video_streams(reader)[0]
        video_output = writer.add_stream("libx264", rate=video_input.guessed_rate or 25, options=dict(_ENCODER_OPTIONS))
        encoder = video_output.codec_context
        encoder.time_base = _TIME_BASE
        color_options = _copy_color_tags(video_input.codec_context, encoder)
        audio_inputs = [stream for stream in reader.streams.audio if stream.codec_context]
        audio_outputs = {stream.index: _AudioEncoder(writer) for stream in audio_inputs}
        pending_audio: list[Any] = []
        previous_pts = -1
        for index, timestamp, frame in decode_frames(reader, source, *audio_inputs):
            if index in audio_outputs:
                pending_audio += audio_outputs[index].encode_frame(frame, timestamp)
                continue
            pixels = render_frame(frame)
            pixels = np.pad(pixels, ((0, len(pixels) % 2), (0, pixels.shape[1] % 2), (0, 0)), mode="edge")
            if previous_pts < 0:
                encoder.height, encoder.width = pixels.shape[:2]
            rendered = av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(format="yuv420p", **color_options)
            rendered.time_base = _TIME_BASE
            previous_pts = max(round(timestamp / _TIME_BASE), previous_pts + 1)
            rendered.pts = previous_pts
            # The header needs the size of an upright frame, so audio is buffered until the first one is encoded.
            writer.mux([*pending_audio, *video_output.encode(rendered)])
            pending_audio.clear()
        writer.mux(pending_audio)
        writer.mux(video_output.encode())
        for audio_output in audio_outputs.values():
            writer.mux(audio_output.flush_packets())


class _AudioEncoder:
    """A stereo AAC stream in `writer`. Its input may change format mid-stream, which PyAV's own resampler rejects."""

    def __init__(self, writer: av.container.OutputContainer) -> None:
        self._stream = writer.add_stream("aac", rate=_AUDIO_SAMPLE_RATE, layout="stereo")
        self._input_format: tuple[str, str, int] | None = None
        self._resampler: av.AudioResampler | None = None

    def encode_frame(self, frame: av.AudioFrame, timestamp: float) -> list[Any]:
        """Return the packets that are complete after `frame`, which starts at `timestamp` seconds."""
        frame.time_base = Fraction(1, frame.sample_rate)
        frame.pts = round(timestamp * frame.sample_rate)
        input_format = (frame.format.name, frame.layout.name, frame.sample_rate)
        packets = []
        if input_format != self._input_format:
            packets = self._resample_and_encode(None)
            self._input_format = input_format
            self._resampler = av.AudioResampler("fltp", "stereo", _AUDIO_SAMPLE_RATE)
        return packets + self._resample_and_encode(frame)

    def flush_packets(self) -> list[Any]:
        return [*self._resample_and_encode(None), *self._stream.encode()]

    def _resample_and_encode(self, frame: av.AudioFrame | None) -> list[Any]:
        """Return the packets for `frame`. None flushes the resampler."""
        packets: list[Any] = []
        if self._resampler:
            for resampled in self._resampler.resample(frame):
                packets += self._stream.encode(resampled)
        return packets


def _copy_color_tags(decoder: av.VideoCodecContext, encoder: av.VideoCodecContext) -> dict[str, Any]:
    """Give `encoder` the colour tags of `decoder`, or BT.709's for HDR. Return the matching `reformat` arguments."""
    is_hdr = decoder.color_trc in (PQ, HLG)
    encoder.color_primaries = _BT709 if is_hdr else decoder.color_primaries
    encoder.color_trc = _BT709 if is_hdr else decoder.color_trc
    keeps_matrix = not is_hdr and decoder.colorspace in _MATRIX_NAMES
    encoder.colorspace = decoder.colorspace if keeps_matrix else _BT709
    encoder.color_range = (keeps_matrix and decoder.color_range) or _LIMITED_RANGE
    return {"dst_colorspace": _MATRIX_NAMES[encoder.colorspace], "dst_color_range": encoder.color_range}
