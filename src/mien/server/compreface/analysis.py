"""Face detection and embedding for one request image, and serialization in CompreFace's format."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from mien.detection.base import Detection
from mien.engine import Engine
from mien.io.images import LazyImage
from mien.server.compreface.inputs import DetectionParameters
from mien.server.compreface.vectors import encode_vector
from mien.server.errors import ApiError, ErrorCode
from mien.types import Box, Face

type JsonObject = dict[str, Any]

# The offsets from Mien's box edges to those of CompreFace's default build, as fractions of Mien's box size.
# Each is the median over 100 LFW images, against its detector: MTCNN with CompreFace's margins.
# Clients set their minimum face size as an area of CompreFace's boxes.
_BOX_PADDING = np.array([-0.24, -0.21, 0.24, 0.09])


class _FacePlugin(NamedTuple):
    response_key: str
    compute_value: Callable[[Engine, Face], object]


def _classify_mask(face: Face) -> JsonObject:
    occlusion = face.conditions.mouth_hidden
    label = "with_mask" if "mouth" in face.covered else "without_mask"
    return {"probability": round(max(occlusion, 1 - occlusion), 5), "value": label}


_PLUGINS = {
    "landmarks": _FacePlugin("landmarks", lambda _, face: np.rint(face.landmarks).astype(int).tolist()),
    "calculator": _FacePlugin("embedding", encode_vector),
    "pose": _FacePlugin("pose", lambda _, face: face.pose.to_json()),
    "mask": _FacePlugin("mask", lambda _, face: _classify_mask(face)),
}


class ImageAnalysis:
    """The faces of one request image, largest first.

    Args:
        engine: The engine that detects and embeds the faces.
        content: The encoded image.
        parameters: The request's detection threshold, face limit, plugins and status flag.
        as_reference: Process the image as a reference, not as a probe.
        is_crop: The image is a crop of one face.

    Raises:
        ApiError: If no face reaches the detection threshold.
    """

    def __init__(
        self,
        engine: Engine,
        content: bytes,
        parameters: DetectionParameters,
        *,
        as_reference: bool = False,
        is_crop: bool = False,
    ) -> None:
        self._engine = engine
        self._parameters = parameters
        self._plugins = {name: plugin for name, plugin in _PLUGINS.items() if name in parameters.plugin_names}

        start_time = perf_counter()
        self.image = LazyImage(content)
        detections = self._detect_faces(as_reference=as_reference, is_crop=is_crop)
        detection_end_time = perf_counter()
        self.faces = engine.extract(self.image, detections, as_reference=as_reference)
        stage_seconds = {"detector": detection_end_time - start_time, "calculator": perf_counter() - detection_end_time}
        self._milliseconds_per_face = {
            stage: round(1000 * seconds / len(self.faces), 1) for stage, seconds in stage_seconds.items()
        }

    def get_single_face(self) -> Face:
        """Return the image's face. Raise `ApiError` if it has several."""
        if len(self.faces) > 1:
            raise ApiError(f"The image has {len(self.faces)} faces; crop it to one person.", ErrorCode.MULTIPLE_FACES)
        return self.faces[0]

    def serialize_face(self, face: Face) -> JsonObject:
        """Return the padded box of `face`, with the requested plugin values and execution times."""
        padded_box = np.add(face.box, _BOX_PADDING * np.tile([face.box.width, face.box.height], 2))
        clipped_box = padded_box.clip(0, np.tile([self.image.width, self.image.height], 2))
        edges = dict(zip(("x_min", "y_min", "x_max", "y_max"), map(round, clipped_box.tolist()), strict=True))
        fields: JsonObject = {"box": {"probability": round(face.confidence, 5), **edges}}
        for plugin in self._plugins.values():
            fields[plugin.response_key] = plugin.compute_value(self._engine, face)
        if self._parameters.status:
            fields["execution_time"] = self._milliseconds_per_face
        return fields

    def serialize_versions(self) -> JsonObject:
        """Return the `plugins_versions` field, or no field unless the request set `status`."""
        if not self._parameters.status:
            return {}
        plugin_names = [*self._milliseconds_per_face, *self._plugins]
        return {"plugins_versions": dict.fromkeys(plugin_names, f"mien.{self._engine.pack.name}")}

    def _detect_faces(self, *, as_reference: bool, is_crop: bool) -> list[Detection]:
        """Return at least one detection, within the request's threshold and limit, or raise `ApiError`."""
        if is_crop:
            detections = self._detect_in_crop()
            accepted_detections = detections
        else:
            detections = self._engine.find(self.image, as_reference=as_reference)
            threshold = self._parameters.det_prob_threshold
            accepted_detections = [detection for detection in detections if detection.confidence >= threshold]
        if not accepted_detections:
            remedy = "lower det_prob_threshold" if detections else "use one with a larger or clearer face"
            raise ApiError(f"No face is found in the given image; {remedy}.", ErrorCode.NO_FACE)
        return accepted_detections[: self._parameters.limit or None]

    def _detect_in_crop(self) -> list[Detection]:
        """Return at most one detection. The detector can miss a tight crop, so the whole image is proposed next."""
        if detections := self._engine.find(self.image):
            return detections[:1]
        detection = self._engine.find_in_box(self.image, Box(0, 0, self.image.width, self.image.height))
        return [detection] if detection else []
