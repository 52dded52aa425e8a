import cv2
import numpy as np
import pytest

from mien.arrays import l2_normalize
from mien.io.images import LazyImage
from tests.sample_images import OBAMA


@pytest.mark.parametrize(("blur_fraction", "pass_count"), [(0.001, 1), (0.04, 2)])
def test_only_low_quality_faces_are_averaged_with_their_flip(engine, blur_fraction, pass_count):
    face_height = engine.main_face(OBAMA).box.height
    image = cv2.GaussianBlur(LazyImage(OBAMA).pixels, (0, 0), blur_fraction * face_height)
    face = engine.main_face(image, guess=True)
    crops = [face.aligned, cv2.flip(face.aligned, 1)][:pass_count]
    expected = l2_normalize(engine.pack.embedder(crops).embeddings.sum(axis=0))
    np.testing.assert_allclose(face.embedding, expected, atol=1e-5)
