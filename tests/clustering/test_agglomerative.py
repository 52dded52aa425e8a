from dataclasses import replace

import numpy as np

from mien.arrays import l2_normalize
from mien.clustering.agglomerative import UNCLUSTERED, cluster_faces
from tests.sample_images import OBAMA


def create_similar_templates(engine, pair_score):
    """Return 60 templates, any two of which score about `pair_score`."""
    template = engine.template(engine.main_face(OBAMA))
    noise = l2_normalize(np.random.default_rng(0).standard_normal((60, len(template.embedding))))
    for noise_level in np.geomspace(3, 0.05, 100):
        embeddings = l2_normalize(template.embedding + noise_level * noise)
        templates = [replace(template, embedding=embedding) for embedding in embeddings]
        if np.median(engine.score(templates[:30], templates[30:])) > pair_score:
            return templates
    raise AssertionError(f"No noise level gives a score over {pair_score}")


def compute_labels(engine, templates):
    image_ids = np.arange(len(templates))
    return cluster_faces(engine.templates(templates), image_ids, engine.load_or_fit_score_model()).tolist()


def test_similar_impostors_stay_apart_while_one_person_is_clustered(engine):
    impostors = create_similar_templates(engine, 5)
    assert compute_labels(engine, [*impostors, impostors[0], impostors[0]]) == [0, *[UNCLUSTERED] * 59, 0, 0]


def test_many_faces_of_one_person_form_one_cluster(engine):
    assert compute_labels(engine, create_similar_templates(engine, 11)) == [0] * 60


def test_marginal_link_between_leftover_faces_does_not_join_two_people(engine):
    """Each person's first two faces merge first. Their third faces resemble each other, just above the threshold."""
    template = engine.template(engine.main_face(OBAMA))
    cosines = np.kron(np.eye(2), [[0.8, 0.5, 0.35], [0.5, 0.8, 0.35], [0.35, 0.35, 0.8]]) + 0.2
    cosines[2, 5] = cosines[5, 2] = 0.37
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((len(template.embedding), 6))).Q
    embeddings = np.linalg.cholesky(cosines) @ basis.T
    templates = [replace(template, embedding=embedding, style=0 * template.style) for embedding in embeddings]
    assert 4 < engine.score([templates[2]], [templates[5]]).item() < 6
    assert compute_labels(engine, templates) in ([0, 0, 0, 1, 1, 1], [1, 1, 1, 0, 0, 0])
