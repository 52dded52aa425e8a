"""The records that a library returns. The public API calls a cluster a "group"."""

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from mien.types import Box


@dataclass(frozen=True, slots=True)
class LibraryFace:
    """A face that a library found in a file, or that a camera recorded.

    Attributes:
        id: its id in this library.
        group: the id of its group, which may hold only this face. None until indexing has clustered it.
        name: None if the face is unknown.
        is_confirmed: whether you, or a tag in the file, gave the name.
        is_ignored: whether you marked it as a stranger, or as not a face.
        quality: how usable the face is for recognition, from 0 to 1.
        box: its bounding box, in pixels of the upright image.
        photo: the id of its file; None for a visit.
        moment: its timestamp in a video, in seconds; None in an image.
    """

    id: int
    group: int | None
    name: str | None
    is_confirmed: bool
    is_ignored: bool
    quality: float
    box: Box
    photo: int | None
    moment: float | None

    def to_json(self) -> dict[str, Any]:
        """Return the record that `mien find --json` prints."""
        return {
            "id": self.id,
            "group": self.group,
            "quality": round(self.quality, 3),
            "name": self.name,
            "confirmed": self.is_confirmed,
            "ignored": self.is_ignored,
            "box": [round(coordinate, 1) for coordinate in self.box],
            "photo": self.photo,
            "moment": self.moment,
        }


@dataclass(frozen=True, slots=True)
class FaceGroup:
    """A cluster of faces that probably show one person.

    Attributes:
        id: its id in this library. Later indexing may merge it into another group.
        size: its number of faces.
        faces: the few with the highest quality.
        suggestion: the name of the person whom it probably shows, if any. For a question, the name that is asked.
        score: its score against that person.
    """

    id: int
    size: int
    faces: tuple[LibraryFace, ...]
    suggestion: str | None
    score: float


@dataclass(frozen=True, slots=True)
class Action:
    """A change that `Library.undo` can revert.

    Attributes:
        id: its id in this library.
        description: such as "Rename Bob to Rob".
        time: in UTC. None if an older Mien recorded it.
    """

    id: int
    description: str
    time: datetime | None

    @classmethod
    def from_row(cls, action_id: int, description: str | None, unix_time: float | None) -> Self:
        """Build the record of `action_id` from its stored `description` and `unix_time`."""
        time = None if unix_time is None else datetime.fromtimestamp(unix_time, UTC)
        return cls(action_id, description or "Correct faces", time)


@dataclass(frozen=True, slots=True)
class ForgetPreview:
    """What `Gallery.forget` would erase.

    Attributes:
        enrolled_faces: the number of faces in the gallery.
        faces: the number of faces in the library's files.
        photos: the number of files that those faces are in. The files themselves are never changed.
        visits: the number of visits.
        doubtful: the faces and visits that Mien only asks about. They are kept, unless `forget` is given their ids.
    """

    enrolled_faces: int
    faces: int
    photos: int
    visits: int
    doubtful: tuple[LibraryFace, ...]


@dataclass(frozen=True, slots=True)
class Photo:
    """An image or a video in a library.

    Attributes:
        id: its id in this library, which is stable when the file is moved.
        copies: every path that has this content.
        is_video: whether it is a video.
        width, height: of the upright image, in pixels.
        taken: the local capture time, from the file's metadata, sidecars or name, or else its modification time.
        faces: its faces, except those that you marked as not a face.
        moment: for a video in a search result, the timestamp in seconds of the first matching face.
        score: in a search by similarity, the score of the best matching face.
        is_date_guessed: whether `taken` is only the modification time.
        companions: the raw file and the Live Photo clip that belong to an image.
    """

    id: int
    copies: tuple[Path, ...]
    is_video: bool
    width: int
    height: int
    taken: datetime
    faces: tuple[LibraryFace, ...]
    moment: float | None = None
    score: float | None = None
    is_date_guessed: bool = False
    companions: tuple[Path, ...] = ()

    @property
    def path(self) -> Path:
        """The first of `copies`."""
        return self.copies[0]

    def to_json(self) -> dict[str, Any]:
        """Return the record that `mien find --json` prints."""
        return {
            "path": str(self.path),
            "id": self.id,
            "taken": self.taken.isoformat(timespec="seconds"),
            "date_guessed": self.is_date_guessed,
            "companions": list(map(str, self.companions)),
            "video": self.is_video,
            "width": self.width,
            "height": self.height,
            "moment": self.moment,
            "score": self.score and round(self.score, 2),
            "names": sorted({face.name for face in self.faces if face.name}),
            "faces": [face.to_json() for face in self.faces],
        }


@dataclass(frozen=True, slots=True)
class Visit:
    """One person's continuous presence in front of a camera.

    Attributes:
        camera: the camera's name.
        start, end: in UTC.
        score: the score against the named person, or else against the nearest person.
        face: the best face of the visit. Its id is also the visit's id.
        has_frame: whether `Library.frame` can return the full frame.
        key: the id that the visit's events have as `visit`.
        is_live: False for a spoof: a print or a screen that shows the person. None if undecided or not checked.
        is_liveness_required: whether its camera refused faces whose liveness is undecided.
    """

    camera: str
    start: datetime
    end: datetime
    score: float
    face: LibraryFace
    has_frame: bool
    key: str
    is_live: bool | None
    is_liveness_required: bool = False

    @property
    def id(self) -> int:
        """Its id in this library."""
        return self.face.id

    @property
    def name(self) -> str | None:
        """The visitor's name; None if they are unknown."""
        return self.face.name

    @property
    def is_present(self) -> bool:
        """Whether the visitor counts as present: live, or undecided at a camera that does not require liveness."""
        return not self.is_liveness_required if self.is_live is None else self.is_live

    def to_json(self) -> dict[str, Any]:
        """Return the record that `mien events --json` prints, with times in the local time zone."""
        return {
            "id": self.id,
            "camera": self.camera,
            "time": self.start.astimezone().isoformat(timespec="milliseconds"),
            "until": self.end.astimezone().isoformat(timespec="milliseconds"),
            "has_frame": self.has_frame,
            "name": self.name,
            "score": round(self.score, 2),
            "group": self.face.group,
            "live": self.is_live,
            "visit": self.key,
        }


@dataclass(frozen=True, slots=True)
class IndexSummary:
    """The result of `Library.index`.

    Attributes:
        read: the number of files that were analyzed.
        unchanged: the number of files that were indexed already, or are copies of such a file.
        removed: the number of paths that were deleted or are now excluded.
        unreadable: the number of files that were logged and skipped.
        faces: the number of faces that were added.
        moved: the number of files that were found at a new path.
        blocked: the number of forgotten faces that are kept out of the library's files.
        skipped: the number of skipped files by reason, such as "recycle bin", "excluded" or "unreadable".
        is_cancelled: whether the run was stopped by its `cancel` event.
    """

    read: int
    unchanged: int
    removed: int
    unreadable: int
    faces: int
    moved: int = 0
    blocked: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    is_cancelled: bool = False

    def to_json(self) -> dict[str, Any]:
        """Return the attributes, by name."""
        return asdict(self)
