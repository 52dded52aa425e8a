"""Aggregation, the adaptive threshold and the range of a rejection, on synthetic embeddings with exact scores."""

from dataclasses import replace
from uuid import uuid4

import numpy as np
import pytest
from scipy.stats import norm

import mien
from mien.arrays import l2_normalize
from mien.gallery.identification import Ranking, assign_names
from mien.gallery.samples import create_sample
from mien.scoring.open_set import compute_adaptive_threshold, compute_impostor_excess
from tests.sample_images import HOPPER, OBAMA, SPEECH

DIMENSION = 128


class IsotropicScoreModel:
    """The score model of embeddings that are uniformly distributed on the unit sphere."""

    def compute_covariates(self, templates):
        return np.ones((len(templates), 1), np.float32)

    def compute_scores(self, cosines, *_):
        return -norm.logsf(np.arctanh(cosines.clip(-0.999, 0.999)) * DIMENSION**0.5) / np.log(10)


class Simulation:
    """Enrolls and identifies synthetic embeddings in `gallery`. Row i belongs to the person `str(i)`."""

    def __init__(self, gallery):
        self.gallery = gallery
        self._rng = np.random.default_rng(0)
        self._sample = create_sample(gallery.engine, OBAMA)
        self._face = gallery.engine.main_face(OBAMA)

    def draw_embeddings(self, count):
        return l2_normalize(self._rng.normal(size=(count, DIMENSION)))

    def add_noise(self, embeddings, noise_level):
        return l2_normalize(embeddings + noise_level * self.draw_embeddings(len(embeddings)))

    def enroll(self, embeddings):
        for index, embedding in enumerate(embeddings):
            template = replace(self._sample.template, embedding=embedding)
            sample = replace(self._sample, id=str(uuid4()), digest=uuid4().hex, template=template)
            self.gallery.add(str(index), sample, force=True)

    def create_faces(self, embeddings):
        return [replace(self._face, embedding=embedding) for embedding in embeddings]

    def identify(self, embeddings):
        return [self.gallery.identify_faces([face])[0].name for face in self.create_faces(embeddings)]

    def measure_accuracy(self, embeddings):
        return np.mean([name == str(index) for index, name in enumerate(self.identify(embeddings))])

    def measure_match_rate(self, embeddings):
        return np.mean([name is not None for name in self.identify(embeddings)])


@pytest.fixture
def simulation(engine, location):
    isotropic_engine = engine.with_min_face(40)
    isotropic_engine._score_model = IsotropicScoreModel()
    with mien.Gallery(location, isotropic_engine) as gallery:
        yield Simulation(gallery)


@pytest.mark.parametrize(("score", "expected_name"), [(3.5, None), (6.2, "Ada")])
def test_second_face_gets_same_name_only_if_confident(score, expected_name):
    rankings = [Ranking((mien.Candidate("Ada", face_score, "id"),), 3) for face_score in (score, 9)]
    assert [result.name for result in assign_names([None, None], rankings)] == [expected_name, "Ada"]


def test_aggregation_beats_nearest_face_without_more_false_matches(simulation):
    identities = simulation.draw_embeddings(30)
    references = [simulation.add_noise(identities, 1.8) for _ in range(5)]
    probes = simulation.add_noise(identities, 1.8)
    for embeddings in references:
        simulation.enroll(embeddings)
    nearest_face_scores = IsotropicScoreModel().compute_scores(np.vecdot(probes, references)).max(axis=0)
    assert simulation.measure_accuracy(probes) > np.mean(nearest_face_scores >= np.log10(150 / 0.01)) + 0.15
    assert simulation.measure_match_rate(simulation.draw_embeddings(200)) <= 0.02


def test_threshold_increases_with_gallery_size(simulation):
    # A person with several faces counts as two comparisons.
    for person_count, comparison_count in [(2, 2), (3, 5), (1, 5), (4, 7)]:
        simulation.enroll(simulation.draw_embeddings(person_count))
        probes = simulation.create_faces(simulation.draw_embeddings(1))
        _, threshold = simulation.gallery.rank(probes, false_match_rate=1e-6)
        assert threshold == pytest.approx(6 + np.log10(comparison_count))


def test_outlier_face_matches_despite_aggregation(simulation):
    identity = simulation.draw_embeddings(1)
    outlier = simulation.draw_embeddings(1)
    for _ in range(8):
        simulation.enroll(simulation.add_noise(identity, 0.5))
    simulation.enroll(outlier)
    assert simulation.measure_accuracy(simulation.add_noise(outlier, 1.5)) == 1


def test_shared_degradation_increases_threshold(simulation):
    degradation = 0.6 * simulation.draw_embeddings(1)
    identities = simulation.draw_embeddings(20)
    references = l2_normalize(identities + degradation)
    probes = l2_normalize(simulation.add_noise(identities, 0.3) + degradation)
    impostors = l2_normalize(simulation.draw_embeddings(100) + degradation)
    simulation.enroll(references)
    best_impostor_scores = IsotropicScoreModel().compute_scores(impostors @ references.T).max(axis=1)
    assert np.mean(best_impostor_scores >= np.log10(20 / 0.01)) > 0.5
    assert simulation.measure_match_rate(impostors) <= 0.02
    assert simulation.measure_accuracy(probes) == 1


def test_calibrated_scores_barely_increase_threshold():
    impostor_scores = -np.sort(np.log10(np.random.default_rng(0).uniform(size=(2, 1000, 40))))
    thresholds = compute_adaptive_threshold(4, *compute_impostor_excess(impostor_scores, 40))
    assert thresholds.min() == 4
    assert thresholds.mean() < 4.4
    assert compute_adaptive_threshold(4, *compute_impostor_excess(impostor_scores + 2, 40)).min() > 6


def test_correct_rejection_generalizes_and_mistaken_one_does_not(simulation):
    identity = simulation.draw_embeddings(1)
    impostor = simulation.add_noise(identity, 1.9)
    simulation.enroll(simulation.add_noise(identity, 0.5))
    genuine_probes = simulation.add_noise(np.repeat(identity, 20, axis=0), 0.5)
    impostor_probes = simulation.add_noise(np.repeat(impostor, 20, axis=0), 0.5)
    assert simulation.measure_match_rate(impostor_probes) > 0.5

    genuine_face, impostor_face = simulation.create_faces([genuine_probes[0], impostor_probes[0]])
    simulation.gallery.reject("0", SPEECH, face=genuine_face)
    simulation.gallery.reject("0", HOPPER, face=impostor_face)
    assert simulation.measure_match_rate(impostor_probes) == simulation.measure_match_rate(genuine_probes[:1]) == 0
    assert simulation.measure_match_rate(genuine_probes[1:]) > 0.8
