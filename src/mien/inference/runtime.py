"""ONNX Runtime sessions."""

import os
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mien.arrays import FloatArray, ImageArray
from mien.errors import PackError
from mien.inference.checksums import verify_checksum
from mien.parallel import get_cpu_count, is_worker_thread

# Official builds send telemetry unless this is set before the import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as native

_LOG_SEVERITY_FATAL = 4
onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(_LOG_SEVERITY_FATAL)

WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"
MODEL_ERRORS = (
    native.Fail,
    native.InvalidArgument,
    native.InvalidGraph,
    native.NotImplemented,
    native.RuntimeException,
)
_PROVIDER_BY_DEVICE = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_MAX_THREADS = 8  # these models are too small to gain from more
# An idle thread spins long enough to reach a model's next operator. Any longer, it would take a CPU from the next
# model, and on a busy machine from the very thread that it is waiting for.
_SPIN_MICROSECONDS = 30


def to_nchw(images: Sequence[ImageArray] | ImageArray, mean: float = 0, std: float = 255) -> FloatArray:
    """Return equally sized `images` as an (n, 3, height, width) float32 batch of (pixel - `mean`) / `std`."""
    batch = np.empty((len(images), 3, *images[0].shape[:2]), np.float32)
    for image, channels in zip(images, batch, strict=True):
        for channel, plane in zip(channels, cv2.split(image), strict=True):  # faster than a NumPy transpose
            channel[:] = plane
    if mean:
        batch -= mean
    if std != 1:
        batch *= 1 / std
    return batch


def import_quantization() -> Any:
    """Return the `onnxruntime.quantization` module, which is slow to import and rarely needed."""
    from onnxruntime import quantization

    return quantization


def check_device(device: str) -> None:
    """Raise `PackError` unless `device` is "cpu" or "cuda", and the installed ONNX Runtime supports it."""
    if device not in _PROVIDER_BY_DEVICE:
        raise PackError(f"`device` must be 'cpu' or 'cuda', got {device!r}.")
    if _PROVIDER_BY_DEVICE[device] not in onnxruntime.get_available_providers():
        raise PackError(
            "This ONNX Runtime has no CUDA support; replace onnxruntime with onnxruntime-gpu, or use the CPU."
        )


class OnnxModel:
    """A thread-safe ONNX model with one input, loaded on first use.

    Args:
        model: the model's path or its serialised bytes. A shipped model is verified against its checksum.
        device: "cpu" or "cuda".
        name: the model's name in error messages; by default its path.
    """

    def __init__(self, model: Path | bytes, *, device: str = "cpu", name: str | None = None) -> None:
        if isinstance(model, Path) and model.parent == WEIGHTS_DIRECTORY:
            verify_checksum(model)
        self.name = name or str(model)
        self._model = model
        self._device = device
        self._sessions_by_thread_count: dict[int, Any] = {}
        self._lock = threading.Lock()
        self._thread_count = min(get_cpu_count(), _MAX_THREADS) if device == "cpu" else 1

    @cached_property
    def input_shape(self) -> list[int | str | None]:
        """The input's shape. A dynamic dimension is a name or None."""
        return list(self._get_session().get_inputs()[0].shape)

    @property
    def output_shapes(self) -> list[list[int | str | None]]:
        """The shape of each output."""
        return [output.shape for output in self._get_session().get_outputs()]

    def __call__(self, batch: FloatArray) -> list[FloatArray]:
        """Return the model's outputs for `batch`. Raises `PackError` if the model cannot be loaded or run."""
        session = self._get_session()
        try:
            outputs: list[FloatArray] = session.run(None, {session.get_inputs()[0].name: batch})
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base class
            raise PackError(
                f"{self.name} cannot run on input of shape {batch.shape}; check the pack. ({error})"
            ) from error
        return outputs

    def _get_session(self) -> Any:
        """Return the session for this thread: single-threaded in a worker pool, and multi-threaded elsewhere."""
        thread_count = 1 if is_worker_thread() else self._thread_count
        with self._lock:
            if thread_count not in self._sessions_by_thread_count:
                self._sessions_by_thread_count[thread_count] = self._create_session(thread_count)
            return self._sessions_by_thread_count[thread_count]

    def _create_session(self, thread_count: int) -> Any:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _LOG_SEVERITY_FATAL
        options.intra_op_num_threads = thread_count
        options.add_session_config_entry("session.intra_op.spin_duration_us", str(_SPIN_MICROSECONDS))
        provider = _PROVIDER_BY_DEVICE[self._device]
        if self._device == "cuda":
            onnxruntime.preload_dlls()
        try:
            session = onnxruntime.InferenceSession(self._model, options, [provider], enable_fallback=False)
        except Exception as error:  # as in `__call__`
            raise PackError(
                f"{self.name} cannot be loaded on {self._device}; check that it is a valid ONNX file. ({error})"
            ) from error
        if provider not in session.get_providers():
            raise PackError("CUDA failed to initialise; check the GPU driver, CUDA and cuDNN, or use the CPU.")
        return session
