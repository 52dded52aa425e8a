import csv

import pytest

from tests.sample_images import SPEECH, parse_json_lines


@pytest.fixture(params=["detect", "identify"])
def arguments(request, gallery, tmp_path):
    gallery_arguments = ["--gallery", tmp_path / "people.db"] if request.param == "identify" else []
    return [request.param, SPEECH, *gallery_arguments]


def test_liveness_flag_adds_engine_result(command, engine, arguments):
    expected = engine.check_liveness(SPEECH, engine.main_face(SPEECH))
    plain_record = parse_json_lines(command(*arguments, "--json"))[0]
    assert "live" not in plain_record
    assert parse_json_lines(command(*arguments, "--json", "--liveness"))[0] == plain_record | expected.to_json()
    assert command(*arguments, "--liveness").stdout.splitlines()[0].endswith(f"\t{expected.description}")
    row = next(csv.DictReader(command(*arguments, "--csv", "--liveness").stdout.splitlines()))
    assert float(row["liveness_score"]) == round(expected.score, 3)
