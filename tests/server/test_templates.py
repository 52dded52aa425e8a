from base64 import b64decode, b64encode
from dataclasses import replace

import numpy as np

import mien
from tests.sample_images import BIDEN_AND_OBAMA, COLLINS, HOPPER, OBAMA


def extract_templates(client, path):
    response = client.post("/api/templates", files={"image": path.read_bytes()})
    return [face["template"] for face in response.json()["faces"]]


def post_score(client, probes, references, **query):
    return client.post("/api/score", json={"probes": probes, "references": references}, params=query)


def encode_template(template):
    return b64encode(template.to_bytes()).decode()


def decode_template(text):
    return mien.Template.from_bytes(b64decode(text))


def test_template_scores_match_python_api(client, engine):
    probes = extract_templates(client, BIDEN_AND_OBAMA)
    reference_templates = [engine.template(engine.main_face(path)) for path in (COLLINS, HOPPER, OBAMA)]
    references = [encode_template(template) for template in reference_templates]
    expected_scores = engine.score(engine.analyze(BIDEN_AND_OBAMA), reference_templates)

    body = post_score(client, probes, references).json()
    assert np.allclose(body["scores"], expected_scores, atol=0.02)
    assert (body["best"]["probe"], body["best"]["reference"]) == (1, 2)
    assert body["best"]["same"]
    assert not post_score(client, probes, references[:2]).json()["best"]["same"]
    assert not post_score(client, probes, references, false_match_rate=1e-12).json()["best"]["same"]
    assert [engine.verify(decode_template(probe), OBAMA).same for probe in probes] == [False, True]


def test_threshold_rises_with_pair_count(client):
    templates = extract_templates(client, OBAMA)
    assert post_score(client, templates, templates).json()["best"]["threshold"] == 3
    assert post_score(client, templates * 10, templates * 10).json()["best"]["threshold"] == 5


def test_invalid_template_returns_422_with_cause(client):
    (valid_template,) = extract_templates(client, OBAMA)
    other_pack_template = encode_template(replace(decode_template(valid_template), pack="another"))
    cases = [
        ([valid_template, valid_template[:-8]], "references[1]: "),
        (["AAAA"], "references[0]: "),
        (["A"], "references.0"),
        (["é"], "references[0]: "),
        ([other_pack_template], "pack"),
        ([], "references"),
        ([valid_template] * 1001, "1000"),
    ]
    for references, expected_text in cases:
        response = post_score(client, [valid_template], references)
        assert response.status_code == 422, response.text
        assert expected_text in response.json()["message"]
