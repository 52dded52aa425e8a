"""Faces that share a camera or a lens must not match more often than other impostors do."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from mien import Conditions, Template, TemplateError
from mien.arrays import l2_normalize
from mien.io.images import LazyImage
from mien.recognition.aggregation import aggregate_faces
from mien.recognition.template import TemplateBatch
from mien.scoring.fitting import NO_SHARED_DEGRADATION, ImpostorSet, fit_score_model
from mien.scoring.model import compute_score_matrix
from mien.types import STYLE_SIZE
from tests.sample_images import OBAMA

DIMENSION = 64


def create_impostors(rng, count, camera_count):
    """Half of the faces are in front of one of `camera_count` cameras, each of which shifts their embeddings."""
    camera_ids = np.where(rng.random(count) < 0.5, rng.integers(camera_count, size=count), NO_SHARED_DEGRADATION)
    has_camera = (camera_ids != NO_SHARED_DEGRADATION)[:, None]
    shifts = 0.5 * l2_normalize(rng.normal(size=(camera_count, DIMENSION)))[camera_ids] * has_camera
    embeddings = l2_normalize(l2_normalize(rng.normal(size=(count, DIMENSION))) + shifts)
    camera_styles = 3 * rng.normal(size=(camera_count, STYLE_SIZE))[camera_ids] * has_camera
    styles = l2_normalize(rng.normal(size=(count, STYLE_SIZE)) + camera_styles)
    faces = TemplateBatch(embeddings, np.zeros((count, len(Conditions._fields))), np.ones(count), "", styles)
    return ImpostorSet(faces, np.arange(count), np.zeros(count, int), camera_ids, shared_fmr=1e-3)


def test_style_margin_holds_false_match_rate_for_unseen_cameras():
    rng = np.random.default_rng(0)
    cohort = l2_normalize(rng.normal(size=(300, DIMENSION)))
    model = fit_score_model(cohort, create_impostors(rng, 1200, 12), regularization=0.01)
    impostors = create_impostors(rng, 1200, 8)
    is_accepted = compute_score_matrix(model, impostors.faces, impostors.faces) >= 3
    faces_without_style = replace(impostors.faces, styles=0 * impostors.faces.styles)
    is_accepted_without_style = compute_score_matrix(model, faces_without_style, faces_without_style) >= 3
    has_camera = impostors.degradation_ids != NO_SHARED_DEGRADATION
    pair_mask = impostors.get_pair_mask(impostors.degradation_ids)

    assert is_accepted_without_style[pair_mask & has_camera].mean() > 0.02
    assert is_accepted[pair_mask & has_camera].mean() < 0.003
    assert is_accepted[pair_mask & ~has_camera].mean() == pytest.approx(1e-3, rel=0.6)


def test_style_margin_spares_images_of_different_quality(engine):
    """One person's dark and clear images can be similar in style, although no camera is shared."""
    clear = engine.template(engine.main_face(OBAMA))
    dark = replace(clear, conditions=clear.conditions._replace(noise=1.2, blur=1.0), quality=0.4)
    model = engine.load_or_fit_score_model()
    covariates = model.compute_covariates(engine.templates([clear, dark]))
    same_capture_margin, other_capture_margin = model.compute_margin(np.inner, covariates[:1], covariates)[0]
    assert same_capture_margin > 1
    assert other_capture_margin < 0.1


def test_webcam_impostors_rarely_match(engine, shared):
    paths = sorted(shared.glob("data/nuaa/live/*/*"))
    faces = [engine.main_face(path, guess=True) for path in paths]
    names = np.array([path.parent.name for path in paths])
    is_accepted = engine.score(faces, faces) >= 3
    assert is_accepted[names[:, None] != names].mean() <= 0.005
    is_reference = np.array([path.stem in ("0", "1") for path in paths])
    assert is_accepted[(names[:, None] == names) & is_reference[:, None] & ~is_reference].mean() >= 0.97


def test_wide_lens_raises_distortion_condition(engine):
    face = engine.main_face(OBAMA)
    image = LazyImage(OBAMA).pixels
    offsets = np.stack(np.indices(image.shape[:2])[::-1], axis=-1) - face.landmarks[2]
    squared_radii = np.square(offsets / (face.box[2] - face.box[0])).sum(axis=-1, keepdims=True)
    source = face.landmarks[2] + offsets * (1 - 0.35 * np.exp(-2.5 * squared_radii))
    distorted = engine.main_face(cv2.remap(image, source.astype(np.float32), None, cv2.INTER_LINEAR))
    assert face.conditions.distortion < 0.5 < distorted.conditions.distortion


def test_template_bytes_keep_style(engine):
    template = engine.template(engine.main_face(OBAMA))
    assert np.linalg.norm(template.style) == pytest.approx(1, abs=1e-4)
    np.testing.assert_array_equal(Template.from_bytes(template.to_bytes()).style, template.style)


def test_gallery_scores_equal_engine_scores(engine, gallery):
    """A stored face that lost its style would score higher against its own image."""
    face = engine.main_face(OBAMA)
    assert gallery.identify(OBAMA)[0].score == pytest.approx(engine.score([face], [face]).item(), abs=0.05)


def test_aggregated_style_of_different_cameras_is_short():
    templates = [Template(np.eye(4)[0], Conditions(), 1, "", style) for style in np.eye(STYLE_SIZE)[:4]]
    assert np.linalg.norm(aggregate_faces(templates).style) == pytest.approx(0.5)


@pytest.mark.parametrize("style", [np.ones(STYLE_SIZE), np.zeros(3), np.full(STYLE_SIZE, np.nan)])
def test_template_rejects_invalid_style(style):
    with pytest.raises(TemplateError, match="`style` must have"):
        Template(np.eye(4)[0], Conditions(), 1, "", style)
