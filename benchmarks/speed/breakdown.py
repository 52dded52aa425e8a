"""Break down the time of `Engine.analyze`, by wrapping the image decoders and the networks in timers."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ImageFile

import mien
from benchmarks.speed.cases import list_samples
from mien.inference.runtime import OnnxModel

type Interval = tuple[float, float]
_RUN_COUNT = 30


def _record_calls(owner: object, name: str, intervals: list[Interval]) -> None:
    """Patch the function `name` of `owner` to append the start and end time of each call to `intervals`."""
    function = getattr(owner, name)

    def call_with_timer(*args: Any, **kwargs: Any) -> Any:
        start_time = time.perf_counter()
        result = function(*args, **kwargs)
        intervals.append((start_time, time.perf_counter()))
        return result

    setattr(owner, name, call_with_timer)


def _compute_union_length(intervals: list[Interval]) -> float:
    """Return the length of the union of `intervals`, so that concurrent calls count once."""
    total = 0.0
    max_end = 0.0
    for start, end in sorted(intervals):
        total += max(0, end - max(start, max_end))
        max_end = max(max_end, end)
    return total


def measure_breakdown(input_directory: Path) -> dict[str, float]:
    """Return the median seconds per sample of `input_directory`, and the fractions spent in each stage."""
    engine = mien.Engine()
    paths = list_samples(input_directory)
    decoding: list[Interval] = []
    inference: list[Interval] = []
    _record_calls(cv2, "imdecode", decoding)
    _record_calls(ImageFile.ImageFile, "load", decoding)
    _record_calls(OnnxModel, "__call__", inference)
    rows = []
    for run_index in range(_RUN_COUNT + 1):
        decoding.clear()
        inference.clear()
        start_time = time.perf_counter()
        engine.analyze(paths[run_index % len(paths)])
        seconds = time.perf_counter() - start_time
        if not (decoding and inference):
            sys.exit(f"Recorded {len(decoding)} decoder and {len(inference)} network calls; update breakdown.py.")
        other_seconds = seconds - _compute_union_length(decoding + inference)
        stage_seconds = np.array([_compute_union_length(decoding), _compute_union_length(inference), other_seconds])
        rows.append([seconds, *stage_seconds / seconds])
    return dict(zip(("seconds", "decoding", "inference", "other"), np.median(rows[1:], axis=0), strict=True))


if __name__ == "__main__":
    print(json.dumps(measure_breakdown(Path(sys.argv[1]))))
