"""The passive liveness classifier, for one face in one image."""

import math
from functools import cache

import numpy as np

from mien.errors import MienError
from mien.inference.runtime import WEIGHTS_DIRECTORY, OnnxModel
from mien.io.images import LazyImage
from mien.liveness import crops
from mien.liveness.result import Liveness
from mien.types import Box

MODEL_PATH = WEIGHTS_DIRECTORY / "liveness.onnx"
LIVE_THRESHOLD = 0.5  # the published networks' own decision boundary
SPOOF_THRESHOLD = 0.05  # a spoof verdict locks a person out, so it needs more evidence
MIN_FACE_SIZE = 24  # pixels
MIN_CONTEXT_SCALE = 1.5  # the image's size divided by the face's; with less, a bezel or a paper edge cannot be in view

_MAX_GAIN = 10.0  # beyond this, the crop has fewer than 13 grey levels
# The published networks call most monochrome faces spoofs, so their weight rises with `measure_colorfulness`.
_COLORFULNESS_RANGE = (0.5, 1.5)
_COLOR_WEIGHT_RANGE = (0.0, 0.5)


def classify_score(score: float) -> Liveness:
    """Return the verdict for `score`, which is in 0..1."""
    if score >= LIVE_THRESHOLD:
        return Liveness(True, score)
    if score <= SPOOF_THRESHOLD:
        return Liveness(False, score, "looks like a print or a screen")
    return Liveness(None, score, "neither clearly live nor clearly a spoof")


@cache
def _load_model(device: str) -> OnnxModel:
    return OnnxModel(MODEL_PATH, device=device)


def check_face_liveness(image: LazyImage, box: Box, device: str = "cpu") -> Liveness:
    """Return whether the face at `box` in `image` is live, running the networks on `device`.

    Raises:
        MienError: if `box` lies outside `image`.
    """
    if box.x0 >= image.width or box.y0 >= image.height or box.x1 <= 0 or box.y1 <= 0:
        raise MienError(
            f"`face` has box {tuple(map(round, box))}, outside the {image.width}x{image.height} `image`; "
            "pass the image in which it was detected."
        )
    face_size = crops.compute_face_size(box)
    if face_size < MIN_FACE_SIZE:
        return Liveness(None, None, "the face is too small")
    if min(image.width, image.height) < MIN_CONTEXT_SCALE * face_size:
        return Liveness(None, None, "the image shows too little around the face")
    near_region, wide_region = (crops.get_context_region(image.pixels, box, scale) for scale in crops.CROP_SCALES)
    near_crop, gain = crops.create_crop(near_region)
    if gain > _MAX_GAIN:
        return Liveness(None, None, "the image is too dark")
    wide_crop, _ = crops.create_crop(wide_region)
    batch = np.ascontiguousarray(np.stack([near_crop, wide_crop]).transpose(0, 3, 1, 2))
    color_log_odds, monochrome_log_odds = (output.item() for output in _load_model(device)(batch))
    color_weight = np.interp(crops.measure_colorfulness(wide_crop), _COLORFULNESS_RANGE, _COLOR_WEIGHT_RANGE)
    log_odds = color_weight * color_log_odds + (1 - color_weight) * monochrome_log_odds
    return classify_score(1 / (1 + math.exp(-log_odds)))
