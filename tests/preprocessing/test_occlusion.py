import cv2
import numpy as np
import pytest

from mien.preprocessing.occlusion import SEGMENTER_ALIGNMENT, segment_occlusion
from tests import sample_images


def add_eye_bar(image, face):
    extension = (face.landmarks[1] - face.landmarks[0]) * 0.4
    endpoints = np.rint([face.landmarks[0] - extension, face.landmarks[1] + extension]).astype(int).tolist()
    return cv2.line(image.copy(), *endpoints, (0, 0, 0), int(np.linalg.norm(extension) * 1.2))


def segment_face(engine, image):
    face = engine.find(image)[0]
    transform = face.head.crop_transform
    return segment_occlusion(
        SEGMENTER_ALIGNMENT.warp(image, transform), SEGMENTER_ALIGNMENT.to_crop(face.landmarks, transform)
    ), transform


@pytest.mark.parametrize("occlude", [sample_images.add_mask, sample_images.add_sunglasses, add_eye_bar])
def test_segment_occlusion_covers_occluder(engine, occlude):
    original = sample_images.read_pixels(sample_images.OBAMA)
    occluded = occlude(original, engine.main_face(original))
    mask, transform = segment_face(engine, occluded)
    expected_mask = SEGMENTER_ALIGNMENT.warp((occluded != original).any(axis=2).astype(np.uint8) * 255, transform) > 127
    assert mask[expected_mask].mean() > 0.9
    assert mask.sum() < 2.2 * expected_mask.sum()


@pytest.mark.parametrize(
    "path", [sample_images.OBAMA, sample_images.COLLINS, sample_images.HOPPER], ids=["bare", "suit", "glasses, cap"]
)
def test_segment_occlusion_is_empty_for_unoccluded_face(engine, path):
    assert not segment_face(engine, sample_images.read_pixels(path))[0].any()
