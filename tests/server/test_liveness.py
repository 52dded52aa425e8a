import pytest

from tests.sample_images import SPEECH


@pytest.mark.parametrize("route", ["/api/detect", "/api/identify"])
def test_liveness_parameter_adds_engine_result(client, engine, route):
    expected = engine.check_liveness(SPEECH, engine.main_face(SPEECH))
    files = {"image": SPEECH.read_bytes()}
    plain_face = client.post(route, files=files).json()["faces"][0]
    assert "live" not in plain_face
    assert client.post(f"{route}?liveness=true", files=files).json()["faces"][0] == plain_face | expected.to_json()
