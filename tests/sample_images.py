"""The sample images, and functions that degrade them."""

import json
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import mien

SAMPLES_DIRECTORY = Path(mien.__file__).parent / "samples"
PEOPLE_DIRECTORY = SAMPLES_DIRECTORY / "people"
PHOTOS_DIRECTORY = SAMPLES_DIRECTORY / "photos"
OBAMA = PEOPLE_DIRECTORY / "Barack Obama.jpg"
COLLINS = PEOPLE_DIRECTORY / "Eileen Collins.jpg"
SPEECH = PHOTOS_DIRECTORY / "speech.jpg"
DARK_SPEECH = PHOTOS_DIRECTORY / "speech-in-the-dark.jpg"
BIDEN_AND_OBAMA = PHOTOS_DIRECTORY / "two-people.jpg"
HOPPER = PHOTOS_DIRECTORY / "stranger.jpg"


def read_pixels(path):
    return np.array(Image.open(path).convert("RGB"))


def scale_image(image, scale):
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def concatenate_images(*images):
    height = max(len(image) for image in images)
    return np.hstack([np.pad(image, ((0, height - len(image)), (0, 0), (0, 0)), mode="edge") for image in images])


def darken_image(image, seed=0, gain=0.07, noise=2.5):
    return (
        (image * gain + np.random.default_rng(seed).normal(0, noise, image.shape)).round().clip(0, 255).astype(np.uint8)
    )


def add_mask(image, face, colour=(170, 205, 235)):
    eyes = face.landmarks[:2].mean(axis=0)
    mouth = face.landmarks[3:].mean(axis=0)
    eyes_to_mouth_distance = np.linalg.norm(mouth - eyes)
    return cv2.ellipse(
        image.copy(),
        (tuple(mouth), (2 * eyes_to_mouth_distance, 1.5 * eyes_to_mouth_distance), face.pose.roll),
        colour,
        -1,
    )


def add_sunglasses(image, face):
    image = image.copy()
    eye_distance = np.linalg.norm(face.landmarks[1] - face.landmarks[0])
    for eye in face.landmarks[:2]:
        cv2.ellipse(image, (tuple(eye), (0.92 * eye_distance, 0.62 * eye_distance), face.pose.roll), (12, 12, 16), -1)
    return image


def parse_json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]
