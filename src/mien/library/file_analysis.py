"""What indexing reads from a file: its content digest and its faces."""

import hashlib
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Self

from PIL import ExifTags, Image

from mien.detection.quality import MIN_ENROLLMENT_QUALITY
from mien.engine import Engine
from mien.gallery.samples import create_samples
from mien.io.images import IMAGE_FORMATS, LazyImage
from mien.io.video import is_video
from mien.recognition.scene_hash import hash_stored_crop
from mien.storage.types import FaceSample
from mien.tracking.identifier import TrackIdentifier
from mien.tracking.pipeline import generate_events
from mien.types import Box

# On ChokePoint's door video, 4 frames a second give the same appearances as 8, and 2 split some of them.
_VIDEO_FRAME_RATE = 4
_JPEG_SIGNATURE = b"\xff\xd8"
_START_OF_SCAN_MARKER = 0xDA
_METADATA_MARKERS = {*range(0xE0, 0xF0), 0xFE}  # APP0 to APP15, and COM


class ExtractedFace(NamedTuple):
    """A face in a file.

    Attributes:
        sample, box: its stored form and its position.
        timestamp_seconds: its position in a video.
        time_span: the start and the end, in seconds, of its appearance in a video.
        scene_hash: the result of `hash_stored_crop`.
        marker_hash: the scene hash of its MARKED label, if the user drew `box`.
        predecessor_id: the library face that a marked face was in an earlier version of the file.
    """

    sample: FaceSample
    box: Box
    timestamp_seconds: float | None = None
    time_span: tuple[float, float] | None = None
    scene_hash: bytes | None = None
    marker_hash: bytes | None = None
    predecessor_id: int | None = None

    @classmethod
    def from_sample(cls, sample: FaceSample, box: Box) -> Self:
        """Return the face of `sample` at `box`, with its scene hash."""
        return cls(sample, box, scene_hash=hash_stored_crop(sample.crop, sample.landmarks))

    def spans(self, timestamp_seconds: float | None) -> bool:
        """Return True if this face is in a video, and its appearance includes `timestamp_seconds`."""
        if self.time_span is None or timestamp_seconds is None:
            return False
        return self.time_span[0] <= timestamp_seconds <= self.time_span[1]


class FileContent(NamedTuple):
    """The upright size of an image or a video, and its faces."""

    width: int
    height: int
    faces: list[ExtractedFace]


def analyze_image(engine: Engine, image: LazyImage) -> FileContent:
    """Return the size of `image`, and the faces that `engine` finds in it."""
    faces = engine.analyze(image)
    boxes = [face.box for face in faces]
    samples = create_samples(engine, image, faces, boxes)
    return FileContent(image.width, image.height, list(map(ExtractedFace.from_sample, samples, boxes, strict=True)))


def analyze_video(engine: Engine, path: Path) -> FileContent:
    """Return the best face of each appearance that `engine` finds in the video `path`, if it is recognizable."""
    faces = []
    width = 0
    height = 0
    for event in generate_events(engine, path, TrackIdentifier(engine, None), frame_rate=_VIDEO_FRAME_RATE):
        if event.face.quality >= MIN_ENROLLMENT_QUALITY:
            image = LazyImage(event.frame.pixels)
            (sample,) = create_samples(engine, image, [event.face], event.other_boxes)
            face = ExtractedFace.from_sample(sample, event.face.box)
            faces.append(face._replace(timestamp_seconds=event.frame.time, time_span=(event.start, event.end)))
            width = image.width
            height = image.height
    return FileContent(width, height, faces)


def compute_digest(path: Path) -> str:
    """Return the content hash of the file `path`. A JPEG's omits its metadata segments, which programs rewrite.

    Galleries and archives address decisions by this hash, so its definition, EXIF date included, must not change.
    """
    if is_video(path):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    taken_at = None
    orientation = 1
    with path.open("rb") as file:
        # Any fault in the image is reported later, when it is decoded.
        with suppress(Exception), Image.open(file, formats=IMAGE_FORMATS) as image:
            exif = image.getexif()
            orientation = exif.get(ExifTags.Base.Orientation, 1)
            text = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal) or exif[ExifTags.Base.DateTime]
            taken_at = datetime.fromisoformat(text[:19].replace(":", "-", 2)).replace(tzinfo=None)
        digest = hashlib.sha256(f"{orientation} {taken_at}".encode())
        file.seek(0)
        if file.read(2) == _JPEG_SIGNATURE:
            while len(header := file.read(4)) == 4 and header[0] == 0xFF and header[1] != _START_OF_SCAN_MARKER:
                segment = file.read(max(int.from_bytes(header[2:]) - 2, 0))
                if header[1] not in _METADATA_MARKERS:
                    digest.update(segment)
        return hashlib.file_digest(file, lambda: digest).hexdigest()
