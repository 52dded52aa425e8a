"""Labelled images with head poses, split for training and testing: Pointing'04, or a user's own."""

import re
from pathlib import Path
from typing import NamedTuple

from mien.detection.base import Detection
from mien.reproduction.datasets import POINTING, group_by_person, sample_evenly

PEOPLE_WITH_POSES_LAYOUT = "a subdirectory for each of at least 3 people, with 2 or more images in each"

_POINTING_FILENAME_PATTERN = re.compile(r"person(?:ne)?(\d\d)([12])\d\d([+-]\d+)([+-]\d+)\.jpg", re.IGNORECASE)
_MIN_PERSON_COUNT = 3
# These limits bound the run time.
_MAX_PERSON_COUNT = 50
_MAX_IMAGES_PER_PERSON = 12


class PosedImage(NamedTuple):
    """An image of `person` at `pan` and `tilt` degrees. A positive tilt is a raised head."""

    person: str
    is_training: bool
    pan: float
    tilt: float
    has_pose_label: bool
    path: Path

    def fill_pose(self, detection: Detection | None) -> PosedImage:
        """Return a copy with the pose of `detection`, unless the dataset labels the pose or no face was detected."""
        if self.has_pose_label or not detection:
            return self
        return self._replace(pan=detection.head.yaw, tilt=detection.head.pitch)


def list_pointing_images(directory: Path, max_pan: float, max_tilt: float) -> list[PosedImage]:
    """List the images of Pointing'04 under `directory` within `max_pan` and `max_tilt`. Session 1 is for training."""
    images = {}  # keyed by the labels, because the dataset's Front directory repeats 30 images
    for path in POINTING.find_files(directory):
        if match := _POINTING_FILENAME_PATTERN.fullmatch(path.name):
            person, session, tilt, pan = match.groups()
            if abs(int(pan)) <= max_pan and abs(int(tilt)) <= max_tilt:
                image = PosedImage(person, session == "1", int(pan), int(tilt), True, path)
                images[person, session, image.tilt, image.pan] = image
    return _check_people([images[key] for key in sorted(images)])


def list_own_images(directory: Path) -> list[PosedImage]:
    """List the images in each person's subdirectory of `directory`. The first half of each is for training."""
    images = []
    for person, all_paths in sample_evenly(list(group_by_person(directory).items()), _MAX_PERSON_COUNT):
        paths = sample_evenly(all_paths, _MAX_IMAGES_PER_PERSON)
        images += [PosedImage(person, 2 * index < len(paths), 0, 0, False, path) for index, path in enumerate(paths)]
    return _check_people(images)


def select_most_frontal(images: list[PosedImage]) -> list[PosedImage]:
    """Return the most frontal training image of each person in `images`."""
    training_images = [image for image in images if image.is_training]
    training_images.sort(key=lambda image: abs(image.pan) + abs(image.tilt), reverse=True)
    return list({image.person: image for image in training_images}.values())


def _check_people(images: list[PosedImage]) -> list[PosedImage]:
    """Return `images` if enough people have both a training and a test image, and otherwise an empty list."""
    trained_people = {image.person for image in images if image.is_training}
    tested_people = {image.person for image in images if not image.is_training}
    return images if len(trained_people & tested_people) >= _MIN_PERSON_COUNT else []
